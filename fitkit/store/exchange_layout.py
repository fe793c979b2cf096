"""The objects and the description that an exchange file has for each experiment."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fitkit.arrays import Floats
from fitkit.files.binned import BinAxis, bare_axes
from fitkit.model.dataset import Dataset
from fitkit.model.experiment import Experiment
from fitkit.model.fields import Field
from fitkit.model.grid import Grid
from fitkit.model.parameter import Parameter
from fitkit.model.samples.composition import Component
from fitkit.store.cards.description import ExperimentSpec
from fitkit.store.cards.spec import channel_table
from fitkit.store.container import EXCHANGE_FORMAT, MAX_ROOT_AXES, RootWriter, create
from fitkit.store.described_samples import SampleDescriber

# The keys of an experiment or its parameters that version 1 lacks. A file without them is marked as
# that version, so that the other experiment can read it with any fitkit.
LATER_KEYS = frozenset(
    {"samples", "scanned_nuisances", "fixed_nuisances", "data_weights", "value_labels"}
)


def write_experiments(
    path: Path, experiments: dict[str, Experiment], constraints: dict[str, Any]
) -> None:
    """Write experiments that have no functions, and the descriptions of constraints, by label."""
    users = Counter(name for each in experiments.values() for name in each.source_names)
    shared = [name for name, count in users.items() if count > 1]
    with create(path) as file:
        described = {
            label: _ExperimentWriter(file, label, experiment).write()
            for label, experiment in experiments.items()
        }
        header = {"experiments": described, "constraints": constraints, "shared": shared}
        is_first_version = all(map(_fits_first_version, described.values()))
        file.header(EXCHANGE_FORMAT, _without_empty(header), 1 if is_first_version else None)


def _fits_first_version(experiment: dict[str, Any]) -> bool:
    return all(map(LATER_KEYS.isdisjoint, [experiment, *experiment["parameters"].values()]))


class _ExperimentWriter:
    """Writes one experiment into a folder: histograms, and a tree `grid` with an entry a node."""

    def __init__(self, file: RootWriter, label: str, experiment: Experiment) -> None:
        self._file = file
        self._experiment = experiment
        self._folder = file.new_name(label)
        self._tree = f"{self._folder}/grid"
        self._branches: dict[str, Floats] = {}
        # These names are reserved, so that no source, sample or channel takes one.
        for parameter in experiment.model.parameters:
            file.new_name(parameter.name, self._tree)
        file.new_name("data", self._folder)
        file.new_name("grid", self._folder)

    def write(self) -> dict[str, Any]:
        """Write the arrays, and return the description that an `ExperimentSpec` reads."""
        experiment = self._experiment
        model = experiment.model
        described = {
            "parameters": {p.name: _described_parameter(p) for p in model.parameters},
            "data": self._data(experiment.data),
            "data_weights": self._array("data_weights", experiment.weights),
            **self._prediction(),
            "covariance": self._array("covariance", model.covariance),
            "fractional_covariance": self._array(
                "fractional_covariance", model.fractional_covariance
            ),
            "sources": {
                name: self._array(f"source_{name}", shifts)
                for name, shifts in model.sources.items()
            },
            "fractional_sources": {
                name: self._array(f"fractional_source_{name}", shares)
                for name, shares in model.fractional_sources.items()
            },
            "interpolation": model.interpolation,
            "systematics": experiment.systematics,
            "form": experiment.form,
            "total_covariance": self._array("total_covariance", experiment.total),
            "free_normalisations": experiment.groups,
            "order": experiment.data.order,
            "mask": np.flatnonzero(~experiment.data.used).tolist(),
            "scanned_nuisances": {p.name: _with_nodes(p) for p in experiment.promoted},
            "fixed_nuisances": dict(experiment.fixed),
        }
        if self._branches:
            self._write_tree(self._tree, model.grid, self._branches)
        return {
            key: value
            for key, value in _without_empty(described).items()
            if not (isinstance(value, str) and value == ExperimentSpec.model_fields[key].default)
        }

    def _prediction(self) -> dict[str, Any]:
        """Write the expected counts or the samples, and return their keys."""
        model = self._experiment.model
        if model.composition is None:
            return {"expected": self._array("expected", model.expected)}
        return {
            # A parameter that only scales a sample has no grid to take its nodes from.
            "parameters": {p.name: _with_nodes(p) for p in model.parameters},
            **SampleDescriber(model, self._array, self._sample_grid).keys(),
            "errors_in_data_unit": self._experiment.groups is not None,
        }

    def _sample_grid(self, sample: Component, channels: Mapping[str, Floats]) -> dict[str, str]:
        """Write a sample's tree, with a branch for each channel. Returns the branches' paths."""
        tree = f"{self._folder}/{self._file.new_name(f'grid_{sample.name}', self._folder)}"
        for parameter in sample.grid.parameters:
            self._file.new_name(parameter.name, tree)
        names = {channel: self._file.new_name(channel or "counts", tree) for channel in channels}
        branches = {names[channel]: counts for channel, counts in channels.items()}
        self._write_tree(tree, sample.grid, branches)
        return {channel: f"{tree}/{name}" for channel, name in names.items()}

    def _write_tree(self, path: str, grid: Grid, branches: Mapping[str, Floats]) -> None:
        # Branches are looked up by the parameters' names, and are all that a grid's order rests on.
        names = [parameter.name for parameter in grid.parameters]
        self._file.tree(path, {**dict(zip(names, grid.points.T, strict=True)), **branches})

    def _array(self, name: str, array: Field | Floats | None) -> str | None:
        """Keep an array as a branch if it depends on the node, or else as a histogram.

        Returns its path in the file.
        """
        values = array.values if isinstance(array, Field) else array
        if values is None:
            return None
        if isinstance(array, Field) and array.on_nodes:
            branch = self._file.new_name(name, self._tree)
            self._branches[branch] = values.reshape(-1, *array.shape)
            return f"{self._tree}/{branch}"
        path = f"{self._folder}/{self._file.new_name(name, self._folder)}"
        self._file.histogram(path, values, bare_axes(values.shape), name)
        return path

    def _data(self, data: Dataset) -> Any:
        """Write a histogram for each channel. Returns its source, or those of named channels."""
        sources: dict[str, Any] = {}
        for channel in data.channels:
            name = "data"
            if channel.name:
                name = self._file.new_name(f"data_{channel.name}", self._folder)
            path = f"{self._folder}/{name}"
            if _histogram_holds(channel.axes):
                counts = data.unflatten(data.counts, channel.name)
                self._file.histogram(path, counts, channel.axes, "observed")
                sources[channel.name] = path
            else:
                counts = data.counts[channel.bins]
                self._file.histogram(path, counts, bare_axes(counts.shape), "observed")
                axes = [_described_axis(axis) for axis in channel.axes]
                sources[channel.name] = {"source": path, "axes": axes}
        return channel_table(sources)


def described_limits(parameter: Parameter) -> dict[str, Any]:
    """The key `limits`, if the parameter has any."""
    return {} if parameter.limits == (None, None) else {"limits": parameter.limits}


def _described_parameter(parameter: Parameter) -> dict[str, Any]:
    others: dict[str, Any] = {
        "period": parameter.period,
        "discrete": parameter.discrete,
        "label": parameter.label,
    }
    if parameter.value_labels:
        others["value_labels"] = {repr(x): text for x, text in parameter.value_labels.items()}
    return described_limits(parameter) | _without_empty(others)


def _with_nodes(parameter: Parameter) -> dict[str, Any]:
    return {"nodes": parameter.nodes} | _described_parameter(parameter)


def _described_axis(axis: BinAxis) -> dict[str, Any]:
    marks = {"edges": axis.edges, "points": axis.points, "names": axis.names, "label": axis.label}
    return {"size": axis.size} | _without_empty(marks)


def _histogram_holds(axes: tuple[BinAxis, ...]) -> bool:
    """Whether a ROOT histogram can say all that is known of these axes."""
    if len(axes) == 1 and _described_axis(axes[0]).keys() == {"size"}:
        return True
    return len(axes) <= MAX_ROOT_AXES and all(
        axis.edges is not None and axis.names is None and np.isfinite(axis.edges).all()
        for axis in axes
    )


def _without_empty(entries: dict[str, Any]) -> dict[str, Any]:
    """The entries that are not None, False or empty."""
    return {key: value for key, value in entries.items() if isinstance(value, np.ndarray) or value}
