"""A result's JSON content as tables and notes for a terminal."""

from collections.abc import Iterator

from fitkit.printing import Table, as_text
from fitkit_models.emission.results.entries import POINT_SOURCE, Entries, key
from fitkit_models.emission.search.counts import NOTHING_SEEN

TITLES = {
    "count": "count",
    "fluence": "fluence [GeV/cm²]",
    "e_iso": "E_iso [erg]",
    "fluence_in_view": "fluence if in view [GeV/cm²]",
    "e_iso_in_view": "E_iso if in view [erg]",
}
IN_VIEW = ("fluence_in_view", "e_iso_in_view")
SHOWN_CHECKSUM = 12  # digits
MIN_SHOWN_BLIND = 1e-3  # of a localisation must be unseen for limits in view to be shown


def report(content: Entries) -> str:
    """The limits, the p-values, any differential limits, and then notes and conventions."""
    tables = as_text([_limits(content), _p_values(content), _differential(content)])
    remarks = dict.fromkeys(_remarks(content))
    conventions = [f"{name + ':':14}{text}" for name, text in content["conventions"].items()]
    blocks = ("\n".join(as_text([line]) for line in lines) for lines in (remarks, conventions))
    return "\n\n".join(filter(None, [tables, *blocks]))


def provenance(content: Entries) -> str:
    """The events' times and distances, the inputs and the version."""
    events = [
        (event["name"], event["time_utc"] or "", _distance(event)) for event in content["events"]
    ]
    inputs = dict.fromkeys(
        (each["role"], each["source"], (each["sha256"] or "")[:SHOWN_CHECKSUM])
        for event in content["events"]
        for each in event["inputs"]
    )
    return as_text(
        [
            Table(("event", "time [UTC]", "distance [Mpc]"), events),
            Table(("input", "source", "SHA-256"), list(inputs)),
            f"Computed by fitkit {content['version']}.",
        ]
    )


def has_stack(content: Entries) -> bool:
    """Whether there are several events, and their stack was asked for."""
    return len(content["events"]) > 1 and content["combined"]["p_value"] is not None


def is_partly_seen(entries: Entries) -> bool:
    """Whether limits in view tell something that the others do not."""
    return bool(MIN_SHOWN_BLIND <= entries["blind_fraction"] < 1)


def _shown_limits(content: Entries) -> Iterator[tuple[str, str, Entries]]:
    """The name, the quantity and the entries of each row of limits."""
    for event in content["events"]:
        for quantity in TITLES:
            if quantity not in IN_VIEW or is_partly_seen(event):
                yield event["name"], quantity, event
    if has_stack(content):
        yield "combined", "e_iso", content["combined"]


def _limits(content: Entries) -> Table:
    rows = [
        (
            name,
            TITLES[quantity],
            _confidence_set(entries, quantity, content["interval"]),
            _number(entries[key(quantity, "expected_limit")]),
            "" if quantity in IN_VIEW else _number(entries[key(quantity, "bayesian_limit")]),
        )
        for name, quantity, entries in _shown_limits(content)
    ]
    return Table(("event", "quantity", "limit", "expected", "Bayesian"), rows)


def _p_values(content: Entries) -> Table:
    rows = [
        (
            event["name"],
            f"{event['ts']:.4g}" if event["seen"] is None else event["seen"],
            *_p_value(event),
            f"{1 - event['blind_fraction']:.1%}",
            _range(*event[POINT_SOURCE]),
        )
        for event in content["events"]
    ]
    if has_stack(content):
        rows.append(("combined", "", *_p_value(content["combined"]), "", ""))
    if len(rows) > 1:
        rows.append(("after trials", "", *_p_value(content["catalogue"]), "", ""))
    header = ("event", "TS", "p-value", "sigmas", "in view", "point source [GeV/cm²]")
    return Table(header, rows)


def _differential(content: Entries) -> Table:
    interval = content["interval"]
    rows = [
        (
            event["name"],
            f"{decade['e_min_gev']:.3g} to {decade['e_max_gev']:.3g}",
            _confidence_set(decade, "fluence", interval),
            f"{1 - decade['blind_fraction']:.1%}",
            _confidence_set(decade, "fluence_in_view", interval) if is_partly_seen(decade) else "",
        )
        for event in content["events"]
        for decade in event["differential"]
    ]
    return Table(("event", "energy [GeV]", TITLES["fluence"], "in view", "if in view"), rows)


def _remarks(content: Entries) -> Iterator[str]:
    for name, quantity, entries in _shown_limits(content):
        title = TITLES[quantity].partition(" [")[0]
        if reason := entries.get(f"{quantity}_reason"):
            yield f"{name}: no limit on {title}: {reason}."
        elif reason := entries.get(f"{quantity}_bayesian_reason"):
            yield f"{name}: no Bayesian limit on {title}: {reason}."
    for event in content["events"]:
        if event["search"] != str(NOTHING_SEEN):
            yield f"{event['name']}: {event['search']}."
        for note in event["notes"]:
            yield f"{event['name']}: {note}"
        for decade in event["differential"]:
            # Where a decade is unseen, its row already says so.
            reason = decade.get("fluence_in_view_reason")
            if reason and decade["blind_fraction"] < 1 - MIN_SHOWN_BLIND:
                yield f"{event['name']}: no limit in a decade: {reason}."
    catalogue = content["catalogue"]
    if catalogue["n_events"] > 1 and catalogue["p_value"] < 1:
        yield (
            f"After trials: the chance that the best of {catalogue['n_events']} events is as "
            f"significant as {catalogue['best_event']}."
        )


def _confidence_set(entries: Entries, quantity: str, interval: str) -> str:
    upper = entries[key(quantity)]
    if upper is None:
        return "none"
    error = entries[key(quantity, "limit_error")]
    error_text = f" ± {error:.2g}" if error else ""
    if interval == "upper":
        return f"< {upper:.4g}{error_text}"
    pieces = (f"[{low:.4g}, {high:.4g}]" for low, high in entries[key(quantity, "intervals")])
    return " ∪ ".join(pieces) + error_text


def _p_value(entries: Entries) -> tuple[str, str]:
    """The p-value and the significance."""
    value = entries["p_value"]
    sigmas = "∞" if entries["significance"] is None else f"{entries['significance']:.2f}"
    if entries["p_value_is_bound"]:
        return f"< {value:.2g}", f"> {sigmas}"
    error = entries["p_value_error"]
    return f"{value:.3g} ± {error:.2g}" if error else f"{value:.3g}", sigmas


def _distance(event: Entries) -> str:
    if event["distance_mpc"] is None:
        return ""
    spread = event["distance_std_mpc"]
    return f"{event['distance_mpc']:.4g}" + (f" ± {spread:.4g}" if spread else "")


def _range(best: float | None, worst: float | None) -> str:
    if best is None:
        return "none"
    return f"{best:.3g} to " + ("unseen" if worst is None else f"{worst:.3g}")


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:.4g}"
