"""Where a text table's rows, separator and column names are.

NumPy reads the numbers, and `csv` the quoted cells. The layout is found here because general
readers guess it wrongly without a word: astropy.io.ascii takes the first of a column of counts for
its name, and pandas.read_csv does that to any table without a header. Of the 23 ordinary layouts in
tests/files/test_tables.py, astropy reads 8, pandas 3, and numpy.genfromtxt 5 when it is told the
separator. None is quicker.
"""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from fitkit.errors import FitkitError
from fitkit.files.cells import HEAD, SHEET_ERROR, find_separator, non_empty, split, tabs_only_align
from fitkit.files.heading import (
    RULE,
    SPACED_NAME,
    check_first_row,
    find_names,
    first_data_row,
    is_pandas_header,
    matrix_header,
)

_COMMENT = re.compile(rf'\s*(?!{SHEET_ERROR})(?:"?#+|%+|//|!|```|sep=.$)')
_END_COMMENT = re.compile(rf'^([^"#]*\d[^"#]*?)\s+(?!{SHEET_ERROR})#.*')
_EMPTY = re.compile(r'[\s,;]*|""(?:[,;\t]"")+')
_OPEN_QUOTE = re.compile(r'(?:[^"]*"[^"]*")*(?:[^"]*[,;\t] *|^)"[^"]*')


@dataclass(frozen=True)
class TextLayout:
    """A table's rows as text, and how to split them.

    Attributes
    ----------
    rows, lines
        The rows of values, and the number of the line on which each stands.
    separator
        None is white space.
    names
        The columns' names, or none.
    column_labels
        The header of a square matrix whose rows begin with the same labels, or none.
    title
        The number and text of the line above the rows, if it does not name the columns.
    empty_line
        The first empty line that could stand for a row, or None.
    ends_with_bin
        Whether the last row has the remark '# bin'.
    """

    rows: list[str]
    lines: list[int]
    separator: str | None
    names: tuple[str, ...]
    column_labels: tuple[str, ...]
    title: tuple[int, str] | None
    empty_line: int | None
    ends_with_bin: bool


class _Line(NamedTuple):
    number: int
    text: str


def find_layout(text: str, path: Path, decimal: str | None) -> TextLayout:
    """Tell a table's rows from its comments, titles and header."""
    all_lines = text.split("\n")
    rows, lines, comments = _rows_and_comments(all_lines, path)
    separator = find_separator(rows[:HEAD], decimal)
    head = [split(row, separator) for row in rows[:HEAD]]
    header, column_labels = matrix_header(head, rows, separator) or (0, ())
    start = header + 1 if column_labels else first_data_row(head, rows, lines, separator, path)
    if start == len(rows):
        raise FitkitError(f"{path} has a header or title, but no rows of values. Check the file.")
    if separator == "\t" and tabs_only_align(rows[start:]):
        separator = None

    body = [split(row, separator) for row in rows[start : start + HEAD]]
    above = [_Line(lines[i], rows[i]) for i in range(start) if not RULE.fullmatch(rows[i])]
    if column_labels:
        names = _names_over_labels(split(rows[header], separator), body)
    else:
        names = _names_in_header([line.text for line in above], rows[start], separator, body)
    title = above[-1] if above and not names else None
    if not names:
        remarks = [
            comment.text
            for comment in comments
            if comment.number < lines[start] and comment.text and not RULE.fullmatch(comment.text)
        ]
        names = find_names(remarks, separator, body)
    if not names:
        check_first_row(body, separator, f"{path}, line {lines[start]}")

    # A blank line under a title is usual, but under a column's name it may be an empty cell.
    under_name = bool(above) and len(names) == 1 and len(SPACED_NAME.findall(names[0])) == 1
    filled_lines = lines[start - 1 :] if under_name else lines[start:]
    return TextLayout(
        rows=rows[start:],
        lines=lines[start:],
        separator=separator,
        names=names,
        column_labels=column_labels,
        title=title,
        empty_line=_first_empty_line(filled_lines, {comment.number for comment in comments}),
        ends_with_bin=bool(re.search(r"\s#\s*bin\s*$", all_lines[lines[-1] - 1])),
    )


def _rows_and_comments(
    all_lines: list[str], path: Path
) -> tuple[list[str], list[int], list[_Line]]:
    """The lines that hold cells, less any remark at their end; their numbers; and the comments."""
    rows = []
    numbers = []
    comments = []
    for number, row in enumerate(all_lines, 1):
        if not row.lstrip()[:1].isdigit():  # which spares most rows the two patterns
            if mark := _COMMENT.match(row):
                comments.append(_Line(number, row[mark.end() :].strip()))
                continue
            if _EMPTY.fullmatch(row):
                continue
        if '"' in row and _OPEN_QUOTE.fullmatch(row):
            raise FitkitError(
                f"{path}, line {number}: a quote is not closed. Keep each cell on one line."
            )
        rows.append(_END_COMMENT.sub(r"\1", row) if "#" in row else row)
        numbers.append(number)
    if not rows:
        raise FitkitError(f"{path} has no rows: it is empty, or all comments. Check the file.")
    return rows, numbers, comments


def _names_in_header(
    above: list[str], first_row: str, separator: str | None, body: list[list[str]]
) -> tuple[str, ...]:
    """The columns' names, if the lines above the rows give them."""
    if not above:
        return ()
    header = split(above[-1], separator)
    if is_pandas_header(header, body):
        return tuple(header)
    if names := find_names(above, separator, body):
        return names
    # A header that does not fit its rows still sets their width, unless it reads as prose.
    is_prose = ", " in above[-1] and ", " not in first_row
    if separator and len(non_empty(header)) > 1 and not is_prose:
        return tuple(header)
    return ()


def _names_over_labels(header: list[str], body: list[list[str]]) -> tuple[str, ...]:
    """A matrix's header, with an empty name for the column of labels if it has no cell there."""
    return ("", *header) if len(header) < max(map(len, body)) else tuple(header)


def _first_empty_line(lines: list[int], comments: set[int]) -> int | None:
    """The first gap between rows, unless it holds a comment or every row is followed by one."""
    if lines[-1] - lines[0] < len(lines):
        return None
    if len(lines) > 3 and lines == list(range(lines[0], lines[-1] + 1, 2)):
        return None
    for above, below in pairwise(lines):
        if below > above + 1 and comments.isdisjoint(range(above + 1, below)):
            return above + 1
    return None
