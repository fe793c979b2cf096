"""The prediction and the nuisances at the best fit, with their errors.

The errors are HESSE's for the likelihood whose nuisances are all explicit, found without it. With D
the data's variance and K = (V + D)⁻¹, a nuisance that shifts the bins by c has the variance
1 − cᵀKc while the parameters are held. Their covariance C adds J C Jᵀ, where J is how the profiled
nuisance moves with them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitkit.arrays import Bools, Floats
from fitkit.likelihood.profile.explicit import deviances
from fitkit.likelihood.profile.likelihood import Likelihood, profile_at
from fitkit.model.covariance import correlations
from fitkit.model.dataset import Dataset
from fitkit.model.experiment import COUNTED_FORMS, Experiment
from fitkit.model.floors import shifted_floors
from fitkit.model.parameter import position

STEP = 0.05  # of a parameter's error, or of its cell if that is less, over which J is found


@dataclass(frozen=True, eq=False)
class ExperimentFit:
    """One experiment at the best fit, as in `FitResult.experiments`.

    Each array has the shape (bins,), over the bins that are in the fit.

    Attributes
    ----------
    chi2
        Its share of −2 ln L: its deviance, and its part of the nuisances' penalty.
        A ln det V term is left out.
    data
        Its dataset, with the axes, the channels and the mask.
    counted
        Whether the data are counts or sums of weights, and not the measurements of a χ².
    observed, observed_errors
        The data, and their errors: from `covariance` for a χ² of measurements, from the squared
        weights for weighted data, and None for counts.
    expected, expected_errors
        The prediction at the fitted parameters with no systematic shift, and its systematic errors.
        A free normalisation is already scaled to the data.
    fitted, fitted_errors
        The prediction with the fitted shifts, and its errors from nuisances and parameters.
    pulls, pull_errors
        Its fitted nuisances y, one a bin, and their errors, which were 1 before the fit. In a χ²
        they span all of V, statistical errors included. They are None if the fit has variations,
        whose nuisances all have names.
    expected_samples, fitted_samples
        For a model of samples, the part of `expected` and of `fitted` that each sample is, by name.
        Shifts of the whole prediction are shared out in proportion.
    signal_samples
        The names of the samples that depend on the model's parameters.

    Examples
    --------
    With 100 events expected to 10%, and 120 seen, the fit meets the data about half way:

    >>> from fitkit import CostFunction, Model, Parameter
    >>> rate = Parameter("rate", [50, 100, 150])
    >>> model = Model.from_function([rate], lambda rate: [rate], fractional_sources={"flux": 0.1})
    >>> fit = CostFunction(model, [120], label="far").fit(fixed={"rate": 100})
    >>> far = fit.experiments["far"]
    >>> far.expected, far.fitted.round(1), far.pulls.round(2)
    (array([100.]), array([109.5]), array([0.95]))
    """

    chi2: float
    data: Dataset
    counted: bool
    observed: Floats
    observed_errors: Floats | None
    expected: Floats
    expected_errors: Floats
    fitted: Floats
    fitted_errors: Floats
    pulls: Floats | None
    pull_errors: Floats | None
    expected_samples: dict[str, Floats]
    fitted_samples: dict[str, Floats]
    signal_samples: tuple[str, ...]


class PostFit(NamedTuple):
    """The attributes of these names in `FitResult`. `covariance_names` lacks the parameters."""

    nuisances: Floats
    source_pulls: dict[str, float]
    source_errors: dict[str, float]
    bin_pulls: dict[str, float]
    bin_pull_errors: dict[str, float]
    nuisance_values: dict[str, float]
    nuisance_errors: dict[str, float]
    covariance_names: tuple[str, ...]
    covariance: Floats
    experiments: dict[str, ExperimentFit]


class BinFits(NamedTuple):
    """The arrays of these names in `ExperimentFit`, over all the bins, in counts."""

    chi2: Floats
    expected: Floats
    expected_errors: Floats
    fitted: Floats
    fitted_errors: Floats
    pulls: Floats | None
    pull_errors: Floats | None


SamplesByExperiment = Sequence[Mapping[str, Floats]]


class _Fitted(NamedTuple):
    """A number, or a row of numbers, for each quantity that the nuisances' fit gives."""

    bins: Floats  # the prediction with its shifts
    nuisances: Floats  # y
    sources: Floats


