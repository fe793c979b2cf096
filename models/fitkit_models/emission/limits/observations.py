"""What each event's search found, and the belt and the limit that follow for any quantity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from fitkit.errors import FitkitError
from fitkit.scan.distribution import PValue
from fitkit.scan.regions.margins import Interval
from fitkit_models.emission.events import Event
from fitkit_models.emission.limits.belt import Belt
from fitkit_models.emission.limits.construction import Construction, Limit, no_limit
from fitkit_models.emission.limits.counting import CountBelt
from fitkit_models.emission.limits.exposure import CIRCLE_SHARE, Exposure, Quantity, is_energy
from fitkit_models.emission.limits.missing import count_table
from fitkit_models.emission.limits.outcomes import Outcomes
from fitkit_models.emission.limits.rates import UNIT_RATE, SummedRates
from fitkit_models.emission.search.counts import NOTHING_SEEN, Counts
from fitkit_models.emission.search.distributions import MAX_COUNTS, TSDistributions
from fitkit_models.emission.search.p_values import p_value_of

FIRST_COUNTS = 30  # in a table of counts; a belt adds any more that it needs
HIGHEST_COUNT_SHARE = 1e-6  # of the background lies above such a table


@dataclass(frozen=True, eq=False)
class Observation:
    """An event's count, or its TS with the distributions, however they came about."""

    exposure: Exposure
    ts: float
    search: Counts | TSDistributions

    @property
    def event(self) -> Event:
        return self.exposure.event

    @property
    def distributions(self) -> TSDistributions:
        """Those of the TS, or else a table of the counts."""
        return _tabulated(self.search) if isinstance(self.search, Counts) else self.search

    def p_value(self) -> PValue:
        """The chance that the background alone gives as high a count or TS."""
        if isinstance(self.search, Counts):
            return self.search.background.p_value(self.search.seen)
        return self.search.p_value(self.ts)


def build_belt(
    observations: Sequence[Observation], quantity: Quantity, construction: Construction
) -> Belt | CountBelt:
    """The belt of one event, or of a stack. Events that no detector sees add nothing to it."""
    if quantity == "count":  # the true mean count does not depend on how well c is known
        construction = replace(construction, acceptance_error=0.0)
    seen = _contributing(observations, quantity)
    if not seen:
        raise FitkitError("There is no belt: no detector sees any of the localisation.")
    first = seen[0]
    if len(seen) == 1 and isinstance(first.search, Counts) and not construction.by_ratio:
        rates = first.exposure.rates[quantity]
        return CountBelt(first.search, rates, construction, first.exposure.step)
    if len(seen) > 1 and all(each.search == NOTHING_SEEN for each in seen):
        # Only the total count matters. For an upper limit, any neutrino at all is above the data.
        highest = 3 if construction.interval == "upper" else FIRST_COUNTS
        total = SummedRates([each.exposure.rates[quantity] for each in seen])
        table = count_table(NOTHING_SEEN.background, highest)
        return Belt([Outcomes(table, total)], [0], construction)
    events = [each.exposure.outcomes(quantity, each.distributions) for each in seen]
    return Belt(events, [each.ts for each in seen], construction)


def event_limit(observation: Observation, quantity: Quantity, construction: Construction) -> Limit:
    """One event's limit on a quantity, or the reason why there is none."""
    if quantity == "count":
        exact = replace(construction, acceptance_error=0.0)
        return signal_limit(observation.ts, observation.search, exact)
    if reason := _why_no_limit([observation], quantity, construction):
        return no_limit(reason)
    limit = build_belt([observation], quantity, construction).limit()
    return _open_below(limit, [observation], quantity)


def stack_limit(
    observations: Sequence[Observation], construction: Construction
) -> tuple[Limit, PValue]:
    """The limit on an E_iso that the events share, and the p-value of its being 0."""
    seen = _contributing(observations, "e_iso")
    reason = _why_no_limit(observations, "e_iso", construction)
    if not seen:
        return no_limit(str(reason)), p_value_of(1.0)
    belt = build_belt(seen, "e_iso", construction)
    limit = no_limit(reason) if reason else _open_below(belt.limit(), seen, "e_iso")
    if isinstance(belt, Belt) and len(belt.events) > 1:
        return limit, belt.p_value()
    return limit, seen[0].p_value()


