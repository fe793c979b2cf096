"""An expected result with its 1σ and 2σ bands."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from fitkit.arrays import Floats
from fitkit.errors import FitkitError
from fitkit.inputs.parameter import Parameter
from fitkit.printing import Part, Table, as_html, as_text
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
        """The median expected result."""
        return self.expected[0]

    @property
    def usual_level(self) -> float:
        """The confidence level that is printed and plotted unless another is asked for."""
        return 0.95 if self.quantity == "CLs" else 0.90

    @property
    def surfaces(self) -> dict[str, Surface]:
        """Every surface, by its name in tables."""
        named = {"observed": self.observed, "Asimov": self.asimov}
        named |= {f"{n:+d}σ" if n else "median": own for n, own in self.expected.items()}
        return {name: own for name, own in named.items() if own is not None}

    def tables(self, cl: float | None = None) -> list[Part]:
        """The region of each surface at one level."""
        cl = self.usual_level if cl is None else cl
        rows = [[name, _region(own, cl)] for name, own in self.surfaces.items()]
        truth = ", ".join(f"{name} = {x:g}" for name, x in self.settings["truth"].items())
        return [
            f"{self.quantity} ({self.settings['method']}), expected for {truth}",
            Table(["", f"Accepted at {100 * cl:.10g}% CL"], rows),
        ]

    def __repr__(self) -> str:
        return as_text(self.tables())

    def _repr_html_(self) -> str:
        return as_html(self.tables())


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
