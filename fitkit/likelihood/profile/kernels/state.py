"""The state of a profiled likelihood inside the kernels, and how a dataset and a row fill it.

`packing` describes a row. Every vector here has its bins in the order of the block storage, and is
padded to a multiple of four with Poisson bins in which n = μ = 1 and V = 0. Those add nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from fitkit.arrays import Floats, Ints
from fitkit.kernels.compile import inlined, inner
from fitkit.kernels.constants import FLOOR, SHIFTED_SHARE, ZERO_COUNT
from fitkit.kernels.forms import cnp_variance
from fitkit.kernels.simd import (
    LANES,
    WIDE_LANES,
    Pointer,
    larger,
    load,
    load_wide,
    pointer,
    shifted,
    smaller,
    spread,
    store,
    twice,
)
from fitkit.likelihood.profile.kernels.block_matrices import (
    FIRST,
    LAST,
    MAX_PIVOTS,
    OFFSET,
    diagonal_index,
    multiply,
)

# The kinds of bin.
POISSON = 0
GAUSSIAN = 1
CNP = 2  # the combined Neyman-Pearson χ², whose variance is added to V

WORK_VECTORS = 19  # that `open_profile` lays out before the pivots' columns

# What `Profile.scalars` holds.
IS_WARM = 0  # 1 if the last solve can start the next
DATA_TERM = 1  # the terms of the dual at the last solve that depend on u and the data alone
IS_LOW_RANK = 2  # 1 while `low_rank` stands in for the whole matrices of this dataset


class LikelihoodArrays(NamedTuple):
    """All that the kernels need besides rows and data. Matrices are in block storage."""

    layout: Ints
    order: Ints  # for each stored bin, its column in a dataset
    kinds: Ints
    floors: Floats  # of μ, where interpolation has undone the flooring of the rows
    constant: Floats
    fractional: Floats  # F; empty if there is none
    curvature: Floats  # F as it curves a dual bound, which free normalisations hardly do
    envelope: Floats  # λ, then panels of R, with `curvature` ≤ RᵀR + λ; empty unless far smaller
    factors: Floats  # this and the next two are the fields of `factors.Factors`
    first_fractional: int
    core_layout: Ints
    sources: int  # that vary
    has_varying: bool  # whether a matrix does
    has_constant: bool


class Profile(NamedTuple):
    """The fixed parts of a likelihood, one dataset, and the workspace of its profile.

    The masks are 0.0 or 1.0, so that one vector instruction serves bins of different kinds.
    """

    # The sizes, and what the model has.
    size: int  # of a vector
    entries: int  # of a matrix
    sources: int  # that vary
    vector_count: int  # at the start of a row
    determinant_index: int  # where a row has ln det V
    envelope_panels: int
    rank: int  # the number of factors
    first_fractional: int
    has_varying: bool
    has_constant: bool
    has_fractional: bool
    has_cnp: bool
    has_auxiliary: bool

    # From `LikelihoodArrays`.
    layout: Pointer
    order: Pointer
    kinds: Pointer
    floors: Pointer
    constant: Pointer
    fractional: Pointer
    curvature: Pointer
    envelope: Pointer
    factors: Pointer
    core_layout: Pointer

    # The dataset.
    auxiliary: Pointer  # the terms that `auxiliary.py` describes
    measurements: Pointer  # n in Gaussian bins, else 0
    counts: Pointer  # n in Poisson bins, else 1
    filled: Pointer  # a mask: 0 in Poisson bins with n = 0
    gaussian: Pointer  # a mask: 0 in Poisson bins
    reciprocal: Pointer  # 1/n in Poisson bins, or 1 if n = 0; else 0

    # The model at the row.
    covariance: Pointer  # V
    variance: Pointer  # its diagonal
    mean: Pointer  # μ, moved by the auxiliary measurements
    shifted_floors: Pointer  # the floors f of μ − V u

    # The last solve.
    dual: Pointer  # u
    shift: Pointer  # V u
    fitted: Pointer  # m in Poisson bins with n > 0; 1 in Gaussian ones
    slack: Pointer  # in empty bins, how far μ − V u lies below its floor
    scale: Pointer  # 1 / √(diagonal of the dual's Hessian); 0 where u is on a bound
    inverse: Pointer  # minus the inverse of that Hessian, scaled to a unit diagonal
    whitening: Pointer  # for `low_rank`
    anchor: Pointer  # u ∘ μ
    response: Pointer  # F (u ∘ μ)
    scalars: Pointer

    # Scratch space, which any kernel may overwrite.
    x: Pointer
    z: Pointer
    columns: Pointer  # for `invert_scaled`


def workspace(arrays: LikelihoodArrays) -> Floats:
    """Memory for `open_profile`: two matrices, the auxiliary terms, and the other vectors."""
    max_terms = 3 + arrays.sources
    vectors = max_terms + WORK_VECTORS + MAX_PIVOTS
    return np.zeros(2 * len(arrays.constant) + vectors * len(arrays.layout))


@inner
def open_profile(arrays: LikelihoodArrays, has_auxiliary: bool, work: Floats) -> Profile:
    """Lay a `Profile` out in `work`. Plain pointers spare Numba's counting of references."""
    size = len(arrays.layout)
    entries = len(arrays.constant)
    kinds = pointer(arrays.kinds)
    has_cnp = False
    for i in range(size):
        has_cnp |= kinds[i] == CNP
    vector_count = 1 + arrays.sources
    matrix_entries = 0
    if arrays.has_varying:
        vector_count += 1
        matrix_entries = entries
    auxiliary = shifted(pointer(work), 2 * entries)
    vectors = shifted(auxiliary, (1 + vector_count) * size)
    return Profile(
        size=size,
        entries=entries,
        sources=arrays.sources,
        vector_count=vector_count,
        determinant_index=vector_count * size + matrix_entries,
        envelope_panels=len(arrays.envelope) // (LANES * size),
        rank=len(arrays.factors),
        first_fractional=arrays.first_fractional,
        has_varying=arrays.has_varying,
        has_constant=arrays.has_constant,
        has_fractional=len(arrays.fractional) > 0,
        has_cnp=has_cnp,
        has_auxiliary=has_auxiliary,
        layout=pointer(arrays.layout),
        order=pointer(arrays.order),
        kinds=kinds,
        floors=pointer(arrays.floors),
        constant=pointer(arrays.constant),
        fractional=pointer(arrays.fractional),
        curvature=pointer(arrays.curvature),
        envelope=pointer(arrays.envelope),
        factors=pointer(arrays.factors),
        core_layout=pointer(arrays.core_layout),
        covariance=pointer(work),
        inverse=shifted(pointer(work), entries),
        auxiliary=auxiliary,
        measurements=vectors,
        counts=shifted(vectors, size),
        filled=shifted(vectors, 2 * size),
        gaussian=shifted(vectors, 3 * size),
        reciprocal=shifted(vectors, 4 * size),
        shifted_floors=shifted(vectors, 5 * size),
        variance=shifted(vectors, 6 * size),
        fitted=shifted(vectors, 7 * size),
        dual=shifted(vectors, 8 * size),
        shift=shifted(vectors, 9 * size),
        scale=shifted(vectors, 10 * size),
        mean=shifted(vectors, 11 * size),
        anchor=shifted(vectors, 12 * size),
        response=shifted(vectors, 13 * size),
        slack=shifted(vectors, 14 * size),
        x=shifted(vectors, 15 * size),
        z=shifted(vectors, 16 * size),
        scalars=shifted(vectors, 17 * size),
        whitening=shifted(vectors, 18 * size),
        columns=shifted(vectors, WORK_VECTORS * size),
    )


