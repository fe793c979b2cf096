"""Values on axes: what every reader returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, first_index
from fitkit.errors import FitkitError

Order = Literal["C", "F"]
FlowRule = Literal["warn", "ignore", "fold"]


def _frozen(values: ArrayLike) -> Floats:
    array = np.asarray(values, dtype=float).view()
    array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False)
class BinAxis:
    """One axis of an array, with whatever its source says about the bins.

    Attributes
    ----------
    size
        The number of bins.
    edges
        The `size + 1` bin edges, or None.
    points
        One coordinate a bin, as in a graph, or None.
    names
        One name a bin, as on a category axis, or None.
    label
        The axis title.
    row_order
        For the axis of a table: "sorted" if its rows were put in rising order, "mixed" if the
        rows and columns of a matrix list their bins in different orders, and "unsorted" if its
        labels are numbers or ranges that do not rise. Otherwise None.
    """

    size: int
    edges: Floats | None = None
    points: Floats | None = None
    names: tuple[str, ...] | None = None
    label: str = ""
    row_order: Literal["sorted", "mixed", "unsorted"] | None = None

    def __post_init__(self) -> None:
        if self.edges is not None:
            object.__setattr__(self, "edges", _frozen(np.array(self.edges)))
        if self.points is not None:
            object.__setattr__(self, "points", _frozen(np.array(self.points)))

    @classmethod
    def from_edges(cls, edges: ArrayLike, *, label: str = "") -> "BinAxis":
        """The axis with these increasing edges."""
        what = f"The bin edges of {label!r}" if label else "The bin edges"
        try:
            array = np.array(edges, dtype=float)
        except (TypeError, ValueError):
            array = np.empty(0)
        if array.ndim != 1 or array.size < 2:
            raise FitkitError(f"{what} are {edges!r}. Give a flat list of two or more numbers.")
        backwards = ~(array[1:] > array[:-1])
        if backwards.any():
            (i,) = first_index(backwards)
            raise FitkitError(
                f"{what} have {array[i + 1]:g} after {array[i]:g}. List every edge, in "
                "increasing order: one more than there are bins."
            )
        return cls(array.size - 1, edges=array, label=label)

    @property
    def centres(self) -> Floats:
        """The points, or the middles of the bins, or else 0, 1, 2, ..."""
        if self.points is not None:
            return self.points
        if self.edges is None:
            return np.arange(self.size, dtype=float)
        return (self.edges[:-1] + self.edges[1:]) / 2

    @property
    def numbers_its_bins(self) -> bool:
        """Whether the edges or points merely count, as 0, 1, 2, ... or 0.5, 1.5, 2.5, ... do."""
        marks = self.points if self.edges is None else self.edges
        if marks is None or not marks.size:
            return False
        return marks[0] in (-0.5, 0, 0.5, 1) and bool(np.all(np.diff(marks) == 1))

    def describe(self) -> str:
        """The axis as in '10 bins from 0 to 5'."""
        span = "" if self.edges is None else f" from {self.edges[0]:g} to {self.edges[-1]:g}"
        return f"1 bin{span}" if self.size == 1 else f"{self.size} bins{span}"


@dataclass(frozen=True)
class Flow:
    """The content beyond one end of an axis. Corners count for the first axis they are beyond."""

    axis: int
    side: Literal["underflow", "overflow", "outside"]
    content: float

    def __str__(self) -> str:
        if self.side == "outside":
            return f"{self.content:g} outside the bins"
        return f"{self.content:g} in the {self.side} of {axis_name(self.axis)}"


@dataclass(frozen=True, eq=False)
class Binned:
    """An array as read from a source.

    Attributes
    ----------
    values
        Read-only floats without flow bins, indexed [x, y, ...] or [row, column].
    axes
        One `BinAxis` a dimension.
    variances
        The sums of squared weights, where the source keeps them, or None.
    flow
        The flow bins that were filled.
    title
        The source's own title.
    source
        Where it came from, for messages.
    columns
        The names of the columns, if this is a whole table with a header.
    has_gaps
        Whether the source marks some values as missing. They are NaN, and a `Dataset` masks them.
    """

    values: Floats
    axes: tuple[BinAxis, ...] = ()
    variances: Floats | None = None
    flow: tuple[Flow, ...] = ()
    title: str = ""
    source: str = ""
    columns: tuple[str, ...] = ()
    has_gaps: bool = False

    def __post_init__(self) -> None:
        values = _frozen(self.values)
        object.__setattr__(self, "values", values)
        object.__setattr__(self, "axes", tuple(self.axes) or bare_axes(values.shape))
        if self.variances is not None:
            object.__setattr__(self, "variances", _frozen(self.variances))
        sizes = tuple(axis.size for axis in self.axes)
        if sizes != values.shape:
            raise FitkitError(
                f"The values{f' of {self.source}' if self.source else ''} have shape "
                f"{values.shape}, but their axes have {sizes} bins. Each axis needs one edge "
                "more than it has bins."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of bins on each axis."""
        return self.values.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.values, dtype=dtype, copy=copy)


def bare_axes(shape: Sequence[int]) -> tuple[BinAxis, ...]:
    """Axes of which only the sizes are known."""
    return tuple(BinAxis(size) for size in shape)


def axis_name(index: int) -> str:
    """'x', 'y', 'z', then 'axis 3' and so on."""
    return "xyz"[index] if index < 3 else f"axis {index}"


def from_flow_bins(
    values: ArrayLike,
    variances: ArrayLike | None,
    axes: Sequence[BinAxis],
    *,
    fold: bool,
    title: str = "",
) -> Binned:
    """Arrays with a flow bin at both ends of every axis, cut to size or folded inwards."""
    contents = np.asarray(values)
    flow = []
    for index in range(contents.ndim):
        beyond = np.moveaxis(contents[(slice(1, -1),) * index], index, 0)
        underflow, overflow = beyond[[0, -1]].astype(float)
        if underflow.any():
            flow.append(Flow(index, "underflow", float(underflow.sum())))
        if overflow.any():
            flow.append(Flow(index, "overflow", float(overflow.sum())))

    inner_variances = None if variances is None else _without_flow(variances, fold)
    return Binned(_without_flow(contents, fold), tuple(axes), inner_variances, tuple(flow), title)


def _without_flow(given: ArrayLike, fold: bool) -> Floats:
    array = np.asarray(given)
    if fold:
        array = array.astype(float)  # a copy
        for index in range(array.ndim):
            along = np.moveaxis(array, index, 0)
            along[1] += along[0]
            along[-2] += along[-1]
    return array[(slice(1, -1),) * array.ndim].astype(float, order="C")
