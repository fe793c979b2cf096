"""Figures of all the events together. They need only a saved result."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from fitkit.errors import FitkitError
from fitkit.plots.style import COLOURS, percent, styled_axes
from fitkit_models.emission.limits.construction import Limit
from fitkit_models.emission.plots.parts import ENERGY, FLUENCE, legend_below
from fitkit_models.emission.results.result import EmissionLimits
from fitkit_models.emission.results.values import EventLimits

MAX_NAMED = len(COLOURS)  # events get a colour and a name each; more are drawn alike
KINDS = {
    "upper": "upper limit",
    "central": "central interval",
    "likelihood-ratio": "Feldman-Cousins interval",
}
IF_IN_VIEW = "only if the source is in view"


def plot_energies(
    result: EmissionLimits,
    *,
    label: str | None = None,
    colour: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each event's limit on E_iso against its distance, and the stack's as a dashed line.

    A triangle is an upper end with no lower one. An interval that excludes 0 is a vertical bar, or
    a band for the stack. A horizontal bar is the distance's standard deviation. An event that has a
    limit only if it is in view gets an open marker.

    Parameters
    ----------
    result
        What `emission_limits` or `load_limits` gave.
    label, colour
        To compare results on the same axes. With either, all the events share one colour and one
        entry in the legend. A `label` alone takes the next unused colour.
    ax
        By default those of a new figure.

    Examples
    --------
    >>> from fitkit_models.emission import EffectiveArea, Event, Localisation, emission_limits
    >>> area = EffectiveArea([[1e3]], energy_edges_gev=[1e2, 1e9], dec_edges_deg=[-90, 90])
    >>> host = Localisation.from_host(ra_deg=197.45, dec_deg=-23.38, distance_mpc=40)
    >>> plot_energies(emission_limits(Event(host, area))).get_xlabel()
    'luminosity distance [Mpc]'
    """
    if not has_energies(result):
        raise FitkitError(f"There is no limit on E_iso to draw: {result.events[0].e_iso.reason}.")
    ax = styled_axes(ax, width=1.3, height=1.4)
    keys = _Keys(result, ax, label, colour)
    for number, event in enumerate(result.events):
        limit, is_conditional = _best(event.e_iso, event.e_iso_in_view)
        distance = event.record.distance_mpc
        if limit.upper is None or distance is None:
            continue
        spread = event.record.distance_std_mpc or 0.0
        marker = "v" if limit.intervals[-1][0] == 0 else "s"
        shade = keys.colour(number, event, marker=marker, linestyle="none")
        style: dict[str, Any] = {"color": shade, "mfc": "white" if is_conditional else shade}
        across = [[min(spread, 0.9 * distance)], [spread]]
        ax.errorbar(distance, limit.upper, xerr=across, elinewidth=0.8, color=shade)
        for low, high in limit.intervals:
            if low > 0:
                ax.plot([distance, distance], [low, high], marker="s", markersize=4, **style)
            else:
                ax.plot(distance, high, marker="v", **style)
        if is_conditional:
            keys.add(IF_IN_VIEW, color="0.3", marker="v", markerfacecolor="white", linestyle="none")
    if len(result.events) > 1 and result.combined.upper is not None:
        line: dict[str, Any] = {"color": keys.shared_colour or "0.3", "linestyle": "dashed"}
        for low, high in result.combined.intervals:
            ax.axhline(high, **line)
            if low > 0:
                ax.axhline(low, **line)
                ax.axhspan(low, high, color=line["color"], alpha=0.1, linewidth=0)
        stack = f"stack of {len(result.events)}"
        keys.add(f"{label}, {stack}" if label else stack, **line)
    ax.set(xscale="log", yscale="log", xlabel="luminosity distance [Mpc]")
    # Plain numbers, since powers of ten at the minor ticks would run into each other.
    ax.xaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())
    ax.set_ylabel(_axis_label(ENERGY, result))
    ax.margins(0.08)
    keys.show(ax)
    return ax


