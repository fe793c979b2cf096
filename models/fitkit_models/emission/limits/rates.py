"""The expected count for one unit of the limited quantity, as a distribution over the position.

A limit depends on the localisation, the detectors and the spectrum only through this.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import gammaln

from fitkit.arrays import Floats

STEP = 0.05  # in ln(rate); binning moves a limit by about STEP²/24
CLASSES = 24  # injections are sorted into this many ranges of rate
TERMS_AT_ONCE = 1 << 16
LOG_FLOOR = -600.0


@dataclass(frozen=True, eq=False)
class Rates:
    """Increasing rates and their probabilities.

    Attributes
    ----------
    blind
        The rest of the probability, which has a rate of zero.
    bounded
        The probability whose rate is only a lower bound, for want of a distance.
    """

    values: Floats
    weights: Floats
    blind: float = 0.0
    bounded: float = 0.0

    @classmethod
    def binned(cls, rates: Floats, weights: Floats, step: float = STEP) -> "Rates":
        """From any number of rates, each bin standing at its own mean."""
        seen = (rates > 0) & (weights > 0)
        if not seen.any():
            return cls(np.empty(0), np.empty(0), 1.0)
        logs = np.log(rates[seen])
        bins = ((logs - logs.min()) / step).astype(np.int64)
        total = np.bincount(bins, weights[seen]).astype(float)
        moment = np.bincount(bins, weights[seen] * logs)
        filled = total > 1e-200
        blind = float(weights[~seen].sum())
        return cls(np.exp(moment[filled] / total[filled]), total[filled], blind)

    def without(self, unseen: float) -> "Rates":
        """These rates, given that the source is not in a part `unseen` of what is blind."""
        rest = self.weights.sum() + max(self.blind - unseen, 0)
        return replace(
            self,
            weights=self.weights / rest,
            blind=max(self.blind - unseen, 0) / rest,
            bounded=self.bounded / rest,
        )

    @property
    def mean(self) -> float:
        """The expected count for one unit."""
        return float(self.values @ self.weights)

    @property
    def faintest(self) -> float:
        """The lowest rate that adds to the flat-prior posterior, in which each counts as 1/rate."""
        share = np.cumsum(self.weights / self.values)
        return float(self.values[np.searchsorted(share, 1e-9 * share[-1])])

    @cached_property
    def class_edges(self) -> Floats:
        """Rates that part the classes, none of which is wide in both probability and ln(rate)."""
        quantile = (np.cumsum(self.weights) - self.weights / 2) / self.weights.sum()
        logs = np.log(self.values)
        low, high = np.interp([0.005, 0.995], quantile, logs)
        place = quantile + np.clip((logs - low) / max(high - low, STEP), 0, 1)
        changes = np.flatnonzero(np.diff((place * CLASSES / 2.000001).astype(int)))
        return np.exp((logs[changes] + logs[changes + 1]) / 2)

    @cached_property
    def class_weights(self) -> Floats:
        """The probability of each rate, in its class's column."""
        classes = np.searchsorted(self.class_edges, self.values)
        return self.weights[:, None] * (classes[:, None] == np.arange(len(self.class_edges) + 1))

    def multiplicities(self, strengths: Floats, most: int, *, by_class: bool = False) -> Floats:
        """P(n) for n = 0 to `most` and then for any more, of shape (strengths, n, classes)."""
        weights = self.class_weights if by_class else self.weights[:, None]
        result = np.full((len(strengths), most + 2, weights.shape[1]), np.exp(LOG_FLOOR))
        counts = np.arange(most + 1.0)[:, None]
        log_factorials = gammaln(counts + 1)
        # With many counts, rates go a few at a time, and each few reach only some of the counts.
        n_rates = min(TERMS_AT_ONCE // len(counts), len(weights))
        n_strengths = max(TERMS_AT_ONCE // (len(counts) * n_rates), 1)
        for rows, rates in product(
            _slices(len(strengths), n_strengths), _slices(len(weights), n_rates)
        ):
            means = strengths[rows, None, None] * self.values[rates]
            reached = _counts_reached(means, most)
            terms = counts[reached] * np.log(np.maximum(means, np.finfo(float).tiny))
            terms -= means
            terms -= log_factorials[reached]
            # Floored where a term has vanished, since denormal numbers are slow.
            np.exp(np.maximum(terms, LOG_FLOOR, out=terms), out=terms)
            result[rows, reached] += terms @ weights[rates]
        result[:, -1] = np.maximum(weights.sum(axis=0) - result[:, :-1].sum(axis=1), 0)
        result[strengths == 0, 1:] = 0
        result[:, 0, 0] += self.blind
        return result


def _slices(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _counts_reached(means: Floats, most: int) -> slice:
    """The counts outside which the Poisson probability of each mean lies under `LOG_FLOOR`."""
    lowest = means.min() - 35 * np.sqrt(means.min())
    highest = means.max() + 35 * np.sqrt(means.max()) + 250
    return slice(int(min(max(lowest, 0), most + 1)), int(min(highest, most + 1)))


UNIT_RATE = Rates(np.ones(1), np.ones(1))  # where the strength is the expected count itself


@dataclass(frozen=True, eq=False)
class SummedRates:
    """Takes the place of `Rates` where only the total count of several events matters."""

    parts: Sequence[Rates]

    @property
    def blind(self) -> float:
        return float(np.prod([part.blind for part in self.parts]))

    @property
    def mean(self) -> float:
        return sum(part.mean for part in self.parts)

    @property
    def faintest(self) -> float:
        return deciding_rate(self.parts)

    def multiplicities(self, strengths: Floats, most: int, *, by_class: bool = False) -> Floats:
        total = np.zeros((len(strengths), most + 2))
        total[:, 0] = 1
        for part in self.parts:
            added = part.multiplicities(strengths, most)[:, :-1, 0]
            # A convolution: earlier[s, n, k] is the chance of n − most + k from the parts so far.
            earlier = sliding_window_view(np.pad(total[:, :-1], [(0, 0), (most, 0)]), most + 1, 1)
            total[:, :-1] = np.einsum("snk,sk->sn", earlier, added[:, ::-1].copy())
        total[:, -1] = np.maximum(1 - total[:, :-1].sum(axis=1), 0)
        return total[..., None]


def deciding_rate(events: Sequence[Rates | SummedRates]) -> float:
    """A rate so low that nothing more changes once it gives many neutrinos."""
    always_seen = [rates.faintest for rates in events if not rates.blind]
    return max(always_seen) if always_seen else min(rates.faintest for rates in events)
