"""Goodness of fit from toys."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fitkit.arrays import Floats, whole_number
from fitkit.cost.fitters import best_fit
from fitkit.inputs.parameter import checked_values
from fitkit.kernels.descent import GAP
from fitkit.scan.distribution import Distribution, PValue
from fitkit.scan.likelihood_ratio import LikelihoodRatio, on_open_end
from fitkit.scan.protocols import Ranks, Tail
from fitkit.scan.result import require_closed_edge
from fitkit.scan.scanner import FCScanner, require_size
from fitkit.studies.parts import counted_parts
from fitkit.threads import serial_blas
from fitkit.toys.counts import Toys, as_batch


class LeastCost:
    """The `Statistic` that is −2 ln L at the global minimum, against the saturated model."""

    tail: Tail = "upper"

    def __init__(self, ratio: LikelihoodRatio) -> None:
        self.cost, self.parameters, self.fixed = ratio.cost, ratio.parameters, ratio.fixed
        self.fitter, self.tie_tolerance = ratio.fitter, ratio.tie_tolerance
        self.settings = ratio.settings | {"statistic": "goodness of fit"}
        self.minimum = best_fit(self.fitter, self.cost.counts)[0]

    def observed(self, points: Mapping[str, Floats]) -> Floats:
        return np.array([self.minimum])

    def rank(self, toys: Toys) -> Ranks:
        with serial_blas():
            batch, points = as_batch(self.cost, toys)
            fits = self.fitter.fit(
                batch, points[:, [p.name not in self.fixed for p in self.parameters]]
            )
        same = (batch.counts == self.cost.counts).all(axis=1) & (not batch.centres.size)
        values = np.where(same, self.minimum, fits.minimum)
        imperfect = values > self.cost.model.lowest + GAP
        return Ranks.of(values, on_open_end(self.fitter, fits.best) & imperfect)


@dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit:
    """How often toys thrown at the best fit are fitted as badly as the data.

    Attributes
    ----------
    chi2
        −2 ln L of the data at the best fit.
    p_value
        From the toys.
    dof, asymptotic
        The bins, less the free normalisations and the free continuous parameters; and the p-value
        of a χ² with that many. It is None where there are none, or the cost has a ln det V term.
    toys
        Their `Distribution`, whose `point` is the best fit.
    """

    chi2: float
    p_value: PValue
    dof: int
    asymptotic: float | None
    toys: Distribution
    settings: Mapping[str, Any]

    def __repr__(self) -> str:
        text = f"-2 ln L = {self.chi2:.2f} at the best fit: p = {self.p_value} "
        text += f"from {len(self.toys)} toys"
        if self.asymptotic is not None:
            text += f", and {self.asymptotic:.3g} from a χ² with {self.dof} degrees of freedom"
        return text


def goodness_of_fit(
    scanner: FCScanner,
    *,
    fixed: Mapping[str, float] | None = None,
    n_toys: int = 10_000,
    **options: Any,
) -> GoodnessOfFit:
    """Throw toys at the best fit, and fit each as the data were.

    Parameters
    ----------
    fixed
        Parameters that keep one value. Fixing all tests that one hypothesis.
    **options
        `workers`, `executor`, `checkpoint` and `progress`, as for `FCScanner.scan`.
    """
    whole, _ = counted_parts(scanner, "Goodness of fit")
    fixed = checked_values(whole.parameters, fixed or {})
    require_size([], n_toys := whole_number(n_toys, "n_toys", least=1))
    ratio = whole.narrowed(fixed=fixed, profiled=())
    statistic = LeastCost(ratio)
    (toys,) = scanner.runner(statistic, **options).run([ratio.best_fit], n_toys)
    require_closed_edge(toys, None, ratio.parameters, statistic.settings)
    dof = len(ratio.cost.counts) - sum(not p.discrete for p in ratio.fitter.parameters)
    for own in (e.groups[e.data.used] for e in ratio.cost.experiments if e.groups is not None):
        dof -= len(np.unique(own[own >= 0]))
    has_limit = dof > 0 and ratio.cost.model.lowest == 0
    asymptotic = float(chdtrc(dof, max(toys.observed, 0))) if has_limit else None
    settings = {"n_toys": n_toys, "fixed": fixed} | scanner.settings_for(statistic)
    return GoodnessOfFit(toys.observed, toys.p_value, dof, asymptotic, toys, settings)
