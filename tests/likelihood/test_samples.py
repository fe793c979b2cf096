"""The likelihood of samples, against one that is written out with nothing profiled."""

import pickle

import numpy as np
import pytest
from iminuit import Minuit
from reference import deviance, direct_profile
from sample_reference import RandomSamples, minimise, norm_factor, shape_shift
from scipy.optimize import approx_fprime

from fitkit import (
    Constraint,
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
    combine,
)

STRENGTH = Parameter("strength", np.linspace(0, 4, 5), limits=(0, 20))
FLUX = Norm(down=0.8, up=1.3)


def drawn(seed, **options):
    truth = RandomSamples(seed, **options)
    counts = np.random.default_rng(seed).poisson(truth.means([1, 0.5], truth.nominal))
    return truth, counts, CostFunction(truth.model(), counts)


def counting(counts, variations, *, background=(10.0,), signal=(3.0,), label=None, **options):
    samples = [
        Sample("signal", signal, scale="strength"),
        Sample("background", background, variations=variations),
    ]
    return CostFunction(Model.from_samples([STRENGTH], samples, **options), counts, label=label)


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (0, {}),
        (1, {"mc_constraint": "poisson"}),
        (2, {"size": 1.5, "covariance": True}),
        (3, {"size": 3000, "bins": 9, "covariance": True}),
        (4, {"size": 1.0, "bins": 21, "mc_constraint": "poisson"}),
    ],
)
def test_values_and_gradients_agree_with_an_explicit_likelihood(seed, options):
    truth, counts, cost = drawn(seed, **options)
    point = np.array([1.6, 0.43])
    best = truth.profile(point, counts)
    assert cost(*point) == pytest.approx(best.fun, abs=2e-5)
    slopes = approx_fprime(point, lambda x: truth.cost(x, best.x, counts), 1e-7)
    assert cost.grad(*point) == pytest.approx(slopes, rel=2e-3, abs=2e-3)


def test_auxiliary_measurements_are_taken_by_name():
    truth, counts, cost = drawn(5)
    auxiliary = {"flux": 0.8, "lumi": 1.04, "stat[2]": 70.0, "mc_errors[1]": 0.9, "source": -1.0}
    point = {"strength": 2.0, "position": 0.4}
    toys = Toys(point, counts[None], auxiliary={name: [x] for name, x in auxiliary.items()})
    (q,) = FCScanner(cost, ToyFactory(cost)).test_statistic(toys)
    held = truth.profile([2.0, 0.4], counts, auxiliary)
    free = minimise(
        lambda x: truth.cost(x[:2], x[2:], counts, auxiliary),
        [1, 0.5, *held.x],
        [(0, 8), (0.2, 0.8), *truth.bounds],
    )
    assert q == pytest.approx(held.fun - free.fun, abs=0.005)
    with pytest.raises(FitkitError, match=r"lumy.*Did you mean 'lumi'"):
        FCScanner(cost, ToyFactory(cost)).test_statistic(
            Toys(point, [counts], auxiliary={"lumy": 1})
        )


def test_the_fit_has_the_values_and_errors_of_the_explicit_likelihood():
    truth, counts, cost = drawn(6, size=200, bins=8)
    fit = cost.fit(minos=False)
    names = ["strength", "position", *truth.names]
    values = fit.values | fit.nuisance_values
    errors = fit.errors | fit.nuisance_errors

    def explicit(x):
        return truth.cost(x[:2], np.append(x[2:], [0, 0]), counts)

    minuit = Minuit(explicit, [values[name] for name in names], name=names)
    minuit.errors = [errors[name] for name in names]
    minuit.migrad().hesse()
    assert fit.method == "newton"
    assert fit.fval == pytest.approx(minuit.fval, abs=1e-4)
    assert [errors[name] for name in names] == pytest.approx(list(minuit.errors), rel=0.02)
    assert sorted(fit.covariance_names) == sorted(names)
    rows = [names.index(name) for name in fit.covariance_names]
    correlation = np.array(minuit.covariance.correlation())
    assert fit.correlation == pytest.approx(correlation[np.ix_(rows, rows)], abs=0.02)
    assert fit.source_pulls["lumi"] == pytest.approx((values["lumi"] - 1) / 0.05)

    (spectrum,) = fit.experiments.values()
    best = np.array([*minuit.values, 0, 0])
    assert spectrum.chi2 == pytest.approx(fit.fval)
    assert spectrum.fitted == pytest.approx(truth.means(best[:2], best[2:]), rel=1e-3)
    slopes = approx_fprime(best[:-2], lambda x: truth.means(x[:2], np.append(x[2:], [0, 0])), 1e-7)
    variances = np.diagonal(slopes @ np.array(minuit.covariance) @ slopes.T)
    assert spectrum.fitted_errors == pytest.approx(np.sqrt(variances), rel=0.02)
    samples = truth.samples(best[:2], best[2:])
    shares = np.array(list(spectrum.fitted_samples.values())) / spectrum.fitted
    assert shares == pytest.approx(samples / samples.sum(axis=0), abs=1e-3)


