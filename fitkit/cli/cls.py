"""`fitkit cls`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fitkit.cli.options import Json, Overwrite, Seed, Workers, assignments
from fitkit.cli.workspaces import WorkspaceOptions, takes_workspace
from fitkit.errors import FitkitError
from fitkit.progress import task


@takes_workspace
def command(
    workspace: Annotated[
        Path, Argument(metavar="WORKSPACE", help="A HistFactory workspace, in pyhf's JSON.")
    ],
    toys: Annotated[
        int | None, Option(metavar="N", help="Use so many frequentist toys of each kind a point.")
    ] = None,
    seed: Seed = None,
    cl: Annotated[float, Option("--cl", metavar="CL", help="The confidence level.")] = 0.95,
    test: Annotated[
        float,
        Option(metavar="MU", help="The strength whose CLs is given, or that a grid excludes."),
    ] = 1.0,
    workers: Workers = None,
    plots: Annotated[
        Path | None, Option(metavar="DIR", help="Draw one signal's CLs there.")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Keep one signal's toys there, to go on from.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A grid's results; by default WORKSPACE-cls.")
    ] = None,
    where: Annotated[
        list[str] | None, Option(metavar="LABEL=VALUE", help="Take only these signals of a grid.")
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="A,B", help="Names for the coordinates of a grid.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    options: WorkspaceOptions,
) -> None:
    """Find the CLs limit on a workspace's signal, with its expected bands.

    It uses the asymptotic formulae, or toys if --toys is given. With a whole patchset or a folder
    of patches as --patch, it gives a table of the limits and their exclusion contour. After a stop,
    the same command goes on from there.
    """
    if not test > 0:
        raise FitkitError(f"--test is {test:g}. Give a positive strength.")
    if toys is None:
        _refuse({"--seed": seed, "--checkpoint": checkpoint}, "toys. Add --toys N")
    with task("Finding limits") as update:
        from fitkit.arrays import whole_number
        from fitkit.cli import cls_reports
        from fitkit.scan.distribution import significance_level
        from fitkit.store.workspaces.exclusion import narrowed
        from fitkit.store.workspaces.limits import LimitSettings
        from fitkit.store.workspaces.patches import read_patchsets
        from fitkit.studies.bands import MIN_EXPERIMENTS

        significance_level(cl)
        if toys is not None:
            whole_number(toys, "--toys", minimum=MIN_EXPERIMENTS)
        settings = LimitSettings(cl, test, toys, seed)
        patchsets = read_patchsets(options.patch)
        grids = [k for k, patchset in enumerate(patchsets) if len(patchset.patches) > 1]
        run = cls_reports.LimitRun(
            workspace, options.choices(), settings, workers, overwrite, update
        )
        if not grids:
            _refuse({"--out": out, "--where": where, "--labels": labels}, "a whole patchset")
            report = run.one_signal([found.patches[0] for found in patchsets], plots, checkpoint)
        elif len(grids) == 1:
            _refuse({"--plots": plots, "--checkpoint": checkpoint}, "one signal. A grid has --out")
            (index,) = grids
            names = [name.strip() for name in labels.split(",")] if labels else []
            patchsets[index] = narrowed(patchsets[index], names, assignments(where, "--where"))
            report = run.grid(patchsets, index, out)
        else:
            raise FitkitError(
                "--patch names two whole patchsets. Choose a signal of one: FILE:NAME."
            )
    report.show(as_json=as_json)


def _refuse(options: dict[str, object], purpose: str) -> None:
    given = [name for name, value in options.items() if value is not None]
    if given:
        raise FitkitError(f"{given[0]} is for {purpose}.")
