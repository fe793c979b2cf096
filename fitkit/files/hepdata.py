"""HEPData's YAML tables, as vectors, matrices and grids."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import isfinite, nan, prod
from pathlib import Path
from typing import Any

import numpy as np

from fitkit.arrays import Floats
from fitkit.errors import FitkitError
from fitkit.files.binned import BinAxis, Binned
from fitkit.files.paths import choose, reading
from fitkit.files.rows import Key, along_rows, axis_of, key_text, rising_order

MISSING = ("-", "", "–", "—", "−")  # HEPData's two marks, and the first as it is typeset

# What follows an error's label in a source, and how to get that from a value and its two shifts.
ERROR_PARTS: dict[str, Callable[[Floats, Floats, Floats], Floats]] = {
    "": lambda value, plus, minus: (plus - minus) / 2,
    "/plus": lambda value, plus, minus: plus,
    "/minus": lambda value, plus, minus: minus,
    "/up": lambda value, plus, minus: value + plus,
    "/down": lambda value, plus, minus: value + minus,
}


def load(path: Path) -> tuple[dict[str, Any], list[Any]]:
    """A table's dependent variables by name, and its independent ones."""
    from fitkit.files.yaml_documents import read_documents  # PyYAML is slow to import

    with reading(path, "a HEPData table"):
        documents = read_documents(path)
        tables = [d for d in documents if isinstance(d, dict) and "dependent_variables" in d]
        if len(tables) != 1:
            raise FitkitError(
                f"{path} has {len(tables)} tables with 'dependent_variables'. Give the YAML file "
                "of one HEPData table, not submission.yaml."
            )
        variables = tables[0]["dependent_variables"]
        names = [str(variable["header"]["name"]) for variable in variables]
        # Variables that differ only in their qualifiers are told apart by position.
        names = [f"{n} ({i})" if names.count(n) > 1 else n for i, n in enumerate(names)]
        independent = tables[0].get("independent_variables") or []
        return dict(zip(names, variables, strict=True)), independent


def from_hepdata(path: Path, name: str | None) -> Binned:
    """The dependent variable with this name or position, or one of its errors after a slash."""
    variables, independent = load(path)
    return _named(variables, independent, path, name)


def curve(path: Path, name: str | None) -> tuple[Binned, Binned]:
    """The independent variable and a dependent one, with their rows in the table's own order."""
    variables, independent = load(path)
    with reading(path, "a HEPData table"):
        has_points = all("value" in row for axis in independent for row in axis["values"])
    if len(independent) != 1 or not has_points:
        raise FitkitError(
            f"{path} is no curve. Give a table with one independent variable, and a value of it "
            "in each row."
        )
    x = arrange(independent[0], [], f"The independent variable of {path}")
    y = _named(variables, [], path, name)
    if x.shape != y.shape:
        raise FitkitError(
            f"{path} has {x.values.size} values of {x.title!r}, but {y.values.size} of "
            f"{y.title!r}. Give every variable one value a row."
        )
    return x, y


def _named(
    variables: dict[str, Any], independent: list[Any], path: Path, name: str | None
) -> Binned:
    spellings = {str(position): known for position, known in enumerate(variables)}
    spellings |= {known: known for known in variables}
    # Names and labels may have slashes of their own.
    starts = [start for start in spellings if f"{name}/".startswith(f"{start}/")]
    if name and starts:
        start = max(starts, key=len)
    else:
        start = choose("variable", name, list(variables), path)
    variable = variables[spellings[start]]
    place = f"{path}:{spellings[start]}"
    if name in (None, start):
        return arrange(variable, independent, place)
    with reading(place, "a HEPData table"):
        labels = list(errors_by_label(variable))
    errors = {label + part: (label, part) for part in reversed(ERROR_PARTS) for label in labels}
    wanted = str(name).removeprefix(f"{start}/")
    if wanted not in errors:
        choose("error", wanted, labels, place)
    return arrange(variable, independent, f"{place}/{wanted}", errors[wanted])


def errors_by_label(variable: Any) -> dict[str, dict[int, Any]]:
    """For each label, the error in each row that has it. Repeats in a row are numbered."""
    errors: dict[str, dict[int, Any]] = defaultdict(dict)
    for index, row in enumerate(variable["values"]):
        if not row.get("errors"):
            continue
        seen: Counter[str] = Counter()
        for error in row["errors"]:
            label = str(error.get("label") or "error")
            seen[label] += 1
            errors[label if seen[label] == 1 else f"{label} ({seen[label]})"][index] = error
    return errors


def arrange(
    variable: Any, independent: list[Any], place: str, error: tuple[str, str] | None = None
) -> Binned:
    """One dependent variable: on a grid if its rows fill one, and otherwise as a list.

    With an `error`, which is a label and one of `ERROR_PARTS`, that takes the values' place.
    """
    binned = _on_axes(variable, independent, place, error)
    return replace(binned, has_gaps=bool(np.isnan(binned.values).any()))


