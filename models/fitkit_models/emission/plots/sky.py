"""An event on the sky: its localisation, its neutrinos and what the detectors could see."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from matplotlib.ticker import ScalarFormatter
from scipy.ndimage import gaussian_filter

from fitkit.arrays import Floats
from fitkit.plots.style import COLOURS, new_figure
from fitkit_models.emission.events import Event
from fitkit_models.emission.inputs import pixels
from fitkit_models.emission.inputs.horizon import TURN, angles, unit_vectors
from fitkit_models.emission.inputs.localisation import SQUARE_DEGREES_A_STERADIAN, Localisation
from fitkit_models.emission.inputs.neutrinos import SIGMAS_IN_RADIUS, Neutrinos
from fitkit_models.emission.limits.exposure import Exposure
from fitkit_models.emission.plots.parts import legend_below, observation_of, use_equal_scales
from fitkit_models.emission.plots.projections import Lambert, Mollweide, Projection, circle, path
from fitkit_models.emission.results.values import EventLimits

CONTOURS = {0.9: "solid", 0.5: "dashed"}
ROWS = 400  # of a picture
MAX_MARKED = 30  # neutrinos get a number and an error circle; more are drawn as dots
NEUTRINO_COLOUR = COLOURS[0]
HORIZON_COLOURS = COLOURS[3:]
UNSEEN: dict[str, Any] = {"facecolor": (0.5, 0.5, 0.5, 0.1), "edgecolor": "0.6", "linewidth": 0}
HATCH = "///"
# From white to an orange on which black contours still show.
SHADES = LinearSegmentedColormap.from_list(
    "localisation", ["white", *colormaps["Oranges"](np.linspace(0.15, 0.75, 7))]
)
# Four ticks around a gap, so that a small localisation under a neutrino stays in sight.
CROSSHAIR = Path(
    [(r * x, r * y) for x, y in ((1, 0), (0, 1), (-1, 0), (0, -1)) for r in (0.55, 1)],
    [Path.MOVETO, Path.LINETO] * 4,
)
GRID_STEPS_DEG = np.array([0.5, 1, 2, 5, 10, 15, 30])
GRID: dict[str, Any] = {"color": "0.8", "linewidth": 0.5, "zorder": 1}
HALO = [withStroke(linewidth=2, foreground="white")]

# A zoom holds the part of the 90% region that is this near the peak, and the neutrinos beside it.
ZOOM_REACH = np.radians(35)
BESIDE = np.radians(4)
MIN_ZOOM = np.radians(1.5)


def plot_sky(event: EventLimits, *, ax: Axes | None = None) -> Axes:
    """The whole sky in Mollweide's equal-area projection.

    It shows the localisation with its 50% and 90% contours, the neutrinos in the window with their
    90% error circles, each detector's horizon at the event, and the sky that no detector sees.

    Parameters
    ----------
    event
        One of `result.events`.
    ax
        Ordinary axes; by default those of a new figure.

    Examples
    --------
    >>> from fitkit_models.emission import EffectiveArea, Event, Localisation, emission_limits
    >>> area = EffectiveArea([[1e3]], energy_edges_gev=[1e2, 1e9], dec_edges_deg=[-90, 90])
    >>> host = Localisation.from_host(ra_deg=197.45, dec_deg=-23.38, distance_mpc=40)
    >>> plot_sky(emission_limits(Event(host, area, name="GW170817")).events[0]).get_title()
    'GW170817'
    """
    exposure = observation_of(event).exposure
    ax = ax or new_figure(1.6, 1.2).subplots()
    projection = Mollweide()
    meridian = np.linspace(-np.pi / 2, np.pi / 2, 181)
    parallel = np.array([0, TURN - 1e-9])
    for ra in (0, TURN - 1e-9):
        ax.plot(*projection.forward(np.array(ra), meridian), color="black", linewidth=0.8)
    label: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small", "color": "0.3"}
    for ra_deg in range(60, 360, 60):
        x, y = projection.forward(np.radians(ra_deg), meridian)
        ax.plot(x, y, **GRID)
        ax.annotate(f"{ra_deg}°", (x[90], 0), (2, 2), zorder=1, **label)
    for dec_deg in range(-60, 90, 30):
        x, y = projection.forward(parallel, np.radians([dec_deg, dec_deg]))
        ax.plot(x, y, **GRID)
        offset = (-4 - dec_deg**2 / 250, 0)
        ax.annotate(_degrees(dec_deg, "+"), (x[1], y[1]), offset, ha="right", va="center", **label)

    _draw(ax, projection, exposure, crosshairs=True)
    ax.set(xlim=(-2.02, 2.02), ylim=(-1.02, 1.02))
    ax.set_axis_off()
    ax.set_title(event.name, parse_math=False)
    legend_below(ax, n_columns=3, points=0)
    return ax


def plot_zoom(event: EventLimits, *, ax: Axes | None = None) -> Axes:
    """The same as `plot_sky` around the likeliest direction, in Lambert's equal-area projection."""
    exposure = observation_of(event).exposure
    ax = ax or new_figure(1.1, 1.2).subplots()
    projection = _zoom(exposure.event)
    _graticule(ax, projection)
    image = _draw(ax, projection, exposure, crosshairs=False)
    half = projection.half_size[0]
    ax.set(xlim=(-half, half), ylim=(-half, half), xlabel="right ascension", ylabel="declination")
    if image is not None:
        bar = ax.inset_axes((1.03, 0, 0.04, 1))
        numbers = ScalarFormatter(useMathText=True)
        numbers.set_powerlimits((-3, 3))
        ax.figure.colorbar(image, cax=bar, label=r"probability / deg$^2$", format=numbers)
        bar.yaxis.set_offset_position("right")  # clear of the top number
    return ax


