"""What the plots of the studies draw."""

import numpy as np
import pytest
from matplotlib.path import Path
from scipy import stats

from fitkit import (
    CostFunction,
    Factor,
    FCScanner,
    FitkitError,
    GaussianCost,
    Model,
    Parameter,
    Sample,
    ToyFactory,
)
from fitkit.plots import plot_bands, plot_coverage, plot_impacts, plot_tail, plot_toy_counts
from fitkit.plots.exclusion import plot_exclusion
from fitkit.studies import cls, coverage, goodness_of_fit, impacts, sensitivity

NODES = np.linspace(0, 6, 13)


@pytest.fixture(scope="module")
def scanner():
    parameters = [Parameter(name, [-40, 0, 40], limits=(-40, 40)) for name in "xy"]
    parameters[0] = Parameter("x", [0, 20, 40], limits=(0, 40))
    sources = {"small": [0.1, 0], "large": [0.5, 0]}
    model = Model.from_function(parameters, lambda x, y: [x, y], sources=sources)
    cost = GaussianCost(model, [5.0, 0], covariance=np.diag([0.74, 1]))
    return FCScanner(cost, ToyFactory(cost, seed=1))


def labelled(ax, start):
    return next(line for line in ax.lines if line.get_label().startswith(start))


def test_the_tail_follows_the_weights(scanner, ax):
    plot_tail(scanner.p_value({"x": 0}), dof=1, ax=ax)
    q, tail = labelled(ax, "Toys").get_data()
    near = np.abs(q - 25) < 3
    assert near.sum() > 100
    assert len(q) < 2100
    assert tail[near] == pytest.approx(stats.norm.sf(np.sqrt(q[near])), rel=0.25)
    assert labelled(ax, "Data").get_xdata()[0] == pytest.approx(25, abs=0.01)


def test_the_band_of_a_tail_is_the_error_of_its_p_value(ax):
    x = Parameter("x", [-20, 0, 20], limits=(-20, 20))
    cost = GaussianCost(Model.from_function([x], lambda x: [x, x]), [1, 2], covariance=np.eye(2))
    found = goodness_of_fit(FCScanner(cost, ToyFactory(cost, seed=1)), n_toys=900)
    plot_tail(found, ax=ax)
    q, height = ax.collections[0].get_paths()[0].vertices.T
    beside = np.sort(height[q == q[np.abs(q - found.toys.observed).argmin()]])
    assert np.ptp(beside) / 2 == pytest.approx(found.p_value.error, rel=0.1)


def test_toy_counts_are_those_of_the_scan(ring, ax):
    class Ordered(type(ring)):
        def generate(self, point, n_toys, *, start=0):
            toys = super().generate(point, n_toys)
            toys.values = toys.values[np.arange(start, start + n_toys) * 617 % 1000]
            return toys

    result = FCScanner(own := Ordered(0), own).scan(1000, adaptive=0.9, workers=1)
    plot_toy_counts(result, ax=ax)
    assert np.array_equal(ax.collections[0].get_array(), result.toy_counts.T)
    assert result.toy_counts.min() < result.toy_counts.max()


def test_cls_against_one_parameter(scanner, ax):
    bands = cls(scanner, "x", over={"x": NODES}, method="asymptotic")
    plot_bands(bands, ax=ax)
    x, y = labelled(ax, "Observed").get_data()
    assert np.array_equal(y[np.isin(x, NODES)], bands.observed.values)
    assert np.interp(bands.observed.upper_limit("x", 0.95), x, y) == pytest.approx(0.05, rel=1e-3)
    assert labelled(ax, "95% CL").get_ydata()[0] == pytest.approx(0.05)


