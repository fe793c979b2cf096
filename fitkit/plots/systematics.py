"""Pulls and correlations."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, finite_array, whole_number
from fitkit.errors import FitkitError, unknown_name
from fitkit.likelihood.fits.result import FitResult
from fitkit.model.covariance import checked, correlations
from fitkit.plots.frames import shade
from fitkit.plots.labels import typeset
from fitkit.plots.overlays import require
from fitkit.plots.style import COLOURS, label_width, styled_axes

MAX_NAMES = 80  # on an axis; more rows than this are numbered
MAX_NUMBERS = 12  # rows of a matrix whose cells show their values


def plot_pulls(
    fit: FitResult,
    *,
    names: Sequence[str] | None = None,
    most: int | None = 40,
    ax: Axes | None = None,
) -> Axes:
    """Draw each named nuisance's fitted shift and error, over bands of 1σ and 2σ before the fit.

    These are `fit.source_pulls` and then `fit.bin_pulls`; free factors have none. A fit with
    neither shows the nuisances y of its covariance instead, one a bin.

    Parameters
    ----------
    fit
        From `cost.fit()`.
    names
        The sources, variations and bins' factors to draw, from the top.
    most
        Without `names`, how many to draw at most, or None for all. Of more, those are drawn that
        the fit has moved or narrowed most.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter, plots
    >>> signal = Parameter("signal", [0, 50, 100], limits=(0, 100))
    >>> model = Model.from_function(
    ...     [signal], lambda signal: [30, 20 + signal], fractional_sources={"flux": 0.1}
    ... )
    >>> ax = plots.plot_pulls(CostFunction(model, [33, 60]).fit())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['flux']
    """
    require(fit, FitResult)
    selection = ""
    shifts = fit.source_pulls | fit.bin_pulls
    widths = fit.source_errors | fit.bin_pull_errors
    if shifts or names is not None:
        chosen = _chosen(names, list(shifts), "source")
        if names is None and _is_too_many(len(chosen), most):
            selection = f"The {most} most pulled or constrained of {len(chosen)}"
            chosen = sorted(chosen, key=lambda n: -_information(shifts[n], widths[n]))[:most]
        rows = [(name, shifts[name], widths[name]) for name in chosen]
    else:
        rows = _pulls_by_bin(fit)
    if not rows:
        raise FitkitError(
            "The fit has no systematic error to pull. Give the Model `sources` or variations. Free "
            "factors are in fit.nuisance_values."
        )
    labels, pulls, errors = zip(*rows, strict=True)

    named = len(rows) <= MAX_NAMES
    texts = [typeset(label) for label in labels] if named else []
    height = max(0.5, 0.2 + 0.055 * len(rows)) if named else 1.5
    ax = styled_axes(ax, width=1 + label_width(texts), height=height)
    for sigmas in (1, 2):
        ax.axvspan(-sigmas, sigmas, **shade(COLOURS[0], 0.13))
    ax.axvline(0, color="0.4", linewidth=0.7)
    size = 4 if named else 1.5
    ax.errorbar(pulls, range(len(rows)), xerr=errors, fmt="o", color="black", ms=size, lw=size / 3)
    reach = max(2.6, 1.08 * np.max(np.abs(pulls) + np.nan_to_num(errors)))
    ax.set(xlim=(-reach, reach), ylim=(len(rows) - 0.4, -0.6))
    ax.set_xlabel("Fitted shift / error before the fit")
    if named:
        ax.set_yticks(range(len(rows)), texts)
        ax.set_yticks([], minor=True)
    ax.set_ylabel(selection or ("" if named else "Nuisance"))
    return ax


def _is_too_many(count: int, most: int | None) -> bool:
    return most is not None and count > whole_number(most, "most", minimum=1)


def _information(pull: float, error: float) -> float:
    """Twice the Kullback-Leibler divergence of a nuisance's Gaussian after the fit from before."""
    variance = np.clip(np.nan_to_num(error, nan=1.0), 1e-6, 1e6) ** 2
    return pull**2 + variance - 1 - np.log(variance)


def _pulls_by_bin(fit: FitResult) -> list[tuple[str, float, float]]:
    """The name, value and error of the nuisance of each bin that has a systematic error."""
    rows = []
    for label, experiment in fit.experiments.items():
        if experiment.pulls is None or experiment.pull_errors is None or not experiment.counted:
            continue  # the nuisances of a χ² hold its statistical errors too
        prefix = f"{label}, " if len(fit.experiments) > 1 else ""
        for i in np.flatnonzero(experiment.expected_errors > 0):
            rows.append((f"{prefix}y{i}", experiment.pulls[i], experiment.pull_errors[i]))
    return rows


