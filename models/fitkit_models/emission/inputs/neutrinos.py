"""Reconstructed neutrinos: an event's candidates, or a sample of the background."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, element, finite_array
from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike, existing_file, format_suffix
from fitkit.files.tables import TextTable, read_table
from fitkit_models.emission.inputs.columns import column, energies_gev, require
from fitkit_models.emission.inputs.notices import Notice, read_notice
from fitkit_models.emission.inputs.times import SECONDS_A_DAY

RANGES = {
    "ra_deg": (-360, 360),
    "dec_deg": (-90, 90),
    "sigma_deg": (1e-4, 180),
    "energy_gev": (1e-3, 1e15),
    "dt_s": (-1e9, 1e9),
    "mjd": (4e4, 1e5),
}
ENERGY_NAMES = ("energy", "E", "log10(E/GeV)", "log10(E/TeV)", "energy_gev", "energy_tev")
DELAY_NAMES = ("dt", "dt_s", "time difference")
SIGMA_NAMES = ("sigma_deg", "AngErr", "sigma", "angular error")
RADIUS_NAMES = ("r90_deg", "r90", "radius90")
UNCERTAINTY_NAMES = ("angular uncertainty", "angular uncertainty(deg)")
SIGMAS_IN_RADIUS = np.sqrt(-2 * np.log(0.1))  # of the circle that holds 90% of a 2D Gaussian


class Neutrinos:
    """A list of reconstructed neutrinos. `Neutrinos()` is an empty one.

    Parameters
    ----------
    ra_deg, dec_deg, sigma_deg
        The direction of each, and the width along each axis of its Gaussian error.
    energy_gev
        The reconstructed energy, which a search with an energy response needs.
    dt_s, mjd
        The time: seconds after the event, or absolute.
    source, notice
        The file that they were read from, and what it says of its search if it is a notice.

    Examples
    --------
    >>> Neutrinos(ra_deg=[132.6, 167.0], dec_deg=[-16.6, 12.0], sigma_deg=[0.4, 2], dt_s=[37, 163])
    <2 neutrinos>
    """

    def __init__(
        self,
        *,
        ra_deg: ArrayLike = (),
        dec_deg: ArrayLike = (),
        sigma_deg: ArrayLike = (),
        energy_gev: ArrayLike | None = None,
        dt_s: ArrayLike | None = None,
        mjd: ArrayLike | None = None,
        source: str | None = None,
        notice: Notice | None = None,
    ) -> None:
        self.ra_deg = _checked("ra_deg", ra_deg)
        self.dec_deg = self._column("dec_deg", dec_deg)
        self.sigma_deg = self._column("sigma_deg", sigma_deg)
        self.energy_gev = None if energy_gev is None else self._column("energy_gev", energy_gev)
        self.dt_s = None if dt_s is None else self._column("dt_s", dt_s)
        self.mjd = None if mjd is None else self._column("mjd", mjd)
        self.source = source
        self.notice = notice

    def __len__(self) -> int:
        return len(self.ra_deg)

    def __repr__(self) -> str:
        return f"<{len(self)} neutrinos>"

    def delays(self, event_mjd: float | None) -> Floats:
        """Seconds from the event to each neutrino. With `dt_s`, the event needs no time.

        :meta private:
        """
        if self.dt_s is not None:
            return self.dt_s
        if not len(self):
            return np.empty(0)
        if self.mjd is None or event_mjd is None:
            raise FitkitError(
                "The candidate neutrinos need times: dt[s] after the event, or an MJD together "
                "with the event's time."
            )
        return (self.mjd - event_mjd) * SECONDS_A_DAY

    def between(self, start_s: float, stop_s: float, event_mjd: float | None) -> "Neutrinos":
        """Those that came so many seconds after the event, with their times as `dt_s`.

        Parameters
        ----------
        start_s, stop_s
            The first and the last time that is kept.
        event_mjd
            The event's time. It may be None if the neutrinos have `dt_s`.

        Returns
        -------
        Neutrinos
            In the same order.

        Examples
        --------
        >>> tracks = Neutrinos(ra_deg=[10, 20], dec_deg=[5, 6], sigma_deg=[1, 1], dt_s=[37, 900])
        >>> tracks.between(-500, 500, None).dt_s.tolist()
        [37.0]
        >>> track = Neutrinos(ra_deg=[10], dec_deg=[5], sigma_deg=[1], mjd=[60000.25])
        >>> track.between(0, 86400, event_mjd=60000).dt_s.tolist()
        [21600.0]
        """
        delays = self.delays(event_mjd)
        kept = (delays >= start_s) & (delays <= stop_s)
        return Neutrinos(
            ra_deg=self.ra_deg[kept],
            dec_deg=self.dec_deg[kept],
            sigma_deg=self.sigma_deg[kept],
            energy_gev=None if self.energy_gev is None else self.energy_gev[kept],
            dt_s=delays[kept],
        )

    def energies(self) -> Floats:
        """The reconstructed energies in GeV, for a search that cannot do without them.

        :meta private:
        """
        if self.energy_gev is None and len(self):
            raise FitkitError(
                f"A list of {len(self)} neutrino(s) has no energies, and the search has an energy "
                "response. Add a column such as E[TeV], or leave out the response."
            )
        return np.empty(0) if self.energy_gev is None else self.energy_gev

    def rate_hz(self) -> float:
        """The rate in live time, from the median gap, which the detector's pauses hardly move.

        Returns
        -------
        float
            ln 2 over the median time between neutrinos, which need their `mjd`.

        Examples
        --------
        >>> seconds = np.random.default_rng(1).uniform(0, 1e6, 4000)
        >>> ones = np.ones(4000)
        >>> sample = Neutrinos(ra_deg=ones, dec_deg=ones, sigma_deg=ones, mjd=6e4 + seconds / 86400)
        >>> print(f"{sample.rate_hz():.3f} Hz")
        0.004 Hz
        """
        gap = 0.0 if self.mjd is None else np.median(np.diff(np.sort(self.mjd))) * SECONDS_A_DAY
        if not gap > 0:
            raise FitkitError(
                "The background sample has no times that give its rate. Add a column MJD, or give "
                "--background-rate (rate_hz= in Python)."
            )
        return float(np.log(2) / gap)

    def _column(self, name: str, given: ArrayLike) -> Floats:
        values = _checked(name, given)
        if len(values) != len(self):
            raise FitkitError(
                f"There are {len(self)} neutrinos and {len(values)} values of {name}. "
                "Give one for each."
            )
        return values


def _checked(name: str, given: ArrayLike) -> Floats:
    values = finite_array(given, f"The neutrinos' {name}").ravel()
    low, high = RANGES[name]
    if (wrong := (values < low) | (values > high)).any():
        raise FitkitError(
            f"The neutrinos' {name} has {element(values, wrong)}. Give {low:g} to {high:g}."
        )
    return values


def read_neutrinos(path: PathLike) -> Neutrinos:
    """Read a table of neutrinos, such as IceCube's public event lists, or IceCube's JSON notice.

    Parameters
    ----------
    path
        A table has the columns RA, Dec and the angular error, in degrees unless they say
        otherwise; the time, as dt[s] or MJD; and perhaps the energy, as in E[TeV] or
        log10(E/GeV). The error is AngErr or sigma for the width of a Gaussian along each axis, or
        r90 for the radius that holds 90%. A file that ends in .json is a notice. The word "none"
        gives an empty list.

    Examples
    --------
    >>> _ = Path("tracks.csv").write_text("dt[s],RA,Dec,r90\\n12.9,17.48,16.15,0.5\\n")
    >>> read_neutrinos("tracks.csv").sigma_deg.round(3).tolist()
    [0.233]
    """
    if isinstance(path, str) and path.lower() == "none":
        return Neutrinos()
    file = existing_file(path)
    if format_suffix(file) == ".json":
        notice, listed = read_notice(file)
        try:
            return Neutrinos(**listed, source=str(file), notice=notice)
        except FitkitError as error:
            raise FitkitError(f"{file}: {error}") from None

    table = _table(file)
    columns = {
        "ra_deg": _degrees(table, "ra_deg", "ra", "right ascension"),
        "dec_deg": _degrees(table, "dec_deg", "dec", "declination"),
        "sigma_deg": _sigma_deg(table),
    }
    if table.has(*ENERGY_NAMES):
        columns["energy_gev"] = energies_gev(table, table.index(*ENERGY_NAMES))
    if table.has(*DELAY_NAMES):
        columns["dt_s"] = column(table, *DELAY_NAMES, unit="s", default="s")
    if table.has("mjd"):
        columns["mjd"] = table.numbers("mjd")
    for name, values in columns.items():
        low, high = RANGES[name]
        require(table, (values >= low) & (values <= high), f"{name} must be {low:g} to {high:g}.")
    return Neutrinos(**columns, source=str(file), notice=None)


def _table(file: Path) -> TextTable:
    try:
        return read_table(file)
    except FitkitError as error:
        if "no rows" not in str(error):
            raise
        raise FitkitError(f"{error} If no neutrino was seen, give 'none' in its place.") from None


def _degrees(table: TextTable, *names: str) -> Floats:
    return column(table, *names, unit="deg", default="deg")


def _sigma_deg(table: TextTable) -> Floats:
    if table.has(*SIGMA_NAMES) or not table.has(*RADIUS_NAMES, *UNCERTAINTY_NAMES):
        return _degrees(table, *SIGMA_NAMES)
    # Of the tables with an "angular uncertainty", only IceCube's circulars have p-values.
    is_circular = any(name.lower().startswith("p-value") for name in table.names)
    if table.has(*RADIUS_NAMES) or is_circular:
        return _degrees(table, *RADIUS_NAMES, *UNCERTAINTY_NAMES) / SIGMAS_IN_RADIUS
    raise FitkitError(
        f"{table.path} has a column {table.name(*UNCERTAINTY_NAMES)!r}, which is a 90% radius in "
        "IceCube's circulars and the σ of a Gaussian in papers. Call it 'r90' or 'sigma'."
    )
