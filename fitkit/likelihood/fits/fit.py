"""The fit to the data: the global minimum, then MINUIT's errors there."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import compress

import numpy as np

from fitkit.arrays import Bools
from fitkit.fitters.protocol import Fitter
from fitkit.likelihood.fits.interpolation_error import interpolation_error
from fitkit.likelihood.fits.minimum import global_minimum
from fitkit.likelihood.fits.minos import minos_errors, offsets_to_limits
from fitkit.likelihood.fits.nuisance_fit import nuisance_fit
from fitkit.likelihood.fits.postfit import post_fit
from fitkit.likelihood.fits.result import FitResult
from fitkit.likelihood.fits.uncertainty import uncertainty
from fitkit.likelihood.profile.likelihood import Likelihood, RunningLikelihood
from fitkit.model.experiment import Experiment
from fitkit.progress import task


@task("Fitting the data")
def global_fit(
    cost: Likelihood,
    experiments: Mapping[str, Experiment],
    fixed: Mapping[str, float],
    fitter: Fitter | None,
    *,
    minos: bool,
    method: str = "auto",
) -> FitResult:
    """Fit the parameters that are not fixed, with their `fitter` if there is one already."""
    best = global_minimum(cost, fixed, fitter, method)
    assert best.fitter is not None
    running = RunningLikelihood(cost.model, cost.counts)
    errors = uncertainty(cost, best, partial(draw_at, running, experiments))
    names = [parameter.name for parameter in cost.parameters]

    def names_where(marked: Bools) -> tuple[str, ...]:
        return tuple(compress(names, marked))

    fit_nuisances = nuisance_fit if cost.model.has_nuisances else post_fit
    post = fit_nuisances(running, experiments, best.point, errors.varied, errors.covariance)

    without_error = best.held | errors.flat
    offsets = {}
    cut_off = {}
    if minos:
        for axis in np.flatnonzero(~without_error).tolist():
            name = names[axis]
            offsets[name] = minos_errors(cost, best, errors, axis)
            lower, upper = (offsets_to_limits(cost, best, axis) == offsets[name]).tolist()
            cut_off[name] = (lower, upper)

    value_shifts = {}
    fval_shift = 0.0
    if any(experiment.model.on_nodes for experiment in experiments.values()):
        shifts = interpolation_error(cost, best, without_error)
        value_shifts = dict(zip(names, shifts.values.tolist(), strict=True))
        fval_shift = shifts.fval

    is_limit = _ends_that_are_limits(cost)
    return FitResult(
        values=dict(zip(names, best.point.tolist(), strict=True)),
        fval=best.fval,
        errors=dict(zip(names, errors.errors.tolist(), strict=True)),
        minos=offsets,
        minos_at_limit=cut_off,
        interpolation_errors=value_shifts,
        fval_interpolation_error=fval_shift,
        valid=best.valid,
        method=best.fitter.method,
        fixed=tuple(fixed),
        at_limit=names_where(np.asarray((errors.at_end & is_limit).any(axis=1))),
        at_open_end=names_where(np.asarray((errors.at_end & ~is_limit).any(axis=1))),
        unconstrained=names_where(errors.flat),
        not_parabolic=names_where(errors.profiled),
        nuisances=post.nuisances,
        source_pulls=post.source_pulls,
        source_errors=post.source_errors,
        bin_pulls=post.bin_pulls,
        bin_pull_errors=post.bin_pull_errors,
        nuisance_values=post.nuisance_values,
        nuisance_errors=post.nuisance_errors,
        varied=names_where(errors.varied),
        covariance_names=names_where(errors.varied) + post.covariance_names,
        covariance=post.covariance,
        parameters=tuple(cost.parameters),
        experiments=post.experiments,
        minuit=errors.minuit,
    )


def draw_at(
    cost: Likelihood, experiments: Mapping[str, Experiment], values: Iterable[float]
) -> None:
    """Draw the data and the prediction at some values of the parameters, as iminuit's costs do."""
    from matplotlib import pyplot

    fixed = dict(zip((parameter.name for parameter in cost.parameters), values, strict=True))
    first_bin = 0
    for label, part in global_fit(cost, experiments, fixed, None, minos=False).experiments.items():
        edges = first_bin + np.arange(len(part.observed) + 1)
        errors = np.sqrt(part.observed) if part.observed_errors is None else part.observed_errors
        pyplot.stairs(part.fitted, edges, fill=True, label=label)
        pyplot.errorbar(edges[:-1] + 0.5, part.observed, errors, fmt="ok")
        first_bin = edges[-1]
    pyplot.xlabel("Bins in the fit")


def _ends_that_are_limits(cost: Likelihood) -> Bools:
    """Whether each end of the model's domain is a declared limit, of shape (parameters, 2)."""
    rows = []
    for parameter, (low, high) in zip(cost.parameters, cost.model.domain, strict=True):
        rows.append([parameter.on_limit(low), parameter.on_limit(high)])
    return np.array(rows)
