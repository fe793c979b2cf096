"""Two ways to the u that maximises the dual, which `profile` states.

Half the dual has the gradient μ − V u − m, where m = n / (1 − u) in a Poisson bin and m = n in a
Gaussian one. Its Hessian is −(V + D), where the diagonal D is m² / n in a Poisson bin and else 0.
Both solvers leave u, V u, m and the scaled inverse of V + D in the `Profile`.
"""

import math

from fitkit.kernels.compile import inlined, inner
from fitkit.kernels.constants import ZERO_COUNT
from fitkit.kernels.products import add_multiple
from fitkit.kernels.simd import LANES, Pointer, larger, load, root, store
from fitkit.likelihood.profile.kernels.block_matrices import diagonal_index, invert_scaled, multiply
from fitkit.likelihood.profile.kernels.low_rank import invert_core, multiply_by_inverse, set_shift
from fitkit.likelihood.profile.kernels.state import IS_LOW_RANK, IS_WARM, Profile

MAX_NEWTON_STEPS = 30
MAX_LOW_RANK_INVERSES = 6  # in one solve, before whole matrices take over
SLOW = 0.1  # a decrement over this share of the last one calls for a fresh inverse
ROUNDED_DECREMENT = 1e-7  # one below this that a fresh inverse hardly lowers is rounding
MIN_RATIO = 0.2  # by which one step may scale m, so that it stays positive
NEGLIGIBLE = 1e-10  # as a count or as its variance

MAX_INTERIOR_STEPS = 200
BARRIER_SHARE = 0.05  # of the duality gap, that each step aims to leave
MIN_BARRIER = 1e-11
GAP_TOLERANCE = 1e-10
DECREMENT_TOLERANCE = 1e-9
TO_BOUNDARY = 0.95  # the share of the way to a bound that one step may go


@inner
def newton(profile: Profile, row: Pointer, mean: Pointer, tolerance: float) -> float:
    """Solve m = μ − V (1 − n/m) by Newton's method, with u held at 1 in empty bins.

    Returns how far the dual at the final u is below its maximum. That is the Newton decrement
    gᵀ (V + D)⁻¹ g, for the gradient g. NaN means that it has failed.

    A step in m is exact without systematics, and a step in u nearly so where they dominate. Each
    bin's step lies between the two, by the share of its variance that is V's. So an old inverse
    serves well, and most toys need only one inversion for their whole fit.
    """
    needs_inverse = profile.scalars[IS_WARM] == 0.0
    if needs_inverse:
        _start_cold(profile, mean)
    profile.scalars[IS_WARM] = 0.0  # until it has succeeded
    previous = math.inf
    inverses = 0
    for _ in range(MAX_NEWTON_STEPS):
        _set_dual_and_scale(profile)
        inverses += needs_inverse
        if profile.scalars[IS_LOW_RANK]:
            if inverses > MAX_LOW_RANK_INVERSES:
                break
            if needs_inverse:
                invert_core(profile, row)
            set_shift(profile, row)
        else:
            if needs_inverse:
                _invert(profile)
            multiply(profile.size, profile.layout, profile.covariance, profile.dual, profile.shift)
        for i in range(0, profile.size, LANES):
            m = load(profile.fitted, i) - load(profile.gaussian, i)  # 0 in Gaussian bins
            target = m + load(profile.measurements, i)
            gradient = load(mean, i) - target - load(profile.shift, i)
            store(profile.x, i, gradient * load(profile.scale, i))
        decrement = -apply_inverse(profile, profile.x, profile.z)
        # Large counts round above the tightest tolerance.
        at_rounding = needs_inverse and SLOW * previous < decrement < ROUNDED_DECREMENT
        if abs(decrement) < tolerance or at_rounding:
            remainder = _with_floors(profile, mean, decrement)
            profile.scalars[IS_WARM] = not math.isnan(remainder)
            return remainder
        for i in range(0, profile.size, LANES):
            fitted = load(profile.fitted, i)
            scale = load(profile.scale, i)
            step = scale * load(profile.z, i)  # −du, and dm = du m²/n
            fall = fitted * load(profile.reciprocal, i) * step  # −dm / m
            share = load(profile.variance, i) * scale * scale
            ratio = larger(1.0 - fall / larger(1.0 + share * fall, MIN_RATIO), MIN_RATIO)
            store(profile.fitted, i, fitted * ratio)
            store(profile.dual, i, load(profile.dual, i) - step)
        needs_inverse = decrement > SLOW * previous
        previous = decrement
    return math.nan


@inlined
def apply_inverse(profile: Profile, x: Pointer, out: Pointer) -> float:
    """Set `out` to x times minus the scaled inverse that a solve has left. Returns x · out."""
    if profile.scalars[IS_LOW_RANK]:
        return multiply_by_inverse(profile, x, out)
    return multiply(profile.size, profile.layout, profile.inverse, x, out)


@inlined
def _invert(profile: Profile) -> None:
    """Set `profile.inverse` to minus the inverse of V + D, scaled by `profile.scale`."""
    size = profile.size
    matrix = profile.covariance
    invert_scaled(size, profile.layout, matrix, profile.scale, profile.inverse, profile.columns)


