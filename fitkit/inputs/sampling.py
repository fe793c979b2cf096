"""Pseudo-data from a prediction and its covariance."""

from typing import NamedTuple

import numpy as np

from fitkit.arrays import Floats
from fitkit.inputs.covariance import correlations
from fitkit.inputs.joint import JointModel
from fitkit.kernels.state import FLOOR


class Thrown(NamedTuple):
    counts: Floats
    nuisances: Floats
    centres: Floats


def throw(
    model: JointModel,
    mean: Floats,
    factor: Floats,
    rng: np.random.Generator,
    n_toys: int,
    *,
    nuisances: Floats | None = None,
) -> Thrown:
    """Counts n ~ Poisson(max(μ + Lᵀy, floor)).

    Without `nuisances`, y is thrown from its prior and the constraints stay centred on 0. With
    them, the centres are thrown about y. In a Gaussian bin both come to one thing, since moving a
    centre is the same as moving the data, and it is the data that move.
    """
    noise = rng.standard_normal((n_toys, len(mean)))
    y = noise if nuisances is None else np.tile(nuisances, (n_toys, 1))
    means = y @ factor
    means += mean
    np.maximum(means, FLOOR, out=means)
    measured = np.flatnonzero(~model.counted)
    means[:, measured] = 0
    counts = rng.poisson(means).astype(float)
    if len(measured):
        counts[:, measured] = mean[measured] + noise @ factor[:, measured]
    return Thrown(counts, y, np.zeros(y.shape) if nuisances is None else y - noise)


def centre_terms(model: JointModel, row: Floats, shifts: Floats) -> Floats:
    """The kernels' `centres`, a matrix a toy, for constraints centred on `shifts` of μ at `row`.

    A shift is shared among the parts of V by their covariance with it, and away from the row each
    share follows its own part: it stays, or scales with μ, a source, or the standard deviation.
    """
    bins, size, budget = model.bins, model.panels.size, model.budget
    parts = row[: model.parts * size].reshape(-1, size)[:, :bins]
    correlation, deviations = correlations(model.covariance(row))
    inverse = np.divide(1, deviations, out=np.zeros(bins), where=deviations > 0)
    dual = shifts * inverse @ np.linalg.pinv(correlation, 1e-10, hermitian=True) * inverse
    terms = np.zeros((len(shifts), 1 + model.parts, size))
    used = terms[..., :bins]
    used[:, 0], used[:, 1] = dual @ budget.constant, dual * parts[0] @ budget.fractional
    for k in range(1, 1 + model.kernel.sources):
        used[:, 1 + k] = (dual @ parts[k])[:, None]
    if model.kernel.has_varying:
        rest = shifts * (deviations > 0) - used[:, 0] - (used[:, 1:] * parts).sum(axis=1)
        np.divide(rest, parts[-1], out=used[:, -1], where=parts[-1] > 1e-6 * deviations)
    used *= model.counted
    used[:, 1] += 1
    terms[:, 1, bins:] = 1
    return terms


def uncentred(model: JointModel, counts: Floats, shifts: Floats) -> Floats:
    """Counts that fit about as well with the constraints centred on 0 as these do on `shifts`."""
    return np.where(model.counted, np.maximum(counts - shifts, 0), counts)
