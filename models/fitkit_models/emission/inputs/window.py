"""The time around an event in which neutrinos are looked for, and when a signal would arrive."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, finite_array
from fitkit.errors import FitkitError, unknown_name
from fitkit.files.paths import PathLike, expanded
from fitkit.files.tables import read_table
from fitkit.model.parameter import scalar
from fitkit_models.emission.inputs.columns import column, require
from fitkit_models.emission.inputs.times import SECONDS_A_DAY

PROFILES = ("uniform", "triangular")
SECONDS_IN = {"": 1.0, "s": 1.0, "min": 60.0, "h": 3600.0, "d": SECONDS_A_DAY}
MAX_DELAY_S = 3653 * SECONDS_A_DAY  # ten years
STEPS = 1000  # on which a profile is held
SHORTEST_STEP = 1e-8  # of the window, next to the event, where a function may be steep

Profile = PathLike | Callable[[Floats], ArrayLike]


class Window:
    """A time window around an event, with the signal's time profile.

    Limits are on the fluence that arrives within the window. The profile matters where a detector
    was off for a part of it, where the detector turns with the Earth, and to the built-in search.

    Parameters
    ----------
    start, stop
        Seconds after the event, or text with a unit: "-500", "30min", "6h", "14d".
    profile
        "uniform"; "triangular", which peaks at the event or at the end nearest to it; a function
        that gives the rate at an array of seconds after the event, up to a factor; or a table with
        the columns `time[s]` and `rate`, which is linear between its rows and zero outside them.

    Attributes
    ----------
    start_s, stop_s
        The ends, in seconds after the event.
    edges_s, shares
        Steps in time, and the share of a signal that arrives in each.

    Examples
    --------
    >>> Window(0, "14d")
    <Window: 0 to 1209600 s, uniform>
    >>> afterglow = Window(1, "1d", profile=lambda seconds: 1 / seconds)
    >>> first_minute = afterglow.edges_s[1:] <= 60
    >>> print(f"{afterglow.shares[first_minute].sum():.2f}")
    0.36
    """

    def __init__(
        self, start: float | str, stop: float | str, *, profile: Profile = "uniform"
    ) -> None:
        self.start_s = _seconds(start, "The window's start")
        self.stop_s = _seconds(stop, "The window's stop")
        if not -MAX_DELAY_S <= self.start_s < self.stop_s <= MAX_DELAY_S:
            raise FitkitError(
                f"The window runs from {self.start_s:g} to {self.stop_s:g} s. Give a start and a "
                "later stop, in seconds after the event and within ten years of it."
            )
        self.profile = "the given function" if callable(profile) else expanded(profile)
        self.edges_s, rates = self._steps(profile)
        amounts = rates * np.diff(self.edges_s)
        if not amounts.any():
            raise FitkitError(
                f"The time profile, {self.profile}, is zero from {self.start_s:g} to "
                f"{self.stop_s:g} s. Give its times in seconds after the event."
            )
        self.shares = amounts / amounts.sum()

    def __repr__(self) -> str:
        return f"<Window: {self}>"

    def __str__(self) -> str:
        return f"{self.start_s:.10g} to {self.stop_s:.10g} s, {self.profile}"

    @property
    def nearest_s(self) -> float:
        """The time in the window that is nearest to the event.

        :meta private:
        """
        return min(max(self.start_s, 0.0), self.stop_s)

    def holds(self, delays_s: Floats) -> np.ndarray:
        """Whether each time, in seconds after the event, lies in the window or on an end.

        :meta private:
        """
        return (delays_s >= self.start_s) & (delays_s <= self.stop_s)

    def density(self, delays_s: Floats) -> Floats:
        """The share of a signal that arrives in a second, at each time after the event.

        :meta private:
        """
        step = np.searchsorted(self.edges_s[1:-1], delays_s, side="right")
        return np.where(self.holds(delays_s), (self.shares / np.diff(self.edges_s))[step], 0.0)

    def _steps(self, profile: Profile) -> tuple[Floats, Floats]:
        """The edges of the steps, and the rate in the middle of each."""
        edges = np.linspace(self.start_s, self.stop_s, STEPS + 1)
        if callable(profile):
            offsets = (self.stop_s - self.start_s) * np.geomspace(SHORTEST_STEP, 1, STEPS)
            edges = self._with_edges(edges, self.nearest_s + np.append(offsets, -offsets))
            return edges, _rates_of(profile, _middles(edges))
        if profile == "uniform":
            return edges, np.ones(STEPS)
        if profile == "triangular":
            times = np.unique([self.start_s, self.nearest_s, self.stop_s])
            rates = (times == self.nearest_s).astype(float)
        else:
            times, rates = _read_profile(profile)
        edges = self._with_edges(edges, times)
        return edges, np.interp(_middles(edges), times, rates, left=0, right=0)

    def _with_edges(self, edges: Floats, more: Floats) -> Floats:
        return np.union1d(edges, more[self.holds(more)])


def _middles(edges: Floats) -> Floats:
    return (edges[1:] + edges[:-1]) / 2


def _seconds(time: float | str, what: str) -> float:
    if not isinstance(time, str):
        return scalar(time, what)
    typed = re.fullmatch(
        r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-z]*)", time.strip().lower()
    )
    if typed is None or typed[2] not in SECONDS_IN:
        raise FitkitError(
            f"{what} is {time!r}. Give seconds after the event, or a number with one of the units "
            "s, min, h and d, as in 14d."
        )
    return float(typed[1]) * SECONDS_IN[typed[2]]


def _rates_of(function: Callable[[Floats], ArrayLike], times: Floats) -> Floats:
    rates = finite_array(function(times), "The time profile's result")
    if rates.shape != times.shape or (rates < 0).any():
        raise FitkitError("The time profile must return one rate, 0 or more, for each time.")
    return rates


def _read_profile(path: PathLike) -> tuple[Floats, Floats]:
    if isinstance(path, str) and path.isalpha():
        error = unknown_name("time profile", path, PROFILES)
        raise FitkitError(f"{error} Or give a table, such as profile.csv.")
    table = read_table(path)
    times = column(table, "time", "dt", "t", unit="s", default="s")
    rates = table.numbers("rate", "flux", "luminosity")
    require(table, np.diff(times, prepend=-np.inf) > 0, "the times must rise from row to row.")
    require(table, rates >= 0, "the rate is negative. Give 0 or more.")
    return times, rates


# The window of arXiv:2001.00566, and of most searches for a prompt signal.
PROMPT = Window(-500, 500, profile="triangular")
