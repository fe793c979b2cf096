"""Adds points between the nodes of a scan, where a region's edge lies."""

from collections.abc import Collection
from dataclasses import replace

from fitkit.scan.adaptive import Adaptive, Uniform
from fitkit.scan.crossings import Stop, bracket
from fitkit.scan.distribution import significance_level
from fitkit.scan.regions import boundary_links
from fitkit.scan.result import ScanResult
from fitkit.scan.runner import Runner

LINE_HALVINGS, PLANE_HALVINGS = 7, 3
MOST_HALVINGS = 40  # with a precision, which an edge at 0 never reaches


def refined(
    result: ScanResult,
    levels: Collection[float],
    runner: Runner,
    rounds: Uniform | Adaptive,
    precision: float | None,
) -> ScanResult:
    """The result with each link on the edge of a region halved, until the edge is pinned down."""
    parameters, n_toys = result.parameters, rounds.n_toys
    if isinstance(rounds, Adaptive) and len(parameters) > 1:
        # A contour has many links, and its neighbours already steady each one.
        rounds = replace(rounds, n_toys=min(n_toys, max(n_toys // 4, 4 * rounds.looks[0])))

    def pinned(inside: Stop, outside: Stop, cl: float) -> bool:
        if precision is None:
            return rounds.pins(inside, outside, cl)
        return abs(outside.position - inside.position) < precision * abs(inside.position)

    edges = [
        (link, cl)
        for cl in levels
        for link in boundary_links(parameters, result.p_values > significance_level(cl))
    ]
    halvings = LINE_HALVINGS if len(parameters) == 1 else PLANE_HALVINGS
    for _ in range(halvings if precision is None else MOST_HALVINGS):
        wanted = {}
        for link, cl in edges:
            inside, outside = bracket(result.stops(link), significance_level(cl))
            if not pinned(inside, outside, cl):
                middle = (inside.position + outside.position) / 2
                point = result.distributions[link.node].point
                wanted[link, middle] = point | {parameters[link.axis].name: middle}
        if not wanted:
            break
        added = dict(result.added)
        for (link, _), toys in zip(wanted, rounds.run(runner, list(wanted.values())), strict=True):
            added[link] = (*added.get(link, ()), toys)
        result = replace(result, added=added)
    return result
