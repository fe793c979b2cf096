"""The minimum of the profile that is nearest to a start, by Newton's method in a moving box.

With s for the gradient of f by the row, and J and H as in the descent of a grid,

    ∂f = s·∂row,    ∂²f = s·∂²row + 2 JᵀH⁻¹J − 2 (u ∘ ∂μ)ᵀ F (u ∘ ∂μ)
"""

import math

from fitkit.fitters.table.separated.kernels.slope import value_and_slope
from fitkit.fitters.table.separated.kernels.state import (
    LineArrays,
    LineWork,
    backtrack,
    cell_width,
    curvature_of,
    factors_of,
    set_jet,
    slope_of,
    step_in_box,
)
from fitkit.kernels.compile import ZERO, inner
from fitkit.kernels.products import add_multiple, dot
from fitkit.kernels.simd import LANES, Pointer, load, pointer, shifted, store, zeros
from fitkit.likelihood.profile.kernels.block_matrices import multiply
from fitkit.likelihood.profile.kernels.solvers import apply_inverse
from fitkit.likelihood.profile.kernels.state import Profile
from fitkit.model.kernels.interpolation import MAX_ORDER, Cursor, locate, set_factors

STEP_TOLERANCE = 3e-4  # a descent stops when a step predicts a smaller decrease
MAX_STEPS = 200
# A start is given up if its predicted decrease is small enough to trust, and several times as much
# would not beat the incumbent.
TRUSTED_DECREASE = 0.1
DECREASE_SAFETY = 4.0


@inner
def _set_row(
    rough: Cursor, arrays: LineArrays, factors: Pointer, derivative: int, out: Pointer
) -> None:
    """out = Σ factors[k] × vector k at the cursor, or × its first derivative by t."""
    _, count, width = arrays.vectors.shape
    weights = shifted(rough.factors, MAX_ORDER * derivative)
    for i in range(0, width, LANES):
        store(out, i, zeros())
    for k in range(count):
        first = shifted(pointer(arrays.vectors), (rough.nodes[0] * count + k) * width)
        second = shifted(first, count * width)
        third = shifted(second, count * width)
        fourth = shifted(third, count * width)
        a = factors[k] * weights[0]
        b = factors[k] * weights[1]
        c = factors[k] * weights[2]
        d = factors[k] * weights[3]
        for i in range(0, width, LANES):
            lower = load(out, i) + a * load(first, i) + b * load(second, i)
            store(out, i, lower + c * load(third, i) + d * load(fourth, i))


@inner
def evaluate(
    profile: Profile, smooth: Cursor, rough: Cursor, arrays: LineArrays, work: LineWork
) -> float:
    """f at `work.point`, or NaN. The cursors, the jet, the row and the slope are left there."""
    point = pointer(work.point)
    jet = pointer(work.jet)
    set_jet(smooth, arrays, work, point, jet)
    locate(rough, shifted(point, smooth.axes))
    set_factors(rough)
    _set_row(rough, arrays, factors_of(jet), ZERO, pointer(work.row))
    return value_and_slope(profile, arrays, work)


@inner
def descend(
    profile: Profile,
    smooth: Cursor,
    rough: Cursor,
    arrays: LineArrays,
    work: LineWork,
    incumbent: float,
) -> tuple[float, float]:
    """Descend from `work.point`, and stop early if the `incumbent` cannot be beaten.

    Returns f where it was last evaluated, or NaN, and what the last short step takes off that.
    """
    axes = smooth.axes + 1
    point = pointer(work.point)
    at_origin = math.inf
    decrease = 0.0
    for _ in range(MAX_STEPS):
        value = evaluate(profile, smooth, rough, arrays, work)
        if math.isnan(value):
            break
        if value > at_origin and decrease > 0.01 * STEP_TOLERANCE:
            decrease = backtrack(axes, work, point, decrease, value - at_origin)
            continue
        _differentiate(profile, rough, arrays, work)
        decrease = step_in_box(axes, arrays, work, point)
        if decrease < STEP_TOLERANCE:  # so short a step needs no evaluation
            return value, decrease
        stalled = at_origin - value < 0.01 * STEP_TOLERANCE  # on a floor, or by rounding
        hopeless = value - DECREASE_SAFETY * decrease > incumbent and decrease < TRUSTED_DECREASE
        if stalled or hopeless:
            for a in range(axes):
                point[a] = work.previous[a]
            return value, 0.0
        at_origin = value
    return math.nan, 0.0


