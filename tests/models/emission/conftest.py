"""Small sky maps and effective areas, written as users' files are."""

from functools import partial

import numpy as np
import pytest
from astropy.io import fits
from astropy_healpix import healpy
from sky_files import write_map

from fitkit.cli.main import main
from fitkit_models.emission import EffectiveArea, Spectrum

NSIDE = 16


class Sky:
    """Writes maps of one blob, whose distance changes across it."""

    def __init__(self, folder):
        self.folder = folder
        vectors = np.array(healpy.pix2vec(NSIDE, np.arange(12 * NSIDE**2), nest=True))
        self.probability = np.exp(12 * np.ravel(healpy.ang2vec(40, -5, lonlat=True)) @ vectors)
        self.probability /= self.probability.sum()
        self.mu, self.sigma = 400 + 200 * vectors[2], np.full(len(self.probability), 120.0)

    def flat(self, name="flat.fits", *, nest=True, up=1, distances=True, wide=False, **changes):
        columns = [changes.pop(key, getattr(self, key)) for key in ("probability", "mu", "sigma")]
        columns = [np.repeat(column, up**2) for column in columns][: 3 if distances else 1]
        columns[0] = columns[0] / up**2
        units = changes.pop("units", ["pix-1", "Mpc", "Mpc"])
        header = {"COORDSYS": changes.pop("coord", "C")}
        header |= {key.upper().replace("_", "-"): value for key, value in changes.items()}
        write_map(self.folder / name, columns, header, units=units, nest=nest, wide=wide)
        return self.folder / name

    def multi_order(self, name="multi.fits", *, repeat=0):
        """The same map, with every third pixel given as its four children, in no order."""
        pixel = np.arange(len(self.probability))
        whole, parent = pixel[pixel % 3 > 0], np.repeat(pixel[::3], 4)
        uniq = np.append(
            4 * NSIDE**2 + whole, 16 * NSIDE**2 + 4 * parent + np.arange(len(parent)) % 4
        )
        order = np.random.default_rng(0).permutation(len(uniq))
        order = np.append(order, order[:repeat])
        rows = np.append(whole, parent)[order]
        density = self.probability / healpy.nside2pixarea(NSIDE)
        table = fits.BinTableHDU.from_columns(
            [
                fits.Column("UNIQ", "K", array=uniq[order]),
                fits.Column("PROBDENSITY", "D", unit="sr-1", array=density[rows]),
                fits.Column("DISTMU", "D", unit="Mpc", array=self.mu[rows]),
                fits.Column("DISTSIGMA", "D", unit="Mpc", array=self.sigma[rows]),
            ]
        )
        table.header.update(ORDERING="NUNIQ", COORDSYS="C")
        table.writeto(self.folder / name)
        return self.folder / name


@pytest.fixture
def sky(tmp_path):
    return Sky(tmp_path)


@pytest.fixture
def area():
    """Makes an effective area with the acceptance c in equal bands of sin(dec)."""

    def make(*c):
        energies = np.array([1e2, 1e9])
        edges = np.degrees(np.arcsin(np.linspace(-1, 1, len(c) + 1)))
        values = np.array([c]) / Spectrum().neutrinos(energies)
        return EffectiveArea(values, energy_edges_gev=energies, dec_edges_deg=edges)

    return make


@pytest.fixture
def aeff_file(tmp_path):
    """c is 0.1 in the south and 10 in the north, to 1e-7."""
    path = tmp_path / "IC86-TabulatedAeff.txt"
    path.write_text(
        "# E_min[GeV] E_max[GeV] cos(zenith)_min cos(zenith)_max Aeff[m^2]\n"
        "1e2 1e9 -1 0 0.1\n1e2 1e9 0 1 0.001\n"
    )
    return path


@pytest.fixture
def fitkit(capsys):
    """Runs a command, and gives what it prints, or its error."""

    def outcome(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        captured = capsys.readouterr()
        return captured.err if stop.value.code else captured.out

    return outcome


@pytest.fixture
def limit(fitkit):
    return partial(fitkit, "limit")


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")
