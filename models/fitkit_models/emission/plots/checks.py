"""Plots that show how a limit came about: the acceptance, the TS distributions and the belt."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fitkit.arrays import Floats
from fitkit.errors import FitkitError, unknown_name
from fitkit.plots.style import COLOURS, DASHES, percent, styled_axes
from fitkit_models.emission.limits.counting import CountBelt
from fitkit_models.emission.limits.exposure import Quantity
from fitkit_models.emission.limits.observations import build_belt
from fitkit_models.emission.plots.parts import ENERGY, FLUENCE, legend_below, observation_of
from fitkit_models.emission.results.latex import math_number
from fitkit_models.emission.results.result import EmissionLimits
from fitkit_models.emission.results.values import EventLimits
from fitkit_models.emission.search.counts import Counts
from fitkit_models.emission.search.extrapolation import highest_cell

LABELS = {
    "count": "expected count",
    "fluence": FLUENCE,
    "e_iso": ENERGY,
    "fluence_in_view": f"{FLUENCE}, if in view",
    "e_iso_in_view": f"{ENERGY}, if in view",
}
MAX_CURVES = 5
FAINTEST_SHOWN = 1e-5  # of the highest acceptance
TOYS_FOR_THE_EYE = 20_000


def plot_acceptance(event: EventLimits, *, ax: Axes | None = None) -> Axes:
    """c against declination, averaged over right ascension, above where the source may be."""
    exposure = observation_of(event).exposure
    ax = styled_axes(ax, height=1.2)
    dec = np.linspace(-89.9, 89.9, 600)
    ra, sin_dec = np.meshgrid(np.radians(np.arange(0, 360, 4)), np.sin(np.radians(dec)))
    c = exposure.acceptance(ra.ravel(), sin_dec.ravel()).reshape(ra.shape)
    ax.plot(dec, c.mean(axis=1), color=COLOURS[0], label="acceptance")
    if any(detector.turns for detector in exposure.event.detectors):
        label = "its range in right ascension"
        ax.fill_between(dec, c.min(axis=1), c.max(axis=1), color=COLOURS[0], alpha=0.2, label=label)

    points = exposure.event.localisation.points()
    declinations = np.degrees(np.arcsin(points.sin_dec))
    mass, edges = np.histogram(declinations, 90, (-90, 90), weights=points.probability)
    strip: dict[str, Any] = {"color": COLOURS[1], "alpha": 0.35, "linewidth": 0}
    heights = np.append(mass, 0) / mass.max() / 4
    ax.fill_between(edges, heights, step="post", transform=ax.get_xaxis_transform(), **strip)
    ax.fill_between([], [], label="localisation (not to scale)", **strip)
    if c.any():
        # All that a detector sees is shown, but for slivers that pass through its view.
        lowest = max(c[c > 0].min() / 2, c.max() * FAINTEST_SHOWN)
        ax.set(yscale="log", ylim=(min(lowest, c.max() / 300), 2 * c.max()))
    ax.set(xlim=(-90, 90), xlabel="declination [deg]", ylabel=r"$c$: neutrinos for 1 GeV/cm$^2$")
    ax.set_title(event.name, parse_math=False)
    legend_below(ax, n_columns=2)
    return ax


def plot_distributions(event: EventLimits, *, ax: Axes | None = None) -> Axes:
    """The chance of exceeding each TS or count, which shows a spike and a long tail alike."""
    observation = observation_of(event)
    search = observation.search
    ax = styled_axes(ax, height=1.2)
    if isinstance(search, Counts):
        tops, curves = _count_curves(search)
        ax.set(xlabel="neutrinos seen", ylabel="probability of more")
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    else:
        shares = search.shares[:MAX_CURVES]
        tops = search.tops[: highest_cell(shares) + 1]
        curves = 1 - np.cumsum(shares[:, : len(tops)], axis=1)
        ax.set(xlabel="TS", ylabel="probability of a higher TS")
    for n, above in enumerate(curves):
        ax.step(
            np.append(tops[0], tops),
            np.append(1, np.maximum(above, 1e-12)),
            where="post",
            color=COLOURS[n],
            linestyle=DASHES[n % len(DASHES)],
            label=f"{n} signal" if n else "background",
        )
    label = f"observed, {observation.ts:.4g}"
    ax.axvline(observation.ts, color="grey", linewidth=3, alpha=0.6, label=label)
    sizes = np.abs(tops[tops != 0])
    if sizes.size and sizes.max() > 1e3 * np.median(sizes):
        linear = 10 ** np.floor(np.log10(max(sizes.max() / 1e8, sizes.min())))
        ax.set_xscale("symlog", linthresh=linear)
        ax.set_xlim(left=min(tops[0], observation.ts) - linear / 2)
    ax.set(yscale="log", ylim=(1e-4, 1.5))
    ax.set_title(event.name, parse_math=False)
    legend_below(ax, n_columns=3)
    return ax


def plot_belt(
    result: EmissionLimits,
    quantity: Quantity = "e_iso",
    *,
    event: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The Neyman belt, with the data and the limit.

    Parameters
    ----------
    result
        What `emission_limits` gave.
    quantity
        "count", "fluence", "e_iso", "fluence_in_view" or "e_iso_in_view". A stack has only E_iso.
    event
        The name of one event; by default the belt is the stack's.
    ax
        By default those of a new figure.

    Examples
    --------
    >>> from fitkit_models.emission import EffectiveArea, Event, Localisation, emission_limits
    >>> area = EffectiveArea([[1e3]], energy_edges_gev=[1e2, 1e9], dec_edges_deg=[-90, 90])
    >>> host = Localisation.from_host(ra_deg=197.45, dec_deg=-23.38, distance_mpc=40)
    >>> plot_belt(emission_limits(Event(host, area)), "fluence").get_ylabel()
    'neutrinos seen'
    """
    by_name = {each.name: each for each in result.events}
    if quantity not in LABELS:
        raise unknown_name("quantity", quantity, LABELS)
    if event is not None and event not in by_name:
        raise unknown_name("event", event, by_name)
    chosen = list(result.events) if event is None else [by_name[event]]
    if len(chosen) > 1 and quantity != "e_iso":
        raise FitkitError(f"A stack has no belt in {quantity}. Name one event, as event=.")
    limit = result.combined if len(chosen) > 1 else chosen[0].limits[quantity]
    if limit.upper is None:
        raise FitkitError(f"There is no belt to draw: {limit.reason}.")

    construction = result.construction
    if construction.tail_size >= 0.05:
        construction = replace(construction, n_toys=TOYS_FOR_THE_EYE)
    belt = build_belt([observation_of(each) for each in chosen], quantity, construction)
    strengths = np.linspace(0, 2.5 * limit.upper, 101)
    if isinstance(belt, CountBelt):
        # An accepted count lies within the band, not on its edge.
        edges = np.add(belt.accepted(strengths), [[-0.5], [0.5]])
        observed = np.full(len(strengths), max(belt.counts.seen, belt.counts.background.mode))
    else:
        scan = belt.scan(strengths)
        critical = scan.critical(construction.cl).reshape(len(strengths), -1).T
        one_sided = {"upper": (critical[0], np.inf), "likelihood-ratio": (0, critical[0])}
        edges = np.array(np.broadcast_arrays(*one_sided.get(construction.interval, critical)))
        observed = scan.observed

    ax = styled_axes(ax, height=1.2)
    top = 1.3 * max(edges[np.isfinite(edges)].max(initial=0), observed.min(), 1e-300)
    low, high = np.minimum(edges, top)
    label = f"accepted, {percent(construction.cl)}"
    ax.fill_between(strengths, low, high, color=COLOURS[0], alpha=0.3, label=label)
    ax.plot(strengths, observed, color=COLOURS[2], label="observed")
    label = f"limit, ${math_number(limit.upper)}$"
    ax.axvline(limit.upper, color=COLOURS[1], linestyle="dashed", label=label)
    ranked = r"$-2\,\Delta \ln L$" if construction.by_ratio else f"estimated {LABELS[quantity]}"
    if isinstance(belt, CountBelt):
        ranked = "neutrinos seen"
        ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set(xlabel=f"true {LABELS[quantity]}", xlim=(0, strengths[-1]))
    ax.set(ylabel=ranked, ylim=(-0.03 * top, top))
    ax.ticklabel_format(useMathText=True)
    title = f"stack of {len(chosen)} events" if len(chosen) > 1 else chosen[0].name
    ax.set_title(title, parse_math=False)
    legend_below(ax, n_columns=3, points=38, parse_math=True)
    return ax


def _count_curves(counts: Counts) -> tuple[Floats, Floats]:
    """Counts, and the chance of more than each with 0, 1 and 2 signal neutrinos."""
    background = counts.background
    low = min(background.quantile(1e-3), counts.seen)
    high = max(background.quantile(1 - 1e-4), counts.seen) + 3
    tops = np.unique(np.linspace(low, high, 300).round())
    return tops, np.array([1 - background.at_most(tops - n) for n in range(3)])
