"""The data and the prediction, before and after the fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from math import ceil, sqrt
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import gammaincinv, ndtr

from fitkit.arrays import Bools, Floats
from fitkit.errors import FitkitError, unknown_name
from fitkit.likelihood.fits.postfit import ExperimentFit
from fitkit.likelihood.fits.result import FitResult
from fitkit.model.channels import Channel
from fitkit.plots.bins import DrawnBins, rows_of
from fitkit.plots.frames import shade, use_log
from fitkit.plots.labels import typeset
from fitkit.plots.legends import legend_on_top
from fitkit.plots.overlays import joined, require
from fitkit.plots.panels import SpectrumAxes, spectrum_axes
from fitkit.plots.stacks import draw_stack
from fitkit.plots.style import COLOURS, apply_style, new_figure

MAX_PANELS = 60
MAX_IN_ONE_ROW = 3  # panels; more are set in a square
MANY_BINS = 60  # get smaller dots
MIN_DIVISOR = 1e-4  # counts: a prediction below this is on its floor, and gives no ratio
SAME_VARIANCE = 0.1  # the share by which a χ²'s variance may differ from Poisson's, and be that
MIN_SHARE = 1e-4  # of the highest sample, for another to be kept in view on a log axis
HATCHED: dict[str, Any] = {"facecolor": "none", "edgecolor": "0.45", "hatch": "/////", "lw": 0}
DEFAULT_LABEL = "experiment"  # which a legend leaves out


class _Series(NamedTuple):
    """A value for each bin, and the distances from it to the ends of its error bar or band."""

    values: Floats
    below: Floats
    above: Floats

    def in_channel(self, used: Bools, channel: Channel) -> "_Series":
        """From the bins of the fit to those of one channel, with NaN in the masked ones."""
        whole = np.full((len(self), len(used)), np.nan)
        whole[:, used] = self
        return _Series(*whole[:, channel.bins])

    def divided(self, divisor: Floats | float) -> "_Series":
        size = np.abs(divisor)
        return _Series(self.values / divisor, np.abs(self.below / size), np.abs(self.above / size))


class _Curve(NamedTuple):
    """A prediction, and how it is drawn."""

    name: str
    series: _Series
    colour: str
    dash: str
    hatched: bool = False  # its band, which lies over the samples


def plot_spectrum(
    fit: FitResult,
    *,
    experiment: str | None = None,
    channel: str | None = None,
    compare: Mapping[str, FitResult] | None = None,
    prefit: bool = False,
    stack: bool = True,
    per_width: bool | None = None,
    log: bool = False,
    ax: Axes | Sequence[Axes] | None = None,
) -> SpectrumAxes:
    """Draw one channel's data and prediction with 1σ bands, over their ratios to the fit.

    "Pre-fit" is the prediction at the fitted parameters with no systematic shift. A model's samples
    are stacked. Counts have central 68.3% Poisson intervals, and sums of weights have the errors
    √Σw². So do whole numbers in a χ² whose covariance holds their Poisson variance, and the rest of
    that is a band. Masked bins are grey, and their data are never drawn. Several axes are unrolled
    in the dataset's order; `plot_spectra` gives them panels.

    Parameters
    ----------
    fit
        From `cost.fit()`.
    experiment, channel
        Their names, where the fit has several. `plot_spectra` draws them all.
    compare
        Other fits of the same data by their names in the legend, such as one with no signal. Each
        is drawn with its own fitted systematic shifts, or without them if `prefit` is set.
    prefit
        Draws the pre-fit prediction alone, with its samples, and the ratios to it.
    stack
        Whether to draw the samples of a model that has some.
    per_width
        Divides by the bins' widths. By default, counts and sums of weights in uneven bins are
        divided.
    log
        Whether the counts have a log axis.
    ax
        Axes to split into the two panels, or a pair of axes; by default those of a new figure.

    Returns
    -------
    SpectrumAxes
        The `main` and the `ratio` panel, as a named tuple.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter, plots
    >>> signal = Parameter("signal", [0, 20, 40], limits=(0, 40))
    >>> model = Model.from_function([signal], lambda signal: [30, 20 + signal, 10])
    >>> main, ratio = plots.plot_spectrum(CostFunction(model, [28, 41, 12]).fit())
    >>> main.get_ylabel(), ratio.get_ylabel()
    ('Events', 'Ratio to fit')
    """
    chosen = _channels(fit, experiment, channel)
    if len(chosen) > 1:
        choices = [(label, found.name) for label, found in chosen]
        raise FitkitError(
            f"The fit has the experiments and channels {choices}. Choose one with `experiment` "
            "and `channel`, or draw all with plot_spectra."
        )
    return _draw_channel(
        fit,
        *chosen[0],
        compare=compare,
        prefit=prefit,
        stack=stack,
        per_width=per_width,
        log=log,
        ax=ax,
    )


def _draw_channel(
    fit: FitResult,
    label: str,
    drawn_channel: Channel,
    *,
    compare: Mapping[str, FitResult] | None = None,
    prefit: bool = False,
    stack: bool = True,
    per_width: bool | None = None,
    log: bool = False,
    ax: Axes | Sequence[Axes] | None = None,
) -> SpectrumAxes:
    """As `plot_spectrum`, for a channel of the experiment `label` or a row of one."""
    result, other_errors = _as_counts(fit.experiments[label])
    samples = (result.expected_samples if prefit else result.fitted_samples) if stack else {}
    curves = _predictions(result, prefit=prefit, stacked=bool(samples))
    if other_errors is not None:
        band = _with_errors(result.expected if prefit else result.fitted, other_errors)
        curves.insert(0, _Curve("Systematic error", band, "0.5", "none"))
    curves += _compared(result, label, compare or {}, prefit=prefit)
    bins = DrawnBins(drawn_channel, result.data.order)
    if per_width is None:
        uneven = not np.allclose(bins.widths, bins.widths[0], rtol=1e-3, atol=0)
        per_width = bins.has_widths and result.counted and uneven
    elif per_width and not bins.has_widths:
        raise FitkitError(f"{label!r} has no bin widths to divide by. Give its Dataset edges.")

    used = result.data.used
    data = _observed(result).in_channel(used, drawn_channel)
    curves = [
        curve._replace(series=curve.series.in_channel(used, drawn_channel)) for curve in curves
    ]
    masked = ~used[drawn_channel.bins]

    def in_channel(values: Floats) -> Floats:
        return _with_errors(values).in_channel(used, drawn_channel).values

    panels = spectrum_axes(ax)
    log = log or panels.main.get_yscale() == "log"
    divisor = bins.widths if per_width else 1.0
    layers = {name: in_channel(counts) / divisor for name, counts in samples.items()}
    all_names = list(dict.fromkeys(n for e in fit.experiments.values() for n in e.fitted_samples))
    stack_handles = draw_stack(
        panels.main, bins.edges, layers, all_names, signals=result.signal_samples, log=log
    )
    _, heights = _draw_panel(panels.main, bins, data, curves, masked, divisor)
    reference = in_channel(result.expected if prefit else result.fitted)
    divisor = _ratio_divisor(reference, result.counted)
    handles, ratios = _draw_panel(panels.ratio, bins, data, curves, masked, divisor)
    entries = [*handles.items(), *stack_handles.items()]
    title = joined("" if label == DEFAULT_LABEL else typeset(label), typeset(drawn_channel.name))
    labels, artists = zip(*entries, strict=True)
    if result.observed_errors is not None and not result.counted:
        labels = ("Data, total error", *labels[1:])
    share = legend_on_top(panels.main, artists, labels, title)
    headroom = share / (1 - share)
    if log:  # which must reach down to the peak of the smallest sample
        peaks = [np.nan_to_num(layer).max() for layer in layers.values()]
        lowest = min((peak for peak in peaks if peak > MIN_SHARE * max(peaks)), default=np.nan)
        heights.append(_with_errors(np.full(len(masked), lowest)))
    _fit_main_axis(panels.main, heights, headroom, counted=result.counted, log=log)
    _fit_ratio_axis(panels.ratio, ratios, counted=result.counted)
    panels.ratio.set_ylabel("Ratio to pre-fit" if prefit else "Ratio to fit")
    bins.mark_axis(panels)

    quantity = _quantity(result)
    panels.main.set_ylabel(f"{quantity} / {bins.unit}" if per_width else quantity)
    return panels


def plot_spectra(
    fit: FitResult,
    *,
    experiment: str | None = None,
    channel: str | None = None,
    figure: Figure | None = None,
    **options: Any,
) -> Figure:
    """Draw the spectrum of every experiment and channel, side by side.

    A channel with several axes is drawn along the longest, with a panel for each bin of the others.
    If that makes over 60 panels, they are unrolled instead.

    Parameters
    ----------
    fit
        From `cost.fit()`.
    experiment, channel
        Draws only those of this name.
    figure
        An empty figure to draw on; by default a new one.
    **options
        `compare`, `prefit`, `stack`, `per_width` and `log`, as for `plot_spectrum`.

    Returns
    -------
    Figure
        The figure, with a main and a ratio panel for each channel.

    Examples
    --------
    >>> from fitkit import CostFunction, Dataset, Model, Parameter, plots
    >>> signal = Parameter("signal", [0, 20, 40], limits=(0, 40))
    >>> model = Model.from_function([signal], lambda signal: {"on": [9 + signal], "off": [9]})
    >>> fit = CostFunction(model, Dataset({"on": [25], "off": [8]})).fit()
    >>> len(plots.plot_spectra(fit).axes)
    4
    """
    chosen = _channels(fit, experiment, channel)
    if len(chosen) > MAX_PANELS:
        raise FitkitError(
            f"The fit has {len(chosen)} channels, past the limit of {MAX_PANELS} in one figure. "
            "Choose some with `experiment` or `channel`."
        )
    in_rows = [
        (label, row)
        for label, found in chosen
        for row in rows_of(found, fit.experiments[label].data.order)
    ]
    if len(in_rows) <= MAX_PANELS:
        chosen = in_rows
    columns = len(chosen) if len(chosen) <= MAX_IN_ONE_ROW else ceil(sqrt(len(chosen)))
    rows = ceil(len(chosen) / columns)
    figure = new_figure(columns, 1.2 * rows, figure=figure)
    grid = figure.add_gridspec(rows, columns)
    for index, (label, found) in enumerate(chosen):
        ax = apply_style(figure.add_subplot(grid[index]))
        panels = _draw_channel(fit, label, found, ax=ax, **options)
        apply_style(panels.ratio)
        figure.align_ylabels(panels)
    return figure


def _channels(
    fit: FitResult, experiment: str | None, name: str | None
) -> list[tuple[str, Channel]]:
    """The channels with these names, each after its experiment's label."""
    require(fit, FitResult)
    if experiment is not None and experiment not in fit.experiments:
        raise unknown_name("experiment", experiment, fit.experiments)
    labels = fit.experiments if experiment is None else [experiment]
    found = [(label, each) for label in labels for each in fit.experiments[label].data.channels]
    if name is None:
        return found
    names = [channel.name for _, channel in found]
    if name not in names:
        raise unknown_name("channel", name, filter(None, names))
    return [(label, channel) for label, channel in found if channel.name == name]


