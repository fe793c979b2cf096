"""Published workspaces in fitkit, in pyhf on JAX under L-BFGS-B, and in RooFit.

All get the same frequentist toys at a strength of 1, on one thread, and the times are CPU times. A
toy is a conditional fit from the true values, and a free fit from there. A q is counted as wrong if
it is over 0.01 from that of the lowest minima found, by fitkit or by many starts of L-BFGS-B on
tests/workspace_reference.py. RooFit clips its samples, and so is judged on the clipped likelihood.
That search is too slow for thousands of toys, so `count_misses` makes a compiled one as well.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from fitkit import FCScanner, ToyFactory, Toys, read_workspace
from fitkit.toys.counts import as_batch

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[2] / "tests")]
from peers import run_side, timed
from workspace_reference import Reference, modifier

NAMES = ["sbottom_A", "tHu", "tttt", "3L_offshell"]
FITKIT = (sys.executable, "-c", "from fitkit.cli.main import main; main()")
TOLERANCE = 0.01


def first(toys, count):
    points = {name: values[:count] for name, values in toys.points.items()}
    auxiliary = {name: values[:count] for name, values in toys.auxiliary.items()}
    return Toys(points, toys.counts[:count], auxiliary=auxiliary)


def as_json(cost, toys):
    channels = cost.experiments[0].data.channels
    rows = np.transpose(list(toys.auxiliary.values())).tolist()
    return {
        "poi": 1.0,
        "observed": cost.counts.tolist(),
        "counts": toys.counts.tolist(),
        "by_channel": [{c.name: row[c.bins].tolist() for c in channels} for row in toys.counts],
        "auxiliary": [dict(zip(toys.auxiliary, row, strict=True)) for row in rows],
    }


def minima(path, toys, starts, clip=False):
    """fitkit's conditional and free minimum of each toy, and the lowest that are known."""
    cost = read_workspace(path, clip_samples=clip)
    fits = cost.fitter({}).fit(*as_batch(cost, toys))
    ours = np.column_stack([fits.at_point, fits.minimum])
    reference = Reference(json.loads(gzip.decompress(path.read_bytes())), clip=clip)
    columns = [reference.index[name] for name in toys.auxiliary]
    theirs = []
    for counts, row in zip(toys.counts, np.transpose(list(toys.auxiliary.values())), strict=True):
        auxiliary = reference.auxiliary.copy()
        auxiliary[columns] = row
        theirs.append([reference.minimum(poi, counts, auxiliary, starts)[0] for poi in (1, None)])
    return ours, np.fmin(ours, theirs)


def wrong(q, best):
    is_right = np.abs(q - (best[: len(q), 0] - best[: len(q), 1])) <= TOLERANCE
    return f"{(~is_right).sum()} of {len(q)} wrong"


def compare_toys(path, root_file, folder, options):
    cost = read_workspace(path)
    scanner = FCScanner(cost, ToyFactory(cost, seed=options.seed, ensemble="profiled"))
    toys = scanner.source.generate({cost.parameters[0].name: 1.0}, options.toys)
    scanner.test_statistic(first(toys, 2))  # as the peers' compilation, this is not timed
    start = time.process_time()
    scanner.test_statistic(toys)
    seconds = (time.process_time() - start) / len(toys)
    few = first(toys, options.peer_toys)
    ours, best = minima(path, few, options.starts)
    print(f"  fitkit: {1e3 * seconds:.3g} ms a toy, {wrong(ours[:, 0] - ours[:, 1], best)}")

    toys_file = folder / "toys.json"
    toys_file.write_text(json.dumps(as_json(cost, few)))
    peers = {}
    if options.jax:
        peers["pyhf"] = run_side(options.jax, "pyhf_side.py", "fit_toys", path, toys_file)[0], best
    if options.root:
        found, _ = run_side(options.root, "roofit_side.py", "fit_toys", root_file, toys_file)
        peers["RooFit"] = found, minima(path, few, options.starts, clip=True)[1]
    for name, (found, lowest) in peers.items():
        ratio = found["seconds"] / seconds
        verdict = wrong(np.array(found["q"]), lowest)
        print(f"  {name}: {1e3 * found['seconds']:.3g} ms a toy, {ratio:.0f} × ours, {verdict}")


