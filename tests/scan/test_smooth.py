"""Smooth scans, and the bound that spares an adaptive scan its far nodes."""

import re
import tarfile

import numpy as np
import pytest
import yaml
from matplotlib.figure import Figure
from scipy import stats

from fitkit import (
    CostFunction,
    FCScanner,
    FitkitError,
    GaussianCost,
    Model,
    Parameter,
    ToyFactory,
    export_hepdata,
    gaussian_interval,
    load_result,
    plots,
    read_graph,
    save_result,
)
from fitkit.scan.hypothesis import Hypothesis
from fitkit.scan.screening import RatioBound
from fitkit.scan.slices import sliced


def measurement(data, nodes, limits, seed=1):
    """Unit Gaussian measurements of as many parameters, with the same nodes."""
    axes = [Parameter(name, nodes, limits=limits) for name in "xy"[: len(data)]]
    grid = np.stack(np.meshgrid(*(p.nodes for p in axes), indexing="ij"), axis=-1)
    model = Model.from_grid(axes, grid + 20, interpolation="linear")
    cost = GaussianCost(model, np.add(data, 20), covariance=np.eye(len(data)))
    return FCScanner(cost, ToyFactory(cost, seed=seed))


@pytest.fixture(scope="module")
def corner():
    """A plane in which the critical values fall towards two boundaries."""
    scanner = measurement([1.0, 1.6], [0, 1, 2, 3, 4.5, 7, 14], (0, 14))
    return scanner, scanner.scan(2000, adaptive=[0.68, 0.9], smooth=4, workers=1)


def test_a_circle_is_round_between_coarse_nodes():
    scanner = measurement([0.3, -0.2], np.linspace(-9, 9, 7), (-9, 9))
    result = scanner.scan(4000, adaptive=0.9, smooth=12, workers=1)
    (path,) = result.contours(0.9)
    radii = np.hypot(*(path - [0.3, -0.2]).T)
    assert len(path) > 50
    assert np.abs(radii - np.sqrt(stats.chi2.ppf(0.9, 2))).max() < 0.08
    assert (result.toy_counts == 4000).sum() == 9  # the corners of the four cells that it crosses

    box = re.search(r"within x = (\S+) to (\S+) and y = (\S+) to (\S+);", str(result)).groups()
    exact = np.add.outer([0.3, -0.2], np.sqrt(stats.chi2.ppf(0.9, 2)) * np.array([-1, 1]))
    assert np.array(box, float) == pytest.approx(exact.ravel(), abs=0.08)


def test_it_agrees_with_toys_at_every_fine_node(corner):
    _, smooth = corner
    fine = np.linspace(0, 3, 13)
    full = measurement([1.0, 1.6], [0, 14], (0, 14), seed=2).scan(
        2000, over={"x": fine, "y": fine}, refine=[], workers=1
    )
    for cl in (0.68, 0.9):
        values, errors = smooth.critical_at({"x": fine[:, None], "y": fine}, cl)
        pulls = (values - full.critical(cl)) / np.hypot(errors, full.critical_error(cl))
        near = np.abs(full.observed - full.critical(cl)) < 1
        assert np.sqrt(np.mean(pulls[near] ** 2)) < 1.5
        differs = (full.observed <= values) != full.accepted(cl)
        assert (np.abs(full.observed - values) < 4 * errors)[differs].all()


def test_the_error_of_an_end_holds_what_the_interpolation_misses():
    """The critical value rises from 1.64 to 2.71 within the first link, and not straight."""
    exact = gaussian_interval(-0.5, sigma=1, boundary=0)[1]
    result = measurement([-0.5], [0, 4, 12], (0, 12)).scan(20_000, refine=0.9, smooth=8, workers=1)
    (interval,) = result.intervals("x", 0.9)
    # A straight line would put the end about 0.2 too low. A lone check cannot test its own cure.
    assert interval[1] == pytest.approx(exact, abs=0.05)
    assert 0.1 < interval.errors[1] < 0.3


@pytest.mark.parametrize("dof", [0, -1, "2"])
def test_wilks_needs_a_number_of_degrees_of_freedom(corner, dof):
    with pytest.raises(FitkitError, match="dof"):
        corner[1].fixed_threshold_contours(0.9, dof=dof)


def test_a_region_is_followed_past_the_nodes():
    result = measurement([0.0], [-30, 30], (-30, 30)).scan(
        4000, over={"x": [-1, 0, 1]}, refine=0.9, smooth=4, workers=1
    )
    (interval,) = result.intervals("x", 0.9)
    assert np.abs(interval) == pytest.approx([1.645, 1.645], abs=0.08)


