"""The neutrino spectrum, and how a fluence at Earth becomes an emitted energy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, finite_array
from fitkit.errors import FitkitError
from fitkit.model.parameter import scalar
from fitkit_models.emission.inputs.distances import redshift

ERG_PER_GEV = 1.602176634e-3
CM_PER_MPC = 3.0856775814913673e24


@dataclass(frozen=True, kw_only=True)
class Spectrum:
    """The shape of the time-integrated spectrum dN/dE, in energies at Earth.

    Parameters
    ----------
    index
        dN/dE falls as E to the minus `index`.
    function
        dN/dE of an array of energies in GeV, up to a factor, in place of the power law.
    e_min_gev, e_max_gev
        The spectrum is zero outside these, whatever an effective-area table covers.
    pivot_gev
        The energy at which the fluence E² dN/dE is quoted. It does not matter for index 2.

    Examples
    --------
    >>> print(Spectrum(index=2.5, e_min_gev=1e3))
    E^-2.5 from 1000 to 1e+09 GeV at Earth
    """

    index: float = 2.0
    function: Callable[[Floats], ArrayLike] | None = None
    e_min_gev: float = 1e2
    e_max_gev: float = 1e9
    pivot_gev: float = 1e5

    def __post_init__(self) -> None:
        for name in ("index", "e_min_gev", "e_max_gev", "pivot_gev"):
            object.__setattr__(self, name, scalar(getattr(self, name), f"The spectrum's {name}"))
        if not 0 < self.e_min_gev < self.e_max_gev or self.pivot_gev <= 0:
            raise FitkitError(
                f"The spectrum runs from {self.e_min_gev:g} to {self.e_max_gev:g} GeV, with its "
                f"pivot at {self.pivot_gev:g} GeV. Give positive energies, the lower one first."
            )
        if not 0 <= self.index <= 10:
            raise FitkitError(
                f"The spectral index is {self.index:g}. Give one from 0 to 10: E⁻² has index 2."
            )
        if not self._shape(np.array([self.pivot_gev]))[0] > 0:
            raise FitkitError(
                f"The spectrum is zero at its pivot, {self.pivot_gev:g} GeV. Move pivot_gev."
            )

    def __str__(self) -> str:
        shape = f"E^-{self.index:g}" if self.function is None else "the given function"
        return f"{shape} from {self.e_min_gev:g} to {self.e_max_gev:g} GeV at Earth"

    def decades(self) -> list["Spectrum"]:
        """An E⁻² spectrum for each stretch of this one's energies between two powers of ten.

        :meta private:
        """
        powers = 10.0 ** np.arange(np.floor(np.log10(self.e_min_gev)), np.log10(self.e_max_gev) + 1)
        edges = np.unique(np.clip(powers, self.e_min_gev, self.e_max_gev)).tolist()
        return [Spectrum(e_min_gev=low, e_max_gev=high) for low, high in pairwise(edges)]

    def neutrinos(self, edges_gev: Floats) -> Floats:
        """Neutrinos a cm² in each energy bin, for a fluence of 1 GeV/cm².

        Parameters
        ----------
        edges_gev
            Increasing edges, of shape (bins + 1,).

        Returns
        -------
        array of shape (bins,)
            The integral of dN/dE over each bin.

        Examples
        --------
        >>> Spectrum().neutrinos(np.array([1e2, 1e3, 1e4])).round(6).tolist()
        [0.009, 0.0009]
        """
        return self._integrals(np.clip(edges_gev, self.e_min_gev, self.e_max_gev), power=0)

    @cached_property
    def energy_per_fluence(self) -> float:
        """∫ E dN/dE dE over the fluence: ln(E_max/E_min) for index 2."""
        edges = np.geomspace(self.e_min_gev, self.e_max_gev, 200)
        return float(self._integrals(edges, power=1).sum())

    def _integrals(self, edges: Floats, *, power: int) -> Floats:
        nodes, weights = _quadrature()
        half = np.diff(np.log(edges))[:, None] / 2
        energies = edges[:-1, None] * np.exp(half * (1 + nodes))
        at_pivot = self._shape(np.array([self.pivot_gev]))[0] * self.pivot_gev**2
        return (half * energies ** (power + 1) * self._shape(energies)) @ weights / at_pivot

    def _shape(self, energies: Floats) -> Floats:
        if self.function is None:
            return (energies / self.pivot_gev) ** -self.index
        values = finite_array(self.function(energies.ravel()), "The spectrum function's result")
        if values.size != energies.size or (values < 0).any():
            raise FitkitError(
                "The spectrum function must return one value of dN/dE, 0 or more, for each energy."
            )
        return values.reshape(energies.shape)


def fluence_per_erg(distance_mpc: Floats, spectrum: Spectrum, *, with_redshift: bool) -> Floats:
    """The fluence in GeV/cm² from a source at this luminosity distance with an E_iso of 1 erg."""
    sphere = 4 * np.pi * (distance_mpc * CM_PER_MPC) ** 2
    stretch = 1 + redshift(distance_mpc) if with_redshift else 1.0
    return stretch / (sphere * spectrum.energy_per_fluence * ERG_PER_GEV)


@cache
def _quadrature() -> tuple[Floats, Floats]:
    return np.polynomial.legendre.leggauss(48)
