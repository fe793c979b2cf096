"""Arguments that several commands take, and how they end."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from fitkit.errors import FitkitError

UNTRUSTED = 3  # the exit status of a run that finished, with an answer that cannot be relied on
LEFT_OUT = ("minuit", "data")  # fields of results that are objects, whose numbers others have

CardFile = Annotated[Path, Argument(metavar="CARD", help="An analysis card, in TOML.")]
CheckedCard = Annotated[
    Path | None,
    Option(
        "--card", metavar="CARD", help="Refuse a result that came from other inputs than these."
    ),
]
Levels = Annotated[
    list[float] | None, Option("--cl", metavar="CL", help="A confidence level; may be repeated.")
]
Seed = Annotated[int | None, Option(metavar="N", help="The toys' seed.")]
Workers = Annotated[int | None, Option(metavar="N", help="Threads; by default one a core.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a file that exists.")]


def assignments(texts: Iterable[str] | None, option: str) -> dict[str, float]:
    """Values by name, from 'name=value' texts."""
    values = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        try:
            values[name.strip()] = float(value if name else "")
        except ValueError:
            raise FitkitError(f"{option} is {text!r}. Give NAME=NUMBER, as in mass=0.5.") from None
    return values


def plain(item: Any) -> Any:
    """Results and arrays as dicts and lists, with None for a number that is not finite."""
    if isinstance(item, float):
        return item if math.isfinite(item) else None
    if hasattr(item, "tolist"):
        return plain(item.tolist())
    if is_dataclass(item):
        item = {f.name: getattr(item, f.name) for f in fields(item) if f.name not in LEFT_OUT}
    if isinstance(item, Mapping):
        return {key: plain(value) for key, value in item.items()}
    return list(map(plain, item)) if isinstance(item, list | tuple) else item


def print_json(content: Any) -> None:
    """Print one line of strict JSON."""
    print(json.dumps(plain(content), default=str))


def print_files(paths: Iterable[Path], *, as_json: bool) -> None:
    """Say what was written."""
    files = list(paths)
    if as_json:
        print_json({"files": files})
    else:
        print(*files, sep="\n")


def exit_if_untrusted(problems: Iterable[str]) -> None:
    """Give the reasons why an answer cannot be relied on, if there are any, and exit."""
    listed = list(problems)
    for problem in listed:
        print(f"fitkit: {problem}", file=sys.stderr)
    if listed:
        raise Exit(UNTRUSTED)
