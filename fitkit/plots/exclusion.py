"""Upper limits on a grid of signals: an exclusion contour in a plane, or bands along a line."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.tri import Triangulation

from fitkit.arrays import Floats
from fitkit.plots.bands import FILLS
from fitkit.plots.frames import shade, use_log
from fitkit.plots.labels import typeset
from fitkit.plots.legends import legend
from fitkit.plots.style import COLOURS, percent, styled_axes


def triangles(points: Floats) -> Triangulation:
    """Delaunay's triangles, with each axis scaled to its range so that units do not matter."""
    scaled = (points - points.min(axis=0)) / np.ptp(points, axis=0)
    return Triangulation(points[:, 0], points[:, 1], Triangulation(*scaled.T).triangles)


def plot_exclusion(
    labels: Sequence[str],
    points: Floats,
    observed: Floats,
    expected: Mapping[int, Floats],
    *,
    strength: str,
    tested: float,
    cl: float,
) -> Axes:
    """Draw the limits on `strength` at points in one or two coordinates.

    `expected` holds those of each edge of the bands, by its sigmas. A signal is excluded where its
    limit is below `tested`.
    """
    ax = styled_axes(None, width=1.3, height=1.3)
    ax.set_xlabel(typeset(labels[0]))
    if len(labels) == 1:
        _draw_line(ax, points[:, 0], observed, expected)
        ax.axhline(tested, color=COLOURS[1], linewidth=1, label=typeset(f"{strength} = {tested:g}"))
        drawn = np.concatenate([[tested], observed, *expected.values()])
        use_log(ax, "y", drawn.min(), drawn.max())
        ax.set_ylabel(typeset(f"Upper limit on {strength}"))
    else:
        heights = {sigmas: np.log(limits / tested) for sigmas, limits in expected.items()}
        _draw_plane(ax, points, np.log(observed / tested), heights)
        ax.set_ylabel(typeset(labels[1]))
    legend(ax, title=f"{percent(cl)}s")
    return ax


def _draw_line(
    ax: Axes, positions: Floats, observed: Floats, expected: Mapping[int, Floats]
) -> None:
    order = np.argsort(positions)
    x = positions[order]
    ax.plot(x, observed[order], color="black", marker=".", label="Observed")
    ax.plot(x, expected[0][order], color="black", linestyle="dashed", label="Median expected")
    for sigmas, colour in FILLS.items():
        edges = (expected[-sigmas][order], expected[sigmas][order])
        ax.fill_between(x, *edges, label=f"±{sigmas}σ", **shade(colour, 1))


def _draw_plane(ax: Axes, points: Floats, observed: Floats, expected: Mapping[int, Floats]) -> None:
    """The arrays are negative where a signal is excluded."""
    mesh = triangles(points)
    lines = {"Observed": (observed, "solid"), "Median expected": (expected[0], "dashed")}
    for label, (heights, dashes) in lines.items():
        if heights.min() < 0 < heights.max():
            ax.tricontour(mesh, heights, levels=[0], colors="black", linestyles=dashes)
            ax.plot([], [], color="black", linestyle=dashes, label=label)
    # The region that each edge excludes is painted over the wider one before it.
    for sigmas, colour in {-2: FILLS[2], -1: FILLS[1], 1: FILLS[2], 2: "white"}.items():
        if expected[sigmas].min() < 0:
            levels = [expected[sigmas].min() - 1, 0]
            ax.tricontourf(mesh, expected[sigmas], levels=levels, colors=[colour], zorder=0)
    for sigmas, colour in FILLS.items():
        ax.fill_between([], [], label=f"±{sigmas}σ", **shade(colour, 1))
    style: dict[str, Any] = {"linestyle": "none", "marker": "o", "markersize": 3, "color": "grey"}
    ax.plot(*points[observed < 0].T, label="Excluded", **style)
    ax.plot(*points[observed >= 0].T, label="Allowed", markerfacecolor="none", **style)
    ax.use_sticky_edges = False
    ax.autoscale_view()