class _ProfiledPoint:
    """All that follows from profiling the nuisances at one point."""

    def __init__(self, cost: Likelihood, point: Floats) -> None:
        model = cost.model
        _, self.dual = profile_at(cost, point)
        self.mean = model.means_at(point)
        self.covariance = model.covariance_at(point, free=True)
        # A χ²'s own covariance belongs to the data, so it does not move the prediction.
        self.systematic = model.covariance_at(point, free=True, of_data=False)
        self.floors = np.where(model.counted, shifted_floors(self.mean), -np.inf)
        self.source_shifts = model.source_shifts(point)
        self.fitted = _Fitted(
            bins=np.maximum(self.mean - self.systematic.multiply(self.dual), self.floors),
            nuisances=-self.dual @ self.covariance.factor.T,
            sources=-self.source_shifts @ self.dual,
        )


def post_fit(
    cost: Likelihood,
    experiments: Mapping[str, Experiment],
    point: Floats,
    varied: Bools,
    covariance: Floats,
) -> PostFit:
    """The systematics at `point`, where the `varied` parameters have this covariance."""
    model = cost.model
    here = _ProfiledPoint(cost, point)
    slopes = _slopes(cost, here, point, varied, covariance)
    held = _variances_at_fixed_parameters(cost, here)
    fitted_errors = _errors(held.bins, slopes.bins, covariance)
    pull_errors = _errors(held.nuisances, slopes.nuisances, covariance)
    moves = np.concatenate([np.eye(len(covariance)), slopes.sources])
    with_sources = moves @ covariance @ moves.T
    with_sources[len(covariance) :, len(covariance) :] += held.sources

    expected_variances = model.covariance_at(point, of_data=False).diagonal()
    in_bins = BinFits(
        chi2=_chi2_of_bins(cost, here),
        expected=here.mean,
        expected_errors=np.sqrt(np.maximum(expected_variances, 0)),
        fitted=here.fitted.bins,
        fitted_errors=fitted_errors,
        pulls=here.fitted.nuisances,
        pull_errors=pull_errors,
    )
    pulls = dict(zip(model.source_names, here.fitted.sources.tolist(), strict=True))
    deviations = correlations(with_sources)[1][len(covariance) :]
    errors = dict(zip(model.source_names, deviations.tolist(), strict=True))
    return PostFit(
        nuisances=here.fitted.nuisances,
        source_pulls=pulls,
        source_errors=errors,
        bin_pulls={},
        bin_pull_errors={},
        nuisance_values=pulls,
        nuisance_errors=errors,
        covariance_names=tuple(pulls),
        covariance=with_sources,
        experiments=experiment_fits(cost, experiments, point, in_bins),
    )


def experiment_fits(
    cost: Likelihood,
    experiments: Mapping[str, Experiment],
    point: Floats,
    in_bins: BinFits,
    samples: tuple[SamplesByExperiment, SamplesByExperiment] | None = None,
) -> dict[str, ExperimentFit]:
    """Each experiment's part of a fit. `samples` are those that vary, before and after the fit."""
    model = cost.model
    measured_errors = np.sqrt(model.measured_variances(point))
    fits = {}
    for index, (label, experiment) in enumerate(experiments.items()):
        bins = model.slices[index]
        before = after = _unvaried_samples(cost, experiment, point)
        if samples is not None and samples[0][index]:
            before = samples[0][index]
            after = samples[1][index]
        counted = experiment.form in COUNTED_FORMS
        unit: Floats | float = 1.0
        observed_errors = None
        if experiment.weights is not None:
            unit = experiment.weights[experiment.data.used]
            observed_errors = unit * np.sqrt(cost.counts[bins])
        elif not counted:
            observed_errors = measured_errors[bins]
        fits[label] = ExperimentFit(
            chi2=float(in_bins.chi2[bins].sum()),
            data=experiment.data,
            counted=counted,
            observed=experiment.data.counts[experiment.data.used],
            observed_errors=observed_errors,
            expected=unit * in_bins.expected[bins],
            expected_errors=unit * in_bins.expected_errors[bins],
            fitted=unit * in_bins.fitted[bins],
            fitted_errors=unit * in_bins.fitted_errors[bins],
            pulls=None if in_bins.pulls is None else in_bins.pulls[bins],
            pull_errors=None if in_bins.pull_errors is None else in_bins.pull_errors[bins],
            expected_samples=_shared_out(unit * in_bins.expected[bins], before),
            fitted_samples=_shared_out(unit * in_bins.fitted[bins], after),
            signal_samples=_signal_samples(experiment),
        )
    return fits