def plot_differential(
    result: EmissionLimits,
    *,
    label: str | None = None,
    colour: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each event's limit on the fluence in each decade of energy.

    The line is the upper end, and an interval that excludes 0 is shaded. A decade that has a limit
    only if the source is in view is dashed. The arguments are those of `plot_energies`.
    """
    if not has_differential(result):
        raise FitkitError(
            "There is no differential limit to draw. Give --differential (differential=True in "
            "Python), for events with counts or the built-in search that a detector sees."
        )
    ax = styled_axes(ax, width=1.3, height=1.4)
    keys = _Keys(result, ax, label, colour)
    for number, event in enumerate(result.events):
        found = [_best(decade.fluence, decade.fluence_in_view) for decade in event.differential]
        uppers = np.array([limit.upper or np.nan for limit, _ in found])
        is_conditional = np.array([conditional for _, conditional in found])
        if np.isnan(uppers).all():
            continue
        edges = np.ravel([(decade.e_min_gev, decade.e_max_gev) for decade in event.differential])
        shade = keys.colour(number, event)
        ax.plot(edges, np.repeat(np.where(is_conditional, np.nan, uppers), 2), color=shade)
        for ends, (limit, _) in zip(edges.reshape(-1, 2), found, strict=True):
            for low, high in limit.intervals:
                if low > 0 and limit.upper is not None:
                    ax.fill_between(ends, low, high, color=shade, alpha=0.15, linewidth=0)
        if is_conditional.any():
            conditional = np.repeat(np.where(is_conditional, uppers, np.nan), 2)
            ax.plot(edges, conditional, color=shade, linestyle="dashed")
            keys.add(IF_IN_VIEW, color="0.3", linestyle="dashed")
    ax.set(xscale="log", yscale="log", xlabel="neutrino energy [GeV]")
    ax.set_ylabel(_axis_label(FLUENCE, result))
    ax.margins(x=0)
    keys.show(ax)
    return ax


def has_energies(result: EmissionLimits) -> bool:
    """Whether `plot_energies` has anything to draw."""
    return any(event.e_iso.upper or event.e_iso_in_view.upper for event in result.events)


def has_differential(result: EmissionLimits) -> bool:
    """Whether `plot_differential` has anything to draw."""
    decades = [decade for event in result.events for decade in event.differential]
    return any(decade.fluence.upper or decade.fluence_in_view.upper for decade in decades)


def _axis_label(quantity: str, result: EmissionLimits) -> str:
    construction = result.construction
    return f"{quantity}, {KINDS[construction.interval]} at {percent(construction.cl)}"


def _best(overall: Limit, in_view: Limit) -> tuple[Limit, bool]:
    """The limit to draw, and whether it holds only if the source is in view."""
    if overall.upper is not None:
        return overall, False
    return in_view, in_view.upper is not None


class _Keys:
    """A legend of what the axes already show, of the events, and then of the kinds of marks."""

    def __init__(
        self, result: EmissionLimits, ax: Axes, label: str | None, colour: str | None
    ) -> None:
        self._earlier: dict[str, Any] = {}
        if legend := ax.get_legend():
            names = [text.get_text() for text in legend.get_texts()]
            self._earlier = dict(zip(names, legend.legend_handles, strict=True))
        if label and not colour:
            used = {to_rgb(line.get_color()) for line in ax.lines}
            colour = next((each for each in COLOURS if to_rgb(each) not in used), COLOURS[0])
        self.shared_colour = colour
        self._label = label or "each event"
        self._is_named = not colour and len(result.events) <= MAX_NAMED
        self._events: dict[str, Line2D] = {}
        self._kinds: dict[str, Line2D] = {}

    def colour(self, number: int, event: EventLimits, **style: Any) -> str:
        """An event's colour. It is entered in the legend."""
        colour = COLOURS[number] if self._is_named else self.shared_colour or f"{COLOURS[0]}90"
        name = event.name if self._is_named else self._label
        self._events[name] = Line2D([], [], color=colour, **style)
        return colour

    def add(self, label: str, **style: Any) -> None:
        self._kinds[label] = Line2D([], [], **style)

    def show(self, ax: Axes) -> None:
        keys = self._earlier | self._events | self._kinds
        legend_below(ax, n_columns=3, points=38, handles=list(keys.values()), labels=list(keys))
