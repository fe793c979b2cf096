"""Gathers the nuisance parameters of all the samples, with their constraints."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fitkit.arrays import Bools, Floats, Ints, finite_array, regular_array
from fitkit.errors import FitkitError, FitkitWarning, unknown_name
from fitkit.files.read import read_array
from fitkit.model import covariance
from fitkit.model.samples.bins import UNDEFINED, Bins
from fitkit.model.samples.composition import NO_FACTOR, Correlation, Prior, Response
from fitkit.model.samples.counts import SampleCounts
from fitkit.model.samples.variations import Factor, Nuisance
from fitkit.model.source_kinds import by_channel, has_axes

CONSTRAINTS = ("gaussian", "lognormal", "poisson")
ERROR_TOLERANCE = 1e-9  # between the errors that two samples give one factor
LIKELY_PERCENT = 2  # a relative error of 200% or more in every bin was probably meant as 2%


class FactorUse(NamedTuple):
    """A `Factor` on one sample: the `covered` bins, and their errors and numbers if it has any."""

    sample: str
    factor: Factor
    covered: Bools
    errors: Floats | None
    numbers: Ints | None


def unit_gaussian() -> Prior:
    """The prior of a nuisance that is counted in sigmas."""
    return Prior(
        constraint="gaussian",
        per_bin=False,
        values=np.zeros(1),
        widths=np.ones(1),
        measurements=np.zeros(1),
        lows=np.full(1, -np.inf),
        highs=np.full(1, np.inf),
        fixed=np.zeros(1, bool),
        is_in_sigmas=True,
    )


def factor_use(name: str, factor: Factor, bins: Bins, counts: SampleCounts) -> FactorUse:
    """Read and check one sample's factor."""
    what = f"the factor {name!r} of {counts.what}"
    if factor.constraint not in CONSTRAINTS:
        raise unknown_name("constraint", factor.constraint, CONSTRAINTS)
    covered = bins.mask(list(counts.channels))
    if factor.channels is not None:
        listed = [factor.channels] if isinstance(factor.channels, str) else factor.channels
        covered &= ~np.isnan(bins.spread(dict.fromkeys(listed, 1.0), counts, what))
    errors = None
    if factor.error is not None:
        errors = relative_errors(factor.error, bins, counts, f"the error of {what}")
        covered &= ~np.isnan(errors)
    elif factor.constraint != "gaussian":
        raise FitkitError(f"The constraint of {what} has no `error`. Give one, such as 0.05.")
    numbers = None
    if not isinstance(factor.per_bin, bool | np.bool_):
        arrays = (item for item in by_channel(factor.per_bin).values() if not has_axes(item))
        if any(regular_array(array, f"`per_bin` of {what}").dtype == bool for array in arrays):
            raise FitkitError(
                f"`per_bin` of {what} is true or false for single bins or channels. Give each "
                "bin the number of its factor, or −1 for none; or give true, and `channels`."
            )
        given = np.nan_to_num(bins.spread(factor.per_bin, counts, what), nan=NO_FACTOR)
        if (given % 1).any() or given.min() < NO_FACTOR or given.max() >= bins.count:
            raise FitkitError(
                f"`per_bin` of {what} must be true, or whole numbers from −1 to {bins.count - 1}."
            )
        numbers = given.astype(np.int64)
        covered &= numbers != NO_FACTOR
    return FactorUse(counts.sample.name, factor, covered, errors, numbers)


def relative_errors(
    source: Any, bins: Bins, counts: SampleCounts, what: str, empty: Bools | bool = False
) -> Floats:
    """Checked errors, with NaN where none is given. In `empty` bins, 0/0 stands for no error."""
    errors = bins.spread(source, counts, what, ratios=True)
    errors[(errors == UNDEFINED) & empty] = 0
    if (errors < 0).any():
        index = int((errors < 0).argmax())
        value = np.nan if errors[index] == UNDEFINED else errors[index]
        raise FitkitError(
            f"In {what}, the value is {value:g} in {bins.describe(index)}. Give a relative error "
            "that is not negative, such as 0.05 for 5%."
        )
    smallest = np.nanmin(errors)
    if smallest >= LIKELY_PERCENT:
        message = f"In {what}, every value is {smallest:.0%} or more. For 5%, give 0.05."
        warnings.warn(message, FitkitWarning, stacklevel=5)
    return errors


