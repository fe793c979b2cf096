"""CPU time of reading, saving, contours, plots and commands, beside the bare libraries.

python validation/benchmarks/interfaces.py [WORD ...]    only the steps that have one of the words

Each cell has the time and its ratio to the floor. In the large case the CSV matrix has 500 rows,
the HEPData matrix 100, and the result 10 million toys. The results are of a Gaussian stand-in, as
no step here depends on how toys were fitted.
"""

import compileall
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import boost_histogram as bh
import contourpy
import matplotlib
import numpy as np
import uproot
import yaml
from matplotlib import pyplot
from threadpoolctl import threadpool_limits

import fitkit
from fitkit import plots
from fitkit.scan.protocols import Ranks

# Nodes and bins of the inputs, and toys at each node of the result.
CASES = {
    "100 nodes, 10 bins": ((10, 10), 10, 1000),
    "50,000 nodes, 100 bins": ((250, 200), 100, 200),
}
MATRIX_BINS = {10: 10, 100: 500}
CARD = """\
parameters.x.limits = [0, 1]
parameters.y.limits = [0, 1]
experiments.far = { data = "inputs.root:data", expected = "inputs.root:expected" }
"""


class Bowl:
    """A round region in the unit square, with toys of a χ² of two degrees of freedom."""

    tail, tie_tolerance = "upper", 0.0

    def __init__(self, nodes):
        self.parameters = [
            fitkit.Parameter(name, np.linspace(0, 1, n), limits=(0, 1))
            for name, n in zip("xy", nodes, strict=True)
        ]
        self.rng = np.random.default_rng(1)

    def generate(self, point, n_toys, *, start=0):
        return SimpleNamespace(q=self.rng.exponential(2, n_toys), weights=None)

    def rank(self, toys):
        return Ranks(toys.q, np.zeros(len(toys.q), np.uint8))

    def observed(self, points):
        return 50 * ((points["x"] - 0.5) ** 2 + (points["y"] - 0.5) ** 2)


def write_inputs(parameters, bins):
    x, y, energy = np.ix_(*(p.nodes for p in parameters), np.linspace(0, 1, bins))
    grid = 50 + 20 * x * energy + 20 * y * (1 - energy)
    halves = [0.5 / (len(p.nodes) - 1) for p in parameters]
    axes = [bh.axis.Regular(n, -h, 1 + h) for n, h in zip(grid.shape, halves, strict=False)]
    expected = bh.Histogram(*axes, bh.axis.Regular(bins, 0, 5))
    expected[...] = grid
    with uproot.recreate("inputs.root", compression=uproot.LZ4(1)) as top:
        top["expected"] = expected
        top["data"] = np.rint(grid.mean(axis=(0, 1))), expected.axes[2].edges
    Path("card.toml").write_text(CARD)
    matrix = np.random.default_rng(1).random(2 * [MATRIX_BINS[bins]])
    np.savetxt("matrix.csv", matrix, "%.6g", ",")
    Path("commas.csv").write_text(Path("matrix.csv").read_text().translate({44: ";", 46: ","}))
    corner = matrix[:100, :100]
    columns = zip("ijv", (*np.indices(corner.shape), corner), strict=True)
    *indices, values = (
        {"header": {"name": name}, "values": [{"value": v} for v in column.ravel().tolist()]}
        for name, column in columns
    )
    table = {"independent_variables": indices, "dependent_variables": [values]}
    Path("matrix.yaml").write_text(yaml.dump(table, Dumper=yaml.CSafeDumper))
    return grid


def command(*arguments):
    script = "from fitkit.cli.main import main; main()"
    return lambda: python(script, *arguments)


def python(*arguments):
    subprocess.run([sys.executable, "-c", *arguments], check=True, stdout=subprocess.DEVNULL)


