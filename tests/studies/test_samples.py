"""Each study of a model with variations, against explicit fits or a sum over all outcomes."""

import numpy as np
import pytest
from sample_reference import RandomSamples, minimise, norm_factor
from scipy import special, stats

from fitkit import (
    CostFunction,
    Dataset,
    Factor,
    FCScanner,
    FitkitError,
    GaussianCost,
    Model,
    Norm,
    Nuisance,
    Parameter,
    Sample,
    Shape,
    ToyFactory,
    Toys,
)
from fitkit.studies import asimov, cls, coverage, goodness_of_fit, impacts, sensitivity

MU = Parameter("mu", np.linspace(0, 20, 5), limits=(0, 60))
FLUX = Norm(down=0.8, up=1.3)
TAU = 4.0  # of a control count over the background in the signal region


def scanner(cost, ensemble="prior"):
    return FCScanner(cost, ToyFactory(cost, seed=1, ensemble=ensemble))


def counting(counts, variations, *, signal=(1.0,), background=(3.0,), of_signal=None, **options):
    samples = [
        Sample("signal", signal, scale="mu", variations=of_signal or {}),
        Sample("background", background, variations=variations),
    ]
    return CostFunction(Model.from_samples([MU], samples, **options), counts)


def with_constraint(seen):
    """A background of 3, which a control count of 12 measures as a Poisson constraint."""
    return counting([seen], {"rate": Factor((3 * TAU) ** -0.5, constraint="poisson")})


def with_control_bin(seen, control=12):
    """The same likelihood, with the control count as a bin and a free factor."""
    return counting([seen, control], {"rate": Factor()}, signal=[1, 0], background=[1, TAU])


class OnOff:
    """Every outcome of that experiment, with its fits in closed form."""

    on, off = np.indices((70, 90)).reshape(2, -1)

    @staticmethod
    def background(mu, on, off):
        half = (on + off - (1 + TAU) * mu) / (2 * (1 + TAU))
        return half + np.sqrt(half**2 + off * mu / (1 + TAU))

    @classmethod
    def ratio(cls, mu, on, off, one_sided=False):
        def cost(mu):
            b = cls.background(mu, on, off)
            return 2 * (special.kl_div(on, mu + b) + special.kl_div(off, TAU * b))

        best = np.maximum(on - off / TAU, 0)
        return (cost(mu) - cost(best)) * (not one_sided or best < mu)

    @classmethod
    def chances(cls, mu, b):
        return stats.poisson.pmf(cls.on, mu + b) * stats.poisson.pmf(cls.off, TAU * b)

    @classmethod
    def tail(cls, mu, on, off, true=None, one_sided=False):
        """The probability of a larger ratio at `mu`, at the background's fit at the `true` mu."""
        true = mu if true is None else true
        seen = cls.ratio(mu, on, off, one_sided)
        larger = cls.ratio(mu, cls.on, cls.off, one_sided) >= seen - 2e-3
        return cls.chances(true, cls.background(true, on, off))[larger].sum()


BOTH = pytest.mark.parametrize(
    ("make", "ensemble"), [(with_constraint, "profiled"), (with_control_bin, "prior")]
)


@BOTH
def test_toy_cls_is_the_frequentist_sum_over_outcomes(make, ensemble):
    nodes = [3.0, 6.0]
    bands = cls(scanner(make(5), ensemble), "mu", over={"mu": nodes}, n_toys=8000, refine=[])
    exact = [OnOff.tail(mu, 5, 12, mu, True) / OnOff.tail(mu, 5, 12, 0, True) for mu in nodes]
    assert (np.abs(bands.observed.values - exact) < 4 * bands.observed.errors).all()


@pytest.mark.parametrize("make", [with_constraint, with_control_bin])
def test_asymptotic_cls_moves_the_auxiliary_measurements_of_its_asimov_data(make):
    nodes = np.array([8.0, 12.0])
    bands = cls(scanner(make(9), "profiled"), "mu", over={"mu": nodes}, method="asymptotic")
    b = OnOff.background(0, 9, 12)
    seen, expected = np.sqrt([OnOff.ratio(nodes, 9, 12), OnOff.ratio(nodes, b, TAU * b)])
    exact = stats.norm.sf(seen) / stats.norm.cdf(expected - seen)
    assert bands.observed.values == pytest.approx(exact, rel=1e-3)
    assert bands.median.values == pytest.approx(2 * stats.norm.sf(expected), rel=1e-3)


