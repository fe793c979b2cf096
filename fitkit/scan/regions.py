"""Intervals and contours from a verdict at each node and a crossing on each link between two."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fitkit.arrays import Bools, Floats
from fitkit.errors import FitkitError
from fitkit.inputs.parameter import Parameter, position, scalar
from fitkit.printing import rounded


class Link(NamedTuple):
    """The stretch from the `node` with this index to the next one along `axis`."""

    node: tuple[int, ...]
    axis: int

    def far_node(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The node at the other end."""
        return tuple((i + (a == self.axis)) % shape[a] for a, i in enumerate(self.node))


class Crossing(NamedTuple):
    """Where the verdict changes along a link, and the Monte Carlo error on that."""

    position: float
    error: float


Locator = Callable[[Link], Crossing]


class Interval(tuple[float, float]):
    """(low, high). Across a periodic seam, `high` lies beyond the period's end.

    Attributes
    ----------
    errors
        The Monte Carlo error of each end.
    open
        For each end, whether it is only where the scan stopped, so that the interval may go on.
    """

    errors: tuple[float, float]
    open: tuple[bool, bool]

    def __new__(
        cls,
        ends: Iterable[float],
        errors: tuple[float, float] = (0.0, 0.0),
        open: tuple[bool, bool] = (False, False),
    ) -> "Interval":
        low, high = map(float, ends)
        interval = super().__new__(cls, (low, high))
        interval.errors, interval.open = errors, open
        return interval

    def __repr__(self) -> str:
        ends = (f"{end:.6g}" + " (open)" * flag for end, flag in zip(self, self.open, strict=True))
        return f"({', '.join(ends)})"

    @property
    def text(self) -> str:
        """As in '[0, 2.44 ± 0.05]', with each end's Monte Carlo error."""
        ends = (
            rounded(end, error) + f" ± {rounded(error, error)}" * (error > 0) + " (open)" * is_open
            for end, error, is_open in zip(self, self.errors, self.open, strict=True)
        )
        return f"[{', '.join(ends)}]"


def degrees_of_freedom(scanned: Sequence[Parameter]) -> int:
    """What Wilks' theorem is used with: one for each continuous parameter."""
    return max(sum(not parameter.discrete for parameter in scanned), 1)


def closes(parameter: Parameter) -> bool:
    """Whether the nodes go all the way round a period, rather than over a part of it."""
    nodes = parameter.nodes
    if parameter.period is None or len(nodes) < 2:
        return False
    return bool(parameter.period - np.ptp(nodes) <= 1.5 * np.diff(nodes).max())


def link_ends(parameter: Parameter) -> Floats:
    """The nodes, and the first again one period on if they close."""
    nodes = parameter.nodes
    return np.append(nodes, nodes[0] + (parameter.period or 0)) if closes(parameter) else nodes


def boundary_links(parameters: Sequence[Parameter], accepted: Bools) -> Iterator[Link]:
    """The links that join an accepted node to a rejected one."""
    for axis, parameter in enumerate(parameters):
        links = 0 if parameter.discrete else len(link_ends(parameter)) - 1
        for index in np.argwhere(accepted != np.roll(accepted, -1, axis)).tolist():
            if index[axis] < links:
                yield Link(tuple(index), axis)


def intervals(
    parameter: Parameter, accepted: Bools, crossing: Callable[[int], Crossing]
) -> list[Interval]:
    """The accepted stretches of one line. `crossing(i)` is on the link after node i."""
    _require_continuous([parameter])
    nodes, period = parameter.nodes, parameter.period or 0.0
    if closes(parameter) and accepted.all():
        return [Interval((nodes[0], nodes[0] + period))]
    ends = [(crossing(link.node[0]), False) for link in boundary_links([parameter], accepted)]
    if not closes(parameter):
        low, high = ((Crossing(x, 0.0), not parameter.on_limit(x)) for x in nodes[[0, -1]])
        ends = [low] * int(accepted[0]) + ends + [high] * int(accepted[-1])
    elif accepted[0]:
        first = ends.pop(0)[0]
        ends.append((first._replace(position=first.position + period), False))
    return [
        Interval((low.position, high.position), (low.error, high.error), (open_low, open_high))
        for (low, open_low), (high, open_high) in zip(ends[::2], ends[1::2], strict=True)
    ]


