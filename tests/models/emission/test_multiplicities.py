"""Limits do not depend on where the TS distributions stop, or else are refused."""

import numpy as np
import pytest
from scipy import optimize, stats

from fitkit import FitkitError
from fitkit_models.emission import (
    Event,
    Localisation,
    TSDistributions,
    count_limit,
    emission_limits,
)
from fitkit_models.emission.search.extrapolation import bounded, mirrored

RATIO = "likelihood-ratio"


def counts_on(background, most, bins=260):
    counts = np.arange(bins)
    rows = [stats.poisson.pmf(counts - n, background) for n in range(most + 1)]
    return TSDistributions.from_densities(np.arange(bins + 1), rows)


def unified_limit(seen, probabilities, strengths):
    """Feldman and Cousins' upper end, from P[strength, count] on a fine grid of strengths."""
    ratios = probabilities / probabilities.max(axis=0)
    p = np.sum(probabilities * (ratios <= ratios[:, seen, None]), axis=1)
    return strengths[p > 0.1].max()


def hemispheres(south, distance=None):
    return Localisation.from_samples(
        ra_rad=[0, 0], dec_rad=[-1, 1], weights=[south, 1 - south], distance_mpc=distance
    )


def test_each_extrapolation_is_exact_for_its_kind_of_ts():
    shifted = counts_on(20, 12, 100).probabilities
    assert mirrored(shifted[:7])[:6] == pytest.approx(shifted[7:], abs=1e-9)
    uniform = np.linspace(0, 1, 30)
    best = np.diff([uniform ** (1 + 2 * n) for n in range(7)])
    assert bounded(best[:3]) == pytest.approx(best[3:])


@pytest.mark.parametrize(
    ("seen", "background", "most"), [(45, 30, 40), (110, 100, 40), (100, 100, 28), (150, 100, 100)]
)
def test_counts_on_a_background_give_the_unified_limit(seen, background, most):
    strengths = np.arange(0, 170, 0.02)
    table = stats.poisson.pmf(np.arange(260), background + strengths[:, None])
    limit = count_limit(seen, counts_on(background, most), interval=RATIO)
    assert limit.upper == pytest.approx(unified_limit(seen, table, strengths), rel=2e-3)
    assert limit.estimate == pytest.approx(seen - background, abs=0.01)


def test_an_upper_limit_past_40_neutrinos():
    exact = stats.gamma.ppf(0.9, 131) - 100
    assert count_limit(130, counts_on(100, 80)).upper == pytest.approx(exact, rel=1e-3)
    for interval in ("upper", "central", RATIO):
        with pytest.raises(FitkitError, match="n = 41 or more"):
            count_limit(130, counts_on(100, 40), interval=interval)


def test_ideal_counting_goes_on_past_its_highest_count():
    strengths = np.arange(0, 220, 0.02)
    table = stats.poisson.pmf(np.arange(200), strengths[:, None])
    limit = count_limit(95, TSDistributions.counting(100), interval=RATIO)
    assert limit.upper == pytest.approx(unified_limit(95, table, strengths), rel=1e-3)


@pytest.mark.parametrize(("south", "north_rate"), [(0.3, 60), (0.5, 25)])
def test_nothing_seen_where_part_of_the_sky_would_give_many(area, south, north_rate):
    strengths = np.append(0, np.geomspace(1e-3, 500, 6000))
    means = np.multiply.outer([1, north_rate], strengths)[..., None]
    table = np.tensordot([south, 1 - south], stats.poisson.pmf(np.arange(400), means), 1)
    result = emission_limits(Event(hemispheres(south), area(1, north_rate)), interval=RATIO)
    exact = unified_limit(0, table, strengths)
    assert result.events[0].fluence.upper == pytest.approx(exact, rel=5e-3)


def test_the_likelihood_ratio_is_refused_where_the_top_cell_hides_what_it_needs(area):
    few = TSDistributions.from_samples([10 * n + np.linspace(0, 1, 100) for n in range(11)])
    event = Event(hemispheres(0.3), area(1, 60), ts=0.5, distributions=few)
    assert emission_limits(event).events[0].fluence.upper == pytest.approx(np.log(3), rel=1e-3)
    with pytest.raises(FitkitError, match=r"n = 11 or more.*central interval"):
        emission_limits(event, interval=RATIO)


def test_a_stack_counts_an_empty_event_as_far_as_it_must(area):
    """The counts add up to one Poisson variable, of which the empty event expects most."""
    seen = {"ts": 30, "distributions": TSDistributions.counting(30)}
    events = [
        Event(hemispheres(0.5, [distance] * 2), area(1, 1), name=f"E{distance}", **found)
        for distance, found in ((300, seen), (100, {}))
    ]
    result = emission_limits(events, redshift=False, n_toys=20_000)
    erg_a_count = result.events[1].e_iso.upper / np.log(10) / (1 + 1 / 9)
    combined = result.combined
    exact = erg_a_count * stats.gamma.ppf(0.9, 31)
    assert combined.upper == pytest.approx(exact, abs=4 * combined.error)


def test_the_data_do_not_count_as_the_top_of_their_cell():
    """Samples at even quantiles have no noise, so all that is left is the cells' width."""
    quantiles = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    own = TSDistributions.from_samples([2 * n + quantiles for n in range(11)])
    n = np.arange(60)
    for ts in np.linspace(4, 9, 7):
        below = stats.norm.cdf(ts - 2 * n)
        exact = optimize.brentq(lambda x, p: stats.poisson.pmf(n, x) @ p - 0.1, 1, 20, (below,))
        assert count_limit(ts, own).upper == pytest.approx(exact, rel=1e-3)


def test_a_faint_part_of_the_map_does_not_hold_the_bright_one_back(area):
    """The search counts neutrinos, but none from the south. The north gives 28 at the limit."""
    dec_rad = np.repeat([-1, 0, 1], [100, 400, 1500])
    samples = [n * (dec_rad >= 0) for n in range(6)]
    distributions = TSDistributions.from_samples(samples, dec_deg=[np.degrees(dec_rad)] * 6)
    sky = Localisation.from_samples(ra_rad=np.zeros(2000), dec_rad=dec_rad)
    event = Event(sky, area(1e-3, 0.05, 1), ts=0, distributions=distributions)
    (found,) = emission_limits(event).events
    assert found.fluence.upper == pytest.approx(np.log(0.2 / (0.1 - 0.05)) / 0.05, rel=2e-3)
