"""`fitkit limit`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fitkit.cli.options import Overwrite
from fitkit.errors import FitkitError

DETECTORS, SEARCH, LIMITS = "Detectors", "What the search found", "Limits"


def _option(panel: str, text: str, metavar: str | None = None) -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel=panel)


def command(
    maps: Annotated[
        list[str] | None, Argument(metavar="MAP", help="FITS sky maps or posterior samples.")
    ] = None,
    events: Annotated[
        Path | None, Option(help="A table with one event a row, in place of the maps.")
    ] = None,
    aeff: Annotated[
        list[str] | None, _option(DETECTORS, "An effective area; once for each detector.", "FILE")
    ] = None,
    site: Annotated[
        list[str] | None, _option(DETECTORS, "For a table in local zenith: arca, orca or LAT,LON.")
    ] = None,
    uptime: Annotated[
        list[str] | None, _option(DETECTORS, "The runs of each detector, or 'none'.", "FILE")
    ] = None,
    time: Annotated[
        str | None, _option(DETECTORS, "ISO UTC, MJD or GPS; by default the map's.")
    ] = None,
    ts: Annotated[float | None, _option(SEARCH, "The observed TS of your own search.")] = None,
    ts_samples: Annotated[
        str | None, _option(SEARCH, "Its trials, with columns n and ts.", "FILE")
    ] = None,
    neutrinos: Annotated[
        str | None, _option(SEARCH, "Candidates for the built-in search, or 'none'.", "FILE")
    ] = None,
    background: Annotated[
        str | None, _option(SEARCH, "A sample of the detector's neutrinos.", "FILE")
    ] = None,
    response: Annotated[
        str | None, _option(SEARCH, "The energy response, without which energy is unused.", "FILE")
    ] = None,
    background_rate: Annotated[
        float | None, _option(SEARCH, "By default, the sample's own.", "HZ")
    ] = None,
    trials: Annotated[int, _option(SEARCH, "For each number of signal neutrinos.")] = 10_000,
    density: Annotated[str, _option(SEARCH, "isotonic, histogram or kernel.")] = "isotonic",
    cl: Annotated[float, _option(LIMITS, "The confidence level.")] = 0.9,
    interval: Annotated[str, _option(LIMITS, "upper, central or likelihood-ratio.")] = "upper",
    index: Annotated[float, _option(LIMITS, "dN/dE falls as E to the minus this.")] = 2.0,
    e_min: Annotated[float, _option(LIMITS, "The spectrum's lowest energy.", "GEV")] = 1e2,
    e_max: Annotated[float, _option(LIMITS, "The spectrum's highest energy.", "GEV")] = 1e9,
    pivot: Annotated[float, _option(LIMITS, "Where E² dN/dE is quoted.", "GEV")] = 1e5,
    redshift: Annotated[bool, _option(LIMITS, "Divide E_iso by 1 + z.")] = True,
    stack: Annotated[bool, _option(LIMITS, "Limit an E_iso that all events share.")] = True,
    toys: Annotated[int | None, _option(LIMITS, "Toys for a stack with TS inputs.")] = None,
    seed: Annotated[int, _option(LIMITS, "For the trials and the toys.")] = 0,
    plots: Annotated[Path | None, Option(help="A folder to draw plots in.", metavar="DIR")] = None,
    overwrite: Overwrite = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Limit the neutrino emission of poorly localised events.

    With only maps and an effective area, the limits are for nothing seen and no background.
    """
    from fitkit_models.emission import Spectrum, emission_limits, read_events
    from fitkit_models.emission.catalogue import EventMaker

    spectrum = Spectrum(index=index, e_min_gev=e_min, e_max_gev=e_max, pivot_gev=pivot)
    shared = {"aeff": aeff, "site": site, "uptime": uptime}
    shared_search = {"background": background, "response": response}
    single = {"time": time, "ts": ts, "ts_samples": ts_samples, "neutrinos": neutrinos}
    options: dict[str, Any] = {"n_trials": trials, "rate_hz": background_rate}
    options |= {"density": density, "seed": seed}
    if bool(maps) == (events is not None):
        raise FitkitError("Give either sky maps or --events TABLE. See fitkit limit --help.")
    for name, value in single.items():
        if value is not None and len(maps or ()) != 1:
            raise FitkitError(
                f"--{name.replace('_', '-')} describes one event. For several, make it a column "
                f"{name!r} of a table, and give that as --events."
            )
    if events is not None:
        listed = read_events(events, defaults=shared | shared_search, **options)
    else:
        make = EventMaker(**options)
        listed = [make(shared | shared_search | single | {"map": path}) for path in maps or ()]
    if plots is not None:
        from fitkit_models.emission.plots import plot_paths, save_plots

        plot_paths(listed, plots, stack=stack, overwrite=overwrite)
    settings: dict[str, Any] = {"cl": cl, "interval": interval, "n_toys": toys, "seed": seed}
    result = emission_limits(listed, spectrum=spectrum, redshift=redshift, stack=stack, **settings)
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)
    if plots is not None:
        files = save_plots(result, plots, overwrite=overwrite)
        print("\nPlots:", *files, sep="\n  ", file=sys.stderr)