def _draw(ax: Axes, projection: Projection, exposure: Exposure, *, crosshairs: bool) -> Any:
    """Everything that is on the sky. Returns the image of the localisation, if it has one."""
    event = exposure.event
    image = _localisation(ax, projection, event.localisation)
    x, y, acceptance = _raster(projection, exposure.acceptance, ROWS // 2)
    unseen = np.ma.masked_array(acceptance == 0, np.isnan(acceptance), dtype=float)
    if unseen.any():
        ax.contourf(x, y, unseen, [0.5, 1.5], colors="none", hatches=[HATCH]).set(**UNSEEN)
        ax.fill([], [], hatch=HATCH, label="unseen", **UNSEEN)
    _horizons(ax, projection, exposure)
    _neutrinos(ax, projection, _candidates(event), crosshairs)
    use_equal_scales(ax)
    return image


def _raster(
    projection: Projection, function: Callable[[Floats, Floats], Floats], n_rows: int
) -> tuple[Floats, Floats, Floats]:
    """x, y and a function of (ra, sin_dec) at the centres of a picture's cells; NaN off the sky."""
    width, height = projection.half_size
    n_columns = round(n_rows * width / height)
    x = width * np.linspace(-1, 1, 2 * n_columns + 1)[1::2]
    y = height * np.linspace(-1, 1, 2 * n_rows + 1)[1::2]
    ra, dec = projection.inverse(*np.meshgrid(x, y))
    on_sky = np.isfinite(ra)
    values = np.full(ra.shape, np.nan)
    values[on_sky] = function(ra[on_sky], np.sin(dec[on_sky]))
    return x, y, values


def _localisation(ax: Axes, projection: Projection, localisation: Localisation) -> Any:
    if localisation.is_point:
        host = localisation.points()
        place = projection.forward(host.ra[:1], np.arcsin(host.sin_dec[:1]))
        ax.plot(*place, "*", color=COLOURS[1], markersize=9, label="host")
        return None
    n_rows = ROWS if localisation.pixels is not None else ROWS // 2  # samples take longer
    x, y, density = _raster(projection, localisation.density_at, n_rows)
    peak = localisation.densities.max()
    width, height = projection.half_size
    image = ax.imshow(
        density / SQUARE_DEGREES_A_STERADIAN,
        origin="lower",
        extent=(-width, width, -height, height),
        cmap=SHADES,
        zorder=-2,
        vmin=0,
        vmax=peak / SQUARE_DEGREES_A_STERADIAN,
    )
    for level, dashes in CONTOURS.items():
        region = localisation.region(level)
        threshold = localisation.densities[region].min()
        smooth = density
        if localisation.pixels is not None:
            # The contour would otherwise show the corners of the pixels that it runs through.
            order = localisation.pixels[0][region][localisation.densities[region].argmin()]
            smooth = _blurred(density, 0.4 * np.sqrt(pixels.areas(order)) / (x[1] - x[0]))
        if np.nanmin(density) < threshold < np.nanmax(smooth):
            ax.contour(x, y, smooth, [threshold], colors="k", linewidths=0.7, linestyles=dashes)
        area = localisation.area_deg2(region)
        label = f"{level:.0%}" if area is None else f"{level:.0%}: {float(f'{area:.3g}'):g} deg²"
        ax.plot([], [], color="k", linewidth=0.7, linestyle=dashes, label=label)
    return image


def _blurred(picture: Floats, cells: float) -> Floats:
    """A picture under a Gaussian of this width, to which what is off the sky adds nothing."""
    on_sky = np.isfinite(picture)
    total = gaussian_filter(np.where(on_sky, picture, 0), cells)
    return total / np.where(on_sky, gaussian_filter(on_sky.astype(float), cells), np.nan)


def _horizons(ax: Axes, projection: Projection, exposure: Exposure) -> None:
    placed = [view for view in exposure.views if view.detector.place is not None]
    for number, view in enumerate(placed):
        (ra,), (dec,) = view.axis(np.array([view.window.nearest_s]))
        colour = HORIZON_COLOURS[number % len(HORIZON_COLOURS)]
        line = circle(projection, ra, dec, np.pi / 2, 1441)
        ax.plot(*line, color=colour, linewidth=1.2, label=f"horizon of {view.detector.place}")


def _candidates(event: Event) -> Neutrinos:
    """The neutrinos in the window, or all of them if they were given with no times."""
    neutrinos = event.neutrinos or Neutrinos()
    if neutrinos.dt_s is None and (neutrinos.mjd is None or event.mjd is None):
        return neutrinos
    return neutrinos.between(event.window.start_s, event.window.stop_s, event.mjd)


def _neutrinos(ax: Axes, projection: Projection, neutrinos: Neutrinos, crosshairs: bool) -> None:
    if not neutrinos:
        return
    ra, dec, sigma = np.radians([neutrinos.ra_deg, neutrinos.dec_deg, neutrinos.sigma_deg])
    x, y = projection.forward(ra, dec)
    shown = np.flatnonzero((projection.half_size >= np.abs([x, y]).T).all(axis=1))
    if len(shown) > MAX_MARKED:
        ax.plot(x, y, ".", color=NEUTRINO_COLOUR, markersize=1.5, zorder=-1, label="neutrinos")
        return
    for number in shown:
        radius = min(SIGMAS_IN_RADIUS * sigma[number], np.pi / 2)
        line = circle(projection, ra[number], dec[number], radius, 121)
        ax.plot(*line, color=NEUTRINO_COLOUR, linewidth=0.6 if crosshairs else 1.2)
        if len(neutrinos) <= MAX_MARKED:
            place = (x[number], y[number]) if crosshairs else (line[0][105], line[1][105])
            ax.annotate(
                str(number + 1),
                place,
                (5, 5) if crosshairs else (2, 2),
                textcoords="offset points",
                color=NEUTRINO_COLOUR,
                fontsize="small",
                path_effects=HALO,
            )
    if crosshairs:
        style: dict[str, Any] = {"marker": CROSSHAIR, "markersize": 17, "linestyle": "none"}
        ax.plot(x, y, color=NEUTRINO_COLOUR, label="neutrino, with its 90% circle", **style)


def _zoom(event: Event) -> Lambert:
    localisation = event.localisation
    points = localisation.points()
    likely = np.flatnonzero(localisation.region(max(CONTOURS))[points.entry])
    vectors = unit_vectors(points.ra[likely], points.sin_dec[likely]).T
    peak = vectors[np.argmax(localisation.densities[points.entry[likely]])]
    vectors = vectors[vectors @ peak > np.cos(ZOOM_REACH)]
    middle = (vectors.min(axis=0) + vectors.max(axis=0)) / 2
    middle /= np.linalg.norm(middle)
    radius = np.arccos(min((vectors @ middle).min(), 1))

    neutrinos = _candidates(event)
    ra, dec, sigma = np.radians([neutrinos.ra_deg, neutrinos.dec_deg, neutrinos.sigma_deg])
    apart = np.arccos(np.clip(middle @ unit_vectors(ra, np.sin(dec)), -1, 1))
    reach = apart + np.minimum(SIGMAS_IN_RADIUS * sigma, BESIDE)
    radius = max(radius, reach[apart < radius + BESIDE].max(initial=0))
    centre_ra, centre_dec = angles(*middle)
    return Lambert(float(centre_ra), float(centre_dec), max(1.15 * radius, MIN_ZOOM))


def _graticule(ax: Axes, projection: Lambert) -> None:
    """Meridians and parallels, each labelled where it meets the bottom or the left edge."""
    edge = projection.half_size[0] * np.linspace(-1, 1, 201)
    ra, dec = np.degrees(projection.inverse(*np.meshgrid(edge, edge)))
    middle = np.degrees(projection.ra)
    ra = (ra - middle + 180) % 360 - 180 + middle

    x_ticks: dict[float, str] = {}
    for value in _round_values(ra):
        along = np.linspace(dec.min(), dec.max(), 200)
        ax.plot(*path(projection, *np.radians([np.full(200, value), along])), **GRID)
        for place in _crossings(edge, ra[0], value):
            if all(abs(place - other) > 0.3 * edge[-1] for other in x_ticks):
                x_ticks[place] = _degrees(value % 360)
    y_ticks = {}
    for value in _round_values(dec):
        along = np.linspace(ra.min(), ra.max(), 200)
        ax.plot(*path(projection, *np.radians([along, np.full(200, value)])), **GRID)
        for place in _crossings(edge, dec[:, 0], value):
            y_ticks[place] = _degrees(value, "+")
    ax.set_xticks(list(x_ticks), list(x_ticks.values()))
    ax.set_yticks(list(y_ticks), list(y_ticks.values()))
    ax.minorticks_off()
    ax.tick_params(top=False, right=False)


def _round_values(degrees: Floats) -> Floats:
    """About five round values within the range of some angles."""
    step = GRID_STEPS_DEG[np.searchsorted(GRID_STEPS_DEG[:-1], np.ptp(degrees) / 6)]
    return step * np.arange(np.ceil(degrees.min() / step), degrees.max() / step)


def _crossings(places: Floats, values: Floats, level: float) -> list[float]:
    """Where the values pass a level, other than by wrapping round."""
    before = np.flatnonzero((np.diff(values > level) != 0) & (np.abs(np.diff(values)) < 180))
    shares = (level - values[before]) / np.diff(values)[before]
    return (places[before] + shares * np.diff(places)[before]).tolist()


def _degrees(value: float, sign: str = "") -> str:
    rounded = round(value, 6)
    return f"{rounded:{sign}g}°".replace("-", "−") if rounded else "0°"
