"""Where a text table's titles and header end and its rows begin, and the names of its columns.

csv.Sniffer.has_header only votes on the very first line. It knows no titles or rows of units, and
takes a first row with a slip in it for a header, which would lose a bin without a word.
"""

import re
from collections import Counter
from pathlib import Path

from fitkit.errors import FitkitError
from fitkit.files.cells import (
    NUMBER,
    VALUE,
    count_values,
    filled_positions,
    label_key,
    non_empty,
    split,
)

RULE = re.compile(r"[\s|+:,;]*[-=]{2}[-=\s|+:,;]*")
_UNIT = re.compile(
    r"\[.*\]|\(.*\)|(?:[kMGTP]?eV|[ck]?m|[kMG]pc|deg(?:rees?)?|°|rad|sr|s|days?|erg)(?:\^?[-\d²]+)?"
)
_NO_UNIT = ("", "-", "1", "none", "counts", "events")
SPACED_NAME = re.compile(r"\S+(?: \[[^]]*\]\S*| \([^)]*\)\S*)*")


def matrix_header(
    head: list[list[str]], rows: list[str], separator: str | None
) -> tuple[int, tuple[str, ...]] | None:
    """The position and the labels of a line that lists the labels of all the rows under it."""
    for index, cells in enumerate(head):
        size = len(rows) - index - 1
        filled = filled_positions(cells)
        if size < 2 or len(filled) not in (size, size + 1):
            continue
        corner = non_empty(cells)[:-size]
        labels = cells[filled[-size] : filled[-1] + 1]
        # Any symmetric matrix has its first row in its first column, but a number in the corner.
        if count_values(corner) and count_values(labels):
            continue
        body = [non_empty(split(row, separator)) or [""] for row in rows[index + 1 :]]
        in_rows = [label_key(row[0]) for row in body]
        in_columns = list(map(label_key, labels))
        reordered = len(set(in_rows)) == size == len(labels) and set(in_rows) == set(in_columns)
        if (in_rows == in_columns or reordered) and max(map(len, body)) > size:
            return index, tuple(labels)
    return None


def first_data_row(
    head: list[list[str]], rows: list[str], lines: list[int], separator: str | None, path: Path
) -> int:
    """The position of the first row of values. `head` has the cells of the first `rows`."""
    filled = [non_empty(cells) for cells in head]
    words = [len(cells) - count_values(cells) for cells in filled]
    for start, cells in enumerate(filled):
        # A title may begin with a number, as in '2012 data release'.
        is_title = words[start] > max(1, words[-1]) and len(head[start]) != len(head[-1])
        if not count_values(cells[:1]) or is_title or (start and _is_row_of_units(head, start)):
            continue
        if head[start + 1 :] and is_pandas_header(head[start], head[start + 1 :]):
            return start + 1
        while start and _is_spoilt_row(head, start - 1):
            if lines[start] > lines[start - 1] + 1 and len(filled[start - 1]) != len(cells):
                break
            start -= 1
        return _row_under_header(head, rows, start) if separator else start
    return _first_labelled_row(head, rows, lines, separator, path)


def _first_labelled_row(
    head: list[list[str]], rows: list[str], lines: list[int], separator: str | None, path: Path
) -> int:
    """Where rows that begin with text start: under the first line of words that is as wide."""
    last = head[-1]
    for index, cells in enumerate(head):
        if separator is None:
            is_wide = len(last) in (len(cells), len(SPACED_NAME.findall(rows[index])))
        else:
            unnamed = 0 if cells[0] else 1  # the column of labels may have no name
            is_wide = len(non_empty(cells)) >= max(2, len(non_empty(last)) - unnamed)
        if not is_wide or count_values(non_empty(cells)):
            continue
        adjoins = index > 0 and lines[index] == lines[index - 1] + 1
        if adjoins and separator and _same_kinds(head[index - 1], last):
            raise FitkitError(
                f"{path}, line {lines[index]}: {rows[index].strip()[:80]!r} may be the header, "
                "or a row without its numbers. Correct it, or start the lines above it with #."
            )
        below = index + 1
        while below < len(head) and (_is_row_of_units(head, below) or RULE.fullmatch(rows[below])):
            below += 1
        return below
    return next(index for index, cells in enumerate(head) if len(cells) == len(last))


