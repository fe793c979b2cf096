"""One event's outcomes, which are its cells of TS: how likely each is, and its likelihood."""

from collections.abc import Mapping
from functools import cached_property, lru_cache, partial
from typing import Literal, NamedTuple

import numpy as np

from fitkit.arrays import Floats, Ints
from fitkit.errors import FitkitError
from fitkit_models.emission.limits.rates import STEP, Rates, SummedRates
from fitkit_models.emission.search.distributions import TSDistributions
from fitkit_models.emission.search.extrapolation import bounded, highest_cell, mirrored

IMPOSSIBLE = 1e-300
NODES_KEPT = 1024  # strengths whose multiplicities are remembered
MIN_CHECKED_TRIALS = 100
MAX_ASTRAY = 0.3  # of the trials may lie outside the localisation, or of that have no trials

# Outcomes of a missing multiplicity follow one of the two extrapolations, or are left out.
Missing = Literal["bounded", "mirrored", "dropped"]


class SortedTrials(NamedTuple):
    """The class of rates of each trial, and the class whose trials each class uses."""

    classes: Ints
    lenders: Ints


class Outcomes:
    """The cells of an event's TS, and a last one for outcomes that rank above them all.

    `injected[n]` holds the rate at the source of each trial with n neutrinos, where that is known.
    """

    def __init__(
        self,
        distributions: TSDistributions,
        rates: Rates | SummedRates,
        injected: Mapping[int, Floats] | None = None,
    ) -> None:
        self.distributions = distributions
        self.rates = rates
        self.cells = len(distributions.tops) + 1
        # The highest multiplicity that the likelihood tells from those above it.
        is_extrapolated = distributions.higher == "bounded"
        self.most = len(distributions.extended) - 2 if is_extrapolated else distributions.most
        self._at_node = lru_cache(NODES_KEPT)(partial(_multiplicities_at, rates))
        self._sorted: dict[int, SortedTrials] = {}
        self._extrapolated: dict[Missing, Floats] = {}
        if injected and isinstance(rates, Rates):
            self._shares = np.repeat(self._shares, rates.class_weights.shape[1], axis=1)
            for n, at_sources in injected.items():
                self._sort_trials(n, at_sources, rates)

    @cached_property
    def top(self) -> int:
        """The cell that takes all outcomes past the reach of the distributions."""
        if self.distributions.higher == "above":
            return self.cells - 1
        return highest_cell(self.distributions.shares)

    def probabilities(self, strengths: Floats, missing: Missing) -> Floats:
        """P(cell | strength), with the multiplicities that have no distribution as told."""
        most = self._most_thrown(missing)
        table = self.rates.multiplicities(strengths, most, by_class=bool(self._sorted))
        return self._probabilities(table, missing)

    def averaged_probabilities(self, nodes: Floats, weights: Floats, missing: Missing) -> Floats:
        """`probabilities`, averaged over strengths that will be asked for again."""
        table = self._averaged(nodes, weights, self._most_thrown(missing), bool(self._sorted))
        return self._probabilities(table, missing)[0]

    def multiplicities(self, strengths: Floats) -> Floats:
        """P(n | strength) over the localisation, for `log_likelihood`."""
        return self.rates.multiplicities(strengths, self.most)[..., 0]

    def averaged_multiplicities(self, nodes: Floats, weights: Floats) -> Floats:
        """One row of `multiplicities`, averaged over strengths that will be asked for again."""
        return self._averaged(nodes, weights, self.most, False)[..., 0]

    def log_likelihood(self, multiplicities: Floats, replica: int | None = None) -> Floats:
        """The paper's ln L (Eqs. 2.2, 3.2 and 4.2), of shape (cells, strengths)."""
        distributions = self.distributions
        if distributions.background is not None:
            likelihood = self._with_background(multiplicities[:, :-1]).T.copy()
            likelihood[-1] += multiplicities[:, -1]
        else:
            rows = distributions.extended if replica is None else distributions.replicas[replica]
            likelihood = rows.T @ multiplicities.T
        likelihood += IMPOSSIBLE
        return np.log(likelihood, out=likelihood)

    def likelihood_doubt(self, strength: float, cell: int) -> float:
        """The share by which a cell's likelihood would change under the other extrapolation."""
        distributions = self.distributions
        if distributions.higher == "above":
            return 0.0
        point = np.array([strength])
        mirror = distributions.extended[:, cell] @ self.multiplicities(point)[0]
        rows = np.vstack([distributions.probabilities, bounded(distributions.probabilities)])
        bound = rows[:, cell] @ self.rates.multiplicities(point, len(rows) - 2)[0, :, 0]
        return float(abs(bound - mirror) / (mirror + IMPOSSIBLE))

    def influence(self, strengths: Floats, weights: Floats, gain: Floats) -> Floats:
        """How far each trial moves the mean of `gain`, a function of the cell, over `strengths`."""
        most = self.distributions.most
        table = self.rates.multiplicities(strengths, most, by_class=bool(self._sorted))
        chances = np.tensordot(weights, table, 1)
        n_classes = chances.shape[1]
        parts = []
        for n, trials in enumerate(self.distributions.trials):
            pooled = SortedTrials(np.zeros(len(trials.ts), np.int64), np.zeros(n_classes, np.int64))
            classes, lenders = self._sorted.get(n, pooled)
            sizes = np.bincount(classes, minlength=n_classes)
            each = np.bincount(lenders, chances[n], n_classes) / np.maximum(sizes - 0.5, 1)
            parts.append(each[classes] * (gain[trials.cells] - (self._shares[n] @ gain)[classes]))
        return np.concatenate(parts) if parts else np.empty(0)

    def _most_thrown(self, missing: Missing) -> int:
        return self.distributions.most + len(self._higher_rows(missing)) - 1

    def _averaged(self, nodes: Floats, weights: Floats, most: int, by_class: bool) -> Floats:
        tables = [self._at_node(node, most, by_class) for node in nodes.tolist()]
        return np.tensordot(weights, tables, 1)

    def _probabilities(self, table: Floats, missing: Missing) -> Floats:
        """P(cell), from P(n) of shape (strengths, multiplicities, classes of rate)."""
        given = self.distributions.most + 1
        of_given = table[:, :given].reshape(len(table), -1)
        if self.distributions.background is not None:
            known = self._with_background(of_given)
        else:
            known = of_given @ self._shares.reshape(-1, self.cells)
        if missing == "dropped":
            known[:, -1] = 0
        return known + np.tensordot(table[:, given:], self._higher_rows(missing), 2)

    def _with_background(self, signal: Floats) -> Floats:
        """P(cell) of a count, for each row of the signal's P(n).

        A table of counts may be 3000 square. Its inner columns are one shifted distribution, so a
        convolution does the work of the product with it.
        """
        distributions = self.distributions
        kernel, start = self._background_kernel
        inner = [np.convolve(row, kernel)[start : start + distributions.most] for row in signal]
        lowest = signal @ distributions.probabilities[:, 0]
        return np.column_stack([lowest, inner, signal @ distributions.overflow])

    @cached_property
    def _background_kernel(self) -> tuple[Floats, int]:
        """The background's probabilities, and where cell 1 lies in a convolution with them."""
        table = self.distributions.probabilities
        up_to_lowest = np.trim_zeros(table[:0:-1, 1], "f")
        return np.trim_zeros(np.append(up_to_lowest, table[0, 1:]), "b"), len(up_to_lowest)

    @cached_property
    def _shares(self) -> Floats:
        """P_n for toys, of shape (multiplicities, classes of rate, cells)."""
        return np.column_stack([self.distributions.shares, self.distributions.overflow])[:, None]

    def _higher_rows(self, missing: Missing) -> Floats:
        """P_n past the given ones, of shape (multiplicities, classes of rate, cells)."""
        if missing in self._extrapolated:
            return self._extrapolated[missing]
        rows = np.zeros((1, self._shares.shape[1] if self._sorted else 1, self.cells))
        if missing != "dropped" and self.distributions.higher == "above":
            rows[..., self.top] = 1
        elif missing != "dropped":
            rule = bounded if missing == "bounded" else mirrored
            rows = rule(self.distributions.shares, self._shares[-1, :, :-1])
            rows = np.pad(rows, [(0, 0), (0, 0), (0, 1)])
        self._extrapolated[missing] = rows
        return rows

    def _sort_trials(self, n: int, injected: Floats, rates: Rates) -> None:
        """Give each class of rates the trials that were injected in it, or in the nearest."""
        classes = np.searchsorted(rates.class_edges, injected)
        n_classes = self._shares.shape[1]
        cells = classes * self.cells + self.distributions.trials[n].cells
        counts = np.bincount(cells, minlength=n_classes * self.cells).reshape(n_classes, -1)
        filled = np.flatnonzero(counts.any(axis=1))
        lenders = filled[np.abs(np.arange(n_classes)[:, None] - filled).argmin(axis=1)]
        self._shares[n] = counts[lenders] / counts[lenders].sum(axis=1, keepdims=True)
        self._sorted[n] = SortedTrials(classes, lenders)

        if len(injected) < MIN_CHECKED_TRIALS:
            return
        seen = injected[injected > 0]
        margin = np.exp(2 * STEP)
        astray = (seen < rates.values[0] / margin) | (seen > rates.values[-1] * margin)
        missed = rates.class_weights.sum(axis=0)[lenders != np.arange(n_classes)].sum()
        allowed = MAX_ASTRAY + rates.bounded
        if missed > allowed or not seen.size or astray.mean() > allowed:
            raise FitkitError(
                f"The sources of the TS samples for n = {n} do not follow the localisation. Draw "
                "them from this event's map, with angles in degrees and distances in Mpc."
            )


def _multiplicities_at(
    rates: Rates | SummedRates, strength: float, most: int, by_class: bool
) -> Floats:
    return rates.multiplicities(np.array([strength]), most, by_class=by_class)