@inlined
def _start_cold(profile: Profile, mean: Pointer) -> None:
    """m = (μ² + V n) / (μ + V): each bin's own weighted mean of the prediction and the count.

    A free normalisation cannot follow one bin's count, so V counts only as it curves a bound.
    """
    for i in range(profile.size):
        profile.x[i] = profile.variance[i]
        at = diagonal_index(profile.layout, i)
        if profile.has_fractional and profile.curvature[at] < profile.fractional[at]:
            profile.x[i] *= profile.curvature[at] / profile.fractional[at]
    for i in range(0, profile.size, LANES):
        mu = larger(load(mean, i), ZERO_COUNT)
        variance = load(profile.x, i)
        guess = (mu * mu + variance * load(profile.counts, i)) / (mu + variance)
        gaussian = load(profile.gaussian, i)
        store(profile.fitted, i, (1.0 - gaussian) * guess + gaussian)
        store(profile.dual, i, 0.0)


@inlined
def _set_dual_and_scale(profile: Profile) -> None:
    """u = 1 − n/m in Poisson bins, and the scale 1 / √(V + D), which is 0 in the empty ones."""
    for i in range(0, profile.size, LANES):
        fitted = load(profile.fitted, i)
        # This is 0 in Gaussian bins, which keep their u.
        from_counts = 1.0 - load(profile.counts, i) / fitted
        store(profile.dual, i, from_counts + load(profile.gaussian, i) * load(profile.dual, i))
        diagonal = load(profile.variance, i) + fitted * fitted * load(profile.reciprocal, i)
        store(profile.scale, i, load(profile.filled, i) / root(diagonal))


@inlined
def _with_floors(profile: Profile, mean: Pointer, decrement: float) -> float:
    """The decrement, or NaN if u = 1 shifts an empty bin below its floor and so is no optimum."""
    for i in range(profile.size):
        shortfall = profile.shifted_floors[i] - (mean[i] - profile.shift[i])
        if profile.filled[i] == 0.0 and shortfall > 0.0:
            if min(shortfall, profile.variance[i]) > NEGLIGIBLE:
                return math.nan
            decrement += 2.0 * shortfall  # what raising the bin to its floor adds
    return decrement


@inner
def interior_point(profile: Profile, mean: Pointer) -> float:
    """A primal-dual interior-point method: slow, but sure where an empty bin reaches its floor.

    In a bin with events it follows (1 − u) m = n. In an empty one, μ − V u lies m above the floor
    or s below it, and the bounds 0 ≤ u ≤ 1 need (1 − u) m = u s = 0. Those two products are held at
    a barrier τ, which falls to 0 with the duality gap. Returns 0, or NaN if it does not converge.
    """
    u = profile.dual
    m = profile.fitted
    s = profile.slack
    empty_bins = 1e-300  # never quite 0, since it divides
    for i in range(profile.size):
        empty = 1.0 - profile.filled[i]
        empty_bins += empty
        u[i] = 0.5 * empty
        m[i] = profile.counts[i] + empty * (1.0 + abs(mean[i]))
        s[i] = empty * m[i]
    for _ in range(MAX_INTERIOR_STEPS):
        gap = 0.0
        for i in range(profile.size):
            gap += (1.0 - profile.filled[i]) * ((1.0 - u[i]) * m[i] + u[i] * s[i])
        barrier = max(BARRIER_SHARE * gap, MIN_BARRIER) / empty_bins
        multiply(profile.size, profile.layout, profile.covariance, u, profile.shift)
        for i in range(profile.size):
            curvature = profile.variance[i]
            slope = mean[i] - profile.measurements[i] - profile.shift[i]
            if profile.gaussian[i] == 0.0:
                curvature += m[i] / (1.0 - u[i])
                slope -= profile.counts[i] / (1.0 - u[i])
            if profile.filled[i] == 0.0:
                curvature += s[i] / u[i]
                slope += barrier / u[i] - barrier / (1.0 - u[i]) - profile.shifted_floors[i]
            profile.scale[i] = 1.0 / math.sqrt(curvature)
            profile.x[i] = slope * profile.scale[i]
        _invert(profile)
        decrement = -multiply(profile.size, profile.layout, profile.inverse, profile.x, profile.z)
        if gap < GAP_TOLERANCE and abs(decrement) < DECREMENT_TOLERANCE:
            return 0.0
        _step_inside(profile, barrier)
    return math.nan


@inlined
def _step_inside(profile: Profile, barrier: float) -> None:
    """Take the scaled Newton step in `profile.z`, as far as the bounds of u, m and s allow."""
    u = profile.dual
    m = profile.fitted
    s = profile.slack
    overshoot = 1.0  # the whole step, over the longest that is allowed
    for i in range(profile.size):
        du = -profile.z[i] * profile.scale[i]
        dm = 0.0
        ds = 0.0
        if profile.gaussian[i] == 0.0:
            product = profile.counts[i] if profile.filled[i] else barrier  # wanted of (1 − u) m
            dm = (product + m[i] * du) / (1.0 - u[i]) - m[i]
            overshoot = max(overshoot, max(du / (1.0 - u[i]), -dm / m[i]) / TO_BOUNDARY)
        if profile.filled[i] == 0.0:
            ds = (barrier - s[i] * du) / u[i] - s[i]
            overshoot = max(overshoot, max(-du / u[i], -ds / s[i]) / TO_BOUNDARY)
        profile.z[i] = du
        profile.x[i] = dm
        profile.shift[i] = ds  # free until the next step finds V u anew
    add_multiple(profile.size, 1.0 / overshoot, profile.z, u)
    add_multiple(profile.size, 1.0 / overshoot, profile.x, m)
    add_multiple(profile.size, 1.0 / overshoot, profile.shift, s)
