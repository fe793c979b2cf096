"""Tensor-product interpolation of rows on a grid, linear or cubic along each axis.

In each cell of an axis the interpolant is a Bézier curve. Its control points are combinations,
given by `basis`, of the nodes in the cell's `stencil`. At a fraction t of the way across, with
s = 1 − t and the control points b, a cubic is

    s³ b₀ + 3 s² t b₁ + 3 s t² b₂ + t³ b₃.

That is linear in the nodes' values, so each node has a factor on each axis, and its weight in the
row is the product of its factors. The Bézier form is used since a curve lies within the convex hull
of its control points, which lets the fitter bound a whole cell at once.
"""

from typing import NamedTuple

import numpy as np

from fitkit.arrays import Floats, Ints
from fitkit.kernels.compile import NONE, entry, inner
from fitkit.kernels.references import reference
from fitkit.kernels.simd import LANES, WIDE_LANES, Pointer, load, load_wide, pointer, shifted, store

MAX_ORDER = 4  # nodes in a stencil
FACTORS_PER_AXIS = 3 * MAX_ORDER  # the nodes' factors, and their first and second derivatives


class GridArrays(NamedTuple):
    """A grid's axes, each padded to the longest."""

    shape: Ints  # (4, axes): cells, stencil size, stride of the corners' flat index, periodic
    edges: Floats  # (axes, cells + 1)
    stencil: Ints  # (axes, cells + 1, 4), as offsets of the nodes' flat index
    basis: Floats  # (axes, cells + 1, control point, stencil node)


class Cursor(NamedTuple):
    """A place on a grid: a cell, the fraction `t` of the way across it, and its stencil's nodes."""

    axes: int
    size: int  # the number of nodes in a stencil
    pitch: int  # between axes in the grid's arrays
    cells: Pointer
    order: Pointer
    strides: Pointer
    periodic: Pointer
    edges: Pointer
    stencil: Pointer
    basis: Pointer
    cell: Pointer
    nodes: Pointer
    t: Pointer
    factors: Pointer  # (axes, derivative, stencil node)
    weights: Pointer  # padded to a whole vector


def workspace(grid: GridArrays) -> tuple[Ints, Floats]:
    """Memory for `open_cursor`."""
    axes = len(grid.edges)
    stencil_size = int(grid.shape[1].prod())
    integers = np.zeros(axes + stencil_size, np.int64)
    reals = np.zeros((1 + FACTORS_PER_AXIS) * axes + stencil_size + 2)
    return integers, reals


@inner
def open_cursor(grid: GridArrays, integers: Ints, reals: Floats) -> Cursor:
    """A cursor whose state lies in the memory from `workspace`."""
    axes = len(grid.edges)
    shape = pointer(grid.shape)
    return Cursor(
        axes,
        len(integers) - axes,  # size
        grid.edges.shape[1],  # pitch
        shape,  # cells
        shifted(shape, axes),  # order
        shifted(shape, 2 * axes),  # strides
        shifted(shape, 3 * axes),  # periodic
        pointer(grid.edges),
        pointer(grid.stencil),
        pointer(grid.basis),
        pointer(integers),  # cell
        shifted(pointer(integers), axes),  # nodes
        pointer(reals),  # t
        shifted(pointer(reals), axes),  # factors
        shifted(pointer(reals), (1 + FACTORS_PER_AXIS) * axes),  # weights
    )


@inner
def _cell_basis(cursor: Cursor, axis: int) -> Pointer:
    """The (control point, stencil node) matrix of the cursor's cell along one axis."""
    return shifted(cursor.basis, MAX_ORDER * MAX_ORDER * (axis * cursor.pitch + cursor.cell[axis]))


@inner
def find_nodes(cursor: Cursor) -> None:
    """List the stencil of `cursor.cell`, the first axis running fastest."""
    nodes = cursor.nodes
    nodes[0] = 0
    listed = 1
    for axis in range(cursor.axes):
        stencil = shifted(cursor.stencil, MAX_ORDER * (axis * cursor.pitch + cursor.cell[axis]))
        # Backwards, so that the list so far is overwritten last.
        for k in range(cursor.order[axis] - 1, -1, -1):
            for i in range(listed):
                nodes[k * listed + i] = nodes[i] + stencil[k]
        listed *= cursor.order[axis]


@inner
def locate(cursor: Cursor, point: Pointer) -> None:
    """Move to a point, which is wrapped and on the grid, by bisection along each axis."""
    for axis in range(cursor.axes):
        edges = shifted(cursor.edges, axis * cursor.pitch)
        low = 0
        high = cursor.cells[axis]
        while high - low > 1:
            middle = (low + high) >> 1
            if edges[middle] <= point[axis]:
                low = middle
            else:
                high = middle
        fraction = (point[axis] - edges[low]) / (edges[low + 1] - edges[low])
        cursor.cell[axis] = low
        cursor.t[axis] = min(max(fraction, 0.0), 1.0)
    find_nodes(cursor)


