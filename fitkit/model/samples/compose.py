"""From the arguments of `Model.from_samples` to a checked `Composition`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from fitkit.arrays import Floats, finite_array
from fitkit.errors import FitkitError, unknown_name
from fitkit.files.read import read_array
from fitkit.model import covariance
from fitkit.model.binning import PartBinning
from fitkit.model.grid_choice import Interpolation
from fitkit.model.parameter import Parameter, position
from fitkit.model.samples.bins import Bins
from fitkit.model.samples.composition import Component, Composition, Prior, Response, in_order
from fitkit.model.samples.counts import SampleCounts, read_counts, scale_names
from fitkit.model.samples.priors import (
    FactorUse,
    checked_correlations,
    factor_responses,
    factor_use,
    kind_of,
    relative_errors,
    unit_gaussian,
    with_settings,
)
from fitkit.model.samples.responses import ResponseReader
from fitkit.model.samples.sample import Sample
from fitkit.model.samples.variations import Factor, Nuisance, Variation
from fitkit.model.source_kinds import has_axes

MC_ERRORS = "mc_errors"  # the name of the factors for them
MAX_SAMPLES = 1000
MAX_RESPONSE_NUMBERS = 2e8  # in the tables of all the variations, which is 1.6 GB


class SampleOptions(NamedTuple):
    """The keywords of `Model.from_samples` that concern its samples."""

    mc_errors: Any
    mc_constraint: Literal["gaussian", "poisson"]
    nuisances: Mapping[str, Nuisance]
    correlations: Mapping[Any, Any] | None
    sample_covariance: Any
    clip_samples: bool
    channels: Sequence[str] | None
    interpolation: Interpolation


def compose(
    parameters: tuple[Parameter, ...], samples: Sequence[Sample], options: SampleOptions
) -> tuple[Composition, PartBinning]:
    """The composition, and the binning of its samples."""
    all_counts = [read_counts(sample, parameters) for sample in _checked(samples, parameters)]
    bins = Bins(all_counts, options.channels)
    variations = sum(len(sample.variations) for sample in samples)
    if 2 * variations * bins.count > MAX_RESPONSE_NUMBERS:
        raise FitkitError(
            f"The samples have {variations} variations of {bins.count} bins, past the limit of "
            f"{MAX_RESPONSE_NUMBERS / 2:.0e} for their product. Merge samples or bins."
        )
    components = [
        bins.component(counts, parameters, options.interpolation) for counts in all_counts
    ]

    gathered = _Gathered(bins)
    for counts, component in zip(all_counts, components, strict=True):
        gathered.add_sample(counts, component)
    is_flag = isinstance(options.mc_errors, bool | np.bool_)
    if options.mc_errors if is_flag else options.mc_errors is not None:
        for use in _mc_factors(options, bins, all_counts, components):
            gathered.add_factor(MC_ERRORS, use)
    priors, responses = gathered.finished()
    correlations = checked_correlations(options.correlations, priors)
    if not isinstance(options.nuisances, Mapping):
        raise FitkitError(f"`nuisances` is {options.nuisances!r}. Give a dict of Nuisance by name.")
    for name, settings in options.nuisances.items():
        if name not in priors:
            raise FitkitError(f"In `nuisances`: {unknown_name('nuisance', name, priors)}")
        priors[name] = with_settings(name, priors[name], settings)
        if settings.free and any(name in each.nuisances for each in correlations):
            raise FitkitError(f"{name!r} is free, so it cannot be in `correlations`. Take it out.")

    composition = Composition(
        parameters,
        tuple(replace(part, responses=in_order(responses[part.name])) for part in components),
        priors,
        correlations,
        _sample_covariance(options.sample_covariance, len(components), bins.count),
        bool(options.clip_samples),
    )
    return with_parameters(composition, parameters), bins.binning


def with_parameters(composition: Composition, parameters: tuple[Parameter, ...]) -> Composition:
    """The composition in which the nuisances that are named like these parameters are them.

    A free factor then simply scales its samples. The others keep their constraints.
    """
    priors = dict(composition.priors)
    components = list(composition.components)
    for parameter in parameters:
        prior = priors.get(parameter.name)
        if prior is None:
            continue
        if prior.per_bin or parameter.period is not None:
            raise FitkitError(
                f"{parameter.name!r} names a parameter, and a variation that has a factor for each "
                "bin or would get a period. Rename one of them."
            )
        if prior.constraint == "none" and not prior.is_in_sigmas:
            del priors[parameter.name]
            components = [_scaled_by(part, parameter.name) for part in components]
        else:
            priors[parameter.name] = prior._replace(fixed=np.zeros(1, bool))
    return replace(composition, parameters=parameters, components=tuple(components), priors=priors)


class _Gathered:
    """The variations of all the samples, by the nuisances' names."""

    def __init__(self, bins: Bins) -> None:
        self._bins = bins
        self._kinds: dict[str, tuple[str, str]] = {}  # and the first sample that has each
        self._factors: dict[str, list[FactorUse]] = {}
        self._responses: dict[str, list[Response]] = {}

    def add_sample(self, counts: SampleCounts, component: Component) -> None:
        reader = ResponseReader(self._bins, counts, component)
        responses = self._responses.setdefault(component.name, [])
        for name, given in counts.sample.variations.items():
            for variation in given if isinstance(given, list | tuple) else [given]:
                if not isinstance(name, str) or not isinstance(variation, Variation):
                    *kinds, last = (kind.__name__ for kind in get_args(Variation))
                    raise FitkitError(
                        f"The variation {name!r} of {counts.what} is {variation!r}. Name it with "
                        f"text, and give a {', '.join(kinds)} or {last}."
                    )
                if isinstance(variation, Factor):
                    self.add_factor(name, factor_use(name, variation, self._bins, counts))
                else:
                    self._require_one_kind(name, kind_of(None), component.name)
                    responses.append(reader.response(name, variation))

    def add_factor(self, name: str, use: FactorUse) -> None:
        self._require_one_kind(name, kind_of(use), use.sample)
        self._factors.setdefault(name, []).append(use)

    def finished(self) -> tuple[dict[str, Prior], dict[str, list[Response]]]:
        """The prior of each nuisance, and the responses of each sample."""
        names = sorted(self._kinds, key=lambda name: name == MC_ERRORS)  # however those are given
        priors = dict.fromkeys(names, unit_gaussian())
        for name, uses in self._factors.items():
            priors[name], responses = factor_responses(name, uses, self._bins)
            for use, response in zip(uses, responses, strict=True):
                self._responses[use.sample].append(response)
        return priors, self._responses

    def _require_one_kind(self, name: str, kind: str, sample: str) -> None:
        first_kind, first_sample = self._kinds.setdefault(name, (kind, sample))
        if kind != first_kind:
            raise FitkitError(
                f"The nuisance {name!r} is {first_kind} in the sample {first_sample!r}, but {kind} "
                f"in the sample {sample!r}. Give it one kind, or give the two different names."
            )


