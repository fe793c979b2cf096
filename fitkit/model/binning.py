"""The channels and axes that each part of a model came with, and checks that they agree."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from fitkit.arrays import Floats, Ints, finite_array
from fitkit.errors import FitkitError, FitkitWarning
from fitkit.files.binned import BinAxis, Order
from fitkit.files.binning import (
    check_binning,
    check_matrix_binning,
    check_order_is_known,
    positions_by_name,
)
from fitkit.files.rows import are_ranges
from fitkit.model.dataset import Dataset

Axes = tuple[BinAxis, ...]
# The axes of each channel. A part without channels has one, named "".
Channels = dict[str, Axes]

# What `Binning` and messages call a model's parts.
EXPECTED = "the prediction"
COVARIANCE = "the covariance"
FRACTIONAL_COVARIANCE = "the fractional covariance"


def source_key(name: str) -> str:
    return f"the source {name!r}"


def fractional_source_key(name: str) -> str:
    return f"the fractional source {name!r}"


class PartBinning(NamedTuple):
    """How one part of a model was binned where it came from."""

    channels: Channels
    place: str  # for messages
    is_matrix: bool = False
    was_read: bool = False  # from a file or a histogram, and not given as an array or a function
    given_flat: str = ""  # a piece of it that came flat, in a channel that has several axes


@dataclass(frozen=True, eq=False)
class Binning:
    """The binning of each part of a model, and the order in which several axes are flattened.

    A part that came with no binning, such as a bare matrix, is not listed.
    """

    parts: Mapping[str, PartBinning]
    order: Order = "C"

    @property
    def has_several_axes(self) -> bool:
        """Whether the order of flattening matters to any vector."""
        vectors = [part for part in self.parts.values() if not part.is_matrix]
        return any(len(axes) > 1 for part in vectors for axes in part.channels.values())

    def check(self, reference: Channels, name: str) -> None:
        """Refuse any part whose bins are not those of `reference`, saying where they differ."""
        for part in self.parts.values():
            _check_part(part, reference, name)

    def check_against(self, data: Dataset) -> None:
        """Refuse any part whose bins are not the data's, or are in an order that is not known."""
        self.check(data_channels(data), "the data")
        for part in self.parts.values():
            for axes in part.channels.values():
                check_order_is_known(axes, part.place)

    def by_name(self, key: str, reference: Channels) -> tuple[Ints | None, "Binning"]:
        """The permutation that puts a matrix's named bins in the order of `reference`.

        It comes with the binning of the permuted matrix, and is None if no names call for one.
        """
        part = self.parts.get(key)
        if part is None or len(part.channels) != len(reference):
            return None, self
        channels = dict(part.channels)
        permutation: list[int] = []
        for (name, axes), wanted in zip(part.channels.items(), reference.values(), strict=True):
            rows = axes[0]
            positions = None
            if len(wanted) == 1 and rows.names == axes[1].names:
                positions = positions_by_name(wanted[0], rows)
            if positions is not None and (rows.row_order or rows.names != wanted[0].names):
                named = BinAxis(wanted[0].size, names=wanted[0].names)
                channels[name] = (named, named)
            start = len(permutation)
            permutation += [start + position for position in positions or range(rows.size)]
        if channels == part.channels:
            return None, self
        parts = {**self.parts, key: part._replace(channels=channels)}
        return np.array(permutation), replace(self, parts=parts)

    def permutation(self, key: str, order: Order) -> Ints | None:
        """The indices that flatten a vector in another order, or None if it has no binning."""
        if key not in self.parts:
            return None
        pieces = []
        start = 0
        for axes in self.parts[key].channels.values():
            stop = start + bin_count(axes)
            positions = np.arange(start, stop).reshape([a.size for a in axes], order=self.order)
            pieces.append(positions.ravel(order))
            start = stop
        return np.concatenate(pieces)


def permuted_matrix(matrices: Floats, permutation: Ints, what: str) -> Floats:
    """Matrices of shape (..., bins, bins), with rows and columns in another order."""
    rows, columns = np.ix_(permutation, permutation)
    return finite_array(matrices[..., rows, columns], what)


def data_channels(data: Dataset) -> Channels:
    """The axes of each of a dataset's channels."""
    return {channel.name: channel.axes for channel in data.channels}


