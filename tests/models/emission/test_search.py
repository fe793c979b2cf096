"""The odds-ratio search and its injections."""

import numpy as np
import pytest
from scipy import stats

from fitkit import FitkitError
from fitkit_models.emission import (
    Detector,
    EffectiveArea,
    EnergyResponse,
    Event,
    Localisation,
    Neutrinos,
    Search,
    Spectrum,
    Window,
    emission_limits,
    read_localisation,
    read_neutrinos,
)
from fitkit_models.emission.inputs import pixels
from fitkit_models.emission.inputs.view import View
from fitkit_models.emission.search.injection import Injector
from fitkit_models.emission.search.run import SearchRun
from fitkit_models.emission.search.smoothing import SmoothedMap

RESPONSE = EnergyResponse([1e2, 1e3, 1e9], [1e2, 1e4, 1e6], [[1, 0], [0.5, 0.5]])
AREA = EffectiveArea([[1e3], [1e4]], energy_edges_gev=[1e2, 1e3, 1e9], dec_edges_deg=[-90, 90])


@pytest.fixture(scope="module")
def background():
    rng, n = np.random.default_rng(0), 20_000
    dec = np.degrees(np.arcsin(rng.uniform(-1, 1, n)))
    return Neutrinos(
        ra_deg=np.zeros(n),
        dec_deg=dec,
        sigma_deg=np.where(dec > 0, 2.0, 0.5),
        energy_gev=10 ** rng.uniform(2, 4.2, n),
        mjd=60000 + np.cumsum(rng.exponential(1000, n)) / 86400 + (np.arange(n) > 9) * 100,
    )


def injector_for(search, path):
    view = View(Detector(AREA), None)
    return Injector(search, read_localisation(path), view, Spectrum(), Neutrinos())


def angle(ra, sin_dec, other_ra, other_sin_dec):
    across = np.sqrt((1 - sin_dec**2) * (1 - other_sin_dec**2)) * np.cos(ra - other_ra)
    return np.arccos(np.minimum(sin_dec * other_sin_dec + across, 1))


def test_smoothing_is_the_convolution_of_two_gaussians():
    order, index = np.full(12 * 4**7, 7), np.arange(12 * 4**7)
    width, centre = np.radians(3), (1.0, 0.6)
    mass = np.exp(-(angle(*pixels.centres(order, index), *centre) ** 2) / (2 * width**2))
    rng = np.random.default_rng(1)
    sigma = np.radians(10 ** rng.uniform(-1, 1, 300))
    total = np.hypot(sigma, width)
    dec = np.arcsin(0.6) + rng.uniform(-2, 2, 300) * total
    found = SmoothedMap(order, index, mass / mass.sum())(np.ones(300), dec, sigma)
    exact = np.exp(-((dec - np.arcsin(0.6)) ** 2) / (2 * total**2)) / (2 * np.pi * total**2)
    assert np.std(found / exact) < 0.08
    assert np.mean(found / exact) == pytest.approx(1, abs=0.02)


def test_injected_neutrinos_follow_their_distributions(sky, background):
    search = Search(background, response=RESPONSE)
    assert search.rate_hz == pytest.approx(1e-3, rel=0.03)  # despite the pause
    injector = injector_for(search, sky.flat())
    n, rng = 20_000, np.random.default_rng(2)
    signal = injector.signal(rng, np.ones(n), np.full(n, 0.5))
    offset = angle(np.radians(signal.ra_deg), np.sin(np.radians(signal.dec_deg)), 1.0, 0.5)
    assert set(signal.sigma_deg) == {2.0}
    assert stats.kstest(np.degrees(offset), stats.rayleigh(scale=2).cdf).pvalue > 0.001
    assert stats.kstest(signal.dt_s, stats.triang(0.5, -500, 1000).cdf).pvalue > 0.001
    assert np.mean(signal.energy_gev > 1e4) == pytest.approx(0.5 * 10 / 19, abs=0.01)

    # An odds ratio averages 1 over the background, whatever the map and the energies.
    noise = injector.background(rng, n)
    odds = injector.odds(noise) * 1000 * search.rate_hz
    assert odds.mean() == pytest.approx(1, abs=4 * odds.std() / np.sqrt(n))