def _signal_samples(experiment: Experiment) -> tuple[str, ...]:
    composition = experiment.model.composition
    if composition is None:
        return ()
    parameters = {parameter.name for parameter in composition.parameters}
    signals = []
    for component in composition.components:
        # A workspace's strength is a factor that has the name of a parameter.
        factors = {item.nuisance for item in component.responses if item.kind == "factor"}
        if component.parameter_names or factors & parameters:
            signals.append(component.name)
    return tuple(signals)


def _unvaried_samples(
    cost: Likelihood, experiment: Experiment, point: Floats
) -> Mapping[str, Floats]:
    composition = experiment.model.composition
    if composition is None:
        return {}
    columns = [position(cost.parameters, parameter.name) for parameter in composition.parameters]
    (counts,) = composition.counts(point[None, columns])
    names = [component.name for component in composition.components]
    return dict(zip(names, counts[:, experiment.data.used], strict=True))


def _shared_out(total: Floats, samples: Mapping[str, Floats]) -> dict[str, Floats]:
    """The samples, scaled in each bin to add up to a total."""
    summed = np.sum(list(samples.values()), axis=0)
    scales = np.divide(total, summed, out=np.ones_like(total), where=summed != 0)
    return {name: counts * scales for name, counts in samples.items()}


def _chi2_of_bins(cost: Likelihood, here: _ProfiledPoint) -> Floats:
    """Each bin's own term of −2 ln L, plus its part of the nuisances' penalty uᵀVu."""
    shifts = -here.covariance.multiply(here.dual)
    # What is left of a residual is D u, so its χ² is u times it. For a measurement that is 0.
    residuals = np.maximum(here.mean + shifts, here.floors) - cost.counts
    poisson = cost.model.prediction.bins_of_form("poisson")
    terms = np.where(poisson, deviances(cost.counts, here.fitted.bins), here.dual * residuals)
    return terms - here.dual * shifts


def _slopes(
    cost: Likelihood, here: _ProfiledPoint, point: Floats, varied: Bools, covariance: Floats
) -> _Fitted:
    """J: the derivatives of the fitted quantities, with a column for each varied parameter."""
    low, high = np.array(cost.model.domain).T
    widths = cost.model.prediction.cell_widths(point)[varied]
    steps = STEP * np.fmin(np.sqrt(np.diagonal(covariance)), widths)
    slopes = _Fitted(*(np.empty((len(values), len(steps))) for values in here.fitted))
    for column, move in enumerate(np.eye(len(point))[varied] * steps[:, None]):
        down, up = np.clip([point - move, point + move], low, high)
        at_down = _ProfiledPoint(cost, down).fitted
        at_up = _ProfiledPoint(cost, up).fitted
        for slope, before, after in zip(slopes, at_down, at_up, strict=True):
            slope[:, column] = (after - before) / (up - down).sum()
    return slopes


def _variances_at_fixed_parameters(cost: Likelihood, here: _ProfiledPoint) -> _Fitted:
    """The variances of the prediction and of y, and the whole covariance of the sources."""
    covariance = here.covariance
    systematic = here.systematic
    shifts = here.source_shifts
    noise = cost.model.data_variances(cost.counts, here.mean, here.fitted.bins)
    return _Fitted(
        bins=systematic.diagonal() - covariance.explained_variances(systematic.matrix, noise),
        nuisances=1 - covariance.explained_variances(covariance.factor, noise),
        sources=np.eye(len(shifts)) - shifts @ covariance.solve(shifts, noise).T,
    )


def _errors(variances: Floats, slopes: Floats, covariance: Floats) -> Floats:
    """The errors of quantities that have these `variances` while the parameters are held."""
    from_parameters = ((slopes @ covariance) * slopes).sum(axis=1)
    return np.sqrt(np.maximum(variances + from_parameters, 0))
