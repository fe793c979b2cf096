"""ROOT opens what fitkit writes, and fitkit reads what the manual's macro writes."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from analysis_files import COUNTS, EDGES, FRACTIONAL, GRID, cost
from numpy.testing import assert_array_equal

from fitkit import (
    CostFunction,
    FCScanner,
    Model,
    Parameter,
    ToyFactory,
    load_exchange,
    save_exchange,
    save_result,
)
from fitkit.files.contents import list_contents

pytestmark = pytest.mark.root

HERE = Path(__file__).parent


def run(root, folder, program, *arguments):
    path = f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [root / "bin" / program, *arguments],
        cwd=folder,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert not re.search("Error|Warning", done.stderr), done.stderr
    return done.stdout


def macro(page):
    text = (HERE.parent / "docs" / page).read_text(encoding="utf-8")
    return re.search(r"```cpp\n(.*?)```", text, re.DOTALL)[1]


def test_the_manuals_macro_writes_an_exchange_file(root, tmp_path):
    (tmp_path / "write_exchange.C").write_text(macro("exchange.md"))
    run(root, tmp_path, "root", "-l", "-b", "-q", "write_exchange.C")
    theirs = load_exchange(tmp_path / "exchange.root")

    amplitude = Parameter("sin2_2theta", np.arange(11) / 10, limits=(0, 1))
    splitting = Parameter("dm2", np.arange(21) / 10, limits=(0, None))
    s, m, energy = np.ix_(amplitude.nodes, splitting.nodes, [0.75, 1.25, 1.75, 2.5])
    signal = 20 * s * np.sin(1.27 * m / energy) ** 2
    model = Model.from_grid(
        [amplitude, splitting],
        8 + signal,
        fractional_covariance=0.05**2 * (np.eye(4) + 1) / 2,
        sources={"flux": 0.1 * signal},
    )
    ours = CostFunction(model, [14, 21, 17, 9])
    for point in np.random.default_rng(0).uniform(0, [1, 2], (20, 2)):
        assert theirs(*point) == pytest.approx(ours(*point), rel=1e-10)
    assert [p.limits for p in theirs.parameters] == [(0, 1), (0, None)]
    assert theirs.labels == ("Far detector",)


def test_root_reads_results_and_exchange_files(root, tmp_path):
    analysis = cost(sources={"flux": GRID / 20})
    scanner = FCScanner(analysis, ToyFactory(analysis, seed=1))
    plane, line = scanner.scan(200), scanner.scan(200, over={"amplitude": np.linspace(0, 1, 9)})
    files = [
        save_result(plane, tmp_path / "result.root", cost=analysis),
        save_result(line, tmp_path / "line.root"),
        save_exchange(analysis, tmp_path / "exchange.root"),
    ]
    run(root, tmp_path, "python", HERE / "root_reference.py", "root.json", "cases.root", *files)
    found = json.loads((tmp_path / "root.json").read_text())
    for file in files:
        listed = {entry.name for entry in list_contents(file) if re.match("T[A-Z]", entry.kind)}
        assert found[str(file)].keys() == listed
    scan, interval, exchange = (found[str(file)] for file in files)

    for name, values in (("observed", plane.observed), ("cl90/critical", plane.critical(0.9))):
        assert scan[name]["class"] == "TH2D"
        assert scan[name]["labels"] == ["amplitude", "slope"]
        assert_array_equal(scan[name]["values"], values.ravel())
    assert_array_equal(scan["cl90/contour_0"]["points"], plane.contours(0.9)[0].T)
    toys = np.concatenate([own.values for own in plane.distributions.flat])
    assert_array_equal(scan["toys"]["columns"]["values"][: len(toys)], toys)
    assert_array_equal(scan["points"]["columns"]["p_value"][:30], plane.p_values.ravel())
    assert_array_equal(interval["p_value"]["values"], line.p_values)
    assert_array_equal(
        interval["cl90/interval_0"]["points"][0], line.intervals("amplitude", 0.9)[0]
    )

    assert_array_equal(exchange["far/data"]["values"], COUNTS)
    assert_array_equal(exchange["far/data"]["edges"], [EDGES])
    assert_array_equal(exchange["far/fractional_covariance"]["values"], FRACTIONAL.ravel())
    assert_array_equal(exchange["far/grid"]["columns"]["expected"], GRID.reshape(30, 5))

    text = 'puts(file.Get<TObjString>("fitkit")->GetName());'
    (tmp_path / "draw.C").write_text(f"void draw() {{\n{macro('results.md')}{text}\n}}")
    printed = run(root, tmp_path, "root", "-l", "-b", "-q", "draw.C")
    assert json.loads(printed[printed.index("{") :])["settings"]["seed"] == 1
