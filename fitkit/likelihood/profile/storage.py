"""Where the kernels keep each bin, and each element of a symmetric block-diagonal matrix."""

from typing import NamedTuple, TypeVar

import numpy as np

from fitkit.arrays import Floats, Ints
from fitkit.kernels.simd import LANES, aligned
from fitkit.likelihood.profile.blocks import BlockMatrix, Blocks

ENVELOPE_SLACK = 0.02  # a dual bound then loses about this share of the squared distance in sigmas
MIN_ENVELOPE_WIDTH = 12  # in bins; narrower blocks are as quick to multiply as any envelope

Counts = TypeVar("Counts", int, Ints)


class Eigenpair(NamedTuple):
    """An eigenvalue of a block-diagonal matrix, and its vector."""

    value: float
    bins: Ints  # of the block in which the vector lies
    vector: Floats


class BlockStorage:
    """The storage of `kernels.block_matrices`, for matrices that are zero outside `blocks`.

    The kernels need the bins of a block next to each other, so they take them in `blocks.order`.

    Attributes
    ----------
    size
        The number of bins, padded to whole vectors.
    entries
        The numbers that a matrix takes up.
    positions
        Where a vector has each bin; see `positions_of`.
    layout
        Four numbers for each panel: its first column, the end of its columns, its offset, and 0.
    places
        For each of `blocks.groups`, where a stored matrix has the elements of those blocks.
    """

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.size = padded(blocks.bins)
        self._positions = np.argsort(blocks.order)
        self.positions = self.positions_of(slice(0, blocks.bins))

        # A panel reaches from the start of its top row's block to the end of its bottom row's.
        stops = np.cumsum(blocks.sizes)
        self._starts = stops - blocks.sizes
        tops = np.arange(0, self.size, LANES)
        bottoms = np.minimum(tops + LANES, blocks.bins) - 1
        first = np.repeat(self._starts, blocks.sizes)[tops] // LANES * LANES
        last = padded(np.repeat(stops, blocks.sizes)[bottoms])
        ends = np.cumsum(LANES * (last - first))
        self.entries = int(ends[-1])
        self.layout = np.column_stack(
            [first, last, ends - LANES * last, np.zeros_like(tops)]
        ).ravel()
        self.places = []
        for bins in blocks.groups:
            positions = self._positions[bins]
            self.places.append(self._place(positions[:, :, None], positions[:, None, :]))

    def positions_of(self, stretch: slice) -> slice | Ints:
        """Where a vector has these bins: as a slice if they stay in order, which makes no copy."""
        positions = self._positions[stretch]
        if (np.diff(positions) == 1).all():
            return slice(int(positions[0]), int(positions[-1]) + 1)
        return positions

    def pack_vectors(self, vectors: np.ndarray, padding: float = 0) -> np.ndarray:
        """Vectors of shape (..., bins) as the kernels take them, of shape (..., size)."""
        packed = np.full((*vectors.shape[:-1], self.size), padding, vectors.dtype)
        packed[..., self.positions] = vectors
        return packed

    def pack(self, matrix: BlockMatrix) -> Floats:
        """One matrix of these blocks, as `entries` numbers."""
        packed = aligned(np.zeros(self.entries))
        for places, stack in zip(self.places, matrix.stacks, strict=True):
            packed[places] = stack
        return packed

    def unpack(self, packed: Floats) -> BlockMatrix:
        """The matrices that are stored along the last axis."""
        return BlockMatrix(self.blocks, [packed.take(places, axis=-1) for places in self.places])

    def elements_within(self, stretch: slice) -> tuple[Ints, Ints]:
        """The stored elements of the matrix of some bins: their places, and flat indices in it."""
        length = stretch.stop - stretch.start
        all_places = []
        all_indices = []
        for bins, places in zip(self.blocks.groups, self.places, strict=True):
            local = bins - stretch.start
            inside = (local >= 0) & (local < length)
            both_inside = inside[:, :, None] & inside[:, None, :]
            all_places.append(places[both_inside])
            all_indices.append((length * local[:, :, None] + local[:, None, :])[both_inside])
        return np.concatenate(all_places), np.concatenate(all_indices)

    def triangle(self) -> tuple[Ints, Ints, Ints]:
        """The elements on and below the diagonal: their rows and columns as stored, and places."""
        triangles = [
            np.add(np.tril_indices(size), start)
            for start, size in zip(self._starts, self.blocks.sizes, strict=True)
        ]
        rows, columns = np.concatenate(triangles, axis=1)
        return rows, columns, self._place(rows, columns)

    def envelope(self, matrix: BlockMatrix) -> Floats:
        """λ, and then the panels of a thin R, with M ≤ RᵀR + λ. It is empty if it saves no work.

        R holds the leading eigenvectors of M, and λ is the largest eigenvalue that is left.
        """
        if self.entries < MIN_ENVELOPE_WIDTH * self.size:
            return np.zeros(0)
        pairs = eigenpairs(matrix)
        rank = padded(max(sum(pair.value > ENVELOPE_SLACK for pair in pairs), 1))
        if 2 * (rank + 2) * self.size > self.entries:
            return np.zeros(0)
        factor = np.zeros((self.size, rank))
        for k, pair in enumerate(pairs[:rank]):
            factor[self._positions[pair.bins], k] = np.sqrt(pair.value) * pair.vector
        panels = factor.reshape(self.size, -1, LANES).swapaxes(0, 1)
        return np.append(pairs[rank].value, panels)

    def _place(self, rows: Ints, columns: Ints) -> Ints:
        lanes = rows % LANES
        return self.layout[rows - lanes + 2] + LANES * columns + lanes


def eigenpairs(matrix: BlockMatrix) -> list[Eigenpair]:
    """Those of a positive semi-definite matrix, the largest first."""
    pairs = []
    for group, stack in matrix:
        for bins, values, vectors in zip(group, *np.linalg.eigh(stack), strict=True):
            for value, vector in zip(values.tolist(), vectors.T, strict=True):
                pairs.append(Eigenpair(max(value, 0.0), bins, vector))
    return sorted(pairs, key=lambda pair: pair.value, reverse=True)


def padded(count: Counts) -> Counts:
    """The count, rounded up to whole vectors."""
    return (count + LANES - 1) // LANES * LANES
