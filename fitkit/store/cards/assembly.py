"""From a checked description, in a card or an exchange file, to a cost."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fitkit.arrays import Ints, regular_array
from fitkit.errors import FitkitError, FitkitWarning, unknown_name
from fitkit.files.binned import Binned
from fitkit.files.paths import format_suffix, split_source
from fitkit.files.root import keeping_open
from fitkit.likelihood.costs.function import CostFunction, combine
from fitkit.likelihood.costs.gaussian import Constraint, GaussianCost
from fitkit.model.dataset import Dataset
from fitkit.model.experiment import Experiment
from fitkit.model.fingerprint import probe_points
from fitkit.model.merging import merged_axes
from fitkit.model.model import Model
from fitkit.model.model_files import matrix_on_bins
from fitkit.model.node_files import NodeAxis
from fitkit.model.parameter import Parameter, position
from fitkit.model.weights import READINGS
from fitkit.store.cards.description import (
    AnalysisSpec,
    ConstraintSpec,
    ExperimentSpec,
    ParameterSpec,
)
from fitkit.store.cards.samples import SampleReader, used_parameters
from fitkit.store.cards.sources import SourceReader
from fitkit.store.container import EXCHANGE_FORMAT, stored_format

# Gives the cost in an exchange file, from its path, a label, changes to its parameters, and how to
# read weighted data.
Opener = Callable[[str, str, Mapping[str, ParameterSpec], Any], CostFunction]

NO_GROUP = -1  # marks a bin that has no free normalisation


class Measurement(NamedTuple):
    """What a `Constraint` says of its parameter."""

    parameter: str
    value: float
    error: float


class Assembler:
    """Builds the cost that a description describes.

    Parameters
    ----------
    spec
        The checked description.
    place
        The file that holds it, for messages.
    locate
        Turns a source as the description names it into one that `read` takes.
    """

    def __init__(self, spec: AnalysisSpec, place: object, locate: Callable[[str], str]) -> None:
        self.spec = spec
        self.place = place
        self.sources = SourceReader(spec, locate)

    @keeping_open()
    def cost(self, open_exchange: Opener | None = None) -> CostFunction:
        """The likelihood of all the experiments and constraints."""
        costs = []
        for label, spec in self.spec.experiments.items():
            if spec.exchange is None:
                costs.append(self._experiment(label, spec))
                continue
            with self.at(f"experiments.{label}.exchange"):
                if open_exchange is None:
                    raise FitkitError("An exchange file cannot name another. Put both in a card.")
                path = self.sources.locate(spec.exchange)
                costs.append(open_exchange(path, label, self.spec.parameters, spec.data_weights))
        with self.at("experiments"):
            terms = [term for cost in costs for term in cost.experiments]
            promoted = [parameter for term in terms for parameter in term.promoted]
            parameters = merged_axes([term.model for term in terms], promoted)[0]
        self._require_used([parameter.name for parameter in parameters])
        self._require_effects(terms)
        for label, given in self.spec.constraints.items():
            with self.at(f"constraints.{label}"):
                costs.append(_constraint(parameters, label, given))
        with self.at("shared" if self.spec.shared else "experiments"):
            cost = combine(*costs, shared=self.spec.shared)
        self._warn_of_repeated_constraints(cost)
        return cost

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        """Add the file and the key to the errors that are raised within."""
        try:
            yield
        except FitkitError as error:
            raise FitkitError(f"{self.place}, {key}: {error}") from error

    def _require_used(self, names: list[str]) -> None:
        """Refuse what is said about a parameter and would have no effect."""
        described = [spec for spec in self.spec.experiments.values() if spec.exchange is None]
        for name, given in self.spec.parameters.items():
            with self.at(f"parameters.{name}"):
                if name not in names:
                    raise unknown_name("experiment with the parameter", name, names)
                takes_nodes = any(not e.parameters or name in e.parameters for e in described)
                if (given.nodes is not None or given.centres) and not takes_nodes:
                    raise FitkitError(
                        "An exchange file has its own nodes. To scan others, give them under "
                        f"[scan] as over.{name}."
                    )

    def _require_effects(self, terms: Sequence[Experiment]) -> None:
        """Refuse a parameter that nothing depends on, as when a sample's `scale` is forgotten."""
        used = {name for term in terms for name in used_parameters(term)}
        idle = [name for name in self.spec.parameters if name not in used]
        if idle:
            with self.at(f"parameters.{idle[0]}"):
                raise FitkitError(
                    f'No sample depends on it. Give one scale = "{idle[0]}", or counts on its '
                    "nodes and the list of their `parameters`."
                )

    def _warn_of_repeated_constraints(self, cost: CostFunction) -> None:
        measurements = Counter(filter(None, map(as_constraint, cost.experiments)))
        for (name, value, error), count in measurements.items():
            if count > 1:
                warnings.warn(
                    f"{self.place} has the constraint {name} = {value:g} ± {error:g} more than "
                    "once, with those in its exchange files. If that is one measurement, keep one.",
                    FitkitWarning,
                    stacklevel=3,
                )

    def _experiment(self, label: str, spec: ExperimentSpec) -> CostFunction:
        key = f"experiments.{label}"
        cost = self._term(key, label, spec)
        if spec.fixed_nuisances:
            with self.at(f"{key}.fixed_nuisances"):
                cost = cost.with_fixed(spec.fixed_nuisances)
        for name, given in spec.scanned_nuisances.items():
            with self.at(f"{key}.scanned_nuisances.{name}"):
                cost = cost.with_parameters(self._parameter(name, given, {}))
        return cost

    def _term(self, key: str, label: str, spec: ExperimentSpec) -> CostFunction:
        parameters = self._parameters(key, spec)
        data = self._dataset(key, label, spec)
        model = self._model(key, spec, parameters)
        options = self._cost_options(key, spec, data)
        if spec.form == "poisson":
            with self.at(key):
                return CostFunction(model, data, **options)
        total = None
        if spec.total_covariance is not None:
            with self.at(f"{key}.total_covariance"):
                matrix = self.sources.arrays(
                    spec.total_covariance, spec.order, parameters, symmetric=True
                )
                total = matrix_on_bins(matrix, parameters, data)
        with self.at(key):
            return GaussianCost(model, data, form=spec.form, covariance=total, **options)

    def _parameters(self, key: str, spec: ExperimentSpec) -> list[Parameter]:
        specs = self.spec.parameters
        if spec.parameters is not None:
            specs = {
                name: self.spec.parameters.get(name, ParameterSpec()).overridden(changes)
                for name, changes in spec.parameters.items()
            }
        if not specs:
            with self.at(key):
                raise FitkitError("It has no parameters. Add a table such as [parameters.mass].")
        in_prediction = self._nodes_in_prediction(key, spec, specs)
        parameters = []
        for name, given in specs.items():
            with self.at(f"parameters.{name}"):
                parameters.append(self._parameter(name, given, in_prediction))
        return parameters

    def _nodes_in_prediction(
        self, key: str, spec: ExperimentSpec, parameters: Mapping[str, ParameterSpec]
    ) -> dict[str, NodeAxis]:
        """The nodes that the prediction's sources have, if some parameters give none."""
        missing = {name for name, given in parameters.items() if given.nodes is None}
        grids = {"expected": (spec.expected, list(parameters))}
        if spec.samples is not None:
            grids = {
                f"samples.{name}": (sample.scale_grid or sample.counts, sample.parameters or [])
                for name, sample in spec.samples.items()
            }
        nodes: dict[str, NodeAxis] = {}
        for name, (source, axes) in grids.items():
            if missing.intersection(axes).difference(nodes):
                with self.at(f"{key}.{name}"):
                    nodes = self.sources.node_axes(source, axes) | nodes
        return nodes

    def _parameter(
        self, name: str, given: ParameterSpec, in_prediction: Mapping[str, NodeAxis]
    ) -> Parameter:
        if given.nodes is not None:
            nodes = self.sources.values(given.nodes)
        elif name in in_prediction:
            axis = in_prediction[name]
            if given.centres is None and axis.is_logarithmic:
                warnings.warn(
                    f"{self.place}: the bins of {axis.place} are even on a log scale, so each has "
                    "two middles. The nodes are put halfway between the edges, as by ROOT's "
                    f'GetBinCenter. Under [parameters.{name}], write centres = "arithmetic" if the '
                    'prediction was made there, or else centres = "geometric" or its `nodes`.',
                    FitkitWarning,
                    stacklevel=2,
                )
            nodes = axis.nodes(given.centres or "arithmetic")
        else:
            raise FitkitError(
                "It has no nodes, and no sample lists it among its `parameters`. Give the values "
                "to scan, as in nodes = { start = 0, stop = 5, count = 21 }."
            )
        options = given.model_dump(exclude={"nodes", "centres"}, exclude_none=True)
        return Parameter(name, nodes, **options)

    def _dataset(self, key: str, label: str, spec: ExperimentSpec) -> Dataset:
        # It is built in steps, so that an error names the key that is at fault.
        with self.at(f"{key}.data"):
            counts = self.sources.arrays(spec.data, spec.order)
            data = Dataset(counts, label=label, order=spec.order)
        if spec.variances is not None:
            with self.at(f"{key}.variances"):
                variances = self.sources.arrays(spec.variances, spec.order)
                data = Dataset(counts, variances=variances, label=label, order=spec.order)
        if spec.mask is not None:
            with self.at(f"{key}.mask"):
                data = data.masked(spec.mask)
        if spec.within is not None:
            with self.at(f"{key}.within"):
                data = data.within(*spec.within)
        return data

    def _model(self, key: str, spec: ExperimentSpec, parameters: list[Parameter]) -> Model:
        def arrays(name: str, given: Any, symmetric: bool = False) -> Any:
            with self.at(f"{key}.{name}"):
                return self.sources.arrays(given, spec.order, parameters, symmetric=symmetric)

        def by_source(kind: str, sources: Mapping[str, Any]) -> dict[str, Any]:
            return {name: arrays(f"{kind}.{name}", given) for name, given in sources.items()}

        expected = arrays("expected", spec.expected)
        systematics: Any = {
            "covariance": arrays("covariance", spec.covariance, symmetric=True),
            "fractional_covariance": arrays(
                "fractional_covariance", spec.fractional_covariance, symmetric=True
            ),
            "sources": by_source("sources", spec.sources),
            "fractional_sources": by_source("fractional_sources", spec.fractional_sources),
        }
        if spec.samples is not None:
            reader = SampleReader(self.sources, spec, lambda name: self.at(f"{key}.{name}"))
            samples = reader.samples(parameters)
            options = reader.options()
            with self.at(key):
                return Model.from_samples(parameters, samples, **options, **systematics)
        with self.at(key):
            return Model.from_grid(
                parameters, expected, interpolation=spec.interpolation, **systematics
            )

    def _cost_options(self, key: str, spec: ExperimentSpec, data: Dataset) -> dict[str, Any]:
        options: dict[str, Any] = {"systematics": spec.systematics}
        if spec.data_weights in READINGS:
            options["data_weights"] = spec.data_weights
        else:
            with self.at(f"{key}.data_weights"):
                self._require_source(spec.data_weights)
                weights = self.sources.arrays(spec.data_weights, spec.order)
                options["data_weights"] = _by_bin(weights)
        if spec.free_normalisations is not None:
            with self.at(f"{key}.free_normalisations"):
                groups = self.sources.arrays(spec.free_normalisations, spec.order)
                options["free_normalisations"] = _group_numbers(groups, data)
            options["errors_in_data_unit"] = spec.errors_in_data_unit or self._is_exchanged(spec)
        return options

    def _require_source(self, data_weights: Any) -> None:
        """Refuse a bare word that names no file, which is a misspelt way to read the weights."""
        is_word = isinstance(data_weights, str) and not set(data_weights) & set("./\\:")
        if is_word and not os.path.exists(self.sources.locate(data_weights)):
            error = unknown_name("data_weights", data_weights, READINGS)
            raise FitkitError(f"{error} You may also give the weights, as numbers or a file.")

    def _is_exchanged(self, spec: ExperimentSpec) -> bool:
        """Whether the prediction is an exchange file's, whose errors are in the data's unit."""
        if not isinstance(spec.expected, str):
            return False
        file, _ = split_source(self.sources.locate(spec.expected))
        return format_suffix(file) == ".root" and stored_format(file) == EXCHANGE_FORMAT


