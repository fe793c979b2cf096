"""A model's parts from files, histograms and channels: flattened, with their binning kept."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import isqrt, prod
from typing import Any

import numpy as np

from fitkit.arrays import Floats, finite_array
from fitkit.errors import FitkitError, unknown_name
from fitkit.files.binned import BinAxis, Binned
from fitkit.files.binning import check_binning, check_matrix_binning
from fitkit.files.histograms import is_histogram
from fitkit.files.pyroot import is_pyroot_histogram
from fitkit.files.read import Source, read
from fitkit.model.binning import (
    COVARIANCE,
    EXPECTED,
    FRACTIONAL_COVARIANCE,
    Axes,
    Binning,
    Channels,
    PartBinning,
    bin_count,
    data_channels,
    fractional_source_key,
    joined_axes,
    permuted_matrix,
    source_key,
)
from fitkit.model.dataset import Dataset
from fitkit.model.fields import call, typical_point
from fitkit.model.node_files import check_node_axes, read_by_node
from fitkit.model.parameter import Parameter
from fitkit.model.source_kinds import by_channel, has_axes, has_channels, is_function
from fitkit.model.vectorised import split_sources, wrapped

MATRIX_KEYS = {"covariance": COVARIANCE, "fractional_covariance": FRACTIONAL_COVARIANCE}


class ModelReader:
    """Turns what a user gives a model into flat arrays and functions, and notes their binning.

    The expected counts come first, since the systematic errors must have their bins. A "piece" is
    one channel of a part, and a "key" is what messages call the part.
    """

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = parameters
        self.node_shape = tuple(len(parameter.nodes) for parameter in parameters)
        self.parts: dict[str, PartBinning] = {}

    def expected(self, source: Any) -> Any:
        """Counts of shape (*nodes, bins), or a function that gives a vector."""
        if is_function(source):
            return self.function(EXPECTED, source, "The model's function")
        pieces = {name: self.read(item, EXPECTED) for name, item in by_channel(source).items()}
        for name, piece in pieces.items():
            self._require_node_axes(name, piece)
        return self._vectors(EXPECTED, pieces, on_nodes=set(pieces))

    def systematics(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], Binning]:
        """The systematic errors with every source read, and the binning of all the parts.

        What is of the wrong kind or shape is passed on, for the model to refuse.
        """
        flat = dict(given)
        for keyword, key in MATRIX_KEYS.items():
            if has_axes(given.get(keyword)) or has_channels(given.get(keyword)):
                flat[keyword] = self._in_expected_order(key, self._matrix(key, given[keyword]))
        if is_function(given.get("sources")):
            flat["sources"] = self._split(given["sources"])
        if isinstance(flat.get("sources"), Mapping):
            flat["sources"] = {
                name: self._shifts(source_key(name), shifts, fractional=False)
                for name, shifts in flat["sources"].items()
            }
        if isinstance(given.get("fractional_sources"), Mapping):
            flat["fractional_sources"] = {
                name: self._shifts(fractional_source_key(name), shares, fractional=True)
                for name, shares in given["fractional_sources"].items()
            }
        others = {key: part for key, part in self.parts.items() if key != EXPECTED}
        Binning(others).check(self._expected_channels, self.parts[EXPECTED].place)
        return flat, Binning(self.parts)

    @property
    def _expected_channels(self) -> Channels:
        return self.parts[EXPECTED].channels

    def read(self, source: Any, key: str, **options: Any) -> Binned:
        """One piece, with finite values."""
        if not has_axes(source):
            return Binned(finite_array(source, _capitalised(key)))
        binned = read_by_node(source, self.parameters, **options)
        finite_array(binned.values, f"{_capitalised(key)} ({binned.source})")
        return binned

    def _split(self, function: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
        """A function for each source, from the one that returns them all."""
        names: list[str] = []

        def sample(**values: float) -> float:
            result = function(**values)
            if not isinstance(result, Mapping):
                raise FitkitError("It must return a dict from the sources' names to their shifts.")
            names.extend(result)
            return 0.0

        call(sample, self.parameters, typical_point(self.parameters), "The function of the sources")
        return split_sources(function, names)

    def _starts_with_nodes(self, piece: Binned) -> bool:
        return piece.shape[: len(self.node_shape)] == self.node_shape

    def _require_node_axes(self, channel: str, piece: Binned) -> None:
        if self._starts_with_nodes(piece) and piece.shape != self.node_shape:
            return
        what = "The expected counts"
        if piece.source:
            what += f" in {piece.source}"
        if channel:
            what += f" of {channel!r}"
        names = [parameter.name for parameter in self.parameters]
        raise FitkitError(
            f"{what} have shape {piece.shape}, but {names} have {self.node_shape} nodes. Give them "
            f"the shape ({', '.join(map(str, self.node_shape))}, bins)."
        )

    def _sizes(self, pieces: Mapping[str, Any], key: str) -> dict[str, int]:
        """The number of bins of each piece that a part has, or leaves out as zeros."""
        sizes = {name: bin_count(axes) for name, axes in self._expected_channels.items()}
        if list(pieces) == [""]:
            return {"": sum(sizes.values())}
        unknown = [name for name in pieces if name not in sizes]
        if unknown:
            error = unknown_name("channel", unknown[0], filter(None, sizes))
            raise FitkitError(f"{_capitalised(key)} does not match {EXPECTED}. {error}")
        return sizes

    def _shifts(self, key: str, source: Any, *, fractional: bool) -> Any:
        """One systematic source: a vector, one for each node, or a function that gives one."""
        if is_function(source):
            return self.function(key, source, _capitalised(key))
        given = by_channel(source)
        pieces = {}
        on_nodes = set()
        for name, size in self._sizes(given, key).items():
            piece = self.read(given.get(name, np.zeros(size)), key)
            if fractional and not piece.shape:
                piece = Binned(np.full(size, piece.values))
            pieces[name] = piece
            if piece.values.size == size:
                continue
            if self._starts_with_nodes(piece) and piece.values.size == prod(self.node_shape) * size:
                on_nodes.add(name)
            elif not name:
                if not piece.source:
                    return source  # the model says which shapes it takes
                expected_axes = joined_axes(self._expected_channels)
                check_binning(expected_axes, piece.axes, (EXPECTED, piece.source))
        return self._vectors(key, pieces, on_nodes)

    def _vectors(self, key: str, pieces: Mapping[str, Binned], on_nodes: set[str]) -> Floats:
        """The pieces end to end: of shape (*nodes, bins) if any is `on_nodes`, or else (bins,)."""
        leading_shape = self.node_shape if on_nodes else ()
        channels = {}
        arrays = []
        for name, piece in pieces.items():
            node_shape: tuple[int, ...] = ()
            if name in on_nodes:
                check_node_axes(piece, self.parameters)
                node_shape = self.node_shape
            channels[name] = piece.axes[len(node_shape) :] or (BinAxis(1),)
            array = piece.values.reshape(*node_shape, -1)
            arrays.append(np.broadcast_to(array, (*leading_shape, array.shape[-1])))
        self.parts[key] = PartBinning(channels, _place(key, pieces), was_read=_were_read(pieces))
        if len(arrays) == 1:
            return arrays[0]  # a large table is not copied
        return np.concatenate(arrays, axis=-1)

    def function(self, key: str, function: Callable[..., Any], what: str) -> Callable[..., Any]:
        """The function as one that gives a vector. One call shows how its results are binned."""
        pieces: dict[str, Binned] = {}
        is_structured = False

        def sample(**values: float) -> float:
            nonlocal is_structured
            result = function(**values)
            is_structured = isinstance(result, Mapping) or is_histogram(result)
            for name, item in by_channel(result).items():
                pieces[name] = self.read(item, "it")
            return 0.0

        # `call` holds the lock on users' functions, and says where any failure happened.
        call(sample, self.parameters, typical_point(self.parameters), what)
        channels = {name: piece.axes or (BinAxis(1),) for name, piece in pieces.items()}
        if key != EXPECTED:
            sizes = self._sizes(pieces, key)
            channels = {name: channels.get(name, (BinAxis(size),)) for name, size in sizes.items()}
        needs_flattening = is_structured or len(channels[""]) > 1
        if needs_flattening or key == EXPECTED:
            self.parts[key] = PartBinning(channels, key)
        if not needs_flattening:
            return function
        return wrapped(function, lambda inner: FlattenedFunction(inner, channels))

    def _matrix(self, key: str, source: Any) -> Floats:
        """A covariance with a block for each channel: (bins, bins) or (*nodes, bins, bins)."""
        given = by_channel(source)
        pieces = {}
        channels = {}
        blocks = []
        for name, size in self._sizes(given, key).items():
            piece = self.read(given.get(name, np.zeros((size, size))), key, symmetric=True)
            axes, block = self._block(piece, size, _place(key, {name: piece}))
            pieces[name] = piece
            channels[name] = axes
            blocks.append(block)
        self.parts[key] = PartBinning(
            channels, _place(key, pieces), is_matrix=True, was_read=_were_read(pieces)
        )
        return _block_diagonal(blocks)

    def _block(self, piece: Binned, size: int, place: str) -> tuple[Axes, Floats]:
        """The checked axes and values of one channel's covariance."""
        on_nodes = self._starts_with_nodes(piece)
        if piece.shape in (self.node_shape, (size, size)):
            on_nodes = False
        node_shape: tuple[int, ...] = ()
        if on_nodes:
            check_node_axes(piece, self.parameters)
            node_shape = self.node_shape
        axes = piece.axes[len(node_shape) :]
        side = isqrt(bin_count(axes))
        if len(axes) < 2 and (on_nodes or size == 1) and side**2 == bin_count(axes):
            axes = (BinAxis(side), BinAxis(side))  # a branch that holds the rows end to end
        check_matrix_binning([BinAxis(size)], axes, (self.parts[EXPECTED].place, place))
        return axes, piece.values.reshape(*node_shape, size, size)

    def _in_expected_order(self, key: str, matrix: Floats) -> Floats:
        """A matrix with any named bins in the order of the expected counts' names."""
        permutation, binning = Binning(self.parts).by_name(key, self._expected_channels)
        if permutation is None:
            return matrix
        self.parts[key] = binning.parts[key]
        return permuted_matrix(matrix, permutation, key)


