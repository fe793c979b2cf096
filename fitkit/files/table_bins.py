"""The rows of a text table as bins: their edges and their order."""

import re
from collections.abc import Iterator

import numpy as np

from fitkit.arrays import Floats
from fitkit.errors import FitkitError
from fitkit.files.binned import Binned
from fitkit.files.matrices import check_no_row_labels, square_matrix
from fitkit.files.rows import PRINTED, along_rows, gaps
from fitkit.files.tables import TextTable, bare_name
from fitkit.files.totals import ERROR_NAME, check_last_cell, check_last_row

LOWER_WORDS = "lower|low|lo|min|left|from|start"
UPPER_WORDS = "upper|high|hi|up|max|right|to|stop|end"


def from_table(table: TextTable, name: str | None, symmetric: bool = False) -> Binned:
    """The column with this name or position, or else the whole table."""
    if name is None and (square := square_matrix(table, symmetric)):
        return square
    if name is None and table.width > 1:
        if len(table) == 1:
            check_last_cell(table)
            return Binned(table.vector())
        check_no_row_labels(table, symmetric)
        matrix = table.matrix()
        check_last_row(table, matrix)
        return Binned(matrix, columns=table.names if any(table.names[1:]) else ())

    column = table.column(name or "0")
    values = table.numbers(column)
    title = table.name(column)
    binnings = [
        (ranges, label)
        for lower, upper, label in _edge_columns(table)
        if (ranges := _ranges(table, lower, upper))
    ]
    if len(binnings) == 1:
        ranges, label = binnings[0]
        return along_rows(values, ranges, label, title)
    check_last_row(table, values[:, None])
    return Binned(values, title=title)


def _edge_columns(table: TextTable) -> Iterator[tuple[int, int, str]]:
    """The pairs of columns that are named as lower and upper edges, and their axis label."""
    stems = [_stems(name, UPPER_WORDS) for name in table.names]
    for lower, name in enumerate(table.names):
        if ERROR_NAME.search(name):
            continue
        for stem, label in _stems(name, LOWER_WORDS).items():
            uppers = [upper for upper, upper_stems in enumerate(stems) if stem in upper_stems]
            if not uppers and any(stems[lower + 1 : lower + 2]):
                uppers = [lower + 1]  # as in 'E low' and 'high'
            if uppers:
                yield lower, uppers[0], label
                break


def _stems(name: str, words: str) -> dict[str, str]:
    """What is left of a name without one of the words: bare, and as a label."""
    found = re.finditer(rf"(?i)[\s_.-]?(?:{words})(?![a-df-z])", name)
    labels = [(name[: word.start()] + name[word.end() :]).strip(" _") for word in found]
    return {bare_name(label): label for label in reversed(labels)}


def _ranges(table: TextTable, lower: int, upper: int) -> list[tuple[float, ...]]:
    """Each row's (low, high), or nothing if the columns are not the edges of one axis."""
    low = table.readable_numbers(lower)
    high = table.readable_numbers(upper)
    if not _adjoin_mostly(low, high):
        return []
    ranges: list[tuple[float, ...]] = list(zip(low.tolist(), high.tolist(), strict=True))
    if len(set(ranges)) < len(ranges):
        return []  # the rows of several axes or channels
    columns = f"{table.name(lower)!r} and {table.name(upper)!r}"
    if not np.all(low < high):
        row = int(np.argmin(low < high))
        raise FitkitError(
            f"{table.place(row)}: {columns} are {table.text(lower)[row]!r} and "
            f"{table.text(upper)[row]!r}, which are no bin's edges. Give two rising numbers, "
            "with inf for an open end, or start the row with # if it is no bin."
        )
    order = np.lexsort([high, low])
    overlaps = gaps(low[order], high[order]) < 0
    if overlaps.any():
        pair = order[np.argmax(overlaps) :][:2]
        row = int(pair[np.argmax((high - low)[pair])])
        raise FitkitError(
            f"{table.place(row)}: by {columns}, the bin from {low[row]:g} to {high[row]:g} "
            "overlaps another. Correct it, or start the row with # if it is a total. If the bins "
            "are meant to overlap, give these columns other names."
        )
    return ranges


def _adjoin_mostly(low: Floats, high: Floats) -> bool:
    """Whether half of the bins end where another begins, as the ends of a band would not."""
    if len(low) < 2 or np.sum(low >= high) > len(low) / 2:
        return False
    starts = np.sort(low)
    nearest = np.searchsorted(starts, high * (1 - PRINTED * np.sign(high))).clip(max=len(low) - 1)
    adjoining = np.isclose(starts[nearest], high, rtol=PRINTED, atol=0) & (low != high)
    return bool(adjoining.sum() >= max(1, (len(low) - 1) // 2))
