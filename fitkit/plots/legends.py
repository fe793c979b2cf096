"""Legends that keep clear of what is drawn, and the ticks that mark a contour's excluded side."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection, QuadMesh
from matplotlib.legend import Legend
from matplotlib.path import Path
from matplotlib.patheffects import AbstractPathEffect
from matplotlib.transforms import IdentityTransform, ScaledTranslation
from scipy.spatial import KDTree

from fitkit.arrays import Floats

TICK_SPACING = 6.0  # in points, as are the next two
TICK_LENGTH = 3.6
TICK_WIDTH = 0.6
STEPS_A_TICK = 8  # at which a line is sampled between two ticks
LINES_BELOW_AXES = 3.2  # of text, which the tick labels and the axis label take
MAX_LEGEND_SHARE = 0.55  # of the height of axes that make room for their legend
MAX_LEGEND_WIDTH = 0.85  # of their width, which a later layout may narrow
MAX_COLUMNS = 3
COMPACT: dict[str, Any] = {"handlelength": 1.5, "columnspacing": 1.0, "labelspacing": 0.3}
STYLE: dict[str, Any] = {"edgecolor": "none", "framealpha": 0.85, "fontsize": "small"}


class SideTicks(AbstractPathEffect):
    """Short ticks on the right of a line, which may have gaps.

    A tick is left out where it would come near another part of the line, as in a narrow spike.
    """

    def draw_path(self, renderer: Any, gc: Any, tpath: Any, affine: Any, *rest: Any) -> None:
        spacing, length = renderer.points_to_pixels(np.array([TICK_SPACING, TICK_LENGTH]))
        pixels = affine.transform_path(tpath).cleaned(remove_nans=True)
        ticks = side_tick_ends(pixels.to_polygons(closed_only=False), spacing, length)
        if not len(ticks):
            return
        style = renderer.new_gc()
        style.copy_properties(gc)
        style.set_linewidth(TICK_WIDTH)
        style.set_dashes(0, None)
        codes = np.tile([Path.MOVETO, Path.LINETO], len(ticks))
        renderer.draw_path(style, Path(ticks.reshape(-1, 2), codes), IdentityTransform(), None)
        style.restore()


def side_tick_ends(pieces: list[Any], spacing: float, length: float) -> Floats:
    """The foot and the tip of each tick along some pieces of line, of shape (ticks, 2, 2)."""
    sampled = [_evenly(piece, spacing / STEPS_A_TICK) for piece in pieces]
    sampled = [points for points in sampled if len(points) > STEPS_A_TICK]
    if not sampled:
        return np.zeros((0, 2, 2))
    points = np.concatenate(sampled)
    ahead = np.concatenate([np.gradient(piece, axis=0) for piece in sampled])
    on_ticks = slice(STEPS_A_TICK // 2, None, STEPS_A_TICK)
    feet = points[on_ticks]
    right = (
        ahead[on_ticks, ::-1] * [1, -1] / np.maximum(np.hypot(*ahead[on_ticks].T), 1e-9)[:, None]
    )
    tree = KDTree(points)
    # Ticks from two parts of the line meet unless there is room for both.
    has_room = tree.query(feet + 1.3 * length * right)[0] > 1.2 * length
    # Where the line runs back on itself, it has no side to speak of.
    nearest = tree.query(feet, k=4)[1]
    doubles_back = (np.einsum("tkx,tx->tk", ahead[nearest], ahead[on_ticks]) <= 0).any(axis=1)
    return np.stack([feet, feet + length * right], axis=1)[has_room & ~doubles_back]


def _evenly(piece: Floats, step: float) -> Floats:
    along = np.append(0, np.cumsum(np.hypot(*np.diff(piece, axis=0).T)))
    places = np.arange(0, along[-1], max(step, along[-1] / 1e5, 1e-9))
    return np.column_stack([np.interp(places, along, column) for column in piece.T])


def legend(ax: Axes, **options: Any) -> None:
    """A legend with no border. If no place is free of curves, it goes under the axes.

    That needs a figure that lays itself out. In any other it fades the curves that run under it.
    """
    effects = (effect for line in ax.lines for effect in line.get_path_effects())
    if any(isinstance(effect, SideTicks) for effect in effects):
        lines = [options.get("title"), "Ticks mark the excluded side"]
        options["title"] = "\n".join(filter(None, lines))
        options["title_fontsize"] = "small"
    if not ax.get_legend_handles_labels()[0]:
        return
    figure = ax.figure.figure  # the whole one, if the axes are in a subfigure
    inside = ax.legend(loc="best", **STYLE, **options)
    if figure.get_layout_engine() is None or not _covers_data(inside, ax):
        return
    drop = ScaledTranslation(
        0, -LINES_BELOW_AXES * rcParams["font.size"] / 72, figure.dpi_scale_trans
    )
    fit_across = ax.get_window_extent().width // inside.get_window_extent().width
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + drop,
        ncols=int(np.clip(fit_across, 1, MAX_COLUMNS)),
        **STYLE,
        **options,
    )


def legend_on_top(ax: Axes, handles: Sequence[Any], labels: Sequence[str], title: str) -> float:
    """A legend across the top of axes. Returns the share of their height that it needs free."""
    frame = ax.get_window_extent()
    max_columns = min(MAX_COLUMNS, ceil(len(handles) / 2))
    for columns in range(max_columns, 0, -1):
        box = ax.legend(
            handles,
            labels,
            loc="upper right",
            title=title or None,
            ncols=columns,
            **STYLE,
            **COMPACT,
        ).get_window_extent()
        if box.width < MAX_LEGEND_WIDTH * frame.width:
            break
    return min((frame.y1 - box.y0) / frame.height + 0.02, MAX_LEGEND_SHARE)


def _covers_data(box: Legend, ax: Axes) -> bool:
    """Whether a legend lies on a line, on the edge of a band, or on a map of colours."""
    if any(isinstance(each, QuadMesh) for each in ax.collections):
        return True
    extent = box.get_window_extent()
    drawn: list[Any] = [*ax.lines, *ax.patches]
    outlines = [(each, each.get_path()) for each in drawn]
    fills = [each for each in ax.collections if isinstance(each, PolyCollection)]
    outlines += [(fill, path) for fill in fills for path in fill.get_paths()]
    paths = (artist.get_transform().transform_path(path) for artist, path in outlines)
    return any(
        extent.count_contains(path.vertices) or path.intersects_bbox(extent, filled=False)
        for path in paths
        if len(path)
    )
