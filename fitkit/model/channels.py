"""The channels of a dataset: from counts, edges and masks as users give them to flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Bools, Floats, element, finite_array, regular_array
from fitkit.errors import FitkitError, unknown_name
from fitkit.files.binned import BinAxis, Binned, Flow, Order, axis_name
from fitkit.files.binning import check_binning
from fitkit.files.read import read
from fitkit.model.source_kinds import by_channel, has_axes, has_channels, is_binned_object

Mask = ArrayLike | Mapping[str, ArrayLike]


@dataclass(frozen=True, eq=False)
class Channel:
    """One histogram of a dataset.

    Attributes
    ----------
    name : str
        Its key in the dict that the dataset was made from, or "" if there was none.
    bins : slice
        Where its bins are in `Dataset.counts`.
    axes : tuple of BinAxis
        Its axes, with their edges and labels.
    flow : tuple of Flow
        The underflow and overflow bins that were filled, and are left out.
    """

    name: str
    bins: slice
    axes: tuple[BinAxis, ...]
    flow: tuple[Flow, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of bins on each axis."""
        return tuple(axis.size for axis in self.axes)


class FlatData(NamedTuple):
    """The checked arrays behind a `Dataset`, whose attributes of these names describe them."""

    counts: Floats
    variances: Floats | None
    used: Bools
    channels: tuple[Channel, ...]
    order: Order


def flat_data(counts: Any, variances: Any, edges: Any, order: Order) -> FlatData:
    """The arguments of `Dataset`, checked and laid end to end."""
    if order not in ("C", "F"):
        raise FitkitError(f"order is {order!r}. Give 'C' (last axis fastest) or 'F' (x is).")
    parts = by_channel(counts)
    if not isinstance(edges, Mapping):
        edges = dict.fromkeys(parts, edges)
    unknown = [name for name in edges if name not in parts]
    if unknown:
        raise unknown_name("channel", unknown[0], parts)

    channels = []
    histograms = []
    used = []
    start = 0
    for name, part in parts.items():
        what = f"Channel {name!r}" if has_channels(counts) else "The data"
        histogram = _histogram(part, edges.get(name), what)
        stop = start + histogram.values.size
        channels.append(Channel(name, slice(start, stop), histogram.axes, histogram.flow))
        histograms.append(histogram)
        masked = np.ma.getmask(part) | np.isnan(histogram.values)
        used.append(~masked.ravel(order))
        start = stop

    values = np.concatenate([histogram.values.ravel(order) for histogram in histograms])
    flat_counts = finite_array(np.where(np.isnan(values), 0, values), "The data")
    if variances is None:
        flat_variances = _histogram_variances(histograms, order)
    else:
        flat_variances = flatten(
            _zero_where_masked(variances, counts), channels, order, "the variances"
        )
        _require_not_negative(flat_variances)
    if flat_variances is not None:
        flat_variances.flags.writeable = False
    return FlatData(flat_counts, flat_variances, np.concatenate(used), tuple(channels), order)


def with_mask(data: FlatData, mask: Mask) -> FlatData:
    """The data with more bins left out. `Dataset.masked` describes the mask."""
    if isinstance(mask, Mapping):
        masked = np.zeros(data.counts.size, dtype=bool)
        for name, channel_mask in mask.items():
            channel = find_channel(data.channels, name)
            masked[channel.bins] = _flat_mask(channel_mask, channel.shape, data.order)
    else:
        shape = tuple(axis.size for axis in common_axes(data.channels))
        masked = _flat_mask(mask, shape, data.order)
    used = data.used & ~masked
    if not used.any():
        raise FitkitError("Every bin is masked. A mask marks the bins to leave out.")
    used.flags.writeable = False
    return data._replace(used=used)


def find_channel(channels: Sequence[Channel], name: str) -> Channel:
    """The channel with this name."""
    for channel in channels:
        if channel.name == name:
            return channel
    raise unknown_name("channel", name, [channel.name for channel in channels if channel.name])


def common_axes(channels: Sequence[Channel]) -> tuple[BinAxis, ...]:
    """The axes of the only channel, or one plain axis over the bins of several."""
    if len(channels) == 1:
        return channels[0].axes
    return (BinAxis(channels[-1].bins.stop),)


def flatten(values: Any, channels: Sequence[Channel], order: Order, what: str) -> Floats:
    """Values on the channels' binning as one vector. Messages call them `what`."""

    def flat(source: Any, axes: tuple[BinAxis, ...], place: str) -> Floats:
        binned = read(source if has_axes(source) else finite_array(source, f"The array of {what}"))
        check_binning(axes, binned.axes, (place, what))
        return finite_array(binned.values, what.capitalize()).ravel(order)

    if not isinstance(values, Mapping):
        return flat(values, common_axes(channels), "the data")
    for name in values:
        find_channel(channels, name)
    missing = [channel.name for channel in channels if channel.name not in values]
    if missing:
        raise FitkitError(f"There is no channel {missing[0]!r} in {what}. Add it.")
    pieces = [
        flat(values[channel.name], channel.axes, f"the data's {channel.name!r}")
        for channel in channels
    ]
    return np.concatenate(pieces)


