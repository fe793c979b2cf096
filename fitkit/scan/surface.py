"""Δχ² surfaces and critical values that are given on nodes, such as published ones."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Bools, Floats, finite_array
from fitkit.errors import FitkitError, unknown_name
from fitkit.files.read import Source
from fitkit.files.rows import PRINTED
from fitkit.model.node_files import read_by_node, read_nodes
from fitkit.model.parameter import Parameter, coordinates, position, scalar
from fitkit.scan.regions.layout import Layout, closes, link_ends
from fitkit.scan.regions.margins import Margins

MAX_NODES = 20_000_000  # of the grid that two surfaces share


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Surface:
    """A value at each node of some parameters, interpolated linearly between them.

    Parameters
    ----------
    parameters
        One or more, with the nodes.
    values
        With one axis for each parameter.
    log
        The names of the parameters in whose logarithm it is interpolated.

    Examples
    --------
    >>> mass = Parameter("mass", [1, 2, 3])
    >>> chi2 = Surface([mass], [14.0, 10.0, 12.0])
    >>> chi2.above_minimum().at({"mass": [1.5, 2.5]})
    array([2., 1.])
    """

    parameters: tuple[Parameter, ...]
    values: Floats
    log: frozenset[str]

    def __init__(
        self, parameters: Sequence[Parameter], values: ArrayLike, *, log: Collection[str] = ()
    ) -> None:
        known = tuple(parameters) if isinstance(parameters, Sequence) else (parameters,)
        names = {parameter.name for parameter in known if isinstance(parameter, Parameter)}
        if not known or len(names) < len(known):
            raise FitkitError(
                f"The parameters are {parameters!r}. Give Parameter objects with distinct names."
            )
        array = finite_array(values, "The surface")
        shape = tuple(len(p.nodes) for p in known)
        if array.shape != shape:
            raise FitkitError(
                f"The surface has shape {array.shape}, and the nodes of "
                f"{[p.name for p in known]} have {shape}. Give it one axis for each, in that order."
            )
        logged = frozenset([log] if isinstance(log, str) else log)
        for name in logged:
            parameter = known[position(known, name)]
            if parameter.nodes[0] <= 0 or parameter.period is not None:
                raise FitkitError(
                    f"{parameter.name!r} is periodic or has a node at 0 or below, so it has no "
                    "log scale. Leave it out of `log`."
                )
        object.__setattr__(self, "parameters", known)
        object.__setattr__(self, "values", array)
        object.__setattr__(self, "log", logged)

    @classmethod
    def read(
        cls,
        source: Source,
        names: Sequence[str],
        *,
        periods: Mapping[str, float] | None = None,
        log: Collection[str] = (),
    ) -> "Surface":
        r"""Read a histogram, with a node at each bin's centre; a graph; or a table or a branch.

        Parameters
        ----------
        source
            A table has a column named after each parameter, one more for the values, and a row
            for each node in any order. A tree has such branches.
        names
            The parameters, in the order of the axes.
        periods
            The period of each periodic parameter. A last node that repeats the first is dropped.
        log
            The names of the parameters in whose logarithm it is interpolated.

        Returns
        -------
        Surface
            With its nodes in rising order.

        Examples
        --------
        >>> from pathlib import Path
        >>> from tempfile import TemporaryDirectory
        >>> from fitkit import Surface
        >>> with TemporaryDirectory() as folder:
        ...     path = Path(folder, "release.csv")
        ...     _ = path.write_text("mass,chi2\n1,4\n10,0\n100,6\n")
        ...     chi2 = Surface.read(path, ["mass"], log=["mass"])
        >>> chi2.at({"mass": [10, 10**1.5]}).round(6)
        array([0., 3.])
        """
        nodes = read_nodes(source, names, centres="arithmetic")
        periods = periods or {}
        if unknown := sorted(periods.keys() - nodes.keys()):
            raise unknown_name("parameter", unknown[0], nodes)
        parameters = [Parameter(name, np.sort(nodes[name])) for name in nodes]
        binned = read_by_node(source, parameters)
        shape = tuple(map(len, nodes.values()))
        if binned.shape not in (shape, (*shape, 1)):
            raise FitkitError(
                f"{binned.source} has shape {binned.shape}, and the nodes of {list(nodes)} have "
                f"{shape}. Name a parameter for each axis, and give one value a node."
            )
        values = binned.values.reshape(shape)[np.ix_(*map(np.argsort, nodes.values()))]
        for name, period in periods.items():
            axis = position(parameters, name)
            axis_nodes = parameters[axis].nodes
            if (
                abs(np.ptp(axis_nodes) / scalar(period, f"The period of {name!r}") - 1)
                < 100 * PRINTED
            ):
                gap = np.abs(values.take(0, axis) - values.take(-1, axis)).max()
                if gap > 0.01 * np.abs(values).max():
                    raise FitkitError(
                        f"{binned.source} differs by {gap:g} between {name}={axis_nodes[0]:g} and "
                        f"{axis_nodes[-1]:g}, which are one point. Check the period, or leave it "
                        "out."
                    )
                axis_nodes = axis_nodes[:-1]
                values = np.delete(values, -1, axis)
            parameters[axis] = Parameter(name, axis_nodes, period=period)
        return cls(parameters, values, log=log)

    def __repr__(self) -> str:
        return f"<Surface: {' × '.join(f'{len(p.nodes)} {p.name}' for p in self.parameters)}>"

    def above_minimum(self) -> "Surface":
        """The surface less its lowest node, which turns χ² into Δχ².

        Returns
        -------
        Surface
            A new one, on the same nodes.

        Examples
        --------
        >>> from fitkit import Parameter, Surface
        >>> Surface([Parameter("x", [0, 1, 2])], [7, 5, 9]).above_minimum().values
        array([2., 0., 4.])
        """
        return Surface(self.parameters, self.values - self.values.min(), log=self.log)

    def at(self, points: Mapping[str, ArrayLike]) -> Floats:
        """The values at points within the nodes, by linear interpolation.

        Parameters
        ----------
        points
            For each parameter's name, a value or an array. They are broadcast together.

        Returns
        -------
        array
            In the shape of the points.

        Examples
        --------
        >>> from fitkit import Parameter, Surface
        >>> Surface([Parameter("x", [0, 1, 2])], [7, 5, 9]).at({"x": [0.5, 2]})
        array([6., 9.])
        """
        from scipy.interpolate import interpn

        places = coordinates(self.parameters, points)
        axes = []
        columns = []
        for parameter, column in zip(self.parameters, np.moveaxis(places, -1, 0), strict=True):
            ends = link_ends(parameter)
            outside = ~_within(parameter, column)
            if outside.any():
                raise FitkitError(
                    f"{parameter.name}={column[outside][0]:g} is beyond the surface, whose nodes "
                    f"run from {ends[0]:g} to {ends[-1]:g}. Ask within them."
                )
            scale = np.log if parameter.name in self.log else np.asarray
            axes.append(scale(ends))
            columns.append(scale(np.clip(column, ends[0], ends[-1])).ravel())
        seams = [(0, int(closes(parameter))) for parameter in self.parameters]
        found = interpn(axes, np.pad(self.values, seams, mode="wrap"), np.column_stack(columns))
        return found.reshape(places.shape[:-1])

    def against(self, critical: "Surface | float") -> "_Excess":
        """The comparison with critical values, from which a `Region` is cut.

        :meta private:
        """
        if not isinstance(critical, Surface):
            level = scalar(critical, "The critical value")
            critical = Surface(self.parameters, np.full(self.values.shape, level))
        return _Excess(self, critical)


class _Excess:
    """The `Comparison` of two surfaces, on the nodes of both."""

    def __init__(self, observed: Surface, critical: Surface) -> None:
        self._observed = observed
        self._critical = critical
        names = [parameter.name for parameter in observed.parameters]
        others = [parameter.name for parameter in critical.parameters]
        if sorted(names) != sorted(others):
            raise FitkitError(
                f"The Δχ² is over {names}, and the critical values are over {others}. "
                "Give both the same parameters."
            )
        self.parameters = tuple(
            _shared(parameter, critical.parameters[others.index(parameter.name)])
            for parameter in observed.parameters
        )

    def accepted(self) -> Bools:
        shape = [len(parameter.nodes) for parameter in self.parameters]
        return self.margins({}, len(shape)).excess.reshape(shape) <= 0

    def contains(self, points: Mapping[str, ArrayLike]) -> Bools:
        return self._at(points) <= 0

    def margins(self, at: Mapping[str, float], free: int) -> Margins:
        left = [parameter for parameter in self.parameters if parameter.name not in at]
        shape = tuple(len(parameter.nodes) for parameter in left)
        if free == 1 and len(left) > 1:
            raise FitkitError(
                f"The slice at {dict(at)} leaves {[p.name for p in left]} free, and an interval "
                "needs one. Give `at` a value for each of the others."
            )
        if not left or np.prod(shape, dtype=float) > MAX_NODES:
            raise FitkitError(
                f"The slice at {dict(at)} has {shape} nodes. Leave a parameter free, and no more "
                f"than {MAX_NODES:.0e} nodes."
            )
        layout = Layout.on_nodes(left)
        held = {name: scalar(value, f"The value of {name!r}") for name, value in at.items()}
        excess = self._at({p.name: x for p, x in zip(left, layout.places.T, strict=True)} | held)
        zeros = np.broadcast_to(0.0, excess.shape)
        rules: Any = tuple("log" if p.name in self._observed.log else "linear" for p in left)
        return Margins(layout, excess, zeros, zeros, zeros > 0, rules)

    def _at(self, points: Mapping[str, ArrayLike]) -> Floats:
        return self._observed.at(points) - self._critical.at(points)


def _within(parameter: Parameter, values: Floats) -> Bools:
    """Whether wrapped values lie within the nodes, to the precision of a printed table."""
    ends = link_ends(parameter)
    slack = np.minimum(PRINTED * np.abs(ends[[0, -1]]), 0.01 * np.ptp(ends)) + 1e-15 * np.ptp(ends)
    return (values >= ends[0] - slack[0]) & (values <= ends[-1] + slack[1])


def _shared(one: Parameter, other: Parameter) -> Parameter:
    """A parameter on the nodes of two surfaces, where both are defined."""
    if one.period != other.period:
        raise FitkitError(
            f"{one.name!r} has the period {one.period} in the Δχ² and {other.period} in the "
            "critical values. Give both the same."
        )
    if closes(one) and not closes(other):
        return _shared(other, one)  # so that the stretch which both cover is not cut by a seam
    added = one.wrap(other.nodes)
    ends = link_ends(one)
    after = np.searchsorted(ends, added).clip(1, len(ends) - 1)
    gaps = np.minimum(added - ends[after - 1], ends[after] - added)
    distinct = gaps > 1e-3 * (ends[after] - ends[after - 1])  # and so within the ends
    nodes = np.union1d(one.nodes[_within(other, other.wrap(one.nodes))], added[distinct])
    if not nodes.size:
        raise FitkitError(
            f"The two surfaces share no range of {one.name!r}: one runs from {one.nodes[0]:g} to "
            f"{one.nodes[-1]:g}, and the other from {other.nodes[0]:g} to {other.nodes[-1]:g}. "
            "Give both in the same units."
        )
    return one.with_nodes(nodes)
