"""The samples of a prediction, stacked."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from fitkit.arrays import Floats
from fitkit.plots.labels import typeset

MAX_LAYERS = 9  # in one channel; the smallest samples beyond these are drawn as one
# Paul Tol's "light" scheme, which readers with colour blindness can tell apart, and then others.
_TOL = ("#EE8866", "#77AADD", "#EEDD88", "#44BB99", "#FFAABB", "#99DDFF", "#BBCC33", "#AAAA00")
FILLS = (*_TOL, *map(to_hex, colormaps["tab20b"]([*range(2, 20, 4), *range(1, 20, 4)])))
MAX_LETTERS = 22  # of a sample's name in a legend
OTHERS_FILL = "#DDDDDD"


def draw_stack(
    ax: Axes,
    edges: Floats,
    samples: Mapping[str, Floats],
    all_names: Sequence[str],
    *,
    signals: Collection[str],
    log: bool,
) -> dict[str, Any]:
    """Stack the samples that have any counts, and return the legend's handles from the top down.

    The `signals` lie above the rest. Within each group the first sample is on top, or on a log axis
    the largest, where it hides the least. A sample's colour follows its place in `all_names`, so
    that it is the same in every channel. What is negative is stacked downwards from zero.
    """
    sizes = {name: np.nansum(np.abs(counts)) for name, counts in samples.items()}
    present = [name for name in samples if sizes[name] > 0]
    by_size = sorted(present, key=lambda name: -sizes[name])
    merged = []
    if len(present) > MAX_LAYERS:
        # A signal is wanted however small it is.
        kept = next((name for name in present if name in signals), present[0])
        merged = [name for name in by_size if name != kept][MAX_LAYERS - 2 :]
    shown = [name for name in (by_size if log else present) if name not in merged]
    shown.sort(key=lambda name: name not in signals)
    fills = _fills(shown, all_names)
    layers = [
        (typeset(label), samples[name], fills[name])
        for name, label in zip(shown, _shortened(shown), strict=True)
    ]
    if merged:
        rest = np.sum([samples[name] for name in merged], axis=0)
        layers.append((f"{len(merged)} others", rest, OTHERS_FILL))

    x = np.repeat(edges, 2)[1:-1]
    top = np.zeros(len(x))
    bottom = np.zeros(len(x))
    handles = {}
    for label, counts, colour in reversed(layers):
        heights = np.repeat(counts, 2)
        base = np.where(heights < 0, bottom, top)
        handles[label] = ax.fill_between(x, base, base + heights, color=colour, linewidth=0)
        top = top + np.maximum(heights, 0)
        bottom = bottom + np.minimum(heights, 0)
    return dict(reversed(handles.items()))


def _fills(names: Sequence[str], all_names: Sequence[str]) -> dict[str, str]:
    """Each sample's colour. Once the colours run out, it is one that this channel leaves free."""
    fills = {name: fill for name, fill in zip(all_names, FILLS, strict=False) if name in names}
    free = [fill for fill in reversed(FILLS) if fill not in fills.values()]
    return fills | dict(zip((name for name in names if name not in fills), free, strict=False))


def _shortened(names: Sequence[str]) -> list[str]:
    """Long names without their middles, unless that breaks a formula or makes two alike."""
    half = MAX_LETTERS // 2
    short = [
        f"{name[: half - 1]}…{name[-half:]}"
        if len(name) > MAX_LETTERS and not set(name) & set("$#{")
        else name
        for name in names
    ]
    return [
        text if short.count(text) == 1 else name for name, text in zip(names, short, strict=True)
    ]
