"""The figures of arXiv:1204.3450, each with a panel for each ordering."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fitkit.plots.contours import plot_contours, plot_fixed_threshold
from fitkit.plots.saving import save_figure
from fitkit.plots.style import COLOURS, apply_style, percent
from fitkit.plots.surfaces import plot_critical_surface
from fitkit_models.oscillation import minos, t2k
from fitkit_models.oscillation.example.study import ANALYSES, CL, COMBINED, LEVELS, Outcomes
from fitkit_models.oscillation.setup_2011 import ORDERINGS, Ordering

Panel = Callable[[Outcomes, Ordering, Axes], object]

# As shares of the figure. An automatic layout would take as long as the drawing.
MARGINS = {"left": 0.065, "right": 0.98, "bottom": 0.21, "top": 0.88, "wspace": 0.17}
WITH_COLOUR_BAR = MARGINS | {"right": 0.89, "bottom": 0.13}
COLOUR_BAR = (0.91, 0.13, 0.018, 0.75)
LEGEND_COLUMNS = 5


def _one_experiment(name: str, outcomes: Outcomes, ordering: Ordering, ax: Axes) -> None:
    # One experiment has no best δ to speak of: T2K's one bin is fitted exactly along a curve.
    found = outcomes[name, ordering]
    plot_contours(found.plane, cl=LEVELS, best_fit=False, ax=ax)
    ax.plot(*found.best_curve.T, color=COLOURS[2], linewidth=1, label=r"Best fit at each $\delta$")


def _combination(outcomes: Outcomes, ordering: Ordering, ax: Axes) -> None:
    plot_contours(outcomes[COMBINED, ordering].plane, cl=LEVELS, ax=ax)


def _overlay(outcomes: Outcomes, ordering: Ordering, ax: Axes) -> None:
    planes = {name: outcomes[name, ordering].plane for name in ANALYSES}
    plot_contours(planes, cl=CL, best_fit=False, ax=ax)
    best = outcomes[COMBINED, ordering].best_fit
    place = (best["sin2_2theta13"], best["delta"] % (2 * np.pi))
    ax.plot(*place, "*", color=COLOURS[2], ms=10, clip_on=False, label="Combined best fit")


def _critical_surface(outcomes: Outcomes, ordering: Ordering, ax: Axes) -> None:
    both = [outcomes[COMBINED, each].plane.delta_lnl_crit(CL) for each in ORDERINGS]
    plot_critical_surface(
        outcomes[COMBINED, ordering].plane,
        cl=CL,
        quantity="delta_lnl_crit",
        limits=(np.min(both), np.max(both)),
        colour_bar=False,
        ax=ax,
    )


def _fixed_threshold(outcomes: Outcomes, ordering: Ordering, ax: Axes) -> None:
    plot_fixed_threshold(outcomes[COMBINED, ordering].plane, cl=LEVELS, ax=ax)


# The title, the analysis whose range the x axis shows, and how to draw one ordering.
FIGURES: dict[str, tuple[str, str, Panel]] = {
    "t2k": (t2k.LABEL, t2k.LABEL, partial(_one_experiment, t2k.LABEL)),
    "minos-stand-in": (
        f"{minos.LABEL} (not MINOS's data)",
        minos.LABEL,
        partial(_one_experiment, minos.LABEL),
    ),
    "combined": (COMBINED, COMBINED, _combination),
    "overlay": (f"T2K, the {minos.LABEL} and both", t2k.LABEL, _overlay),
    "critical-surface": (COMBINED, COMBINED, _critical_surface),
    "fixed-threshold": (COMBINED, COMBINED, _fixed_threshold),
}


def paths(folder: Path) -> list[Path]:
    """The files that `save` writes."""
    return [folder / f"minos-t2k-{name}.png" for name in FIGURES]


def save(outcomes: Outcomes, folder: Path) -> None:
    """Draw every figure into `folder`."""
    for path, (title, analysis, draw) in zip(paths(folder), FIGURES.values(), strict=True):
        is_surface = draw is _critical_surface
        figure = Figure(figsize=(11, 5))
        figure.suptitle(title)
        panels = figure.subplots(1, 2, gridspec_kw=WITH_COLOUR_BAR if is_surface else MARGINS)
        for ordering, ax in zip(ORDERINGS, panels, strict=True):
            draw(outcomes, ordering, apply_style(ax))
            ax.set_title(f"{ordering.capitalize()} ordering")
            ax.set_xlim(0, ANALYSES[analysis].scan_ends[ordering])
        if is_surface:
            label = rf"$\Delta(\ln L)_\mathrm{{crit}}$ at {percent(CL)}"
            figure.colorbar(panels[0].collections[0], figure.add_axes(COLOUR_BAR), label=label)
        else:
            _share_legend(figure)
        save_figure(figure, path, dpi=130, overwrite=True)


def _share_legend(figure: Figure) -> None:
    """One legend under both panels, which leaves them to the regions."""
    notes = set()
    for ax in figure.axes:
        if (legend := ax.get_legend()) is not None:
            notes.add(legend.get_title().get_text())
            legend.remove()
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="lower center",
        ncols=LEGEND_COLUMNS,
        frameon=False,
        fontsize="small",
        title=max(notes, key=len) or None,
        title_fontsize="small",
    )