@BOTH
def test_a_small_p_value_is_the_sum_over_outcomes(make, ensemble):
    p = scanner(make(16), ensemble).p_value({"mu": 0}, relative_error=0.04)
    assert abs(p.value - OnOff.tail(0, 16, 12)) < 4 * p.error < 1e-4


@BOTH
@pytest.mark.parametrize("toys", [{"n_toys": 6000}, {"n_toys": 6000, "adaptive": 0.9}])
def test_a_scan_is_the_sum_over_outcomes(make, ensemble, toys):
    nodes = [0.0, 2.0, 11.0]
    result = scanner(make(8), ensemble).scan(**toys, over={"mu": nodes}, refine=[])
    for mu in nodes:
        p = result.at({"mu": mu}).p_value
        assert abs(p.value - OnOff.tail(mu, 8, 12)) < 4 * p.error


@BOTH
def test_a_scan_up_to_a_high_level_is_the_sum_over_outcomes(make, ensemble):
    nodes = [0.0, 36.0]
    result = scanner(make(16), ensemble).scan(3000, over={"mu": nodes}, up_to=0.99999, refine=[])
    for mu in nodes:
        p = result.at({"mu": mu}).p_value
        assert abs(p.value - OnOff.tail(mu, 16, 12)) < 4 * p.error < 0.5 * p.value


@BOTH
def test_sensitivity_is_the_median_over_outcomes(make, ensemble):
    bands = sensitivity(
        scanner(make(3), ensemble), {"mu": 0}, over={"mu": [5.0]}, n_toys=8000, refine=[]
    )
    # Every experiment is judged by the toys of the Asimov data.
    ratios = OnOff.ratio(5.0, OnOff.on, OnOff.off)
    order = np.argsort(ratios)
    shares = np.cumsum(OnOff.chances(0, 3)[order])
    of_toys = OnOff.chances(5.0, OnOff.background(5.0, 3, 12))
    high, low = (
        of_toys[ratios >= q].sum() for q in ratios[order][shares.searchsorted([0.45, 0.55])]
    )
    assert low - 0.01 < bands.median.values[0] < high + 0.01
    assert abs(bands.asimov.values[0] - OnOff.tail(5.0, 3, 12)) < 4 * bands.asimov.errors[0]


@BOTH
def test_coverage_gives_each_experiment_toys_at_its_own_background(make, ensemble):
    # The true background is far from the data's 3, so the data's toys would misjudge it.
    rng = np.random.default_rng(0)
    on, off = rng.poisson([[0.3], [0.3 * TAU]], (2, 300))

    class Nature:
        def generate(self, point, n_toys, *, start=0):
            if make is with_constraint:
                return Toys(point, on[:, None], auxiliary={"rate": off})
            return Toys(point, np.column_stack([on, off]))

    found = coverage(
        scanner(make(3), ensemble),
        over={"mu": [0.0]},
        cl=0.8,
        n_experiments=300,
        n_toys=1000,
        experiments=Nature(),
        workers=1,
    )
    tails = {pair: OnOff.tail(0, *pair) for pair in set(zip(on, off, strict=True))}
    p_values = np.array([tails[pair] for pair in zip(on, off, strict=True)])
    assert np.mean(p_values > 0.24) <= found.feldman_cousins[0.8][0] <= np.mean(p_values > 0.16)


def test_free_factors_make_the_toys_of_a_coverage_test_follow_each_experiment():
    calls = []
    coverage(
        scanner(with_control_bin(3)),
        over={"mu": [1.0]},
        cl=0.68,
        n_experiments=5,
        n_toys=256,
        progress=lambda *call: calls.append(call),
    )
    assert len(calls) == 5


@pytest.mark.parametrize(
    ("variations", "dof"),
    [
        ({"flux": FLUX}, 4),
        ({"rate": Factor()}, 3),
        ({"rate": Factor(), "same": Factor()}, 3),
        # The last bin is masked.
        ({"shape": Factor(per_bin=[-1, -1, -1, 0, 1, 2]), "rate": Factor()}, 1),
    ],
)
def test_goodness_of_fit_counts_the_free_factors(variations, dof):
    background = np.array([900.0, 800, 1000, 700, 600, 500])
    signal = np.array([0, 10.0, 2, 0, 0, 0])
    data = Dataset(background + 20 * signal + [25, 0, -35, 10, -20, 0], mask=[5])
    cost = counting(data, variations, signal=signal, background=background)
    found = goodness_of_fit(scanner(cost), n_toys=2000)
    assert found.dof == dof
    assert abs(found.p_value.value - found.asymptotic) < 4 * found.p_value.error


