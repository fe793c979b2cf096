"""Counts on a background, and errors on the background and the acceptance, against direct sums."""

import numpy as np
import pytest
from astropy_healpix import healpy
from scipy import optimize, stats

from fitkit import FitkitError
from fitkit_models.emission import Event, Localisation, TSDistributions, emission_limits

# A unit Gaussian, finely enough for a count of 200.
Y = np.linspace(-6, 6, 241)
Y_WEIGHTS = stats.norm.pdf(Y) / stats.norm.pdf(Y).sum()
ERG_AT_1_MPC = 4 * np.pi * 3.085677581e24**2 * np.log(1e7) * 1.602176634e-3  # for 1 GeV/cm²


def host(distance=100):
    return Localisation.from_host(ra_deg=0, dec_deg=30, distance_mpc=distance)


def counted(where, area, seen, background, background_error=None, **options):
    found = {"seen": seen, "expected_background": background, "background_error": background_error}
    return emission_limits(Event(where, area, **found), redshift=False, **options).events[0]


def direct(seen, background, rates, weights, error=0.0, probability=0.1):
    """The strength at which P(N ≤ seen) is `probability`."""
    factors, shares = ((1 + error) ** Y, Y_WEIGHTS) if error else (np.ones(1), np.ones(1))

    def excess(log):
        means = background + np.exp(log) * np.outer(rates, factors)
        return weights @ stats.poisson.cdf(seen, means) @ shares - probability

    return np.exp(optimize.brentq(excess, -40, 40))


@pytest.mark.parametrize("error", [0, 0.3])
@pytest.mark.parametrize(("seen", "background"), [(0, 0.1), (3, 0.5), (40, 31.5), (200, 2)])
def test_a_map_against_the_sum_over_its_pixels(sky, area, seen, background, error):
    # One distance density in all directions, where coarse nodes in distance would show most.
    path = sky.flat(mu=0 * sky.mu + 300, sigma=0 * sky.mu + 200)
    event = counted(path, area(1, 20), seen, background, acceptance_error=error)
    sin_dec = healpy.pix2vec(16, np.arange(len(sky.mu)), nest=True)[2]
    north = sky.probability @ (np.sign(np.round(sin_dec, 9)) + 1) / 2
    c, weights = np.array([1, 20]), np.array([1 - north, north])
    assert event.fluence.upper == pytest.approx(direct(seen, background, c, weights, error), 5e-3)

    r = np.linspace(5, 1500, 150)
    density = r**2 * stats.norm.pdf(r, 300, 200)
    rates, weights = np.outer(c, r**-2).ravel(), np.outer(weights, density / density.sum()).ravel()
    exact = direct(seen, background, rates, weights, error) * ERG_AT_1_MPC
    assert event.e_iso.upper == pytest.approx(exact, rel=5e-3)
    # The true mean count is limited as well whatever is known of the acceptance.
    assert event.count.upper == pytest.approx(stats.gamma.ppf(0.9, seen + 1) - background, 1e-4)
    assert event.p_value.value == pytest.approx(stats.poisson.sf(seen - 1, background), abs=1e-300)


@pytest.mark.parametrize(("seen", "background"), [(5000, 0), (101_000, 1e5), (10**8, 3)])
def test_any_count_is_exact(area, seen, background):
    event = counted(host(), area(2), seen, background, interval="central")
    ends = stats.gamma.ppf([0.05, 0.95], [seen, seen + 1]) - background
    (interval,) = event.fluence.intervals
    assert interval == pytest.approx(ends / 2, abs=2e-3 * np.ptp(ends))
    assert event.count.estimate == pytest.approx(seen - background, rel=1e-4)
    assert event.count.bayesian == pytest.approx(stats.gamma.ppf(0.9, seen + 1) - background, 1e-3)


def test_a_deficit_gets_the_limit_for_an_estimate_of_0(area):
    event = counted(host(), area(1), 0, 6.5)
    assert event.count.estimate == 0
    assert event.count.upper == pytest.approx(stats.gamma.ppf(0.9, 7) - 6.5, rel=1e-4)
    assert event.count.expected == event.count.upper
    assert event.count.bayesian == pytest.approx(np.log(10), rel=1e-4)
    assert "likeliest count, 6" in event.record.notes[0]


