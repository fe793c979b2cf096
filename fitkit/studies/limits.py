"""Upper limits by CLs, with the one-sided statistic q̃ of arXiv:1007.1727."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr

from fitkit.arrays import Floats, whole_number
from fitkit.errors import FitkitError, unknown_name
from fitkit.inputs.parameter import checked_values, position
from fitkit.scan.distribution import TAIL_TOYS, Distribution
from fitkit.scan.likelihood_ratio import LikelihoodRatio, on_open_end
from fitkit.scan.protocols import Ranks, Tail
from fitkit.scan.runner import Point
from fitkit.scan.scanner import FCScanner, grid_points, on_grid, require_size
from fitkit.search.fitter import Batch, Fits, Fitter
from fitkit.studies.bands import (
    LEAST_EXPERIMENTS,
    SIGMAS,
    Bands,
    band_edges,
    band_surfaces,
    share_errors,
    tail_shares,
)
from fitkit.studies.parts import EXPERIMENTS, counted_parts, placed
from fitkit.studies.regularity import require_measurable
from fitkit.studies.surface import Surface
from fitkit.threads import Memo, serial_blas
from fitkit.toys.counts import Toys, as_batch
from fitkit.toys.factory import ToyFactory
from fitkit.toys.mixture import asimov_toy

METHODS = ("toys", "asymptotic")


class OneSidedRatio:
    """The `Statistic` q̃: −2 Δ ln L in `strength`, or 0 if the fit lies above the tested value.

    The other tested parameters of `ratio` are held in both fits, so each gets a limit of its own.
    """

    tail: Tail = "upper"

    def __init__(self, ratio: LikelihoodRatio, strength: str) -> None:
        self.ratio, self.strength, self.complete = ratio, strength, ratio.complete
        self.cost, self.parameters = ratio.cost, ratio.parameters
        self.fixed, self.profiled = ratio.fixed, ratio.profiled
        self.tie_tolerance = ratio.tie_tolerance
        self.settings = ratio.settings | {"strength": strength}
        self._names = [parameter.name for parameter in self.parameters]
        self._tested = [n for n in self._names if n not in self.fixed and n not in self.profiled]
        self._fitters: Memo[Any, Fitter] = Memo(8)
        self._lone_fits: Memo[Any, Fits] = Memo(8)
        self._observed: dict[tuple[float, ...], float] = {}

    def observed(self, points: Mapping[str, Floats]) -> Floats:
        """q̃ of the data at each point."""
        rows = list(zip(*points.values(), strict=True))
        for row in (row for row in rows if row not in self._observed):
            data = Toys(dict(zip(points, row, strict=True)), self.cost.counts[None])
            self._observed[row] = self.rank(data).values[0]
        return np.array([self._observed[row] for row in rows])

    def rank(self, toys: Toys) -> Ranks:
        """q̃ of toys that share one point."""
        return self._rank(toys, lambda fitter, batch, points: fitter.fit(batch, points))

    def rank_alone(self, toy: Toys) -> Ranks:
        """q̃ of one dataset, without the seconds that a table takes to get ready for many."""
        return self._rank(toy, self._fit_alone)

    def _fit_alone(self, fitter: Fitter, batch: Batch, points: Floats) -> Fits:
        if fitter.method != "compiled" or batch.centres.size:  # `fit_data` takes no centres
            return fitter.fit(batch, points)
        counts = batch.counts[0]
        return self._lone_fits.get((fitter, counts.tobytes()), lambda: fitter.fit_data(counts))

    def _rank(self, toys: Toys, fit: Callable[[Fitter, Batch, Floats], Fits]) -> Ranks:
        with serial_blas():
            batch, points = as_batch(self.cost, toys)
            point = dict(zip(self._names, points[0].tolist(), strict=True))
            fitters = [
                self._holding({name: point[name] for name in self._tested if name != free})
                for free in (None, self.strength)
            ]
            held, free = (
                fit(own, batch, points[:, [self._names.index(p.name) for p in own.parameters]])
                for own in fitters
            )
        below = free.best[:, position(fitters[1].parameters, self.strength)] < point[self.strength]
        stopped = on_open_end(fitters[0], held.best) | on_open_end(fitters[1], free.best)
        return Ranks.of(np.maximum(held.minimum - free.minimum, 0) * below, stopped & below)

    def _holding(self, values: Point) -> Fitter:
        whole = self.ratio.fitter
        return self._fitters.get(
            tuple(values.items()), lambda: whole.fixing(values) if values else whole
        )


class Background:
    """A `ToySource` of the toys without signal that go with each point."""

    def __init__(self, factory: ToyFactory, statistic: OneSidedRatio, none: float) -> None:
        self.factory, self.statistic, self.none = factory, statistic, none

    def truth(self, point: Mapping[str, float]) -> Point:
        """Where they are thrown: with the profiled parameters at their fit to the data there."""
        return self.statistic.complete({**point, self.statistic.strength: self.none})

    def generate(self, point: Mapping[str, float], n_toys: int, *, start: int = 0) -> Toys:
        return placed(self.factory.generate(self.truth(point), n_toys, start=start), point)


def cls(
    scanner: FCScanner,
    strength: str,
    *,
    over: Mapping[str, ArrayLike] | Sequence[str] | None = None,
    fixed: Mapping[str, float] | None = None,
    method: Literal["toys", "asymptotic"] = "toys",
    n_toys: int = 10_000,
    **options: Any,
) -> Bands:
    """The observed and expected CLs at each node, from which upper limits on `strength` follow.

    Parameters
    ----------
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
        profile a parameter that has no effect without a signal.
    **options
        `workers`, `executor`, `checkpoint` and `progress`, as for `FCScanner.scan`.
    """
    ratio, factory = counted_parts(scanner, "CLs")
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    parameter = ratio.parameters[position(ratio.parameters, strength)]
    if parameter.limits[0] is None or parameter.discrete:
        raise FitkitError(
            f"CLs needs a value of {strength!r} that means no signal. Make it continuous, and "
            "declare that value as its lower limit, with Parameter(limits=...)."
        )
    fixed = checked_values(ratio.parameters, fixed or {})
    scanned = scanner.scanned({strength: parameter.nodes} if over is None else over, fixed)
    if strength not in (names := [p.name for p in scanned]):
        raise FitkitError(f"`over` has {names}, and not the strength {strength!r}. Add it.")
    require_size(scanned, 1)
    narrowed: Any = scanner.statistic_for(names, fixed)
    truth = {strength: parameter.limits[0]}
    if method == "asymptotic":
        require_measurable(ratio.cost, method, truth, scanned, fixed, narrowed.profiled)
    # The strength runs fastest, as its points share the table in which it is fitted.
    walked = sorted(scanned, key=lambda parameter: parameter.name == strength)
    statistic, points = OneSidedRatio(narrowed, strength), grid_points(walked, fixed)
    order = np.moveaxis(on_grid(walked, range(len(points)), int), -1, names.index(strength))
    background = Background(factory, statistic, parameter.limits[0])
    settings: dict[str, Any] = {"method": method, "truth": truth, "fixed": fixed}
    nodes = None
    if method == "asymptotic":
        settings |= factory.thrower.settings | statistic.settings
        values = np.array([_asymptotic(background, statistic.complete(point)) for point in points])
        errors = np.zeros_like(values)
    else:
        n_toys = whole_number(n_toys, "n_toys", least=LEAST_EXPERIMENTS)
        require_size(scanned, 2 * n_toys)
        runner = scanner.runner(statistic, **options)
        settings |= {"n_toys": n_toys} | scanner.settings_for(statistic)
        signal = runner.run(points, n_toys)
        without = runner.using("background", source=background).run(points, n_toys, EXPERIMENTS)
        pairs = [_from_toys(*own) for own in zip(signal, without, strict=True)]
        values, errors = np.array(pairs).swapaxes(0, 1)
        nodes = np.fromiter(signal, object)[order]
    values, errors = values.T[:, order], errors.T[:, order]
    expected = band_surfaces(scanned, values[:-1], errors[:-1], nodes, settings)
    observed = Surface(scanned, values[-1], errors[-1], nodes, settings)
    return Bands(scanned, expected, observed, None, "CLs", settings)


def _from_toys(signal: Distribution, without: Distribution) -> Sequence[Floats]:
    """CLs at each edge of the bands and then for the data, and the errors."""
    tolerance, count = signal.tie_tolerance, len(signal)
    sound = without.values[~without.failed]
    # A small q̃ is an upward fluctuation, which gives a weak limit.
    thresholds = np.append(-band_edges(-sound)[0], signal.observed)
    above, base = (tail_shares(own, thresholds, tolerance) for own in (signal.values, sound))
    if base[-1] * len(sound) < TAIL_TOYS:
        raise FitkitError(
            f"At {signal.point}, the data lie below all but {base[-1] * len(sound):.0f} of {count} "
            "toys without signal, so CLs is a ratio of two unknown numbers. Check the background, "
            "or use more toys or method='asymptotic'."
        )
    errors = np.hypot(share_errors(above, count), above / base * share_errors(base, count)) / base
    # The ratio need not fall as q̃ rises, so the bands are quantiles of each toy's own CLs.
    each = tail_shares(signal.values, sound, tolerance) / tail_shares(sound, sound, tolerance)
    return np.minimum(np.append(band_edges(each)[0], above[-1] / base[-1]), 1), errors


def _asymptotic(background: Background, point: Point) -> Floats:
    """CLs at each edge of the bands and then for the data."""
    statistic, thrower = background.statistic, background.factory.thrower
    both = Toys(point, statistic.cost.counts[None]), asimov_toy(thrower, background.truth(point))
    ranks = [statistic.rank_alone(placed(toys, point)) for toys in both]
    if any(own.status[0] for own in ranks):
        raise FitkitError(
            f"At {point}, a fit failed or stopped on an end of the nodes that is no declared limit "
            f"({statistic.settings['open_ends']}). Widen the nodes, or declare the limit."
        )
    seen, typical = (float(own.values[0]) for own in ranks)
    distance = np.sqrt(typical)
    # How many standard deviations the fit lies below the tested value, were it free to go negative.
    deficit = np.sqrt(seen) if seen <= typical else (seen + typical) / max(2 * distance, 1e-3)
    deficits = np.append(distance - np.array(SIGMAS), deficit)
    return np.exp(log_ndtr(-deficits) - log_ndtr(distance - deficits))
