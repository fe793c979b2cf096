"""The cells of a text table: what separates them, and which of them are values."""

import csv
import re
from collections import Counter

# Titles and headers stand within this many lines of the top, comments aside.
HEAD = 100
SHEET_ERROR = r"#(?:N/A|(?:DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)"
NUMBER = r"[-+−]?[.,]?\d[\d.,]*(?:[eEdD][-+−]?\d+)?"
_SEVERAL_NUMBERS = re.compile(rf"{NUMBER}(?:(?:[ \t;|]+|\s+:\s+){NUMBER})+")
# A number, a mistyped or missing one, or a time: whatever cannot be a column's name.
VALUE = re.compile(
    rf"[-+−<>~(\[]*[.,]?\d(?!.*[^\W\d_]{{2}}).*|[-+]?(?:nan|inf|infinity)|n/?a|null|none|[-?]"
    rf"|{SHEET_ERROR}",
    re.IGNORECASE,
)
_SPACED_CELL = re.compile(r'"([^"]*)"|([^ \t]+)')


def split(row: str, separator: str | None) -> list[str]:
    """The cells of one row."""
    if separator is None:
        # shlex.split takes 8 times as long, and csv has no delimiter for any white space.
        cells = (quoted or bare for quoted, bare in _SPACED_CELL.findall(row))
        return [cell for cell in cells if cell not in (",", ":", "|")]
    if '"' not in row:  # csv refuses a cell over 128 kB, which a long row is to a wrong separator
        return [cell.strip() for cell in row.split(separator)]
    reader = csv.reader([row], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def count_values(cells: list[str]) -> int:
    """How many of the cells cannot be names."""
    return sum(bool(VALUE.fullmatch(cell)) for cell in cells)


def non_empty(cells: list[str]) -> list[str]:
    """The cells that hold anything."""
    return [cell for cell in cells if cell]


def filled_positions(cells: list[str]) -> list[int]:
    """Where the cells that hold anything are."""
    return [position for position, cell in enumerate(cells) if cell]


def label_key(label: str) -> tuple[float, ...] | str:
    """What a label is compared by: its value if it is a number, so that '1' matches '1.0'."""
    if re.fullmatch(r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?", label):
        return (float(label.replace(",", ".")),)
    return label


def find_separator(rows: list[str], decimal: str | None) -> str | None:
    """The separator that splits the most rows alike, and leaves no numbers side by side.

    csv.Sniffer is wrong for 4 of the 23 ordinary layouts in tests/files/test_tables.py.
    """
    best = None
    best_score = 0
    for separator in ";\t|" if decimal == "," else ";\t,|":
        table = [split(row, separator) for row in rows]
        data = [cells for cells in table if count_values(non_empty(cells)[:1])] or table[-1:]
        if all(len(cells) == 1 for cells in data):
            continue
        inner = [cell for cells in data for cell in cells[:-1]]
        if separator == "\t" and any(cell.endswith(",") for cell in inner):
            continue
        several = any(_SEVERAL_NUMBERS.fullmatch(cell) for cells in data for cell in cells[:HEAD])
        # '1 234' between semicolons or tabs may be one number, which is refused later.
        if several and separator in ",|":
            continue
        widths = Counter(len(cells) for cells in table if len(cells) > 1)
        score = widths.total() + max(widths.values())
        if score > best_score:
            best = separator
            best_score = score
    return best


def tabs_only_align(rows: list[str]) -> bool:
    """Whether tabs stand for any white space, so that two in a row enclose no empty cell."""
    words = [row.split() for row in rows[:HEAD]]
    if len({len(cells) for cells in words}) > 1:
        return False
    cells = [cell for row in rows[:HEAD] for cell in split(row, "\t")]
    spaced = [cell for cell in cells if " " in cell]
    if spaced:
        thousands = re.compile(r"[-+]?[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d*)?")
        several = all(map(_SEVERAL_NUMBERS.fullmatch, spaced))
        return several and not all(map(thousands.fullmatch, spaced))
    return len({row.count("\t") for row in rows}) > 1 and all(map(count_values, words))
