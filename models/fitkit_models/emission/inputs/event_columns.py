"""The columns of a table of events: which are read, which are refused and which are passed over."""

import re
import warnings
from difflib import get_close_matches

from fitkit.errors import FitkitError, FitkitWarning
from fitkit.files.tables import TextTable, bare_name

# The names that each column may have.
COLUMNS = {
    "map": ("map", "skymap", "localisation"),
    "host_ra": ("host_ra",),
    "host_dec": ("host_dec",),
    "host_distance": ("host_distance",),
    "host_redshift": ("host_redshift", "host_z"),
    "name": ("name", "event"),
    "time": ("time", "utc", "mjd", "gps"),
    "window_start": ("window_start",),
    "window_stop": ("window_stop", "window_end"),
    "profile": ("profile",),
    "aeff": ("aeff", "detectors", "detector"),
    "site": ("site",),
    "uptime": ("uptime",),
    "seen": ("seen", "n_seen", "observed", "n_obs"),
    "expected_background": ("expected_background",),
    "background_error": ("background_error",),
    "ts": ("ts",),
    "ts_samples": ("ts_samples",),
    "neutrinos": ("neutrinos",),
    "background": ("background",),
    "response": ("response",),
}

# Patterns in the words of a name that suggest an input, and what to do. The first match counts.
_BACKGROUND = r"(background|\bn?(bkg|bkgd|bg|bgd|bck)\b)"
_ERROR = r"(\b(err|unc|sys|syst|sigma)\b|error|uncertaint|systematic)"
_FOR_ALL = "It is the same for all events, so give it as"
INPUT_PATTERNS = {
    rf"acceptance|\b(acc|aeff)\b.*{_ERROR}": f"{_FOR_ALL} --acceptance-error",
    r"\b(index|gamma|spectrum|pivot|e ?min|e ?max)\b": (
        f"{_FOR_ALL} --index, --e-min, --e-max or --pivot"
    ),
    r"^cl$|confidence": f"{_FOR_ALL} --cl",
    rf"{_BACKGROUND}.*{_ERROR}|{_ERROR}.*{_BACKGROUND}|^{_ERROR}\w*$": (
        "Call a background's relative error 'background_error'"
    ),
    rf"{_BACKGROUND}|expect|\bn?exp\b|^b$": (
        "Call the mean number of background neutrinos 'expected_background'"
    ),
    r"\b(n?counts?|n?obs|observed|n?seen|n?events|detected|candidates)\b|^n( on| nu)?$": (
        "Call the number of neutrinos seen 'seen'"
    ),
    r"\bts\b|statistic": "Call the observed TS 'ts', and the file of its trials 'ts_samples'",
    r"window|duration|\bt?(start|stop)\b": "Give window_start and window_stop",
    r"\baeff\b|effective area": "Call the file of the effective area 'aeff'",
    r"livetime|\b(live|up) time\b": "Call the file of the detector's runs 'uptime'",
}
REMARK = "note"  # a column whose name starts so is never taken for an input


def columns_to_read(table: TextTable) -> list[str]:
    """The keys of `COLUMNS` that a table has.

    An input that was passed over would change a limit, so a column that looks like one is refused,
    and a warning names all the others.
    """
    if not table.has("host_ra"):
        table.index(*COLUMNS["map"])  # says which columns there are, if this is not among them
    found = {key: table.index(*names) for key, names in COLUMNS.items() if table.has(*names)}
    missing = set(COLUMNS) - set(found)
    unread = [name for position, name in enumerate(table.names) if position not in found.values()]
    refusals = [
        f"The column {name!r} looks like an input, and is not read. {advice}."
        for name in unread
        if (advice := _advice(name, missing))
    ]
    if refusals:
        raise FitkitError(
            f"{table.path}: {' '.join(refusals)} To keep a column as a remark, start its name "
            f"with '{REMARK}'."
        )
    if unread:
        listed = ", ".join(repr(name) if name else "one with no name" for name in unread)
        message = f"{table.path}: these columns are not used: {listed}."
        warnings.warn(message, FitkitWarning, stacklevel=3)
    return list(found)


def _advice(name: str, missing: set[str]) -> str | None:
    """What to do about a column that is not read, or None if it does not look like an input."""
    if bare_name(name).startswith(REMARK):
        return None
    words = " ".join(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    for pattern, advice in INPUT_PATTERNS.items():
        if re.search(pattern, words):
            return advice
    meant = get_close_matches(name.lower(), missing, n=1, cutoff=0.8)
    return f"Call it {meant[0]!r}" if meant else None
