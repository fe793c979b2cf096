"""The separated table, against a fine lattice with polishing on the model itself."""

import numpy as np
import pytest
from scipy.optimize import minimize

from fitkit import CostFunction, FCScanner, FitkitError, GaussianCost, Model, Parameter, ToyFactory
from fitkit.fitters import storing
from fitkit.likelihood.profile.likelihood import Likelihood
from fitkit.toys.counts import as_batch

PHASES = np.linspace(0.6, 2.4, 8)
BACKGROUND = np.linspace(90, 40, 8)
CORRELATED = 0.003 * (1 + np.eye(8))
AMPLITUDE = Parameter("a", np.geomspace(1e-3, 1, 10), limits=(0, 1))
SPLITTING = Parameter("x", np.geomspace(0.1, 12, 15), limits=(0.1, 12))
POINT = {"a": 0.01, "x": 2.0}


def signal(a, x):
    return 2000 * a * np.sin(PHASES * x) ** 2


def predict(a, x):
    return BACKGROUND + signal(a, x)


def poisson(function=predict, parameters=(AMPLITUDE, SPLITTING), **options):
    model = Model.from_function(parameters, function, fractional_covariance=CORRELATED)
    return CostFunction(model, np.round(predict(**POINT)) + [5, -7] * 4, **options)


def with_determinant():
    def covariance(a, x):
        return np.diag(predict(a, x)) + 0.04 * np.outer(signal(a, x), signal(a, x))

    sources = {"tilt": lambda a, x: 0.1 * PHASES * signal(a, x)}
    model = Model.from_function(
        [AMPLITUDE, SPLITTING], predict, fractional_covariance=CORRELATED, sources=sources
    )
    return GaussianCost(model, predict(**POINT), form="chi2+logdet", covariance=covariance)


def with_varying_errors():
    def covariance(a, x):
        return 0.04 * np.outer(signal(a, x), signal(a, x)) + 9 * np.eye(8)

    model = Model.from_function([SPLITTING, AMPLITUDE], predict, covariance=covariance)
    return CostFunction(model, np.round(predict(**POINT)))


def with_two_amplitudes():
    def function(a, b, x):
        lost = 4 * b * (1 - b) * np.sin(PHASES * x) ** 2
        return BACKGROUND * (1 - 0.8 * lost) + signal(a * b, x) * (np.arange(8) < 4)

    second = Parameter("b", np.geomspace(1e-2, 1, 8), limits=(0, 1))
    return poisson(function, [AMPLITUDE, second, SPLITTING])


def lattice_minima(cost, batch):
    """For each toy, the best of the polished minima along x of a lattice."""
    counts = (
        {"a": 30, "b": 20, "x": 150} if len(cost.parameters) == 2 else {"a": 12, "b": 16, "x": 100}
    )
    lines = [
        np.linspace(0.1, 12, counts["x"])
        if p.name == "x"
        else np.linspace(0, 1, counts[p.name]) ** (1 + 3 * (p.name == "a"))
        for p in cost.parameters
    ]
    points = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
    points = np.moveaxis(points, [p.name for p in cost.parameters].index("x"), 0)
    points = points.reshape(len(points), -1, len(lines))
    here = cost.model.at(points.reshape(-1, len(lines)))
    minima = []
    for counts, auxiliary in zip(batch.counts, batch.auxiliary, strict=True):
        values = here.profile(counts, auxiliary=auxiliary).values.reshape(points.shape[:2])
        toy = Likelihood(cost.model, counts, auxiliary=auxiliary)
        starts = [points[j, values[j].argmin()] for j in np.argsort(values.min(axis=1))[:2]]
        minima.append(min(minimize(toy, x, bounds=cost.model.domain).fun for x in starts))
    return np.array(minima)


