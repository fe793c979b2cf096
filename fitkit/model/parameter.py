"""A physics parameter: its name, its nodes, and its limits or period."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, element, finite_array, first_index
from fitkit.errors import FitkitError, unknown_name

# Coordinates that differ by less than this share of their size differ only by rounding.
ROUNDING = 1e-12
# Nodes that span this share of a period repeat the first, perhaps in single precision.
WHOLE_PERIOD = 1 - 1e-6


@dataclass(frozen=True, eq=False, init=False)
class Parameter:
    """A parameter of a model: its name, its nodes, and its limits or period.

    Models that are combined share their parameters by name. A parameter never changes.

    Parameters
    ----------
    name : str
        The keyword by which a model function receives it.
    nodes : array_like of shape (nodes,)
        Increasing values: where a grid model is given, and where a scan goes by default.
    limits : (float or None, float or None), optional
        The physical bounds, with None for no bound. Fits run to them wherever the model is
        defined: a function past its nodes too, and a grid between them. An end of a grid that is
        no limit is open.
    period : float, optional
        Makes the parameter periodic. Leave out the node that repeats the first one.
    discrete : bool
        Whether the nodes are its only values, as for a mass ordering. Every fit tries them all.
    label : str, optional
        The text on a plot's axis; the name by default.
    value_labels : dict, optional
        What plots call the values of a discrete parameter, as in `{1: "Normal", -1: "Inverted"}`.

    Examples
    --------
    >>> import numpy as np
    >>> from fitkit import Parameter
    >>> signal = Parameter("signal", np.linspace(0, 20, 41), limits=(0, None))
    >>> phase = Parameter("phase", np.arange(0, 360, 15), period=360)
    >>> ordering = Parameter("ordering", [-1, 1], discrete=True)
    >>> signal.bounds
    (0.0, inf)
    """

    # `fingerprint` hashes these by name, so renaming one would orphan users' checkpoints.
    name: str
    nodes: Floats
    limits: tuple[float | None, float | None]
    period: float | None
    discrete: bool
    label: str
    value_labels: dict[float, str]

    def __init__(
        self,
        name: str,
        nodes: ArrayLike,
        *,
        limits: tuple[float | None, float | None] | None = None,
        period: float | None = None,
        discrete: bool = False,
        label: str | None = None,
        value_labels: Mapping[Any, str] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise FitkitError(f"A parameter's name must be text, not {name!r}.")
        checked_nodes = finite_array(nodes, f"The list of nodes of {name!r}")
        checked_limits = _checked_limits(name, limits)
        if period is not None:
            period = scalar(period, f"The period of {name!r}")
            if period <= 0:
                raise FitkitError(f"The period of {name!r} is {period:g}. Give one above 0.")
        # This is how a frozen dataclass sets its fields.
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "nodes", checked_nodes)
        object.__setattr__(self, "limits", checked_limits)
        object.__setattr__(self, "period", period)
        object.__setattr__(self, "discrete", bool(discrete))
        object.__setattr__(self, "label", name if label is None else label)
        object.__setattr__(self, "value_labels", _checked_value_labels(name, value_labels))
        _check_nodes(self)

    @property
    def bounds(self) -> tuple[float, float]:
        """The (low, high) limits, with infinities where there are none."""
        low, high = self.limits
        return -np.inf if low is None else low, np.inf if high is None else high

    @property
    def rounding(self) -> float:
        """The largest difference at which two values count as one: 1e-12 of the largest node.

        :meta private:
        """
        return ROUNDING * max(abs(self.nodes[0]), abs(self.nodes[-1]))

    def on_limit(self, value: float) -> bool:
        """Whether a value is on a declared limit, but for rounding.

        That is always so for a discrete parameter, which cannot go past any of its values.

        :meta private:
        """
        return self.discrete or any(abs(value - bound) <= self.rounding for bound in self.bounds)

    def with_nodes(self, nodes: ArrayLike) -> "Parameter":
        """Make the same parameter on other nodes.

        Parameters
        ----------
        nodes : array_like of shape (nodes,)
            Increasing, and within the limits. For a discrete parameter, some of its values.

        Returns
        -------
        Parameter

        Examples
        --------
        >>> from fitkit import Parameter
        >>> Parameter("signal", [0, 5, 10], limits=(0, None)).with_nodes([1, 2]).limits
        (0.0, None)
        """
        if self.discrete:
            nodes = allowed_values(self, nodes)
        return Parameter(
            self.name,
            nodes,
            limits=self.limits,
            period=self.period,
            discrete=self.discrete,
            label=self.label,
            value_labels=self.value_labels,
        )

    def wrap(self, values: ArrayLike) -> Floats:
        """Move values by whole periods into the period that starts at the first node.

        Parameters
        ----------
        values : array_like of any shape

        Returns
        -------
        ndarray
            Of the same shape. Without a period, the values are unchanged.

        Examples
        --------
        >>> from fitkit import Parameter
        >>> Parameter("phase", [0, 120, 240], period=360).wrap([-90, 400])
        array([270.,  40.])
        """
        array = np.asarray(values, dtype=float)
        if self.period is None:
            return array
        turns = np.floor((array - self.nodes[0]) / self.period + ROUNDING)
        return np.maximum(array - turns * self.period, self.nodes[0])


def _check_nodes(parameter: Parameter) -> None:
    name = parameter.name
    nodes = parameter.nodes
    if nodes.ndim != 1 or not nodes.size:
        raise FitkitError(
            f"The nodes of {name!r} have shape {nodes.shape}. Give a flat list of values."
        )
    backwards = np.diff(nodes) <= 0
    if backwards.any():
        (i,) = first_index(backwards)
        raise FitkitError(
            f"Node {i + 1} of {name!r} is {nodes[i + 1]:g}, after {nodes[i]:g}. "
            "Sort the nodes and remove repeats."
        )
    allowed_values(parameter, nodes)
    if parameter.period is None:
        return
    if parameter.limits != (None, None) or parameter.discrete:
        raise FitkitError(f"{name!r} has a period, so it cannot have limits or be discrete.")
    if np.ptp(nodes) >= WHOLE_PERIOD * parameter.period:
        raise FitkitError(
            f"The nodes of {name!r} run from {nodes[0]:g} to {nodes[-1]:g}, which is its whole "
            f"period of {parameter.period:g} or more. Leave out the end point, as "
            "evenly spaced nodes do with `endpoint` set to false."
        )


def allowed_values(parameter: Parameter, values: ArrayLike) -> Floats:
    """The values, wrapped. Refuses any that the parameter cannot take, but for rounding."""
    low, high = parameter.bounds
    if isinstance(values, float) and low < values < high and not parameter.discrete:
        return parameter.wrap(values)  # the usual case, at a tenth of the cost
    array = finite_array(values, f"The value of {parameter.name!r}")
    clipped = np.minimum(np.maximum(array, low), high)
    outside = np.abs(clipped - array) > parameter.rounding
    if outside.any():
        raise FitkitError(
            f"{parameter.name!r} is {element(array, outside)}, outside its limits "
            f"{parameter.limits}. Change the value or widen the limits."
        )
    if not parameter.discrete:
        return parameter.wrap(clipped)
    nearest = parameter.nodes[np.abs(array[..., None] - parameter.nodes).argmin(axis=-1)]
    between = np.abs(nearest - array) > parameter.rounding
    if between.any():
        raise FitkitError(
            f"The discrete {parameter.name!r} is {element(array, between)}. Give one of "
            f"{parameter.nodes.tolist()}; in MINUIT, fix it, or use cost.fit()."
        )
    return nearest


def scalar(value: ArrayLike, what: str) -> float:
    """One finite number, which the user knows as `what`."""
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    array = finite_array(value, what)
    if array.ndim:
        raise FitkitError(f"{what} has shape {array.shape}. Give one number.")
    return float(array)


def _checked_value_labels(name: str, labels: Mapping[Any, str] | None) -> dict[float, str]:
    """The labels by number. Files give the numbers as text."""
    try:
        given = dict(labels or {})
    except (TypeError, ValueError):
        raise FitkitError(
            f"The value_labels of {name!r} are {labels!r}. Give a text for each number, as in "
            "{1: 'Normal', -1: 'Inverted'}."
        ) from None
    by_number = {}
    for value, text in given.items():
        try:
            by_number[float(value)] = str(text)
        except (TypeError, ValueError):
            raise FitkitError(
                f"The value_labels of {name!r} have the key {value!r}, which is no number. Make "
                "each key a value of the parameter, and follow it with its text."
            ) from None
    return by_number


def _checked_limits(
    name: str, limits: tuple[float | None, float | None] | None
) -> tuple[float | None, float | None]:
    if limits is None:
        return None, None
    try:
        low, high = limits
        low = -np.inf if low is None else float(low)
        high = np.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise _bad_limits(name, limits) from None
    if not low < high:
        raise _bad_limits(name, limits)
    return None if low == -np.inf else low, None if high == np.inf else high


def _bad_limits(name: str, limits: object) -> FitkitError:
    return FitkitError(
        f"The limits of {name!r} are {limits!r}. Give two numbers, the lower first, "
        "with -inf or inf for no bound."
    )


def position(parameters: Sequence[Parameter], name: str) -> int:
    """Where the parameter called `name` stands."""
    names = [parameter.name for parameter in parameters]
    if name not in names:
        raise unknown_name("parameter", name, names)
    return names.index(name)


def require_values_by_name(values: object) -> None:
    """Refuse a list, or anything else, in place of a dict of values."""
    if not isinstance(values, Mapping):
        raise FitkitError(f"The values are given as {values!r}. Give a dict from names to values.")


def checked_values(
    parameters: Sequence[Parameter], values: Mapping[str, float]
) -> dict[str, float]:
    """One checked and wrapped value for each of some of the parameters."""
    require_values_by_name(values)
    checked = {}
    for name, value in values.items():
        parameter = parameters[position(parameters, name)]
        checked[name] = float(allowed_values(parameter, scalar(value, f"The value of {name!r}")))
    return checked


def require_all(parameters: Sequence[Parameter], points: Mapping[str, ArrayLike]) -> None:
    """Refuse a point that does not name exactly these parameters."""
    require_values_by_name(points)
    for name in points:
        position(parameters, name)
    missing = [parameter.name for parameter in parameters if parameter.name not in points]
    if missing:
        raise FitkitError(f"The point has no value for {missing[0]!r}. Give every parameter one.")


def coordinates(parameters: Sequence[Parameter], points: Mapping[str, ArrayLike]) -> Floats:
    """Checked and wrapped points, of shape (..., parameters), from a value for every name."""
    require_all(parameters, points)
    columns = [allowed_values(parameter, points[parameter.name]) for parameter in parameters]
    if not any(column.ndim for column in columns):
        return np.array(columns)
    try:
        return np.stack(np.broadcast_arrays(*columns), axis=-1)
    except ValueError:
        shapes = {p.name: column.shape for p, column in zip(parameters, columns, strict=True)}
        raise FitkitError(f"The points have shapes {shapes}. Give them one length.") from None


def describe(parameters: Sequence[Parameter], point: ArrayLike) -> str:
    """A point as in 'mass=1.5, delta=0'."""
    values = np.ravel(point)
    return ", ".join(f"{p.name}={value:g}" for p, value in zip(parameters, values, strict=True))


def mesh(axes: Sequence[Floats]) -> Floats:
    """Every combination of the values on `axes`, of shape (*lengths, axes)."""
    points = np.empty((*map(len, axes), len(axes)))
    for axis, values in enumerate(np.ix_(*axes)):
        points[..., axis] = values
    return points
