"""The likelihood, profiled over Gaussian systematics through its convex dual:

    min_y −2 ln L = max_u [2 u·μ − uᵀVu + 2 Σ n ln(1 − u) + 2 Σ_{n=0} f (1 − u)]

with u < 1, and 0 ≤ u ≤ 1 where n = 0. A Gaussian bin has −2 u n in place of the last two terms,
and no bound on u. docs/method.md derives it. The dual needs neither a factor nor an inverse of V,
so V may be singular, and may be interpolated.

At the optimum the shifted prediction is m = μ − V u, or else its floor f. As the dual is a maximum
over u, one u gives a lower bound at every other (μ, V), which the global search uses to rule cells
out. Since f follows a small μ, that holds to 2e-5 for each bin on its floor.
"""

import math

from fitkit.arrays import Floats
from fitkit.kernels.compile import ZERO, entry, inlined, inner
from fitkit.kernels.products import dot
from fitkit.kernels.references import reference
from fitkit.kernels.simd import (
    LANES,
    Pointer,
    larger,
    load,
    log,
    pointer,
    shifted,
    store,
    total,
    zeros,
)
from fitkit.likelihood.profile.kernels.block_matrices import panel_product, quadratic_form
from fitkit.likelihood.profile.kernels.low_rank import set_variances
from fitkit.likelihood.profile.kernels.solvers import interior_point, newton
from fitkit.likelihood.profile.kernels.state import (
    CNP,
    DATA_TERM,
    IS_LOW_RANK,
    LikelihoodArrays,
    Profile,
    cnp_variance,
    mend_row,
    moved_means,
    open_profile,
    set_covariance,
    set_dataset,
    set_response,
)

FULL_PRECISION = 1e-15  # as a tolerance on −2 ln L, since MINUIT takes differences of it
TINY = 1e-300  # keeps a logarithm finite


@inner
def solve(profile: Profile, row: Pointer, tolerance: float) -> float:
    """The profiled −2 ln L at a row, or NaN. It leaves the optimum in `profile.dual`.

    That is the dual at the final u, plus the solver's estimate of what is left, plus ln det V.
    """
    mend_row(profile, row)
    mean = moved_means(profile, row)
    remainder = math.nan
    if profile.scalars[IS_LOW_RANK]:
        set_variances(profile, row)
        remainder = newton(profile, row, mean, tolerance)
        if math.isnan(remainder):  # the factors do not suit this dataset
            profile.scalars[IS_LOW_RANK] = 0.0
    if not profile.scalars[IS_LOW_RANK]:
        set_covariance(profile, row)
        remainder = newton(profile, row, mean, tolerance)
        if math.isnan(remainder):
            remainder = interior_point(profile, mean)
        if profile.has_fractional:
            set_response(profile, row)
    profile.scalars[DATA_TERM] = _data_term(profile)
    linear = 2.0 * dot(profile.size, profile.dual, mean)
    quadratic = dot(profile.size, profile.dual, profile.shift)
    dual = profile.scalars[DATA_TERM] + linear - quadratic
    return dual + remainder + row[profile.determinant_index]


@inlined
def _data_term(profile: Profile) -> float:
    """2 Σ n ln(1 − u) over bins with events, 2 Σ f (1 − u) over empty ones, and −2 Σ u n else."""
    sums = zeros()
    for i in range(0, profile.size, LANES):
        u = load(profile.dual, i)
        filled = load(profile.filled, i)
        u_of_events = u * filled * (1.0 - load(profile.gaussian, i))
        ratio = 1.0 - u_of_events  # n / m
        lost = (1.0 - ratio) - u_of_events  # to rounding, which large counts would magnify
        sums += load(profile.counts, i) * log(larger(ratio, TINY)) + load(profile.fitted, i) * lost
        of_empty = load(profile.shifted_floors, i) * (1.0 - filled) * (1.0 - u)
        sums += of_empty - u * load(profile.measurements, i)
    return 2.0 * total(sums)


