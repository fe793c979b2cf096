"""A covariance as nearly a diagonal plus a few factors, for `kernels.low_rank`.

This is principal factor analysis. Each part of V gets its own factors, since those of a fractional
covariance follow μ and those of a constant one do not.
"""

from typing import NamedTuple

import numpy as np

from fitkit.arrays import Floats, Ints
from fitkit.kernels.simd import aligned
from fitkit.likelihood.profile.blocks import BlockMatrix, Blocks
from fitkit.likelihood.profile.covariance import Covariance
from fitkit.likelihood.profile.storage import BlockStorage, eigenpairs, padded

MIN_WIDTH = 64  # in bins; narrower blocks are as quick to invert whole
MAX_RANK_SHARE = 0.4  # of the blocks' width. At up to a half, the kernels' memory holds the factors
# A factor is left out if it adds under this share to the bins' own variances. That is about the
# share of its error that one Newton step then leaves.
NEGLIGIBLE = 0.05


class Factors(NamedTuple):
    """The factors as the kernels take them. There are none if the whole inverse is as quick.

    Attributes
    ----------
    rows : array of shape (rank, stored bins)
        A blank for each varying source, the constant factors, and then the fractional ones.
    first_fractional
        The index of the first row that is to be multiplied by μ.
    core_layout
        The block storage of a full matrix of that rank.
    """

    rows: Floats
    first_fractional: int
    core_layout: Ints


NO_FACTORS = Factors(np.zeros((0, 0)), 0, np.zeros(0, np.int64))


def has_wide_blocks(storage: BlockStorage) -> bool:
    """Whether factors may be quicker than whole inverses."""
    return storage.entries >= MIN_WIDTH * storage.size


def find_factors(
    storage: BlockStorage,
    constant: Covariance,
    fractional: Covariance,
    *,
    sources: int,
    means: Floats,
    noise: Floats,
) -> Factors:
    """The factors that matter where the prediction is `means`.

    `sources` counts the varying sources, and `noise` is each bin's statistical variance.
    """
    total = fractional.matrix.scaled(means)
    total += constant.matrix
    try:
        own = _own_variances(total, noise)
        absolute = _leading_factors(constant.matrix, own)
        relative = _leading_factors(fractional.matrix, own / np.maximum(means**2, 1e-100))
    except np.linalg.LinAlgError:  # the kernels' own inverse copes with a singular matrix
        return NO_FACTORS
    first_fractional = sources + len(absolute)
    rank = padded(max(first_fractional + len(relative), 1))
    if rank * storage.size > MAX_RANK_SHARE * storage.entries:
        return NO_FACTORS
    rows = np.zeros((rank, len(means)))
    rows[sources:][: len(absolute) + len(relative)] = np.concatenate([absolute, relative])
    core = BlockStorage(Blocks(np.zeros(rank, np.int64)))
    return Factors(aligned(storage.pack_vectors(rows)), first_fractional, core.layout)


def _own_variances(matrix: BlockMatrix, noise: Floats) -> Floats:
    """The variance that M + diag(noise) leaves to each bin once all the others are known."""
    variances = np.empty(len(noise))
    for bins, stack in matrix:
        factor = np.linalg.cholesky(stack + noise[bins][..., None] * np.eye(bins.shape[1]))
        variances[bins] = 1 / (np.linalg.inv(factor) ** 2).sum(axis=-2)
    return variances


def _leading_factors(matrix: BlockMatrix, own: Floats) -> Floats:
    """Rows r with M ≈ a diagonal + Σ r rᵀ, to a `NEGLIGIBLE` share of the variances `own`."""
    bins = len(own)
    if not matrix.diagonal().any():
        return np.zeros((0, bins))
    whitened = matrix.scaled(own**-0.5)
    diagonal = _own_variances(whitened, np.full(bins, NEGLIGIBLE)) - NEGLIGIBLE
    for members, stack in whitened:
        stack -= diagonal[members][..., None] * np.eye(members.shape[1])
    pairs = [pair for pair in eigenpairs(whitened) if pair.value > NEGLIGIBLE]
    factors = np.zeros((len(pairs), bins))
    for factor, pair in zip(factors, pairs, strict=True):
        factor[pair.bins] = np.sqrt(pair.value * own[pair.bins]) * pair.vector
    # In a bin that is negligible here, the factors are mostly rounding. Elsewhere it may matter.
    explained = (factors**2).sum(axis=0)
    too_large = explained > matrix.diagonal()
    factors[:, too_large] *= np.sqrt(matrix.diagonal()[too_large] / explained[too_large])
    return factors
