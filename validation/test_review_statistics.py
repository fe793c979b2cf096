"""CLs against pyhf, and 5σ p-values against an exact one and against their own scatter."""

import numpy as np
import pytest
from benchmarks import workloads
from scipy import stats

from fitkit import (
    CostFunction,
    Factor,
    FCScanner,
    Model,
    Norm,
    Parameter,
    Sample,
    Shape,
    ToyFactory,
)
from fitkit.studies import cls

SIGNAL, BACKGROUND = np.array([3.0, 7, 2]), np.array([30.0, 21, 12])
SOURCES = {"rate": 0.12 * BACKGROUND, "shape": np.array([2.0, 0, -1.5])}


def scanner(cost, seed=1, ensemble="prior"):
    return FCScanner(cost, ToyFactory(cost, seed=seed, ensemble=ensemble))


def both(data):
    """pyhf and its model and data, and the same as a scanner: symmetric shifts are linear."""
    pyhf = pytest.importorskip("pyhf", reason="pip install 'fitkit-hep[validation]'")
    pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer(tolerance=1e-10))
    shifts = [
        {
            "name": name,
            "type": "histosys",
            "data": {"hi_data": list(BACKGROUND + own), "lo_data": list(BACKGROUND - own)},
        }
        for name, own in SOURCES.items()
    ]
    strength = {"name": "mu", "type": "normfactor", "data": None}
    samples = [
        {"name": "signal", "data": list(SIGNAL), "modifiers": [strength]},
        {"name": "background", "data": list(BACKGROUND), "modifiers": shifts},
    ]
    theirs = pyhf.Model({"channels": [{"name": "bins", "samples": samples}]}, poi_name="mu")
    mu = Parameter("mu", np.linspace(0, 10, 21), limits=(0, 10))
    model = Model.from_function([mu], lambda mu: mu * SIGNAL + BACKGROUND, sources=SOURCES)
    ours = scanner(CostFunction(model, data), ensemble="profiled")
    return pyhf, theirs, [*data, *theirs.config.auxdata], ours


def both_with_variations(data):
    """As `both`, with lopsided variations, a free factor and a Poisson constraint in each bin."""
    pyhf = pytest.importorskip("pyhf", reason="pip install 'fitkit-hep[validation]'")
    pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer(tolerance=1e-10))
    other, errors = np.array([3.0, 5, 9]), np.array([0.2, 0.1, 0.15])
    down, up = BACKGROUND - [3, 0.5, -1], BACKGROUND + [2, 1, -1.5]  # noqa: RUF005

    def modifier(name, kind, data=None):
        return {"name": name, "type": kind, "data": data}

    modifiers = {
        "signal": [
            modifier("mu", "normfactor"),
            modifier("flux", "normsys", {"lo": 0.9, "hi": 1.2}),
        ],
        "background": [
            modifier("flux", "normsys", {"lo": 0.95, "hi": 1.08}),
            modifier("shape", "histosys", {"lo_data": list(down), "hi_data": list(up)}),
            modifier("stat", "shapesys", list(errors * BACKGROUND)),
        ],
        "other": [modifier("rate", "normfactor")],
    }
    counts = {"signal": SIGNAL, "background": BACKGROUND, "other": other}
    samples = [{"name": n, "data": list(counts[n]), "modifiers": modifiers[n]} for n in counts]
    theirs = pyhf.Model({"channels": [{"name": "bins", "samples": samples}]}, poi_name="mu")

    in_background = {
        "flux": Norm(down=0.95, up=1.08),
        "shape": Shape(down=down, up=up),
        "stat": Factor(errors, per_bin=True, constraint="poisson"),
    }
    samples = [
        Sample("signal", SIGNAL, scale="mu", variations={"flux": Norm(down=0.9, up=1.2)}),
        Sample("background", BACKGROUND, variations=in_background),
        Sample("other", other, variations={"rate": Factor()}),
    ]
    model = Model.from_samples([Parameter("mu", np.linspace(0, 10, 21), limits=(0, 10))], samples)
    ours = scanner(CostFunction(model, data), ensemble="profiled")
    return pyhf, theirs, [*data, *theirs.config.auxdata], ours


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("make", "data"),
    [
        (both, [33, 27, 11]),
        (both, [27, 14, 13]),
        (both_with_variations, [41, 33, 20]),
        (both_with_variations, [27, 19, 24]),
    ],
)
def test_asymptotic_cls_agrees_with_pyhf(make, data):
    pyhf, model, observed, ours = make(data)
    nodes = [0.5, 1.0, 1.5, 2.0, 3.0]
    bands = cls(ours, "mu", over={"mu": nodes}, method="asymptotic")
    found = np.array([own.values for own in (bands.observed, *bands.expected.values())]).T
    answers = (pyhf.infer.hypotest(mu, observed, model, return_expected_set=True) for mu in nodes)
    theirs = np.array([[seen, *expected] for seen, expected in answers])
    print(f"largest relative difference: {np.abs(found / theirs - 1).max():.1e}")
    assert found == pytest.approx(theirs, rel=2e-3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("make", "data", "n_toys"),
    [
        (both, [33, 27, 11], 400),
        pytest.param(both, [33, 27, 11], 20_000, marks=pytest.mark.long),
        pytest.param(both_with_variations, [41, 33, 20], 400, marks=pytest.mark.long),
    ],
)
def test_toy_cls_agrees_with_pyhf(make, data, n_toys):
    pyhf, model, observed, ours = make(data)
    pyhf.set_backend("numpy", "scipy")
    np.random.seed(1)  # noqa: NPY002, as pyhf draws from the global state
    # hypotest would also take percentiles, with a keyword that NumPy has removed.
    toys = pyhf.infer.calculators.ToyCalculator(observed, model, ntoys=n_toys, track_progress=False)
    *tails, theirs = map(float, toys.pvalues(toys.teststatistic(1.5), *toys.distributions(1.5)))
    error = theirs * np.sqrt(sum((1 - p) / p for p in tails) / n_toys)
    found = cls(ours, "mu", over={"mu": [1.5]}, n_toys=20 * n_toys).observed
    print(f"{found.values[0]:.4f} ± {found.errors[0]:.4f}; pyhf {theirs:.4f} ± {error:.4f}")
    assert abs(found.values[0] - theirs) < 3.5 * np.hypot(error, found.errors[0])