def matrix_on_bins(source: Source, parameters: Sequence[Parameter], data: Dataset) -> Any:
    """A covariance of the data's bins, constant or on the nodes, once its binning is checked."""
    reader = ModelReader(parameters)
    reader.parts[EXPECTED] = PartBinning(data_channels(data), "the data")
    flat, binning = reader.systematics({"covariance": source})
    binning.check_against(data)
    return flat["covariance"]


@dataclass(frozen=True, eq=False)
class FlattenedFunction:
    """A user's function whose result has channels or several axes, as one that gives a vector."""

    function: Callable[..., Any]
    channels: Channels

    def __call__(self, **values: Any) -> Floats:
        points_shape = np.shape(next(iter(values.values())))  # not empty if it is vectorised
        result = self.function(**values)
        results = result if isinstance(result, Mapping) else {"": result}
        pieces = []
        for name, axes in self.channels.items():
            shape = (*points_shape, *(axis.size for axis in axes))
            piece = _contents(results[name]) if name in results else np.zeros(shape)
            if piece.shape != shape and (piece.shape, *shape[-1:]) != (shape[:-1], 1):
                raise FitkitError(f"It returned shape {piece.shape}, and elsewhere {shape}.")
            pieces.append(piece.reshape(*points_shape, -1))
        return np.concatenate(pieces, axis=-1)


