"""Upper limits by CLs: for a cost, with the one-sided statistic q̃ of arXiv:1007.1727."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr

from fitkit.arrays import Floats, whole_number
from fitkit.errors import FitkitError, unknown_name
from fitkit.execution.chunks import Point
from fitkit.model.parameter import checked_values, position
from fitkit.scan.distribution import TAIL_TOYS, Distribution, listed_levels
from fitkit.scan.nodes import require_size, scanned_parameters
from fitkit.scan.regions.checks import require_closed
from fitkit.scan.regions.layout import Layout
from fitkit.scan.regions.margins import SHARED_SHIFTS
from fitkit.scan.regions.pvalues import Readings
from fitkit.scan.runner import Runner, require_run_options
from fitkit.scan.scanner import LINE_LEVELS, FCScanner
from fitkit.scan.search.extension import Frontier
from fitkit.scan.search.rounds import EdgeSearch
from fitkit.scan.statistics import LikelihoodRatio, OneSidedRatio
from fitkit.scan.tails import quantiles, share_errors
from fitkit.studies.bands import MIN_EXPERIMENTS, SIGMAS, Bands, band_shares, nested
from fitkit.studies.parts import ThrownAt, first_experiment, require_scanner, required_cost_parts
from fitkit.studies.regularity import require_measurable
from fitkit.toys.counts import Toys
from fitkit.toys.factory import ToyFactory
from fitkit.toys.mixture import asimov_toy

METHODS = ("toys", "asymptotic")
SMALLEST = 1e-300  # probability that is divided by


def cls(
    scanner: FCScanner,
    strength: str,
    *,
    over: Mapping[str, ArrayLike] | Sequence[str] | None = None,
    fixed: Mapping[str, float] | None = None,
    method: Literal["toys", "asymptotic"] = "toys",
    n_toys: int = 10_000,
    refine: float | Iterable[float] | None = None,
    **options: Any,
) -> Bands:
    """The observed and expected CLs, and the upper limits on `strength` that follow.

    The limits are searched for, so they do not depend on the nodes of `strength`.

    Parameters
    ----------
    scanner
        An `FCScanner`. A statistic of your own is used as it is, so its one tail must be the side
        of too few events. It needs a method `rank_at(toys, point)`.
    strength
        The parameter whose declared lower limit means no signal.
    over
        The nodes; by default those of `strength`, with the other parameters profiled. A second
        parameter, such as a mass, gives a limit at each of its nodes.
    fixed
        As for `FCScanner.scan`.
    method
        "toys" throws `n_toys` with the signal and as many without, at each node. "asymptotic"
        takes both distributions from the Asimov data of the scanner's ensemble. It refuses to
        profile a parameter that has no effect without a signal, and it needs a cost.
    n_toys
        The number of toys of each kind at each point.
    refine
        The confidence levels whose limits are searched for. The default is 0.95, and with the
        asymptotic formulae, which cost little, also 0.68, 0.90 and 0.99.
    **options
        `workers`, `executor`, `checkpoint` and `progress`, as for `FCScanner.scan`.

    Returns
    -------
    Bands
        The `observed` CLs, and that of the `median` experiment and of each edge of the bands. Each
        has `values` with one axis a scanned parameter, and `upper_limit(name, cl)`.

    Examples
    --------
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
    >>> signal = Parameter("signal", range(0, 81, 20), limits=(0, 80))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 100), [100])
    >>> bands = cls(FCScanner(cost, ToyFactory(cost, seed=1)), "signal", method="asymptotic")
    >>> round(bands.observed.upper_limit("signal", 0.95), 1)
    20.9
    """
    require_scanner(scanner, "CLs")
    require_run_options(options)
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    if scanner.statistic.tail == "both":
        raise FitkitError("CLs needs a statistic with one tail, and this has both. Choose one.")
    parameters = scanner.statistic.parameters
    parameter = parameters[position(parameters, strength)]
    if parameter.limits[0] is None or parameter.discrete:
        raise FitkitError(
            f"CLs needs a value of {strength!r} that means no signal. Make it continuous, and "
            "declare that value as the lower of its `limits`."
        )
    if parameter.limits[0] < 0 and _scales_a_sample(scanner, strength):
        raise FitkitError(
            f"{strength!r} scales a sample, so 0 means no signal, but CLs would take its lower "
            f"limit of {parameter.limits[0]:g}. Give it limits=(0, None): for a workspace, as a "
            "Parameter in `parameters`."
        )
    no_signal = {strength: parameter.limits[0]}
    fixed = checked_values(parameters, fixed or {})
    scanned = scanned_parameters(parameters, [strength] if over is None else over, fixed)
    names = [parameter.name for parameter in scanned]
    if strength not in names:
        raise FitkitError(f"`over` has {names}, and not the strength {strength!r}. Add it.")
    require_size(scanned, 1)
    usual_levels = [0.95] if method == "toys" else LINE_LEVELS
    levels = listed_levels(usual_levels if refine is None else refine)
    settings: dict[str, Any] = {"method": method, "truth": no_signal}
    settings |= {"fixed": fixed, "refine": levels}

    statistic = scanner.statistic.testing(names, fixed)
    if isinstance(statistic, LikelihoodRatio):
        statistic = OneSidedRatio(statistic.hypothesis, strength)
    calculator: _Asymptotic | _FromToys
    if method == "asymptotic":
        ratio, factory = required_cost_parts(scanner, "method='asymptotic'")
        require_measurable(ratio.cost, method, no_signal, scanned, fixed, statistic.profiled)
        assert isinstance(statistic, OneSidedRatio)
        settings |= factory.thrower.settings | statistic.settings
        calculator = _Asymptotic(statistic, factory, no_signal)
    else:
        n_toys = whole_number(
            n_toys, "n_toys", minimum=1 if scanner.source.exact else MIN_EXPERIMENTS
        )
        require_size(scanned, 2 * n_toys)
        runner = Runner.start(statistic, scanner.source, **options)
        settings |= {"n_toys": n_toys} | runner.settings
        calculator = _FromToys(runner, no_signal, n_toys)

    def works_at(point: Point) -> bool:
        return calculator.works_at(point | fixed)

    frontier = Frontier(scanned, statistic.domains, works_at, accepted=no_signal)
    search = EdgeSearch(
        levels=levels, frontier=frontier, along=strength, across=method == "asymptotic"
    )
    measure = _in_order_of_tables(calculator, strength, fixed)
    *expected, observed = search.run(scanned, measure, settings)
    return Bands(scanned, nested(expected), observed, None, "CLs", settings)


def _scales_a_sample(scanner: FCScanner, name: str) -> bool:
    if not isinstance(scanner.statistic, LikelihoodRatio):
        return False
    compositions = (term.model.composition for term in scanner.statistic.cost.experiments)
    return any(name in part.scales for found in compositions if found for part in found.components)


def _in_order_of_tables(
    calculator: "_Asymptotic | _FromToys", strength: str, fixed: Point
) -> Callable[[Layout], list[Readings]]:
    """Measures a layout with the strength running fastest, as those points share a table."""
    known: list[Any] = []

    def measure(layout: Layout) -> list[Readings]:
        points = [point | fixed for point in layout.points(len(known))]

        def other_values(index: int) -> list[float]:
            return [value for name, value in points[index].items() if name != strength]

        order = sorted(range(len(points)), key=other_values)
        found = dict(zip(order, calculator.at([points[i] for i in order]), strict=True))
        known.extend(found[i] for i in range(len(points)))
        return calculator.readings(known)

    return measure


class _ToyCLs(NamedTuple):
    """CLs at one point. The last axes run over the edges of the bands, and then the data.

    The toys without signal are the same at every strength, so their noise is shared. The first row
    of `values` has no shift of that noise, and the others have each of `SHARED_SHIFTS`.
    """

    toys: Distribution  # with the signal
    values: Floats
    errors: Floats  # from the toys with the signal


class _FromToys:
    """CLs from toys with the signal and without: for each edge of the bands, then for the data."""

    def __init__(self, runner: Runner, no_signal: Point, n_toys: int) -> None:
        self._signal_runner = runner
        self._background_runner = runner.using(
            "background", ThrownAt(runner.source, no_signal, runner.statistic)
        )
        self._n_toys = n_toys

    def works_at(self, point: Point) -> bool:
        return self._signal_runner.works_at(point, self._n_toys)

    def at(self, points: Sequence[Point]) -> list[_ToyCLs]:
        start = first_experiment(self._signal_runner.source)
        signals = self._signal_runner.run(points, self._n_toys)
        backgrounds = self._background_runner.run(points, self._n_toys, start)
        return list(map(self._cls, signals, backgrounds))

    def readings(self, known: Sequence[_ToyCLs]) -> list[Readings]:
        of_signal = Readings.of_toys([point.toys for point in known], by_ratio=False)
        all_values = np.transpose([point.values for point in known])  # (surfaces, shifts, points)
        all_errors = np.transpose([point.errors for point in known])
        return [
            of_signal._replace(
                values=values[0], errors=errors, jumps=np.zeros(len(known)), variants=values[1:]
            )
            for values, errors in zip(all_values, all_errors, strict=True)
        ]

    def _cls(self, signal: Distribution, background: Distribution) -> _ToyCLs:
        require_closed(background, self._signal_runner.statistic.settings)
        # CLs+b and CLb of each toy without signal, and last of the data.
        outcomes = np.append(background.outcomes, signal.observed)
        clsb = signal.p_values_at(outcomes)
        clb = background.p_values_at(outcomes)
        count = background.independent_toys
        if not clb[-1] or clb[-1] * count < TAIL_TOYS:
            raise FitkitError(
                f"At {signal.point}, the data lie below all but {clb[-1] * len(background):.0f} of "
                f"{len(background)} toys without signal, so CLs is a ratio of two unknown numbers. "
                "Check the background, or use more toys or method='asymptotic'."
            )

        weights = background.weights
        all_shares = band_shares(count)
        rows = []
        for shift, shares in zip([0, *SHARED_SHIFTS], all_shares, strict=True):
            shifted_clb = clb - shift * share_errors(clb, count)
            ratios = clsb / np.clip(shifted_clb, max(0.5 / count, SMALLEST), 1)
            # The ratio need not fall as q̃ rises, so the bands are quantiles of each toy's own CLs.
            rows.append([*quantiles(ratios[:-1], shares, weights), ratios[-1]])
        values = np.minimum(rows, 1)

        edge_clb = np.append(quantiles(clb[:-1], all_shares[0], weights), clb[-1])
        errors = signal.p_errors_at(values[0] * edge_clb) / edge_clb
        # An outer band rests on few toys, but it cannot lie above the next one.
        upper_ends = values[0, :-1] + errors[:-1]
        errors[:-1] = np.minimum.accumulate(upper_ends[::-1])[::-1] - values[0, :-1]
        return _ToyCLs(signal, values, errors)


class _AsymptoticCLs(NamedTuple):
    """CLs at one point, and whether an open end stopped a fit there."""

    values: Floats
    stopped: bool


class _Asymptotic:
    """CLs by the asymptotic formulae: for each edge of the bands, then for the data."""

    def __init__(self, statistic: OneSidedRatio, factory: ToyFactory, no_signal: Point) -> None:
        self._statistic = statistic
        self._thrower = factory.thrower
        self._background = ThrownAt(factory, no_signal, statistic)

    def works_at(self, point: Point) -> bool:
        try:
            self.at([point])
        except FitkitError:
            return False
        return True

    def at(self, points: Sequence[Point]) -> list[_AsymptoticCLs]:
        return [self._cls(self._statistic.complete(point)) for point in points]

    def readings(self, known: Sequence[_AsymptoticCLs]) -> list[Readings]:
        all_values = np.transpose([point.values for point in known])
        stopped = np.array([point.stopped for point in known])
        return [Readings.exact(values, stopped) for values in all_values]

    def _cls(self, point: Point) -> _AsymptoticCLs:
        statistic = self._statistic
        data = Toys(point, statistic.cost.counts[None])
        asimov = asimov_toy(self._thrower, self._background.origin(point))
        of_data = statistic.rank_single(statistic.placed(data, point))
        of_asimov = statistic.rank_single(statistic.placed(asimov, point))
        q_data = float(of_data.values[0])
        q_asimov = float(of_asimov.values[0])
        if np.isnan(q_data + q_asimov):
            raise FitkitError(f"At {point}, a fit failed. Check the model there.")

        # In standard deviations: how far the tested value lies from no signal, and how far the fit
        # would lie below the tested value, were it unbounded.
        distance = np.sqrt(q_asimov)
        if q_data <= q_asimov:
            deficit = np.sqrt(q_data)
        else:
            deficit = (q_data + q_asimov) / max(2 * distance, 1e-3)
        deficits = np.append(distance - np.array(SIGMAS), deficit)
        values = np.exp(log_ndtr(-deficits) - log_ndtr(distance - deficits))
        return _AsymptoticCLs(values, bool(of_data.status[0] or of_asimov.status[0]))