def count_misses(path, options):
    """fitkit's q beside that of its own local minimiser from many random starts.

    A parameter without effect takes the place of the strength, which is then one more nuisance.
    """
    cost = read_workspace(path)
    strength = cost.parameters[0].name
    factory = ToyFactory(cost, seed=options.seed, ensemble="profiled")
    toys = factory.generate({strength: 1.0}, options.toys)
    fits = cost.fitter({}).fit(*as_batch(cost, toys))
    ours = np.column_stack([fits.at_point, fits.minimum])

    content = json.loads(gzip.decompress(path.read_bytes()))
    content["channels"][0]["samples"][0]["modifiers"].append(modifier("idle", "normfactor"))
    plain = read_workspace(content, parameters=["idle"])
    batch, _ = as_batch(plain, Toys({"idle": 1.0}, toys.counts, auxiliary=toys.auxiliary))
    model = plain.model.nuisances
    rows = model.rows(np.ones((len(toys), 1)))
    is_strength = np.array([variable.name == strength for variable in model.variables])
    widths = np.array([min(variable.width, 1.0) for variable in model.variables])
    widths[[variable.constraint == "none" for variable in model.variables]] = 0.2
    widths[0] = 0
    centres = np.where(is_strength, 1.0, model.centred_values(rows))

    rng = np.random.default_rng(0)
    best = ours.copy()
    with model.work() as work:
        for _ in range(options.many_starts):
            moves = np.where(is_strength, 0, widths) * rng.normal(size=centres.shape)
            starts = (centres + moves).clip(model.lows, model.highs)
            for column, held in enumerate((is_strength, False)):
                settings = {"auxiliary": batch.auxiliary, "held": held, "tolerance": 1e-4}
                found = model.fit(work, batch.counts, rows, starts=starts, **settings).minima
                best[:, column] = np.fmin(best[:, column], found)
    agreeing = np.mean(np.abs(found - best[:, 1]) < TOLERANCE)
    print(f"  fitkit: {wrong(ours[:, 0] - ours[:, 1], best)}; one start finds {agreeing:.0%}")


def in_pyhf(task, path, options, *arguments):
    """The seconds on each of pyhf's back ends, as text."""
    cells = []
    for backend in ("numpy", "jax"):
        try:
            _, seconds = run_side(
                options.jax, "pyhf_side.py", task, path, backend, options.patience, *arguments
            )
            cells.append(f"{backend} {seconds:.1f} s")
        except subprocess.CalledProcessError as error:
            stopped = error.returncode < 0
            cells.append(f"{backend} over {options.patience} s" if stopped else f"{backend} failed")
    return ", ".join(cells)


def compare_start_up(path, root_file, options):
    _, fit_seconds = timed(*FITKIT, "fit", path, "--no-minos", "--json")
    found, limit_seconds = timed(*FITKIT, "cls", path, "--json")
    limit = found["limits"]["observed"]
    print(f"  fitkit: fit {fit_seconds:.1f} s, limit of {limit:.3g} {limit_seconds:.1f} s")
    top = 1.1 * max(found["limits"].values())
    if options.jax:
        print(f"  pyhf's fit: {in_pyhf('fit_data', path, options)}")
        print(f"  pyhf's limit: {in_pyhf('limit', path, options, top)}")
    if options.root:
        _, fit_seconds = run_side(options.root, "roofit_side.py", "fit_data", root_file)
        found, limit_seconds = run_side(options.root, "roofit_side.py", "limit", root_file, top)
        limit = found["limit"]
        print(f"  RooFit: fit {fit_seconds:.1f} s, limit of {limit:.3g} {limit_seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--jax", help="the prefix of an environment with pyhf, JAX and iminuit")
    parser.add_argument("--root", default=os.environ.get("FITKIT_ROOT"), help="ROOT's prefix")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--toys", type=int, default=2000)
    parser.add_argument("--peer-toys", type=int, default=50)
    parser.add_argument("--starts", type=int, default=5, help="of L-BFGS-B, on the peers' toys")
    parser.add_argument("--many-starts", type=int, default=12, help="compiled, on all the toys")
    parser.add_argument("--patience", type=int, default=15, help="seconds for pyhf's start-up")
    parser.add_argument("--only", choices=["toys", "misses", "start-up"])
    options = parser.parse_args()
    for name in options.names:
        print(name)
        path = Path(os.environ["FITKIT_DATA"]) / "histfactory" / f"{name}.json.gz"
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
            root_file = Path(folder) / "workspace.root"
            if options.root:
                built, _ = run_side(
                    options.root, "roofit_side.py", "build", path, root_file, "Gaussian"
                )
                print(f"  RooFit: {built['seconds']:.1f} s to build, besides the times below")
            if options.only in (None, "toys"):
                compare_toys(path, root_file, Path(folder), options)
            if options.only in (None, "misses"):
                count_misses(path, options)
            if options.only in (None, "start-up"):
                compare_start_up(path, root_file, options)


if __name__ == "__main__":
    main()
