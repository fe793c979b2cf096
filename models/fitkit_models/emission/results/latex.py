"""A result's JSON content as LaTeX tables, which need no package. Users' text stays text."""

import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from fitkit_models.emission.results.entries import POINT_SOURCE, Entries, key
from fitkit_models.emission.results.text import is_partly_seen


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
HEADINGS = {
    "fluence": ("Fluence", FLUENCE_UNIT),
    "e_iso": (r"$E_\mathrm{iso}$", "[erg]"),
    "fluence_in_view": ("Fluence if in view", FLUENCE_UNIT),
    "e_iso_in_view": (r"$E_\mathrm{iso}$ if in view", "[erg]"),
}


def catalogue(content: Entries) -> str:
    """A row for each event, and then the stack and the p-value after trials."""
    events = content["events"]
    quantities = list(HEADINGS) if any(map(is_partly_seen, events)) else ["fluence", "e_iso"]
    columns = {
        "name": ("Event", ""),
        "distance": ("Distance", "[Mpc]"),
        "seen": ("In view", r"[\%]"),
        "p": ("$p$", ""),
        **{quantity: HEADINGS[quantity] for quantity in quantities},
        "range": ("Point source", FLUENCE_UNIT),
    }
    rows = [
        {
            "name": _text(event["name"]),
            "distance": _distance(event),
            "seen": _in_view(event),
            "p": _p_value(event),
            **{quantity: _limit(event, quantity, content) for quantity in quantities},
            "range": _range(*event[POINT_SOURCE]),
        }
        for event in events
    ]
    summary = []
    if len(events) > 1:
        combined = content["combined"]
        if combined["p_value"] is not None:
            limit = _limit(combined, "e_iso", content)
            summary.append({"name": "Combined", "p": _p_value(combined), "e_iso": limit})
        summary.append({"name": "After trials", "p": _p_value(content["catalogue"])})
    blocks = [[[row.get(name, "") for name in columns] for row in part] for part in (rows, summary)]
    return _tabular(list(columns.values()), blocks, content)


def differential(content: Entries) -> str:
    """A row for each decade of each event."""
    headings = [("Event", ""), ("Energy", "[GeV]"), ("In view", r"[\%]")]
    headings += [HEADINGS["fluence"], HEADINGS["fluence_in_view"]]
    blocks = [
        [
            [
                _text(event["name"]),
                f"${_energy(decade['e_min_gev'])}$ to ${_energy(decade['e_max_gev'])}$",
                _in_view(decade),
                _limit(decade, "fluence", content),
                _limit(decade, "fluence_in_view", content),
            ]
            for decade in event["differential"]
        ]
        for event in content["events"]
    ]
    return _tabular(headings, blocks, content)


def _tabular(
    headings: Sequence[tuple[str, str]], blocks: list[list[list[str]]], content: Entries
) -> str:
    """The conventions as comments, and then blocks of rows between rules."""
    lines = [f"% Made by fitkit {_one_line(content['version'])}."]
    lines += [f"% {_one_line(f'{name}: {text}')}" for name, text in content["conventions"].items()]
    lines += [r"\begin{tabular}{l" + "r" * (len(headings) - 1) + "}"]
    titles = [title for title, _ in headings]
    units = [unit for _, unit in headings]
    for block in filter(None, [[titles, units], *blocks]):
        lines.append(r"\hline\noalign{\smallskip}")  # or an exponent would touch the rule
        lines += [" & ".join(row) + r" \\" for row in block]
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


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


def _limit(entries: Entries, quantity: str, content: Entries) -> str:
    upper = entries[key(quantity)]
    if upper is None:
        return ABSENT
    if content["interval"] == "upper":
        return f"$<{math_number(upper)}$"
    intervals = entries[key(quantity, "intervals")]
    return "$" + r"\cup".join(f"[{math_number(a)}, {math_number(b)}]" for a, b in intervals) + "$"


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
