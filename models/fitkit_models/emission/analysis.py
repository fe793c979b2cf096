"""From a TS, or from events, to limits and p-values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fitkit import __version__
from fitkit.errors import FitkitError
from fitkit.model.parameter import scalar
from fitkit.progress import task
from fitkit.scan.distribution import PValue
from fitkit.threads import ordered_map, serial_blas, worker_count
from fitkit_models.emission.events import Event, require_distinct
from fitkit_models.emission.inputs.neutrinos import Neutrinos
from fitkit_models.emission.inputs.spectrum import Spectrum
from fitkit_models.emission.limits.construction import Construction, Kind, Limit, no_limit
from fitkit_models.emission.limits.exposure import Exposure, Quantity
from fitkit_models.emission.limits.missing import MissingMultiplicity
from fitkit_models.emission.limits.observations import (
    Observation,
    event_limit,
    point_source_range,
    signal_limit,
    stack_limit,
)
from fitkit_models.emission.results.records import conventions, record_of
from fitkit_models.emission.results.result import EmissionLimits
from fitkit_models.emission.results.values import DecadeLimit, EventLimits
from fitkit_models.emission.search.counts import NOTHING_SEEN
from fitkit_models.emission.search.distributions import MAX_MULTIPLICITY, TSDistributions
from fitkit_models.emission.search.run import SearchRun

MIN_FOR_RATIO = 8  # signal neutrinos that the built-in search injects for the likelihood ratio
NEGLIGIBLE_BLIND = 1e-4  # of 1 − CL: with so little unseen, being in view changes no digit
MIN_IN_VIEW = 1e-3  # a map does not describe so faint a tail
IN_VIEW: dict[Quantity, Quantity] = {"fluence": "fluence_in_view", "e_iso": "e_iso_in_view"}


def count_limit(
    ts: float, distributions: TSDistributions, *, cl: float = 0.9, interval: Kind = "upper"
) -> Limit:
    """The limit on the expected number of signal neutrinos, which needs no localisation.

    Parameters
    ----------
    ts, distributions
        The observed TS, and its distributions with 0, 1, 2, ... signal neutrinos.
    cl, interval
        As for `emission_limits`.

    Examples
    --------
    >>> limit = count_limit(3, TSDistributions.counting(), interval="likelihood-ratio")
    >>> [round(end, 2) for end in limit.intervals[0]]
    [1.1, 7.42]
    """
    construction = Construction(cl=cl, interval=interval)
    return signal_limit(scalar(ts, "The observed TS"), distributions, construction)


def emission_limits(
    events: Event | Sequence[Event],
    *,
    cl: float = 0.9,
    interval: Kind = "upper",
    spectrum: Spectrum | None = None,
    redshift: bool = True,
    acceptance_error: float = 0.0,
    differential: bool = False,
    stack: bool = True,
    n_toys: int | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> EmissionLimits:
    """P-values and limits on each event's count, fluence and E_iso, and on a shared E_iso.

    Parameters
    ----------
    events
        One `Event`, or up to 2000.
    cl
        The confidence level.
    interval
        "upper" and "central" rank outcomes by the estimated signal. "likelihood-ratio" is the
        Feldman-Cousins ordering.
    spectrum
        By default E⁻² from 1e2 to 1e9 GeV.
    redshift
        Whether E_iso has the factor 1/(1 + z). False is Eq. 4.4 of arXiv:2001.00566.
    acceptance_error
        A relative error e on the acceptance: a factor (1 + e)^y with y a unit Gaussian, which all
        the events share. It is averaged over, as the localisation is.
    differential
        Also limit each event's fluence in each decade of energy.
    stack
        False gives each event's limits alone.
    n_toys, seed
        For a stack. By default there are 20,000 to 100,000 toys, the more the fewer events. One
        event is integrated, and throws none.
    workers
        Threads for the trials of a `Search`; by default one a core. No result depends on it.

    Returns
    -------
    EmissionLimits
        It prints as tables, and can be saved and exported.

    Examples
    --------
    >>> from fitkit_models.emission import EffectiveArea, Localisation
    >>> area = EffectiveArea([[1e3]], energy_edges_gev=[1e2, 1e9], dec_edges_deg=[-90, 90])
    >>> host = Localisation.from_host(ra_deg=197.45, dec_deg=-23.38, distance_mpc=40)
    >>> (found,) = emission_limits(Event(host, area, seen=3, expected_background=0.5)).events
    >>> print(f"p = {found.p_value.value:.4f}; fluence < {found.fluence.upper:.3f} GeV/cm²")
    p = 0.0144; fluence < 0.618 GeV/cm²
    """
    events = [events] if isinstance(events, Event | str | Path) else list(events)
    strays = [event for event in events if not isinstance(event, Event)]
    if strays:
        raise FitkitError(
            f"An event is given as {strays[0]!r}. Give Event(sky_map, effective_area)."
        )
    if not isinstance(spectrum, Spectrum | None):
        raise FitkitError(f"The spectrum is {spectrum!r}. Give one such as Spectrum(index=2.5).")
    construction = Construction(
        cl=cl, interval=interval, acceptance_error=acceptance_error, n_toys=n_toys, seed=seed
    )
    require_distinct(events)
    if stack and len(events) > 1:
        _require_stack(events, construction)

    analysis = _Analysis(construction, spectrum or Spectrum(), redshift, differential)
    # Only the built-in search spends its time where other threads can run.
    threads = worker_count(workers) if any(event.search for event in events) else 1
    with serial_blas(), task("Setting limits") as progress:
        progress.expect(len(events) + (stack and len(events) > 1))
        limits = []
        for found in ordered_map(analysis.limits_of, events, threads):
            limits.append(found)
            progress.done += 1
        limits = _told_apart(limits)
        observations = [each.observation for each in limits if each.observation is not None]
        combined = no_limit("no stack was asked for")
        p_value = None
        if stack and len(events) == 1:
            combined = limits[0].e_iso
            p_value = limits[0].p_value
        elif stack:
            with _about("The stack"):
                combined, p_value = analysis.stacked(observations, limits)
    words = conventions(observations, construction, analysis.spectrum, redshift, differential)
    return EmissionLimits(tuple(limits), combined, p_value, construction, words, __version__)


@dataclass(frozen=True)
class _Analysis:
    """The settings that all the events share."""

    construction: Construction
    spectrum: Spectrum
    redshift: bool
    differential: bool

    def limits_of(self, event: Event) -> EventLimits:
        """All that is reported of one event."""
        with _about(event.name):
            exposure = self._exposure(event)
            run = self._run(exposure)
            observation, limits = self._limits(exposure, run, ("count", "fluence", "e_iso"))
            decades = self.spectrum.decades() if self.differential else []
            return EventLimits(
                name=event.name,
                count=limits["count"],
                fluence=limits["fluence"],
                e_iso=limits["e_iso"],
                fluence_in_view=limits["fluence_in_view"],
                e_iso_in_view=limits["e_iso_in_view"],
                point_source_fluence=self._point_source_range(observation, limits["fluence"]),
                differential=tuple(replace(self, spectrum=s)._decade(event) for s in decades),
                ts=float(observation.ts),
                p_value=observation.p_value() if run is None else run.p_value(),
                blind_fraction=exposure.blind,
                record=record_of(observation),
                observation=observation,
            )

    def stacked(
        self, observations: list[Observation], limits: Sequence[EventLimits]
    ) -> tuple[Limit, PValue]:
        """The stack. A built-in search injects more neutrinos for as long as the stack needs."""
        try:
            limit, p_value = stack_limit(observations, self.construction)
        except MissingMultiplicity as error:
            short = [each for each in observations if each.search is error.distributions]
            most = error.distributions.most
            search = short[0].event.search if short else None
            if search is None or search.most or most >= MAX_MULTIPLICITY:
                raise
            exposure = short[0].exposure
            longer = next(self._observations(exposure, self._run(exposure), 2 * most))
            return self.stacked([longer if x is short[0] else x for x in observations], limits)
        # With one event in view, its own p-value is the stack's, and may be known better.
        in_view = [each for each in limits if each.blind_fraction < 1]
        return limit, in_view[0].p_value if len(in_view) == 1 else p_value

    def _exposure(self, event: Event) -> Exposure:
        tail_size = self.construction.tail_size
        return Exposure(event, self.spectrum, redshift=self.redshift, tail_size=tail_size)

    def _run(self, exposure: Exposure) -> SearchRun | None:
        event = exposure.event
        if event.search is None or exposure.blind == 1:
            return None
        candidates = event.neutrinos or Neutrinos()
        view = exposure.views[0]
        return SearchRun(event.search, event.localisation, view, self.spectrum, candidates)

    def _observations(
        self, exposure: Exposure, run: SearchRun | None, minimum: int = 2
    ) -> Iterator[Observation]:
        """What the search found. The built-in one gives it again with more multiplicities."""
        event = exposure.event
        if run is not None:
            if self.construction.by_ratio:  # which rejects a high TS as well
                minimum = max(minimum, MIN_FOR_RATIO)
            for distributions in run.distributions(self.construction.tail_size, minimum):
                yield Observation(exposure, run.ts, distributions)
        elif event.ts is not None and event.distributions is not None:
            yield Observation(exposure, event.ts, event.distributions)
        else:
            counts = event.counts or NOTHING_SEEN
            yield Observation(exposure, counts.seen, counts)

    def _limits(
        self, exposure: Exposure, run: SearchRun | None, quantities: Sequence[Quantity]
    ) -> tuple[Observation, dict[Quantity, Limit]]:
        """The first observation with enough multiplicities, and its limits with those in view."""
        for observation in self._observations(exposure, run):
            limits: dict[Quantity, Limit] = {}
            try:
                for quantity in quantities:
                    limits[quantity] = event_limit(observation, quantity, self.construction)
                for quantity, in_view in IN_VIEW.items():
                    if quantity in quantities:
                        limits[in_view] = self._in_view(observation, quantity, limits[quantity])
            except MissingMultiplicity as error:
                refusal = str(error)
            else:
                return observation, limits
        if not limits.keys() >= set(quantities):
            raise FitkitError(refusal)
        # A limit in view is an extra, whose refusal must not take the others with it.
        refused = dict.fromkeys(IN_VIEW.values(), no_limit(_as_reason(refusal)))
        return observation, refused | limits

    def _in_view(self, observation: Observation, quantity: Quantity, overall: Limit) -> Limit:
        """The limit given that a detector sees the source."""
        blind = observation.exposure.blind
        if 0 < 1 - blind < MIN_IN_VIEW:
            return no_limit(f"under {MIN_IN_VIEW:.1%} of the localisation is in view")
        limit = overall
        if NEGLIGIBLE_BLIND * self.construction.tail_size < blind < 1:
            limit = event_limit(observation, IN_VIEW[quantity], self.construction)
        # A flat prior would weigh most the slivers of sky that were in view for a moment.
        return replace(limit, bayesian=None, bayesian_reason=None)

    def _point_source_range(
        self, observation: Observation, fluence: Limit
    ) -> tuple[float | None, float | None]:
        try:
            return point_source_range(observation, fluence, self.construction)
        except MissingMultiplicity:
            return None, None

    def _decade(self, event: Event) -> DecadeLimit:
        """The fluence limit for this analysis's spectrum, which is one decade."""
        exposure = self._exposure(event)
        if event.distributions is not None:
            fluence = in_view = no_limit("the TS distributions are those of the whole spectrum")
        else:
            try:
                _, limits = self._limits(exposure, self._run(exposure), ["fluence"])
                fluence = limits["fluence"]
                in_view = limits["fluence_in_view"]
            except FitkitError as error:
                fluence = in_view = no_limit(_as_reason(error))
        energies = (self.spectrum.e_min_gev, self.spectrum.e_max_gev)
        return DecadeLimit(*energies, fluence, in_view, exposure.blind)


def _require_stack(events: Sequence[Event], construction: Construction) -> None:
    """Refuse now what would otherwise be refused after each event's own limits."""
    construction.toys_for(len(events))
    for event in events:
        if reason := event.localisation.why_no_distance:
            raise FitkitError(
                f"{event.name} cannot be stacked: {reason}. Leave it out, give a map with "
                "distances, or ask for each event alone with --no-stack (stack=False in Python)."
            )


def _told_apart(limits: list[EventLimits]) -> list[EventLimits]:
    """Events that share a name get their number too."""
    uses = Counter(each.name for each in limits)
    return [
        replace(each, name=f"{each.name} ({number})") if uses[each.name] > 1 else each
        for number, each in enumerate(limits, start=1)
    ]


def _as_reason(error: object) -> str:
    text = str(error).removesuffix(".")
    return text[:1].lower() + text[1:]


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except FitkitError as error:
        raise FitkitError(f"{name}: {error}") from None
