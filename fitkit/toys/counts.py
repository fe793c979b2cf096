"""Toy experiments of binned counts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from fitkit.arrays import Floats, Ints, finite_array
from fitkit.errors import FitkitError, unknown_name
from fitkit.fitters.protocol import Batch
from fitkit.likelihood.costs.arguments import require_counts
from fitkit.likelihood.costs.function import CostFunction
from fitkit.likelihood.profile.auxiliary import (
    ignored_nuisances,
    shifted_counts,
    source_terms,
    thrown_terms,
)
from fitkit.likelihood.profile.joint import JointModel
from fitkit.likelihood.profile.likelihood import Likelihood, profile_at
from fitkit.model.parameter import describe
from fitkit.threads import Memo
from fitkit.toys.directions import Alternatives
from fitkit.toys.nuisance_sampling import NuisanceSampler, true_values
from fitkit.toys.quasi import Frame, QuasiNumbers
from fitkit.toys.sampling import Sampler, Thrown
from fitkit.toys.streams import BLOCK

Ensemble = Literal["prior", "profiled", "nominal"]
AnySampler = Sampler | NuisanceSampler


@dataclass(frozen=True, eq=False)
class Toys:
    """Pseudo-data, from `ToyFactory.generate` or made elsewhere. Arrays have one row a toy.

    Attributes
    ----------
    points
        For each parameter, the value at which each toy was thrown, or one value for all.
    counts
        Of shape (toys, bins), over the bins that are in the fit. A constraint is a bin too.
        For weighted data they are effective counts, as `CostFunction.counts` are.
    nuisances, centres
        The y that each toy was thrown with, and the centres of the constraints on y. For a model
        with variations, the first has a column for each of `CostFunction.nuisance_names`, and
        `auxiliary` takes the place of the second.
    auxiliary
        For the names of some nuisances, each toy's measurement: the centre of a Gaussian
        constraint, or the count of a Poisson one. The others keep the data's.
    indices
        With the seed and the point, a toy's index is enough to throw it again.
    weights
        None, where toys are thrown from the distribution that they stand for.
    origins
        Where the toys were thrown, if a study has changed `points` to test them elsewhere.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter, ToyFactory
    >>> signal = Parameter("signal", [0, 10, 20], limits=(0, 20))
    >>> model = Model.from_function([signal], lambda signal: [signal + 3, 5])
    >>> toys = ToyFactory(CostFunction(model, [7, 4]), seed=1).generate({"signal": 10}, 1000)
    >>> toys.counts.shape, toys.counts.mean(axis=0).round()
    ((1000, 2), array([13.,  5.]))

    Toys from your own simulation need only their point and their counts.

    >>> len(Toys({"signal": 10}, np.array([[12, 6], [15, 3]])))
    2
    """

    points: Mapping[str, Any]
    counts: Floats
    nuisances: Floats | None = None
    centres: Floats | None = None
    indices: Ints | None = None
    weights: Floats | None = None
    auxiliary: Mapping[str, Any] | None = None
    origins: Mapping[str, Any] | None = None

    def __len__(self) -> int:
        return len(self.counts)


def toys_at(point: Mapping[str, float], thrown: Thrown) -> Toys:
    """What a sampler threw at a point."""
    points = {name: np.full(len(thrown.counts), value) for name, value in point.items()}
    return Toys(points, thrown.counts, thrown.nuisances, thrown.auxiliary, auxiliary=thrown.by_name)


class CountThrower:
    """Throws a cost's toys in one of the ensembles that `ToyFactory` describes.

    `measurements` take the place of the data's auxiliary ones, by name, in a model with variations.
    """

    def __init__(
        self,
        cost: CostFunction,
        ensemble: Ensemble = "prior",
        measurements: Mapping[str, float] | None = None,
    ) -> None:
        if not isinstance(cost, CostFunction):
            raise FitkitError(f"Toys cannot be thrown from {cost!r}. Give a CostFunction.")
        if ensemble not in get_args(Ensemble):
            raise unknown_name("ensemble", ensemble, get_args(Ensemble))
        self.cost = cost
        self.parameters = cost.parameters
        self.ensemble = ensemble
        self.settings = {"ensemble": ensemble}
        self._measurements = measurements or {}
        self._ignored = None if ensemble == "prior" else ignored_nuisances(cost.model)
        self._truths: Memo[Any, AnySampler] = Memo(32)
        self._frames: Memo[Any, Frame] = Memo(32)

    def truth(self, point: Mapping[str, float]) -> AnySampler:
        """μ and L at a point, and the true nuisances unless they are thrown from their prior."""
        model = self.cost.toy_model
        place = self.cost.point(point)
        if model.has_nuisances:
            return self._nuisance_sampler(place)
        mean, factor = model.mean_and_factor(place)
        nuisances = None
        if self.ensemble == "nominal":
            nuisances = np.zeros(len(mean))
        elif self.ensemble == "profiled":
            # A statistics-only cost fits no nuisances, so they come from the whole likelihood.
            _, dual = profile_at(Likelihood(model, self.cost.counts), place)
            nuisances = -dual @ factor.T
        free = model.normalisation_shifts(mean)
        return Sampler(mean, factor, model.counted, nuisances, self._ignored, free)

    def _nuisance_sampler(self, place: Floats) -> NuisanceSampler:
        model = self.cost.toy_model.nuisances
        (row,) = model.rows(place[None])
        profiled = self.ensemble == "profiled"
        truth, converged = true_values(
            model, row, self.cost.counts, self._measurements, profiled=profiled
        )
        if not converged:
            raise FitkitError(
                f"The nuisances could not be fitted at {describe(self.parameters, place)}, "
                "so toys cannot be thrown there. Check the model at that point."
            )
        # What the fit has no constraint for is thrown in every ensemble.
        fitted = {
            variable.name for variable in self.cost.model.nuisances.variables if not variable.pinned
        }
        thrown = [
            variable.role == "noise"
            or variable.name not in fitted
            or (self.ensemble == "prior" and variable.role != "parameter")
            for variable in model.variables
        ]
        return NuisanceSampler(model, row, truth, np.array(thrown))

    def _key(self, point: Mapping[str, float]) -> tuple[Any, ...]:
        """What the truth is kept under. A function may have changed since it was found."""
        model = self.cost.toy_model
        if not model.has_functions:
            return tuple(point.items())
        return *point.items(), model.at(self.cost.point(point)[None]).checksum()

    def prepared_at(self, point: Mapping[str, float]) -> Callable[[np.random.Generator, int], Toys]:
        """`throw` at one point, for many blocks of toys."""
        sampler = self._truths.get(self._key(point), lambda: self.truth(point))

        def throw_block(rng: np.random.Generator, n_toys: int) -> Toys:
            return toys_at(point, sampler.throw(rng, n_toys))

        return throw_block

    def quasi_random_at(self, point: Mapping[str, float], seed: int) -> Callable[[int], Toys]:
        """As `QuasiThrower.quasi_random_at`."""
        key = self._key(point)
        sampler = self._truths.get(key, lambda: self.truth(point))
        place = self.cost.point(point)
        frame = self._frames.get(key, lambda: self._alternatives.frame(place, sampler))

        def throw_block(block: int) -> Toys:
            return toys_at(point, sampler.throw(QuasiNumbers(seed, block, frame), BLOCK))

        return throw_block

    @cached_property
    def _alternatives(self) -> Alternatives:
        return Alternatives(self.cost.toy_model)

    def throw(self, point: Mapping[str, float], rng: np.random.Generator, n_toys: int) -> Toys:
        return self.prepared_at(point)(rng, n_toys)


def as_batch(cost: CostFunction, toys: Toys) -> tuple[Batch, Floats]:
    """Checked toys as the fitters take them, and their points, of shape (toys, parameters)."""
    if not isinstance(toys, Toys):
        raise FitkitError(f"The toys are a {type(toys).__name__}. Give Toys(points, counts).")
    model = cost.model
    counts = finite_array(toys.counts, "The array of the toys' counts")
    if counts.ndim != 2 or counts.shape[1] != model.bins:
        raise FitkitError(
            f"The toys' counts have shape {counts.shape}. Give them the shape (toys, {model.bins})."
        )
    require_counts(counts * model.counted, "The toys' counts")
    if toys.nuisances is None:  # made elsewhere
        cost.toy_model.require_similar_totals(counts)
    points = cost.point(toys.points)
    if points.shape[:-1] not in ((), (len(counts),)):
        raise FitkitError(
            f"There are {len(counts)} toys, and their points have shape {points.shape[:-1]}. "
            "Give each parameter one value, or one for each toy."
        )
    points = np.broadcast_to(points, (len(counts), len(cost.parameters)))
    has_centres = toys.centres is not None and np.any(toys.centres)
    if has_centres and (model.has_nuisances or toys.auxiliary):
        raise FitkitError("Give the toys' measurements by name, as `auxiliary`, and no `centres`.")
    if toys.auxiliary:
        return _with_measurements(model, counts, points, toys.auxiliary), points
    if toys.centres is None or not has_centres:
        return Batch.of(counts), points
    centres = finite_array(toys.centres, "The array of the toys' centres")
    if centres.shape != counts.shape:
        raise FitkitError(f"The toys' centres have shape {centres.shape}. Give {counts.shape}.")
    if toys.origins is None:
        shifts, terms = thrown_terms(model, points, centres)
    else:
        origins = np.broadcast_to(cost.point(toys.origins), points.shape)
        shifts, terms = _terms_away_from(origins, model, points, centres, toys.nuisances)
    if not (shifts * model.counted).any():
        return Batch.of(counts), points
    return Batch(counts.copy(), shifted_counts(model.counted, counts, shifts), terms), points


def _terms_away_from(
    origins: Floats, model: JointModel, points: Floats, centres: Floats, nuisances: Floats | None
) -> tuple[Floats, Floats]:
    """As `thrown_terms`, for toys that are tested at other `points` than their `origins`.

    The y of V = LᵀL are other nuisances wherever V differs, so their true values mean something
    only at the origin. The scatter of the centres about them is standard normal in any basis. It is
    read at the tested point, so that an error which vanishes at the origin is measured too.
    """
    truths = centres if nuisances is None else nuisances
    if (ignored := ignored_nuisances(model)) is not None:
        truths = np.where(ignored, centres, truths)
    true_shifts, true_terms = thrown_terms(model, origins, truths)
    shifts, terms = thrown_terms(model, points, centres - truths)
    _, unmoved = thrown_terms(model, points[:1], np.zeros_like(centres[:1]))
    return true_shifts + shifts, true_terms + terms - unmoved


def _with_measurements(
    model: JointModel, counts: Floats, points: Floats, given: Mapping[str, Any]
) -> Batch:
    """The batch of toys that have these auxiliary measurements, by the nuisances' names."""
    if not isinstance(given, Mapping):
        raise FitkitError("Give the toys' `auxiliary` as a dict from nuisances' names to arrays.")
    nuisances = model.nuisances
    measurements = np.tile(nuisances.measurements, (len(counts), 1))
    for name, values in given.items():
        if name not in nuisances.constrained:
            raise unknown_name("constrained nuisance", name, nuisances.constrained)
        column = finite_array(values, f"The toys' measurement of {name!r}")
        variables = nuisances.constrained[name]
        is_count = variables[0].constraint == "poisson"
        if column.shape not in ((), (len(counts),)) or (is_count and (column < 0).any()):
            raise FitkitError(
                f"The toys' measurement of {name!r} has shape {column.shape}, and goes down to "
                f"{column.min():g}. Give one for each of {len(counts)} toys, no count negative."
            )
        for variable in variables:
            measurements[:, variable.index] = column
    batch = Batch.of(counts)
    if model.has_nuisances:
        return batch._replace(auxiliary=measurements)
    return _with_source_terms(
        model,
        batch,
        points,
        {name: measurements[:, nuisances.constrained[name][0].index] for name in given},
    )


def _with_source_terms(
    model: JointModel, batch: Batch, points: Floats, given: Mapping[str, Floats]
) -> Batch:
    """As `_with_measurements`, where the sources are part of a covariance."""
    unknown = [name for name in given if name not in model.source_names]
    if unknown:
        raise unknown_name("source that the fit profiles, called", unknown[0], model.source_names)
    terms = np.tile(source_terms(model, model.source_names[0], 0.0), (len(points), 1))
    nominal = terms[0].copy()
    shifts = np.zeros(batch.counts.shape)
    means = model.means_at(points)
    for name, measurements in given.items():
        terms += np.outer(measurements, source_terms(model, name, 1.0) - nominal)
        shifts += measurements[:, None] * model.covariance_parts.shifts(name, points, means)
    moved = np.where(model.counted, np.maximum(batch.counts - shifts, 0), batch.counts - shifts)
    return Batch(batch.counts, moved, terms)
