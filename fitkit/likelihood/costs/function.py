"""The binned Poisson likelihood of one experiment, or of several."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, finite_array
from fitkit.errors import FitkitError, unknown_name
from fitkit.fitters.protocol import Fitter
from fitkit.fitters.registry import FitterCache
from fitkit.likelihood.costs.arguments import (
    checked_experiment,
    require_counts,
    require_one_unit,
    with_checked_data,
)
from fitkit.likelihood.costs.combining import combined_terms, distinct_labels
from fitkit.likelihood.costs.promoting import with_held, with_promoted
from fitkit.likelihood.fits.fit import draw_at, global_fit
from fitkit.likelihood.fits.freedom import measurement_count
from fitkit.likelihood.fits.result import FitResult
from fitkit.likelihood.profile.explicit import ExplicitCost
from fitkit.likelihood.profile.joint import JointModel
from fitkit.likelihood.profile.likelihood import Likelihood
from fitkit.model.dataset import Dataset, require_same_bins
from fitkit.model.experiment import Experiment
from fitkit.model.fields import typical_point
from fitkit.model.model import Model
from fitkit.model.parameter import Parameter, checked_values, require_values_by_name, scalar
from fitkit.model.weights import DataWeights
from fitkit.threads import serial_blas


class CostFunction(Likelihood):
    """The binned Poisson likelihood of some data under a model, as −2 ln L.

    For counts n and a prediction m, it is 2 Σ (m − n + n ln(n/m)), which is 0 for the saturated
    model m = n. Systematic errors shift m from the model's μ at a Gaussian penalty, and each call
    returns the minimum over those shifts.

    Call it with the parameters' values, in order or by keyword, or pass it to `iminuit.Minuit`.
    Beyond the limits it is infinite for values in order, which is how MINUIT's profiles ask, and a
    call by keyword is refused. `fit` finds its global minimum. Costs of independent experiments add
    with `+`, and `combine` lets them share systematic sources. The sum with one of iminuit's own
    costs is a cost of iminuit's, which `Minuit` can fit but which has no toys.

    Parameters
    ----------
    model : Model
        The expected counts and their systematic errors.
    data : Dataset or array_like of shape (bins,)
        With the model's bins, which is checked. Counts may be non-integers, but not negative.
    label : str, optional
        The experiment's name in results; by default the dataset's.
    systematics : {"profile", "ignore"}
        "ignore" gives the statistics-only likelihood. Its toys still throw the systematics.
    free_normalisations : int or array_like of int, in the data's shape, optional
        For each bin, the number of its group, or −1 for none; or one number for all. Each group's
        prediction is scaled freely in every fit, and toys are thrown at the data's total.
    errors_in_data_unit : bool
        A free normalisation does not scale `covariance` and `sources`. So they are refused with a
        prediction that is 10 times too small or large, unless this says that they suit the data.
    data_weights : {"sumw2", "ignore"}, float or array_like of shape (bins,), optional
        How to read data whose variances are not their counts, which are refused without it.
        "ignore" fits them as counts, as pseudo-data from Monte Carlo are meant. "sumw2" takes each
        bin as w times a Poisson count, with w = Σw² / Σw (Bohm and Zech, NIM A 748 (2014) 1); an
        empty bin gets the median of its channel. Or give w, as one number or one for each bin.

    Attributes
    ----------
    parameters : tuple of Parameter
        In the order that a call takes them.
    counts : ndarray of shape (bins in the fit,)
        The observed counts, read-only. For weighted data they are the effective counts Σw / w,
        and so are the counts of toys and of `with_data`.
    experiments : tuple of Experiment
        The terms of the sum, each with its `model` and `data`.
    labels : tuple of str
        A distinct name for each term.

    Examples
    --------
    Six events on a background of 2:

    >>> from fitkit import CostFunction, Model, Parameter
    >>> signal = Parameter("signal", [0, 5, 10], limits=(0, None))
    >>> cost = CostFunction(Model.from_function([signal], lambda signal: [signal + 2]), [6])
    >>> round(cost(signal=0), 3)  # 2 (2 − 6 + 6 ln 3)
    5.183
    >>> round(cost.fit().values["signal"], 2)
    4.0
    """

    def __init__(
        self,
        model: Model,
        data: Dataset | ArrayLike,
        *,
        label: str | None = None,
        systematics: Literal["profile", "ignore"] = "profile",
        free_normalisations: ArrayLike | None = None,
        errors_in_data_unit: bool = False,
        data_weights: DataWeights = None,
    ) -> None:
        experiment = checked_experiment(
            model, data, "poisson", label, systematics, free_normalisations, data_weights
        )
        if not errors_in_data_unit:
            require_one_unit(experiment)
        self._set_up([experiment])

    def _set_up(
        self, experiments: Sequence[Experiment], tables_from: "CostFunction | None" = None
    ) -> None:
        """`tables_from` is a cost that differs only in its counts, and so has the same tables."""
        self.experiments = tuple(experiments)
        self.labels = distinct_labels(experiments)
        if tables_from is None:
            model = JointModel([experiment.without_data() for experiment in experiments])
            fitters = FitterCache(model)
        else:
            model = tables_from.model
            fitters = tables_from._fitters
        self._fitters: FitterCache = fitters
        counts = np.concatenate([experiment.counts for experiment in experiments])
        counts.flags.writeable = False
        super().__init__(model, counts)

    def __repr__(self) -> str:
        names = [parameter.name for parameter in self.parameters]
        return f"<CostFunction of {names}: {', '.join(self.labels)}; {len(self.counts)} bins>"

    def __add__(self, other: Any) -> "CostFunction":
        if isinstance(other, CostFunction):
            return combine(self, other)
        if isinstance(other, int) and other == 0:  # where sum() starts
            return self
        return NotImplemented

    __radd__ = __add__

    # What iminuit's `CostSum` asks of its terms.
    verbose = 0
    has_grad = True

    def _value(self, values: Sequence[float]) -> float:
        return self(*values)

    def _grad(self, values: Sequence[float]) -> Floats:
        return self.grad(*values)

    @cached_property
    def ndata(self) -> int:
        """The number of measurements, from which `Minuit.ndof` takes the number of parameters.

        It counts the bins and constraints, less the free normalisations and free factors.
        """
        middle = typical_point(self.parameters)
        return measurement_count(self, dict(zip(self._parameters, middle, strict=True)))

    def visualize(self, values: Sequence[float]) -> None:
        """Draw the data and the prediction on pyplot's current axes, for `Minuit.visualize`.

        It is a quick look at all the bins in one row. `fitkit.plots.plot_spectra` makes figures.

        Parameters
        ----------
        values : sequence of float
            The parameters' values, in order. The nuisances are fitted there.

        Examples
        --------
        >>> from iminuit import Minuit
        >>> from fitkit import CostFunction, Model, Parameter
        >>> signal = Parameter("signal", [0, 20, 40], limits=(0, 40))
        >>> model = Model.from_function([signal], lambda signal: [30, 20 + signal, 10])
        >>> Minuit(CostFunction(model, [28, 41, 12]), signal=10).migrad().visualize()
        """
        draw_at(self, dict(zip(self.labels, self.experiments, strict=True)), values)

    @property
    def toy_model(self) -> JointModel:
        """The model that toys are thrown from, with every systematic error.

        :meta private:
        """
        return self.model.toy_model

    @property
    def nuisance_names(self) -> list[str]:
        """The names of the nuisances, in the order of `Toys.nuisances` for a model of samples."""
        if not self.model.has_nuisances:
            return self.toy_model.source_names
        nuisances = self.toy_model.nuisances
        return [variable.name for variable in nuisances.variables[nuisances.parameter_count :]]

    def with_parameters(self, *parameters: Parameter) -> "CostFunction":
        """Make the same likelihood with some nuisances as parameters, so that they can be scanned.

        They keep their constraints, whose measurements every ensemble of toys throws.

        Parameters
        ----------
        *parameters : Parameter
            Each named like one of `nuisance_names`, with its nodes and limits.

        Returns
        -------
        CostFunction
            A new cost. This one is unchanged.

        Examples
        --------
        >>> from fitkit import CostFunction, Model, Parameter
        >>> signal = Parameter("signal", [0, 5, 10], limits=(0, None))
        >>> model = Model.from_function([signal], lambda signal: signal + 2, sources={"flux": [1]})
        >>> cost = CostFunction(model, [6]).with_parameters(Parameter("flux", [-2, 0, 2]))
        >>> round(cost(signal=3, flux=1), 6)  # the data are met, at one sigma
        1.0
        """
        return DerivedCost(with_promoted(self.experiments, self.model, parameters))

    def with_fixed(self, values: Mapping[str, float]) -> "CostFunction":
        """Make the same likelihood with some nuisances fixed, in fits and in toys.

        Parameters
        ----------
        values : dict
            The value of some of `nuisance_names`. Their constraints then add nothing, unless they
            are correlated with others, which they then narrow.

        Returns
        -------
        CostFunction
            A new cost. This one is unchanged.

        Examples
        --------
        >>> from fitkit import CostFunction, Model, Parameter
        >>> signal = Parameter("signal", [0, 5, 10], limits=(0, None))
        >>> model = Model.from_function([signal], lambda signal: signal + 2, sources={"flux": [1]})
        >>> round(CostFunction(model, [6]).with_fixed({"flux": 1}).fit().values["signal"], 2)
        3.0
        """
        return DerivedCost(with_held(self.experiments, self.model, values))

    def explicit(self) -> ExplicitCost:
        """Make the same likelihood with its nuisances as parameters, for MINUIT to fit.

        Returns
        -------
        ExplicitCost
            A function of the parameters and then of y0, y1, ..., each with a unit Gaussian
            constraint. Its minimum over those is this cost.

        Examples
        --------
        >>> from iminuit import Minuit
        >>> from fitkit import CostFunction, Model, Parameter
        >>> signal = Parameter("signal", [0, 10], limits=(0, 10))
        >>> model = Model.from_grid([signal], [[2], [12]], covariance=[[0.25]])
        >>> Minuit(CostFunction(model, [6]).explicit(), signal=3, y0=0).parameters
        ('signal', 'y0')
        """
        return ExplicitCost(self)

    def fit(
        self, *, fixed: Mapping[str, float] | None = None, minos: bool = True, fitter: str = "auto"
    ) -> FitResult:
        """Find the global minimum, and the errors there. No starting point is needed.

        Parameters
        ----------
        fixed : dict, optional
            Parameters or nuisances to hold at the given values.
        minos : bool
            Whether to find the MINOS errors too, which takes most of the time.
        fitter : str
            How to search for the global minimum, as for `FCScanner`. MIGRAD then polishes it.

        Returns
        -------
        FitResult
            With `values`, `fval`, `errors`, `minos`, the pulls and the fitted spectra.

        Examples
        --------
        >>> from fitkit import CostFunction, Model, Parameter
        >>> signal = Parameter("signal", [0, 50, 100], limits=(0, None))
        >>> model = Model.from_function([signal], lambda signal: [signal + 9])
        >>> fit = CostFunction(model, [49]).fit()
        >>> print(f"{fit.values['signal']:.1f} +- {fit.errors['signal']:.1f}")
        40.0 +- 7.0
        """
        fixed = fixed or {}
        require_values_by_name(fixed)
        names = [parameter.name for parameter in self.parameters]
        nuisances = [name for name in fixed if name not in names]
        for name in nuisances:
            if name not in self.nuisance_names:
                raise unknown_name("parameter or nuisance", name, names + self.nuisance_names)
        if nuisances:
            # As parameters they keep their constraints, so `fval` compares with a free fit's.
            nodes = {name: scalar(fixed[name], f"The value of {name!r}") for name in nuisances}
            cost = self.with_parameters(*(Parameter(name, [x]) for name, x in nodes.items()))
            return cost.fit(fixed=fixed, minos=minos, fitter=fitter)
        fixed = self._checked_values(fixed)
        experiments = dict(zip(self.labels, self.experiments, strict=True))
        with serial_blas():
            ready = self._fitters.ready(fixed, fitter)
            return global_fit(self, experiments, fixed, ready, minos=minos, method=fitter)

    def with_data(
        self, data: Dataset | ArrayLike, *, data_weights: DataWeights = None
    ) -> "CostFunction":
        """Make the same analysis of other data, such as a toy or an Asimov dataset.

        The new cost keeps nothing of the old data, so it can be added, saved and plotted without
        unblinding them. It shares this cost's tables, and so is quick to make and to fit, unless
        there are free normalisations, whose predictions are scaled to the data.

        Parameters
        ----------
        data : array_like of shape (bins in the fit,), or Dataset
            One value for each bin in the fit, like `counts` or a row of `Toys.counts`. A
            constraint is a bin too. A cost of one experiment also takes a `Dataset` of all its
            bins, to which it adds its own mask.
        data_weights : optional
            For a `Dataset`, as in the constructor. One that is not weighted keeps this cost's.

        Returns
        -------
        CostFunction
            A new cost. This one is unchanged.

        Examples
        --------
        >>> from fitkit import CostFunction, Model, Parameter
        >>> signal = Parameter("signal", [0, 5, 10], limits=(0, None))
        >>> cost = CostFunction(Model.from_function([signal], lambda signal: [signal + 2]), [6])
        >>> round(cost.with_data([9]).fit().values["signal"], 2)
        7.0
        """
        if isinstance(data, Dataset):
            return self._with_dataset(data, data_weights)
        if data_weights is not None:
            raise FitkitError("data_weights goes with a Dataset. Give the new data as one.")
        counts = np.atleast_1d(finite_array(data, "The array of new data"))
        if counts.shape != self.counts.shape:
            raise FitkitError(
                f"The new data have shape {counts.shape}. Give {self.counts.shape}: one value for "
                "each bin that is not masked, and one for each constraint, as in `cost.counts`."
            )
        require_counts(counts * self.model.counted, "The new data")
        experiments = [
            experiment.with_counts(counts[bins])
            for experiment, bins in zip(self.experiments, self.model.slices, strict=True)
        ]
        shares_tables = not self.model.has_free_normalisations
        return DerivedCost(experiments, self if shares_tables else None)

    def _with_dataset(self, data: Dataset, data_weights: DataWeights) -> "CostFunction":
        if len(self.experiments) > 1:
            raise FitkitError(
                f"The cost has the terms {list(self.labels)}, and a Dataset is one experiment's. "
                "Give one array like `cost.counts`, or call with_data on each cost before adding."
            )
        (old,) = self.experiments
        require_same_bins(old.data, data)
        new = with_checked_data(old, data.masked(~old.data.used), data_weights)
        if data_weights is None:
            new = new._replace(weights=old.weights)
        shares_tables = (
            np.array_equal(new.data.used, old.data.used)
            and new.weights is old.weights
            and not self.model.has_free_normalisations
        )
        return DerivedCost([new], self if shares_tables else None)

    def fitter(self, fixed: Mapping[str, float], method: str = "auto") -> Fitter:
        """The toys' fitter of the parameters that are not fixed. The latest few are kept.

        `method` is as the `fitter` of `FCScanner`.

        :meta private:
        """
        return self._fitters.get(self._checked_values(fixed), method)

    def _checked_values(self, fixed: Mapping[str, float]) -> dict[str, float]:
        values = checked_values(self.parameters, fixed)
        if values:
            first_nodes = {parameter.name: parameter.nodes[0] for parameter in self.parameters}
            self.point(first_nodes | values)  # refuses a value beyond the end of a grid
        return values


class DerivedCost(CostFunction):
    """A cost of terms that other costs have checked: their sum, or one with other data."""

    def __init__(
        self, experiments: Sequence[Experiment], tables_from: CostFunction | None = None
    ) -> None:
        self._set_up(experiments, tables_from)


def combine(*costs: CostFunction, shared: Iterable[str] | None = None) -> CostFunction:
    """Make the joint likelihood of several experiments, which may share systematic sources.

    Parameters of one name are one parameter, on the union of their nodes and within all their
    limits.

    Parameters
    ----------
    *costs : CostFunction
        Poisson costs, χ² costs and constraints, in any mix.
    shared : iterable of str, optional
        The systematic sources that are fully correlated between the costs that have them. Other
        sources are independent, and take a prefix where their names clash. If any names do clash,
        `shared` must be given, if only as [].

        A constraint that several costs have, with the same label, value and error, is refused: two
        exchange files may hold one outside measurement. List its label here to count it once.

    Returns
    -------
    CostFunction
        The sum. Each experiment keeps its label, and its share of −2 ln L in a fit.

    Examples
    --------
    >>> from fitkit import CostFunction, Model, Parameter, combine
    >>> rate = Parameter("rate", [1, 50], limits=(1, 50))
    >>> errors = {"flux": 0.1, "detector": 0.02}
    >>> model = Model.from_grid([rate], [[1], [50]], fractional_sources=errors)
    >>> near = CostFunction(model, [21], label="near")
    >>> far = CostFunction(model, [17], label="far")
    >>> sorted(combine(near, far, shared=["flux"]).fit().source_pulls)
    ['far: detector', 'flux', 'near: detector']
    """
    if not costs or not all(isinstance(cost, CostFunction) for cost in costs):
        raise FitkitError(f"combine got {costs!r}. Give CostFunctions as separate arguments.")
    return DerivedCost(combined_terms([cost.experiments for cost in costs], shared))
