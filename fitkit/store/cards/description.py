"""Checked descriptions of analyses: what cards and exchange files have in common."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from fitkit.model.grid_choice import Interpolation
from fitkit.model.node_files import Centres
from fitkit.model.weights import READINGS
from fitkit.store.cards.sample_specs import CorrelationSpec, NuisanceSpec, SampleSpec
from fitkit.store.cards.spec import (
    Arrays,
    ArraysOrFlag,
    Decimal,
    Flow,
    Names,
    Range,
    Spec,
    Values,
    listed,
)

# The keys of an experiment that need `samples`.
SAMPLE_KEYS = (
    "channels",
    "mc_errors",
    "mc_constraint",
    "nuisances",
    "correlations",
    "sample_covariance",
    "clip_samples",
)


def _mask(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {channel: _mask(bins) for channel, bins in value.items()}
    if not all(isinstance(item, int) for item in listed(value)) or isinstance(value, bool):
        raise ValueError(f"It is {value!r:.80}. List the bins to leave out, counted from 0.")
    return listed(value)


class ParameterSpec(Spec):
    """The arguments of `Parameter`. Nodes that are not given come from the expected counts."""

    nodes: Values | None = None
    centres: Centres | None = None  # as for `read_nodes`
    limits: Range | None = None
    period: float | None = None
    discrete: bool = False
    label: str | None = None
    value_labels: dict[str, str] | None = None

    @model_validator(mode="after")
    def _nodes_or_centres(self) -> "ParameterSpec":
        if self.nodes is not None and self.centres is not None:
            raise ValueError("'centres' takes the nodes from a histogram. Remove it, or 'nodes'.")
        return self

    def overridden(self, changes: "ParameterSpec") -> "ParameterSpec":
        """The description with whatever `changes` sets."""
        return self.model_copy(update=changes.given())


def _by_name(value: Any) -> Any:
    """A list of names stands for a table in which each parameter sets nothing."""
    names = listed(value)
    if isinstance(value, Mapping) or not all(isinstance(name, str) for name in names):
        return value
    if len(set(names)) < len(names):
        raise ValueError(f"{names} has a name twice. List each parameter once.")
    return {name: {} for name in names}


Parameters = Annotated[dict[str, ParameterSpec], BeforeValidator(_by_name)]


class ExperimentSpec(Spec):
    """The arguments of `Dataset`, `Model.from_grid` or `from_samples`, and the cost."""

    home = "in an experiment's table, such as [experiments.far]"

    exchange: str | None = None
    data: Arrays | None = None
    variances: Arrays | None = None
    data_weights: Arrays | None = None  # or one of `READINGS`
    expected: Arrays | None = None
    samples: Annotated[dict[str, SampleSpec], Field(min_length=1)] | None = None
    channels: Names | None = None
    mc_errors: ArraysOrFlag = False
    mc_constraint: Literal["gaussian", "poisson"] = "gaussian"
    nuisances: dict[str, NuisanceSpec] = {}
    correlations: Annotated[list[CorrelationSpec], BeforeValidator(listed)] = []
    sample_covariance: Arrays | None = None
    clip_samples: bool = False
    scanned_nuisances: dict[str, ParameterSpec] = {}
    fixed_nuisances: dict[str, float] = {}
    parameters: Parameters | None = None
    covariance: Arrays | None = None
    fractional_covariance: Arrays | None = None
    sources: dict[str, Arrays] = {}
    fractional_sources: dict[str, Arrays] = {}
    interpolation: Interpolation = "auto"
    systematics: Literal["profile", "ignore"] = "profile"
    form: Literal["poisson", "chi2", "chi2+logdet", "cnp"] = "poisson"
    total_covariance: Arrays | None = None
    free_normalisations: Arrays | None = None
    errors_in_data_unit: bool = False
    order: Literal["C", "F"] = "C"
    mask: Annotated[Any, BeforeValidator(_mask)] = None
    within: Range | None = None

    @model_validator(mode="after")
    def _complete(self) -> "ExperimentSpec":
        if self.exchange is not None:
            others = sorted(self.model_fields_set - {"exchange", "data_weights"})
            if others:
                raise ValueError(
                    f"The exchange file is the whole experiment. Remove {others[0]!r}."
                )
            if self.data_weights not in (None, *READINGS):
                raise ValueError(f"With an exchange file, data_weights is one of {READINGS}.")
        elif self.data is None or (self.expected is None and self.samples is None):
            missing = "data" if self.data is None else "expected"
            raise ValueError(
                f"{missing!r} is missing. Give data and expected, data and samples, or exchange."
            )
        if self.expected is not None and self.samples is not None:
            raise ValueError("The samples add up to the prediction. Remove 'expected', or them.")
        of_samples = [key for key in SAMPLE_KEYS if key in self.model_fields_set]
        if of_samples and self.samples is None:
            raise ValueError(
                f"{of_samples[0]!r} goes with samples. Give the prediction as samples.NAME.counts "
                "in place of 'expected'."
            )
        if self.total_covariance is not None and not self.form.startswith("chi2"):
            raise ValueError(
                f"total_covariance includes statistical errors, which the form {self.form!r} adds "
                'itself. Give form = "chi2", or the systematic errors alone as covariance.'
            )
        return self


class ConstraintSpec(Spec):
    """The arguments of `Constraint`. It is on the parameter of its own name, unless it says."""

    value: float
    error: float
    parameter: str | None = None
    limits: Range | None = None


class AnalysisSpec(Spec):
    """Experiments, and what they share."""

    home = "at the top, above the first [table]"

    parameters: Parameters = {}
    experiments: Annotated[dict[str, ExperimentSpec], Field(min_length=1)]
    constraints: dict[str, ConstraintSpec] = {}
    shared: Names | None = None
    flow: Flow | None = None
    decimal: Decimal | None = None
