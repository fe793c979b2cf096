"""The `fitkit` command. Other packages add to it through entry points."""

import atexit
import gc
import sys
import warnings
from importlib import import_module
from importlib.metadata import entry_points
from io import TextIOWrapper
from typing import Annotated, Any

import typer

from fitkit import __version__
from fitkit.errors import FitkitError, FitkitWarning

# Each is the `command` of its module.
COMMANDS = ("fit", "scan", "merge", "study", "cls", "plot", "show", "export")
# Objects made between two collections. At Python's 700, those over all that Numba and Matplotlib
# load or compile take a twentieth of a command's time.
COLLECTION_INTERVAL = 10_000


def _group(text: str, entry_point_group: str, *built_in: str) -> typer.Typer:
    """A group of commands: some of fitkit's, and those that installed packages add."""
    group = typer.Typer(
        help=text, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for name in built_in:
        group.command(name)(import_module(f"fitkit.cli.{name}").command)
    for entry in entry_points(group=entry_point_group):
        group.command(entry.name)(entry.load())
    return group


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"fitkit {__version__}")
        raise typer.Exit


def _top_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declares the options that come before a command."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake prints one message and exits with status 1."""
    gc.set_threshold(COLLECTION_INTERVAL)
    atexit.register(gc.freeze)  # a last collection, over all that Numba loads, would take 0.3 s
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):  # a pipe on Windows has no Greek letters
            stream.reconfigure(errors="backslashreplace")
    text = "Binned likelihood fits and Feldman-Cousins scans."
    app = _group(text, "fitkit.commands", *COMMANDS)
    app.callback()(_top_options)
    app.add_typer(_group("Run a worked example.", "fitkit.examples"), name="example")
    top: Any = typer.main.get_command(app)
    top.rich_markup_mode = None  # Rich would take as long to load as all the rest of --help
    shown = set()

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"fitkit: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", FitkitWarning)
        warnings.showwarning = show_warning
        try:
            top(arguments, prog_name="fitkit")
        except FitkitError as error:
            print(f"fitkit: {error}", file=sys.stderr)
            sys.exit(1)
