"""One experiment's expected counts and systematic errors, as functions of the parameters."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Floats, finite_array
from fitkit.errors import FitkitError, FitkitWarning, unknown_name
from fitkit.files.read import Source
from fitkit.model.binning import EXPECTED, Binning
from fitkit.model.covariance import warn_if_not_fractional
from fitkit.model.fields import Field, FieldLike, call, field, typical_point
from fitkit.model.grid import Axis, Grid
from fitkit.model.grid_choice import Interpolation, choose_grid
from fitkit.model.model_files import ModelReader
from fitkit.model.parameter import Parameter
from fitkit.model.samples.compose import SampleOptions, compose
from fitkit.model.samples.composition import Composition
from fitkit.model.samples.priors import LIKELY_PERCENT
from fitkit.model.samples.sample import Sample
from fitkit.model.samples.variations import Nuisance
from fitkit.model.source_kinds import is_function
from fitkit.model.vectorised import Vectorised

MAX_BINS = 20_000
MAX_MATRIX_BINS = 4000  # of a model with a covariance matrix, which takes bins² numbers


class Systematics(TypedDict, total=False):
    """The keywords that give a model its systematic errors. `Model` describes them."""

    covariance: FieldLike | Source | None
    fractional_covariance: Source | None
    sources: Mapping[str, FieldLike | Source] | Callable[..., Mapping[str, Any]] | None
    fractional_sources: Mapping[str, Source] | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """One experiment's expected counts μ and their systematic errors, at any parameter values.

    Build one with `Model.from_function`, `Model.from_grid` or `Model.from_samples`, and give it to
    a `CostFunction` with the data. A model never changes.

    **Systematic errors** never include statistical errors. Fits profile them, and toys throw them.
    Those that change one sample, or that are not linear, are the variations of a `Sample`. Those
    that are linear and Gaussian are keywords of all three constructors, and they add:

    covariance
        An absolute covariance: a matrix of shape (bins, bins), one for each node with the shape
        `(*nodes, bins, bins)`, or a function of the parameters that returns a matrix.
    fractional_covariance
        A matrix F of shape (bins, bins), which stands for the covariance Fᵢⱼ μᵢ μⱼ.
    sources
        A dict that gives each named source's one-sigma shift of every bin: a vector of shape
        (bins,), one for each node with the shape `(*nodes, bins)`, or a function of the parameters.
        One function may also return the whole dict. A fit reports each source's pull, and
        `combine` lets experiments share sources.
    fractional_sources
        The same as shares of μ: a vector of shape (bins,), or one number. 0.05 is 5%.

    Each array may also be a file or a histogram, as for `read_array`, or a dict with one for some
    of the channels. For a covariance that includes statistical errors, see `GaussianCost`.

    Attributes
    ----------
    parameters : tuple of Parameter
    bins : int
        The number of bins, over all axes and channels.
    interpolation : {"linear", "cubic", "auto"}
        How arrays on the nodes are interpolated; "auto" for a mix of linear and cubic cells.

    Examples
    --------
    A signal of unknown strength on a background, with a 10% error on the background alone and a 3%
    error on everything:

    >>> import numpy as np
    >>> from fitkit import CostFunction, Model, Parameter
    >>> signal = np.array([2.0, 8.0, 3.0])
    >>> background = np.array([20.0, 15.0, 10.0])
    >>> model = Model.from_function(
    ...     [Parameter("strength", np.linspace(0, 4, 9), limits=(0, None))],
    ...     lambda strength: strength * signal + background,
    ...     sources={"background": 0.1 * background},
    ...     fractional_sources={"exposure": 0.03},
    ... )
    >>> fit = CostFunction(model, [22, 23, 13]).fit()
    >>> round(fit.values["strength"], 2), list(fit.source_pulls)
    (1.0, ['background', 'exposure'])
    """

    # `fingerprint` hashes these by name, so renaming one would orphan users' checkpoints.
    parameters: tuple[Parameter, ...]
    bins: int
    # The parts, flattened. Those that may depend on the parameters are fields.
    expected: Field
    covariance: Field | None
    fractional_covariance: Floats | None
    sources: dict[str, Field]
    fractional_sources: dict[str, Floats]
    interpolation: Interpolation
    requested_interpolation: Interpolation
    grid: Grid  # which does the interpolation
    binning: Binning  # the channels and axes that each part came with
    composition: Composition | None = None  # the samples and their nuisances, if it has any
    collapsed_covariance: Field | None = None  # of the bins, from a `sample_covariance`

    @classmethod
    def from_grid(
        cls,
        parameters: Sequence[Parameter],
        expected: Source,
        *,
        interpolation: Interpolation = "auto",
        **systematics: Unpack[Systematics],
    ) -> "Model":
        """Make a model from counts on the parameters' nodes. It is defined only between them.

        Parameters
        ----------
        parameters : sequence of Parameter
            In the order of the leading axes of `expected`.
        expected : array_like of shape `(*nodes, bins)`, source or dict
            An array, a histogram or any source of `read_array`; the bins may have several axes. Or
            a branch or a table with one entry a node, in any order, beside branches or columns
            named after the parameters. Or a dict with one of these for each channel.
        interpolation : {"auto", "linear", "cubic"}
            "linear" is multilinear in the counts and the covariance. "cubic" has a continuous
            slope, and is far closer to a smooth truth. "auto" is linear in each cell where a cubic
            would overshoot the table or might make a covariance indefinite, and cubic elsewhere;
            it is linear throughout if a cubic swings to negative counts or variances.
        **systematics
            `covariance` (absolute), `fractional_covariance`, and the named one-sigma shifts
            `sources` and `fractional_sources`. `Model` gives their shapes.

        Returns
        -------
        Model

        Examples
        --------
        >>> import numpy as np
        >>> from fitkit import Model, Parameter
        >>> signal = Parameter("signal", [0, 5, 10], limits=(0, None))
        >>> expected = [[3, 2], [7, 3], [11, 4]]  # 3 nodes, 2 bins
        >>> Model.from_grid([signal], expected, fractional_covariance=0.05**2 * np.eye(2))
        <Model of ['signal']: 2 bins>
        """
        checked_parameters = _checked_parameters(parameters)
        _require_known_options(systematics, ["interpolation"])
        if is_function(expected):
            raise FitkitError("The expected counts are a function. Use Model.from_function.")
        reader = ModelReader(checked_parameters)
        values = finite_array(reader.expected(expected), "The array of expected counts")
        counts = Field("The expected counts", checked_parameters, values.shape[-1:], values)
        flat_systematics, binning = reader.systematics(systematics)
        return cls(**_checked_parts(counts, flat_systematics, interpolation), binning=binning)

    @classmethod
    def from_function(
        cls,
        parameters: Sequence[Parameter],
        predict: Callable[..., Any],
        *,
        interpolation: Interpolation = "auto",
        **systematics: Unpack[Systematics],
    ) -> "Model":
        """Make a model from a function that predicts the counts.

        Costs and toys call the function directly. The toy fitter tabulates it, out to the limits,
        on nodes fine enough for −2 Δ ln L to be right to 0.01.

        Parameters
        ----------
        parameters : sequence of Parameter
        predict : callable
            Takes each parameter as a scalar, by keyword, and must be continuous. It returns the
            counts: an array of shape (bins,) or with several axes, a histogram, or a dict with one
            of these for each channel.
        interpolation : {"auto", "linear", "cubic"}
            For systematic errors that are given on the nodes, as in `from_grid`.
        **systematics
            `covariance` (absolute), `fractional_covariance`, and the named one-sigma shifts
            `sources` and `fractional_sources`. `Model` gives their shapes.

        Returns
        -------
        Model

        Examples
        --------
        >>> from fitkit import Model, Parameter
        >>> signal = Parameter("signal", [0, 5, 10], limits=(0, None))
        >>> def predict(signal):
        ...     return [3 + 0.8 * signal, 2 + 0.2 * signal]
        >>> Model.from_function([signal], predict, fractional_sources={"flux": 0.05})
        <Model of ['signal']: 2 bins>
        """
        checked_parameters = _checked_parameters(parameters)
        _require_known_options(systematics, ["interpolation"])
        if not callable(predict):
            raise FitkitError(
                f"predict is a {type(predict).__name__}. Use Model.from_grid for that."
            )
        what = "The model's function"
        reader = ModelReader(checked_parameters)
        flat_predict = reader.expected(predict)
        sample = call(flat_predict, checked_parameters, typical_point(checked_parameters), what)
        counts = Field(what, checked_parameters, np.atleast_1d(sample).shape, function=flat_predict)
        flat_systematics, binning = reader.systematics(systematics)
        return cls(**_checked_parts(counts, flat_systematics, interpolation), binning=binning)

    @classmethod
    def from_samples(
        cls,
        parameters: Sequence[Parameter],
        samples: Sequence[Sample],
        *,
        mc_errors: Any = None,
        mc_constraint: Literal["gaussian", "poisson"] = "gaussian",
        nuisances: Mapping[str, Nuisance] | None = None,
        correlations: Mapping[Any, ArrayLike] | None = None,
        sample_covariance: Source | None = None,
        clip_samples: bool = False,
        channels: Sequence[str] | None = None,
        interpolation: Interpolation = "auto",
        **systematics: Unpack[Systematics],
    ) -> "Model":
        """Make a model from a signal and backgrounds, each with its own variations.

        A bin's mean is the sum over the samples of (product of factors) × (counts + sum of shifts).
        Each variation's name is a nuisance parameter, which every fit profiles. One that is named
        like a parameter is that parameter, and keeps its constraint.

        Parameters
        ----------
        parameters : sequence of Parameter
        samples : sequence of Sample
        mc_errors : True, array_like of shape (bins,) or dict, optional
            The relative statistical error of each bin's total prediction, for which the bin gets a
            constrained factor. True takes the errors from the variances of the samples that have
            any, and puts the factor on those samples alone.
        mc_constraint : {"gaussian", "poisson"}
            The constraint on those factors, as for a `Factor`.
        nuisances : dict of Nuisance, optional
            The limits, fixed values and measurements of some of the nuisances, by name.
        correlations : dict, optional
            For a tuple of nuisances' names, the correlation matrix of their Gaussian constraints,
            or one coefficient for every pair. A factor for each bin has a row for each factor.
        sample_covariance : array_like of shape (samples × bins, samples × bins) or source, optional
            A fractional covariance between the bins of all the samples, with the first sample's
            bins first. It is scaled by each sample's counts, and collapsed onto the bins.
        clip_samples : bool
            Whether a sample that its shifts take below zero counts as zero, as in ROOT. Otherwise
            only the total of each bin is kept from going negative.
        channels : sequence of str, optional
            The order of the channels, which must be the data's. By default it is that of the
            sample with the most channels, followed by any others as they appear.
        interpolation : {"auto", "linear", "cubic"}
            For whatever is given on the nodes, as in `from_grid`.
        **systematics
            `covariance` (absolute), `fractional_covariance`, and the named one-sigma shifts
            `sources` and `fractional_sources`. They act on the sum. `Model` gives their shapes.

        Returns
        -------
        Model

        Examples
        --------
        >>> from fitkit import Model, Norm, Parameter, Sample, Spline
        >>> scale = Spline(sigmas=[-1, 0, 1], ratios=[[1.1, 0.9], [1, 1], [0.95, 1.2]])
        >>> flux = Norm(down=0.92, up=1.1)
        >>> samples = [
        ...     Sample("signal", lambda rate: [2 * rate, rate], variations={"flux": flux}),
        ...     Sample("background", [20, 15], variations={"flux": flux, "energy_scale": scale}),
        ... ]
        >>> rate = Parameter("rate", [0, 5, 10], limits=(0, None))
        >>> Model.from_samples([rate], samples, mc_errors=[0.02, 0.03])
        <Model of ['rate']: 2 bins>
        """
        checked_parameters = _checked_parameters(parameters)
        _require_known_options(systematics, SampleOptions._fields)
        options = SampleOptions(
            mc_errors=mc_errors,
            mc_constraint=mc_constraint,
            nuisances=nuisances or {},
            correlations=correlations,
            sample_covariance=sample_covariance,
            clip_samples=clip_samples,
            channels=channels,
            interpolation=interpolation,
        )
        composition, sample_binning = compose(checked_parameters, samples, options)
        reader = ModelReader(checked_parameters)
        reader.parts[EXPECTED] = sample_binning
        flat_systematics, binning = reader.systematics(systematics)
        parts = _checked_parts(_total(composition), flat_systematics, interpolation)
        model = with_composition(cls(**parts, binning=binning), composition)
        _require_sources_in_sigmas(model, composition)
        return model

    def __repr__(self) -> str:
        names = [parameter.name for parameter in self.parameters]
        return f"<Model of {names}: {self.bins} bins>"

    @property
    def fields(self) -> list[Field]:
        """The parts that may depend on the parameters: counts, covariances, sources and samples.

        :meta private:
        """
        fields = _fields(self.expected, self.covariance, self.sources)
        if self.collapsed_covariance is not None:
            fields.append(self.collapsed_covariance)
        if self.composition is not None:
            fields += self.composition.templates
        return fields

    @property
    def gridded_axes(self) -> dict[str, Axis]:
        """The axis of each parameter on whose nodes some part is given, and the model ends.

        :meta private:
        """
        grids = []
        if any(part.on_nodes for part in _fields(self.expected, self.covariance, self.sources)):
            grids.append(self.grid)
        for sample in () if self.composition is None else self.composition.components:
            if sample.template is not None and sample.template.on_nodes:
                grids.append(sample.grid)
        axes: dict[str, Axis] = {}
        for axis in (axis for grid in grids for axis in grid.axes):
            earlier = axes.get(axis.parameter.name, axis)
            axes[axis.parameter.name] = replace(axis, kinks=axis.kinks | earlier.kinks)
        return axes

    @property
    def on_nodes(self) -> bool:
        """Whether any part is given on the nodes, so that the model ends where they do.

        :meta private:
        """
        return any(part.on_nodes for part in self.fields)

    @property
    def nuisance_names(self) -> list[str]:
        """The names of the sources and of the samples' variations, by which they are shared."""
        variations = () if self.composition is None else self.composition.priors
        return list(dict.fromkeys([*self.sources, *self.fractional_sources, *variations]))


