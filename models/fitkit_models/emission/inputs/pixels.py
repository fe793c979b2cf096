"""NESTED HEALPix pixels of mixed orders."""

import numpy as np

from fitkit.arrays import Bools, Floats, Ints

DEEPEST = 29  # the highest order whose indices fit in 64 bits


def areas(order: Ints) -> Floats:
    """The solid angle of a pixel, in steradians."""
    return np.pi / 3 / 4.0**order


def from_uniq(uniq: Ints) -> tuple[Ints, Ints]:
    """The order and index of NUNIQ pixels, where uniq = 4 × 4^order + index."""
    order = np.searchsorted(4 << 2 * np.arange(DEEPEST + 1), uniq, side="right") - 1
    return order, uniq - (4 << 2 * order)


def starts(order: Ints, index: Ints) -> Ints:
    """Where each pixel begins along the NESTED curve, in pixels of the deepest order."""
    return index << 2 * (DEEPEST - order)


def centres(order: Ints, index: Ints) -> tuple[Floats, Floats]:
    """The right ascension in radians and the sine of the declination (Górski et al. 2005).

    Each HEALPix library imports Astropy's coordinates, which would add half a second to every run
    of `fitkit limit`. So the other functions here import theirs only when they are called.
    """
    face = index >> 2 * order
    within = index & ((1 << 2 * order) - 1)
    side = 2.0**order
    x = (_even_bits(within) + 0.5) / side
    y = (_even_bits(within >> 1) + 0.5) / side
    row = face >> 2
    ring = row + 2 - x - y  # 0 at the north pole and 4 at the south pole
    polar = np.minimum(np.minimum(ring, 4 - ring), 1)
    sin_dec = np.where(polar < 1, np.sign(2 - ring) * (1 - polar**2 / 3), (2 - ring) * 2 / 3)
    ra = np.pi / 4 * (2 * (face & 3) + (row != 1) + (x - y) / polar)
    return ra % (2 * np.pi), sin_dec


def containing(order: int, ra: Floats, dec: Floats) -> Ints:
    """The index of the pixel of one order that each direction, in radians, lies in."""
    from astropy.coordinates import Latitude, Longitude
    from cdshealpix import lonlat_to_healpix

    index = lonlat_to_healpix(Longitude(ra, "rad"), Latitude(dec, "rad"), order, num_threads=1)
    return np.asarray(index).view(np.int64)


def from_ring(order: int, index: Ints) -> Ints:
    """The NESTED index of pixels that are numbered in rings."""
    import cdshealpix

    return np.asarray(cdshealpix.from_ring(index, order, num_threads=1)).view(np.int64)


def find(order: Ints, index: Ints, ra: Floats, sin_dec: Floats) -> tuple[Ints, Bools]:
    """Which of the sorted pixels each direction lies in, and whether it lies in any."""
    place = containing(DEEPEST, ra, np.arcsin(sin_dec))
    entry = np.searchsorted(starts(order, index), place, side="right") - 1
    return entry, (entry >= 0) & (place < starts(order, index + 1)[entry])


def split(order: Ints, index: Ints, levels: Ints) -> tuple[Ints, Ints, Ints]:
    """The parent, order and index of the pixels that lie `levels` below each one."""
    children = 1 << 2 * levels
    parent = np.repeat(np.arange(len(index)), children)
    sibling = np.arange(len(parent)) - (np.cumsum(children) - children)[parent]
    return parent, (order + levels)[parent], (index << 2 * levels)[parent] + sibling


def flattened(order: Ints, index: Ints, mass: Floats, wanted: int) -> Floats:
    """The mass in every pixel of one order."""
    levels = np.maximum(wanted - order, 0)
    parent, order, index = split(order, index, levels)
    shares = (mass / 4.0**levels)[parent]
    return np.asarray(np.bincount(index >> 2 * (order - wanted), shares, 12 * 4**wanted), float)


def merge(order: Ints, index: Ints, values: Floats) -> tuple[Ints, Ints, Floats]:
    """Sorted pixels, with each four siblings of equal `values` (columns, pixels) made one."""
    order = order.copy()
    index = index.copy()
    while True:
        first = np.flatnonzero((index[:-3] & 3 == 0) & (order[:-3] > 0))
        for step in (1, 2, 3):
            other = first + step
            same = (index[other] == index[first] + step) & (order[other] == order[first])
            first = first[same & (values[:, other] == values[:, first]).all(axis=0)]
        if not first.size:
            return order, index, values
        order[first] -= 1
        index[first] >>= 2
        kept = np.ones(len(index), bool)
        kept[first[:, None] + np.arange(1, 4)] = False
        order = order[kept]
        index = index[kept]
        values = values[:, kept]


def _even_bits(value: Ints) -> Ints:
    value = value & 0x5555555555555555
    value = (value | value >> 1) & 0x3333333333333333
    value = (value | value >> 2) & 0x0F0F0F0F0F0F0F0F
    value = (value | value >> 4) & 0x00FF00FF00FF00FF
    value = (value | value >> 8) & 0x0000FFFF0000FFFF
    return (value | value >> 16) & 0xFFFFFFFF
