"""A p-value to a requested precision, from plain toys or by importance sampling."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fitkit.errors import FitkitError
from fitkit.execution.chunks import Point
from fitkit.model.parameter import scalar
from fitkit.scan.distribution import EFFECTIVE_TOYS, SIGNS, Distribution, PValue
from fitkit.scan.regions.checks import require_closed_data
from fitkit.scan.runner import Runner
from fitkit.toys.streams import BLOCK

FIRST_ROUND = 2048
RARE = 0.02  # below this p, tilted toys reach a precision sooner than plain ones
MIN_WEIGHTED_TOYS = 4096  # so that a rare heavy weight has a chance to show
MAX_STATISTIC = 1300  # beyond it, p is below the smallest floating-point number
GROWTH_MARGIN = 1.15  # on the toys that seem to be needed, so that one more round is usually enough
MAX_GROWTH = 4  # from one round to the next
# Each round's need is uncertain, so a run is refused early only if, after so many toys, it needs
# so many times the limit.
HOPELESS_AFTER = 30_000
HOPELESS_FACTOR = 30


@dataclass(frozen=True, repr=False)
class Significance(PValue):
    """A `PValue`, and how it was found.

    Attributes
    ----------
    method
        "toys", or "importance sampling".
    n_toys
        All the toys that were thrown, those of a first plain round included.
    effective_toys
        (Σw)² / Σw² over the toys that are as extreme as the data: their number, if unweighted.
    toys
        The toys that the value rests on, with the point and the data's statistic.
    settings
        The seed, the ensemble, the fitter, and the fixed and profiled parameters.
    """

    method: Literal["toys", "importance sampling"]
    n_toys: int
    effective_toys: float
    toys: Distribution = field(compare=False)
    settings: dict[str, Any] = field(compare=False)

    def __repr__(self) -> str:
        sigmas = f"{self.sigmas('two-sided'):.2f}σ two-sided"
        if self.value < 0.5:  # a larger one is no excess
            sigmas = f"{self.sigmas('one-sided'):.2f}σ one-sided, {sigmas}"
        method = "" if self.method == "toys" else f" by {self.method}"
        return (
            f"p = {super().__str__()} ({sigmas}) {self._hypothesis()}\n"
            f"From {self.n_toys:,} toys{method}, for a statistic of {self.toys.observed:.4g}"
        )

    __str__ = __repr__

    def _hypothesis(self) -> str:
        """As in 'at signal = 0, with mass profiled and phase fixed at 1'."""
        profiled = self.settings.get("profiled") or []
        fixed = self.settings["fixed"]
        tested = [
            f"{name} = {value:g}"
            for name, value in self.toys.point.items()
            if name not in profiled and name not in fixed
        ]
        others = [f"{', '.join(profiled)} profiled"] if profiled else []
        others += [f"{name} fixed at {value:g}" for name, value in fixed.items()]
        return f"at {', '.join(tested)}" + (f", with {' and '.join(others)}" if others else "")


def estimate(
    runner: Runner,
    point: Point,
    relative_error: float,
    max_toys: int,
    threshold: float | None,
    settings: dict[str, Any],
) -> Significance:
    """Throw toys at `point` until its p-value has this relative error, or refuse."""
    if not 0 < scalar(relative_error, "relative_error") < 1:
        raise FitkitError(f"relative_error is {relative_error!r}. Give a share, such as 0.05.")

    def first_round(runner: Runner, n_toys: int) -> Distribution:
        (toys,) = runner.run([point], min(n_toys, max_toys))
        return toys if threshold is None else replace(toys, observed=threshold)

    toys = first_round(runner, max_toys if runner.source.exact else FIRST_ROUND)
    require_closed_data(toys, settings)
    discarded = 0
    weighted_runner = _importance_sampled(runner, toys) if toys.p_value.value < RARE else None
    if weighted_runner is not None:
        runner = weighted_runner
        discarded = len(toys)
        toys = first_round(runner, MIN_WEIGHTED_TOYS)

    while (growth := _growth(toys, relative_error)) > 1:
        is_hopeless = len(toys) > HOPELESS_AFTER and growth * len(toys) > HOPELESS_FACTOR * max_toys
        if len(toys) >= max_toys or is_hopeless:
            raise FitkitError(_shortfall(toys, relative_error, growth, max_toys))
        wanted = len(toys) * min(GROWTH_MARGIN * growth, MAX_GROWTH)
        total = min(math.ceil(wanted / BLOCK) * BLOCK, max_toys)
        (more,) = runner.run([point], total - len(toys), start=len(toys))
        toys = toys.joined(more)

    p = toys.p_value
    toys.require_sound_weights()
    toys.require_closed(p.value / len(SIGNS[toys.tail]), settings.get("open_ends"))
    if p.value - p.without_failures > p.error:
        raise FitkitError(
            f"Toys whose fit failed leave p anywhere from {p.without_failures:.3g} to {p.value:.3g}"
            f" at {toys.point}. Check the model there, or ask for a larger relative_error."
        )
    return Significance(
        value=p.value,
        error=p.error,
        without_failures=p.without_failures,
        bound=p.bound,
        method="toys" if weighted_runner is None else "importance sampling",
        n_toys=discarded + len(toys),
        effective_toys=toys.extreme_toys,
        toys=toys,
        settings=settings,
    )


def _importance_sampled(runner: Runner, toys: Distribution) -> Runner | None:
    """The runner of weighted toys near the data's statistic, if their density is known."""
    if not runner.statistic.is_likelihood_ratio:
        return None
    # These load the fitters, which a user's own statistic does without.
    from fitkit.scan.proposal import importance_source
    from fitkit.scan.statistics import LikelihoodRatio, throws_counts

    if not isinstance(runner.statistic, LikelihoodRatio) or not throws_counts(runner.source):
        return None
    # A fit that ignores errors which its toys throw has a statistic far above a χ².
    ignores_errors = runner.statistic.cost.model.ignoring.any()
    if toys.observed > MAX_STATISTIC and not ignores_errors:
        raise FitkitError(
            f"The statistic is {toys.observed:.5g} at {toys.point}, so p is below 1e-280, "
            "which is too small to hold. Quote that bound, or the statistic's square root."
        )
    source = importance_source(runner.statistic, runner.source, [toys.observed])
    # Checkpoints keep these toys under this label, so its wording must stay.
    return runner.using(f"aimed at {toys.observed:.6g}", source)


def _growth(toys: Distribution, relative_error: float) -> float:
    """How many times more toys the precision seems to need."""
    if toys.exact:
        return 1.0
    p = toys.p_value
    reached = p.error / p.value if p.value else 1.0
    extreme_needed = 1 if toys.weights is None else EFFECTIVE_TOYS
    return max((reached / relative_error) ** 2, extreme_needed / max(toys.extreme_toys, 0.5))


def _shortfall(toys: Distribution, relative_error: float, growth: float, max_toys: int) -> str:
    kind = "toys" if toys.weights is None else "weighted toys"
    return (
        f"After {len(toys)} {kind} at {toys.point}, {toys.extreme_toys:.0f} effective ones are as "
        f"extreme as the data, and p is {toys.p_value}. A relative error of {relative_error:g} "
        f"needs at least {growth * len(toys):.2g} toys, and max_toys is {max_toys}. Raise that, "
        "or relative_error."
    )