def test_a_neutrino_on_the_source_weakens_the_limit(sky, background, tmp_path):
    search, path = Search(background, response=RESPONSE, n_trials=500), sky.flat()
    (tmp_path / "nu.csv").write_text("dt[s],RA,Dec,AngErr,E[TeV]\n10,40,-5,0.5,3\n900,40,-5,1,3\n")
    quiet, loud = (
        emission_limits(Event(path, AREA, neutrinos=own, search=search)).events[0]
        for own in (Neutrinos(), tmp_path / "nu.csv")
    )
    assert quiet.count.upper == pytest.approx(2.3, abs=0.25)
    assert loud.count.upper > 3
    # Multiplicities are added until the last lies above the data, or until there are 12.
    signals = loud.observation.distributions.trials[1:]
    below = [np.mean(trials.ts <= loud.observation.ts) for trials in signals]
    assert min(below[:-1]) >= 0.005
    assert below[-1] < 0.005 or len(below) == 12
    assert "1 candidate(s) lie outside the window." in loud.record.notes
    # A point source is limited by the count in its own error circle: 0, or 1 under the track.
    c = 1e3 * (1e-2 - 1e-3) + 1e4 * 1e-3
    counted = stats.gamma.ppf(0.9, [1, 2]) / (0.99 * c)
    assert loud.point_source_fluence == pytest.approx(counted, rel=1e-4)
    assert quiet.point_source_fluence == pytest.approx([counted[0]] * 2, rel=1e-4)


def test_half_a_search_is_refused(sky, background, tmp_path):
    path = sky.flat()
    with pytest.raises(FitkitError, match="no background sample"):
        Event(path, AREA, neutrinos=Neutrinos())
    with pytest.raises(FitkitError, match="no candidate neutrinos"):
        Event(path, AREA, search=Search(background))
    (tmp_path / "nu.csv").write_text("dt,RA,Dec,AngErr,E[GeV]\n1,40,95,1,3\n")
    with pytest.raises(FitkitError, match="line 2: dec_deg"):
        read_neutrinos(tmp_path / "nu.csv")
    (tmp_path / "nu.csv").write_text("dt,RA,Dec,AngErr\n")
    with pytest.raises(FitkitError, match="give 'none'"):
        read_neutrinos(tmp_path / "nu.csv")


def test_energies_are_needed_only_with_a_response(sky, background):
    path = sky.flat()
    place = {"ra_deg": [40], "dec_deg": [-5], "sigma_deg": [1], "dt_s": [10]}

    def term(candidates, response):
        return injector_for(Search(background, response=response), path).terms(candidates)

    assert term(Neutrinos(**place), None) == term(Neutrinos(**place, energy_gev=[1e3]), None) > 0
    with pytest.raises(FitkitError, match="no energies"):
        term(Neutrinos(**place), RESPONSE)


def test_a_background_sample_in_radians_is_refused(sky, background):
    dec = np.radians(background.dec_deg)
    sample = Neutrinos(ra_deg=background.ra_deg, dec_deg=dec, sigma_deg=background.sigma_deg)
    event = Event(sky.flat(), AREA, neutrinos=Neutrinos(), search=Search(sample, rate_hz=1e-3))
    with pytest.raises(FitkitError, match=r"from declination -1\.5"):
        emission_limits(event)


def test_the_search_injects_as_many_neutrinos_as_the_likelihood_ratio_needs(sky, background):
    area = EffectiveArea([[1e3, 4e3]], energy_edges_gev=[1e2, 1e9], dec_edges_deg=[-90, 0, 90])
    path = sky.flat(distances=False)

    def limits(**options):
        search = Search(background, n_trials=256, **options)
        event = Event(path, area, neutrinos=Neutrinos(), search=search)
        return emission_limits(event, interval="likelihood-ratio").events[0]

    with pytest.raises(FitkitError, match="n = 9 or more"):
        limits(most=8)
    assert limits().fluence.upper == pytest.approx(limits(most=24).fluence.upper, rel=0.03)


UP_GOING = EffectiveArea([[3e3, 1e3]], energy_edges_gev=[1e2, 1e9], cos_zenith_edges=[-1, -0.5, 0])
SET_UPS = {
    "a pole": (Detector(AREA), Window(-500, 500, profile="triangular")),
    "a site": (Detector(UP_GOING, site="arca"), Window(-500, 500, profile="triangular")),
    "a site for two days": (Detector(UP_GOING, site="arca"), Window(0, "2d")),
}


def run_for(set_up, background, where, candidates=None, **options):
    detector, window = SET_UPS[set_up]
    search = Search(background, n_trials=4000, **options)
    view = View(detector, 60000.1, window)
    return SearchRun(search, where, view, Spectrum(), candidates or Neutrinos())


@pytest.mark.parametrize("set_up", SET_UPS)
def test_the_pools_trials_are_those_thrown_neutrino_by_neutrino(sky, background, set_up):
    run = run_for(set_up, background, read_localisation(sky.flat()), most=1)
    injector, rng, n = run.injector, np.random.default_rng(3), 600
    owners = np.repeat(np.arange(n), rng.poisson(injector.expected_background, n))
    noise = injector.background(rng, len(owners))
    direct = np.bincount(owners, injector.terms(noise), n)
    trials = next(run.distributions(0.1)).trials[0].ts
    assert stats.ks_2samp(direct.round(9), trials.round(9)).pvalue > 0.001
    # An odds ratio averages 1 over the background, at any site and in any window.
    odds = injector.odds(injector.background(rng, 30_000)) * injector.expected_background
    assert odds.mean() == pytest.approx(1, abs=0.05 + 4 * odds.std() / np.sqrt(len(odds)))


