"""An event with all that was observed of it, and the checks on a list of events."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike
from fitkit.model.parameter import scalar
from fitkit_models.emission.inputs.detector import Detector
from fitkit_models.emission.inputs.effective_area import EffectiveArea, read_effective_area
from fitkit_models.emission.inputs.localisation import Localisation
from fitkit_models.emission.inputs.neutrinos import Neutrinos, read_neutrinos
from fitkit_models.emission.inputs.posteriors import read_localisation, split_label
from fitkit_models.emission.inputs.times import (
    MAX_OFFSET_S,
    SECONDS_A_DAY,
    TimeLike,
    rounding_s,
    to_mjd,
    to_utc,
)
from fitkit_models.emission.inputs.window import PROMPT, Window
from fitkit_models.emission.search.counts import NOTHING_SEEN, Counts
from fitkit_models.emission.search.distributions import TSDistributions
from fitkit_models.emission.search.settings import Search
from fitkit_models.emission.search.ts_tables import read_ts_distributions

MAX_EVENTS = 2000
SAME_EVENT_S = 1.0
MAX_ROUNDING_S = 1e3  # an exact GPS time may well end in a few zeros

DetectorLike = Detector | EffectiveArea | PathLike


class Event:
    """An event that is taken as certain, and what the neutrino search found.

    Give one of `seen`, `ts` and `search`. With none, nothing was seen and there is no background.

    Parameters
    ----------
    localisation
        A `Localisation`, or its file.
    detectors
        One or several, each a `Detector` or an effective area. Their expected counts add, so a
        count or a TS describes the search in all of them together.
    name, time
        By default, the localisation's own. A time is ISO UTC, an MJD or GPS seconds. It must lie
        within 10 s of any that the localisation has.
    window
        A `Window`, or its (start, stop) for a uniform signal. The default is ±500 s, triangular.
    seen, expected_background, background_error
        A counting search: the number of neutrinos seen, the mean number of background ones, and
        that mean's relative error, which is log-normal.
    ts, distributions
        The observed TS of any search, with its `TSDistributions` or their file.
    neutrinos, search
        Candidate `Neutrinos`, their file or "none", with the `Search` that gives them a TS. Beside
        a count or a TS, they are only drawn.

    Examples
    --------
    >>> area = EffectiveArea([[1e3]], energy_edges_gev=[1e2, 1e9], dec_edges_deg=[-90, 90])
    >>> host = Localisation.from_host(ra_deg=197.45, dec_deg=-23.38, distance_mpc=40)
    >>> Event(host, area, name="GW170817", window=(0, "14d"), seen=3, expected_background=2.1)
    <Event GW170817>
    """

    def __init__(
        self,
        localisation: Localisation | PathLike,
        detectors: DetectorLike | Sequence[DetectorLike],
        *,
        name: str | None = None,
        time: TimeLike | None = None,
        window: Window | tuple[float | str, float | str] | None = None,
        seen: int | None = None,
        expected_background: float | None = None,
        background_error: float | None = None,
        ts: float | None = None,
        distributions: TSDistributions | PathLike | None = None,
        neutrinos: Neutrinos | PathLike | None = None,
        search: Search | None = None,
    ) -> None:
        self.localisation = _localised(localisation)
        self.name = str(name or self.localisation.name or _file_name(self.localisation.source))
        self.window = _window(window)
        if isinstance(detectors, str) or not isinstance(detectors, Sequence):
            detectors = [detectors]
        self.detectors = tuple(d if isinstance(d, Detector) else Detector(d) for d in detectors)

        if not isinstance(distributions, TSDistributions | None):
            distributions = read_ts_distributions(distributions)
        if not isinstance(neutrinos, Neutrinos | None):
            neutrinos = read_neutrinos(neutrinos)
        if not isinstance(search, Search | None):
            raise FitkitError(f"The search is {search!r}. Give Search(background_sample).")
        self.ts = None if ts is None else scalar(ts, f"The TS of {self.name}")
        self.distributions = distributions
        self.neutrinos = neutrinos
        self.search = search

        self.mjd = self.localisation.mjd if time is None else self._checked_mjd(time)
        if neutrinos is not None and neutrinos.notice is not None:
            neutrinos.notice.require_fits(self.mjd, self.window)
            self.mjd = self.mjd or neutrinos.notice.trigger_mjd

        self.counts = self._counts(seen, expected_background, background_error)
        if problem := self._problem():
            raise FitkitError(f"{self.name} {problem}")
        if self.counts is None and ts is None and search is None:
            self.counts = NOTHING_SEEN

    def __repr__(self) -> str:
        return f"<Event {self.name}>"

    def _checked_mjd(self, time: TimeLike) -> float:
        """The time that was given, unless it is another event's or has lost its digits."""
        what = f"The time of {self.name}"
        mjd = to_mjd(time, what)
        own = self.localisation.mjd
        if own is not None and (offset_s := abs(mjd - own) * SECONDS_A_DAY) > MAX_OFFSET_S:
            raise FitkitError(
                f"{what} is {time}, which is {offset_s:,.0f} s from the {to_utc(own)} of "
                f"{self.localisation.source}. It may be rounded, or another event's. Correct it, "
                "or leave it out to use the file's own."
            )
        step_s = rounding_s(time)
        if own is None and step_s > max(self.window.stop_s - self.window.start_s, MAX_ROUNDING_S):
            raise FitkitError(
                f"{what} is {time}, which seems rounded to {step_s:,.0f} s, more than the window "
                "lasts. Give all its digits, or UTC as 2015-09-14T09:50:45."
            )
        return mjd

    def _counts(
        self, seen: int | None, expected: float | None, error: float | None
    ) -> Counts | None:
        if seen is None and expected is None and error is None:
            return None
        if seen is None or expected is None:
            raise FitkitError(
                f"{self.name} needs both the number seen and the expected background, which may be "
                "0. Give --seen and --expected-background (seen= and expected_background= in "
                "Python, and columns of those names in a table)."
            )
        return Counts.checked(seen, expected, error or 0.0)

    def _problem(self) -> str | None:
        if not self.detectors:
            return "has no detector. Give an effective area."
        views = {(each.effective_area.area_cm2.tobytes(), each.site) for each in self.detectors}
        if len(views) < len(self.detectors):
            return "has one detector twice, which would halve its limits. Give each once."
        if (self.ts is None) != (self.distributions is None):
            return "needs both an observed TS and its distributions, or neither."
        kinds = {"a count": self.counts, "a TS": self.ts, "a background sample": self.search}
        given = [kind for kind, value in kinds.items() if value is not None]
        if len(given) > 1:
            return f"has {' and '.join(given)}, which each say what was found. Give one."
        if self.search is not None:
            return self._search_problem()
        if given or self.neutrinos is None:
            return None
        if self.neutrinos:
            return "has candidate neutrinos and no background sample. Give one."
        return (
            "has an empty list of neutrinos ('none') for the built-in search, and no background "
            "sample. Give one, or leave out the neutrinos: the limit is then for nothing seen and "
            "no background."
        )

    def _search_problem(self) -> str | None:
        if self.neutrinos is None:
            return "has a background sample and no candidate neutrinos. Give them, or say 'none'."
        if len(self.detectors) > 1:
            return (
                "has a background sample and several detectors, and the built-in search takes one. "
                "Give the count or the TS of your own search."
            )
        if self.localisation.pixels is None and not self.localisation.is_point:
            return (
                "needs a sky map or a host for the built-in search: samples leave gaps between "
                "them."
            )
        return None


