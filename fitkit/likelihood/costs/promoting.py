"""The terms of a cost in which some nuisances are parameters, or are fixed."""

from collections.abc import Mapping, Sequence

from fitkit.errors import FitkitError, unknown_name
from fitkit.likelihood.nuisances.variables import Variable
from fitkit.likelihood.profile.joint import JointModel
from fitkit.model.experiment import Experiment
from fitkit.model.parameter import Parameter, require_values_by_name, scalar


def with_promoted(
    terms: Sequence[Experiment], model: JointModel, parameters: Sequence[Parameter]
) -> list[Experiment]:
    """The terms with the nuisances of these names as these parameters, within both their limits."""
    promoted = []
    for parameter in parameters:
        if not isinstance(parameter, Parameter) or parameter.period or parameter.discrete:
            raise FitkitError(
                f"{parameter!r} is no continuous Parameter without a period. Give one."
            )
        variable = _named(model, parameter.name)
        limits = (max(parameter.bounds[0], variable.low), min(parameter.bounds[1], variable.high))
        promoted.append(
            Parameter(parameter.name, parameter.nodes, limits=limits, label=parameter.label)
        )
    return [
        term._replace(promoted=(*term.promoted, *(p for p in promoted if _has(term, p.name))))
        for term in terms
    ]


def with_held(
    terms: Sequence[Experiment], model: JointModel, values: Mapping[str, float]
) -> list[Experiment]:
    """The terms with these nuisances fixed."""
    require_values_by_name(values)
    held = {}
    for name, given in values.items():
        variable = _named(model, name)
        held[name] = scalar(given, f"The value of {name!r}")
        if not variable.low <= held[name] <= variable.high:
            raise FitkitError(
                f"The nuisance {name!r} is fixed at {held[name]:g}, outside its limits "
                f"({variable.low:g}, {variable.high:g}). Change the value or widen the limits."
            )
    return [
        term._replace(fixed={**term.fixed, **{k: v for k, v in held.items() if _has(term, k)}})
        for term in terms
    ]


def _named(model: JointModel, name: str) -> Variable:
    named = {v.name: v for v in model.toy_model.nuisances.variables if v.role == "named"}
    if name not in named:
        raise unknown_name("nuisance", name, named)
    if any(parameter.name == name for parameter in model.parameters):
        raise FitkitError(f"{name!r} names both a parameter and a source. Rename one of them.")
    return named[name]


def _has(term: Experiment, name: str) -> bool:
    """Whether a term has the nuisance of this name, which may be one bin's factor."""
    return not {name, name.rpartition("[")[0]}.isdisjoint(term.source_names.values())
