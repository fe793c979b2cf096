"""The fit to the data: the global minimum, then MINUIT's errors there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from iminuit import Minuit

from fitkit.arrays import Bools, Floats
from fitkit.cost.likelihood import Likelihood, RunningLikelihood
from fitkit.cost.minimum import global_minimum
from fitkit.cost.minos import minos_errors
from fitkit.cost.postfit import ExperimentFit, post_fit
from fitkit.cost.summary import fit_tables
from fitkit.inputs.covariance import correlations
from fitkit.inputs.parameter import Parameter
from fitkit.printing import as_html, as_text
from fitkit.search.fitter import Fitter


@dataclass(frozen=True, eq=False, repr=False)
class FitResult:
    """The best fit. It prints as tables, in a terminal and in a notebook.

    Attributes
    ----------
    values, fval
        The global minimum, and −2 ln L there.
    errors
        From HESSE: 0 if fixed or discrete, infinite if unconstrained, and meaningless at a limit.
    minos
        The (lower, upper) offsets to where −2 ln L has risen by 1, or to the limit if that comes
        first; NaN if neither can be reached. Where MINOS fails, or another minimum of the other
        parameters reaches further, they come from global fits.
    valid
        Whether the fit converged. A fit on a limit is valid.
    method
        How the global minimum was found: "compiled" examines every cell of the model's table,
        and "multistart" runs MIGRAD from many starts, for a model too large to tabulate.
    at_limit, at_open_end
        The parameters that stopped on a declared limit, or where a model's grid ends.
    unconstrained
        The parameters that have no effect at the best fit, such as a phase at zero amplitude.
    nuisances, source_pulls
        The fitted y of m = μ + Lᵀy, and the fitted shift of each named source in sigmas.
    source_errors
        The error of each of those shifts, which was 1 before the fit.
    varied
        The parameters with a covariance: those not fixed, discrete, unconstrained or at an end.
    covariance
        Of the `varied` parameters and then the named sources. It and the other errors after the fit
        hold the remaining parameters at their values, and are NaN if HESSE failed.
    parameters
        The cost's parameters, with their labels.
    experiments
        An `ExperimentFit` for each label.
    minuit
        The `iminuit.Minuit` at the minimum, for its covariance, profiles and contours.
    """

    values: dict[str, float]
    fval: float
    errors: dict[str, float]
    minos: dict[str, tuple[float, float]]
    valid: bool
    method: str
    fixed: tuple[str, ...]
    at_limit: tuple[str, ...]
    at_open_end: tuple[str, ...]
    unconstrained: tuple[str, ...]
    nuisances: Floats
    source_pulls: dict[str, float]
    source_errors: dict[str, float]
    varied: tuple[str, ...]
    covariance: Floats
    parameters: tuple[Parameter, ...]
    experiments: dict[str, ExperimentFit]
    minuit: Minuit

    @property
    def correlation(self) -> Floats:
        """The correlation matrix of `covariance`."""
        return correlations(self.covariance)[0]

    def __repr__(self) -> str:
        return as_text(fit_tables(self))

    def _repr_html_(self) -> str:
        return as_html(fit_tables(self))


def global_fit(
    cost: Likelihood,
    labels: Sequence[str],
    fixed: Mapping[str, float],
    fitter: Fitter | None,
    *,
    minos: bool,
) -> FitResult:
    """Fit the parameters that are not fixed, with their `fitter` if there is one already."""
    best = global_minimum(cost, fixed, fitter)
    assert best.fitter is not None
    point, held, flat, minuit = best.point, best.held, best.flat, best.minuit
    names, free = np.array([p.name for p in cost.parameters], object), ~(held | flat)
    if free.any():
        minuit.hesse()
    at_end = free & (
        np.abs(point - np.array(cost.model.domain).T) <= 1e-6 * cost.cell_widths(point)
    )
    declared = np.array(
        [
            [p.on_limit(end) for end in ends]
            for p, ends in zip(cost.parameters, cost.model.domain, strict=True)
        ]
    ).T
    errors = np.where(free, minuit.errors, np.where(held, 0.0, np.inf))
    varied = free & ~at_end.any(axis=0)
    after = post_fit(
        RunningLikelihood(cost.model, cost.counts),
        labels,
        point,
        varied,
        _covariance(minuit, varied),
    )
    source_errors = correlations(after.covariance)[1][varied.sum() :].tolist()
    offsets = {names[a]: minos_errors(cost, best, int(a)) for a in np.flatnonzero(free & minos)}
    return FitResult(
        values=dict(zip(names, point.tolist(), strict=True)),
        fval=best.fval,
        errors=dict(zip(names, errors.tolist(), strict=True)),
        minos=offsets,
        valid=best.valid,
        method=best.fitter.method,
        fixed=tuple(fixed),
        at_limit=tuple(names[(at_end & declared).any(axis=0)]),
        at_open_end=tuple(names[(at_end & ~declared).any(axis=0)]),
        unconstrained=tuple(names[flat]),
        nuisances=after.nuisances,
        source_pulls=after.source_pulls,
        source_errors=dict(zip(after.source_pulls, source_errors, strict=True)),
        varied=tuple(names[varied]),
        covariance=after.covariance,
        parameters=tuple(cost.parameters),
        experiments=after.experiments,
        minuit=minuit,
    )


def _covariance(minuit: Minuit, varied: Bools) -> Floats:
    """HESSE's covariance of the `varied` parameters, with the others held."""
    unknown = np.full((varied.sum(),) * 2, np.nan)
    if not varied.any() or minuit.covariance is None or minuit.fmin.hesse_failed:
        return unknown
    free = ~np.array(minuit.fixed)
    covariance = np.array(minuit.covariance)
    if (free == varied).all():
        return covariance[np.ix_(varied, varied)] if minuit.accurate else unknown
    correlation, errors = correlations(covariance[np.ix_(free, free)])
    kept = varied[free]
    given_others = np.linalg.pinv(np.linalg.pinv(correlation)[np.ix_(kept, kept)])
    return given_others * np.outer(errors[kept], errors[kept])
