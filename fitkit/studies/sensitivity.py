"""The confidence region that an experiment can expect."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, chndtrix, ndtr

from fitkit.arrays import Floats, whole_number
from fitkit.errors import FitkitError, unknown_name
from fitkit.execution.chunks import Job, Point
from fitkit.model.parameter import Parameter, checked_values, position
from fitkit.scan.base import BaseStatistic
from fitkit.scan.distribution import Distribution, listed_levels
from fitkit.scan.nodes import require_size, scanned_parameters, tested_point
from fitkit.scan.regions.checks import OPEN_END_SHARE
from fitkit.scan.regions.layout import Layout
from fitkit.scan.regions.pvalues import Readings
from fitkit.scan.regions.region import degrees_of_freedom
from fitkit.scan.runner import Runner, require_run_options
from fitkit.scan.scanner import LINE_LEVELS, FCScanner, survey_of
from fitkit.scan.search.extension import Frontier
from fitkit.scan.search.landscape import Survey
from fitkit.scan.search.rounds import EdgeSearch
from fitkit.scan.tails import quantiles
from fitkit.studies.asimov_data import asimov
from fitkit.studies.bands import MIN_EXPERIMENTS, SIGMAS, Bands, band_shares, nested
from fitkit.studies.parts import (
    ThrownAt,
    completed,
    cost_parts,
    factory_for,
    first_experiment,
    require_scanner,
    required_cost_parts,
)
from fitkit.studies.regularity import require_measurable
from fitkit.toys.source import BaseSource

METHODS = ("toys", "asimov")
CLEAR_RISE = 4.0  # in Monte Carlo errors, from which a p-value further up counts as the larger


def sensitivity(
    scanner: FCScanner,
    truth: Mapping[str, float],
    *,
    over: Mapping[str, ArrayLike] | Sequence[str] | None = None,
    fixed: Mapping[str, float] | None = None,
    method: Literal["toys", "asimov"] = "toys",
    n_toys: int = 2000,
    n_experiments: int = 1000,
    limit_on: str | None = None,
    refine: float | Iterable[float] | None = None,
    **options: Any,
) -> Bands:
    """The confidence region that is expected if `truth` holds, with 1σ and 2σ bands.

    For a cost, the Asimov data of `truth` take the place of the real ones throughout.

    Parameters
    ----------
    scanner
        An `FCScanner`. A statistic of your own needs a method `rank_at(toys, point)`.
    truth
        Parameters that it leaves out, and are not fixed, are at their fit to the real data.
    over, fixed
        As for `FCScanner.scan`.
    method
        "toys" judges `n_experiments` pseudo-experiments against `n_toys` at each node. "asimov"
        throws no toys: it takes Wilks' thresholds, and bands from the Gaussian limit. That only
        approximates the toys' result, and it refuses to profile a parameter that has no effect at
        `truth`. It needs a cost.
    n_toys, n_experiments
        A source that is exact, or has a `__len__`, gives the same `n_toys` for both.
    limit_on
        The bands are those of the upper limit on this parameter; by default the first scanned one
        whose truth is at or below its lowest node. If there is none, a band holds the nodes that
        are accepted by at least 97.7%, 84%, 50%, 16% or 2.3% of the experiments.
    refine
        The confidence levels whose edges are searched for. The default is 0.90, and with "asimov",
        which costs little, also 0.68, 0.95 and 0.99.
    **options
        `workers`, `executor`, `checkpoint` and `progress`, as for `FCScanner.scan`.

    Returns
    -------
    Bands
        The p-values of the `median` experiment and of each edge of the bands, from which intervals,
        limits and contours are read.

    Examples
    --------
    The median count on a background of three is three, whose exact upper limit is 4.42:

    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
    >>> signal = Parameter("signal", range(0, 41, 4), limits=(0, 40))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [7])
    >>> bands = sensitivity(FCScanner(cost, ToyFactory(cost, seed=1)), {"signal": 0})
    >>> print(4 < bands.median.upper_limit("signal", 0.90) < 5)
    True
    """
    require_scanner(scanner, "A sensitivity")
    if "smooth" in options:
        raise FitkitError(
            "`smooth` is only for scans. For a finer sensitivity, give more nodes in `over`, or "
            "use method='asimov', which follows the curve between the nodes."
        )
    require_run_options(options)
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    parameters = scanner.statistic.parameters
    fixed = checked_values(parameters, fixed or {})
    scanned = scanned_parameters(parameters, over, fixed)
    require_size(scanned, 1)
    truth = tested_point(parameters, truth, fixed={})
    also_true = {name: value for name, value in fixed.items() if name not in truth}
    truth = completed(scanner.statistic, truth, also_true)
    axis = _limit_axis(scanned, truth, limit_on)
    limit_on = None if axis is None else scanned[axis].name
    usual_levels = [0.90] if method == "toys" else LINE_LEVELS
    levels = listed_levels(usual_levels if refine is None else refine)
    settings: dict[str, Any] = {"method": method, "truth": truth, "fixed": fixed}
    settings |= {"limit_on": limit_on, "refine": levels}

    whole, source = _blinded(scanner, truth)
    statistic = whole.testing([parameter.name for parameter in scanned], fixed)
    has_asimov = cost_parts(scanner) is not None
    measure: _ByWilks | _ByToys
    if method == "asimov":
        cost = required_cost_parts(scanner, "method='asimov'").ratio.cost
        require_measurable(cost, method, truth, scanned, fixed, statistic.profiled)
        settings |= statistic.settings
        bounded = axis is not None and scanned[axis].on_limit(truth[scanned[axis].name])
        survey = survey_of(statistic, scanned, levels)
        assert survey is not None
        measure = _ByWilks(survey, axis, bounded)
    else:
        n_toys = whole_number(n_toys, "n_toys", minimum=1)
        n_experiments = whole_number(n_experiments, "n_experiments", minimum=MIN_EXPERIMENTS)
        if source.is_finite:
            n_experiments = n_toys
        require_size(scanned, n_toys + n_experiments)
        origin = Job(scanner.statistic, scanner.source)
        runner = Runner.start(statistic, source, origin, **options)
        survey = survey_of(runner.statistic, scanned, levels) if has_asimov else None
        settings |= {"n_toys": n_toys, "n_experiments": n_experiments} | runner.settings
        measure = _ByToys(runner, truth, fixed, n_toys, n_experiments, axis, has_asimov)

    frontier = Frontier(scanned, statistic.domains, lambda point: measure.works_at(point | fixed))
    search = EdgeSearch(
        levels=levels, frontier=frontier, survey=survey, along=limit_on, across=method == "asimov"
    )
    found = search.run(scanned, measure, settings)
    return Bands(
        parameters=scanned,
        expected=nested(found[: len(SIGMAS)]),
        observed=None,
        asimov=found[-1] if has_asimov else None,
        quantity="p-value",
        settings=settings,
    )


def _blinded(scanner: FCScanner, truth: Point) -> tuple[BaseStatistic, BaseSource]:
    """The scanner's statistic and source, on the Asimov data of `truth` if they are a cost's."""
    parts = cost_parts(scanner)
    if parts is None:
        return scanner.statistic, scanner.source
    thrown = asimov(parts.factory.thrower.cost, truth)
    fitted = thrown
    if parts.ratio.cost is not parts.factory.thrower.cost:
        fitted = asimov(parts.ratio.cost, truth).with_data(thrown.counts)
    blind = FCScanner(fitted, factory_for(parts.factory, thrown), fitter=scanner.fitter)
    return blind.statistic, blind.source


class _ByToys:
    """The p-values of each edge of the bands, and then of any Asimov data, from toys."""

    def __init__(
        self,
        runner: Runner,
        truth: Point,
        fixed: Point,
        n_toys: int,
        n_experiments: int,
        axis: int | None,
        has_asimov: bool,
    ) -> None:
        label = "expected for " + ",".join(f"{value:.6g}" for value in truth.values())
        self._toy_runner = runner.using(label, runner.source)
        self._experiment_runner = self._toy_runner.using(
            "experiments", ThrownAt(runner.source, truth, runner.statistic)
        )
        self._fixed = fixed
        self._n_toys = n_toys
        self._n_experiments = n_experiments
        self._axis = axis
        self._has_asimov = has_asimov
        # One item for each point.
        self._toys: list[Distribution] = []
        self._p_values: list[Floats] = []  # of each experiment
        self._stopped: list[bool] = []  # whether the experiments' fits pile up on an open end
        # The experiments are the same at every point, and so are their weights.
        self._experiments: Distribution | None = None

    def works_at(self, point: Point) -> bool:
        return self._toy_runner.works_at(point, self._n_toys)

    def __call__(self, layout: Layout) -> list[Readings]:
        self._run([point | self._fixed for point in layout.points(len(self._toys))])
        assert self._experiments is not None
        p_values = np.array(self._p_values)  # (points, experiments)
        highest = _highest_above(p_values, layout, self._axis)
        # The largest of several p-values that agree would be biased upwards.
        is_clear = highest - p_values > CLEAR_RISE * self._errors(highest)
        p_values = np.where(is_clear, highest, p_values)

        shares = band_shares(self._experiments.independent_toys)
        edges = quantiles(p_values, shares, self._experiments.weights)  # (shifts, edges, points)
        of_data = Readings.of_toys(self._toys, by_ratio=self._has_asimov)
        readings = []
        for values, *variants in edges.swapaxes(0, 1):
            jumps = [toys.jump_at(p) for toys, p in zip(self._toys, values, strict=True)]
            edge = of_data._replace(
                values=values,
                errors=self._errors(values),
                jumps=np.array(jumps),
                stopped=of_data.stopped | np.array(self._stopped),
                variants=np.array(variants),
            )
            readings.append(edge)
        return [*readings, of_data] if self._has_asimov else readings

    def _run(self, points: Sequence[Point]) -> None:
        start = first_experiment(self._toy_runner.source)
        all_toys = self._toy_runner.run(points, self._n_toys)
        all_experiments = self._experiment_runner.run(points, self._n_experiments, start)
        for toys, experiments in zip(all_toys, all_experiments, strict=True):
            self._toys.append(toys)
            self._p_values.append(toys.p_values_at(experiments.outcomes))
            self._stopped.append(experiments.open_end_share > OPEN_END_SHARE)
            self._experiments = experiments

    def _errors(self, p_values: Floats) -> Floats:
        """The Monte Carlo errors of p-values whose first axis is that of the points."""
        return np.array([toys.p_errors_at(p) for toys, p in zip(self._toys, p_values, strict=True)])


class _ByWilks:
    """As `_ByToys`, from the Asimov data's statistic and the Gaussian limit."""

    def __init__(self, survey: Survey, axis: int | None, bounded: bool) -> None:
        self._survey = survey
        self._axis = axis
        self._bounded = bounded

    def works_at(self, point: Point) -> bool:
        return True  # the survey has been there

    def __call__(self, layout: Layout) -> list[Readings]:
        rows = np.arange(len(layout.places))
        layout = _with_whole_lines(layout, self._axis)
        statistics, stopped = self._survey.statistics(layout)
        dof = degrees_of_freedom(layout.parameters)
        sigmas = np.array(SIGMAS, float)
        if self._axis is None:
            edges = chndtrix(ndtr(-sigmas), dof, np.minimum(statistics, 1e4)[:, None])
        else:
            edges = np.maximum(np.sqrt(statistics)[:, None] - sigmas, 0) ** 2
            if self._bounded:  # the fit to a deficit stops at the limit
                edges -= np.minimum(sigmas, 0) ** 2
        values = _highest_above(chdtrc(dof, np.maximum(edges, 0)), layout, self._axis)
        of_asimov = Readings.of_wilks(statistics, stopped, dof)
        bands = [of_asimov._replace(values=edge) for edge in values.T]
        return [readings.take(rows) for readings in (*bands, of_asimov)]


