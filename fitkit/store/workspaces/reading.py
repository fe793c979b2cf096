"""From a workspace to a cost of ordinary samples."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from fitkit.errors import FitkitError, FitkitWarning, unknown_name
from fitkit.likelihood.costs.function import CostFunction
from fitkit.model.dataset import Dataset
from fitkit.model.model import Model
from fitkit.model.parameter import Parameter
from fitkit.model.samples.sample import Sample
from fitkit.store.workspaces.contents import Workspace
from fitkit.store.workspaces.documents import JsonSource, load
from fitkit.store.workspaces.functions import sample_scales
from fitkit.store.workspaces.modifiers import (
    DEFAULTS,
    McConstraint,
    Modifiers,
    checked_settings,
    member_count,
)
from fitkit.store.workspaces.patches import Patch, PatchSource, patched, read_patches
from fitkit.store.workspaces.schema import require_workspace

NODES = 11  # of a parameter of interest that is given by name


def read_workspace(
    workspace: JsonSource,
    *,
    patch: PatchSource | None = None,
    measurement: str | None = None,
    parameters: Sequence[str | Parameter] | None = None,
    scales: Mapping[str, Callable[..., Any]] | None = None,
    clip_samples: bool = False,
    mc_constraint: McConstraint = "gaussian",
    label: str | None = None,
) -> CostFunction:
    """Read a HistFactory workspace in pyhf's JSON as a cost.

    Differences of its −2 ln L equal pyhf's wherever pyhf's means are positive. Its channels are in
    the order of their names, and its nuisances have the names of pyhf's `par_names`.

    Parameters
    ----------
    workspace : path or dict
        A JSON file, which may be compressed, or its contents, such as a `pyhf.Workspace`.
    patch : path, list, dict or JsonPatch, optional
        A file with a JSON patch, or its list of operations. Or one patch of a patchset, by its name
        or its values: "patchset.json:signal_300_100" or "patchset.json:300,100". Or one that was
        taken from a `pyhf.PatchSet`. Or a list of these, which are applied in turn.
    measurement : str, optional
        The measurement that gives the parameter of interest, bounds, starts and fixed values. By
        default it is the first.
    parameters : sequence of str or Parameter, optional
        The parameters of interest, in place of the measurement's; all else is a nuisance. A name
        keeps the workspace's bounds, and a `Parameter` brings its own nodes and limits. Those that
        only the `scales` take are given as `Parameter` objects.
    scales : dict of callable, optional
        Functions that take some of the `parameters` by keyword. One that is named like a
        `normfactor` takes its place, and one that is named like a sample multiplies it. Each
        returns a number, or a dict with a number or a factor for each bin of some channels.
    clip_samples : bool
        Whether a sample that its `histosys` take below zero counts as zero, as in ROOT.
    mc_constraint : {"gaussian", "poisson"}
        The constraint on each `staterror`. pyhf's is Gaussian, and ROOT's default is Poisson.
    label : str, optional
        The experiment's name in results; by default the measurement's.

    Returns
    -------
    CostFunction
        Of a model of samples. It can be fitted, scanned and combined like any other.

    Examples
    --------
    >>> from fitkit import Parameter, read_workspace
    >>> strength = {"name": "mu", "type": "normfactor", "data": None}
    >>> error = {"name": "rate", "type": "normsys", "data": {"lo": 0.9, "hi": 1.1}}
    >>> workspace = {
    ...     "channels": [{"name": "region", "samples": [
    ...         {"name": "signal", "data": [5], "modifiers": [strength]},
    ...         {"name": "background", "data": [50], "modifiers": [error]},
    ...     ]}],
    ...     "observations": [{"name": "region", "data": [70]}],
    ...     "measurements": [{"name": "search", "config": {"poi": "mu", "parameters": []}}],
    ...     "version": "1.0.0",
    ... }
    >>> round(read_workspace(workspace).fit().values["mu"], 2)
    4.0

    The strength as a function of a coupling:

    >>> coupling = Parameter("g", [0, 1, 2, 3], limits=(0, 5))
    >>> cost = read_workspace(workspace, parameters=[coupling], scales={"mu": lambda g: g**2})
    >>> round(cost.fit().values["g"], 2)
    2.0
    """
    return workspace_cost(
        open_workspace(workspace, read_patches(patch), measurement),
        parameters=parameters,
        scales=scales,
        clip_samples=clip_samples,
        mc_constraint=mc_constraint,
        label=label,
    )


def open_workspace(
    source: JsonSource, patches: Sequence[Patch], measurement: str | None
) -> Workspace:
    """A workspace with its patches, checked."""
    document = load(source, "The workspace")
    require_workspace(document)
    return Workspace(patched(document, patches), measurement)


def workspace_cost(
    workspace: Workspace,
    *,
    parameters: Sequence[str | Parameter] | None = None,
    scales: Mapping[str, Callable[..., Any]] | None = None,
    clip_samples: bool = False,
    mc_constraint: McConstraint = "gaussian",
    label: str | None = None,
) -> CostFunction:
    """As `read_workspace`, for one that is open."""
    if mc_constraint not in get_args(McConstraint):
        raise unknown_name("mc_constraint", mc_constraint, get_args(McConstraint))
    given = [parameters] if isinstance(parameters, str | Parameter) else parameters
    chosen = [_parameter(workspace, item) for item in given or [usual_poi(workspace)]]
    names = [parameter.name for parameter in chosen]
    functions = sample_scales(workspace, scales or {}, chosen)
    modifiers = Modifiers(workspace, mc_constraint, names, replaced=scales or {})
    samples = [
        Sample(
            name,
            {channel: np.array(values) for channel, values in counts.items()},
            variations=modifiers.variations[name],
            scale=functions.get(name, ()),
            parameters=[],
        )
        for name, counts in workspace.counts.items()
    ]
    try:
        with warnings.catch_warnings():
            # These are of numbers typed in a wrong unit. Published errors do reach 400%.
            warnings.filterwarnings("ignore", "At −1 and |In the error of ", FitkitWarning)
            model = Model.from_samples(
                chosen,
                samples,
                nuisances=modifiers.nuisances,
                clip_samples=clip_samples,
                channels=list(workspace.bins),
            )
        data = Dataset({channel: np.array(seen) for channel, seen in workspace.observed.items()})
        return CostFunction(model, data, label=workspace.measurement if label is None else label)
    except FitkitError as error:
        raise FitkitError(f"{workspace.place}: {error}") from None


def usual_poi(workspace: Workspace) -> str:
    """The measurement's parameter of interest, which some modifier must have."""
    if workspace.poi not in workspace.uses:
        factors = [name for name in workspace.uses if workspace.type_of(name) == "normfactor"]
        raise FitkitError(
            f"{workspace.place}: the parameter of interest is {workspace.poi!r}, and no sample has "
            "a modifier of that name. Add a signal with `patch` (--patch), or choose another with "
            f"`parameters` (--poi). The normfactors are: {', '.join(map(repr, factors)) or 'none'}."
        )
    return workspace.poi


def _parameter(workspace: Workspace, given: str | Parameter) -> Parameter:
    """A parameter of interest. One that is given by name has nodes across its bounds."""
    name = given.name if isinstance(given, Parameter) else given
    if name in workspace.uses and member_count(workspace, name) > 1:
        raise FitkitError(
            f"{workspace.place}: {name!r} has a factor for each bin. To make one of them a "
            f"parameter, use cost.with_parameters with a name such as '{name}[0]'."
        )
    if isinstance(given, Parameter):
        return given
    if name not in workspace.uses:
        raise FitkitError(f"{workspace.place}: {unknown_name('parameter', name, workspace.uses)}")
    usual = DEFAULTS[workspace.type_of(name)].bounds
    ((low, high),) = checked_settings(workspace, name).bounds or [usual]
    if low == high:
        raise FitkitError(
            f"{workspace.place}: the parameter of interest {name!r} has the bounds {[low, high]}. "
            "Widen them, or give it as a Parameter."
        )
    span = usual[1] - usual[0]  # of the nodes, where a bound is infinite
    first = low if np.isfinite(low) else min(usual[0], high - span)
    last = high if np.isfinite(high) else max(usual[1], first + span)
    return Parameter(name, np.linspace(first, last, NODES), limits=(low, high))