@inner
def _differentiate(profile: Profile, rough: Cursor, arrays: LineArrays, work: LineWork) -> None:
    """Set the gradient, the Hessian and the box after `evaluate`."""
    x = len(work.point) - 1  # the rough axis, and the number of amplitudes
    axes = x + 1
    _, count, width = arrays.vectors.shape
    padded = arrays.factors.shape[1]
    jet = pointer(work.jet)
    scale = 1.0 / cell_width(rough, ZERO)
    work.along[:] = 0.0
    for node in range(MAX_ORDER):
        for k in range(count):
            vector = shifted(pointer(arrays.vectors), (rough.nodes[node] * count + k) * width)
            product = dot(width, pointer(work.slope), vector)
            for derivative in range(3):
                work.along[derivative, k] += product * rough.factors[MAX_ORDER * derivative + node]
                product *= scale

    at_x = pointer(work.along)
    by_x = shifted(at_x, padded)
    for a in range(x):
        work.lows[a] = jet[a]
        work.highs[a] = jet[LANES + a]
        work.gradient[a] = dot(padded, at_x, slope_of(jet, padded, a))
        work.hessian[x * axes + a] = dot(padded, by_x, slope_of(jet, padded, a))
        for b in range(a + 1):
            work.hessian[a * axes + b] = dot(padded, at_x, curvature_of(jet, padded, x, a, b))
    reach = 2 * arrays.stride
    low = rough.edges[max(rough.cell[0] - reach, 0)]
    high = rough.edges[min(rough.cell[0] + 1 + reach, rough.cells[0])]
    work.lows[x] = work.point[x] if arrays.held[x] else low
    work.highs[x] = work.point[x] if arrays.held[x] else high
    work.gradient[x] = dot(padded, by_x, factors_of(jet))
    work.hessian[x * axes + x] = dot(padded, shifted(by_x, padded), factors_of(jet))

    size = profile.size
    solved = pointer(work.jacobian[axes])
    for a in range(axes):
        if arrays.held[a]:
            continue
        factors = factors_of(jet) if a == x else slope_of(jet, padded, a)
        _set_row(rough, arrays, factors, ZERO + (a == x), pointer(work.change))
        column = pointer(work.jacobian[a])
        _set_jacobian(profile, work, scale if a == x else 1.0, pointer(work.pulls[a]), column)
        apply_inverse(profile, column, solved)  # minus H⁻¹ J
        for b in range(a + 1):
            straight = -2.0 * dot(size, solved, pointer(work.jacobian[b]))
            if profile.has_fractional:
                straight -= 2.0 * dot(size, profile.x, pointer(work.pulls[b]))
            work.hessian[a * axes + b] += straight
            if b == x:
                work.stiffness[0] = straight


@inner
def _set_jacobian(
    profile: Profile, work: LineWork, scale: float, pulls: Pointer, out: Pointer
) -> None:
    """How `scale` × `work.change` moves μ − V u, times the scale of the profile's inverse.

    It leaves u ∘ ∂μ in `pulls`, and F times that in `profile.x`.
    """
    size = profile.size
    change = pointer(work.change)
    for i in range(0, size, LANES):
        store(out, i, load(change, i) * load(pointer(work.share), i))
    for k in range(1, 1 + profile.sources):
        along = dot(size, profile.dual, shifted(pointer(work.row), k * size))
        add_multiple(size, -along, shifted(change, k * size), out)
    if profile.has_varying:
        matrix = shifted(change, profile.vector_count * size)
        multiply(size, profile.layout, matrix, profile.dual, profile.z)
        add_multiple(size, -1.0, profile.z, out)
    for i in range(0, size, LANES):
        store(out, i, load(out, i) * scale)
    if profile.has_fractional:
        for i in range(0, size, LANES):
            store(pulls, i, load(profile.dual, i) * load(change, i) * scale)
        multiply(size, profile.layout, profile.curvature, pulls, profile.x)
        for i in range(0, size, LANES):
            store(out, i, load(out, i) - load(pointer(work.row), i) * load(profile.x, i))
    for i in range(0, size, LANES):
        store(out, i, load(out, i) * load(profile.scale, i))
