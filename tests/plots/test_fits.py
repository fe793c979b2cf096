import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from workspace_files import background_only, signal_patch

from fitkit import (
    CostFunction,
    Dataset,
    Factor,
    FitkitError,
    GaussianCost,
    Model,
    Norm,
    Parameter,
    Sample,
    read_workspace,
)
from fitkit.files.binned import BinAxis
from fitkit.likelihood.fits import nuisance_fit
from fitkit.plots import (
    plot_correlation,
    plot_pulls,
    plot_spectra,
    plot_spectrum,
    save_figure,
)

RATE = Parameter("rate", np.linspace(0, 3, 7), limits=(0, 3), label="$r$")
EDGES = np.array([0, 1, 2, 4, 8.0])
SHAPE = np.array([10, 20, 8, 2.0])
BROKEN = "_a $\\nope{$ \t\ud800 100%"


def fitted(data, shape=SHAPE, kind=CostFunction, cost=None, **systematics):
    model = Model.from_function([RATE], lambda rate: 0.5 + rate * shape, **systematics)
    return kind(model, data, **cost or {}).fit(minos=False)


@pytest.fixture(scope="module")
def fit():
    data = Dataset([10, 25, 999, 0], edges=EDGES, mask=[2], label="Far")
    return fitted(data, sources={"tilt": [-2, 2, 0, 0]}, fractional_sources={"flux": 0.1})


def points(ax):
    """The heights of the data's points, and the ends of their bars."""
    line, _, (bars,) = ax.containers[0]
    return np.array(line.get_ydata(), float), [bar[:, 1] for bar in bars.get_segments() if len(bar)]


def test_a_spectrum_divides_by_width_and_hides_masked_data(fit, ax):
    main, ratio = plot_spectrum(fit, ax=ax)
    own, widths = fit.experiments["Far"], np.array([1, 1, 4])
    heights, bars = points(main)
    np.testing.assert_allclose(heights, [10, 25, np.nan, 0])
    # Gehrels, ApJ 303, 336, Tables 1 and 2
    np.testing.assert_allclose(bars[0], [6.891, 14.27], atol=5e-3)
    np.testing.assert_allclose(bars[2], [0, 1.841 / 4], atol=1e-3)
    before, after = (line.get_ydata()[[0, 2, 6]] for line in main.lines[1:])
    np.testing.assert_allclose([before, after], np.array([own.expected, own.fitted]) / widths)
    np.testing.assert_allclose(points(ratio)[0][[0, 1, 3]], own.observed / own.fitted)
    band = main.collections[-1].get_paths()[-1].vertices[:, 1]
    assert np.ptp(band) == pytest.approx(2 * own.fitted_errors[2] / 4)
    assert main is ax
    assert (main.get_ylabel(), ratio.get_xlim()) == ("Events / bin width", (0, 8))
    assert main.get_ylim()[1] < 100
    assert ratio.get_position().y1 < main.get_position().y0


def test_a_chi2_has_its_own_error_bars_and_may_be_negative():
    data = Dataset([-3, 1, 2, 5], edges=EDGES)
    fit = fitted(data, np.array([-3, 0, 2, 4.0]), GaussianCost, {"covariance": 4 * np.eye(4)})
    pair = Figure().subplots(2)
    main, _ = plot_spectrum(fit, ax=pair)
    assert main is pair[0]
    np.testing.assert_allclose(points(main)[1], [[-5, -1], [-1, 3], [0, 4], [3, 7]])
    assert main.get_ylim()[0] < -5
    assert [text.get_text() for text in main.get_legend().texts] == [
        "Data, total error",
        "Post-fit",
    ]


def test_channels_and_their_rows_get_a_panel_each(ax):
    data = Dataset({"e": [9, 22], "mu": [[8, 1, 4], [3, 5, 6]]}, order="F")
    fit = fitted(data, np.array([10, 20, 8, 2, 2, 5, 5, 5.0]))
    figure = plot_spectra(fit, compare={"Same": fit}, log=True, figure=Figure())
    assert [points(main)[0].tolist() for main in figure.axes[::2]] == [
        [9, 22],
        [8, 1, 4],
        [3, 5, 6],
    ]
    assert figure.axes[4].get_legend().get_title().get_text() == "mu, row 1"
    unrolled, _ = plot_spectrum(fit, channel="mu", ax=Figure().subplots())
    assert points(unrolled)[0].tolist() == [8, 3, 1, 5, 4, 6]
    for options, message in [
        ({}, "draw all with plot_spectra"),
        ({"channel": "muu"}, "Did you mean 'mu'"),
        ({"experiment": "Far"}, "no experiment 'Far'"),
        ({"channel": "e", "per_width": True}, "no bin widths"),
        ({"channel": "e", "compare": {"B": fitted([1, 2, 3, 4])}}, "same bins and mask"),
    ]:
        with pytest.raises(FitkitError, match=message):
            plot_spectrum(fit, ax=ax, **options)


