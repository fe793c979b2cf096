"""χ² costs, constraints and free normalisations, against their formulas."""

import boost_histogram as bh
import numpy as np
import pytest
from reference import deviance, random_covariance
from scipy.optimize import minimize, minimize_scalar

from fitkit import (
    Constraint,
    CostFunction,
    Dataset,
    FCScanner,
    FitkitError,
    GaussianCost,
    Model,
    Parameter,
    Sample,
    ToyFactory,
    combine,
)

X = Parameter("x", np.linspace(0, 4, 5), limits=(0, 4))
SHAPE = np.array([1.0, 3, 6, 2, 0.5])
MATRIX = random_covariance(np.random.default_rng(0), 5, 8)
DATA = np.array([7.0, 0, 25, 9, 3])


def counts(x):
    return 4 + x * SHAPE + np.sin(3 * x + SHAPE)


def varying(x):
    return MATRIX + np.diag(counts(x))


def chi2(data, mean, matrix):
    return (data - mean) @ np.linalg.solve(matrix, data - mean)


def cnp(data, x):
    statistical = [
        3 / (1 / n + 2 / m) if n else m / 2 for n, m in zip(data, counts(x), strict=True)
    ]
    return chi2(data, counts(x), MATRIX + np.diag(statistical))


CASES = {
    "chi2": (
        lambda: GaussianCost(
            Model.from_function([X], lambda x: counts(x) - 9), DATA - 9, covariance=MATRIX
        ),
        lambda data, x: chi2(data, counts(x) - 9, MATRIX),
    ),
    "chi2+logdet": (
        lambda: GaussianCost(
            Model.from_function([X], counts), DATA, form="chi2+logdet", covariance=varying
        ),
        lambda data, x: chi2(data, counts(x), varying(x)) + np.linalg.slogdet(varying(x))[1],
    ),
    "cnp": (
        lambda: GaussianCost(Model.from_function([X], counts, covariance=MATRIX), DATA, form="cnp"),
        cnp,
    ),
}


def global_minimum(function):
    grid = np.linspace(0, 4, 81)
    start = grid[np.argmin([function(x) for x in grid])]
    return minimize_scalar(function, bounds=(max(start - 0.05, 0), min(start + 0.05, 4))).fun


@pytest.mark.parametrize("form", CASES)
def test_value_fit_and_toy_fits_follow_the_formula(form):
    cost, formula = CASES[form][0](), CASES[form][1]
    assert cost(1.3) == pytest.approx(formula(cost.counts, 1.3), rel=1e-10)
    assert cost.fit().fval == pytest.approx(
        global_minimum(lambda x: formula(cost.counts, x)), abs=1e-3
    )
    factory = ToyFactory(cost, seed=1)
    toys = factory.generate({"x": 1}, 25)
    exact = [formula(n, 1) - global_minimum(lambda x, n=n: formula(n, x)) for n in toys.counts]
    assert FCScanner(cost, factory).test_statistic(toys) == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("ensemble", ["prior", "profiled", "nominal"])
def test_the_toys_of_a_chi2_are_normal_in_every_ensemble(ensemble):
    toys = ToyFactory(CASES["chi2+logdet"][0](), seed=2, ensemble=ensemble).generate(
        {"x": 2}, 20_000
    )
    white = (toys.counts - counts(2)) @ np.linalg.inv(np.linalg.cholesky(varying(2))).T
    assert white.mean(axis=0) == pytest.approx(np.zeros(5), abs=4.5 / np.sqrt(2e4))
    assert np.cov(white.T) == pytest.approx(np.eye(5), abs=4.5 * np.sqrt(2 / 2e4))


def test_a_chi2_shares_a_source_with_a_poisson_cost():
    near = GaussianCost(
        Model.from_function([X], lambda x: [10.0], sources={"flux": [2]}), [13], covariance=[[1]]
    )
    far = CostFunction(Model.from_function([X], counts, sources={"flux": SHAPE}), DATA)
    direct = minimize_scalar(
        lambda z: z**2 + (3 - 2 * z) ** 2 + deviance(DATA, counts(1) + z * SHAPE), bounds=(-1, 4)
    )
    assert combine(near, far, shared=["flux"])(1) == pytest.approx(direct.fun, abs=1e-6)
    assert (far + CASES["chi2"][0]())(1) == pytest.approx(far(1) + CASES["chi2"][1](DATA - 9, 1))