def _window(given: Window | tuple[float | str, float | str] | None) -> Window:
    if given is None:
        return PROMPT
    if isinstance(given, Window):
        return given
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise FitkitError(f"The window is {given!r}. Give a Window, or (start, stop) in seconds.")
    return Window(*given)


def _localised(given: Localisation | PathLike) -> Localisation:
    if isinstance(given, Localisation):
        return given
    try:
        return read_localisation(given)
    except FitkitError:
        if not _is_detector(given):
            raise
    raise FitkitError(
        f"{given} is an effective area, and stands where the sky map belongs. Give the map first: "
        "Event(sky_map, effective_area), or fitkit limit MAP --aeff FILE."
    )


def _is_detector(given: Any) -> bool:
    with suppress(FitkitError):
        return isinstance(given, Detector | EffectiveArea) or bool(read_effective_area(given))
    return False


def _file_name(source: str) -> str:
    return Path(split_label(source)[0]).name.partition(".fits")[0]


def require_distinct(events: Sequence[Event]) -> None:
    """Refuse an event that is given twice: by its name, its time or, if untimed, its map."""
    if not 0 < len(events) <= MAX_EVENTS:
        raise FitkitError(f"There are {len(events)} events. Give 1 to {MAX_EVENTS}.")

    times = sorted((event.mjd, i) for i, event in enumerate(events) if event.mjd is not None)
    for (earlier, i), (later, j) in pairwise(times):
        if (later - earlier) * SECONDS_A_DAY < SAME_EVENT_S:
            raise _given_twice(events[i], events[j], "time")

    names: dict[str, int] = {}
    maps: dict[bytes, int] = {}
    for i, event in enumerate(events):
        if _has_telling_name(event):
            first = names.setdefault(event.name.casefold(), i)
            if first != i:
                raise _given_twice(events[first], event, "name")
        first = maps.setdefault(event.localisation.fingerprint, i)
        if first != i and None in (event.mjd, events[first].mjd):
            raise _given_twice(events[first], event, "localisation")


def _has_telling_name(event: Event) -> bool:
    """Whether two events of this name must be one.

    Every alert's map is called bayestar.multiorder.fits, so a file's name tells nothing, and a
    header's tells less than its time.
    """
    localisation = event.localisation
    if localisation.name is None:
        return event.name != _file_name(localisation.source)
    return event.name != localisation.name or localisation.mjd is None


def _given_twice(first: Event, second: Event, shared: str) -> FitkitError:
    return FitkitError(
        f"One event is given twice: {first.name} ({first.localisation.source}) and "
        f"{second.name} ({second.localisation.source}) have the same {shared}. Give each event "
        "once. If several detectors observed it, add up their counts and their backgrounds, and "
        "list the detectors together: a.csv|b.csv under 'aeff' in a table, or a list in Python. "
        "Events that really differ each need their own name and time."
    )
