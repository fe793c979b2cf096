"""The minimum of the profile within one cell of a table, by a projected Newton method.

The profile is f(t) = max_u g(u, t), where g is the dual function, and a row at t is Σ_k w_k(t) ×
the row of node k. At the optimal u, by the envelope theorem,

    ∂f/∂t_a      = Σ_k ∂_a w_k g_k
    ∂²f/∂t_a∂t_b = Σ_k ∂_a∂_b w_k g_k + 2 J_aᵀ H⁻¹ J_b

g_k is g at node k with u held, J_a = ∂_a (μ − V u), and −2H is the Hessian of g in u. The last term
is the Gauss-Newton term, and is what u gains by following t. The profile's solve has H⁻¹ already,
so a step costs a few matrix-vector products. Where V is not linear in the row, as a fractional
error is not, it is linearised about t. That keeps the gradient exact.
"""

import math
from typing import NamedTuple

import numpy as np

from fitkit.arrays import Floats
from fitkit.fitters.table.kernels.quadratic import minimise_quadratic
from fitkit.kernels.compile import NONE, ZERO, inner, merged
from fitkit.kernels.constants import GAP
from fitkit.kernels.products import add_multiple, dot
from fitkit.kernels.simd import LANES, Pointer, load, pointer, shifted, store, zeros
from fitkit.likelihood.profile.kernels.block_matrices import multiply
from fitkit.likelihood.profile.kernels.profile import solve
from fitkit.likelihood.profile.kernels.solvers import apply_inverse
from fitkit.likelihood.profile.kernels.state import CNP, Profile, cnp_variance, moved_means
from fitkit.model.kernels.interpolation import Cursor, blend, set_weights, to_control_points

SOLVE_TOLERANCE = 1e-6  # on the profile, before its second-order correction
STEP_TOLERANCE = 1e-5  # a descent stops when a step predicts a smaller decrease
MAX_STEPS = 200
MIN_BACKTRACK = 0.1  # the least share of a step that is kept when it has overshot
# A cell is given up if its predicted decrease is small enough to trust, and several times as much
# would not beat the incumbent.
TRUSTED_DECREASE = 0.1
DECREASE_SAFETY = 4.0
FAR_CURVATURE = 0.3  # the share of the Gauss-Newton term that is trusted far from a minimum


class Descent(NamedTuple):
    """A table, and the workspace of a descent on it. Vectors over bins have `Profile.size`."""

    table: Pointer  # (nodes, width)
    width: int
    row: Pointer  # the table's row at the cursor
    shifted_means: Pointer  # (stencil, bins): μ − V u at each node, with u held
    jacobian: Pointer  # (axes, bins): J, times `Profile.scale`
    solved_jacobian: Pointer  # (axes, bins): −H⁻¹ J, in the same scaling
    hull: Pointer  # a vector for each node of the stencil, for `to_control_points`
    node_values: Pointer  # (stencil): g_k, less what is the same at every node
    gradient: Pointer
    origin: Pointer  # the t about which the gradient and the Hessian hold
    best: Pointer  # the t of the lowest value
    hessian: Pointer
    far_hessian: Pointer  # with only `FAR_CURVATURE` of the Gauss-Newton term
    work: Pointer  # for `minimise_quadratic`


def workspace(width: int, size: int, axes: int, stencil: int) -> Floats:
    """Memory for `open_descent`."""
    over_bins = (stencil + 2 * axes) * size
    over_stencil = LANES * stencil + max(stencil, LANES)
    over_axes = 3 * axes + 2 * axes**2 + axes * (axes + 2)
    return np.zeros(width + over_bins + over_stencil + over_axes)


