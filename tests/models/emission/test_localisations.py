import numpy as np
import pytest
from astropy.io import fits
from astropy_healpix import healpy
from scipy import integrate, stats

from fitkit import FitkitError
from fitkit_models.emission import Event, emission_limits, read_localisation
from fitkit_models.emission.inputs import pixels, skymaps
from fitkit_models.emission.inputs.distances import distance_nodes, peak_and_width


def limits(path, aeff):
    (event,) = emission_limits(Event(path, aeff)).events
    return event.fluence.upper, event.e_iso.upper


def test_pixel_centres_are_those_of_astropy():
    rng = np.random.default_rng(0)
    order = rng.integers(0, 30, 5000)
    index = rng.integers(12 * 4**order)
    assert np.array_equal(pixels.from_uniq(4 * 4**order + index), (order, index))
    colatitude, ra = healpy.pix2ang(2**order, index, nest=True)
    assert np.array(pixels.centres(order, index)) == pytest.approx(
        np.array([ra, np.cos(colatitude)]), abs=1e-9
    )


@pytest.mark.parametrize("order", [0, 5, 12])
def test_directions_lie_in_the_pixels_of_astropy(order):
    ra, sin_dec = np.random.default_rng(0).uniform([[-7], [-1]], [[7], [1]], (2, 5000))
    expected = healpy.ang2pix(2**order, np.arccos(sin_dec), ra % (2 * np.pi), nest=True)
    assert np.array_equal(pixels.containing(order, ra, np.arcsin(sin_dec)), expected)
    north, south = pixels.containing(order, np.zeros(2), np.arcsin([1.0, -1.0]))
    assert (north, south) == (4**order - 1, 8 * 4**order)


@pytest.mark.parametrize("mu", [-3000, -100, 0, 150, 400, 5000])
def test_distance_integral_is_quadrature(mu):
    peak, width = peak_and_width(np.array([mu]), np.array([100.0]))
    (nodes,), (weights,) = distance_nodes(peak, width)
    r = np.linspace(1e-3, 12, 200_001) * peak
    density = r**2 * np.exp(stats.norm.logpdf(r, mu, 100) - stats.norm.logpdf(peak, mu, 100))
    exact = integrate.simpson(density * np.exp(-2.3 * (peak / r) ** 2)) / integrate.simpson(density)
    assert weights @ np.exp(-2.3 * (peak / nodes) ** 2) == pytest.approx(exact, rel=5e-4)


def test_one_map_gives_one_limit_in_every_layout(sky, aeff_file, monkeypatch):
    monkeypatch.setattr(skymaps, "PIECE_BYTES", 50_000)
    expected = limits(sky.flat(), aeff_file)
    for path in (
        sky.flat("ring.fits", nest=False),
        sky.flat("wide.fits.gz", nest=False, up=2, wide=True),
        sky.flat("fine.fits.gz", up=4),
        sky.flat("gpc.fits", mu=sky.mu / 1e3, units=["pix-1", "Gpc", "Mpc"]),
        sky.flat("alert.fits.gz").rename(sky.folder / "alert.fits.gz,0"),
        sky.multi_order(),
    ):
        assert limits(path, aeff_file) == pytest.approx(expected, rel=1e-9), path


def test_samples_of_a_map_give_its_limit(h5py, sky, aeff_file, tmp_path):
    path = sky.flat()
    ra, sin_dec, distance = read_localisation(path).draw(np.random.default_rng(1), 20_000)
    samples = {"ra": ra, "dec": np.arcsin(sin_dec), "luminosity_distance": distance}
    with h5py.File(tmp_path / "samples.h5", "w") as file:
        file["run/posterior_samples"] = np.rec.fromarrays(samples.values(), names=list(samples))
        file["run/priors/samples/ra"] = file["run/priors/samples/dec"] = np.zeros(5)
    found = limits(tmp_path / "samples.h5", aeff_file)
    assert found == pytest.approx(limits(path, aeff_file), rel=0.03)
    table = np.column_stack([np.degrees(ra), np.degrees(samples["dec"]), distance])
    np.savetxt(tmp_path / "samples.dat", table, header="ra[deg] dec[deg] distance")
    assert limits(tmp_path / "samples.dat", aeff_file) == pytest.approx(found, rel=1e-6)
    np.savetxt(tmp_path / "degrees.dat", table[:9], header="ra dec distance")
    with pytest.raises(FitkitError, match="Give radians"):
        read_localisation(tmp_path / "degrees.dat")


