"""Each study against a closed form or a sum over all outcomes."""

import numpy as np
import pytest
from reference import counting, counting_grid, deviance
from scipy import optimize, special, stats

from fitkit import (
    Constraint,
    CostFunction,
    FCScanner,
    FitkitError,
    GaussianCost,
    Model,
    Parameter,
    ToyFactory,
)
from fitkit.studies import asimov, cls, coverage, goodness_of_fit, impacts, sensitivity

SIGMAS = range(-2, 3)
OVER = {"mu": np.linspace(0, 6, 25)}


def scanner(cost, ensemble="prior"):
    return FCScanner(cost, ToyFactory(cost, seed=1, ensemble=ensemble))


def measurement(seen, low=0):
    mu = Parameter("mu", [low, 10, 20], limits=(low, 20))
    return GaussianCost(Model.from_function([mu], lambda mu: [mu]), [seen], covariance=np.eye(1))


def on_off(seen=(1.0, 0.5)):
    """mu + b and b, measured with errors that leave mu an error of 1."""
    parameters = [
        Parameter("mu", [0, 10, 20], limits=(0, 20)),
        Parameter("b", [-20, 0, 20], limits=(-20, 20)),
    ]
    model = Model.from_function(parameters, lambda mu, b: [mu + b, b])
    return GaussianCost(model, seen, covariance=np.eye(2) / 2)


def gaussian_cls_limit(x, cl=0.95):
    return x + stats.norm.isf((1 - cl) * stats.norm.cdf(x))


def test_toy_sensitivity_gives_the_published_feldman_cousins_limits():
    # Table X of Phys. Rev. D 57, 3873, for measurements of −2 to 2.
    bands = sensitivity(scanner(measurement(4.0)), {"mu": 0}, over=OVER, n_experiments=2000)
    for n, published in zip(SIGMAS, [0.40, 0.81, 1.64, 2.64, 3.64], strict=True):
        end = bands.expected[n].intervals("mu", 0.9)[-1]
        assert abs(end[1] - published) < 4 * end.errors[1] < 0.5
    assert bands.asimov.upper_limit("mu", 0.9) == pytest.approx(1.64, abs=0.1)
    assert "+2σ" in repr(bands)


def test_sensitivity_does_not_see_the_data():
    first, second = (
        sensitivity(scanner(on_off(seen), "profiled"), {"mu": 0, "b": 1}, over={"mu": [1, 2]})
        for seen in ([1.0, 0.5], [7.0, -3.0])
    )
    assert np.array_equal(first.median.values, second.median.values)
    assert abs(first.median.values[1] - stats.chi2.sf(4, 1)) < 4 * first.median.errors[1] + 0.012


def test_asimov_bands_are_wilks_limits_for_shifted_data():
    over = {"mu": np.linspace(0, 6, 121)}
    bands = sensitivity(scanner(on_off()), {"mu": 0, "b": 0}, over=over, method="asimov")
    for n in SIGMAS:
        exact = n + np.sqrt(stats.chi2.ppf(0.9, 1) + min(n, 0) ** 2)
        assert bands.expected[n].upper_limit("mu", 0.9) == pytest.approx(exact, abs=0.005)


def test_bands_around_an_inner_truth_are_quantiles_of_acceptance():
    own, over = scanner(measurement(0.0, -20)), {"mu": np.linspace(-5, 5, 21)}
    quick = sensitivity(own, {"mu": 0}, over=over, method="asimov")
    toys = sensitivity(own, {"mu": 0}, over=over)
    for n in (0, 1, 2):

        def excess(mu, n=n):
            return np.diff(stats.norm.cdf(mu + np.array([-1.645, 1.645])))[0] - stats.norm.sf(n)

        exact, (ends,) = optimize.brentq(excess, 0, 5), toys.expected[n].intervals("mu", 0.9)
        assert quick.expected[n].intervals("mu", 0.9)[0] == pytest.approx((-exact, exact), abs=0.02)
        assert (np.abs(np.abs(ends) - exact) < 4 * np.array(ends.errors)).all()
    assert quick.expected[-2].intervals("mu", 0.9) == []


