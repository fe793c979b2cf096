"""The offsets at which the profile of −2 ln L has risen by 1."""

from contextlib import suppress
from functools import cache, partial

import numpy as np

from fitkit.arrays import Floats
from fitkit.cost.likelihood import Likelihood
from fitkit.cost.minimum import Minimum, global_minimum
from fitkit.errors import FitkitError

GROWTH = 1.1 * 2.0 ** np.arange(20)  # offsets to try, in HESSE errors, before giving up
SLACK = 0.01  # on the rise at the end of an interval


def minos_errors(cost: Likelihood, best: Minimum, axis: int) -> tuple[float, float]:
    """The (lower, upper) offsets of one parameter: from MINOS, or else from global fits."""
    minuit, name, value = best.minuit, cost.parameters[axis].name, best.point[axis]
    offsets = [np.nan, np.nan]
    if minuit.valid:
        error, shift = minuit.minos(name).merrors[name], minuit.values[name] - value
        if error.lower_valid or error.at_lower_limit:
            offsets[0] = error.lower + shift
        if error.upper_valid or error.at_upper_limit:
            offsets[1] = error.upper + shift
    for side, limit in enumerate(minuit.limits[name]):
        offset, room = offsets[side], limit - value
        # On a kink MINOS may also stall unawares, which makes an interval too short.
        doubtful = cost.model.has_kinks and abs(offset) < (1 - 1e-6) * abs(room)
        if doubtful and abs(_rise(cost, best, axis, offset) - 1) > SLACK:
            offsets[side] = np.nan
        if np.isnan(offsets[side]):
            with suppress(FitkitError):  # the model need not work far beyond its nodes
                offsets[side] = _crossing(cost, best, axis, room)
    return float(offsets[0]), float(offsets[1])


def _rise(cost: Likelihood, best: Minimum, axis: int, offset: float) -> float:
    """How far the profile lies above the minimum, by a global fit of the other parameters."""
    fixed = {cost.parameters[a].name: best.point[a] for a in np.flatnonzero(best.held)}
    fixed[cost.parameters[axis].name] = np.clip(best.point[axis] + offset, *cost.model.domain[axis])
    return max(global_minimum(cost, fixed).fval - best.fval, 0) if offset else 0.0


def _crossing(cost: Likelihood, best: Minimum, axis: int, room: float) -> float:
    """The first offset on the way to `room` where the rise is 1; or `room`, if finite."""
    from scipy.optimize import brentq

    rise, near = cache(partial(_rise, cost, best, axis)), 0.0
    for far in _stops(cost, best, axis, room):
        if rise(far) > 1:
            # The root of a parabola's rise is linear, and so takes few steps.
            return brentq(
                lambda x: np.sqrt(rise(x)) - 1, near, far, xtol=1e-9 * abs(far), rtol=1e-3
            )
        near = far
    return room if np.isfinite(room) else np.nan


def _stops(cost: Likelihood, best: Minimum, axis: int, room: float) -> Floats:
    """Offsets towards `room`. They include every node, where a ridge may part two minima."""
    parameter, sign = cost.parameters[axis], np.sign(room)
    nodes = sign * (parameter.nodes - best.point[axis])
    nodes = nodes % parameter.period if parameter.period else nodes
    distances = np.unique([*nodes, *(GROWTH * best.minuit.errors[axis]), abs(room)])
    return sign * distances[(distances > 0) & (distances <= abs(room)) & np.isfinite(distances)]
