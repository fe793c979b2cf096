"""What a result says of its inputs and its conventions."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from fitkit_models.emission.events import Event
from fitkit_models.emission.inputs.posteriors import split_label
from fitkit_models.emission.inputs.spectrum import Spectrum
from fitkit_models.emission.inputs.times import to_utc
from fitkit_models.emission.inputs.window import PROFILES
from fitkit_models.emission.limits.construction import Construction
from fitkit_models.emission.limits.observations import Observation
from fitkit_models.emission.results.values import EventRecord
from fitkit_models.emission.search.counts import NOTHING_SEEN, Counts

INTERVALS = {
    "upper": "upper limits from a Neyman belt, ranked by the estimated signal",
    "central": "central intervals from a Neyman belt, ranked by the estimated signal",
    "likelihood-ratio": "intervals from a Neyman belt, ranked by the likelihood ratio",
}
MIN_NOTED = 1e-6  # a probability that is worth a note


def record_of(observation: Observation) -> EventRecord:
    """The plain facts of an event and its search."""
    event = observation.event
    moments = event.localisation.moments
    counts = observation.search if isinstance(observation.search, Counts) else None
    return EventRecord(
        time_utc=None if event.mjd is None else to_utc(event.mjd),
        mjd=event.mjd,
        window_s=[event.window.start_s, event.window.stop_s],
        profile=event.window.profile,
        distance_mpc=None if moments is None else moments.mean_mpc,
        distance_std_mpc=None if moments is None else moments.std_mpc,
        probability_without_distance=event.localisation.without_distance,
        area_90_deg2=observation.exposure.area_deg2,
        seen=None if counts is None else counts.seen,
        expected_background=None if counts is None else counts.background.expected,
        background_error=None if counts is None else counts.background.error,
        search=_description(observation),
        notes=[*_exposure_notes(observation), *_search_notes(observation)],
        inputs=[
            {"role": role, "source": source, "sha256": _checksum(source)}
            for role, source in _sources(event)
            if source is not None
        ],
    )


def conventions(
    observations: Sequence[Observation],
    construction: Construction,
    spectrum: Spectrum,
    redshift: bool,
    differential: bool,
) -> dict[str, str]:
    """What the numbers mean, in words."""
    events = [each.event for each in observations]
    blank = [each.event.name for each in observations if each.search == NOTHING_SEEN]
    search = "each event's own count or TS"
    if len(blank) == len(events):
        search = str(NOTHING_SEEN)
    elif blank:
        search += f", but for {', '.join(blank)} with {NOTHING_SEEN}"
    if n_built_in := sum(event.search is not None for event in events):
        search += f"; for {n_built_in} event(s), that of the built-in reconstruction of LLAMA"
    acceptance = "taken as exact"
    if error := construction.acceptance_error:
        acceptance = f"± {100 * error:.3g}%, log-normal, shared by all events and averaged over"
    is_flat = spectrum.index == 2 and not spectrum.function
    pivot = "" if is_flat else f" at {spectrum.pivot_gev:g} GeV"
    stretch = " / (1 + z), with z from Planck15" if redshift else ", with no redshift"

    words = {
        "search": search,
        "window": "; ".join(dict.fromkeys(str(event.window) for event in events)),
        "interval": f"{100 * construction.cl:.9g}% {INTERVALS[construction.interval]}",
        "coverage": "on average over the localisation, not in each direction",
        "events": "taken as certain; a stack gives them all one E_iso",
        "spectrum": str(spectrum),
        "fluence": f"E² dN/dE{pivot}, of the neutrinos that the effective area is for, with no "
        "factor for flavours or antineutrinos",
        "e_iso": f"4π d_L² × {spectrum.energy_per_fluence:.4g} × fluence{stretch}",
        "detectors": "; ".join(dict.fromkeys(str(d) for event in events for d in event.detectors)),
        "acceptance": acceptance,
        "bayesian": "upper limits with a prior that is flat in the limited quantity",
        "p_value": "of the background alone; the significance is one-sided",
        "point_source": "the best and the worst limit for a known direction in the 90% region",
    }
    if any(each.exposure.blind for each in observations) or differential:
        words["in_view"] = "given that the source lies where a detector sees it, and only then"
    if differential:
        words["differential"] = "for an E^-2 spectrum in each decade alone"
    return words


def _description(observation: Observation) -> str:
    if isinstance(observation.search, Counts):
        return str(observation.search)
    search = f" from {observation.event.search}" if observation.event.search else ""
    return f"TS = {observation.ts:.4g}{search}; {observation.search.description}"


def _exposure_notes(observation: Observation) -> Iterator[str]:
    exposure = observation.exposure
    localisation = observation.event.localisation
    yield from localisation.notes
    if exposure.blind > MIN_NOTED:
        yield f"No detector sees {100 * exposure.blind:.3g}% of the localisation."
    if localisation.without_distance > MIN_NOTED and "e_iso" in exposure.rates:
        placed = "is given the map's mean one"
        if exposure.places_far:
            placed = "is put infinitely far away, so E_iso is conservative"
        if exposure.places_far and localisation.stated_moments:
            placed = "is put as far away as the map's header allows, so E_iso is conservative"
        share = f"{100 * localisation.without_distance:.2g}%"
        yield f"{share} of the probability has no usable distance, and {placed}."
    for view in exposure.views:
        if view.live_share < 1:
            source = view.detector.effective_area.source
            yield f"{source} was on for {view.live_share:.1%} of a signal."


def _search_notes(observation: Observation) -> Iterator[str]:
    event = observation.event
    if event.search and event.neutrinos:
        outside = np.count_nonzero(~event.window.holds(event.neutrinos.delays(event.mjd)))
        if outside:
            yield f"{outside} candidate(s) lie outside the window."
    if event.search and event.neutrinos is not None and event.neutrinos.notice:
        yield "A notice lists only the tracks that IceCube found coincident, and no others count."
    search = observation.search
    if isinstance(search, Counts):
        if search.seen < search.background.mode:
            yield (
                "Fewer were seen than the background's likeliest count, "
                f"{search.background.mode}, so limits that rank by the estimate are those for it."
            )
        return
    if event.search is None and not event.localisation.is_point:
        yield "The TS describes the whole localisation, so it gives no point-source limits."
    if search.trials and search.trials[1].dec_deg is None:
        yield "The trials have no declinations, so P_n is the same in all directions."
    if search.higher == "above" and search.background is None:
        yield f"Over {search.most} signal neutrino(s) are taken to rank above the data."


def _sources(event: Event) -> Iterator[tuple[str, str | None]]:
    """The role of each input, and where it came from if that is known."""
    yield "localisation", event.localisation.source
    for detector in event.detectors:
        yield "effective_area", detector.effective_area.source
        yield "uptime", detector.uptime_source
    if event.window.profile not in PROFILES:
        yield "profile", event.window.profile
    if event.distributions is not None:
        yield "ts_samples", event.distributions.source
    if event.neutrinos is not None:
        yield "neutrinos", event.neutrinos.source
    if event.search is not None:
        yield "background", event.search.background.source
        yield "response", event.search.response.source if event.search.response else None


def _checksum(source: str) -> str | None:
    path = split_label(source)[0]
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return _file_checksum(os.path.abspath(path), status.st_mtime_ns, status.st_size)


@lru_cache(64)
def _file_checksum(path: str, *version: int) -> str:
    """Cached by the file's time and size, since the events of a catalogue share files."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
