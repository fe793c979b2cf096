"""What a scan shows to those without fitkit: its surfaces, contours and intervals."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from fitkit.arrays import Floats
from fitkit.errors import FitkitError
from fitkit.files.binned import Axis
from fitkit.inputs.parameter import Parameter
from fitkit.scan.regions import Interval
from fitkit.scan.result import ScanResult
from fitkit.scan.slices import branches
from fitkit.store.container import Writer

if TYPE_CHECKING:
    from fitkit.studies.surface import Surface

Place = dict[str, float]


@dataclass(frozen=True, eq=False)
class Region:
    """A scan at one confidence level. If its toys do not support the level, `problem` says why.

    Each interval and contour comes with the values of the discrete parameters that it is for.
    """

    cl: float
    intervals: list[tuple[Place, Interval]] = field(default_factory=list)
    contours: list[tuple[Place, Floats]] = field(default_factory=list)
    problem: str | None = None

    @property
    def percent(self) -> str:
        """The level as in '68.27%'."""
        return f"{100 * self.cl:.10g}%"

    def title(self, place: Place) -> str:
        """As in '90% CL, ordering = 1'."""
        return ", ".join([f"{self.percent} CL", *(f"{k} = {v:g}" for k, v in place.items())])


def continuous(result: ScanResult) -> list[Parameter]:
    """The scanned parameters that intervals and contours are in."""
    return [parameter for parameter in result.parameters if not parameter.discrete]


def levels(result: ScanResult, cl: float | Iterable[float] | None) -> list[float]:
    """The confidence levels that are asked for, or else those that the scan was refined at."""
    chosen = (result.settings.get("refine") or 0.90) if cl is None else cl
    return list(dict.fromkeys(map(float, chosen if isinstance(chosen, Iterable) else [chosen])))


def region(result: ScanResult, cl: float) -> Region:
    """The intervals or contours of a scan at one confidence level."""
    found, axes = Region(cl), continuous(result)
    try:
        result.accepted(cl)
        for place, part in branches(result):
            if len(axes) == 1:
                found.intervals.extend((place, own) for own in part.intervals(axes[0].name, cl))
            elif len(axes) == 2 and min(part.distributions.shape) > 1:
                found.contours.extend((place, own) for own in part.contours(cl))
    except FitkitError as error:
        return Region(cl, problem=str(error))
    return found


def band_region(surface: "Surface", cl: float) -> tuple[Region, list[Parameter]]:
    """A study's region, and the parameters that it is in. An unsupported level is refused."""
    surface.accepted(cl)
    found, axes = Region(cl), [p for p in surface.parameters if not p.discrete and len(p.nodes) > 1]
    held = {p.name: p.nodes.tolist() for p in surface.parameters if p.discrete or len(p.nodes) < 2}
    for at in (dict(zip(held, values, strict=True)) for values in product(*held.values())):
        if len(axes) == 1:
            found.intervals.extend((at, own) for own in surface.intervals(axes[0].name, cl, at=at))
        elif len(axes) == 2:
            found.contours.extend((at, own) for own in surface.contours(cl, at=at))
    return found, axes


def surfaces(result: ScanResult, own: Region) -> tuple[dict[str, Floats], str | None]:
    """The verdicts and critical values at a region's level, and why any of them are missing.

    A region needs enough toys only along its edge, and a critical surface at every node.
    """
    if own.problem is not None:
        return {}, own.problem
    found = {"accepted": result.accepted(own.cl).astype(float)}
    try:
        critical, errors = result.critical(own.cl), result.critical_error(own.cl)
    except FitkitError as error:
        return found, f"There is no critical surface. {error}"
    if critical.shape == result.distributions.shape:
        return found | {"critical": critical, "critical_error": errors}, None
    for i, tail in enumerate(("lower", "upper")):
        found |= {f"critical_{tail}": critical[..., i], f"critical_{tail}_error": errors[..., i]}
    return found, None


def write_views(file: Writer, result: ScanResult, chosen: Iterable[float]) -> None:
    """Write histograms and graphs. A level that the toys do not support gets a note instead."""
    axes = [_axis(parameter) for parameter in result.parameters]

    def surface(name: str, values: Floats, title: str) -> None:
        if len(axes) <= 3:
            file.histogram(name, values, axes, title)

    surface("observed", result.observed, "The statistic of the data")
    surface("p_value", result.p_values, "p-value")
    surface("p_error", result.p_errors, "Monte Carlo error of the p-value")
    surface("p_bound", np.nan_to_num(result.p_bounds), "90% upper bound, where p is unresolved")
    labels = [parameter.label for parameter in continuous(result)]
    if result.best_fit is not None and len(labels) == 2:
        best = [[result.best_fit[parameter.name] for parameter in continuous(result)]]
        file.graph("best_fit", np.array(best), "Best fit", labels)
    for cl in chosen:
        own = region(result, cl)
        folder = file.name(f"cl{own.percent}")
        found, problem = surfaces(result, own)
        if problem is not None:
            file.top[f"{folder}/refused"] = problem
        for name, values in found.items():
            surface(f"{folder}/{name}", values, f"{name.replace('_', ' ')} at {own.percent} CL")
        for i, (place, path) in enumerate(own.contours):
            file.graph(f"{folder}/contour_{i}", path, own.title(place), labels)
        for i, (place, ends) in enumerate(own.intervals):
            line = np.column_stack([ends, [cl, cl]])
            file.graph(f"{folder}/interval_{i}", line, own.title(place), [labels[0], "CL"])


def _axis(parameter: Parameter) -> Axis:
    """Bins that each hold one node, with edges halfway between nodes."""
    nodes = parameter.nodes
    gaps = np.diff(nodes) if len(nodes) > 1 else np.array([abs(nodes[0]) or 1.0])
    # A positive first edge lets ROOT draw a log axis.
    below = min(gaps[0], nodes[0]) if nodes[0] > 0 else gaps[0]
    inner = (nodes[1:] + nodes[:-1]) / 2
    edges = np.concatenate([[nodes[0] - below / 2], inner, [nodes[-1] + gaps[-1] / 2]])
    return Axis.from_edges(edges, label=parameter.label)
