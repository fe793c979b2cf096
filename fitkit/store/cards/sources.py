"""The arrays that a description gives: as numbers, as spans, or as sources in files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from fitkit.arrays import Floats, finite_array
from fitkit.errors import FitkitError
from fitkit.files.binned import BinAxis, Binned, Order
from fitkit.files.read import read
from fitkit.model.node_files import NodeAxis, node_axes, read_by_node
from fitkit.model.parameter import Parameter
from fitkit.store.cards.description import AnalysisSpec
from fitkit.store.cards.spec import AxisSpec, SourceSpec, Span, is_source_list


class SourceReader:
    """Reads the values and arrays of one description.

    Parameters
    ----------
    spec
        The description, whose `flow` and `decimal` hold for every source that gives none.
    locate
        Turns a source as the description names it into one that `read` takes.
    """

    def __init__(self, spec: AnalysisSpec, locate: Callable[[str], str]) -> None:
        self.locate = locate
        self._defaults = spec.model_dump(include={"flow", "decimal"}, exclude_none=True)

    def values(self, given: Any) -> Floats:
        """A list of numbers from a list, a span or a source."""
        if isinstance(given, str):
            source, options = self._read_arguments(given)
            return read(source, **options).values
        if not isinstance(given, Span):
            return np.atleast_1d(finite_array(given, "The list"))
        start, stop = finite_array([given.start, given.stop], "The list of start and stop")
        if given.spacing == "linear":
            return np.linspace(start, stop, given.count, endpoint=given.endpoint)
        if min(start, stop) <= 0:
            raise FitkitError(
                f"Log spacing cannot reach {min(start, stop):g}. Keep both ends above 0."
            )
        return np.geomspace(start, stop, given.count, endpoint=given.endpoint)

    def arrays(
        self,
        given: Any,
        order: Order,
        parameters: Sequence[Parameter] | None = None,
        *,
        symmetric: bool = False,
    ) -> Any:
        """An array, or one for each channel. With `parameters`, it may depend on their nodes.

        A `symmetric` one, such as a covariance, may be given as a triangle.
        """
        if isinstance(given, dict):
            return {
                name: self.arrays(each, order, parameters, symmetric=symmetric)
                for name, each in given.items()
            }
        if is_source_list(given):
            if parameters is None:
                raise FitkitError(f"It is {given!r:.80}. Give one source, or unquoted numbers.")
            return read_by_node(
                self._located(given), parameters, symmetric=symmetric, **self._defaults
            )
        if not isinstance(given, str | SourceSpec):
            return given
        source, options = self._read_arguments(given)
        if parameters is None:
            binned = read(source, symmetric=symmetric, **options)
        else:
            binned = read_by_node(source, parameters, symmetric=symmetric, **options)
        if isinstance(given, SourceSpec) and given.axes is not None:
            return _on_axes(binned, [self._axis(axis) for axis in given.axes], order)
        return binned

    def rows(self, given: Any, order: Order) -> Any:
        """As `arrays`, where each member of a list is a row."""
        if isinstance(given, dict):
            return {name: self.rows(each, order) for name, each in given.items()}
        if isinstance(given, list):
            return [self.arrays(each, order) for each in given]
        return self.arrays(given, order)

    def node_axes(self, expected: Any, names: list[str]) -> dict[str, NodeAxis]:
        """The axes of the named parameters in a prediction, or in that of its first channel."""
        if isinstance(expected, dict) and expected:
            expected = next(iter(expected.values()))
        if not isinstance(expected, str | SourceSpec):
            raise FitkitError("A list does not say where the nodes are. Give `nodes`.")
        source, options = self._read_arguments(expected)
        # Any warning about flow bins comes when the values are read.
        return node_axes(source, names, **options | {"flow": "ignore"})

    def _located(self, given: Any) -> Any:
        if isinstance(given, str):
            return self.locate(given)
        return [self._located(member) for member in given]

    def _read_arguments(self, given: str | SourceSpec) -> tuple[Any, dict[str, Any]]:
        """The source and the options that `read` takes."""
        spec = SourceSpec(source=[given]) if isinstance(given, str) else given
        options = self._defaults | spec.model_dump(
            include={"flow", "decimal", "weight", "cuts"}, exclude_none=True
        )
        sources = self._located(spec.source)
        if spec.bins is not None:
            bins = {branch: self.values(edges) for branch, edges in spec.bins.items()}
            return sources, options | {"bins": bins}
        if len(sources) != 1:
            raise FitkitError(f"There are {len(sources)} sources. Give one, or trees and `bins`.")
        return sources[0], options

    def _axis(self, spec: AxisSpec) -> BinAxis:
        sizes = set() if spec.size is None else {spec.size}
        names = points = edges = None
        if spec.names is not None:
            names = tuple(spec.names)
            sizes.add(len(names))
        if spec.points is not None:
            points = self.values(spec.points)
            sizes.add(len(points))
        if spec.edges is not None:
            # Unlike other values, the ends of a list of edges may be infinite.
            given = spec.edges if isinstance(spec.edges, list) else self.values(spec.edges)
            edges = BinAxis.from_edges(given).edges
            sizes.add(len(given) - 1)
        if len(sizes) != 1:
            found = " or ".join(map(str, sorted(sizes))) or "no"
            raise FitkitError(
                f"An axis has {found} bins. Give it edges, points, names or a size, and make them "
                "agree."
            )
        return BinAxis(sizes.pop(), edges, points, names, spec.label)


def _on_axes(binned: Binned, axes: list[BinAxis], order: Order) -> Binned:
    shape = tuple(axis.size for axis in axes)
    if binned.shape not in (shape, (prod(shape),)):
        raise FitkitError(
            f"{binned.source} has shape {binned.shape}, but its axes make {shape} bins. Give each "
            "axis one edge more than it has bins."
        )
    values = binned.values.reshape(shape, order=order)
    variances = None if binned.variances is None else binned.variances.reshape(shape, order=order)
    return replace(binned, values=values, axes=tuple(axes), variances=variances)
