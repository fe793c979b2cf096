"""Puts the samples, and all that comes with them, on the model's bins."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from fitkit.arrays import Bools, Floats, finite_array, real_array
from fitkit.errors import FitkitError, unknown_name
from fitkit.files.binned import BinAxis, Binned, bare_axes
from fitkit.files.binning import check_binning
from fitkit.files.read import read
from fitkit.model.binning import Axes, Channels, PartBinning, are_bare, bin_count, describe_bin
from fitkit.model.fields import Field, call, typical_point
from fitkit.model.grid import Grid
from fitkit.model.grid_choice import Interpolation, choose_grid
from fitkit.model.model_files import FlattenedFunction, ModelReader
from fitkit.model.parameter import Parameter
from fitkit.model.samples.composition import Component
from fitkit.model.samples.counts import SampleCounts, chosen_parameters, has_scale_grid, scale_names
from fitkit.model.samples.scales import SpreadScale, argument_names
from fitkit.model.source_kinds import by_channel, has_axes, has_channels, is_function
from fitkit.model.vectorised import wrapped

UNDEFINED = -np.inf  # what `Bins.spread` makes of a ratio of 0/0, since its NaN is "not given"


class Bins:
    """The channels of all the samples, end to end.

    Parameters
    ----------
    order
        The channels' names. By default the sample with the most channels sets their order, and
        other channels follow as they appear.
    """

    def __init__(self, samples: Sequence[SampleCounts], order: Sequence[str] | None) -> None:
        named = [counts for counts in samples if "" not in counts.channels] or list(samples)
        self.channels: Channels = {}
        owners: dict[str, SampleCounts] = {}
        for counts in sorted(named, key=lambda counts: -len(counts.channels)):
            for name, axes in counts.channels.items():
                if name in owners:
                    _require_same_bins(owners[name], counts, name)
                if name not in owners or _detail(axes) > _detail(self.channels[name]):
                    self.channels[name] = axes
                    owners[name] = counts
        if order is not None:
            if sorted(order) != sorted(self.channels):
                raise FitkitError(
                    f"`channels` is {list(order)}, and the samples have {list(self.channels)}. "
                    "List each of those once."
                )
            self.channels = {name: self.channels[name] for name in order}
        self.was_read = all(counts.was_read for counts in owners.values())
        self.slices: dict[str, slice] = {}
        self._covered: dict[tuple[str, ...], Bools] = {}
        self._given_flat = ""
        self.count = 0
        for name, axes in self.channels.items():
            self.slices[name] = slice(self.count, self.count + bin_count(axes))
            self.count += bin_count(axes)

    @property
    def binning(self) -> PartBinning:
        """As the model records it for its expected counts."""
        return PartBinning(
            self.channels, "the samples", was_read=self.was_read, given_flat=self._given_flat
        )

    def mask(self, channels: Sequence[str]) -> Bools:
        """Which bins are in these channels. The channel "" is all of them."""
        mask = np.zeros(self.count, bool)
        for name in channels:
            mask[self.slices[name] if name else slice(None)] = True
        return mask

    def covered(self, counts: SampleCounts) -> Bools:
        """Which bins a sample has. Each of its variations asks, so the answer is kept."""
        channels = tuple(counts.channels)
        if channels not in self._covered:
            self._covered[channels] = self.mask(channels)
        return self._covered[channels]

    def component(
        self, counts: SampleCounts, parameters: Sequence[Parameter], interpolation: Interpolation
    ) -> Component:
        """The sample on all the bins, as yet without its variations."""
        sample = counts.sample
        size = sum(bin_count(axes) for axes in counts.channels.values())
        if "" in counts.channels and size != self.count:
            raise FitkitError(
                f"The sample {sample.name!r} has {size} bins and no channels, and the others have "
                f"{self.count} in the channels {list(self.channels)}. Give it counts by channel."
            )
        covered = self.mask(list(counts.channels))
        scales = dict.fromkeys(scale_names(sample), covered)
        for name, axes in counts.channels.items():
            self._check_layout(axes, [name], (counts.what, counts.what))
        has_scale = is_function(sample.scale) or has_scale_grid(sample)
        if not has_scale and not counts.parameters:
            return Component(sample.name, self.joined(counts.pieces), None, Grid([]), scales)

        if has_scale_grid(sample):
            template = self._scale_grid(counts, parameters)
        elif has_scale:
            template = self._scale(sample.scale, counts, parameters)
        else:
            template = self._template(counts)
        requested = sample.interpolation or interpolation
        try:
            chosen, grid = choose_grid(requested, template, None, [template])
        except FitkitError as error:
            raise FitkitError(f"In {counts.what}: {error}") from error
        base = self.joined(counts.pieces) if has_scale else covered.astype(float)
        kind = chosen if template.on_nodes else None
        return Component(sample.name, base, template, grid, scales, interpolation=kind)

    def _template(self, counts: SampleCounts) -> Field:
        """Counts that depend on the parameters, on all the bins."""
        what = f"The sample {counts.sample.name!r}"
        if counts.pieces:
            return Field(what, counts.parameters, (self.count,), self.joined(counts.pieces))
        function = counts.sample.counts
        channels = counts.channels
        if "" not in channels:
            channels = {name: channels.get(name, axes) for name, axes in self.channels.items()}
        if list(channels) != [""] or len(channels[""]) > 1 or _gives_histogram(counts):
            function = wrapped(function, lambda inner: FlattenedFunction(inner, channels))
        return Field(what, counts.parameters, (self.count,), function=function)

    def _scale_grid(self, counts: SampleCounts, parameters: Sequence[Parameter]) -> Field:
        """The factors on nodes that multiply a sample's fixed counts, on all the bins."""
        sample = counts.sample
        what = f"the scale of {counts.what}"
        if counts.parameters or not sample.parameters:
            raise FitkitError(
                f"In {counts.what}, the scale is {sample.scale!r:.60}. Give the names of "
                "parameters. Fixed counts may also have a function, or factors on the nodes of "
                "their `parameters`."
            )
        used = chosen_parameters(parameters, sample.parameters)
        reader = ModelReader(used)
        pieces = {name: reader.read(item, what) for name, item in by_channel(sample.scale).items()}
        reader.expected(pieces)  # checks the nodes
        nodes = prod(reader.node_shape)
        rows = {}
        for name, piece in pieces.items():
            axes = piece.axes[len(used) :]
            values = piece.values.reshape(nodes, *piece.shape[len(used) :])
            if values[0].size == 1:  # one factor for all the bins
                rows[name] = Binned(values.ravel())
            else:
                rows[name] = Binned(values, (BinAxis(nodes), *axes))
        factors = self.spread(rows.get("", rows), counts, what, rows=nodes)
        values = np.nan_to_num(factors, nan=1.0).reshape(*reader.node_shape, self.count)
        return Field(f"The scale of {counts.what}", used, (self.count,), values)

    def _scale(self, scale: Any, counts: SampleCounts, parameters: Sequence[Parameter]) -> Field:
        """The function that multiplies a sample's fixed counts, on all the bins."""
        what = f"The scale of {counts.what}"
        used = chosen_parameters(
            parameters, counts.sample.parameters or argument_names(scale, parameters)
        )
        if counts.parameters or not used:
            raise FitkitError(
                f"{what} is a function. Give the sample fixed counts, and let the function take "
                f"some of {[parameter.name for parameter in parameters]} by keyword."
            )
        masks = {name: self.mask([name]) for name in counts.channels}
        masks[""] = self.mask(list(counts.channels))
        function = wrapped(scale, lambda inner: SpreadScale(inner, masks))
        call(function, used, typical_point(used), what)
        return Field(what, used, (self.count,), function=function)

    def joined(self, pieces: dict[str, Floats], fill: float = 0.0) -> Floats:
        """An array of shape (..., bins) from those of some channels."""
        leading_shape = next(iter(pieces.values())).shape[:-1]
        joined = np.full((*leading_shape, self.count), fill)
        for name, values in pieces.items():
            joined[..., self.slices[name] if name else slice(None)] = values
        return joined

    def spread(
        self, source: Any, counts: SampleCounts, what: str, rows: int = 0, *, ratios: bool = False
    ) -> Floats:
        """Numbers that go with a sample's bins, on all the bins, with NaN where there are none.

        The `source` covers the sample's channels in the model's order, or is a dict with some of
        them. A single number stands for every bin. With `rows`, there are that many for each bin.
        If they are `ratios`, a NaN among them becomes `UNDEFINED`.
        """
        if rows and isinstance(source, list | tuple) and len(source) == rows:
            return np.array([self.spread(row, counts, what, ratios=ratios) for row in source])
        leading_shape = (rows,) if rows else ()
        spread = np.full((*leading_shape, self.count), np.nan)
        known = [name for name in self._names(list(counts.channels)) if name]
        for channel, item in by_channel(source).items():
            if has_channels(source) and channel not in known:
                raise FitkitError(f"In {what}: {unknown_name('channel', channel, known)}")
            bins = self.mask([channel]) if channel else self.covered(counts)
            place = f"channel {channel!r} of {what}" if channel else what
            values, axes = _values(item, place, ratios)
            shape = (*leading_shape, int(bins.sum()))
            if values.shape == leading_shape:
                spread[..., bins] = values[..., None]
                continue
            has_rows = values.shape[: len(leading_shape)] == leading_shape
            if not has_rows or values.size != prod(shape):
                raise FitkitError(
                    f"There are values of shape {values.shape} in {place}. Give the shape {shape}."
                )
            channels = [channel] if channel else list(counts.channels)
            self._check_layout(axes[len(leading_shape) :], channels, (counts.what, place))
            spread[..., bins] = values.reshape(shape)
        return spread

    def _names(self, channels: list[str]) -> list[str]:
        """The model's names of some channels, where "" is all of them."""
        return list(self.channels) if "" in channels else channels

    def _check_layout(self, axes: Axes, channels: list[str], names: tuple[str, str]) -> None:
        """Check the axes of values for some channels, and note if they flatten one of those."""
        wanted = [self.channels[name] for name in self._names(channels)]
        if len(wanted) == 1 and (len(axes) > 1 or not are_bare(axes)):
            check_binning(wanted[0], axes, names)
        if len(axes) == 1 and any(len(each) > 1 for each in wanted):
            self._given_flat = self._given_flat or names[1]

    def describe(self, index: int) -> str:
        """A bin, as in "bin 3 of 'far'"."""
        return describe_bin(self.slices, index)