def test_a_fixed_nuisance_keeps_a_measurement_that_is_correlated():
    variations = {"flux": FLUX, "lumi": Factor(0.05)}
    sizes = {"signal": [10, 0, 0], "background": [900, 800, 700]}
    cost = counting([1200, 830, 690], variations, correlations={("flux", "lumi"): 0.6}, **sizes)
    found = goodness_of_fit(scanner(cost.with_fixed({"lumi": 1.05})), n_toys=2000)
    assert found.dof == 3
    assert abs(found.p_value.value - found.asymptotic) < 4 * found.p_value.error


def test_a_nuisance_keeps_its_measurement_as_a_parameter():
    cost = counting([45, 22, 31], {"flux": FLUX}, signal=[1, 0, 0], background=[30, 25, 20])
    promoted = cost.with_parameters(Parameter("flux", [-2, 0, 2]))
    assert goodness_of_fit(scanner(promoted), n_toys=100).dof == 2
    fit = asimov(promoted, {"mu": 4, "flux": 1.5}).fit(minos=False)
    assert [*fit.values.values(), fit.fval] == pytest.approx([4, 1.5, 0], abs=2e-3)
    over = {"flux": [1.5, 2.5]}
    bands = sensitivity(scanner(promoted), {"mu": 4, "flux": 1.5}, over=over, method="asimov")
    assert bands.asimov.values[0] == pytest.approx(1, abs=0.01)


def test_asymptotic_formulae_refuse_a_free_factor_of_the_signal():
    cost = counting(
        [9, 4], {}, signal=[1, 1], background=[3, 3], of_signal={"k": Factor(per_bin=[-1, 0])}
    )
    with pytest.raises(FitkitError, match=r"free factor 'k\[0\]', which multiplies nothing"):
        cls(scanner(cost), "mu", method="asymptotic")


def test_impacts_of_every_kind_of_nuisance_agree_with_explicit_fits():
    truth = RandomSamples(6, size=200, bins=5)
    counts = np.random.default_rng(6).poisson(truth.means([1, 0.5], truth.nominal))
    cost = CostFunction(truth.model(), counts)
    found = impacts(cost, per_bin=True)
    assert set(found.sources) == set(truth.names)
    by_default = impacts(cost)
    assert set(by_default.left_out) == set(truth.names[7:])
    assert "Factors for each bin (10)" in repr(by_default)
    table = found.tables()[0]
    sizes = [np.abs(found.sources[row[0]].impacts["strength"]).max() for row in table.rows]
    assert sizes == sorted(sizes, reverse=True)
    assert table.header[2] == "Impact on strength (down / up)"

    def explicit(x, auxiliary=None):
        return truth.cost(x[:2], np.append(x[2:], [0, 0]), counts, auxiliary)

    values = found.fit.values | found.fit.nuisance_values
    errors = found.fit.errors | found.fit.nuisance_errors
    names = ["strength", "position", *truth.names]
    start, scales = np.array([[values[name], errors[name]] for name in names]).T

    def refit(held=None, at=None, auxiliary=None):
        """The minimum and its place. In units of the errors, the search is short."""

        def place(steps):
            return np.where(np.array(names) == held, at or 0.0, start + scales * steps)

        fit = minimise(lambda steps: explicit(place(steps), auxiliary), 0 * start, ftol=1e-8)
        return fit.fun, place(fit.x)

    least, best = refit()
    widths = {"lumi": 0.05, "stat[1]": truth.second_errors[1], "mc_errors[3]": truth.mc_errors[3]}
    for number, name in enumerate([*truth.names[:7], "stat[1]", "mc_errors[3]"]):
        own = found.sources[name]
        k = names.index(name)
        width = widths.get(name, 1.0)
        side = number % 2
        minimum, held = refit(name, own.value + width * own.errors[side])
        moves = [pair[side] for pair in own.impacts.values()]
        assert minimum - least == pytest.approx(1, abs=5e-3)
        assert (np.abs(held[:2] - best[:2] - moves) < 0.004 * scales[:2]).all()
        if name == "free":
            assert (own.pull, own.shifts) == (None, {})
            continue
        centre = truth.nominal[k - 2]
        assert own.pull == pytest.approx((best[k] - centre) / width, abs=3e-3)
        measured = (centre + (2 * side - 1) * width) / (width**2 if name == "stat[1]" else 1)
        _, moved = refit(auxiliary={name: measured})
        shifts = [pair[side] for pair in own.shifts.values()]
        assert (np.abs(moved[:2] - best[:2] - shifts) < 0.004 * scales[:2]).all()


