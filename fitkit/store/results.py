"""Scans in ROOT files: every toy, so that they load back whole."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike, existing_file
from fitkit.files.root import keeping_open, open_root
from fitkit.files.writing import atomic_write, require_suffix
from fitkit.model.parameter import Parameter
from fitkit.scan.distribution import significance_level
from fitkit.scan.result import ScanResult
from fitkit.scan.search.wilks import Explored
from fitkit.store.container import RESULT_FORMAT, create, require_header
from fitkit.store.plain import field_values
from fitkit.store.points import read_points, write_points
from fitkit.store.views import levels, write_views

if TYPE_CHECKING:
    from fitkit.likelihood.costs.function import CostFunction

# The fields of a result that are stored in a form of their own. The others are plain data.
STRUCTURED = ("parameters", "distributions", "added", "explored")
HASH_DIGITS = 12  # that a message shows


def save_result(
    result: ScanResult,
    path: PathLike,
    *,
    cost: "CostFunction | None" = None,
    cl: float | Iterable[float] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a scan to a ROOT file: its toys for fitkit, and its surfaces and contours for ROOT.

    Parameters
    ----------
    result
        From `FCScanner.scan`.
    path
        It must end in .root. Check it before a long scan, with `require_writable`.
    cost
        The cost that was scanned. The file then has a hash of its inputs.
    cl
        The confidence levels of the surfaces and contours for ROOT; by default those that the
        scan was refined at. Any other can still be had from the loaded result.
    overwrite
        Whether an existing file may be replaced. If not, the error names the file that holds the
        result instead.

    Returns
    -------
    Path
        The file.

    Examples
    --------
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory, read_array
    >>> signal = Parameter("signal", range(0, 41, 10), limits=(0, 40))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 5), [20])
    >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(200, refine=[])
    >>> path = save_result(result, "scan.root", cost=cost, cl=0.9, overwrite=True)
    >>> read_array("scan.root:cl90/accepted")
    array([0., 1., 1., 0., 0.])
    """
    if not isinstance(result, ScanResult):
        raise FitkitError(
            f"The result is a {type(result).__name__}. Give a ScanResult first. Keep a sensitivity "
            "or CLs with export_hepdata(bands, path), or as JSON with bands.to_dict()."
        )
    require_suffix(path, ".root", "The result")
    chosen = levels(result, cl)
    for level in chosen:
        significance_level(level)  # refuses what is no probability
    if cost is not None:
        result = with_inputs(result, cost)
    header = field_values(result, without=STRUCTURED)
    header["explored"] = None if result.explored is None else result.explored._asdict()
    header["parameters"] = [field_values(parameter) for parameter in result.parameters]
    with atomic_write(path, overwrite=overwrite, keep=True) as temporary, create(temporary) as file:
        header |= write_points(file, [*result.distributions.flat, *result.added])
        write_views(file, result, chosen)
        file.header(RESULT_FORMAT, header)
    return Path(path)


def load_result(path: PathLike, *, cost: "CostFunction | None" = None) -> ScanResult:
    """Read a scan that `save_result` or `fitkit scan` wrote.

    Parameters
    ----------
    path
        The ROOT file.
    cost
        If it is given, a result that came from other data or another model is refused.

    Returns
    -------
    ScanResult
        The scan with all its toys, so that it gives any confidence level that they support.

    Examples
    --------
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
    >>> signal = Parameter("signal", range(0, 41, 10), limits=(0, 40))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 5), [20])
    >>> result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(200, refine=[])
    >>> path = save_result(result, "scan.root", cost=cost, overwrite=True)
    >>> load_result(path, cost=cost).total_toys
    1000
    """
    file = existing_file(path)
    with keeping_open():
        header = require_header(file, RESULT_FORMAT)
        if cost is not None:
            _require_inputs(header.get("settings", {}), cost, str(file))
        with open_root(file) as top:
            return _result(header, top, file)


def _result(header: dict[str, Any], top: Any, file: Path) -> ScanResult:
    points = read_points(top, header, file)
    parameters = tuple(Parameter(**arguments) for arguments in header["parameters"])
    shape = [len(parameter.nodes) for parameter in parameters]
    nodes = prod(shape)
    # A file of an earlier version lacks the later fields, which then keep their defaults.
    plain_fields = {field.name for field in fields(ScanResult)}.difference(STRUCTURED)
    return ScanResult(
        parameters=parameters,
        distributions=np.fromiter(points[:nodes], object).reshape(shape),
        added=tuple(points[nodes:]),
        explored=Explored(**header["explored"]) if header.get("explored") else None,
        **{name: value for name, value in header.items() if name in plain_fields},
    )


def with_inputs(result: ScanResult, cost: "CostFunction") -> ScanResult:
    """The result with the hash of the cost's inputs among its settings."""
    if "inputs" in result.settings:
        _require_inputs(result.settings, cost, "The result")
        return result
    return replace(result, settings={**result.settings, "inputs": _hash(cost)})


def _hash(cost: "CostFunction") -> str:
    # These load Numba, which reading a result without a cost does not need.
    from fitkit.likelihood.costs.function import CostFunction
    from fitkit.model.fingerprint import fingerprint

    if not isinstance(cost, CostFunction):
        raise FitkitError(
            f"cost is a {type(cost).__name__}. Give the CostFunction that was scanned."
        )
    return fingerprint(cost.experiments)


def _require_inputs(settings: Mapping[str, Any], cost: "CostFunction", place: str) -> None:
    from fitkit.model.fingerprint import same_inputs

    current = _hash(cost)
    stored = settings.get("inputs")
    if stored is None:
        raise FitkitError(
            f"{place} has no hash of its inputs, so it cannot be checked against a cost. Load it "
            "without one, or save it with cost=."
        )
    if not same_inputs(stored, current):
        raise FitkitError(
            f"{place} came from other inputs: their hash is {stored[:HASH_DIGITS]}, and this "
            f"cost's is {current[:HASH_DIGITS]}. The data, the model, the parameters or the "
            "experiments' order have changed. Restore them, or scan again."
        )
