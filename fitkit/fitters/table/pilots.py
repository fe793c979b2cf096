"""Toys from all over a table, on which the search's shortcuts are tried before it takes them."""

from collections.abc import Callable
from math import prod

import numpy as np

from fitkit.arrays import Floats
from fitkit.fitters.protocol import Batch, BatchFits
from fitkit.fitters.table.kernels.search import STRICT_MARGIN
from fitkit.fitters.table.screening import Screen, make_screen
from fitkit.fitters.table.table import ModelTable
from fitkit.likelihood.profile.auxiliary import auxiliary_terms, shifted_counts
from fitkit.toys.sampling import Sampler

NODES = 96  # that toys are thrown at
MAX_TOYS_EACH = 16
WORK = 2**17  # toys at a node, times the numbers that one step of a fit reads

MISS = 0.01  # in −2 ln L: a fit that ends this far above another has missed the minimum
REFERENCE_WIDTH = 8  # the margin of the fits that are taken to be right, over the first margin
RESERVE = 3  # the margin that is used, over one that is enough for the pilots
# Of many pilots the hardest is often an outlier, which would double the margin for one toy in tens
# of thousands. So this share of them is content with half the reserve.
OUTLIER_SHARE = 0.001
WIDENING = 1.3  # of the margin, for as long as some pilot misses

# Fits a batch from its points, with a screen and a margin.
ScreenedSearch = Callable[[Screen, float, Batch, Floats], BatchFits]


def calibrated_screen(table: ModelTable, search: ScreenedSearch, *, with_auxiliary: bool) -> Screen:
    """A screen whose margin is `RESERVE` times what the pilot toys need to find their minima."""
    toys_each = _affordable_toys(table)
    batch, points = pilot_toys(table, toys_each, with_auxiliary=with_auxiliary)
    screen = make_screen(table, batch.take(slice(None, None, toys_each)))
    widest = max(REFERENCE_WIDTH * screen.margin, STRICT_MARGIN)
    reference = search(screen, widest, batch, points).minimum

    # The more pilots there are, the narrower a margin they can vouch for.
    screen = screen._replace(safety=1 - 0.5 * toys_each / MAX_TOYS_EACH)
    missed = np.arange(len(points))
    for reserve, allowed in ((RESERVE, int(OUTLIER_SHARE * len(points))), (RESERVE / 2, 0)):
        while missed.size and screen.margin < widest:
            found = search(screen, screen.margin / reserve, batch.take(missed), points[missed])
            missed = missed[found.minimum > reference[missed] + MISS]
            if missed.size <= allowed:
                break
            screen = screen._replace(safety=WIDENING * screen.safety)
    return screen


def pilot_toys(table: ModelTable, toys_each: int, *, with_auxiliary: bool) -> tuple[Batch, Floats]:
    """Some toys at each of `NODES` nodes, and the point of each toy. They are always the same.

    `with_auxiliary` throws the auxiliary measurements, and otherwise the nuisances are thrown.
    """
    model = table.model
    rng = np.random.default_rng(0)
    nodes = rng.integers(table.grid.size, size=NODES)
    parts = []
    nominal = np.zeros(model.bins) if with_auxiliary else None
    for row in table.rows[nodes]:
        factor = table.packing.covariance(row).factor
        sampler = Sampler(table.packing.means(row), factor, model.counted, nominal)
        toys = sampler.throw(rng, toys_each)
        if with_auxiliary:
            assert toys.auxiliary is not None
            shifts = toys.auxiliary @ factor
            shifted = shifted_counts(model.counted, toys.counts, shifts)
            parts.append(Batch(toys.counts, shifted, auxiliary_terms(table.packing, row, shifts)))
        else:
            parts.append(Batch.of(toys.counts))
    batch = Batch(*map(np.concatenate, zip(*parts, strict=True)))
    return batch, table.grid.points[nodes].repeat(toys_each, axis=0)


def _affordable_toys(table: ModelTable) -> int:
    """As many toys at a node as can be fitted in about a second in all."""
    axes = table.grid.axes
    stencil = prod(axis.order for axis in axes)
    cells = 2 ** max(len(axes) - 2, 0)  # a minimum has more neighbours to rule out
    work = table.packing.storage.entries + stencil * table.packing.width * cells
    return int(np.clip(WORK // work, 1, MAX_TOYS_EACH))
