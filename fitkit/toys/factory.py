"""Reproducible toys of any kind."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, get_args, runtime_checkable

import numpy as np

from fitkit.arrays import whole_number
from fitkit.errors import FitkitError, unknown_name
from fitkit.model.parameter import Parameter, checked_values, require_all
from fitkit.threads import serial_blas
from fitkit.toys.source import BaseSource, Sampling, inputs_of, settings_of
from fitkit.toys.streams import BLOCK, REPLICATES, blocks, generator, point_key

if TYPE_CHECKING:
    from fitkit.likelihood.costs.function import CostFunction
    from fitkit.toys.counts import Ensemble

DRAWN_SEEDS = 2**53  # so that a seed survives formats that hold only doubles
MAX_BYTES = 16e9  # of the toys from one call


@runtime_checkable
class Thrower(Protocol):
    """Turns random numbers into toys."""

    @property
    def parameters(self) -> Sequence[Parameter]:
        """The parameters that a point gives values for."""

    def throw(self, point: Mapping[str, float], rng: np.random.Generator, n_toys: int) -> Any:
        """A dataclass with `weights`, whose arrays (or dicts of them) have one row a toy.

        A field called `indices` is filled in by the factory.
        """


@runtime_checkable
class PreparingThrower(Protocol):
    """A `Thrower` with work to do for a point, which need not be repeated for each block."""

    def prepared_at(self, point: Mapping[str, float]) -> Callable[[np.random.Generator, int], Any]:
        """`throw` at this point."""


@runtime_checkable
class QuasiThrower(Protocol):
    """A `Thrower` that can also throw quasi-random toys."""

    def quasi_random_at(self, point: Mapping[str, float], seed: int) -> Callable[[int], Any]:
        """What throws the toys of each block, by its number, at this point."""


class DrawnSeed(NamedTuple):
    """A seed that the user did not choose, so that a checkpoint's may take its place."""

    value: int


