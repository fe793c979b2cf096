"""A workspace in the place of a card: with the nodes, toys and studies that suit one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike, existing_file, file_stem
from fitkit.likelihood.costs.function import CostFunction
from fitkit.model.parameter import Parameter
from fitkit.scan.result import ScanResult
from fitkit.store.cards.card import Card
from fitkit.store.cards.schema import ScanSpec
from fitkit.store.workspaces.contents import Workspace
from fitkit.store.workspaces.modifiers import McConstraint
from fitkit.store.workspaces.patches import Patch, PatchSource, read_patches
from fitkit.store.workspaces.ranges import nodes_about_fit, visible_strength
from fitkit.store.workspaces.reading import open_workspace, usual_poi, workspace_cost

SCAN_NODES = 20
SIGNAL_NODES = 8
SIGNAL_STUDIES = ("cls", "p_value", "sensitivity")  # in which a strength of 0 is the least


class Choices(NamedTuple):
    """How a command reads a workspace. `poi` stands for the `parameters` of `read_workspace`."""

    measurement: str | None = None
    poi: Sequence[str] = ()
    clip_samples: bool = False
    mc_constraint: McConstraint = "gaussian"

    def cost(self, workspace: Workspace, parameters: Sequence[str | Parameter]) -> CostFunction:
        """The workspace's cost, with these parameters of interest."""
        return workspace_cost(
            workspace,
            parameters=parameters,
            clip_samples=self.clip_samples,
            mc_constraint=self.mc_constraint,
        )

    def signal_cost(self, workspace: Workspace) -> CostFunction:
        """The cost of a signal strength that runs from 0 without end, whatever its bounds were."""
        if len(self.poi) > 1:
            raise FitkitError(
                f"--poi is {list(self.poi)}, and a signal has one strength. Give one."
            )
        name = self.poi[0] if self.poi else usual_poi(workspace)
        nodes = [0, visible_strength(workspace, name)]  # from which the fitter takes its steps
        return self.cost(workspace, [Parameter(name, nodes, limits=(0, None))])


@dataclass(frozen=True, eq=False)
class WorkspaceCard(Card):
    """What a card would say of a workspace: frequentist toys, and nodes that suit the data."""

    workspace: Workspace
    choices: Choices
    name: str

    @property
    def stem(self) -> str:
        """The workspace's name, followed by its patches'."""
        return self.name

    def scan(self, **changes: Any) -> ScanResult:
        """As `Card.scan`."""
        return super().scan(**{"over": self._nodes()} | changes)

    def study(self, name: str, **changes: Any) -> Any:
        """As `Card.study`. Those that test for a signal need no table."""
        if name not in SIGNAL_STUDIES:
            over = self._nodes() if name == "coverage" else None
            return Card.study(replace(self, over=over), name, **changes)
        cost = self.choices.signal_cost(self.workspace)
        strength = cost.parameters[0].name
        tables: dict[str, Any] = {
            "cls": {
                "strength": strength,
                "method": "asymptotic" if changes.get("n_toys") is None else "toys",
            },
            "p_value": {"point": {strength: 0}},
            "sensitivity": {"truth": {strength: 0}},
        }
        over = {strength: nodes_about_fit(cost, SIGNAL_NODES)}
        return Card.study(replace(self, cost=cost, over=over, studies=tables), name, **changes)

    def _nodes(self) -> dict[str, Any]:
        names = [parameter.name for parameter in self.cost.parameters]
        if len(names) == 1:
            return {names[0]: nodes_about_fit(self.cost, SCAN_NODES)}
        costs = {name: self.choices.cost(self.workspace, [name]) for name in names}
        return {name: nodes_about_fit(cost, SCAN_NODES // 2) for name, cost in costs.items()}


def workspace_card(path: PathLike, patch: PatchSource | None, choices: Choices) -> Card:
    """A workspace as a card. Its results go to the current folder."""
    file = existing_file(path)
    patches = read_patches(patch)
    workspace = open_workspace(file, patches, choices.measurement)
    name = result_stem(file, patches)
    return WorkspaceCard(
        path=file,
        cost=choices.cost(workspace, choices.poi),
        fixed={},
        over=None,
        output=Path(f"{name}-scan.root"),
        settings=ScanSpec(ensemble="profiled"),
        studies={"cls": {}},
        workspace=workspace,
        choices=choices,
        name=name,
    )


def result_stem(workspace: Path, patches: Sequence[Patch]) -> str:
    """What the names of results start with. A patch's name is a user's text, and no path."""
    names = [re.sub(r"[^\w.+-]", "_", patch.name) for patch in patches]
    return "-".join([file_stem(workspace, ".json"), *names])
