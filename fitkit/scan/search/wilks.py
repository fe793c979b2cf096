"""The points at which a scan solves for the edges that Wilks' thresholds give."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fitkit.arrays import Bools, Floats
from fitkit.model.parameter import Parameter
from fitkit.scan.distribution import Distribution
from fitkit.scan.regions.layout import Beyond, Layout, is_spanned
from fitkit.scan.regions.pvalues import Readings
from fitkit.scan.regions.region import degrees_of_freedom
from fitkit.scan.search.extension import Frontier
from fitkit.scan.search.rounds import EdgeSearch

if TYPE_CHECKING:
    from fitkit.scan.search.landscape import Survey

MIN_LINK_SHARE = 1e-3  # by which a point of the data's curve lies inside a link of the search


class Explored(NamedTuple):
    """The data's statistic away from a scan's nodes, as plain lists that can be saved.

    Attributes
    ----------
    beyond, places
        What `Layout.of` takes.
    statistics, stopped
        At each place, −2 Δ ln L, and whether an open end stopped the fit.
    minima
        The place of each local minimum, and then the square root of −2 Δ ln L there.
    """

    beyond: Beyond
    places: list[list[float]]
    statistics: list[float]
    stopped: list[bool]
    minima: list[list[float]]

    def sliced(self, parameters: Sequence[Parameter], at: Mapping[str, float]) -> "Explored":
        """The part where some of the scan's parameters have exactly the values `at`."""
        places = np.reshape(self.places, (-1, len(parameters)))
        minima = np.reshape(self.minima, (-1, len(parameters) + 1))
        part, rows = Layout(tuple(parameters), places).sliced(at)
        within, kept = Layout(tuple(parameters), minima[:, :-1]).sliced(at)
        return Explored(
            self.beyond,
            part.places.tolist(),
            [self.statistics[row] for row in rows],
            [self.stopped[row] for row in rows],
            np.column_stack([within.places, minima[kept, -1]]).tolist(),
        )


class DataStatistics:
    """The data's statistic at the points of a search, given the toys at the scan's `nodes`."""

    def __init__(
        self, survey: "Survey", scanned: Sequence[Parameter], nodes: Sequence[Distribution]
    ) -> None:
        self._survey = survey
        self._scanned = scanned
        self._observed = [toys.observed for toys in nodes]
        self._stopped = [toys.observed_stopped for toys in nodes]

    def at(self, layout: Layout) -> tuple[Floats, Bools]:
        """−2 Δ ln L at each point, and where an open end stopped its fit."""
        statistics, stopped = self._survey.statistics(self._off_nodes(layout))
        return np.append(self._observed, statistics), np.append(self._stopped, stopped)

    def by_wilks(self, layout: Layout) -> Readings:
        """The p-values that Wilks' theorem gives."""
        return Readings.of_wilks(*self.at(layout), degrees_of_freedom(self._scanned))

    def explored(self, layout: Layout) -> Explored:
        """What a result keeps of a search that ended on this layout."""
        layout = self._off_nodes(layout)
        statistics, stopped = self._survey.statistics(layout)
        return Explored(
            beyond=layout.beyond(self._scanned),
            places=layout.places.tolist(),
            statistics=statistics.tolist(),
            stopped=stopped.tolist(),
            minima=self._survey.minima.tolist(),
        )

    def _off_nodes(self, layout: Layout) -> Layout:
        return Layout(layout.parameters, layout.places[len(self._observed) :])


def explored(
    survey: "Survey",
    scanned: tuple[Parameter, ...],
    nodes: Sequence[Distribution],
    levels: Sequence[float],
    domains: Mapping[str, tuple[float, float]],
) -> Explored:
    """Search for the edges of Wilks' regions, given the data's statistic at the `nodes`."""
    data = DataStatistics(survey, scanned, nodes)
    frontier = Frontier(scanned, domains, lambda point: True)
    search = EdgeSearch(levels=sorted(set(levels)), frontier=frontier, survey=survey)
    (found,) = search.run(scanned, lambda layout: [data.by_wilks(layout)], {})
    return data.explored(found.layout.extended(_curve_places(survey, found.layout), {}))


def _curve_places(survey: "Survey", layout: Layout) -> Floats:
    """For a scan along one parameter, further places that show each dip and ridge of the data."""
    found = [layout.places[:0]]
    if sum(map(is_spanned, layout.parameters)) != 1:
        return found[0]
    for at in layout.sheets():
        (segment,) = layout.sliced(at)[0].segments
        positions = survey.on(at).chart(segment)[0]
        # One that all but repeats a point would give the link between them a meaningless slope.
        indices = np.interp(positions, segment.positions, range(len(segment.positions)))
        positions = positions[np.abs(indices - indices.round()) > MIN_LINK_SHARE]
        columns = [at.get(parameter.name, positions) for parameter in layout.parameters]
        found.append(np.column_stack(np.broadcast_arrays(*columns)))
    return np.concatenate(found)
