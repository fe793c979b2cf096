"""An expected result with its 1σ and 2σ bands."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from fitkit.arrays import Floats
from fitkit.errors import FitkitError
from fitkit.inputs.parameter import Parameter
from fitkit.printing import Part, Table, as_html, as_text
from fitkit.scan.distribution import significance_level
from fitkit.scan.regions import degrees_of_freedom
from fitkit.studies.parts import roles
from fitkit.studies.surface import Surface

SIGMAS = (-2, -1, 0, 1, 2)
LEAST_EXPERIMENTS = 200  # puts about five beyond each 2σ edge


@dataclass(frozen=True, eq=False, repr=False)
class Bands:
    """What `sensitivity` and `cls` give.

    Attributes
    ----------
    expected
        A `Surface` for each of −2, −1, 0, 1 and 2 sigmas. The region grows from each to the next.
    observed
        That of the data, for CLs.
    asimov
        That of the Asimov data, for a sensitivity.
    quantity
        What the surfaces hold: "p-value" or "CLs".
    settings
        The method, the true point, and how any toys were thrown.
    """

    parameters: tuple[Parameter, ...]
    expected: Mapping[int, Surface]
    observed: Surface | None
    asimov: Surface | None
    quantity: str
    settings: Mapping[str, Any]

    @property
    def median(self) -> Surface:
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
        else:
            what = "CLs" if self.quantity == "CLs" else "Feldman-Cousins sensitivity"
            what += " from toys" if self.settings["method"] == "toys" else " by asymptotic formulae"
        truth = ", ".join(f"{name} = {x:g}" for name, x in self.settings["truth"].items())
        return f"{what}, expected for {truth}"

    @property
    def usual_level(self) -> float:
        """The confidence level that is printed and plotted unless another is asked for."""
        return 0.95 if self.quantity == "CLs" else 0.90

    @property
    def surfaces(self) -> dict[str, Surface]:
        """Every surface, by its name in tables."""
        named = {"observed": self.observed, "Asimov": self.asimov}
        centre = "0σ" if self.by_wilks else "median"
        named |= {f"{n:+d}σ" if n else centre: own for n, own in self.expected.items()}
        return {name: own for name, own in named.items() if own is not None}

    def tables(self, cl: float | None = None) -> list[Part]:
        """The region of each surface at one level."""
        cl = self.usual_level if cl is None else cl
        rows = [[name, _region(own, cl)] for name, own in self.surfaces.items()]
        table = Table(["", f"Accepted at {100 * cl:.10g}% CL"], rows)
        return [self.title, roles(self.parameters, self.settings), table]

    def to_dict(self, cl: float | None = None) -> dict[str, Any]:
        """Every surface and its region at one level, ready for JSON, as `fitkit study` gives it."""
        cl = self.usual_level if cl is None else cl
        significance_level(cl)
        parameters = [
            {f.name: getattr(p, f.name) for f in fields(p)} | {"nodes": p.nodes.tolist()}
            for p in self.parameters
        ]
        return {
            "cl": cl,
            "quantity": self.quantity,
            "parameters": parameters,
            "observed": self.observed and self.observed.to_dict(cl),
            "asimov": self.asimov and self.asimov.to_dict(cl),
            "expected": {str(n): own.to_dict(cl) for n, own in self.expected.items()},
            "settings": dict(self.settings),
        }

    def __repr__(self) -> str:
        return as_text(self.tables())

    def _repr_html_(self) -> str:
        return as_html(self.tables())


def band_surfaces(
    parameters: tuple[Parameter, ...],
    values: Floats,
    errors: Floats,
    toys: NDArray[Any] | None,
    settings: Mapping[str, Any],
) -> dict[int, Surface]:
    """A surface for each of `SIGMAS`, the first axis. Their edges keep the order of the values."""
    # An outer band has the larger errors, so its own floor could lift it over the next one.
    floors = np.minimum.accumulate(np.maximum(values, errors / 2)[::-1])[::-1]
    return {
        n: Surface(parameters, values[i], errors[i], toys, settings, floors[i])
        for i, n in enumerate(SIGMAS)
    }


def band_edges(values: Floats) -> tuple[Floats, Floats]:
    """The quantiles of `SIGMAS` over the last axis, as a new first one, and their errors."""
    shares = ndtr(np.array(SIGMAS, float))
    spread = np.sqrt(shares * (1 - shares) / values.shape[-1])
    below, edges, above = np.quantile(
        values, np.clip([shares - spread, shares, shares + spread], 0, 1), -1, method="inverted_cdf"
    )
    return edges, (above - below) / 2


def tail_shares(values: Floats, thresholds: Floats, tolerance: float) -> Floats:
    """The share of `values` at or above each threshold. NaN, a failed fit, is above all."""
    return 1 - np.searchsorted(np.sort(values), thresholds - tolerance) / len(values)


def share_errors(shares: Floats, n_toys: int) -> Floats:
    """The binomial error of shares of toys, which is never less than one toy."""
    return np.sqrt(np.maximum(shares * (1 - shares), 1 / n_toys) / n_toys)


def _region(surface: Surface, cl: float) -> str:
    first, *others = surface.parameters
    try:
        if others or first.discrete:
            return f"{surface.accepted(cl).sum()} of {surface.values.size} nodes"
        found = surface.intervals(first.name, cl)
    except FitkitError as error:
        return f"refused. {error}"
    return " and ".join(f"{first.name} in {interval.text}" for interval in found) or "no node"
