"""Small stand-ins for the files and objects that the manual takes for granted."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import uproot
import workspace_files
from analysis_files import histogram, weighted
from sky_files import write_map

from fitkit import (
    CostFunction,
    FCScanner,
    Model,
    Parameter,
    ToyFactory,
    read_card,
    save_exchange,
    save_result,
)

EDGES = np.linspace(0.5, 3, 6)
AMPLITUDES, SPLITTINGS = np.linspace(0, 1, 5), np.linspace(0.1, 2.1, 5)
GRID = 20 + 60 * AMPLITUDES[:, None, None] * (
    np.sin(1.27 * SPLITTINGS[:, None] / (EDGES[1:] - 0.25)) ** 2
)
COUNTS = np.rint(GRID[2, 2])

COUNTING = """\
parameters.signal = { nodes = [0, 3, 6, 9, 12, 20, 60], limits = [0, 60] }

[experiments.far]
data = [5]
expected = [[3], [6], [9], [12], [15], [23], [63]]
fractional_sources.flux = 0.1

[scan]
seed = 1
"""


@cache
def plane():
    """A cost of two parameters, its scanner, and a scan."""
    parameters = [
        Parameter("sin2_2theta", AMPLITUDES, limits=(0, 1)),
        Parameter("dm2", SPLITTINGS, limits=(0.1, 2.1)),
    ]
    cost = CostFunction(Model.from_grid(parameters, GRID, fractional_sources={"flux": 0.1}), COUNTS)
    scanner = FCScanner(cost, ToyFactory(cost, seed=1))
    return {"cost": cost, "scanner": scanner, "result": scanner.scan(200, refine=[0.9])}


def given(page):
    """The names that a page may use without defining them. The stand-in files are at hand."""
    if page in ("exchange", "plots", "results"):
        return plane()
    if page in ("clusters", "sensitivity", "significance"):
        cost = read_card("card.toml").cost
        return {"cost": cost, "scanner": FCScanner(cost, ToyFactory(cost, seed=1))}
    return {}


def write(folder):
    """Every file that a page reads."""
    _write_histograms(folder)
    _write_emission(folder)
    workspace_files.write(folder)
    (folder / "card.toml").write_text(COUNTING)
    np.savetxt(folder / "counts.txt", COUNTS)
    np.savetxt(folder / "edges.txt", EDGES)
    save_exchange(plane()["cost"], folder / "theirs.root")
    save_result(plane()["result"], folder / "scan.root")


def _write_histograms(folder):
    counts, matrix = histogram(COUNTS, EDGES), histogram(0.002 * np.eye(5), EDGES, EDGES)
    nodes = np.linspace(-0.125, 1.125, 6), np.linspace(-0.15, 2.35, 6)
    with uproot.recreate(folder / "data.root") as top:
        top["fd/selected"] = top["nue"] = top["numu"] = counts
        top["energy_angle"] = histogram(GRID[0], EDGES, EDGES)
    with uproot.recreate(folder / "mc.root") as top:
        top["prediction"], top["covariance"] = histogram(GRID, *nodes, EDGES), matrix
    with uproot.recreate(folder / "samples.root") as top:
        top["signal"] = weighted(GRID[2, 2] - 20, GRID[2, 2] / 50, EDGES)
        top["background"] = weighted(GRID[0, 0], GRID[0, 0] / 50, EDGES)
        top["loose"] = histogram(GRID[0, 0] + 1 / EDGES[1:], EDGES)
        top["tight"] = histogram(GRID[0, 0] - 1 / EDGES[1:], EDGES)
    with uproot.recreate(folder / "release.root") as top:
        chi2 = ((GRID - COUNTS) ** 2 / GRID).sum(axis=-1)
        top["chi2"], top["critical_90"] = histogram(chi2, *nodes), histogram(4.6, *nodes)
        top["contour_90"] = uproot.as_TGraph({"x": AMPLITUDES, "y": SPLITTINGS})
    branches = ["energy", "cos_theta", "flux_weight", "pot_weight", "n_hits", "is_signal"]
    for run in ("run1", "run2"):
        with uproot.recreate(folder / f"{run}.root") as top:
            top["events"] = {name: np.linspace(0, 0.9, 10) for name in branches}


def _write_emission(folder):
    sky = np.ones(12 * 4**2)
    (folder / "gwtc3").mkdir()
    maps = ["GW151012_skymap", "gwtc3/GW191109_010717", "gwtc3/GW191216_213338"]
    for day, name in enumerate(maps):
        columns = [sky / sky.sum(), 1000 * sky, 300 * sky]
        write_map(folder / f"{name}.fits.gz", columns, {"MJD-OBS": 57300 + day}, nest=False)
    page = (Path(__file__).parents[1] / "docs/emission.md").read_text("utf-8")
    (folder / "counts.csv").write_text(re.search(r"```\n(name,map,.*?)```", page, re.DOTALL)[1])
    for name, header in [("nu.csv", "RA,Dec,"), ("candidates.csv", "name,map,neutrinos")]:
        (folder / name).write_text(re.search(f"```\n({header}.*?)```", page, re.DOTALL)[1])
    ra, sin_dec, day = np.random.default_rng(1).uniform(-1, 1, (3, 2000))
    tracks = [56100 + 3 * day, 180 * (1 + ra), np.degrees(np.arcsin(sin_dec)), np.ones(2000)]
    np.savetxt(folder / "IC86-2012-events.txt.gz", np.transpose(tracks), header="MJD RA Dec AngErr")
    area = "E_min[GeV] E_max[GeV] {0}_min {0}_max Aeff[m^2]\n1e2 1e9 -{1} {1} 0.1\n"
    np.savetxt(folder / "IC86-2012-TabulatedAeff.txt.gz", [area.format("cos(zenith)", 1)], "%s")
    (folder / "IC86_II_effectiveArea.csv").write_text(area.format("Dec", 90))
    (folder / "aeff_coszen_allnumuCC_track.csv").write_text(area.format("cos(zen)", 1))
    (folder / "IC86_II_uptime.csv").write_text("MJD_start MJD_stop\n57000 58000\n")
