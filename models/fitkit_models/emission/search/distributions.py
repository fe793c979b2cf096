"""What a search's test statistic looks like with 0, 1, 2, ... signal neutrinos."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, Ints, element, finite_array, whole_number
from fitkit.errors import FitkitError, unknown_name
from fitkit.model.parameter import scalar
from fitkit.scan.distribution import PValue
from fitkit_models.emission.search.counts import Background
from fitkit_models.emission.search.densities import (
    Density,
    cell_tops,
    estimator,
    joined_bins,
    require_density,
)
from fitkit_models.emission.search.extrapolation import mirrored
from fitkit_models.emission.search.p_values import p_value_of, sampled_p_value

MAX_CELLS = 1000  # of binned distributions
MAX_MULTIPLICITY = 200
MAX_COUNTS = 3000  # from the lowest count that the background gives, to the highest of a table
LOWEST_COUNT_SHARE = 1e-9  # of the background lies below a table's first count
REPLICAS = 12
POSITION_RANGES = {"dec_deg": (-90, 90), "ra_deg": (-360, 360), "distance_mpc": (1e-9, np.inf)}

Higher = Literal["bounded", "above"]
PerMultiplicity = Sequence[ArrayLike | None] | None


@dataclass(frozen=True, eq=False)
class Trials:
    """The samples of one multiplicity, with where each was injected if that is known."""

    ts: Floats
    cells: Ints
    dec_deg: Floats | None = None
    ra_deg: Floats | None = None
    distance_mpc: Floats | None = None


@dataclass(frozen=True, eq=False, repr=False)
class TSDistributions:
    """The distributions P_n of a TS that grows with the signal, on cells of TS.

    Make them with `from_samples`, `from_densities`, `counting` or `read_ts_distributions`.

    Attributes
    ----------
    tops
        The highest TS in each cell.
    probabilities
        P_n in each cell as the likelihood has it, of shape (multiplicities, cells).
    higher
        What becomes of outcomes with more signal neutrinos than there are distributions for.
        "bounded" extrapolates from those that there are, and a limit that rests on this is
        refused. "above" ranks them above any data, as the paper does: that under-covers unless
        their TS really is higher.
    density
        How P_n is estimated from samples: "isotonic", "kernel" or "histogram".
    background
        Where the TS is a count, that of the background. All higher multiplicities are then known.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> TSDistributions.from_samples([rng.normal(3 * n, 1, 1000) for n in range(4)])
    <TSDistributions: 1000 trials for each of n = 0 to 3, with isotonic densities>
    """

    tops: Floats
    probabilities: Floats
    higher: Higher
    description: str
    trials: tuple[Trials, ...] = ()
    density: Density | None = None
    bottom: float = -np.inf
    background: Background | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        if self.higher not in ("bounded", "above"):
            raise unknown_name("rule for higher multiplicities", self.higher, ("bounded", "above"))
        if len(self.shares) < 2:
            raise FitkitError("Give TS distributions for 0 and for 1 signal neutrino at least.")
        rank = np.cumsum(self.shares[0]) - self.shares[0] / 2
        if self.background is None and self.shares[-1] @ rank <= 0.5 + 1e-9:
            raise FitkitError(
                f"The TS with {self.most} signal neutrino(s) is no higher than with none. Give the "
                "background first, and a TS that grows with the signal: -log(p) for a p-value."
            )

    def __repr__(self) -> str:
        return f"<TSDistributions: {self.description}>"

    @classmethod
    def from_samples(
        cls,
        samples: Sequence[ArrayLike],
        *,
        dec_deg: PerMultiplicity = None,
        ra_deg: PerMultiplicity = None,
        distance_mpc: PerMultiplicity = None,
        density: Density = "isotonic",
        higher: Higher = "bounded",
    ) -> "TSDistributions":
        """From trials, whose sources must be drawn from the event's localisation.

        Parameters
        ----------
        samples
            `samples[n]` holds the TS of the trials with n signal neutrinos.
        dec_deg, ra_deg, distance_mpc
            Where each source was, in lists like `samples`; those for n = 0 are not used. Each
            trial is then weighed by its own chance of giving n neutrinos. `dec_deg` is enough.
        density, higher
            As for the class.

        Returns
        -------
        TSDistributions
            On cells that are cut by the samples' ranks.

        Examples
        --------
        >>> rng = np.random.default_rng(1)
        >>> background = rng.chisquare(1, 2000)
        >>> one_neutrino = rng.noncentral_chisquare(1, 9, 500)
        >>> TSDistributions.from_samples([background, one_neutrino])
        <TSDistributions: 500 to 2000 trials for each of n = 0 to 1, with isotonic densities>
        """
        require_density(density)
        values = [finite_array(ts, f"The TS for n = {n}") for n, ts in enumerate(samples)]
        if not 2 <= len(values) <= MAX_MULTIPLICITY + 1:
            raise FitkitError(
                f"There are {len(values)} lists of TS samples. Give one for each of n = 0, 1, ... "
                f"signal neutrinos, up to n = {MAX_MULTIPLICITY} at most."
            )
        for n, ts in enumerate(values):
            if ts.ndim != 1 or not ts.size:
                raise FitkitError(f"There is no list of TS samples for n = {n}. Give every n one.")
        tops = cell_tops(values)
        positions = {"dec_deg": dec_deg, "ra_deg": ra_deg, "distance_mpc": distance_mpc}
        trials = tuple(
            Trials(ts, np.searchsorted(tops, ts), **_positions(positions, n, values))
            for n, ts in enumerate(values)
        )
        sizes = " to ".join(map(str, sorted({min(map(len, values)), max(map(len, values))})))
        text = f"{sizes} trials for each of n = 0 to {len(values) - 1}, with {density} densities"
        shares = _shares(trials, len(tops))
        return cls(tops, estimator(shares, density)(shares), higher, text, trials, density)

    @classmethod
    def from_densities(
        cls,
        edges: ArrayLike,
        densities: ArrayLike,
        *,
        spike: ArrayLike | None = None,
        higher: Higher = "bounded",
    ) -> "TSDistributions":
        """From binned distributions.

        Parameters
        ----------
        edges
            Of the bins in TS. A bin holds its lower edge, as in NumPy and ROOT.
        densities
            Of shape (multiplicities, bins): the density of the TS with n signal neutrinos.
        spike
            For each n, the probability that the TS equals the first edge, usually 0.
        higher
            As for the class.

        Returns
        -------
        TSDistributions
            With a cell for each bin, and one for any spike. Over 1000 bins are joined into fewer.

        Examples
        --------
        >>> densities = [[0.08, 0.02], [0.2, 0.7]]
        >>> binned = TSDistributions.from_densities([0, 1, 2], densities, spike=[0.9, 0.1])
        >>> binned.probabilities[0].round(2).tolist()
        [0.9, 0.08, 0.02]
        """
        ends = finite_array(edges, "The list of TS edges")
        table = finite_array(densities, "The table of TS densities")
        if ends.ndim != 1 or (np.diff(ends) <= 0).any() or table.shape[1:] != (ends.size - 1,):
            raise FitkitError(
                f"The TS densities have shape {table.shape} on {ends.size} edges. Give increasing "
                "edges, and for each n a row with one density a bin."
            )
        mass = table * np.diff(ends)
        tops = np.append(np.nextafter(ends[1:-1], -np.inf), ends[-1])
        if spike is not None:
            first = finite_array(spike, "The spike")
            if first.shape != table.shape[:1]:
                raise FitkitError(f"The spike has shape {first.shape}. Give one value for each n.")
            mass = np.column_stack([first, mass])
            tops = np.append(ends[0], tops)
        totals = mass.sum(axis=1)
        if (wrong := (np.abs(totals - 1) > 0.01) | (mass < 0).any(axis=1)).any():
            raise FitkitError(
                f"The TS density for n = {wrong.argmax()} integrates to {totals[wrong][0]:.4g} or "
                "is negative in places. Give densities that integrate to 1, any spike included."
            )
        if len(tops) > MAX_CELLS:
            mass, tops = joined_bins(mass, tops)
        if len(tops) > MAX_CELLS:
            raise FitkitError(f"Give TS densities up to n = {MAX_MULTIPLICITY} at most.")
        text = f"densities for n = 0 to {len(mass) - 1}"
        return cls(tops, mass / totals[:, None], higher, text, bottom=float(ends[0]))

    @classmethod
    def counting(cls, most: int = 100) -> "TSDistributions":
        """Ideal counting with no background: the TS is the number of signal neutrinos.

        For counts on a background, see `Event`.

        Parameters
        ----------
        most
            The highest count that can be observed. A belt adds any higher ones that it needs.

        Returns
        -------
        TSDistributions
            With a cell for each count.

        Examples
        --------
        >>> from fitkit_models.emission import count_limit
        >>> print(f"{count_limit(0, TSDistributions.counting()).upper:.2f}")
        2.30
        """
        if whole_number(most, "The highest count", minimum=1) > MAX_COUNTS:
            raise FitkitError(f"The highest count is {most}. Give {MAX_COUNTS} at most.")
        return count_distributions(Background(), int(most))

    @property
    def most(self) -> int:
        """The highest multiplicity that has a distribution."""
        return len(self.probabilities) - 1

    @cached_property
    def shares(self) -> Floats:
        """P_n as toys are thrown from it: unsmoothed, where it comes from samples.

        :meta private:
        """
        return _shares(self.trials, len(self.tops)) if self.trials else self.probabilities

    @cached_property
    def overflow(self) -> Floats:
        """For each multiplicity, the probability above all the cells. Only counts have any.

        :meta private:
        """
        if self.background is None:
            return np.zeros(self.most + 1)
        return self.background.above(self.tops[::-1])

    @cached_property
    def resampled(self) -> Ints:
        """Other samples of the same size, as counts of shape (replicas, multiplicities, cells).

        :meta private:
        """
        rng = np.random.default_rng([len(self.tops), *self.trials[0].cells[:64]])
        sizes = [len(trials.ts) for trials in self.trials]
        return rng.multinomial(sizes, self.shares, size=(REPLICAS, len(sizes)))

    @cached_property
    def extended(self) -> Floats:
        """The P_n of the likelihood: `probabilities`, and then those of higher multiplicities.

        The last row stands for all that follow it. A last column is for outcomes above all cells.

        :meta private:
        """
        given = self.probabilities
        if self.higher == "bounded":
            return np.pad(np.vstack([given, mirrored(given)]), [(0, 0), (0, 1)])
        rows = np.pad(given, (0, 1))
        rows[:, -1] = np.append(self.overflow, 1)
        return rows

    @cached_property
    def replicas(self) -> tuple[Floats, ...]:
        """`extended`, with the given P_n as each of the `resampled` would have given them.

        :meta private:
        """
        if self.density is None:
            return (self.extended,) * REPLICAS
        shares = self.resampled / self.resampled.sum(axis=2, keepdims=True)
        estimate = estimator(self.shares, self.density)
        replicas = np.tile(self.extended, (REPLICAS, 1, 1))
        replicas[:, : self.most + 1, :-1] = [estimate(resampled) for resampled in shares]
        return tuple(replicas)

    def cell(self, ts: float) -> int:
        """The cell of an observed TS. One between two cells' samples goes to the higher.

        :meta private:
        """
        value = scalar(ts, "The observed TS")
        cell = int(np.searchsorted(self.tops, value))
        if self.trials:
            return min(cell, len(self.tops) - 1)
        if value < self.bottom or cell == len(self.tops) or not self.shares[:, cell].any():
            raise FitkitError(
                f"The observed TS of {value:g} is impossible under every distribution given, for "
                f"n = 0 to {self.most}. Extend them, or add the one for n = {self.most + 1}."
            )
        return cell

    def p_value(self, ts: float) -> PValue:
        """The chance that the background alone gives this TS or a higher one.

        Parameters
        ----------
        ts
            The observed value.

        Returns
        -------
        PValue
            From N background trials of which k are as high, its `value` is (k + 1)/(N + 1).

        Examples
        --------
        >>> trials = TSDistributions.from_samples([np.arange(99), np.arange(99) + 80])
        >>> print(f"{trials.p_value(80).value:.2f}")
        0.20
        """
        if self.trials:
            return sampled_p_value(self.trials[0].ts, ts)
        return p_value_of(self.shares[0, self.cell(ts) :].sum() + self.overflow[0])


def count_distributions(background: Background, highest: int) -> TSDistributions:
    """The distributions of a count, up to the `highest` one or as far as a table may go."""
    lowest = background.quantile(LOWEST_COUNT_SHARE)
    most = min(max(highest - lowest, 1), MAX_COUNTS)
    signal = np.arange(most + 1)
    # P_n(count) is the background's probability of count − n. The first cell takes lower counts.
    shifted = background.probabilities(lowest + np.arange(-most, most + 1.0))
    table = np.lib.stride_tricks.sliding_window_view(shifted, most + 1)[::-1].copy()
    table[:, 0] = background.at_most(lowest - signal.astype(float))
    text = f"ideal counting, with {background}"
    tops = lowest + signal.astype(float)
    return TSDistributions(tops, table, "above", text, bottom=0.0, background=background)


def _shares(trials: Sequence[Trials], n_cells: int) -> Floats:
    return np.array([np.bincount(each.cells, minlength=n_cells) / len(each.ts) for each in trials])


def _positions(given: dict[str, PerMultiplicity], n: int, ts: list[Floats]) -> dict[str, Floats]:
    """The checked positions of the trials with n signal neutrinos."""
    found = {}
    for name, lists in given.items():
        if lists is not None and len(lists) != len(ts):
            raise FitkitError(f"{name} has {len(lists)} entries. Give one for each n, None for 0.")
        if lists is None or not n or (listed := lists[n]) is None:
            continue
        values = finite_array(listed, f"{name} for n = {n}")
        if values.shape != ts[n].shape:
            raise FitkitError(
                f"{name} for n = {n} has shape {values.shape}. Give one value a TS: {ts[n].shape}."
            )
        low, high = POSITION_RANGES[name]
        if (wrong := (values < low) | (values > high)).any():
            raise FitkitError(
                f"{name} for n = {n} has {element(values, wrong)}. Give {low:g} to {high:g}."
            )
        found[name] = values
    if found and "dec_deg" not in found:
        raise FitkitError(f"The samples for n = {n} have {', '.join(found)}. Give dec_deg too.")
    return found
