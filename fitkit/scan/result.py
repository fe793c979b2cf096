"""The outcome of a scan: p-values, critical surfaces, regions, intervals and contours."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from fitkit.arrays import Bools, Floats, Ints
from fitkit.errors import FitkitError
from fitkit.inputs.parameter import Parameter, describe
from fitkit.printing import Part, as_html, as_text
from fitkit.scan import regions
from fitkit.scan.crossings import Line, Stop, bracket, crossing
from fitkit.scan.distribution import EFFECTIVE_TOYS, Convention, Distribution, significance_level
from fitkit.scan.regions import Crossing, Interval, Link, Locator

OPEN_END_SHARE = 0.01  # most toys at a region's edge that may fit on an open end


@dataclass(frozen=True, eq=False, repr=False)
class ScanResult:
    """The toys of a scan. Any confidence level is read from them, with no new toys.

    An adaptive scan gives only the levels that it was run for, and a scan with `up_to` only those
    up to that.

    Attributes
    ----------
    parameters
        The scanned parameters, with the scan's nodes. Arrays have one axis for each.
    distributions
        An array of the `Distribution` at each node.
    added
        The distributions at the points that were added between nodes, near a region's edge.
    settings
        How the scan was run: the seed, the toy ensemble, the fitter and the fixed values.
    best_fit
        The data's global minimum, where the statistic is a likelihood ratio.
    """

    parameters: tuple[Parameter, ...]
    distributions: NDArray[Any]
    added: Mapping[Link, tuple[Distribution, ...]] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    best_fit: Mapping[str, float] | None = None

    def __repr__(self) -> str:
        return as_text(_tables(self))

    def _repr_html_(self) -> str:
        return as_html(_tables(self))

    @cached_property
    def observed(self) -> Floats:
        """The statistic of the data at each node: −2 Δ ln L for a cost."""
        return self._surface(lambda toys: toys.observed)

    @cached_property
    def p_values(self) -> Floats:
        """The share of toys at least as extreme as the data. Where it is 0, see `p_bounds`."""
        return self._surface(lambda toys: toys.p_value.value)

    @property
    def p_errors(self) -> Floats:
        """The Monte Carlo error of each p-value."""
        return self._surface(lambda toys: toys.p_value.error)

    @property
    def p_bounds(self) -> Floats:
        """A 90% upper bound on p where too few toys are as extreme as the data; elsewhere NaN."""
        return self._surface(lambda toys: toys.p_value.bound or np.nan)

    @property
    def toy_counts(self) -> Ints:
        """The number of toys at each node, which differs between them in an adaptive scan."""
        return self._surface(len).astype(np.int64)

    @property
    def total_toys(self) -> int:
        """The number of toys that were fitted, at the nodes and between them."""
        between = sum(len(toys) for added in self.added.values() for toys in added)
        return int(self.toy_counts.sum()) + between

    def sigmas(self, convention: Convention) -> Floats:
        """p-values as "one-sided" or "two-sided" sigmas; lower bounds where p is a bound."""
        return self._surface(lambda toys: toys.p_value.sigmas(convention))

    def at(self, point: Mapping[str, float]) -> Distribution:
        """The toys at one node, with their `p_value` and each one's status."""
        return self.distributions[regions.slice_index(self.parameters, point, free=0)[0]]

    def critical(self, cl: float) -> Floats:
        """The critical value at each node. With two tails, a last axis holds lower and upper."""
        return self._critical(cl)[0]

    def critical_error(self, cl: float) -> Floats:
        """The Monte Carlo error of `critical`."""
        return self._critical(cl)[1]

    def delta_lnl_crit(self, cl: float) -> Floats:
        """The critical Δ(ln L), which is half of the critical −2 Δ ln L."""
        return self.critical(cl) / 2

    def accepted(self, cl: float) -> Bools:
        """Whether each node is in the confidence region, that is, p > 1 − CL."""
        accepted = self._verdicts(cl)
        for link in regions.boundary_links(self.parameters, accepted):
            self._edge(link, cl)
        return accepted

    def intervals(
        self, name: str, cl: float, *, at: Mapping[str, float] | None = None
    ) -> list[Interval]:
        """The accepted stretches of `name`, on the slice where the others have the values `at`."""
        self._require_scanned(name)
        return regions.intervals_at(
            self.parameters, name, at, self._verdicts(cl), self._toy_locator(cl)
        )

    def contours(self, cl: float, *, at: Mapping[str, float] | None = None) -> list[Floats]:
        """The region's boundary as paths of shape (points, 2), in the plane that `at` leaves."""
        return regions.contours_at(self.parameters, at, self._verdicts(cl), self._toy_locator(cl))

    def fixed_threshold_intervals(
        self, name: str, cl: float, *, at: Mapping[str, float] | None = None, dof: int | None = None
    ) -> list[Interval]:
        """As `intervals`, by Wilks' theorem. `dof` defaults to one a continuous parameter."""
        self._require_scanned(name)
        return regions.intervals_at(self.parameters, name, at, *self._wilks(cl, dof))

    def fixed_threshold_contours(
        self, cl: float, *, at: Mapping[str, float] | None = None, dof: int | None = None
    ) -> list[Floats]:
        """As `contours`, by Wilks' theorem. `dof` defaults to one a continuous parameter."""
        return regions.contours_at(self.parameters, at, *self._wilks(cl, dof))

    def stops(self, link: Link) -> list[Stop]:
        """The two nodes of a link and the points added between them, in order."""
        parameter, i = self.parameters[link.axis], link.node[link.axis]
        low, high = regions.link_ends(parameter)[i : i + 2].tolist()
        between = [Stop(toys.point[parameter.name], toys) for toys in self.added.get(link, ())]
        nodes = self.distributions
        ends = [Stop(low, nodes[link.node]), Stop(high, nodes[link.far_node(nodes.shape)])]
        return sorted(ends + between, key=lambda stop: stop.position)

    def _surface(self, read: Callable[[Distribution], Any]) -> Floats:
        values = np.array([read(toys) for toys in self.distributions.flat])
        values.flags.writeable = False
        return values.reshape(self.distributions.shape + values.shape[1:])

    @cached_property
    def _criticals(self) -> dict[float, Floats]:
        return {}

    def _critical(self, cl: float) -> Floats:
        """The critical values, and then their errors."""

        def read(toys: Distribution) -> tuple[Floats, Floats]:
            self._require_level(toys, cl)
            return toys.critical(cl)

        if (size := significance_level(cl)) not in self._criticals:
            both = np.moveaxis(self._surface(read), -2, 0)
            self._criticals[size] = both[..., 0] if both.shape[-1] == 1 else both
        return self._criticals[size]

    def _require_scanned(self, name: str) -> None:
        for role in ("profiled", "fixed"):
            if name in (self.settings.get(role) or ()):
                raise FitkitError(
                    f"{name!r} was {role} in this scan, so it has no interval here. Scan with "
                    f"over=[{name!r}] for one."
                )

    def _require_level(self, toys: Distribution, cl: float) -> None:
        """Refuse a level that the scan was not run for, or that these toys do not support."""
        size, levels = significance_level(cl), self.settings.get("adaptive")
        if levels and not any(math.isclose(size, 1 - level, rel_tol=1e-6) for level in levels):
            raise FitkitError(
                f"This adaptive scan threw only the toys that CL {', '.join(map(repr, levels))} "
                f"needs, so it cannot give {cl!r}. Scan with adaptive={[*levels, cl]}."
            )
        if highest := self.settings.get("up_to"):
            if size < (1 - highest) * (1 - 1e-6):
                raise FitkitError(
                    f"The toys were aimed at levels up to {highest!r}, so they cannot give {cl!r}. "
                    f"Scan with up_to={cl!r}."
                )
            toys.require_sound_weights()
            if (effective := toys.effective_toys(size)) < EFFECTIVE_TOYS:
                needed = 1.3 * len(toys) * EFFECTIVE_TOYS / max(effective, 1)
                raise FitkitError(
                    f"At {toys.point}, the tail of CL {cl!r} holds {effective:.0f} effective toys, "
                    f"and {EFFECTIVE_TOYS} are needed. Scan with n_toys={needed:.0f} or more."
                )
        toys.require_toys(cl)

    def _verdicts(self, cl: float) -> Bools:
        self._require_level(max(self.distributions.flat, key=len), cl)
        return self.p_values > significance_level(cl)

    def _edge(self, link: Link, cl: float) -> tuple[Stop, Stop]:
        """The stops on either side of the region's edge, if their toys can be trusted."""
        pair = bracket(self.stops(link), significance_level(cl))
        for toys in (stop.toys for stop in pair):
            self._require_level(toys, cl)
            require_closed_edge(toys, cl, self.parameters, self.settings)
        return pair

    def _toy_locator(self, cl: float) -> Locator:
        @cache
        def line(before: tuple[int, ...], after: tuple[int, ...]) -> Line:
            axis = len(before)
            index: tuple[Any, ...] = (*before, slice(None), *after)
            nodes = self.distributions[index]
            ends = regions.link_ends(self.parameters[axis]).tolist()
            stops = [Stop(end, nodes[i % len(nodes)]) for i, end in enumerate(ends)]
            links = (Link((*before, i, *after), axis) for i in range(len(nodes)))
            between = [s for link in links if link in self.added for s in self.stops(link)[1:-1]]
            return Line(stops + between)

        def locate(link: Link) -> Crossing:
            stops = line(link.node[: link.axis], link.node[link.axis + 1 :])
            return crossing(*self._edge(link, cl), stops, significance_level(cl))

        return locate

    def _wilks(self, cl: float, dof: int | None) -> tuple[Bools, Locator]:
        threshold = chdtri(
            dof or regions.degrees_of_freedom(self.parameters), significance_level(cl)
        )

        def locate(link: Link) -> Crossing:
            stops = self.stops(link)
            # The root of a parabola is linear.
            excess = np.sqrt([stop.toys.observed for stop in stops]) - np.sqrt(threshold)
            i = int(np.flatnonzero(np.diff(excess <= 0))[0])
            step = stops[i + 1].position - stops[i].position
            return Crossing(stops[i].position + step * excess[i] / (excess[i] - excess[i + 1]), 0.0)

        return self.observed <= threshold, locate


def require_closed_edge(
    toys: Distribution,
    cl: float | None,
    parameters: Sequence[Parameter],
    settings: Mapping[str, Any],
) -> None:
    """Refuse toys whose fits pile up on an open end. With `cl`, they are at a region's edge."""
    ends = settings.get("open_ends", "see the parameters' limits")
    if toys.open_end_share > OPEN_END_SHARE:
        point = describe(parameters, [toys.point[p.name] for p in parameters])
        place = f"on the edge of the region at CL {cl:g}, " if cl else ""
        harm = "shrink the region" if cl else "bias the result"
        raise FitkitError(
            f"At {point}, {place}"
            f"{toys.open_end_share:.1%} of the toys fit on an end of the nodes that is no "
            f"declared limit ({ends}), which would {harm}. "
            "Widen the nodes, or declare the limit with Parameter(limits=...)."
        )
    # Far in the tail, a tiny share of the toys is enough to move the edge.
    if cl and settings.get("up_to"):
        toys.require_closed(significance_level(cl), ends)


def _tables(result: ScanResult) -> list[Part]:
    from fitkit.scan.summary import scan_tables  # which imports this module

    return scan_tables(result)
