"""A detector's effective area, by neutrino energy and by declination or local zenith."""

import re

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, Ints, element, finite_array
from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike
from fitkit.files.tables import TextTable, read_table
from fitkit_models.emission.inputs.columns import column, energies_gev, require
from fitkit_models.emission.inputs.spectrum import Spectrum

# The tables of IceCube's all-sky point-source data, such as IC86-2012-TabulatedAeff.txt.
ICECUBE_COLUMNS = ("E_min[GeV]", "E_max[GeV]", "cos(zenith)_min", "cos(zenith)_max", "Aeff[m^2]")
ICECUBE_BINS = (70, 200)
ICECUBE_FILE = re.compile(r"IC\d\d.*TabulatedAeff")
TEN_YEAR_FILE = re.compile(r"IC\d\d.*effectiveArea")  # in declination


class EffectiveArea:
    """An effective area that is constant within each bin, and zero outside its table.

    Parameters
    ----------
    area_cm2
        Of shape (energy bins, direction bins).
    energy_edges_gev
        Increasing edges in true neutrino energy.
    dec_edges_deg, cos_zenith_edges
        Increasing edges in one of the two. A cos(zenith) of 1 is overhead, and needs a `Detector`
        with a site.
    source
        What messages and results call it.
    site
        Where the detector stands, if the table is known to be one site's.

    Attributes
    ----------
    edges
        In sin(dec), or in cos(zenith) if the table is `local`.

    Examples
    --------
    >>> EffectiveArea([[10, 1e3]], energy_edges_gev=[1e2, 1e9], dec_edges_deg=[-90, 0, 90])
    <EffectiveArea: (1, 2) bins from the effective area>
    """

    def __init__(
        self,
        area_cm2: ArrayLike,
        *,
        energy_edges_gev: ArrayLike,
        dec_edges_deg: ArrayLike | None = None,
        cos_zenith_edges: ArrayLike | None = None,
        source: str = "the effective area",
        site: str | None = None,
    ) -> None:
        if dec_edges_deg is not None and cos_zenith_edges is None:
            edges = np.sin(np.radians(_edges(dec_edges_deg, "declination", -90, 90, source)))
        elif cos_zenith_edges is not None and dec_edges_deg is None:
            edges = _edges(cos_zenith_edges, "cos(zenith)", -1, 1, source)
        else:
            raise FitkitError("Give an effective area one of dec_edges_deg and cos_zenith_edges.")
        energies = _edges(energy_edges_gev, "energy", 1e-9, 1e15, source)
        area = finite_array(area_cm2, f"The area of {source}")
        if area.shape != (shape := (len(energies) - 1, len(edges) - 1)):
            raise FitkitError(
                f"The area of {source} has shape {area.shape}, and its edges make {shape}. "
                "Index it [energy, direction]."
            )
        if (area < 0).any():
            raise FitkitError(
                f"The area of {source} has {element(area, area < 0)}. Give 0 or more."
            )
        self.area_cm2 = area
        self.energy_edges_gev = energies
        self.edges = edges
        self.local = dec_edges_deg is None
        self.source = source
        self.site = site

    def __repr__(self) -> str:
        return f"<EffectiveArea: {self.area_cm2.shape} bins from {self.source}>"

    def counts(self, spectrum: Spectrum) -> Floats:
        """The expected neutrinos for a fluence of 1 GeV/cm², by energy bin and by `band`.

        The last column is zero, for the directions that the table leaves out.

        :meta private:
        """
        counts = self.area_cm2 * spectrum.neutrinos(self.energy_edges_gev)[:, None]
        return np.pad(counts, [(0, 0), (0, 1)])

    def band(self, coordinate: Floats) -> Ints:
        """The direction bin of each sin(dec) or cos(zenith); one past the last if it has none.

        :meta private:
        """
        band = np.searchsorted(self.edges[1:-1], coordinate, side="right")
        inside = (coordinate >= self.edges[0] - 1e-9) & (coordinate <= self.edges[-1] + 1e-9)
        return np.where(inside, band, len(self.edges) - 1)


def _edges(values: ArrayLike, what: str, low: float, high: float, source: str) -> Floats:
    edges = finite_array(values, f"The list of {what} edges of {source}")
    if edges.ndim != 1 or len(edges) < 2 or (np.diff(edges) <= 0).any():
        raise FitkitError(f"The {what} edges of {source} must be two or more increasing values.")
    if (outside := (edges < low - 1e-12) | (edges > high + 1e-12)).any():
        raise FitkitError(
            f"The {what} edges of {source} have {element(edges, outside)}. "
            f"Give values from {low:g} to {high:g}."
        )
    return edges


