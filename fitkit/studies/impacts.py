"""The pulls of the named nuisances, and their impacts on the parameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fitkit.errors import FitkitError, unknown_name
from fitkit.likelihood.costs.function import CostFunction
from fitkit.likelihood.fits.result import FitResult
from fitkit.likelihood.nuisances.variables import Variable
from fitkit.printing import Part, Table, as_html, as_text, rounded
from fitkit.studies.refits import Refit, Refitter, explicit_model
from fitkit.threads import serial_blas

SIDES = (-1, 1)


@dataclass(frozen=True)
class Impact:
    """One nuisance. Each pair is for a move down, and then up.

    Attributes
    ----------
    value
        Its fitted value, in its own unit.
    pull
        How far that is from the centre of its constraint, in units of its error before the fit.
        A free factor has None.
    errors
        The offsets at which the profiled −2 ln L has risen by 1, or its limits if those come first.
        They are in the unit of `pull`, or for a free factor in its own. One is infinite if nothing
        constrains the factor on that side.
    at_limit
        Whether each of those offsets was cut off by a limit.
    impacts
        How far each parameter moves when the nuisance is held at those offsets; NaN if infinite.
    shifts
        How far each moves when the centre of the constraint moves by its error. In the Gaussian
        limit, those of independent constraints add in quadrature to the parameter's systematic
        error. A free factor has none.
    """

    value: float
    pull: float | None
    errors: tuple[float, float]
    at_limit: tuple[bool, bool]
    impacts: dict[str, tuple[float, float]]
    shifts: dict[str, tuple[float, float]]


@dataclass(frozen=True, eq=False, repr=False)
class Impacts:
    """What `impacts` gives.

    Attributes
    ----------
    sources
        An `Impact` for each source, variation and free factor, by name.
    fit
        The fit that they start from.
    left_out
        The names of the factors for each bin, unless `per_bin` asked for them.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter
    >>> signal = Parameter("signal", [0, 100, 200], limits=(0, 200))
    >>> sources = {"energy": [2.0], "flux": [5.0]}
    >>> model = Model.from_function([signal], lambda signal: signal + 100, sources=sources)
    >>> found = impacts(CostFunction(model, [180]))
    >>> down, up = found.sources["energy"].impacts["signal"]
    >>> print(f"{down:+.1f} {up:+.1f}")
    +2.0 -2.0
    """

    sources: dict[str, Impact]
    fit: FitResult
    left_out: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """The parameters that can move: not fixed, discrete or without effect."""
        return list(next(iter(self.sources.values())).impacts)

    def ranked(self, name: str) -> list[str]:
        """The nuisances, the one with the largest impact on this parameter first.

        Parameters
        ----------
        name
            A free parameter: one of `names`.

        Returns
        -------
        list of str
            The keys of `sources`, ordered by the larger of their impacts down and up.

        Examples
        --------
        >>> from fitkit import CostFunction, Model, Parameter
        >>> signal = Parameter("signal", [0, 100, 200], limits=(0, 200))
        >>> sources = {"energy": [2.0], "flux": [5.0]}
        >>> model = Model.from_function([signal], lambda signal: signal + 100, sources=sources)
        >>> found = impacts(CostFunction(model, [180]))
        >>> found.ranked("signal")
        ['flux', 'energy']
        """
        if name not in self.names:
            raise unknown_name("free parameter", name, self.names)

        def size(source: str) -> float:
            return np.abs(np.nan_to_num(self.sources[source].impacts[name])).max()

        return sorted(self.sources, key=size, reverse=True)

    def tables(self) -> list[Part]:
        """The pulls, the values of free factors, and the impacts of moves down and up.

        Returns
        -------
        list
            A `Table` of the constrained nuisances, one of the free factors, and remarks. Both
            are ranked by the impact on the first of `names`.

        Examples
        --------
        >>> from fitkit import CostFunction, Model, Parameter
        >>> signal = Parameter("signal", [0, 100, 200], limits=(0, 200))
        >>> sources = {"energy": [2.0], "flux": [5.0]}
        >>> model = Model.from_function([signal], lambda signal: signal + 100, sources=sources)
        >>> found = impacts(CostFunction(model, [180]))
        >>> [(row[0], row[-1]) for row in found.tables()[0].rows]
        [('flux', '+5 / -5'), ('energy', '+2 / -2')]
        """
        constrained = []
        free = []
        for name in self.ranked(self.names[0]) if self.names else self.sources:
            source = self.sources[name]
            down, up = source.errors
            moves = [" / ".join(map(_move_text, pair)) for pair in source.impacts.values()]
            if source.pull is None:
                free.append([name, " ".join(value_texts(source)), *moves])
            else:
                constrained.append([name, f"{source.pull:+z.2f} {down:+.2f} {up:+.2f}", *moves])
        columns = [f"Impact on {name} (down / up)" for name in self.names]
        parts: list[Part] = [
            Table(["Source", "Pull", *columns], constrained),
            Table(["Free factor", "Value", *columns], free),
        ]
        cut_off = [name for name, source in self.sources.items() if any(source.at_limit)]
        if cut_off:
            parts.append(f"A limit cuts off an error, and so an impact, of: {', '.join(cut_off)}.")
        if self.left_out:
            parts.append(
                f"Factors for each bin ({len(self.left_out)}) are profiled but not listed. "
                "--per-bin (per_bin in Python or a card) lists them."
            )
        return parts

    def __repr__(self) -> str:
        return as_text(self.tables())

    def _repr_html_(self) -> str:
        return as_html(self.tables())


def impacts(
    cost: CostFunction, *, fixed: Mapping[str, float] | None = None, per_bin: bool = False
) -> Impacts:
    """Refit with each named nuisance moved down and up, within the global minimum's basin.

    Parameters
    ----------
    cost
        A `CostFunction` whose model has named sources, or samples with variations.
    fixed
        Parameters or nuisances to hold at the given values.
    per_bin
        Whether to move the factors for each bin too, such as those of `mc_errors`. They are
        profiled either way.

    Returns
    -------
    Impacts
        For each nuisance, its pull and how far it moves each free parameter.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter
    >>> signal = Parameter("signal", [0, 100, 200], limits=(0, 200))
    >>> model = Model.from_function([signal], lambda signal: signal + 100, sources={"flux": [5.0]})
    >>> down, up = impacts(CostFunction(model, [180])).sources["flux"].impacts["signal"]
    >>> print(f"{down:+.1f} {up:+.1f}")
    +5.0 -5.0
    """
    if not isinstance(cost, CostFunction):
        raise FitkitError(f"The cost is a {type(cost).__name__}. Give a CostFunction.")
    fit = cost.fit(fixed=fixed, minos=False)
    if not fit.nuisance_values:
        raise FitkitError(
            "The fit has no named systematic source. Give the model `sources`, "
            "`fractional_sources` or samples with variations, and leave systematics='profile'."
        )
    if not fit.valid or fit.at_open_end:
        raise FitkitError(
            "The fit did not converge, or stopped where a grid ends, so it has no impacts. Look at "
            "the fit first."
        )
    model = explicit_model(cost, fit)
    named = [v for v in model.nuisances.variables if v.role == "named"]
    varied = [variable for variable in named if not (variable.fixed or variable.pinned)]
    chosen = [variable for variable in varied if per_bin or not variable.per_bin]
    if not chosen:
        raise FitkitError(
            "Every nuisance of the fit is fixed, or is a factor for each bin. Set `per_bin` "
            "for the impacts of those factors."
        )
    with serial_blas():
        refitter = Refitter(model, cost.counts, fit)
        sources = {variable.name: _impact(refitter, variable, fit) for variable in chosen}
    return Impacts(sources, fit, tuple(v.name for v in varied if v.name not in sources))


def _impact(refitter: Refitter, variable: Variable, fit: FitResult) -> Impact:
    best = refitter.best.values
    value = float(best[variable.index])

    def moves(pair: list[Refit | None]) -> dict[str, tuple[float, float]]:
        ends = [np.full(len(best), np.nan) if refit is None else refit.values for refit in pair]
        down, up = (np.array(ends) - best).tolist()
        return {name: (down[index], up[index]) for name, index in refitter.moving.items()}

    guess = fit.nuisance_errors[variable.name]
    crossings = [refitter.at_rise_of_one(variable, side, guess) for side in SIDES]
    down, up = (
        side * math.inf if refit is None else float(refit.values[variable.index] - value)
        for side, refit in zip(SIDES, crossings, strict=True)
    )
    at_limit = (
        math.isfinite(down) and down == variable.low - value,
        math.isfinite(up) and up == variable.high - value,
    )
    if variable.constraint == "none":
        return Impact(value, None, (down, up), at_limit, moves(crossings), {})
    width = variable.width
    return Impact(
        value=value,
        pull=(value - variable.centre) / width,
        errors=(down / width, up / width),
        at_limit=at_limit,
        impacts=moves(crossings),
        shifts=moves([refitter.with_centre_moved(variable, side) for side in SIDES]),
    )


def value_texts(source: Impact) -> tuple[str, str, str]:
    """A free factor's value and its errors down and up, all to the same decimal place."""
    precision = max((abs(error) for error in source.errors if math.isfinite(error)), default=0.0)
    down, up = (rounded(error, precision, signed=True) for error in source.errors)
    return rounded(source.value, precision), down, up


def _move_text(move: float) -> str:
    return "unknown" if math.isnan(move) else f"{move:+z.3g}"