def test_pulls_are_drawn_with_their_errors(fit, ax):
    plot_pulls(fit, names=["flux", "tilt"], ax=ax)
    (bars,) = ax.containers[0][2]
    for label, bar in zip(ax.get_yticklabels(), bars.get_segments(), strict=True):
        pull, error = fit.source_pulls[label.get_text()], fit.source_errors[label.get_text()]
        np.testing.assert_allclose(bar[:, 0], [pull - error, pull + error])
    with pytest.raises(FitkitError, match="Did you mean 'flux'"):
        plot_pulls(fit, names=["flx"], ax=ax)


def test_without_sources_the_pulls_are_the_nuisances(ax):
    fit = fitted([10, 25, 5, 1], covariance=np.diag([4, 4, 0, 1.0]))
    plot_pulls(fit, ax=ax)
    np.testing.assert_allclose(ax.containers[0][0].get_xdata().tolist(), fit.nuisances[[0, 1, 3]])
    with pytest.raises(FitkitError, match="no systematic error"):
        plot_pulls(fitted([10, 25, 5, 1]), ax=ax)


def test_correlations_of_a_fit_and_of_a_matrix(fit, ax):
    plot_correlation(fit, names=["flux", "rate"], ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["flux", "$r$"]
    assert ax.collections[0].get_array()[0, 1] == pytest.approx(fit.correlation[0, 2], rel=1e-12)
    assert fit.correlation[0, 2] < -0.3
    cells = plot_correlation([[4, -3, 0], [-3, 9, 0], [0, 0, 0]], ax=Figure().subplots())
    assert [text.get_text() for text in cells.texts] == ["1.00", "−0.50", "−0.50", "1.00"]
    for matrix, message in [([[1, 2], [2, 1]], "negative eigenvalue"), ([1, 2], "square")]:
        with pytest.raises(FitkitError, match=message):
            plot_correlation(matrix, ax=ax)


def test_new_figures_save_whatever_the_labels_and_change_no_setting(tmp_path):
    axis = BinAxis(4, names=("$", "$$", "#nope{", BROKEN[:12]), label=BROKEN)
    data = Dataset({BROKEN: [10, 25, 5, 1]}, edges={BROKEN: axis}, label=BROKEN)
    fit = fitted(data, sources={BROKEN: [1, 1, 1, 1]})
    matplotlib.use("agg")
    before = dict(matplotlib.rcParams)
    for i, plot in enumerate((plot_spectrum, plot_pulls, plot_correlation)):
        save_figure(plot(fit), tmp_path / f"{i}.png", tmp_path / f"{i}.pdf", dpi=40)
    assert dict(matplotlib.rcParams) == before
    assert (tmp_path / "0.png").read_bytes().startswith(b"\x89PNG")
    assert b"Type3" not in (tmp_path / "0.pdf").read_bytes()
    for name, message in [("0.pdf", "exists"), ("0.doc", "End its name")]:
        with pytest.raises(FitkitError, match=message):
            save_figure(pyplot.gcf(), tmp_path / "new.png", tmp_path / name)
    assert not (tmp_path / "new.png").exists()
    pyplot.close("all")


def test_weighted_data_are_drawn_as_events_with_their_errors(ax):
    counts, variances = np.array([12.0, 18, 9, 2]), np.array([24.0, 36, 18, 4])
    data = Dataset(counts, variances=variances, edges=EDGES)
    fit = fitted(data, cost={"data_weights": "sumw2"}, fractional_covariance=0.01 * np.eye(4))
    main, _ = plot_spectrum(fit, ax=ax)
    heights, bars = points(main)
    assert main.get_ylabel() == "Weighted events / bin width"
    assert main.get_ylim()[0] == 0
    np.testing.assert_allclose(heights, counts / np.diff(EDGES))
    np.testing.assert_allclose(np.ptp(bars, axis=1) / 2, np.sqrt(variances) / np.diff(EDGES))

    pulls = plot_pulls(fit, ax=Figure().subplots())
    assert [label.get_text() for label in pulls.get_yticklabels()] == ["y0", "y1", "y2", "y3"]


def samples_fit(backgrounds=2, nuisances=3):
    rng = np.random.default_rng(0)
    samples = [Sample("signal", {"on": [1.0, 4.0]}, scale="mu")]
    for k in range(backgrounds):
        errors = {f"n{j}": 0.3 if j == 2 else 0.01 for j in range(nuisances)}
        variations = {name: Norm(down=1 - e, up=1 + e) for name, e in errors.items()}
        counts = {"on": rng.uniform(50, 90, 2) / (k + 1), "off": rng.uniform(50, 90, 3) / (k + 1)}
        samples.append(Sample(f"b{k}", counts, variations={"rate": Factor()} if k else variations))
    model = Model.from_samples([Parameter("mu", [0, 10], limits=(-99, 99))], samples)
    return CostFunction(model, Dataset({"on": [130, 170], "off": [140, 120, 150]})).fit(minos=False)


def legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("prefit", [False, True])
def test_samples_are_stacked_up_to_the_prediction(prefit):
    fit = samples_fit()
    (result,) = fit.experiments.values()
    samples = result.expected_samples if prefit else result.fitted_samples
    main, ratio = plot_spectrum(fit, channel="on", prefit=prefit)
    curves = ["Pre-fit"] if prefit else ["Pre-fit", "Post-fit"]
    assert legend_texts(main) == ["Data", *curves, "signal", "b0", "b1"]
    tops = np.cumsum([samples[name][:2] for name in ("b1", "b0", "signal")], axis=0)
    for layer, top in zip(main.collections, tops, strict=False):
        assert np.isclose(layer.get_paths()[0].vertices[:, 1, None], top).any(axis=0).all()
    assert tops[-1] == pytest.approx((result.expected if prefit else result.fitted)[:2])
    assert ratio.lines[0].get_ydata().tolist() == pytest.approx([130, 170] / tops[-1])
    assert "b0" not in legend_texts(plot_spectrum(fit, channel="on", stack=False).main)


def test_many_samples_keep_their_colours_and_the_smallest_are_merged():
    fit = samples_fit(backgrounds=12)
    on, off = (plot_spectrum(fit, channel=name).main for name in ("on", "off"))
    assert (legend_texts(on)[3], legend_texts(on)[-1]) == ("signal", "5 others")
    assert legend_texts(off)[3] == "b0"
    assert np.array_equal(on.collections[7].get_facecolor(), off.collections[8].get_facecolor())


def test_of_many_nuisances_those_that_matter_are_drawn():
    fit = samples_fit(nuisances=50)
    ax = plot_pulls(fit)
    assert (len(ax.get_yticklabels()), ax.get_yticklabels()[0].get_text()) == (40, "n2")
    assert "of 50" in ax.get_ylabel()
    assert len(plot_pulls(fit, most=None).get_yticklabels()) == 50
    labels = [label.get_text() for label in plot_correlation(fit, most=3).get_yticklabels()]
    assert (labels[0], set(labels[1:])) == ("mu", {"n2", "rate"})
    ax = plot_correlation(fit, names=["rate", "n2"])
    assert ax.texts[1].get_text() == f"{fit.correlation[-1, 3]:.2f}".replace("-", "−")


def test_counts_in_a_chi2_have_poisson_bars_and_a_band_for_the_rest(ax):
    data = Dataset([10, 25, 8, 0], edges=BinAxis.from_edges([0, 1, 2, 4, np.inf], label="E (GeV)"))
    options = {"form": "chi2+logdet", "covariance": np.diag([40, 60, 20, 9.0])}
    fit = fitted(data, kind=GaussianCost, cost=options)
    main, ratio = plot_spectrum(fit, ax=ax)
    heights, bars = points(main)
    np.testing.assert_allclose(heights, [10, 25, 4, 0])
    np.testing.assert_allclose(bars[0], [6.891, 14.27], atol=5e-3)
    band = main.collections[1].get_paths()[0].vertices
    expected = np.sqrt(40 - fit.experiments["experiment"].fitted[0])
    assert np.ptp(band[band[:, 0] == 0, 1]) == pytest.approx(2 * expected)
    assert (main.get_ylabel(), ratio.get_xlabel()) == ("Events / GeV", "E (GeV), with overflow")
    (row,) = (line for line in repr(fit).splitlines() if line.startswith("ln det V"))
    assert float(row.split()[-1]) == pytest.approx(np.log(40 * 60 * 20 * 9), abs=1e-3)


def test_the_legend_of_a_spectrum_is_above_all_that_is_drawn(fit):
    ax = Figure(figsize=(4, 3.5), layout="constrained").subplots()
    main, _ = plot_spectrum(fit, compare={"A": fit, "B": fit}, ax=ax)
    ax.figure.draw_without_rendering()
    highest = main.transData.transform((0, np.max(points(main)[1])))[1]
    assert main.get_legend().get_window_extent().y0 > highest


def test_pulls_hold_the_factors_of_mc_errors(ax):
    """With 120 events on 100 ± 10%, the factor is the root of γ² + (1 − 1) γ − 1.2."""
    model = Model.from_samples([RATE], [Sample("all", lambda rate: [100 * rate])], mc_errors=[0.1])
    fit = CostFunction(model, [120]).fit(fixed={"rate": 1})
    line, _, (bars,) = plot_pulls(fit, ax=ax).containers[0]
    assert line.get_xdata().tolist() == pytest.approx([(np.sqrt(1.2) - 1) / 0.1], abs=1e-3)
    assert np.ptp(bars.get_segments()[0][:, 0]) / 2 == pytest.approx(np.sqrt(0.5), abs=1e-3)


def test_long_names_widen_the_figure():
    matplotlib.use("agg")
    ax = plot_pulls(fitted([10, 25, 8, 0], fractional_sources={"a_long_name_" * 7: 0.1}))
    ax.figure.draw_without_rendering()
    assert ax.get_window_extent().width / ax.figure.dpi > 3
    pyplot.close(ax.figure)


def test_correlations_hold_the_factors_of_mc_errors_or_say_that_they_do_not(ax, monkeypatch):
    """The rate has a relative variance of 1/100 from the count, and as much from the factor."""
    model = Model.from_samples([RATE], [Sample("all", [100], scale="rate")], mc_errors=[0.1])
    cost = CostFunction(model, [100])
    plot_correlation(cost.fit(), names=["rate", "mc_errors[0]"], ax=ax)
    assert ax.collections[0].get_array()[0, 1] == pytest.approx(-np.sqrt(0.5), abs=2e-3)

    monkeypatch.setattr(nuisance_fit, "MAX_CLOSED_FORMS", 0)
    fit = cost.fit()
    assert "Without 1 factors" in plot_correlation(fit, ax=Figure().subplots()).get_title("right")
    with pytest.raises(FitkitError, match="too many for its covariance"):
        plot_correlation(fit, names=["rate", "mc_errors[0]"], ax=ax)


@pytest.mark.parametrize("log", [False, True])
def test_a_signal_is_on_top_of_the_stack_wherever_it_was_listed(log, ax):
    workspace = background_only()
    workspace["channels"][0]["samples"].append(signal_patch(5)[0]["value"])
    main, _ = plot_spectrum(read_workspace(workspace).fit(minos=False), log=log, ax=ax)
    assert legend_texts(main)[-2:] == ["signal", "background"]


def test_a_compared_fit_has_its_shifts_only_after_the_fit():
    model = Model.from_function([RATE], lambda rate: [100 + rate], fractional_sources={"flux": 0.1})
    cost = CostFunction(model, [120])
    null = cost.fit(fixed={"rate": 0})
    for prefit, height in [(False, np.sqrt(12000)), (True, 100)]:
        options = {"compare": {"Null": null}, "prefit": prefit, "ax": Figure().subplots()}
        main, _ = plot_spectrum(cost.fit(), **options)
        assert main.lines[-1].get_ydata()[0] == pytest.approx(height, abs=0.01)


@pytest.mark.parametrize("order", ["C", "F"])
def test_unrolled_bins_keep_their_names(order, ax):
    axes = [BinAxis(2, names=("in", "out")), BinAxis(2, names=("May", "June"))]
    main, ratio = plot_spectrum(fitted(Dataset([[1, 2], [3, 4]], edges=axes, order=order)), ax=ax)
    names = [label.get_text() for label in ratio.get_xticklabels()]
    drawn = dict(zip(names, points(main)[0], strict=True))
    assert drawn == {"in, May": 1, "in, June": 2, "out, May": 3, "out, June": 4}
