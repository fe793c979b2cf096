"""An expected result with its bands."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from fitkit.arrays import Floats
from fitkit.plots.contours import draw_paths, ticks
from fitkit.plots.frames import frame, legend, name_slice, periodic_shifts, plane, shade
from fitkit.plots.overlays import require
from fitkit.plots.style import COLOURS, percent, styled_axes
from fitkit.scan.distribution import significance_level
from fitkit.scan.regions import closes, link_ends, slice_index
from fitkit.studies import Bands
from fitkit.studies.surface import Surface

FILLS = {2: "#F0E442", 1: "#4CBB9D"}  # the usual yellow and green


def plot_bands(
    bands: Bands,
    *,
    cl: float | None = None,
    at: Mapping[str, float] | None = None,
    log: Collection[str] = (),
    ax: Axes | None = None,
) -> Axes:
    """Draw a sensitivity or CLs: against one parameter, or as contours in two.

    `cl` is by default 0.95 for CLs and otherwise 0.90. The other arguments are those of
    `plot_contours`.
    """
    require(bands, Bands)
    cl = bands.usual_level if cl is None else cl
    free = sum(parameter.name not in (at or {}) for parameter in bands.parameters)
    index, axes = slice_index(bands.parameters, at, free=free)
    parameters = tuple(bands.parameters[axis] for axis in axes)
    parameters = parameters if free == 1 else plane(parameters)

    def cut(whole: Surface) -> Surface:
        toys = None if whole.toys is None else whole.toys[index]
        parts = {"values": whole.values[index], "errors": whole.errors[index], "toys": toys}
        parts["floors"] = None if whole.floors is None else whole.floors[index]
        return replace(whole, parameters=parameters, **parts)  # type: ignore[arg-type]

    expected = {n: cut(own) for n, own in bands.expected.items()}
    lines: list[tuple[Surface, dict[str, Any]]] = []
    if bands.observed is not None:
        lines.append((cut(bands.observed), {"color": "black", "label": "Observed"}))
    centre = "Asimov, Wilks' thresholds" if bands.by_wilks else "Median expected"
    lines.append((expected[0], {"color": "black", "ls": "dashed", "label": centre}))
    if bands.asimov is not None and bands.asimov.toys is not None:
        lines.append((cut(bands.asimov), {"color": COLOURS[0], "ls": "dotted", "label": "Asimov"}))
    ax = styled_axes(ax)
    frame(ax, [parameters], log)
    if free == 1:
        x, size = parameters[0].nodes, significance_level(cl)
        for own, style in lines:
            own.accepted(cl)  # refuses what the toys do not support
            ax.plot(x, own.values, **style)
        for n, colour in FILLS.items():
            edges = expected[-n].values, expected[n].values
            ax.fill_between(x, *edges, label=f"±{n}σ", **shade(colour, 1))
        ax.axhline(size, color=COLOURS[1], linewidth=1, label=percent(cl))
        quantity = r"CL$_\mathrm{s}$" if bands.quantity == "CLs" else "$p$-value"
        ax.set(ylabel=quantity, yscale="log", ylim=(size / 10, 1.1))
        legend(ax)
    else:
        for i, (own, style) in enumerate(lines):
            paths = own.contours(cl)
            draw_paths(ax, paths, parameters, **style, **({} if i else ticks(paths, parameters)))
        for n, colour in FILLS.items():
            outer, inner = _outlines(expected[n], cl), _outlines(expected[-n], cl)
            rings = [*outer, *(ring[::-1] for ring in inner)]
            for shift in periodic_shifts(parameters) if rings else ():
                path = Path.make_compound_path(*(Path(r + shift, closed=True) for r in rings))
                label = None if shift.any() else f"±{n}σ"
                ax.add_patch(PathPatch(path, label=label, **shade(colour, 1)))
        legend(ax, title=percent(cl) + "s" * (bands.quantity == "CLs"))
    name_slice(ax, at)
    return ax


def _outlines(surface: Surface, cl: float) -> list[Floats]:
    """The region as closed rings, which run along the edges of the grid where it reaches them."""
    surface.accepted(cl)
    parameters, seams = [], [(0, int(closes(p))) for p in surface.parameters]
    for parameter in surface.parameters:
        ends = link_ends(parameter)
        margin = 1e-6 * np.diff(ends).min(initial=np.abs(ends).max() or 1)
        nodes = [ends[0] - margin, *ends, ends[-1] + margin]
        parameters.append(type(parameter)(parameter.name, nodes))
    values, errors, floors = (
        np.pad(np.pad(np.asarray(own), seams, mode="wrap"), 1)
        for own in (surface.values, surface.errors, surface.floors)
    )
    return Surface(tuple(parameters), values, errors, floors=floors).contours(cl)