def test_an_impact_stops_at_a_limit_and_is_unknown_without_any_constraint():
    cost = counting([9, 0], {"rate": Factor()}, signal=[1, 0], background=[1, TAU])
    rate = impacts(cost).sources["rate"]
    assert (rate.value, *rate.errors) == pytest.approx((0, 0, 1 / (2 * TAU)), abs=2e-4)
    assert rate.impacts["mu"] == pytest.approx((0, -1 / (2 * TAU)), abs=2e-4)
    assert rate.at_limit == (True, False)

    cost = counting([1], {"flux": FLUX}, of_signal={"idle": Factor()})
    found = impacts(cost, fixed={"mu": 0})
    assert found.sources["idle"].errors == (-1, np.inf)
    assert found.sources["idle"].at_limit == (True, False)
    assert "cuts off an error, and so an impact, of: idle." in repr(found)


def test_impacts_hold_the_nuisances_that_are_fixed():
    cost = counting([20], {"flux": FLUX, "lumi": Factor(0.1)})
    found = impacts(cost, fixed={"flux": 1})
    assert (list(found.sources), found.names) == (["lumi"], ["mu"])
    assert found.sources["lumi"].impacts["mu"] == pytest.approx((0.39, -0.39), abs=1e-3)
    with pytest.raises(FitkitError, match="Set `per_bin`"):
        impacts(counting([20], {}, mc_errors=[0.1]))


def test_impacts_cross_the_kinks_of_a_linear_grid():
    rate = Parameter("rate", [0, 1, 2, 3], limits=(0, 3))
    means = np.array([50.0, 100, 200, 220])
    samples = [Sample("all", means[:, None], variations={"flux": FLUX})]
    model = Model.from_samples([rate], samples, interpolation="linear")
    flux = impacts(CostFunction(model, [110])).sources["flux"]
    ends = [np.interp(110 / norm_factor(side, 0.8, 1.3), means, rate.nodes) for side in (-1, 1)]
    assert flux.impacts["rate"] == pytest.approx(np.array(ends) - 1.1, abs=1e-3)


def test_impacts_of_a_measurement_whose_errors_are_all_named():
    model = Model.from_function([MU], lambda mu: [mu], sources={"stat": [0.3], "syst": [0.4]})
    found = impacts(GaussianCost(model, [5.0]))
    assert found.sources["stat"].impacts["mu"] == pytest.approx((0.3, -0.3), abs=1e-3)
    assert found.sources["syst"].shifts["mu"] == pytest.approx((0.4, -0.4), abs=1e-3)


@pytest.mark.parametrize("kind", ["function", "grid", "samples"])
def test_the_asimov_data_of_a_promoted_source_fit_to_its_truth(kind):
    errors = {"sources": {"offset": [1.0, 2.0]}, "fractional_sources": {"rate": 0.1}}
    models = {
        "function": lambda: Model.from_function([MU], lambda mu: [3 + mu, 9], **errors),
        "grid": lambda: Model.from_grid([MU], [[3 + mu, 9] for mu in MU.nodes], **errors),
        "samples": lambda: Model.from_samples(
            [MU], [Sample("signal", [1, 0], scale="mu"), Sample("rest", [3, 9])], **errors
        ),
    }
    cost = CostFunction(models[kind](), [7, 8]).with_parameters(Parameter("offset", [-2, 0, 2]))
    expected = asimov(cost.with_fixed({"rate": 0}), {"mu": 5, "offset": 1.5})
    assert expected.counts == pytest.approx([9.5, 12])
    assert expected(mu=5, offset=1.5) == pytest.approx(0, abs=1e-9)
    means = np.array([8.5, 10])
    deviance = 2 * np.sum(
        means - expected.counts + special.xlogy(expected.counts, expected.counts / means)
    )
    assert expected(mu=5, offset=0.5) == pytest.approx(deviance + 1)


def test_a_shape_can_go_without_its_constraint():
    tilt = {"tilt": Shape(down=[9, 11], up=[11, 9])}
    options = {"signal": (1, 1), "background": (10, 10), "nuisances": {"tilt": Nuisance(free=True)}}
    fit = counting([20, 10], tilt, **options).fit(minos=False)
    assert (fit.fval, fit.values["mu"]) == pytest.approx((0, 5), abs=0.01)
    assert fit.nuisance_values["tilt"] == pytest.approx(5, abs=0.01)
    with pytest.raises(FitkitError, match="leave out its error"):
        counting([20, 10], {"tilt": Factor(0.1)}, **options)