@pytest.mark.parametrize(
    ("make", "ensemble"),
    [
        (poisson, "prior"),
        (lambda: poisson(free_normalisations=np.arange(8) // 4), "prior"),
        (with_determinant, "prior"),
        (with_varying_errors, "nominal"),
        (with_two_amplitudes, "prior"),
    ],
)
def test_toys_reach_the_minimum_of_a_polished_lattice(make, ensemble):
    cost = make()
    point = {p.name: (POINT | {"b": 0.1})[p.name] for p in cost.parameters}
    batch, points = as_batch(cost, ToyFactory(cost, seed=1, ensemble=ensemble).generate(point, 6))
    fitter = cost.fitter({})
    fits = fitter.fit(batch, points)
    assert fitter.method == "separated"
    for places, found in ((points, fits.at_point), (fits.best, fits.minimum)):
        exact = cost.model.at(places).profile(batch.counts, auxiliary=batch.auxiliary).values
        assert found == pytest.approx(exact, abs=0.005)
    assert (fits.minimum < lattice_minima(cost, batch) + 0.005).all()


@pytest.mark.parametrize("as_matrix", [False, True])
def test_hundreds_of_linked_bins_are_separated_too(as_matrix):
    phases = np.linspace(0.6, 2.4, 440)
    shifts = {"norm": np.full(440, 0.05), "tilt": 0.02 * phases}
    errors = {"fractional_sources": shifts}
    if as_matrix:
        matrix = sum(np.outer(shift, shift) for shift in shifts.values()) + 1e-4 * np.eye(440)
        errors = {"fractional_covariance": matrix}

    def wide(a, x):
        return 50 * (1 - 0.3 * a * np.sin(phases * x) ** 2)

    model = Model.from_function([AMPLITUDE, SPLITTING], wide, **errors)
    cost = CostFunction(model, wide(0.4, 7.3).round())
    fit = cost.fit(minos=False)
    assert fit.method == "separated"
    polished = minimize(lambda point: cost(*point), [0.4, 7.3], method="Nelder-Mead")
    assert fit.fval == pytest.approx(polished.fun, abs=0.002)


def test_a_linear_amplitude_takes_two_terms_and_its_covariance_three():
    assert poisson().fitter({}).table.vectors.shape[1] == 2
    assert with_determinant().fitter({}).table.vectors.shape[1] == 3


def test_a_toy_does_not_depend_on_the_others():
    cost = poisson()
    factory = ToyFactory(cost, seed=2)
    thrown = [as_batch(cost, factory.generate({"a": a, "x": 3}, 20)) for a in (0.001, 0.5)]
    alone = cost.fitter({}).fit(*thrown[0]).minimum
    fitter = poisson().fitter({})
    fitter.fit(*thrown[1])
    batch, points = thrown[0]
    assert np.array_equal(
        fitter.fit(batch.take(slice(None, None, -1)), points).minimum[::-1], alone
    )


@pytest.mark.parametrize("held", [{"a": 0.013}, {"x": 2.3}])
def test_a_slice_agrees_with_a_table_of_the_rest(held):
    cost = poisson()
    sliced = cost.fitter({}).fixing(held).fit_data(cost.counts)
    assert sliced.minimum == pytest.approx(cost.fit(fixed=held, minos=False).fval, abs=0.005)


def test_a_fit_takes_the_fitter_and_goes_past_the_nodes():
    amplitude = Parameter("a", np.geomspace(1e-3, 5e-3, 5), limits=(0, None))
    cost = poisson(parameters=[amplitude, SPLITTING])
    fit = cost.fit(fitter="separated")
    other = poisson().fit(fitter="multistart", minos=False)
    assert (fit.method, other.method) == ("separated", "multistart")
    assert fit.values["a"] > amplitude.nodes[-1]
    assert fit.fval == pytest.approx(other.fval, abs=1e-4)


def test_toys_of_a_few_events_find_the_minima_of_the_grid():
    phases = np.concatenate([length / np.linspace(2, 6, 6) for length in (9, 11.4)])
    flux = np.tile([3, 5, 4, 2.5, 1.2, 0.4], 2)
    model = Model.from_function(
        [AMPLITUDE, Parameter("x", np.geomspace(0.05, 8, 12), limits=(0.05, 8))],
        lambda a, x: 0.01 + 100 * a * flux * np.sin(phases * x) ** 2,
    )
    cost = CostFunction(model, np.ones(12))
    factory = ToyFactory(cost, seed=1)
    toys = factory.generate({"a": 0.003, "x": 2.0}, 4000)
    separated, grid = (
        FCScanner(cost, factory, fitter=name).test_statistic(toys)
        for name in ("separated", "compiled")
    )
    assert np.mean(grid - separated > 0.01) < 0.001


def test_a_covariance_that_coarse_nodes_make_indefinite_is_fitted():
    def surviving(a, x):
        return 100 * BACKGROUND * (1 - 0.98 * a * np.sin(4 * PHASES * x) ** 2)

    def covariance(a, x):
        means = surviving(a, x)
        return np.diag(means) + CORRELATED * np.outer(means, means)

    model = Model.from_function([AMPLITUDE, SPLITTING], surviving, covariance=covariance)
    cost = GaussianCost(model, surviving(0.6, 2.0), form="chi2+logdet")
    fit = cost.fit()
    local = minimize(lambda point: cost(*point), [0.6, 2.0], method="Nelder-Mead", tol=1e-7)
    assert fit.method == "separated"
    assert fit.fval == pytest.approx(local.fun, abs=1e-3)


def test_a_model_with_two_rough_axes_is_refused():
    cost = poisson(lambda a, x: predict(0.1, 40 * a * x))
    with pytest.raises(FitkitError, match="no separated table"):
        FCScanner(cost, ToyFactory(cost), fitter="separated").scan(100)


def test_a_stored_table_serves_the_same_function_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("FITKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(storing, "MIN_SECONDS", 0)
    made = []

    def table_of(function):
        model = poisson(function).model
        return storing.stored(model, "test", lambda: made.append(1) or (model, len(made)))

    def with_narrow_peak(a, x):  # between the probes that name the file
        return predict(a, x) + (abs(x - 5.04) < 0.02)

    assert table_of(predict)[1] == table_of(lambda a, x: predict(a, x))[1] == 1
    assert table_of(predict)[0].bins == 8
    assert table_of(with_narrow_peak)[1] == 2
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-5])
    assert table_of(with_narrow_peak)[1] == 3


def test_rows_too_wide_to_sample_are_refused_at_once():
    phases = np.linspace(0.6, 2.4, 300)
    model = Model.from_function(
        [AMPLITUDE, SPLITTING],
        lambda a, x: 50 + 20 * a * np.sin(phases * x) ** 2,
        covariance=lambda a, x: a + np.eye(300),
    )
    with pytest.raises(FitkitError, match="rows would take over 400 MB"):
        CostFunction(model, np.full(300, 50)).fit(fitter="separated")