def plot_correlation(
    source: FitResult | ArrayLike,
    *,
    names: Sequence[str] | None = None,
    most: int | None = 30,
    ax: Axes | None = None,
) -> Axes:
    """Draw a correlation matrix, with a colour bar from −1 to 1.

    Parameters
    ----------
    source
        A fit, for its `covariance_names`; or any covariance or correlation matrix of shape
        (rows, rows). A row with no variance is left grey.
    names
        For a fit, the parameters and nuisances to draw, in order. For a matrix, its rows' names.
    most
        For a fit without `names`, how many rows to draw at most, or None for all. Of more, the
        parameters are drawn, and the nuisances that are most correlated with any of them.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
        The axes of the matrix.

    Examples
    --------
    >>> from fitkit import plots
    >>> ax = plots.plot_correlation([[4, 3], [3, 9]], names=["near", "far"])
    >>> [text.get_text() for text in ax.texts]
    ['1.00', '0.50', '0.50', '1.00']
    """
    selection = None
    if isinstance(source, FitResult):
        rows = _fit_rows(source, names, most)
        if names is None:
            selection = _selection_text(source, rows)
        matrix, names = _fit_covariance(source, rows)
    else:
        matrix = _checked_covariance(source, names)
    correlation, errors = correlations(matrix)
    correlation[np.outer(errors, errors) == 0] = np.nan
    size = len(matrix)
    labels = [] if names is None or size > MAX_NAMES else [typeset(name) for name in names]

    scale = max(1.0, size / 16) if labels else 1.0
    margin = label_width(labels)  # the labels below are slanted, and take about as much
    ax = styled_axes(ax, width=scale + margin, height=1.05 * scale + margin)
    edges = np.arange(size + 1) - 0.5
    cells = ax.pcolormesh(
        edges, edges, correlation, cmap="RdBu_r", vmin=-1, vmax=1, rasterized=size > MAX_NAMES
    )
    ax.set(ylim=(size - 0.5, -0.5), facecolor="0.8")
    ax.minorticks_off()
    ax.tick_params(length=0)
    if labels:
        ax.set_xticks(range(size), labels, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(size), labels)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    if size <= MAX_NUMBERS:
        _write_values(ax, correlation)
    if selection:
        ax.set_title(selection, loc="right", size="medium")
    ax.figure.colorbar(cells, ax=ax, label="Correlation")
    return ax


def _selection_text(fit: FitResult, rows: list[int]) -> str:
    """What a figure of these rows leaves out."""
    lines = []
    if len(rows) < len(fit.covariance):
        partners = "the parameters" if fit.varied else "others"
        lines.append(f"The {len(rows)} of {len(fit.covariance)} most correlated with {partners}")
    if absent := _absent_factors(fit):
        lines.append(f"Without {len(absent)} factors of single bins")
    return "\n".join(lines)


def _absent_factors(fit: FitResult) -> set[str]:
    """The factors of single bins, if they were too many for the fit's covariance."""
    return fit.bin_pulls.keys() - set(fit.covariance_names)


def _fit_rows(fit: FitResult, names: Sequence[str] | None, most: int | None) -> list[int]:
    """The rows of a fit's covariance to draw. A source may have a parameter's name."""
    known = list(fit.covariance_names)
    if names is not None:
        absent = _absent_factors(fit)
        chosen = _chosen(names, [*known, *absent], "varied parameter or nuisance")
        if unavailable := sorted(absent.intersection(chosen)):
            raise FitkitError(
                f"The fit has {len(absent)} factors of single bins, too many for its covariance. "
                f"Make {unavailable} parameters with cost.with_parameters, and fit again."
            )
        return [known.index(name) for name in chosen]
    if not _is_too_many(len(known), most):
        return list(range(len(known)))
    # With no parameter varied, it is the correlations among the nuisances that count.
    among = len(fit.varied) or len(known)
    strengths = np.abs(np.nan_to_num(fit.correlation - np.eye(len(known))))[:among].max(axis=0)
    strengths[: len(fit.varied)] = np.inf
    return np.argsort(-strengths, kind="stable")[:most].tolist()


def _fit_covariance(fit: FitResult, rows: list[int]) -> tuple[Floats, list[str]]:
    """The covariance of some of a fit's parameters and nuisances, and their labels."""
    labels = [parameter.label for parameter in fit.parameters if parameter.name in fit.varied]
    labels += fit.covariance_names[len(labels) :]
    matrix = fit.covariance[np.ix_(rows, rows)]
    if not rows or np.isnan(matrix).any():
        raise FitkitError(
            "The fit has no covariance: no parameter is free and off its limits, or HESSE "
            "failed. Fix the parameters that the data do not constrain."
        )
    return matrix, [labels[row] for row in rows]


def _checked_covariance(given: ArrayLike, names: Sequence[str] | None) -> Floats:
    matrix = finite_array(given, "The matrix")
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or not matrix.size:
        raise FitkitError(f"The matrix has shape {matrix.shape}. Give a square one.")
    if names is not None and len(names) != len(matrix):
        raise FitkitError(f"There are {len(names)} names for {len(matrix)} rows. Give one each.")
    return checked(matrix[None], "The matrix", lambda _: "")[0]


def _write_values(ax: Axes, correlation: Floats) -> None:
    font = "small" if len(correlation) <= 7 else "xx-small"
    for row, column in np.argwhere(np.isfinite(correlation)):
        value = correlation[row, column]
        text = f"{value:z.2f}".replace("-", "−")
        ink = "white" if abs(value) > 0.6 else "black"
        ax.text(column, row, text, ha="center", va="center", color=ink, size=font)


def _chosen(names: Sequence[str] | None, known: list[str], kind: str) -> list[str]:
    if names is None:
        return known
    chosen = [names] if isinstance(names, str) else list(names)
    for name in chosen:
        if name not in known:
            raise unknown_name(kind, name, known)
    return chosen