@pytest.mark.parametrize("count", [14, 20, 30])
@pytest.mark.parametrize(("down", "up"), [(17.0, 12.0), (12.0, 17.0), (13.0, 13.0)])
def test_both_minima_of_a_one_sided_shape_are_tried(count, down, up):
    nuisances = {"shape": Nuisance(measurement=0.2)}
    cost = counting([count], {"shape": Shape(down=[down], up=[up])}, nuisances=nuisances)
    alphas = np.linspace(-5, 5, 4001)
    means = np.array([[10 + shape_shift(alpha, down, 10.0, up)] for alpha in alphas])
    assert cost(0) == pytest.approx((deviance(count, means) + (alphas - 0.2) ** 2).min(), abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_an_empty_bin_rests_on_its_floor(seed):
    rng = np.random.default_rng(seed)
    background = rng.uniform(0.02, 0.6, 5)
    shifts = rng.normal(0, 0.7, (3, 5))
    counts = [0, 0, 2, 0, 1]
    variations = {
        f"shape {k}": Shape(down=background - shift, up=background + shift)
        for k, shift in enumerate(shifts)
    }
    cost = counting(counts, variations, background=background, signal=np.ones(5))
    assert cost(0) == pytest.approx(direct_profile(counts, background, shifts.T @ shifts), abs=2e-4)


def test_a_shape_can_fill_a_bin_that_is_empty_without_it():
    cost = counting([1], {"shape": Shape(down=[0.0], up=[2.0])}, background=[0.0])
    alphas = np.linspace(0, 3, 3001)
    means = np.array([[shape_shift(alpha, 0.0, 0.0, 2.0)] for alpha in alphas])
    assert cost(0) == pytest.approx((deviance(1, means) + alphas**2).min(), abs=1e-4)


def test_clipping_keeps_each_sample_from_going_negative():
    samples = [
        Sample("steady", [20.0], scale="strength"),
        Sample("varied", [1.0], variations={"shape": Shape(down=[-3.0], up=[5.0])}),
    ]
    costs = [
        CostFunction(Model.from_samples([STRENGTH], samples, clip_samples=clip), [10])
        for clip in (False, True)
    ]
    assert costs[0](1) == pytest.approx(direct_profile([10], [21.0], [[16.0]]), abs=1e-6)
    assert costs[1](1) == pytest.approx(deviance(10, np.array([20.0])) + 0.25**2, abs=1e-4)


@pytest.mark.parametrize("form", ["chi2", "chi2+logdet", "cnp"])
@pytest.mark.parametrize("varies", [False, True])
def test_variations_mix_with_a_chi2(form, varies):
    signal, background = np.array([[3.0, 8, 1], [30, 20, 25]])
    data = np.array([39.0, 40, 22])

    def matrix(strength=1.0):
        return (4 + strength * varies) * (np.eye(3) * 2 + 1)

    given = {"covariance": matrix if varies else matrix()}
    samples = [
        Sample("signal", signal, scale="strength"),
        Sample("background", background, variations={"flux": FLUX}),
    ]
    in_model = given if form == "cnp" else {}
    model = Model.from_samples([STRENGTH], samples, mc_errors=[0.1, 0, 0.05], **in_model)
    cost = GaussianCost(model, data, form=form, **({} if form == "cnp" else given))

    def explicit(x):
        means = (2 * signal + background * norm_factor(x[0], 0.8, 1.3)) * [x[1], 1, x[2]]
        covariance = matrix(2.0) + (form == "cnp") * np.diag(3 / (1 / data + 2 / means))
        penalty = x[0] ** 2 + ((x[1] - 1) / 0.1) ** 2 + ((x[2] - 1) / 0.05) ** 2
        return (data - means) @ np.linalg.solve(covariance, data - means) + penalty

    determinant = (form == "chi2+logdet") * np.linalg.slogdet(matrix(2.0))[1]
    assert cost(2) == pytest.approx(minimise(explicit, [0, 1, 1]).fun + determinant, abs=1e-6)
    assert cost.grad(2) == pytest.approx((cost(2.001) - cost(1.999)) / 0.002, rel=1e-4)


@pytest.mark.parametrize("variations", [{}, {"idle": Norm(down=1, up=1)}])
def test_a_covariance_of_the_samples_is_collapsed(variations):
    signal, background = np.array([[3.0, 8], [30, 20]])
    root = np.random.default_rng(0).normal(0, 0.1, (3, 4))
    counts = [45, 31]
    cost = counting(
        counts, variations, signal=signal, background=background, sample_covariance=root.T @ root
    )
    shifts = root[:, :2] * 2 * signal + root[:, 2:] * background
    expected = direct_profile(counts, 2 * signal + background, shifts.T @ shifts)
    assert cost(2) == pytest.approx(expected, abs=1e-6)
    assert cost.fit().fval <= expected


def test_experiments_share_the_nuisances_that_are_listed():
    near = counting([16], {"flux": FLUX}, label="near", mc_errors=[0.1])
    far = counting([5], {"flux": FLUX}, label="far", mc_errors=[0.1])
    with pytest.raises(FitkitError, match=r"shared=\['flux'\]"):
        near + far
    assert combine(near, far, shared=[])(1) == pytest.approx(near(1) + far(1))
    shared = combine(near, far, Constraint(STRENGTH, 1, 0.5), shared=["flux"])
    two_bins = counting(
        [16, 5], {"flux": FLUX}, signal=[3, 3], background=[10, 10], mc_errors=[0.1, 0.1]
    )
    assert shared(2) == pytest.approx(two_bins(2) + 4)
    assert shared.nuisance_names == ["flux", "near: mc_errors[0]", "far: mc_errors[0]"]
    fit = shared.fit()
    assert sum(part.chi2 for part in fit.experiments.values()) == pytest.approx(fit.fval)
    with pytest.raises(FitkitError, match=r"'flux' is shared, but has the"):
        combine(near, counting([5], {"flux": Factor(0.1)}), shared=["flux"])(1)


def test_a_nuisance_can_be_fixed_or_made_a_parameter():
    cost = counting([20], {"flux": FLUX, "lumi": Factor(0.1)})

    def explicit(flux, lumi):
        means = np.array([3 + 10 * norm_factor(flux, 0.8, 1.3) * lumi])
        return deviance(20, means) + flux**2 + ((lumi - 1) / 0.1) ** 2

    expected = minimise(lambda x: explicit(1.5, x[0]), [1]).fun
    promoted = cost.with_parameters(Parameter("flux", [-2, 0, 2]))
    assert promoted(strength=1, flux=1.5) == pytest.approx(expected)
    assert promoted.fit().fval == pytest.approx(cost.fit().fval, abs=1e-6)
    assert cost.fit(fixed={"strength": 1, "flux": 1.5}).fval == pytest.approx(expected)
    assert cost.with_fixed({"flux": 1.5})(1) == pytest.approx(expected - 1.5**2)
    with pytest.raises(FitkitError, match=r"'lumi' is fixed at -1, outside"):
        cost.with_fixed({"lumi": -1})


def test_ignoring_the_systematics_still_fits_free_factors():
    samples = [
        Sample("signal", [3.0, 0], scale="strength", variations={"flux": FLUX}),
        Sample("background", [10.0, 10], variations={"rate": Factor()}),
    ]
    model = Model.from_samples([STRENGTH], samples, mc_errors=[0.2, 0.2])
    fit = CostFunction(model, [50, 20], systematics="ignore").fit()
    assert fit.values["strength"] == pytest.approx(10, abs=1e-3)
    assert fit.errors["strength"] == pytest.approx(np.sqrt(70) / 3, rel=0.01)
    assert fit.nuisance_values == pytest.approx({"rate": 2}, abs=1e-3)


def test_masks_and_weights_reach_every_variation():
    def model(unit, bins):
        shape = Shape(
            down=unit * np.array([8, 9, 14.0])[bins], up=unit * np.array([13, 5, 9])[bins]
        )
        samples = [
            Sample("signal", unit * np.array([3, 2, 1.0])[bins], scale="strength"),
            Sample("background", unit * np.full(3, 10.0)[bins], variations={"shape": shape}),
        ]
        return Model.from_samples([STRENGTH], samples, mc_errors=np.array([0.1, 0.2, 0.3])[bins])

    data = Dataset([100, 35, 20]).masked([False, True, False])
    weighted = CostFunction(model(5, [0, 1, 2]), data, data_weights=5)
    assert weighted(2) == pytest.approx(CostFunction(model(1, [0, 2]), [20, 4])(2))


def test_a_cost_of_samples_can_be_pickled_after_use():
    cost = counting([20], {"flux": FLUX})
    fit = cost.fit()
    assert pickle.loads(pickle.dumps(cost)).fit().fval == fit.fval
    assert pickle.loads(pickle.dumps(fit)).nuisance_values == fit.nuisance_values


def test_what_needs_a_covariance_says_so():
    cost = counting([20], {"flux": FLUX})
    for refused in (
        cost.explicit,
        lambda: cost.fitter({}, "compiled"),
        lambda: cost.fitter({}, "minuit"),
    ):
        with pytest.raises(FitkitError, match="variations of samples"):
            refused()


def test_a_sum_within_a_sum_keeps_its_own_nuisances():
    a, b, c, d = (counting([count], {}, mc_errors=[0.2]) for count in (5, 10, 20, 15))
    total = c + (d + (a + b))  # both c and a are an "experiment 1"
    assert len(total.nuisance_names) == 4
    assert total(1) == pytest.approx(a(1) + b(1) + c(1) + d(1))


def test_a_shared_nuisance_is_fixed_at_one_value():
    first = counting([10], {"flux": FLUX}).with_fixed({"flux": 1})
    second = counting([20], {"flux": FLUX}).with_fixed({"flux": -1})
    assert combine(first, second, shared=[])(1) == pytest.approx(first(1) + second(1))
    with pytest.raises(FitkitError, match="fixed at 1 in one cost and at -1"):
        combine(first, second, shared=["flux"])


def test_a_factor_without_an_error_does_not_narrow_those_correlated_with_it():
    variations = {"stat": Factor([0, 0.2], per_bin=True)}
    options = {"background": [10.0, 10.0], "signal": [0.0, 3.0]}
    correlated = counting([10, 25], variations, correlations={"stat": 0.9}, **options)
    assert correlated(1) == pytest.approx(counting([10, 25], variations, **options)(1))


def test_clipping_needs_no_variations_and_does_not_reach_other_experiments():
    options = {"background": [10.0], "signal": [-1.0]}
    clipped = counting([5], {}, clip_samples=True, **options)
    assert clipped(1) == pytest.approx(deviance(5, np.array([10.0])))
    plain = counting([5], {}, **options)
    assert (clipped + plain)(1) == pytest.approx(clipped(1) + deviance(5, np.array([9.0])))
    with pytest.raises(FitkitError, match="clip_samples"):
        (clipped + counting([5], {"flux": FLUX}, **options))(1)


def test_huge_counts_keep_the_precision_of_their_factors():
    counts = 1e10 * np.array([1.03, 0.99, 1.01])
    cost = counting(counts, {}, signal=[1e8, 2e8, 0], background=[1e10] * 3, mc_errors=0.02)
    residuals = counts / (1e10 + np.array([1e8, 2e8, 0])) - 1
    assert cost(1) == pytest.approx((residuals**2).sum() / 0.02**2, abs=1e-3)
    assert cost.grad(1) == pytest.approx((cost(1.1) - cost(0.9)) / 0.2, abs=1e-3)
