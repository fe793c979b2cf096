"""Checks and factors of covariance matrices, singular ones included.

All work is on correlations, so that bins of very different sizes are treated alike.
"""

import warnings
from collections.abc import Callable

import numpy as np

from fitkit.arrays import Floats, batches, first_index
from fitkit.errors import FitkitError, FitkitWarning

NOISE = 1e-11  # in a correlation, from floating-point arithmetic
PRINTED = 2e-3  # in a correlation, from a table printed to three or four digits
JITTER = 1e-14  # added to a unit diagonal for each bin, so that a singular matrix has a factor


def correlations(matrices: Floats) -> tuple[Floats, Floats]:
    """The correlation matrices and the standard deviations. Bins without variance keep zeros."""
    deviations = np.sqrt(np.maximum(matrices.diagonal(0, -2, -1), 0))
    inverse = 1 / np.where(deviations > 0, deviations, 1)
    return matrices * inverse[..., :, None] * inverse[..., None, :], deviations


def is_positive(matrices: Floats, added: Floats | float) -> bool:
    """Whether every matrix is positive definite once `added` is on its diagonal."""
    raised = matrices.copy()
    np.einsum("...ii->...i", raised)[...] += added
    try:
        np.linalg.cholesky(raised)
    except np.linalg.LinAlgError:
        return False
    return True


def upper_factor(matrices: Floats, bins: int | None = None) -> Floats:
    """The triangular L of each V = LᵀL. A trace of extra variance makes it unique if V is singular.

    The trace grows with the size, as rounding does. If the matrices are blocks of a larger one,
    `bins` is the size of that, so that the factor does not depend on how it was split.
    """
    correlation, deviations = correlations(matrices)
    size = matrices.shape[-1]
    trace = (bins or size) * np.eye(size)
    try:
        lower = np.linalg.cholesky(correlation + JITTER * trace)
    except np.linalg.LinAlgError:
        lower = np.linalg.cholesky(_clipped(correlation) + NOISE * trace)
    return lower.swapaxes(-1, -2) * deviations[..., None, :]


def checked(matrices: Floats, what: str, place: Callable[[int], str]) -> Floats:
    """A stack of finite matrices as true covariances. `place(i)` says where the i-th belongs.

    Faults no larger than the rounding of printed digits are mended and reported.
    """
    result = matrices
    worst = 0.0
    for rows in batches(len(matrices), matrices[0].size):
        if _are_covariances(matrices[rows]):
            continue
        if result is matrices:
            result = matrices.copy()
        for i in range(rows.start, rows.stop):
            result[i], change = _mended(matrices[i], what + place(i))
            worst = max(worst, change)
    if worst > NOISE:
        # One digit of the size, so that Python shows a repeated warning once.
        warnings.warn(
            f"{what} is symmetric and positive semi-definite only within rounding. It was mended, "
            f"with no correlation changed by more than {10 ** np.ceil(np.log10(worst)):g}.",
            FitkitWarning,
            stacklevel=2,
        )
    return result


def warn_if_not_fractional(matrix: Floats, what: str) -> None:
    """Warn of errors over 100% in most bins. Real matrices have those only in a few thin bins."""
    variances = np.diagonal(matrix)
    errors = np.sqrt(variances[variances > 0])
    if np.sum(errors > 1) > len(errors) / 2:
        warnings.warn(
            f"{what} gives most bins an error over 100%, with a median of {np.median(errors):.0%}. "
            "If it is in counts squared, give it as `covariance`, or divide each element by the "
            "counts of its two bins. For an error of 5%, the diagonal holds 0.0025.",
            FitkitWarning,
            stacklevel=5,
        )


def _are_covariances(matrices: Floats) -> bool:
    """Whether all are symmetric and positive semi-definite, but for floating-point noise."""
    correlation, deviations = correlations(matrices)
    return (
        np.abs(correlation - correlation.swapaxes(1, 2)).max() <= NOISE
        and not matrices[deviations == 0].any()
        and is_positive(correlation, NOISE)
    )


def _clipped(correlation: Floats) -> Floats:
    """The nearest positive semi-definite matrix: the same, with no eigenvalue below 0."""
    eigenvalues, vectors = np.linalg.eigh(correlation)
    return (vectors * np.maximum(eigenvalues, 0)[..., None, :]) @ vectors.swapaxes(-1, -2)


def _mended(matrix: Floats, what: str) -> tuple[Floats, float]:
    """The nearest covariance and the largest change in a correlation; real faults raise."""
    variances = np.diagonal(matrix)
    if variances.min() < 0:
        i = int(variances.argmin())
        raise FitkitError(
            f"{what} has the negative variance {variances[i]:g} at element [{i}, {i}]. "
            "Check that it is a covariance, with squared errors on its diagonal."
        )
    correlation, deviations = correlations(matrix)
    products = np.outer(deviations, deviations)
    skew = np.abs(matrix - matrix.T) > PRINTED * products
    if skew.any():
        i, j = first_index(skew)
        raise FitkitError(
            f"{what} is not symmetric: element [{i}, {j}] is {matrix[i, j]:g} and [{j}, {i}] is "
            f"{matrix[j, i]:g}. Give the whole covariance, not a triangle or a factor of it."
        )
    # The element and both variances are rounded, so they are allowed more between them.
    excess = np.abs(matrix) > (1 + 5 * PRINTED) * products
    if excess.any():
        i, j = first_index(excess)
        raise FitkitError(
            f"{what} has a negative eigenvalue: element [{i}, {j}] is {matrix[i, j]:g}, more than "
            f"the variances {variances[i]:g} and {variances[j]:g} allow. Check those elements."
        )
    symmetric = (correlation + correlation.T) / 2
    eigenvalues, vectors = np.linalg.eigh(symmetric)
    # Independent roundings of the elements move an eigenvalue by up to 2 √bins times their size.
    if eigenvalues[0] < -2 * PRINTED * np.sqrt(len(matrix)):
        i, j = sorted(np.argsort(np.abs(vectors[:, 0]))[-2:])
        raise FitkitError(
            f"{what} has a negative eigenvalue, {eigenvalues[0]:.3g} as a correlation matrix, "
            f"mostly from element [{i}, {j}] = {matrix[i, j]:g}. Check how it was built or read."
        )
    mended = _clipped(symmetric)
    return mended * products, float(np.abs(mended - correlation).max())
