"""What is drawn between the nodes, and how a node is named."""

import numpy as np
import pytest
from scipy.stats import chi2

from fitkit import FCScanner, FitkitError, GaussianCost, Model, Parameter, ToyFactory, plots
from fitkit.scan.regions.layout import Layout
from fitkit.scan.regions.margins import Margins
from fitkit.studies import sensitivity

RADIUS = np.sqrt(chi2.ppf(0.9, 2))


def scanner_of(parameters, function, data):
    model = Model.from_function(parameters, function)
    cost = GaussianCost(model, data, covariance=np.eye(len(data)))
    return FCScanner(cost, ToyFactory(cost, seed=1))


def contours_of(excess_at_nodes, excess_on_middle_line):
    """On nodes x = 0, 1, 2 and y = 0, 1, with further points on the line x = 1."""
    parameters = [Parameter("x", [0, 1, 2]), Parameter("y", [0, 1])]
    layout = Layout.of(parameters, {}, [(1, y) for y in excess_on_middle_line])
    excess = np.append(excess_at_nodes, list(excess_on_middle_line.values())).astype(float)
    zeros = np.zeros(len(excess))
    return Margins(layout, excess, zeros, zeros, zeros > 0, ("linear", "linear")).contours()


def test_a_gap_that_crosses_a_line_of_nodes_is_no_hole():
    (path,) = contours_of([[1, 1], [1, -1], [-1, -1]], {0.2: -1, 0.6: 1})
    np.testing.assert_allclose(path, [[0.5, 1], [1, 0.8], [1, 0.4], [1, 0.1], [1.5, 0]])


def test_no_contour_is_without_area():
    assert contours_of(np.ones((3, 2)), {0.5: -1}) == []


def test_toys_follow_a_region_that_just_passes_a_node():
    last_node = RADIUS - 0.09
    x = Parameter("x", [-9, 0, last_node, 9], limits=(-9, 9))
    y = Parameter("y", [-9, 9], limits=(-9, 9))
    result = scanner_of([x, y], lambda x, y: [x, y], [0, 0]).scan(8000, refine=0.9)
    for (path,) in (result.contours(0.9), result.fixed_threshold_contours(0.9)):
        assert path[:, 0].max() == pytest.approx(RADIUS, abs=0.04)


@pytest.mark.parametrize("waves", [1, 6])
def test_a_contour_that_winds_about_its_chord_is_followed(waves):
    """The ends and the middle of the first chord all lie on the contour."""

    def shift(y):
        return 0.8 * np.sin(2 * np.pi * waves * y)

    x = Parameter("x", [0, 9], limits=(0, 9))
    y = Parameter("y", [0, 1], limits=(0, 1))
    scanner = scanner_of([x, y], lambda x, y: [x * RADIUS / (4 + shift(y))], [0])
    (path,) = scanner.scan(50, refine=[]).fixed_threshold_contours(0.9)
    edges, places = path[np.argsort(path[:, 1])].T
    between = np.linspace(0, 1, 200)
    distances = np.interp(between, places, edges) * RADIUS / (4 + shift(between))
    np.testing.assert_allclose(distances, RADIUS, atol=0.11 if waves == 1 else 0.31)


def test_a_sensitivity_is_shown_at_the_level_that_was_asked_for():
    scanner = scanner_of([Parameter("s", [0, 2, 8], limits=(0, 8))], lambda s: [s], [0])
    assert "at 95% CL" in repr(sensitivity(scanner, {"s": 0}, method="asimov", refine=0.95))


@pytest.fixture(scope="module")
def expected_limits():
    parameters = [Parameter("s", [0, 2, 8], limits=(0, 8)), Parameter("m", [0, 6], limits=(0, 6))]
    scanner = scanner_of(parameters, lambda s, m: [s * (1 + 0.4 * np.sin(m))], [0])
    return sensitivity(scanner, {"s": 0, "m": 0}, method="asimov", refine=0.9)


def test_an_asimov_sensitivity_is_right_between_the_nodes(expected_limits):
    (path,) = expected_limits.median.contours(0.9)
    limits, masses = path[np.argsort(path[:, 1])].T
    between = np.linspace(0, 6, 61)
    distances = np.interp(between, masses, limits) * (1 + 0.4 * np.sin(between))
    np.testing.assert_allclose(distances, RADIUS, atol=0.1)


def test_a_sensitivity_in_a_plane_prints_a_limit(expected_limits):
    assert f"s < {RADIUS:.3f} at m = 0, the strongest limit" in repr(expected_limits)


@pytest.fixture(scope="module")
def wavy():
    x = Parameter("x", np.geomspace(0.1, 10, 5), limits=(0.1, 10))
    return scanner_of([x], lambda x: [0.3 * x, 1.8 * np.sin(2 * x)], [0, 0])


def test_a_profile_shows_the_ridges_between_the_toys(wavy):
    ax = plots.plot_profile(wavy.scan(300, refine=0.9))
    x = np.linspace(0.1, 10, 500)
    exact = (0.3 * x) ** 2 + (1.8 * np.sin(2 * x)) ** 2
    drawn = np.interp(x, *ax.lines[0].get_data())
    np.testing.assert_allclose(drawn, exact - exact.min(), atol=0.4)


def test_a_node_may_be_rounded_while_it_is_the_only_one_meant(wavy):
    result = wavy.scan(100, over={"x": [3.16228, 3.3, 5.0001, 5.0002]}, refine=[])
    assert result.at({"x": 3.162}).point == {"x": 3.16228}
    for value in (3.163, 5):
        with pytest.raises(FitkitError, match="is no node"):
            result.at({"x": value})
    with pytest.raises(FitkitError, match="`at` is 3"):
        result.intervals("x", 0.68, at=3)


def test_mistaken_options_are_named(wavy):
    with pytest.raises(FitkitError, match="`over` is 3"):
        wavy.scan(100, over=3)
    with pytest.raises(FitkitError, match="`smooth` is only for scans"):
        sensitivity(wavy, {"x": 0.1}, smooth=8)