def test_asimov_data_fit_back_to_the_truth():
    cost = on_off()
    fit = asimov(cost + Constraint(cost.parameters[1], 5, 1), {"mu": 3, "b": 2}).fit(minos=False)
    assert [*fit.values.values(), fit.fval] == pytest.approx([3, 2, 0], abs=1e-3)


@pytest.mark.parametrize("x", [-1.5, 0.5])
def test_asymptotic_cls_is_the_gaussian_closed_form(x):
    bands = cls(scanner(on_off([x + 1, 1])), "mu", over=OVER, method="asymptotic")
    assert bands.observed.upper_limit("mu", 0.95) == pytest.approx(gaussian_cls_limit(x), abs=0.01)
    for n in SIGMAS:
        limit = bands.expected[n].upper_limit("mu", 0.95)
        assert limit == pytest.approx(gaussian_cls_limit(n), abs=0.01)


def test_toy_cls_of_a_count_is_a_ratio_of_poisson_sums():
    nodes = np.linspace(0, 12, 7)
    bands = cls(scanner(counting(2, 3.2, np.arange(31))), "signal", over={"signal": nodes})
    counts = [2, *stats.poisson.ppf(stats.norm.cdf(SIGMAS), 3.2)]
    for surface, n in zip([bands.observed, *bands.expected.values()], counts, strict=True):
        exact = stats.poisson.cdf(n, 3.2 + nodes) / stats.poisson.cdf(n, 3.2)
        tested = nodes > n - 3.2  # below that the fit is above the node, and CLs is 1
        assert (np.abs(surface.values - exact) < 4 * surface.errors)[tested].all()
        assert (surface.values[~tested] == 1).all()


def with_signal_error(seen):
    """100 ± 20 background events, and an error of 30% on the signal, which changes V with it."""
    signal = Parameter("signal", [0, 60, 300], limits=(0, 300))
    sources = {"background": [20.0], "efficiency": lambda signal: [0.3 * signal]}
    model = Model.from_function([signal], lambda signal: [signal + 100], sources=sources)
    return scanner(CostFunction(model, [seen]), "profiled")


def profiled_with_signal_error(signal, count, centres):
    """The fit of that model's two nuisances, written out."""

    def cost(y):
        mean = signal * (1 + 0.3 * y[1]) + 100 + 20 * y[0]
        return 2 * special.kl_div(count, mean) + np.sum((y - centres) ** 2)

    return optimize.minimize(cost, centres, method="Nelder-Mead", tol=1e-9)


@pytest.mark.parametrize("seen", [70, 130])
def test_cls_keeps_the_fitted_nuisances_where_the_errors_grow_with_the_signal(seen):
    fitted = profiled_with_signal_error(0, seen, np.zeros(2)).x
    q_asimov = profiled_with_signal_error(60, 100 + 20 * fitted[0], fitted).fun
    median = 2 * stats.norm.sf(np.sqrt(q_asimov))
    own = with_signal_error(seen)
    where = {"over": {"signal": [60]}, "refine": []}
    formulae = cls(own, "signal", method="asymptotic", **where)
    assert formulae.median.values[0] == pytest.approx(median, rel=1e-3)

    # The median toy without signal has nearly the Asimov data's statistic.
    n_toys = 4000
    toys = own.source.independent().generate({"signal": 0}, n_toys)
    q = own.test_statistic(own.statistic.placed(toys, {"signal": 60}))
    assert np.mean(q > q_asimov) == pytest.approx(0.5, abs=4 * 0.5 / np.sqrt(n_toys))


