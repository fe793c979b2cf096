"""The Neyman construction over a grid of points."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, whole_number
from fitkit.errors import FitkitError, unknown_name
from fitkit.execution.chunks import Point
from fitkit.execution.pools import ExecutorLike
from fitkit.model.parameter import Parameter, checked_values, scalar
from fitkit.progress import task
from fitkit.scan.adaptive import FIRST_LOOK_AT_EDGE, Adaptive, Uniform
from fitkit.scan.base import BaseStatistic, UserStatistic
from fitkit.scan.distribution import SIGNS, Distribution, listed_levels, significance_level
from fitkit.scan.nodes import on_grid, require_size, scanned_parameters, tested_point
from fitkit.scan.protocols import Statistic, Status, ToySource
from fitkit.scan.regions.checks import OPEN_END_SHARE, open_end_error
from fitkit.scan.regions.layout import Layout
from fitkit.scan.regions.pvalues import Readings
from fitkit.scan.result import ScanResult
from fitkit.scan.runner import CheckpointLike, Progress, Runner
from fitkit.scan.search.extension import Frontier
from fitkit.scan.search.rounds import EdgeSearch
from fitkit.scan.search.smooth import SmoothSearch, fine_layout
from fitkit.scan.search.wilks import explored
from fitkit.scan.significance import Significance, estimate
from fitkit.toys.source import as_source

# What works on a cost is imported where it is used. It loads iminuit and the fitters, which takes
# longer than many a scan of another statistic.
if TYPE_CHECKING:
    from fitkit.likelihood.costs.function import CostFunction
    from fitkit.scan.search.landscape import Survey
    from fitkit.scan.statistics import LikelihoodRatio

LINE_LEVELS = (0.68, 0.90, 0.95, 0.99)  # that a scan of one parameter refines by default
PLANE_LEVELS = (0.68, 0.90)  # and a scan of several


class FCScanner:
    """Builds confidence regions from toys.

    Parameters
    ----------
    statistic
        A `CostFunction`, for the Feldman-Cousins ordering by likelihood ratio, or any `Statistic`.
    source
        A `ToyFactory`, or any `ToySource`.
    fitter
        For a cost: "compiled" finds each toy's global minimum on a table of the model. "separated"
        does so for a function that oscillates along one axis and is smooth along one to three more.
        "newton" fits parameters and nuisances together, with no table, as variations of samples or
        few sources on many bins need. "auto" chooses among those. "multistart" runs
        MIGRAD on the model itself from several starts. "minuit" is the nested MIGRAD fit of
        arXiv:1204.3450, kept as a reference; it is slow and stops in local minima.
    device
        "cuda" throws and fits a cost's toys on a GPU. They are not the CPU's toys, so replay them
        with the scanner's `source`.

    Attributes
    ----------
    statistic, source
        What ranks the toys, and what throws them.

    Examples
    --------
    Seven events on a background of three, for which the exact interval is from 0.89 to 9.53:

    >>> from fitkit import CostFunction, Model, Parameter, ToyFactory
    >>> signal = Parameter("signal", range(0, 41, 4), limits=(0, 40))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [7])
    >>> scanner = FCScanner(cost, ToyFactory(cost, seed=1))
    >>> result = scanner.scan(5000, refine=0.90)
    >>> (interval,) = result.intervals("signal", 0.90)
    >>> low, high = interval
    >>> print(abs(low - 0.89) < 3 * interval.errors[0], abs(high - 9.53) < 3 * interval.errors[1])
    True True
    """

    def __init__(
        self,
        statistic: "CostFunction | Statistic",
        source: ToySource,
        *,
        fitter: str = "auto",
        device: Literal["cpu", "cuda"] = "cpu",
    ) -> None:
        self.source = as_source(source)
        self.statistic = _as_statistic(statistic, fitter)
        self.fitter = fitter
        self.device = device
        if self.statistic.tail not in SIGNS:
            raise unknown_name("tail", self.statistic.tail, SIGNS)
        if device != "cpu":
            from fitkit.fitters.gpu.device import moved

            self.statistic, self.source = moved(device, self.statistic, self.source)

    @task("Fitting toys")
    def test_statistic(self, toys: Any, *, over: Iterable[str] | None = None) -> Floats:
        """The statistic of each toy at its own point.

        Parameters
        ----------
        toys
            `Toys` for a cost, from a factory or made elsewhere.
        over
            The parameters that are tested; by default all. The others are profiled.

        Returns
        -------
        array of shape (toys,)
            −2 Δ ln L for a cost, and NaN where a fit failed.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory, Toys
        >>> signal = Parameter("signal", [0, 5, 10, 40], limits=(0, 40))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [7])
        >>> toys = Toys({"signal": 0}, [[2], [7]])
        >>> FCScanner(cost, ToyFactory(cost)).test_statistic(toys).round(1)  # 2 (3 − 7 + 7 ln(7/3))
        array([0. , 3.9])
        """
        scanned = scanned_parameters(self.statistic.parameters, over, fixed={})
        statistic = self.statistic.testing([parameter.name for parameter in scanned], fixed={})
        ranks = statistic.rank_many(toys)
        stopped = np.mean(ranks.status & Status.OPEN_END > 0)
        if stopped > OPEN_END_SHARE:
            raise open_end_error({}, f"{stopped:.1%} of the toys", statistic.settings)
        return ranks.values

    @task("Scanning")
    def scan(
        self,
        n_toys: int = 10_000,
        *,
        over: Mapping[str, ArrayLike] | Iterable[str] | None = None,
        fixed: Mapping[str, float] | None = None,
        refine: float | Iterable[float] | None = None,
        precision: float | None = None,
        adaptive: float | Iterable[float] | None = None,
        smooth: int | None = None,
        up_to: float | None = None,
        workers: int | None = None,
        executor: ExecutorLike | None = None,
        checkpoint: CheckpointLike | None = None,
        progress: Progress | None = None,
    ) -> ScanResult:
        """Throw and rank `n_toys` at every node, and at the points that find the region's edges.

        The nodes are where `p_values` and `critical` are given. Intervals and contours do not
        depend on them: the search starts from the data's minima too, and goes on past the nodes.

        Parameters
        ----------
        over
            The nodes of each scanned parameter, or just the names; by default, all that are not
            fixed. Fits still run over the whole model. Parameters that are neither
            scanned nor fixed are profiled, and toys are thrown at their fit to the data.
        fixed
            Parameters that keep one value, in the toys and in every fit.
        refine
            The confidence levels whose edges are searched for; with none, only the nodes get toys.
            The default is 0.68 and 0.90, and with one parameter also 0.95 and 0.99; or the levels
            of `adaptive`, or else of `up_to`.
        precision
            Points are added until those on either side of an edge differ by under this share of
            their value. By default they are added until the edge is known to its Monte Carlo error.
        adaptive
            The only confidence levels that the result is to give. Each node then gets toys until
            its verdicts are settled, `n_toys` at most. A cost's toys are not fitted where a bound
            shows that none could be as extreme as the data.
        smooth
            For a cost, the number of parts into which the links between nodes are divided. The
            data's −2 Δ ln L is worked out on those fine nodes, and compared with critical values
            that are interpolated between the toys' nodes. Further toys on the regions' edges
            measure the error of that. Regions are then given only at the levels of `refine`.
        up_to
            The highest confidence level that the result is to give, such as
            `confidence_level(5, "two-sided")`. The toys are then importance-sampled.
        workers
            Threads; by default one a core. The result does not depend on it.
        executor
            A `dask.distributed.Client` or a `concurrent.futures.Executor`, in place of threads.
            The result does not depend on it either.
        checkpoint
            A file that keeps the toys as they are fitted. The same call goes on from it, and one
            with a larger `n_toys` tops it up. Other inputs or settings are refused.
        progress
            Called with the numbers of toys done and planned. Added points raise the second.

        Returns
        -------
        ScanResult
            The toys, from which p-values, critical values, intervals and contours are read. Its
            arrays have one axis for each scanned parameter.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> signal = Parameter("signal", [0, 5, 10, 40], limits=(0, 40))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [7])
        >>> scanner = FCScanner(cost, ToyFactory(cost, seed=1))
        >>> result = scanner.scan(1000, over={"signal": [4, 20]}, refine=[])
        >>> result.accepted(0.90)
        array([ True, False])
        """
        n_toys = whole_number(n_toys, "n_toys", minimum=1)
        fixed = checked_values(self.statistic.parameters, fixed or {})
        scanned = scanned_parameters(self.statistic.parameters, over, fixed)
        require_size(scanned, n_toys)
        if up_to is not None and self.device != "cpu":
            raise FitkitError("The GPU throws no weighted toys. Leave out `up_to` or `device`.")
        if adaptive is not None and self.source.exact:
            raise FitkitError("An exact source needs all its toys. Leave out `adaptive`.")
        if precision is not None and not 0 < scalar(precision, "The precision") < 1:
            raise FitkitError(f"The precision is {precision!r}. Give a share, such as 0.01.")
        usual_levels = LINE_LEVELS if len(scanned) == 1 and smooth is None else PLANE_LEVELS
        settled_levels, levels = _levels(refine, adaptive, up_to, usual_levels)
        fine = None
        if smooth is not None:
            smooth = whole_number(smooth, "smooth", minimum=2)
            _require_smoothable(self.statistic, levels)
            fine = fine_layout(scanned, smooth)

        runner = Runner.start(
            self.statistic.testing([parameter.name for parameter in scanned], fixed),
            self.source,
            workers=workers,
            executor=executor,
            checkpoint=checkpoint,
            progress=progress,
        )
        statistic = runner.statistic
        settings = {"n_toys": n_toys, "fixed": fixed, "refine": levels}
        if precision is not None:
            settings["precision"] = float(precision)
        if smooth is not None:
            settings["smooth"] = smooth
        if up_to is not None:
            settings["up_to"] = float(up_to)
            runner = _importance_sampled(runner, up_to)
        at_nodes: Uniform | Adaptive = Uniform(n_toys)
        if settled_levels:
            settings["adaptive"] = settled_levels
            at_nodes = Adaptive(n_toys, settled_levels, weighted=up_to is not None)
        settings |= runner.settings
        at_added_points = at_nodes
        if isinstance(at_nodes, Adaptive) and len(scanned) > 1:
            # A contour has many points, and its neighbours already steady each one.
            fewer = max(n_toys // 4, 4 * at_nodes.looks[0])
            at_added_points = replace(
                at_nodes, n_toys=min(n_toys, fewer), first_look=FIRST_LOOK_AT_EDGE
            )

        best_fit = statistic.best_fit
        survey = survey_of(statistic, scanned, levels)
        first_look = at_nodes.looks[0] if isinstance(at_nodes, Adaptive) else n_toys
        may_screen = first_look < n_toys and survey is not None
        may_screen &= up_to is None and self.device == "cpu"

        def thrown(points: list[Point], rounds: Uniform | Adaptive) -> list[Distribution]:
            if not may_screen:
                return rounds.run(runner, points)
            from fitkit.scan.screening import run_screened

            return run_screened(runner, points, rounds, first_look, workers)

        def works_at(point: dict[str, float]) -> bool:
            return runner.works_at(point | fixed, n_toys)

        search = EdgeSearch(
            levels=levels,
            frontier=Frontier(scanned, statistic.domains, works_at),
            survey=survey,
            precision=precision,
            n_toys=at_added_points.n_toys if fine is None else None,
        )
        if fine is not None and survey is not None:
            smoothed = SmoothSearch(
                scanned=scanned,
                fine=fine,
                levels=levels,
                runner=runner,
                fixed=fixed,
                first_toys=lambda points: thrown(points, Uniform(first_look)),
                first_look=first_look,
                n_toys=n_toys,
            ).run(search, survey)
            count = math.prod(len(parameter.nodes) for parameter in scanned)
            return ScanResult(
                parameters=scanned,
                distributions=on_grid(scanned, np.fromiter(smoothed.toys[:count], object)),
                added=tuple(smoothed.toys[count:]),
                settings=settings,
                best_fit=best_fit,
                beyond=smoothed.beyond,
                explored=smoothed.explored,
                misses=smoothed.misses.tolist(),
            )

        toys: list[Distribution] = []

        def measure(layout: Layout) -> list[Readings]:
            points = [point | fixed for point in layout.points(len(toys))]
            toys.extend(thrown(points, at_added_points if toys else at_nodes))
            return [Readings.of_toys(toys, by_ratio=best_fit is not None)]

        (found,) = search.run(scanned, measure, settings)
        distributions = found.on_nodes(np.fromiter(toys, object))
        wilks = None
        if survey is not None:
            wilks_levels = [*levels, *usual_levels]
            wilks = explored(
                survey, scanned, list(distributions.flat), wilks_levels, statistic.domains
            )
        return ScanResult(
            parameters=scanned,
            distributions=distributions,
            added=tuple(toys[distributions.size :]),
            settings=settings,
            best_fit=best_fit,
            beyond=found.layout.beyond(scanned),
            explored=wilks,
        )

    @task("Finding the p-value")
    def p_value(
        self,
        point: Mapping[str, float],
        *,
        relative_error: float = 0.05,
        fixed: Mapping[str, float] | None = None,
        threshold: float | None = None,
        max_toys: int = 2_000_000,
        **options: Any,
    ) -> Significance:
        """The p-value of the data at one point, however small, to a requested precision.

        A cost's small p-values come from importance sampling. An estimate that its toys do not
        support is refused.

        Parameters
        ----------
        point
            The tested values. Parameters that are neither here nor `fixed` are profiled.
        relative_error
            Toys are thrown until the Monte Carlo error is at most this share of p.
        threshold
            Takes the place of the data's statistic, to give P(q ≥ threshold).
        max_toys
            The most toys to throw. For an exact source, it must be the number of outcomes.
        **options
            `workers`, `executor`, `checkpoint` and `progress`, as for `scan`.

        Returns
        -------
        Significance
            With the p-value as `value`, its Monte Carlo `error`, and `sigmas(convention)`.

        Examples
        --------
        Ten events on a background of three, for which the exact p-value is 0.0011:

        >>> from fitkit import CostFunction, Model, Parameter, ToyFactory
        >>> signal = Parameter("signal", range(0, 41, 4), limits=(0, 40))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 3), [10])
        >>> p = FCScanner(cost, ToyFactory(cost, seed=1)).p_value({"signal": 0})
        >>> print(f"{p.sigmas('one-sided'):.1f} sigma, by {p.method}")
        3.1 sigma, by importance sampling
        """
        fixed = checked_values(self.statistic.parameters, fixed or {})
        point = tested_point(self.statistic.parameters, point, fixed)
        max_toys = whole_number(max_toys, "max_toys", minimum=1)
        threshold = None if threshold is None else scalar(threshold, "The threshold")
        runner = Runner.start(self.statistic.testing(point, fixed), self.source, **options)
        settings = {"fixed": fixed} | runner.settings
        return estimate(runner, point | fixed, relative_error, max_toys, threshold, settings)


def survey_of(
    statistic: BaseStatistic, scanned: Sequence[Parameter], levels: Sequence[float]
) -> "Survey | None":
    """What the data alone say about where the regions lie, if the statistic is a cost's ratio."""
    if not statistic.is_likelihood_ratio:
        return None
    from fitkit.scan.search.landscape import Survey

    return Survey(cast("LikelihoodRatio", statistic), scanned, levels)


