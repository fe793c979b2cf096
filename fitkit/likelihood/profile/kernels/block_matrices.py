"""Products and inverses of symmetric block-diagonal matrices, in block storage.

A matrix is stored as *panels* of four rows, as BLAS libraries pack theirs. The four elements of a
panel's column lie side by side, so a wide vector holds two columns. A panel holds only the columns
of the blocks that its rows are in, rounded out to multiples of four.

`layout` describes the panel of rows i to i + 3 by three numbers: `layout[i + FIRST]` is its first
column, `layout[i + LAST]` the end of its columns, and element (i + lane, j) lies at
`layout[i + OFFSET] + 4 j + lane`. Sizes are multiples of four.
"""

import math
from typing import Any

from fitkit.kernels.compile import ZERO, inlined, inner
from fitkit.kernels.simd import (
    LANES,
    Pointer,
    add_halves,
    load,
    load_wide,
    shifted,
    spread,
    store,
    total,
    twice,
    vector,
    zeros,
)

FIRST = 0
LAST = 1
OFFSET = 2

MAX_PIVOTS = 16  # in one pass of an inversion
CACHED_BINS = 200  # a larger block does not stay in the cache between passes
MIN_PIVOT = 1e-14  # on a unit diagonal; anything less is rounding


@inlined
def panel_product(panel: Pointer, first: int, last: int, x: Pointer) -> Any:
    """Σ M[i, j] x[j] over the columns j from `first` to `last`, for the four rows i of a panel."""
    # Two pairs of sums take turns, since each addition to a sum has to wait for the last.
    a = b = c = d = twice(zeros())
    for j in range(first, last, LANES):
        a += load_wide(panel, LANES * j) * spread(x, j)
        b += load_wide(panel, LANES * (j + 2)) * spread(x, j + 2)
        a, b, c, d = c, d, a, b
    return add_halves((a + b) + (c + d))


@inner
def multiply(size: int, layout: Pointer, matrix: Pointer, x: Pointer, out: Pointer) -> float:
    """out = M x. Returns xᵀ M x, which most callers want too."""
    form = zeros()
    for i in range(0, size, LANES):
        panel = shifted(matrix, layout[i + OFFSET])
        product = panel_product(panel, layout[i + FIRST], layout[i + LAST], x)
        store(out, i, product)
        form += product * load(x, i)
    return total(form)


@inner
def quadratic_form(size: int, layout: Pointer, matrix: Pointer, x: Pointer) -> float:
    """xᵀ M x, with the elements below the diagonal counted twice so that half of M is read."""
    form = zeros()
    for i in range(0, size, LANES):
        panel = shifted(matrix, layout[i + OFFSET])
        below = panel_product(panel, layout[i + FIRST], i, x)
        form += (below + below + panel_product(panel, i, i + LANES, x)) * load(x, i)
    return total(form)


@inlined
def diagonal_index(layout: Pointer, i: int) -> int:
    """Where element (i, i) lies."""
    lane = i & (LANES - 1)
    return layout[i - lane + OFFSET] + LANES * i + lane


