"""The statistics of a cost. Each is a formula on a hypothesis's fits, for toys and data alike."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fitkit.arrays import Bools, Floats, Ints
from fitkit.execution.chunks import Point
from fitkit.fitters.protocol import Batch, BatchFits
from fitkit.fitters.registry import AUTO
from fitkit.model.fingerprint import PROBES, fingerprint, function_signature
from fitkit.scan.base import BaseStatistic
from fitkit.scan.hypothesis import Datasets, Hypothesis
from fitkit.scan.protocols import Ranks, Tail
from fitkit.threads import Memo, serial_blas
from fitkit.toys.counts import CountThrower, Toys, as_batch
from fitkit.toys.factory import ToyFactory
from fitkit.toys.source import BaseSource

FEW_BINS = 4  # up to here toys repeat so often that it pays to fit each kind once


class CostStatistic(BaseStatistic):
    """The statistic of a cost. A subclass gives its `formula`, and nothing else is needed.

    One whose constructor takes more than the hypothesis also gives `with_hypothesis`, and adds
    the rest to `settings`, as `OneSidedRatio` does.
    """

    tail: Tail = "upper"
    fixed: dict[str, float]

    def __init__(self, hypothesis: Hypothesis) -> None:
        self.hypothesis = hypothesis
        self.cost = hypothesis.cost
        self.parameters = hypothesis.cost.parameters
        self.fixed = hypothesis.fixed
        self.profiled = hypothesis.profiled
        self._testing_all: Memo[str, Self] = Memo(1)

    @abstractmethod
    def formula(self, datasets: Datasets) -> Ranks:
        """The statistic of each dataset at its own point.

        `self.hypothesis.fit(datasets, held).minimum` is −2 ln L with the `held` parameters at the
        datasets' points. To hold them elsewhere, give it `Datasets` with other points.
        """

    def with_hypothesis(self, hypothesis: Hypothesis) -> Self:
        """The same formula on the fits of another hypothesis."""
        return type(self)(hypothesis)

    def narrowed(self, *, fixed: Mapping[str, float], profiled: Collection[str]) -> Self:
        """The statistic with some parameters fixed, and some profiled."""
        method = self.hypothesis.method
        return self.with_hypothesis(
            Hypothesis(self.cost, method=method, fixed=fixed, profiled=profiled)
        )

    def testing(self, tested: Collection[str], fixed: Mapping[str, float]) -> Self:
        profiled = self._left_out(tested, fixed)
        if fixed or profiled:
            return self.narrowed(fixed=fixed, profiled=profiled)
        # This one is kept with its fits, for as long as the user's functions do not change.
        signature = function_signature(self.cost.experiments, PROBES)
        return self._testing_all.get(signature, lambda: self.narrowed(fixed={}, profiled=()))

    def resumed(self, fitter: str) -> Self:
        if self.hypothesis.method != AUTO:
            return self
        return self.with_hypothesis(
            Hypothesis(self.cost, method=fitter, fixed=self.fixed, profiled=self.profiled)
        )

    def complete(self, point: Mapping[str, float]) -> Point:
        return self.hypothesis.complete(point)

    def placed(self, toys: Toys, point: Point) -> Toys:
        points = {name: np.full(len(toys), value) for name, value in point.items()}
        return replace(toys, points=points, origins=toys.points)

    @property
    def domains(self) -> dict[str, tuple[float, float]]:
        return dict(zip(self.hypothesis.names, self.cost.model.domain, strict=True))

    @property
    def is_slow(self) -> bool:
        return self.hypothesis.fitter.is_slow

    @property
    def inputs(self) -> object:
        return self.cost.experiments

    @property
    def tie_tolerance(self) -> float:
        """Above what a fit leaves undone, for different counts with one true value."""
        return self.hypothesis.fitter.tie_tolerance

    @property
    def settings(self) -> dict[str, Any]:
        fitter = self.hypothesis.fitter
        return {
            "fitter": fitter.method,
            "profiled": self.profiled,
            "open_ends": ", ".join(f"{name}={end:g}" for name, end in fitter.open_ends),
            "inputs": self._fingerprint,
        }

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.cost.experiments)

    def observed(self, points: Mapping[str, Floats]) -> Ranks:
        """The statistic of the data at each point."""
        return self._of_counts(self.cost.counts, self.cost.point(points))

    def rank_single(self, toy: Toys) -> Ranks:
        """As `rank` for one dataset, without the seconds that a table takes to prepare for many."""
        batch, points = as_batch(self.cost, toy)
        if batch.has_auxiliary:  # which only the fit of toys takes
            return self.rank(toy)
        return self._of_counts(batch.counts[0], points)

    def rank(self, toys: Toys) -> Ranks:
        """The statistic of each toy at its own point."""
        with serial_blas():
            batch, points = as_batch(self.cost, toys)
            order, inverse = _distinct(batch, points)
            batch = batch.take(order)
            points = points[order]
            ranks = self.formula(Datasets(batch, points))
            values, status = self._tied(ranks, points, self._same_as_data(batch))
        return Ranks(values[inverse], status[inverse])

    def _same_as_data(self, batch: Batch) -> Bools:
        if batch.has_auxiliary:
            return np.zeros(len(batch.counts), bool)
        return (batch.counts == self.cost.counts).all(axis=1)

    def _tied(self, ranks: Ranks, points: Floats, same: Bools) -> Ranks:
        """The ranks, with the data's for the toys that are the `same` as the data."""
        if same.any():
            data = self._of_counts(self.cost.counts, points[same])
            ranks.values[same] = data.values
            ranks.status[same] = data.status
        return ranks

    def _of_counts(self, counts: Floats, points: Floats) -> Ranks:
        with serial_blas():
            return self.formula(Datasets(Batch.of(counts), points, single=True))


