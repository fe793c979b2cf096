import json
from dataclasses import dataclass

import numpy as np
import pytest
import uproot
from analysis_files import AMPLITUDE, COUNTS, EDGES, FRACTIONAL, GRID, SLOPE, cost, predict

from fitkit import (
    Constraint,
    CostFunction,
    Dataset,
    FitkitError,
    GaussianCost,
    Model,
    Parameter,
    combine,
    load_exchange,
    read_card,
    save_exchange,
    write_card,
)
from fitkit.files.binned import BinAxis
from fitkit.model.fingerprint import fingerprint, probe_points

BOTH = [AMPLITUDE, SLOPE]
VARYING = GRID[..., :, None] * GRID[..., None, :] * FRACTIONAL
ORDERING = Parameter("ordering", [-1, 1], discrete=True)
PHASE = Parameter("phase", np.arange(6) * np.pi / 3, period=2 * np.pi, label=r"$\delta$ 'CP'")


def channels(order):
    rng = np.random.default_rng(3)
    shapes = {"ν_e/near": (2, 3), "far": (2, 1, 2, 2), "named": (2,)}
    expected = {k: rng.uniform(20, 21, (6, 5, *shape)) for k, shape in shapes.items()}
    edges = {
        "ν_e/near": [[0, 1, 3], [0, 2, 4, 5]],
        "named": BinAxis(2, names=("a", "b"), label="n"),
    }
    counts = {name: rng.poisson(20, shape) for name, shape in shapes.items()}
    data = Dataset(counts, edges=edges, order=order, mask=[1, 7])
    return CostFunction(Model.from_grid(BOTH, expected, fractional_sources={"x": 0.1}), data)


def plain_channel_last():
    expected = {"named": np.full((6, 5, 2), 20.0), "plain": np.full((6, 5, 3), 9.0)}
    edges = {"named": BinAxis(2, names=("a", "b"))}
    data = Dataset({"named": [18, 23], "plain": [7, 9, 12]}, edges=edges, mask=[0])
    return CostFunction(Model.from_grid(BOTH, expected), data)


def one_bin():
    grid = 3 + np.cos(PHASE.nodes)[:, None, None] * ORDERING.nodes[:, None] + 1
    model = Model.from_grid([PHASE, ORDERING], grid, covariance=grid[..., None], sources={"a": [1]})
    return CostFunction(model, [4], label="data")


GRIDS = {
    "plain": cost,
    "varying": lambda: cost(covariance=VARYING, sources={"a": GRID / 9, "b/c": COUNTS / 9}),
    "linear": lambda: cost(interpolation="linear", fractional_sources={"norm": 0.05}),
    "C": lambda: channels("C"),
    "F": lambda: channels("F"),
    "plain channel last": plain_channel_last,
    "one bin": one_bin,
    "ignored": lambda: CostFunction(cost().experiments[0].model, COUNTS, systematics="ignore"),
    "free": lambda: CostFunction(
        Model.from_grid(BOTH, GRID), COUNTS, free_normalisations=[0, 0, 0, -1, -1]
    ),
    "cnp": lambda: GaussianCost(Model.from_grid(BOTH, GRID), COUNTS, form="cnp"),
    "chi2": lambda: GaussianCost(
        Model.from_grid(BOTH, GRID - 30), COUNTS - 33, form="chi2+logdet", covariance=VARYING
    ),
    "shared": lambda: combine(
        cost(sources={"a": COUNTS / 9}), cost(fractional_sources={"a": 0.1}), shared=["a"]
    ),
}
OTHERS = {
    "unshared": lambda: combine(
        cost(sources={"a": COUNTS / 9}), cost(sources={"a": COUNTS / 5}), shared=[]
    ),
    "constrained": lambda: Constraint(Parameter("slope", [0], limits=(0, None)), 0.2, 0.3) + cost(),
}


def values(cost, parameters):
    names = [parameter.name for parameter in parameters]
    return [cost(**dict(zip(names, x, strict=True))) for x in probe_points(parameters, 20)]


@pytest.mark.parametrize("name", GRIDS | OTHERS)
def test_a_cost_on_a_grid_comes_back_the_same_from_its_file_and_its_card(name, tmp_path):
    ours = (GRIDS | OTHERS)[name]()
    card = write_card(ours, tmp_path / "a.toml", n_toys=300, seed=1)
    for theirs in (load_exchange(tmp_path / "a-inputs.root"), read_card(card).cost):
        expected = values(ours, ours.parameters)
        assert values(theirs, ours.parameters) == pytest.approx(expected, rel=1e-12)
        assert sorted(theirs.labels) == sorted(ours.labels)
        described = [{p.name: (p.limits, p.label) for p in c.parameters} for c in (ours, theirs)]
        assert described[0] == described[1]
        if name in GRIDS:
            assert fingerprint(theirs.experiments) == fingerprint(ours.experiments)


