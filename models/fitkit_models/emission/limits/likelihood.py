"""The likelihood of a set of events in one strength: its maximum, and its flat-prior posterior."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fitkit.arrays import Floats, Ints
from fitkit_models.emission.limits.acceptance import AcceptanceError, Smearing
from fitkit_models.emission.limits.outcomes import IMPOSSIBLE, Outcomes
from fitkit_models.emission.limits.rates import deciding_rate
from fitkit_models.emission.search.distributions import REPLICAS

GRID_STEP = 0.1  # in ln(strength)
MIN_NEUTRINOS = 1e-4  # an estimate that expects fewer counts as 0
FLAT = 1e-6  # in ln L; a peak that is no higher above the last point is rounding on a plateau
TOYS_AT_ONCE = 256
REPLICA_STRIDE = 2
NEWTON_STEPS = 3
NO_ERROR = AcceptanceError()

# The first four derivatives at the middle of five values one step apart.
DERIVATIVES = (
    np.array(
        [[1, -8, 0, 8, -1], [-1, 16, -30, 16, -1], [-6, 12, 0, -12, 6], [12, -48, 72, -48, 12]]
    )
    / 12
)


class Fits(NamedTuple):
    """The maximum-likelihood estimate of each experiment, and its ln L there."""

    estimate: Floats
    maximum: Floats


@dataclass(frozen=True, eq=False)
class StrengthLikelihood:
    """Eq. 4.1 for any outcomes of the events, tabulated from 0 to where it has stopped changing.

    Outcomes are arrays of cells, of shape (experiments, events). The events' product is averaged
    over the acceptance's error.

    Attributes
    ----------
    grid, step
        The strengths: 0, and then `step` apart in their logarithm.
    multiplicities
        Each event's P(n | strength) on the grid.
    replica
        The resampling of the TS samples that is used, or None for the samples themselves.
    last_cells
        For each event, a cell that stands for all the higher ones too.
    """

    events: Sequence[Outcomes]
    acceptance: AcceptanceError
    grid: Floats
    step: float
    multiplicities: Sequence[Floats]
    replica: int | None = None
    last_cells: Ints | None = None

    @classmethod
    def of(
        cls, events: Sequence[Outcomes], acceptance: AcceptanceError = NO_ERROR
    ) -> "StrengthLikelihood":
        """The likelihood of these events, on a grid that suits them."""
        margin = acceptance.factor(acceptance.sigmas)
        lowest = MIN_NEUTRINOS / sum(event.rates.mean for event in events) / margin
        most = max(event.most + 2 for event in events)
        highest = (2 * most + 40) / deciding_rate([event.rates for event in events]) * margin
        logs = np.arange(np.log(lowest), np.log(highest) + GRID_STEP, GRID_STEP)
        grid = np.append(0, np.exp(logs))
        multiplicities = [event.multiplicities(grid) for event in events]
        return cls(events, acceptance, grid, GRID_STEP, multiplicities)

    def replicas(self) -> Iterator["StrengthLikelihood"]:
        """The same with other TS samples, on a coarser grid, since they only serve for errors."""
        kept = np.append(0, np.arange(1, len(self.grid), REPLICA_STRIDE))
        coarse = replace(
            self,
            grid=self.grid[kept],
            step=REPLICA_STRIDE * self.step,
            multiplicities=[table[kept] for table in self.multiplicities],
        )
        return (replace(coarse, replica=number) for number in range(REPLICAS))

    def fit(self, cells: Ints) -> Fits:
        """The global maximum for each experiment."""
        parts = [
            self._peak(self._curves(cells[start : start + TOYS_AT_ONCE]))
            for start in range(0, len(cells), TOYS_AT_ONCE)
        ]
        estimate, maximum = map(np.concatenate, zip(*parts, strict=True))
        estimate[(cells == [event.cells - 1 for event in self.events]).any(axis=1)] = np.inf
        return Fits(estimate, maximum)

    def last_peak(self, cells: Ints, sigmas: float) -> float:
        """The largest strength at which one experiment's ln L peaks, within `sigmas` of its best.

        Rates that differ widely over the sky give several peaks. It is 0 if there is none.
        """
        (curve,) = self._curves(cells[None])
        inner = curve[1:-1]
        is_peak = (inner > curve[:-2]) & (inner >= curve[2:]) & (inner > curve[-1] + FLAT)
        is_high = inner > curve.max() - sigmas**2 / 2
        return float(self.grid[1:-1][is_peak & is_high].max(initial=0))

    def at(self, strength: float, cells: Ints) -> Floats:
        """ln L of each experiment at one strength."""
        if len(self.events) == 1:  # with no product to take, the average can come first
            averaged = self.events[0].averaged_multiplicities(*self.lattice_at(strength))
            return _summed(self._tabulated([averaged]), cells)[:, 0]
        factors, weights = self.smearing_at(strength)
        tables = self._tabulated(
            [event.multiplicities(strength * factors) for event in self.events]
        )
        curves = _summed(tables, cells)
        return curves[:, 0] if len(factors) == 1 else _averaged(curves, weights[:, None])[:, 0]

    def smearing_at(self, strength: float) -> Smearing:
        """Nodes for the acceptance's error, closer than the data can tell apart at a strength."""
        if not (self.acceptance.error and strength):
            return NO_ERROR.smearing(np.inf)
        return self.acceptance.smearing(self._resolution_at(strength))

    def lattice_at(self, strength: float) -> tuple[Floats, Floats]:
        """The same average as strengths and weights, on nodes that nearby strengths share."""
        return self.acceptance.on_lattice(strength, self._resolution_at(strength))

    def _resolution_at(self, strength: float) -> float:
        """The smallest change of ln(strength) that the data can tell, up to about a strength."""
        last = np.searchsorted(self.grid, strength * self.acceptance.factor(2))
        return float(self.step / np.diff(self.separations[1 : last + 3]).max(initial=IMPOSSIBLE))

    @cached_property
    def separations(self) -> Floats:
        """How many standard deviations each point of the grid lies from 0, at a known acceptance.

        Each step is twice the Hellinger distance between the outcomes of two neighbouring points.
        """
        steps = sum((np.diff(np.exp(table / 2)) ** 2).sum(axis=0) for table in self._tables)
        return np.append(0, np.cumsum(2 * np.sqrt(steps)))

    def is_proper(self, observed: Ints) -> bool:
        """Whether the likelihood vanishes at infinity, as a flat prior needs."""
        return any(
            not (event.rates.blind and event.distributions.probabilities[0, cell])
            for event, cell in zip(self.events, observed, strict=True)
        )

    def credible_limit(self, observed: Ints, cl: float) -> float:
        """The upper limit with a flat prior (Eq. 2.12)."""
        logs = np.log(self.grid[1:])
        density = self._curves(observed[None])[0, 1:] + logs
        density = np.maximum(density - density.max(), -200)
        # A hundred points to a step, on the cubic through the four nearest.
        t = np.arange(100) / 100
        cubic = [
            -t * (t - 1) * (t - 2) / 6,
            (t * t - 1) * (t - 2) / 2,
            -t * (t + 1) * (t - 2) / 2,
            t * (t * t - 1) / 6,
        ]
        fine = np.exp(np.lib.stride_tricks.sliding_window_view(density, 4) @ cubic).ravel()
        places = (logs[1:-2, None] + self.step * t).ravel()
        beyond = (np.cumsum(fine[::-1]) - fine[::-1] / 2) * self.step / len(t)
        total = beyond[-1] + fine[0]  # below the grid the likelihood is flat
        return float(np.exp(np.interp((1 - cl) * total, beyond, places[::-1])))

    @cached_property
    def _tables(self) -> list[Floats]:
        return self._tabulated(self.multiplicities)

    def _tabulated(self, multiplicities: Sequence[Floats]) -> list[Floats]:
        """Each event's ln L, of shape (cells, strengths)."""
        pairs = zip(self.events, multiplicities, strict=True)
        tables = [event.log_likelihood(table, self.replica) for event, table in pairs]
        if self.last_cells is not None:
            for table, last in zip(tables, self.last_cells, strict=True):
                table[last] = np.logaddexp.reduce(table[last:])
        return tables

    @cached_property
    def _kernel(self) -> Floats:
        return self.acceptance.kernel(len(self.grid) - 1, self.step)

    def _curves(self, cells: Ints) -> Floats:
        """ln L of each experiment on the grid."""
        curves = _summed(self._tables, cells)
        if self.acceptance.error:
            curves[:, 1:] = _averaged(curves[:, 1:], self._kernel)
        return curves

    def _peak(self, curves: Floats) -> tuple[Floats, Floats]:
        """The highest point of each curve, polished on the quartic through five nodes."""
        size = curves.shape[1]
        best = np.clip(curves[:, 1:].argmax(axis=1) + 1, 3, size - 3)
        near = curves.take(best + size * np.arange(len(best)) + np.arange(-2, 3)[:, None])
        a, b, c, d = DERIVATIVES @ (near - near[2])
        x = np.zeros(len(curves))
        for _ in range(NEWTON_STEPS):
            slope = a + x * (b + x * (c / 2 + x * d / 6))
            curvature = b + x * (c + x * d / 2)
            x = np.minimum(np.maximum(x - slope / np.minimum(curvature, -1e-12), -1), 1)
        maximum = near[2] + np.maximum(x * (a + x * (b / 2 + x * (c / 6 + x * d / 24))), 0)
        inside = maximum > curves[:, 0] + 1e-11
        estimate = np.where(inside, self.grid[best] * np.exp(self.step * x), 0.0)
        return estimate, np.maximum(maximum, curves[:, 0])


def _summed(tables: Sequence[Floats], cells: Ints) -> Floats:
    total = tables[0][cells[:, 0]]
    for event in range(1, len(tables)):
        total += tables[event][cells[:, event]]
    return total


def _averaged(curves: Floats, weights: Floats) -> Floats:
    """ln(L @ weights), from each row's ln L."""
    highest = curves.max(axis=1, keepdims=True)
    # Floored, since denormal numbers are slow.
    relative = np.exp(np.maximum(curves - highest, -300))
    return np.asarray(highest + np.log(relative @ weights))
