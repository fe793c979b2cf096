"""The result of a fit to the data, and how it prints."""

import math
from dataclasses import dataclass

from iminuit import Minuit

from fitkit.arrays import Floats
from fitkit.likelihood.fits.postfit import ExperimentFit
from fitkit.model.covariance import correlations
from fitkit.model.parameter import Parameter
from fitkit.printing import Part, Table, as_html, as_text, rounded

PARAMETER_HEADER = (
    "Parameter",
    "Value",
    "HESSE error",
    "MINOS errors",
    "Interpolation error",
    "Note",
)
SIDES = ("lower", "upper")
FVAL_PRECISION = 0.01  # to which the interpolation error of −2 ln L is shown


@dataclass(frozen=True, eq=False, repr=False)
class FitResult:
    """What `CostFunction.fit` returns. It prints as tables, in a terminal and in a notebook.

    Its dicts are by the name of a parameter, of a source or of an experiment.

    Attributes
    ----------
    values : dict of float
        The parameters at the global minimum.
    fval : float
        −2 ln L there.
    errors : dict of float
        HESSE errors, from the second derivatives: 0 if fixed or discrete, and infinite if
        unconstrained. For a parameter that is `not_parabolic` or on an end, it is the mean distance
        to where the profile of −2 ln L has risen by 1.
    minos : dict of (float, float)
        The (lower, upper) offsets to where −2 ln L has risen by 1, or to the limit if that comes
        first. Discrete parameters are profiled too. Where MINOS fails, or another minimum of the
        other parameters reaches further, they come from global fits. An offset is NaN if it cannot
        be found, as when a grid ends before the interval does.
    minos_at_limit : dict of (bool, bool)
        Whether each of those offsets was cut off by a limit, or by half a period, before −2 ln L
        had risen by 1.
    interpolation_errors : dict of float
    fval_interpolation_error : float
        For a model on a grid, estimates of how far each value, and `fval`, are from the fit of the
        function that the grid was made from: their shifts under an interpolation of higher degree.
        NaN if unknown, as where a parameter has two nodes. Without a grid, {} and 0.
    valid : bool
        Whether the fit converged. A minimum on a limit, a kink or a flat direction is valid.
    method : str
        How the global minimum was found: "compiled" examines every cell of the model's table,
        "separated" fits the amplitudes all along the one axis on which the model oscillates,
        "newton" fits parameters and nuisances together from every minimum of a surrogate, and
        "multistart" runs MIGRAD from many starts.
    fixed : tuple of str
        The parameters that the call held.
    at_limit, at_open_end : tuple of str
        The parameters that stopped on a declared limit, or where a model's grid ends.
    unconstrained : tuple of str
        The parameters that have no effect at the best fit, such as a phase at zero amplitude.
    not_parabolic : tuple of str
        The parameters whose second derivative says nothing of their error: on a kink, on a flat
        bottom, or along a degenerate valley.
    nuisances : ndarray of shape (bins in the fit,)
        The fitted y of the shifted prediction μ + Lᵀy, where LᵀL is the systematic covariance.
        With variations, it is the value of each nuisance instead.
    source_pulls : dict of float
        The fitted shift of each named source and each constrained variation, in sigmas. The factors
        for each bin are left out.
    source_errors : dict of float
        The error of each of those shifts, which was 1 before the fit.
    bin_pulls, bin_pull_errors : dict of float
        The same for the constrained factors for each bin, such as those of Monte Carlo errors.
    nuisance_values, nuisance_errors : dict of float
        Every named nuisance in its own unit, free factors and those for each bin too. An error is
        NaN on a limit, and infinite if nothing constrains the nuisance.
    varied : tuple of str
        The parameters with a covariance: those not fixed, discrete, unconstrained or at an end.
    covariance_names : tuple of str
        The `varied` parameters, those of `source_pulls`, and then the free factors and those for
        each bin. A bin's own factor, such as that of its Monte Carlo error, is left out if there
        are over 1,000 of them.
    covariance : ndarray of shape (covariance_names, covariance_names)
        Of those, with the pulls in sigmas. It and the other errors after the fit
        hold the remaining parameters at their values, and are NaN if an error is not finite.
    parameters : tuple of Parameter
        The cost's parameters, with their labels.
    experiments : dict of ExperimentFit
        Each experiment's share of −2 ln L, and its spectra before and after the fit.
    minuit : iminuit.Minuit
        The `iminuit.Minuit` at the minimum, in the parameters' own units, for profiles and
        contours. MINUIT cannot resolve an error above 1e6, or below 1e-6 of the value, of a limit
        or of 1. It keeps such a parameter within limits 1,000 errors away, between which it can.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter
    >>> signal = Parameter("signal", [0, 50, 100], limits=(0, None))
    >>> fit = CostFunction(Model.from_function([signal], lambda signal: [signal + 9]), [49]).fit()
    >>> lower, upper = fit.minos["signal"]
    >>> print(fit.valid, f"{fit.values['signal']:.1f} {lower:+.1f} {upper:+.1f}")
    True 40.0 -6.7 +7.3
    """

    values: dict[str, float]
    fval: float
    errors: dict[str, float]
    minos: dict[str, tuple[float, float]]
    minos_at_limit: dict[str, tuple[bool, bool]]
    interpolation_errors: dict[str, float]
    fval_interpolation_error: float
    valid: bool
    method: str
    fixed: tuple[str, ...]
    at_limit: tuple[str, ...]
    at_open_end: tuple[str, ...]
    unconstrained: tuple[str, ...]
    not_parabolic: tuple[str, ...]
    nuisances: Floats
    source_pulls: dict[str, float]
    source_errors: dict[str, float]
    bin_pulls: dict[str, float]
    bin_pull_errors: dict[str, float]
    nuisance_values: dict[str, float]
    nuisance_errors: dict[str, float]
    varied: tuple[str, ...]
    covariance_names: tuple[str, ...]
    covariance: Floats
    parameters: tuple[Parameter, ...]
    experiments: dict[str, ExperimentFit]
    minuit: Minuit

    @property
    def correlation(self) -> Floats:
        """The correlation matrix of `covariance`, in the same shape and order."""
        return correlations(self.covariance)[0]

    def __repr__(self) -> str:
        return as_text(_summary(self))

    def _repr_html_(self) -> str:
        return as_html(_summary(self))


