"""From the description of an experiment's samples to the arguments of `Model.from_samples`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from fitkit.errors import FitkitError
from fitkit.model.experiment import Experiment
from fitkit.model.parameter import Parameter, position
from fitkit.model.samples.sample import Sample
from fitkit.model.samples.variations import Factor, Norm, Nuisance, Shape, Spline, Variation
from fitkit.store.cards.description import ExperimentSpec
from fitkit.store.cards.sample_specs import SampleSpec, SplineSpec, VariationSpec
from fitkit.store.cards.sources import SourceReader
from fitkit.store.cards.spec import Spec, listed


class SampleReader:
    """Reads the files that one experiment's samples name. The model checks what they hold.

    Parameters
    ----------
    at
        For a key in the experiment's table, a context that adds it to errors.
    """

    def __init__(
        self,
        sources: SourceReader,
        spec: ExperimentSpec,
        at: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        self._sources = sources
        self._spec = spec
        self._at = at

    def samples(self, parameters: Sequence[Parameter]) -> list[Sample]:
        """The samples, in the description's order."""
        specs = self._spec.samples or {}
        return [self._sample(name, spec, parameters) for name, spec in specs.items()]

    def options(self) -> dict[str, Any]:
        """The keywords of `Model.from_samples`, less the linear systematic errors."""
        spec = self._spec
        return {
            "mc_errors": self._arrays("mc_errors", spec.mc_errors),
            "mc_constraint": spec.mc_constraint,
            "nuisances": {name: Nuisance(**each.given()) for name, each in spec.nuisances.items()},
            "correlations": self._correlations(),
            "sample_covariance": self._arrays(
                "sample_covariance", spec.sample_covariance, symmetric=True
            ),
            "clip_samples": spec.clip_samples,
            "channels": spec.channels,
            "interpolation": spec.interpolation,
        }

    def _sample(self, name: str, spec: SampleSpec, parameters: Sequence[Parameter]) -> Sample:
        key = f"samples.{name}"
        with self._at(f"{key}.scale"):
            scales = [position(parameters, scale) for scale in spec.scale]
        if spec.parameters is None:
            axes = [parameter for i, parameter in enumerate(parameters) if i not in scales]
        else:
            with self._at(f"{key}.parameters"):
                axes = [parameters[position(parameters, axis)] for axis in spec.parameters]
        scale = spec.scale
        if spec.scale_grid is not None:
            with self._at(f"{key}.scale_grid"):
                scale = self._sources.arrays(spec.scale_grid, self._spec.order, axes)
            axes = []
        with self._at(f"{key}.counts"):
            counts = self._sources.arrays(spec.counts, self._spec.order, axes or None)
        variations = {
            nuisance: self._variations(f"{key}.variations.{nuisance}", given)
            for nuisance, given in spec.variations.items()
        }
        return Sample(
            name,
            counts,
            variations=variations,
            scale=scale,
            parameters=spec.parameters,
            variances=self._arrays(f"{key}.variances", spec.variances),
            interpolation=spec.interpolation,
        )

    def _variations(self, key: str, spec: VariationSpec) -> list[Variation]:
        variations: list[Variation] = []
        for norm in listed(spec.norm):
            variations.append(Norm(**self._arguments(f"{key}.norm", norm, "down", "up")))
        for shape in listed(spec.shape):
            arguments = self._arguments(f"{key}.shape", shape, "down", "up", "nominal")
            variations.append(Shape(**arguments))
        for spline in listed(spec.spline):
            variations.append(self._spline(f"{key}.spline", spline))
        for factor in listed(spec.factor):
            arguments = self._arguments(f"{key}.factor", factor, "error", "per_bin")
            variations.append(Factor(**arguments))
        return variations

    def _arguments(self, key: str, spec: Spec, *array_keys: str) -> dict[str, Any]:
        """A table's keys, with the sources of those that are arrays read."""
        return {
            name: self._arrays(f"{key}.{name}", given) if name in array_keys else given
            for name, given in spec.given().items()
        }

    def _spline(self, key: str, spec: SplineSpec) -> Spline:
        with self._at(f"{key}.sigmas"):
            sigmas = self._sources.values(spec.sigmas)
        with self._at(f"{key}.ratios"):
            ratios = self._sources.rows(spec.ratios, self._spec.order)
        with self._at(f"{key}.counts"):
            counts = self._sources.rows(spec.counts, self._spec.order)
        return Spline(sigmas=sigmas, ratios=ratios, counts=counts)

    def _correlations(self) -> dict[tuple[str, ...], Any]:
        matrices = {}
        for index, spec in enumerate(self._spec.correlations):
            key = f"correlations[{index}]"
            if tuple(spec.nuisances) in matrices:
                with self._at(key):
                    raise FitkitError(f"{spec.nuisances} are listed twice. Keep one.")
            matrices[tuple(spec.nuisances)] = self._arrays(
                f"{key}.matrix", spec.matrix, symmetric=True
            )
        return matrices

    def _arrays(self, key: str, given: Any, symmetric: bool = False) -> Any:
        with self._at(key):
            return self._sources.arrays(given, self._spec.order, symmetric=symmetric)


def used_parameters(experiment: Experiment) -> set[str]:
    """The names of the parameters that an experiment may depend on."""
    model = experiment.model
    names = {parameter.name for parameter in experiment.promoted}
    parts = [model.covariance, experiment.total, *model.sources.values()]
    if model.composition is None or any(part and part.constant is None for part in parts):
        return names | {parameter.name for parameter in model.parameters}
    for sample in model.composition.components:
        names |= sample.parameter_names
    return names | model.composition.priors.keys()
