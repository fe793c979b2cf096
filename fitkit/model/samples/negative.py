"""Refuses samples that add up to a negative number of counts."""

import numpy as np

from fitkit.arrays import batches, first_index
from fitkit.errors import FitkitError
from fitkit.kernels.constants import FLOOR
from fitkit.model.binning import describe_bin
from fitkit.model.dataset import Dataset
from fitkit.model.fields import typical_point
from fitkit.model.parameter import describe, mesh
from fitkit.model.samples.composition import Composition

MAX_NUMBERS = 20_000_000  # that are checked; a larger grid is checked at some of its nodes


def require_no_negative_total(composition: Composition, data: Dataset) -> None:
    """Refuse a bin of the fit in which the samples without a scale take the total below zero.

    A single sample may be negative, as interference is. A total that a scale takes below zero is
    floored, and so is a model with functions.
    """
    samples = composition.components
    tables = [template.values for template in composition.templates if template.values is not None]
    if len(tables) < len(composition.templates):
        return
    if all(array.min() >= 0 for array in [*tables, *(sample.base for sample in samples)]):
        return
    unscaled = [not sample.scales for sample in samples]
    points = _points(composition)
    numbers_each = len(samples) * len(data.counts)
    points = points[:: 1 + len(points) * numbers_each // MAX_NUMBERS]
    for rows in batches(len(points), numbers_each):
        counts = composition.counts(points[rows])
        totals = counts.sum(axis=1)
        negative = (totals < -FLOOR) & (counts[:, unscaled].sum(axis=1) < -FLOOR) & data.used
        if negative.any():
            row, index = first_index(negative)
            slices = {channel.name: channel.bins for channel in data.channels}
            in_bin = counts[row, :, index]
            raise FitkitError(
                f"The samples add up to {totals[row, index]:g} in {describe_bin(slices, index)} at "
                f"{describe(composition.parameters, points[rows][row])}, where the sample "
                f"{samples[in_bin.argmin()].name!r} has {in_bin.min():g}. Merge that bin with a "
                "neighbour, mask it, or correct that sample."
            )


def _points(composition: Composition) -> np.ndarray:
    """The nodes of the grids, with the other parameters at their middle nodes and nearest to 0."""
    parameters = composition.parameters
    gridded = {p.name for template in composition.templates for p in template.parameters}
    nearest_zero = [parameter.nodes[np.abs(parameter.nodes).argmin()] for parameter in parameters]
    meshes = []
    for others in (typical_point(parameters), nearest_zero):
        pairs = zip(parameters, others, strict=True)
        axes = [p.nodes if p.name in gridded else np.array([value]) for p, value in pairs]
        meshes.append(mesh(axes).reshape(-1, len(parameters)))
    return np.concatenate(meshes)
