"""A result's JSON content as LaTeX tables, which need no package. Users' text stays text."""

import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from fitkit_models.emission.results.entries import POINT_SOURCE, Entries, key
from fitkit_models.emission.results.text import has_stack, is_partly_seen


def _greek_command(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")  # Unicode's spelling
    return rf"$\{name.capitalize() if letter.isupper() else name.lower()}$"


ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # pdfLaTeX stops at a Greek letter. It has commands for those that look like no Latin one.
    | {letter: _greek_command(letter) for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"}
    | dict(zip("οΑΒΕΖΗΙΚΜΝΟΡΤΧ", "oABEZHIKMNOPTX", strict=True))
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        # After "!" or "?", a backquote would turn it upside down.
        "`": "{}`",
        # At the start of a row, these would be read as part of the line break before it.
        "[": "{[}",
        "*": "{*}",
    }
)
ABSENT = "--"
FLUENCE_UNIT = r"[GeV\,cm$^{-2}$]"
HEADINGS = {"fluence": ("Fluence", FLUENCE_UNIT), "e_iso": (r"$E_\mathrm{iso}$", "[erg]")}
EVENT = ("Event", "")
IN_VIEW = ("In view", r"[\%]")

Heading = tuple[str, str]  # a title and its unit
Rows = list[list[str]]


def catalogue(content: Entries) -> str:
    """Three parts, each narrow enough for a page: the searches, the fluences and the energies."""
    return _file([_searches(content), _fluences(content), _energies(content)], content)


def differential(content: Entries) -> str:
    """A row for each decade of each event."""
    blocks = []
    for event in content["events"]:
        rows = [[_text(event["name"])]]
        for decade in event["differential"]:
            energies = f"${_energy(decade['e_min_gev'])}$ to ${_energy(decade['e_max_gev'])}$"
            rows += _limit_rows(energies, decade, "fluence", content, _in_view(decade))
        blocks.append(rows)
    headings = [("Event,", "energy [GeV]"), *_limit_headings("fluence"), IN_VIEW]
    return _file([_tabular(headings, blocks)], content)


def _searches(content: Entries) -> str:
    events = content["events"]
    headings = [
        EVENT,
        ("Distance", "[Mpc]"),
        IN_VIEW,
        ("Seen", ""),
        ("Background", ""),
        ("$p$", ""),
    ]
    rows = [
        [_text(each["name"]), _distance(each), _in_view(each), *_found(each), _p_value(each)]
        for each in events
    ]
    blank = [""] * (len(headings) - 2)
    summary = []
    if has_stack(content):
        summary.append(["Combined", *blank, _p_value(content["combined"])])
    if len(events) > 1:
        summary.append(["After trials", *blank, _p_value(content["catalogue"])])
    return _tabular(headings, [rows, summary])


def _fluences(content: Entries) -> str:
    rows = []
    for event in content["events"]:
        point_source = _range(*event[POINT_SOURCE])
        rows += _limit_rows(_text(event["name"]), event, "fluence", content, point_source)
    return _tabular([EVENT, *_limit_headings("fluence"), ("Point source", FLUENCE_UNIT)], [rows])


def _energies(content: Entries) -> str:
    rows = []
    for event in content["events"]:
        rows += _limit_rows(_text(event["name"]), event, "e_iso", content)
    stack = []
    if has_stack(content):
        stack = _limit_rows("Combined", content["combined"], "e_iso", content)
    return _tabular([EVENT, *_limit_headings("e_iso")], [rows, stack])


def _limit_headings(quantity: str) -> list[Heading]:
    title, unit = HEADINGS[quantity]
    return [(title, unit), ("Expected", unit)]


def _limit_rows(name: str, entries: Entries, quantity: str, content: Entries, *more: str) -> Rows:
    """A limit beside the expected one and any `more` cells, and then the limit if in view."""
    rows = _set_rows(name, entries, quantity, content)
    if "blind_fraction" in entries and is_partly_seen(entries):
        in_view = f"{quantity}_in_view"
        if entries[key(quantity)] is None and entries[key(quantity, "expected_limit")] is None:
            rows = _set_rows(f"{name} if in view", entries, in_view, content)
        else:
            rows += _set_rows(r"\quad if in view", entries, in_view, content)
    rows[0] += more
    return rows


