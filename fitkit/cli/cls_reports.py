"""What `fitkit cls` runs, prints and writes."""

import csv
import warnings
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from fitkit.cli.options import exit_if_untrusted, print_json
from fitkit.errors import FitkitError, FitkitWarning
from fitkit.execution.checkpoint import Checkpoint
from fitkit.files.writing import atomic_write, require_writable
from fitkit.printing import Part, Table, as_text, rounded
from fitkit.progress import Task
from fitkit.store.workspaces.analysis import Choices, result_stem
from fitkit.store.workspaces.documents import load
from fitkit.store.workspaces.exclusion import SignalSlice, contours, largest_slice
from fitkit.store.workspaces.grid import SignalJob, grid_limits
from fitkit.store.workspaces.limits import CURVES, LimitSettings, SignalLimit, signal_limit
from fitkit.store.workspaces.patches import Patch, Patchset
from fitkit.store.workspaces.reading import open_workspace
from fitkit.store.workspaces.schema import require_workspace
from fitkit.studies.bands import SIGMAS

HEADINGS = ("Observed", "−2σ", "−1σ", "Median", "+1σ", "+2σ")  # of the `CURVES`
GRID_FILES = ("limits.csv", "contours.csv", "exclusion.png", "exclusion.pdf")
CLOSE_ERRORS = 2  # Monte Carlo errors, within which a limit does not settle an exclusion
# The start of the names of a table's columns, for each field of a `SignalLimit`.
COLUMNS = {
    "limits": "limit",
    "limit_errors": "limit_error",
    "cls": "cls",
    "cls_errors": "cls_error",
}


class LimitReport(NamedTuple):
    """A result as text and as JSON."""

    parts: list[Part]
    content: dict[str, Any]
    files: list[Path]
    problems: list[str]

    def show(self, *, as_json: bool) -> None:
        """Print it, and exit with a status of its own if there were problems."""
        if as_json:
            print_json(self.content | {"files": self.files, "problems": self.problems})
        else:
            print(as_text(self.parts), *self.files, sep="\n")
        exit_if_untrusted(self.problems)