@inner
def open_descent(profile: Profile, cursor: Cursor, table: Floats, memory: Floats) -> Descent:
    """Lay a `Descent` out in the memory from `workspace`."""
    axes = cursor.axes
    row = pointer(memory)
    shifted_means = shifted(row, table.shape[1])
    jacobian = shifted(shifted_means, cursor.size * profile.size)
    solved_jacobian = shifted(jacobian, axes * profile.size)
    hull = shifted(solved_jacobian, axes * profile.size)
    node_values = shifted(hull, LANES * cursor.size)
    gradient = shifted(node_values, max(cursor.size, LANES))
    hessian = shifted(gradient, 3 * axes)
    return Descent(
        table=pointer(table),
        width=table.shape[1],
        row=row,
        shifted_means=shifted_means,
        jacobian=jacobian,
        solved_jacobian=solved_jacobian,
        hull=hull,
        node_values=node_values,
        gradient=gradient,
        origin=shifted(gradient, axes),
        best=shifted(gradient, 2 * axes),
        hessian=hessian,
        far_hessian=shifted(hessian, axes * axes),
        work=shifted(hessian, 2 * axes * axes),
    )


@merged
def evaluate(profile: Profile, cursor: Cursor, descent: Descent) -> float:
    """f at the cursor, or NaN. It leaves the optimal u in `profile.dual`."""
    blend(cursor, descent.table, descent.width, descent.row)
    return solve(profile, descent.row, SOLVE_TOLERANCE)


@merged
def descend(profile: Profile, cursor: Cursor, descent: Descent, incumbent: float) -> float:
    """The least f in the cursor's cell, or NaN. Its place is left in `descent.best`.

    The descent starts at `cursor.t`, and may stop early if it cannot beat the `incumbent`.
    """
    axes = cursor.axes
    lowest = math.inf
    at_origin = math.inf
    decrease = 0.0  # that the quadratic model predicts for the last step
    restarts = 0
    tried_corners = ZERO
    for _ in range(MAX_STEPS):
        value = evaluate(profile, cursor, descent)
        if math.isnan(value):
            return value

        if value > at_origin + STEP_TOLERANCE and decrease > STEP_TOLERANCE:
            # Backtrack to the minimum of the parabola through both values whose slope at the
            # origin is −2 × decrease.
            share = max(decrease / (2.0 * decrease + value - at_origin), MIN_BACKTRACK)
            for a in range(axes):
                cursor.t[a] = descent.origin[a] + share * (cursor.t[a] - descent.origin[a])
            decrease *= share
            continue

        _differentiate(profile, cursor, descent)
        for a in range(axes):
            descent.origin[a] = cursor.t[a]
        decrease = -minimise_quadratic(
            axes, descent.gradient, descent.hessian, descent.origin, cursor.t, descent.work
        )
        converged = decrease < STEP_TOLERANCE
        stalled = at_origin - value < 0.1 * STEP_TOLERANCE  # on a kink, or by rounding
        hopeless = value - DECREASE_SAFETY * decrease > incumbent and decrease < TRUSTED_DECREASE
        at_origin = value
        if converged:  # so short a step needs no evaluation
            value -= decrease
        if value < lowest:
            lowest = value
            for a in range(axes):
                descent.best[a] = cursor.t[a] if converged else descent.origin[a]
        if not (converged or stalled or hopeless):
            continue

        needed = at_origin - min(lowest, incumbent) + GAP
        corner = _restart_corner(cursor, descent, needed, tried_corners)
        if corner < 0 or restarts > axes:
            return lowest
        restarts += 1
        tried_corners |= 1 << corner
        at_origin = math.inf
    return lowest if decrease < 0.1 * GAP else math.nan


