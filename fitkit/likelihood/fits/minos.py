"""The offsets at which the profile of −2 ln L has risen by 1."""

import numpy as np
from iminuit import Minuit

from fitkit.arrays import Bools, Floats
from fitkit.errors import FitkitError
from fitkit.fitters.data import data_fit
from fitkit.fitters.protocol import Fitter
from fitkit.likelihood.fits.minimum import Minimum, global_minimum, local_minimum
from fitkit.likelihood.fits.uncertainty import Uncertainty
from fitkit.likelihood.profile.likelihood import Likelihood

TRIAL_OFFSETS = 1.1 * 2.0 ** np.arange(20)  # in HESSE errors; the search gives up after the last
SHARES_OF_WAY = (0.25, 0.5, 0.75, 1.0)  # to a limit, where a second minimum may lie
RISE_TOLERANCE = 0.01  # at the end of an interval


def minos_errors(
    cost: Likelihood, best: Minimum, errors: Uncertainty, axis: int
) -> tuple[float, float]:
    """The (lower, upper) offsets of one parameter: from MINOS, or else from global fits.

    An offset is NaN if a fit fails, or is held back where a grid ends and no limit is declared.
    """
    if not best.valid or _on_open_end(cost, best.point, ~best.held & ~errors.flat):
        return np.nan, np.nan
    limit_offsets = offsets_to_limits(cost, best, axis)
    minos_offsets = _from_minos(errors.minuit, axis, best.point[axis])
    lower = _Profile(cost, best, errors, axis).end(minos_offsets[0], limit_offsets[0])
    upper = _Profile(cost, best, errors, axis).end(minos_offsets[1], limit_offsets[1])
    return float(lower), float(upper)


def offsets_to_limits(cost: Likelihood, best: Minimum, axis: int) -> Floats:
    """The furthest that a parameter's errors can reach: to its limits, or half a period."""
    period = cost.parameters[axis].period
    if period is None:
        return np.subtract(cost.model.domain[axis], best.point[axis])
    return np.array([-period / 2, period / 2])


def _on_open_end(cost: Likelihood, point: Floats, among: Bools) -> bool:
    """Whether one of some parameters lies where the model ends, though that is no limit."""
    return any(
        point[a] in cost.model.domain[a] and not cost.parameters[a].on_limit(point[a])
        for a in np.flatnonzero(among & np.isfinite(point))
    )


def _from_minos(minuit: Minuit, axis: int, value: float) -> Floats:
    """MINOS's offsets from `value`: infinite where it met a limit, NaN where it failed."""
    failed = np.full(2, np.nan)
    if not minuit.valid:
        return failed
    try:
        found = minuit.minos(axis).merrors[minuit.parameters[axis]]
    except FitkitError:  # MINOS can step beyond the limits
        return failed
    offsets = np.array([found.lower, found.upper]) + (minuit.values[axis] - value)
    offsets = np.where([found.lower_valid, found.upper_valid], offsets, np.nan)
    return np.where([found.at_lower_limit, found.at_upper_limit], [-np.inf, np.inf], offsets)


