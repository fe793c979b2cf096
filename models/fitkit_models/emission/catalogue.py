"""Events that are described in text: by a row of a table, or by a command's options."""

import os
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike
from fitkit.files.tables import TextTable, read_table
from fitkit_models.emission.events import MAX_EVENTS, Event
from fitkit_models.emission.inputs.columns import column
from fitkit_models.emission.inputs.detector import Detector
from fitkit_models.emission.inputs.effective_area import read_effective_area
from fitkit_models.emission.inputs.event_columns import COLUMNS, columns_to_read
from fitkit_models.emission.inputs.localisation import Localisation
from fitkit_models.emission.inputs.neutrinos import read_neutrinos
from fitkit_models.emission.inputs.window import PROFILES, PROMPT, Window
from fitkit_models.emission.search.densities import Density, require_density
from fitkit_models.emission.search.settings import Search
from fitkit_models.emission.search.ts_tables import read_ts_distributions

FILES = ("map", "aeff", "uptime", "ts_samples", "neutrinos", "background", "response", "profile")
LISTS = ("aeff", "site", "uptime")
NUMBERS = ("ts", "seen", "expected_background", "background_error", "host_redshift")
UNITS = {"host_ra": "deg", "host_dec": "deg", "host_distance": "Mpc"}
HOST = ("host_ra", "host_dec", "host_distance", "host_redshift")
FOUND = {"seen", "ts", "neutrinos"}  # each says what a search found
NONE = "none"


class EventMaker:
    """Makes events from values keyed as in `COLUMNS`, and reads each shared file once.

    The options other than `density` go to each `Search`.
    """

    def __init__(self, *, density: Density = "isotonic", **options: Any) -> None:
        require_density(density)
        self._area = cache(read_effective_area)
        self._detector = cache(Detector)
        self._window = cache(Window)
        self._neutrinos = cache(read_neutrinos)
        self._distributions = cache(partial(read_ts_distributions, density=density))
        self._search = cache(partial(Search, density=density, **options))
        self._rate_hz = options.get("rate_hz")

    def __call__(self, given: Mapping[str, Any]) -> Event:
        samples = given.get("ts_samples")
        neutrinos = given.get("neutrinos")
        return Event(
            _localisation(given),
            self._detectors(*(given.get(key) or () for key in LISTS)),
            name=given.get("name"),
            time=given.get("time"),
            window=self._chosen_window(given),
            seen=given.get("seen"),
            expected_background=given.get("expected_background"),
            background_error=given.get("background_error"),
            ts=given.get("ts"),
            distributions=self._distributions(samples) if samples else None,
            neutrinos=self._neutrinos(neutrinos) if neutrinos else None,
            search=self._chosen_search(given),
        )

    def require_rate_used(self) -> None:
        """Refuse a background rate that none of the events that were made has taken."""
        if self._rate_hz is not None and not self._search.cache_info().currsize:
            raise FitkitError(
                "--background-rate (rate_hz= in Python) is for the built-in search, and no event "
                "has a --background sample. For a count, give --expected-background."
            )

    def _chosen_window(self, given: Mapping[str, Any]) -> Window:
        start = given.get("window_start")
        stop = given.get("window_stop")
        profile = given.get("profile")
        if start is None and stop is None:
            return self._window(PROMPT.start_s, PROMPT.stop_s, profile=profile or PROMPT.profile)
        if start is None or stop is None:
            raise FitkitError("The window has only one end. Give window_start and window_stop.")
        return self._window(start, stop, profile=profile or "uniform")

    def _chosen_search(self, given: Mapping[str, Any]) -> Search | None:
        background = given.get("background")
        response = _unless_none(given.get("response"))
        if background is None and response is not None:
            raise FitkitError("An energy response is given without a background sample. Give both.")
        if _unless_none(background) is None:
            return None
        if str(background).replace(".", "", 1).isdecimal():
            raise FitkitError(
                f"The background is {background}, where a file with a sample of neutrinos belongs. "
                "For an expected count, give --expected-background, or a column "
                "'expected_background'."
            )
        return self._search(background, response=response)

    def _detectors(
        self, files: Sequence[str], sites: Sequence[str], uptimes: Sequence[str]
    ) -> list[Detector]:
        if not files:
            raise FitkitError("There is no effective area. Give --aeff FILE, or a column 'aeff'.")
        areas = [self._area(file) for file in files]
        needs_site = [area.local and area.site is None for area in areas]
        if len(sites) == sum(needs_site) < len(areas):
            remaining = iter(sites)
            sites = [next(remaining) if needs else NONE for needs in needs_site]
        for what, values in (("site", sites), ("uptime", uptimes)):
            if len(values) not in (0, len(areas)):
                raise FitkitError(
                    f"There are {len(areas)} effective areas and {len(values)} {what}(s). Give "
                    f"one for each in the same order, with '{NONE}' where there is none."
                )
        nones = [NONE] * len(areas)
        return [
            self._detector(area, site=_unless_none(site), uptime=_unless_none(uptime))
            for area, site, uptime in zip(areas, sites or nones, uptimes or nones, strict=True)
        ]


