"""A density on the sky, averaged over each neutrino's Gaussian error. Angles are in radians."""

from typing import NamedTuple

import numpy as np

from fitkit.arrays import Floats, Ints, batches
from fitkit_models.emission.inputs import pixels
from fitkit_models.emission.inputs.horizon import angles, unit_vectors

FINEST_ORDER = 9
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
FLAT_RATIO = 4  # between the highest and the lowest density under a sparse spiral


class Spiral(NamedTuple):
    """Points (1, north, east) in units of σ that cover a disc evenly, with Gaussian weights."""

    points: Floats
    weights: Floats

    @classmethod
    def of(cls, n_points: int, reach: float) -> "Spiral":
        turn = np.arange(n_points) + 0.5
        radii = reach * np.sqrt(turn / n_points)
        bearings = turn * GOLDEN_ANGLE
        points = np.array([np.ones(n_points), radii * np.cos(bearings), radii * np.sin(bearings)])
        weights = np.exp(-(radii**2) / 2)
        return cls(points, weights / weights.sum())


SPARSE = Spiral.of(16, 3.0)
DENSE = Spiral.of(128, 3.8)


class SmoothedMap:
    """A sky map, with `mass` in each pixel, and no detail finer than the order `finest`.

    The map is kept at every order, and read on a spiral of points from pixels that are about as
    wide as the points are apart, so that no feature falls between them. Where a few points
    show that the map is nearly flat across the error, they are enough.
    """

    def __init__(self, order: Ints, index: Ints, mass: Floats, finest: int = FINEST_ORDER) -> None:
        self._order = min(finest, FINEST_ORDER)
        orders = np.arange(self._order, -1, -1)
        maps = [pixels.flattened(order, index, mass, self._order) / pixels.areas(orders[:1])]
        for _ in orders[1:]:
            maps.append(maps[-1].reshape(-1, 4) @ np.full(4, 0.25))
        self._densities = np.concatenate(maps)
        self._offsets = np.cumsum([0, *map(len, maps[:-1])])
        self._widths = np.sqrt(pixels.areas(orders))

    def __call__(self, ra: Floats, dec: Floats, sigma: Floats) -> Floats:
        """The smoothed density a steradian."""
        values = np.empty(len(ra))
        for rows in batches(len(ra), 2 * len(DENSE.weights)):
            values[rows] = self._smoothed(ra[rows], dec[rows], sigma[rows])
        return values

    def _smoothed(self, ra: Floats, dec: Floats, sigma: Floats) -> Floats:
        level = np.maximum(np.searchsorted(self._widths, sigma) - 1, 0)
        # Pixels blur the map too, so the spiral is narrowed by as much.
        width = np.sqrt(np.maximum(sigma**2 - self._widths[level] ** 2 / 6, sigma**2 / 4))
        # The spiral lies in the tangent plane, so its points need no sines. They keep their
        # distances on the sky best if the plane is stretched as it is at 1.5 σ.
        stretch = np.tan(np.minimum(1.5 * width, 1.4)) / 1.5
        centre = unit_vectors(ra, np.sin(dec))
        north = np.array([-np.sin(dec) * np.cos(ra), -np.sin(dec) * np.sin(ra), np.cos(dec)])
        east = np.array([-np.sin(ra), np.cos(ra), np.zeros_like(ra)])
        frames = np.stack([centre, stretch * north, stretch * east], axis=-1)

        sparse = self._read(frames, level, SPARSE)
        values = sparse @ SPARSE.weights
        rough = np.flatnonzero(sparse.max(axis=1) >= FLAT_RATIO * sparse.min(axis=1))
        values[rough] = self._read(frames[:, rough], level[rough], DENSE) @ DENSE.weights
        return values

    def _read(self, frames: Floats, level: Ints, spiral: Spiral) -> Floats:
        """The density at each point of each neutrino's spiral."""
        pixel = pixels.containing(self._order, *angles(*frames @ spiral.points))
        pixel >>= 2 * level[:, None]
        pixel += self._offsets[level[:, None]]
        return self._densities.take(pixel)


class SmoothedPoint(NamedTuple):
    """A `mass` at one known direction."""

    direction: Floats
    mass: float

    def __call__(self, ra: Floats, dec: Floats, sigma: Floats) -> Floats:
        """The smoothed density a steradian."""
        squared_chord = 2 - 2 * self.direction @ unit_vectors(ra, np.sin(dec))
        return self.mass * np.exp(-squared_chord / (2 * sigma**2)) / (2 * np.pi * sigma**2)
