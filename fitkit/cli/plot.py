"""`fitkit plot`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fitkit.cli.options import (
    CheckedCard,
    Json,
    Levels,
    LogAxes,
    Overwrite,
    assignments,
    print_files,
)
from fitkit.cli.workspaces import WorkspaceOptions, takes_workspace
from fitkit.errors import FitkitError

if TYPE_CHECKING:
    from fitkit.scan.distribution import Distribution
    from fitkit.scan.result import ScanResult


class Kind(StrEnum):
    """What `--kind` can draw."""

    CONTOURS = "contours"
    WILKS = "wilks"
    CRITICAL = "critical"
    PROFILE = "profile"
    TOYS = "toys"


# The options that only some kinds of plot take.
KINDS_FOR_OPTION = {
    "--overlay": (Kind.CONTOURS, Kind.WILKS),
    "--dof": (Kind.WILKS, Kind.PROFILE, Kind.TOYS),
    "--log": (Kind.CONTOURS, Kind.WILKS, Kind.CRITICAL, Kind.PROFILE),
}


@takes_workspace
def command(
    results: Annotated[
        list[Path], Argument(metavar="RESULT...", help="Saved scans, to be drawn over each other.")
    ],
    kind: Annotated[
        Kind | None, Option(help="By default contours, or the profile of one parameter.")
    ] = None,
    cl: Levels = None,
    at: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="The node of a slice, or of the toys.")
    ] = None,
    dof: Annotated[
        int | None, Option(min=1, help="Compare with a χ² of this many degrees of freedom.")
    ] = None,
    log: LogAxes = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="A name in the legend: for each result, then each overlay."),
    ] = None,
    overlay: Annotated[
        list[str] | None, Option(metavar="GRAPH", help="A published curve, such as FILE:TGraph.")
    ] = None,
    out: Annotated[
        list[Path] | None, Option(metavar="FILE", help="By default RESULT-KIND.png and .pdf.")
    ] = None,
    card: CheckedCard = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    options: WorkspaceOptions,
) -> None:
    """Draw saved scans."""
    from fitkit import plots
    from fitkit.cli import figures
    from fitkit.cli.reports import load_checked
    from fitkit.plots.frames import name_slice
    from fitkit.plots.saving import figure_paths
    from fitkit.store.views import spanned

    place = assignments(at, "--at")
    scans = [load_checked(path, card, options) for path in results]
    scanned = scans[0].parameters
    if kind != Kind.TOYS:
        scans = [plots.sliced(scan, place) for scan in scans]
    if kind is None:
        kind = Kind.PROFILE if len(spanned(scans[0].parameters)) < 2 else Kind.CONTOURS
    _require_suited(kind, len(scans), cl or [], {"--overlay": overlay, "--dof": dof, "--log": log})
    if out:
        paths = figure_paths(out, overwrite=overwrite)
    else:
        paths = figures.destinations(results[0].parent, f"{results[0].stem}-{kind}", overwrite)

    names = _legend(results, overlay or [], label or [])
    given = {"cl": cl, "log": log, "dof": dof}
    keywords: dict[str, Any] = {name: value for name, value in given.items() if value}
    if overlay:
        keywords["graphs"] = dict(zip(names[len(scans) :], overlay, strict=True))
    if kind == Kind.TOYS:
        ax = plots.plot_distribution(_toys(scans[0], place), **keywords)
    elif kind == Kind.WILKS:
        ax = plots.plot_fixed_threshold(scans[0], **keywords)
    elif kind == Kind.CRITICAL:
        ax = plots.plot_critical_surface(scans[0], cl=cl[0] if cl else None, log=log or ())
    else:
        plot = plots.plot_contours if kind == Kind.CONTOURS else plots.plot_profile
        ax = plot(dict(zip(names, scans, strict=False)), **keywords)
    if kind != Kind.TOYS:
        name_slice(ax, place, scanned)
    print_files(figures.write(ax, paths, overwrite), as_json=as_json)


def _require_suited(kind: Kind, results: int, cl: list[float], options: dict[str, Any]) -> None:
    """Refuse what this kind of plot would pass over."""
    for option, given in options.items():
        kinds = KINDS_FOR_OPTION[option]
        if given and kind not in kinds:
            raise FitkitError(
                f"{option} is for --kind {', '.join(kinds)}, and this plot is {kind}. "
                "Leave it out, or change the kind."
            )
    if results > 1 and kind not in (Kind.CONTOURS, Kind.PROFILE):
        raise FitkitError(f"--kind {kind} draws one result, and there are {results}. Give one.")
    if kind == Kind.CRITICAL and len(cl) > 1:
        raise FitkitError(f"A critical surface has one confidence level, not {cl}. Give one --cl.")


def _toys(scan: "ScanResult", place: dict[str, float]) -> "Distribution":
    if len(place) < len(scan.parameters):
        example = " ".join(f"--at {p.name}={p.nodes[0]:g}" for p in scan.parameters)
        raise FitkitError(f"--kind toys draws one node. Give all its values, as in {example}.")
    return scan.at(place)


def _legend(results: list[Path], overlays: list[str], labels: list[str]) -> list[str]:
    """A name for each result and each overlay."""
    names = [path.stem for path in results] if len(results) > 1 else [""]
    names += [Path(source.rpartition(":")[2]).name for source in overlays]
    if len(labels) > len(names):
        raise FitkitError(f"There are {len(labels)} labels for {len(names)} curves. Give fewer.")
    names[: len(labels)] = labels
    if len(set(names)) < len(names):
        raise FitkitError(f"The curves are called {names}. Give each a --label of its own.")
    return names