def read_events(
    path: PathLike, *, defaults: Mapping[str, Any] | None = None, **options: Any
) -> list[Event]:
    """Read a table with one event a row. Files are found from the table's own folder.

    Parameters
    ----------
    path
        Each row has a `map`, or else `host_ra` and `host_dec` with `host_distance` or
        `host_redshift`. Other columns are `name`, `time`, `window_start`, `window_stop`, `profile`,
        `aeff`, `site`, `uptime`, `seen`, `expected_background`, `background_error`, `ts`,
        `ts_samples`, `neutrinos`, `background` and `response`. In `aeff`, `site` and `uptime`,
        "|" separates the detectors. Any other column is refused if it looks like an input, and is
        otherwise named in a warning.
    defaults
        Values for empty cells, by the names above. `aeff`, `site` and `uptime` take one for each
        detector, as a list or separated by "|". A row with its own `aeff` takes no site or uptime
        from them.
    options
        `density`, and the `n_trials`, `rate_hz` and `seed` of each `Search`.

    Examples
    --------
    >>> names = "E_min[GeV] E_max[GeV] Dec_min Dec_max Aeff[m^2]"
    >>> np.savetxt("area.txt", [[1e2, 1e9, -90, 90, 0.1]], header=names)
    >>> _ = Path("hosts.csv").write_text(
    ...     "name,host_ra,host_dec,host_distance,seen,expected_background\\n"
    ...     "A,197.45,-23.38,40,1,0.2\\n"
    ... )
    >>> read_events("hosts.csv", defaults={"aeff": "area.txt"})
    [<Event A>]
    """
    defaults = _checked_defaults(defaults or {})
    table = read_table(path)
    if len(table) > MAX_EVENTS:
        raise FitkitError(f"{table.path} has {len(table)} events. Give {MAX_EVENTS} at most.")
    keys = columns_to_read(table)
    columns = {key: _cells(table, key) for key in keys}
    make = EventMaker(**options)
    events = []
    for row in range(len(table)):
        given = {key: cells[row] for key, cells in columns.items() if cells[row] is not None}
        shared = defaults
        if "aeff" in given:
            shared = {key: value for key, value in shared.items() if key not in LISTS}
        try:
            events.append(make(shared | given))
        except FitkitError as error:
            raise FitkitError(f"{table.place(row)}: {error}") from None
        if FOUND & columns.keys() and not FOUND & (shared | given).keys():
            raise FitkitError(
                f"{table.place(row)} does not say what the search found. Fill it in, or remove the "
                "row if the event was not searched. For nothing seen and no background, write 0 "
                "under 'seen' and 'expected_background'."
            )
    make.require_rate_used()
    return events


def _checked_defaults(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults as `EventMaker` takes them, with a list for the detectors."""
    checked = {}
    for key, value in defaults.items():
        if key not in COLUMNS:
            raise FitkitError(f"The defaults have {key!r}. Choose from {', '.join(COLUMNS)}.")
        is_text = key in LISTS and isinstance(value, str | os.PathLike)
        checked[key] = _for_each_detector(str(value)) if is_text else value
    return checked


def _for_each_detector(text: str) -> list[str]:
    return [part.strip() for part in text.split("|")]


def _cells(table: TextTable, key: str) -> list[Any]:
    """A column as `EventMaker` takes it, with None for an empty cell."""
    names = COLUMNS[key]
    if key in UNITS:
        numbers = column(table, *names, unit=UNITS[key], default=UNITS[key], empty=np.nan)
        return [None if np.isnan(number) else number for number in numbers.tolist()]
    if key in NUMBERS:
        if unit := table.unit(*names):
            raise FitkitError(
                f"{table.path}, column {table.name(*names)!r}, has the unit {unit!r}. Give plain "
                "numbers, such as 0.3 for an error of 30%."
            )
        return [None if np.isnan(x) else x for x in table.numbers(*names, empty=np.nan).tolist()]
    if key in ("window_start", "window_stop"):
        return _times(table, names)

    def value(text: str) -> str:
        is_word = _is_none(text) or text in PROFILES or text.replace(".", "", 1).isdecimal()
        if key not in FILES or (is_word and key != "map"):
            return text
        return str(table.path.parent / Path(text).expanduser())

    if key in LISTS:
        return [
            list(map(value, _for_each_detector(cell))) if cell else None
            for cell in table.text(*names)
        ]
    return [value(cell) if cell else None for cell in table.text(*names)]


def _times(table: TextTable, names: tuple[str, ...]) -> list[str | None]:
    """A window's ends as text. A bare number takes the unit in the column's name."""
    unit = table.unit(*names) or ""
    return [
        (cell or None) if np.isnan(number) else f"{number!r}{unit}"
        for cell, number in zip(
            table.text(*names), table.readable_numbers(*names).tolist(), strict=True
        )
    ]


def _localisation(given: Mapping[str, Any]) -> Localisation | PathLike:
    ra, dec, distance, redshift = (given.get(key) for key in HOST)
    has_host = any(given.get(key) is not None for key in HOST)
    if given.get("map") is not None:
        if has_host:
            raise FitkitError("There is both a map and a host. Give one of the two.")
        return given["map"]
    if ra is None or dec is None:
        raise FitkitError("There is no map. Give one, or a host's right ascension and declination.")
    return Localisation.from_host(ra_deg=ra, dec_deg=dec, distance_mpc=distance, redshift=redshift)


def _is_none(value: object) -> bool:
    return isinstance(value, str) and value.lower() in (NONE, "")


def _unless_none(value: Any) -> Any:
    return None if _is_none(value) else value