def find_names(above: list[str], separator: str | None, body: list[list[str]]) -> tuple[str, ...]:
    """The last of the lines above the data that has a name for each column, with its units."""
    width = Counter(map(len, body)).most_common(1)[0][0]
    used = [i for i in range(width) if any(cells[i : i + 1] not in ([], [""]) for cells in body)]

    def fitted(row: str) -> list[str]:
        row = re.sub(r"(?i)^\s*columns?\s*:", "", row)
        ways = [split(row, separator)] if separator else []
        if separator is None or len(ways[0]) == 1:
            if '"' in row:
                ways += [split(row, None), split(row, ",")]
            else:
                ways += [re.split(r"\s{2,}|\t", row.strip()), split(row, ",")]
                ways += [SPACED_NAME.findall(row), row.split()]
        for cells in ways:
            if len(cells) >= width and not any(cells[width:]):
                return cells[:width]
            if len(cells) == len(used):
                by_column = dict(zip(used, cells, strict=True))
                return [by_column.get(i, "") for i in range(width)]
        return []

    units = [""] * width
    for index, row in reversed(list(enumerate(above))[-3:]):
        cells = fitted(row)
        if index and not any(units) and _is_units(cells) and fitted(above[index - 1]):
            units = [cell.strip("[]()-") if cell not in _NO_UNIT else "" for cell in cells]
        elif cells and count_values(cells) < len(non_empty(cells)):
            pairs = zip(cells, units, strict=True)
            return tuple(f"{name} [{unit}]" if unit else name for name, unit in pairs)
    return ()


def check_first_row(body: list[list[str]], separator: str | None, place: str) -> None:
    """Refuse a table without names whose first row may be a header with numbers for names."""
    first, *others = body
    if not others:
        return
    text = (separator or " ").join(first)[:80]
    if count_values(first) and _words_among_numbers(first, others):
        raise FitkitError(
            f"{place}: {text!r} may be a header, or a row with a slip. Start it with # if it is "
            "a header, or else write every cell as a number."
        )
    if separator and _counts_from_zero(first):
        # Two columns often start at (0, 1), unless whole numbers are otherwise written as 1.0.
        has_points = any(cell.endswith(".0") for cells in others for cell in cells)
        if len(first) > 2 or has_points:
            raise FitkitError(
                f"{place}: {text!r} may number the columns, or be a row. Remove it if it is a "
                "header, or else write its first cell as 0.0."
            )


def is_pandas_header(cells: list[str], body: list[list[str]]) -> bool:
    """Whether a line is ',0,1,...' over rows that start with 0, 1, ..., as pandas writes them."""
    numbered = len(cells) > 1 and not cells[0] and _counts_from_zero(cells[1:])
    return numbered and _counts_from_zero([row[0] for row in body])


def _counts_from_zero(cells: list[str]) -> bool:
    return cells == [str(position) for position in range(len(cells))]


def _words_among_numbers(cells: list[str], body: list[list[str]]) -> int:
    """How many of a line's cells are words, in columns that mostly hold numbers."""
    count = 0
    for position, cell in enumerate(cells):
        if cell and not VALUE.fullmatch(cell):
            column = [row[position] for row in body if position < len(row)]
            numbers = sum(bool(re.fullmatch(NUMBER, item)) for item in column)
            if numbers > len(column) / 2:
                count += 1
    return count


def _is_units(cells: list[str]) -> bool:
    units = [cell for cell in cells if cell not in _NO_UNIT]
    return bool(units) and all(map(_UNIT.fullmatch, units))


def _is_row_of_units(head: list[list[str]], index: int) -> bool:
    """Whether a line holds units. In 's,1' over 'b,5' they would be a label and a count."""
    cells = head[index]
    if not _is_units(cells):
        return False
    below = [below for cell, below in zip(cells, head[-1], strict=False) if cell not in _NO_UNIT]
    return "1" not in cells or any(re.fullmatch(NUMBER, cell) for cell in below)


def _is_spoilt_row(head: list[list[str]], index: int) -> bool:
    """Whether a line is a row with a slip in it, which must not pass for a title or a header."""
    cells = non_empty(head[index])
    below = non_empty(head[index + 1])
    if _is_row_of_units(head, index) or 0 < len(cells) < len(below):
        return False
    cells = split(cells[0], None) if len(cells) == 1 else cells
    values = count_values(cells)
    if not values:
        return not cells
    if len(head[index]) == len(head[index + 1]) > 1:
        return _words_among_numbers(head[index], head[index + 1 :]) <= 1
    return len(cells) - values <= max(1, len(below) - count_values(below))


def _row_under_header(head: list[list[str]], rows: list[str], start: int) -> int:
    """The first row after the last full line of words above `start`; whatever follows is data."""
    width = max(2, len(non_empty(head[start])))
    first = start
    for index in reversed(range(start)):
        if _is_row_of_units(head, index) or RULE.fullmatch(rows[index]):
            break
        if len(head[index]) != len(head[start]):
            break
        if len(non_empty(head[index])) >= width and not count_values(head[index]):
            return first
        first = index
    return start


def _same_kinds(cells: list[str], row: list[str]) -> bool:
    """Whether a line has its numbers where a row has them."""
    in_line = [bool(re.fullmatch(NUMBER, cell)) for cell in cells]
    in_row = [bool(re.fullmatch(NUMBER, cell)) for cell in row]
    return any(in_line) and in_line == in_row