def test_a_turning_detector_sees_a_source_only_while_it_is_down(background):
    host = Localisation.from_host(ra_deg=197, dec_deg=-23)
    injector = run_for("a site for two days", background, host).injector
    ra, sin_dec, _ = injector.sources(np.random.default_rng(0), 20_000)
    signal = injector.signal(np.random.default_rng(1), ra, sin_dec)
    cosines = injector.view.coordinate(ra, sin_dec, signal.dt_s)
    path = injector.view.coordinate(ra[:1], sin_dec[:1], np.linspace(0, 2 * 86400, 9999))
    steep, shallow = 3 * np.mean(path < -0.5), np.mean((path > -0.5) & (path < 0))
    assert cosines.max() < 0
    assert np.mean(cosines < -0.5) == pytest.approx(steep / (steep + shallow), abs=0.015)


@pytest.mark.parametrize("one_neutrino", [False, True])
def test_a_small_p_value_against_its_closed_form(one_neutrino):
    """With one error and an even sky, a neutrino's odds only fall with its angle from the host."""
    n = 100_000
    dec = np.degrees(np.arcsin(np.linspace(-1, 1, n)))
    sample = Neutrinos(ra_deg=np.zeros(n), dec_deg=dec, sigma_deg=np.ones(n))
    track = Neutrinos(ra_deg=[50], dec_deg=[14], sigma_deg=[1], dt_s=[0])
    host = Localisation.from_host(ra_deg=50, dec_deg=13)
    search = Search(sample, rate_hz=1e-3, n_trials=1000, one_neutrino=one_neutrino)
    run = SearchRun(search, host, View(Detector(AREA), None, Window(0, 1000)), Spectrum(), track)
    p = run.p_value()
    assert p.error < 0.1 * p.value
    assert p.value == pytest.approx((1 - np.cos(np.radians(1))) / 2, abs=4 * p.error)


def test_a_track_like_no_other_is_no_rarer_than_the_sample_can_show(background):
    response = EnergyResponse([1e2, 1e9], [1e2, 1e5, 1e7], [[0.5, 0.5]])
    track = Neutrinos(ra_deg=[51], dec_deg=[0], sigma_deg=[1], dt_s=[0], energy_gev=[1e6])
    host = Localisation.from_host(ra_deg=50, dec_deg=0)
    search = Search(background, response=response, rate_hz=1e-3, n_trials=1000)
    run = SearchRun(search, host, View(Detector(AREA), None, Window(0, 1000)), Spectrum(), track)
    p = run.p_value()
    # The track itself is one of the sample, and lands as close in 2° of 360°.
    assert p.value == pytest.approx(1 / 20_001 * 2 / 360, abs=4 * p.error)
    assert p.bound is None


def test_a_turning_detector_needs_the_samples_times(sky, background):
    sample = Neutrinos(
        ra_deg=background.ra_deg, dec_deg=background.dec_deg, sigma_deg=background.sigma_deg
    )
    with pytest.raises(FitkitError, match="Add a column MJD"):
        run_for("a site", sample, read_localisation(sky.flat()), rate_hz=1e-3)


def test_a_stack_injects_more_neutrinos_where_it_needs_them(background):
    """Beside a strong signal, a quiet event's few neutrinos no longer rank above the data."""
    search = Search(background, n_trials=300)
    hosts = [Localisation.from_host(ra_deg=50, dec_deg=-20, distance_mpc=r) for r in (100, 101)]
    events = [
        Event(hosts[0], AREA, name="loud", seen=12, expected_background=0),
        Event(hosts[1], AREA, name="quiet", neutrinos=Neutrinos(), search=search),
    ]
    result = emission_limits(events, n_toys=5000)
    unit = result.events[0].e_iso.upper / result.events[0].count.upper / 1.98
    assert result.events[1].observation.distributions.most < 4
    assert result.combined.upper / unit == pytest.approx(stats.gamma.ppf(0.9, 13), rel=0.06)


def test_the_conventions_name_the_built_in_search(background):
    host = Localisation.from_host(ra_deg=10, dec_deg=20)
    event = Event(host, AREA, neutrinos=Neutrinos(), search=Search(background, n_trials=1000))
    assert "built-in reconstruction" in emission_limits(event).conventions["search"]