@inner
def invert_scaled(
    size: int, layout: Pointer, matrix: Pointer, scale: Pointer, out: Pointer, columns: Pointer
) -> float:
    """out = −A⁻¹, where A is M ∘ ssᵀ with its diagonal set to 1, and s is `scale`. Gives ln det A.

    With s = 1 / √(diag M + D), A is M + D scaled to a unit diagonal.

    This is the symmetric sweep operator, a form of Gauss-Jordan elimination. Sweeping the pivot k
    subtracts A[:, k] A[k, :] / A[k, k] from the other elements, divides row and column k by
    A[k, k], and sets A[k, k] to −1 / A[k, k]. After all the pivots, A has become −A⁻¹. Unlike a
    Cholesky factor, that has no chains of dependent steps, and leaves each solve as one product.

    Only the lower triangle is kept up to date until the end. `columns` has room for `MAX_PIVOTS`
    vectors.
    """
    for i in range(0, size, LANES):
        row_scales = twice(load(scale, i))
        for j in range(layout[i + FIRST], i + LANES, 2):
            at = layout[i + OFFSET] + LANES * j
            store(out, at, load_wide(matrix, at) * row_scales * spread(scale, j))
    for i in range(size):
        out[diagonal_index(layout, i)] = 1.0

    log_determinant = 0.0
    start = ZERO
    while start < size:
        first = layout[start + FIRST]
        last = layout[start + LAST]
        # Several pivots go in one pass over the block, and more of them if it is large.
        final = start + MAX_PIVOTS - LANES  # the panel of the last pivots of such a long pass
        has_room = final < last and layout[final + FIRST] == first and layout[final + LAST] == last
        pivots = MAX_PIVOTS if last - first > CACHED_BINS and has_room else LANES
        log_determinant += math.log(_pivot_columns(size, layout, out, start, pivots, columns))
        _subtract_columns(size, layout, out, start, pivots, columns)
        for k in range(start, start + pivots):
            out[diagonal_index(layout, k)] -= 2.0  # the subtraction left 2 − 1 / A[k, k] there
        start += pivots

    for i in range(0, size, LANES):
        for j in range(i + LANES, layout[i + LAST]):
            store(out, layout[i + OFFSET] + LANES * j, _from_lower(layout, out, i, j))
    return log_determinant


@inlined
def _pivot_columns(
    size: int, layout: Pointer, matrix: Pointer, start: int, pivots: int, columns: Pointer
) -> float:
    """For each pivot k from `start` on, the vector c for which its sweep is A −= c cᵀ.

    c is column k, as the earlier pivots of this pass leave it, over √A[k, k]. Its element k is
    lowered by 1 first, so that the same subtraction also divides row and column k by A[k, k].
    Returns the product of the pivots.
    """
    product = 1.0
    first = layout[start + FIRST]
    last = layout[start + LAST]
    for index in range(pivots):
        k = start + index
        column = shifted(columns, index * size)
        for i in range(first, last, LANES):
            elements = _from_lower(layout, matrix, i, k)
            for earlier in range(index):
                other = shifted(columns, earlier * size)
                elements = elements - load(other, i) * other[k]
            store(column, i, elements)
        pivot = max(column[k], MIN_PIVOT)
        product *= pivot
        column[k] = pivot - 1.0
        factor = 1.0 / math.sqrt(pivot)
        for i in range(first, last, LANES):
            store(column, i, load(column, i) * factor)
    return product


@inlined
def _subtract_columns(
    size: int, layout: Pointer, matrix: Pointer, start: int, pivots: int, columns: Pointer
) -> None:
    """A −= Σ c cᵀ in the lower triangle, with four columns c for each load and store of A."""
    first = layout[start + FIRST]
    for i in range(first, layout[start + LAST], LANES):
        panel = shifted(matrix, layout[i + OFFSET])
        for index in range(0, pivots, LANES):
            a = shifted(columns, index * size)
            b = shifted(a, size)
            c = shifted(a, 2 * size)
            d = shifted(a, 3 * size)
            ai = twice(load(a, i))
            bi = twice(load(b, i))
            ci = twice(load(c, i))
            di = twice(load(d, i))
            for j in range(max(first, layout[i + FIRST]), i + LANES, 2):
                updated = load_wide(panel, LANES * j) - ai * spread(a, j) - bi * spread(b, j)
                store(panel, LANES * j, updated - ci * spread(c, j) - di * spread(d, j))


@inlined
def _from_lower(layout: Pointer, matrix: Pointer, i: int, j: int) -> Any:
    """Rows i to i + 3 of column j, read from the panels on and below the diagonal."""
    if j < i + LANES:
        return load(matrix, layout[i + OFFSET] + LANES * j)
    lane = j & (LANES - 1)
    row = shifted(matrix, layout[j - lane + OFFSET] + LANES * i + lane)
    return vector(row[0], row[LANES], row[2 * LANES], row[3 * LANES])
