"""An expected result with its bands."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from fitkit.arrays import Floats, Ints
from fitkit.errors import FitkitError
from fitkit.plots.contours import draw_paths, side_ticks
from fitkit.plots.frames import frame, name_slice, periodic_shifts, plane, shade
from fitkit.plots.legends import legend
from fitkit.plots.overlays import require, shown_parameters
from fitkit.plots.style import COLOURS, percent, styled_axes
from fitkit.scan.distribution import significance_level
from fitkit.scan.regions.cells import Cell
from fitkit.scan.regions.layout import link_ends
from fitkit.scan.regions.pvalues import PValues
from fitkit.studies import Bands

FILLS = {2: "#F0E442", 1: "#4CBB9D"}  # by sigmas: the usual yellow and green, the wider first


class _StyledSurface(NamedTuple):
    """A surface that is drawn as a line."""

    p_values: PValues
    style: dict[str, Any]


def plot_bands(
    bands: Bands,
    *,
    cl: float | None = None,
    at: Mapping[str, float] | None = None,
    log: Collection[str] = (),
    ax: Axes | None = None,
) -> Axes:
    """Draw a sensitivity or CLs with its 1σ and 2σ bands.

    With one parameter, the p-value or CLs is drawn against it. With two, the contours are drawn.
    Values that an open end has changed are left out, and a limit that one has changed is refused.

    Parameters
    ----------
    bands
        From `sensitivity` or `cls`.
    cl
        The confidence level; by default 0.95 for CLs and otherwise 0.90.
    at
        Nodes of the other scanned parameters, to draw a slice.
    log
        The names of the parameters that get a log axis.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory, plots, studies
    >>> signal = Parameter("signal", range(0, 41, 5), limits=(0, 40))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 20), [22])
    >>> limit = studies.cls(FCScanner(cost, ToyFactory(cost)), "signal", method="asymptotic")
    >>> plots.plot_bands(limit).get_yscale()
    'log'
    """
    require(bands, Bands)
    cl = bands.usual_level if cl is None else cl
    expected = {sigmas: surface.sliced(at) for sigmas, surface in bands.expected.items()}
    along_one = len(expected[0].parameters) == 1
    if not along_one:
        plane(expected[0].parameters)  # refuses more than two
    lines = _lines(bands, at)
    surfaces = [*expected.values(), *(line.p_values for line in lines)]
    for surface in surfaces:
        surface.accepted(cl)  # refuses an edge that too few toys or an open end leave in doubt

    ax = styled_axes(ax)
    frame(ax, [shown_parameters(surfaces, [cl])], log)
    is_cls = bands.quantity == "CLs"
    if along_one:
        _draw_curves(ax, lines, expected, cl)
        ax.set_ylabel(r"CL$_\mathrm{s}$" if is_cls else "$p$-value")
        legend(ax)
    else:
        _draw_contours(ax, lines, expected, cl)
        legend(ax, title=f"{percent(cl)}s" if is_cls else percent(cl))
    name_slice(ax, at, bands.parameters)
    return ax


def _lines(bands: Bands, at: Mapping[str, float] | None) -> list[_StyledSurface]:
    lines = []
    if bands.observed is not None:
        style = {"color": "black", "label": "Observed"}
        lines.append(_StyledSurface(bands.observed.sliced(at), style))
    label = "Asimov, Wilks' thresholds" if bands.by_wilks else "Median expected"
    style = {"color": "black", "linestyle": "dashed", "label": label}
    lines.append(_StyledSurface(bands.median.sliced(at), style))
    if bands.asimov is not None and not bands.by_wilks:
        style = {"color": COLOURS[0], "linestyle": "dotted", "label": "Asimov"}
        lines.append(_StyledSurface(bands.asimov.sliced(at), style))
    return lines


def _draw_curves(
    ax: Axes, lines: Sequence[_StyledSurface], expected: Mapping[int, PValues], cl: float
) -> None:
    (segment,) = expected[0].layout.segments
    size = significance_level(cl)
    bottom = size / 10
    for p_values, style in lines:
        ax.plot(segment.positions, _curve(p_values, segment.rows, bottom), **style)
    for sigmas, colour in FILLS.items():
        low = _curve(expected[-sigmas], segment.rows, bottom)
        high = _curve(expected[sigmas], segment.rows, bottom)
        ax.fill_between(segment.positions, low, high, label=f"±{sigmas}σ", **shade(colour, 1))
    ax.axhline(size, color=COLOURS[1], linewidth=1, label=percent(cl))
    ax.set(yscale="log", ylim=(bottom, 1.1))


def _curve(p_values: PValues, rows: Ints, bottom: float) -> Floats:
    """The values at some points, with NaN for those that an open end has changed."""
    values = p_values.readings.values[rows]
    values[values == 0] = bottom  # where the toys run out; a log axis would draw a sheer drop
    for index, row in enumerate(rows.tolist()):
        try:
            p_values.require_closed_value(row)
        except FitkitError:
            values[index] = np.nan
    return values


def _draw_contours(
    ax: Axes, lines: Sequence[_StyledSurface], expected: Mapping[int, PValues], cl: float
) -> None:
    parameters = expected[0].layout.parameters
    for index, (p_values, style) in enumerate(lines):
        paths = p_values.contours(cl)
        ticks = side_ticks(paths, parameters) if index == 0 else {}
        draw_paths(ax, paths, parameters, **style, **ticks)
    for sigmas, colour in FILLS.items():
        # A ring that runs backwards is a hole, so the band is the wider region less the narrower.
        holes = [ring[::-1] for ring in _rings(expected[-sigmas], cl)]
        rings = _rings(expected[sigmas], cl) + holes
        if not rings:
            continue
        for shift in periodic_shifts(parameters):
            path = Path.make_compound_path(*(Path(ring + shift, closed=True) for ring in rings))
            label = None if shift.any() else f"±{sigmas}σ"
            ax.add_patch(PathPatch(path, label=label, **shade(colour, 1)))


def _rings(p_values: PValues, cl: float) -> list[Floats]:
    """The region as closed rings, which run along the border of the scan where it reaches that."""
    x_ends, y_ends = (link_ends(parameter) for parameter in p_values.layout.parameters)
    border = Cell((x_ends[0], y_ends[0]), (x_ends[-1], y_ends[-1]))
    paths = p_values.contours(cl)
    closed = [path for path in paths if np.array_equal(path[0], path[-1])]
    crossing = [path for path in paths if not np.array_equal(path[0], path[-1])]
    if crossing:
        return closed + _joined_along(border, crossing)
    # No contour meets the border, so one corner tells whether all of it is in the region.
    corner = np.lexsort(p_values.layout.places.T)[0]
    if p_values.readings.values[corner] > significance_level(cl):
        return [*closed, border.corners[[0, 1, 2, 3, 0]]]
    return closed


def _joined_along(border: Cell, paths: list[Floats]) -> list[Floats]:
    """Paths that start and end on a border, joined into rings.

    The region is on a path's left. From a path's end, its outline therefore goes anticlockwise
    along the border, by way of any corners, to the start of the next path.
    """
    corners = [corner[None] for corner in border.corners]
    pieces = sorted(paths + corners, key=lambda piece: border.way_round(piece[0]))
    starts = [border.way_round(piece[0]) for piece in pieces]
    unused = set(range(len(pieces)))
    rings = []
    for start, first in enumerate(pieces):
        is_corner = len(first) == 1
        if is_corner or start not in unused:
            continue
        ring = []
        index = start
        while index in unused:
            unused.remove(index)
            ring.append(pieces[index])
            index = bisect_right(starts, border.way_round(pieces[index][-1])) % len(pieces)
        rings.append(np.concatenate([*ring, first[:1]]))
    return rings
