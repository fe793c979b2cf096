"""Files in the layouts that collaborations release, which are read right or refused."""

import json

import numpy as np
import pytest
from scipy import stats

from fitkit import FitkitError
from fitkit_models.emission import Detector, Event, read_localisation, read_neutrinos

ICECUBE_HEADER = "E_min[GeV] E_max[GeV] cos(zenith)_min cos(zenith)_max Aeff[m^2]"


def samples(distance, names="luminosity_distance,ra,dec"):
    return np.rec.fromarrays([[distance] * 2, [1.0, 2.0], [0.1, 0.2]], names=names)


def mean_distance(path):
    where = read_localisation(path)
    return where.probability @ where.distance_mpc


def test_gwtc_1(h5py, tmp_path):
    path = tmp_path / "GW150914_GWTC-1.hdf5"
    sets = {"IMRPhenomPv2_posterior": 400.0, "Overall_posterior": 440.0, "prior": 2000.0}
    with h5py.File(path, "w") as file:
        for name, distance in sets.items():
            file[name] = samples(distance, "luminosity_distance_Mpc,right_ascension,declination")
    assert mean_distance(path) == 440
    assert mean_distance(f"{path}:IMRPhenomPv2_posterior") == 400


def test_pesummary(h5py, tmp_path):
    with h5py.File(tmp_path / "one.h5", "w") as file:
        file["C01:Mixed/posterior_samples"] = samples(440.0)
        file["C01:Mixed/injection_data"] = samples(np.nan)
        file["C01:Mixed/priors/samples"] = samples(2000.0)
    with h5py.File(tmp_path / "linked.h5", "w") as file:
        file["C01:Mixed"] = h5py.ExternalLink("one.h5", "C01:Mixed")
        file["C01:Mixed_wide_prior/posterior_samples"] = samples(500.0)
        file["loop"] = h5py.SoftLink("/")
    for name in ("one.h5", "one.h5:C01:Mixed", "linked.h5:C01:Mixed/posterior_samples"):
        assert mean_distance(tmp_path / name) == 440
    assert mean_distance(tmp_path / "linked.h5:C01:Mixed_wide_prior") == 500
    with pytest.raises(FitkitError, match="2 sets of samples"):
        read_localisation(tmp_path / "linked.h5")


def write_pycbc(h5py, path, filetype, shape=(3,)):
    columns = {"ra": [1, 2, 3], "dec": [0, 0, 0], "distance": [100, 200, 5000]}
    columns["logwt"] = [-2000, -2000 + np.log(3), -np.inf]
    with h5py.File(path, "w") as file:
        file.attrs["filetype"] = filetype
        for name, values in columns.items():
            file[f"samples/{name}"] = np.broadcast_to(values, shape).astype(float)
    return path


def test_pycbc_samples_are_weighted_once(h5py, tmp_path):
    assert mean_distance(write_pycbc(h5py, tmp_path / "a.hdf", "dynesty_file")) == pytest.approx(
        175
    )
    drawn = write_pycbc(h5py, tmp_path / "b.hdf", "posterior_file")
    assert mean_distance(drawn) == pytest.approx(5300 / 3)
    (tmp_path / "c.txt").write_text(f"ra dec distance logwt\n1 0 100 0\n2 0 200 {np.log(3)}\n")
    assert mean_distance(tmp_path / "c.txt") == pytest.approx(175)
    assert "these 2 effective samples" in read_localisation(tmp_path / "c.txt").notes[0]


def test_a_samplers_chains_are_no_posterior(h5py, tmp_path):
    with pytest.raises(FitkitError, match=r"shape \(2, 4, 3\).*burn-in"):
        read_localisation(write_pycbc(h5py, tmp_path / "a.hdf", "emcee_pt_file", (2, 4, 3)))


