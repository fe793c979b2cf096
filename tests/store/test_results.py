import json
import tarfile
from dataclasses import fields, replace

import numpy as np
import pytest
import uproot
from analysis_files import AMPLITUDE, COUNTS, GRID, cost

from fitkit import (
    CostFunction,
    FCScanner,
    FitkitError,
    Model,
    Parameter,
    ToyFactory,
    export_hepdata,
    load_result,
    read_array,
    save_result,
)
from fitkit.files.contents import list_contents
from fitkit.files.graphs import read_graph


@pytest.fixture(scope="module")
def scanner():
    analysis = cost()
    return FCScanner(analysis, ToyFactory(analysis, seed=2**60 + 1))


@pytest.fixture(scope="module")
def plane(scanner):
    return scanner.scan(200, workers=1)


@pytest.fixture(scope="module")
def profiled(scanner):
    return scanner.scan(200, over={"amplitude": np.linspace(0, 1, 9)}, refine=[0.9], workers=1)


def assert_same(loaded, result):
    assert loaded.settings == result.settings
    assert loaded.best_fit == result.best_fit
    assert loaded.explored == result.explored
    for ours, theirs in zip(loaded.parameters, result.parameters, strict=True):
        np.testing.assert_equal(vars(ours), vars(theirs))
    everything = [[*r.distributions.flat, *r.added] for r in (loaded, result)]
    for ours, theirs in zip(*everything, strict=True):
        for field in fields(theirs):
            np.testing.assert_equal(getattr(ours, field.name), getattr(theirs, field.name))


@pytest.mark.parametrize("name", ["plane", "profiled"])
def test_a_result_loads_back_whole(name, request, tmp_path):
    result = request.getfixturevalue(name)
    assert result.added
    loaded = load_result(save_result(result, tmp_path / "odd: name.root"))
    assert_same(loaded, result)
    np.testing.assert_array_equal(loaded.critical(0.8), result.critical(0.8))


def test_unequal_numbers_of_toys_weights_and_failures_are_kept(plane, tmp_path, monkeypatch):
    monkeypatch.setattr("fitkit.store.points.BASKET", 500)
    rng, nodes = np.random.default_rng(0), plane.distributions.copy()
    for index in np.ndindex(nodes.shape):
        size = rng.integers(50, 200)
        values, status = nodes[index].values[:size].copy(), nodes[index].status[:size].copy()
        values[0], status[0] = np.nan, 1
        weights = rng.exponential(size=size) if index[0] % 2 else None
        nodes[index] = replace(nodes[index], values=values, status=status, weights=weights)
    result = replace(plane, distributions=nodes)
    assert_same(load_result(save_result(result, tmp_path / "scan.root")), result)


def test_surfaces_and_contours_are_plain_objects(plane, tmp_path):
    path = save_result(plane, tmp_path / "scan.root", cl=[0.9, 0.999])
    np.testing.assert_array_equal(read_array(f"{path}:observed"), plane.observed)
    np.testing.assert_array_equal(read_array(f"{path}:cl90/critical"), plane.critical(0.9))
    graph = read_graph(f"{path}:cl90/contour_0")
    np.testing.assert_array_equal(np.column_stack([graph.x, graph.y]), plane.contours(0.9)[0])
    with uproot.open(path) as top:  # a level that is refused does not cost the toys
        assert "too few" in top["cl99_9/refused"]


def test_a_discrete_parameter_gives_intervals_for_each_value_and_no_contour(tmp_path):
    sign = Parameter("sign", [-1, 1], discrete=True)
    analysis = CostFunction(Model.from_grid([AMPLITUDE, sign], GRID[:, 2:4]), COUNTS)
    result = FCScanner(analysis, ToyFactory(analysis, seed=1)).scan(200, refine=[0.9])
    path = save_result(result, tmp_path / "scan.root")
    assert_same(load_result(path), result)
    for i, value in enumerate(sign.nodes):
        graph = read_graph(f"{path}:cl90/interval_{i}")
        assert graph.title == f"90% CL, sign = {value:g}"
        assert [tuple(graph.x)] == result.intervals("amplitude", 0.9, at={"sign": value})
    assert not [entry for entry in list_contents(path) if "contour" in entry.name]


def test_a_changed_analysis_is_refused(plane, tmp_path):
    path = save_result(plane, tmp_path / "scan.root", cost=cost())
    loaded = load_result(path, cost=cost())
    with pytest.raises(FitkitError, match="came from other inputs"):
        load_result(path, cost=cost(COUNTS + 1))
    with pytest.raises(FitkitError, match="came from other inputs"):
        save_result(loaded, tmp_path / "other.root", cost=cost(COUNTS + 1))


def test_a_clash_of_names_loses_neither_result(plane, profiled, tmp_path):
    path = save_result(plane, tmp_path / "scan.root")
    with pytest.raises(FitkitError, match="exists, so the new file is"):
        save_result(profiled, path)
    assert_same(load_result(path), plane)
    assert_same(load_result(next(tmp_path.glob("scan-*.root"))), profiled)


def test_damage_is_refused(plane, tmp_path):
    path = save_result(plane, tmp_path / "scan.root")
    content = path.read_bytes()
    with uproot.open(path) as top:
        middle = top["toys/values"].member("fBasketSeek")[0] + 5000
    path.write_bytes(content[:middle] + bytes([content[middle] ^ 4]) + content[middle + 1 :])
    with pytest.raises(FitkitError, match=r"damaged|cannot be read"):
        load_result(path)
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(FitkitError, match="cannot be read"):
        load_result(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"format": "fitkit result", "version": 99}, "version 99"),
        ({"format": "fitkit exchange", "version": 1}, "it is a fitkit exchange file"),
        ({}, "not a fitkit result"),
    ],
)
def test_other_formats_are_named(tmp_path, header, message):
    with uproot.recreate(tmp_path / "a.root") as top:
        top["fitkit"] = json.dumps(header)
    with pytest.raises(FitkitError, match=message):
        load_result(tmp_path / "a.root")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
def test_hepdata_takes_the_export_and_it_holds_the_numbers(plane, profiled, tmp_path, monkeypatch):
    validation = pytest.importorskip("hepdata_validator.full_submission_validator")
    for name, result in (("plane", plane), ("profiled", profiled), ("parts", plane)):
        if name == "parts":
            monkeypatch.setattr("fitkit.store.hepdata.MAX_VALUES", 100)
        with tarfile.open(export_hepdata(result, tmp_path / f"{name}.tar.gz")) as archive:
            archive.extractall(tmp_path / name, filter="data")
        validator = validation.FullSubmissionValidator(autoload_remote_schemas=False)
        assert validator.validate(directory=str(tmp_path / name)), validator.get_messages()
    critical = read_array(f"{tmp_path}/plane/surfaces.yaml:Critical value, 90% CL")
    np.testing.assert_allclose(critical, plane.critical(0.9), rtol=1e-7)
    parts = sorted((tmp_path / "parts").glob("surfaces_part_*.yaml"))
    assert len(parts) > 1
    joined = np.concatenate(
        [read_array(f"{part}:Critical value, 90% CL").ravel() for part in parts]
    )
    np.testing.assert_array_equal(joined, critical.ravel())
    best = read_array(f"{tmp_path}/plane/best_fit.yaml:Best fit")
    np.testing.assert_allclose(best, list(plane.best_fit.values()), rtol=1e-7)
    upper = read_array(f"{tmp_path}/profiled/intervals_90_cl.yaml:1")
    np.testing.assert_allclose(upper, profiled.intervals("amplitude", 0.9)[0][1], rtol=1e-7)