def _as_counts(result: ExperimentFit) -> tuple[ExperimentFit, Floats | None]:
    """A χ²'s data as counts if they are such, and the errors that its covariance has besides.

    They are if they are whole numbers, and the covariance holds at least their Poisson variance.
    """
    counts = result.observed
    if result.counted or result.observed_errors is None or (counts % 1).any() or counts.min() < 0:
        return result, None
    variances = result.observed_errors**2
    smaller, larger = np.sort([counts, np.maximum(result.fitted, 0)], axis=0)
    if len(counts) < 2 or (variances < (1 - SAME_VARIANCE) * smaller).any():
        return result, None
    # A covariance may hold the variance of the data, or that of the prediction.
    has_more = (variances > (1 + SAME_VARIANCE) * larger).any()
    others = np.sqrt(np.maximum(variances - np.maximum(result.fitted, 0), 0)) if has_more else None
    return replace(result, counted=True, observed_errors=None), others


def _quantity(result: ExperimentFit) -> str:
    if not result.counted:
        return "Measurement"
    # Of counted data, only sums of weights come with errors.
    return "Events" if result.observed_errors is None else "Weighted events"


def _with_errors(values: Floats, errors: Floats | None = None) -> _Series:
    errors = np.zeros(len(values)) if errors is None else errors
    return _Series(values, errors, errors)