def with_composition(model: Model, composition: Composition) -> Model:
    """The model with other samples on the same bins, and all that follows from them."""
    collapsed = None
    if composition.covariance is not None:
        shape = (model.bins, model.bins)
        function = Vectorised(composition.collapsed)
        collapsed = Field("The samples' covariance", composition.parameters, shape, None, function)
    return replace(
        model, expected=_total(composition), composition=composition, collapsed_covariance=collapsed
    )


def _total(composition: Composition) -> Field:
    shape = composition.components[0].base.shape
    function = Vectorised(composition.total)
    return Field("The sum of the samples", composition.parameters, shape, function=function)


def _require_sources_in_sigmas(model: Model, composition: Composition) -> None:
    for name in [*model.sources, *model.fractional_sources]:
        if name in composition.priors and not composition.priors[name].is_in_sigmas:
            raise FitkitError(
                f"{name!r} names a source, which is a shift in sigmas, and a sample's Factor. "
                "Give the two different names, or use a Norm."
            )


def _fields(expected: Field, covariance: Field | None, sources: Mapping[str, Field]) -> list[Field]:
    if covariance is None:
        return [expected, *sources.values()]
    return [expected, covariance, *sources.values()]


def _require_known_options(systematics: Mapping[str, Any], others: Sequence[str]) -> None:
    """Refuse a misspelt keyword. `others` are the constructor's, besides the systematics."""
    for key in systematics:
        if key not in Systematics.__annotations__:
            raise unknown_name("option", key, [*Systematics.__annotations__, *others])


