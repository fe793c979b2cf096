"""Tail probabilities, impacts and coverage."""

from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import chdtrc, ndtr

from fitkit.arrays import whole_number
from fitkit.errors import FitkitError
from fitkit.plots.frames import frame, legend, shade
from fitkit.plots.labels import DELTA_CHI2, p_text, typeset
from fitkit.plots.overlays import require
from fitkit.plots.style import COLOURS, styled_axes
from fitkit.scan.distribution import EFFECTIVE_TOYS, TAIL_TOYS
from fitkit.scan.significance import Significance
from fitkit.studies import Coverage, GoodnessOfFit, Impacts

MOST_STEPS = 2000  # of a tail, which look like all of them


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
    """
    require(found, Significance, GoodnessOfFit)
    toys, of_fit = found.toys, isinstance(found, GoodnessOfFit)
    if toys.tail != "upper":
        raise FitkitError(f"This statistic rejects the tail {toys.tail!r}. Use plot_distribution.")
    if isinstance(found, GoodnessOfFit) and dof is None and found.asymptotic is not None:
        dof = found.dof
    values = np.where(toys.failed, np.inf, toys.values)
    order = np.argsort(-values)
    weights = (np.ones(len(toys)) if toys.weights is None else toys.weights)[order] / len(toys)
    values, tail, errors = values[order], np.cumsum(weights), np.hypot.accumulate(weights)
    least = TAIL_TOYS if toys.weights is None else EFFECTIVE_TOYS / 8
    sound = (tail >= np.sqrt(least) * errors) & (tail > 0) & np.isfinite(values)
    if not sound.any():
        raise FitkitError(f"{len(toys)} toys are too few to draw. Throw more.")
    # Even in rank and in its logarithm, and wherever the curve breaks off.
    ranks = [space(1, len(values), MOST_STEPS // 2) - 1 for space in (np.linspace, np.geomspace)]
    breaks = np.flatnonzero(np.diff(sound))
    drawn = np.unique(np.concatenate([*ranks, breaks, breaks + 1]).round().astype(int))
    values, tail, errors, sound = values[drawn], tail[drawn], errors[drawn], sound[drawn]
    curve, p = np.where(sound, tail, np.nan), toys.p_value
    ax = styled_axes(ax)
    ax.step(values, curve, where="post", color=COLOURS[0], label="Toys")
    ax.fill_between(values, curve - errors, curve + errors, step="post", **shade(COLOURS[0], 0.3))
    low, high = min(values.min(), toys.observed), max(values[sound].max(), toys.observed)
    if dof is not None:
        x, dof = np.linspace(max(low, 0), high, 200), whole_number(dof, "dof", least=1)
        ax.plot(x, chdtrc(dof, x), color=COLOURS[1], ls="dashed", label=rf"$\chi^2$, {dof} d.o.f.")
    ax.axvline(toys.observed, color="black", linewidth=1, label=f"Data, {p_text(p)}")
    bottom = max(min(tail[sound].min(), p.value or 1) / 2, p.value / 1000)
    high = max(values[sound & (tail > bottom)].max(), toys.observed)
    for sigmas in (n for n in range(3, 8) if ndtr(-n) > bottom and not of_fit):
        ax.axhline(ndtr(-sigmas), color="0.6", linewidth=0.5, zorder=0)
        text = f"{sigmas}σ" + " one-sided" * (sigmas == 4)
        place: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "va": "bottom"}
        ax.text(0.03, ndtr(-sigmas), text, color="0.4", size="x-small", **place)
    ax.set(yscale="log", ylim=(bottom, 1.5), xlim=(low, high + 0.03 * (high - low)))
    ax.set(xlabel=r"$-2\ln L$ at the best fit" if of_fit else DELTA_CHI2, ylabel="Tail probability")
    legend(ax)
    return ax


def plot_impacts(
    found: Impacts, name: str | None = None, *, most: int = 20, ax: Axes | None = None
) -> Axes:
    """Draw the impacts of the sources on one parameter, largest first, and their pulls over them.

    Parameters
    ----------
    name
        The parameter; by default the first that is free.
    most
        The number of sources to draw.
    """
    require(found, Impacts)
    if not found.names:
        raise FitkitError("No parameter is free, so there is no impact to draw. Use plot_pulls.")
    name = found.names[0] if name is None else name
    sources = found.ranked(name)[: whole_number(most, "most", least=1)]
    each, rows = [found.sources[source] for source in sources], np.arange(len(sources))
    ax = styled_axes(ax, height=0.55 + 0.055 * len(sources))
    moves = np.array([own.impacts[name] for own in each])
    for own, colour, text in zip(moves.T, COLOURS, ("−1σ", "+1σ"), strict=False):
        ax.barh(rows, own, 0.7, label=f"Source at {text}", **shade(colour, 0.55))
    reach = 1.25 * np.abs(moves).max() or 1.0
    label = next(p.label for p in found.fit.parameters if p.name == name)
    ax.set(xlim=(-reach, reach), ylim=(len(rows) + 0.6, -0.7), xlabel=f"Change in {typeset(label)}")
    ax.set_yticks(rows, map(typeset, sources))
    ax.set_yticks([], minor=True)
    ax.locator_params(axis="x", nbins=5)
    ax.tick_params(which="both", top=False)
    ax.legend(loc="lower center", ncols=2, frameon=False, fontsize="small", borderaxespad=0.2)
    top, pulls = ax.twiny(), np.array([own.pull for own in each])
    errors = np.abs([own.errors for own in each]).T
    top.errorbar(pulls, rows, xerr=errors, fmt="o", color="black", ms=3.5, lw=1)
    top.vlines([-1, 1], -0.7, len(rows) - 0.5, color="0.5", linewidth=0.6, linestyle="dotted")
    half = max(2.2, 1.08 * (np.abs(pulls) + errors.max(axis=0)).max())
    top.set(xlim=(-half, half), xlabel="Pull (points)")
    top.tick_params(direction="in")
    top.locator_params(axis="x", nbins=5)
    return ax


def plot_coverage(
    found: Coverage, *, cl: float | None = None, log: Collection[str] = (), ax: Axes | None = None
) -> Axes:
    """Draw the coverage of both methods at each node, against the stated level.

    Parameters
    ----------
    cl
        One of the levels that were tested; by default all.
    log
        The parameter's name, for a log axis. With several parameters the nodes are numbered.
    """
    require(found, Coverage)
    if cl is not None and cl not in found.wilks:
        raise FitkitError(f"CL {cl!r} was not tested. Choose from {list(found.wilks)}.")
    ax, varying = styled_axes(ax), [p for p in found.parameters if len(p.nodes) > 1]
    if len(varying) == 1:
        frame(ax, [varying], log)
        x = varying[0].nodes
    else:
        x = np.arange(np.prod([len(p.nodes) for p in found.parameters]), dtype=float)
        ax.set_xlabel(f"Node of ({', '.join(typeset(p.label) for p in found.parameters)})")
    ax.set_autoscalex_on(True)
    methods = {
        "Feldman-Cousins": (found.feldman_cousins, found.errors),
        "Wilks": (found.wilks, found.wilks_errors),
    }
    for i, level in enumerate(found.wilks if cl is None else [cl]):
        ax.axhline(100 * level, color="0.4", linewidth=0.7, label=None if i else "Stated level")
        for (text, (own, errors)), colour, mark in zip(
            methods.items(), COLOURS, "os", strict=False
        ):
            y, spread = 100 * own[level].ravel(), 100 * errors[level].ravel()
            style: dict[str, Any] = {"color": colour, "ms": 3.5, "label": None if i else text}
            ax.errorbar(
                x, y, spread, fmt=f"{mark}-" if len(varying) == 1 else mark, lw=0.8, **style
            )
    ax.set_ylabel("Coverage (%)")
    low, high = ax.get_ylim()
    ax.set_ylim(low - 0.3 * (high - low), min(high, 101))
    legend(ax)
    return ax
