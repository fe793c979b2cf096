"""One event's outcomes, which are its cells of TS: how likely each is, and its likelihood."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fitkit.arrays import Floats, Ints
from fitkit.errors import FitkitError
from fitkit_models.emission.distributions import TSDistributions
from fitkit_models.emission.rates import STEP, Rates, SummedRates

BOUNDED_STEPS = 4  # multiplicities past the last given one that get a bound of their own
IMPOSSIBLE = 1e-300

# Outcomes of a missing multiplicity follow the bound, are left out, or all have the highest TS.
Missing = Literal["assumed", "dropped", "highest"]


class Outcomes:
    """The cells of an event's TS, and a last one for multiplicities that rank above them all.

    `injected[n]` holds the rate at each trial's source, or None where that is not known.
    """

    def __init__(
        self,
        distributions: TSDistributions,
        rates: Rates | SummedRates,
        injected: Sequence[Floats | None] = (),
    ) -> None:
        self.distributions, self.rates = distributions, rates
        self.cells = len(distributions.tops) + 1
        self._by_class = any(own is not None for own in injected)
        rows = np.concatenate([_padded(distributions.shares), self._higher_rows()])
        classes = rates.class_weights.shape[1] if self._by_class else 1  # type: ignore[union-attr]
        self._shares = np.repeat(rows[:, None], classes, axis=1)
        # For each n: the class of each trial, and the class whose trials each class uses.
        self._sorted: dict[int, tuple[Ints, Ints]] = {}
        for n, own in enumerate(injected):
            if own is not None:
                self._sort_trials(n, own)
        if distributions.is_full:
            self._shares[distributions.most + 1 :] = self._shares[distributions.most]

    def probabilities(self, strengths: Floats, missing: Missing = "assumed") -> Floats:
        """P(cell | strength), with the multiplicities that have no distribution as told."""
        given = self.distributions.most + 1
        assumed = missing == "assumed" or self.distributions.higher == "above"
        rows = len(self._shares) if assumed else given
        weights = self._multiplicities(strengths)
        shares = self._shares[:rows].reshape(-1, self.cells)
        probabilities = weights[:, :rows].reshape(len(strengths), -1) @ shares
        if missing == "highest":
            probabilities[:, -2] += weights[:, rows:].sum(axis=(1, 2))
        return probabilities

    def multiplicities(self, strengths: Floats) -> Floats:
        """P(n | strength) over the localisation, for `log_likelihood`."""
        return self.rates.multiplicities(strengths, self.distributions.most)[..., 0]

    def log_likelihood(self, multiplicities: Floats, replica: int | None = None) -> Floats:
        """The paper's ln L (Eqs. 2.2, 3.2 and 4.2), of shape (cells, strengths)."""
        own = self.distributions
        densities = own.probabilities if replica is None else own.replicas[replica]
        likelihood = np.empty((self.cells, len(multiplicities)))
        np.matmul(densities.T, multiplicities[:, :-1].T, out=likelihood[:-1])
        likelihood[-1] = multiplicities[:, -1]
        likelihood += IMPOSSIBLE
        return np.log(likelihood, out=likelihood)

    def left_out(self, strength: float, cell: int) -> float:
        """Roughly the share that the missing multiplicities would add to the likelihood."""
        if self.distributions.higher == "above":
            return 0.0
        densities = self.distributions.probabilities[:, cell]
        weights = self.multiplicities(np.array([strength]))[0]
        following = densities[-1] * min(densities[-1] / (densities[-2] + IMPOSSIBLE), 1)
        return float(following * weights[-1] / (densities @ weights[:-1] + IMPOSSIBLE))

    def influence(self, strength: float, gain: Floats) -> Floats:
        """How far each trial moves the mean of `gain`, a function of the cell."""
        weights = self._multiplicities(np.array([strength]))[0]
        if self.distributions.is_full:
            weights[self.distributions.most] = weights[self.distributions.most :].sum(axis=0)
        parts = []
        for n, trials in enumerate(self.distributions.trials):
            pooled = (np.zeros(len(trials.cells), np.int64), np.zeros(weights.shape[1], np.int64))
            classes, source = self._sorted.get(n, pooled)
            sizes = np.bincount(classes, minlength=len(source))
            each = np.bincount(source, weights[n], len(source)) / np.maximum(sizes - 0.5, 1)
            parts.append(each[classes] * (gain[trials.cells] - (self._shares[n] @ gain)[classes]))
        return np.concatenate(parts) if parts else np.empty(0)

    def _multiplicities(self, strengths: Floats) -> Floats:
        return self.rates.multiplicities(strengths, len(self._shares) - 2, by_class=self._by_class)

    def _higher_rows(self) -> Floats:
        if self.distributions.higher == "above":
            return np.eye(1, self.cells, self.cells - 1)
        # If the TS were that of the best neutrino, each would multiply the distribution function
        # by the same factor. A TS that adds neutrinos up lies higher, so this is the safe side.
        before, last = np.cumsum(self.distributions.shares[-2:], axis=1)
        ratio = np.minimum(np.divide(last, before, out=np.sign(last), where=before > 0), 1)
        steps = np.arange(1, BOUNDED_STEPS + 1)[:, None]
        below = np.maximum.accumulate(last * ratio**steps, axis=1)
        return _padded(np.diff(below / below[:, -1:], prepend=0))

    def _sort_trials(self, n: int, injected: Floats) -> None:
        """Give each class of rates the trials that were injected in it, or in the nearest."""
        rates = self.rates
        assert isinstance(rates, Rates)
        classes = np.searchsorted(rates.class_edges, injected)
        count = self._shares.shape[1]
        cells = classes * self.cells + self.distributions.trials[n].cells
        counts = np.bincount(cells, minlength=count * self.cells).reshape(count, self.cells)
        filled = np.flatnonzero(counts.any(axis=1))
        source = filled[np.abs(np.arange(count)[:, None] - filled).argmin(axis=1)]
        self._shares[n] = counts[source] / counts[source].sum(axis=1, keepdims=True)
        self._sorted[n] = classes, source

        seen, margin = injected[injected > 0], np.exp(2 * STEP)
        astray = (seen < rates.values[0] / margin) | (seen > rates.values[-1] * margin)
        missed = rates.class_weights.sum(axis=0)[source != np.arange(count)].sum()
        if len(injected) >= 100 and (missed > 0.3 or not seen.size or astray.mean() > 0.3):
            raise FitkitError(
                f"The sources of the TS samples for n = {n} do not follow the localisation. Draw "
                "them from this event's map, with angles in degrees and distances in Mpc."
            )


def _padded(rows: Floats) -> Floats:
    return np.pad(rows, [(0, 0), (0, 1)])