def factor_responses(
    name: str, uses: Sequence[FactorUse], bins: Bins
) -> tuple[Prior, list[Response]]:
    """The prior of the factors of one name, and the response of each sample that uses it."""
    first = uses[0]
    per_bin = _is_per_bin(first)
    in_any = np.any([use.covered for use in uses], axis=0)
    usual_numbers = np.cumsum(in_any) - 1 if per_bin else np.zeros(bins.count, np.int64)
    tables = [
        np.where(use.covered, usual_numbers if use.numbers is None else use.numbers, NO_FACTOR)
        for use in uses
    ]
    members = max(int(np.max(tables)) + 1, 1)
    if first.errors is not None and first.factor.constraint == "lognormal":
        if per_bin:
            raise FitkitError(
                f"The factor {name!r} of the sample {first.sample!r} is log-normal in each bin. "
                "Give it constraint='poisson', which also keeps it positive."
            )
        logs = [np.log1p(np.where(use.covered, use.errors, 0.0)) for use in uses]  # type: ignore[arg-type]
        return unit_gaussian(), [Response(name, "exponential", log[None]) for log in logs]

    responses = [Response(name, "factor", table[None].astype(float)) for table in tables]
    if first.errors is None:
        return free_factors(per_bin, ~np.isin(np.arange(members), tables)), responses
    errors = _member_errors(name, uses, tables, members, bins)
    return constrained_factors(per_bin, errors, first.factor.constraint == "poisson"), responses


def free_factors(per_bin: bool, unused: Bools) -> Prior:
    """The prior of factors that nothing constrains. Those that no bin uses are fixed."""
    ones = np.ones(len(unused))
    return Prior(
        constraint="none",
        per_bin=per_bin,
        values=ones,
        widths=ones,
        measurements=np.zeros_like(ones),
        lows=np.zeros_like(ones),
        highs=np.full_like(ones, np.inf),
        fixed=unused,
    )


def constrained_factors(per_bin: bool, errors: Floats, is_poisson: bool) -> Prior:
    """The prior of factors with these relative errors. Those whose error is 0 are fixed."""
    widths = np.where(errors > 0, errors, 1.0)
    return free_factors(per_bin, errors == 0)._replace(
        constraint="poisson" if is_poisson else "gaussian",
        widths=widths,
        measurements=widths**-2 if is_poisson else np.ones(len(errors)),
    )


def kind_of(use: FactorUse | None) -> str:
    """What messages call a nuisance's kind. Variations of one name must agree in it."""
    if use is None or (use.errors is not None and use.factor.constraint == "lognormal"):
        return "a shift in sigmas, with a unit Gaussian constraint"
    what = "a factor for each bin" if _is_per_bin(use) else "a factor"
    if use.errors is None:
        return f"{what}, with no constraint"
    return f"{what}, with a {use.factor.constraint.capitalize()} constraint"


def with_settings(name: str, prior: Prior, settings: Nuisance) -> Prior:
    """A prior with the limits, value and measurement that the user gave it."""
    if not isinstance(settings, Nuisance):
        raise FitkitError(f"The settings of {name!r} are {settings!r}. Give a fitkit.Nuisance.")

    def each(given: Any, default: np.ndarray, what: str) -> Floats:
        if given is None:
            return default
        try:
            values = np.broadcast_to(np.array(given, dtype=float), default.shape)
        except (TypeError, ValueError):
            values = np.full(default.shape, np.nan)
        if np.isnan(values).any():
            raise FitkitError(
                f"The {what} of {name!r} is {given!r}. Give 1 or {len(default)} numbers."
            )
        return values

    if settings.free:
        if not prior.is_in_sigmas:
            raise FitkitError(f"{name!r} is a Factor. To free it, leave out its error.")
        prior = prior._replace(constraint="none")
    lows = prior.lows
    highs = prior.highs
    if settings.limits is not None:
        if not isinstance(settings.limits, tuple | list | np.ndarray) or len(settings.limits) != 2:
            raise FitkitError(f"The limits of {name!r} are {settings.limits!r}. Give (low, high).")
        lows = each(settings.limits[0], np.full_like(lows, -np.inf), "lower limit")
        highs = each(settings.limits[1], np.full_like(lows, np.inf), "upper limit")
    measurements = each(settings.measurement, prior.measurements, "measurement")
    if settings.measurement is not None and prior.constraint == "none":
        raise FitkitError(
            f"The nuisance {name!r} is free, so it has no measurement. Give it an error."
        )
    if prior.constraint == "poisson":
        lows = np.maximum(lows, 0)
        if (measurements < 0).any():
            raise FitkitError(f"The measurement of {name!r} is a count. It cannot be negative.")
    values = each(settings.value, np.clip(prior.values, lows, highs), "value")
    outside = ~((lows <= values) & (values <= highs) & np.isfinite(values + measurements))
    if outside.any():
        member = int(outside.argmax())
        raise FitkitError(
            f"The nuisance {prior.member_names(name)[member]!r} has the value {values[member]:g} "
            f"and the limits ({lows[member]:g}, {highs[member]:g}). Give a finite value in them."
        )
    if np.asarray(settings.fixed).dtype != bool:
        raise FitkitError(
            f"`fixed` of {name!r} is {settings.fixed!r}. Give True or False, and its `value`."
        )
    fixed = prior.fixed | (each(settings.fixed, prior.fixed, "`fixed`") != 0) | (lows == highs)
    return prior._replace(
        values=values, measurements=measurements, lows=lows, highs=highs, fixed=fixed
    )