@pytest.mark.parametrize(("systematic", "seen"), [(0, 155), (20, 219)])
def test_five_sigma_agrees_with_quadrature(systematic, seen):
    signal = Parameter("signal", np.linspace(0, 400, 21), limits=(0, None))
    model = Model.from_function([signal], lambda signal: signal + 100, sources={"b": [systematic]})
    y, weights = np.polynomial.hermite_e.hermegauss(150)
    means = np.maximum(100 + systematic * y, 1e-5)
    exact = weights @ stats.poisson.sf(seen - 1, means) / weights.sum()
    p = scanner(CostFunction(model, [seen])).p_value({"signal": 0}, relative_error=0.005)
    print(f"{p.value:.4g} ± {p.error:.2g} from {p.n_toys} toys; exact {exact:.4g}")
    assert abs(p.value - exact) < 3.5 * p.error


def test_stated_errors_match_the_scatter_on_small():
    cost, seeds = workloads.cost("small"), 40
    point = {"first": 0, "second": 0}
    found = [scanner(cost, seed).p_value(point, threshold=26) for seed in range(seeds)]
    values, errors = np.array([(p.value, p.error) for p in found]).T
    assert (errors <= 0.05 * values).all()
    assert abs(values.std(ddof=1) / errors.mean() - 1) < 3.5 / np.sqrt(2 * seeds)


@pytest.mark.parametrize(
    ("name", "plain_toys"),
    [("small", 200_000), pytest.param("sterile", 200_000, marks=pytest.mark.long)],
)
def test_importance_sampling_agrees_with_plain_toys_at_three_sigma(name, plain_toys):
    own = scanner(workloads.cost(name))
    point = {p.name: p.nodes[0] for p in own.statistic.parameters}
    plain = own.scan(plain_toys, over={k: [x] for k, x in point.items()}).at(point)
    p = own.p_value(point, threshold=plain.critical(0.998)[0][0], relative_error=0.02)
    print(f"{p.toys.p_value} for a true 0.002 ± {np.sqrt(0.002 / plain_toys):.2g}")
    assert abs(p.value - 0.002) < 3.5 * np.hypot(p.error, np.sqrt(0.002 / plain_toys))