@inner
def set_dataset(profile: Profile, counts: Floats, auxiliary: Floats, index: int) -> None:
    """Take up one row of `counts`, whose bins are in the user's order, and one of `auxiliary`."""
    bins = counts.shape[1]
    values = shifted(pointer(counts), index * bins)
    for i in range(profile.size):
        n = values[profile.order[i]] if i < bins else 1.0
        if profile.kinds[i] == POISSON:
            seen = n > ZERO_COUNT
            profile.measurements[i] = 0.0
            profile.counts[i] = n if seen else 0.0
            profile.gaussian[i] = 0.0
            profile.filled[i] = 1.0 if seen else 0.0
            profile.reciprocal[i] = 1.0 / n if seen else 1.0
        else:
            profile.measurements[i] = n
            profile.counts[i] = 1.0
            profile.gaussian[i] = 1.0
            profile.filled[i] = 1.0
            profile.reciprocal[i] = 0.0
    terms = shifted(pointer(auxiliary), index * auxiliary.shape[1])
    for i in range(auxiliary.shape[1]):
        profile.auxiliary[i] = terms[i]
    profile.scalars[IS_WARM] = 0.0
    profile.scalars[IS_LOW_RANK] = profile.rank > 0


@inlined
def moved_means(profile: Profile, row: Pointer) -> Pointer:
    """t₀ + Σₖ tₖ ∘ vₖ: the row's means with the nuisances at their auxiliary measurements.

    The t are the dataset's auxiliary terms, and the v are the row's vectors. Without terms it is μ.
    """
    if not profile.has_auxiliary:
        return row
    for i in range(0, profile.size, LANES):
        mean = load(profile.auxiliary, i)
        for k in range(profile.vector_count):
            term = load(profile.auxiliary, (1 + k) * profile.size + i)
            mean += term * load(row, k * profile.size + i)
        store(profile.mean, i, mean)
    return profile.mean


