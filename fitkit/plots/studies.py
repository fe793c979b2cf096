"""Tail probabilities, impacts and coverage."""

from collections.abc import Collection
from math import prod
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy.special import chdtrc, ndtr

from fitkit.arrays import Bools, Floats, whole_number
from fitkit.errors import FitkitError
from fitkit.plots.distributions import toy_probabilities
from fitkit.plots.frames import frame, shade
from fitkit.plots.labels import DELTA_CHI2, chi2_text, p_text, typeset
from fitkit.plots.legends import legend
from fitkit.plots.overlays import require
from fitkit.plots.style import COLOURS, label_width, styled_axes
from fitkit.scan.distribution import EFFECTIVE_TOYS, TAIL_TOYS, Distribution
from fitkit.scan.significance import Significance
from fitkit.studies import Coverage, GoodnessOfFit, Impacts
from fitkit.studies.impacts import Impact, value_texts

MAX_STEPS = 2000  # of a tail, which look like all of them
MARKED_SIGMAS = range(3, 8)


class _TailCurve(NamedTuple):
    """The probability of each value of the statistic or a larger one, the largest value first."""

    values: Floats
    probabilities: Floats
    errors: Floats
    supported: Bools  # by enough toys


def plot_tail(
    found: Significance | GoodnessOfFit, *, dof: int | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the probability of a statistic at least as large as each value, and the data's place.

    The band is the Monte Carlo error. The curve is left out where too few toys support it.

    Parameters
    ----------
    found
        From `FCScanner.p_value` or `goodness_of_fit`.
    dof
        Adds the tail of a χ² with this many degrees of freedom; by default those of a fit.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory, plots
    >>> signal = Parameter("signal", range(0, 41, 10), limits=(0, 40))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 5), [9])
    >>> scanner = FCScanner(cost, ToyFactory(cost, seed=1))
    >>> plots.plot_tail(scanner.p_value({"signal": 0}, relative_error=0.2)).get_ylabel()
    'Tail probability'
    """
    require(found, Significance, GoodnessOfFit)
    toys = found.toys
    if toys.tail != "upper":
        raise FitkitError(f"This statistic rejects the tail {toys.tail!r}. Use plot_distribution.")
    if isinstance(found, GoodnessOfFit) and dof is None and found.asymptotic is not None:
        dof = found.dof
    values, probabilities, errors, supported = _tail_curve(toys)

    ax = styled_axes(ax)
    curve = np.where(supported, probabilities, np.nan)
    ax.step(values, curve, where="post", color=COLOURS[0], label="Toys")
    ax.fill_between(values, curve - errors, curve + errors, step="post", **shade(COLOURS[0], 0.3))
    left = min(values.min(), toys.observed)
    if dof is not None:
        dof = whole_number(dof, "dof", minimum=1)
        x = np.linspace(max(left, 0), max(values[supported].max(), toys.observed), 200)
        ax.plot(x, chdtrc(dof, x), color=COLOURS[1], linestyle="dashed", label=chi2_text(dof))
    ax.axvline(toys.observed, color="black", linewidth=1, label=f"Data, {p_text(toys.p_value)}")

    # The view goes down to the end of the curve, or to three decades below the data's p-value.
    p_value = toys.p_value.value
    bottom = max(min(probabilities[supported].min(), p_value or 1) / 2, p_value / 1000)
    right = max(values[supported & (probabilities > bottom)].max(), toys.observed)
    if isinstance(found, GoodnessOfFit):
        ax.set_xlabel(r"$-2\ln L$ at the best fit")
    else:
        ax.set_xlabel(DELTA_CHI2)
        _mark_sigmas(ax, bottom)
    ax.set(yscale="log", ylim=(bottom, 1.5), xlim=(left, right + 0.03 * (right - left)))
    ax.set_ylabel("Tail probability")
    legend(ax)
    return ax


def _tail_curve(toys: Distribution) -> _TailCurve:
    values = np.where(toys.failed, np.inf, toys.values)  # as in the p-value, failures are extreme
    order = np.argsort(-values)
    values = values[order]
    weights = toy_probabilities(toys)[order]
    probabilities = np.cumsum(weights)
    errors = np.hypot.accumulate(weights)
    # (probability / error)² is the effective number of toys in the tail.
    minimum_toys = TAIL_TOYS if toys.weights is None else EFFECTIVE_TOYS / 8
    supported = probabilities >= np.sqrt(minimum_toys) * errors
    supported &= (probabilities > 0) & np.isfinite(values)
    if not supported.any():
        raise FitkitError(f"{len(toys)} toys are too few to draw. Throw more.")

    # The steps that are kept are even in rank and in its logarithm, and where the curve breaks off.
    even = np.linspace(1, len(values), MAX_STEPS // 2) - 1
    logarithmic = np.geomspace(1, len(values), MAX_STEPS // 2) - 1
    breaks = np.flatnonzero(np.diff(supported))
    kept = np.unique(np.concatenate([even, logarithmic, breaks, breaks + 1]).round().astype(int))
    shares = probabilities[kept]
    # `p_errors_at` squares the weights, and those of a far tail would underflow.
    errors = toys.p_errors_at(shares) if toys.weights is None or toys.exact else errors[kept]
    return _TailCurve(values[kept], shares, errors, supported[kept])


def _mark_sigmas(ax: Axes, bottom: float) -> None:
    """Rule the probabilities of whole sigmas, down to `bottom`."""
    for sigmas in MARKED_SIGMAS:
        probability = ndtr(-sigmas)
        if probability <= bottom:
            break
        ax.axhline(probability, color="0.6", linewidth=0.5, zorder=0)
        text = f"{sigmas}σ one-sided" if sigmas == 4 else f"{sigmas}σ"
        at_left = ax.get_yaxis_transform()
        ax.text(
            0.03, probability, text, color="0.4", size="x-small", va="bottom", transform=at_left
        )


def plot_impacts(
    found: Impacts, name: str | None = None, *, most: int = 20, ax: Axes | None = None
) -> Axes:
    """Draw the impacts of the nuisances on one parameter, largest first, and their pulls.

    A free factor has no pull, so its fitted value stands beside its name.

    Parameters
    ----------
    found
        From `impacts`.
    name
        The parameter; by default the first that is free.
    most
        The number of nuisances to draw.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
        The axes of the impacts. The pulls are on a twin of them.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter, plots, studies
    >>> signal = Parameter("signal", [0, 50, 100], limits=(0, 100))
    >>> model = Model.from_function(
    ...     [signal], lambda signal: [30, 20 + signal], fractional_sources={"flux": 0.1}
    ... )
    >>> plots.plot_impacts(studies.impacts(CostFunction(model, [33, 60]))).get_xlabel()
    'Change in signal'
    """
    require(found, Impacts)
    if not found.names:
        raise FitkitError("No parameter is free, so there is no impact to draw. Use plot_pulls.")
    name = found.names[0] if name is None else name
    source_names = found.ranked(name)[: whole_number(most, "most", minimum=1)]
    sources = [found.sources[source] for source in source_names]
    rows = np.arange(len(sources))

    labels = list(map(_impact_label, source_names, sources))
    ax = styled_axes(ax, width=1 + label_width(labels), height=0.55 + 0.055 * len(sources))
    impacts = np.nan_to_num([source.impacts[name] for source in sources])
    for changes, colour, text in zip(impacts.T, COLOURS, ("−1σ", "+1σ"), strict=False):
        ax.barh(rows, changes, 0.7, label=f"Held at {text}", **shade(colour, 0.55))
    reach = 1.25 * np.abs(impacts).max() or 1.0
    label = next(p.label for p in found.fit.parameters if p.name == name)
    ax.set(xlim=(-reach, reach), ylim=(len(rows) + 0.6, -0.7), xlabel=f"Change in {typeset(label)}")
    if name in found.fit.at_limit and not impacts.any():
        ax.set_xlabel(f"Change in {typeset(label)}: none, as it stays on its limit")
    ax.set_yticks(rows, labels)
    ax.set_yticks([], minor=True)
    ax.locator_params(axis="x", nbins=5)
    ax.tick_params(which="both", top=False)
    ax.legend(loc="lower center", ncols=2, frameon=False, fontsize="small", borderaxespad=0.2)
    if len(sources) < len(found.sources):
        ax.set_ylabel(f"The largest {len(sources)} of {len(found.sources)}")

    twin = ax.twiny()
    pulls = np.array([source.pull for source in sources], dtype=float)  # NaN for a free factor
    errors = np.where(np.isnan(pulls), 0, np.abs([source.errors for source in sources]).T)
    twin.errorbar(pulls, rows, xerr=errors, fmt="o", color="black", markersize=3.5, linewidth=1)
    twin.vlines([-1, 1], -0.7, len(rows) - 0.5, color="0.5", linewidth=0.6, linestyle="dotted")
    reach = max(2.2, 1.08 * (np.abs(np.nan_to_num(pulls)) + errors.max(axis=0)).max())
    twin.set(xlim=(-reach, reach), xlabel="Pull (points)")
    twin.tick_params(direction="in")
    twin.locator_params(axis="x", nbins=5)
    return ax


def _impact_label(name: str, source: Impact) -> str:
    if source.pull is not None:
        return typeset(name)
    value, down, up = (text.replace("inf", r"\infty") for text in value_texts(source))
    return f"{typeset(name)} = ${value}_{{{down}}}^{{{up}}}$"


def plot_coverage(
    found: Coverage, *, cl: float | None = None, log: Collection[str] = (), ax: Axes | None = None
) -> Axes:
    """Draw the coverage of the Feldman-Cousins and Wilks regions at each node, against their level.

    Parameters
    ----------
    found
        From `coverage`.
    cl
        One of the levels that were tested; by default all.
    log
        The parameter's name, for a log axis. With several parameters the nodes are numbered.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory, plots, studies
    >>> signal = Parameter("signal", range(0, 41, 10), limits=(0, 40))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 5), [9])
    >>> scanner = FCScanner(cost, ToyFactory(cost, seed=1))
    >>> tested = studies.coverage(scanner, n_toys=200, n_experiments=200, cl=0.9)
    >>> plots.plot_coverage(tested).get_ylabel()
    'Coverage (%)'
    """
    require(found, Coverage)
    if cl is not None and cl not in found.errors:
        raise FitkitError(f"CL {cl!r} was not tested. Choose from {list(found.errors)}.")
    levels = list(found.errors) if cl is None else [cl]
    varying = [parameter for parameter in found.parameters if len(parameter.nodes) > 1]
    ax = styled_axes(ax)
    if len(varying) == 1:
        frame(ax, [varying], log)
        x = varying[0].nodes
        linestyle = "solid"
    else:
        x = np.arange(prod(len(parameter.nodes) for parameter in found.parameters), dtype=float)
        linestyle = "none"
        ax.set_xlabel(f"Node of ({', '.join(typeset(p.label) for p in found.parameters)})")
    ax.set_autoscalex_on(True)

    for level in levels:
        in_legend = level == levels[0]
        label = "Stated level" if in_legend else None
        ax.axhline(100 * level, color="0.4", linewidth=0.7, label=label)
        for name, colour, marker in zip(found.methods, COLOURS, "os", strict=False):
            coverage, errors = found.methods[name]
            ax.errorbar(
                x,
                100 * coverage[level].ravel(),
                100 * errors[level].ravel(),
                color=colour,
                marker=marker,
                markersize=3.5,
                linestyle=linestyle,
                linewidth=0.8,
                label=name if in_legend else None,
            )
    ax.set_ylabel("Coverage (%)")
    low, high = ax.get_ylim()
    ax.set_ylim(low - 0.3 * (high - low), min(high, 101))  # leaves room for the legend
    legend(ax)
    return ax
