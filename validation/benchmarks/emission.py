"""Time the emission limits through the command line, start-up included.

Usage: FITKIT_DATA=FOLDER python validation/benchmarks/emission.py [CASE ...]

The cases are map, large, chain, paper, stack and candidates.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from astropy.io import fits

from fitkit_models.emission import read_localisation, read_neutrinos

DATA = Path(os.environ["FITKIT_DATA"]).resolve()
AEFF = ("--aeff", DATA / "icecube/IC86-2012-TabulatedAeff.txt.gz")
MULTI_ORDER = [
    DATA / "gw/S200129m_bayestar.multiorder.fits",
    DATA / "gw/GW190412_PublicationSamples.fits",
]
GWTC_3 = sorted((DATA / "gw/gwtc3").glob("*.fits.gz"))
ARCA = ("--aeff", DATA / "km3net/aeff_coszen_allnumuCC_track.csv", "--site", "arca")
SAMPLE = DATA / "icecube/IC86-2012-events.txt.gz"
SEARCH = ("--background", SAMPLE, "--response", DATA / "icecube/Fig_S4_tabulated.txt")
TRIALS = 1000  # for each of n = 0 to 4, in each event of a stack


def run(title, target, *arguments):
    start = time.perf_counter()
    command = [Path(sys.executable).with_name("fitkit"), *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{title:46}{wall:6.1f} s{cpu:7.1f} s CPU{usage.ru_maxrss / 1024:6.0f} MB   {target}")


def write_map(source, path, faces, scale):
    """A real map, moved by so many base pixels and to another distance."""
    with fits.open(source) as file:
        table = file[1].data
        face = 4 ** (np.log2(table["UNIQ"] // 4).astype(int) // 2)
        table["UNIQ"] = 4 * face + (table["UNIQ"] + (faces - 4) * face) % (12 * face)
        table["DISTMU"] *= scale
        table["DISTSIGMA"] *= scale
        file[1].header["DISTMEAN"] *= scale
        file[1].header["DISTSTD"] *= scale
        for key in ("MJD-OBS", "DATE-OBS"):  # each copy gets a time of its own
            file[1].header.remove(key, ignore_missing=True)
        file.writeto(path, overwrite=True)


def write_catalogue(folder, n_events):
    """Maps with trials of their own."""
    rng = np.random.default_rng(0)
    for i in range(n_events):
        write_map(MULTI_ORDER[i % 2], folder / f"{i}.fits", i // 2, rng.uniform(0.5, 4))
        n = np.repeat(np.arange(5), TRIALS)
        sources = read_localisation(folder / f"{i}.fits").draw(rng, len(n))
        ts = np.maximum(rng.normal(3 * n, 1), 0) ** 2
        columns = [n, ts, np.degrees(np.arcsin(sources.sin_dec)), sources.distance_mpc]
        np.savetxt(folder / f"{i}.txt", np.transpose(columns), "%.6g", header="n ts dec distance")
        yield f"E{i},{i}.fits,{60000 + i:.5f}", f",{max(rng.normal(), 0) ** 2:.4f},{i}.txt"


def stacks(folder):
    rows = list(write_catalogue(folder, 300))
    for with_ts in (False, True):
        for size in (75, 150, 300):
            lines = [event + search * with_ts for event, search in rows[:size]]
            header = "name,map,time" + ",ts,ts_samples" * with_ts
            (folder / "events.csv").write_text("\n".join([header, *lines]))
            title = f"stack of {size}, " + ("TS samples for each" if with_ts else "nothing seen")
            target = "target 30 s" * (size == 300)
            run(title, target, "limit", "--events", folder / "events.csv", *AEFF)


def candidates(folder, n_events=100):
    """GWTC-3's maps, each with scrambled IceCube neutrinos, and one with a 125 TeV track on it."""
    rng = np.random.default_rng(0)
    sample = read_neutrinos(SAMPLE)
    lines = ["name,map,time,neutrinos"]
    for i in range(n_events):
        write_map(GWTC_3[i % 6], folder / f"{i}.fits", i // 6, rng.uniform(0.5, 4))
        chosen = rng.integers(len(sample), size=1 + rng.poisson(2.7))
        tracks = np.column_stack(
            [
                rng.uniform([-500, 0], [500, 360], (len(chosen), 2)),
                sample.dec_deg[chosen],
                sample.sigma_deg[chosen],
                sample.energy_gev[chosen],
            ]
        )
        if i == 1:
            (ra,), (sin_dec,), _ = read_localisation(folder / f"{i}.fits").draw(rng, 1)
            tracks[0] = [20, np.degrees(ra), np.degrees(np.arcsin(sin_dec)), 0.3, 125e3]
        np.savetxt(folder / f"{i}.txt", tracks, "%.6g", header="dt RA Dec AngErr E[GeV]")
        lines.append(f"E{i},{i}.fits,{60000 + i:.5f},{i}.txt")
    (folder / "events.csv").write_text("\n".join(lines))
    title = f"{n_events} events with candidate neutrinos"
    run(title, "target 60 s", "limit", "--events", folder / "events.csv", *AEFF, *SEARCH)


def main(cases):
    with tempfile.TemporaryDirectory() as scratch:
        if "map" in cases:
            run("a multi-order map", "target 3 s", "limit", MULTI_ORDER[0], *AEFF)
        if "large" in cases:
            large = DATA / "gw/GW170817_skymap.fits.gz"
            run("GW170817, 12 million pixels", "target 1000 MB", "limit", large, *AEFF)
        if "chain" in cases:
            title = "the O1 chain with plots, 10,000 trials each"
            run(title, "target 60 s", "example", "o1-limits", "--data", DATA, "--out", scratch)
        for name, detector in (("IceCube", AEFF), ("ARCA", ARCA)) if "paper" in cases else ():
            files = ("--table", f"{scratch}/{name}.tex", "--plots", f"{scratch}/{name}")
            title = f"six GWTC-3 maps to tables and figures, {name}"
            run(title, "", "limit", *GWTC_3, *detector, "--differential", *files)
        if "candidates" in cases:
            candidates(Path(scratch))
        if "stack" in cases:
            stacks(Path(scratch))


if __name__ == "__main__":
    main(sys.argv[1:] or ["map", "large", "chain", "paper", "stack", "candidates"])
