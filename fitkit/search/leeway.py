"""How rough a table may be, cell by cell, without hiding the global minimum of one dataset."""

from typing import TYPE_CHECKING

import numpy as np

from fitkit.arrays import Floats, batches
from fitkit.kernels.simd import LANES
from fitkit.search.cells import across
from fitkit.search.metric import FLUCTUATION

if TYPE_CHECKING:
    from fitkit.search.table import Table

CAUTION = 10.0  # how much larger an error may be than any that the probes find


def leeway(table: "Table", counts: Floats) -> Floats:
    """The error, in sigmas, that each cell may have. It is 0 where the minimum may lie.

    The root of −2 ln L is a distance from the data, so a cell that lies further from them than the
    best node does can win only if the table errs by the difference.
    """
    model, grid, axes = table.model, table.grid, range(len(table.grid.axes))
    nodes = model.profile(counts, table.rows)[0][:, 0]
    corners = nodes[grid.corners]
    lowest = across(np.minimum, corners, axes)
    for a in axes:
        points, others = grid.across(a, 0.5), [b for b in axes if b != a]
        middles = _values(table, counts, points.reshape(-1, len(axes))).reshape(points.shape[:-1])
        for b in others:  # across a periodic seam
            middles = middles.take(np.arange(corners.shape[b]), b, mode="wrap")
        # A convex function falls below both ends by at most twice its sag.
        dips = np.maximum(across(np.add, corners, [a]) - 2 * middles, 0)
        lowest -= across(np.maximum, dips, others)
    best = np.nan_to_num(nodes, nan=np.inf).argmin()
    squared = max(FLUCTUATION**2, nodes[best] - table.rows[best, -LANES])
    return (np.sqrt(squared + np.fmax(lowest - nodes[best], 0)) - np.sqrt(squared)) / CAUTION


def _values(table: "Table", counts: Floats, points: Floats) -> Floats:
    parts = (table.at(points[some]) for some in batches(len(points), table.model.width))
    return np.concatenate([table.model.profile(counts, rows)[0][:, 0] for rows in parts])
