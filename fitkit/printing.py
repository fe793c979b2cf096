"""Tables for a terminal and for a notebook. Whatever is in a cell stays text."""

import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from html import escape
from io import StringIO
from typing import NamedTuple

WIDTH = 100  # of a terminal table; longer cells wrap
MAX_WHOLE_WORD = 30  # letters; a table grows past its width before it splits a shorter word

# Numbers outside this range are shown with an exponent.
MIN_FIXED_POINT = 1e-4
MAX_FIXED_POINT = 1e7
MAX_DECIMALS = 16  # all that a double has
MAX_DECIMALS_OF_ZERO = 6


class Table(NamedTuple):
    """Rows under a header, which may be empty. Cells are shown with `str`."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]


Part = str | Table  # a line of text, or a table


def as_text(parts: Iterable[Part]) -> str:
    """Plain text with aligned columns. Tables without rows are left out."""
    blocks = (_text_table(part) if isinstance(part, Table) else _printable(part) for part in parts)
    return "\n\n".join(filter(None, blocks))


def as_html(parts: Iterable[Part]) -> str:
    """The same as HTML."""
    blocks = (_html_table(part) if isinstance(part, Table) else _tag("p", part) for part in parts)
    # The classes stop notebooks from reading dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


def rounded(value: float, error: float, *, signed: bool = False) -> str:
    """A value to the decimal place of the second digit of its error, or else to six digits."""
    sign = "+" if signed else ""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return f"{value:{sign}z.6g}"
    last_place = Decimal(f"{error:.1e}").adjusted() - 1  # as a power of ten
    value = round(float(value), -last_place)
    if value and not MIN_FIXED_POINT <= abs(value) < MAX_FIXED_POINT:
        decimals = Decimal(str(value)).adjusted() - last_place
        return f"{value:{sign}.{min(decimals, MAX_DECIMALS)}e}"
    decimals = max(-last_place, 0)
    if not value and decimals > MAX_DECIMALS_OF_ZERO:
        decimals = 0
    return f"{value:{sign}z.{decimals}f}"


def _printable(cell: object) -> str:
    """Text with control characters spelled out, so that none can act on a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(cell))


def _text_table(table: Table) -> str:
    from rich import box, console, text
    from rich import table as layout

    if not table.rows:
        return ""
    # Rich's eight lines of a box, with nothing but a rule under the header.
    rule = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)
    grid = layout.Table(box=rule, show_header=bool(table.header), show_edge=False, pad_edge=False)
    for index, name in enumerate(table.header or [""] * len(table.rows[0])):
        cells = [name, *(cell for row in table.rows for cell in row[index : index + 1])]
        longest = max((len(word) for cell in cells for word in str(cell).split()), default=0)
        grid.add_column(
            text.Text(_printable(name)), overflow="fold", min_width=min(longest, MAX_WHOLE_WORD)
        )
    for row in table.rows:
        grid.add_row(*(text.Text(_printable(cell)) for cell in row))
    out = StringIO()
    console.Console(file=out, width=WIDTH, color_system=None, force_jupyter=False).print(
        grid, crop=False
    )
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())


def _html_table(table: Table) -> str:
    if not table.rows:
        return ""
    head = f"<thead>{_html_row('th', table.header)}</thead>" if table.header else ""
    body = "".join(_html_row("td", row) for row in table.rows)
    return f"<table>{head}<tbody>{body}</tbody></table>"


def _html_row(tag: str, cells: Sequence[object]) -> str:
    return f"<tr>{''.join(_tag(tag, cell) for cell in cells)}</tr>"


def _tag(tag: str, cell: object) -> str:
    return f'<{tag} style="text-align: left">{escape(_printable(cell))}</{tag}>'
