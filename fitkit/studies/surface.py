"""A p-value, or a CLs, at each node; and the regions that follow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fitkit.arrays import Bools, Floats
from fitkit.errors import FitkitError
from fitkit.inputs.parameter import Parameter
from fitkit.scan import regions
from fitkit.scan.distribution import significance_level
from fitkit.scan.regions import Crossing, Interval, Link
from fitkit.scan.result import require_closed_edge


@dataclass(frozen=True, eq=False, repr=False)
class Surface:
    """`values` at the nodes of `parameters`. A node is accepted if its value is above 1 − CL.

    Attributes
    ----------
    errors
        The Monte Carlo error of each value.
    toys
        The `Distribution` under each node's own hypothesis, or None if no toys were thrown.
    floors
        What stands for a value that is too small to resolve, when an edge is placed between two
        nodes; by default half its error.
    """

    parameters: tuple[Parameter, ...]
    values: Floats
    errors: Floats
    toys: NDArray[Any] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    floors: Floats | None = None

    def __repr__(self) -> str:
        return f"<Surface: {' × '.join(f'{len(p.nodes)} {p.name}' for p in self.parameters)}>"

    def accepted(self, cl: float) -> Bools:
        """Whether each node is in the region."""
        accepted = self.values > significance_level(cl)
        if self.toys is not None:
            self.toys.flat[0].require_toys(cl)
            for link in regions.boundary_links(self.parameters, accepted):
                for node in (link.node, link.far_node(accepted.shape)):
                    require_closed_edge(self.toys[node], cl, self.parameters, self.settings)
        return accepted

    def intervals(
        self, name: str, cl: float, *, at: Mapping[str, float] | None = None
    ) -> list[Interval]:
        """The accepted stretches of `name`, on the slice where the others have the values `at`."""
        return regions.intervals_at(
            self.parameters, name, at, self.accepted(cl), lambda link: self._crossing(link, cl)
        )

    def contours(self, cl: float, *, at: Mapping[str, float] | None = None) -> list[Floats]:
        """The region's boundary as paths of shape (points, 2), in the plane that `at` leaves."""
        return regions.contours_at(
            self.parameters, at, self.accepted(cl), lambda link: self._crossing(link, cl)
        )

    def upper_limit(self, name: str, cl: float, *, at: Mapping[str, float] | None = None) -> float:
        """The highest accepted value of `name`."""
        found = self.intervals(name, cl, at=at)
        if not found or found[-1].open[1]:
            raise FitkitError(
                f"At CL {cl:g} the highest node of {name!r} is still accepted. Scan further up."
                if found
                else f"At CL {cl:g} no node of {name!r} is accepted, so there is no upper limit."
            )
        return found[-1][1]

    def to_dict(self, cl: float) -> dict[str, Any]:
        """The values and the region as plain lists; or a "problem", if the toys give no region."""
        own: dict[str, Any] = {"values": self.values.tolist(), "errors": self.errors.tolist()}
        first, *others = self.parameters
        try:
            own["accepted"] = self.accepted(cl).tolist()
        except FitkitError as error:
            return own | {"problem": str(error)}
        if not any(p.discrete or len(p.nodes) < 2 for p in self.parameters) and len(others) < 2:
            own["contours"] = [path.tolist() for path in self.contours(cl)] if others else []
            own["intervals"] = [
                {"low": x[0], "high": x[1], "errors": list(x.errors), "open": list(x.open)}
                for x in ([] if others else self.intervals(first.name, cl))
            ]
        return own

    def _crossing(self, link: Link, cl: float) -> Crossing:
        i, ends = link.node[link.axis], (link.node, link.far_node(self.values.shape))
        low, high = regions.link_ends(self.parameters[link.axis])[i : i + 2].tolist()
        values, errors = (
            np.array([own[end] for end in ends]) for own in (self.values, self.errors)
        )
        floors = errors / 2 if self.floors is None else np.array([self.floors[x] for x in ends])
        # As a Gaussian deviate, p is close to linear in a parameter.
        size, least = significance_level(cl), np.maximum(floors, 1e-300)
        scores = ndtri(np.clip(values, np.minimum(least, size / 2), 1 - 1e-12) / 2)
        rise = scores[1] - scores[0]
        share = float(np.clip((ndtri(size / 2) - scores[0]) / rise, 0, 1))
        spreads = errors / 2 * np.sqrt(2 * np.pi) * np.exp(np.minimum(scores**2 / 2, 500))
        error = min(float(spreads @ [1 - share, share] / abs(rise)), 0.5)
        # Where no toy is left on one side, nothing says where in the cell the edge lies.
        error = 0.5 if self.toys is not None and not values.all() else error
        return Crossing(low + share * (high - low), error * (high - low))
