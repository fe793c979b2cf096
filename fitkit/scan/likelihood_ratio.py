"""The Feldman-Cousins ordering: −2 Δ ln L from a point to the global minimum."""

import time
import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fitkit.arrays import Bools, Floats, Ints
from fitkit.cost.fitters import best_fit
from fitkit.cost.function import CostFunction
from fitkit.cost.nested import NestedFitter
from fitkit.errors import FitkitError, FitkitWarning, unknown_name
from fitkit.inputs.fingerprint import fingerprint
from fitkit.inputs.parameter import ROUNDING, position
from fitkit.kernels.descent import GAP
from fitkit.scan.protocols import Ranks, Tail
from fitkit.search.fitter import Batch, Fits, Fitter
from fitkit.threads import Memo, serial_blas
from fitkit.toys.counts import Toys, as_batch

FITTERS = ("auto", "compiled", "multistart", "minuit")
FEW_BINS = 4  # up to here toys repeat so often that it pays to fit each kind once

Key = tuple[float, ...]


class LikelihoodRatio:
    """The `Statistic` of a cost.

    `fixed` parameters keep their values in every fit. `profiled` ones are free in both of the
    ratio's fits, and toys are thrown at their fit to the data.
    """

    tail: Tail = "upper"

    def __init__(
        self,
        cost: CostFunction,
        *,
        fitter: str = "auto",
        fixed: Mapping[str, float] | None = None,
        profiled: Collection[str] = (),
    ) -> None:
        if not isinstance(cost, CostFunction):
            raise FitkitError(f"{cost!r} cannot rank toys. Give a CostFunction, or a Statistic.")
        if fitter not in FITTERS:
            raise unknown_name("fitter", fitter, FITTERS)
        self.cost, self.parameters, self._method = cost, cost.parameters, fitter
        self.fixed = dict(fixed or {})
        self.profiled = [self.parameters[position(self.parameters, n)].name for n in profiled]
        names = [parameter.name for parameter in self.parameters]
        self._free = np.array([name not in self.fixed for name in names])
        self._tested = [n for n in names if n not in self.fixed and n not in self.profiled]
        self._is_tested = np.isin(names, self._tested)[self._free]
        self._global: Memo[None, tuple[Fitter, float, dict[str, float]]] = Memo(1)
        self._conditional: Memo[Key, Fitter] = Memo(8)
        self._data_fits: dict[Key, tuple[float, dict[str, float]]] = {}

    def narrowed(
        self, *, fixed: Mapping[str, float], profiled: Collection[str]
    ) -> "LikelihoodRatio":
        """The statistic with some parameters fixed, and some profiled."""
        return LikelihoodRatio(self.cost, fitter=self._method, fixed=fixed, profiled=profiled)

    @property
    def fitter(self) -> Fitter:
        """The fitter of all the parameters that are not fixed."""
        return self._global.get(None, self._fit_data)[0]

    @property
    def best_fit(self) -> dict[str, float]:
        """Where the data's global minimum lies."""
        return self._global.get(None, self._fit_data)[2] | self.fixed

    @property
    def tie_tolerance(self) -> float:
        """Above what a fit leaves undone, for different counts with one true value."""
        return 2e-5 if self.fitter.method == "compiled" else 1e-3

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records about its statistic."""
        ends = ", ".join(f"{name}={end:g}" for name, end in self.fitter.open_ends)
        return {
            "fitter": self.fitter.method,
            "profiled": self.profiled,
            "open_ends": ends,
            "inputs": self._inputs,
        }

    @cached_property
    def _inputs(self) -> str:
        return fingerprint(self.cost.experiments)

    def complete(self, point: Mapping[str, float]) -> dict[str, float]:
        """The point at which toys are thrown: with the profiled parameters at their fit there."""
        if not self.profiled:
            return dict(point)
        return dict(point) | self._data_fit(self._key(point))[1]

    def _key(self, point: Mapping[str, float]) -> Key:
        tested = (self.parameters[position(self.parameters, name)] for name in self._tested)
        return tuple(float(parameter.checked(point[parameter.name])) for parameter in tested)

    def observed_alone(self, points: Sequence[Mapping[str, float]]) -> Floats:
        """As `observed`, where no toys follow, so that the fitter need not get ready for them."""
        self._require_closed_fit()
        best = self.best_fit
        places = np.array([self.cost.point(best | dict(point)) for point in points])
        self._require_within(places[:, self._free])
        values = np.array([self._data_fit(self._key(point))[0] for point in points])
        return np.maximum(values - self._global.get(None, self._fit_data)[1], 0)

    def observed(self, points: Mapping[str, Floats]) -> Floats:
        """−2 Δ ln L of the data at each point."""
        self._require_closed_fit()
        count = len(next(iter(points.values())))
        return self.rank(Toys(points, np.tile(self.cost.counts, (count, 1)))).values

    def rank(self, toys: Toys) -> Ranks:
        """−2 Δ ln L of each toy at its own point."""
        fitter = self.fitter
        with serial_blas():
            batch, points = as_batch(self.cost, toys)
            order, inverse = _distinct(batch, points)
            batch, points = batch.take(order), points[order][:, self._free]
            self._require_within(points)
            # The data's fit is the surest, and toys equal to the data must tie with them.
            same = (batch.counts == self.cost.counts).all(axis=1) & (not batch.centres.size)
            if self.profiled:
                tested = self._conditional_fits(batch, points, same)
                at_point, points = tested.minimum, tested.best
            if same.all() and self.profiled:
                fits = tested
            else:
                fits = fitter.fit(batch, points)
                at_point = at_point if self.profiled else fits.at_point
        values, status = self._ranks(fits, at_point, points, same)
        return Ranks(values[inverse], status[inverse])

    def _ranks(self, fits: Fits, at_point: Floats, points: Floats, same: np.ndarray) -> Ranks:
        """The ranks of fitted toys, of which some are the `same` as the data."""
        fitter, data_minimum, _ = self._global.get(None, self._fit_data)
        minimum = np.minimum(np.where(same, data_minimum, fits.minimum), at_point)
        stopped = on_open_end(fitter, fits.best) | on_open_end(fitter, points, self.profiled)
        stopped &= minimum > self.cost.model.lowest + GAP  # no wider table beats a perfect fit
        return Ranks.of(at_point - minimum, stopped)

    def _fit_data(self) -> tuple[Fitter, float, dict[str, float]]:
        if self._method == "minuit":
            nested = NestedFitter(self.cost.model, self.fixed)
            return nested, *best_fit(nested, self.cost.counts)
        fitter = self.cost.fitter(self.fixed, self._method)
        minimum, place = best_fit(fitter, self.cost.counts)
        if fitter.method == "multistart" and self._method == "auto":
            start = time.perf_counter()
            fitter.fit(Batch.of(self.cost.counts), np.array([list(place.values())]))
            seconds = (time.perf_counter() - start) * (1 + bool(self.profiled))
            warnings.warn(
                "The model is too large to tabulate, so toys are fitted by MINUIT from several "
                f"starts: about {seconds:.2g} s a toy, or {seconds / 0.06:.2g} minutes for 1,000. "
                "Pass fitter='multistart' to choose that yourself.",
                FitkitWarning,
                stacklevel=2,
            )
        return fitter, minimum, place

    def _require_closed_fit(self) -> None:
        """Refuse data that the model fits better beyond its table, as every q would be too low."""
        best = self.best_fit
        for name, end in (own for own in self.fitter.open_ends if best[own[0]] == own[1]):
            column = position(self.parameters, name)
            outwards = np.sign(end - self.parameters[column].nodes.mean())
            step = outwards * self.cost.cell_widths(self.cost.point(best))[column]
            beyond = np.clip(end + step * np.array([0.03, 0.3]), *self.cost.model.domain[column])
            if min(self.cost(**best | {name: x}) for x in beyond) < self.cost(**best) - GAP:
                raise FitkitError(
                    f"The data fit better beyond {name}={end:g}, where its nodes end and no limit "
                    "is declared. Widen the nodes, or declare the limit with Parameter(limits=...)."
                )

    def _fixing(self, key: Key) -> Fitter:
        values = dict(zip(self._tested, key, strict=True))
        return self._conditional.get(key, lambda: self.fitter.fixing(values))

    def _data_fit(self, key: Key) -> tuple[float, dict[str, float]]:
        if key not in self._data_fits:
            with serial_blas():
                self._data_fits[key] = best_fit(self._fixing(key), self.cost.counts)
        return self._data_fits[key]

    def _conditional_fits(self, batch: Batch, points: Floats, same: np.ndarray) -> Fits:
        """The fits with the tested parameters held at each toy's values."""
        minimum, best, rest = np.empty(len(points)), points.copy(), ~self._is_tested
        keys, which = np.unique(points[:, self._is_tested], axis=0, return_inverse=True)
        for k, key in enumerate(map(tuple, keys.tolist())):
            toys, data = (which == k) & ~same, (which == k) & same
            if toys.any():
                fits = self._fixing(key).fit(batch.take(toys), points[toys][:, rest])
                minimum[toys], best[np.ix_(toys, rest)] = fits.minimum, fits.best
            if data.any():
                minimum[data], place = self._data_fit(key)
                best[np.ix_(data, rest)] = list(place.values())
        return Fits(minimum, minimum, best)

    def _require_within(self, points: Floats) -> None:
        for name, end in self.fitter.open_ends:
            column = position(self.fitter.parameters, name)
            nodes = self.fitter.parameters[column].nodes
            beyond = (points[:, column] - end) * (1 if end > nodes.mean() else -1)
            if (beyond > ROUNDING * np.abs(nodes).max()).any():
                raise FitkitError(
                    f"{name}={points[beyond.argmax(), column]:g} is beyond its nodes, which end "
                    f"at {end:g}, where toy fits stop. Widen the nodes, or declare a limit."
                )


def on_open_end(fitter: Fitter, points: Floats, among: Collection[str] | None = None) -> Bools:
    """Which points lie on an open end of the fitter's parameters, or of some `among` them."""
    stopped = np.zeros(len(points), bool)
    for name, end in fitter.open_ends:
        if among is None or name in among:
            stopped |= points[:, position(fitter.parameters, name)] == end
    return stopped


def _distinct(batch: Batch, points: Floats) -> tuple[Ints, Ints]:
    """The toys to fit, with those of one point together for the cache; and each toy's place."""
    few = batch.counts.shape[1] <= FEW_BINS and not batch.centres.size
    keys = np.column_stack([batch.counts, points[:, ::-1]]) if few else points[:, ::-1]
    order = np.lexsort(keys.T)
    new = np.ones(len(order), bool)
    if few:
        new[1:] = np.diff(keys[order], axis=0).any(axis=1)
    inverse = np.empty_like(order)
    inverse[order] = np.cumsum(new) - 1
    return order[new], inverse
