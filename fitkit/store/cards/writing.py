"""A card and its inputs from a cost, as a start for a user's own."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike
from fitkit.files.writing import atomic_write, require_suffix, require_writable
from fitkit.likelihood.costs.function import CostFunction
from fitkit.store.cards.card import nuisances_among
from fitkit.store.cards.schema import ScanSpec
from fitkit.store.cards.spec import checked, listed
from fitkit.store.container import EXCHANGE_FORMAT, require_header
from fitkit.store.exchange import save_exchange

# The keys of an experiment whose values name objects in the exchange file.
OBJECT_KEYS = (
    "data",
    "data_weights",
    "expected",
    "covariance",
    "fractional_covariance",
    "total_covariance",
    "sources",
    "fractional_sources",
    "mc_errors",
    "sample_covariance",
    # In its samples, their variations, and its correlations:
    "counts",
    "scale_grid",
    "down",
    "up",
    "ratios",
    "error",
    "per_bin",
    "matrix",
)
MIN_SPAN_NODES = 4  # fewer are shorter as a list


def write_card(
    cost: CostFunction,
    path: PathLike,
    *,
    over: Mapping[str, ArrayLike] | None = None,
    fixed: Mapping[str, float] | None = None,
    overwrite: bool = False,
    **scan: Any,
) -> Path:
    """Write an analysis card for a cost, and beside it an exchange file with its inputs.

    Parameters
    ----------
    cost
        The likelihood. A model that is a function is put on a grid, as by `save_exchange`.
    path
        The card, NAME.toml. The inputs go to NAME-inputs.root.
    over
        The nodes of each scanned parameter or nuisance. By default, every parameter that is not
        fixed is scanned on the cost's nodes.
    fixed
        The parameters and nuisances that keep one value in fits and scans.
    overwrite
        Whether existing files may be replaced.
    **scan
        Further keys under [scan], such as `n_toys` and `seed`.

    Returns
    -------
    Path
        The card's file.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter, read_card, write_card
    >>> signal = Parameter("signal", [0, 10, 20], limits=(0, 20))
    >>> cost = CostFunction(Model.from_grid([signal], [[3], [13], [23]]), [7])
    >>> card = read_card(write_card(cost, "counting.toml", n_toys=500, overwrite=True))
    >>> card.settings.n_toys
    500
    """
    import tomlkit

    require_suffix(path, ".toml", "The card")
    card = require_writable(path, overwrite=overwrite)
    checked(ScanSpec, scan, "The scan's settings")
    if not isinstance(cost, CostFunction):
        raise FitkitError(f"The cost is a {type(cost).__name__}. Give a CostFunction, then a path.")
    fixed = fixed or {}
    if over is None:
        over = {p.name: p.nodes for p in cost.parameters if p.name not in fixed}
    nuisances_among([*over, *fixed], cost)  # refuses an unknown name before a file is written
    periods = {parameter.name: parameter.period for parameter in cost.parameters}
    spans = {name: _shortest_form(nodes, periods.get(name)) for name, nodes in over.items()}

    inputs = card.with_name(f"{card.stem}-inputs.root")
    save_exchange(cost, inputs, overwrite=overwrite)
    content = _analysis_tables(require_header(inputs, EXCHANGE_FORMAT), inputs.name)
    if fixed:
        content["fixed"] = fixed
    content["scan"] = scan | {"over": spans}
    comment = f"# Run it with: fitkit scan {json.dumps(card.name, ensure_ascii=False)}"
    with atomic_write(card, overwrite=overwrite) as temporary:
        temporary.write_text(f"{comment}\n\n{tomlkit.dumps(_for_toml(content))}", encoding="utf-8")
    return card


def _analysis_tables(header: dict[str, Any], inputs: str) -> dict[str, Any]:
    """The description in the exchange file called `inputs`, as a card beside it says the same."""
    common: dict[str, Any] = {}  # each parameter as the first experiment that has it declares it
    experiments = {}
    for label, stored in header["experiments"].items():
        declared = {
            name: _parameter_table(name, options) for name, options in stored["parameters"].items()
        }
        for name, options in declared.items():
            common.setdefault(name, options)

        experiment = _experiment_table(stored, inputs)
        if all(options == common[name] for name, options in declared.items()):
            experiment["parameters"] = list(declared)
        else:
            # The limits of an earlier experiment must not pass to one that has none.
            unlimited = {"limits": [None, None]}
            experiment["parameters"] = {
                name: unlimited | options for name, options in declared.items()
            }
        experiments[label] = experiment
    return {"parameters": common} | header | {"experiments": experiments}


def _parameter_table(name: str, options: dict[str, Any]) -> dict[str, Any]:
    table = {key: value for key, value in options.items() if key != "label" or value != name}
    if "nodes" in table:
        table["nodes"] = _for_toml(_shortest_form(table["nodes"], table.get("period")))
    return table


def _experiment_table(stored: dict[str, Any], file: str) -> dict[str, Any]:
    """An experiment's keys, with the objects that they name as sources in a file."""
    table = _with_sources(stored, file)
    if "correlations" in table:
        table["correlations"] = [_with_sources(each, file) for each in table["correlations"]]
    for sample in table.get("samples", {}).values():
        sample |= _with_sources(sample, file)
        for kinds in sample.get("variations", {}).values():
            for kind, variations in kinds.items():
                tables = [_with_sources(variation, file) for variation in listed(variations)]
                kinds[kind] = tables[0] if len(tables) == 1 else tables
    return table


def _with_sources(table: dict[str, Any], file: str) -> dict[str, Any]:
    return {
        key: _in_file(item, file) if key in OBJECT_KEYS else item for key, item in table.items()
    }


def _in_file(objects: Any, file: str) -> Any:
    """The name of an object, or a table of such names, as sources in a file. Numbers stay."""
    if not isinstance(objects, str | dict):
        return objects
    if isinstance(objects, str):
        return f"{file}:{objects}"
    if isinstance(objects.get("axes"), list):
        return objects | {"source": _in_file(objects["source"], file)}
    sources = {name: _in_file(member, file) for name, member in objects.items()}
    if not any(isinstance(source, dict) for source in sources.values()):
        return sources
    # TOML lists plain values before tables, which would reorder the channels. So all are tables.
    return {
        name: {"source": source} if isinstance(source, str) else source
        for name, source in sources.items()
    }


def _shortest_form(nodes: ArrayLike, period: float | None) -> Any:
    """Nodes as a start, a stop and a count if that gives them exactly, and otherwise as a list."""
    values = np.atleast_1d(np.asarray(nodes, dtype=float))
    count = len(values)
    if count < MIN_SPAN_NODES:
        return values
    start = values[0]
    span = {"start": start, "stop": values[-1], "count": count}
    if np.array_equal(values, np.linspace(start, values[-1], count)):
        return span
    if start > 0 and np.array_equal(values, np.geomspace(start, values[-1], count)):
        return span | {"spacing": "log"}
    if period is not None:
        stop = start + period
        if np.array_equal(values, np.linspace(start, stop, count, endpoint=False)):
            return span | {"stop": stop, "endpoint": False}
    return values


def _for_toml(value: Any) -> Any:
    """A value in the types that TOML has, which include neither NumPy's nor None."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_for_toml(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    table = {}
    for key, item in value.items():
        if key == "limits" and isinstance(item, list) and None in item:
            low, high = item
            table[key] = [-np.inf if low is None else low, np.inf if high is None else high]
        elif item is not None:
            table[key] = _for_toml(item)
    return table
