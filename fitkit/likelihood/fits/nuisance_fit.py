"""The prediction and the nuisances at the best fit, for a model with variations.

The errors are HESSE's. With the parameters held, the nuisances have the covariance 2H⁻¹, where H
comes from differences of the analytic gradient. A bin's factor that has a closed form follows the
others, and has a variance of its own besides. The parameters' covariance C adds J C Jᵀ, where J is
how each fitted quantity moves with them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fitkit.arrays import Bools, Floats, Ints
from fitkit.likelihood.fits.postfit import STEP, BinFits, PostFit, experiment_fits
from fitkit.likelihood.nuisances.kernels import effects, terms
from fitkit.likelihood.nuisances.kernels.arrays import Work
from fitkit.likelihood.nuisances.profiler import NuisanceModel
from fitkit.likelihood.profile.likelihood import Likelihood
from fitkit.model.covariance import correlations
from fitkit.model.experiment import Experiment

NUISANCE_STEP = 1e-5  # of a nuisance's error before the fit, or of a free factor's value
NULL_EIGENVALUE = 1e-9  # of the Hessian, scaled to a unit diagonal
MAX_CLOSED_FORMS = 1000  # in the covariance, whose size grows with the square of their number
EVEN_SHARE = 1e-10  # of a constraint's term, for the bins where none pulls on it


class _Evaluation(NamedTuple):
    """The gradient by the minimised variables, all the variables, and the bins' means."""

    gradient: Floats
    values: Floats
    means: Floats


def nuisance_fit(
    cost: Likelihood,
    experiments: Mapping[str, Experiment],
    point: Floats,
    varied: Bools,
    covariance: Floats,
) -> PostFit:
    """As `post_fit`."""
    model = cost.model.nuisances
    fit = _LinearisedFit(cost, point, varied, covariance)
    values = fit.values
    errors = fit.value_errors()

    named = [v for v in model.variables if v.role == "named" and not v.pinned]
    listed = [v for v in named if not v.fixed and v.index < model.structure.minimised]
    sources = [v for v in listed if v.constraint != "none" and not v.per_bin]
    others = [v for v in listed if v.constraint == "none" or v.per_bin]
    closed_forms = [v for v in named if not v.fixed and v.index >= model.structure.minimised]
    if len(closed_forms) <= MAX_CLOSED_FORMS:
        others += closed_forms
    by_bin = [v for v in named if v.per_bin and v.constraint != "none" and not v.fixed]
    indices = [*np.flatnonzero(varied), *(variable.index for variable in sources + others)]
    units = [1.0] * len(covariance) + [v.width for v in sources] + [1.0] * len(others)

    with model.work() as work:
        (centres,) = model.centred_values(fit.rows)
        model.fit(work, cost.counts, fit.rows, starts=centres, held=True, tolerance=np.inf)
        samples = (_samples(cost, work), fit.samples)
    in_bins = BinFits(
        chi2=fit.bin_rows[terms.TERM] + fit.constraint_shares(),
        expected=model.means(fit.rows)[0],
        expected_errors=_errors_before_fit(model, fit.rows),
        fitted=model.predict(fit.rows, np.where(fit.is_noise, 0.0, values)[None])[0],
        fitted_errors=fit.mean_errors(),
        pulls=None,
        pull_errors=None,
    )
    return PostFit(
        nuisances=values[model.parameter_count :],
        source_pulls={v.name: float((values[v.index] - v.centre) / v.width) for v in sources},
        source_errors={v.name: float(errors[v.index] / v.width) for v in sources},
        bin_pulls={v.name: float((values[v.index] - v.centre) / v.width) for v in by_bin},
        bin_pull_errors={v.name: float(errors[v.index] / v.width) for v in by_bin},
        nuisance_values={v.name: float(values[v.index]) for v in named},
        nuisance_errors={v.name: float(errors[v.index]) for v in named},
        covariance_names=tuple(variable.name for variable in sources + others),
        covariance=fit.value_covariance(indices) / np.outer(units, units),
        experiments=experiment_fits(cost, experiments, point, in_bins, samples),
    )