def test_the_datas_axes_come_back(tmp_path):
    ours = channels("F").experiments[0].data
    theirs = load_exchange(save_exchange(channels("F"), tmp_path / "a.root")).experiments[0].data
    for one, other in zip(ours.channels, theirs.channels, strict=True):
        assert one.name == other.name
        np.testing.assert_equal(list(map(vars, one.axes)), list(map(vars, other.axes)))


def test_a_function_is_put_on_a_grid_that_is_fine_enough_and_reaches_the_limits(tmp_path):
    def counts(amplitude, phase, ordering):
        return 15 + 9 * np.sqrt(amplitude + 0.05) * (1 + np.sin(phase + ordering * EDGES[1:]))

    coarse = Parameter("amplitude", [0.2, 0.5], limits=(0, 1))
    model = Model.from_function(
        [coarse, PHASE, ORDERING], counts, covariance=lambda **p: np.diag(counts(**p) / 5)
    )
    ours = CostFunction(model, np.rint(counts(0.3, 1, 1)))
    theirs = load_exchange(save_exchange(ours, tmp_path / "a.root"))
    whole = [AMPLITUDE, PHASE, ORDERING]
    assert values(theirs, whole) == pytest.approx(values(ours, whole), abs=0.01, rel=1e-3)


def test_experiments_on_different_grids_combine(tmp_path):
    finer = Parameter("amplitude", np.linspace(0, 0.8, 12) ** 2 / 0.8, limits=(0, 1))
    grid = [predict(a, 0.3)[:2] for a in finer.nodes]
    parts = [
        cost(fractional_sources={"flux": 0.1}),
        CostFunction(Model.from_grid([finer], grid, fractional_sources={"flux": 0.2}), [30, 33]),
    ]
    loaded = [load_exchange(save_exchange(c, tmp_path / f"{i}.root")) for i, c in enumerate(parts)]
    ours, theirs = (combine(*costs, shared=["flux"]) for costs in (parts, loaded))
    assert theirs(0.37, 0.2) == ours(0.37, 0.2) != combine(*loaded, shared=[])(0.37, 0.2)


def test_what_the_format_cannot_hold_is_refused_and_not_dropped(tmp_path):
    @dataclass(frozen=True, eq=False)
    class Novel(Model):
        novelty: float = 1.5

    far = cost().experiments[0]
    ours = CostFunction(Novel(**vars(far.model)), far.data, label="far")
    with pytest.raises(FitkitError, match="'far' has something that an exchange file cannot hold"):
        save_exchange(ours, tmp_path / "a.root")
    with pytest.raises(FitkitError, match="no experiment that depends on it"):
        save_exchange(Constraint(SLOPE, 0, 1), tmp_path / "a.root")
    assert not list(tmp_path.iterdir())


def test_an_open_last_bin_comes_back(tmp_path):
    x = Parameter("x", [0, 1])
    data = Dataset([5, 6, 7], edges=[0, 1, 2, np.inf])
    card = write_card(
        CostFunction(Model.from_grid([x], np.ones((2, 3))), data), tmp_path / "a.toml"
    )
    for stored in (read_card(card).cost, load_exchange(tmp_path / "a-inputs.root")):
        assert stored.experiments[0].data.axes[0].edges.tolist() == [0, 1, 2, np.inf]


def test_the_errors_of_a_freely_scaled_prediction_are_in_the_unit_of_the_data(tmp_path):
    shapes = GRID / 1000
    shifts = COUNTS / 10
    experiment = {
        "parameters": {p.name: {"nodes": p.nodes.tolist(), "limits": p.limits} for p in BOTH},
        "data": {"near": COUNTS.tolist()},
        "expected": {"near": shapes.tolist()},
        "sources": {"flux": shifts.tolist()},
        "free_normalisations": 0,
    }
    header = {"format": "fitkit exchange", "version": 1, "experiments": {"far": experiment}}
    with uproot.recreate(tmp_path / "theirs.root") as top:
        top["fitkit"] = json.dumps(header)
    model = Model.from_grid(BOTH, shapes, sources={"flux": shifts})
    ours = CostFunction(model, COUNTS, free_normalisations=0, errors_in_data_unit=True)
    assert load_exchange(tmp_path / "theirs.root")(0.4, 0.3) == pytest.approx(ours(0.4, 0.3))
