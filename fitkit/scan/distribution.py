"""The toys at one point, and the p-value and critical value that they give."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from fitkit.arrays import Bools, Floats
from fitkit.errors import FitkitError, unknown_name
from fitkit.model.parameter import scalar
from fitkit.printing import rounded
from fitkit.scan.protocols import Status, Tail
from fitkit.scan.replicates import Scatter, critical_error
from fitkit.scan.tails import (
    Ranked,
    critical_value,
    effective_count,
    share_errors,
    share_of,
    tail_shares,
    weighted_share_errors,
)

Convention = Literal["one-sided", "two-sided"]

# The fewest toys that a tail quantile may rest on. Quasi-random toys need as many, since a tail
# with under one toy of each replicate gains little from their evenness.
TAIL_TOYS = 10
EFFECTIVE_TOYS = 200  # the same for tilted toys, whose weights need more to show their spread
# Toys within so many times a tail's probability lie just short of it. Those of them that fit on an
# open end may have only so much of the tail's weight.
NEAR_TAIL = 10
MAX_OPEN_END_WEIGHT = 0.1
BOUND_LEVEL = 0.90  # confidence level of the bound on p when no toy is as extreme as the data
JUMP_TOYS = 20_000  # that are looked at for outcomes which repeat
SIGNS = {"upper": (1,), "lower": (-1,), "both": (-1, 1)}


def significance_level(cl: float) -> float:
    """1 − CL, without the rounding that would accept p = 0.1 at 90%."""
    number = cl if isinstance(cl, float) else scalar(cl, "The confidence level")
    if not 0 < number < 1:
        raise FitkitError(f"The confidence level is {cl!r}. Give a probability, such as 0.9.")
    return round(1 - number, 15)


def listed_levels(levels: float | Iterable[float]) -> list[float]:
    """One confidence level or several, checked, and each once."""
    is_several = np.iterable(levels) and not isinstance(levels, str)
    listed: list[Any] = list(cast(Iterable[float], levels)) if is_several else [levels]
    for cl in listed:
        significance_level(cl)
    return list(dict.fromkeys(map(float, listed)))


def confidence_level(sigmas: float, convention: Convention) -> float:
    """The confidence level of a Gaussian deviation.

    Parameters
    ----------
    sigmas
        The number of standard deviations, above 0 and up to 7.
    convention
        "two-sided", which is usual for regions, or "one-sided", which is usual for discoveries.

    Returns
    -------
    float
        The probability of a smaller deviation.

    Examples
    --------
    >>> round(confidence_level(2, "two-sided"), 4), round(confidence_level(2, "one-sided"), 4)
    (0.9545, 0.9772)
    """
    if not 0 < scalar(sigmas, "The number of sigmas") <= 7:
        raise FitkitError(f"The number of sigmas is {sigmas!r}. Give one above 0, up to 7.")
    return 1 - _tails(convention) * float(ndtr(-sigmas))


def _tails(convention: Convention) -> int:
    tails = {"one-sided": 1, "two-sided": 2}
    if convention not in tails:
        raise unknown_name("convention", convention, tails)
    return tails[convention]


@dataclass(frozen=True)
class PValue:
    """A p-value from toys.

    Attributes
    ----------
    value, error
        The share of toys at least as extreme as the data, and its Monte Carlo error. Toys whose
        fit failed count as extreme.
    without_failures
        The value if none of those were extreme: the two bracket the answer.
    bound
        Where no toy is as extreme as the data, or too few weighted ones, a 90% upper bound on p;
        otherwise None.
    """

    value: float
    error: float
    without_failures: float
    bound: float | None

    def sigmas(self, convention: Convention) -> float:
        """The significance, "one-sided" or "two-sided"; a lower bound if `bound` is set."""
        return float(0.0 - ndtri((self.bound or self.value) / _tails(convention)))

    def __str__(self) -> str:
        if self.bound:
            return f"< {self.bound:.2g}"
        return f"{rounded(self.value, self.error)} ± {rounded(self.error, self.error)}"


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """The statistic at one point, for the data and for each toy.

    Attributes
    ----------
    point
        Where the toys were thrown. Toy i is replayed by `source.generate(point, 1, start=i)`.
    observed
        The statistic of the data.
    values, status, weights : arrays of shape (toys,)
        Each toy's statistic, its `Status`, and its weight if it has one.
    tail, tie_tolerance
        Those of the `Statistic`.
    exact
        Whether the toys list every outcome, weighted by its probability, so that they have no Monte
        Carlo error.
    observed_stopped
        Whether the fit of the data stopped on an open end.
    replicates
        For quasi-random toys, the number of independent sequences that they are dealt from, whose
        scatter gives the errors. Those are then shared with nearby points. Otherwise it is 0.
    """

    point: dict[str, float]
    observed: float
    values: Floats
    status: NDArray[np.uint8]
    weights: Floats | None
    tail: Tail
    tie_tolerance: float
    exact: bool = False
    observed_stopped: bool = False
    replicates: int = 0

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        point = ", ".join(f"{name} = {value:g}" for name, value in self.point.items())
        return (
            f"<Distribution of {len(self):,} toys at {point}: the data's statistic is "
            f"{self.observed:.4g}, and p is {self.p_value}>"
        )

    @property
    def failed(self) -> Bools:
        """Which toys' fits failed."""
        return self._flagged(Status.FAILED)

    @property
    def is_bound(self) -> bool:
        """Whether the `values` are only upper bounds, which excluded the point with no fit."""
        return bool(self.status[0] & Status.BOUND.value)

    @property
    def open_end_share(self) -> float:
        """The share of toys whose fit stopped at an open end."""
        return self._share(self._flagged(Status.OPEN_END))

    @cached_property
    def p_value(self) -> PValue:
        """The p-value of the data. With two tails it is twice the smaller one."""
        extreme = self._extreme()
        share = self._share(extreme)
        certain = self._share(extreme & ~self.failed) if self._has_status else share
        error, bound = self._error_and_bound(extreme, share)
        tails = len(SIGNS[self.tail])
        return PValue(
            value=min(tails * share, 1.0),
            error=tails * error,
            without_failures=min(tails * certain, 1.0),
            bound=bound and min(tails * bound, 1.0),
        )

    def _error_and_bound(self, extreme: Bools, share: float) -> tuple[float, float | None]:
        """The error of the share of extreme toys, and a bound on it if they are too few."""
        if self.exact:
            return 0.0, None
        count = len(self)
        bound = None if share else -math.expm1(math.log(1 - BOUND_LEVEL) / count)
        if self.weights is None:
            return float(self._share_errors(np.asarray(share))), bound
        weights = extreme * self.weights
        if effective_count(weights) < EFFECTIVE_TOYS:
            bound = self._supported_tail(share) or bound
        if not share:
            return bound or 1 / count, bound
        # Scaled, as the square of a tiny weight would underflow.
        return share * float((weights / share).std()) / math.sqrt(count), bound

    def p_values_at(self, outcomes: Floats) -> Floats:
        """The p-value that the data would have with each value of the statistic.

        NaN stands for a failed fit, and is as extreme as can be.
        """
        signs = SIGNS[self.tail]
        shares = []
        for sign in signs:
            thresholds = np.where(np.isnan(outcomes), np.inf, sign * outcomes) - self.tie_tolerance
            shares.append(tail_shares(self._signed(sign), self.weights, thresholds))
        return np.minimum(len(signs) * np.min(shares, axis=0), 1)

    def p_errors_at(self, p_values: Floats) -> Floats:
        """The Monte Carlo error that these toys give to p-values of these sizes."""
        signs = SIGNS[self.tail]
        shares = np.asarray(p_values) / len(signs)
        if self.exact or self.weights is None:
            return len(signs) * self._share_errors(shares)
        errors = [weighted_share_errors(shares, self._ranked(sign)) for sign in signs]
        return len(signs) * np.max(errors, axis=0)

    def _share_errors(self, shares: Floats) -> Floats:
        """The errors of tails of toys that have no weights, or are exact."""
        if not self.replicates:
            return share_errors(shares, self.independent_toys)
        return np.max([scatter.errors(shares) for scatter in self._scatters], axis=0)

    @cached_property
    def _scatters(self) -> list[Scatter]:
        return [Scatter.of(self._signed(sign), self.replicates) for sign in SIGNS[self.tail]]

    @property
    def outcomes(self) -> Floats:
        """The values, with NaN for each failed fit."""
        return np.where(self.failed, np.nan, self.values)

    @property
    def independent_toys(self) -> float:
        """How many plain toys would be as precise in any respect: infinitely many if `exact`."""
        if self.exact:
            return math.inf
        return len(self) if self.weights is None else effective_count(self.weights)

    @cached_property
    def jump(self) -> float:
        """`jump_at` the data's p-value. Outcomes that tie with the data stay with them."""
        return self._jump(self.p_value.value, self.observed)

    def jump_at(self, p_value: float) -> float:
        """The largest probability of one outcome that may join or leave a tail of this size.

        The p-value of discrete data jumps by that much as the point moves. An estimator ranks the
        outcomes in one order at every point, so only an upper tail has jumps.
        """
        return self._jump(p_value, np.inf)

    def _jump(self, p_value: float, staying: float) -> float:
        if self.tail != "upper" or not p_value:
            return 0.0
        rows = slice(None if self.exact else JUMP_TOYS)
        values = self.values[rows]
        moving = values > np.nanmin(values) + self.tie_tolerance  # the lowest never join a tail
        moving &= (values < staying - self.tie_tolerance) | (values > staying + self.tie_tolerance)
        order = np.argsort(-values[moving])
        ranked = -values[moving][order]
        weights = self._weights[rows][moving][order] / len(values)
        sums = np.cumsum(weights)
        near = np.searchsorted(sums, 2 * p_value) + 1
        lasts = np.searchsorted(ranked, ranked[:near] + self.tie_tolerance, "right") - 1
        # A toy alone is no sign of an outcome that repeats.
        masses = sums[lasts] - sums[:near] + (weights[:near] if self.exact else 0)
        return float(masses.max(initial=0))

    @property
    def extreme_toys(self) -> float:
        """How many toys are as extreme as the data; with weights, (Σw)² / Σw² over those."""
        extreme = self._extreme()
        if self.weights is None:
            return float(extreme.sum())
        return effective_count(extreme * self.weights)

    def effective_toys(self, size: float) -> float:
        """(Σw)² / Σw² over a tail of probability `size`."""
        counts = []
        for sign in SIGNS[self.tail]:
            weights = self._ranked(sign).weights
            last = np.searchsorted(np.cumsum(weights), size * len(self))
            counts.append(effective_count(weights[: last + 1]))
        return min(counts)

    def joined(self, later: "Distribution") -> "Distribution":
        """These toys, and then later ones at the same point."""
        return replace(
            self,
            values=np.append(self.values, later.values),
            status=np.append(self.status, later.status),
            weights=None if self.weights is None else np.append(self.weights, later._weights),
        )

    def critical(self, cl: float) -> tuple[Floats, Floats]:
        """The critical value of each tail and its Monte Carlo error; NaN if `is_bound`."""
        values, errors = self.tail_edges(cl)
        return (values * np.nan, errors * np.nan) if self.is_bound else (values, errors)

    def tail_edges(self, cl: float) -> tuple[Floats, Floats]:
        """The order statistic of the `values` that ends each tail, and its Monte Carlo error."""
        self.require_toys(cl)
        size = significance_level(cl) / len(SIGNS[self.tail])
        size *= 1 + 1e-12  # so that a tail of exactly that size is rejected, despite rounding
        values, errors = np.transpose([self._critical(sign, size) for sign in SIGNS[self.tail]])
        return values, errors

    def _critical(self, sign: int, size: float) -> tuple[float, float]:
        """The edge of one tail, and its error."""
        size_error = float(self._share_errors(np.asarray(size))) if self.replicates else 0.0
        signed = self._signed(sign)
        outer, value, inner = critical_value(signed, self.weights, size)
        if self.replicates:  # whose window is too narrow to judge by its two ends
            return sign * value, critical_error(signed, size, size_error)  # `signed` is now sorted
        return sign * value, (outer - inner) / 2 if outer > inner and not self.exact else 0.0

    def toys_needed(self, cl: float) -> int:
        """How many toys like these would put `TAIL_TOYS` effective ones in each tail."""
        size = significance_level(cl) / len(SIGNS[self.tail])
        if self.exact:
            return 1
        if self.weights is None:
            return math.ceil(round(TAIL_TOYS / size, 6))
        return math.ceil(len(self) * TAIL_TOYS / max(self.effective_toys(size), 1.0))

    def require_toys(self, cl: float) -> None:
        """Refuse a confidence level that these toys are too few for."""
        needed = self.toys_needed(cl)
        if len(self) < needed:
            alternative = f", or with up_to={cl!r}" if needed > 100_000 else ""
            raise FitkitError(
                f"{len(self)} toys a point are too few for a confidence level of {cl:g}. "
                f"Scan with n_toys={needed} or more{alternative}."
            )

    def require_sound_weights(self) -> None:
        """Refuse weights that do not average 1, which those of the true density would."""
        if self.weights is None:
            return
        mean = self.weights.mean()
        error = self.weights.std() / math.sqrt(len(self))
        if not abs(mean - 1) <= 6 * error + 1e-9:
            raise FitkitError(
                f"The weights of the toys at {self.point} average {mean:.4g} ± {error:.2g}, not 1. "
                "Divide by the density that they were thrown from, which must cover the true one."
            )

    def require_closed(self, size: float, ends: str | None) -> None:
        """Refuse a tail of probability `size` that toys miss by stopping on one of the `ends`."""
        stopped = self._flagged(Status.OPEN_END)
        if not stopped.any():
            return
        for sign in SIGNS[self.tail]:
            order = np.argsort(-self._signed(sign), kind="stable")
            shares = self._weights[order] / len(self) / size
            beyond = np.cumsum(shares)
            missing = shares[stopped[order] & (beyond > 1 + 1e-9) & (beyond <= NEAR_TAIL)].sum()
            if missing > MAX_OPEN_END_WEIGHT:
                raise FitkitError(
                    f"At {self.point}, toys just short of the tail fit on an end of the nodes that "
                    f"is no declared limit ({ends or 'see the limits of the parameters'}). They "
                    f"could add {missing:.0%} to it. Widen the nodes, or declare the limit in "
                    "the parameter's `limits`."
                )

    @cached_property
    def _has_status(self) -> bool:
        return bool(np.count_nonzero(self.status))

    def _flagged(self, flag: Status) -> Bools:
        return (self.status & flag.value) > 0

    def _share(self, chosen: Bools) -> float:
        return share_of(chosen, self.weights)

    def _extreme(self) -> Bools:
        """Which toys are as extreme as the data, in the smaller tail."""
        tails = [
            self.values >= self.observed - self.tie_tolerance
            if sign > 0
            else self.values <= self.observed + self.tie_tolerance
            for sign in SIGNS[self.tail]
        ]
        if self._has_status:
            tails = [tail | self.failed for tail in tails]
        return min(tails, key=self._share) if len(tails) > 1 else tails[0]

    def _supported_tail(self, share: float) -> float | None:
        """An upper bound on the smallest tail past `share` that has enough effective toys."""
        bounds = []
        for sign in SIGNS[self.tail]:
            weights = self._ranked(sign).weights
            sums = np.cumsum(weights)
            norms = np.hypot.accumulate(weights)
            enough = (sums > math.sqrt(EFFECTIVE_TOYS) * norms) & (sums >= share * len(self))
            if not enough.any():
                return None
            bounds.append((sums + ndtri(BOUND_LEVEL) * norms)[enough.argmax()] / len(self))
        return float(max(bounds))

    @property
    def _weights(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def _signed(self, sign: int) -> Floats:
        """Values in which larger is more extreme, failures most of all."""
        signed = float(sign) * self.values
        if self._has_status:
            signed[self.failed] = np.inf
        return signed

    def _ranked(self, sign: int) -> Ranked:
        """Signed values and their weights, the most extreme first."""
        return Ranked.of(self._signed(sign), self.weights)