def _set_rows(name: str, entries: Entries, quantity: str, content: Entries) -> Rows:
    """A row for each piece of a confidence set, and one for any Monte Carlo error of its top."""
    first, *others = _pieces(entries, quantity, content)
    expected = entries[key(quantity, "expected_limit")]
    rows = [[name, first, ABSENT if expected is None else f"${math_number(expected)}$"]]
    rows += [["", rf"$\cup$ {piece}"] for piece in others]
    if error := entries[key(quantity, "limit_error")]:
        rows.append([r"\quad Monte Carlo error", rf"$\pm{math_number(error, 2)}$"])
    return rows


def _tabular(headings: Sequence[Heading], blocks: list[Rows]) -> str:
    """Blocks of rows between rules. A short row ends in empty cells."""
    lines = [r"\begin{tabular}{@{}l" + r"@{\hspace{0.8em}}r" * (len(headings) - 1) + "@{}}"]
    titles = [title for title, _ in headings]
    units = [unit for _, unit in headings]
    for block in filter(None, [[titles, units], *blocks]):
        lines.append(r"\hline\noalign{\smallskip}")  # or an exponent would touch the rule
        lines += [" & ".join(row + [""] * (len(headings) - len(row))) + r" \\" for row in block]
    return "\n".join([*lines, r"\hline", r"\end{tabular}"])


def _file(parts: Sequence[str], content: Entries) -> str:
    """The conventions as comments, and then the parts, one above the other."""
    lines = [f"% Made by fitkit {_one_line(content['version'])}."]
    lines += [f"% {_one_line(f'{name}: {text}')}" for name, text in content["conventions"].items()]
    stacked = "\n\\par\\bigskip\n".join(rf"\noindent{part}" for part in parts)
    return "\n".join([*lines, stacked, ""])


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _text(text: str) -> str:
    # An accent that is stored apart from its letter, as in macOS's file names, would stop pdfLaTeX.
    return unicodedata.normalize("NFC", _one_line(text)).translate(ESCAPES)


def math_number(value: float, digits: int = 3) -> str:
    """A number to so many digits, for use in a LaTeX formula."""
    rounded = Decimal(f"{value:.{digits - 1}e}")
    power = rounded.adjusted()
    if not value or -3 <= power <= 4:
        return f"{rounded:f}" if value else "0"
    return rf"{rounded.scaleb(-power)}\times10^{{{power}}}"


def _energy(gev: float) -> str:
    return math_number(gev, 2).replace(r"1.0\times", "")


def _pieces(entries: Entries, quantity: str, content: Entries) -> list[str]:
    upper = entries[key(quantity)]
    if upper is None:
        return [ABSENT]
    if content["interval"] == "upper":
        return [f"$<{math_number(upper)}$"]
    intervals = entries[key(quantity, "intervals")]
    return [f"$[{math_number(low)}, {math_number(high)}]$" for low, high in intervals]


def _found(event: Entries) -> tuple[str, str]:
    """The count and its background, or else the TS."""
    if event["seen"] is None:
        return f"TS ${math_number(event['ts'])}$", ABSENT
    background = event["expected_background"]
    error = background * event["background_error"]
    error_text = rf"\pm{math_number(error, 2)}" if error else ""
    digits = max(3, len(f"{background:.0f}"))  # a large background matters to the last count
    return str(event["seen"]), f"${math_number(background, digits)}{error_text}$"


def _p_value(entries: Entries) -> str:
    value = math_number(entries["p_value"], 2)
    return f"$<{value}$" if entries["p_value_is_bound"] else f"${value}$"


def _distance(event: Entries) -> str:
    if event["distance_mpc"] is None:
        return ABSENT
    if not event["distance_std_mpc"]:
        return f"${math_number(event['distance_mpc'])}$"
    return rf"${math_number(event['distance_mpc'])}\pm{math_number(event['distance_std_mpc'], 2)}$"


def _in_view(entries: Entries) -> str:
    return f"{100 * (1 - entries['blind_fraction']):.1f}"


def _range(best: float | None, worst: float | None) -> str:
    if best is None:
        return ABSENT
    return f"${math_number(best, 2)}$ to " + (
        "unseen" if worst is None else f"${math_number(worst, 2)}$"
    )