def point_source_range(
    observation: Observation, fluence: Limit, construction: Construction
) -> tuple[float | None, float | None]:
    """The best and the worst fluence limit for a source of known direction in the 90% region.

    A count says the same of every direction. A TS favours the likeliest ones, and its limit would
    not cover at the region's edge. So the built-in search counts the candidates near each direction
    instead, with no background taken off, and any other TS gives no range.
    """
    event = observation.event
    if event.localisation.is_point:
        return fluence.upper, fluence.upper
    if event.distributions is not None:
        return None, None
    limits = []
    for n_near, acceptances in observation.exposure.acceptance_ranges.items():
        counts = event.counts or Counts(n_near)
        share = 1.0 if event.counts else CIRCLE_SHARE
        signal = signal_limit(counts.seen, counts, construction).upper
        limits += [signal / (share * c) if signal and c else np.inf for c in acceptances]
    best = min(limits)
    worst = max(limits)
    return (best if best < np.inf else None), (worst if worst < np.inf else None)


@lru_cache(8)  # the events of a catalogue often share their search and what it found
def signal_limit(ts: float, search: Counts | TSDistributions, construction: Construction) -> Limit:
    """The limit on the signal's expected count, at the nominal acceptance if that has an error."""
    if not isinstance(search, Counts):
        return Belt([Outcomes(search, UNIT_RATE)], [ts], construction).limit()
    if construction.by_ratio:
        return signal_limit(ts, _tabulated(search), construction)
    return CountBelt(search, UNIT_RATE, construction, search.resolution / 20).limit()


def _tabulated(counts: Counts) -> TSDistributions:
    """A table of counts from the background's lowest to well past those seen."""
    needed = counts.seen + int(6 * np.sqrt(counts.seen))
    likely = counts.background.quantile(1 - HIGHEST_COUNT_SHARE)
    table = count_table(counts.background, max(needed, likely) + FIRST_COUNTS)
    if table.tops[-1] < max(needed, counts.background.quantile(0.999)):
        raise FitkitError(
            f"With {counts}, the counts span more than the {MAX_COUNTS} that a stack or the "
            "likelihood ratio takes. Ask for each event's upper limit or central interval, with "
            "--no-stack (stack=False in Python)."
        )
    return table


def _contributing(observations: Sequence[Observation], quantity: Quantity) -> list[Observation]:
    """The events from which a signal could be seen."""
    return [
        each
        for each in observations
        if quantity in each.exposure.rates and each.exposure.rates[quantity].values.size
    ]


def _why_no_limit(
    observations: Sequence[Observation], quantity: Quantity, construction: Construction
) -> str | None:
    exposures = [each.exposure for each in observations]
    for exposure in exposures:
        if is_energy(quantity) and (reason := exposure.event.localisation.why_no_distance):
            return reason
    rates = [each.exposure.rates[quantity] for each in _contributing(observations, quantity)]
    blind = float(np.prod([each.blind for each in rates]))
    if blind < construction.tail_size:
        return None
    if not any(view.live_share for exposure in exposures for view in exposure.views):
        return "no detector was taking data, by its uptime"
    too_much = f"{100 * construction.tail_size:.3g}% or more leaves no finite limit"
    unseen = float(np.prod([exposure.blind for exposure in exposures]))
    if rates and (unseen < construction.tail_size or quantity == "e_iso_in_view"):
        return (
            f"with a probability of {blind:.1%} the source is unseen, or has no usable distance "
            f"and none that the map's header bounds, and {too_much}"
        )
    if len(observations) > 1:
        return f"the detectors see no source with a probability of {blind:.1%}, and {too_much}"
    return (
        f"the detectors cannot see {unseen:.1%} of the localisation at these energies, and being "
        f"blind to {too_much}"
    )


def _open_below(limit: Limit, observations: Sequence[Observation], quantity: Quantity) -> Limit:
    """The limit with no lower end, if distances that are only upper bounds would set one."""
    if not limit.intervals or not any(e.exposure.rates[quantity].bounded for e in observations):
        return limit
    last = limit.intervals[-1]
    whole = Interval((0.0, last[1]), (0.0, last.errors[1]), (False, last.open[1]))
    return replace(limit, intervals=(whole,))