@pytest.mark.filterwarnings("ignore:jsonschema", "ignore::ResourceWarning")  # in hepdata-lib
def test_it_survives_saving_slicing_and_export(corner, tmp_path):
    _, result = corner
    path = save_result(result, tmp_path / "scan.root")
    loaded = load_result(path)
    contour = result.contours(0.9)[0]
    assert np.array_equal(loaded.contours(0.9)[0], contour)
    assert np.array_equal(read_graph(f"{path}:cl90/contour_0").x, contour[:, 0])
    assert repr(loaded) == repr(result)
    assert "on the contour ±" in result._repr_html_()

    (whole,) = result.intervals("x", 0.9, at={"y": 2})
    (part,) = sliced(loaded, {"y": 2}).intervals("x", 0.9)
    assert [*part, *part.errors] == pytest.approx([*whole, *whole.errors])
    with tarfile.open(export_hepdata(loaded, tmp_path / "scan.tar.gz")) as archive:
        table = yaml.safe_load(archive.extractfile("contour_90_cl_1.yaml"))
    _, errors = result.critical_at({"x": contour[:, 0], "y": contour[:, 1]}, 0.9)
    exported = [row["errors"][0]["symerror"] for row in table["dependent_variables"][1]["values"]]
    assert exported == pytest.approx(errors, rel=1e-3)
    assert np.array_equal(read_graph(f"{path}:cl90/critical_0").y, errors)


def test_its_plots_show_the_interpolation(corner):
    _, result = corner
    left, right = Figure().subplots(1, 2)
    (cells,) = plots.plot_critical_surface(result, cl=0.9, ax=left).collections
    assert cells.get_array().shape == (25, 25)
    on_nodes = cells.get_array().filled(np.nan)[::4, ::4].T
    np.testing.assert_allclose(on_nodes, result.critical(0.9))

    observed, critical = plots.plot_profile(result, cl=0.9, at={"y": 2}, ax=right).lines[:2]
    ((_, end),) = result.intervals("x", 0.9, at={"y": 2})
    heights = [np.interp(end, *line.get_data()) for line in (observed, critical)]
    assert heights[0] == pytest.approx(heights[1], abs=0.03)


def test_a_checkpoint_gives_the_same_scan(corner, tmp_path):
    scanner, result = corner
    fitted = []
    for n_toys in (1000, 2000):
        again = scanner.scan(
            n_toys, adaptive=[0.68, 0.9], smooth=4, workers=1, checkpoint=tmp_path / "scan.ckpt"
        )
        fitted.append(again.total_toys)
    assert fitted[0] < fitted[1] == result.total_toys
    assert np.allclose(again.contours(0.9)[0], result.contours(0.9)[0])


def test_what_it_cannot_give_is_refused(corner):
    scanner, result = corner
    uniform = measurement([0.5], [0, 4, 12], (0, 12)).scan(500, refine=0.9, smooth=2)
    with pytest.raises(FitkitError, match=r"refine=\[0.9, 0.95\]"):
        uniform.intervals("x", 0.95)
    with pytest.raises(FitkitError, match="smooth is True"):
        scanner.scan(smooth=True)
    with pytest.raises(FitkitError, match="fine nodes"):
        scanner.scan(smooth=1000)
    with pytest.raises(FitkitError, match="Give `refine`"):
        scanner.scan(smooth=2, refine=[])
    assert np.isnan(result.critical_at({"x": 10, "y": 10}, 0.9)).all()


def test_few_counts_are_refused():
    """Interpolation would end this interval at 4 with no error, where 4.42 is right."""
    signal = Parameter("signal", np.arange(0, 41, 4), limits=(0, 40))
    cost = CostFunction(Model.from_grid([signal], signal.nodes[:, None] + 3), [3])
    with pytest.raises(FitkitError, match="Leave out `smooth`"):
        FCScanner(cost, ToyFactory(cost, seed=1)).scan(1000, refine=0.9, smooth=8)


def test_far_nodes_of_an_adaptive_scan_need_no_fit():
    scanner = measurement([1.0], [0, 2, 4, 10, 14], (0, 14))
    result = scanner.scan(1000, adaptive=0.9, refine=[], workers=1)
    assert np.isnan(result.critical(0.9)).tolist() == [False, False, False, True, True]
    assert np.isnan(result.at({"x": 14}).critical(0.9)).all()
    assert result.accepted(0.9).tolist() == [True, True, False, False, False]
    assert result.total_toys == result.toy_counts[:3].sum()
    assert result.p_bounds[-1] < 0.02


@pytest.mark.parametrize("ensemble", ["prior", "profiled"])
@pytest.mark.parametrize("form", ["poisson", "chi2+logdet"])
def test_the_bound_is_above_every_toy(form, ensemble):
    signal = Parameter("signal", np.linspace(0, 40, 5), limits=(0, 40))
    shape = np.array([1.0, 0.5, 0.1])
    model = Model.from_function([signal], lambda signal: 5 + signal * shape, sources={"a": shape})
    cost = CostFunction(model, [6, 4, 5])
    if form != "poisson":
        cost = GaussianCost(
            model, [6, 4, 5], form=form, covariance=lambda signal: np.diag(5 + signal * shape) / 20
        )
    factory = ToyFactory(cost, seed=1, ensemble=ensemble)
    toys = factory.generate({"signal": 20}, 300)
    slack = RatioBound(Hypothesis(cost)).rank(toys).values
    slack -= FCScanner(cost, factory).test_statistic(toys)
    assert slack.min() > -0.01
    assert np.median(slack) < 8
