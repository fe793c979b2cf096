"""Reading a card, and running what it describes."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any

from fitkit.arrays import Floats
from fitkit.errors import FitkitError, unknown_name
from fitkit.files.paths import PathLike, existing_file, expanded, file_stem
from fitkit.likelihood.costs.function import CostFunction
from fitkit.likelihood.fits.result import FitResult
from fitkit.model.parameter import Parameter, checked_values, position
from fitkit.scan.distribution import TAIL_TOYS, significance_level
from fitkit.scan.result import ScanResult
from fitkit.scan.scanner import FCScanner
from fitkit.store.cards.assembly import Assembler
from fitkit.store.cards.schema import STUDIES, CardSpec, NodesSpec, ScanSpec, StudySpec
from fitkit.store.cards.spec import checked
from fitkit.store.cards.toml import read_toml
from fitkit.store.exchange import open_exchange
from fitkit.toys.factory import ToyFactory

RUN_OPTIONS = ("progress", "executor", "checkpoint")  # of a scan or a study, which no card has
# The keys under [scan] that studies take too.
TOY_KEYS = ("seed", "ensemble", "sampling", "fitter", "workers")
ADAPTIVE_LEVELS = (0.68, 0.90)  # unless the card gives others


@dataclass(frozen=True, eq=False)
class Card:
    """An analysis card with all its inputs read, as `read_card` gives it.

    Attributes
    ----------
    path
        The card's file.
    cost
        The likelihood of all its experiments.
    fixed
        The parameters that keep one value in fits and scans.
    over
        The nodes of each scanned parameter, or None for all that are not fixed.
    output
        Where `fitkit scan` saves its result.
    settings
        The keys under [scan].
    studies
        For each study that has a table in the card, its keys.
    """

    path: Path
    cost: CostFunction
    fixed: Mapping[str, float]
    over: Mapping[str, Floats] | None = field(repr=False)
    output: Path
    settings: ScanSpec = field(repr=False)
    studies: Mapping[str, Mapping[str, Any]] = field(repr=False)

    @property
    def stem(self) -> str:
        """What the names of its figures start with."""
        return file_stem(self.path, ".toml")

    def fit(self, *, fixed: Mapping[str, float] | None = None, minos: bool = True) -> FitResult:
        """Find the best fit, as `fitkit fit` does.

        Parameters
        ----------
        fixed
            Parameters to hold, beside the card's.
        minos
            Whether to find the MINOS errors.

        Returns
        -------
        FitResult
            The global minimum and its errors.
        """
        return self.cost.fit(fixed={**self.fixed, **(fixed or {})}, minos=minos)

    def scan(self, **changes: Any) -> ScanResult:
        """Run the card's Feldman-Cousins scan, as `fitkit scan` does, but save nothing.

        Parameters
        ----------
        **changes
            Replace keys under [scan], as in `n_toys=500`. `progress`, `executor` and `checkpoint`
            are those of `FCScanner.scan`.

        Returns
        -------
        ScanResult
            The toys at every node, from which regions are read.
        """
        given = self.settings.given() | {"over": self.over} | _without_none(changes)
        run_options = _take(given, RUN_OPTIONS)
        over = given.pop("over")
        settings = checked(ScanSpec, given, "The scan's settings")
        if settings.up_to is None:
            _require_enough_toys(settings)
        adaptive = None
        if settings.adaptive:
            adaptive = settings.cl or settings.up_to or ADAPTIVE_LEVELS
        return self._scanner(settings).scan(
            settings.n_toys,
            over=over,
            fixed=self.fixed,
            refine=settings.cl,
            adaptive=adaptive,
            smooth=settings.smooth,
            up_to=settings.up_to,
            workers=settings.workers,
            **run_options,
        )

    def study(self, name: str, **changes: Any) -> Any:
        """Run a study, as `fitkit study` does.

        Parameters
        ----------
        name
            "p_value", "sensitivity", "cls", "goodness_of_fit", "impacts" or "coverage".
        **changes
            Replace keys of the study's table, or `seed`, `ensemble`, `sampling`, `fitter` and
            `workers` under [scan]. `progress`, `executor` and `checkpoint` are those of
            `FCScanner.scan`.

        Returns
        -------
        Significance, Bands, GoodnessOfFit, Impacts or Coverage
            What `FCScanner.p_value` gives, or the function of that name in `fitkit.studies`.
        """
        from fitkit.store.cards.studies import RUN

        if name not in STUDIES:
            raise unknown_name("study", name, STUDIES)
        given = dict(self.studies.get(name, {})) | _without_none(changes)
        run_options = _take(given, RUN_OPTIONS)
        off_threads = sorted(run_options.keys() - {"progress"})
        if name == "coverage" and off_threads:
            raise FitkitError(f"A coverage test runs on threads alone. Leave out {off_threads[0]}.")
        toy_settings = self.settings.model_dump(include=set(TOY_KEYS)) | _take(given, TOY_KEYS)
        settings = checked(ScanSpec, toy_settings, "The scan's settings")
        if issubclass(STUDIES[name], NodesSpec):
            run_options["over"] = given.pop("over", self.over)

        table = checked(STUDIES[name], given, f"{self.path}, {name}")
        arguments = table.model_dump(exclude_none=True) | {"fixed": {**self.fixed, **table.fixed}}
        if name != "coverage" and "cl" in arguments:
            arguments["refine"] = arguments.pop("cl")  # the level that is shown is searched for
        scanner = self._scanner(settings)
        return RUN[name](scanner, **arguments, **run_options, workers=settings.workers)

    def _scanner(self, settings: ScanSpec) -> FCScanner:
        factory = ToyFactory(
            self.cost, seed=settings.seed, ensemble=settings.ensemble, sampling=settings.sampling
        )
        return FCScanner(self.cost, factory, fitter=settings.fitter)


def read_card(path: PathLike) -> Card:
    """Read an analysis card, and the files that it names.

    Parameters
    ----------
    path
        A TOML file. The paths in it are relative to its folder.

    Returns
    -------
    Card
        The card's `cost`, and its `fit`, `scan` and `study` to run.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("counting.toml").write_text('''
    ... [parameters.signal]
    ... nodes = [0, 10, 20]
    ... limits = [0, 20]
    ...
    ... [experiments.far]
    ... data = [7]
    ... expected = [[3], [13], [23]]
    ... ''')
    >>> card = read_card("counting.toml")
    >>> round(card.fit().values["signal"], 1)
    4.0
    >>> card.scan(n_toys=200, seed=1, cl=0.9).accepted(0.9)[-1].item()
    False
    """
    file = existing_file(path)
    spec = checked(CardSpec, read_toml(file), file)

    def locate(source: str) -> str:
        return os.path.join(file.parent, expanded(source)).removeprefix(f".{os.sep}")

    assembler = Assembler(spec, file, locate)
    cost = _with_scanned_nuisances(assembler, assembler.cost(open_exchange), spec.scan.over or {})
    with assembler.at("fixed"):
        nuisances = {name: spec.fixed[name] for name in nuisances_among(spec.fixed, cost)}
        if nuisances:
            cost = cost.with_fixed(nuisances)
        others = {name: value for name, value in spec.fixed.items() if name not in nuisances}
        fixed = checked_values(cost.parameters, others)
    over = _nodes(assembler, cost, "scan", spec.scan.over)
    studies = {
        name: _study_keys(assembler, cost, name, table) for name, table in spec.studies().items()
    }
    stem = file_stem(file, ".toml")
    output = Path(locate(spec.scan.output or f"{stem}-scan.root"))
    return Card(file, cost, fixed, over or None, output, spec.scan, studies)


def nuisances_among(names: Iterable[str], cost: CostFunction) -> list[str]:
    """Those of the names that stand for nuisances, and not for parameters."""
    parameters = [parameter.name for parameter in cost.parameters]
    others = [name for name in names if name not in parameters]
    for name in others:
        if name not in cost.nuisance_names:
            kind = "parameter or nuisance" if cost.nuisance_names else "parameter"
            raise unknown_name(kind, name, [*parameters, *cost.nuisance_names])
    return others


def _with_scanned_nuisances(
    assembler: Assembler, cost: CostFunction, over: Mapping[str, Any]
) -> CostFunction:
    """The cost with the nuisances that the card scans as parameters."""
    for name, values in over.items():
        with assembler.at(f"scan.over.{name}"):
            if not nuisances_among([name], cost):
                continue
            if values is None:
                raise FitkitError("A nuisance has no nodes of its own. Give the values to scan.")
            cost = cost.with_parameters(Parameter(name, assembler.sources.values(values)))
    return cost


def _study_keys(
    assembler: Assembler, cost: CostFunction, name: str, table: StudySpec
) -> dict[str, Any]:
    """The keys of a study's table, with the parameters that they name checked."""
    keys = table.model_dump(exclude_unset=True, exclude={"over"})
    if isinstance(table, NodesSpec) and table.over:
        keys["over"] = _nodes(assembler, cost, name, table.over)
    for key, value in keys.items():
        with assembler.at(f"{name}.{key}"):
            if key in ("point", "truth", "fixed"):
                checked_values(cost.parameters, value)
            elif key in ("strength", "limit_on"):
                position(cost.parameters, value)
    return keys


def _nodes(
    assembler: Assembler, cost: CostFunction, table: str, given: Mapping[str, Any] | None
) -> dict[str, Floats]:
    """The checked nodes of a table's `over`."""
    over = {}
    for name, values in (given or {}).items():
        with assembler.at(f"{table}.over.{name}"):
            parameter = cost.parameters[position(cost.parameters, name)]
            nodes = parameter.nodes if values is None else assembler.sources.values(values)
            over[name] = parameter.with_nodes(nodes).nodes
    return over


def _require_enough_toys(settings: ScanSpec) -> None:
    for cl in settings.cl or ():
        needed = ceil(round(TAIL_TOYS / significance_level(cl), 6))
        if settings.n_toys < needed:
            raise FitkitError(
                f"{settings.n_toys} toys a point are too few for a confidence level of {cl:g}. "
                f"Raise n_toys to {needed} or more, or give up_to."
            )


def _without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _take(options: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    """Remove from `options` those of the keys that it has, and return them."""
    return {key: options.pop(key) for key in keys if key in options}