def _checked(samples: Sequence[Sample], parameters: Sequence[Parameter]) -> Sequence[Sample]:
    is_list = isinstance(samples, Sequence) and 0 < len(samples) <= MAX_SAMPLES
    if not is_list or not all(isinstance(sample, Sample) for sample in samples):
        raise FitkitError(f"Give the samples as a list of 1 to {MAX_SAMPLES} Sample objects.")
    names = [sample.name for sample in samples]
    for sample in samples:
        if not isinstance(sample.name, str) or names.count(sample.name) > 1:
            raise FitkitError(
                f"The samples are called {names}. Give each a name of its own, and give a sample "
                "in several channels its counts by channel."
            )
        if not isinstance(sample.variations, Mapping):
            raise FitkitError(f"Give the variations of {sample.name!r} as a dict, by their names.")
        scales = scale_names(sample)
        for name in scales:
            if scales.count(name) > 1:
                raise FitkitError(
                    f"Give the scale of {sample.name!r} as distinct parameters' names."
                )
            position(parameters, name)
    return samples


def _scaled_by(component: Component, name: str) -> Component:
    """The component with its free factor of this name turned into a scale."""
    tables = [r.table[0] >= 0 for r in component.responses if r.nuisance == name]
    if not tables:
        return component
    times = np.sum([*tables, component.scales.get(name, np.zeros_like(tables[0]))], axis=0)
    if times.max() > 1:
        raise FitkitError(f"{name!r} multiplies the sample {component.name!r} twice. Keep one.")
    others = tuple(r for r in component.responses if r.nuisance != name)
    return replace(component, scales=component.scales | {name: times > 0}, responses=others)


