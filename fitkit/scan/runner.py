"""Throws and ranks the toys at a list of points, in chunks that are fixed by toy index."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from fitkit.arrays import Floats
from fitkit.errors import FitkitError, unknown_name
from fitkit.execution.checkpoint import Checkpoint, Round
from fitkit.execution.chunks import CHUNK, Answer, Chunk, Job, Point, chunk_spans, chunks_of
from fitkit.execution.pools import Answers, ExecutorLike
from fitkit.files.paths import PathLike
from fitkit.progress import Task, task
from fitkit.scan.base import BaseStatistic
from fitkit.scan.distribution import Distribution
from fitkit.scan.protocols import Ranks, Status
from fitkit.threads import serial_blas
from fitkit.toys.source import BaseSource

MAX_FAILED_SHARE = 0.01  # of the toys at a point
RUN_OPTIONS = ("workers", "executor", "checkpoint", "progress")

CheckpointLike = PathLike | Checkpoint
Progress = Callable[[int, int], object]


def require_run_options(options: Mapping[str, Any]) -> None:
    """Refuse keywords that are not among `RUN_OPTIONS`, and a `progress` that is no function."""
    if unknown := sorted(options.keys() - RUN_OPTIONS):
        raise unknown_name("option", unknown[0], RUN_OPTIONS)
    progress = options.get("progress")
    if progress is not None and not callable(progress):
        raise FitkitError(
            f"progress is {progress!r}. Give a function of the numbers done and planned, or leave "
            "it out: long work shows its own progress unless FITKIT_PROGRESS=0."
        )


@dataclass
class _Resources:
    """What all the runners of one call by the user share."""

    workers: int | None = None
    executor: ExecutorLike | None = None
    checkpoint: Checkpoint | None = None
    progress: Progress | None = None
    toys_done: int = 0
    toys_planned: int = 0

    def count(self, toys: int, shown: Task) -> None:
        self.toys_done += toys
        shown(self.toys_done, self.toys_planned)
        if self.progress is not None:
            self.progress(self.toys_done, self.toys_planned)


class Runner:
    """Runs the rounds of one statistic and one source. Make one with `Runner.start`.

    A checkpoint holds chunks of toys, so it serves any sequence of calls to `run`.

    Attributes
    ----------
    statistic, source
        Derive any other toys and fits from these, which may have a checkpoint's seed and fitter.
    """

    def __init__(
        self, statistic: BaseStatistic, source: BaseSource, resources: _Resources, label: str
    ) -> None:
        self.statistic = statistic
        self.source = source
        self._resources = resources
        self._label = label
        self._job = Job(statistic, source)
        self._pool = statistic.pool(self._job, resources.workers, resources.executor)

    @classmethod
    def start(
        cls,
        statistic: BaseStatistic,
        source: BaseSource,
        origin: Job | None = None,
        /,
        *,
        checkpoint: CheckpointLike | None = None,
        **options: Any,
    ) -> "Runner":
        """The runner of one call by the user, with the `RUN_OPTIONS` of `FCScanner.scan`.

        A checkpoint is known by the user's inputs. If the statistic and the source are only derived
        from those, as on Asimov data, `origin` holds the user's, and a label must tell the rest.
        """
        require_run_options(options)
        if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
            checkpoint = Checkpoint(checkpoint)
        if checkpoint is not None:
            source = source.resumed(checkpoint.seed, checkpoint.sampling)
            job = Job(statistic, source)
            if fitter := checkpoint.other_fitter(job, origin or job):
                statistic = statistic.resumed(fitter)
        runner = cls(statistic, source, _Resources(checkpoint=checkpoint, **options), label="")
        if checkpoint is not None:
            checkpoint.open(runner._job, origin or runner._job)
        return runner

    def using(self, label: str, source: BaseSource) -> "Runner":
        """A runner of other toys, on the same workers and checkpoint.

        The checkpoint files the toys under `label`, which must say all that sets them apart. So
        a label is part of the stored format, and its wording cannot change.
        """
        return Runner(self.statistic, source, self._resources, f"{self._label}/{label}")

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records about its toys and its statistic."""
        return self.source.settings | self.statistic.settings

    def run(self, points: Sequence[Point], n_toys: int, start: int = 0) -> list[Distribution]:
        """The distribution of toys `start` to `start + n_toys` at each point."""
        spans = chunk_spans(start, n_toys, slow=self.statistic.is_slow)
        checkpoint = self._resources.checkpoint
        round_ = None
        stored: Iterator[tuple[Chunk, Answer]] = iter(())
        if checkpoint is None:
            chunks = list(chunks_of(len(points), spans))
        else:
            with serial_blas():
                round_ = checkpoint.begin(self._label, self._job, points, spans)
            chunks = checkpoint.to_do(round_)
            if checkpoint.partial:
                self._fit_share(points, chunks, round_)
            stored = checkpoint.read(round_)

        points = [self.statistic.complete(point) for point in points]
        observed = self.observed(points)
        self._resources.toys_planned += n_toys * len(points)
        unfinished: dict[int, _ToyArrays] = {}
        finished: dict[int, Distribution] = {}
        fitted = self._fit(dict(enumerate(points)), chunks, round_)
        with task("Fitting toys") as shown, closing(fitted):
            for chunk, answer in chain(stored, fitted):
                i = chunk.place
                if i not in unfinished:
                    unfinished[i] = _ToyArrays(start, n_toys)
                unfinished[i].put(chunk, answer)
                if unfinished[i].is_full:
                    finished[i] = self._distribution(
                        points[i], observed.values[i], observed.status[i], unfinished.pop(i)
                    )
                self._resources.count(chunk.size, shown)
        return [finished[i] for i in range(len(points))]

    def declare(self, points: Sequence[Point], n_toys: int) -> None:
        """Tell a checkpoint all of a scan's nodes, where its first round may leave some out."""
        if self._resources.checkpoint is not None:
            with serial_blas():
                self._resources.checkpoint.begin(self._label, self._job, points, [(0, n_toys)])

    def works_at(self, point: Point, n_toys: int) -> bool:
        """Whether `n_toys` could be thrown and ranked at a point that the user did not ask for."""
        try:
            complete = self.statistic.complete(point)
            self.observed([complete])
            with serial_blas():
                answer = self._job.trial(complete, n_toys)
        except Exception:  # a user's own code may raise anything beyond the nodes it was made for
            return False
        return not np.isnan(answer.values).any()

    def observed(self, points: Sequence[Point]) -> Ranks:
        """The data's statistic at each point."""
        values = np.empty(len(points))
        status = np.zeros(len(points), np.uint8)
        for first in range(0, len(points), CHUNK):
            rows = slice(first, first + CHUNK)
            batch = points[rows]
            columns = {name: np.array([point[name] for point in batch]) for name in batch[0]}
            found = self.statistic.observed(columns)
            values[rows] = found.values
            status[rows] = found.status
        if np.isnan(values).any():
            point = points[int(np.isnan(values).argmax())]
            raise FitkitError(f"The data's statistic is NaN at {point}. Check the model there.")
        return Ranks(values, status)

    def _fit_share(self, points: Sequence[Point], chunks: Sequence[Chunk], round_: Round) -> None:
        """Fit a shard's chunks, and the data at their points only. The scan then ends."""
        self._resources.toys_planned += sum(chunk.size for chunk in chunks)
        places = {chunk.place for chunk in chunks}
        complete = {place: self.statistic.complete(points[place]) for place in places}
        with task("Fitting toys") as shown:
            for chunk, _ in self._fit(complete, chunks, round_):
                self._resources.count(chunk.size, shown)

    def _fit(
        self, points: Mapping[int, Point], chunks: Sequence[Chunk], round_: Round | None
    ) -> Answers:
        """Fit chunks, and store each as it comes."""
        checkpoint = self._resources.checkpoint
        with closing(self._pool.map(points, chunks)) as answers:
            for chunk, answer in answers:
                if checkpoint and round_:
                    checkpoint.write(round_, chunk, answer)
                yield chunk, answer
        if checkpoint and round_:
            checkpoint.end(round_)

    def _distribution(
        self, point: Point, observed: float, observed_status: int, arrays: "_ToyArrays"
    ) -> Distribution:
        toys = Distribution(
            point=point,
            observed=float(observed),
            values=arrays.values,
            status=arrays.status,
            weights=arrays.weights,
            tail=self.statistic.tail,
            tie_tolerance=self.statistic.tie_tolerance,
            exact=self.source.exact,
            replicates=self.source.replicates,
            observed_stopped=bool(observed_status & Status.OPEN_END),
        )
        failures = np.count_nonzero(toys.failed)
        if failures > MAX_FAILED_SHARE * len(toys):
            seed = self.source.settings.get("seed")
            kind = "" if self.source.replicates else " and independent toys"
            with_seed = "" if seed is None else f", from a factory with seed={seed}{kind},"
            raise FitkitError(
                f"{failures} of {len(toys)} toy fits failed at {point}. Replay the first with "
                f"scanner.source.generate(point, 1, start={arrays.start + toys.failed.argmax()})"
                f"{with_seed} and check the model there."
            )
        return toys


class _ToyArrays:
    """One point's arrays, filled in place so that no toy is held twice."""

    def __init__(self, start: int, n_toys: int) -> None:
        self.start = start
        self.values = np.empty(n_toys)
        self.status = np.empty(n_toys, np.uint8)
        self.weights: Floats | None = None
        self._missing = n_toys

    @property
    def is_full(self) -> bool:
        return self._missing == 0

    def put(self, chunk: Chunk, answer: Answer) -> None:
        first = chunk.start - self.start
        rows = slice(first, first + chunk.size)
        self.values[rows] = answer.values
        self.status[rows] = answer.status | np.isnan(answer.values)  # Status.FAILED is 1
        if answer.weights is not None:
            if self.weights is None:
                self.weights = np.ones(len(self.values))
            self.weights[rows] = answer.weights
        self._missing -= chunk.size