def test_cls_gives_a_limit_at_each_node_of_a_second_parameter():
    parameters = [Parameter("mu", [0, 20], limits=(0, 20)), Parameter("mass", [1, 2, 4])]
    model = Model.from_function(parameters, lambda mu, mass: [mu * mass])
    cost = GaussianCost(model, [0.5], covariance=np.eye(1))
    over = {"mu": np.linspace(0, 3, 31), "mass": [1, 2]}
    bands = cls(scanner(cost), "mu", over=over, method="asymptotic")
    (path,) = bands.observed.contours(0.95)
    assert path.prod(axis=1) == pytest.approx(gaussian_cls_limit(0.5), rel=0.03)


def test_goodness_of_fit_is_chi_squared_for_a_linear_model():
    x = np.linspace(-1, 1, 6)
    slope = Parameter("slope", [-30, 0, 30], limits=(-30, 30))
    data = np.array([0.5, -1.2, 1.4, 0.1, -1.5, 1.0])
    model = Model.from_function([slope], lambda slope: slope * x)
    found = goodness_of_fit(scanner(GaussianCost(model, data, covariance=np.eye(6))))
    chi2 = data @ data - (data @ x) ** 2 / (x @ x)
    assert (found.chi2, found.dof) == (pytest.approx(chi2, abs=1e-3), 5)
    assert found.asymptotic == pytest.approx(stats.chi2.sf(chi2, 5), abs=1e-3)
    assert abs(found.p_value.value - found.asymptotic) < 4 * found.p_value.error


def test_goodness_of_fit_with_few_counts_is_the_sum_over_outcomes():
    shape, data = np.array([0.2, 0.3, 0.5]), np.array([2, 0, 0])
    rate = Parameter("rate", np.linspace(0, 30, 31), limits=(0, None))
    cost = CostFunction(Model.from_function([rate], lambda rate: rate * shape), data)
    outcomes = np.indices((12,) * 3).reshape(3, -1).T
    worse = deviance(outcomes, outcomes.sum(1)[:, None] * shape) > deviance(data, 2 * shape) - 1e-6
    exact = stats.poisson.pmf(outcomes, 2 * shape).prod(axis=1)[worse].sum()
    found = goodness_of_fit(scanner(cost), n_toys=20_000).p_value
    assert abs(found.value - exact) < 4 * found.error


def test_impacts_in_a_linear_model_follow_from_the_covariance():
    rng = np.random.default_rng(1)
    design, data = rng.standard_normal((3, 5)) * [[1], [0.5], [6]], rng.standard_normal(5)
    mu = Parameter("mu", [-30, 0, 30])
    sources = {"weak": design[1], "strong": design[2]}
    model = Model.from_function([mu], lambda mu: mu * design[0], sources=sources)
    found = impacts(GaussianCost(model, data, covariance=np.eye(5)))
    covariance = np.linalg.inv(design @ design.T + np.diag([0, 1, 1]))
    for k, own in enumerate(found.sources.values(), 1):
        error, signs = np.sqrt(covariance[k, k]), np.array([-1, 1])
        assert own.pull == pytest.approx((covariance @ design @ data)[k], abs=1e-4)
        assert own.errors == pytest.approx(signs * error, rel=2e-3)
        assert own.impacts["mu"] == pytest.approx(signs * covariance[0, k] / error, rel=3e-3)
        assert own.shifts["mu"] == pytest.approx(signs * covariance[0, k], rel=3e-3)


def test_impacts_of_counts_agree_with_explicit_fits():
    signal, background = np.array([1.0, 4, 1]), np.array([9.0, 5, 3])
    tilt, data = np.array([0.2, 0, -0.2]), np.array([12, 17, 3])
    model = Model.from_function(
        [Parameter("mu", np.linspace(0, 10, 11))],
        lambda mu: mu * signal + background,
        sources={"efficiency": lambda mu: 0.2 * mu * signal, "background": 0.3 * background},
        fractional_sources={"tilt": tilt},
    )
    found = impacts(CostFunction(model, data))

    def explicit(x):
        mean = x[0] * signal + background
        shifts = [0.2 * x[0] * signal, 0.3 * background, tilt * mean]
        return deviance(data, mean + x[1:] @ shifts) + x[1:] @ x[1:]

    best = optimize.minimize(explicit, [2.0, 0, 0, 0])
    for k, name in enumerate(["efficiency", "background", "tilt"], 1):
        own = found.sources[name]
        for error, impact in zip(own.errors, own.impacts["mu"], strict=True):
            held = optimize.minimize(
                lambda x, k=k, at=own.pull + error: explicit(np.insert(x, k, at)),
                np.delete(best.x, k),
            )
            assert held.fun - best.fun == pytest.approx(1, abs=5e-3)
            assert held.x[0] - best.x[0] == pytest.approx(impact, abs=2e-3)
    assert found.ranked("mu")[-1] == "tilt"


