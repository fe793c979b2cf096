"""How far each point of a line or a plane is from being accepted, and the region that follows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fitkit.arrays import Bools, Floats, Ints
from fitkit.printing import rounded
from fitkit.scan.regions.cells import Chord, Vertex, paths
from fitkit.scan.regions.edges import Edge, end_error, find_edges, shared_error
from fitkit.scan.regions.layout import Layout, Segment, closes
from fitkit.scan.regions.lines import Interpolation, Line

# Noise that all points share is tried at these multiples of its standard deviation.
SHARED_SHIFTS = np.array([-3.0, -2.25, -1.5, -0.75, 0.75, 1.5, 2.25, 3.0])
SHARED_WEIGHTS = 0.75 * np.exp(-(SHARED_SHIFTS**2) / 2) / np.sqrt(2 * np.pi)


class Interval(tuple[float, float]):
    """(low, high). Across a periodic seam, `high` lies beyond the period's end.

    Attributes
    ----------
    errors
        The error of each end: that of the toys, and what is left between the points beside it.
    open
        For each end, whether it is only where the search stopped, so that the interval may go on.

    Examples
    --------
    >>> interval = Interval((0, 2.4371), errors=(0, 0.052))
    >>> low, high = interval
    >>> interval.text
    '[0, 2.437 ± 0.052]'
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
        interval.errors = errors
        interval.open = open
        return interval

    def __repr__(self) -> str:
        pairs = zip(self, self.open, strict=True)
        ends = [f"{end:.6g} (open)" if is_open else f"{end:.6g}" for end, is_open in pairs]
        return f"({', '.join(ends)})"

    @property
    def text(self) -> str:
        """As in '[0, 2.44 ± 0.05]', with each end's error."""
        return f"[{', '.join(map(end_text, self, self.errors, self.open))}]"


def end_text(end: float, error: float, is_open: bool = False) -> str:
    """One end of an interval, with its error unless that is negligible."""
    if is_open:
        return f"{end:z.6g} (open)"
    if error <= 1e-4 * abs(end):  # solved for
        return f"{end:z.5g}" if error else f"{end:z.6g}"
    return f"{rounded(end, error)} ± {rounded(error, error)}"


class _End(NamedTuple):
    """One end of an interval."""

    position: float
    error: float = 0.0
    is_open: bool = False


def _trusted(rows: Ints) -> None:
    """Finds no fault with any point."""


@dataclass(frozen=True, eq=False)
class Margins:
    """The arrays of a `Line`, for all the points of a `layout`.

    Attributes
    ----------
    interpolation
        For each parameter, as for a `Line`.
    variants
        The excess for each of `SHARED_SHIFTS`, of shape (shifts, points), if points share noise.
    shared
        As for a `Line`.
    along
        As for `PValues`.
    ceiling
        A value that no edge lies above.
    require_sound
        Given the rows of the two points beside an edge, it raises if they cannot be trusted.
    """

    layout: Layout
    excess: Floats
    errors: Floats
    jumps: Floats
    bounded: Bools
    interpolation: tuple[Interpolation, ...]
    variants: Floats | None = None
    shared: bool = False
    along: str | None = None
    ceiling: float = np.inf
    require_sound: Callable[[Ints], None] = _trusted

    @cached_property
    def segments(self) -> list[Segment]:
        """The layout's lines. A lone one that is closed starts where no edge is near."""
        first, *others = self.layout.parameters
        if others or not closes(first):
            return self.layout.segments
        ((axis, _, rows, positions),) = self.layout.segments
        start = int(np.abs(self.excess[rows]).argmax())
        onward = positions[1 : start + 1] + (first.period or 0.0)
        positions = np.concatenate([positions[start:], onward])
        rows = np.concatenate([rows[start:], rows[1 : start + 1]])
        return [Segment(axis, (positions[0],), rows, positions)]

    def line(self, segment: Segment) -> Line:
        """The margins along one of the `segments`."""
        rows = segment.rows
        return Line(
            segment.positions,
            self.excess[rows],
            self.errors[rows],
            self.jumps[rows],
            self.bounded[rows],
            self.layout.corners[rows],
            self.interpolation[segment.axis],
            self.shared,
        )

    def edges(self, segment: Segment) -> list[Edge]:
        """The edges along one of the `segments`, with their whole errors."""
        line = self.line(segment)
        edges = []
        for edge in find_edges(line):
            self.require_sound(segment.rows[line.link_at(edge.position)])
            if self.variants is not None:
                shared = shared_error(line, edge, self.variants[:, segment.rows], SHARED_WEIGHTS)
                edge = edge._replace(error=float(np.hypot(edge.error, shared)))
            edges.append(edge._replace(position=min(edge.position, self.ceiling)))
        return edges

    def intervals(self) -> list[Interval]:
        """The accepted stretches, where the layout has one parameter."""
        (parameter,) = self.layout.parameters
        (segment,) = self.segments
        ends = [_End(edge.position, edge.error) for edge in self.edges(segment)]
        accepted = self.excess[segment.rows] <= 0
        start = parameter.nodes[0]
        period = parameter.period or 0.0
        if not closes(parameter):
            if accepted[0]:
                ends.insert(0, self._end_of_line(segment, -1))
            if accepted[-1]:
                ends.append(self._end_of_line(segment, 1))
        elif accepted[0] and not ends:
            return [Interval((start, start + period))]
        elif accepted[0]:
            first = ends.pop(0)
            ends.append(_End(first.position + period, first.error))
        found = []
        for low, high in zip(ends[::2], ends[1::2], strict=True):
            shift = period if low.position >= start + period else 0.0
            positions = (low.position - shift, high.position - shift)
            found.append(Interval(positions, (low.error, high.error), (low.is_open, high.is_open)))
        return sorted(found)

    def chords(self, edges: Iterable[tuple[Segment, list[Edge]]]) -> list[Chord]:
        """The pieces of the contour through the `edges` of all the segments of a plane."""
        vertices = [_vertex(segment, edge) for segment, on_line in edges for edge in on_line]
        return self.layout.cells.chords(vertices)

    def contours(self) -> list[Floats]:
        """The boundary in a plane, as paths of shape (points, 2) with the region on their left."""
        names = [parameter.name for parameter in self.layout.parameters]
        chords = self.chords((segment, self.edges(segment)) for segment in self.segments)
        found = []
        for first, *inner, last in paths(chords):
            # Between two limits, a crossing that might lie anywhere on its link adds only zigzags.
            kept = [v for v in inner if not v.blind or self.along in (None, names[v.axis])]
            path = np.array([vertex.place for vertex in (first, *kept, last)])
            encloses_nothing = first == last and not np.ptp(path, axis=0).all()
            if not encloses_nothing:
                found.append(path)
        return found

    def _end_of_line(self, segment: Segment, outwards: int) -> _End:
        """The end of an interval that runs to the outermost node on one side."""
        (parameter,) = self.layout.parameters
        position = parameter.nodes[0 if outwards < 0 else -1]
        if not parameter.on_limit(position):
            return _End(position, is_open=True)
        return _End(position, end_error(self.line(segment), outwards))


def _vertex(segment: Segment, edge: Edge) -> Vertex:
    low, high = sorted(segment.positions[edge.zone[[0, -1]]])
    anchor = min(max(edge.position, np.nextafter(low, high)), np.nextafter(high, low))
    place, anchor = map(tuple, segment.places([edge.position, anchor]).tolist())
    return Vertex(place, anchor, segment.axis, edge.outwards, edge.blind)
