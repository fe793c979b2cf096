"""Products with V, and an approximate inverse of V + D, that never form either matrix.

To invert a block of n bins takes n³ operations. But most covariances are close to a diagonal plus
a few *factors* r, which `likelihood.profile.factors` finds. With S for `Profile.scale`,

    S (V + D) S ≈ E + Σ q qᵀ,    q = S r

where the diagonal E makes the two diagonals equal. With U for the rows E^(−½) q, Woodbury's
identity inverts that through a small *core*:

    (E + Σ q qᵀ)⁻¹ = E^(−½) [1 − Uᵀ (1 + U Uᵀ)⁻¹ U] E^(−½)

Newton's method needs the inverse only to choose its steps. Its gradient has the whole of V, so the
approximation changes the number of steps and not the result.

U takes the place of `Profile.inverse`, and the core that of `Profile.covariance`.
"""

import math
from typing import Any

from fitkit.kernels.compile import inlined, inner
from fitkit.kernels.products import add_multiple, dot
from fitkit.kernels.simd import (
    LANES,
    Pointer,
    larger,
    load,
    root,
    shifted,
    store,
    total,
    vector,
    zeros,
)
from fitkit.likelihood.profile.kernels.block_matrices import diagonal_index, invert_scaled, multiply
from fitkit.likelihood.profile.kernels.state import CNP, Profile, cnp_variance, set_response

MIN_REMAINDER = 1e-12  # of E, on a unit diagonal; anything less is rounding


@inner
def set_variances(profile: Profile, row: Pointer) -> None:
    """Find the diagonal of V, in place of `set_covariance`."""
    for i in range(profile.size):
        at = diagonal_index(profile.layout, i)
        variance = profile.constant[at]
        if profile.has_fractional:
            variance += row[i] * row[i] * profile.fractional[at]
        for source in range(1, 1 + profile.sources):
            variance += row[source * profile.size + i] ** 2
        if profile.kinds[i] == CNP:
            variance += cnp_variance(profile.measurements[i], row[i])[0]
        profile.variance[i] = variance


@inner
def set_shift(profile: Profile, row: Pointer) -> None:
    """Find V u from the parts of V. That sets `profile.response` too."""
    size = profile.size
    u = profile.dual
    out = profile.shift
    if profile.has_constant:
        multiply(size, profile.layout, profile.constant, u, out)
    else:
        for i in range(0, size, LANES):
            store(out, i, 0.0)
    if profile.has_fractional:
        set_response(profile, row)
        for i in range(0, size, LANES):
            store(out, i, load(out, i) + load(row, i) * load(profile.response, i))
    for source in range(1, 1 + profile.sources):
        shifts = shifted(row, source * size)
        add_multiple(size, dot(size, u, shifts), shifts, out)
    if profile.has_cnp:
        for i in range(size):
            if profile.kinds[i] == CNP:
                out[i] += u[i] * cnp_variance(profile.measurements[i], row[i])[0]


@inner
def invert_core(profile: Profile, row: Pointer) -> None:
    """Find E^(−½), U and the inverse of the core, for the present `profile.scale`."""
    size = profile.size
    rank = profile.rank
    _set_whitened_factors(profile, row)

    core, inverse, scale, _, _ = _core_memory(profile)
    for k in range(0, rank, LANES):
        four_factors = shifted(profile.inverse, k * size)
        for j in range(k + LANES):  # the lower triangle
            products = _four_products(size, four_factors, shifted(profile.inverse, j * size))
            store(core, k * rank + LANES * j, products)
    for k in range(rank):
        scale[k] = 1.0 / math.sqrt(1.0 + core[diagonal_index(profile.core_layout, k)])
    invert_scaled(rank, profile.core_layout, core, scale, inverse, profile.columns)


@inner
def multiply_by_inverse(profile: Profile, x: Pointer, out: Pointer) -> float:
    """out = −(E + Σ q qᵀ)⁻¹ x, which has the sign of `invert_scaled`. Returns x · out."""
    size = profile.size
    _, inverse, scale, along, solved = _core_memory(profile)
    for i in range(0, size, LANES):
        store(out, i, load(x, i) * load(profile.whitening, i))
    for k in range(0, profile.rank, LANES):
        products = _four_products(size, shifted(profile.inverse, k * size), out)
        store(along, k, products * load(scale, k))
    multiply(profile.rank, profile.core_layout, inverse, along, solved)
    for k in range(0, profile.rank, LANES):
        store(solved, k, load(solved, k) * load(scale, k))
        factors = shifted(profile.inverse, k * size)
        a = solved[k]
        b = solved[k + 1]
        c = solved[k + 2]
        d = solved[k + 3]
        for i in range(0, size, LANES):
            sums = load(out, i) + a * load(factors, i) + b * load(factors, size + i)
            store(out, i, sums + c * load(factors, 2 * size + i) + d * load(factors, 3 * size + i))
    for i in range(0, size, LANES):
        store(out, i, 0.0 - load(out, i) * load(profile.whitening, i))
    return dot(size, x, out)


@inlined
def _set_whitened_factors(profile: Profile, row: Pointer) -> None:
    """Set `profile.whitening` to E^(−½), and `profile.inverse` to U."""
    size = profile.size
    whitening = profile.whitening
    for i in range(0, size, LANES):
        store(whitening, i, 1.0)
    for k in range(profile.rank):
        factor = shifted(profile.factors, k * size)
        if k < profile.sources:
            factor = shifted(row, (1 + k) * size)
        for i in range(0, size, LANES):
            q = load(factor, i) * load(profile.scale, i)
            if k >= profile.first_fractional:
                q = q * load(row, i)
            store(profile.inverse, k * size + i, q)
            store(whitening, i, load(whitening, i) - q * q)
    for i in range(0, size, LANES):
        store(whitening, i, 1.0 / root(larger(load(whitening, i), MIN_REMAINDER)))
    for k in range(profile.rank):
        factor = shifted(profile.inverse, k * size)
        for i in range(0, size, LANES):
            store(factor, i, load(factor, i) * load(whitening, i))


@inlined
def _core_memory(profile: Profile) -> tuple[Pointer, Pointer, Pointer, Pointer, Pointer]:
    """U Uᵀ, minus the scaled inverse of the core, its scale, and two vectors to work in."""
    rank = profile.rank
    inverse = shifted(profile.covariance, rank * rank)
    scale = shifted(inverse, rank * rank)
    return profile.covariance, inverse, scale, shifted(scale, rank), shifted(scale, 2 * rank)


@inlined
def _four_products(size: int, rows: Pointer, x: Pointer) -> Any:
    """The products of x with four rows that lie end to end, as a vector."""
    a = b = c = d = zeros()
    for i in range(0, size, LANES):
        each = load(x, i)
        a += load(rows, i) * each
        b += load(rows, size + i) * each
        c += load(rows, 2 * size + i) * each
        d += load(rows, 3 * size + i) * each
    return vector(total(a), total(b), total(c), total(d))
