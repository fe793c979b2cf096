"""A value at each node of a scan: its critical value, or its number of toys."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LogNorm

from fitkit.arrays import Floats
from fitkit.errors import FitkitError, unknown_name
from fitkit.model.parameter import Parameter
from fitkit.plots.contours import draw_paths
from fitkit.plots.frames import frame, name_slice, periodic_shifts, plane, shade
from fitkit.plots.legends import legend
from fitkit.plots.overlays import confidence_levels, require
from fitkit.plots.style import COLOURS, percent, styled_axes
from fitkit.scan.regions.checks import is_smoothed
from fitkit.scan.regions.layout import closes
from fitkit.scan.result import ScanResult
from fitkit.scan.slices import sliced

NO_VALUE = "0.8"  # the grey behind the cells
_LABELS = {
    "critical": r"$-2\,\Delta(\ln L)_\mathrm{crit}$",
    "delta_lnl_crit": r"$\Delta(\ln L)_\mathrm{crit}$",
}


def plot_critical_surface(
    result: ScanResult,
    *,
    cl: float | None = None,
    quantity: Literal["critical", "delta_lnl_crit"] = "critical",
    at: Mapping[str, float] | None = None,
    log: Collection[str] = (),
    limits: tuple[float, float] | None = None,
    colour_bar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the critical value at each node as a coloured cell, with a colour bar.

    A smooth scan's is drawn on its fine nodes, as it was interpolated. Where an adaptive scan
    fitted no toys, the plot is grey.

    Parameters
    ----------
    result
        A scan of two parameters.
    cl
        The confidence level; by default the nearest to 90% that the scan was run for.
    quantity
        "critical" is the critical −2 Δ ln L, and "delta_lnl_crit" is half of it.
    at
        Nodes of the other scanned parameters, to draw a slice.
    log
        The names of the parameters that get a log axis.
    limits
        The values at the ends of the colour scale, so that several plots can share one.
    colour_bar
        Whether to draw that scale beside the axes.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory, plots
    >>> rates = [Parameter(name, range(0, 41, 10), limits=(0, 40)) for name in "xy"]
    >>> cost = CostFunction(Model.from_function(rates, lambda x, y: [5 + x, 5 + y]), [20, 25])
    >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(200, refine=[])
    >>> ax = plots.plot_critical_surface(result, cl=0.9)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('x', 'y')
    """
    if quantity not in _LABELS:
        raise unknown_name("quantity", quantity, _LABELS)
    require(result, ScanResult)
    scanned = result.parameters
    result = sliced(result, at)
    cl = confidence_levels(None, result)[0] if cl is None else cl
    x, y = plane(result.parameters)
    values = result.critical(cl)
    if values.ndim != 2:
        raise FitkitError("This scan rejects both tails, so it has two surfaces. Scan one tail.")
    ax = styled_axes(ax)
    frame(ax, [(x, y)], log)
    if is_smoothed(cl, result.settings):
        x, y = result.by_toys.layout.parameters
        values = result.critical_at({x.name: x.nodes[:, None], y.name: y.nodes}, cl)[0]
    if quantity == "delta_lnl_crit":
        values = values / 2
    low, high = limits or (None, None)
    cells = _draw_cells(ax, x, y, values, vmin=low, vmax=high)
    if np.isnan(values).any():
        ax.set_facecolor(NO_VALUE)
        ax.fill([], [], color=NO_VALUE, label="Excluded without fitting toys")
        legend(ax)
    if colour_bar:
        ax.figure.colorbar(cells, ax=ax, label=f"{_LABELS[quantity]} at {percent(cl)}")
    name_slice(ax, at, scanned)
    return ax


def plot_toy_counts(
    result: ScanResult,
    *,
    at: Mapping[str, float] | None = None,
    log: Collection[str] = (),
    ax: Axes | None = None,
) -> Axes:
    """Draw how many toys each node of an adaptive scan got, with the edges of its regions.

    Parameters
    ----------
    result
        A scan of one or two parameters.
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
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory, plots
    >>> rates = [Parameter(name, range(0, 41, 10), limits=(0, 40)) for name in "xy"]
    >>> cost = CostFunction(Model.from_function(rates, lambda x, y: [5 + x, 5 + y]), [20, 25])
    >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(200, refine=[], adaptive=0.9)
    >>> ax = plots.plot_toy_counts(result)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('x', 'y')
    """
    require(result, ScanResult)
    scanned = result.parameters
    result = sliced(result, at)
    counts = result.toy_counts
    # A discrete parameter has no edges to draw.
    continuous = not any(parameter.discrete for parameter in result.parameters)
    levels = result.settings.get("adaptive", ()) if continuous else ()
    ax = styled_axes(ax)
    frame(ax, [result.parameters], log)
    if len(result.parameters) == 1:
        ax.plot(result.parameters[0].nodes, counts, "o", color=COLOURS[0], ms=3, clip_on=False)
        for cl in levels:
            _shade_intervals(ax, result, cl)
        ax.set(yscale="log", ylabel="Toys")
    else:
        x, y = plane(result.parameters)
        norm = LogNorm(counts.min() / 1.2, counts.max())
        cells = _draw_cells(ax, x, y, counts, norm=norm, cmap="Blues")
        ax.figure.colorbar(cells, ax=ax, label="Toys")
        for cl in levels:
            draw_paths(ax, result.contours(cl), (x, y), color=COLOURS[1], label=percent(cl))
    name_slice(ax, at, scanned)
    legend(ax)
    return ax


def _shade_intervals(ax: Axes, result: ScanResult, cl: float) -> None:
    (parameter,) = result.parameters
    for index, (low, high) in enumerate(result.intervals(parameter.name, cl)):
        for (shift,) in periodic_shifts([parameter]):
            label = percent(cl) if index == 0 and shift == 0 else None
            ax.axvspan(low + shift, high + shift, label=label, **shade(COLOURS[1], 0.15))


def _draw_cells(ax: Axes, x: Parameter, y: Parameter, values: np.ndarray, **style: Any) -> QuadMesh:
    across = _cell_edges(x, ax.get_xscale(), ax.get_xlim())
    up = _cell_edges(y, ax.get_yscale(), ax.get_ylim())
    for dx, dy in periodic_shifts((x, y)):
        cells = ax.pcolormesh(across + dx, up + dy, values.T, rasterized=True, **style)
    return cells


def _cell_edges(parameter: Parameter, scale: str, limits: tuple[float, float]) -> Floats:
    """Edges halfway between nodes, as the axis shows them."""
    nodes = parameter.nodes
    # Imagined nodes before the first and after the last set the outer edges.
    if parameter.discrete or len(nodes) == 1:
        before = 2 * limits[0] - nodes[0]
        after = 2 * limits[1] - nodes[-1]
    elif parameter.period is not None and closes(parameter):
        before = nodes[-1] - parameter.period
        after = nodes[0] + parameter.period
    else:
        before = nodes[0]
        after = nodes[-1]
    lower = np.append(before, nodes)
    upper = np.append(nodes, after)
    if scale == "log" and parameter.period is None:
        return np.sqrt(lower * upper)
    return (lower + upper) / 2
