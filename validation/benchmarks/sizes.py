"""CPU time of each step of an analysis, from small to large, on one thread.

python validation/benchmarks/sizes.py [CASE ...]
"""

import sys
import time

import numpy as np
from threadpoolctl import threadpool_limits

from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory

# Bins, nodes, counts in a bin, and whether the model is a function.
CASES = {
    "1 bin": (1, (100,), 3, True),
    "20 bins": (20, (30, 30), 5, False),
    "20 bins, function": (20, (30, 30), 5, True),
    "20 bins, high counts": (20, (30, 30), 1e5, False),
    "20 bins, 50,000 nodes": (20, (250, 200), 5, False),
    "20 bins, 50,000 nodes of one parameter": (20, (50_000,), 5, False),
    "20 bins, 3 parameters": (20, (15, 15, 12), 50, False),
    "20 bins, 5 parameters": (20, (6, 6, 6, 6, 6), 50, False),
    "20 bins, 5 parameters, function": (20, (6, 6, 6, 6, 6), 50, True),
    "The same, with the Newton fitter": (20, (6, 6, 6, 6, 6), 50, True),
    "200 bins": (200, (30, 30), 50, False),
    "500 bins": (500, (15, 15), 50, False),
    "800 bins, function": (800, (15, 15), 50, True),
}


def analysis(bins, nodes, level, function):
    """A signal of up to ten sigmas, whose shape the other parameters move, with dense errors."""
    x = np.linspace(0, 1, bins)
    parameters = [
        Parameter(f"p{a}", np.linspace(0, 1, n), limits=(0, 1)) for a, n in enumerate(nodes)
    ]

    def predict(p0, **shape):
        waves = sum(np.cos(np.pi * k * x + 1.5 * t) for k, t in enumerate(shape.values(), 1))
        return level * (1.5 - x) + 5 * np.sqrt(level / bins) * p0 * (len(nodes) + waves)

    smooth = np.exp(-0.5 * (np.subtract.outer(x, x) / 0.3) ** 2)
    errors = {"fractional_covariance": min(0.01, 1 / level) * (smooth + 0.1 * np.eye(bins))}
    if function:
        model = Model.from_function(parameters, predict, **errors)
    else:
        mesh = np.meshgrid(*(p.nodes for p in parameters), indexing="ij")
        grid = predict(**{p.name: m[..., None] for p, m in zip(parameters, mesh, strict=True)})
        model = Model.from_grid(parameters, grid, **errors)
    point = {p.name: p.nodes[len(p.nodes) // 3] for p in parameters}
    return CostFunction(model, np.random.default_rng(1).poisson(predict(**point))), point


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def measure(name):
    (cost, point), building = timed(analysis, *CASES[name])
    fitter = "newton" if "Newton" in name else "auto"
    fitting = timed(lambda: cost.fit(fitter=fitter))[1]
    calls = 500 if CASES[name][0] < 100 else 5
    calling, sloping = (
        timed(lambda f: [f(*point.values()) for _ in range(calls)], function)[1] / calls
        for function in (cost, cost.grad)
    )
    factory = ToyFactory(cost, seed=1)
    scanner = FCScanner(cost, factory, fitter=fitter)
    preparing = timed(scanner.test_statistic, factory.generate(point, 1))[1]
    count = 2048 if CASES[name][0] < 100 and len(point) < 4 else 64
    throwing = timed(factory.generate, point, 2048)[1] / 2048
    ranking = timed(scanner.test_statistic, factory.generate(point, count))[1] / count
    return [
        building,
        1e6 * calling,
        1e6 * sloping,
        fitting,
        preparing,
        1e6 * throwing,
        1e6 * ranking,
    ]


if __name__ == "__main__":
    with threadpool_limits(1):
        for name in ("1 bin", "The same, with the Newton fitter"):
            measure(name)  # loads the kernels
        print("| Case | Model, s | A call, µs | A gradient, µs | `fit()`, s ", end="")
        print("| Scanner's set-up, s | Throwing a toy, µs | Fitting a toy, µs |")
        print("|---" * 8 + "|")
        for name in sys.argv[1:] or CASES:
            print(
                "|",
                " | ".join([name, *(f"{float(f'{x:.2g}'):g}" for x in measure(name))]),
                "|",
                flush=True,
            )
