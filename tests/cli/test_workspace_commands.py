"""A workspace in the place of a card, and `fitkit cls`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import workspace_files
from scipy.optimize import brentq
from scipy.stats import norm, poisson
from workspace_files import background_only, signal_count, signal_patch
from workspace_reference import Reference

from fitkit.cli.main import main
from fitkit.store.workspaces import grid

ONE_SIGNAL = "background.json --patch signal.json"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    workspace_files.write(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        if status == 1:
            return printed.err
        return json.loads(printed.out) if "--json" in line else printed.out

    return run


def save(name, content):
    Path(name).write_text(json.dumps(content))


@pytest.fixture(scope="module")
def signal_limit():
    """The observed limit on the number of signal events, from arXiv:1007.1727."""
    workspace = background_only()
    workspace["channels"][0]["samples"].append(signal_patch(5)[0]["value"])
    reference = Reference(workspace)
    _, (alpha, _) = reference.minimum(0)
    (factor,), _ = reference.norms(np.array([alpha, 0]))
    asimov = (50 * factor, [alpha, 1])

    def excess(mu):
        observed = np.sqrt(reference.minimum(mu)[0] - reference.minimum()[0])
        expected = np.sqrt(reference.minimum(mu, *map(np.atleast_1d, asimov))[0])
        return norm.sf(observed) / norm.cdf(expected - observed) - 0.05

    return 5 * brentq(excess, 1, 9)


def test_a_workspace_is_fitted_shown_and_studied(run):
    fit = run(f"fit {ONE_SIGNAL} --plots . --log --json")
    assert fit["values"]["mu"] == pytest.approx(0.4, abs=1e-3)
    assert "background-signal-spectra.png" in fit["files"]
    assert "mu, which no sample has" in run("show background.json")
    shown = run(f"show {ONE_SIGNAL} --json")
    assert shown["channels"][0]["samples"] == {"signal": 5, "background": 50}
    assert "signal_300_50" in run("show patchset.json")
    assert list(run("fit background.json --poi rate --json")["values"]) == ["rate"]
    studies = run(f"study {ONE_SIGNAL} cls p_value impacts --seed 1 --json")
    assert studies["cls"]["settings"]["method"] == "asymptotic"
    assert studies["p_value"]["value"] == pytest.approx(0.4, abs=0.08)


def test_the_impacts_of_single_bins_are_listed_on_request(run):
    workspace = json.loads(Path("background.json").read_text())
    sample = workspace["channels"][0]["samples"][0]
    errors = [0.1 * count for count in sample["data"]]
    sample["modifiers"].append({"name": "mc", "type": "staterror", "data": errors})
    Path("background.json").write_text(json.dumps(workspace))
    assert "--per-bin" in run(f"study {ONE_SIGNAL} impacts")
    listed = run(f"study {ONE_SIGNAL} impacts --per-bin --json")["impacts"]["sources"]
    assert any(name.startswith("mc") for name in listed)
    assert "is for the impacts" in run(f"study {ONE_SIGNAL} cls --per-bin", status=1)


def test_a_scan_finds_its_own_nodes_and_throws_frequentist_toys(run):
    run(f"scan {ONE_SIGNAL} --toys 300 --cl 0.68 --seed 1")
    shown = run("show background-signal-scan.root --card background.json --patch signal.json")
    assert "profiled" in shown
    other = "show background-signal-scan.root --card background.json --patch patchset.json:100,0"
    assert "inputs" in run(other, status=1)


@pytest.mark.parametrize("count", [1e-4, 5, 3e4])
def test_a_limit_needs_no_range(count, run, signal_limit):
    save("signal.json", signal_patch(count))
    found = run(f"cls {ONE_SIGNAL} --json")
    assert found["limits"]["observed"] * count == pytest.approx(signal_limit, rel=1e-3)
    assert (found["cls"]["observed"] < 0.05) == (count > signal_limit)


def test_a_limit_from_toys_is_the_exact_one_of_a_count(run):
    workspace = background_only()
    workspace["channels"][0]["samples"][0] |= {"data": [1.5], "modifiers": []}
    workspace["observations"][0]["data"] = [1]
    save("background.json", workspace)
    line = f"cls {ONE_SIGNAL} --toys 3000 --checkpoint toys.ckpt --json"
    found = run(f"{line} --seed 1 --plots .")
    exact = brentq(lambda s: poisson.cdf(1, s + 1.5) / poisson.cdf(1, 1.5) - 0.05, 1, 9) / 5
    assert abs(found["limits"]["observed"] - exact) < 4 * found["limit_errors"]["observed"] < 0.15
    assert Path("background-signal-cls.pdf").exists()
    assert run(line)["limits"] == found["limits"]


def test_a_grid_gives_a_table_and_a_contour_and_goes_on_from_its_journal(
    run, signal_limit, monkeypatch
):
    line = "cls background.json --patch patchset.json --json"
    run(f"{line} --where light=0 --out line")
    found = run(f"{line} --out line --overwrite")
    with open("line/limits.csv") as file:
        for row in csv.DictReader(file):
            count = signal_count(float(row["heavy"]), float(row["light"]))
            assert float(row["limit_observed"]) * count == pytest.approx(signal_limit, rel=1e-3)
    (path,) = found["contours"]["paths"]["observed"]
    assert signal_count(*np.transpose(path)) == pytest.approx(signal_limit, rel=2e-3)
    assert Path("line/journal.jsonl").read_text().count("\n") == 4

    assert "exists" in run(f"{line} --out line", status=1)
    with open("line/journal.jsonl", "a") as file:
        file.write('\n{"key": "half a li')
    monkeypatch.setattr(grid, "signal_limit", None)
    assert run(f"{line} --out line --overwrite") == found
    with pytest.raises(TypeError):  # other settings are not served from the journal
        main(f"{line} --out line --overwrite --cl 0.9".split())


def test_a_grid_from_toys_prints_its_errors_its_seed_and_what_it_leaves_in_doubt(run, signal_limit):
    Path("grid").mkdir()
    save("grid/s_1.json", signal_patch(3 * signal_limit))
    save("grid/s_2.json", signal_patch(signal_limit))
    printed = run("cls background.json --patch grid --toys 400 --seed 1 --workers 1 --out out")
    assert "with seed 1" in printed
    assert "More toys could change that for s_2, where" in printed
    with open("out/limits.csv") as file:
        for row in csv.DictReader(file):
            assert f"± {float(row['limit_error_observed']):#.2g}" in printed


def test_processes_share_a_folder_of_patches_and_survive_a_bad_one(run, signal_limit):
    Path("grid").mkdir()
    for heavy in (100, 150, 250, 300):
        for light in (0, 50):
            save(f"grid/patch.s_{heavy}_{light}_7.json", signal_patch(signal_count(heavy, light)))
    save("grid/patch.s_900_0_7.json", signal_patch(0))
    found = run("cls background.json --patch grid --labels a,b,c --workers 2 --json", status=3)
    assert [problem.split(":")[0] for problem in found["problems"]] == ["s_900_0_7"]
    assert found["contours"]["labels"] == ["a", "b"]
    (path,) = found["contours"]["paths"]["observed"]
    assert signal_count(*np.transpose(path)) == pytest.approx(signal_limit, rel=2e-3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit background.json", "Add a signal with `patch` (--patch)"),
        ("fit background.json --patch patchset.json", "has 4 signals"),
        ("fit card.toml --patch signal.json", "--patch goes with a workspace"),
        ("cls other.json --patch patchset.json", "made for another workspace"),
        (f"cls {ONE_SIGNAL} --seed 1", "Add --toys"),
        (f"cls {ONE_SIGNAL} --out a", "--out is for a whole patchset"),
        (f"cls {ONE_SIGNAL} --cl 95", "95"),
        ("cls background.json --patch patchset.json --where light=7", "No signal has light = 7"),
        ("cls background.json --patch patchset.json --labels a", "have 2 coordinates"),
    ],
)
def test_mistakes_get_one_message(line, message, run):
    save("other.json", background_only() | {"observations": [{"name": "region", "data": [1]}]})
    assert message in run(line, status=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"fit {ONE_SIGNAL} --log", "Add --plots"),
        (f"cls {ONE_SIGNAL} --seed 0", "--seed is for toys"),
        (f"cls {ONE_SIGNAL} --poi mu --poi rate", "one strength"),
        (f"study {ONE_SIGNAL} cls --poi mu --poi rate", "one strength"),
    ],
)
def test_no_option_is_passed_over(run, line, message):
    assert message in run(line, 1)
