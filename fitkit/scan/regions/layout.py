"""Where the points of a scan lie: on a mesh of nodes, and on the lines between them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fitkit.arrays import Bools, Floats, Ints
from fitkit.errors import FitkitError
from fitkit.model.parameter import Parameter, mesh, position, scalar
from fitkit.scan.regions.cells import Cells

PRINTED_DIGITS = range(4, 17)  # to which a node may be rounded, and still be recognised

Beyond = Mapping[str, Sequence[float]]  # nodes past the ends of a scan's own, by parameter


class Segment(NamedTuple):
    """The points on a line along `axis`, in order.

    Attributes
    ----------
    through
        The other coordinates of the line. Its own is that of its first point.
    rows, positions
        Each point's row in the layout, and its coordinate. A line round a period ends on its first
        point again, one period on.
    """

    axis: int
    through: tuple[float, ...]
    rows: Ints
    positions: Floats

    @classmethod
    def through_point(cls, axis: int, place: Floats) -> "Segment":
        """The line along an axis through a place, with no points on it."""
        return cls(axis, tuple(place.tolist()), np.zeros(0, np.int64), np.zeros(0))

    def places(self, positions: Any) -> Floats:
        """The points at these positions along the line, of shape (positions, parameters)."""
        places = np.tile(self.through, (np.size(positions), 1))
        places[:, self.axis] = positions
        return places


@dataclass(frozen=True, eq=False)
class Layout:
    """Points, of shape (points, parameters), in the order in which they were added.

    They hold every combination of the `parameters`' nodes. The others lie on the lines of that
    mesh, or in a plane on the lines that split its `cells`.
    """

    parameters: tuple[Parameter, ...]
    places: Floats

    @classmethod
    def on_nodes(cls, parameters: Sequence[Parameter]) -> "Layout":
        """The nodes alone, the last parameter running fastest."""
        nodes = mesh([parameter.nodes for parameter in parameters])
        return cls(tuple(parameters), nodes.reshape(-1, len(parameters)))

    @classmethod
    def of(cls, parameters: Sequence[Parameter], beyond: Beyond, places: Any) -> "Layout":
        """The nodes and then some `places`, which include those of the nodes `beyond` them."""
        wider = (p.with_nodes(np.union1d(p.nodes, beyond.get(p.name, ()))) for p in parameters)
        more = np.reshape(places, (-1, len(parameters)))
        return cls(tuple(wider), np.concatenate([cls.on_nodes(parameters).places, more]))

    def beyond(self, asked: Sequence[Parameter]) -> Beyond:
        """The nodes that were added to those that were `asked` for."""
        pairs = zip(self.parameters, asked, strict=True)
        added = {new.name: np.setdiff1d(new.nodes, old.nodes).tolist() for new, old in pairs}
        return {name: nodes for name, nodes in added.items() if nodes}

    def extended(self, places: Floats, nodes: Mapping[int, Sequence[float]]) -> "Layout":
        """The layout with more points, and with more `nodes` beyond the ends of some axes."""
        parameters = tuple(
            p.with_nodes(np.union1d(p.nodes, nodes[axis])) if axis in nodes else p
            for axis, p in enumerate(self.parameters)
        )
        places = places.copy()
        for axis, parameter in enumerate(parameters):
            if parameter.period is not None:
                known = np.union1d(self.places[:, axis], parameter.nodes)
                places[:, axis] = _within_period(places[:, axis], known, parameter.period)
        if nodes:
            places = np.concatenate([places, Layout.on_nodes(parameters).places])
        joined = np.concatenate([self.places, places])
        firsts = np.unique(joined + 0.0, axis=0, return_index=True)[1]
        return Layout(parameters, joined[np.sort(firsts)])

    def points(self, start: int = 0) -> list[dict[str, float]]:
        """The points from row `start` on, by the parameters' names."""
        names = [parameter.name for parameter in self.parameters]
        return [dict(zip(names, place, strict=True)) for place in self.places[start:].tolist()]

    def sliced(self, at: Mapping[str, float]) -> tuple["Layout", Ints]:
        """The layout of the other parameters where some have exactly these values, and its rows."""
        if not at:
            return self, np.arange(len(self.places))
        held = [position(self.parameters, name) for name in at]
        free = [axis for axis in range(len(self.parameters)) if axis not in held]
        rows = np.flatnonzero((self.places[:, held] == list(at.values())).all(axis=1))
        return Layout(tuple(self.parameters[a] for a in free), self.places[rows][:, free]), rows

    def sheets(self) -> Iterator[dict[str, float]]:
        """Each combination of values of the parameters that have nothing between their nodes."""
        held = {p.name: p.nodes.tolist() for p in self.parameters if not is_spanned(p)}
        return (dict(zip(held, values, strict=True)) for values in product(*held.values()))

    @cached_property
    def cells(self) -> Cells:
        """The rectangles into which a plane's lines divide it."""
        return Cells([link_ends(parameter) for parameter in self.parameters], self.places)

    @cached_property
    def corners(self) -> Bools:
        """Which points have more than one line through them."""
        if len(self.parameters) == 1:
            return np.zeros(len(self.places), bool)
        found = np.asarray(self._on_nodes(self.places).all(axis=1))
        for segment in self.segments:
            found[segment.rows[[0, -1]]] = True
        if len(self.parameters) == 2:
            found[self.cells.centres] = True
        return found

    @cached_property
    def segments(self) -> list[Segment]:
        """The lines of the mesh, and in a plane also those that split its cells."""
        places, rows = self._closed_round_periods()
        on_nodes = self._on_nodes(places)
        segments = []
        for axis in range(len(self.parameters)):
            chosen = np.flatnonzero(np.delete(on_nodes, axis, 1).all(axis=1))
            others = np.delete(places[chosen], axis, 1)
            order = np.lexsort([places[chosen, axis], *others.T])
            starts = 1 + np.flatnonzero(np.diff(others[order], axis=0).any(axis=1))
            for on_line in np.split(chosen[order], starts):
                segments.append(_segment(axis, places[on_line], rows[on_line]))
        if len(self.parameters) != 2:
            return segments
        for axis, through, low, high in self.cells.cuts:
            along = places[:, axis]
            is_on_line = (places[:, 1 - axis] == through) & (low <= along) & (along <= high)
            on_line = np.flatnonzero(is_on_line)
            on_line = on_line[np.argsort(along[on_line])]
            segments.append(_segment(axis, places[on_line], rows[on_line]))
        return segments

    def _closed_round_periods(self) -> tuple[Floats, Ints]:
        """The places and their rows, with those at a period's start repeated at its end."""
        places = self.places
        rows = np.arange(len(places))
        for axis, parameter in enumerate(self.parameters):
            if closes(parameter):
                again = places[:, axis] == parameter.nodes[0]
                copies = places[again]
                copies[:, axis] = link_ends(parameter)[-1]
                places = np.concatenate([places, copies])
                rows = np.concatenate([rows, rows[again]])
        return places, rows

    def _on_nodes(self, places: Floats) -> Bools:
        pairs = zip(places.T, self.parameters, strict=True)
        return np.column_stack([np.isin(column, link_ends(p)) for column, p in pairs])


