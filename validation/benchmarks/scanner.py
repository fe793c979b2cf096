"""The scanner's own cost, with toys and a statistic that cost almost nothing.

Usage: python validation/benchmarks/scanner.py [POINTSxTOYS ...]
"""

import resource
import sys
import time
from typing import NamedTuple

import numpy as np

from fitkit import FCScanner, Parameter
from fitkit.scan.protocols import Ranks

SIZES = ("100x100", "5000x100", "50000x100", "50000x10", "1000x10000", "100x100000", "1x10000000")
CHI2 = np.random.default_rng(0).chisquare(2, 2**16)


class Draws(NamedTuple):
    values: np.ndarray
    weights: None = None


class Free:
    """Toys that are thrown already, and data whose contour is a circle."""

    tail, tie_tolerance = "upper", 1e-9

    def __init__(self, points):
        side = round(points**0.5)
        self.parameters = [Parameter(name, np.linspace(-4, 4, side)) for name in "xy"]

    def generate(self, point, n_toys, *, start=0):
        first = (hash(tuple(point.values())) + start) % (len(CHI2) - n_toys)
        return Draws(CHI2[first : first + n_toys])

    def rank(self, toys):
        return Ranks(toys.values, np.zeros(len(toys.values), np.uint8))

    def observed(self, points):
        return points["x"] ** 2 + points["y"] ** 2


def run(points, n_toys):
    free, cl = Free(points), 0.9 if n_toys >= 100 else 0.01
    start = time.process_time()
    result = FCScanner(free, free).scan(n_toys, workers=1)
    times = {"scan": time.process_time() - start}
    middle = {"y": result.parameters[1].nodes[len(result.parameters[1].nodes) // 2]}
    readings = {
        "critical": lambda: (result.critical(cl), result.critical_error(cl)),
        "intervals": lambda: result.intervals("x", cl, at=middle),
        "contours": lambda: points > 1 and result.contours(cl),
        "print": lambda: repr(result),
    }
    for name, read in readings.items() if n_toys >= 100 else ():
        start = time.process_time()
        read()
        times[name] = time.process_time() - start
    point = 1e6 * times["scan"] / points
    each = f"{point:9.0f} µs a point{1e3 * point / n_toys:7.0f}"
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{points:6} × {n_toys:<9}{each} ns a toy",
        *(f"{k} {t:.3f} s" for k, t in times.items()),
        f"peak {memory:.0f} MB",
        sep="  ",
    )


if __name__ == "__main__":
    for size in sys.argv[1:] or SIZES:
        run(*map(int, size.split("x")))
