"""The toys and the ranking that `FCScanner` builds a belt from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from scipy.special import logsumexp

from fitkit.arrays import Bools, Floats, Ints
from fitkit.inputs.parameter import Parameter
from fitkit.scan.protocols import Ranks, Tail
from fitkit.toys.factory import ToyFactory
from fitkit_models.emission.likelihood import Fits, Likelihood
from fitkit_models.emission.outcomes import IMPOSSIBLE, Missing, Outcomes

NAME = "strength"  # the count, the fluence or E_iso
TIE = 1e-7  # ranks this close differ by rounding
STRENGTH = Parameter(NAME, [0.0], limits=(0, None))


@dataclass(frozen=True)
class Experiments:
    """Toys at one strength. `cells` has one row a toy and one column an event."""

    cells: Ints
    strength: float
    weights: Floats | None = None
    rows: slice | None = None  # of the `SharedToys` that they are part of


@dataclass(frozen=True)
class RandomOutcomes:
    """Throws a position, a number of signal neutrinos and a TS for each event, in one draw."""

    events: Sequence[Outcomes]
    parameters = (STRENGTH,)

    def __post_init__(self) -> None:
        vars(self)["_cumulative"] = lru_cache(1)(self._cumulative)

    def throw(self, point: Mapping[str, float], rng: np.random.Generator, n: int) -> Experiments:
        draws = zip(self._cumulative(point[NAME]), rng.random((len(self.events), n)), strict=True)
        cells = [cumulative.searchsorted(u * cumulative[-1], "right") for cumulative, u in draws]
        return Experiments(np.array(cells, np.uint8).T, point[NAME])  # type: ignore[arg-type]

    def _cumulative(self, strength: float) -> list[Floats]:
        return [np.cumsum(event.probabilities(np.array([strength]))) for event in self.events]


class SharedToys(ABC):
    """A `ToySource` whose toys serve every strength, each with its own weights.

    A toy's probability is known exactly, so its weight is too, and p is smooth in the strength.
    """

    exact: bool

    def __init__(self, cells: Ints) -> None:
        self.cells, self.weights = cells, lru_cache(2)(self._weights)

    def generate(self, point: Mapping[str, float], n_toys: int, *, start: int = 0) -> Experiments:
        rows, strength = slice(start, start + n_toys), point[NAME]
        return Experiments(self.cells[rows], strength, self.weights(strength)[rows], rows)

    @abstractmethod
    def _weights(self, strength: float, missing: Missing = "assumed") -> Floats: ...


class EveryOutcome(SharedToys):
    """Lists each outcome of one event with its probability as its weight: an exact integral."""

    exact = True

    def __init__(self, event: Outcomes) -> None:
        super().__init__(np.arange(event.cells)[:, None])
        self.event = event

    def _weights(self, strength: float, missing: Missing = "assumed") -> Floats:
        return self.event.cells * self.event.probabilities(np.array([strength]), missing)[0]


class Pool(SharedToys):
    """Toys of a stack, thrown at several strengths, which serve any strength between them."""

    exact = False

    def __init__(self, events: Sequence[Outcomes], sources: Floats, n_toys: int, seed: int) -> None:
        factory, each = ToyFactory(RandomOutcomes(events), seed=seed), -(-n_toys // len(sources))
        thrown = [factory.generate({NAME: source}, each).cells for source in sources]
        # Interleaved, so that any run of toys is a fair sample of the mixture.
        super().__init__(np.asfortranarray(np.stack(thrown, axis=1).reshape(-1, len(events))))
        self.events = events
        self._log_mixture = logsumexp(self._log_probability(sources), axis=1) - np.log(len(sources))

    def _weights(self, strength: float, missing: Missing = "assumed") -> Floats:
        own = self._log_probability(np.array([strength]), missing)[:, 0]
        return np.exp(np.maximum(own - self._log_mixture, -300))

    def _log_probability(self, strengths: Floats, missing: Missing = "assumed") -> Floats:
        total = np.zeros((len(self.cells), len(strengths)))
        for event, cells in zip(self.events, self.cells.T, strict=True):
            own = event.probabilities(strengths, missing).T
            total += np.log(np.maximum(own, IMPOSSIBLE)).take(cells, axis=0)
        return total


class Ranking:
    """Ranks toys by their estimate, or by their likelihood ratio, against one outcome."""

    parameters = (STRENGTH,)

    def __init__(
        self, likelihood: Likelihood, cells: Ints, fits: Fits, data: Ints, tail: Tail
    ) -> None:
        self.likelihood, self.data = likelihood, data
        self.tail, self.by_ratio = tail, tail == "upper"
        rank = partial(rank_values, likelihood, by_ratio=self.by_ratio)
        data_fit = likelihood.fit(data[None])
        self.estimate = float(data_fit.estimate[0])
        self.tie_tolerance = TIE * (1.0 if self.by_ratio else self.estimate)
        self.values = lru_cache(1)(partial(rank, cells, fits))
        self._observed = partial(rank, data[None], data_fit)

    def rank(self, toys: Experiments) -> Ranks:
        values = self.values(toys.strength)[toys.rows]
        return Ranks(values, np.zeros(len(values), np.uint8))

    def observed(self, points: Mapping[str, Floats]) -> Floats:
        return np.array([self._observed(strength)[0] for strength in points[NAME]])

    def extreme(self, values: Floats, observed: float, is_upper: bool) -> Bools:
        """The toys that count towards p, in the tail that sets the upper or the lower end."""
        sign = -1 if is_upper and not self.by_ratio else 1
        return sign * values >= sign * observed - self.tie_tolerance

    def extreme_at(self, strength: float, is_upper: bool) -> Bools:
        """The same for the toys at one strength."""
        return self.extreme(self.values(strength), self._observed(strength)[0], is_upper)


def rank_values(
    likelihood: Likelihood, cells: Ints, fits: Fits, strength: float, *, by_ratio: bool
) -> Floats:
    """Each experiment's estimate, or its −2 Δ ln L at `strength`."""
    if not by_ratio:
        return fits.estimate
    return np.maximum(2 * (fits.maximum - likelihood.at(strength, cells)), 0)
