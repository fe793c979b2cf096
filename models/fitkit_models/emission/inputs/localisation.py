"""Where a source may be: a probability over the sky, and over distance in each direction."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fitkit.arrays import Bools, Floats, Ints, element, finite_array
from fitkit.errors import FitkitError
from fitkit.model.parameter import scalar
from fitkit_models.emission.inputs import pixels
from fitkit_models.emission.inputs.distances import (
    MAX_REDSHIFT,
    Moments,
    distance_moments,
    distance_nodes,
    luminosity_distance,
)
from fitkit_models.emission.inputs.drawing import choose
from fitkit_models.emission.inputs.horizon import unit_vectors

# Pixels are split until they are finer than any effective area and hold little probability each.
FINE_ORDER = 7
FINEST_ORDER = 11
FAINT = 1e-6
HEAVY = 1e-4

MAX_KERNELS = 5000  # samples that a density is estimated from
MAX_NEIGHBOURS = 50
SQUARE_DEGREES_A_STERADIAN = np.degrees(1) ** 2


class Points(NamedTuple):
    """Directions that stand for a localisation. `entry` is the pixel or sample of each."""

    ra: Floats
    sin_dec: Floats
    probability: Floats
    entry: Ints
    order: Ints | None = None
    pixel: Ints | None = None


class Positions(NamedTuple):
    """Source positions. Angles are in radians."""

    ra: Floats
    sin_dec: Floats
    distance_mpc: Floats | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Localisation:
    """A sky map, a set of posterior samples or a known host.

    `read_localisation`, `from_samples` and `from_host` make one.

    Attributes
    ----------
    probability
        Of each entry, which is a pixel or a sample. It sums to 1.
    pixels, directions
        One of the two: each pixel's NESTED order and index, along the NESTED curve, or each
        sample's right ascension in radians and sine of declination.
    distance_mpc, distance_width
        The peak and the width of each entry's density in ln r. The two fix the r² × Gaussian of a
        sky map. None where there are no distances.
    no_distance
        Which entries had no usable distance, and hold the mean of the others in its place.
    stated_moments
        The mean and standard deviation of the distance, as a map's header gives them.

    Examples
    --------
    >>> Localisation.from_samples(ra_rad=[0.1, 0.2], dec_rad=[-1.2, -1.1], distance_mpc=[400, 450])
    <Localisation: 2 samples from the posterior samples>
    """

    probability: Floats
    pixels: tuple[Ints, Ints] | None = None
    directions: tuple[Floats, Floats] | None = None
    distance_mpc: Floats | None = None
    distance_width: Floats | None = None
    no_distance: Bools | None = None
    stated_moments: Moments | None = None
    name: str | None = None
    mjd: float | None = None
    source: str = "the localisation"
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        kind = "samples" if self.pixels is None else "pixels"
        return f"<Localisation: {len(self.probability)} {kind} from {self.source}>"

    @classmethod
    def from_samples(
        cls,
        *,
        ra_rad: ArrayLike,
        dec_rad: ArrayLike,
        distance_mpc: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        source: str = "the posterior samples",
    ) -> "Localisation":
        """Posterior samples of the position.

        Parameters
        ----------
        ra_rad, dec_rad
            The direction of each sample.
        distance_mpc
            Its luminosity distance, which a limit on E_iso needs.
        weights
            By default, the samples count equally.
        source
            What messages and results call them.

        Returns
        -------
        Localisation
            With one entry a sample.

        Examples
        --------
        >>> sky = Localisation.from_samples(ra_rad=[1, 2], dec_rad=[0, 0], weights=[3, 1])
        >>> sky.probability.tolist()
        [0.75, 0.25]
        """
        given = {"ra": ra_rad, "dec": dec_rad, "distance": distance_mpc, "weight": weights}
        columns = {
            name: finite_array(values, f"The {name} of {source}").ravel()
            for name, values in given.items()
            if values is not None
        }
        lengths = {name: len(values) for name, values in columns.items()}
        if len(set(lengths.values())) > 1 or not lengths["ra"]:
            raise FitkitError(f"The columns of {source} have lengths {lengths}. Give one length.")
        rules = {
            "ra": (lambda x: np.abs(x) > 2 * np.pi + 1e-3, "Give radians, or label it [deg]"),
            "dec": (lambda x: np.abs(x) > np.pi / 2 + 1e-3, "Give radians, or label it [deg]"),
            "distance": (lambda x: x <= 0, "Give positive distances in Mpc"),
            "weight": (lambda x: (x < 0) | (not x.any()), "Give positive weights"),
        }
        for name, values in columns.items():
            is_wrong, fix = rules[name]
            if (wrong := is_wrong(values)).any():
                raise FitkitError(f"The {name} of {source} has {element(values, wrong)}. {fix}.")
        weight = columns.get("weight", np.ones(lengths["ra"]))
        return cls(
            probability=weight / weight.sum(),
            directions=(columns["ra"] % (2 * np.pi), np.sin(columns["dec"])),
            distance_mpc=columns.get("distance"),
            distance_width=None if distance_mpc is None else np.zeros(len(weight)),
            source=source,
        )

    @classmethod
    def from_host(
        cls,
        *,
        ra_deg: float,
        dec_deg: float,
        distance_mpc: float | None = None,
        redshift: float | None = None,
    ) -> "Localisation":
        """A known position.

        Parameters
        ----------
        ra_deg, dec_deg
            The direction.
        distance_mpc, redshift
            One of the two, for a limit on E_iso: the luminosity distance, or the cosmological
            redshift, from which Planck 2015 gives the distance. Either is taken as exact.

        Examples
        --------
        >>> host = Localisation.from_host(ra_deg=77.36, dec_deg=5.69, redshift=0.3365)
        >>> print(f"{host.moments.mean_mpc:.0f} Mpc")
        1829 Mpc
        """
        ra = scalar(ra_deg, "The host's right ascension")
        dec = scalar(dec_deg, "The host's declination")
        if abs(ra) > 360 or abs(dec) > 90:
            raise FitkitError(
                f"The host is at ({ra:g}, {dec:g}). Give its right ascension and then its "
                "declination, in degrees."
            )
        if redshift is not None:
            if distance_mpc is not None:
                raise FitkitError("The host has both a distance and a redshift. Give one.")
            if not 0 < scalar(redshift, "The host's redshift") < MAX_REDSHIFT:
                raise FitkitError(
                    f"The host's redshift is {redshift:g}. Give one above 0 and below "
                    f"{MAX_REDSHIFT:g}, or its distance."
                )
            distance_mpc = luminosity_distance(float(redshift))
        return cls.from_samples(
            ra_rad=np.radians(ra),
            dec_rad=np.radians(dec),
            distance_mpc=distance_mpc,
            source=f"host at {ra:.7g}°, {dec:+.7g}°",
        )

    @property
    def is_point(self) -> bool:
        """Whether it is one known direction.

        :meta private:
        """
        return self.directions is not None and not np.ptp(self.directions, axis=1).any()

    @property
    def why_no_distance(self) -> str | None:
        """Why this localisation gives no emitted energy; None if it gives one.

        :meta private:
        """
        if self.distance_mpc is None:
            return f"{self.source} has no distances, which E_iso needs"
        return None

    @cached_property
    def without_distance(self) -> float:
        """The probability in entries that had no usable distance.

        :meta private:
        """
        return 0.0 if self.no_distance is None else float(self.probability[self.no_distance].sum())

    @cached_property
    def moments(self) -> Moments | None:
        """The distance's mean and standard deviation: those of the header, or else the entries'."""
        if self.distance_mpc is None or self.distance_width is None:
            return None
        if self.stated_moments is not None:
            return self.stated_moments
        return distance_moments(self.probability, self.distance_mpc, self.distance_width)

    @cached_property
    def fingerprint(self) -> bytes:
        """Equal for two copies of one localisation.

        :meta private:
        """
        digest = hashlib.blake2b(self.probability.astype(np.float32).tobytes())
        for part in (*(self.pixels or self.directions or ()), self.distance_mpc):
            digest.update(b"" if part is None else part.tobytes())
        return digest.digest()

    @property
    def densities(self) -> Floats:
        """The probability a steradian at each entry.

        :meta private:
        """
        if self.pixels is not None:
            return self.probability / pixels.areas(self.pixels[0])
        return self._sample_densities

    def density_at(self, ra: Floats, sin_dec: Floats) -> Floats:
        """The probability a steradian in any directions. For samples, it is an estimate.

        Parameters
        ----------
        ra, sin_dec
            Right ascensions in radians and sines of declinations, each of shape (directions,).

        Returns
        -------
        array of shape (directions,)
            Zero where a partial map has no pixel.

        Examples
        --------
        A map of HEALPix's twelve base pixels, with its probability in the first two:

        >>> sky = Localisation(
        ...     probability=np.array([0.8, 0.2, *np.zeros(10)]),
        ...     pixels=(np.zeros(12, int), np.arange(12)),
        ... )
        >>> density = sky.density_at(np.radians([45.0]), np.array([0.7]))
        >>> (density * 4 * np.pi / 12).round(3).tolist()
        [0.8]
        """
        if self.pixels is None:
            return self._estimated_density(ra, sin_dec)
        entry, inside = pixels.find(*self.pixels, ra, sin_dec)
        return np.where(inside, self.densities[entry], 0.0)

    def region(self, level: float) -> Bools:
        """The entries of the smallest region that holds a probability `level`.

        Parameters
        ----------
        level
            The probability, such as 0.9.

        Returns
        -------
        boolean array of shape (entries,)
            Whether each pixel or sample is in the region.

        Examples
        --------
        A map of HEALPix's twelve base pixels, with its probability in the first two:

        >>> sky = Localisation(
        ...     probability=np.array([0.8, 0.2, *np.zeros(10)]),
        ...     pixels=(np.zeros(12, int), np.arange(12)),
        ... )
        >>> np.flatnonzero(sky.region(0.9)).tolist()
        [0, 1]
        """
        densities = self.densities
        order = np.argsort(-densities)
        last = np.searchsorted(np.cumsum(self.probability[order]), level)
        # Equal densities, as of a uniform map, are all in or all out.
        return densities >= densities[order[min(int(last), len(order) - 1)]] * (1 - 1e-9)

    def area_deg2(self, region: Bools) -> float | None:
        """The area of a region of a sky map. Samples have none.

        Parameters
        ----------
        region
            Whether each pixel is in it, as `region` gives that.

        Returns
        -------
        float or None
            In square degrees.

        Examples
        --------
        A map of HEALPix's twelve base pixels, with its probability in the first two:

        >>> sky = Localisation(
        ...     probability=np.array([0.8, 0.2, *np.zeros(10)]),
        ...     pixels=(np.zeros(12, int), np.arange(12)),
        ... )
        >>> round(sky.area_deg2(sky.region(0.5)))
        3438
        """
        if self.pixels is None:
            return None
        return float(pixels.areas(self.pixels[0][region]).sum() * SQUARE_DEGREES_A_STERADIAN)

    def points(self) -> Points:
        """The samples, or the centres of pixels that are small enough to integrate with.

        :meta private:
        """
        if self.pixels is None:
            assert self.directions is not None
            return Points(*self.directions, self.probability, np.arange(len(self.probability)))
        order, index = self.pixels
        for_size = np.where(self.probability > FAINT, FINE_ORDER - order, 0)
        for_weight = np.ceil(np.log2(np.maximum(self.probability / HEAVY, 1)) / 2).astype(np.int64)
        levels = np.maximum(np.minimum(np.maximum(for_size, for_weight), FINEST_ORDER - order), 0)
        entry, order, index = pixels.split(order, index, levels)
        share = (self.probability / 4.0**levels)[entry]
        return Points(*pixels.centres(order, index), share, entry, order, index)

    def draw(self, rng: np.random.Generator, n: int) -> Positions:
        """`n` random positions, with distances where there are any.

        :meta private:
        """
        entry = np.searchsorted(self._cumulative, rng.random(n) * self._cumulative[-1], "right")
        if self.pixels is None:
            assert self.directions is not None
            ra, sin_dec = (part[entry] for part in self.directions)
        else:
            order, index = (part[entry] for part in self.pixels)
            within = rng.integers(1 << 2 * (pixels.DEEPEST - order))
            deepest = np.full(n, pixels.DEEPEST)
            ra, sin_dec = pixels.centres(deepest, pixels.starts(order, index) + within)
        if self.distance_mpc is None or self.distance_width is None:
            return Positions(ra, sin_dec, None)
        nodes, weights = distance_nodes(self.distance_mpc[entry], self.distance_width[entry], 64)
        chosen = nodes[np.arange(n), choose(rng, weights)]
        return Positions(ra, sin_dec, chosen * (nodes[:, 1] / nodes[:, 0]) ** (rng.random(n) - 0.5))

    @cached_property
    def _cumulative(self) -> Floats:
        return np.cumsum(self.probability)

    @cached_property
    def _sample_densities(self) -> Floats:
        assert self.directions is not None
        if self.is_point:
            return np.ones(len(self.probability))
        return self._estimated_density(*self.directions)

    def _estimated_density(self, ra: Floats, sin_dec: Floats) -> Floats:
        """The probability of the nearest samples, over the area of the circle that holds them."""
        from scipy.spatial import KDTree

        assert self.directions is not None
        # An even draw by weight, so that samples of no weight are not the neighbours.
        quantiles = (np.arange(MAX_KERNELS) + 0.5) / MAX_KERNELS * self._cumulative[-1]
        kept, repeats = np.unique(np.searchsorted(self._cumulative, quantiles), return_counts=True)
        tree = KDTree(unit_vectors(self.directions[0][kept], self.directions[1][kept]).T)
        neighbours = min(int(np.sqrt(len(kept))), MAX_NEIGHBOURS)
        chords, nearest = tree.query(unit_vectors(ra, sin_dec).T, np.arange(neighbours) + 1)
        areas = np.pi * np.maximum(chords[:, -1], 1e-6) ** 2
        return repeats[nearest].sum(axis=1) / MAX_KERNELS / areas