def as_constraint(experiment: Experiment) -> Measurement | None:
    """What an experiment measures, if it is a χ² whose one bin is its one parameter itself."""
    model = experiment.model
    if experiment.form != "chi2" or len(model.parameters) != 1 or model.bins != 1 or model.on_nodes:
        return None
    extras = (model.covariance, model.fractional_covariance, model.composition, experiment.groups)
    if experiment.source_names or any(extra is not None for extra in extras):
        return None
    if experiment.total is None or experiment.total.constant is None:
        return None
    points = probe_points(model.parameters)
    if not np.array_equal(model.expected.at(points, model.grid), points):
        return None
    error = experiment.total.constant.item() ** 0.5
    return Measurement(model.parameters[0].name, experiment.data.counts.item(), error)


def _constraint(parameters: Sequence[Parameter], label: str, spec: ConstraintSpec) -> Constraint:
    parameter = parameters[position(parameters, spec.parameter or label)]
    if spec.limits is not None:
        low, high = spec.limits
        nodes = np.unique(np.clip(parameter.nodes, -np.inf if low is None else low, high))
        parameter = Parameter(parameter.name, nodes, limits=(low, high))
    # A table that is named after its parameter leaves the constraint its default label.
    return Constraint(parameter, spec.value, spec.error, label=label if spec.parameter else None)


def _by_bin(given: Any) -> Any:
    """A histogram whose axis only numbers the bins is a flat list of them."""
    if isinstance(given, Binned) and len(given.axes) == 1 and given.axes[0].numbers_its_bins:
        return given.values
    return given


def _group_numbers(given: Any, data: Dataset) -> Ints:
    """Group numbers, which files hold as floats: one for all bins, one for each, or by channel."""
    if isinstance(given, list):
        given = regular_array(given, "The list of groups")
    if isinstance(given, dict):
        by_channel = {channel.name: np.full(channel.shape, NO_GROUP) for channel in data.channels}
        for name, groups in given.items():
            shape = data.channel(name).shape
            is_one = not isinstance(groups, list) and np.ndim(groups) == 0
            by_channel[name] = np.full(shape, groups) if is_one else groups
        given = by_channel
    if isinstance(given, dict) or np.ndim(given):
        given = data.flatten(given, "the list of groups")
    if np.any(given % 1):
        raise FitkitError("The groups are not whole numbers. Number them from 0, and -1 for none.")
    return np.asarray(given, dtype=int)