def test_bands_in_a_plane_are_filled_between_their_edges(scanner, ax):
    over = {"x": NODES, "y": NODES - 3}
    bands = sensitivity(scanner, {"x": 0, "y": 0}, over=over, method="asimov")
    plot_bands(bands, ax=ax)
    rings = [Path(own) for own in ax.patches[1].get_path().to_polygons()]
    edges = [bands.expected[n].upper_limit("x", 0.9, at={"y": 0}) for n in (-1, 1)]
    for x in np.arange(0.2, 5, 0.4):
        filled = sum(ring.contains_point((x, 0)) for ring in rings) % 2
        assert filled == (edges[0] < x < edges[1])


def test_impacts_are_ranked(scanner, ax):
    plot_impacts(impacts(scanner.statistic.cost), "x", ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["large", "small"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(
        [0.5, 0.1, -0.5, -0.1], abs=0.01
    )


def test_coverage_shows_both_methods(scanner, ax):
    found = coverage(scanner, over={"x": [0, 3]}, fixed={"y": 0}, cl=0.9)
    plot_coverage(found, ax=ax)
    drawn = [own.lines[0].get_ydata() for own in ax.containers]
    assert np.allclose(np.array(drawn, float) / 100, [found.feldman_cousins[0.9], found.wilks[0.9]])
    with pytest.raises(FitkitError, match="Give a Bands"):
        plot_bands(found, ax=ax)


def test_wilks_bands_are_not_called_a_median(scanner, ax):
    plot_bands(sensitivity(scanner, {"x": 0, "y": 0}, over={"x": NODES}, method="asimov"), ax=ax)
    assert ax.get_legend().texts[0].get_text() == "Asimov, Wilks' thresholds"


def test_bands_leave_out_what_an_open_end_has_changed(ax):
    """Far past the limit, the profiled t would fit beyond its grid."""
    s = Parameter("s", [0, 40], limits=(0, None))
    t = Parameter("t", [-10, 10])
    x, y = np.meshgrid(s.nodes, t.nodes, indexing="ij")
    model = Model.from_grid([s, t], np.stack([x + y, y], axis=-1))
    cost = GaussianCost(model, [1, 0], covariance=np.eye(2))
    scanner = FCScanner(cost, ToyFactory(cost))
    bands = cls(scanner, "s", over={"s": [0, 5, 15, 30]}, method="asymptotic")
    plot_bands(bands, ax=ax)
    for line in ax.lines[:2]:
        positions, values = line.get_data()
        assert np.array_equal(np.isnan(values), positions == 30)


def test_a_curve_that_runs_out_of_toys_ends_on_the_bottom_of_the_axis(scanner, ax):
    bands = cls(scanner, "x", over={"x": [0, 6, 20]}, fixed={"y": 0}, n_toys=400, workers=1)
    assert bands.observed.values[-1] == 0
    plot_bands(bands, ax=ax)
    assert labelled(ax, "Observed").get_ydata()[-1] == ax.get_ylim()[0]


def test_a_free_factor_and_its_errors_are_rounded_alike(ax):
    """A control bin with 225 events measures the factor as 1.125 −0.0733 +0.0767."""
    samples = [
        Sample("signal", [10, 0], scale="mu"),
        Sample("top", [20, 200], variations={"rate": Factor()}),
    ]
    model = Model.from_samples([Parameter("mu", [0, 5], limits=(0, None))], samples)
    plot_impacts(impacts(CostFunction(model, [60, 225])), ax=ax)
    assert ax.get_yticklabels()[0].get_text() == "rate = $1.125_{-0.073}^{+0.077}$"


def test_limits_against_a_mass_have_plain_ticks_and_name_the_tested_strength():
    limits = np.array([0.9, 2.2])
    expected = {sigmas: limits * 1.3**sigmas for sigmas in range(-2, 3)}
    masses = np.array([[600.0], [900]])
    ax = plot_exclusion(["mass"], masses, limits, expected, strength="mu", tested=1, cl=0.95)
    assert list(labelled(ax, "mu = 1").get_ydata()) == [1, 1]
    assert "2" in [label.get_text() for label in ax.get_yticklabels(which="both")]