def _checked_parts(
    expected: Field, systematics: Mapping[str, Any], requested: Interpolation
) -> dict[str, Any]:
    """The attributes of a model but its binning, from systematics that are flat already."""
    parameters = expected.parameters
    (bins,) = expected.shape
    if not 0 < bins <= MAX_BINS:
        raise FitkitError(f"The model has {bins} bins. Use from 1 to {MAX_BINS}.")

    matrices = [systematics.get(key) for key in ("covariance", "fractional_covariance")]
    if bins > MAX_MATRIX_BINS and any(matrix is not None for matrix in matrices):
        raise FitkitError(
            f"The model has {bins} bins, and a covariance matrix may have {MAX_MATRIX_BINS}. Give "
            "its errors as sources, or as the variations and `mc_errors` of samples."
        )

    covariance = None
    if systematics.get("covariance") is not None:
        covariance = field(systematics["covariance"], parameters, (bins, bins), "The covariance")
    fractional_covariance = None
    if systematics.get("fractional_covariance") is not None:
        fractional_covariance = _fractional_matrix(systematics["fractional_covariance"], expected)
    sources = {}
    for name, shifts in _by_name(systematics.get("sources")).items():
        sources[name] = field(shifts, parameters, (bins,), f"The source {name!r}")
    fractional_sources = {}
    for name, shares in _by_name(systematics.get("fractional_sources")).items():
        fractional_sources[name] = _fractional_shifts(name, shares, bins)

    fields = _fields(expected, covariance, sources)
    interpolation, grid = choose_grid(requested, expected, covariance, fields)
    return {
        "parameters": parameters,
        "bins": bins,
        "expected": expected,
        "covariance": covariance,
        "fractional_covariance": fractional_covariance,
        "sources": sources,
        "fractional_sources": fractional_sources,
        "interpolation": interpolation,
        "requested_interpolation": requested,
        "grid": grid,
    }