def test_one_of_several_sets_of_samples_must_be_named(h5py, tmp_path):
    with h5py.File(tmp_path / "two.h5", "w") as file:
        for name, dec in (("C01:A", 0.1), ("C01:B", 0.2)):
            file[f"{name}/ra"], file[f"{name}/dec"] = [1.0], [dec]
            file[f"{name}/geocent_time"] = [1126259462.4]
    with pytest.raises(FitkitError, match="2 sets of samples"):
        read_localisation(tmp_path / "two.h5")
    chosen = read_localisation(f"{tmp_path}/two.h5:C01:B")
    assert chosen.directions[1] == pytest.approx(np.sin(0.2))
    assert chosen.mjd == pytest.approx(57279.4102477, abs=1e-6)


def test_a_map_without_distances_says_why_it_gives_no_energy(sky, aeff_file):
    (event,) = emission_limits(Event(sky.flat("2d.fits", distances=False), aeff_file)).events
    assert event.fluence.upper == limits(sky.flat(), aeff_file)[0]
    assert event.e_iso.upper is None
    assert "2d.fits has no distances" in event.e_iso.reason


@pytest.mark.parametrize("name", ["cut.fits", "cut.fits.gz"])
@pytest.mark.parametrize("share", [0.05, 0.6])
def test_a_truncated_file_is_refused(sky, name, share):
    path = sky.flat(name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(FitkitError, match="truncated"):
        read_localisation(path)


def without_ordering(sky):
    fits.delval(path := sky.flat(), "ORDERING", ext=1)
    return path


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda sky: sky.flat(probability=0.9 * sky.probability), "not normalised.*0.9"),
        (lambda sky: sky.flat(probability=0 * sky.probability), "not normalised"),
        (lambda sky: sky.flat(probability=sky.probability - 1e-6), "probability of -"),
        (lambda sky: sky.flat(probability=np.nan * sky.probability), "probability of nan"),
        (lambda sky: sky.flat(coord="G"), "not in equatorial"),
        (lambda sky: sky.flat(units=["pix-1", "furlong", "Mpc"]), "DISTMU.*'furlong'"),
        (lambda sky: sky.flat(units=["K", "Mpc", "Mpc"]), "PROB.*'K'"),
        (lambda sky: sky.multi_order(repeat=1), "overlap"),
        (lambda sky: sky.folder / "absent.fits", "no file"),
        (without_ordering, "ORDERING"),
    ],
)
def test_a_bad_map_is_explained(sky, make, message):
    with pytest.raises(FitkitError, match=message):
        read_localisation(make(sky))


def test_unsigned_scaled_and_lower_case_columns(sky, aeff_file):
    path = sky.multi_order()
    stored = fits.getdata(path)
    table = fits.BinTableHDU.from_columns(
        [
            fits.Column("uniq", "K", bzero=2**63, array=stored["UNIQ"].astype(np.uint64)),
            fits.Column("probdensity", "D", array=stored["PROBDENSITY"]),
            fits.Column("distmu", "D", array=(stored["DISTMU"] - 100) / 4),
            fits.Column("distsigma", "D", array=stored["DISTSIGMA"]),
        ]
    )
    table.header.update(ORDERING="NUNIQ", COORDSYS="C")
    table.writeto(sky.folder / "scaled.fits")
    fits.setval(sky.folder / "scaled.fits", "TSCAL3", value=4, ext=1)
    fits.setval(sky.folder / "scaled.fits", "TZERO3", value=100, ext=1)
    assert limits(sky.folder / "scaled.fits", aeff_file) == pytest.approx(limits(path, aeff_file))


def test_nside_may_be_stored_as_text(sky):
    path = sky.flat()
    expected = read_localisation(path).probability
    fits.setval(path, "NSIDE", value=str(fits.getval(path, "NSIDE", ext=1)), ext=1)
    assert np.array_equal(read_localisation(path).probability, expected)
    fits.setval(path, "NSIDE", value="many", ext=1)
    with pytest.raises(FitkitError, match="NSIDE 'many'"):
        read_localisation(path)
