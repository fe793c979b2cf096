"""`fitkit export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fitkit.cli.options import CheckedCard, Json, Levels, Overwrite, print_files


def command(
    result: Annotated[Path, Argument(metavar="RESULT", help="A saved scan.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="By default RESULT-hepdata.tar.gz.")
    ] = None,
    cl: Levels = None,
    card: CheckedCard = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a saved scan as a submission to HEPData."""
    from fitkit.cli.reports import load_checked
    from fitkit.store.hepdata import export_hepdata

    scan = load_checked(result, card)
    path = out or result.with_name(f"{result.stem}-hepdata.tar.gz")
    export_hepdata(scan, path, cl=cl or None, overwrite=overwrite)
    print_files([path], as_json=as_json)