def _checked_parameters(parameters: Sequence[Parameter]) -> tuple[Parameter, ...]:
    given = tuple(parameters) if isinstance(parameters, Sequence) else (parameters,)
    if not given or not all(isinstance(parameter, Parameter) for parameter in given):
        raise FitkitError(f"The parameters are {parameters!r}. Give a list of Parameter objects.")
    names = [parameter.name for parameter in given]
    if len(set(names)) < len(names):
        raise FitkitError(f"The parameters are called {names}. Give each a name of its own.")
    return given


def _by_name(sources: object) -> Mapping[str, Any]:
    if sources is None:
        return {}
    if not isinstance(sources, Mapping):
        raise FitkitError(f"The sources are {sources!r}. Give a dict from names to shifts.")
    return sources


def _fractional_matrix(source: FieldLike, expected: Field) -> Floats:
    (bins,) = expected.shape
    matrix = field(source, expected.parameters, (bins, bins), "The fractional covariance")
    if matrix.constant is None:
        raise FitkitError(
            f"{matrix.what} depends on the parameters. Give one {matrix.shape} matrix, or give "
            "the absolute matrix as `covariance`."
        )
    warn_if_not_fractional(matrix.constant, matrix.what)
    return matrix.constant


def _fractional_shifts(name: str, shares: ArrayLike, bins: int) -> Floats:
    what = f"The fractional source {name!r}"
    values = finite_array(shares, what)
    if values.shape not in ((), (bins,)):
        raise FitkitError(f"{what} has shape {values.shape}. Give 1 or {bins} numbers.")
    smallest = np.abs(values).min()
    if smallest >= LIKELY_PERCENT:
        message = f"{what} is {smallest:.0%} or more. For 5%, give 0.05."
        warnings.warn(message, FitkitWarning, stacklevel=4)
    return np.broadcast_to(values, bins)