class ToyFactory(BaseSource):
    """Throws toys, each of which depends only on the seed, its point and its index.

    Parameters
    ----------
    experiment
        A `CostFunction`, or any `Thrower`.
    seed
        By default one is drawn, and recorded in `seed` and in a scan's result.
    ensemble
        How a cost's toys treat the nuisances. "prior" throws them from their prior. "profiled"
        holds them at their fit to the data at the point, and "nominal" at zero; those two throw
        the centres of the constraints instead. Nuisances that the cost ignores have no constraint,
        so they are always thrown, about those values.
    sampling
        "quasi-random" toys are spread evenly along the directions that matter, and all points share
        their random numbers, so results are smoother and need fewer toys. Each is still exactly
        distributed. "independent" toys suit pseudo-experiments whose errors you count yourself.
        By default a cost's toys are quasi-random, unless a checkpoint holds the other kind. Those
        of another `Thrower` are always independent.

    Attributes
    ----------
    seed : int
        The seed that was given or drawn.
    seed_was_drawn : bool
        If so, a scan that goes on from a checkpoint throws with the checkpoint's seed instead.
    sampling : str
        The kind of toys.
    thrower : Thrower
        What turns the random numbers into toys.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter
    >>> signal = Parameter("signal", [0, 5, 10], limits=(0, 10))
    >>> cost = CostFunction(Model.from_grid([signal], [[3, 1], [8, 1], [13, 1]]), [7, 2])
    >>> factory = ToyFactory(cost, seed=1)
    >>> toys = factory.generate({"signal": 5}, 1000)
    >>> toys.counts.shape
    (1000, 2)
    >>> again = factory.generate({"signal": 5}, 1, start=700)
    >>> bool((again.counts[0] == toys.counts[700]).all())
    True
    """

    def __init__(
        self,
        experiment: "CostFunction | Thrower",
        *,
        seed: int | DrawnSeed | None = None,
        ensemble: "Ensemble" = "prior",
        sampling: Sampling | None = None,
    ) -> None:
        if seed is None:
            seed = DrawnSeed(int(np.random.default_rng().integers(DRAWN_SEEDS)))
        self.seed_was_drawn = isinstance(seed, DrawnSeed)
        if isinstance(seed, DrawnSeed):
            seed = seed.value
        self.seed = whole_number(seed, "The seed", minimum=0)

        self.thrower: Any
        if isinstance(experiment, Thrower):
            if ensemble != "prior":
                raise FitkitError(
                    f"Only a cost's toys have an ensemble, and {experiment!r} is no CostFunction. "
                    "Leave out `ensemble`."
                )
            self.thrower = experiment
        else:
            from fitkit.toys.counts import CountThrower  # which loads the fitters

            self.thrower = CountThrower(experiment, ensemble)

        if sampling is not None and sampling not in get_args(Sampling):
            raise unknown_name("sampling", sampling, get_args(Sampling))
        can_be_quasi = isinstance(self.thrower, QuasiThrower)
        if sampling == "quasi-random" and not can_be_quasi:
            raise FitkitError(
                f"Only a cost's toys can be quasi-random, and {experiment!r} is no CostFunction. "
                "Leave out `sampling`."
            )
        self.sampling: Sampling = sampling or ("quasi-random" if can_be_quasi else "independent")
        self.sampling_was_chosen = sampling is not None or not can_be_quasi

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records about its toys."""
        # Checkpoints file toys under these settings, and those of version 0.1.0 name no kind.
        kind = {"sampling": self.sampling} if self.replicates else {}
        return {"seed": self.seed} | settings_of(self.thrower) | kind

    @property
    def replicates(self) -> int:
        """:meta private:"""
        return REPLICATES if self.sampling == "quasi-random" else 0

    @property
    def inputs(self) -> object:
        """:meta private:"""
        return inputs_of(self.thrower)

    def independent(self) -> Self:
        """:meta private:"""
        factory = copy(self)
        factory.sampling = "independent"
        factory.sampling_was_chosen = True
        return factory

    def resumed(self, seed: int | None, sampling: Sampling | None) -> Self:
        """:meta private:"""
        factory = copy(self)
        if self.seed_was_drawn and seed is not None:
            factory.seed = seed
            factory.seed_was_drawn = False
        if not self.sampling_was_chosen and sampling is not None:
            factory.sampling = sampling
        return factory

    def generate(self, point: Mapping[str, float], n_toys: int, *, start: int = 0) -> Any:
        """Throw toys at one point.

        Parameters
        ----------
        point
            The true value of every parameter, by name.
        n_toys
            The number of toys. Together they may take up to 16 GB.
        start
            The index of the first. A toy is the same however it is asked for.

        Returns
        -------
        Toys
            With `counts` of shape (n_toys, bins). Another `Thrower` gives its own dataclass.

        Examples
        --------
        >>> from fitkit import CostFunction, Model, Parameter
        >>> signal = Parameter("signal", [0, 10], limits=(0, 10))
        >>> cost = CostFunction(Model.from_grid([signal], [[3, 1], [13, 1]]), [7, 2])
        >>> ToyFactory(cost, seed=1).generate({"signal": 5}, 3, start=10).indices
        array([10, 11, 12])
        """
        n_toys = whole_number(n_toys, "n_toys", minimum=1)
        start = whole_number(start, "start", minimum=0)
        parameters = self.thrower.parameters
        require_all(parameters, point)
        return self._generate(checked_values(parameters, point), n_toys, start)

    def _generate(self, point: dict[str, float], n_toys: int, start: int) -> Any:
        thrown = []
        wanted_rows = []
        with serial_blas():
            throw = self._prepared_at(point)
            for block, rows in blocks(n_toys, start):
                thrown.append(throw(block))
                wanted_rows.append(rows)
                if len(thrown) == 2:  # once, and not in the smallest calls
                    _require_room(thrown[0], n_toys)
        if not is_dataclass(thrown[0]):
            raise FitkitError(f"throw() returned a {type(thrown[0])}. Return a dataclass.")
        toys = _joined(thrown, wanted_rows)
        if any(field.name == "indices" for field in fields(toys)):
            return replace(toys, indices=np.arange(start, start + n_toys))
        return toys

    def _prepared_at(self, point: dict[str, float]) -> Callable[[int], Any]:
        """What throws the toys of each block, by its number."""
        if self.replicates:
            return self.thrower.quasi_random_at(point, self.seed)
        if isinstance(self.thrower, PreparingThrower):
            throw = self.thrower.prepared_at(point)
        else:
            throw = partial(self.thrower.throw, point)
        key = point_key(self.thrower.parameters, point)
        return lambda block: throw(generator(self.seed, key, block), BLOCK)


def seed_of(factory: ToyFactory) -> int | DrawnSeed:
    """The seed for another factory that is to follow this one."""
    return DrawnSeed(factory.seed) if factory.seed_was_drawn else factory.seed


def _require_room(block: Any, n_toys: int) -> None:
    """Refuse a number of toys, each like those of this block, that no memory would hold."""
    size = _bytes_a_toy(block) * n_toys
    if size > MAX_BYTES:
        raise FitkitError(
            f"{n_toys:,} toys would take {size / 1e9:,.0f} GB, past the limit of "
            f"{MAX_BYTES / 1e9:g} GB. Generate them in parts, each with its `start`. A scan does "
            "that itself."
        )


def _bytes_a_toy(part: Any) -> int:
    if isinstance(part, np.ndarray) and part.shape[:1] == (BLOCK,):
        return part.nbytes // BLOCK
    if isinstance(part, Mapping):
        return sum(map(_bytes_a_toy, part.values()))
    if is_dataclass(part) and not isinstance(part, type):
        return sum(_bytes_a_toy(getattr(part, field.name)) for field in fields(part))
    return 0


def _joined(parts: Sequence[Any], rows: Sequence[slice]) -> Any:
    """The chosen rows of each block, end to end. What has no row a toy is the same in all."""
    first = parts[0]
    if isinstance(first, np.ndarray) and first.shape[:1] == (BLOCK,):
        return np.concatenate([part[chosen] for part, chosen in zip(parts, rows, strict=True)])
    if isinstance(first, Mapping):
        return {key: _joined([part[key] for part in parts], rows) for key in first}
    if is_dataclass(first) and not isinstance(first, type):
        members = {
            field.name: _joined([getattr(part, field.name) for part in parts], rows)
            for field in fields(first)
            if field.init
        }
        return replace(first, **members)
    return first
