"""`fitkit limit`, and what `fitkit show` and `fitkit export` do with the file that it saves."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fitkit.cli.options import Json, Overwrite
from fitkit.errors import FitkitError

SOURCE = "The source"
DETECTORS = "Detectors"
SEARCH = "What the search found"
LIMITS = "Limits"
OUTPUT = "Output"


def _option(panel: str, text: str, metavar: str | None = None) -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel=panel)


def command(
    maps: Annotated[
        list[str] | None, Argument(metavar="MAP", help="FITS sky maps or posterior samples.")
    ] = None,
    events: Annotated[
        Path | None, _option(SOURCE, "A table with one event a row, in place of maps.", "FILE")
    ] = None,
    host: Annotated[
        tuple[float, float] | None,
        _option(SOURCE, "A known position in degrees, in place of a map.", "RA DEC"),
    ] = None,
    host_distance: Annotated[
        float | None, _option(SOURCE, "The host's luminosity distance.", "MPC")
    ] = None,
    host_redshift: Annotated[float | None, _option(SOURCE, "Or its redshift.", "Z")] = None,
    name: Annotated[str | None, _option(SOURCE, "The event's name; by default the map's.")] = None,
    time: Annotated[
        str | None, _option(SOURCE, "ISO UTC, MJD or GPS; by default the map's.")
    ] = None,
    window: Annotated[
        tuple[str, str] | None,
        _option(SOURCE, "Seconds after the event, or as in 0 14d; else ±500.", "START STOP"),
    ] = None,
    profile: Annotated[
        str | None,
        _option(SOURCE, "uniform (with --window), triangular (without), or a table.", "SHAPE"),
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
    acceptance_error: Annotated[
        float, _option(DETECTORS, "Relative and log-normal: 0.3 for 30%.", "SHARE")
    ] = 0.0,
    seen: Annotated[int | None, _option(SEARCH, "The count of a counting search.", "N")] = None,
    expected_background: Annotated[
        float | None, _option(SEARCH, "Its mean number of background neutrinos.", "B")
    ] = None,
    background_error: Annotated[
        float | None, _option(SEARCH, "That mean's relative error: 0.1 for 10%.", "SHARE")
    ] = None,
    ts: Annotated[float | None, _option(SEARCH, "The observed TS of your own search.")] = None,
    ts_samples: Annotated[
        str | None, _option(SEARCH, "Its trials, with columns n and ts.", "FILE")
    ] = None,
    neutrinos: Annotated[
        str | None,
        _option(SEARCH, "For the built-in search: a table, a JSON notice or 'none'.", "FILE"),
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
    trials: Annotated[int, _option(SEARCH, "With no signal, and with one neutrino.")] = 10_000,
    density: Annotated[str, _option(SEARCH, "isotonic, histogram or kernel.")] = "isotonic",
    cl: Annotated[float, _option(LIMITS, "The confidence level.")] = 0.9,
    interval: Annotated[str, _option(LIMITS, "upper, central or likelihood-ratio.")] = "upper",
    index: Annotated[float, _option(LIMITS, "dN/dE falls as E to the minus this.")] = 2.0,
    e_min: Annotated[float, _option(LIMITS, "The spectrum's lowest energy.", "GEV")] = 1e2,
    e_max: Annotated[float, _option(LIMITS, "The spectrum's highest energy.", "GEV")] = 1e9,
    pivot: Annotated[float, _option(LIMITS, "Where E² dN/dE is quoted.", "GEV")] = 1e5,
    redshift: Annotated[bool, _option(LIMITS, "Divide E_iso by 1 + z.")] = True,
    differential: Annotated[bool, _option(LIMITS, "Also limit each decade of energy.")] = False,
    stack: Annotated[bool, _option(LIMITS, "Limit an E_iso that all events share.")] = True,
    toys: Annotated[int | None, _option(LIMITS, "Toys for a stack with counts or TS.")] = None,
    seed: Annotated[int, _option(LIMITS, "For the trials and the toys.")] = 0,
    out: Annotated[Path | None, _option(OUTPUT, "Save the result, as JSON.", "FILE")] = None,
    table: Annotated[
        list[Path] | None,
        _option(OUTPUT, "A table: .csv, .tex or .tar.gz; may be repeated.", "FILE"),
    ] = None,
    plots: Annotated[Path | None, _option(OUTPUT, "A folder to draw figures in.", "DIR")] = None,
    plot_format: Annotated[str, _option(OUTPUT, "png, pdf or svg.")] = "png",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Limit the neutrino emission of poorly localised events, and give their p-values.

    With only maps and an effective area, the limits are for nothing seen and no background.
    """
    from fitkit_models.emission import Spectrum, emission_limits, read_events
    from fitkit_models.emission.catalogue import EventMaker
    from fitkit_models.emission.results.result import result_path
    from fitkit_models.emission.results.tables import table_paths

    if [bool(maps), events is not None, host is not None].count(True) != 1:
        raise FitkitError(
            "Give either sky maps or --events TABLE, or a --host. See fitkit limit --help."
        )
    of_one = {
        "name": name,
        "time": time,
        "host_distance": host_distance,
        "host_redshift": host_redshift,
        "seen": seen,
        "ts": ts,
        "ts_samples": ts_samples,
        "neutrinos": neutrinos,
    }
    if events is not None or len(maps or ()) > 1:
        _require_unused(of_one)
    shared = {
        "aeff": aeff,
        "site": site,
        "uptime": uptime,
        "window_start": window and window[0],
        "window_stop": window and window[1],
        "profile": profile,
        "expected_background": expected_background,
        "background_error": background_error,
        "background": background,
        "response": response,
    }
    spectrum = Spectrum(index=index, e_min_gev=e_min, e_max_gev=e_max, pivot_gev=pivot)

    # Destinations are checked before any work is done.
    if out is not None:
        result_path(out, overwrite=overwrite)
    tables = list(dict.fromkeys(table or ()))
    for path in tables:
        table_paths(path, differential=differential, overwrite=overwrite)

    search: dict[str, Any] = {
        "n_trials": trials,
        "rate_hz": background_rate,
        "density": density,
        "seed": seed,
    }
    if events is not None:
        listed = read_events(events, defaults=shared, **search)
    else:
        places: list[dict[str, Any]] = [{"map": path} for path in maps or ()]
        if host is not None:
            places = [{"host_ra": host[0], "host_dec": host[1]}]
        make = EventMaker(**search)
        listed = [make(shared | of_one | place) for place in places]
        make.require_rate_used()
    if plots is not None:
        from fitkit_models.emission.plots.sheets import require_plot_paths, save_plots

        require_plot_paths(
            listed,
            plots,
            stack=stack,
            differential=differential,
            format=plot_format,
            overwrite=overwrite,
        )

    result = emission_limits(
        listed,
        cl=cl,
        interval=interval,  # type: ignore[arg-type]
        spectrum=spectrum,
        redshift=redshift,
        acceptance_error=acceptance_error,
        differential=differential,
        stack=stack,
        n_toys=toys,
        seed=seed,
    )
    # Saved before it is printed, so that a closed pipe loses nothing.
    files = [] if out is None else [result.save(out, overwrite=overwrite)]
    for path in tables:
        files += result.export(path, overwrite=overwrite)
    print(result.to_json() if as_json else result)
    if plots is not None:
        files += save_plots(result, plots, format=plot_format, overwrite=overwrite)
    if files:
        print("\nWritten:", *files, sep="\n  ", file=sys.stderr)


def show(path: Path, *, as_json: bool) -> None:
    """Print a saved result as the command did, and then its inputs."""
    from fitkit_models.emission import load_limits
    from fitkit_models.emission.results.text import provenance

    result = load_limits(path)
    print(result.to_json() if as_json else f"{result}\n\n{provenance(result.to_dict())}")


def export(path: Path, out: Path, *, overwrite: bool) -> list[Path]:
    """Write a saved result's tables, in the format that the name of `out` asks for."""
    from fitkit_models.emission import load_limits

    return load_limits(path).export(out, overwrite=overwrite)


def _require_unused(options: dict[str, Any]) -> None:
    given = [name for name, value in options.items() if value is not None]
    if given:
        raise FitkitError(
            f"--{given[0].replace('_', '-')} describes one event. For several, make it a column "
            f"{given[0]!r} of a table, and give that as --events."
        )
