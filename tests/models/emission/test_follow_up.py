"""What a follow-up quotes beside its limits: p-values, limits in view, ranges and decades."""

import numpy as np
import pytest
from scipy import optimize, stats

from fitkit import FitkitError
from fitkit_models.emission import (
    EffectiveArea,
    Event,
    Localisation,
    Spectrum,
    TSDistributions,
    emission_limits,
)

ERG_AT_1_MPC = 4 * np.pi * 3.085677581e24**2 * np.log(1e7) * 1.602176634e-3  # for 1 GeV/cm²


def host(distance=100):
    return Localisation.from_host(ra_deg=0, dec_deg=30, distance_mpc=distance)


def hemispheres(south):
    weights = [south, 1 - south]
    return Localisation.from_samples(
        ra_rad=[0, 0], dec_rad=[-1, 1], weights=weights, distance_mpc=[100, 100]
    )


def test_the_p_value_of_a_ts(area):
    samples = TSDistributions.from_samples([20 * n + np.arange(99.0) for n in range(20)])

    def found(ts, distributions=samples):
        return emission_limits(Event(host(), area(1), ts=ts, distributions=distributions)).events[0]

    assert (found(0).p_value.value, found(0).significance) == (1, 0)
    assert found(95).p_value.value == pytest.approx(0.05)
    assert found(95).significance == pytest.approx(1.645, abs=1e-3)
    assert found(95).p_value.bound is None
    assert found(99).p_value.bound == pytest.approx(0.01)
    rows = [[0.7, 0.2, 0.1], [0, 0.5, 0.5]]
    binned = TSDistributions.from_densities([0, 1, 2, 3], rows, higher="above")
    assert found(1.5, binned).p_value.value == pytest.approx(0.3)


def test_the_catalogue_pays_for_its_trials(area):
    events = [
        Event(host(100 + i), area(1), name=f"E{i}", seen=2 * (i == 3), expected_background=0.1)
        for i in range(5)
    ]
    content = emission_limits(events, stack=False).to_dict()
    assert content["catalogue"]["best_event"] == "E3"
    assert content["catalogue"]["p_value"] == pytest.approx(1 - stats.poisson.cdf(1, 0.1) ** 5)
    assert content["combined"]["p_value"] is None


def test_a_count_with_no_background_has_p_0(area):
    found = ({"seen": 1, "expected_background": 0}, {})
    events = [Event(host(100 + i), area(1), name=f"E{i}", **found[i]) for i in range(2)]
    result = emission_limits(events, n_toys=2000)
    assert result.combined_p_value.value == result.events[0].p_value.value == 0
    assert result.to_dict()["events"][0]["significance"] is None


def test_a_stack_weighs_a_near_event_above_a_far_one(area):
    """Against every outcome of two counts, ranked by its likelihood ratio."""
    counts = np.arange(25)
    signals = np.linspace(0, 40, 4001)[:, None]
    near, far = (stats.poisson.logpmf(counts, 0.5 + rate * signals) for rate in (1, 1 / 9))
    curves = near[:, :, None] + far[:, None, :]
    ratios = curves.max(axis=0) - curves[0]
    for seen in ((4, 0), (0, 4)):
        events = [
            Event(host(r), area(1), name=f"E{r}", seen=n, expected_background=0.5)
            for r, n in zip((100, 300), seen, strict=True)
        ]
        p = emission_limits(events, redshift=False, n_toys=20_000).combined_p_value
        exact = np.exp(curves[0])[ratios >= ratios[seen] - 1e-6].sum()
        assert p.value == pytest.approx(exact, abs=4 * p.error)


def test_a_stack_claims_no_more_than_its_samples_show(area):
    rng = np.random.default_rng(0)
    samples = TSDistributions.from_samples([rng.normal(5 * n, 1, 1000) for n in range(8)])
    events = [
        Event(host(100 + i), area(1), name=f"E{i}", ts=ts, distributions=samples)
        for i, ts in enumerate([9, 0, 0, 0])
    ]
    assert 1 / 1001 < emission_limits(events, n_toys=20_000).combined_p_value.bound < 10 / 1001


@pytest.mark.parametrize("south", [0.05, 0.6])
def test_a_limit_given_that_the_source_is_in_view(area, south):
    result = emission_limits(Event(hemispheres(south), area(0, 2)), redshift=False)
    (event,) = result.events
    assert event.fluence_in_view.upper == pytest.approx(np.log(10) / 2, rel=1e-4)
    assert event.e_iso_in_view.upper == pytest.approx(np.log(10) / 2 * ERG_AT_1_MPC * 1e4, 1e-4)
    assert (event.fluence.upper is None) == (south > 0.1)
    assert "fluence if in view" in str(result)
    assert "if in view" not in str(emission_limits(Event(hemispheres(south), area(1, 2))))


def test_nothing_is_in_view(area):
    (event,) = emission_limits(Event(hemispheres(1), area(0, 2))).events
    assert "cannot see 100.0%" in event.fluence_in_view.reason
    assert event.point_source_fluence == (None, None)