@merged
def _hold_dual_at_nodes(profile: Profile, cursor: Cursor, descent: Descent) -> None:
    """Find μ − V u and g_k = 2 u·μ − uᵀ V u + the added term at each node of the stencil."""
    size = profile.size
    u = profile.dual

    # The parts of V that follow μ shift it by μ ∘ share, to first order about the cursor's row.
    share = profile.z
    for i in range(0, size, LANES):
        store(share, i, load(profile.response, i))
    if profile.has_cnp:
        for i in range(size):
            if profile.kinds[i] == CNP:
                share[i] += 0.5 * u[i] * cnp_variance(profile.measurements[i], descent.row[i])[1]

    for k in range(cursor.size):
        row = shifted(descent.table, cursor.nodes[k] * descent.width)
        shifted_mean = shifted(descent.shifted_means, k * size)
        mean = moved_means(profile, row)
        rest = row[profile.determinant_index]
        if profile.has_varying:
            # The tabulated V is linear in the row, so 2 u·(μ − V u) takes its uᵀ V u off once too
            # often. V u waits in `shifted_mean`.
            matrix = shifted(row, profile.vector_count * size)
            rest += multiply(size, profile.layout, matrix, u, shifted_mean)
        for i in range(0, size, LANES):
            moved = load(mean, i) - load(row, i) * load(share, i)
            if profile.has_varying:
                moved = moved - load(shifted_mean, i)
            store(shifted_mean, i, moved)
        for source in range(1, 1 + profile.sources):
            along = dot(size, u, shifted(descent.row, source * size))  # minus its nuisance
            add_multiple(size, -along, shifted(row, source * size), shifted_mean)
        descent.node_values[k] = 2.0 * dot(size, u, shifted_mean) + rest


@inner
def _differentiate(profile: Profile, cursor: Cursor, descent: Descent) -> None:
    """Find the gradient and the Hessian of f after `evaluate`, by the formulas at the top."""
    size = profile.size
    axes = cursor.axes
    _hold_dual_at_nodes(profile, cursor, descent)
    for a in range(axes):
        set_weights(cursor, a, NONE)
        descent.gradient[a] = dot(cursor.size, cursor.weights, descent.node_values)

        column = shifted(descent.jacobian, a * size)
        for i in range(0, size, LANES):
            even = zeros()  # two sums, since each addition waits for the last
            odd = zeros()
            for k in range(0, cursor.size, 2):
                even += cursor.weights[k] * load(descent.shifted_means, k * size + i)
                odd += cursor.weights[k + 1] * load(descent.shifted_means, (k + 1) * size + i)
            store(column, i, (even + odd) * load(profile.scale, i))
        solved = shifted(descent.solved_jacobian, a * size)
        apply_inverse(profile, column, solved)

        for b in range(a + 1):
            gauss_newton = -2.0 * dot(size, solved, shifted(descent.jacobian, b * size))
            with_u_held = 0.0
            if b < a or cursor.order[a] > 2:  # a linear axis has only mixed derivatives
                set_weights(cursor, a, b)
                with_u_held = dot(cursor.size, cursor.weights, descent.node_values)
            near = with_u_held + gauss_newton
            descent.hessian[a * axes + b] = near
            descent.hessian[b * axes + a] = near
            far = with_u_held + FAR_CURVATURE * gauss_newton
            descent.far_hessian[a * axes + b] = far
            descent.far_hessian[b * axes + a] = far


@inner
def _restart_corner(cursor: Cursor, descent: Descent, needed: float, tried: int) -> int:
    """A corner from which the cell may lead to a second minimum, `needed` further down; or −1.

    The cursor moves to where that minimum may be. Bit a of a corner is its t along axis a, and
    `tried` has a bit for each corner to skip.
    """
    # As f ≥ g with u held, there is no such minimum if g stays above that level at every control
    # point of the cell.
    set_weights(cursor, NONE, NONE)
    level = dot(cursor.size, cursor.weights, descent.node_values) - needed
    for k in range(cursor.size):
        store(descent.hull, LANES * k, descent.node_values[k])
    to_control_points(cursor, descent.hull)
    lowest = math.inf
    for k in range(cursor.size):
        lowest = min(lowest, descent.hull[LANES * k])
    if lowest > level:
        return -1

    # Otherwise follow a quadratic model that errs on the low side down from each corner.
    is_multilinear = cursor.size == 1 << cursor.axes
    for corner in range(1 << cursor.axes):
        for a in range(cursor.axes):
            cursor.t[a] = (corner >> a) & 1
        if (tried >> corner) & 1:
            continue
        if is_multilinear and descent.node_values[corner] > level:  # its stencil is its corners
            continue
        change = minimise_quadratic(
            cursor.axes,
            descent.gradient,
            descent.far_hessian,
            descent.origin,
            cursor.t,
            descent.work,
        )
        if -change > needed:
            return corner
    return -1