def test_a_constraint_gives_the_weighted_mean():
    measured = GaussianCost(Model.from_function([X], lambda x: x), [1], covariance=[[0.4**2]])
    fit = (measured + Constraint(X, 2, 0.3)).fit()
    assert fit.values["x"] == pytest.approx((1 * 0.09 + 2 * 0.16) / 0.25, abs=1e-3)
    assert fit.errors["x"] == pytest.approx(0.24, rel=0.01)
    assert fit.experiments["x constraint"].chi2 == pytest.approx(1.44, abs=0.01)


@pytest.mark.parametrize("scale", [1, 1e5])
def test_free_normalisations_give_the_multinomial_likelihood(scale):
    groups, data = (
        np.array([0, 1, 0, 1, -1]),
        np.round(scale * counts(1.5) * [3, 0.2, 3, 0.2, 1]) + 1,
    )

    def exact(n, x):
        mean = scale * counts(x)
        for group in (groups == 0, groups == 1):
            mean[group] *= n[group].sum() / mean[group].sum()
        return deviance(n, mean)

    cost = CostFunction(
        Model.from_function([X], lambda x: scale * counts(x)), data, free_normalisations=groups
    )
    assert cost(1.49) == pytest.approx(exact(data, 1.49), abs=1e-3)
    factory = ToyFactory(cost, seed=3)
    toys = factory.generate({"x": 1.5}, 20)
    assert toys.counts[:, groups == 0].sum() == pytest.approx(
        20 * data[groups == 0].sum(), rel=0.15
    )
    best = [global_minimum(lambda x, n=n: exact(n, x)) for n in toys.counts]
    expected = np.array([exact(n, 1.5) for n in toys.counts]) - best
    assert FCScanner(cost, factory).test_statistic(toys) == pytest.approx(expected, abs=0.01)


def test_free_normalisations_of_a_chi2():
    groups = np.array([0, 0, 1, 1, 1])
    cost = GaussianCost(
        Model.from_function([X], counts), DATA, covariance=MATRIX, free_normalisations=groups
    )
    direct = minimize(lambda a: chi2(DATA, a[groups] * counts(1), MATRIX), [1, 1])
    assert cost(1) == pytest.approx(direct.fun, abs=1e-3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda model: GaussianCost(model, DATA), "no inverse at x=2"),
        (lambda model: GaussianCost(model, DATA, covariance=np.ones((5, 5))), "no inverse"),
        (lambda model: GaussianCost(model, DATA, form="cnp", covariance=MATRIX), "itself"),
        (lambda model: GaussianCost(model, DATA, form="chi"), "Did you mean 'chi2'"),
        (lambda model: GaussianCost(model, -DATA, form="cnp"), r"-7 at index \[0\]"),
        (
            lambda model: GaussianCost(model, DATA, covariance=MATRIX).explicit(),
            "for Poisson costs",
        ),
        (
            lambda model: CostFunction(model, DATA, free_normalisations=[0, 1]),
            "integer for each bin",
        ),
        (lambda model: Constraint(X, 1, 0), "above 0"),
        (lambda model: Constraint("x", 1, 1), "Give a Parameter"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(FitkitError, match=message):
        build(Model.from_function([X], counts))


def test_a_covariance_on_other_bins_than_the_data_is_refused():
    matrix = bh.Histogram(*[bh.axis.Variable([0.5, 1, 3])] * 2)
    matrix[...] = np.eye(2)
    model = Model.from_function([Parameter("x", [0, 1])], lambda x: np.array([x, 1]))
    assert GaussianCost(model, Dataset([1, 3], edges=[0.5, 1, 3]), covariance=matrix)(
        0
    ) == pytest.approx(5)
    with pytest.raises(FitkitError, match="covariance"):
        GaussianCost(model, Dataset([1, 3], edges=[0.5, 2, 3]), covariance=matrix)


def test_a_covariance_on_the_nodes_needs_a_grid_in_every_parameter():
    # Past the last node of the scale, the covariance would silently stay as it is there.
    scale = Parameter("scale", [0, 1, 2], limits=(0, None))
    sample = Sample("signal", [counts(x) for x in X.nodes], scale="scale")
    model = Model.from_samples([scale, X], [sample])
    with pytest.raises(FitkitError, match="a function of 'scale'"):
        GaussianCost(model, DATA, covariance=np.broadcast_to(MATRIX, (3, 5, 5, 5)))
