"""A result's JSON content as tables for a paper: CSV, LaTeX or a submission to HEPData."""

import csv
import json
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike
from fitkit.files.writing import atomic_write, require_writable
from fitkit_models.emission.results import latex
from fitkit_models.emission.results.entries import POINT_SOURCE, UNITS, Entries, key
from fitkit_models.emission.results.text import has_stack

SUFFIXES = (".csv", ".tex", ".tar.gz")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")

EVENT_COLUMNS = (
    "name",
    "time_utc",
    "distance_mpc",
    "distance_std_mpc",
    "area_90_deg2",
    "blind_fraction",
    "ts",
    "seen",
    "expected_background",
    "background_error",
    "p_value",
    "p_value_error",
    "p_value_is_bound",
    "significance",
)


class PaperTable(NamedTuple):
    """Rows of plain values, of which the first `n_keys` say what a row is about."""

    name: str
    n_keys: int
    rows: list[Entries]


def table_paths(path: PathLike, *, differential: bool, overwrite: bool) -> list[Path]:
    """The files that `export_tables` will write. Any that it could not is refused now."""
    file = Path(path)
    if not file.name.lower().endswith(SUFFIXES):
        raise FitkitError(
            f"The table is to be {file}. End its name in .csv, in .tex, or in .tar.gz for HEPData."
        )
    files = [file]
    if differential and file.suffix.lower() != ".gz":
        files.append(file.with_stem(f"{file.stem}-differential"))
    return [require_writable(each, overwrite=overwrite) for each in files]


def export_tables(content: Entries, path: PathLike, *, overwrite: bool) -> list[Path]:
    """Write the catalogue's table, and that of any differential limits beside it."""
    tables = [_catalogue(content)]
    if content["events"][0]["differential"]:
        tables.append(_differential(content))
    files = table_paths(path, differential=len(tables) > 1, overwrite=overwrite)
    suffix = files[0].suffix.lower()
    if suffix == ".gz":
        _write_hepdata(content, tables, files[0], overwrite)
        return files
    writers: tuple[Callable[[Entries], str], ...] = (latex.catalogue, latex.differential)
    for file, table, as_latex in zip(files, tables, writers, strict=False):
        with atomic_write(file, overwrite=overwrite) as temporary:
            if suffix == ".csv":
                _write_csv(table, temporary)
            else:
                temporary.write_text(as_latex(content), "utf-8")
    return files


def _catalogue(content: Entries) -> PaperTable:
    rows = []
    for event in content["events"]:
        row = {column: event[column] for column in EVENT_COLUMNS}
        is_best = event["name"] == content["catalogue"]["best_event"]
        row["p_value_after_trials"] = content["catalogue"]["p_value"] if is_best else None
        for quantity in UNITS:
            row |= _ends(event, quantity, content)
        row["point_source_best_gev_cm2"], row["point_source_worst_gev_cm2"] = event[POINT_SOURCE]
        rows.append(row)
    combined = content["combined"]
    if has_stack(content):
        row = {column: combined.get(column) for column in rows[0]}
        rows.append(row | {"name": "combined"} | _ends(combined, "e_iso", content))
    return PaperTable("Events", 1, [row | {"cl": content["cl"]} for row in rows])


def _differential(content: Entries) -> PaperTable:
    rows = [
        {"name": event["name"]}
        | {column: decade[column] for column in ("e_min_gev", "e_max_gev", "blind_fraction")}
        | _ends(decade, "fluence", content)
        | _ends(decade, "fluence_in_view", content)
        | {"cl": content["cl"]}
        for event in content["events"]
        for decade in event["differential"]
    ]
    return PaperTable("Differential limits", 3, rows)


def _ends(entries: Entries, quantity: str, content: Entries) -> Entries:
    """The upper limit, its error and the expected one, after any lower end and gaps of the set."""
    names = [key(quantity, part) for part in ("limit", "limit_error", "expected_limit")]
    upper = {name: entries[name] for name in names}
    if content["interval"] == "upper":
        return upper
    intervals = entries[key(quantity, "intervals")]
    lower = {key(quantity, "lower_limit"): intervals[0][0] if intervals else None}
    if content["interval"] == "central":
        return lower | upper
    gaps = [f"{below[1]:.4g} to {above[0]:.4g}" for below, above in pairwise(intervals or ())]
    return lower | {key(quantity, "gaps"): "; ".join(gaps) or None} | upper


def _write_csv(table: PaperTable, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(table.rows[0])
        writer.writerows(map(_csv_cell, row.values()) for row in table.rows)


def _csv_cell(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and (value.startswith(FORMULA_STARTS) or value != value.lstrip()):
        return f"'{value}"
    return value


def _write_hepdata(content: Entries, tables: list[PaperTable], path: Path, overwrite: bool) -> None:
    from fitkit.store.hepdata import SubmittedTable, variable, write_submission

    def cell(value: Any) -> Any:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return "-" if value is None else value

    conventions = json.dumps(content["conventions"], ensure_ascii=False)
    submitted = []
    for table in tables:
        columns = {name: [cell(row[name]) for row in table.rows] for name in table.rows[0]}
        keys = dict(list(columns.items())[: table.n_keys])
        values = [variable(name, cells) for name, cells in columns.items() if name not in keys]
        description = f"Limits on neutrino emission. Conventions: {conventions}"
        submitted.append(SubmittedTable(table.name, description, keys, values))
    write_submission(submitted, path, overwrite=overwrite)