def checked_correlations(
    given: Mapping[Any, Any] | None, priors: Mapping[str, Prior]
) -> tuple[Correlation, ...]:
    """The correlations of constraints, from a matrix or one coefficient for some names.

    The `priors` are those from before any settings, when only factors with no error are fixed.
    """
    if given is None:
        return ()
    if not isinstance(given, Mapping):
        raise FitkitError(f"The correlations are {given!r}. Give a dict like {{('a', 'b'): 0.5}}.")
    correlations = []
    for key, coefficients in given.items():
        names = tuple(key) if isinstance(key, tuple) else (key,)
        what = f"The correlation matrix of {list(names)}"
        for name in names:
            if name not in priors:
                raise FitkitError(f"In `correlations`: {unknown_name('nuisance', name, priors)}")
            if priors[name].constraint != "gaussian" or names.count(name) > 1:
                raise FitkitError(f"{what} must list {name!r} once, with a Gaussian constraint.")
        size = sum(len(priors[name].values) for name in names)
        matrix = finite_array(
            read_array(coefficients) if has_axes(coefficients) else coefficients, what
        )
        if not matrix.ndim:
            matrix = np.where(np.eye(size), 1.0, matrix)
        if matrix.shape != (size, size) or not np.allclose(matrix.diagonal(), 1):
            raise FitkitError(
                f"{what} must have the shape {(size, size)}, with 1 on its diagonal, or be one "
                "number. The sizes of the errors belong to the variations."
            )
        (matrix,) = covariance.checked(matrix[None], what, lambda _: "")
        # A factor without an error is no measurement, so it must not narrow the others.
        has_error = ~np.concatenate([priors[name].fixed for name in names])
        matrix = np.where(np.outer(has_error, has_error), matrix, np.eye(size))
        correlations.append(Correlation(names, matrix))
    return tuple(correlations)


def _is_per_bin(use: FactorUse) -> bool:
    return use.numbers is not None or bool(use.factor.per_bin)


def _member_errors(
    name: str, uses: Sequence[FactorUse], tables: Sequence[Ints], members: int, bins: Bins
) -> Floats:
    """The one error of each member, or 0 for one that no bin uses."""
    errors = np.zeros(members)
    for use, table in zip(uses, tables, strict=True):
        assert use.errors is not None
        errors[table[use.covered]] = use.errors[use.covered]
    for use, table in zip(uses, tables, strict=True):
        assert use.errors is not None
        differs = use.covered & ~np.isclose(use.errors, errors[table], rtol=ERROR_TOLERANCE, atol=0)
        if differs.any():
            index = int(differs.argmax())
            raise FitkitError(
                f"The factor {name!r} has the error {use.errors[index]:g} in "
                f"{bins.describe(index)} of the sample {use.sample!r}, and "
                f"{errors[table[index]]:g} elsewhere. One factor has one error: give it "
                "`per_bin` or other names, or use a norm, whose size may differ."
            )
    return errors