def test_coverage_of_a_count_is_the_sum_over_outcomes():
    nodes, n = np.array([0.0, 0.7, 2.0]), np.arange(40)
    cost = counting(1, 0.5, np.arange(31))
    found = coverage(scanner(cost), over={"signal": nodes}, n_experiments=4000, n_toys=40_000)
    for i, mean in enumerate(nodes + 0.5):
        chances = stats.poisson.pmf(n, mean)
        q = 2 * (special.kl_div(n, mean) - special.kl_div(n, np.maximum(n, 0.5)))
        by_toys = chances[(q >= q[:, None] - 1e-9) @ chances > 0.1].sum()
        by_wilks = chances[q <= stats.chi2.ppf(0.9, 1)].sum()
        assert abs(found.feldman_cousins[0.9][i] - by_toys) < 4 * found.errors[0.9][i]
        assert abs(found.wilks[0.9][i] - by_wilks) < 4 * found.wilks_errors[0.9][i]
    assert by_wilks < 0.9 < by_toys


def test_profiled_coverage_gives_each_experiment_its_own_toys():
    calls = []
    found = coverage(
        scanner(on_off()),
        over={"mu": [0]},
        truth={"b": 3},
        cl=0.68,
        n_experiments=300,
        n_toys=256,
        progress=lambda *call: calls.append(call),
    )
    assert abs(found.feldman_cousins[0.68][0] - 0.68) < 4 * found.errors[0.68][0]
    assert abs(found.wilks[0.68][0] - 0.84) < 4 * found.wilks_errors[0.68][0]
    assert (len(calls), calls[-1]) == (300, (300, 300))


def test_refusals():
    own = scanner(counting(0, 30.0, np.arange(31)))
    with pytest.raises(FitkitError, match="two unknown numbers"):
        cls(own, "signal", over={"signal": [3]}, n_toys=500)
    with pytest.raises(FitkitError, match="means no signal"):
        cls(scanner(counting(3, 3.0, np.arange(9), limits=None)), "signal")
    narrow = cls(scanner(counting(3, 3.0, [0, 1], limits=(0, 2))), "signal", method="asymptotic")
    with pytest.raises(FitkitError, match="signal=2, its declared limit, is still accepted"):
        narrow.median.upper_limit("signal", 0.95)
    with pytest.raises(FitkitError, match="no named systematic"):
        impacts(own.statistic.cost)
    with pytest.raises(FitkitError, match="FCScanner"):
        goodness_of_fit(own.statistic.cost)
    short = scanner(counting_grid(9, 3.0, np.arange(8)))
    with pytest.raises(FitkitError, match="no declared limit"):
        sensitivity(short, {"signal": 0}, n_toys=500, n_experiments=200).median.accepted(0.9)
    with pytest.raises(FitkitError, match="no declared limit"):
        coverage(short, over={"signal": [6]})


def test_a_mistaken_option_is_refused_with_or_without_toys():
    own = scanner(on_off())
    with pytest.raises(FitkitError, match="no option 'fix'"):
        cls(own, "mu", method="asymptotic", fix={"b": 0})
    with pytest.raises(FitkitError, match="no option 'cl'"):
        sensitivity(own, {"mu": 0, "b": 0}, method="asimov", cl=0.997)
    for study in (coverage, goodness_of_fit):
        with pytest.raises(FitkitError, match="progress is True"):
            study(own, progress=True)
