"""How a detector reconstructs a neutrino's energy."""

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, Ints, finite_array
from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike
from fitkit.files.tables import read_table
from fitkit_models.emission.inputs.drawing import draw_energies

# The bins of the energy proxy in IceCube's Fig_S4_tabulated.txt.
PROXY_EDGES_GEV = 1e3 * np.logspace(-0.4, 4, 23)


class EnergyResponse:
    """How true energies are reconstructed.

    Parameters
    ----------
    true_edges_gev, reconstructed_edges_gev
        Increasing bin edges. An energy beyond either end counts in the bin at that end.
    probabilities
        Of shape (true bins, reconstructed bins). Each row is normalised to 1.
    source
        What results call it.

    Examples
    --------
    >>> response = EnergyResponse([1e2, 1e4, 1e9], [1e2, 1e3, 1e6], [[9, 1], [2, 6]])
    >>> response.probabilities[1].tolist()
    [0.25, 0.75]
    """

    def __init__(
        self,
        true_edges_gev: ArrayLike,
        reconstructed_edges_gev: ArrayLike,
        probabilities: ArrayLike,
        *,
        source: str = "the energy response",
    ) -> None:
        what = "The energy response's"
        self.true_edges_gev = finite_array(true_edges_gev, f"{what} true_edges_gev")
        self.reconstructed_edges_gev = finite_array(
            reconstructed_edges_gev, f"{what} reconstructed_edges_gev"
        )
        table = finite_array(probabilities, f"{what} probabilities")
        axes = (self.true_edges_gev, self.reconstructed_edges_gev)
        rising = all(edges.ndim == 1 and (np.diff(edges, prepend=0) > 0).all() for edges in axes)
        if not rising or table.shape != tuple(len(edges) - 1 for edges in axes):
            raise FitkitError(
                f"The energy response has shape {table.shape}. Give positive, increasing edges, "
                "a row for each true bin and a column for each reconstructed one."
            )
        if (table < 0).any() or not table.any(axis=1).all():
            raise FitkitError("Each row of the energy response must be 0 or more, and not all 0.")
        self.probabilities = table / table.sum(axis=1, keepdims=True)
        self.source = source

    def __repr__(self) -> str:
        return f"<EnergyResponse: {self.probabilities.shape} bins from {self.source}>"

    def rows(self, true_gev: Floats) -> Floats:
        """The probability of each reconstructed bin, with a row for each true energy.

        :meta private:
        """
        return self.probabilities[self._true_bin(true_gev)]

    def bin(self, reconstructed_gev: Floats) -> Ints:
        """The bin of each reconstructed energy. One beyond either end counts in the bin there.

        :meta private:
        """
        return np.searchsorted(self.reconstructed_edges_gev[1:-1], reconstructed_gev, "right")

    def reconstruct(self, rng: np.random.Generator, true_gev: Floats) -> Floats:
        """A random reconstructed energy for each true one.

        :meta private:
        """
        rows = self._true_bin(true_gev)
        return draw_energies(rng, self.reconstructed_edges_gev, self.probabilities, rows)

    def _true_bin(self, true_gev: Floats) -> Ints:
        return np.searchsorted(self.true_edges_gev[1:-1], true_gev, "right")


def read_energy_response(path: PathLike) -> EnergyResponse:
    """Read the matrix of IceCube's TXS 0506+056 release, Fig_S4_tabulated.txt.

    Parameters
    ----------
    path
        Each row is the range of log10(E/TeV), then 22 bins of log10(proxy/TeV) from −0.4 to 4.

    Examples
    --------
    >>> np.savetxt("matrix.txt", [[-1, 2, *np.ones(22)], [2, 6, *np.arange(22)]])
    >>> read_energy_response("matrix.txt")
    <EnergyResponse: (2, 22) bins from matrix.txt>
    """
    table = read_table(path)
    if table.width != len(PROXY_EDGES_GEV) + 1:
        raise FitkitError(
            f"{table.path} has {table.width} columns, where IceCube's Fig_S4_tabulated.txt has 24. "
            "For another matrix, make an EnergyResponse in Python."
        )
    matrix = table.matrix()
    true_edges = 1e3 * 10 ** np.append(matrix[:, 0], matrix[-1, 1])
    return EnergyResponse(true_edges, PROXY_EDGES_GEV, matrix[:, 2:], source=str(table.path))
