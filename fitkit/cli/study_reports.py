"""What `fitkit study` prints and draws."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fitkit.model.parameter import Parameter
from fitkit.printing import as_text
from fitkit.scan.significance import Significance
from fitkit.store.cards.card import Card
from fitkit.store.plain import field_values
from fitkit.studies import Bands, Coverage, GoodnessOfFit, Impacts

Study = Significance | Bands | GoodnessOfFit | Impacts | Coverage
Figures = Mapping[str, list[Path]]  # by the parameter that each is for, or under `WHOLE`

WHOLE = ""  # stands for the one figure of a study that has none for each parameter


def text(found: Study, cl: Any) -> str:
    """A study's result, and the seed of its toys."""
    shown = as_text(found.tables(cl)) if isinstance(found, Bands) else repr(found)
    seed = None if isinstance(found, Impacts) else found.settings.get("seed")
    return shown if seed is None else f"{shown}\nSeed {seed}"


def require_supported(found: Study, cl: Any) -> None:
    """Refuse bands whose toys do not support the level that is shown."""
    if isinstance(found, Bands):
        for surface in found.surfaces.values():
            surface.accepted(cl or found.usual_level)


def content(found: Study, cl: Any) -> Any:
    """What the JSON of a study holds."""
    if isinstance(found, Impacts):
        return {"values": found.fit.values, "sources": found.sources, "left_out": found.left_out}
    if isinstance(found, Coverage):
        return found
    if isinstance(found, Bands):
        return found.to_dict(cl)
    values = field_values(found, without=["toys"])
    if isinstance(found, Significance):
        values["sigmas"] = {
            "one-sided": found.sigmas("one-sided"),
            "two-sided": found.sigmas("two-sided"),
        }
    return values | {"point": found.toys.point, "observed": found.toys.observed}


def figures(card: Card, name: str, folder: Path, overwrite: bool) -> Figures:
    """Where a study's figures will go: one for each parameter for impacts, else one in all."""
    from fitkit.cli.figures import destinations, numbered_stem

    stem = f"{card.stem}-{name}"
    if name != "impacts":
        return {WHOLE: destinations(folder, stem, overwrite)}
    return {
        parameter.name: destinations(folder, numbered_stem(stem, number, parameter.name), overwrite)
        for number, parameter in enumerate(card.cost.parameters, start=1)
    }


def draw(found: Study, cl: Any, log: list[str], paths: Figures, overwrite: bool) -> list[Path]:
    """Write a study's figures, with a log axis for any parameter in `log`, and return the files."""
    if not paths:
        return []
    from fitkit import plots
    from fitkit.cli.figures import write

    if isinstance(found, Impacts):
        files = []
        for name in found.names:
            files += write(plots.plot_impacts(found, name), paths[name], overwrite)
        return files
    if isinstance(found, Bands):
        ax = plots.plot_bands(found, cl=cl, log=_among(found.parameters, log))
    elif isinstance(found, Coverage):
        ax = plots.plot_coverage(found, log=_among(found.parameters, log))
    else:
        ax = plots.plot_tail(found)
    return write(ax, paths[WHOLE], overwrite)


def _among(scanned: Sequence[Parameter], names: list[str]) -> list[str]:
    """The names that one study has a range of. The others are meant for other studies."""
    return [p.name for p in scanned if p.name in names and len(p.nodes) > 1]