@inner
def set_factors(cursor: Cursor) -> None:
    """Each axis's factors at `cursor.t`, with their first and second derivatives by t."""
    for axis in range(cursor.axes):
        values = shifted(cursor.factors, FACTORS_PER_AXIS * axis)
        slopes = shifted(values, MAX_ORDER)
        curvatures = shifted(values, 2 * MAX_ORDER)
        t = cursor.t[axis]
        s = 1.0 - t
        if cursor.order[axis] == 2:
            values[0] = s
            values[1] = t
            slopes[0] = -1.0
            slopes[1] = 1.0
            curvatures[0] = 0.0
            curvatures[1] = 0.0
            continue
        # De Casteljau's algorithm, on vectors that hold the four nodes' shares. Its second level
        # gives the slope, and its first the curvature.
        basis = _cell_basis(cursor, axis)
        b0 = load(basis, 0)
        b1 = load(basis, MAX_ORDER)
        b2 = load(basis, 2 * MAX_ORDER)
        b3 = load(basis, 3 * MAX_ORDER)
        b01 = s * b0 + t * b1
        b12 = s * b1 + t * b2
        b23 = s * b2 + t * b3
        left = s * b01 + t * b12
        right = s * b12 + t * b23
        store(values, 0, s * left + t * right)
        store(slopes, 0, 3.0 * (right - left))
        store(curvatures, 0, 6.0 * (b01 + b23 - 2.0 * b12))


@inner
def set_weights(cursor: Cursor, first: int, second: int) -> None:
    """The weight of each stencil node, differentiated along up to two axes (or `NONE`)."""
    weights = cursor.weights
    weights[0] = 1.0
    listed = 1
    for axis in range(cursor.axes):
        derivative = (axis == first) + (axis == second)  # its order along this axis
        factors = shifted(cursor.factors, FACTORS_PER_AXIS * axis + MAX_ORDER * derivative)
        for k in range(cursor.order[axis] - 1, -1, -1):  # as in `find_nodes`
            for i in range(listed):
                weights[k * listed + i] = weights[i] * factors[k]
        listed *= cursor.order[axis]


@inner
def blend(cursor: Cursor, table: Pointer, width: int, out: Pointer) -> None:
    """The row of `table` at the cursor: the weighted sum of its stencil's rows.

    Rows are added in pairs, which halves the passes over `out`. Fetching them from memory takes
    most of the time, so a row without weight, as most are on a node, is never read.
    """
    set_factors(cursor)
    set_weights(cursor, NONE, NONE)
    vector_width = width & -WIDE_LANES  # rounded down to whole vectors
    started = False
    for k in range(0, cursor.size, 2):
        first_weight = cursor.weights[k]
        second_weight = cursor.weights[k + 1]
        if first_weight == 0.0 and second_weight == 0.0:
            continue
        first = shifted(table, cursor.nodes[k] * width)
        second = shifted(table, cursor.nodes[k + 1] * width)
        if first_weight == 0.0:
            first = second
        if second_weight == 0.0:
            second = first
        for i in range(0, vector_width, WIDE_LANES):
            pair = first_weight * load_wide(first, i) + second_weight * load_wide(second, i)
            store(out, i, load_wide(out, i) + pair if started else pair)
        for i in range(vector_width, width):
            so_far = out[i] if started else 0.0
            out[i] = so_far + first_weight * first[i] + second_weight * second[i]
        started = True


@inner
def to_control_points(cursor: Cursor, vectors: Pointer) -> None:
    """Turn vectors on the stencil into Bézier control points, whose hull holds the whole cell.

    Each cubic axis applies its cell's basis, in place, to every line of four nodes along it.
    """
    step = LANES  # between neighbours along the axis
    for axis in range(cursor.axes):
        if cursor.order[axis] == MAX_ORDER:
            basis = _cell_basis(cursor, axis)
            for later_axes in range(LANES * cursor.size // (MAX_ORDER * step)):
                for earlier_axes in range(step // LANES):
                    start = later_axes * MAX_ORDER * step + earlier_axes * LANES
                    v0 = load(vectors, start)
                    v1 = load(vectors, start + step)
                    v2 = load(vectors, start + 2 * step)
                    v3 = load(vectors, start + 3 * step)
                    for k in range(MAX_ORDER):
                        row = shifted(basis, MAX_ORDER * k)
                        control_point = row[0] * v0 + row[1] * v1 + row[2] * v2 + row[3] * v3
                        store(vectors, start + k * step, control_point)
        step *= cursor.order[axis]


@entry
def interpolate(
    grid: GridArrays, integers: Ints, reals: Floats, table: Floats, points: Floats, out: Floats
) -> None:
    """Fill `out` with the row of `table` at each point."""
    cursor = reference(open_cursor(grid, integers, reals))
    for i in range(len(points)):
        locate(cursor, pointer(points[i]))
        blend(cursor, pointer(table), table.shape[1], pointer(out[i]))
