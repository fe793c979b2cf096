"""What the figures share."""

from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox, offset_copy

from fitkit.errors import FitkitError
from fitkit_models.emission.limits.observations import Observation
from fitkit_models.emission.results.values import EventLimits

FLUENCE = r"$E^2\,dN/dE$ [GeV/cm$^2$]"
ENERGY = r"$E_\mathrm{iso}$ [erg]"


def observation_of(event: EventLimits) -> Observation:
    """What an event's limits were computed from, which only a fresh result has."""
    if not isinstance(event, EventLimits):
        raise FitkitError(f"The event is a {type(event).__name__}. Give one of `result.events`.")
    if event.observation is None:
        raise FitkitError(
            f"A saved result does not keep the map and the trials of {event.name}, which this plot "
            "needs. Compute the limits again, with --plots or `emission_limits`."
        )
    return event.observation


def legend_below(
    ax: Axes, *, n_columns: int, points: float = 34, parse_math: bool = False, **options: Any
) -> None:
    """A legend so many points below the axes, where it covers nothing.

    `parse_math` is only for labels that hold none of the user's text.
    """
    below = offset_copy(ax.transAxes, ax.get_figure(), y=-points, units="points")  # type: ignore[arg-type]
    legend = ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        ncols=n_columns,
        frameon=False,
        fontsize="small",
        **options,
    )
    for text in legend.get_texts():
        text.set_parse_math(parse_math)


def use_equal_scales(ax: Axes) -> None:
    """Give x and y one scale, and keep the title, the labels and the legend in the figure."""
    ax.set_aspect("equal")
    ax.add_artist(_Margins(ax))


class _Margins(Artist):
    """Draws nothing, and asks a layout for the room that the text around some axes takes.

    Axes with equal scales do not fill their place in a figure. A layout sees that their text fits
    in what is left over and gives it no margin. It then enlarges the axes, and the text is cut off.
    """

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax = ax
        self.set_clip_on(False)

    def get_tightbbox(self, renderer: Any = None) -> Bbox:
        ax = self._ax
        others = [
            artist
            for artist in ax.get_default_bbox_extra_artists()
            if not isinstance(artist, _Margins)
        ]
        with_text = ax.get_tightbbox(renderer, bbox_extra_artists=others, for_layout_only=True)
        assert with_text is not None
        margins = with_text.get_points() - ax.bbox.get_points()
        place = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
        return Bbox(place.get_points() + margins)
