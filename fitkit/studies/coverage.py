"""How often the confidence region holds the truth: by toys, and by Wilks' theorem."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from fitkit.arrays import Bools, Floats, whole_number
from fitkit.errors import FitkitError
from fitkit.execution.chunks import Point
from fitkit.likelihood.fits.freedom import free_factors
from fitkit.model.parameter import Parameter, checked_values
from fitkit.printing import Part, Table, as_html, as_text
from fitkit.scan.adaptive import Adaptive
from fitkit.scan.base import BaseStatistic
from fitkit.scan.distribution import Distribution, listed_levels, significance_level
from fitkit.scan.hypothesis import Datasets
from fitkit.scan.nodes import grid_points, on_grid, require_size, scanned_parameters
from fitkit.scan.protocols import Ranks, ToySource
from fitkit.scan.regions.checks import require_closed
from fitkit.scan.regions.region import degrees_of_freedom
from fitkit.scan.runner import Progress, Runner, require_run_options
from fitkit.scan.scanner import FCScanner
from fitkit.scan.statistics import CostStatistic, throws_counts
from fitkit.scan.tails import share_errors
from fitkit.studies.parts import (
    FIRST_EXPERIMENT,
    completed,
    factory_for,
    first_experiment,
    require_scanner,
    roles,
)
from fitkit.threads import ordered_map, worker_count
from fitkit.toys.counts import Toys, as_batch
from fitkit.toys.factory import ToyFactory
from fitkit.toys.source import as_source


@dataclass(frozen=True, eq=False, repr=False)
class Coverage:
    """The share of pseudo-experiments whose region holds the node at which they were thrown.

    Attributes
    ----------
    feldman_cousins, wilks
        For each confidence level, the share at each node of `parameters`: by the scanner's toys,
        and by Wilks' theorem. The second is empty unless the statistic is a cost's −2 Δ ln L.
    errors, wilks_errors
        Their Monte Carlo errors.

    Examples
    --------
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
    >>> signal = Parameter("signal", range(0, 201, 50), limits=(0, 200))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 100), [150])
    >>> found = coverage(FCScanner(cost, ToyFactory(cost, seed=1)), over={"signal": [50, 100]})
    >>> found.feldman_cousins[0.90].round(1), found.wilks[0.90].round(1)
    (array([0.9, 0.9]), array([0.9, 0.9]))
    """

    parameters: tuple[Parameter, ...]
    feldman_cousins: Mapping[float, Floats]
    errors: Mapping[float, Floats]
    wilks: Mapping[float, Floats]
    wilks_errors: Mapping[float, Floats]
    settings: Mapping[str, Any]

    @property
    def methods(self) -> dict[str, tuple[Mapping[float, Floats], Mapping[float, Floats]]]:
        """The shares and their errors, by the name of each method in tables and figures."""
        if not self.wilks:
            return {"Toys": (self.feldman_cousins, self.errors)}
        return {
            "Feldman-Cousins": (self.feldman_cousins, self.errors),
            "Wilks": (self.wilks, self.wilks_errors),
        }

    def tables(self) -> list[Part]:
        """The coverage as it is printed.

        Returns
        -------
        list
            The title, the parameters' roles, and a `Table` with a row for each level and node.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> signal = Parameter("signal", range(0, 201, 50), limits=(0, 200))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 100), [150])
        >>> found = coverage(FCScanner(cost, ToyFactory(cost, seed=1)), over={"signal": [50, 100]})
        >>> [row[:2] for row in found.tables()[-1].rows]
        [['68%', '50'], ['68%', '100'], ['90%', '50'], ['90%', '100']]
        """
        rows = []
        for cl in self.feldman_cousins:
            for i, point in enumerate(grid_points(self.parameters)):
                row = [f"{100 * cl:.10g}%", *(f"{value:.4g}" for value in point.values())]
                for shares, errors in self.methods.values():
                    row.append(f"{shares[cl].flat[i]:.1%} ± {errors[cl].flat[i]:.1%}")
                rows.append(row)
        header = ["CL", *(parameter.name for parameter in self.parameters), *self.methods]
        title = f"Coverage in {self.settings['n_experiments']} experiments"
        return [title, roles(self.parameters, self.settings), Table(header, rows)]

    def __repr__(self) -> str:
        return as_text(self.tables())

    def _repr_html_(self) -> str:
        return as_html(self.tables())


class _KnownData(BaseStatistic):
    """A statistic whose data have a known value, at points that are complete. It fits only toys."""

    def __init__(self, statistic: BaseStatistic, value: float = 0.0) -> None:
        self.parameters = statistic.parameters
        self.tail = statistic.tail
        self._statistic = statistic
        self._value = value

    @property
    def tie_tolerance(self) -> float:
        return self._statistic.tie_tolerance

    @property
    def is_slow(self) -> bool:
        return self._statistic.is_slow

    def rank(self, toys: Any) -> Ranks:
        return self._statistic.rank(toys)

    def placed(self, toys: Any, point: Point) -> Any:
        return self._statistic.placed(toys, point)

    def observed(self, points: Mapping[str, Floats]) -> Ranks:
        return Ranks.of(np.array([self._value]))


class _Shares(NamedTuple):
    """The coverage at one node and its error, for each confidence level."""

    values: Floats
    errors: Floats

    @classmethod
    def of(cls, accepted: Bools, experiments: Distribution) -> "_Shares":
        """From the verdicts, of shape (levels, experiments)."""
        values = np.average(accepted, axis=1, weights=experiments.weights)
        return cls(values, share_errors(values, experiments.independent_toys))


def coverage(
    scanner: FCScanner,
    *,
    over: Mapping[str, ArrayLike] | None = None,
    fixed: Mapping[str, float] | None = None,
    truth: Mapping[str, float] | None = None,
    cl: float | Iterable[float] = (0.68, 0.90),
    n_experiments: int = 1000,
    n_toys: int = 2000,
    experiments: ToySource | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Coverage:
    """Throw pseudo-experiments at each node, and analyse each as if it were the data.

    Where the toys of a scan depend on the data, through profiled parameters, free factors or the
    "profiled" ensemble, each experiment gets toys of its own: as many as its verdict needs, up to
    `n_toys`.

    Parameters
    ----------
    scanner
        An `FCScanner`, with any statistic.
    over, fixed
        As for `FCScanner.scan`. A few nodes are usually enough.
    truth
        The true values of the profiled parameters; by default their fit to the data at each node.
    cl
        One confidence level, or several.
    n_experiments, n_toys
        At each node, the number of pseudo-experiments, and of the toys that judge them.
    experiments
        Throws the pseudo-experiments, such as a fuller simulation. By default the scanner's source
        does, and a cost's systematic errors are drawn from their prior. If that source is exact, or
        has a `__len__`, the experiments are its `n_toys`.
    workers
        Threads; by default one a core.
    progress
        Called with the numbers of experiments done and planned.

    Returns
    -------
    Coverage
        For each level, arrays with one axis a scanned parameter.

    Examples
    --------
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
    >>> signal = Parameter("signal", range(0, 201, 50), limits=(0, 200))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 100), [150])
    >>> scanner = FCScanner(cost, ToyFactory(cost, seed=1))
    >>> coverage(scanner, over={"signal": [50, 100]}).feldman_cousins[0.90].round(1)
    array([0.9, 0.9])
    """
    require_scanner(scanner, "A coverage test")
    require_run_options({"progress": progress})
    parameters = scanner.statistic.parameters
    fixed = checked_values(parameters, fixed or {})
    truth = checked_values(parameters, truth or {})
    scanned = scanned_parameters(parameters, over, fixed)
    levels = listed_levels(cl)
    statistic = scanner.statistic.testing([parameter.name for parameter in scanned], fixed)
    if unprofiled := sorted(truth.keys() - set(statistic.profiled)):
        raise FitkitError(f"`truth` has {unprofiled[0]!r}, which is scanned or fixed. Take it out.")
    if not levels:
        raise FitkitError("There is no confidence level to test. Give one, such as cl=0.9.")
    n_experiments = whole_number(n_experiments, "n_experiments", minimum=1)
    n_toys = whole_number(n_toys, "n_toys", minimum=1)

    source = scanner.source
    factory = cast(ToyFactory, source) if throws_counts(source) else None
    if experiments is not None:
        nature = as_source(experiments)
    elif factory is not None:
        nature = factory_for(factory, ensemble="prior")
    else:
        nature = source
        n_experiments = n_toys if source.is_finite else n_experiments
    nature = nature.independent()  # so that a share of the experiments has a binomial error
    require_size(scanned, n_experiments + n_toys)
    start = first_experiment(nature)
    follows_data = factory is not None and _follows_data(factory, given=experiments is not None)
    toys_of_each = _toys_of_each(statistic, factory, follows_data, levels, n_toys, workers)
    nature_runner = Runner.start(_KnownData(statistic), nature, workers=workers)
    toy_runner = Runner.start(_KnownData(statistic), source, workers=workers)

    dof = degrees_of_freedom(scanned)
    sizes = np.array([significance_level(level) for level in levels])[:, None]
    nodes = grid_points(scanned)
    report = progress or (lambda done, planned: None)
    planned = len(nodes) * n_experiments
    by_toys = []
    by_wilks = []
    for i, node in enumerate(nodes):
        if truth:
            point = completed(scanner.statistic, node | truth, fixed)
        else:
            point = statistic.complete(node | fixed)
        (thrown,) = nature_runner.run([point], n_experiments, start)
        require_closed(thrown, statistic.settings)

        if toys_of_each is None:
            (toys,) = toy_runner.run([point], n_toys)
            toys.require_toys(max(levels))
            shares = _Shares.of(toys.p_values_at(thrown.outcomes) > sizes, thrown)
            # Toys that all the experiments share do not average out.
            shared_errors = toys.p_errors_at(1 - shares.values)
            by_toys.append(_Shares(shares.values, np.hypot(shares.errors, shared_errors)))
            report((i + 1) * n_experiments, planned)
        else:
            data = nature.generate(point, n_experiments, start=start)
            p_values = []
            for p_value in toys_of_each.p_values(data, thrown.outcomes):
                p_values.append(p_value)
                report(i * n_experiments + len(p_values), planned)
            by_toys.append(_Shares.of(np.array(p_values) > sizes, thrown))
        if statistic.is_likelihood_ratio:
            by_wilks.append(_Shares.of(thrown.outcomes <= chdtri(dof, sizes), thrown))

    def by_level(rows: Sequence[Floats]) -> dict[float, Floats]:
        columns = np.transpose(rows)
        return {levels[k]: on_grid(scanned, column) for k, column in enumerate(columns)}

    settings = {"n_experiments": n_experiments, "n_toys": n_toys, "fixed": fixed, "truth": truth}
    return Coverage(
        parameters=scanned,
        feldman_cousins=by_level([shares.values for shares in by_toys]),
        errors=by_level([shares.errors for shares in by_toys]),
        wilks=by_level([shares.values for shares in by_wilks]),
        wilks_errors=by_level([shares.errors for shares in by_wilks]),
        settings=settings | {"dof": dof} | source.settings | statistic.settings,
    )


@dataclass(frozen=True)
class _ToysOfEach:
    """Throws the toys that an analysis of each pseudo-experiment would."""

    statistic: CostStatistic
    factory: ToyFactory
    follows_data: bool  # beyond the fit of the profiled parameters
    rounds: Adaptive
    workers: int

    def p_values(self, data: Toys, outcomes: Floats) -> Iterable[float]:
        """The p-value of each experiment, whose statistic is known to be that of `outcomes`."""
        points = self._fitted_points(data)
        values = np.where(np.isnan(outcomes), np.inf, outcomes).tolist()
        cost = self.factory.thrower.cost
        auxiliary = (data.auxiliary or {}) if cost.toy_model.has_nuisances else {}
        measured = {name: np.broadcast_to(column, len(data)) for name, column in auxiliary.items()}

        def p_value(j: int) -> float:
            # Toys that need no more of the data keep the total of a free normalisation, to which
            # the statistic's fractional errors are scaled.
            source = factory_for(
                self.factory,
                cost.with_data(data.counts[j]) if self.follows_data else cost,
                measurements={name: float(column[j]) for name, column in measured.items()},
                seed=self.factory.seed + (j + 1) * FIRST_EXPERIMENT,
            ).independent()  # most verdicts take too few toys to repay the search for directions
            runner = Runner.start(_KnownData(self.statistic, values[j]), source, workers=1)
            (toys,) = self.rounds.run(runner, [points[j]])
            toys.require_toys(max(self.rounds.levels))
            return toys.p_value.value

        return ordered_map(p_value, range(len(data)), self.workers)

    def _fitted_points(self, data: Toys) -> list[Point]:
        """Each experiment's point, with the profiled parameters at their fit to it."""
        hypothesis = self.statistic.hypothesis
        fits = hypothesis.fit(Datasets(*as_batch(self.statistic.cost, data)), hypothesis.tested)
        return [dict(zip(hypothesis.names, row, strict=True)) for row in fits.best.tolist()]


def _follows_data(factory: ToyFactory, *, given: bool) -> bool:
    """Whether the nuisances that toys are thrown about depend on an experiment's data.

    Experiments that the user has `given` may have auxiliary measurements of their own.
    """
    cost = factory.thrower.cost
    if factory.thrower.ensemble == "profiled" or free_factors(cost):
        return True
    return given and cost.toy_model.has_nuisances


def _toys_of_each(
    statistic: BaseStatistic,
    factory: ToyFactory | None,
    follows_data: bool,
    levels: Collection[float],
    n_toys: int,
    workers: int | None,
) -> _ToysOfEach | None:
    """What throws each experiment's own toys, or None if the toys do not depend on the data."""
    if not statistic.profiled and not follows_data:
        return None
    if factory is None or not isinstance(statistic, CostStatistic):
        raise FitkitError(
            "These toys depend on the data, so a coverage test must throw them again for each "
            "experiment, which needs a cost and its ToyFactory. Scan or fix every parameter, and "
            "use the ensemble 'prior' or 'nominal'."
        )
    rounds = Adaptive(n_toys, levels)
    return _ToysOfEach(statistic, factory, follows_data, rounds, worker_count(workers))
