"""A confidence region: its intervals, contours and upper limits, whatever it came from."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

from numpy.typing import ArrayLike

from fitkit.arrays import Bools, Floats
from fitkit.errors import FitkitError
from fitkit.model.parameter import Parameter, position
from fitkit.scan.regions.layout import checked_at
from fitkit.scan.regions.margins import Interval, Margins

__all__ = ["Comparison", "Interval", "Region", "degrees_of_freedom"]


class Comparison(Protocol):
    """Values that have been set against a threshold."""

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters, on the nodes at which `accepted` is given."""

    def accepted(self) -> Bools:
        """The verdict at each node."""

    def contains(self, points: Mapping[str, ArrayLike]) -> Bools:
        """The verdict at any points."""

    def margins(self, at: Mapping[str, float], free: int) -> Margins:
        """The margins on the slice at `at`, which must leave `free` parameters."""


@runtime_checkable
class Comparable(Protocol):
    """What a region can be cut from: a `Surface` of Δχ², or the p-values of a scan or a study."""

    def against(self, critical: Any) -> Comparison:
        """The comparison with a threshold."""


class Region:
    """Where a Δχ² surface is at or below its critical value.

    Scans and studies give their intervals and contours through this class too.

    Parameters
    ----------
    observed
        A `Surface` of Δχ², or −2 Δ ln L. See `Surface.above_minimum`.
    critical
        One number, or a surface over the same parameters. It may have other nodes: the region
        is then worked out on the nodes of both, as far as both reach.

    Attributes
    ----------
    observed, critical
        As they were given.
    parameters
        Those of `observed`, on the shared nodes.

    Examples
    --------
    >>> from fitkit import Parameter, Region, Surface
    >>> chi2 = Surface([Parameter("x", [-2, -1, 0, 1, 2])], [4, 1, 0, 1, 4])
    >>> Region(chi2, 2.5).intervals("x")
    [(-1.5, 1.5)]
    """

    def __init__(self, observed: Comparable, critical: Any) -> None:
        if not isinstance(observed, Comparable):
            raise FitkitError(f"The Δχ² is a {type(observed).__name__}. Give a Surface.")
        self.observed = observed
        self.critical = critical
        self._comparison = observed.against(critical)
        self.parameters = self._comparison.parameters

    def __repr__(self) -> str:
        return f"<Region of {[parameter.name for parameter in self.parameters]}>"

    @cached_property
    def accepted(self) -> Bools:
        """Whether each node of `parameters` is accepted."""
        return self._comparison.accepted()

    def contains(self, points: Mapping[str, ArrayLike]) -> Bools:
        """Whether each point is accepted.

        Parameters
        ----------
        points
            For each parameter's name, a value or an array. They are broadcast together.

        Returns
        -------
        boolean array
            In the shape of the points.

        Examples
        --------
        >>> from fitkit import Parameter, Region, Surface
        >>> chi2 = Surface([Parameter("x", [-2, -1, 0, 1, 2])], [4, 1, 0, 1, 4])
        >>> Region(chi2, 2.5).contains({"x": [1.4, 1.6]})
        array([ True, False])
        """
        return self._comparison.contains(points)

    def intervals(self, name: str, *, at: Mapping[str, float] | None = None) -> list[Interval]:
        """The accepted stretches of one parameter.

        Parameters
        ----------
        name
            The parameter.
        at
            A value for each of the other parameters.

        Returns
        -------
        list of Interval
            In rising order. Each is a pair (low, high), with `errors` and `open`.

        Examples
        --------
        >>> from fitkit import Parameter, Region, Surface
        >>> axes = [Parameter("x", [-1, 0, 1]), Parameter("y", [0, 1])]
        >>> region = Region(Surface(axes, [[2, 4], [0, 0], [2, 4]]), 1)
        >>> region.intervals("x", at={"y": 0}), region.intervals("x", at={"y": 1})
        ([(-0.5, 0.5)], [(-0.25, 0.25)])
        """
        _require_continuous([self.parameters[position(self.parameters, name)]])
        at = checked_at(at)
        if name in at:
            raise FitkitError(f"`at` fixes {name!r}, whose interval is asked for. Leave it out.")
        return self._comparison.margins(at, 1).intervals()

    def contours(self, *, at: Mapping[str, float] | None = None) -> list[Floats]:
        """The region's boundary in a plane.

        Parameters
        ----------
        at
            A value for each parameter but two.

        Returns
        -------
        list of arrays of shape (points, 2)
            Paths with the region on their left. One that is closed ends on its first point.

        Examples
        --------
        >>> from fitkit import Parameter, Region, Surface
        >>> axes = [Parameter("x", [-1, 0, 1]), Parameter("y", [-1, 0, 1])]
        >>> (path,) = Region(Surface(axes, [[4, 2, 4], [2, 0, 2], [4, 2, 4]]), 1).contours()
        >>> path.max(axis=0)
        array([0.5, 0.5])
        """
        margins = self._comparison.margins(checked_at(at), 2)
        shape = tuple(len(parameter.nodes) for parameter in margins.layout.parameters)
        if len(shape) != 2 or min(shape) < 2:
            raise FitkitError(
                f"Contours need a plane of nodes, and this one has shape {shape}. "
                "Use `at` to leave exactly two parameters free, or ask for intervals."
            )
        _require_continuous(margins.layout.parameters)
        return margins.contours()

    def upper_limit(self, name: str, *, at: Mapping[str, float] | None = None) -> float:
        """The highest accepted value of a parameter.

        Parameters
        ----------
        name, at
            As for `intervals`.

        Returns
        -------
        float
            The upper end of the last interval.

        Raises
        ------
        FitkitError
            If nothing is accepted, or if the last interval runs to an open end or a declared limit.

        Examples
        --------
        >>> from fitkit import Parameter, Region, Surface
        >>> chi2 = Surface([Parameter("x", [-2, -1, 0, 1, 2])], [4, 1, 0, 1, 4])
        >>> Region(chi2, 2.5).upper_limit("x")
        1.5
        """
        found = self.intervals(name, at=at)
        if not found:
            raise FitkitError(f"No value of {name!r} is accepted, so there is no upper limit.")
        parameter = self.parameters[position(self.parameters, name)]
        top = found[-1][1]
        if found[-1].open[1]:
            raise FitkitError(
                f"{name}={top:g} is still accepted, and the search could go no further. Widen the "
                "nodes, if the model can exclude more."
            )
        if top == parameter.limits[1]:
            raise FitkitError(
                f"{name}={top:g}, its declared limit, is still accepted, so the data set no upper "
                "limit. Raise that limit if it is not a physical one."
            )
        return top

    def text(self) -> str:
        """The region in a few words.

        Returns
        -------
        str
            For one parameter, its intervals with their errors, or its accepted discrete values.
            For more, how many of the nodes are accepted.

        Examples
        --------
        >>> from fitkit import Parameter, Region, Surface
        >>> chi2 = Surface([Parameter("x", [0, 1, 2, 3, 4])], [0, 2, 0, 2, 4])
        >>> Region(chi2, 1).text()
        '[0 (open), 0.5] and [1.5, 2.5]'
        """
        first, *others = self.parameters
        accepted = self.accepted
        if others:
            return f"{accepted.sum()} of {accepted.size} nodes are accepted"
        if first.discrete:
            parts = [f"{node:g}" for node in first.nodes[accepted]]
        else:
            found = self.intervals(first.name)
            parts = [interval.text for interval in found]
            if found and found[-1][1] == first.limits[1]:
                parts[-1] += ", up to its declared limit"
        return " and ".join(parts) or "no value is accepted"


def degrees_of_freedom(scanned: Sequence[Parameter]) -> int:
    """What Wilks' theorem is used with: one for each continuous parameter."""
    return max(sum(not parameter.discrete for parameter in scanned), 1)


def _require_continuous(parameters: Sequence[Parameter]) -> None:
    discrete = [parameter.name for parameter in parameters if parameter.discrete]
    if discrete:
        raise FitkitError(
            f"{discrete[0]!r} is discrete, so nothing lies between its values. Choose one with "
            "`at`, or read `accepted` and `p_values`."
        )
