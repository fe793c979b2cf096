"""The exchange file: all that one experiment hands another for a joint fit."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from fitkit.errors import FitkitError, unknown_name
from fitkit.files.paths import PathLike, existing_file
from fitkit.files.writing import atomic_write, require_suffix
from fitkit.likelihood.costs.function import CostFunction
from fitkit.model.experiment import COUNTED_FORMS, Experiment
from fitkit.model.fingerprint import fingerprint
from fitkit.model.model import with_composition
from fitkit.model.samples.composition import Composition, in_order
from fitkit.model.weights import READINGS
from fitkit.store.cards.assembly import Assembler, as_constraint
from fitkit.store.cards.description import AnalysisSpec, ExperimentSpec, ParameterSpec
from fitkit.store.cards.spec import checked
from fitkit.store.container import EXCHANGE_FORMAT, require_header
from fitkit.store.exchange_layout import described_limits, write_experiments
from fitkit.store.gridding import on_grid


def load_exchange(
    path: PathLike,
    *,
    label: str | None = None,
    data_weights: Literal["sumw2", "ignore"] | None = None,
) -> CostFunction:
    """Read the cost in an exchange file, such as `save_exchange` writes.

    Parameters
    ----------
    path
        The ROOT file.
    label
        Replaces the experiment's name, if the file holds one experiment.
    data_weights
        As for `CostFunction`, in the experiments of counts for which the file does not say.

    Returns
    -------
    CostFunction
        All the file's experiments and constraints. Join several costs with `+` or `combine`,
        whatever their grids.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter
    >>> signal = Parameter("signal", [0, 10, 20], limits=(0, 20))
    >>> cost = CostFunction(Model.from_grid([signal], [[3], [13], [23]]), [7])
    >>> path = save_exchange(cost, "counting.root", overwrite=True)
    >>> round(load_exchange(path, label="theirs").fit().values["signal"], 1)
    4.0
    """
    if data_weights not in (None, *READINGS):
        raise unknown_name("data_weights", str(data_weights), READINGS)
    return open_exchange(path, label, {}, data_weights)


def open_exchange(
    path: PathLike,
    label: str | None,
    changes: Mapping[str, ParameterSpec],
    data_weights: str | None,
) -> CostFunction:
    """As `load_exchange`, with the limits, periods and labels of some parameters changed."""
    file = existing_file(path)
    spec = checked(AnalysisSpec, require_header(file, EXCHANGE_FORMAT), file)
    experiments = {}
    for name, experiment in spec.experiments.items():
        update: dict[str, Any] = {
            "parameters": _changed_parameters(spec, experiment, changes),
            "errors_in_data_unit": True,  # which the format requires
        }
        if experiment.data_weights is None and experiment.form in COUNTED_FORMS:
            update["data_weights"] = data_weights
        renamed = label if label and len(spec.experiments) == 1 else name
        experiments[renamed] = experiment.model_copy(update=update)
    spec = spec.model_copy(update={"experiments": experiments})
    return Assembler(spec, file, lambda name: f"{file}:{name}").cost()


def _changed_parameters(
    spec: AnalysisSpec, experiment: ExperimentSpec, changes: Mapping[str, ParameterSpec]
) -> dict[str, ParameterSpec]:
    """An experiment's parameters with the changes, but on the nodes of the file's grid."""
    unset = ParameterSpec()
    parameters = {}
    for name, stored in (experiment.parameters or dict.fromkeys(spec.parameters, unset)).items():
        nodes = spec.parameters.get(name, unset).overridden(stored).nodes
        changed = stored.overridden(changes.get(name, unset))
        parameters[name] = changed.model_copy(update={"nodes": nodes})
    return parameters


def save_exchange(cost: CostFunction, path: PathLike, *, overwrite: bool = False) -> Path:
    """Write a cost's data, predictions and systematic errors to a ROOT file.

    A model that is a function is put on a grid that reaches its limits, with nodes fine enough for
    −2 ln L to be right to 0.01. Of samples, each function gets a grid of its own parameters, and
    all else is kept exactly. The file is read back before it takes its name, and a cost that it
    does not hold in full is refused.

    Parameters
    ----------
    cost
        Any experiments, with any constraints on their parameters.
    path
        It must end in .root.
    overwrite
        Whether an existing file may be replaced.

    Returns
    -------
    Path
        The file, which `load_exchange` and cards read.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter, read_array
    >>> signal = Parameter("signal", [0, 10, 20], limits=(0, 20))
    >>> cost = CostFunction(Model.from_grid([signal], [[3], [13], [23]]), [7], label="far")
    >>> path = save_exchange(cost, "counting.root", overwrite=True)
    >>> read_array("counting.root:far/data")
    array([7.])
    """
    if not isinstance(cost, CostFunction):
        raise FitkitError(f"The cost is a {type(cost).__name__}. Give a CostFunction, then a path.")
    require_suffix(path, ".root", "The exchange file")
    with atomic_write(path, overwrite=overwrite) as temporary:
        experiments = {}
        constraints = {}
        for label, experiment in zip(cost.labels, cost.experiments, strict=True):
            measurement = as_constraint(experiment)
            if measurement is None:
                experiments[label] = _as_stored(experiment)
            else:
                limits = described_limits(experiment.model.parameters[0])
                constraints[label] = measurement._asdict() | limits
        _require_measured(constraints, experiments)
        write_experiments(temporary, experiments, constraints)

        # The constraints come after the experiments, and are not compared.
        loaded = load_exchange(temporary).experiments
        for (label, given), read_back in zip(experiments.items(), loaded, strict=False):
            if fingerprint(given) != fingerprint(read_back):
                raise FitkitError(
                    f"{label!r} has something that an exchange file cannot hold, so {path} was not "
                    "written. Save the cost without it, and add it again after loading."
                )
    return Path(path)


def _require_measured(constraints: dict[str, Any], experiments: dict[str, Experiment]) -> None:
    measured = {
        parameter.name
        for each in experiments.values()
        for parameter in (*each.model.parameters, *each.promoted)
    }
    for constraint in constraints.values():
        if constraint["parameter"] not in measured:
            raise FitkitError(
                f"The cost has a constraint on {constraint['parameter']!r}, but no experiment that "
                "depends on it. Save it with one, or put the constraint in a card."
            )


def _as_stored(experiment: Experiment) -> Experiment:
    """The experiment on a grid, with its nuisances called as the whole cost calls them."""
    experiment = on_grid(experiment)
    names = experiment.source_names
    sources = experiment.model.sources
    fractional_sources = experiment.model.fractional_sources
    model = replace(
        experiment.model,
        sources={names[name]: shifts for name, shifts in sources.items()},
        fractional_sources={names[name]: shares for name, shares in fractional_sources.items()},
    )
    if model.composition is not None:
        model = with_composition(model, _renamed(model.composition, names))
    return experiment._replace(model=model, source_names={name: name for name in names.values()})


def _renamed(composition: Composition, names: Mapping[str, str]) -> Composition:
    components = []
    for component in composition.components:
        responses = (r._replace(nuisance=names[r.nuisance]) for r in component.responses)
        components.append(replace(component, responses=in_order(responses)))
    correlations = [
        correlation._replace(nuisances=tuple(names[name] for name in correlation.nuisances))
        for correlation in composition.correlations
    ]
    return replace(
        composition,
        components=tuple(components),
        priors={names[name]: prior for name, prior in composition.priors.items()},
        correlations=tuple(correlations),
    )
