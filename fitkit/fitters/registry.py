"""The fitters by name, the choice among them, and a cache of those that a model has."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from fitkit.arrays import Floats
from fitkit.errors import unknown_name
from fitkit.fitters.branches import by_branch
from fitkit.fitters.minuit.multistart import MultiStartFitter
from fitkit.fitters.minuit.nested import NestedFitter
from fitkit.fitters.newton import MAX_PARAMETERS
from fitkit.fitters.protocol import Fitter
from fitkit.fitters.table.fitter import PointFitter
from fitkit.fitters.table.separated.fitter import is_rough, separated_fitter
from fitkit.fitters.table.table import TableTooLargeError
from fitkit.fitters.table.widening import compiled_fitter
from fitkit.likelihood.nuisances.shifts import NoNoiseError
from fitkit.likelihood.profile.joint import JointModel
from fitkit.likelihood.profile.packing import Packing
from fitkit.model.fingerprint import PROBES, function_signature
from fitkit.progress import task
from fitkit.threads import Memo

if TYPE_CHECKING:
    from fitkit.fitters.newton.fitter import NewtonFitter

# An engine takes a model, the values of its fixed parameters, and the counts of `make_fitter`.
Engine = Callable[[JointModel, Mapping[str, float], Floats | None], Fitter]


def continuous(engine: Engine) -> Engine:
    """The engine of any parameters, from one that needs some and takes only continuous ones."""

    def make(model: JointModel, fixed: Mapping[str, float], counts: Floats | None) -> Fitter:
        def make_branch(values: Mapping[str, float]) -> Fitter:
            if len(values) < len(model.parameters):
                return engine(model, values, counts)
            if model.has_nuisances:
                return _newton_fitter(model, values)
            return PointFitter.at(model, values)

        return by_branch(make_branch, model, fixed)

    return make


def _newton_fitter(model: JointModel, fixed: Mapping[str, float]) -> "NewtonFitter":
    from fitkit.fitters.newton.fitter import NewtonFitter  # slow to load, and many fits need none

    return NewtonFitter(model, fixed)


ENGINES: dict[str, Engine] = {
    "compiled": continuous(compiled_fitter),
    "separated": continuous(partial(compiled_fitter, tabulator=separated_fitter)),
    "newton": lambda model, fixed, _: _newton_fitter(model, fixed),
    "multistart": continuous(lambda model, fixed, _: MultiStartFitter(model, fixed)),
    "minuit": continuous(lambda model, fixed, _: NestedFitter(model, fixed)),
}
AUTO = "auto"
FITTER_NAMES = (AUTO, *ENGINES)

# The most bins that a few sources may link, before the Newton fitter is quicker than each table.
MAX_GRID_BLOCK = 400
MAX_SEPARATED_BLOCK = 1200
KEPT_FITTERS = 3
MAX_PROBES = 1024  # at which a function is checked for changes


@task("Preparing the fitter")
def make_fitter(
    model: JointModel, fixed: Mapping[str, float], method: str, counts: Floats | None = None
) -> Fitter:
    """Make the fitter of a model's parameters that are not fixed.

    Parameters
    ----------
    model
        The experiments' models.
    fixed
        The values of the fixed parameters, by name.
    method
        One of `FITTER_NAMES`. If the model has only linear Gaussian errors, "auto" is "separated"
        for a function that oscillates along one axis alone, or "compiled" if it can be tabulated.
        Otherwise it is "newton", or past 20 parameters "multistart".
    counts : array of shape (bins,), optional
        The only dataset that will be fitted. An engine may use it to prepare far less.

    Returns
    -------
    Fitter

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter
    >>> signal = Parameter("signal", [0, 5, 10], limits=(0, 10))
    >>> cost = CostFunction(Model.from_grid([signal], [[3], [8], [13]]), [7])
    >>> make_fitter(cost.model, {}, "auto").fit_data(cost.counts).best.round(2)
    array([[4.]])
    """
    if method == AUTO:
        return _automatic(model, fixed, counts)
    if method not in ENGINES:
        raise unknown_name("fitter", method, FITTER_NAMES)
    return ENGINES[method](model, fixed, counts)


def _automatic(model: JointModel, fixed: Mapping[str, float], counts: Floats | None) -> Fitter:
    has_few_parameters = len(model.parameters) - len(fixed) <= MAX_PARAMETERS
    is_dense = isinstance(model.profiler, Packing)
    linked = model.covariance_parts.largest_block
    may_separate = not model.has_nuisances and (is_dense or linked <= MAX_SEPARATED_BLOCK)
    if may_separate and is_rough(model, fixed):
        with suppress(TableTooLargeError):
            return ENGINES["separated"](model, fixed, counts)
    if has_few_parameters and not is_dense:
        # Only the table proves that it missed no minimum, so it keeps the rough models that it can.
        fitter = _newton_fitter(model, fixed)
        if model.has_nuisances or linked > MAX_GRID_BLOCK or fitter.has_few_minima:
            return fitter
    if not model.has_nuisances:
        with suppress(TableTooLargeError):
            return ENGINES["compiled"](model, fixed, counts)
    if has_few_parameters:
        with suppress(NoNoiseError):
            return _newton_fitter(model, fixed)
    return ENGINES["multistart"](model, fixed, counts)


class FitterCache:
    """The latest few fitters of a model, since their tables are costly to make.

    A fitter is made again once the model's functions return something else.
    """

    def __init__(self, model: JointModel) -> None:
        self._model = model
        self._fitters: Memo[tuple[str, frozenset[tuple[str, float]], str], Fitter]
        self._fitters = Memo(KEPT_FITTERS)
        self._latest_signature = ""  # of the functions, when a fitter was last asked for

    def get(self, fixed: Mapping[str, float], method: str) -> Fitter:
        """The fitter that `make_fitter` gives, which is made only if it is not kept."""
        signature = self._signature()
        self._latest_signature = signature
        key = (method, frozenset(fixed.items()), signature)
        return self._fitters.get(key, lambda: make_fitter(self._model, fixed, method))

    def ready(self, fixed: Mapping[str, float], method: str = AUTO) -> Fitter | None:
        """The fitter if it is kept and up to date, and otherwise None."""
        key = (method, frozenset(fixed.items()), self._latest_signature)
        # The signature calls the functions, so it is taken only if there is a fitter to check.
        if key in self._fitters and self._signature() == self._latest_signature:
            return self._fitters.get(key, lambda: make_fitter(self._model, fixed, method))
        return None

    def _signature(self) -> str:
        # A probe for each node, so that a change to one narrow peak shows too.
        nodes = max(len(parameter.nodes) for parameter in self._model.parameters)
        probes = min(max(nodes, PROBES), MAX_PROBES)
        return function_signature(self._model.experiments, probes)