@inlined
def bound_constant_terms(profile: Profile) -> float:
    """The terms of the dual bound that no row changes: the data's, less uᵀ constant u."""
    quadratic = quadratic_form(profile.size, profile.layout, profile.constant, profile.dual)
    return profile.scalars[DATA_TERM] - quadratic


@inlined
def bound_quadratic_terms(profile: Profile, row: Pointer) -> float:
    """The terms of uᵀVu that are not linear in the row.

    They are (u ∘ μ)ᵀ F (u ∘ μ), Σ (u·c)² over the varying sources, and u² times each CNP variance.
    """
    u = profile.dual
    value = _fractional_form(profile, row) if profile.has_fractional else 0.0
    for source in range(1, 1 + profile.sources):
        along = dot(profile.size, u, shifted(row, source * profile.size))
        value += along * along
    if profile.has_cnp:
        for i in range(profile.size):
            if profile.kinds[i] == CNP:
                value += u[i] * u[i] * cnp_variance(profile.measurements[i], row[i])[0]
    return value


@inlined
def _fractional_form(profile: Profile, row: Pointer) -> float:
    """An upper bound on xᵀ F x, for x = u ∘ μ, that is exact to first order about the last solve.

    With a for x at that solve, and d = x − a, it is (2x − a)ᵀ F a + dᵀ F d. F a is known, and the
    envelope gives dᵀ F d ≤ |R d|² + λ |d|² for far less than a product with F.
    """
    size = profile.size
    d = profile.x
    sums = zeros()
    for i in range(0, size, LANES):
        x = load(profile.dual, i) * load(row, i)
        anchor = load(profile.anchor, i)
        store(d, i, x - anchor)
        sums += (x + x - anchor) * load(profile.response, i)
    if profile.envelope_panels == 0:
        return total(sums) + quadratic_form(size, profile.layout, profile.curvature, d)
    for k in range(profile.envelope_panels):
        along = panel_product(shifted(profile.envelope, 1 + LANES * size * k), ZERO, size, d)
        sums += along * along
    return total(sums) + profile.envelope[0] * dot(size, d, d)


@inlined
def _dual_bound(profile: Profile, row: Pointer, constant: float) -> float:
    """The dual at another row with the last solve's u, which is a lower bound on the profile."""
    linear = 2.0 * dot(profile.size, profile.dual, moved_means(profile, row))
    value = constant + linear + row[profile.determinant_index] - bound_quadratic_terms(profile, row)
    if profile.has_varying:
        matrix = shifted(row, profile.vector_count * profile.size)
        value -= quadratic_form(profile.size, profile.layout, matrix, profile.dual)
    return value


@entry
def profile_rows(
    arrays: LikelihoodArrays,
    work: Floats,
    counts: Floats,
    auxiliary: Floats,
    rows: Floats,
    others: Floats,
    duals: Floats,
    values: Floats,
) -> None:
    """Profile `counts[i]` at `rows[i]`, for each i.

    −2 ln L goes into `values[i, 0]`, u into `duals[i]` in the user's order of bins, and the dual
    bound at `others[i, j]` into `values[i, 1 + j]`. When the datasets run out, the last one serves
    for the other rows, and each solve starts from the one before.
    """
    profile = reference(open_profile(arrays, auxiliary.shape[1] > 0, work))
    width = rows.shape[1]
    bounds = others.shape[1]
    for i in range(len(rows)):
        if i < len(counts):
            set_dataset(profile, counts, auxiliary, i)
        values[i, 0] = solve(profile, shifted(pointer(rows), i * width), FULL_PRECISION)
        constant = bound_constant_terms(profile) if bounds else 0.0
        for j in range(bounds):
            other = shifted(pointer(others), (i * bounds + j) * width)
            values[i, 1 + j] = _dual_bound(profile, other, constant)
        for j in range(duals.shape[1]):
            duals[i, profile.order[j]] = profile.dual[j]
