"""A scan, a sensitivity or a CLs curve as a HEPData submission."""

import json
import tarfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from math import isfinite
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import yaml

from fitkit.errors import FitkitError, FitkitWarning
from fitkit.files.paths import PathLike
from fitkit.files.writing import atomic_write, require_suffix
from fitkit.model.parameter import Parameter, mesh
from fitkit.scan.distribution import listed_levels
from fitkit.scan.regions.region import Interval
from fitkit.scan.result import ScanResult
from fitkit.store.views import (
    Outline,
    critical_on_path,
    levels,
    outline,
    scan_outline,
    spanned,
    surfaces,
)

if TYPE_CHECKING:
    from fitkit.studies import Bands

DIGITS = 8
MAX_VALUES = 80_000  # in a table, at under 120 bytes each: HEPData refuses a file of over 10 MB


class SubmittedVariable(NamedTuple):
    """A column's name, and each of its rows as lines of YAML."""

    name: str
    rows: list[str]


class SubmittedTable(NamedTuple):
    """One table of a submission, with the values of each independent variable by its label."""

    name: str
    description: str
    coordinates: Mapping[str, Any]
    dependent: list[SubmittedVariable]


def export_hepdata(
    result: "ScanResult | Bands",
    path: PathLike,
    *,
    cl: float | Iterable[float] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write surfaces and their contours or intervals as an archive to upload to HEPData.

    Parameters
    ----------
    result
        A scan, or what `sensitivity` or `cls` gave.
    path
        It must end in .tar.gz.
    cl
        The confidence levels; by default those that the scan was refined at, or that a study
        prints.
    overwrite
        Whether an existing file may be replaced.

    Returns
    -------
    Path
        The archive.

    Examples
    --------
    >>> import tarfile
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
    >>> signal = Parameter("signal", range(0, 41, 10), limits=(0, 40))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 5), [20])
    >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(200, refine=[0.9])
    >>> with tarfile.open(export_hepdata(result, "scan.tar.gz", overwrite=True)) as archive:
    ...     archive.getnames()
    ['best_fit.yaml', 'intervals_90_cl.yaml', 'submission.yaml', 'surfaces.yaml']
    """
    require_suffix(path, ".tar.gz", "The submission")
    if isinstance(result, ScanResult):
        tables = _scan_tables(result, [scan_outline(result, level) for level in levels(result, cl)])
    else:
        from fitkit.studies import Bands

        if not isinstance(result, Bands):
            raise FitkitError(
                f"The result is a {type(result).__name__}. Give a scan, or what `sensitivity` or "
                "`cls` gave. `fitkit study --json` keeps the other studies."
            )
        tables = _band_tables(result, listed_levels(result.usual_level if cl is None else cl))
    return write_submission(tables, path, overwrite=overwrite)


def write_submission(tables: Iterable[SubmittedTable], path: PathLike, *, overwrite: bool) -> Path:
    """Write any tables as an archive to upload to HEPData."""
    with atomic_write(path, overwrite=overwrite) as temporary, TemporaryDirectory() as folder:
        for table in tables:
            _write(Path(folder), table)
        with tarfile.open(temporary, "w:gz", compresslevel=6) as archive:
            for file in sorted(Path(folder).iterdir()):
                archive.add(file, file.name)
    return Path(path)


def _scan_tables(result: ScanResult, regions: list[Outline]) -> Iterator[SubmittedTable]:
    for region in regions:
        if region.problem is not None:
            raise FitkitError(region.problem)
    # Where too few toys are as extreme as the data, all that is known is a bound.
    p_values = [
        f"< {toys.p_value.bound:.2g}" if toys.p_value.bound else float(toys.p_value.value)
        for toys in result.distributions.flat
    ]
    p_errors = np.where(np.isnan(result.p_bounds), result.p_errors, 0)
    columns = [
        variable("Observed statistic", result.observed),
        variable("p-value", p_values, errors=p_errors),
    ]
    for region in regions:
        found, problem = surfaces(result, region)
        if problem is not None:
            warnings.warn(problem, FitkitWarning, stacklevel=3)
        for name, values in found.items():
            if name.startswith("critical") and not name.endswith("error"):
                title = f"{name.replace('_', ' ').capitalize()} value, {region.percent} CL"
                columns.append(variable(title, values, errors=found[f"{name}_error"]))
    settings = json.dumps(dict(result.settings), default=str)
    text = f"The test statistic, p-value and critical values from toys. Settings: {settings}"
    yield SubmittedTable("Surfaces", text, _nodes(result.parameters), columns)
    if result.best_fit is not None:
        labels = {parameter.name: parameter.label for parameter in result.parameters}
        rows = {"Parameter": [labels.get(name, name) for name in result.best_fit]}
        fitted = variable("Best fit", [float(value) for value in result.best_fit.values()])
        yield SubmittedTable("Best fit", "The global minimum for the data.", rows, [fitted])
    for region in regions:
        yield from _region_tables(region, spanned(result.parameters), scan=result)


def _band_tables(bands: "Bands", chosen: list[float]) -> Iterator[SubmittedTable]:
    by_toys = bands.settings["method"] == "toys"
    named = {_plain_name(name): surface for name, surface in bands.surfaces.items()}
    columns = []
    for name, surface in named.items():
        errors = surface.errors if by_toys else None
        columns.append(variable(f"{bands.quantity}, {name}", surface.values, errors=errors))
    text = f"{bands.title}. Settings: {json.dumps(dict(bands.settings), default=str)}"
    yield SubmittedTable("Surfaces", text, _nodes(bands.parameters), columns)
    for level in chosen:
        for name, surface in named.items():
            region = outline(surface, level)
            yield from _region_tables(region, spanned(surface.parameters), f" {name}")


def _plain_name(name: str) -> str:
    """A surface's name, fit to be part of a file's."""
    return name.replace("+", "plus ").replace("-", "minus ").replace("σ", " sigma")


def _nodes(parameters: Sequence[Parameter]) -> dict[str, Any]:
    nodes = mesh([parameter.nodes for parameter in parameters]).reshape(-1, len(parameters))
    return {parameter.label: column for parameter, column in zip(parameters, nodes.T, strict=True)}


def _region_tables(
    region: Outline, axes: Sequence[Parameter], suffix: str = "", scan: ScanResult | None = None
) -> Iterator[SubmittedTable]:
    level = f"{region.percent.removesuffix('%')} CL{suffix}"
    for number, (place, path) in enumerate(region.contours, start=1):
        text = f"A part of the boundary of the region, as a path. {region.title(place)}."
        x = {axes[0].label: path[:, 0]}
        columns = [variable(axes[1].label, path[:, 1])]
        if scan is not None and (critical := critical_on_path(scan, region.cl, place, path)):
            values, errors = critical
            name = "Monte Carlo and interpolation"
            columns.append(variable("Critical value", values, errors=errors, label=name))
        yield SubmittedTable(f"Contour {level} {number}", text, x, columns)
    if region.intervals:
        places, intervals = zip(*region.intervals, strict=True)
        rows = {name: [place[name] for place in places] for name in places[0]}
        rows["Interval"] = list(range(1, len(intervals) + 1))
        ends = [
            _interval_ends(f"Lower end of {axes[0].label}", intervals, 0, "<"),
            _interval_ends(f"Upper end of {axes[0].label}", intervals, 1, ">"),
        ]
        yield SubmittedTable(f"Intervals {level}", f"Accepted at {region.percent} CL.", rows, ends)


def _interval_ends(
    name: str, intervals: Sequence[Interval], side: int, beyond: str
) -> SubmittedVariable:
    # An open end is only where the scan stopped, so it is written as a bound.
    values = [
        f"{beyond} {interval[side]:.{DIGITS}g}" if interval.open[side] else float(interval[side])
        for interval in intervals
    ]
    return variable(name, values, errors=[interval.errors[side] for interval in intervals])


def variable(
    name: str, values: Any, *, errors: Any = None, label: str = "Monte Carlo"
) -> SubmittedVariable:
    """A column of numbers or text, with any errors."""
    # The rows are written here, since PyYAML takes some twenty times as long over them.
    listed = values.ravel().tolist() if isinstance(values, np.ndarray) else values
    cells = [_cell(value) for value in listed]
    sizes = [0] * len(cells) if errors is None else np.nan_to_num(errors, posinf=0).ravel().tolist()
    rows = [
        f"  - errors:\n    - label: {label}\n      symerror: {_cell(size)}\n    value: {cell}\n"
        if size  # HEPData refuses an error of zero
        else f"  - value: {cell}\n"
        for cell, size in zip(cells, sizes, strict=True)
    ]
    return SubmittedVariable(name, rows)


def _cell(value: Any) -> str:
    """A number or a text in YAML. What is not finite is missing."""
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, int):
        return str(value)
    if not isfinite(value):
        return _text("-")
    digits, e, exponent = repr(float(f"{value:.{DIGITS}g}")).partition("e")
    point = "" if "." in digits else ".0"  # YAML takes 1e-07 for text
    return f"{digits}{point}{e}{exponent}"


@lru_cache(maxsize=1024)
def _text(text: str) -> str:
    """A text on one line of YAML, quoted if it has to be."""
    style = None if text.isprintable() else '"'
    return yaml.safe_dump(text, default_style=style, width=np.inf).split("\n")[0]


def _write(folder: Path, table: SubmittedTable) -> None:
    """Write a table, in as many parts as HEPData needs, and enter them in submission.yaml."""
    independent = [variable(label, values) for label, values in table.coordinates.items()]
    rows_a_part = MAX_VALUES // (len(independent) + len(table.dependent))
    starts = range(0, len(table.dependent[0].rows), rows_a_part)
    for number, start in enumerate(starts, start=1):
        rows = slice(start, start + rows_a_part)
        name = table.name if len(starts) == 1 else f"{table.name} part {number}"
        entry = {
            "name": name,
            "description": table.description,
            "location": "Computed with fitkit",
            "data_file": f"{name.lower().replace(' ', '_')}.yaml",
            "keywords": [],
        }
        with (folder / str(entry["data_file"])).open("w", encoding="utf-8") as file:
            file.writelines(_lines("dependent_variables", table.dependent, rows))
            file.writelines(_lines("independent_variables", independent, rows))
        with (folder / "submission.yaml").open("a", encoding="utf-8") as file:
            yaml.safe_dump(entry, file, explicit_start=True)


def _lines(key: str, variables: list[SubmittedVariable], rows: slice) -> Iterator[str]:
    yield f"{key}:\n"
    for column in variables:
        yield f"- header:\n    name: {_text(column.name)}\n  values:\n"
        yield "".join(column.rows[rows])
