"""Arguments that several commands take, and how they end."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from fitkit.errors import FitkitError

UNTRUSTED = 3  # the exit status of a run that finished, with an answer that cannot be relied on

CardFile = Annotated[
    Path, Argument(metavar="CARD", help="An analysis card in TOML, or a workspace in JSON.")
]
CheckedCard = Annotated[
    Path | None,
    Option(
        "--card", metavar="CARD", help="Refuse a result that came from other inputs than these."
    ),
]
Levels = Annotated[
    list[float] | None, Option("--cl", metavar="CL", help="A confidence level; may be repeated.")
]
LogAxes = Annotated[
    list[str] | None, Option("--log", metavar="NAME", help="A parameter that gets a log axis.")
]
Out = Annotated[Path | None, Option(metavar="FILE", help="The result; by default CARD-scan.root.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Fit toys on the Dask cluster at tcp://HOST:PORT.")
]
CheckpointFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="Where fitted toys are kept; by default CARD-scan.ckpt."),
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
        mistake = FitkitError(f"{option} is {text!r}. Give NAME=NUMBER, as in mass=0.5.")
        if not name:
            raise mistake
        try:
            values[name.strip()] = float(value)
        except ValueError:
            raise mistake from None
    return values


def print_json(content: Any) -> None:
    """Print one line of strict JSON."""
    from fitkit.store.plain import plain  # which loads NumPy, as --help must not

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
