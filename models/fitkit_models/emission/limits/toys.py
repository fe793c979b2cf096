"""The toys that `FCScanner` builds a belt from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from fitkit.arrays import Floats, Ints
from fitkit.model.parameter import Parameter
from fitkit.toys.factory import ToyFactory
from fitkit_models.emission.limits.construction import STRENGTH
from fitkit_models.emission.limits.likelihood import StrengthLikelihood
from fitkit_models.emission.limits.outcomes import IMPOSSIBLE, Missing, Outcomes

MIN_LOG_WEIGHT = -300  # since denormal numbers are slow


@dataclass(frozen=True)
class Experiments:
    """Toys at one strength. `cells` has one row a toy and one column an event."""

    cells: Ints
    strength: float
    weights: Floats | None = None
    rows: slice | None = None  # of the `SharedToys` that they are part of


class SharedToys(ABC):
    """A `ToySource` whose toys serve every strength, each with its own weights.

    A toy's probability is known exactly, so its weight is too, and p is smooth in the strength.

    Attributes
    ----------
    reach
        The highest strength that the toys serve.
    weights
        The weights at a strength, where the multiplicities with no distribution are as `missing`.
    sides
        −1 or 1 for toys that lie below or above the data in the data's own cell.
    """

    exact: bool
    sides: Floats | float = 0.0

    def __init__(self, cells: Ints, missing: Missing, reach: float) -> None:
        self.cells = cells
        self.reach = reach
        self.weights = lru_cache(2)(partial(self.weights_under, missing))

    def __len__(self) -> int:
        return len(self.cells)

    def generate(self, point: Mapping[str, float], n_toys: int, *, start: int = 0) -> Experiments:
        rows = slice(start, start + n_toys)
        strength = point[STRENGTH]
        return Experiments(self.cells[rows], strength, self.weights(strength)[rows], rows)

    @abstractmethod
    def weights_under(self, missing: Missing, strength: float) -> Floats:
        """The weight of each toy at a strength, under any rule for the missing multiplicities."""


class Split(NamedTuple):
    """The data's cell, and the shares of it that have a TS below and above the data's."""

    cell: int
    below: float
    above: float


class EveryOutcome(SharedToys):
    """Lists each outcome of one event with its probability as its weight: an exact integral."""

    exact = True

    def __init__(
        self, likelihood: StrengthLikelihood, missing: Missing, split: Split | None
    ) -> None:
        self._likelihood = likelihood
        (self._event,) = likelihood.events
        cells = np.arange(self._event.cells)
        self._shares = np.ones(len(cells))
        if split is not None:
            self.sides = np.append(np.zeros(len(cells)), [-1, 1])
            self._shares[split.cell] = max(1 - split.below - split.above, 0)
            self._shares = np.append(self._shares, [split.below, split.above])
            cells = np.append(cells, [split.cell, split.cell])
        super().__init__(cells[:, None], missing, float(likelihood.grid[-1]))

    def weights_under(self, missing: Missing, strength: float) -> Floats:
        nodes, weights = self._likelihood.lattice_at(strength)
        probabilities = self._event.averaged_probabilities(nodes, weights, missing)
        return len(self) * self._shares * probabilities[self.cells[:, 0]]


class ToyMixture(SharedToys):
    """Toys of a stack, thrown at several `strengths`, which serve any strength up to `reach`."""

    exact = False

    def __init__(
        self,
        likelihood: StrengthLikelihood,
        missing: Missing,
        strengths: Floats,
        reach: float,
        n_toys: int,
        seed: int,
    ) -> None:
        self._likelihood = likelihood
        factory = ToyFactory(_OutcomeThrower(likelihood.events, missing), seed=seed)
        each = -(-n_toys // len(strengths))
        thrown = [factory.generate({STRENGTH: strength}, each).cells for strength in strengths]
        # Interleaved, so that any run of toys is a fair sample of the mixture.
        cells = np.stack(thrown, axis=1).reshape(-1, len(likelihood.events))
        super().__init__(np.asfortranarray(cells), missing, reach)
        tables = [event.probabilities(strengths, missing) for event in likelihood.events]
        self._log_mixture = logsumexp(self._log_probability(tables), axis=1, b=1 / len(strengths))

    def weights_under(self, missing: Missing, strength: float) -> Floats:
        factors, weights = self._likelihood.smearing_at(strength)
        events = self._likelihood.events
        tables = [event.probabilities(strength * factors, missing) for event in events]
        return self.weights_for(tables) @ weights

    def weights_for(self, tables: Sequence[Floats]) -> Floats:
        """The weights of shape (toys, cases), from each event's probabilities (cases, cells)."""
        log_weights = self._log_probability(tables) - self._log_mixture[:, None]
        return np.exp(np.maximum(log_weights, MIN_LOG_WEIGHT))

    def _log_probability(self, tables: Sequence[Floats]) -> Floats:
        total = np.zeros((len(self), len(tables[0])))
        for table, cells in zip(tables, self.cells.T, strict=True):
            total += np.log(np.maximum(table.T, IMPOSSIBLE), order="C").take(cells, axis=0)
        return total


class FixedToys(SharedToys):
    """Toys with the weights of one strength only."""

    exact = False

    def __init__(self, cells: Ints, weights: Floats, reach: float) -> None:
        super().__init__(cells, "dropped", reach)
        self._weights = weights

    def weights_under(self, missing: Missing, strength: float) -> Floats:
        return self._weights


class _OutcomeThrower:
    """Throws a position, a number of signal neutrinos and a TS for each event, in one draw."""

    parameters = (Parameter(STRENGTH, [0.0], limits=(0, None)),)

    def __init__(self, events: Sequence[Outcomes], missing: Missing) -> None:
        self._events = events
        self._missing = missing

    def throw(self, point: Mapping[str, float], rng: np.random.Generator, n: int) -> Experiments:
        return self.prepared_at(point)(rng, n)

    def prepared_at(
        self, point: Mapping[str, float]
    ) -> Callable[[np.random.Generator, int], Experiments]:
        strength = np.array([point[STRENGTH]])
        sums = [np.cumsum(event.probabilities(strength, self._missing)) for event in self._events]
        smallest_type = np.min_scalar_type(max(event.cells for event in self._events))

        def throw(rng: np.random.Generator, n: int) -> Experiments:
            draws = zip(sums, rng.random((len(sums), n)), strict=True)
            cells = [total.searchsorted(share * total[-1], "right") for total, share in draws]
            return Experiments(np.array(cells, smallest_type).T, point[STRENGTH])

        return throw
