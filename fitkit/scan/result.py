"""The outcome of a scan: p-values, critical surfaces, regions, intervals and contours."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fitkit.arrays import Bools, Floats, Ints, whole_number
from fitkit.errors import FitkitError
from fitkit.model.parameter import Parameter, coordinates
from fitkit.printing import Part, as_html, as_text
from fitkit.scan.distribution import Convention, Distribution, significance_level
from fitkit.scan.regions import checks
from fitkit.scan.regions.interpolation import CriticalMesh
from fitkit.scan.regions.layout import Beyond, Layout, nodes_at, slice_index
from fitkit.scan.regions.pvalues import PValues, Readings
from fitkit.scan.regions.region import Interval, degrees_of_freedom
from fitkit.scan.search.wilks import Explored
from fitkit.scan.summary import (
    fitted_toys,
    parameter_table,
    region_table,
    scan_title,
    settings_table,
)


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
        The distributions at the points that the search added, between the nodes and beyond them.
    settings
        How the scan was run: the seed, the toy ensemble, the fitter and the fixed values.
    best_fit
        The data's global minimum, where the statistic is a likelihood ratio.
    beyond
        For each parameter whose region went on past its nodes, the nodes that were added there.
    explored
        The data's statistic at further points, which have no toys.
    dof
        The degrees of freedom for Wilks' theorem. A slice keeps those of its scan.
    misses
        In a smooth scan, what its checks show the interpolation to miss near each node.

    Examples
    --------
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
    >>> signal = Parameter("signal", [0, 5, 10, 40], limits=(0, 40))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [7])
    >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(2000, refine=[])
    >>> result.observed.round(1)
    array([ 3.9,  0.1,  3.3, 46.6])
    >>> result.accepted(0.90)
    array([False,  True, False, False])
    """

    parameters: tuple[Parameter, ...]
    distributions: NDArray[Any]
    added: tuple[Distribution, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    best_fit: Mapping[str, float] | None = None
    beyond: Beyond = field(default_factory=dict)
    explored: Explored | None = None
    dof: int = 0
    misses: list[Any] | None = None

    def __post_init__(self) -> None:
        if not self.dof:
            object.__setattr__(self, "dof", degrees_of_freedom(self.parameters))

    def __repr__(self) -> str:
        return as_text(scan_tables(self))

    def _repr_html_(self) -> str:
        return as_html(scan_tables(self))

    @cached_property
    def observed(self) -> Floats:
        """The statistic of the data at each node: −2 Δ ln L for a cost."""
        for toys in self.distributions.flat:
            checks.require_closed_data(toys, self.settings)
        return self._surface(lambda toys: toys.observed)

    @cached_property
    def p_values(self) -> Floats:
        """The share of toys at least as extreme as the data. Where it is 0, see `p_bounds`."""
        return self._surface(lambda toys: self._with_p_value(toys).p_value.value)

    @property
    def p_errors(self) -> Floats:
        """The Monte Carlo error of each p-value."""
        return self._surface(lambda toys: self._with_p_value(toys).p_value.error)

    @property
    def p_bounds(self) -> Floats:
        """A 90% upper bound on p where too few toys are as extreme as the data; elsewhere NaN."""
        return self._surface(lambda toys: self._with_p_value(toys).p_value.bound or np.nan)

    @property
    def toy_counts(self) -> Ints:
        """The number of toys at each node, which differs between them in an adaptive scan."""
        return self._surface(len).astype(np.int64)

    @property
    def total_toys(self) -> int:
        """The number of toys that were fitted, at the nodes and between them."""
        return fitted_toys([*self.distributions.flat, *self.added])

    def sigmas(self, convention: Convention) -> Floats:
        """The p-values as sigmas, which are lower bounds where p is a bound.

        Parameters
        ----------
        convention : {"one-sided", "two-sided"}
            Whether p is the area of one tail of a normal distribution, or of both.

        Returns
        -------
        array
            With one axis for each scanned parameter.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> signal = Parameter("signal", [60, 80, 100, 120, 140], limits=(0, 200))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [103])
        >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(4000, refine=[])
        >>> print(f"{result.sigmas('two-sided')[1]:.0f} sigmas at a signal of 80")
        2 sigmas at a signal of 80
        """
        return self._surface(lambda toys: self._with_p_value(toys).p_value.sigmas(convention))

    def at(self, point: Mapping[str, float]) -> Distribution:
        """The toys at one node.

        Parameters
        ----------
        point
            A node of each scanned parameter, by name.

        Returns
        -------
        Distribution
            With its `p_value`, and each toy's statistic and status.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> signal = Parameter("signal", [60, 80, 100, 120, 140], limits=(0, 200))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [103])
        >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(4000, refine=[])
        >>> toys = result.at({"signal": 80})
        >>> print(f"{len(toys)} toys, p = {toys.p_value.value:.2f}")
        4000 toys, p = 0.04
        """
        index = slice_index(self.parameters, nodes_at(self.parameters, point, free=0))
        return self._with_p_value(self.distributions[index])

    def critical(self, cl: float) -> Floats:
        """The value of the statistic beyond which each node is rejected.

        Parameters
        ----------
        cl
            The confidence level, such as 0.90.

        Returns
        -------
        array
            With one axis a parameter. With two tails, a last axis holds the lower and the upper.
            It is NaN where an adaptive scan excluded a node by a bound, and fitted no toys.

        Examples
        --------
        With so many events, it is near the 2.71 of Wilks' theorem.

        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> signal = Parameter("signal", [60, 80, 100, 120, 140], limits=(0, 200))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [103])
        >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(4000, refine=[])
        >>> result.critical(0.90).round()
        array([3., 3., 3., 3., 3.])
        """
        return self._critical(cl)[0]

    def critical_error(self, cl: float) -> Floats:
        """The Monte Carlo error of `critical`.

        Parameters
        ----------
        cl
            The confidence level, such as 0.90.

        Returns
        -------
        array
            Of the shape of `critical`.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> signal = Parameter("signal", [60, 80, 100, 120, 140], limits=(0, 200))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [103])
        >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(4000, refine=[])
        >>> errors = result.critical_error(0.90)
        >>> errors.shape, bool(errors.max() < 0.3)
        ((5,), True)
        """
        return self._critical(cl)[1]

    def critical_at(self, points: Mapping[str, ArrayLike], cl: float) -> tuple[Floats, Floats]:
        """The critical value that a smooth scan interpolates to any points, and its error.

        Parameters
        ----------
        points
            For each scanned parameter's name, a value or an array. They are broadcast together.
        cl
            One of the confidence levels that the scan was refined at.

        Returns
        -------
        values, errors : arrays
            In the shape of the points. The errors hold those of the toys and of the interpolation,
            which was measured along the regions' edges. Both are NaN beyond the nodes, and beside
            one whose toys were not fitted.

        Examples
        --------
        >>> from fitkit import FCScanner, GaussianCost, Model, Parameter, ToyFactory
        >>> signal = Parameter("signal", [60, 100, 140], limits=(0, 200))
        >>> model = Model.from_function([signal], lambda signal: [signal])
        >>> cost = GaussianCost(model, [100], covariance=[[100]])
        >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(4000, smooth=10)
        >>> values, errors = result.critical_at({"signal": [84, 118]}, 0.90)
        >>> values.round()
        array([3., 3.])
        """
        if self.misses is None:
            raise FitkitError(
                "This scan has critical values only at its nodes. Read `critical`, or scan with "
                "`smooth`."
            )
        checks.require_smoothed(cl, self.settings)
        places = coordinates(self.parameters, points)
        found = self._mesh.critical(places.reshape(-1, len(self.parameters)), cl)
        values, errors = (array.reshape(places.shape[:-1]) for array in found)
        return values, errors

    def delta_lnl_crit(self, cl: float) -> Floats:
        """The critical Δ(ln L), which is half of the critical −2 Δ ln L.

        Parameters
        ----------
        cl
            The confidence level, such as 0.90.

        Returns
        -------
        array
            Of the shape of `critical`.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> signal = Parameter("signal", [60, 80, 100, 120, 140], limits=(0, 200))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [103])
        >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(4000, refine=[])
        >>> result.delta_lnl_crit(0.90) / result.critical(0.90)
        array([0.5, 0.5, 0.5, 0.5, 0.5])
        """
        return self.critical(cl) / 2

    def accepted(self, cl: float) -> Bools:
        """Whether each node is in the confidence region, that is, p > 1 − CL.

        Parameters
        ----------
        cl
            The confidence level, such as 0.90.

        Returns
        -------
        boolean array
            With one axis for each scanned parameter.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> signal = Parameter("signal", [60, 80, 100, 120, 140], limits=(0, 200))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [103])
        >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(4000, refine=[])
        >>> signal.nodes[result.accepted(0.99)]
        array([ 80., 100., 120.])
        """
        return self.by_toys.accepted(cl)

    def intervals(
        self, name: str, cl: float, *, at: Mapping[str, float] | None = None
    ) -> list[Interval]:
        """The accepted stretches of one parameter, on a slice of the region.

        Parameters
        ----------
        name
            A scanned parameter.
        cl
            The confidence level, such as 0.90.
        at
            A node of each of the other scanned parameters.

        Returns
        -------
        list of Interval
            A pair (low, high) for each stretch, never their hull, with the `errors` of its ends.
            Across a periodic seam, `high` lies beyond the period's end.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> signal = Parameter("signal", range(0, 201, 20), limits=(0, 200))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [103])
        >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(4000)
        >>> for low, high in result.intervals("signal", 0.90):
        ...     print(f"{low:.0f} to {high:.0f}")
        84 to 118
        """
        self._require_scanned(name)
        return self.by_toys.intervals(name, cl, at=at)

    def contours(self, cl: float, *, at: Mapping[str, float] | None = None) -> list[Floats]:
        """The boundary of the region in a plane.

        Parameters
        ----------
        cl
            The confidence level, such as 0.90.
        at
            A node of each scanned parameter but two.

        Returns
        -------
        list of arrays of shape (points, 2)
            One path for each piece of the boundary.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> axes = [Parameter(name, range(60, 141, 10), limits=(60, 140)) for name in "ab"]
        >>> cost = CostFunction(Model.from_function(axes, lambda a, b: [a, b]), [100, 100])
        >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(200, refine=[])
        >>> (path,) = result.contours(0.90)
        >>> path.min(axis=0).round(-1), path.max(axis=0).round(-1)
        (array([80., 80.]), array([120., 120.]))
        """
        return self.by_toys.contours(cl, at=at)

    def fixed_threshold_intervals(
        self, name: str, cl: float, *, at: Mapping[str, float] | None = None, dof: int | None = None
    ) -> list[Interval]:
        """The stretches of one parameter that Wilks' theorem accepts, with no use of the toys.

        Parameters
        ----------
        name, cl, at
            As for `intervals`.
        dof
            The degrees of freedom; by default the scan's.

        Returns
        -------
        list of Interval
            A pair (low, high) for each stretch.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> signal = Parameter("signal", range(0, 201, 20), limits=(0, 200))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [103])
        >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(4000)
        >>> for low, high in result.fixed_threshold_intervals("signal", 0.90):
        ...     print(f"{low:.0f} to {high:.0f}")
        84 to 118
        """
        self._require_scanned(name)
        return self._by_wilks(dof).intervals(name, cl, at=at)

    def fixed_threshold_contours(
        self, cl: float, *, at: Mapping[str, float] | None = None, dof: int | None = None
    ) -> list[Floats]:
        """The boundary of the region that Wilks' theorem accepts, with no use of the toys.

        Parameters
        ----------
        cl, at
            As for `contours`.
        dof
            The degrees of freedom; by default the scan's.

        Returns
        -------
        list of arrays of shape (points, 2)
            One path for each piece of the boundary.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> axes = [Parameter(name, range(60, 141, 10), limits=(60, 140)) for name in "ab"]
        >>> cost = CostFunction(Model.from_function(axes, lambda a, b: [a, b]), [100, 100])
        >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(200, refine=[])
        >>> (path,) = result.fixed_threshold_contours(0.90)
        >>> path.min(axis=0).round(-1), path.max(axis=0).round(-1)
        (array([80., 80.]), array([120., 120.]))
        """
        return self._by_wilks(dof).contours(cl, at=at)

    @cached_property
    def by_toys(self) -> PValues:
        """The p-values at all the points, from which the regions are cut.

        :meta private:
        """
        if self.misses is not None:
            layout, statistics, stopped = self.data_statistics()
            readings = self._mesh.readings(layout.places, statistics, stopped)
        else:
            layout = self._toy_layout()
            toys = [*self.distributions.flat, *self.added]
            readings = Readings.of_toys(toys, by_ratio=self.best_fit is not None)
        return PValues(self.parameters, layout, readings, self.settings, self._minima())

    def data_statistics(self) -> tuple[Layout, Floats, Bools]:
        """The data's statistic at the nodes, and wherever a search worked it out without toys.

        Returns
        -------
        layout, statistics, stopped
            The points, as `layout.places`; the statistic at each; and where an open end stopped
            the data's fit.
        """
        explored = self.explored or Explored({}, [], [], [], [])
        toys = list(self.distributions.flat)
        if self.explored is None:
            layout = self._toy_layout()
            toys += self.added
        else:
            layout = Layout.of(self.parameters, explored.beyond, explored.places)
        statistics = np.array([*(point.observed for point in toys), *explored.statistics])
        stopped = np.array([*(point.observed_stopped for point in toys), *explored.stopped])
        return layout, statistics, stopped

    def _toy_layout(self) -> Layout:
        places = [[toys.point[p.name] for p in self.parameters] for toys in self.added]
        return Layout.of(self.parameters, self.beyond, places)

    @cached_property
    def _mesh(self) -> CriticalMesh:
        """The toys of a smooth scan that lie on nodes, its own or those beyond them."""
        layout = self._toy_layout()
        toys = [*self.distributions.flat, *self.added]
        by_place = dict(zip(map(tuple, layout.places.tolist()), toys, strict=True))
        levels = sorted(self.settings["refine"])
        misses = np.reshape(self.misses or [], (-1, 2, len(levels)))
        return CriticalMesh.of(layout.parameters, by_place, levels, misses)

    def _by_wilks(self, dof: int | None) -> PValues:
        dof = self.dof if dof is None else whole_number(dof, "dof", minimum=1)
        if self.distributions.flat[0].tail != "upper":
            raise FitkitError(
                "Wilks' thresholds are for a −2 Δ ln L, and this scan has another statistic. Read "
                "its `intervals` or `contours`."
            )
        layout, statistics, stopped = self.data_statistics()
        readings = Readings.of_wilks(statistics, stopped, dof)
        settings = {"open_ends": self.settings.get("open_ends")}
        return PValues(self.parameters, layout, readings, settings, self._minima())

    def _minima(self) -> Floats | None:
        """The data's minima. Without a search, only the best fit is known."""
        if self.explored is not None:
            return np.reshape(self.explored.minima, (-1, len(self.parameters) + 1))
        if self.best_fit is None or not holds_best_fit(self):
            return None
        return np.array([[*(p.wrap(self.best_fit[p.name]) for p in self.parameters), 0.0]])

    def _with_p_value(self, toys: Distribution) -> Distribution:
        """The toys, unless an open end has changed their p-value."""
        checks.require_closed_data(toys, self.settings)
        checks.require_closed_tail(toys, toys.extreme_toys, self.settings)
        return toys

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
            checks.require_level(toys, cl, self.settings)
            checks.require_closed(toys, self.settings, cl)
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


def held_values(result: ScanResult) -> dict[str, float]:
    """The parameters that keep one value all over a scan: fixed, or sliced through."""
    varying = {parameter.name for parameter in result.parameters}
    varying.update(result.settings.get("profiled") or ())
    point = result.distributions.flat[0].point
    return {name: value for name, value in point.items() if name not in varying}


def holds_best_fit(result: ScanResult) -> bool:
    """Whether the best fit lies on the values of the parameters that a slice left out."""
    best = result.best_fit
    return best is not None and all(
        np.isclose(value, best.get(name, value), rtol=1e-6, atol=0)
        for name, value in held_values(result).items()
    )


def scan_tables(result: ScanResult, levels: Iterable[float] | None = None) -> list[Part]:
    """The nodes, the best fit, the region at each level or why there is none, and the settings.

    The levels are by default those that the scan was refined at.
    """
    if levels is None:
        levels = result.settings.get("refine") or result.settings.get("adaptive") or [0.90]
    return [
        scan_title(list(result.distributions.flat), result.added),
        parameter_table(result.parameters, held_values(result), result.best_fit, result.settings),
        region_table(result.by_toys, levels, None if result.misses is None else result._mesh),
        settings_table(result.settings),
    ]
