"""Writing a cost of samples as a workspace, if HistFactory can express it."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fitkit.arrays import Floats, Ints
from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike, open_file
from fitkit.files.writing import atomic_write
from fitkit.likelihood.costs.function import CostFunction
from fitkit.likelihood.nuisances.variables import Variable
from fitkit.model.experiment import Experiment
from fitkit.model.parameter import position
from fitkit.model.samples.composition import NO_FACTOR, Component, Composition, Response
from fitkit.store.workspaces.contents import Workspace
from fitkit.store.workspaces.documents import Document
from fitkit.store.workspaces.schema import VERSION

# JSON has no infinity, so a missing limit is written as so many sigmas, or times a factor's size.
FAR_SIGMAS = 20
FAR_FACTOR = 100

Json = dict[str, Any]


class _Region(NamedTuple):
    """One channel of the workspace, with the bins of its experiment that are in the fit."""

    name: str
    experiment: Experiment
    composition: Composition
    bins: Ints


class _BinFactors(NamedTuple):
    """The factors of one modifier. Only free ones, which have no `region`, can serve several."""

    name: str
    members: list[str]
    region: str | None


def write_workspace(
    cost: CostFunction, path: PathLike, *, poi: str | None = None, overwrite: bool = False
) -> None:
    """Write a cost as a HistFactory workspace in pyhf's JSON.

    Its models must be made of samples with fixed counts, which parameters scale. A `Norm`, a
    `Shape` and most kinds of `Factor` have a modifier. What has none is refused, with the reason.
    Masked bins are left out. A factor for each bin of several channels is written as one for each
    channel, with the channel's name after its own.

    Parameters
    ----------
    cost : CostFunction
        Of one experiment or several, with its data.
    path : path
        The file, which is compressed if it ends in .gz, .bz2 or .xz.
    poi : str, optional
        The measurement's parameter of interest; by default the first parameter.
    overwrite : bool
        Whether to replace a file that exists.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Norm, Parameter, Sample, read_workspace
    >>> signal = Sample("signal", [5], scale="mu")
    >>> background = Sample("background", [50], variations={"rate": Norm(down=0.9, up=1.1)})
    >>> mu = Parameter("mu", [0, 5, 10], limits=(0, 10))
    >>> cost = CostFunction(Model.from_samples([mu], [signal, background]), [70])
    >>> write_workspace(cost, "search.json")
    >>> round(read_workspace("search.json").fit().values["mu"], 2)
    4.0
    """
    if not isinstance(cost, CostFunction):
        raise FitkitError(f"{cost!r} cannot be written as a workspace. Give a CostFunction.")
    chosen = cost.parameters[0 if poi is None else position(cost.parameters, poi)]
    regions = list(_regions(cost))
    writer = _ModifierWriter(cost)
    channels = [{"name": region.name, "samples": writer.samples(region)} for region in regions]
    config = {"poi": chosen.name, "parameters": list(writer.settings.values())}
    content = {
        "channels": channels,
        "observations": [
            {"name": region.name, "data": region.experiment.data.counts[region.bins].tolist()}
            for region in regions
        ],
        "measurements": [{"name": " + ".join(cost.labels), "config": config}],
        "version": VERSION,
    }
    Workspace(Document(content, "The new workspace"), None)  # refuses names that clash
    with (
        atomic_write(path, overwrite=overwrite) as temporary,
        open_file(temporary, "wt", encoding="utf-8") as file,
    ):
        file.write(json.dumps(content))


def _regions(cost: CostFunction) -> Iterator[_Region]:
    for label, experiment in zip(cost.labels, cost.experiments, strict=True):
        composition = _expressible(label, experiment)
        for channel in experiment.data.channels:
            bins = np.arange(experiment.model.bins)[channel.bins]
            bins = bins[experiment.data.used[bins]]
            names = [channel.name] if len(cost.experiments) == 1 else [label, channel.name]
            if len(bins):
                yield _Region("_".join(filter(None, names)) or label, experiment, composition, bins)


def _expressible(label: str, experiment: Experiment) -> Composition:
    """An experiment's samples, unless it has something that no workspace can."""
    model = experiment.model
    composition = model.composition
    if composition is None or experiment.form != "poisson":
        raise _refusal(f"{label!r} is no Poisson cost of samples", "Use Model.from_samples")
    matrices = (model.covariance, model.fractional_covariance, composition.covariance)
    obstacles = {
        "a sample that is a function or a grid": composition.templates,
        "a covariance matrix": any(matrix is not None for matrix in matrices),
        "sources, which a Shape could replace": model.sources or model.fractional_sources,
        "correlated constraints": composition.correlations,
        "a free Norm or Shape": any(
            prior.is_in_sigmas and prior.constraint == "none"
            for prior in composition.priors.values()
        ),
        "clipped samples, which are a choice of the reader": composition.clipped,
        "free normalisations, which a Factor could replace": experiment.groups is not None,
        "weighted data": experiment.weights is not None,
        "ignored systematics": experiment.systematics == "ignore",
        "a discrete or periodic parameter": any(p.discrete or p.period for p in model.parameters),
    }
    found = [what for what, present in obstacles.items() if present]
    if found:
        raise _refusal(f"{label!r} has {found[0]}", "Leave that out, or use save_exchange")
    return composition


