"""Arrays that a file gives for each node: a histogram's first axes, a tree's entries, or rows."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from fitkit.arrays import Floats, finite_array
from fitkit.errors import FitkitError, unknown_name
from fitkit.files import root, trees
from fitkit.files.binned import BinAxis, Binned, axis_name
from fitkit.files.binning import check_binning
from fitkit.files.paths import format_suffix, split_source
from fitkit.files.read import Source, read
from fitkit.files.rows import PRINTED
from fitkit.files.tables import bare_name
from fitkit.model.fields import node_point
from fitkit.model.parameter import Parameter, describe

Centres = Literal["arithmetic", "geometric"]

EVEN_TOLERANCE = 0.01  # between the widths of bins whose edges were printed to a few digits
MAX_CELL_SHARE = 0.01  # how far from a node a printed value may be, however few its digits


class _TreeBranches(NamedTuple):
    place: str  # as in "file.root:tree"
    branches: list[str]


class NodeAxis(NamedTuple):
    """The bins or the points that a file has for a parameter's nodes."""

    axis: BinAxis
    place: str  # for messages
    is_exact: bool = False  # whether the file lists the nodes themselves

    @property
    def is_logarithmic(self) -> bool:
        """Whether the bins are even on a log scale only, so that each has two middles."""
        edges = self.axis.edges
        if edges is None or edges[0] <= 0:
            return False
        return not _is_even(edges) and _is_even(np.log(edges))

    def nodes(self, centres: Centres | None) -> Floats:
        """The nodes, on the scale that `centres` names if the bins are uneven."""
        if self.is_exact:
            return np.array(self.axis.centres)
        middles = self._middles(centres)
        # Averaged edges carry rounding, which could push an end node past its limit.
        middles = np.where(np.abs(middles) < 1e-12 * np.ptp(middles), 0, middles)
        return np.array([float(f"{middle:.13g}") for middle in middles])

    def _middles(self, centres: Centres | None) -> Floats:
        if centres is None and self.is_logarithmic:
            raise FitkitError(
                f"The bins of {self.place} are even on a log scale, so each has two middles. Give "
                "centres='geometric', or centres='arithmetic' for ROOT's GetBinCenter, or list "
                "the nodes."
            )
        edges = self.axis.edges
        if centres != "geometric" or edges is None or _is_even(edges):
            return self.axis.centres
        if edges[0] <= 0:
            raise FitkitError(
                f"The bins of {self.place} start at {edges[0]:g}, so they have no geometric "
                "centres. List the nodes."
            )
        return np.sqrt(edges[:-1] * edges[1:])


def read_nodes(
    source: Source, names: Sequence[str], *, centres: Centres | None = None, **options: Any
) -> dict[str, Floats]:
    """Read each parameter's nodes from the source of a model's expected counts.

    Parameters
    ----------
    source : str, path or histogram
        A histogram whose first axes are the parameters, with a node at each bin's centre. Or
        "file.root:tree/branch", or a table, with a branch or a column named after each parameter.
    names : sequence of str
        The parameters, in the order of the histogram's axes.
    centres : {"arithmetic", "geometric"}, optional
        Where the nodes lie in bins of uneven width: "arithmetic" as ROOT's GetBinCenter, or
        "geometric", the middle on a log scale. A log axis needs one of the two.
    **options
        Those of `fitkit.files.read.read`.

    Returns
    -------
    dict
        For each name, its increasing nodes, of shape (nodes,).

    Examples
    --------
    >>> import boost_histogram as bh
    >>> from fitkit import read_nodes
    >>> expected = bh.Histogram(bh.axis.Regular(3, 0, 6), bh.axis.Regular(10, 0, 5))
    >>> read_nodes(expected, ["mass"])
    {'mass': array([1., 3., 5.])}
    """
    if centres not in (None, *get_args(Centres)):
        raise unknown_name("kind of centres", str(centres), get_args(Centres))
    names = [names] if isinstance(names, str) else list(names)
    return {name: axis.nodes(centres) for name, axis in node_axes(source, names, **options).items()}


