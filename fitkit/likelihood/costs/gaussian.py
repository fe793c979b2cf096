"""χ² costs, and Gaussian constraints on parameters."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fitkit.errors import FitkitError, unknown_name
from fitkit.files.read import Source
from fitkit.likelihood.costs.arguments import checked_experiment, require_one_unit
from fitkit.likelihood.costs.function import CostFunction
from fitkit.model.dataset import Dataset
from fitkit.model.derived import suited_to_covariance
from fitkit.model.experiment import Experiment
from fitkit.model.fields import FieldLike, field, typical_point
from fitkit.model.model import Model
from fitkit.model.model_files import matrix_on_bins
from fitkit.model.parameter import Parameter, scalar
from fitkit.model.weights import DataWeights

FORMS = ("chi2", "chi2+logdet", "cnp")


class GaussianCost(CostFunction):
    """A χ² cost, for data that are not counts, or a covariance that holds statistical errors.

    It is a `CostFunction` in every other way, and adds to Poisson costs.

    Parameters
    ----------
    model : Model
        The prediction μ and its systematic errors.
    data : Dataset or array_like of shape (bins,)
        The measurements n.
    form : {"chi2", "chi2+logdet", "cnp"}
        "chi2" is (n − μ)ᵀ V⁻¹ (n − μ), and "chi2+logdet" adds ln det V, which matters where V
        depends on the parameters. Their data may be any measurements, and their toys are normal.
        "cnp" adds the combined Neyman-Pearson variance 3 / (1/n + 2/μ), or μ/2 where n = 0, to the
        diagonal of V (arXiv:1903.07185). Its data and toys are counts.
    covariance : array_like of shape (bins, bins), source or callable, optional
        Errors that include the statistical ones: a matrix, a function of the parameters or, for a
        grid model, a matrix for each node. V is this plus the model's systematic errors.
    label, systematics, free_normalisations, errors_in_data_unit, data_weights
        As for `CostFunction`. Only "cnp" takes `data_weights`.

    Examples
    --------
    The weighted mean of 10 ± 1 and 15 ± 2:

    >>> import numpy as np
    >>> from fitkit import GaussianCost, Model, Parameter
    >>> model = Model.from_function([Parameter("mean", [0, 10, 20])], lambda mean: [mean, mean])
    >>> fit = GaussianCost(model, [10, 15], covariance=np.diag([1, 4])).fit()
    >>> round(fit.values["mean"], 2), round(fit.fval, 2)
    (11.0, 5.0)
    """

    def __init__(
        self,
        model: Model,
        data: Dataset | ArrayLike,
        *,
        form: Literal["chi2", "chi2+logdet", "cnp"] = "chi2",
        covariance: FieldLike | Source | None = None,
        label: str | None = None,
        systematics: Literal["profile", "ignore"] = "profile",
        free_normalisations: ArrayLike | None = None,
        errors_in_data_unit: bool = False,
        data_weights: DataWeights = None,
    ) -> None:
        if form not in FORMS:
            raise unknown_name("form", form, FORMS)
        experiment = checked_experiment(
            model, data, form, label, systematics, free_normalisations, data_weights
        )
        if covariance is not None:
            experiment = _with_total_covariance(experiment, covariance)
        if not errors_in_data_unit:
            require_one_unit(experiment)
        self._set_up([experiment])
        self.model.at(typical_point(self.parameters)[None])  # refuses a singular V now


def _with_total_covariance(experiment: Experiment, covariance: FieldLike | Source) -> Experiment:
    if experiment.form == "cnp":
        raise FitkitError(
            "The form 'cnp' adds the statistical errors itself. Give the systematic "
            "covariance to the Model, and none to GaussianCost."
        )
    model = experiment.model
    matrix = matrix_on_bins(covariance, model.parameters, experiment.data)
    total = field(matrix, model.parameters, (model.bins, model.bins), "The χ²'s covariance")
    unbounded = [p.name for p in model.parameters if p.name not in model.gridded_axes]
    if total.on_nodes and unbounded:
        raise FitkitError(
            "The χ²'s covariance is given on the nodes, but the model is a function of "
            f"{unbounded[0]!r}, and fits go past its nodes. Give the covariance as a function too."
        )
    return experiment._replace(total=total, model=suited_to_covariance(model, total))


class Constraint(GaussianCost):
    """An outside measurement of a parameter, ((θ − value) / error)², to add to a cost.

    Every ensemble of toys repeats the measurement. It takes one place in the sum's `counts`.

    Parameters
    ----------
    parameter : Parameter
        Continuous, and without a period.
    value, error : float
        The measured value, and its standard deviation.
    label : str, optional
        Its name in results; by default the parameter's name and "constraint".

    Examples
    --------
    >>> from fitkit import Constraint, Parameter
    >>> background = Parameter("background", [0, 5, 10], limits=(0, None))
    >>> round(Constraint(background, 3.0, 0.5)(background=4), 6)
    4.0
    """

    def __init__(
        self, parameter: Parameter, value: float, error: float, *, label: str | None = None
    ) -> None:
        if not isinstance(parameter, Parameter) or parameter.period or parameter.discrete:
            raise FitkitError(
                f"A constraint is on {parameter!r}. Give a Parameter that is continuous and has no "
                "period; constrain a function of an angle with a GaussianCost."
            )
        what = f"The error of the constraint on {parameter.name!r}"
        if scalar(error, what) <= 0:
            raise FitkitError(f"{what} is {error}. Give one standard deviation, above 0.")
        super().__init__(
            Model.from_function([parameter], _identity),
            [scalar(value, f"The value of the constraint on {parameter.name!r}")],
            covariance=np.array([[error**2]]),
            label=label or f"{parameter.name} constraint",
        )


def _identity(**point: float) -> list[float]:
    return list(point.values())
