"""Linearises a function about its fit to the data, until the tangent passes its trials."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats
from fitkit.errors import FitkitError, FitkitWarning
from fitkit.likelihood.costs.function import CostFunction, DerivedCost
from fitkit.likelihood.fits.minimum import local_minimum
from fitkit.likelihood.fits.result import FitResult
from fitkit.likelihood.linearising.function import VariedFunction
from fitkit.likelihood.linearising.tangent import EXACT, FRACTIONAL, Anchor, Tangent
from fitkit.likelihood.linearising.trials import Trial
from fitkit.likelihood.nuisances.variables import MIN_EIGENVALUE
from fitkit.model.covariance import is_positive
from fitkit.model.experiment import Experiment
from fitkit.model.fields import typical_point
from fitkit.model.fingerprint import probe_points
from fitkit.model.parameter import describe, scalar
from fitkit.threads import serial_blas

MAX_ROUNDS = 20
PATIENT_ROUNDS = 4  # of moving the anchor
SETTLED = 0.1  # of the tolerance, for the χ² between the anchor and the tangent's best fit
AIM = 0.4  # of the tolerance, past which forms are made exact if that can help
MAX_RISE = 12.0  # of −2 ln L at the trials, which takes in the 99% region of two parameters
SCATTERED_TRIALS = 24
MAX_RETREATS = 12  # of a trial's point towards the best fit
RETREAT = 0.9  # by whose powers the steps shorten, where −2 ln L is no parabola
IDLE_PROBES = 3
NAMES_SHOWN = 5
FREE_WIDTH = 30  # of the loose prior that the trials give a free nuisance, in its fitted errors


def linearise(
    cost: CostFunction,
    nuisances: Mapping[str, tuple[float, float | None]],
    *,
    correlations: Mapping[Any, ArrayLike] | None = None,
    tolerance: float = 0.05,
) -> CostFunction:
    """Profile further arguments of a model's function, as nuisances with linear effects.

    The function is differenced along each nuisance, at its own best fit to the data. So fits and
    toys of a thousand nuisances take no more calls of it than those of none. The result is tried
    against the function wherever the data allow the parameters to be, up to a rise of 12 in
    −2 ln L, and is refused if it differs.

    Parameters
    ----------
    cost : CostFunction
        Of one experiment, whose model is from `Model.from_function`. The function takes each
        nuisance by keyword, and also works without any: give them defaults, or take `**nuisances`.
    nuisances : dict of (float, float or None)
        The value and the Gaussian error of each nuisance, by name. None leaves it free.
    correlations : dict, optional
        For a tuple of names, the correlation matrix of their constraints, or one coefficient.
    tolerance : float
        The share by which −2 Δ ln L may be wrong, or the amount where that is below 1. The default
        allows 2.5% in the length of an interval.

    Returns
    -------
    CostFunction
        The same data and systematic errors, with the nuisances besides. In its results, and in
        `with_fixed` and `with_parameters`, each is counted from its given value: in sigmas, or in
        its own unit if it is free.

    Examples
    --------
    A peak, with errors on the energy scale and on the background:

    >>> import numpy as np
    >>> from fitkit import CostFunction, Model, Parameter, linearise
    >>> energy = np.arange(1.0, 8.0)
    >>> def predict(height, scale=1.0, background=50.0):
    ...     return background + height * np.exp(-0.5 * (energy / scale - 4) ** 2)
    >>> model = Model.from_function([Parameter("height", [0, 50, 100], limits=(0, None))], predict)
    >>> cost = CostFunction(model, [53, 55, 75, 97, 84, 57, 51])
    >>> fit = linearise(cost, {"scale": (1.0, 0.01), "background": (50.0, 5.0)}).fit()
    >>> round(fit.values["height"]), round(fit.source_pulls["background"], 1)
    (47, 0.1)
    """
    experiment = _only_experiment(cost)
    function = VariedFunction(experiment.model, nuisances, correlations)
    if scalar(tolerance, "The tolerance") <= 0:
        raise FitkitError(f"The tolerance is {tolerance}. Give a number above 0, such as 0.05.")
    profiled = experiment._replace(systematics="profile")
    with serial_blas():
        tangent, linear = _Search(profiled, function, tolerance).run()
    _warn_of_idle(tangent)
    return linear if experiment.systematics == "profile" else _with_tangent(experiment, tangent)


class _Fault(NamedTuple):
    """An error in −2 ln L that a trial found on a move of the pulls, and how large it may be."""

    trial: Trial
    move: Floats
    error: float
    allowed: float


class _Search:
    """Moves the anchor to the best fit, and makes the forms exact where the trials demand it."""

    def __init__(self, experiment: Experiment, function: VariedFunction, tolerance: float) -> None:
        self._experiment = experiment
        self._plain = DerivedCost([experiment])
        self._function = function
        self._tolerance = tolerance
        self._precision = _prior_precision(function)

    def run(self) -> tuple[Tangent, CostFunction]:
        """The tangent that passes, and its cost."""
        function = self._function
        count = len(function.names)
        start = typical_point(function.parameters)
        anchor = Anchor.at(function, start, np.zeros(count), function.first_steps)
        forms = np.full(count, FRACTIONAL)
        # A global fit calls the function many times, so it only starts the search and ends it.
        is_global = True
        for round_number in range(MAX_ROUNDS):
            tangent = Tangent(function, anchor, forms)
            cost = _with_tangent(self._experiment, tangent)
            if is_global:
                fit = cost.fit(minos=False)
                points = list(_allowed_points(cost, fit))
            else:
                fit = _local_fit(cost, anchor.point)
            best = cost.point(fit.values)
            pulls, errors = self._fitted_pulls(fit)
            trial = self._trial(tangent, best, errors)
            move = pulls - anchor.pulls
            misfit = max(abs(trial.error_at(move)), trial.length(move))
            # A function with small kinks, as from rebinning, never settles as far as a smooth one.
            share = SETTLED if round_number < PATIENT_ROUNDS else 1.0
            fault = _Fault(trial, move, misfit, share * self._tolerance)
            # The first anchor is anywhere, and its steps know nothing of the data.
            if not round_number or fault.error > fault.allowed:
                if round_number >= 2 * PATIENT_ROUNDS:  # wrong forms may keep the fit moving
                    forms = trial.better_forms(fault.allowed)
                anchor = Anchor.at(function, best, pulls, errors)
                is_global = False
                continue
            aim = 1.0 if is_global else AIM
            mended, fault = self._with_forms_mended(tangent, points, errors, aim)
            if is_global and mended is tangent:
                if fault.error > fault.allowed:
                    break
                return tangent, cost
            forms = mended.forms
            is_global = True
        raise self._refusal(fault)

    def _with_forms_mended(
        self, tangent: Tangent, points: list[tuple[Floats, float]], errors: Floats, aim: float
    ) -> tuple[Tangent, _Fault]:
        """The tangent once it meets the aim or other forms cannot help, and its worst fault."""
        while True:
            faults = self._faults(tangent, points, errors)
            fault = max(faults, key=lambda fault: fault.error / fault.allowed)
            if fault.error <= aim * fault.allowed:
                return tangent, fault
            forms = fault.trial.better_forms(AIM * fault.allowed)
            if np.array_equal(forms, tangent.forms) and fault.error > fault.allowed:
                # No nuisance is refused while its own form may be to blame.
                forms[fault.trial.culprit(fault.move).nuisance] = EXACT
            if np.array_equal(forms, tangent.forms):
                return tangent, fault
            tangent = Tangent(self._function, tangent.anchor, forms)

    def _fitted_pulls(self, fit: FitResult) -> tuple[Floats, Floats]:
        """The pulls, and their errors."""
        names = self._function.names
        errors = np.array([fit.nuisance_errors[name] for name in names])
        is_lost = self._function.is_free & ~np.isfinite(errors)
        if is_lost.any():
            raise FitkitError(
                f"The data do not determine the free nuisance {names[is_lost.argmax()]!r}: it has "
                "no effect, or the same as other free ones. Give it an error, or leave it out."
            )
        pulls = np.array([fit.nuisance_values[name] for name in names])
        return pulls, np.where(errors > 0, errors, 1.0)

    def _trial(self, tangent: Tangent, point: Floats, errors: Floats, seed: int = 0) -> Trial:
        # Away from the best fit, a free nuisance may have no effect.
        damping = self._function.is_free / (FREE_WIDTH * errors) ** 2
        signs = np.random.default_rng(seed).choice([-1.0, 1.0], len(errors))
        return Trial(self._plain, tangent, point, self._precision, damping, signs)

    def _faults(
        self, tangent: Tangent, points: list[tuple[Floats, float]], errors: Floats
    ) -> Iterator[_Fault]:
        tolerance = self._tolerance
        best = self._trial(tangent, tangent.anchor.point, errors)
        gains = best.hidden_gains()
        step = tangent.anchor.steps * (np.arange(len(gains)) == gains.argmax())
        yield _Fault(best, step, gains.max(), tolerance)
        offset = best.error_at(best.fitted_move)
        for seed, (point, rise) in enumerate(points):
            trial = self._trial(tangent, point, errors, seed)
            allowed = tolerance * max(rise, 1)
            error = abs(trial.error_at(trial.fitted_move) - offset)
            bias, gain = trial.bend_errors(best.means)
            yield _Fault(trial, trial.fitted_move, error, allowed)
            yield _Fault(trial, trial.typical_move, max(trial.slope_error(), gain), allowed)
            yield _Fault(trial, trial.typical_move, bias, tolerance)

    def _refusal(self, fault: _Fault) -> FitkitError:
        culprit = fault.trial.culprit(fault.move)
        name = self._function.names[culprit.nuisance]
        how = "" if culprit.is_alone else ", together with others,"
        return FitkitError(
            f"The nuisance {name!r}{how} is not linear enough over the range that the data leave "
            f"it. At {describe(self._function.parameters, fault.trial.point)}, −2 ln L would be "
            f"wrong by about {fault.error:.2g}, where {fault.allowed:.2g} is allowed. Make it a "
            "Parameter of the model, with a Constraint if it has an error; or give its effect as "
            "a Spline of a Sample; or raise `tolerance`."
        )


def _local_fit(cost: CostFunction, start: Floats) -> FitResult:
    """The fit of the nuisances at the nearest minimum."""
    is_discrete = np.array([parameter.discrete for parameter in cost.parameters])
    point = local_minimum(cost, start, is_discrete).point
    names = [parameter.name for parameter in cost.parameters]
    return cost.fit(fixed=dict(zip(names, point.tolist(), strict=True)), minos=False)


def _allowed_points(cost: CostFunction, fit: FitResult) -> Iterator[tuple[Floats, float]]:
    """Points that the data allow, with the rise of −2 ln L at each.

    They start along each parameter's profile and all over the nodes, and retreat towards the best
    fit until they are allowed.
    """
    best = cost.point(fit.values)
    varied = [parameter.name in fit.varied for parameter in cost.parameters]
    covariance = fit.covariance[: sum(varied), : sum(varied)]
    moves = np.zeros((len(covariance), len(best)))
    moves[:, varied] = np.nan_to_num(
        covariance * np.sqrt(MAX_RISE / covariance.diagonal())[:, None]
    )
    profiles = np.clip(best + np.concatenate([moves, -moves]), *np.transpose(cost.model.domain))
    is_discrete = [parameter.discrete for parameter in cost.parameters]
    for point in [*profiles, *probe_points(cost.parameters, SCATTERED_TRIALS)]:
        for attempt in range(MAX_RETREATS):
            rise = cost(*point) - fit.fval
            if rise <= 1.2 * MAX_RISE:
                yield point, max(rise, 0.0)
                break
            share = min(np.sqrt(MAX_RISE / rise), RETREAT**attempt)
            point = np.where(is_discrete, point, best + share * (point - best))


def _prior_precision(function: VariedFunction) -> Floats:
    places = {name: place for place, name in enumerate(function.names)}
    correlation = np.eye(len(places))
    for names, matrix in function.correlations:
        rows = [places[name] for name in names]
        correlation[np.ix_(rows, rows)] = matrix
    if not is_positive(correlation, -MIN_EIGENVALUE):
        raise FitkitError(
            "The correlation matrix of the nuisances has no inverse. Make those that are fully "
            "correlated one argument, and check that the other coefficients can hold together."
        )
    return np.linalg.inv(correlation) * ~function.is_free


def _warn_of_idle(tangent: Tangent) -> None:
    """A function that takes `**nuisances` would pass over a misspelt name."""
    function = tangent.function
    anchor = tangent.anchor
    idle = np.flatnonzero(~anchor.slopes.any(axis=1))
    for point in probe_points(function.parameters, IDLE_PROBES):
        idle = idle[~function.slopes(point, anchor.pulls, anchor.steps, idle).any(axis=1)]
    if len(idle):
        names = [function.names[index] for index in idle[:NAMES_SHOWN]]
        message = f"The function shows no effect of {len(idle)} of the nuisances, such as {names}."
        warnings.warn(f"{message} Check their names.", FitkitWarning, stacklevel=3)


def _only_experiment(cost: CostFunction) -> Experiment:
    if not isinstance(cost, CostFunction) or len(cost.experiments) > 1:
        raise FitkitError(
            f"linearise got {cost!r}. Give the cost of one experiment, and combine the results."
        )
    (experiment,) = cost.experiments
    if experiment.groups is not None:
        raise FitkitError(
            "The cost has free_normalisations. Make them arguments of the function instead, and "
            "list them among the nuisances with None for their errors."
        )
    if experiment.promoted or experiment.fixed:
        raise FitkitError(
            "The cost has sources that are fixed or made parameters. Call linearise first, and "
            "with_fixed or with_parameters on its result."
        )
    return experiment


def _with_tangent(experiment: Experiment, tangent: Tangent) -> CostFunction:
    names = {**experiment.source_names, **{name: name for name in tangent.function.names}}
    model = tangent.in_model(experiment.model)
    return DerivedCost([experiment._replace(model=model, source_names=names)])