class _Profile:
    """The rise of −2 ln L with one parameter held at an offset from the best fit.

    `limit_offset` is the signed offset at which the domain ends, or half a period.
    """

    def __init__(self, cost: Likelihood, best: Minimum, errors: Uncertainty, axis: int) -> None:
        self._cost = cost
        self._best = best
        self._errors = errors
        self._axis = axis
        self._held = best.held | (np.arange(len(best.held)) == axis)
        # A local fit holds the discrete parameters, and a global one tries all their values.
        self._discrete = np.array(
            [p.discrete and p.name not in best.fixed for p in cost.parameters]
        )
        self._latest = best.point
        self._rises = {0.0: 0.0}
        self._converged = True

    def end(self, minos_offset: float, limit_offset: float) -> float:
        """One end of the interval: MINOS's offset if that passes its checks, or else a search's."""
        offset = self._find_end(minos_offset, limit_offset)
        if (
            not self._converged
            or not np.isfinite(offset)
            or self._is_held_back(offset, limit_offset)
        ):
            return np.nan
        return offset

    def _is_held_back(self, offset: float, limit_offset: float) -> bool:
        """Whether this parameter, or another that follows it, meets an open end at this offset."""
        cost = self._cost
        lows, highs = np.transpose(cost.model.domain)
        this_axis = np.arange(len(lows)) == self._axis
        if offset == limit_offset and _on_open_end(
            cost, highs if limit_offset > 0 else lows, this_axis
        ):
            return True
        if not any(_on_open_end(cost, ends, ~self._held) for ends in (lows, highs)):
            return False
        followed = local_minimum(cost, self._moved(offset), self._held)
        return _on_open_end(cost, followed.point, ~self._held)

    def _find_end(self, offset: float, limit_offset: float) -> float:
        # MINOS can leap to a limit over a rise, and stall on a kink. And it holds a parameter that
        # has no effect at the best fit, such as a phase at zero amplitude, though that has one
        # once the amplitude moves.
        at_limit = np.isfinite(limit_offset) and abs(offset) >= abs(limit_offset)
        if at_limit and all(
            self._is_surely_inside(share * limit_offset) for share in SHARES_OF_WAY
        ):
            return limit_offset
        if min(limit_offset, 0) < offset < max(limit_offset, 0) and self._is_confirmed(offset):
            return offset
        try:
            return self._crossing(limit_offset)
        except FitkitError:
            if np.isfinite(limit_offset):
                raise
            return np.nan  # the model need not work far beyond its nodes

    def _is_confirmed(self, offset: float) -> bool:
        """Whether the profile has risen by 1 at an offset that MINOS found."""
        irregular = self._errors.flat | self._errors.profiled
        if self._cost.model.has_kinks or irregular.any():
            return abs(self._rise(offset) - 1) < RISE_TOLERANCE
        return self._has_no_lower_minimum(offset)

    def _has_no_lower_minimum(self, offset: float) -> bool:
        """Whether the best fit's table shows no lower minimum here than the one MINOS followed."""
        cost = self._cost
        fitter = self._best.fitter
        fixed = self._fixed(offset)
        if fitter is None or len(fixed) == len(cost.parameters):
            return True
        if fitter.is_slow and not self._discrete.any():
            return True  # many more starts would cost more than the fit itself
        lowest = cost(**fixed | data_fit(self._fitter_of_others(fixed), cost.counts).place)
        # MINOS itself may be out by one tolerance.
        return lowest - self._best.fval > 1 - 2 * RISE_TOLERANCE

    def _fitter_of_others(self, fixed: dict[str, float]) -> Fitter:
        """The best fit's fitter with this parameter fixed too, which needs no new table."""
        fitter = self._best.fitter
        assert fitter is not None
        return fitter.fixing({p.name: fixed[p.name] for p in fitter.parameters if p.name in fixed})

    def _rise(self, offset: float) -> float:
        """The rise at an offset, by a global fit of the other parameters."""
        if offset not in self._rises:
            fixed = self._fixed(offset)
            found = global_minimum(self._cost, fixed, self._fitter_of_others(fixed))
            self._latest = found.point
            self._rises[offset] = max(found.fval - self._best.fval, 0)
            self._converged &= found.valid
        return self._rises[offset]

    def _crossing(self, limit_offset: float) -> float:
        """The first offset where the rise is 1, or else the limit's if that is finite."""
        from scipy.optimize import brentq

        near = 0.0
        for far in self._trial_offsets(limit_offset):
            if not self._is_surely_inside(far) and self._rise(far) > 1:
                if self._rise(near) >= 1:  # within the tolerance of the fits
                    return near
                # The root of a parabola's rise is linear, and so takes few steps.
                return brentq(
                    lambda x: np.sqrt(self._rise(x)) - 1, near, far, xtol=1e-9 * abs(far), rtol=1e-3
                )
            near = far
        return limit_offset if np.isfinite(limit_offset) else np.nan

    def _is_surely_inside(self, offset: float) -> bool:
        """Whether the latest fit, or a local fit from it, rises by less than 1 at this offset."""
        point = self._moved(offset)
        level = self._best.fval + 1
        if self._cost(*point) < level:
            return True
        found = local_minimum(self._cost, point, self._held)
        self._latest = found.point
        return found.fval < level

    def _fixed(self, offset: float) -> dict[str, float]:
        point = self._moved(offset)
        parameters = self._cost.parameters
        return {parameters[a].name: point[a] for a in np.flatnonzero(self._held & ~self._discrete)}

    def _moved(self, offset: float) -> Floats:
        """The latest fit's point, with this parameter at an offset from the best fit."""
        axis = self._axis
        point = self._latest.copy()
        point[axis] = np.clip(self._best.point[axis] + offset, *self._cost.model.domain[axis])
        return point

    def _trial_offsets(self, limit_offset: float) -> Floats:
        """Offsets towards the limit. They include every node, where a ridge may part two minima."""
        parameter = self._cost.parameters[self._axis]
        sign = np.sign(limit_offset)
        nodes = sign * (parameter.nodes - self._best.point[self._axis])
        if parameter.period:
            nodes = nodes % parameter.period
        distances = np.unique(
            [*nodes, *(TRIAL_OFFSETS * self._errors.steps[self._axis]), abs(limit_offset)]
        )
        return (
            sign
            * distances[(distances > 0) & (distances <= abs(limit_offset)) & np.isfinite(distances)]
        )