def _mc_factors(
    options: SampleOptions,
    bins: Bins,
    all_counts: Sequence[SampleCounts],
    components: Sequence[Component],
) -> list[FactorUse]:
    """A factor for each bin, on the samples whose Monte Carlo errors it stands for."""
    if options.mc_constraint not in ("gaussian", "poisson"):
        raise unknown_name("mc_constraint", options.mc_constraint, ("gaussian", "poisson"))
    everywhere = all_counts[0]._replace(channels=bins.channels)
    if isinstance(options.mc_errors, bool | np.bool_):
        errors, carriers = _errors_from_variances(bins, all_counts, components)
    else:
        empty = np.all([component.base == 0 for component in components], axis=0)
        given = relative_errors(options.mc_errors, bins, everywhere, "`mc_errors`", empty)
        errors = np.nan_to_num(given)
        carriers = {component.name: np.ones(bins.count, bool) for component in components}
    factor = Factor(errors, constraint=options.mc_constraint, per_bin=True)
    numbers = np.arange(bins.count)
    return [FactorUse(name, factor, covered, errors, numbers) for name, covered in carriers.items()]


def _errors_from_variances(
    bins: Bins, all_counts: Sequence[SampleCounts], components: Sequence[Component]
) -> tuple[Floats, dict[str, np.ndarray]]:
    """The relative error of the sum of the samples that have variances, and where each has."""
    total = np.zeros(bins.count)
    total_variance = np.zeros(bins.count)
    carriers = {}
    for counts, component in zip(all_counts, components, strict=True):
        what = f"the variances of {counts.what}"
        if counts.sample.variances is not None:
            variances = bins.spread(counts.sample.variances, counts, what)
        elif counts.variances:
            variances = bins.joined(counts.variances, fill=np.nan)
        else:
            continue
        if counts.parameters or (variances < 0).any():
            raise FitkitError(
                f"Give {what} only with fixed counts, and not negative. For a sample that depends "
                "on the parameters, give relative errors, as `mc_errors` or as a Factor."
            )
        covered = ~np.isnan(variances)
        carriers[component.name] = covered
        total[covered] += component.base[covered]
        total_variance[covered] += variances[covered]
    if not carriers:
        raise FitkitError(
            "`mc_errors` is to take the errors from the samples' variances, and none has any. "
            "Give histograms that keep them, a sample's `variances`, or relative errors."
        )
    errors = np.divide(np.sqrt(total_variance), total, out=np.zeros(bins.count), where=total > 0)
    return errors, carriers


def _sample_covariance(source: Any, samples: int, bins: int) -> Floats | None:
    if source is None:
        return None
    what = "`sample_covariance`"
    matrix = finite_array(read_array(source, symmetric=True) if has_axes(source) else source, what)
    size = samples * bins
    if matrix.shape != (size, size):
        raise FitkitError(
            f"{what} has shape {matrix.shape}. For {samples} samples of {bins} bins give "
            f"{(size, size)}, with all the bins of the first sample first."
        )
    covariance.warn_if_not_fractional(matrix, what)
    return covariance.checked(matrix[None], what, lambda _: "")[0]