class _ModifierWriter:
    """Writes samples, and gathers the `settings` of their parameters for the measurement."""

    def __init__(self, cost: CostFunction) -> None:
        self.settings: dict[str, Json] = {}
        self._parameters = {parameter.name: parameter for parameter in cost.parameters}
        self._variables = {variable.name: variable for variable in cost.model.nuisances.variables}
        self._groups: dict[str, _BinFactors] = {}  # by each of their members

    def samples(self, region: _Region) -> list[Json]:
        """Those that have counts in a region, or may get some."""
        components = region.composition.components
        present = [component for component in components if _reach(component, region.bins).any()]
        return [
            {
                "name": component.name,
                "data": component.base[region.bins].tolist(),
                "modifiers": self._modifiers(region, component, present),
            }
            for component in present or components[:1]
        ]

    def _modifiers(
        self, region: _Region, component: Component, present: Sequence[Component]
    ) -> list[Json]:
        modifiers = []
        for name, bins in component.scales.items():
            if bins[region.bins].any():
                modifiers.append(self._modifier(name, "normfactor", None, [name]))
        for response in component.responses:
            name = region.experiment.source_names[response.nuisance]
            what = f"{name!r} on the sample {component.name!r}"
            if response.kind == "factor":
                modifier = self._factor(region, component, response, present, what)
            else:
                modifier = self._variation(name, response, component.base, region.bins, what)
            if modifier is not None:
                modifiers.append(modifier)
        if len({(item["name"], item["type"]) for item in modifiers}) < len(modifiers):
            raise _refusal(f"{component.name!r} has two like variations of one name", "Join them")
        return modifiers

    def _variation(
        self, name: str, response: Response, base: Floats, bins: Ints, what: str
    ) -> Json | None:
        table = response.table[:, bins]
        if response.kind == "spline":
            raise _refusal(f"{what} is a Spline", "Use a Shape, or save_exchange")
        if response.kind == "shape":
            down, up = (base[bins] + table).tolist()
            ends = {"lo_data": down, "hi_data": up}
            return self._modifier(name, "histosys", ends, [name]) if table.any() else None
        if np.ptp(table, axis=1).any():
            raise _refusal(f"{what} is a factor that differs between bins", "Use a Shape")
        if response.kind == "exponential":  # which the sextic of a normsys follows to 1e-4
            table = np.exp([-table[0], table[0]])
        ends = {"lo": table[0, 0], "hi": table[1, 0]}
        return self._modifier(name, "normsys", ends, [name]) if (table != 1).any() else None

    def _factor(
        self,
        region: _Region,
        component: Component,
        response: Response,
        present: Sequence[Component],
        what: str,
    ) -> Json | None:
        numbers = response.table[0, region.bins].astype(int)
        if (numbers == NO_FACTOR).all():
            return None
        name = region.experiment.source_names[response.nuisance]
        prior = region.composition.priors[response.nuisance]
        all_members = prior.member_names(name)
        members = [all_members[number] for number in dict.fromkeys(numbers)]
        if (numbers == NO_FACTOR).any() or len(members) not in (1, len(numbers)):
            raise _refusal(f"{what} groups the bins of a channel", "Split the channel")
        if not prior.per_bin and prior.constraint == "none":
            return self._modifier(name, "normfactor", None, members)
        if name == "lumi" and not prior.per_bin and prior.constraint == "gaussian":
            return self._modifier(name, "lumi", None, members)
        if len(members) < len(numbers):
            raise _refusal(
                f"{what} is one Factor for several bins, and a workspace has room for just one "
                "such, a Gaussian one called 'lumi'",
                _shared_factor_fix(name, response.nuisance),
            )

        own_name = name if members == all_members else f"{name}_{region.name}"
        group = _BinFactors(own_name, members, None if prior.constraint == "none" else region.name)
        groups = [self._groups.setdefault(member, group) for member in members]
        if any((other.members, other.region) != (members, group.region) for other in groups):
            raise _refusal(f"{what} is shared by several channels", "Give each its own")
        name = groups[0].name
        if prior.constraint == "none":
            return self._modifier(name, "shapefactor", None, members)
        carriers = [other for other in present if _carries(other, response.nuisance, region.bins)]
        if prior.constraint == "poisson" and len(carriers) > 1:
            raise _refusal(f"{what} is a Poisson factor on several samples", "Make it Gaussian")
        errors = self._errors(members, carriers, region.bins, what)
        kind = "shapesys" if prior.constraint == "poisson" else "staterror"
        return self._modifier(name, kind, errors.tolist(), members)

    def _errors(
        self, members: Sequence[str], carriers: Sequence[Component], bins: Ints, what: str
    ) -> Floats:
        """Each carrier's share of the absolute errors. Those of fixed factors are 0."""
        variables = [self._variables[member] for member in members]
        widths = np.array([0 if variable.fixed else variable.width for variable in variables])
        totals = np.sum([carrier.base[bins] for carrier in carriers], axis=0)
        acts = np.any([_reach(carrier, bins) for carrier in carriers], axis=0)
        if not widths.all() and (acts & (widths > 0) & (totals <= 0)).any():
            raise _refusal(f"{what} has an error in a bin that is not positive", "Merge that bin")
        return widths * np.maximum(totals, 0) / math.sqrt(len(carriers))

    def _modifier(self, name: str, kind: str, data: Any, members: Sequence[str]) -> Json:
        """A modifier. The settings of its parameter are noted."""
        variables = [self._variables[member] for member in members]
        starts, bounds = zip(*map(self._range, variables), strict=True)
        settings: Json = {"name": name, "inits": list(starts), "bounds": list(bounds)}
        if len({variable.fixed for variable in variables}) == 1:
            settings["fixed"] = variables[0].fixed
        elif kind == "shapefactor":
            settings["bounds"] = [
                [start, start] if variable.fixed else ends
                for variable, start, ends in zip(variables, starts, bounds, strict=True)
            ]
        if variables[0].constraint != "none":
            settings["auxdata"] = [variable.measurement for variable in variables]
        if kind in ("lumi", "staterror"):
            settings["sigmas"] = [variable.width for variable in variables]
        if kind == "shapesys":
            settings["factors"] = [variable.width**-2 for variable in variables]
        self.settings[name] = settings
        return {"name": name, "type": kind, "data": data}

    def _range(self, variable: Variable) -> tuple[float, list[float]]:
        """Where a variable starts, and its finite bounds."""
        is_in_sigmas = variable.constraint != "none" and variable.is_in_sigmas
        start = variable.start
        low = variable.low
        high = variable.high
        size = max(abs(start), 1)
        if variable.role == "parameter":
            parameter = self._parameters[variable.name]
            low, high = parameter.bounds
            start = float(np.clip(0 if is_in_sigmas else 1, *parameter.nodes[[0, -1]]))
            size = float(np.abs(parameter.nodes).max()) or 1
        far = abs(start) + FAR_SIGMAS if is_in_sigmas else FAR_FACTOR * size
        return start, [low if math.isfinite(low) else -far, high if math.isfinite(high) else far]


def _reach(component: Component, bins: Ints) -> np.ndarray:
    """In which of some bins a sample has counts, or gets some from its shifts."""
    shifts = [response.table for response in component.responses if response.kind == "shape"]
    return np.count_nonzero(np.vstack([component.base, *shifts])[:, bins], axis=0) > 0


def _carries(component: Component, nuisance: str, bins: Ints) -> bool:
    tables = [response.table for response in component.responses if response.nuisance == nuisance]
    return any((table[0, bins] != NO_FACTOR).any() for table in tables)


def _shared_factor_fix(name: str, name_in_model: str) -> str:
    """A sum renames a factor that its costs do not share, so the user's own name counts too."""
    if name_in_model != "lumi":
        return "Use a Norm, or call it 'lumi'"
    if name == name_in_model:
        return "Use a Norm, or make it Gaussian"
    return (
        "If the experiments have one luminosity error, list 'lumi' in combine's `shared`. If not, "
        "make all but one a Norm (a normsys) with a name of its own"
    )


def _refusal(cause: str, fix: str) -> FitkitError:
    return FitkitError(f"HistFactory cannot express this cost: {cause}. {fix}.")