@pytest.mark.parametrize(
    ("header", "held"),
    [
        ("dt(s),RA(deg),Dec(deg),Angular uncertainty(deg),p-value(Bayesian)", 0.9),
        ("dt,RA (deg),Dec (deg),Angular Uncertainty (deg),p-value (generic transient)", 0.9),
        ("dt,RA,Dec,r90,E[TeV]", 0.9),
        ("dt,RA,Dec,AngErr[deg],E[TeV]", 1 - np.exp(-0.5)),
        ("dt,RA,Dec,sigma,p-value", 1 - np.exp(-0.5)),
    ],
)
def test_an_angular_error_holds_what_its_name_says(tmp_path, header, held):
    (tmp_path / "nu.csv").write_text(header + "\n-24.1,170.5,+11.1,0.53,0.0031\n")
    (sigma,) = read_neutrinos(tmp_path / "nu.csv").sigma_deg
    assert stats.rayleigh.cdf(0.53, scale=sigma) == pytest.approx(held)


def test_an_angular_uncertainty_of_unknown_kind_is_refused(tmp_path):
    (tmp_path / "nu.csv").write_text("dt,RA,Dec,Angular uncertainty,E[TeV]\n1,2,3,0.5,1\n")
    with pytest.raises(FitkitError, match=r"90% radius.*'r90' or 'sigma'"):
        read_neutrinos(tmp_path / "nu.csv")


def write_area(path, energy_bins, zenith_bins):
    energies = np.geomspace(1e2, 1e9, energy_bins + 1)
    cosines = np.linspace(-1, 1, zenith_bins + 1)
    rows = [
        (*energies[i : i + 2], *cosines[j : j + 2], 1)
        for i, j in np.ndindex(energy_bins, zenith_bins)
    ]
    np.savetxt(path, rows, "%.4g", header=ICECUBE_HEADER)
    return path


def test_only_icecubes_own_table_is_put_at_the_pole(tmp_path):
    assert Detector(write_area(tmp_path / "renamed.txt", 70, 200)).site == (-90, 0)
    other = write_area(tmp_path / "arca.txt", 7, 4)
    with pytest.raises(FitkitError, match="needs the detector's site"):
        Detector(other)
    assert Detector(other, site="arca").turns


def notice(tmp_path, *errors, **changes):
    """With the entries of GCN's icecube.lvk_nu_track_search."""
    places = [{"ra": 17.5, "dec": 16.1} | error for error in errors]
    content = {
        "ref_ID": "S230914ak",
        "trigger_time": "2023-09-14T11:14:01Z",
        "observation_start": "2023-09-14T11:05:41.000Z",
        "observation_stop": "2023-09-14T11:22:21.000Z",
        "n_events_coincident": len(places),
    }
    if places:
        content["coincident_events"] = [{"event_dt": 12.9, "localization": p} for p in places]
    (tmp_path / "notice.json").write_text(json.dumps(content | changes))
    return tmp_path / "notice.json"


def test_a_notice_has_radii_that_hold_what_it_says(tmp_path):
    errors = [
        {"ra_dec_error": 0.5},
        {"ra_dec_error": [1, 0.25, 30], "containment_probability": 0.5},
    ]
    tracks = read_neutrinos(notice(tmp_path, *errors))
    assert stats.rayleigh.cdf(0.5, scale=tracks.sigma_deg) == pytest.approx([0.9, 0.5])
    assert tracks.dt_s.tolist() == [12.9, 12.9]
    assert len(read_neutrinos(notice(tmp_path))) == 0
    with pytest.raises(FitkitError, match="no entry 'ra_dec_error'"):
        read_neutrinos(notice(tmp_path, {}))
    with pytest.raises(FitkitError, match="n_events_coincident is 2"):
        read_neutrinos(notice(tmp_path, n_events_coincident=2))


def test_a_notice_is_for_one_event_and_one_window(tmp_path, sky, area):
    path = sky.flat()
    found = {"neutrinos": notice(tmp_path), "seen": 0, "expected_background": 1}
    assert Event(path, area(1), **found).mjd == pytest.approx(60201.468067)
    with pytest.raises(FitkitError, match="notice is for S230914ak"):
        Event(path, area(1), time="2023-09-14T12:00:00", **found)
    with pytest.raises(FitkitError, match="covers -500 to 500 s"):
        Event(path, area(1), window=(0, "14d"), **found)
