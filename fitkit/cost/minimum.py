"""The data's global minimum: found on a table, then polished by MIGRAD on the model itself."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from iminuit import Minuit
from iminuit.warnings import IMinuitWarning

from fitkit.arrays import Bools, Floats
from fitkit.cost.fitters import best_fit, make_fitter
from fitkit.cost.likelihood import Likelihood, RunningLikelihood
from fitkit.search.fitter import Fitter
from fitkit.search.metric import FLUCTUATION

LEVEL = 1e-6  # changes of −2 ln L below this are no change
AGREEMENT = 0.007  # of a table's minimum with the model's value, for each sigma of misfit


class Minimum(NamedTuple):
    """`held` marks the fixed and discrete parameters, and `flat` those without effect there."""

    point: Floats
    fval: float
    valid: bool
    held: Bools
    flat: Bools
    minuit: Minuit
    fitter: Fitter | None = None  # that found it, if it is global


def global_minimum(
    cost: Likelihood, fixed: Mapping[str, float], fitter: Fitter | None = None
) -> Minimum:
    """The least −2 ln L. `fitter`, of the parameters that are not fixed, spares making a table."""
    point, fitter = _searched(cost, fixed, fitter)
    held = np.array([p.name in fixed or p.discrete for p in cost.parameters])
    return local_minimum(cost, point, held)._replace(fitter=fitter)


def local_minimum(cost: Likelihood, point: Floats, held: Bools) -> Minimum:
    """The minimum that MIGRAD reaches from `point`."""
    flat = np.array([not own and _is_flat(cost, point, a) for a, own in enumerate(held)])
    running = RunningLikelihood(cost.model, cost.counts)
    minuit, fval, valid = _minuit(running, point, held | flat), running(*point), True
    # On a kink or a limit MIGRAD may step off the minimum that it was given, or doubt it.
    if minuit.nfit and minuit.migrad().fval < fval - LEVEL:
        point = cost.point(minuit.values.to_dict())
        valid = minuit.valid
    elif not np.isfinite([*minuit.values, *minuit.errors]).all():  # it found no curvature at all
        minuit = _minuit(running, point, held | flat)
    return Minimum(point, cost(*point), valid, held, flat, minuit)


def _searched(
    cost: Likelihood, fixed: Mapping[str, float], fitter: Fitter | None
) -> tuple[Floats, Fitter]:
    """A point in the global minimum's basin, and the fitter that found it."""
    if fitter is None:
        quick = make_fitter(cost.model, fixed, "auto", cost.counts)
        fits = quick.fit_data(cost.counts)
        place = dict(zip((p.name for p in quick.parameters), fits.best[0], strict=True))
        point = cost.point(dict(fixed) | place)
        value = cost(*point)
        if abs(value - fits.minimum[0]) < AGREEMENT * np.sqrt(FLUCTUATION**2 + abs(value)):
            return point, quick
        fitter = make_fitter(cost.model, fixed, "auto")  # a rough cell misled the search
    return cost.point(dict(fixed) | best_fit(fitter, cost.counts)[1]), fitter


def _is_flat(cost: Likelihood, point: Floats, axis: int) -> bool:
    """Whether a parameter leaves the model at `point` unchanged over all its nodes."""
    here, nodes = cost.model.rows(point[None]), cost.parameters[axis].nodes
    line = np.where(np.arange(len(point)) == axis, nodes[:, None], point)
    changes = (np.abs(cost.model.rows(x[None]) - here) > 1e-9 * np.abs(here) for x in line)
    return len(nodes) > 1 and not any(change.any() for change in changes)


def _minuit(cost: Likelihood, start: Floats, held: np.ndarray) -> Minuit:
    if cost.model.has_kinks:
        # Unlike closures, these let a result be pickled, as a process pool does to return it.
        hessian, diagonal = partial(_smoothed_hessian, cost), partial(_smoothed_diagonal, cost)
        # MIGRAD calls g2 where it meets a negative curvature, though iminuit warns that it won't.
        with warnings.catch_warnings(action="ignore", category=IMinuitWarning):
            minuit = Minuit(cost, *start, hessian=hessian, g2=diagonal)
    else:
        minuit = Minuit(cost, *start)
    minuit.errors = 0.5 * cost.cell_widths(start)
    minuit.fixed = held.tolist()
    minuit.tol = 1e-3
    for parameter, value in zip(cost.parameters, start, strict=True):
        if parameter.period is not None:  # so that MINOS stops after one turn
            minuit.limits[parameter.name] = value + np.array([-0.5, 0.5]) * parameter.period
    return minuit


def _smoothed_diagonal(cost: Likelihood, *values: float) -> Floats:
    return _smoothed_hessian(cost, *values).diagonal().copy()


def _smoothed_hessian(cost: Likelihood, *values: float) -> Floats:
    """Second derivatives over a cell or one sigma, whichever is less.

    A linear table has its curvature in the kinks, so HESSE's small steps see none, or too much.
    """
    point = np.array(values)
    steps = cost.cell_widths(point)
    for _ in range(3):
        # Over several steps, since the slope may fall back at one kink.
        arounds = [cost.around(point, share * steps) for share in (0.25, 0.625, 1.0)]
        rises = [[cost.grad(b) - cost.grad(a) for a, b in zip(*x, strict=True)] for x in arounds]
        hessian = cost.per_unit(np.mean(rises, axis=0), np.mean(arounds, axis=0))
        sigmas = np.sqrt(2 / np.maximum(np.diagonal(hessian), 1e-300))
        if (steps < 1.5 * sigmas).all():
            break
        steps = np.minimum(steps, sigmas)
    return (hessian + hessian.T) / 2
