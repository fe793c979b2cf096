"""From the arguments of a cost to a checked `Experiment`."""

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, Ints, element, first_index, regular_array
from fitkit.errors import FitkitError, unknown_name
from fitkit.kernels.constants import FLOOR
from fitkit.model.binning import EXPECTED, data_channels, require_same_channels
from fitkit.model.dataset import Dataset
from fitkit.model.derived import in_data_order
from fitkit.model.experiment import COUNTED_FORMS, Experiment, Form
from fitkit.model.fields import node_point, typical_point
from fitkit.model.model import Model
from fitkit.model.parameter import describe
from fitkit.model.prediction import Prediction
from fitkit.model.samples.negative import require_no_negative_total
from fitkit.model.weights import DataWeights, bin_weights

MAX_COUNT = 1e12  # in a bin; beyond it, rounding shows in −2 ln L
MAX_RESCALING = 10  # of a prediction that has absolute errors


def checked_experiment(
    model: Model,
    data: Dataset | ArrayLike,
    form: Form,
    label: str | None,
    systematics: str,
    free_normalisations: ArrayLike | None,
    data_weights: DataWeights,
) -> Experiment:
    """One term of a cost, from the user's arguments."""
    if not isinstance(model, Model):
        raise FitkitError(
            f"The model is a {type(model).__name__}. Give a fitkit.Model first. To fit other data "
            "with the model of a cost, use cost.with_data(data)."
        )
    if systematics not in ("profile", "ignore"):
        raise unknown_name("treatment of systematics", systematics, ("profile", "ignore"))
    if not isinstance(data, Dataset):
        data = Dataset(data)
    label = label or data.label
    if not isinstance(label, str | None):
        raise FitkitError(f"The label is {label!r}. Give text.")
    if len(data.counts) != model.bins:
        require_same_channels(model.binning.parts[EXPECTED], data_channels(data), "the data")
        raise FitkitError(
            f"The data have {len(data.counts)} bins and the model has {model.bins}. "
            "Give both the same binning."
        )
    model = in_data_order(model, data)
    if form in COUNTED_FORMS:
        _require_no_negative_prediction(model, data)
    names = {name: name for name in model.nuisance_names}
    groups = None
    if free_normalisations is not None:
        groups = _normalisation_groups(free_normalisations, data)
        _require_plain_sum(model)
    experiment = Experiment(
        model=model,
        data=data,
        label=label,
        systematics=systematics,
        source_names=names,
        form=form,
        groups=groups,
    )
    return with_checked_data(experiment, data, data_weights)


def with_checked_data(
    experiment: Experiment, data: Dataset, data_weights: DataWeights
) -> Experiment:
    """The experiment with a user's data, and the weights that go with them."""
    if experiment.form not in COUNTED_FORMS:
        if data_weights is not None:
            raise FitkitError(
                f"data_weights is for counts, and the form {experiment.form!r} takes its errors "
                "from the covariance. Leave it out."
            )
        return experiment._replace(data=data)
    weights = bin_weights(data, data_weights)
    counts = data.counts if weights is None else data.counts / weights
    require_counts(counts * data.used, "The data")
    return experiment._replace(data=data, weights=weights)


def require_one_unit(experiment: Experiment) -> None:
    """Refuse absolute errors on a freely scaled prediction that is not in the data's unit.

    They are not scaled with it, so they would have to be in a unit other than its own.
    """
    model = experiment.model
    if experiment.groups is None or (model.covariance is None and not model.sources):
        return
    free = experiment.groups[experiment.data.used] >= 0
    prediction = Prediction(experiment.without_data())
    point = typical_point(model.parameters)[None]
    given = np.abs(prediction.field_values(model.expected, point)[0, free]).sum()
    scaled = np.abs(prediction.at(point)[0, free]).sum()
    if not given or not experiment.counts[free].any():
        return
    if not 1 / MAX_RESCALING < scaled / given < MAX_RESCALING:
        raise FitkitError(
            f"The free normalisations multiply the prediction by {scaled / given:.3g}, so it is "
            "not clear whether its `covariance` and `sources` are in its unit or the data's. Scale "
            "both to the data's unit, or give the errors as fractions. If they are in the data's "
            "unit already, set errors_in_data_unit."
        )


def _require_no_negative_prediction(model: Model, data: Dataset) -> None:
    if model.composition is not None:
        require_no_negative_total(model.composition, data)
    if model.expected.values is None:
        return
    rows = model.expected.values.reshape(-1, model.bins)
    rounding = FLOOR * min(rows.max(), 1)  # a template may be in any unit
    negative = (rows < -abs(rounding)) & data.used
    if negative.any():
        node, bin_index = first_index(negative)
        point = node_point(model.parameters, node)
        raise FitkitError(
            f"The expected count of bin {bin_index} is {rows[node, bin_index]:g} at "
            f"{describe(model.parameters, point)}. Counts cannot be negative: mask that bin, merge "
            "it with a neighbour, or narrow the nodes."
        )


def _require_plain_sum(model: Model) -> None:
    composition = model.composition
    if composition is not None and (composition.is_nonlinear or composition.covariance is not None):
        raise FitkitError(
            "free_normalisations cannot scale samples that vary on their own. Give each sample a "
            "free Factor of one name, with per_bin for several groups."
        )


def _normalisation_groups(numbers: ArrayLike, data: Dataset) -> Ints:
    groups = regular_array(numbers, "free_normalisations")
    if groups.dtype.kind not in "iu" or groups.shape not in ((), data.shape, data.counts.shape):
        raise FitkitError(
            f"free_normalisations is of type {groups.dtype} and shape {groups.shape}. Give an "
            f"integer for each bin, in the data's shape {data.shape}, or one for all."
        )
    flat = data.flatten(groups) if groups.ndim > 1 else groups
    return np.broadcast_to(flat, data.counts.shape).astype(np.int64)


def require_counts(counts: Floats, what: str) -> None:
    """Refuse values that a Poisson likelihood cannot take."""
    impossible = ~((counts >= 0) & (counts <= MAX_COUNT))
    if impossible.any():
        raise FitkitError(
            f"{what} have {element(counts, impossible)}. A Poisson likelihood needs counts from 0 "
            f"to {MAX_COUNT:g}: give raw counts and put any background in the model, or use "
            "a χ² (GaussianCost, or `form` in a card)."
        )