def node_axes(source: Source, names: Sequence[str], **options: Any) -> dict[str, NodeAxis]:
    """What a source of `read_nodes` says of each parameter."""
    tree = _tree(source)
    if tree is not None:
        return _distinct_values(names, _branches(tree.place, names), tree.place)
    binned, coordinates = _rows(source, names, options)
    if coordinates is not None:
        return _distinct_values(names, coordinates, binned.source)
    axes = {}
    for index, name in enumerate(names):
        axis = binned.axes[index] if index < len(binned.axes) else BinAxis(0)
        if axis.edges is None and axis.points is None:
            raise FitkitError(
                f"{binned.source} does not say where the nodes of {name!r} are: it has no axis, "
                "branch or column for them. List the nodes."
            )
        axes[name] = NodeAxis(axis, f"{name!r} in {binned.source}")
    return axes


def _distinct_values(
    names: Sequence[str], coordinates: Sequence[Floats], place: str
) -> dict[str, NodeAxis]:
    axes = {}
    for name, values in zip(names, coordinates, strict=True):
        points = np.unique(values)
        axes[name] = NodeAxis(BinAxis(len(points), points=points), place, is_exact=True)
    return axes


def _is_even(edges: Floats) -> bool:
    widths = np.diff(edges)
    return np.allclose(widths, widths[0], rtol=EVEN_TOLERANCE, atol=0)


@root.keeping_open()
def read_by_node(source: Source, parameters: Sequence[Parameter], **options: Any) -> Binned:
    """Any source. Entries or rows that name their node are put in order on leading axes.

    Lists of sources, nested as the parameters are, give one source a node.
    """
    if isinstance(source, list | tuple) and "bins" not in options:
        return _stacked(source, parameters, options)
    binned, coordinates = _rows(source, [parameter.name for parameter in parameters], options)
    if coordinates is None:
        return binned
    nodes = tuple(len(parameter.nodes) for parameter in parameters)
    indices = [_nearest(p, x, binned.source) for p, x in zip(parameters, coordinates, strict=True)]
    rows = np.ravel_multi_index(indices, nodes)
    entries = np.bincount(rows, minlength=prod(nodes))
    if (entries != 1).any():
        row = int(np.argmax(entries != 1))
        raise FitkitError(
            f"{binned.source} has {entries[row]} entries at "
            f"{describe(parameters, node_point(parameters, row))}. Give it exactly one for each "
            "combination of the nodes."
        )
    values = binned.values[np.argsort(rows)].reshape(*nodes, *(binned.shape[1:] or (1,)))
    return Binned(values, source=binned.source)


def _stacked(sources: Any, parameters: Sequence[Parameter], options: dict[str, Any]) -> Binned:
    """Nested lists with a source for each node, as one array with leading axes for the nodes."""
    is_list = isinstance(sources, list | tuple)
    if not parameters and not is_list:
        return read(sources, **options)
    if not parameters or not is_list or len(sources) != len(parameters[0].nodes):
        found = len(sources) if is_list else 1
        wanted = f"{len(parameters[0].nodes)} for {parameters[0].name!r}" if parameters else "one"
        raise FitkitError(
            f"The list of sources has {found} where it needs {wanted}. "
            "Give one source a node, in lists that are nested as the parameters are."
        )
    parts = [_stacked(item, parameters[1:], options) for item in sources]
    first = parts[0]
    for other in parts[1:]:
        check_binning(first.axes, other.axes, (first.source, other.source))
    values = np.stack([part.values.reshape(first.shape) for part in parts])
    return Binned(values, (BinAxis(len(parts)), *first.axes), source=first.source)


def check_node_axes(binned: Binned, parameters: Sequence[Parameter]) -> None:
    """Refuse leading axes that lie elsewhere than the parameters' nodes."""
    for index, (axis, parameter) in enumerate(zip(binned.axes, parameters, strict=False)):
        nodes = parameter.nodes
        tolerances = _tolerances(nodes)
        if axis.numbers_its_bins:
            continue
        if axis.points is not None:
            low = high = axis.points
        elif axis.edges is not None:
            low = axis.edges[:-1]
            high = axis.edges[1:]
        else:
            continue
        outside = (nodes < low - tolerances) | (nodes > high + tolerances)
        if outside.any():
            i = np.argmax(outside)
            place = f"at {low[i]:g}" if low is high else f"from {low[i]:g} to {high[i]:g}"
            raise FitkitError(
                f"Node {i} of {parameter.name!r} is {nodes[i]:g}, but on {axis_name(index)} of "
                f"{binned.source} that bin is {place}. List the parameters in the order of the "
                "axes, with one node in each bin."
            )


