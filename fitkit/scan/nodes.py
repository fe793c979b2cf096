"""The nodes and the points that a user asks for, checked."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fitkit.errors import FitkitError
from fitkit.execution.chunks import Point
from fitkit.model.parameter import Parameter, checked_values, mesh, position

MAX_TOYS = 1_000_000_000  # in one scan; each keeps 9 bytes
MAX_NODES = 1_000_000


def scanned_parameters(
    parameters: Sequence[Parameter],
    over: Mapping[str, ArrayLike] | Iterable[str] | None,
    fixed: Mapping[str, float],
) -> tuple[Parameter, ...]:
    """The parameters of a scan, on its nodes. `over` is as in `FCScanner.scan`."""

    def named(name: str) -> Parameter:
        return parameters[position(parameters, name)]

    if over is None:
        over = [parameter.name for parameter in parameters if parameter.name not in fixed]
    if not isinstance(over, Iterable):
        raise FitkitError(
            f"`over` is {over!r}. Give names of parameters, such as [{parameters[0].name!r}], or "
            "a dict of their nodes."
        )
    if not isinstance(over, Mapping):
        names = [over] if isinstance(over, str) else over
        over = {name: named(name).nodes for name in names}
    scanned = tuple(named(name).with_nodes(nodes) for name, nodes in over.items())
    if both := sorted(over.keys() & fixed.keys()):
        raise FitkitError(f"{both[0]!r} is in both `over` and `fixed`. Take it out of one.")
    if not scanned:
        raise FitkitError("Every parameter is fixed. Leave at least one to scan.")
    return scanned


def tested_point(
    parameters: Sequence[Parameter], point: Mapping[str, float], fixed: Mapping[str, float]
) -> Point:
    """The checked values of some tested parameters, none of which may be fixed."""
    if not isinstance(point, Mapping) or not point:
        name = parameters[0].name
        raise FitkitError(f"The point is {point!r}. Give a dict, such as {{{name!r}: 0}}.")
    if both := sorted(point.keys() & fixed.keys()):
        raise FitkitError(f"{both[0]!r} is in both the point and `fixed`. Take it out of one.")
    return checked_values(parameters, point)


def grid_points(scanned: Sequence[Parameter]) -> list[Point]:
    """The point at each node, the last parameter running fastest."""
    names = [parameter.name for parameter in scanned]
    nodes = mesh([parameter.nodes for parameter in scanned]).reshape(-1, len(names))
    return [dict(zip(names, node, strict=True)) for node in nodes.tolist()]


def on_grid(scanned: Sequence[Parameter], values: ArrayLike) -> NDArray[Any]:
    """A value for each of `grid_points`, as an array with one axis a parameter."""
    return np.reshape(values, [len(parameter.nodes) for parameter in scanned])


def require_size(scanned: Sequence[Parameter], n_toys: int) -> None:
    """Refuse a scan that could not be held."""
    shape = tuple(len(parameter.nodes) for parameter in scanned)
    nodes = np.prod(shape, dtype=float)
    if nodes > MAX_NODES or nodes * n_toys > MAX_TOYS:
        raise FitkitError(
            f"A scan of {shape} nodes with {n_toys} toys each is past the limits of "
            f"{MAX_NODES:.0e} nodes and {MAX_TOYS:.0e} toys. Use fewer nodes or toys."
        )
