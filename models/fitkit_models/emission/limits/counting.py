"""The belt of one counting search, ranked by the count, which is exact at any count.

An end of the interval needs only P(N < n), P(N = n) and P(N > n). Each is a Poisson distribution
function, summed over the rates and the background's means, so no table of counts is made.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from scipy.special import ndtri, pdtr

from fitkit.arrays import Floats
from fitkit.model.parameter import Parameter
from fitkit.scan.protocols import Ranks, Tail
from fitkit.scan.regions.margins import Interval
from fitkit.scan.scanner import FCScanner
from fitkit.scan.tails import quantiles
from fitkit_models.emission.limits.construction import (
    IMPROPER,
    STRENGTH,
    TAILS,
    Construction,
    Limit,
    limit_from_sets,
)
from fitkit_models.emission.limits.rates import STEP, Rates
from fitkit_models.emission.limits.toys import Experiments
from fitkit_models.emission.search.counts import Counts, poisson

NODE_QUANTILES = np.array([0.1, 0.5, 0.9])  # of the rates, which give the scanner's first nodes
DRAWN_COUNTS = 150
MIN_WEIGHT = 1e-14  # of a mean of the background
# Narrowing a grid takes the place of scipy.optimize, whose import would add a quarter to the time
# of `fitkit limit`.
GRID_POINTS = 9
TOLERANCE = 1e-7  # in ln(strength)


class CountBelt:
    """The upper limit or the central interval for `counts`.

    Counts up to the background's likeliest one all have an estimate of 0, and so they tie.
    """

    def __init__(
        self, counts: Counts, rates: Rates, construction: Construction, step: float = STEP
    ) -> None:
        self.counts = counts
        self.construction = construction
        if construction.acceptance_error:
            factors, weights = construction.acceptance.smearing(counts.resolution)
            values = np.append(np.outer(rates.values, factors), 0)
            shares = np.append(np.outer(rates.weights, weights), rates.blind)
            rates = Rates.binned(values, shares, step)
        self._rates = rates
        means, weights = counts.background.nodes
        self._background_means = means[weights > MIN_WEIGHT, None]
        self._background_weights = weights[weights > MIN_WEIGHT]

    def limit(self) -> Limit:
        """The confidence set, with the expected and Bayesian limits."""
        background = self.counts.background
        seen = max(self.counts.seen, background.mode)
        median = max(background.quantile(0.5), background.mode)
        found = self._confidence_set(seen)
        typical = found if median == seen else self._confidence_set(median)
        return limit_from_sets(found, typical, self._estimate(), self._bayesian())

    def accepted(self, strengths: Floats) -> tuple[Floats, Floats]:
        """The lowest and the highest count that each strength accepts, as finely as a plot shows.

        For an upper limit, the highest is infinite.
        """
        background = self.counts.background
        brightest = quantiles(self._rates.values, np.array(0.99), self._rates.weights)
        highest = 2 * (background.quantile(0.99) + brightest * np.max(strengths)) + 10
        above_mode = np.geomspace(1, highest - background.mode + 1, DRAWN_COUNTS).round() - 1
        tops = np.unique(background.mode + above_mode)

        def edge(share: float) -> Floats:
            places = [
                bisect_right(tops[:-1], share, key=partial(self.at_most, strength=strength))
                for strength in strengths
            ]
            return tops[places]

        tail_size = self.construction.tail_size
        if self.construction.interval == "upper":
            return edge(tail_size), np.full(len(strengths), np.inf)
        return edge(tail_size), edge(1 - tail_size)

    def at_most(self, count: float, strength: float) -> float:
        """P(N ≤ count | strength)."""
        if count < 0:
            return 0.0
        unseen = self._background_weights @ pdtr(count, self._background_means[:, 0])
        seen = self._by_rate(pdtr, count, strength) @ self._rates.weights
        return float(seen + self._rates.blind * unseen)

    def _by_rate(self, function: Callable[..., Floats], count: float, strength: float) -> Floats:
        """A function of the count and its mean at each rate, averaged over the background."""
        means = self._background_means + strength * self._rates.values
        return self._background_weights @ function(count, means)

    def _ample(self, count: float) -> float:
        """A strength at which even the lowest rate gives far more than `count`."""
        return float((count + 10 * np.sqrt(count) + 40) / self._rates.values[0])

    def _confidence_set(self, seen: int) -> list[Interval]:
        cl = self.construction.cl
        excess = max(seen - self.counts.background.expected, 0)
        sigmas = abs(ndtri(self.construction.tail_size)) + 1
        signals = [excess, excess + sigmas * np.sqrt(seen + 1)]
        typical = quantiles(self._rates.values, NODE_QUANTILES, self._rates.weights)
        reach = self._ample(seen)
        nodes = np.unique([0, *np.outer(signals, 1 / typical).flat, reach])
        tops = np.array([seen - 1.0, seen])
        tail = TAILS[self.construction.interval]
        ranges = _CountRanges(self.at_most, tops, self.counts.background.mode, seen, tail, reach)
        scanner = FCScanner(ranges, ranges)
        scan = scanner.scan(3, over={STRENGTH: nodes[nodes <= reach]}, refine=cl, workers=1)
        # The search's tolerance is past the last digit.
        return [Interval(ends, (0.0, 0.0), (False, False)) for ends in scan.intervals(STRENGTH, cl)]

    def _estimate(self) -> float:
        """The strength that makes the count likeliest."""
        seen = self.counts.seen
        if seen <= self.counts.background.mode:
            return 0.0
        low = np.log(1e-4 / self._rates.values[-1])
        high = np.log(self._ample(seen))
        # The peak lies near a strength at which one of the rates gives the excess.
        excess = max(seen - self.counts.background.expected, 1)
        logs = np.log(excess / self._rates.values[:: len(self._rates.values) // 500 + 1])
        logs = np.union1d(logs, np.arange(low, high, 0.5))
        while logs[-1] - logs[0] > TOLERANCE:
            likelihoods = [self._by_rate(poisson, seen, x) for x in np.exp(logs)]
            best = int(np.argmax(likelihoods @ self._rates.weights))
            nearby = logs[max(best - 1, 0) : best + 2]
            logs = np.union1d(np.linspace(nearby[0], nearby[-1], GRID_POINTS - 1), logs[best])
        return float(np.exp(logs[0]))

    def _bayesian(self) -> float | str:
        """The limit with a flat prior: ∫ Poisson(n; b + a x) dx from θ on is P(N ≤ n | θ) / a."""
        seen = self.counts.seen
        rates = self._rates
        if rates.blind and (self.counts.background.expected or not seen):
            return IMPROPER

        def beyond(strength: float) -> float:
            return float(self._by_rate(pdtr, seen, strength) @ (rates.weights / rates.values))

        wanted = (1 - self.construction.cl) * beyond(0)
        if not wanted > 0:
            return "the count lies too far below the background"
        low = np.log(1e-4 / rates.values[-1])
        high = np.log(self._ample(seen))
        while high - low > TOLERANCE:
            middle = (low + high) / 2
            if beyond(np.exp(middle)) > wanted:
                low = middle
            else:
                high = middle
        return float(np.exp(high))


class _CountRanges:
    """Ranges of the count, up to each of `tops` and then above them all, with their probabilities.

    It is both the scanner's exact source of toys and its statistic.
    """

    exact = True
    tie_tolerance = 0.25

    def __init__(
        self,
        at_most: Callable[[float, float], float],
        tops: Floats,
        mode: int,
        seen: int,
        tail: Tail,
        reach: float,
    ) -> None:
        self.tail = tail
        self.parameters = (Parameter(STRENGTH, [0.0], limits=(0, reach)),)
        self._at_most = at_most
        self._tops = tops
        self._values = np.maximum(np.append(tops, tops[-1] + 1), mode)
        self._seen = seen

    def generate(self, point: Mapping[str, float], n_toys: int, *, start: int = 0) -> Experiments:
        cumulative = [self._at_most(top, point[STRENGTH]) for top in self._tops]
        weights = len(self._values) * np.maximum(np.diff([0, *cumulative, 1]), 0)
        cells = np.arange(start, start + n_toys)
        return Experiments(cells, point[STRENGTH], weights[cells])

    def rank(self, toys: Experiments) -> Ranks:
        return Ranks.of(self._values[toys.cells])

    def observed(self, points: Mapping[str, Floats]) -> Floats:
        return np.full(len(points[STRENGTH]), float(self._seen))
