"""`fitkit study`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fitkit.cli.options import (
    CardFile,
    Json,
    LogAxes,
    Overwrite,
    Seed,
    Workers,
    exit_if_untrusted,
    print_json,
)
from fitkit.cli.workspaces import WorkspaceOptions, open_card, takes_workspace
from fitkit.errors import FitkitError, unknown_name
from fitkit.progress import task


@takes_workspace
def command(
    card: CardFile,
    names: Annotated[
        list[str] | None,
        Argument(
            metavar="[STUDY]...",
            help="p_value, sensitivity, cls, goodness_of_fit, impacts or coverage; by default "
            "those that have a table in the card, or cls for a workspace.",
        ),
    ] = None,
    toys: Annotated[
        int | None, Option(metavar="N", help="Toys a point, for the studies that take a number.")
    ] = None,
    per_bin: Annotated[
        bool, Option("--per-bin", help="List the impacts of the factors for each bin too.")
    ] = False,
    seed: Seed = None,
    workers: Workers = None,
    plots: Annotated[Path | None, Option(metavar="DIR", help="Draw each study there.")] = None,
    log: LogAxes = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    options: WorkspaceOptions,
) -> None:
    """Run a card's p-value, sensitivity, CLs, goodness of fit, impacts or coverage test."""
    from fitkit.cli import study_reports as reports
    from fitkit.model.parameter import position
    from fitkit.store.cards.schema import STUDIES

    analysis = open_card(card, options)
    spelt = [name.lower().replace("-", "_") for name in names or analysis.studies]
    chosen = list(dict.fromkeys(spelt))
    for name in chosen:
        if name not in STUDIES:
            raise unknown_name("study", name, STUDIES)
    if not chosen:
        raise FitkitError(
            f"{card} asks for no study. Name one, or add a table such as [goodness_of_fit]. "
            f"The choices are: {', '.join(STUDIES)}."
        )
    if per_bin and "impacts" not in chosen:
        raise FitkitError("--per-bin is for the impacts. Name that study too, or leave it out.")
    if log and plots is None:
        raise FitkitError("--log is for figures, and none are drawn. Add --plots DIR.")
    for name in log or ():
        position(analysis.cost.parameters, name)  # refuses an unknown name before any work
    figures = {}
    if plots is not None:
        figures = {name: reports.figures(analysis, name, plots, overwrite) for name in chosen}
    content: dict[str, Any] = {}
    problems = []
    files = []
    for name in chosen:
        cl = analysis.studies.get(name, {}).get("cl")
        own = {"n_toys": toys, "per_bin": per_bin or None}
        changes = {key: value for key, value in own.items() if key in STUDIES[name].model_fields}
        changes |= {"seed": seed, "workers": workers}
        # One study's refusal must not lose the others' work.
        try:
            with task(name) as update:
                found = analysis.study(name, **changes, progress=update)
            content[name] = reports.content(found, cl)
            if not as_json:
                print(f"[{name}]\n{reports.text(found, cl)}\n", flush=True)
            reports.require_supported(found, cl)
            files += reports.draw(found, cl, log or [], figures.get(name, {}), overwrite)
        except FitkitError as error:
            if len(chosen) == 1 and name not in content:
                raise
            problems.append(f"{name}: {error}")
    if as_json:
        print_json(content | {"files": files, "problems": problems})
    elif files:
        print(*files, sep="\n")
    exit_if_untrusted(problems)