@inlined
def mend_row(profile: Profile, row: Pointer) -> None:
    """Floor the μ of an interpolated row, and make its standard deviations those of its matrix."""
    size = profile.size
    for i in range(0, size, LANES):
        mean = larger(load(row, i), load(profile.floors, i))
        store(row, i, mean)
        store(profile.shifted_floors, i, smaller(SHIFTED_SHARE * mean, FLOOR))
    if profile.has_auxiliary and profile.has_varying:
        varying = shifted(row, profile.vector_count * size)
        deviations = shifted(varying, -size)
        for i in range(size):
            deviations[i] = math.sqrt(max(varying[diagonal_index(profile.layout, i)], 0.0))


@inlined
def set_response(profile: Profile, row: Pointer) -> None:
    """Find u ∘ μ, and its product with the fractional covariance."""
    for i in range(0, profile.size, LANES):
        store(profile.anchor, i, load(profile.dual, i) * load(row, i))
    multiply(profile.size, profile.layout, profile.fractional, profile.anchor, profile.response)


@inner
def set_covariance(profile: Profile, row: Pointer) -> None:
    """Add up V = constant + varying + F ∘ μμᵀ + Σ c cᵀ + CNP variances."""
    size = profile.size
    layout = profile.layout
    out = profile.covariance
    varying = shifted(row, profile.vector_count * size)
    for i in range(0, profile.entries, WIDE_LANES):
        constant = load_wide(profile.constant, i)
        store(out, i, constant + load_wide(varying, i) if profile.has_varying else constant)

    if profile.has_fractional:
        for i in range(0, size, LANES):
            means = twice(load(row, i))
            for j in range(layout[i + FIRST], layout[i + LAST], 2):
                at = layout[i + OFFSET] + LANES * j
                added = means * spread(row, j) * load_wide(profile.fractional, at)
                store(out, at, load_wide(out, at) + added)
    for source in range(1, 1 + profile.sources):
        shifts = shifted(row, source * size)
        for i in range(0, size, LANES):
            in_panel = twice(load(shifts, i))
            for j in range(layout[i + FIRST], layout[i + LAST], 2):
                at = layout[i + OFFSET] + LANES * j
                store(out, at, load_wide(out, at) + in_panel * spread(shifts, j))

    for i in range(size):
        at = diagonal_index(layout, i)
        if profile.kinds[i] == CNP:
            out[at] += cnp_variance(profile.measurements[i], row[i])[0]
        profile.variance[i] = max(out[at], 0.0)
