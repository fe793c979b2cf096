"""Studies of a user's own statistic and toys, against closed forms."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq

from fitkit import CostFunction, FCScanner, FitkitError, Model, Parameter, ToyFactory, plots
from fitkit.scan.hypothesis import Hypothesis
from fitkit.scan.protocols import Ranks
from fitkit.scan.statistics import CostStatistic
from fitkit.studies import cls, coverage, goodness_of_fit, sensitivity

BACKGROUND = 3.2
OUTCOMES = 60
SIGMAS = (-2, -1, 0, 1, 2)


@dataclass
class Draws:
    x: np.ndarray
    weights: np.ndarray | None = None


class Estimate:
    """Ranks by the measurement itself, so its lower tail gives the classical upper limit."""

    tie_tolerance = 0.0

    def __init__(self, seen, tail="lower", limits=(0, None)):
        self.parameters = [Parameter("signal", [0, 2, 4], limits=limits)]
        self.seen = seen
        self.tail = tail

    def rank(self, toys):
        return Ranks.of(toys.x)

    def rank_at(self, toys, point):
        return self.rank(toys)

    def observed(self, points):
        return np.full(len(points["signal"]), self.seen)


class EveryCount:
    exact = True

    def generate(self, point, n_toys, *, start=0):
        counts = np.arange(OUTCOMES)[start : start + n_toys]
        return Draws(counts, OUTCOMES * stats.poisson.pmf(counts, point["signal"] + BACKGROUND))


class Normal:
    parameters = (Parameter("signal", [0.0]),)

    def __init__(self, width=1.0):
        self.width = width

    def throw(self, point, rng, n_toys):
        return Draws(rng.normal(point["signal"], self.width, n_toys))


class Reweighted:
    """One wide sample that serves every point."""

    sample = np.random.default_rng(1).normal(2, 3, 20_000)

    def __len__(self):
        return len(self.sample)

    def generate(self, point, n_toys, *, start=0):
        x = self.sample[start : start + n_toys]
        return Draws(x, stats.norm.pdf(x, point["signal"]) / stats.norm.pdf(x, 2, 3))


def classical_limit(count, size):
    return stats.chi2.isf(size, 2 * count + 2) / 2 - BACKGROUND


def test_exact_toys_give_the_limits_of_the_quantiles_of_the_count():
    bands = sensitivity(FCScanner(Estimate(5), EveryCount()), {"signal": 0}, n_toys=OUTCOMES)
    for sigmas in SIGMAS[1:]:
        count = stats.poisson.ppf(stats.norm.cdf(sigmas), BACKGROUND)
        limit = bands.expected[sigmas].upper_limit("signal", 0.9)
        assert limit == pytest.approx(classical_limit(count, 0.1), rel=1e-3)
        assert not bands.expected[sigmas].errors.any()
    assert bands.expected[-2].intervals("signal", 0.9) == []  # no event excludes even no signal
    assert bands.asimov is None
    assert repr(bands).startswith("Sensitivity from toys")


@pytest.mark.parametrize("source", [ToyFactory(Normal(), seed=1), Reweighted()])
@pytest.mark.parametrize(("tail", "size"), [("lower", 0.1), ("both", 0.05)])
def test_a_gaussian_sensitivity_is_right_within_its_errors(source, tail, size):
    scanner = FCScanner(Estimate(0.0, tail), source)
    bands = sensitivity(scanner, {"signal": 0}, n_toys=20_000, n_experiments=5000, workers=1)
    for sigmas in SIGMAS[1:]:
        interval = bands.expected[sigmas].intervals("signal", 0.9)[-1]
        assert 0.005 < interval.errors[1] < 0.1
        assert abs(interval[1] - stats.norm.isf(size) - sigmas) < 4 * interval.errors[1]


def test_experiments_are_ranked_at_the_tested_point():
    @dataclass
    class Located(Draws):
        signal: float = 0.0

    class Distance(Normal):
        tail, tie_tolerance = "upper", 0.0

        def throw(self, point, rng, n_toys):
            return Located(rng.normal(point["signal"], 1, n_toys), signal=point["signal"])

        def rank(self, toys):
            return self.rank_at(toys, {"signal": toys.signal})

        def rank_at(self, toys, point):
            return Ranks.of((toys.x - point["signal"]) ** 2)

        def observed(self, points):
            return points["signal"] ** 2

    scanner = FCScanner(Distance(), ToyFactory(Distance(), seed=2))
    median = sensitivity(scanner, {"signal": 0}, over={"signal": [0, 1, 3]}, workers=1).median
    interval = median.intervals("signal", 0.9)[-1]
    assert abs(interval[1] - stats.norm.isf(0.05)) < 4 * interval.errors[1] < 0.4


def test_exact_cls_is_the_ratio_of_two_poisson_tails():
    def limit(count):
        def excess(signal):
            tails = stats.poisson.cdf(count, [signal + BACKGROUND, BACKGROUND])
            return tails[0] / tails[1] - 0.05

        return brentq(excess, 0, 30)

    bands = cls(FCScanner(Estimate(5), EveryCount()), "signal", n_toys=OUTCOMES)
    assert bands.observed.upper_limit("signal", 0.95) == pytest.approx(limit(5), rel=1e-3)
    for sigmas in SIGMAS:
        count = stats.poisson.ppf(stats.norm.cdf(sigmas), BACKGROUND)
        found = bands.expected[sigmas].upper_limit("signal", 0.95)
        assert found == pytest.approx(limit(count), rel=1e-3)


def test_exact_coverage_is_the_content_of_the_belt():
    found = coverage(FCScanner(Estimate(5), EveryCount()), cl=0.9, n_toys=OUTCOMES)
    means = np.array([0, 2, 4]) + BACKGROUND
    content = stats.poisson.sf(stats.poisson.ppf(0.1, means) - 1, means)
    np.testing.assert_allclose(found.feldman_cousins[0.9], content, rtol=1e-9)
    assert not found.errors[0.9].any()
    assert found.wilks == {}
    assert "Wilks" not in repr(found)
    assert len(plots.plot_coverage(found).containers) == 1


@pytest.mark.parametrize("source", [ToyFactory(Normal(), seed=1), Reweighted()])
def test_coverage_of_experiments_from_another_simulation(source):
    wider = ToyFactory(Normal(width=1.5), seed=3)
    scanner = FCScanner(Estimate(0.0, "both"), source)
    found = coverage(scanner, cl=0.9, n_toys=20_000, n_experiments=4000, experiments=wider)
    right = 2 * stats.norm.cdf(stats.norm.isf(0.05) / 1.5) - 1
    assert (abs(found.feldman_cousins[0.9] - right) < 4 * found.errors[0.9]).all()
    assert (found.errors[0.9] < 0.02).all()


def test_a_new_formula_of_a_cost_can_be_profiled_and_studied():
    class FittedSignal(CostStatistic):
        tail = "lower"

        def formula(self, datasets):
            return Ranks.of(self.hypothesis.fit(datasets).best[:, 0])

    signal = Parameter("signal", [-300, 0, 300], limits=(-300, 300))
    level = Parameter("level", [600, 900, 1200], limits=(600, 1200))
    model = Model.from_function([signal, level], lambda signal, level: [signal + level, level])
    cost = CostFunction(model, [900, 900])
    scanner = FCScanner(FittedSignal(Hypothesis(cost)), ToyFactory(cost, seed=1))
    over = {"signal": [0, 50, 100]}
    median = sensitivity(scanner, {"signal": 0}, over=over, n_toys=1000, workers=1).median
    interval = median.intervals("signal", 0.9)[-1]
    assert abs(interval[1] - stats.norm.isf(0.1) * np.sqrt(1800)) < 4 * interval.errors[1] < 15


def test_what_needs_more_is_refused():
    class WithoutRankAt:
        parameters = Estimate(0).parameters
        tail, tie_tolerance, seen = "lower", 0.0, 0.0
        rank, observed = Estimate.rank, Estimate.observed

    toys = ToyFactory(Normal(), seed=1)
    with pytest.raises(FitkitError, match="WithoutRankAt a method rank_at"):
        sensitivity(FCScanner(WithoutRankAt(), toys), {"signal": 0})
    with pytest.raises(FitkitError, match="one tail"):
        cls(FCScanner(Estimate(0.0, "both"), toys), "signal")
    scanner = FCScanner(Estimate(0.0), toys)
    for study in (
        lambda: sensitivity(scanner, {"signal": 0}, method="asimov"),
        lambda: cls(scanner, "signal", method="asymptotic"),
        lambda: goodness_of_fit(scanner),
    ):
        with pytest.raises(FitkitError, match="needs the likelihood of a cost"):
            study()


@pytest.mark.parametrize("checkpoint", [None, "scan.ckpt"])
def test_an_exact_source_of_few_outcomes_is_followed_past_its_nodes(tmp_path, checkpoint):
    class SeenOrNot:
        exact = True

        def generate(self, point, n_toys, *, start=0):
            none = np.exp(-point["signal"])
            rows = slice(start, start + n_toys)
            return Draws(np.array([0.0, 1.0])[rows], 2 * np.array([none, 1 - none])[rows])

    scanner = FCScanner(Estimate(0.0), SeenOrNot())
    result = scanner.scan(
        2, over={"signal": [0, 1]}, checkpoint=checkpoint and tmp_path / checkpoint
    )
    assert result.intervals("signal", 0.9)[0][1] == pytest.approx(np.log(10), rel=1e-3)


def test_an_exact_source_gives_an_exact_p_value():
    own = FCScanner(Estimate(9, "upper"), EveryCount())
    p = own.p_value({"signal": 0}, max_toys=OUTCOMES)
    assert (p.value, p.error) == pytest.approx((stats.poisson.sf(8, BACKGROUND), 0))
    with pytest.raises(FitkitError, match="needs all its toys"):
        own.scan(OUTCOMES, adaptive=0.9)


def test_what_only_a_cost_has_is_refused():
    result = FCScanner(Estimate(2), EveryCount()).scan(OUTCOMES, refine=[])
    with pytest.raises(FitkitError, match="another statistic"):
        result.fixed_threshold_intervals("signal", 0.9)
    with pytest.raises(FitkitError, match="Leave out `ensemble`"):
        ToyFactory(Normal(), ensemble="profiled")
