"""An expected result with its 1σ and 2σ bands."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from fitkit.arrays import Floats
from fitkit.errors import FitkitError
from fitkit.model.parameter import Parameter
from fitkit.printing import Part, Table, as_html, as_text
from fitkit.scan.distribution import significance_level
from fitkit.scan.regions.margins import SHARED_SHIFTS, end_text
from fitkit.scan.regions.pvalues import PValues
from fitkit.scan.regions.region import degrees_of_freedom
from fitkit.scan.tails import share_errors
from fitkit.studies.parts import roles

SIGMAS = (-2, -1, 0, 1, 2)
MIN_EXPERIMENTS = 200  # puts about five beyond each 2σ edge


@dataclass(frozen=True, eq=False, repr=False)
class Bands:
    """What `sensitivity` and `cls` give.

    Attributes
    ----------
    expected
        The `PValues` for each of −2, −1, 0, 1 and 2 sigmas. The region grows from each to the next.
    observed
        That of the data, for CLs.
    asimov
        That of the Asimov data, for a cost's sensitivity.
    quantity
        What the surfaces hold: "p-value" or "CLs".
    settings
        The method, the true point, and how any toys were thrown.

    Examples
    --------
    >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
    >>> from fitkit.studies import cls
    >>> signal = Parameter("signal", range(61), limits=(0, 60))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 100), [100])
    >>> bands = cls(FCScanner(cost, ToyFactory(cost)), "signal", method="asymptotic")
    >>> for sigmas in (-1, 0, 1):
    ...     ((_, limit),) = bands.expected[sigmas].intervals("signal", 0.95)
    ...     print(f"{sigmas:+d} sigma: signal < {limit:.0f}")
    -1 sigma: signal < 15
    +0 sigma: signal < 21
    +1 sigma: signal < 30
    """

    parameters: tuple[Parameter, ...]
    expected: Mapping[int, PValues]
    observed: PValues | None
    asimov: PValues | None
    quantity: str
    settings: Mapping[str, Any]

    @property
    def median(self) -> PValues:
        """The median expected result, or its approximation if `by_wilks`."""
        return self.expected[0]

    @property
    def by_wilks(self) -> bool:
        """Whether Wilks' thresholds stand in for those of a Feldman-Cousins construction."""
        return bool(self.settings["method"] == "asimov")

    @property
    def title(self) -> str:
        """What was computed, and how."""
        if self.by_wilks:
            dof = degrees_of_freedom(self.parameters)
            what = f"Approximate sensitivity from Asimov data and Wilks' thresholds ({dof} d.o.f.)"
        elif self.quantity != "CLs":
            is_ratio = self.asimov is not None
            what = "Feldman-Cousins sensitivity from toys" if is_ratio else "Sensitivity from toys"
        elif self.settings["method"] == "toys":
            what = "CLs from toys"
        else:
            what = "CLs by asymptotic formulae"
        truth = ", ".join(f"{name} = {x:g}" for name, x in self.settings["truth"].items())
        return f"{what}, expected for {truth}"

    @property
    def usual_level(self) -> float:
        """The confidence level that is printed and plotted unless another is asked for."""
        usual = 0.95 if self.quantity == "CLs" else 0.90
        searched = self.settings.get("refine") or [usual]
        return usual if usual in searched else float(searched[0])

    @property
    def surfaces(self) -> dict[str, PValues]:
        """Every surface, by its name in tables."""
        named = {"observed": self.observed, "Asimov": self.asimov}
        centre = "0σ" if self.by_wilks else "median"
        for sigmas, edge in self.expected.items():
            named[f"{sigmas:+d}σ" if sigmas else centre] = edge
        return {name: surface for name, surface in named.items() if surface is not None}

    def tables(self, cl: float | None = None) -> list[Part]:
        """The region of each surface at one level.

        Parameters
        ----------
        cl
            The confidence level; by default 0.95 for CLs, and else 0.90.

        Returns
        -------
        list
            The title, the parameters' roles, and a `Table` with a row for each surface.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> from fitkit.studies import cls
        >>> signal = Parameter("signal", range(61), limits=(0, 60))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 100), [100])
        >>> bands = cls(FCScanner(cost, ToyFactory(cost)), "signal", method="asymptotic")
        >>> [row[0] for row in bands.tables(0.90)[-1].rows]
        ['observed', '-2σ', '-1σ', 'median', '+1σ', '+2σ']
        """
        cl = self.usual_level if cl is None else cl
        rows = [[name, self._region_text(surface, cl)] for name, surface in self.surfaces.items()]
        what = self.parameters[0].name + " accepted" if len(self.parameters) == 1 else "Region"
        table = Table(["", f"{what} at {100 * cl:.10g}% CL"], rows)
        return [self.title, roles(self.parameters, self.settings), table]

    def _region_text(self, surface: PValues, cl: float) -> str:
        """A surface's region. For limits in a plane, it is the strongest on a node."""
        name = self.settings.get("limit_on")
        if name is None or len(self.parameters) != 2:
            return surface.text(cl)
        (other,) = (parameter for parameter in self.parameters if parameter.name != name)
        limits = []
        for node in other.nodes.tolist():
            with suppress(FitkitError):  # there is no limit at this node
                at = {other.name: node}
                limit = surface.upper_limit(name, cl, at=at)
                limits.append((limit, surface.intervals(name, cl, at=at)[-1].errors[1], node))
        if not limits:
            return surface.text(cl)
        limit, error, node = min(limits)
        strongest = f"{name} < {end_text(limit, error)} at {other.name} = {node:g}"
        return f"{strongest}, the strongest limit on a node"

    def to_dict(self, cl: float | None = None) -> dict[str, Any]:
        """Every surface and its region at one level, ready for JSON, as `fitkit study` gives it.

        Parameters
        ----------
        cl
            The confidence level; by default 0.95 for CLs, and else 0.90.

        Returns
        -------
        dict
            With `cl`, `quantity`, `parameters`, `settings`, and the surfaces `observed`, `asimov`
            and `expected`. The last has one for each number of sigmas.

        Examples
        --------
        >>> from fitkit import CostFunction, FCScanner, Model, Parameter, ToyFactory
        >>> from fitkit.studies import cls
        >>> signal = Parameter("signal", range(61), limits=(0, 60))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: signal + 100), [100])
        >>> bands = cls(FCScanner(cost, ToyFactory(cost)), "signal", method="asymptotic")
        >>> list(bands.to_dict()["expected"])
        ['-2', '-1', '0', '1', '2']
        """
        cl = self.usual_level if cl is None else cl
        significance_level(cl)
        parameters = [
            asdict(parameter) | {"nodes": parameter.nodes.tolist()} for parameter in self.parameters
        ]
        return {
            "cl": cl,
            "quantity": self.quantity,
            "parameters": parameters,
            "observed": self.observed and self.observed.to_dict(cl),
            "asimov": self.asimov and self.asimov.to_dict(cl),
            "expected": {str(sigmas): edge.to_dict(cl) for sigmas, edge in self.expected.items()},
            "settings": dict(self.settings),
        }

    def __repr__(self) -> str:
        return as_text(self.tables())

    def _repr_html_(self) -> str:
        return as_html(self.tables())


def nested(edges: Sequence[PValues]) -> dict[int, PValues]:
    """The edges of the bands by their sigmas, each within the next."""
    found = {}
    outer = None
    for sigmas, edge in zip(reversed(SIGMAS), reversed(edges), strict=True):
        outer = replace(edge, within=outer)
        found[sigmas] = outer
    return dict(sorted(found.items()))


def band_shares(n_experiments: float) -> Floats:
    """The share of experiments below each of `SIGMAS`, as a last axis.

    The first row holds the true shares. The others are as they might come out among so many
    experiments, one for each of `SHARED_SHIFTS`.
    """
    shares = ndtr(np.array(SIGMAS, float))
    shifts = np.append(0, SHARED_SHIFTS)[:, None]
    return np.clip(shares + shifts * share_errors(shares, n_experiments), 0, 1)
