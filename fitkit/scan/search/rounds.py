"""The search for a region's edges, for which the nodes are only a start.

Each round adds the points that the last one showed to be needed: beyond the nodes where the region
goes on, at the data's minima where an island may lie, between two points that leave an edge less
well known than their toys allow, and where a contour bends within a cell.

A *sheet* is the line or plane that is left when each discrete parameter has one of its values.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fitkit.arrays import Floats
from fitkit.model.parameter import Parameter
from fitkit.scan.regions.cells import Cell, Chord
from fitkit.scan.regions.edges import Edge, find_edges
from fitkit.scan.regions.layout import Layout, Segment, is_spanned
from fitkit.scan.regions.margins import Margins
from fitkit.scan.regions.minima import SAME_DISTANCE, Threshold, is_missed, missed_extrema
from fitkit.scan.regions.pvalues import PValues, Readings
from fitkit.scan.search.bends import bends, inlets
from fitkit.scan.search.brackets import Goal, positions_wanted
from fitkit.scan.search.extension import Frontier

if TYPE_CHECKING:
    from fitkit.scan.search.landscape import Landscape, Survey

MAX_ROUNDS = 100
# In a plane, fast oscillation would call for points without end. These are for each region.
MAX_BENDS = 16
BENDS_PER_ISLAND = 12
MAX_WIDE_BENDS = 48  # once those are used up
MAX_INLETS = 32
MAX_PLANE_EXTREMA = 100
# How far, in sigmas, a contour strays from its straight pieces at a bend and at a wide one.
BEND = 0.1
WIDE_BEND = 0.3

Measure = Callable[[Layout], Sequence[Readings]]


@dataclass(frozen=True, kw_only=True)
class EdgeSearch:
    """What to search for.

    Attributes
    ----------
    levels
        The confidence levels. With none, only the nodes are measured.
    frontier
        Says how far beyond the nodes points may go.
    survey
        The data's statistic, if it says where the region is. Without it no island is looked for.
    along
        For limits on one parameter, its name. The search passes no other parameter's nodes.
    across
        Whether points are added between the other parameters' nodes all the same.
    precision
        If given, points are added until those beside an edge differ by under this share.
    n_toys
        The most toys that a point can get, if some get fewer.
    """

    levels: Sequence[float]
    frontier: Frontier
    survey: "Survey | None" = None
    along: str | None = None
    across: bool = False
    precision: float | None = None
    n_toys: int | None = None

    def run(
        self,
        scanned: Sequence[Parameter],
        measure: Measure,
        settings: Mapping[str, Any],
        start: Layout | None = None,
    ) -> list[PValues]:
        """The p-values on the nodes of `scanned`, and at all the points that their regions need.

        `measure` gives one or more sets of readings at all the points of a layout. Each call has
        the points of the last one first. The first has those of `start`, or else the nodes alone.
        """
        layout = start or Layout.on_nodes(scanned)
        only = None if self.across else self.along
        trackers: dict[Any, _Tracker] = {}
        for _ in range(MAX_ROUNDS):
            found = [
                PValues(tuple(scanned), layout, readings, settings, along=only)
                for readings in measure(layout)
            ]
            larger = self._next_layout(layout, found, trackers)
            if len(larger.places) == len(layout.places):
                break
            layout = larger
        return found

    def _next_layout(
        self, layout: Layout, found: Sequence[PValues], trackers: dict[Any, "_Tracker"]
    ) -> Layout:
        """The layout with the points that any region on any sheet asks for."""
        spanned = np.flatnonzero([is_spanned(parameter) for parameter in layout.parameters])
        if not spanned.size or not self.levels:
            return layout
        places = [layout.places[:0]]
        nodes: dict[int, list[float]] = {}
        for at in layout.sheets():
            requests = self._requests(layout, at, found, trackers)
            on_sheet = [at.get(parameter.name, 0.0) for parameter in layout.parameters]
            for requested in (*requests.splits.values(), *requests.places):
                whole_places = np.tile(on_sheet, (len(requested), 1))
                whole_places[:, spanned] = requested
                places.append(whole_places)
            for axis, beyond in requests.nodes.items():
                nodes.setdefault(int(spanned[axis]), []).extend(beyond)
        return layout.extended(np.concatenate(places), nodes)

    def _requests(
        self,
        layout: Layout,
        at: Mapping[str, float],
        found: Sequence[PValues],
        trackers: dict[Any, "_Tracker"],
    ) -> "_Requests":
        """What the regions on one sheet need: one for each set of readings and each level."""
        landscape = None if self.survey is None else self.survey.on(at)
        sheet, rows = layout.sliced(at)
        requests = _Requests()
        for index, whole in enumerate(found):
            p_values = PValues(sheet.parameters, sheet, whole.readings.take(rows))
            for cl in self.levels:
                if _supports(p_values, cl):
                    key = (tuple(at.values()), index, cl)
                    tracker = trackers.setdefault(key, _Tracker(self, at, landscape, cl))
                    tracker.request(p_values, requests)
        return requests


@dataclass
class _Requests:
    """What the regions on one sheet want next: points on lines, split cells, and further nodes."""

    places: list[Floats] = field(default_factory=list)
    splits: dict[Cell, Floats] = field(default_factory=dict)
    nodes: dict[int, list[float]] = field(default_factory=dict)

    def split(self, cell: Cell, centre: Floats) -> bool:
        """Whether the cell will be split there. It can be split only once in a round."""
        if cell in self.splits:
            return False
        self.splits[cell] = cell.split_at(centre)
        return True


class _Tracker:
    """Follows one region, on one sheet, through the rounds."""

    def __init__(
        self, search: EdgeSearch, at: Mapping[str, float], landscape: "Landscape | None", cl: float
    ) -> None:
        self._search = search
        self._at = at
        self._landscape = landscape
        self._cl = cl
        self._bends_left = MAX_BENDS
        self._inlets_left = MAX_INLETS
        self._extrema_left = MAX_PLANE_EXTREMA
        self._lines: dict[bytes, tuple[list[Edge], list[float]]] = {}

    def request(self, p_values: PValues, requests: _Requests) -> None:
        """Add what this region needs next."""
        search = self._search
        landscape = self._landscape
        margins = p_values.margins(self._cl)
        dimensions = len(p_values.parameters)
        distances = p_values.readings.distances
        threshold = None
        if landscape is not None and distances is not None:
            threshold = Threshold.of(margins, distances, self._cl)
        names = [parameter.name for parameter in p_values.parameters]
        axes = [axis for axis, name in enumerate(names) if search.along in (None, name)]
        if search.along or dimensions == 1 or (threshold and dimensions == 2):
            for axis in axes:
                beyond = search.frontier.nodes_wanted(margins, axis, self._at, landscape, threshold)
                if beyond:
                    requests.nodes.setdefault(axis, []).extend(beyond)

        if search.across:
            axes = list(range(dimensions))
        in_plane = len(axes) > 1 and not search.along
        goal = Goal(self._attainable(p_values, margins), search.precision, in_plane)
        edges = []
        settled = True
        for segment in margins.segments:
            line_edges, positions = self._on_line(margins, segment, goal)
            edges.append((segment, line_edges))
            if positions and segment.axis in axes:
                requests.places.append(segment.places(positions))
                settled = False

        if landscape is None or threshold is None or distances is None:
            return
        segments = [segment for segment in margins.segments if segment.axis in axes]
        self._request_extrema(margins, segments, landscape, threshold, requests)
        if dimensions == 1:
            self._request_lowest(margins, distances, landscape, requests)
        elif len(axes) == dimensions == 2:
            if not search.along:  # all that lies below a limit is one piece
                self._request_islands(margins, landscape, threshold, requests)
            if settled:
                self._request_splits(margins, margins.chords(edges), landscape, requests)

    def _request_splits(
        self, margins: Margins, chords: Sequence[Chord], landscape: "Landscape", requests: _Requests
    ) -> None:
        """Ask to split the cells in which the contour is not the straight piece that is drawn."""
        for cell, centre in inlets(chords, margins)[: self._inlets_left]:
            if requests.split(cell, centre):
                self._inlets_left -= 1
        limit, tolerance = self._bends_left, BEND
        if limit <= 0:
            limit, tolerance = limit + MAX_WIDE_BENDS, WIDE_BEND
        for cell, centre in bends(chords, landscape.distances, limit, tolerance):
            if requests.split(cell, centre):
                self._bends_left -= 1

    def _on_line(
        self, margins: Margins, segment: Segment, goal: Goal
    ) -> tuple[list[Edge], list[float]]:
        """The edges on a line, and the positions that would pin them down. Both are kept."""
        key = segment.positions.tobytes() + margins.excess[segment.rows].tobytes()
        key += margins.layout.corners[segment.rows].tobytes()
        if key not in self._lines:
            line = margins.line(segment)
            edges = find_edges(line)
            line_goal = goal._replace(errors=goal.errors[segment.rows])
            self._lines[key] = (edges, positions_wanted(line, edges, line_goal))
        return self._lines[key]

    def _attainable(self, p_values: PValues, margins: Margins) -> Floats:
        """The error that each point would have with all the toys that it may get."""
        toys = p_values.readings.toys
        if toys is None or self._search.n_toys is None:
            return margins.errors
        thrown = np.array(list(map(len, toys)))
        # The error of quasi-random toys may fall as fast as their number grows.
        return margins.errors * (thrown / self._search.n_toys) ** (1 if margins.shared else 0.5)

    def _request_extrema(
        self,
        margins: Margins,
        segments: Sequence[Segment],
        landscape: "Landscape",
        threshold: Threshold,
        requests: _Requests,
    ) -> None:
        """Ask for the dips and ridges that lie unseen between the points of a line."""
        dimensions = len(margins.layout.parameters)
        if dimensions > 2 or self._extrema_left <= 0:
            return
        found = []
        for segment in segments:
            accepted = margins.excess[segment.rows] <= 0
            missed = missed_extrema(
                landscape.chart(segment), segment.positions, accepted, threshold
            )
            found += [(depth, segment.places(position)) for position, depth in missed]
        if dimensions == 2:
            found = sorted(found, key=lambda item: -round(item[0], 3))[: self._extrema_left]
            found = [(depth, place) for depth, place in found if depth > 0]
            self._extrema_left -= len(found)
        requests.places += [place for _, place in found]

    def _request_lowest(
        self, margins: Margins, distances: Floats, landscape: "Landscape", requests: _Requests
    ) -> None:
        """Ask for a line's lowest point, from which levels that are read later can start."""
        (parameter,) = margins.layout.parameters
        (segment,) = margins.layout.segments
        for position, distance in landscape.minima[:1].tolist():
            within = parameter.nodes[0] <= position <= segment.positions[-1]
            if within and distances.min() > distance + 2 * SAME_DISTANCE:
                requests.places.append(segment.places(position))

    def _request_islands(
        self, margins: Margins, landscape: "Landscape", threshold: Threshold, requests: _Requests
    ) -> None:
        """Ask for the minima that lie unseen inside the cells of a plane."""
        for minimum in landscape.minima:
            if is_missed(minimum, margins, threshold, landscape.distances):
                cell = margins.layout.cells.find(minimum[:-1].tolist())
                if cell is not None and requests.split(cell, minimum[:-1]):
                    self._bends_left += BENDS_PER_ISLAND


def _supports(p_values: PValues, cl: float) -> bool:
    """Whether there are enough toys for a level. If not, reading it will say so."""
    toys = p_values.readings.toys
    if toys is None:
        return True
    largest = max(toys, key=len)
    return largest.toys_needed(cl) <= len(largest)
