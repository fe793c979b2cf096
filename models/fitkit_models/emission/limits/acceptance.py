"""The error on the acceptance: one factor (1 + e)^y on every expected count, y a unit Gaussian.

The factor belongs to the detectors, so all the events of a stack share it. It multiplies the
strength, and averaging over it is a convolution in ln(strength).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ive, ndtri

from fitkit.arrays import Floats

LEFT_OUT = 1e-4  # of 1 − CL lies past the last node
MAX_STEP = 0.5  # between nodes, in ln(factor)
MIN_SIGMA_STEP = 0.02


class Smearing(NamedTuple):
    """Factors on the acceptance, and weights that average over them."""

    factors: Floats
    weights: Floats


class AcceptanceError(NamedTuple):
    """A relative `error`, for a limit whose tail has the probability `tail_size`."""

    error: float = 0.0
    tail_size: float = 0.1

    @property
    def sigmas(self) -> float:
        """How far y is integrated on each side."""
        return float(-ndtri(LEFT_OUT * self.tail_size))

    def factor(self, sigmas: float) -> float:
        """The factor at a value of y."""
        return float((1 + self.error) ** sigmas)

    def smearing(self, resolution: float) -> Smearing:
        """The trapezium rule, for a function that is smooth over `resolution` in ln(strength)."""
        if not self.error:
            return Smearing(np.ones(1), np.ones(1))
        step = self._step(resolution)
        count = np.ceil(self.sigmas / step)
        y = step * np.arange(-count, count + 1)
        weights = np.exp(-(y**2) / 2)
        return Smearing((1 + self.error) ** y, weights / weights.sum())

    def on_lattice(self, strength: float, resolution: float) -> tuple[Floats, Floats]:
        """The same rule as strengths and their weights, on nodes that nearby strengths share."""
        if not (self.error and strength):
            return np.array([strength]), np.ones(1)
        step = 2 ** np.floor(np.log2(self._step(resolution)))
        width = np.log1p(self.error)
        centre = np.log(strength) / width
        count = np.ceil(self.sigmas / step) + 1
        nodes = step * (np.round(centre / step) + np.arange(-count, count + 1))
        weights = np.exp(-((nodes - centre) ** 2) / 2)
        return np.exp(width * nodes), weights / weights.sum()

    def kernel(self, size: int, step: float) -> Floats:
        """The matrix that averages values `step` apart in ln(strength), by multiplying a row.

        It is the discrete Gaussian, which has the right variance however coarse the steps are.
        """
        variance = (np.log1p(self.error) / step) ** 2
        reach = int(8 * np.sqrt(variance)) + 4
        matrix = np.zeros((size, size))
        columns = np.arange(size)
        for shift in range(-reach, reach + 1):
            matrix[np.clip(columns + shift, 0, size - 1), columns] += ive(shift, variance)
        return matrix

    def _step(self, resolution: float) -> float:
        """The step in y between nodes."""
        return float(np.clip(min(resolution, MAX_STEP) / np.log1p(self.error), MIN_SIGMA_STEP, 1))
