"""How a nuisance parameter changes a sample, as users declare it. The model checks and reads it."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False, kw_only=True)
class Norm:
    """An error on a sample's normalisation, as HistFactory's `normsys`.

    Its nuisance α has a unit Gaussian constraint. The sample is multiplied by up^α above α = 1 and
    by down^(−α) below −1. Between them it is multiplied by the polynomial of degree six that is 1
    at α = 0 and meets both curves with their slope and curvature.

    Parameters
    ----------
    down, up : float, array_like of shape (bins,) or dict
        The positive factors at α = −1 and +1: one number, one for each bin, or a dict with either
        for some of the sample's channels.

    Examples
    --------
    >>> from fitkit import Norm, Sample
    >>> background = Sample("background", [20, 15], variations={"flux": Norm(down=0.92, up=1.1)})
    """

    down: Any
    up: Any


@dataclass(frozen=True, eq=False, kw_only=True)
class Shape:
    """An error on a sample's shape, from two shifted histograms, as HistFactory's `histosys`.

    Its nuisance α has a unit Gaussian constraint. With u = up − nominal and l = nominal − down, it
    adds αu above α = 1, αl below −1, and α(u + l)/2 + (u − l) α² (15 − 10α² + 3α⁴)/16 between them.

    Parameters
    ----------
    down, up : array_like of shape (bins,), source or dict
        The sample's counts at α = −1 and +1, or a dict with those of some of its channels.
    nominal : array_like of shape (bins,), source or dict, optional
        The counts that `down` and `up` were shifted from; by default the sample's own. A sample
        that depends on the parameters has no single histogram, so its default is the mean of
        `down` and `up`. The shifts are taken as shares of `nominal`, and the sample changes by
        those shares.

    Examples
    --------
    >>> from fitkit import Sample, Shape
    >>> tilt = Shape(down=[22, 13], up=[18, 17])
    >>> background = Sample("background", [20, 15], variations={"selection": tilt})
    """

    down: Any
    up: Any
    nominal: Any = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Spline:
    """A response curve for each bin, which multiplies a sample.

    Its nuisance α has a unit Gaussian constraint. The curve is the natural cubic spline through
    the ratios, and a straight line beyond its first and last knots.

    Parameters
    ----------
    sigmas : array_like of shape (knots,)
        The values of α at which the curve is given, in any order. If 0 is not among them, it is
        added, with a ratio of 1.
    ratios : array_like of shape (knots, bins), or dict
        The sample at each knot over the nominal one, or a dict with those of some of its channels.
        Each knot may also have a source or a dict of its own, in a list. The ratios at α = 0 must
        be 1. In a bin where the sample is empty they may be 0 or NaN.
    counts : array_like of shape (knots, bins), or dict
        In place of `ratios`, the shifted histogram at each knot. They are divided by the one at
        α = 0, or by the sample's own counts if 0 is not among the knots.

    Examples
    --------
    >>> from fitkit import Sample, Spline
    >>> scale = Spline(sigmas=[-1, 0, 1], ratios=[[1.1, 0.9], [1, 1], [0.95, 1.2]])
    >>> same = Spline(sigmas=[-1, 1], counts=[[22, 13.5], [19, 18]])
    >>> background = Sample("background", [20, 15], variations={"energy_scale": scale})
    """

    sigmas: ArrayLike
    ratios: Any = None
    counts: Any = None


@dataclass(frozen=True, eq=False)
class Factor:
    """A factor on a sample or on each of its bins, which is 1 before the fit and never negative.

    It stands for HistFactory's `normfactor`, `lumi`, `shapefactor`, `staterror` and `shapesys`.

    Parameters
    ----------
    error : float, array_like of shape (bins,) or dict, optional
        Its relative error, with 0.05 for 5%. Without one the factor is free. A factor for each bin
        may have an error for each bin, and stays at 1 where that is 0.
    constraint : {"gaussian", "lognormal", "poisson"}
        "gaussian" adds ((γ − 1) / error)² to −2 ln L. "poisson" adds the deviance of k = 1 / error²
        counts whose mean is kγ. With "lognormal" the factor is (1 + error)^α, and the nuisance is
        α, with a unit Gaussian constraint.
    per_bin : bool, array_like of int of shape (bins,), or dict
        True gives each bin a factor of its own, called "name[0]", "name[1]" and so on, over the
        channels in which any sample has it, with a histogram's last axis fastest. Integers give the
        number of each bin's factor, or −1 for none, so that bins can share one. A dict holds those
        of some of the channels.
    channels : sequence of str, optional
        The channels that it acts on; by default all those of the sample.

    Examples
    --------
    >>> from fitkit import Factor, Sample
    >>> variations = {"rate": Factor(), "shape": Factor([0.1, 0.3], per_bin=True)}
    >>> background = Sample("background", [20, 15], variations=variations)
    """

    error: Any = None
    _: KW_ONLY
    constraint: Literal["gaussian", "lognormal", "poisson"] = "gaussian"
    per_bin: Any = False
    channels: Any = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Nuisance:
    """Settings of a nuisance parameter, for the `nuisances` of `Model.from_samples`.

    Where each bin has a factor, every setting may also hold one value for each factor.

    Parameters
    ----------
    limits : (float or None, float or None), optional
        Its bounds in every fit. By default a `Factor` is not negative, and the others have none.
    value : float, optional
        Where its fits start, and where it stays if it is `fixed`.
    fixed : bool
        Whether it keeps that value, in fits and in toys.
    measurement : float, optional
        The centre of its constraint in the data, or the count of a Poisson constraint.
    free : bool
        Whether a `Norm`, a `Shape` or a `Spline` goes without its constraint.

    Examples
    --------
    >>> from fitkit import Nuisance
    >>> nuisances = {"flux": Nuisance(limits=(-5, 5)), "rate": Nuisance(value=1.2, fixed=True)}
    """

    limits: Any = None
    value: Any = None
    fixed: Any = False
    measurement: Any = None
    free: bool = False


Variation = Norm | Shape | Spline | Factor
Variations = Mapping[str, Variation | list[Variation] | tuple[Variation, ...]]
