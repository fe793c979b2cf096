"""The reader of text tables: bare vectors and matrices, and tables with named columns."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from fitkit.arrays import Floats
from fitkit.errors import FitkitError, unknown_name
from fitkit.files.cells import split
from fitkit.files.layout import TextLayout, find_layout
from fitkit.files.paths import PathLike, existing_file, read_text, reading

Column = str | int

_UNIT = re.compile(r"\[([^]]*)\]|\s\(([^)]*)\)$")
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:[.,'\s]\d{3})+(?:[.,]\d+)?")
_INFINITY = re.compile(r"(?:\+|(?P<minus>[-−]))?(?:\.?inf(?:inity)?|∞)", re.IGNORECASE)
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)
_SPELLINGS = str.maketrans("−Dd", "-ee")  # typeset minus signs, and Fortran's exponents


def read_table(path: PathLike, *, decimal: str | None = None) -> "TextTable":
    """Read a text table.

    Cells are separated by commas, semicolons, tabs or spaces. Comments, titles and empty rows are
    passed over, and names come from a header row or from the last comment above the data.

    Parameters
    ----------
    path
        A UTF-8 file, which may end in .gz, .bz2 or .xz.
    decimal
        The decimal mark, "." or ",". Only needed where the file leaves it in doubt.

    Returns
    -------
    TextTable
        Whose columns are read by name or position.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     path = Path(folder, "run.csv")
    ...     _ = path.write_text("Far detector\\nE [GeV];Counts\\n0,5;12\\n1,5;7\\n")
    ...     table = read_table(path)
    >>> table.numbers("e"), table.unit("e")
    (array([0.5, 1.5]), 'GeV')
    """
    if decimal not in (None, ".", ","):
        raise FitkitError(f"decimal is {decimal!r}. Give '.' or ','.")
    file = existing_file(path)
    with reading(file, "a table"):
        return TextTable(file, find_layout(read_text(file), file, decimal), decimal)


@dataclass(frozen=True, eq=False)
class TextTable:
    """A text table. `len(table)` is its number of rows.

    Methods take one or more names for a column and use the first that the table has. Letter case,
    punctuation and units in brackets do not count, so "aeff" finds "A_Eff[cm^2]". An integer is a
    column's position, from 0. Cells are checked when they are asked for.
    """

    path: Path
    _layout: TextLayout = field(repr=False)
    _decimal: str | None = field(repr=False)

    def __len__(self) -> int:
        return len(self._layout.rows)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns' names as the file spells them; empty if it has none."""
        names = self._layout.names
        return tuple(names[i] for i in self._kept) if names else ()

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self._kept)

    @property
    def ends_with_bin(self) -> bool:
        """Whether the last row has the remark '# bin', which says that it is no total."""
        return self._layout.ends_with_bin

    @property
    def column_labels(self) -> tuple[str, ...]:
        """The header of a square matrix whose rows begin with the same labels; otherwise empty.

        :meta private:
        """
        return self._layout.column_labels

    def cells(self, row: int) -> list[str]:
        """One row's cells as the file has them, however many they are.

        :meta private:
        """
        with reading(self.path, "a table"):
            return split(self._layout.rows[row], self._layout.separator)

    def numbers_at(self, positions: list[list[int]]) -> Floats:
        """The finite numbers at some positions among each row's `cells`, end to end.

        :meta private:
        """
        chosen = [
            (row, position, self._rows[row][position])
            for row, wanted in enumerate(positions)
            for position in wanted
        ]
        integers = any(cell.isdecimal() for _, _, cell in chosen)
        values = []
        for row, position, cell in chosen:
            try:
                values.append(_number(cell, self._mark, integers))
            except ValueError as error:
                raise FitkitError(f"{self.place(row)}, cell {position + 1}: {error}") from None
        return np.array(values)

    def place(self, row: int) -> str:
        """Where a row stands, as in 'events.csv, line 7', for messages."""
        return f"{self.path}, line {self._layout.lines[row]}"

    def has(self, *names: Column) -> bool:
        """Whether there is such a column."""
        return self._find(names) is not None

    def index(self, *names: Column) -> int:
        """A column's position."""
        found = self._find(names)
        if found is not None:
            return found
        if self.names and isinstance(names[0], str):
            others = f" (or {', '.join(map(repr, names[1:]))})" if names[1:] else ""
            error = str(unknown_name("column", names[0], filter(None, self.names)))
            name = repr(names[0])
            raise FitkitError(f"{self.path}: {error.replace(name, name + others, 1)}")
        if isinstance(names[0], str) and (title := self._layout.title):
            raise FitkitError(
                f"{self.path}, line {title[0]}: {title[1].strip()[:80]!r} does not have one name "
                f"for each of the {self.width} columns, so there is no column {names[0]!r}."
            )
        alternative = "" if self.names else ", or add a header row with a name for each column"
        raise FitkitError(
            f"{self.path} has no column {names[0]!r}. Give a position from 0 to {self.width - 1}"
            f"{alternative}."
        )

    def column(self, text: str) -> int:
        """The position of a column that a user has typed as a name or as a position."""
        return self.index(text, int(text)) if text.isdecimal() else self.index(text)

    def name(self, *names: Column) -> str:
        """A column's name as the file spells it; empty if it has none."""
        index = self.index(*names)
        return self.names[index] if self.names else ""

    def unit(self, *names: Column) -> str | None:
        """The unit in a column's name: 'm^2' for 'Aeff [m^2]' or 'Aeff (m^2)'."""
        found = _UNIT.search(self.name(*names))
        if found is None:
            return None
        return (found[1] or found[2] or "").strip() or None

    def text(self, *names: Column) -> tuple[str, ...]:
        """A column as text, with '' for empty cells."""
        cells = self._column(self.index(*names))
        for row, cell in enumerate(cells):
            if "\ufffd" in cell:
                raise FitkitError(f"{self.place(row)}: {cell!r} is not UTF-8. Save it as UTF-8.")
        return tuple(cells)

    def numbers(self, *names: Column, empty: float | None = None) -> Floats:
        """A column of finite numbers. Empty cells are an error unless `empty` gives their value."""
        index = self.index(*names)
        self._check_gaps()
        if self._plain is not None and np.isfinite(self._plain[:, index]).all():
            return self._plain[:, index].copy()
        parse = self._parser(index)
        values = np.empty(len(self))
        for row, cell in enumerate(self._column(index)):
            try:
                values[row] = parse(cell) if cell or empty is None else empty
            except ValueError as error:
                name = self.name(index)
                column = f"column {name!r}" if name else f"cell {self._kept[index] + 1}"
                raise FitkitError(f"{self.place(row)}, {column}: {error}") from None
        return values

    def readable_numbers(self, *names: Column) -> Floats:
        """A column of numbers that may be infinite, with NaN for each cell that is no number."""
        index = self.index(*names)
        if self._plain is not None:
            return self._plain[:, index].copy()
        parse = self._parser(index)
        values = np.full(len(self), np.nan)
        for row, cell in enumerate(self._column(index)):
            if infinite := _INFINITY.fullmatch(cell):
                values[row] = -np.inf if infinite["minus"] else np.inf
            else:
                with suppress(ValueError):
                    values[row] = parse(cell)
        return values

    def matrix(self) -> Floats:
        """Every cell as a finite number, of shape (rows, columns)."""
        self._check_gaps()
        if self._plain is not None and np.isfinite(self._plain).all():
            return self._plain.copy()
        return np.column_stack([self.numbers(index) for index in range(self.width)])

    def vector(self) -> Floats:
        """The numbers of a table that is one row or one column."""
        if len(self) > 1 and self.width > 1:
            names = f" ({', '.join(self.names)})" if self.names else ""
            raise FitkitError(
                f"{self.path} has {len(self)} rows of {self.width} columns{names}, where one row "
                "or one column is needed. If its commas are decimal marks, write them as points."
            )
        return self.matrix().ravel()

    def _find(self, names: tuple[Column, ...]) -> int | None:
        for name in names:
            if not isinstance(name, str):
                if 0 <= name < self.width:
                    return name
                continue
            # A unit that is asked for must be the column's own.
            keys = (str, _letters) if _UNIT.search(name) else (str, _letters, bare_name)
            for key in keys:
                found = [i for i, text in enumerate(self.names) if text and key(text) == key(name)]
                if len(found) > 1:
                    alike = " and ".join(repr(self.names[i]) for i in found)
                    raise FitkitError(
                        f"{self.path}: {name!r} could be either of the columns {alike}. Rename one."
                    )
                if found:
                    return found[0]
        return None

    def _column(self, index: int) -> list[str]:
        position = self._kept[index]
        return [cells[position] for cells in self._cells]

    def _parser(self, index: int) -> Callable[[str], float]:
        """What turns a cell of this column into a finite number, or raises a ValueError."""
        neighbours = self._cells[0] if len(self) == 1 else self._column(index)
        integers = any(cell.isdecimal() for cell in neighbours)
        return partial(_number, mark=self._mark, among_integers=integers)

    def _check_gaps(self) -> None:
        """Refuse an empty line in a single column, as spreadsheets write an empty cell so."""
        if self._layout.empty_line is not None and self.width == 1:
            raise FitkitError(
                f"{self.path}, line {self._layout.empty_line} is empty, which in a single column "
                "may be a missing value. Give a number, or remove the line."
            )

    @cached_property
    def _plain(self) -> Floats | None:
        """The whole table, if it is nothing but numbers that can mean one thing only.

        NumPy then reads it, over ten times as fast as cell by cell. The rest need `_number`, since
        no library refuses a mark that may be for decimals or for thousands.
        """
        layout = self._layout
        rows = layout.rows
        mark = self._decimal or "."
        # Between semicolons, a mark may be for thousands, unless some number shows that it is not.
        if layout.separator == ";" and not self._decimal:
            mark = "." if any("." in row for row in rows) else ","
            shown = re.compile(rf"[{mark}](?!\d{{3}}\b)")
            if not any(map(shown.search, rows)):
                return None
        if mark == ",":
            if layout.separator != ";" or any("." in row for row in rows):
                return None
            rows = [row.replace(",", ".") for row in rows]
        self._check_commas()
        with suppress(ValueError):
            values = np.loadtxt(rows, delimiter=layout.separator, comments=None, ndmin=2)
            if len(layout.names) in (0, values.shape[1]) and all(map(str.isascii, layout.rows)):
                return values
        return None

    def _check_commas(self) -> None:
        """Refuse rows such as '12,5' unless the file shows that they are two numbers."""
        layout = self._layout
        if layout.separator != "," or len(layout.names) > 1 or self._decimal:
            return
        pairs = all(re.fullmatch(r"\s*-?\d+(,\d+)?\s*", row) for row in layout.rows)
        one_name = layout.title is not None and "," not in layout.title[1]
        if pairs and not one_name:
            pairs = len(self) > 1 and _may_be_decimals(layout.rows)
        for index, row in enumerate(layout.rows):
            if "," in row and '"' not in row and (pairs or _has_padded_cell(row)):
                raise FitkitError(
                    f"{self.place(index)}: in {row.strip()[:40]!r} a comma may separate columns, "
                    "decimals or thousands. Write numbers as 1234.5 and name every column, or "
                    "give decimal=',' for one column or decimal='.' for several."
                )

    @cached_property
    def _rows(self) -> list[list[str]]:
        """The cells of each row, none of which may be called a total."""
        with reading(self.path, "a table"):
            table = [split(row, self._layout.separator) for row in self._layout.rows]
        for row in (0, -1) if len(table) > 1 else ():
            label = next(filter(None, table[row]), "")
            if _TOTAL.fullmatch(label):
                raise FitkitError(
                    f"{self.place(row)}: {label!r} looks like a sum of the other rows. "
                    "Remove the row, or start it with #."
                )
        return table

    @cached_property
    def _cells(self) -> list[list[str]]:
        """The rows, once each is known to have the table's width."""
        layout = self._layout
        table = self._rows
        width = len(layout.names) or Counter(map(_filled_length, table)).most_common(1)[0][0]
        for row, cells in enumerate(table):
            short = len(cells) < width and not (layout.separator and layout.names)
            if any(cells[width:]) or short:
                raise FitkitError(
                    f"{self.place(row)}: {layout.rows[row].strip()[:80]!r} has {len(cells)} "
                    f"cell(s), where the table has {width}. Give every row one value a column, "
                    "write numbers as 1234.5, quote text, and start any remark with #."
                )
            cells.extend([""] * (width - len(cells)))
        return table

    @cached_property
    def _kept(self) -> list[int]:
        """The cells of a row that are columns: those with a name, or with a value in some row."""
        if self._plain is not None:
            return list(range(self._plain.shape[1]))
        table = self._cells
        names = self._layout.names
        width = len(names) or min(map(len, table))
        kept = [i for i in range(width) if (names and names[i]) or any(row[i] for row in table)]
        # Between values, a gap is a missing value unless a header shows that it is not.
        aligned = names or (self._layout.separator == "\t" and len(table) > 1)
        return kept if aligned or not kept else list(range(kept[0], kept[-1] + 1))

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark, '' if points or commas may both be, and None if nothing shows it."""
        if self._decimal:
            return self._decimal
        shown = {
            mark
            for cells in self._rows
            for cell in cells
            for mark in ".,"
            if mark in cell and _NUMBER.fullmatch(cell) and not _THOUSANDS.fullmatch(cell)
        }
        if shown:
            return min(shown, key=".,".index)
        return "" if self._layout.separator == ";" else None


def _may_be_decimals(rows: list[str]) -> bool:
    """Whether what follows the commas has one length, or else no zeros at its end."""
    tails = [row.partition(",")[2].strip() for row in rows]
    if not all(tails) or any(map(_has_padded_cell, rows)):
        return False  # other checks refuse these, at the row that shows it
    one_length = len(set(map(len, tails))) == 1
    return one_length or not any(len(tail) > 1 and tail.endswith("0") for tail in tails)


def _has_padded_cell(row: str) -> bool:
    """Whether a whole number is followed by one such as 05. The first search is the quick one."""
    return bool(re.search(r",0\d", row) and re.search(r"(?<![.\d])\d+,0\d", row))


def _filled_length(cells: list[str]) -> int:
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1]), 0)


def _number(cell: str, mark: str | None, among_integers: bool) -> float:
    if not cell:
        raise ValueError("the cell is empty. Give a number.")
    text = cell if cell.isascii() and "d" not in cell.lower() else cell.translate(_SPELLINGS)
    cell_mark = "," if "," in text else "." if "." in text else mark
    # Semicolons come from places where 980 may be followed by 1.250.
    doubt = cell_mark != mark and (
        cell_mark == "," or mark == "," or (mark == "" and among_integers)
    )
    if _NUMBER.fullmatch(text) and not doubt:
        value = float(text.replace(",", "."))
        if abs(value) < np.inf:
            return value
    elif _THOUSANDS.fullmatch(text):
        raise ValueError(
            f"{cell!r} may have a thousands separator. Write numbers as 1234.5, or give "
            "decimal=',' or decimal='.' if this is a decimal mark."
        )
    elif _NUMBER.fullmatch(text):
        raise ValueError(f"{cell!r} does not have the table's decimal mark. Use points throughout.")
    elif _NUMBER.fullmatch(text.removesuffix("%").strip()):
        raise ValueError(f"{cell!r} is a percentage. Write it as a number: 0.15 for 15%.")
    raise ValueError(
        f"{cell!r} is not a finite number. Correct it, or put # before a row of units or remarks."
    )


def _letters(name: str) -> str:
    return re.sub(r"[\s_.()\[\]^/*]|-(?=[^\W\d])", "", name.casefold())


def bare_name(name: str) -> str:
    """A column's name without its unit, punctuation and letter case."""
    return _letters(_UNIT.sub("", name))