class _LinearisedFit:
    """The fit of the nuisances at a point, and how all that it gives moves with the variables.

    Attributes
    ----------
    columns
        The variables that move: the nuisances inside their limits, then the varied parameters.
    slopes, covariance
        The derivatives by those, and their covariance.
    """

    def __init__(self, cost: Likelihood, point: Floats, varied: Bools, covariance: Floats) -> None:
        self._counts = cost.counts
        self._model = model = cost.model.nuisances
        self.rows = model.rows(point[None])
        with model.work() as work:
            fits = model.fit(work, cost.counts, self.rows)
            self.bin_rows = work.means[:, : len(cost.counts)].copy()
            self.samples = _samples(cost, work)
        (self.values,) = fits.values
        (self._duals,) = fits.duals
        self.is_noise = np.array([variable.role == "noise" for variable in model.variables])
        self._inside = (model.lows < self.values) & (self.values < model.highs)

        free = np.flatnonzero(self._inside[: len(model.held)] & ~model.held)
        free = free[free >= model.parameter_count]
        self.columns = np.append(free, np.flatnonzero(varied))
        widths = cost.model.prediction.cell_widths(point)[varied]
        parameter_steps = STEP * np.fmin(np.sqrt(np.diagonal(covariance)), widths)
        self.slopes = self._differences(np.append(self._steps(free), parameter_steps))

        among_nuisances, with_parameters = np.hsplit(self.slopes.gradient[free], [len(free)])
        hessian = (among_nuisances + among_nuisances.T) / 2
        while_held, flat = _inverse(hessian / 2)
        self._unconstrained = free[flat]
        # How the fitted nuisances, and the parameters themselves, move with the parameters.
        moves = np.vstack([-while_held @ with_parameters / 2, np.eye(len(covariance))])
        self.covariance = moves @ covariance @ moves.T
        self.covariance[: len(free), : len(free)] += while_held

    def value_errors(self) -> Floats:
        """The error of each variable. On a limit, the parabola says nothing."""
        variances = self._variances(self.slopes.values) + self._independent_variances()
        variances[self._unconstrained] = np.inf
        variances[~self._inside & (self._model.lows < self._model.highs)] = np.nan
        return np.sqrt(variances)

    def value_covariance(self, indices: Sequence[int]) -> Floats:
        """The covariance of some of the variables."""
        slopes = self.slopes.values[indices]
        return slopes @ self.covariance @ slopes.T + np.diag(self._independent_variances()[indices])

    def mean_errors(self) -> Floats:
        """The error of each bin's prediction. The noise of a χ² belongs to the data instead."""
        variances = self._variances(self.slopes.means * ~self.is_noise[self.columns])
        bins, _ = self._closed_forms()
        carried = self.bin_rows[terms.CARRIED] * self.bin_rows[terms.MEAN_BY_TOTAL]
        bins = bins[carried[bins] != 0]
        variances[bins] += self.bin_rows[terms.FACTOR_VARIANCE, bins] * carried[bins] ** 2
        return np.sqrt(variances)

    def constraint_shares(self) -> Floats:
        """The constraints' terms, shared among the bins as those pull on each variable."""
        structure = self._model.structure
        measurements = self._model.measurements
        term = terms.constraint.py_func  # type: ignore[attr-defined]
        penalties = np.zeros(structure.minimised)
        for k, form in enumerate(structure.constraints[: structure.minimised]):
            penalties[k], _, _ = term(form, structure.strengths[k], measurements[k], self.values[k])
        offsets = (self.values - measurements)[structure.correlated]
        penalties[structure.correlated] = offsets * (structure.precision @ offsets)
        shares = np.full((structure.bins, structure.minimised), EVEN_SHARE)
        shares[:, self.columns] += np.abs(self.slopes.means * self._duals[:, None])
        return shares @ (penalties / shares.sum(axis=0))

    def _variances(self, slopes: Floats) -> Floats:
        return np.maximum(((slopes @ self.covariance) * slopes).sum(axis=1), 0)

    def _independent_variances(self) -> Floats:
        """Each variable's variance with the `columns` held. Only a closed form has any."""
        variances = np.zeros(len(self.values))
        bins, factors = self._closed_forms()
        variances[factors] = self.bin_rows[terms.FACTOR_VARIANCE, bins]
        return variances

    def _closed_forms(self) -> tuple[Ints, Ints]:
        """The bins whose factor has a closed form and is off its limits, and those factors."""
        factors = self._model.structure.bin_factors
        bins = np.flatnonzero((factors >= 0) & self._inside[factors])
        return bins, factors[bins]

    def _steps(self, indices: Ints) -> Floats:
        is_free = np.array([variable.constraint == "none" for variable in self._model.variables])
        widths = np.array([variable.width for variable in self._model.variables])
        sizes = np.where(is_free & (self.values != 0), np.abs(self.values), widths)
        return NUISANCE_STEP * sizes[indices]

    def _differences(self, steps: Floats) -> _Evaluation:
        model = self._model
        here = self._evaluate(self.rows, self.values)
        slopes = _Evaluation(*(np.empty((len(part), len(steps))) for part in here))
        for column, (index, step) in enumerate(zip(self.columns, steps, strict=True)):
            ends = np.tile(self.values, (2, 1))
            ends[:, index] += [-step, step]
            ends[:, index] = ends[:, index].clip(model.lows[index], model.highs[index])
            rows = np.tile(self.rows, (2, 1))
            if index < model.parameter_count:
                rows = model.rows(ends[:, : model.parameter_count])
            down = self._evaluate(rows[:1], ends[0])
            up = self._evaluate(rows[1:], ends[1])
            for slope, before, after in zip(slopes, down, up, strict=True):
                slope[:, column] = (after - before) / np.ptp(ends[:, index])
        return slopes

    def _evaluate(self, rows: Floats, values: Floats) -> _Evaluation:
        with self._model.work() as work:
            fits = self._model.fit(work, self._counts, rows, starts=values, tolerance=np.inf)
            means = work.means[terms.MEAN, : len(self._counts)].copy()
            return _Evaluation(work.gradient.copy(), fits.values[0], means)