def _observed(result: ExperimentFit) -> _Series:
    """The data with their error bars, which for plain counts are Garwood's interval."""
    if result.observed_errors is not None:
        return _with_errors(result.observed, result.observed_errors)
    counts = result.observed
    filled = counts > 0
    lower = np.zeros(len(counts))
    lower[filled] = gammaincinv(counts[filled], ndtr(-1))
    upper = gammaincinv(counts + 1, ndtr(1))
    return _Series(counts, counts - lower, upper - counts)


def _predictions(result: ExperimentFit, *, prefit: bool, stacked: bool) -> list[_Curve]:
    before = _with_errors(result.expected, result.expected_errors)
    after = _with_errors(result.fitted, result.fitted_errors)
    name, series = ("Pre-fit", before) if prefit else ("Post-fit", after)
    main = _Curve(name, series, "0.15" if stacked else COLOURS[0], "solid", hatched=stacked)
    # Without systematic errors, the predictions before and after the fit are one.
    shifted = not np.allclose(result.expected, result.fitted, rtol=1e-3, atol=0)
    if prefit or not (shifted or result.expected_errors.any()):
        return [main]
    if stacked:  # a second band would hide the samples
        return [_Curve("Pre-fit", _with_errors(result.expected), "#AA3377", "dashed"), main]
    return [_Curve("Pre-fit", before, COLOURS[1], "dashed"), main]