def read_effective_area(path: PathLike) -> EffectiveArea:
    """Read a table with one row a bin, as IceCube and KM3NeT release them.

    The columns are found by name: the lower and upper edges in energy and in declination or
    cos(zenith), and the area with its unit. A table in cos(zenith) needs a `Detector` with a
    site, unless it is one that IceCube has released.

    Parameters
    ----------
    path
        A text table, which may be gzipped.

    Returns
    -------
    EffectiveArea
        In cm² and GeV, whatever the table's units.

    Examples
    --------
    >>> names = "E_min[GeV] E_max[GeV] Dec_min[deg] Dec_max[deg] Aeff[m^2]"
    >>> np.savetxt("area.txt", [[1e2, 1e9, -90, 0, 0.01], [1e2, 1e9, 0, 90, 1]], header=names)
    >>> read_effective_area("area.txt").area_cm2.tolist()
    [[100.0, 10000.0]]
    """
    if ".fits" in str(path).rpartition("/")[2].lower():
        raise FitkitError(
            f"{path} is a FITS file, as sky maps are, and stands where the effective area belongs. "
            "Give a text table: Event(sky_map, effective_area), or fitkit limit MAP --aeff FILE."
        )
    table = read_table(path)
    names = [re.sub(r"[\s_]", "", name.lower()) for name in table.names]
    energy = _edge_columns(names, r"^(log10\()?(nu)?e(nu|nergy|min|max|low|high|\b)")
    zenith = _edge_columns(names, r"^cos\(?zen")
    dec = _edge_columns(names, r"^dec")
    areas = [i for i, name in enumerate(names) if re.match(r"aeff|effectivearea|area", name)]
    direction = dec or zenith
    if energy is None or direction is None or len(areas) != 1:
        raise FitkitError(
            f"{table.path} is no effective-area table: its columns are {list(table.names)}. Name "
            "them E_min[GeV], E_max[GeV], Dec_min[deg], Dec_max[deg] and Aeff[cm^2]."
        )
    area = column(table, areas[0], unit="cm^2")
    require(table, area >= 0, "the area is negative. Give 0 or more.")
    energy_edges, row = _bins(table, *(energies_gev(table, i) for i in energy))
    ends = [column(table, i, unit="deg", default="deg") for i in dec or ()]
    edges, band = _bins(table, *(ends or map(table.numbers, direction)))
    shape = (len(energy_edges) - 1, len(edges) - 1)
    filled = np.bincount(row * shape[1] + band, minlength=shape[0] * shape[1]).reshape(shape)
    if (filled != 1).any():
        i, j = np.argwhere(filled != 1)[0]
        raise FitkitError(
            f"{table.path} has {filled[i, j]} rows for the bin that starts at "
            f"{energy_edges[i]:.4g} GeV and {edges[j]:g}. It may be truncated. Give each bin once."
        )
    grid = np.zeros(shape)
    grid[row, band] = area
    return EffectiveArea(
        grid,
        energy_edges_gev=energy_edges,
        dec_edges_deg=edges if dec else None,
        cos_zenith_edges=None if dec else edges,
        source=str(table.path),
        site="icecube" if _is_icecube_release(table, shape) else None,
    )


def _is_icecube_release(table: TextTable, shape: tuple[int, int]) -> bool:
    """Whether a table is one of IceCube's. Anyone's may copy their columns."""
    if TEN_YEAR_FILE.match(table.path.name) and table.has("Dec_nu_min"):
        return True
    named = ICECUBE_FILE.match(table.path.name) is not None
    return table.names == ICECUBE_COLUMNS and (shape == ICECUBE_BINS or named)


def _edge_columns(names: list[str], pattern: str) -> tuple[int, int] | None:
    matching = [i for i, name in enumerate(names) if re.search(pattern, name)]
    low = [i for i in matching if re.search("min|low", names[i])]
    high = [i for i in matching if re.search("max|high", names[i])]
    return (low[0], high[0]) if len(low) == len(high) == 1 else None


def _bins(table: TextTable, low: Floats, high: Floats) -> tuple[Floats, Ints]:
    """The edges of bins that touch each other, and the bin of each row."""
    edges, bin_of_row = np.unique(low, return_inverse=True)
    edges = np.append(edges, high.max())
    touching = np.abs(edges[bin_of_row + 1] - high) < 0.02 * (high - low)
    require(table, touching, "this bin does not end where the next begins. Give every bin a row.")
    return edges, bin_of_row