def _inverse(half_hessian: Floats) -> tuple[Floats, Bools]:
    """The covariance, and the variables that move along a direction with no curvature."""
    correlation, scales = correlations(half_hessian)
    eigenvalues, vectors = np.linalg.eigh(correlation)
    curved = eigenvalues > NULL_EIGENVALUE
    vectors_in_units = vectors[:, curved] / np.where(scales > 0, scales, np.inf)[:, None]
    covariance = (vectors_in_units / eigenvalues[curved]) @ vectors_in_units.T
    return covariance, (vectors[:, ~curved] ** 2).sum(axis=1) > np.sqrt(NULL_EIGENVALUE)


def _samples(cost: Likelihood, work: Work) -> list[dict[str, Floats]]:
    """For each experiment, the samples that vary, at the last evaluation and before any shift."""
    model = cost.model.nuisances
    cells = {(sample.experiment, sample.component): sample for sample in model.samples}
    by_experiment: list[dict[str, Floats]] = []
    for index, experiment in enumerate(cost.model.experiments):
        by_experiment.append({})
        if (index, None) in cells:
            continue
        assert experiment.model.composition is not None
        for component in experiment.model.composition.components:
            sample = cells[index, component]
            carries = model.structure.carries[sample.positions]
            gains = np.where(carries, work.means[terms.BIN_FACTOR, sample.bins], 1)
            counts = np.zeros(len(work.counts))
            counts[sample.bins] = gains * work.cells[effects.VALUE, sample.positions]
            by_experiment[index][component.name] = counts[cost.model.slices[index]]
    return by_experiment


def _errors_before_fit(model: NuisanceModel, rows: Floats) -> Floats:
    """Each bin's error from the constraints alone, by moves of one sigma down and up."""
    (centres,) = model.centred_values(rows)
    structure = model.structure
    # The factors with a closed form each have a bin to themselves, so they can all move at once.
    moves = np.zeros((structure.minimised + 1, len(centres)))
    for variable in model.variables:
        is_constrained = variable.constraint != "none" and not (variable.pinned or variable.fixed)
        if is_constrained and variable.role in ("named", "matrix"):
            moves[min(variable.index, structure.minimised), variable.index] = variable.width
    shifts = (model.predict(rows, centres + moves) - model.predict(rows, centres - moves)) / 2
    correlating = np.linalg.cholesky(model.correlation).T
    shifts[structure.correlated] = correlating @ shifts[structure.correlated]
    return np.linalg.norm(shifts, axis=0)