def _rows(
    source: Source, names: Sequence[str], options: dict[str, Any]
) -> tuple[Binned, list[Floats] | None]:
    """What a source holds and, if its rows name their nodes, each parameter's value in each."""
    binned = read(source, **options)
    tree = _tree(source)
    if tree is not None:
        if len(binned.shape) == 1 and set(names).isdisjoint(tree.branches):
            return binned, None  # one entry a bin
        return binned, _branches(tree.place, names)
    if set(map(bare_name, binned.columns)).isdisjoint(map(bare_name, names)):
        return binned, None
    node_columns = _find_columns(binned, names)
    bin_names = [name for i, name in enumerate(binned.columns) if i not in node_columns]
    _require_rising(bin_names, binned.source)
    bins = Binned(np.delete(binned.values, node_columns, axis=1), source=binned.source)
    return bins, [binned.values[:, i] for i in node_columns]


def _find_columns(table: Binned, names: Sequence[str]) -> list[int]:
    """The column of each parameter: the one with its exact name, or else with a name like it."""
    found: list[int] = []
    for name in names:
        alike = [i for i, title in enumerate(table.columns) if bare_name(title) == bare_name(name)]
        exact = [i for i in alike if table.columns[i] == name]
        matches = exact or alike
        if len(matches) != 1 or matches[0] in found:
            raise FitkitError(
                f"{table.source} has the columns {list(table.columns)}, and not exactly one for "
                f"{name!r}. Give each parameter a column of its own name."
            )
        found.append(matches[0])
    return found


def _require_rising(columns: Sequence[str], place: str) -> None:
    """Refuse numbered bins that are out of order, as after sorting bin10 before bin2."""
    numbered = [re.fullmatch(r"(\D*)(\d+)\D*", name) for name in columns]
    for before, after in pairwise(numbered):
        if before and after and before[1] == after[1] and int(before[2]) > int(after[2]):
            raise FitkitError(
                f"{place} has the column {after[0]!r} after {before[0]!r}. Columns are taken as "
                "bins from left to right, so put them in the data's order."
            )


def _branches(tree: str, names: Sequence[str]) -> list[Floats]:
    columns = trees.read_columns(tree, names)
    return [_as_typed(columns[name], f"{tree}/{name}") for name in names]


def _tree(source: Source) -> _TreeBranches | None:
    """If the source is a branch, its tree."""
    if not isinstance(source, str | os.PathLike):
        return None
    path, name = split_source(source)
    if format_suffix(path) != ".root":
        return None
    with root.open_root(path) as top:
        key, _, branch = root.find(top, path, name)
        if not branch:
            return None
        return _TreeBranches(f"{path}:{key}", list(trees.branches(root.load(top, key))))


def _as_typed(values: Floats, place: str) -> Floats:
    """Single-precision numbers as the decimals that they stand for: 0.1, not 0.10000000149."""
    values = finite_array(values, place)
    if values.ndim != 1:
        raise FitkitError(f"{place} has shape {values.shape}. Give one number an entry.")
    single = values.astype(np.float32)
    if not np.array_equal(single, values):
        return values
    return single.astype(str).astype(float)


def _tolerances(nodes: Floats) -> Floats:
    """How far a value in a file may be from each node, and still stand for it."""
    gaps = np.diff(nodes)
    width = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    return np.minimum(PRINTED * np.abs(nodes) + 1e-9 * np.ptp(nodes), MAX_CELL_SHARE * width)


def _nearest(parameter: Parameter, values: Floats, place: str) -> np.ndarray:
    """The node that each value stands for."""
    nodes = parameter.nodes
    indices = np.searchsorted((nodes[1:] + nodes[:-1]) / 2, values)
    astray = np.abs(values - nodes[indices]) > _tolerances(nodes)[indices]
    if astray.any():
        row = np.argmax(astray)
        raise FitkitError(
            f"{place} has {parameter.name}={values[row]:.9g} in entry {row}, but the nearest node "
            f"is {nodes[indices[row]]:.9g}. Take the nodes from the file, with read_nodes."
        )
    return indices