def _within_period(values: Floats, known: Floats, period: float) -> Floats:
    """Values moved into the period that the `known` ones start.

    That rounds them, so those which differ by no more than rounding become one.
    """
    rounding = 16 * np.spacing(abs(known[0]) + 2 * period)
    values = np.where(values >= known[0] + period - rounding, values - period, values)
    for value in np.unique(values).tolist():
        nearest = known[np.abs(known - value).argmin()]
        if abs(nearest - value) <= rounding:
            values[values == value] = nearest
        else:
            known = np.append(known, value)
    return values


def _segment(axis: int, places: Floats, rows: Ints) -> Segment:
    return Segment(axis, tuple(places[0].tolist()), rows, places[:, axis])


def is_spanned(parameter: Parameter) -> bool:
    """Whether a scan has a range of this parameter, and not only single values."""
    return not parameter.discrete and len(parameter.nodes) > 1


def is_logarithmic(nodes: Floats) -> bool:
    """Whether nodes are positive and crowd towards zero, as on a logarithmic axis."""
    gaps = np.diff(nodes)
    return bool(nodes[0] > 0 and gaps[0] < 0.1 * gaps[-1])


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


def checked_at(at: Mapping[str, float] | None) -> Mapping[str, float]:
    """A user's `at`, which gives the values of some parameters or is left out."""
    if not isinstance(at, Mapping | None):
        raise FitkitError(f"`at` is {at!r}. Give a dict of values by the parameters' names.")
    return at or {}


def nodes_at(
    parameters: Sequence[Parameter], at: Mapping[str, float] | None, *, free: int | None = None
) -> dict[str, float]:
    """The exact nodes that the values `at` stand for, which must leave `free` parameters."""
    found = {}
    for name, value in checked_at(at).items():
        parameter = parameters[position(parameters, name)]
        found[name] = float(parameter.nodes[_node_index(parameter, value)])
    left = [parameter.name for parameter in parameters if parameter.name not in found]
    if free is not None and len(left) != free:
        raise FitkitError(
            f"The slice at {dict(at or {})} leaves {left} free, and this needs {free} free. Give a "
            "node for each of the others, as in "
            f"at={{{parameters[-1].name!r}: {parameters[-1].nodes[0]:g}}}."
        )
    return found


def slice_index(parameters: Sequence[Parameter], at: Mapping[str, float]) -> tuple[Any, ...]:
    """The index of the slice through the nodes `at`, in an array with one axis a parameter."""
    return tuple(_node_index(p, at[p.name]) if p.name in at else slice(None) for p in parameters)


def _node_index(parameter: Parameter, value: float) -> int:
    """The node that a value is very near to, or else the only one that rounds to it."""
    value = scalar(value, f"The value of {parameter.name!r}")
    distances = parameter.nodes - value
    if parameter.period is not None:
        distances = (distances + parameter.period / 2) % parameter.period - parameter.period / 2
    nearest = int(np.abs(distances).argmin())
    node = parameter.nodes[nearest]
    others = np.delete(parameter.nodes, nearest)
    spacing = np.abs(others - node).min() if others.size else abs(node)
    if abs(distances[nearest]) <= 1e-4 * spacing:
        return nearest
    if not _rounds_to(node, value) or any(_rounds_to(other, value) for other in others):
        raise FitkitError(
            f"{parameter.name}={value:g} is no node of the scan; the nearest is "
            f"{node:.10g}. Use that, or scan with over={{...}} on other nodes."
        )
    return nearest


def _rounds_to(node: float, value: float) -> bool:
    return any(float(f"{node:.{digits}g}") == value for digits in PRINTED_DIGITS)
