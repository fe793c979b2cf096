"""The short cuts in the belt of a count, against SciPy's Poisson distribution."""

import numpy as np
import pytest
from scipy import integrate, stats

from fitkit_models.emission.limits.acceptance import AcceptanceError
from fitkit_models.emission.limits.construction import Construction
from fitkit_models.emission.limits.counting import CountBelt
from fitkit_models.emission.limits.likelihood import StrengthLikelihood
from fitkit_models.emission.limits.outcomes import Outcomes
from fitkit_models.emission.limits.rates import UNIT_RATE, Rates
from fitkit_models.emission.search.counts import Background, Counts
from fitkit_models.emission.search.distributions import count_distributions


@pytest.mark.parametrize("background", [0, 0.45, 200])
def test_the_cells_of_a_count(background):
    table = count_distributions(Background(background), 700)
    strengths = np.array([0, 2, 480])
    counts = stats.poisson(background + strengths[:, None])
    expected = np.hstack(
        [counts.cdf(table.tops[0]), counts.pmf(table.tops[1:]), counts.sf(table.tops[-1])]
    )
    outcomes = Outcomes(table, UNIT_RATE)
    assert outcomes.probabilities(strengths, "bounded") == pytest.approx(expected, abs=1e-11)
    likelihood = np.exp(outcomes.log_likelihood(outcomes.multiplicities(strengths)))
    assert pytest.approx(expected, abs=1e-11) == likelihood.T


@pytest.mark.parametrize("strength", [0.7, 3.1, 41.0])
def test_the_average_over_the_acceptance(strength):
    outcomes = Outcomes(count_distributions(Background(0.45), 200), UNIT_RATE)
    likelihood = StrengthLikelihood.of([outcomes], AcceptanceError(0.25))
    seen = round(strength)
    expected, _ = integrate.quad(
        lambda y: stats.norm.pdf(y) * stats.poisson.pmf(seen, 0.45 + strength * 1.25**y), -8, 8
    )
    assert np.exp(likelihood.at(strength, np.array([[seen]]))) == pytest.approx(expected, rel=1e-4)


def test_the_counts_that_a_belt_accepts():
    belt = CountBelt(Counts(3, Background(0.45)), UNIT_RATE, Construction(interval="central"))
    strengths = np.linspace(0, 12, 25)
    expected = stats.poisson.ppf([[0.05], [0.95]], 0.45 + strengths)
    assert np.array_equal(belt.accepted(strengths), expected)


@pytest.mark.parametrize("background", [0.99, 1, 1.99, 2.01])
def test_the_limit_for_none_seen_is_that_of_the_likeliest_count(background):
    limit = CountBelt(Counts(0, Background(background)), UNIT_RATE, Construction()).limit()
    classical = stats.gamma.ppf(0.9, int(background) + 1) - background
    assert (limit.upper, limit.bayesian) == pytest.approx((classical, np.log(10)), rel=1e-4)


def test_multiplicities_of_widely_different_rates():
    rates = Rates(np.geomspace(1e-2, 1e3, 100), np.full(100, 0.01))
    strengths = np.array([0.01, 1, 30])
    terms = stats.poisson.pmf(np.arange(3001)[:, None], strengths[:, None, None] * rates.values)
    found = rates.multiplicities(strengths, 3000)[:, :-1, 0]
    assert found == pytest.approx(terms @ rates.weights, rel=1e-9, abs=1e-250)