def bin_count(axes: Sequence[BinAxis]) -> int:
    """The number of bins that some axes span."""
    return prod(axis.size for axis in axes)


def are_bare(axes: Sequence[BinAxis]) -> bool:
    """Whether some axes say nothing of their bins but how many there are."""
    return all(axis.edges is None and axis.names is None and axis.points is None for axis in axes)


def describe_bin(slices: Mapping[str, slice], index: int) -> str:
    """A bin as in "bin 3 of 'far'", given where each channel lies among all the bins."""
    for name, bins in slices.items():
        if name and bins.start <= index < bins.stop:
            return f"bin {index - bins.start} of {name!r}"
    return f"bin {index}"


def joined_axes(channels: Channels) -> Axes:
    """The axes of the only channel, or one plain axis over the bins of several."""
    if len(channels) == 1:
        return next(iter(channels.values()))
    return (BinAxis(sum(bin_count(axes) for axes in channels.values())),)


def require_same_channels(part: PartBinning, reference: Channels, name: str) -> None:
    """Refuse a part whose channels are not those of `reference`, if both have several."""
    both_have_channels = len(part.channels) > 1 and len(reference) > 1
    if both_have_channels and list(part.channels) != list(reference):
        raise FitkitError(
            f"The channels are {list(reference)} in {name} but {list(part.channels)} in "
            f"{part.place}. Give both the same channels, in the same order."
        )


def _check_part(part: PartBinning, reference: Channels, name: str) -> None:
    require_same_channels(part, reference, name)
    if len(part.channels) != len(reference):
        if not part.is_matrix:
            check_binning(joined_axes(reference), joined_axes(part.channels), (name, part.place))
        return
    for (channel, wanted), axes in zip(reference.items(), part.channels.values(), strict=True):
        reference_name = f"channel {channel!r} of {name}" if channel else name
        names = (reference_name, part.place)
        if part.was_read:
            _check_rows_were_not_moved(wanted, axes, names)
        if part.is_matrix:
            check_matrix_binning(wanted, axes, names)
        else:
            check_binning(*_comparable(wanted, axes, names), names)


def _comparable(first: Axes, second: Axes, names: tuple[str, str]) -> tuple[Axes, Axes]:
    """The axes, less the edges of one that stands for bin numbers while the other does not."""
    if len(first) != 1 or len(second) != 1 or first[0].size != second[0].size:
        return first, second
    plain = (BinAxis(first[0].size),)
    if _stands_for_bin_numbers(first[0], second[0], names[0], names[1]):
        return plain, second
    if _stands_for_bin_numbers(second[0], first[0], names[1], names[0]):
        return plain, first
    return first, second


def _stands_for_bin_numbers(axis: BinAxis, other: BinAxis, name: str, other_name: str) -> bool:
    """Whether `axis` only counts the bins of `other`. Warns if that has to be guessed."""
    other_has_gaps = other.points is not None and other.names is not None
    if not axis.numbers_its_bins or (other.edges is None and not other_has_gaps):
        return False
    if re.search(r"(?i)\b(bins?|index)\b", axis.label):
        return True
    if axis.label or other.numbers_its_bins:
        return False
    warnings.warn(
        f"There are {axis.describe()} in {name} and {other.describe()} in {other_name}. The first "
        "are taken for bin numbers. If they are, title that axis 'bin'.",
        FitkitWarning,
        stacklevel=2,
    )
    return True


def _check_rows_were_not_moved(table: Axes, other: Axes, names: tuple[str, str]) -> None:
    """Refuse to pair a table that was sorted with a file that may follow its rows as listed."""
    if len(table) != 1 or table[0].row_order != "sorted":
        return
    axis = other[0]
    has_useful_names = axis.names and (table[0].names or are_ranges(axis.names))
    only_lists = axis.edges is None and axis.points is None and not has_useful_names
    if only_lists or (axis.numbers_its_bins and not table[0].numbers_its_bins):
        raise FitkitError(
            f"The rows of {names[0]} were put in rising order, and {names[1]} does not say where "
            "its bins are, so it may follow either order. List the bins of both in rising order, "
            "or give the latter as an array in that order."
        )
