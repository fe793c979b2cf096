"""Square matrices in text tables that label their rows, or that give only one triangle."""

from dataclasses import replace

import numpy as np

from fitkit.arrays import Floats
from fitkit.errors import FitkitError
from fitkit.files.binned import BinAxis, Binned
from fitkit.files.cells import filled_positions, label_key
from fitkit.files.rows import Key, axis_of, rising_order
from fitkit.files.tables import TextTable


def square_matrix(table: TextTable, symmetric: bool) -> Binned | None:
    """The matrix of a table that has labels or is a triangle. Any other table gives None."""
    size = len(table)
    labels = table.column_labels
    if not labels:
        # Two rows tell nearly every table from a triangle, and spare it being split into cells.
        ends = sorted(len(filled_positions(table.cells(row))) for row in (0, -1))
        # Two rows such as '1' and '2,5' are more likely a slip in a vector than a triangle.
        if size < (2 if symmetric else 3) or ends != [1, size]:
            return None
    positions = [filled_positions(table.cells(row)) for row in range(size)]
    if not labels:
        triangle = _triangle(positions)
        return None if triangle is None else Binned(_values(table, positions, triangle, symmetric))

    rows = [label_key(table.cells(row)[filled[0]]) for row, filled in enumerate(positions)]
    columns = list(map(label_key, labels))
    positions = [filled[1:] for filled in positions]
    triangle = _triangle(positions) if rows == columns else None
    values = _values(table, positions, triangle, symmetric)
    axis = _axis(rows, columns)
    if rows != columns:
        values = values[:, [columns.index(key) for key in rows]]
    return Binned(values, (axis, axis))


def check_no_row_labels(table: TextTable, symmetric: bool) -> None:
    """Refuse labels that `square_matrix` could not match, before they are taken for bad numbers."""
    unreadable = np.isnan(table.readable_numbers(0))
    # As pandas numbers the rows under named columns. Only a covariance is known to be square.
    has_index = symmetric and table.names[:1] == ("",) and table.width == len(table) + 1
    if not (unreadable[0] or has_index) or np.isnan(table.readable_numbers(1)).all():
        return
    first_column = table.text(0)
    row = 0
    if not table.names and not first_column[0] and all(first_column[1:]):
        found = "the first cell is empty, as above a column of labels"
    elif has_index or (unreadable.all() and all(first_column)):
        row = next((i for i, label in enumerate(first_column) if label not in table.names), 0)
        found = f"the first column holds labels such as {first_column[row]!r}"
    else:
        return
    raise FitkitError(
        f"{table.place(row)}: {found}. A matrix may have labels only if it is square, with the "
        "same ones over its columns as before its rows. Otherwise give only numbers, or name one "
        f"column, as in '{table.path}:{table.name(1) or 1}'."
    )


def _axis(rows: list[Key], columns: list[Key]) -> BinAxis:
    """The bins in the order of the rows, marked if the data may well have them in another."""
    axis = axis_of(rows, "")
    if rows != columns:
        return replace(axis, row_order="mixed")
    if rising_order(rows) not in (None, list(range(len(rows)))):
        return replace(axis, row_order="unsorted")
    return axis


def _triangle(positions: list[list[int]]) -> np.ndarray | None:
    """True for the elements that the filled cells stand for, if they are one triangle."""
    size = len(positions)
    if any(not filled or filled[-1] - filled[0] >= len(filled) for filled in positions):
        return None
    lengths = [len(filled) for filled in positions]
    starts_align = len({filled[0] for filled in positions}) == 1
    ends_align = len({filled[-1] for filled in positions}) == 1
    if lengths == list(range(1, size + 1)) and starts_align:
        return np.tri(size, dtype=bool)
    # Spaces cannot mark empty cells, so the rows of an upper triangle may all start at the left.
    if lengths == list(range(size, 0, -1)) and (ends_align or starts_align):
        return np.tri(size, dtype=bool).T
    return None


def _values(
    table: TextTable, positions: list[list[int]], triangle: np.ndarray | None, symmetric: bool
) -> Floats:
    """The numbers in the cells at these positions of each row, with a triangle mirrored."""
    size = len(table)
    if triangle is None:
        for row, filled in enumerate(positions):
            if len(filled) != size:
                raise FitkitError(
                    f"{table.place(row)} has {len(filled)} number(s) after its label, for {size} "
                    "columns. Fill every cell, or for a covariance exactly one triangle."
                )
        return table.numbers_at(positions).reshape(size, size)
    if not symmetric:
        raise FitkitError(
            f"{table.path} holds one triangle of a matrix, and the empty cells may be zeros or its "
            "mirror image. Fill them, or if it is symmetric, give it as a covariance or read it "
            "with symmetric=True."
        )
    matrix = np.zeros((size, size))
    matrix[triangle] = table.numbers_at(positions)
    return np.where(triangle, matrix, matrix.T)