def _limit_axis(scanned: Sequence[Parameter], truth: Point, name: str | None) -> int | None:
    """The axis of the parameter whose upper limits the bands are, if there is one."""

    def is_ordered(parameter: Parameter) -> bool:
        return parameter.period is None and not parameter.discrete

    if name is None:
        for axis, parameter in enumerate(scanned):
            if is_ordered(parameter) and truth[parameter.name] <= parameter.nodes[0]:
                return axis
        return None
    axis = position(scanned, name)
    if not is_ordered(scanned[axis]):
        raise FitkitError(f"limit_on is {name!r}, which is periodic or discrete. Choose another.")
    return axis


def _with_whole_lines(layout: Layout, axis: int | None) -> Layout:
    """The layout's points, and then every node of an axis on the line through each of them."""
    if axis is None:
        return layout
    nodes = layout.parameters[axis].nodes
    lines = np.unique(np.delete(layout.places, axis, 1), axis=0)
    places = np.insert(np.repeat(lines, len(nodes), axis=0), axis, np.tile(nodes, len(lines)), 1)
    return layout.extended(places, {})


def _highest_above(values: Floats, layout: Layout, axis: int | None) -> Floats:
    """The largest p at or above each point along an axis: above 1 − CL up to the upper limit."""
    highest = values.copy()
    if axis is None:
        return highest
    others = np.delete(layout.places, axis, 1)
    order = np.lexsort([-layout.places[:, axis], *others.T])
    starts = 1 + np.flatnonzero(np.diff(others[order], axis=0).any(axis=1))
    for downwards in np.split(order, starts):
        highest[downwards] = np.maximum.accumulate(values[downwards])
    return highest