class LikelihoodRatio(CostStatistic):
    """The Feldman-Cousins ordering: −2 Δ ln L from the tested values to the global minimum."""

    is_likelihood_ratio = True

    @property
    def best_fit(self) -> dict[str, float]:
        """Where the data's global minimum lies."""
        return self.hypothesis.best_fit

    def formula(self, datasets: Datasets) -> Ranks:
        hypothesis = self.hypothesis
        if not self.profiled and not datasets.single:
            return ratio_at_points(hypothesis.fit(datasets))  # one fit gives both terms
        difference = _difference(hypothesis, datasets, held=())
        return Ranks.of(difference.values, difference.stopped)


class OneSidedRatio(CostStatistic):
    """q̃ of arXiv:1007.1727: −2 Δ ln L in `strength`, or 0 if its fit lies above the tested value.

    The other tested parameters are held in both fits, so each of their values gets its own limit.
    """

    def __init__(self, hypothesis: Hypothesis, strength: str) -> None:
        super().__init__(hypothesis)
        self.strength = strength

    def with_hypothesis(self, hypothesis: Hypothesis) -> Self:
        return type(self)(hypothesis, self.strength)

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"strength": self.strength}

    def formula(self, datasets: Datasets) -> Ranks:
        others = [name for name in self.hypothesis.tested if name != self.strength]
        values, stopped, best = _difference(self.hypothesis, datasets, others)
        column = self.hypothesis.names.index(self.strength)
        below = best[:, column] < datasets.points[:, column]
        return Ranks.of(values * below, stopped & below)


class LeastCost(CostStatistic):
    """−2 ln L at the global minimum, against the saturated model."""

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"statistic": "goodness of fit"}

    def formula(self, datasets: Datasets) -> Ranks:
        fits = self.hypothesis.fit(datasets)
        return Ranks.of(fits.minimum, fits.stopped)


def ratio_at_points(fits: BatchFits) -> Ranks:
    """−2 Δ ln L from the point at which each fit started to its minimum."""
    return Ranks.of(np.maximum(fits.at_point - fits.minimum, 0), fits.stopped)


def throws_counts(source: BaseSource) -> bool:
    """Whether a source is the `ToyFactory` of a cost, whose density is known."""
    return isinstance(source, ToyFactory) and isinstance(source.thrower, CountThrower)


class _Difference(NamedTuple):
    """For each dataset: −2 Δ ln L, whether an open end stopped a fit, and the freer fit's point."""

    values: Floats
    stopped: Bools
    best: Floats


def _difference(hypothesis: Hypothesis, datasets: Datasets, held: Sequence[str]) -> _Difference:
    """From the fit that holds all tested parameters to the one that holds only `held`."""
    tested = hypothesis.fit(datasets, hypothesis.tested)
    free = hypothesis.fit(datasets._replace(points=tested.best), held)
    values = np.maximum(tested.minimum - free.minimum, 0)
    return _Difference(values, tested.stopped | free.stopped, free.best)


def _distinct(batch: Batch, points: Floats) -> tuple[Ints, Ints]:
    """The toys to fit, with those of one point together for the cache; and each toy's place."""
    may_repeat = batch.counts.shape[1] <= FEW_BINS and not batch.has_auxiliary
    # lexsort sorts by the last key first. A scan's toys all have one point, which needs no key.
    keys = [values for values in points.T[::-1] if (values != values[:1]).any()]
    if may_repeat:
        keys = [*batch.counts.T, *keys]
    order = np.lexsort(keys) if keys else np.arange(len(points))
    is_new = np.ones(len(order), bool)
    if may_repeat:
        is_new[1:] = np.diff(np.take(keys, order, axis=1)).any(axis=0)
    inverse = np.empty_like(order)
    inverse[order] = np.cumsum(is_new) - 1
    return order[is_new], inverse
