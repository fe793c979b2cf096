"""Filling a boost-histogram with bins that are exactly the user's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fitkit.arrays import Floats
from fitkit.errors import FitkitError
from fitkit.files.binned import BinAxis, Binned
from fitkit.files.histograms import from_histogram

MAX_BINS = 100_000_000
# Even edges are even to this share of a bin; within twice as much of an edge, a value is looked up.
NEAR = 1e-7
BLOCK = 16_384  # values that stay in the processor's cache


class Filler:
    """A histogram with an axis for each name in `bins`, from edges or a boost-histogram axis.

    Even edges go on a regular axis, which is much the quicker. Its rounding would put a value
    such as 0.3 below the edge 0.3, so values near an edge are first moved to their bin's centre.
    """

    def __init__(self, bins: Mapping[str, Any], *, weighted: bool) -> None:
        import boost_histogram as bh

        if not isinstance(bins, Mapping) or not bins:
            raise FitkitError(f"bins is {bins!r}. Give edges for each branch, under its name.")
        self._names = list(bins)
        self._even: dict[int, Floats] = {}
        axes = list(bins.values())
        for index, (name, given) in enumerate(bins.items()):
            if isinstance(given, bh.axis.Axis):
                continue
            edges = np.asarray(BinAxis.from_edges(given, label=name).edges)
            if _is_even(edges):
                self._even[index] = edges
                axes[index] = bh.axis.Regular(edges.size - 1, edges[0], edges[-1])
            else:
                axes[index] = bh.axis.Variable(edges)
        if np.prod([float(len(axis)) for axis in axes]) > MAX_BINS:
            raise FitkitError(f"There are over {MAX_BINS:,} bins, the limit. Give fewer edges.")
        storage = bh.storage.Weight() if weighted else bh.storage.Double()
        self._histogram = bh.Histogram(*axes, storage=storage)

    def fill(self, columns: Sequence[Any], weights: Floats | float | None) -> None:
        """Add entries, with one column an axis."""
        columns = list(columns)
        for index, edges in self._even.items():
            columns[index] = _off_the_edges(columns[index], edges)
        self._histogram.fill(*columns, weight=weights)

    def result(self, *, fold: bool) -> Binned:
        """What has been filled."""
        binned = from_histogram(self._histogram, fold=fold)
        axes = (
            replace(axis, edges=self._even.get(index, axis.edges), label=axis.label or name)
            for index, (axis, name) in enumerate(zip(binned.axes, self._names, strict=True))
        )
        return replace(binned, axes=tuple(axes))


def _is_even(edges: Floats) -> bool:
    if not np.isfinite(edges).all():
        return False
    even, width = np.linspace(edges[0], edges[-1], edges.size, retstep=True)
    return bool(np.abs(edges - even).max() + 8 * np.spacing(np.abs(edges).max()) < NEAR * width)


def _off_the_edges(column: Any, edges: Floats) -> Floats:
    values = np.asarray(column, dtype=float)
    width = (edges[-1] - edges[0]) / (edges.size - 1)
    near = np.empty(values.size, dtype=bool)
    with np.errstate(over="ignore", invalid="ignore"):  # huge values are in the flow bins anyway
        for start in range(0, values.size, BLOCK):
            position = values[start : start + BLOCK] - edges[0]
            position *= 1 / width
            position -= np.rint(position)
            np.less(np.abs(position, out=position), 2 * NEAR, out=near[start : start + BLOCK])
    if near.any():
        values = values.copy() if np.may_share_memory(values, column) else values
        values[near] = edges[0] + (np.searchsorted(edges, values[near], "right") - 0.5) * width
    return values