def _values(item: Any, place: str, ratios: bool) -> tuple[Floats, Axes]:
    """An array, a source, or a list of sources with the same bins; and its axes."""
    what = f"The array in {place}"
    if has_axes(item) and isinstance(item, list | tuple):
        rows = [_values(member, place, ratios) for member in item]
        for _, axes in rows[1:]:
            check_binning(rows[0][1], axes, (f"the first row of {place}", "a later one"))
        return np.array([values for values, _ in rows]), (BinAxis(len(rows)), *rows[0][1])
    binned = read(item) if has_axes(item) else None
    values = real_array(item if binned is None else binned.values, what)
    undefined = np.isnan(values) & (ratios and item is not None)
    values = np.where(undefined, UNDEFINED, finite_array(np.where(undefined, 0, values), what))
    return values, bare_axes(values.shape) if binned is None else binned.axes


def _require_same_bins(first: SampleCounts, second: SampleCounts, channel: str) -> None:
    axes = (first.channels[channel], second.channels[channel])
    try:
        check_binning(*axes, (first.what, second.what))
    except FitkitError as error:
        if len(axes[0]) == len(axes[1]):
            raise
        raise FitkitError(
            f"{error} If an array's first axes are nodes, name them in that sample's "
            "`parameters`. If they are not, give it an empty list."
        ) from None


def _detail(axes: Axes) -> tuple[int, bool]:
    """How much some axes say about their bins, for comparison."""
    return len(axes), not are_bare(axes)


def _gives_histogram(counts: SampleCounts) -> bool:
    return not all(are_bare(axes) for axes in counts.channels.values())