def contours(
    parameters: Sequence[Parameter], accepted: Bools, crossing: Callable[[Link], Crossing]
) -> list[Floats]:
    """The boundary of a region in two parameters, as paths of shape (points, 2)."""
    from contourpy import contour_generator

    if len(parameters) != 2 or min(accepted.shape) < 2:
        raise FitkitError(
            f"Contours need a plane of nodes, and this one has shape {accepted.shape}. "
            "Use `at` to leave exactly two parameters free, or ask for intervals."
        )
    _require_continuous(parameters)
    axes = [link_ends(parameter) for parameter in parameters]
    seams = [(0, int(closes(parameter))) for parameter in parameters]
    plane = np.pad(accepted, seams, mode="wrap").astype(float)

    # Traced on the verdicts alone, each vertex falls halfway along a link; then it is moved.
    def place(vertex: Floats) -> list[float]:
        corner = np.floor(vertex + 0.25).astype(int)
        axis = int(np.argmax(vertex - corner))
        point = [axes[0][corner[0]], axes[1][corner[1]]]
        point[axis] = crossing(Link(tuple((corner % accepted.shape).tolist()), axis)).position
        return point

    paths = contour_generator(z=plane.T, line_type="Separate").lines(0.5)
    return [np.array([place(vertex) for vertex in np.asarray(path)]) for path in paths]


def slice_index(
    parameters: Sequence[Parameter], at: Mapping[str, float] | None, *, free: int
) -> tuple[tuple[Any, ...], list[int]]:
    """The index of the slice through the nodes at `at`, and the axes that it leaves."""
    index: list[Any] = [slice(None)] * len(parameters)
    for name, value in (at or {}).items():
        axis = position(parameters, name)
        index[axis] = _node_index(parameters[axis], value)
    axes = [axis for axis, entry in enumerate(index) if isinstance(entry, slice)]
    if len(axes) != free:
        raise FitkitError(
            f"The slice at {dict(at or {})} leaves {[parameters[a].name for a in axes]} "
            f"free, and this needs {free} free. Give a node for each of the others, as in "
            f"at={{{parameters[-1].name!r}: {parameters[-1].nodes[0]:g}}}."
        )
    return tuple(index), axes


def intervals_at(
    parameters: Sequence[Parameter],
    name: str,
    at: Mapping[str, float] | None,
    accepted: Bools,
    locate: Locator,
) -> list[Interval]:
    """The `intervals` of `name` on a slice through a grid of verdicts."""
    axis = position(parameters, name)
    if name in (at or {}):
        raise FitkitError(f"`at` fixes {name!r}, whose interval is asked for. Leave it out.")
    index, _ = slice_index(parameters, at, free=1)
    return intervals(
        parameters[axis],
        accepted[index],
        lambda i: locate(Link((*index[:axis], i, *index[axis + 1 :]), axis)),
    )


def contours_at(
    parameters: Sequence[Parameter],
    at: Mapping[str, float] | None,
    accepted: Bools,
    locate: Locator,
) -> list[Floats]:
    """The `contours` on a slice through a grid of verdicts."""
    index, axes = slice_index(parameters, at, free=2)

    def locate_in_plane(link: Link) -> Crossing:
        whole = list(index)
        whole[axes[0]], whole[axes[1]] = link.node
        return locate(Link(tuple(whole), axes[link.axis]))

    return contours([parameters[axis] for axis in axes], accepted[index], locate_in_plane)


def _node_index(parameter: Parameter, value: float) -> int:
    distances = parameter.nodes - scalar(value, f"The value of {parameter.name!r}")
    if parameter.period is not None:
        distances = (distances + parameter.period / 2) % parameter.period - parameter.period / 2
    nearest = int(np.abs(distances).argmin())
    spacing = np.abs(np.delete(parameter.nodes, nearest) - parameter.nodes[nearest]).min(initial=1)
    if abs(distances[nearest]) > 1e-4 * spacing:
        raise FitkitError(
            f"{parameter.name}={value:g} is no node of the scan; the nearest is "
            f"{parameter.nodes[nearest]:.10g}. Use that, or scan with over={{...}} on other nodes."
        )
    return nearest


def _require_continuous(parameters: Sequence[Parameter]) -> None:
    for name in (parameter.name for parameter in parameters if parameter.discrete):
        raise FitkitError(
            f"{name!r} is discrete, so nothing lies between its values. Choose one with `at`, "
            "or read `accepted` and `p_values`."
        )
