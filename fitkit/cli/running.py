"""Running a card's scan and saving it, for `fitkit scan` and `fitkit merge`."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fitkit.errors import FitkitError
from fitkit.execution.checkpoint import Checkpoint
from fitkit.files.writing import require_suffix, require_writable
from fitkit.progress import Task
from fitkit.scan.result import ScanResult
from fitkit.store.cards.card import Card
from fitkit.store.container import RESULT_FORMAT, stored_format
from fitkit.store.results import save_result, with_inputs


def run_scan(
    analysis: Card,
    changes: Mapping[str, Any],
    checkpoint: Checkpoint | None,
    scheduler: str | None,
    update: Task,
) -> ScanResult:
    """The card's scan, with some of its settings changed."""
    # A scan with no seed drew one, and goes on with that.
    if checkpoint and changes.get("seed") is None and analysis.settings.seed is None:
        changes = {**changes, "seed": checkpoint.seed}
    with ExitStack() as stack:
        executor = None
        if scheduler is not None:
            from fitkit.execution.cluster import connect

            executor = stack.enter_context(connect(scheduler))
        try:
            return analysis.scan(
                **changes,
                executor=executor,
                checkpoint=checkpoint,
                progress=lambda done, total: update(done, total, "Fitting toys"),
            )
        except KeyboardInterrupt:
            if checkpoint and checkpoint.offsets:
                message = f"Stopped. The same command goes on from {checkpoint.path}."
                print(f"fitkit: {message}", file=sys.stderr)
            raise


def save(
    result: ScanResult,
    analysis: Card,
    path: Path,
    checkpoint: Checkpoint | None,
    overwrite: bool,
) -> ScanResult:
    """Write the result, and note in the checkpoint that its scan is finished."""
    result = with_inputs(result, analysis.cost)
    save_result(result, path, overwrite=overwrite)
    if checkpoint:
        checkpoint.note("finished", saved=path.name)
    return result


def checkpoint_path(result: Path, given: Path | None) -> Path:
    """Where the toys of a result are kept."""
    require_suffix(result, ".root", "The result")
    path = given.expanduser() if given else result.with_suffix(".ckpt")
    if path.resolve() == result.resolve():
        raise FitkitError(f"{path} is named as both result and checkpoint. Give each its own file.")
    return path


def destination(path: Path, overwrite: bool) -> Path:
    """Where the result can go. Only another result is ever replaced, never an input."""
    path = require_writable(path, overwrite=overwrite)
    if path.exists() and path.stat().st_size and stored_format(path) != RESULT_FORMAT:
        raise FitkitError(
            f"{path} is not a fitkit result, and may be an input. Rename it, or the result."
        )
    return path
