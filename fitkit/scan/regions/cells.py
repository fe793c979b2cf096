"""A plane divided into rectangles, and the contours that run through them.

A point inside a rectangle splits it in four, so the rectangles follow from the points alone and
need not be stored (a point quadtree).
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fitkit.arrays import Floats, Ints


class Cell(NamedTuple):
    """A rectangle, from its lowest corner to its highest."""

    low: tuple[float, float]
    high: tuple[float, float]

    @property
    def corners(self) -> Floats:
        """Anticlockwise from the lowest, of shape (4, 2)."""
        left, bottom = self.low
        right, top = self.high
        return np.array([(left, bottom), (right, bottom), (right, top), (left, top)])

    def holds(self, place: Floats) -> bool:
        """Whether a point lies inside it, and not on its sides."""
        return bool((place > self.low).all() and (place < self.high).all())

    def split_at(self, centre: Floats) -> Floats:
        """The points that split it: the `centre` first, then where its two lines meet the sides."""
        left, bottom = self.low
        right, top = self.high
        x, y = centre
        return np.array([(x, y), (left, y), (right, y), (x, bottom), (x, top)])

    def quarter(self, centre: Sequence[float], upper: Sequence[bool]) -> "Cell":
        """The part that lies above the `centre` along the axes for which `upper` is true."""
        low = (centre[0] if upper[0] else self.low[0], centre[1] if upper[1] else self.low[1])
        high = (self.high[0] if upper[0] else centre[0], self.high[1] if upper[1] else centre[1])
        return Cell(low, high)

    def way_round(self, place: Sequence[float]) -> tuple[int, float]:
        """Orders the points on its sides anticlockwise."""
        x, y = place
        if y == self.low[1]:
            return 0, x
        if x == self.high[0]:
            return 1, y
        return (2, -x) if y == self.high[1] else (3, -y)


class Vertex(NamedTuple):
    """Where a contour crosses a line along `axis`.

    `outwards` and `blind` are the edge's. `anchor` is a place nearby that is no corner of a cell,
    and stands in for the vertex when its cells are looked up.
    """

    place: tuple[float, float]
    anchor: tuple[float, float]
    axis: int
    outwards: int
    blind: bool


class Chord(NamedTuple):
    """A piece of a contour across one cell, with the region on its left."""

    cell: Cell
    start: Vertex
    end: Vertex

    @property
    def is_on_side(self) -> bool:
        """Whether both ends lie on one side, so that how far the contour enters is not known."""
        across = 1 - self.start.axis
        same_axis = self.start.axis == self.end.axis
        return same_axis and self.start.place[across] == self.end.place[across]

    @property
    def length(self) -> float:
        """In units of its cell's sides."""
        size = np.subtract(self.cell.high, self.cell.low)
        return math.hypot(*np.subtract(self.end.place, self.start.place) / size)


class Cells:
    """The rectangles between the lines of a mesh, as some points split them.

    Attributes
    ----------
    centres
        The rows of the points that split a cell.
    cuts
        Each line that splits one, as its axis, its other coordinate and its two ends.
    """

    def __init__(self, ends: Sequence[Floats], places: Floats) -> None:
        self._ends = ends
        self._centres: dict[Cell, list[float]] = {}
        self.centres: list[int] = []
        self.cuts: list[tuple[int, float, float, float]] = []
        off_lines = ~np.isin(places[:, 0], ends[0]) & ~np.isin(places[:, 1], ends[1])
        for row in np.flatnonzero(off_lines).tolist():
            centre = places[row].tolist()
            cell = self.find(centre)
            if cell is not None and cell.holds(places[row]):
                self._centres[cell] = centre
                self.centres.append(row)
                self.cuts += [(a, centre[1 - a], cell.low[a], cell.high[a]) for a in (0, 1)]

    def find(self, place: Sequence[float], upper: Sequence[bool] = (True, True)) -> Cell | None:
        """The cell that holds a point. On a line, `upper` says for each axis which side counts."""
        spans = []
        for ends, x, above in zip(self._ends, place, upper, strict=True):
            k = int(ends.searchsorted(x, "right" if above else "left"))
            if not 0 < k < len(ends):
                return None
            spans.append(ends[k - 1 : k + 1].tolist())
        cell = Cell(*zip(*spans, strict=True))
        while (centre := self._centres.get(cell)) is not None:
            sides = [
                x > c or (x == c and up) for x, c, up in zip(place, centre, upper, strict=True)
            ]
            cell = cell.quarter(centre, sides)
        return cell

    def chords(self, vertices: Sequence[Vertex]) -> list[Chord]:
        """The pieces that join the vertices."""
        around: dict[Cell, list[tuple[Vertex, bool]]] = defaultdict(list)
        for vertex in vertices:
            for upper in (False, True):
                cell = self.find(vertex.anchor, (upper, upper))
                # Anticlockwise, the bottom and the right side run towards higher values.
                rising = upper == (vertex.axis == 0)
                if cell is not None:
                    around[cell].append((vertex, rising == (vertex.outwards > 0)))
        chords = []
        for cell, on_sides in around.items():
            on_sides.sort(key=lambda item: cell.way_round(item[0].anchor))
            chords += _joined(cell, on_sides)
        return chords


def _joined(cell: Cell, on_sides: Sequence[tuple[Vertex, bool]]) -> list[Chord]:
    """The chords of a cell, given its vertices in order and whether the region ends at each.

    In doubt, the accepted parts of the sides count as connected. But a chord along a side would
    then close a gap that comes in from the next cell, and make a hole of it. So as few chords as
    possible lie along sides, and those that do are placed to keep the contour short.
    """
    count = len(on_sides)
    connected = [
        Chord(cell, vertex, on_sides[(k + 1) % count][0])
        for k, (vertex, leaves_region) in enumerate(on_sides)
        if leaves_region
    ]
    if len(connected) < 2 or not any(chord.is_on_side for chord in connected):
        return connected

    @cache
    def best(first: int, stop: int) -> tuple[float, list[Chord]]:
        """The least penalty of chords that pair these vertices and do not cross, and the chords."""
        choices = []
        for partner in range(first + 1, stop, 2):
            vertex, leaves_region = on_sides[first]
            other, _ = on_sides[partner]
            chord = Chord(cell, vertex, other) if leaves_region else Chord(cell, other, vertex)
            inner_penalty, inner = best(first + 1, partner)
            outer_penalty, outer = best(partner + 1, stop)
            penalty = count * chord.is_on_side + chord.length  # all the lengths add up to less
            choices.append((penalty + inner_penalty + outer_penalty, [chord, *inner, *outer]))
        return min(choices, key=lambda choice: choice[0], default=(0.0, []))

    return best(0, count)[1]


def paths(chords: Sequence[Chord]) -> Iterator[list[Vertex]]:
    """Chords joined end to end. A path that is closed ends on its first vertex."""
    onward = {chord.start: chord.end for chord in chords}
    reached = set(onward.values())
    for first in sorted(onward, key=lambda vertex: (vertex in reached, vertex.place)):
        path = [first]
        while path[-1] in onward:
            path.append(onward.pop(path[-1]))
        if len(path) > 1:
            yield path


def rows_on(cell: Cell, places: Floats) -> Ints:
    """The rows of the points on a cell's sides."""
    return np.flatnonzero(((places >= cell.low) & (places <= cell.high)).all(axis=1))