def _require_smoothable(statistic: BaseStatistic, levels: Sequence[float]) -> None:
    if not statistic.is_likelihood_ratio:
        raise FitkitError("`smooth` needs a cost's −2 Δ ln L. Leave it out for this statistic.")
    if not levels:
        raise FitkitError("`smooth` needs the levels of its regions. Give `refine` at least one.")


def _as_statistic(statistic: "CostFunction | Statistic", fitter: str) -> BaseStatistic:
    if isinstance(statistic, BaseStatistic):
        return statistic
    if isinstance(statistic, Statistic):
        return UserStatistic(statistic)
    from fitkit.scan.hypothesis import Hypothesis
    from fitkit.scan.statistics import LikelihoodRatio

    return LikelihoodRatio(Hypothesis(statistic, method=fitter))


def _importance_sampled(runner: Runner, up_to: float) -> Runner:
    """The runner whose weighted toys serve every confidence level up to one."""
    from fitkit.scan.proposal import importance_source, thresholds_for

    thresholds = thresholds_for(significance_level(up_to))
    source = importance_source(runner.statistic, runner.source, thresholds)
    return runner.using(f"up to {up_to}", source)


def _levels(
    refine: float | Iterable[float] | None,
    adaptive: float | Iterable[float] | None,
    up_to: float | None,
    usual: Sequence[float],
) -> tuple[list[float], list[float]]:
    """The confidence levels that an adaptive scan settles, and those that a scan refines."""
    settled = [] if adaptive is None else listed_levels(adaptive)
    highest = [] if up_to is None else listed_levels([up_to])
    refined = (settled or highest or list(usual)) if refine is None else listed_levels(refine)
    unsettled = [cl for cl in refined if cl not in settled]
    if settled and unsettled:
        raise FitkitError(
            f"`refine` has {unsettled[0]!r}, and `adaptive` has only {settled}. Add it."
        )
    highest_asked = max(settled + refined, default=0)
    if up_to is not None and highest_asked > up_to:
        raise FitkitError(f"The level {highest_asked!r} is past up_to={up_to!r}. Raise it.")
    return settled, refined
