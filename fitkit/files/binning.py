"""Comparing the binnings of data, predictions and covariances."""

from collections.abc import Sequence
from math import prod

import numpy as np

from fitkit.arrays import Floats
from fitkit.errors import FitkitError
from fitkit.files.binned import BinAxis, axis_name

Names = tuple[str, str]


def binning_difference(
    first: Sequence[BinAxis], second: Sequence[BinAxis], names: Names = ("the first", "the second")
) -> str | None:
    """Where two binnings first differ, in words, or None if they agree.

    Only what both know is compared: a plain array matches any axes of its shape, and a flat
    list of bins matches several axes with as many bins in all.
    """
    shapes = f"the shape is {_shape(first)} in {names[0]} but {_shape(second)} in {names[1]}"
    if len(first) != len(second):
        flat = min(first, second, key=len)
        is_flat = len(flat) <= 1 and all(map(_only_counts, flat))
        return None if is_flat and _bins(first) == _bins(second) else shapes
    if _shape(first) != _shape(second) and _shape(first) == _shape(second[::-1]):
        return f"{shapes}, so the axes may be swapped"
    for index, (one, other) in enumerate(zip(first, second, strict=True)):
        difference = _axis_difference(one, other, names)
        if difference is None:
            continue
        if label := one.label or other.label:
            return f"on {axis_name(index)} ({label}), {difference}"
        return f"on {axis_name(index)}, {difference}" if len(first) > 1 else difference
    return None


def check_binning(first: Sequence[BinAxis], second: Sequence[BinAxis], names: Names) -> None:
    """Raise an error that says where two binnings differ, if they do.

    `names` are as in ("the data", "the prediction").
    """
    if difference := binning_difference(first, second, names):
        raise FitkitError(f"The binning differs: {difference}. Give both the same bins.")


def check_matrix_binning(bins: Sequence[BinAxis], matrix: Sequence[BinAxis], names: Names) -> None:
    """Check that a matrix has a row and a column for each of the `bins`.

    A matrix whose axes just number the bins, as a TH2 covariance often does, needs only the size.
    """
    if len(matrix) != 2:
        raise FitkitError(f"The shape of {names[1]} is {_shape(matrix)}. Give a square matrix.")
    for axis in matrix:
        plain = axis.numbers_its_bins or len(bins) > 1
        named = axis.names if len(bins) == 1 else None
        check_binning(bins, [BinAxis(axis.size, names=named) if plain else axis], names)


def check_order_is_known(axes: Sequence[BinAxis], place: str) -> None:
    """Refuse a matrix of named bins that does not show which of them comes first."""
    for axis in axes:
        if axis.row_order not in ("mixed", "unsorted"):
            continue
        first = repr(axis.names[0]) if axis.names else f"{axis.centres[0]:g}"
        if axis.row_order == "unsorted":
            raise FitkitError(
                f"The labels of {place} are not in rising order, so it does not show whether "
                f"{first} is the first bin. Sort its rows and columns, or remove the labels if the "
                "data are in this order too."
            )
        raise FitkitError(
            f"The rows and columns of {place} list their bins in different orders, so it does "
            f"not show whether {first} is the first bin. Use it with data that name their bins, "
            "or list both in the order of the data."
        )


def positions_by_name(wanted: BinAxis, given: BinAxis) -> list[int] | None:
    """Where `given` has each bin of `wanted`, if both name the same bins, each of them once."""
    if not wanted.names or not given.names:
        return None
    positions = {name: position for position, name in enumerate(given.names)}
    if len(positions) < given.size or sorted(wanted.names) != sorted(given.names):
        return None
    return [positions[name] for name in wanted.names]


def _shape(axes: Sequence[BinAxis]) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


def _bins(axes: Sequence[BinAxis]) -> int:
    return prod(_shape(axes))


def _only_counts(axis: BinAxis) -> bool:
    return (axis.edges is None and axis.points is None) or axis.numbers_its_bins


def _axis_difference(one: BinAxis, other: BinAxis, names: Names) -> str | None:
    def contrast(what: str, mine: object, theirs: object) -> str:
        return f"{what} {mine} in {names[0]} but {theirs} in {names[1]}"

    if one.size != other.size:
        return contrast("there are", one.describe(), other.describe())
    if one.names and other.names:
        for index, (mine, theirs) in enumerate(zip(one.names, other.names, strict=True)):
            if mine != theirs:
                return contrast(f"bin {index} is", repr(mine), repr(theirs))
    for kind, ours, others in (
        ("edge", one.edges, other.edges),
        ("point", one.points, other.points),
    ):
        if ours is not None and others is not None:
            apart = ~np.isclose(ours, others, rtol=0, atol=_tolerance(ours))
            if apart.any():
                i = np.argmax(apart)
                return contrast(f"{kind} {i} is", f"{ours[i]:.9g}", f"{others[i]:.9g}")
    for binned, dotted in ((one, other), (other, one)):
        if binned.edges is not None and dotted.points is not None and not dotted.numbers_its_bins:
            low, high = np.sort([binned.edges[:-1], binned.edges[1:]], axis=0)
            slack = _tolerance(binned.edges)
            outside = (dotted.points < low - slack[:-1]) | (dotted.points > high + slack[1:])
            if outside.any():
                i = np.argmax(outside)
                pair = f"from {low[i]:g} to {high[i]:g}", f"at {dotted.points[i]:g}"
                return contrast(f"bin {i} is", *(pair if binned is one else pair[::-1]))
    return None


def _tolerance(marks: Floats) -> Floats:
    """Enough for single precision or six printed digits, but never 1% of a bin."""
    gaps = np.abs(np.diff(marks))
    width = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    size = np.where(np.isfinite(marks), np.abs(marks), 0)
    rounding = 1e-5 * size + 1e-6 * np.where(np.isfinite(width), width, 0)
    return np.minimum(rounding, 0.01 * width)
