"""Wide blocks of bins, whose profile goes through a few factors and not a whole inverse."""

import numpy as np
import pytest
from reference import brute_force_q, deviance, direct_profile
from scipy.linalg import block_diag

from fitkit import CostFunction, FCScanner, GaussianCost, Model, Parameter, ToyFactory

BINS = 70
PLACES = np.linspace(0, 1, BINS)
SIGNAL = Parameter("signal", [0, 1, 2], limits=(0, 1e6))


def smooth_errors(rng, size):
    """A relative covariance: correlated errors of about `size`, and smaller ones in each bin."""
    correlation = np.exp(-0.5 * (np.subtract.outer(PLACES, PLACES) / rng.uniform(0.2, 0.6)) ** 2)
    errors = size * rng.uniform(0.5, 1.5, BINS)
    return np.outer(errors, errors) * (correlation + rng.choice([0, 0.1]) * np.eye(BINS))


def has_factors(cost):
    return len(cost.model.packing.arrays.factors) > 0


def newton_profile(counts, mean, covariance):
    """The primal, by damped Newton steps in the nuisances, for counts that are all positive."""
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(np.maximum(values, 0))
    y = np.zeros(len(mean))
    for _ in range(200):
        m = mean + root @ y
        hessian = np.eye(len(y)) + root.T * (counts / m**2) @ root
        step = np.linalg.solve(hessian, -y - root.T @ (1 - counts / m))
        y += step / max(1, 2 * np.max(-root @ step / m))
    return y @ y + deviance(counts, mean + root @ y)


@pytest.mark.parametrize("seed", range(12))
def test_counts_with_every_kind_of_error(seed):
    rng = np.random.default_rng(seed)
    background = 10 ** rng.uniform(1.5, 4) * (1.5 - PLACES)
    peak = np.sqrt(background) * np.exp(-0.5 * ((PLACES - 0.4) / 0.1) ** 2)
    fractional = smooth_errors(rng, 0.08)
    constant = smooth_errors(rng, 0.03) * np.outer(background, background) * (seed % 2)
    model = Model.from_function(
        [SIGNAL],
        lambda signal: background + signal * peak,
        covariance=constant,
        fractional_covariance=fractional,
        sources={"efficiency": lambda signal: 0.2 * signal * peak},
    )
    # The factors are found at a signal of 1, and must serve or give way at any other.
    for signal in (0, 1, 30, 1e4):
        mean = background + signal * peak
        covariance = constant + fractional * np.outer(mean, mean)
        covariance += np.outer(0.2 * signal * peak, 0.2 * signal * peak)
        counts = rng.poisson(mean * rng.uniform(0.9, 1.1)) + 1
        cost = CostFunction(model, counts)
        assert has_factors(cost)
        assert cost(signal) == pytest.approx(newton_profile(counts, mean, covariance), abs=1e-6)


@pytest.mark.parametrize("error", [0.1, 0.7])
def test_empty_bins_on_and_off_their_floors(error):
    rng = np.random.default_rng(1)
    mean = 10 ** rng.uniform(-1, 0.7, BINS)
    fractional = smooth_errors(rng, error)
    counts = rng.poisson(0.3 * mean)
    model = Model.from_function([SIGNAL], lambda signal: mean, fractional_covariance=fractional)
    cost = CostFunction(model, counts)
    assert has_factors(cost)
    expected = direct_profile(counts, mean, fractional * np.outer(mean, mean))
    assert cost(1) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("form", ["chi2", "cnp"])
def test_a_chi2_in_two_blocks_equals_its_formula(form):
    rng = np.random.default_rng(2)
    fractional = block_diag(smooth_errors(rng, 0.1), smooth_errors(rng, 0.2))
    nominal = rng.uniform(20, 400, 2 * BINS)
    counts = rng.poisson(1.1 * nominal)
    slope = nominal * rng.uniform(0, 0.1, 2 * BINS)
    if form == "chi2":  # a measurement may be 0 just where the factors are found
        nominal[5], slope[5] = -300, 300
    model = Model.from_function(
        [SIGNAL], lambda signal: nominal + signal * slope, fractional_covariance=fractional
    )
    options = {"covariance": np.diag(counts)} if form == "chi2" else {"form": form}
    cost = GaussianCost(model, counts, **options)
    assert has_factors(cost)
    for signal in (0, 1, 5):
        mean = nominal + signal * slope
        noise = counts if form == "chi2" else 3 / (1 / counts + 2 / mean)
        covariance = fractional * np.outer(mean, mean) + np.diag(noise)
        expected = (counts - mean) @ np.linalg.solve(covariance, counts - mean)
        assert cost(signal) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("fitter", ["compiled", "separated"])
def test_toys_find_the_minimum_of_a_brute_force_search(fitter):
    def predict(mixing, frequency):
        return 300 * (1.5 - PLACES) * (1 - mixing * np.sin(frequency * (0.5 + PLACES)) ** 2)

    parameters = [
        Parameter("mixing", np.linspace(0, 0.3, 4), limits=(0, 0.3)),
        Parameter("frequency", np.linspace(1, 12, 23), limits=(1, 12)),
    ]
    fractional = smooth_errors(np.random.default_rng(3), 0.1)
    model = Model.from_function(parameters, predict, fractional_covariance=fractional)
    cost = CostFunction(model, predict(0, 1).round(), free_normalisations=np.arange(BINS) % 2)
    assert has_factors(cost)
    factory = ToyFactory(cost, seed=1)
    toys = factory.generate({"mixing": 0.04, "frequency": 6}, 6)
    q = FCScanner(cost, factory, fitter=fitter).test_statistic(toys)
    edges = [parameter.nodes for parameter in parameters]
    assert q == pytest.approx(brute_force_q(cost, toys, edges), abs=0.01)