def test_point_source_limits_span_the_90_percent_region(sky, area):
    """The map is a Fisher distribution about −5°, whose 90% region ends at −41° and +31°."""
    c = np.arange(1.0, 21)
    found = {"seen": 1, "expected_background": 0.2}
    (event,) = emission_limits(Event(sky.flat(), area(*c), **found)).events
    radius = np.degrees(np.arccos(1 + np.log(0.1) / 12))
    north, south = c[((np.sin(np.radians([radius - 5, -radius - 5])) + 1) * 10).astype(int)]
    signal = stats.gamma.ppf(0.9, 2) - 0.2
    assert event.point_source_fluence == pytest.approx((signal / north, signal / south), rel=1e-4)
    assert event.record.area_90_deg2 == pytest.approx(2 * np.pi * np.log(10) / 12 * 3283, rel=0.02)
    (partly,) = emission_limits(Event(sky.flat("again.fits"), area(0, 2))).events
    assert partly.point_source_fluence == (pytest.approx(np.log(10) / 2, rel=1e-4), None)


def test_each_decade_has_its_own_limit():
    area = EffectiveArea(
        [[0, 10], [100, 300]], energy_edges_gev=[1e2, 1e3, 1e4], dec_edges_deg=[-90, 0, 90]
    )
    event = Event(hemispheres(0.5), area, seen=2, expected_background=0.5)
    spectrum = Spectrum(index=2.7, e_min_gev=200, e_max_gev=1e5)
    low, middle, high = (
        emission_limits(event, spectrum=spectrum, differential=True).events[0].differential
    )
    assert (low.e_min_gev, low.e_max_gev, high.e_max_gev) == (200, 1e3, 1e5)
    assert (low.fluence.upper, low.blind_fraction, high.fluence_in_view.upper) == (None, 0.5, None)
    signal = stats.gamma.ppf(0.9, 3) - 0.5
    assert low.fluence_in_view.upper == pytest.approx(signal / (10 * (1 / 200 - 1e-3)), rel=1e-4)
    c = np.array([100, 300]) * (1e-3 - 1e-4)
    exact = optimize.brentq(lambda x: stats.poisson.cdf(2, 0.5 + c * x).mean() - 0.1, 1, 1e3)
    assert middle.fluence.upper == pytest.approx(exact, rel=1e-4)


def test_the_trials_of_a_whole_spectrum_and_map_give_no_decades_or_directions(area):
    event = Event(hemispheres(0.5), area(1), ts=0, distributions=TSDistributions.counting())
    (found,) = emission_limits(event, differential=True).events
    assert "whole spectrum" in found.differential[0].fluence.reason
    assert found.point_source_fluence == (None, None)


def with_holes(sky, share, name, **header):
    """A map at 400 ± 1 Mpc, of which the likeliest pixels have no usable distance."""
    order = np.argsort(-sky.probability)
    lost = order[np.cumsum(sky.probability[order]) < share]
    mu = np.full(len(order), 400.0)
    mu[lost] = np.inf
    path = sky.flat(name, mu=mu, sigma=np.ones(len(mu)), **header)
    return path, sky.probability[lost].sum()


@pytest.mark.parametrize("share", [0.02, 0.13])
def test_pixels_with_no_distance_are_safe_wherever_they_lie(sky, area, share):
    """Each truth has the moments that its header states, and its own limit is stronger."""
    for number, distance in enumerate([100, 500, 1200]):
        lost = with_holes(sky, share, f"probe{number}.fits")[1]
        r, weights = np.array([400, distance]), np.array([1 - lost, lost])
        header = {"distmean": weights @ r, "diststd": np.sqrt(np.cov(r, aweights=weights, ddof=0))}
        path = with_holes(sky, share, f"{number}.fits", **header)[0]
        (event,) = emission_limits(Event(path, area(1)), redshift=False).events
        missed = weights @ np.exp(-event.e_iso.upper / ERG_AT_1_MPC / r**2)
        assert missed <= 0.1
        assert event.record.probability_without_distance == pytest.approx(lost)
        assert "as far away as the map's header allows" in event.record.notes[0]
    assert missed > 0.03  # for a far truth the bound is not idle


def test_with_no_header_such_pixels_are_unseen_and_stop_no_stack(sky, area):
    few, lost = with_holes(sky, 0.05, "few.fits")
    many = with_holes(sky, 0.3, "many.fits")[0]
    events = [Event(few, area(1), time=60000.5), Event(many, area(1), time=60001.5)]
    result = emission_limits(events, redshift=False)
    exact = np.log((1 - lost) / (0.1 - lost)) * 400**2 * ERG_AT_1_MPC
    assert result.events[0].e_iso.upper == pytest.approx(exact, rel=1e-3)
    assert "no usable distance" in result.events[1].e_iso.reason
    assert result.combined.upper < exact


def test_a_bound_on_the_distance_sets_no_lower_limit(sky, area):
    event = Event(with_holes(sky, 0.02, "a.fits")[0], area(1), seen=20, expected_background=0)
    (found,) = emission_limits(event, interval="central").events
    assert found.fluence.intervals[0][0] > 0
    assert found.e_iso.intervals == ((0, found.e_iso.upper),)


def test_a_host_by_its_redshift(area):
    near = Localisation.from_host(ra_deg=0, dec_deg=30, redshift=0.0098)
    (event,) = emission_limits(Event(near, area(2))).events
    distance = 43.70  # astropy's Planck15
    exact = np.log(10) / 2 * ERG_AT_1_MPC * distance**2 / 1.0098
    assert event.e_iso.upper == pytest.approx(exact, rel=1e-3)
    with pytest.raises(FitkitError, match="both a distance and a redshift"):
        Localisation.from_host(ra_deg=0, dec_deg=0, redshift=0.1, distance_mpc=400)
    with pytest.raises(FitkitError, match="right ascension and then"):
        Localisation.from_host(ra_deg=-23, dec_deg=197)
