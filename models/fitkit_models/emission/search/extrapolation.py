"""The TS of more signal neutrinos than there are distributions for.

Both rules take P_n for n = 0 to m, of shape (m + 1, cells), and give rows for n = m + 1 and up.
The last row stands for all that follow it. Neither depends on the scale of the TS.

Sources that give many neutrinos may be better placed than the others. So a rule can also start from
P_m for each of some classes of sources, `by_class`, of shape (classes, cells). The step from one n
to the next is still taken from all the trials, and each row then has that shape.
"""

import numpy as np

from fitkit.arrays import Floats

BOUNDED_STEPS = 4  # multiplicities that get a bound of their own


def bounded(given: Floats, by_class: Floats | None = None) -> Floats:
    """Each further neutrino multiplies the distribution function by what the last one did.

    That is exact if the TS is that of the best neutrino. One that adds neutrinos up lies higher,
    so this is the safe side for an upper limit.
    """
    before, last = np.cumsum(given[-2:], axis=1)
    ratio = np.minimum(np.divide(last, before, out=np.sign(last), where=before > 0), 1)
    start = last if by_class is None else np.cumsum(by_class, axis=1)
    below = np.array([start * ratio**step for step in range(1, BOUNDED_STEPS + 1)])
    below = np.maximum.accumulate(below, axis=-1)
    return np.diff(below / below[..., -1:], prepend=0)


def mirrored(given: Floats, by_class: Floats | None = None) -> Floats:
    """P_(m + k) lies as far above P_m as that lies above P_(m − k), for k up to m.

    In distribution functions, F_(m + k) = F_m ∘ F_(m − k)⁻¹ ∘ F_m. That is exact if each neutrino
    shifts the TS by one amount, as in a count. Whatever would lie past the highest cell lies in
    it, and so do all multiplicities past 2m.
    """
    cumulative = _distribution_functions(given)
    last = cumulative[-1]
    starts = cumulative[-1:] if by_class is None else _distribution_functions(by_class)
    below = np.zeros((len(given), *starts.shape))
    for row, earlier in enumerate(cumulative[-2::-1]):
        levels, first = np.unique(earlier, return_index=True)
        below[row] = [np.interp(last, levels, start[first]) for start in starts]
    below[..., highest_cell(given) + 1 :] = 1
    rows = np.maximum(np.diff(below), 0)
    return rows[:, 0] if by_class is None else rows


def _distribution_functions(shares: Floats) -> Floats:
    """The probability below each edge of the cells, from 0 to 1."""
    cumulative = np.pad(np.cumsum(shares, axis=1), [(0, 0), (1, 0)])
    return cumulative / cumulative[:, -1:]


def highest_cell(given: Floats) -> int:
    """The highest cell that any of the distributions reaches."""
    return int(np.flatnonzero(given.any(axis=0))[-1])
