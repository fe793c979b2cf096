"""`fitkit fit`."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fitkit.cli.options import (
    CardFile,
    Json,
    Overwrite,
    assignments,
    exit_if_untrusted,
    print_json,
)
from fitkit.cli.workspaces import WorkspaceOptions, open_card, takes_workspace
from fitkit.errors import FitkitError, FitkitWarning
from fitkit.progress import task

if TYPE_CHECKING:
    from fitkit.likelihood.fits.fit import FitResult

FIGURES = ("spectra", "pulls", "correlation")


@takes_workspace
def command(
    card: CardFile,
    fix: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Hold a parameter or nuisance; may be repeated."),
    ] = None,
    minos: Annotated[bool, Option(help="Find the MINOS errors.")] = True,
    plots: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the spectra, pulls and correlations there.")
    ] = None,
    log: Annotated[bool, Option("--log", help="Give the spectra a log axis.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    options: WorkspaceOptions,
) -> None:
    """Find the best fit of an analysis card or a workspace."""
    fixed = assignments(fix, "--fix")
    if log and plots is None:
        raise FitkitError("--log is for the figure of the spectra. Add --plots DIR.")
    with task("Fitting"):
        from fitkit.store.plain import plain

        analysis = open_card(card, options)
        paths = {}
        if plots is not None:
            from fitkit.cli.figures import destinations

            for name in FIGURES:
                paths[name] = destinations(plots, f"{analysis.stem}-{name}", overwrite)
        fit = analysis.fit(fixed=fixed, minos=minos)
        files = _draw(fit, paths, overwrite, log=log) if paths else []
    if as_json:
        print_json(plain(fit) | {"files": files})
    else:
        print(fit, *files, sep="\n")
    problems = [
        f"The fit stopped where the grid of {name!r} ends, so the minimum may lie beyond. Widen "
        "the grid, or declare that end in `limits`."
        for name in fit.at_open_end
    ]
    if not fit.valid:
        problems.append("The fit did not converge. Check the model.")
    exit_if_untrusted(problems)


def _draw(
    fit: "FitResult", paths: dict[str, list[Path]], overwrite: bool, *, log: bool
) -> list[Path]:
    """Write those of the `FIGURES` that this fit has, and return their files."""
    from fitkit.cli.figures import write
    from fitkit.plots import plot_correlation, plot_pulls, plot_spectra

    files = []
    plots: list[Callable[[FitResult], Any]] = [
        partial(plot_spectra, log=log),
        plot_pulls,
        plot_correlation,
    ]
    for name, plot in zip(FIGURES, plots, strict=True):
        try:
            drawn = plot(fit)
        except FitkitError as error:
            warnings.warn(f"There is no figure of the {name}. {error}", FitkitWarning, stacklevel=2)
        else:
            files += write(drawn, paths[name], overwrite)
    return files