def steps(nodes, bins, n_toys):
    """The name and work of each step, and those of its floor."""
    bowl = Bowl(nodes)
    grid = write_inputs(bowl.parameters, bins)
    result = fitkit.FCScanner(bowl, bowl).scan(n_toys, refine=[0.9], workers=1)
    cost = fitkit.read_card("card.toml").cost
    fit = cost.fit()
    toys = np.concatenate([own.values for own in result.distributions.flat])
    p_values, new = result.p_values, {"overwrite": True}
    fitkit.save_result(result, "result.root")
    fitkit.save_exchange(cost, "exchange.root")

    def bare_tree(values):
        with uproot.recreate("bare.root", compression=uproot.LZ4(1)) as top:
            top.mktree("t", {"v": np.dtype((float, values.shape[1:]))}).extend({"v": values})

    def bare_read(source):
        item = uproot.open(source, array_cache=None)
        return item.values() if hasattr(item, "axes") else item.array(library="np")

    def drawn(draw):
        def work():
            plots.save_figure(draw(), "figure.png", **new)
            pyplot.close()

        return work

    def bare_figure(method, *arguments):
        ax = pyplot.figure(figsize=(5, 3.8), layout="constrained").subplots()
        getattr(ax, method)(*arguments)
        return ax

    def load_yaml():
        return yaml.load(Path("matrix.yaml").read_text(), yaml.CSafeLoader)

    def read_csv():
        return np.loadtxt("matrix.csv", delimiter=",")

    def read_th3():
        return bare_read("inputs.root:expected")

    def imports(names):
        return f"`import {names}`", lambda: python(f"import {names}")

    yield "Read a TH3", lambda: fitkit.read_array("inputs.root:expected"), "uproot", read_th3
    yield "Read a CSV matrix", lambda: fitkit.read_array("matrix.csv"), "NumPy", read_csv
    yield "Read one with decimal commas", lambda: fitkit.read_array("commas.csv"), "NumPy", read_csv
    yield "Read a HEPData matrix", lambda: fitkit.read_array("matrix.yaml"), "PyYAML", load_yaml
    yield "Read a card", lambda: fitkit.read_card("card.toml"), "uproot", read_th3
    yield (
        "Save an exchange file",
        lambda: fitkit.save_exchange(cost, "exchange.root", **new),
        "uproot",
        lambda: bare_tree(grid.reshape(-1, bins)),
    )
    yield (
        "Load an exchange file",
        lambda: fitkit.load_exchange("exchange.root"),
        "uproot",
        lambda: bare_read("exchange.root:far/grid/expected"),
    )
    yield (
        "Save a result",
        lambda: fitkit.save_result(replace(result), "result.root", **new),
        "uproot",
        lambda: bare_tree(toys),
    )
    yield (
        "Load a result",
        lambda: fitkit.load_result("result.root"),
        "uproot",
        lambda: bare_read("result.root:toys/values"),
    )
    yield (
        "Contours",
        lambda: replace(result).contours(0.9),
        "ContourPy",
        lambda: contourpy.contour_generator(z=p_values).lines(0.1),
    )
    yield "Export to HEPData", lambda: fitkit.export_hepdata(result, "a.tar.gz", **new), "", None
    yield (
        "Plot contours",
        drawn(lambda: plots.plot_contours(replace(result))),
        "Matplotlib",
        drawn(lambda: bare_figure("contour", p_values, [0.1])),
    )
    yield (
        "Plot a critical surface",
        drawn(lambda: plots.plot_critical_surface(replace(result))),
        "Matplotlib",
        drawn(lambda: bare_figure("pcolormesh", p_values)),
    )
    yield (
        "Plot a spectrum",
        drawn(lambda: plots.plot_spectrum(fit)),
        "Matplotlib",
        drawn(lambda: bare_figure("stairs", cost.counts)),
    )
    yield "`import fitkit`", imports("fitkit")[1], *imports("sys")
    yield "`fitkit --help`", command("--help"), *imports("typer")
    yield "`fitkit show` of inputs", command("show", "inputs.root"), *imports("uproot")
    yield "`fitkit show` of a result", command("show", "result.root"), *imports("uproot")
    yield "`fitkit fit`", command("fit", "card.toml"), *imports("uproot, iminuit, numba")
    plot = command("plot", "result.root", "--out", "figure.png", "--overwrite")
    yield "`fitkit plot`", plot, *imports("uproot, matplotlib.figure")


def clock():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(work):
    """The best of up to five runs, which stop after a second in all."""
    times = []
    while len(times) < 5 and sum(times) < 1:
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def main(words):
    matplotlib.use("agg")
    compileall.compile_dir(Path(fitkit.__file__).parent, quiet=1)  # as an installation does
    rows = {}
    for case in CASES.values():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            for name, work, peer, floor in steps(*case):
                if not words or any(word in name for word in words):
                    ours, theirs = seconds(work), floor and seconds(floor)
                    ratio = f" ({ours / theirs:,.1f}×)" if floor else ""
                    rows.setdefault(name, [name, peer]).append(f"{ours:.2g} s{ratio}")
            os.chdir(Path.home())
    for row in ["Step", "Floor", *CASES], 4 * ["---"], *rows.values():
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:])
