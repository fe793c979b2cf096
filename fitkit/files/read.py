"""One way in for every source of numbers."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from fitkit.arrays import Floats, finite_array
from fitkit.errors import FitkitError, FitkitWarning, unknown_name
from fitkit.files import hepdata, root, trees
from fitkit.files.binned import Binned, FlowRule
from fitkit.files.binning import check_order_is_known
from fitkit.files.histograms import from_histogram, is_histogram
from fitkit.files.paths import choose, first_few, format_suffix, reading, split_source
from fitkit.files.pyroot import as_uproot, is_pyroot_histogram
from fitkit.files.table_bins import from_table
from fitkit.files.tables import read_table

# A path with an optional ":name", a histogram object, a `Binned`, or an array.
Source = Any

FORMATS = {".root": "root", ".npy": "numpy", ".npz": "numpy", ".yaml": "hepdata", ".yml": "hepdata"}


def read(
    source: Source,
    *,
    flow: FlowRule = "warn",
    bins: Mapping[str, Any] | None = None,
    weight: str | Sequence[str] | None = None,
    cuts: trees.Cuts | None = None,
    decimal: str | None = None,
    symmetric: bool = False,
) -> Binned:
    """Read values with their axes.

    Parameters
    ----------
    source
        "file.root:dir/object", "file.root:tree/branch", "file.npy", "file.npz:name",
        "hepdata.yaml:variable", "hepdata.yaml:variable/error", "table.csv" or "table.csv:column".
        The name may be left out if the file holds one thing. Also a boost-histogram, hist, uproot,
        PyROOT or UHI histogram, or an array.
    flow
        Filled flow bins are left out with a warning ("warn") or without ("ignore"), or are added
        to the outermost bins ("fold"). The result's `flow` lists them in any case.
    bins
        Histograms a tree, or a list of trees: for each axis, a branch and its edges or its
        boost-histogram axis. Bins include their lower edge only, as in ROOT.
    weight
        The branch that holds the weights, or several to be multiplied.
    cuts
        For each branch, the one value or the range (low, high) that entries must have. A range
        includes `low` only, and None is no bound.
    decimal
        A text table's decimal mark, where the file leaves it in doubt.
    symmetric
        Whether a text table may give only one triangle of a square matrix, which is then mirrored.

    Returns
    -------
    Binned
        The `values`, with one dimension for each of the `axes`, and any `variances` and `flow`.

    Examples
    --------
    >>> import boost_histogram as bh
    >>> histogram = bh.Histogram(bh.axis.Regular(2, 0, 4)).fill([1, 3, 3, 9])
    >>> binned = read(histogram, flow="fold")
    >>> binned.values, binned.axes[0].edges
    (array([1., 3.]), array([0., 2., 4.]))
    """
    if flow not in get_args(FlowRule):
        raise unknown_name("flow rule", flow, get_args(FlowRule))
    fold = flow == "fold"
    if bins is not None:
        binned = trees.fill(source, bins, weight=weight, cuts=cuts, fold=fold)
        place = str(source) if _is_path(source) else first_few(list(map(str, source)), 3)
    elif weight is not None or cuts is not None:
        raise FitkitError("weight and cuts apply when a tree is histogrammed. Give bins too.")
    elif isinstance(source, Binned):
        if fold and source.flow:
            raise FitkitError(f"{source.source} is already read. Give flow='fold' when reading it.")
        return source
    elif _is_path(source):
        place = os.fspath(source)
        binned = _from_file(*split_source(source), fold, decimal, symmetric)
    elif is_pyroot_histogram(source):
        place = f"the ROOT histogram {source.GetName()!r}"
        with reading(place, "a histogram"):
            binned = root.from_root(as_uproot(source), place, fold=fold)
    elif isinstance(source, root.RootObject):
        place = "the ROOT object"
        binned = root.from_root(source, place, fold=fold)
    elif is_histogram(source):
        place = "the histogram"
        binned = from_histogram(source, fold=fold)
    else:
        place = "the array"
        binned = Binned(finite_array(source, "The array"))
    if binned.flow and flow == "warn":
        warnings.warn(
            f"Flow bins of {place} are filled and left out: {', '.join(map(str, binned.flow))}. "
            "Give flow='fold' to add them to the outermost bins, or flow='ignore'.",
            FitkitWarning,
            stacklevel=2,
        )
    return replace(binned, source=place)


def read_array(source: Source, **options: Any) -> Floats:
    """Read a source as a NumPy array of floats.

    Parameters
    ----------
    source
        "file.root:dir/object", "file.npy", "table.csv:column", a histogram in memory, or anything
        else that `fitkit.files.read.read` takes.
    **options
        `flow`, `bins`, `weight`, `cuts`, `decimal` and `symmetric`, as for that function.

    Returns
    -------
    array
        A histogram's contents without flow bins, indexed [x, y, ...]; a matrix or a table, indexed
        [row, column]; or a graph's y values.

    Examples
    --------
    >>> import boost_histogram as bh
    >>> histogram = bh.Histogram(bh.axis.Regular(3, 0, 3), bh.axis.Regular(2, 0, 2))
    >>> read_array(histogram.fill([0.5, 2.5], [1.5, 1.5]))
    array([[0., 1.],
           [0., 0.],
           [0., 1.]])
    """
    binned = read(source, **options)
    check_order_is_known(binned.axes, binned.source)
    return np.array(binned.values)


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _from_file(
    path: Path, name: str | None, fold: bool, decimal: str | None, symmetric: bool
) -> Binned:
    kind = FORMATS.get(format_suffix(path))
    if kind == "root":
        with root.open_root(path) as top:
            key, class_name, branch = root.find(top, path, name)
            if branch:
                return Binned(trees.read_branch(root.load(top, key), branch, f"{path}:{key}"))
            root.check_class(class_name, f"{path}:{key}")
            return root.from_root(root.load(top, key), f"{path}:{key}", fold=fold)
    if kind == "numpy":
        with open_numpy(path) as arrays:
            key = choose("array", name, list(arrays), path)
            return from_numpy(arrays[key], f"{path}:{key}")
    if kind == "hepdata":
        return hepdata.from_hepdata(path, name)
    return from_table(read_table(path, decimal=decimal), name, symmetric)


@contextmanager
def open_numpy(path: Path) -> Iterator[Mapping[str, Any]]:
    """The arrays of an .npz file, or the array or the named fields of an .npy file."""
    with reading(path, "a NumPy file of numbers"), path.open("rb") as file:
        content = np.load(file, allow_pickle=False)
        if not isinstance(content, np.ndarray):
            yield content
        elif content.dtype.names:
            yield {name: content[name] for name in content.dtype.names}
        else:
            yield {"array": content}


def from_numpy(array: Any, place: str) -> Binned:
    """An array from a NumPy file."""
    if array.dtype.kind not in "biuf":
        raise FitkitError(f"{place} holds values of type {array.dtype}. Save real numbers.")
    return Binned(array)
