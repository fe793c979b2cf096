"""The Neyman belt of one event or a stack, and the limit that is read from it."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from fitkit.arrays import Floats, Ints
from fitkit.errors import FitkitError
from fitkit.scan.distribution import PValue
from fitkit.scan.regions.margins import Interval
from fitkit.scan.result import ScanResult
from fitkit.scan.scanner import FCScanner
from fitkit.scan.tails import quantiles
from fitkit_models.emission.limits.construction import (
    IMPROPER,
    STRENGTH,
    TAILS,
    TIE,
    Construction,
    Limit,
    limit_from_sets,
)
from fitkit_models.emission.limits.likelihood import StrengthLikelihood
from fitkit_models.emission.limits.missing import counted_further, require_multiplicities
from fitkit_models.emission.limits.outcomes import Missing, Outcomes
from fitkit_models.emission.limits.ranking import Ranking
from fitkit_models.emission.limits.resampling import sample_error
from fitkit_models.emission.limits.significance import stack_p_value
from fitkit_models.emission.limits.toys import EveryOutcome, SharedToys, Split, ToyMixture

MAX_DOUBT = 0.05  # of the likelihood at a Bayesian limit, which that moves by up to 2%
TAIL_SAMPLES = 5  # fewest TS samples that a tail of size 1 − CL may rest on
RATIO_STEP = 0.25  # in standard deviations, between the first points of a likelihood ratio
MARGIN = 2.0  # standard deviations past the upper end that a Gaussian estimate would have
ACCEPTANCE_SIGMAS = 3.0  # how far a stack's toys follow the acceptance's error


class Belt:
    """The belt of some events, and the confidence set of the TS that was `observed` in each."""

    def __init__(
        self, events: Sequence[Outcomes], observed: Sequence[float], construction: Construction
    ) -> None:
        pairs = zip(events, observed, strict=True)
        self.observed = np.array([event.distributions.cell(ts) for event, ts in pairs])
        self.construction = construction
        self._first_ts = observed[0]
        self._build(events)

    def limit(self) -> Limit:
        """The confidence set of the observed cells, with the expected and Bayesian limits."""
        tail_size = self.construction.tail_size
        self._require_samples()
        found, ranking = self._confidence_set(self.observed)
        if found:
            longer = counted_further(ranking, found[-1][1], tail_size)
            if longer is not None:
                self._build(longer)
                return self.limit()
            require_multiplicities(ranking, found[-1][1], tail_size)
            if found[0][0] > 0:
                self._require_background()
        intervals = [self._with_errors(interval, ranking) for interval in found]

        typical = found
        median = self._median_toy(ranking)
        if ranking.by_ratio or self._fits.estimate[median] != ranking.estimate:
            typical = self._confidence_set(self._toys.cells[median])[0]
        return limit_from_sets(intervals, typical, ranking.estimate, self._bayesian())

    def p_value(self) -> PValue:
        """The p-value of the background alone, for a stack."""
        assert isinstance(self._toys, ToyMixture)
        return stack_p_value(self.likelihood, self._toys, self.observed)

    def scanner(self, reach: float = 0.0) -> FCScanner:
        """The scanner that ranks toys against the observed cells, at strengths up to `reach`."""
        if reach > self._toys.reach:
            self._throw(reach)
        return FCScanner(self._ranking(self.observed), self._toys)

    def scan(self, strengths: Floats) -> ScanResult:
        """The toys at each of `strengths`, ranked against the observed cells."""
        scanner = self.scanner(np.max(strengths))
        return scanner.scan(self.n_toys, over={STRENGTH: strengths}, refine=(), workers=1)

    @property
    def n_toys(self) -> int:
        """How many toys the scanner has."""
        return len(self._toys)

    def _build(self, events: Sequence[Outcomes]) -> None:
        self.events = events
        self.likelihood = StrengthLikelihood.of(events, self.construction.acceptance)
        self._throw(float(self._strengths_at(self._sigmas_past(self.observed) + MARGIN)))

    def _throw(self, reach: float) -> None:
        """List one event's outcomes, or throw a stack's toys for strengths up to `reach`."""
        construction = self.construction
        # A high TS can be extreme under the likelihood ratio, so there the bound is no safe side.
        missing: Missing = "mirrored" if construction.by_ratio else "bounded"
        self._toys: SharedToys
        if len(self.events) == 1:
            self._toys = EveryOutcome(self.likelihood, missing, self._split())
        else:
            acceptance = construction.acceptance
            reach = min(reach * acceptance.factor(1), self.likelihood.grid[-1])
            strengths = self._spaced(reach * acceptance.factor(ACCEPTANCE_SIGMAS), 1.0)
            n_toys = construction.toys_for(len(self.events))
            self._toys = ToyMixture(
                self.likelihood, missing, strengths, reach, n_toys, int(construction.seed)
            )
        self._fits = self.likelihood.fit(self._toys.cells)

    def _split(self) -> Split | None:
        """How the data part their cell, where that stands for a range of estimates.

        Where its neighbours have its estimate, all its outcomes truly tie with the data.
        """
        distributions = self.events[0].distributions
        cell = int(self.observed[0])
        if not distributions.trials or not 0 < cell < len(distributions.tops) - 1:
            return None
        lower, middle, upper = self.likelihood.fit(cell + np.arange(-1, 2)[:, None]).estimate
        if not lower * (1 + TIE) < middle < upper * (1 - TIE):
            return None
        samples = np.concatenate([each.ts[each.cells == cell] for each in distributions.trials])
        below = float(np.mean(samples < self._first_ts))
        above = float(np.mean(samples > self._first_ts))
        return Split(cell, below, above)

    def _ranking(self, data: Ints) -> Ranking:
        tail = TAILS[self.construction.interval]
        return Ranking(self.likelihood, self._toys, self._fits, data, tail)

    def _confidence_set(self, data: Ints) -> tuple[list[Interval], Ranking]:
        """The scanner's intervals. One that runs on as far as the likelihood changes is open."""
        ranking = self._ranking(data)
        cl = self.construction.cl
        over = {STRENGTH: self._first_nodes(data)}
        scan = FCScanner(ranking, self._toys).scan(self.n_toys, over=over, refine=cl, workers=1)
        found = scan.intervals(STRENGTH, cl)
        reach = self._toys.reach
        if not found or found[-1][1] < reach * (1 - TIE):
            return found, ranking
        if reach < self.likelihood.grid[-1]:  # a stack's toys say nothing past their reach
            self._throw(max(float(self._strengths_at(1.5 * self._sigmas_at(reach))), 1.5 * reach))
            return self._confidence_set(data)
        found[-1] = Interval(found[-1], found[-1].errors, (False, True))
        return found, ranking

    def _first_nodes(self, data: Ints) -> Floats:
        """Where the search for the ends starts. No piece of the set fits between two of these."""
        width = min(1.0, float(ndtri(0.5 + self.construction.cl / 2)))
        steps = {"upper": 1.0, "central": width, "likelihood-ratio": RATIO_STEP * width}
        last = float(self._strengths_at(self._sigmas_past(data) + MARGIN))
        last *= self.construction.acceptance.factor(1)
        nodes = self._spaced(last, steps[self.construction.interval])
        return np.append(nodes[nodes < self._toys.reach], self._toys.reach)

    def _sigmas_at(self, strength: float) -> float:
        """How many standard deviations a strength lies from 0."""
        return float(np.interp(strength, self.likelihood.grid, self.likelihood.separations))

    def _strengths_at(self, sigmas: Floats | float) -> Floats:
        return np.asarray(np.interp(sigmas, self.likelihood.separations, self.likelihood.grid))

    def _sigmas_past(self, data: Ints) -> float:
        """Where an outcome's upper end would lie if the estimate were Gaussian."""
        estimate = self.likelihood.fit(data[None]).estimate[0]
        sigmas = abs(float(ndtri(self.construction.tail_size)))
        if self.construction.interval == "likelihood-ratio":  # each peak may have an island
            estimate = max(estimate, self.likelihood.last_peak(data, sigmas + 2))
        return self._sigmas_at(estimate) + sigmas

    def _spaced(self, last: float, step: float) -> Floats:
        """Strengths `step` standard deviations apart, from 0 to `last` or just past it."""
        return np.unique(self._strengths_at(np.arange(0, self._sigmas_at(last) + step, step)))

    def _median_toy(self, ranking: Ranking) -> int:
        """The toy whose upper limit is the median of those without a signal.

        `sensitivity` would find the same, but importing it loads Numba, which takes longer than
        all the rest of a limit.
        """
        values = self._fits.estimate
        if ranking.by_ratio:
            # Equal estimates give unequal limits, which follow the ratio where they lie.
            near = float(self._strengths_at(abs(ndtri(self.construction.tail_size / 2))))
            values = np.sign(values - near) * ranking.values(near)
        median = quantiles(values, np.array(0.5), self._toys.weights(0.0))
        return int(np.argmax(values == median))

    def _bayesian(self) -> float | str:
        """The limit with a flat prior, or why there is none."""
        if not self.likelihood.is_proper(self.observed):
            return IMPROPER
        limit = self.likelihood.credible_limit(self.observed, self.construction.cl)
        pairs = zip(self.events, self.observed, strict=True)
        doubts = [event.likelihood_doubt(limit, cell) for event, cell in pairs]
        if sum(doubts) > MAX_DOUBT:
            missing = self.events[int(np.argmax(doubts))].distributions.most + 1
            return f"it depends on the TS distribution for n = {missing}, which is missing"
        return limit

    def _with_errors(self, interval: Interval, ranking: Ranking) -> Interval:
        errors = [0.0, 0.0]
        for side, end in enumerate(interval):
            if end > 0 and not interval.open[side]:
                # Listed outcomes leave only the search's tolerance, which is past the last digit.
                from_toys = 0.0 if self._toys.exact else interval.errors[side]
                from_samples = sample_error(ranking, end, is_upper=side > 0)
                errors[side] = float(np.hypot(from_toys, from_samples))
        high = np.inf if interval.open[1] else interval[1]
        return Interval((interval[0], high), (errors[0], errors[1]), interval.open)

    def _require_samples(self) -> None:
        needed = int(np.ceil(round(TAIL_SAMPLES / self.construction.tail_size, 6)))
        for event in self.events:
            for n, trials in enumerate(event.distributions.trials[:2]):
                if len(trials.ts) < needed:
                    raise FitkitError(
                        f"{len(trials.ts)} TS samples for n = {n} are too few for a confidence "
                        f"level of {self.construction.cl:g}. Give {needed} or more."
                    )

    def _require_background(self) -> None:
        """Refuse to exclude 0 where background may well lie beyond all of its samples."""
        sampled = [e.distributions.trials[0] for e in self.events if e.distributions.trials]
        size = self.construction.tail_size
        if sum(1 / len(trials.ts) for trials in sampled) > size / TAIL_SAMPLES * (1 + 1e-9):
            raise FitkitError(
                "The interval excludes 0, and the background samples are too few to show that. "
                f"Give each event {np.ceil(TAIL_SAMPLES * len(sampled) / size):.0f} or more for "
                "n = 0, or ask for an upper limit."
            )