@pytest.mark.parametrize(("seen", "background"), [(6, 1.5), (190, 100)])
def test_an_error_on_the_background(area, seen, background):
    means = background * 1.2**Y
    event = counted(host(), area(1), seen, background, 0.2)
    exact = optimize.brentq(lambda s: Y_WEIGHTS @ stats.poisson.cdf(seen, means + s) - 0.1, 0, 500)
    assert event.count.upper == pytest.approx(exact, rel=1e-4)
    assert event.p_value.value == pytest.approx(Y_WEIGHTS @ stats.poisson.sf(seen - 1, means), 1e-4)


@pytest.mark.parametrize(
    ("seen", "background", "published"), [(6, 3, (0.15, 8.47)), (20, 5, (8.55, 23.52))]
)
def test_feldman_and_cousins_table(area, seen, background, published):
    event = counted(host(), area(1), seen, background, interval="likelihood-ratio")
    found = event.fluence.intervals
    assert (found[0][0], found[-1][1]) == pytest.approx(published, abs=0.011)


@pytest.mark.parametrize(("seen", "background", "error"), [(260, 200, 0), (8, 2, 0.3)])
def test_the_likelihood_ratio_against_a_table_of_counts(area, seen, background, error):
    counts = np.arange(4 * seen + 200)
    signals = np.append(np.linspace(0, 2 * seen, 1000), np.geomspace(2 * seen, len(counts), 100))
    factors, shares = ((1 + error) ** Y[::6], 6 * Y_WEIGHTS[::6]) if error else ([1], [1])
    table = sum(
        share * stats.poisson.pmf(counts, background + factor * signals[:, None])
        for factor, share in zip(factors, shares, strict=True)
    )
    ratios = table / table.max(axis=0)
    p = 1 - np.sum(table * (ratios > ratios[:, seen, None]), axis=1)
    options = {"interval": "likelihood-ratio", "acceptance_error": error}
    event = counted(host(), area(1), seen, background, **options)
    accepted = signals[(p > 0.1) & (signals < 2 * seen)]
    assert event.fluence.upper == pytest.approx(accepted.max(), abs=2 * signals[1])


def test_an_error_on_the_acceptance_of_a_ts(area):
    samples = TSDistributions.from_samples([10 * n + np.linspace(0, 1, 300) for n in range(5)])
    event = Event(host(), area(2), ts=20.5, distributions=samples)
    (found,) = emission_limits(event, acceptance_error=0.5).events
    assert found.fluence.upper == pytest.approx(direct(2, 0, [2], [1], 0.5), rel=1e-3)
    flat = counted(host(), area(2), 2, 0, acceptance_error=0.5).fluence.bayesian
    assert found.fluence.bayesian == pytest.approx(flat, rel=0.01)
    assert found.point_source_fluence == pytest.approx([found.fluence.upper] * 2, rel=1e-4)


@pytest.mark.parametrize("error", [0, 0.5])
@pytest.mark.parametrize(("each", "background"), [(0, 0), (3, 1.2)])
def test_a_stack_shares_one_acceptance(area, each, background, error):
    """Equal events add up to one count. Factors of their own would average out."""
    found = {"seen": each, "expected_background": background}
    events = [Event(host(), area(1), name=str(i), time=60000 + i, **found) for i in range(4)]
    result = emission_limits(events, redshift=False, acceptance_error=error, n_toys=20_000)
    exact = direct(4 * each, 4 * background, [4], [1], error) * ERG_AT_1_MPC * 100**2
    assert result.combined.upper == pytest.approx(exact, rel=1e-3, abs=4 * result.combined.error)
    assert result.combined.error < 0.02 * exact
    p = result.combined_p_value
    assert p.value == pytest.approx(stats.poisson.sf(4 * each - 1, 4 * background), abs=4 * p.error)
    assert p.error < 0.1 * p.value


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ({"seen": 3}, "both the number seen and the expected background"),
        ({"seen": 2.5, "expected_background": 1}, "whole number"),
        ({"seen": 1, "expected_background": -1}, "background is -1"),
        ({"seen": 1, "expected_background": 1, "background_error": 30}, "0.3 for 30%"),
        (
            {
                "seen": 1,
                "expected_background": 1,
                "ts": 1,
                "distributions": TSDistributions.counting(),
            },
            "a count and a TS",
        ),
    ],
)
def test_bad_counts_are_explained(area, found, message):
    with pytest.raises(FitkitError, match=message):
        Event(host(), area(1), **found)


def test_limits_of_size_are_stated(area):
    with pytest.raises(FitkitError, match="span more than the 3000"):
        counted(host(), area(1), 10**5, 0, interval="likelihood-ratio")
    with pytest.raises(FitkitError, match=r"0\.3 for 30%"):
        counted(host(), area(1), 1, 0, acceptance_error=30)
