"""How the bins of a channel lie along the x axis of a spectrum."""

import re
from math import prod
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fitkit.arrays import Floats
from fitkit.files.binned import BinAxis, Order
from fitkit.model.channels import Channel
from fitkit.plots.labels import typeset
from fitkit.plots.overlays import joined
from fitkit.plots.panels import SpectrumAxes

MAX_NAMES = 40  # on one axis; more bins than this are numbered
MAX_UPRIGHT_LETTERS = 40  # of all the names together; longer ones are slanted
UNIT = re.compile(r"\s[(\[]([^()\[\]]+)[)\]]\s*$")  # as in "Energy (GeV)"


class DrawnBins:
    """The bins of a channel, at their edges, around their points, or else at 0, 1, 2, ...

    Attributes
    ----------
    edges
        The edges to draw.
    has_widths
        Whether these are the bins' true edges, so that their widths mean something.
    unit
        What counts that are divided by those widths are per.
    """

    def __init__(self, channel: Channel, order: Order) -> None:
        self._label = " × ".join(filter(None, (typeset(axis.label) for axis in channel.axes)))
        self._points: Floats | None = None
        self._names: tuple[str, ...] | None = None
        self.edges: Floats = np.arange(-0.5, prod(channel.shape), dtype=float)
        self.has_widths = False
        self.unit = ""
        if len(channel.axes) != 1:
            self._names = _unrolled_names(channel, order)
            return
        (axis,) = channel.axes
        if axis.names is not None and axis.size <= MAX_NAMES:
            self._names = axis.names
        if axis.points is not None and axis.size > 1 and (np.diff(axis.points) > 0).all():
            self._points = axis.points
            padded = np.pad(axis.points, 1, mode="reflect", reflect_type="odd")
            self.edges = (padded[1:] + padded[:-1]) / 2
        if axis.edges is not None and np.isfinite(axis.edges).sum() > 1:
            self.edges = _closed(axis.edges)
            self.has_widths = axis.names is None
            flows = np.array(["underflow", "overflow"])[np.isinf(axis.edges[[0, -1]])]
            if len(flows):
                self._label = joined(self._label, f"with {' and '.join(flows)}")
        unit = UNIT.search(axis.label)
        self.unit = typeset(unit[1]) if unit else "bin width"

    @property
    def widths(self) -> Floats:
        """The width of each bin as it is drawn."""
        return np.diff(self.edges)

    def centres(self, panel: Axes) -> Floats:
        """Where the data of each bin are drawn."""
        if self._points is not None:
            return self._points
        if panel.get_xscale() == "log" and self.edges[0] > 0:
            return np.sqrt(self.edges[1:] * self.edges[:-1])
        return (self.edges[1:] + self.edges[:-1]) / 2

    def mark_axis(self, panels: SpectrumAxes) -> None:
        """Set the limits, the ticks and the label of the x axis that the panels share."""
        unitless = not self.has_widths and self._points is None
        for panel in panels:
            panel.set_xlim(self.edges[0], self.edges[-1])
            if self._names is not None:
                crowded = len("".join(self._names)) > MAX_UPRIGHT_LETTERS
                slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if crowded else {}
                panel.set_xticks(self.centres(panel), map(typeset, self._names), **slant)
            elif unitless:
                panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            if unitless:
                panel.set_xticks([], minor=True)
        panels.main.tick_params(which="both", labelbottom=False)
        if unitless and self._names is None:
            panels.ratio.set_xlabel(f"Bin of {self._label}" if self._label else "Bin")
        else:
            panels.ratio.set_xlabel(self._label)


def rows_of(channel: Channel, order: Order) -> list[Channel]:
    """A channel along its longest axis, once for each bin of its other axes, which is its name."""
    if len(channel.axes) < 2:
        return [channel]
    along = int(np.argmax(channel.shape))
    others = [axis for index, axis in enumerate(channel.axes) if index != along]
    numbers = np.arange(channel.bins.start, channel.bins.stop).reshape(channel.shape, order=order)
    numbers = np.moveaxis(numbers, along, -1)
    rows = []
    for place in np.ndindex(numbers.shape[:-1]):
        bins = numbers[place].tolist()
        step = bins[1] - bins[0] if len(bins) > 1 else 1
        name = joined(channel.name, *map(_bin_name, others, place))
        rows.append(Channel(name, slice(bins[0], bins[-1] + 1, step), (channel.axes[along],), ()))
    return rows


def _unrolled_names(channel: Channel, order: Order) -> tuple[str, ...] | None:
    """The name of each bin of several axes, if any axis has names and there is room for them."""
    size = prod(channel.shape)
    if size > MAX_NAMES or all(axis.names is None for axis in channel.axes):
        return None
    places = np.transpose(np.unravel_index(range(size), channel.shape, order=order))
    return tuple(joined(*map(_bin_place, channel.axes, place)) for place in places)


def _bin_name(axis: BinAxis, index: int) -> str:
    place = _bin_place(axis, index)
    return f"{axis.label}: {place}" if axis.label and axis.names is None else place


def _bin_place(axis: BinAxis, index: int) -> str:
    if axis.names is not None:
        return axis.names[index]
    if axis.edges is not None:
        return "{:.4g} to {:.4g}".format(*axis.edges[index : index + 2])
    if axis.points is not None:
        return f"{axis.points[index]:.4g}"
    return f"row {index}"


def _closed(edges: Floats) -> Floats:
    """Edges in which a bin that has no end is as wide as its neighbour."""
    is_open = np.isinf(edges[[0, -1]]).astype(int)
    return np.pad(edges[np.isfinite(edges)], is_open, mode="reflect", reflect_type="odd")