def _zero_where_masked(variances: Any, counts: Any) -> Any:
    """A masked array of variances needs no value in the bins where the counts are masked too."""
    if has_channels(variances) and has_channels(counts):
        return {name: _zero_where_masked(v, counts.get(name)) for name, v in variances.items()}
    are_masked = np.ma.isMaskedArray(variances) and np.ma.isMaskedArray(counts)
    if are_masked and variances.shape == counts.shape:
        return np.ma.where(np.ma.getmaskarray(counts), 0, variances)
    return variances


def _histogram_variances(histograms: Sequence[Binned], order: Order) -> Floats | None:
    """The variances that the histograms bring, if any does. The others hold plain counts."""
    if all(histogram.variances is None for histogram in histograms):
        return None
    pieces = []
    for histogram in histograms:
        variances = histogram.values if histogram.variances is None else histogram.variances
        # ROOT gives the contents of a histogram that kept no variances, even negative ones.
        pieces.append(np.abs(variances).ravel(order))
    return np.concatenate(pieces)


def _require_not_negative(variances: Floats) -> None:
    negative = variances < 0
    if negative.any():
        raise FitkitError(
            f"The variances have {element(variances, negative)}. Give the sums of squared weights."
        )


def _histogram(part: Any, edges: Any, what: str) -> Binned:
    """One channel's counts, with the axes that they bring or that `edges` gives them."""
    if isinstance(part, str | PathLike):
        raise FitkitError(f"{what} is given as {part!r}. To read a file, use Dataset.read.")
    if is_binned_object(part):
        binned = read(part)
        if binned.source:
            what = f"{what} ({binned.source})"
        if not binned.has_gaps:
            finite_array(binned.values, what)
    else:
        values = part.filled(0) if np.ma.isMaskedArray(part) else part
        binned = Binned(finite_array(values, what))
    if binned.columns:
        raise FitkitError(
            f"{binned.source} has the columns {', '.join(map(repr, binned.columns))}. Name the one "
            f"with the counts, as in '{binned.source}:{binned.columns[-1]}'."
        )
    if not binned.values.size:
        raise FitkitError(f"{what} has no bins. Give at least one count.")
    if not binned.shape:
        binned = Binned(binned.values.reshape(1))
    if edges is None:
        return binned

    axes = _axes_from_edges(edges)
    sizes = tuple(axis.size for axis in axes)
    if sizes != binned.shape:
        raise FitkitError(
            f"{what} has shape {binned.shape}, but the edges make {sizes} bins. Give each axis "
            "one edge more than it has bins."
        )
    # An axis that only numbers its bins agrees with any edges.
    brought = [BinAxis(axis.size) if axis.numbers_its_bins else axis for axis in binned.axes]
    check_binning(brought, axes, (binned.source, "edges"))
    return replace(binned, axes=axes)


def _axes_from_edges(edges: Any) -> tuple[BinAxis, ...]:
    is_list = isinstance(edges, Sequence) and not isinstance(edges, str)
    if not is_list or any(isinstance(item, int | float | np.number) for item in edges):
        edges = [edges]  # of a single axis
    axes = []
    for index, item in enumerate(edges):
        if isinstance(item, BinAxis):
            axes.append(item)
            continue
        values = read(item).values if isinstance(item, str | PathLike) else item
        axis = BinAxis.from_edges(values, label=axis_name(index))  # the label is for its errors
        axes.append(replace(axis, label=""))
    return tuple(axes)


def _flat_mask(mask: ArrayLike, shape: tuple[int, ...], order: Order) -> Bools:
    """True for each bin that `mask` marks or lists."""
    given = regular_array(mask, "The mask")
    size = int(np.prod(shape))
    if given.dtype == bool:
        if given.shape not in (shape, (size,)):
            raise FitkitError(f"The mask has shape {given.shape}. Give it the data's, {shape}.")
        return given.ravel(order)
    lists_positions = given.ndim <= 1 and (given.dtype.kind in "iu" or not given.size)
    if not lists_positions or np.unique(given).size < given.size:
        raise FitkitError(
            f"The mask is {mask!r}. Give true or false for each bin, or the positions of the bins "
            "to leave out, each once."
        )
    beyond = given[(given < -size) | (given >= size)]
    if beyond.size:
        raise FitkitError(f"The mask has the position {beyond[0]}. Bins go from 0 to {size - 1}.")
    masked = np.zeros(size, dtype=bool)
    masked[given.astype(int)] = True
    return masked
