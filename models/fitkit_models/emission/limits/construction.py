"""What is asked of a belt, and the limit that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fitkit.arrays import whole_number
from fitkit.errors import FitkitError, unknown_name
from fitkit.model.parameter import scalar
from fitkit.scan.distribution import significance_level
from fitkit.scan.protocols import Tail
from fitkit.scan.regions.margins import Interval
from fitkit_models.emission.limits.acceptance import AcceptanceError
from fitkit_models.emission.search.counts import relative_error

Kind = Literal["upper", "central", "likelihood-ratio"]
TAILS: dict[str, Tail] = {"upper": "lower", "central": "both", "likelihood-ratio": "upper"}

STRENGTH = "strength"  # the scanned parameter: the count, the fluence or E_iso
TIE = 1e-7  # values this close differ by rounding
MAX_CELLS_THROWN = 200_000_000  # toys × events
IMPROPER = (
    "the flat-prior posterior is improper, as the source may be out of view, or too far away to "
    "be seen, at any strength"
)


@dataclass(frozen=True, kw_only=True)
class Construction:
    """How a belt is built. `emission_limits` describes the fields."""

    cl: float = 0.9
    interval: Kind = "upper"
    acceptance_error: float = 0.0
    n_toys: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not 1e-9 <= significance_level(self.cl) <= 0.99:
            raise FitkitError(f"The confidence level is {self.cl}. Give 0.01 to 0.999999999.")
        if self.interval not in TAILS:
            raise unknown_name("kind of interval", self.interval, TAILS)
        error = relative_error(self.acceptance_error, "The acceptance's error")
        # What was checked is what is kept, also where a number was given as text.
        object.__setattr__(self, "acceptance_error", error)
        object.__setattr__(self, "cl", scalar(self.cl, "The confidence level"))
        whole_number(self.seed, "The seed", minimum=0)
        if self.n_toys is not None:
            whole_number(self.n_toys, "n_toys", minimum=1)

    @property
    def tail_size(self) -> float:
        """The probability that the upper end lies below the truth."""
        return significance_level(self.cl) / (2 if self.interval == "central" else 1)

    @property
    def by_ratio(self) -> bool:
        """Whether outcomes are ranked by their likelihood ratio."""
        return self.interval == "likelihood-ratio"

    @property
    def acceptance(self) -> AcceptanceError:
        """The acceptance's error, to be integrated as far as this confidence level needs."""
        return AcceptanceError(self.acceptance_error, self.tail_size)

    def toys_for(self, n_events: int) -> int:
        """The number of toys for a stack."""
        most = MAX_CELLS_THROWN // n_events
        if self.n_toys and self.n_toys > most:
            raise FitkitError(
                f"n_toys is {self.n_toys}. For {n_events} events give {most} at most."
            )
        return int(self.n_toys or np.clip(1_000_000 // n_events, 20_000, 100_000))


@dataclass(frozen=True)
class Limit:
    """A limit on one quantity.

    Attributes
    ----------
    upper, error
        The top of the confidence set, and its Monte Carlo error from the toys and the TS samples.
        `upper` is None where there is no limit, and `reason` says why.
    intervals
        The confidence set, which may be empty. Each (low, high) has the `errors` of its ends.
    estimate
        The maximum-likelihood estimate.
    expected
        The median `upper` of experiments with no signal.
    bayesian
        The upper limit with a flat prior, or None with a `bayesian_reason`.

    Examples
    --------
    >>> from fitkit_models.emission import TSDistributions, count_limit
    >>> limit = count_limit(1, TSDistributions.counting())
    >>> print(f"{limit.upper:.2f}, where {limit.expected:.2f} was expected")
    3.89, where 2.30 was expected
    """

    upper: float | None = None
    error: float | None = None
    intervals: tuple[Interval, ...] = ()
    estimate: float | None = None
    expected: float | None = None
    bayesian: float | None = None
    reason: str | None = None
    bayesian_reason: str | None = None


def no_limit(reason: str) -> Limit:
    """No limit of any kind. The reason is a clause, which results print."""
    return Limit(reason=reason, bayesian_reason=reason)


def limit_from_sets(
    intervals: Sequence[Interval],
    typical: Sequence[Interval],
    estimate: float,
    bayesian: float | str,
) -> Limit:
    """A limit from the confidence sets of the data and of the median experiment with no signal.

    `bayesian` is the upper limit with a flat prior, or the reason why there is none.
    """
    upper = _upper_end(intervals)
    reason = None
    if not intervals:
        reason = "the confidence set is empty, as too few experiments rank as low as the data"
    elif upper is None:
        reason = "none is excluded, as too many trials of even the strongest signal rank so low"
    return Limit(
        upper=upper,
        error=None if upper is None else intervals[-1].errors[1],
        intervals=tuple(intervals),
        estimate=estimate,
        expected=_upper_end(typical),
        bayesian=None if isinstance(bayesian, str) else bayesian,
        reason=reason,
        bayesian_reason=bayesian if isinstance(bayesian, str) else None,
    )


def _upper_end(intervals: Sequence[Interval]) -> float | None:
    return intervals[-1][1] if intervals and not intervals[-1].open[1] else None
