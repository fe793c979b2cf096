"""A detector: its effective area, where it stands and when it was taking data."""

import os
import re
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, finite_array
from fitkit.errors import FitkitError, unknown_name
from fitkit.files.paths import PathLike, expanded
from fitkit.files.tables import read_table
from fitkit_models.emission.inputs.columns import require
from fitkit_models.emission.inputs.effective_area import EffectiveArea, read_effective_area

# Latitude and east longitude in degrees, to the arcminute.
SITES = {"icecube": (-90.0, 0.0), "arca": (36.267, 16.1), "orca": (42.8, 6.033)}
SITE_NAMES = {"icecube": "IceCube", "arca": "ARCA", "orca": "ORCA"}
RUN_RULE = "a run needs a start and a later stop, both in MJD."


class Detector:
    """A neutrino detector.

    Parameters
    ----------
    effective_area
        An `EffectiveArea`, or its file.
    site
        For a table in local zenith: "icecube", "arca", "orca", or (latitude, east longitude) in
        degrees.
    uptime
        The runs, as a file or an array of (start, stop) in MJD. By default it is always on.

    Examples
    --------
    >>> up_going = EffectiveArea([[1e4]], energy_edges_gev=[1e2, 1e9], cos_zenith_edges=[-1, 0])
    >>> print(Detector(up_going, site="arca", uptime=[(60000, 60010)]))
    the effective area at latitude 36.267°, longitude 16.1°, with its uptime
    """

    def __init__(
        self,
        effective_area: EffectiveArea | PathLike,
        *,
        site: str | tuple[float, float] | None = None,
        uptime: PathLike | ArrayLike | None = None,
    ) -> None:
        area = effective_area
        if not isinstance(area, EffectiveArea):
            area = read_effective_area(area)
        if site is not None and not area.local:
            raise FitkitError(f"{area.source} is tabulated in declination. Leave out its site.")
        if site is None and area.local:
            site = area.site
        if site is None and area.local:
            raise FitkitError(
                f"{area.source} is tabulated in local zenith, so it needs the detector's site. "
                "Give --site icecube, arca or orca (site= in Python), or a latitude and longitude."
            )
        self.effective_area = area
        self.site = None if site is None else _coordinates(site)
        self.uptime = None if uptime is None else _runs(uptime)
        self.uptime_source = expanded(uptime) if isinstance(uptime, str | os.PathLike) else None

    def __repr__(self) -> str:
        return f"<Detector: {self}>"

    def __str__(self) -> str:
        text = self.effective_area.source
        if self.site is not None:
            text += f" at latitude {self.site[0]:g}°, longitude {self.site[1]:g}°"
        return text + (", with its uptime" if self.uptime is not None else ", taken as always on")

    @property
    def place(self) -> str | None:
        """A short name for where it stands, if that is known.

        :meta private:
        """
        site = self.site or SITES.get(self.effective_area.site or "")
        if site is None:
            return None
        names = [SITE_NAMES[name] for name, known in SITES.items() if known == site]
        return names[0] if names else f"{site[0]:g}°, {site[1]:g}°"

    @property
    def turns(self) -> bool:
        """Whether its view of the sky depends on the time.

        :meta private:
        """
        return self.site is not None and abs(self.site[0]) < 90


def _coordinates(site: str | tuple[float, float]) -> tuple[float, float]:
    if isinstance(site, str) and site.strip().lower() in SITES:
        return SITES[site.strip().lower()]
    with suppress(TypeError, ValueError):
        parts = re.split(r"[,\s]+", site.strip()) if isinstance(site, str) else site
        latitude, longitude = map(float, parts)
        if abs(latitude) <= 90 and abs(longitude) <= 360:
            return latitude, longitude
    error = unknown_name("site", str(site), SITES)
    raise FitkitError(f"{error} Or give the latitude and east longitude in degrees: '36.3,16.1'.")


def _runs(uptime: PathLike | ArrayLike) -> Floats:
    """Runs in order of their start, with stops that never fall."""
    if isinstance(uptime, str | os.PathLike):
        runs = _read_runs(uptime)
    else:
        runs = finite_array(uptime, "The uptime")
        if runs.shape[1:] != (2,) or not len(runs) or (runs[:, 0] > runs[:, 1]).any():
            raise FitkitError(f"The uptime, of shape {runs.shape}, is no list of runs: {RUN_RULE}")
    runs = runs[np.argsort(runs[:, 0])]
    runs[:, 1] = np.maximum.accumulate(runs[:, 1])
    return runs


def _read_runs(path: PathLike) -> Floats:
    table = read_table(path)
    if table.names:
        starts = table.numbers("MJD_start", "start", "start_mjd")
        stops = table.numbers("MJD_stop", "stop", "stop_mjd", "MJD_end", "end")
    else:
        starts = table.numbers(0)
        stops = table.numbers(1)
    require(table, starts <= stops, RUN_RULE)
    return np.column_stack([starts, stops])