def _compared(
    result: ExperimentFit, label: str, compare: Mapping[str, FitResult], *, prefit: bool
) -> list[_Curve]:
    curves = []
    for (name, fit), colour in zip(compare.items(), cycle(COLOURS[3:])):
        require(fit, FitResult)
        other = fit.experiments.get(label)
        if other is None or not np.array_equal(other.data.used, result.data.used):
            raise FitkitError(
                f"The fit {name!r} has no experiment {label!r} with the same bins and mask. "
                "Compare fits of the same data."
            )
        prediction = other.expected if prefit else other.fitted
        curves.append(_Curve(typeset(name), _with_errors(prediction), colour, "dashdot"))
    return curves


def _ratio_divisor(fitted: Floats, counted: bool) -> Floats:
    """The fit, with NaN where a ratio means nothing: on the floor of a count, or at zero."""
    if counted:
        return np.where(fitted > MIN_DIVISOR, fitted, np.nan)
    largest = np.abs(np.nan_to_num(fitted)).max()
    return np.where(np.abs(fitted) > 1e-6 * largest, fitted, np.nan)


def _draw_panel(
    ax: Axes,
    bins: DrawnBins,
    data: _Series,
    curves: list[_Curve],
    masked: Bools,
    divisor: Floats | float,
) -> tuple[dict[str, Any], list[_Series]]:
    """Draw everything over a divisor. Returns the legend's handles, and the series as drawn."""
    data = data.divided(divisor)
    handles: dict[str, Any] = {}
    handles["Data"] = ax.errorbar(
        bins.centres(ax),
        data.values,
        [data.below, data.above],
        fmt="o",
        color="black",
        markersize=3.5 if len(masked) < MANY_BINS else 2,
        linewidth=1,
        zorder=4,
    )
    drawn = [data]
    for curve in curves:
        series = curve.series.divided(divisor)
        handles[curve.name] = _draw_steps(ax, bins.edges, series, curve)
        drawn.append(series)
    masked_runs = np.flatnonzero(np.diff(masked, prepend=False, append=False)).reshape(-1, 2)
    for left, right in bins.edges[masked_runs]:
        handles["Masked"] = ax.axvspan(left, right, zorder=0, **shade("0.92", 1))
    return handles, drawn


def _draw_steps(ax: Axes, edges: Floats, series: _Series, curve: _Curve) -> tuple[Any, ...]:
    """A histogram's outline and its band, with gaps at NaN. Returns them for the legend."""
    x = np.repeat(edges, 2)[1:-1]
    y, below, above = np.repeat(series, 2, axis=1)
    (line,) = ax.plot(x, y, color=curve.colour, linestyle=curve.dash, linewidth=1.3)
    if not (above > 0).any():
        return (line,)
    style = HATCHED if curve.hatched else shade(curve.colour, 0.22)
    return ax.fill_between(x, y - below, y + above, **style), line


def _extent(drawn: list[_Series]) -> Floats:
    """The finite values and ends of error bars, or just 1 if there are none."""
    ends = np.ravel([(s.values - s.below, s.values, s.values + s.above) for s in drawn])
    finite = ends[np.isfinite(ends)]
    return finite if finite.size else np.ones(1)


def _fit_main_axis(
    ax: Axes, drawn: list[_Series], headroom: float, *, counted: bool, log: bool
) -> None:
    """Set the y axis so that `headroom` times the drawn height is free for the legend."""
    heights = _extent(drawn)
    high = heights.max()
    if log:
        if high <= 0:
            raise FitkitError("No value of the spectrum is above zero. Use a linear axis.")
        values = np.ravel([series.values for series in drawn])
        low = max(values[values > 0].min(initial=high) / 2, 1e-8 * high)
        use_log(ax, "y", low, high)
        ax.set_ylim(low, high * (high / low) ** headroom)
    elif counted:
        ax.set_ylim(0, high + headroom * (high or 1.0))
    else:
        span = np.ptp(heights) or 1.0
        ax.set_ylim(heights.min() - 0.05 * span, high + headroom * span)


def _fit_ratio_axis(ax: Axes, drawn: list[_Series], *, counted: bool) -> None:
    """Set the y axis so that all the data are in view, though not all of a long bar or a curve."""
    with_errors = min(np.abs(_extent(drawn) - 1).max(), 1.0)
    distances = np.abs(drawn[0].values - 1)
    furthest_point = distances[np.isfinite(distances)].max(initial=0)
    half = 1.12 * max(with_errors, furthest_point) or 0.1
    bottom = max(1 - half, -0.1) if counted else 1 - half
    ax.set_ylim(bottom, 1 + half)
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