def _contents(result: Any) -> Floats:
    """The values of a histogram or an array. Its axes were read at the first call."""
    if is_pyroot_histogram(result):
        result = read(result, flow="ignore").values
    elif is_histogram(result):
        result = result.values()
    return np.atleast_1d(result)


def _block_diagonal(blocks: Sequence[Floats]) -> Floats:
    """Blocks of shape (..., n, n) along a diagonal. A constant one is repeated at every node."""
    if len(blocks) == 1:
        return blocks[0]
    node_shape = max((block.shape[:-2] for block in blocks), key=len)
    size = sum(block.shape[-1] for block in blocks)
    matrix = np.zeros((*node_shape, size, size))
    start = 0
    for block in blocks:
        stop = start + block.shape[-1]
        matrix[..., start:stop, start:stop] = block
        start = stop
    return matrix


def _were_read(pieces: Mapping[str, Binned]) -> bool:
    return all(piece.source for piece in pieces.values())


def _place(key: str, pieces: Mapping[str, Binned]) -> str:
    """The key, with the part's file if it has just one."""
    first = next(iter(pieces.values()))
    if len(pieces) == 1 and first.source:
        return f"{key} ({first.source})"
    return key


def _capitalised(text: str) -> str:
    """Unlike `str.capitalize`, this leaves the case of any name in the text alone."""
    return text[0].upper() + text[1:]