def _on_axes(
    variable: Any, independent: list[Any], place: str, error: tuple[str, str] | None
) -> Binned:
    with reading(place, "a HEPData table"):
        values = np.array([_value(row, i, place) for i, row in enumerate(variable["values"])])
        if error is not None:
            label, part = error
            plus, minus = _shifts(values, errors_by_label(variable)[label], place)
            values = ERROR_PARTS[part](values, plus, minus)
        columns = [[_key(row) for row in axis["values"]] for axis in independent]
        labels = [_label(axis) for axis in independent]
        title = _label(variable)
    for label, column in zip(labels, columns, strict=True):
        if len(column) != len(values):
            raise FitkitError(
                f"{place} has {len(values)} values, but {label!r} has {len(column)}. "
                "Give every variable one value a row."
            )
    if len(columns) == 1:
        return along_rows(values, columns[0], labels[0], title)
    if not columns:
        return Binned(values, title=title)
    keys = [_in_order(column) for column in columns]
    square = len(keys) == 2 and set(keys[0]) == set(keys[1])
    mixed = square and keys[0] != keys[1]
    if square:
        keys[1] = keys[0]
    grid = _grid(values, columns, keys)
    if grid is not None:
        axes = tuple(map(axis_of, keys, labels))
        if mixed:
            axes = tuple(replace(axis, row_order="mixed") for axis in axes)
        return Binned(grid, axes, title=title)
    names = tuple("; ".join(map(key_text, row)) for row in zip(*columns, strict=True))
    return Binned(values, (BinAxis(len(names), names=names, label="; ".join(labels)),), title=title)


def _grid(values: Floats, columns: list[list[Key]], keys: list[list[Key]]) -> Floats | None:
    shape = [len(axis_keys) for axis_keys in keys]
    if prod(shape) > 2 * len(values) or len(set(zip(*columns, strict=True))) < len(values):
        return None
    cells = []
    for axis_keys, column in zip(keys, columns, strict=True):
        positions = {key: index for index, key in enumerate(axis_keys)}
        cells.append([positions[key] for key in column])
    rows = np.full(shape, -1)
    rows[tuple(cells)] = np.arange(len(values))
    if keys[0] is keys[1] and len(values) == shape[0] * (shape[0] + 1) // 2:
        rows = np.where(rows < 0, rows.T, rows)  # one triangle of a symmetric matrix
    return None if (rows < 0).any() else values[rows]


def _value(row: Any, index: int, place: str) -> float:
    if row["value"] in MISSING:
        return nan
    value = _finite(str(row["value"]))
    if value is None:
        raise FitkitError(
            f"{place}: value {index} is {row['value']!r:.80}. Replace it with a finite number, or "
            "with '-' if the bin has no measurement."
        )
    return value


def _shifts(values: Floats, errors: dict[int, Any], place: str) -> tuple[Floats, Floats]:
    """How the up and down variations move each value: 0 in a row without this error."""

    def shift(given: Any, index: int) -> float:
        if given in MISSING:  # a one-sided error
            return 0.0
        text = str(given).strip()
        number = _finite(text.removesuffix("%"))
        if number is None:
            raise FitkitError(
                f"{place}: the error of value {index} is {given!r:.80}. Replace it with a finite "
                "number or a percentage."
            )
        return number * values[index] / 100 if text.endswith("%") else number

    plus = np.zeros_like(values)
    minus = np.zeros_like(values)
    for index, error in errors.items():
        if "symerror" in error:
            plus[index] = shift(error["symerror"], index)
            minus[index] = -plus[index]
        else:
            plus[index] = shift(error["asymerror"]["plus"], index)
            minus[index] = shift(error["asymerror"]["minus"], index)
    return plus, minus


def _finite(text: str) -> float | None:
    with suppress(ValueError):
        if isfinite(number := float(text)):
            return number
    return None


def _key(row: Any) -> Key:
    if "low" in row and "high" in row:
        return tuple(sorted([float(row["low"]), float(row["high"])]))
    try:
        return (float(str(row["value"])),)  # YAML takes 1e-3 for text
    except ValueError:
        return str(row["value"])


def _label(variable: Any) -> str:
    header = variable["header"]
    return f"{header['name']} [{header['units']}]" if header.get("units") else str(header["name"])


def _in_order(column: list[Key]) -> list[Key]:
    """The distinct keys: numbers rising, and categories as they come."""
    keys = list(dict.fromkeys(column))
    if not any(isinstance(key, str) for key in keys):
        return sorted(keys)
    order = rising_order(keys)
    return keys if order is None else [keys[position] for position in order]