def _summary(fit: FitResult) -> list[Part]:
    """The minimum, the parameters, each experiment's share and the named sources' pulls."""
    remarks = ["converged" if fit.valid else "NOT CONVERGED", f"{fit.method} search"]
    if fit.interpolation_errors:
        shift = _interpolation_error_text(fit.fval_interpolation_error, FVAL_PRECISION)
        remarks.append(f"interpolation error {shift}")
    experiments = [
        [label, len(experiment.observed), f"{experiment.chi2:z.3f}"]
        for label, experiment in fit.experiments.items()
    ]
    # The shares add up to −2 ln L but for this term, which belongs to no bin.
    log_determinant = fit.fval - sum(experiment.chi2 for experiment in fit.experiments.values())
    has_chi2 = not all(experiment.counted for experiment in fit.experiments.values())
    if has_chi2 and abs(log_determinant) > FVAL_PRECISION:
        experiments.append(["ln det V", "", f"{log_determinant:z.3f}"])
    sources = [
        [name, f"{pull:+z.2f}", _error_text(fit.source_errors[name])]
        for name, pull in fit.source_pulls.items()
    ]
    factors = [
        _factor_row(fit, name)
        for name in fit.covariance_names[len(fit.varied) + len(sources) :]
        if not name.endswith("]")  # the factors for each bin are too many to list
    ]
    return [
        f"Best fit: -2 ln L = {fit.fval:z.3f} ({'; '.join(remarks)})",
        _parameter_table(fit),
        Table(["Experiment", "Bins", "Share of -2 ln L"], experiments),
        Table(["Source", "Pull (sigmas)", "Error"], sources),
        Table(["Free factor", "Value", "Error"], factors),
    ]


def _factor_row(fit: FitResult, name: str) -> list[str]:
    error = fit.nuisance_errors[name]
    return [name, rounded(fit.nuisance_values[name], error), _error_text(error)]


def _parameter_table(fit: FitResult) -> Table:
    """A row for each parameter, without the columns that would be empty."""
    rows = [_parameter_row(fit, parameter) for parameter in fit.parameters]
    filled = [i for i in range(len(PARAMETER_HEADER)) if any(row[i] for row in rows)]
    header = [PARAMETER_HEADER[i] for i in filled]
    return Table(header, [[row[i] for i in filled] for row in rows])


def _parameter_row(fit: FitResult, parameter: Parameter) -> list[str]:
    name = parameter.name
    error = fit.errors[name] if name in fit.varied else 0.0
    offsets = fit.minos.get(name, ())
    # An offset that a limit cuts short says nothing about the precision.
    longest_offset = max(map(abs, offsets), default=math.inf)
    precision = min(error or math.inf, longest_offset)
    minos = " ".join(_offset_text(offset, precision) for offset in offsets)
    notes = _notes(fit, parameter)
    if not error:
        return [name, rounded(fit.values[name], 0.0), "", minos, "", notes]
    shift = ""
    if fit.interpolation_errors:
        shift = _interpolation_error_text(fit.interpolation_errors[name], precision)
    return [name, rounded(fit.values[name], precision), _error_text(error), minos, shift, notes]


def _notes(fit: FitResult, parameter: Parameter) -> str:
    name = parameter.name
    notes = {
        "fixed": name in fit.fixed,
        "discrete": parameter.discrete and name not in fit.fixed,
        "at a limit": name in fit.at_limit,
        "AT THE END OF THE GRID": name in fit.at_open_end,
        "unconstrained": name in fit.unconstrained,
        "not parabolic": name in fit.not_parabolic,
    }
    for side, is_cut_off in enumerate(fit.minos_at_limit.get(name, ())):
        end = "half a period" if parameter.period else f"the limit {parameter.bounds[side]:g}"
        notes[f"{SIDES[side]} error cut off at {end}"] = is_cut_off
    return ", ".join(note for note, applies in notes.items() if applies)


def _offset_text(offset: float, precision: float) -> str:
    return rounded(offset, precision, signed=True) if math.isfinite(offset) else "unknown"


def _interpolation_error_text(shift: float, precision: float) -> str:
    """To no more digits than a value whose error is `precision`."""
    return rounded(shift, max(shift, precision)) if math.isfinite(shift) else "unknown"


def _error_text(error: float) -> str:
    return rounded(error, error) if math.isfinite(error) else "unknown"