class LimitRun(NamedTuple):
    """The arguments of the command that one signal and a grid have in common."""

    workspace: Path
    choices: Choices
    settings: LimitSettings
    workers: int | None
    overwrite: bool
    update: Task

    def one_signal(
        self, patches: Sequence[Patch], plots: Path | None, kept_at: Path | None
    ) -> LimitReport:
        """The limit on the workspace with these patches."""
        workspace = open_workspace(self.workspace, patches, self.choices.measurement)
        files = []
        if plots is not None:
            from fitkit.cli.figures import destinations

            stem = result_stem(self.workspace, patches)
            files = destinations(plots, f"{stem}-cls", self.overwrite)
        settings = self.settings
        checkpoint = None if kept_at is None else Checkpoint(kept_at)
        if checkpoint and settings.seed is None:  # a run with no seed goes on with the one it drew
            settings = settings._replace(seed=checkpoint.seed)
        options = {"workers": self.workers, "checkpoint": checkpoint, "progress": self.update}
        limit, bands = signal_limit(workspace, self.choices, settings, **options)
        if limit.problems:
            files = []
        elif files:
            from fitkit.cli.figures import write
            from fitkit.plots import plot_bands

            write(plot_bands(bands, cl=settings.cl), files, self.overwrite)

        header = ["", f"Upper limit on {limit.poi}", f"CLs at {limit.poi} = {settings.tested:g}"]
        rows = [
            [heading, self._number(limit.limits[name], limit.limit_errors[name]), cls_text]
            for heading, name in zip(HEADINGS, CURVES, strict=True)
            for cls_text in [self._number(limit.cls[name], limit.cls_errors[name])]
        ]
        content = self._content() | limit._asdict()
        return LimitReport(
            [self._title([limit]), Table(header, rows)], content, files, limit.problems
        )

    def grid(self, patchsets: Sequence[Patchset], index: int, out: Path | None) -> LimitReport:
        """The limits on the signals of `patchsets[index]`. The others hold one patch each."""
        background = load(self.workspace, "The workspace")
        require_workspace(background)
        folder = (out or Path(f"{result_stem(self.workspace, [])}-cls")).expanduser()
        files = [require_writable(folder / name, overwrite=self.overwrite) for name in GRID_FILES]
        jobs = [
            SignalJob(background, patches, self.choices, self.settings)
            for patches in product(*(patchset.patches for patchset in patchsets))
        ]
        limits = grid_limits(jobs, folder / "journal.jsonl", self.workers, self.update)
        grid = patchsets[index]
        signals = list(zip(grid.patches, limits, strict=True))
        problems = [f"{patch.name}: {text}" for patch, limit in signals for text in limit.problems]
        poi = next((limit.poi for limit in limits if limit.poi), None)
        if poi is None:
            raise FitkitError(f"No signal has a limit. {problems[0]}")

        rows = [_flat(grid.labels, patch, limit) for patch, limit in signals]
        self._write_table(files[0], [heading for heading, _ in rows[0]], _cells(rows))
        observed = [limit.limits["observed"] for limit in limits]
        tested = self.settings.tested
        excluded = sum(top is not None and top < tested for top in observed)
        parts: list[Part] = [
            f"{self._title(limits)}: upper limits on {poi}",
            self._table(grid, limits),
            f"{poi} = {tested:g} is excluded for {excluded} of {len(limits)} signals.",
        ]
        undecided = [patch.name for patch, limit in signals if self._is_undecided(limit)]
        if undecided:
            parts.append(
                f"More toys could change that for {', '.join(undecided)}, where the observed limit "
                f"is within {CLOSE_ERRORS} Monte Carlo errors of {tested:g}."
            )
        content = self._content() | {"poi": poi, "labels": grid.labels, "contours": None}
        content["undecided"] = undecided
        content["signals"] = [
            {"name": patch.name, "values": patch.values} | limit._asdict()
            for patch, limit in signals
        ]
        try:
            plane = largest_slice(grid, limits)
        except FitkitError as error:
            warnings.warn(f"There is no contour. {error}", FitkitWarning, stacklevel=2)
            return LimitReport(parts, content, files[:1], problems)
        paths = self._draw(plane, poi, files[1], files[2:])
        content["contours"] = {"labels": plane.labels, "at": plane.at, "paths": paths}
        parts.append(
            f"The contour is in {' and '.join(plane.labels)}, from {len(plane.points)} signals"
            + "".join(f", at {label} = {_value(value)}" for label, value in plane.at.items())
            + "."
        )
        return LimitReport(parts, content, files, problems)

    def _draw(self, plane: SignalSlice, poi: str, table: Path, figures: list[Path]) -> Any:
        """Write the contours as a table and as a figure, and return their paths."""
        from fitkit.cli.figures import write
        from fitkit.plots.exclusion import plot_exclusion
        from fitkit.plots.frames import name_slice

        paths = contours(plane, self.settings.tested)
        rows = (
            [name, number, *point]
            for name in CURVES
            for number, path in enumerate(paths[name])
            for point in path.tolist()
        )
        self._write_table(table, ["curve", "path", *plane.labels], rows)
        observed, *expected = plane.limits.values()
        ax = plot_exclusion(
            plane.labels,
            plane.points,
            observed,
            dict(zip(SIGMAS, expected, strict=True)),
            strength=poi,
            tested=self.settings.tested,
            cl=self.settings.cl,
        )
        name_slice(ax, {label: x for label, x in plane.at.items() if not isinstance(x, str)})
        write(ax, figures, self.overwrite)
        return paths

    def _table(self, grid: Patchset, limits: Sequence[SignalLimit]) -> Table:
        """Short rows: a signal's coordinates stand for its name, and errors go under values."""
        names = grid.labels or ["Signal"]
        rows = []
        for patch, limit in zip(grid.patches, limits, strict=True):
            values = [*limit.limits.values(), limit.cls["observed"]]
            errors = [*limit.limit_errors.values(), limit.cls_errors["observed"]]
            value_texts, error_texts = zip(*map(self._texts, values, errors), strict=True)
            place = map(_value, patch.values) if grid.labels else [patch.name]
            rows.append([*place, *value_texts])
            if any(error_texts):
                rows.append([*[""] * len(names), *error_texts])
        return Table([*names, *HEADINGS, f"CLs at {self.settings.tested:g}"], rows)

    def _is_undecided(self, limit: SignalLimit) -> bool:
        """Whether the toys are too few to tell if the tested strength is excluded."""
        value = limit.limits["observed"]
        error = limit.limit_errors["observed"]
        if self.settings.n_toys is None or value is None or error is None:
            return False
        return abs(value - self.settings.tested) < CLOSE_ERRORS * error

    def _write_table(self, path: Path, header: Sequence[str], rows: Iterable[list[Any]]) -> None:
        with (
            atomic_write(path, overwrite=self.overwrite) as temporary,
            temporary.open("w", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file).writerows([_as_text(cell) for cell in row] for row in (header, *rows))

    def _title(self, limits: Sequence[SignalLimit]) -> str:
        toys = self.settings.n_toys
        how = (
            "by asymptotic formulae" if toys is None else f"from {toys:,} toys of each kind a point"
        )
        seeds = {limit.seed for limit in limits} - {None}
        if len(seeds) == 1:
            how += f", with seed {seeds.pop()}"
        elif seeds:
            how += f", with the seeds in {GRID_FILES[0]}"
        return f"{100 * self.settings.cl:.10g}% CLs {how}"

    def _content(self) -> dict[str, Any]:
        method = "asymptotic" if self.settings.n_toys is None else "toys"
        return {"method": method} | self.settings._asdict()

    def _number(self, value: float | None, error: float | None) -> str:
        return " ".join(self._texts(value, error)).strip()

    def _texts(self, value: float | None, error: float | None) -> tuple[str, str]:
        """A value, and its Monte Carlo error if it has one."""
        if value is None:
            return "refused", ""
        if self.settings.n_toys is None or not error:
            return f"{value:.4g}", ""
        return rounded(value, error), f"± {rounded(error, error)}"


def _flat(labels: Sequence[str], patch: Patch, limit: SignalLimit) -> list[tuple[str, Any]]:
    """A signal's row of the table, with the heading of each cell."""
    cells: list[tuple[str, Any]] = [("signal", patch.name), *zip(labels, patch.values, strict=True)]
    for field, prefix in COLUMNS.items():
        cells += [(f"{prefix}_{name}", x) for name, x in limit._asdict()[field].items()]
    return [*cells, ("seed", limit.seed), ("problems", " ".join(limit.problems))]


def _cells(rows: Iterable[list[tuple[str, Any]]]) -> list[list[Any]]:
    return [[cell for _, cell in row] for row in rows]


def _value(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.10g}"


def _as_text(cell: Any) -> Any:
    """A cell that a spreadsheet will not take for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
