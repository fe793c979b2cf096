"""A joint model as the kernels take it: a row of numbers for each point, and a few fixed arrays.

All that depends on the parameters lies in one flat row, so that the table fitter interpolates a
model by mixing rows. A row holds, with the bins of each vector in the order of `BlockStorage`:

    vectors         μ; the shift of each varying source; if a matrix varies, its standard deviations
    matrix          the sum of the varying matrices, if there are any
    one vector      ln det V in its first lane

Only this package and the table fitter know of rows.
"""

from typing import NamedTuple

import numpy as np

from fitkit.arrays import Floats, batches
from fitkit.kernels.constants import FLOOR, ZERO_COUNT
from fitkit.kernels.simd import LANES
from fitkit.likelihood.profile.covariance import Covariance
from fitkit.likelihood.profile.determinants import log_determinants
from fitkit.likelihood.profile.factors import NO_FACTORS, Factors, find_factors, has_wide_blocks
from fitkit.likelihood.profile.kernels import state
from fitkit.likelihood.profile.kernels.profile import profile_rows
from fitkit.likelihood.profile.normalisations import FREEDOM, FreeNormalisations
from fitkit.likelihood.profile.parts import CovarianceParts, VaryingPart
from fitkit.likelihood.profile.prediction import JointPrediction
from fitkit.likelihood.profile.storage import BlockStorage
from fitkit.model.fields import typical_point
from fitkit.threads import serial_blas


class Profiled(NamedTuple):
    """The profile over the nuisances at each of n points.

    Attributes
    ----------
    values
        −2 ln L, of shape (n,), or NaN where the profile failed.
    duals
        The dual variables u, of shape (n, bins). The fitted nuisances shift the means by −V u.
    bounds
        The dual lower bounds on −2 ln L at other points, if any were asked for.
    """

    values: Floats
    duals: Floats
    bounds: Floats


class Packing:
    """Makes rows, reads them back in the bins' own order, and profiles data on them.

    Attributes
    ----------
    width
        The length of a row.
    vector_count
        How many vectors a row starts with.
    determinant_varies
        Whether V varies in some bin that is no count.
    arrays
        What the kernels need besides rows and data.
    """

    def __init__(
        self,
        prediction: JointPrediction,
        parts: CovarianceParts,
        normalisations: FreeNormalisations | None,
    ) -> None:
        self.prediction = prediction
        self.parts = parts
        self.storage = storage = BlockStorage(parts.independent)
        self._matrices = [
            _VaryingMatrix(part, prediction, storage) for part in parts.varying_matrices
        ]
        self.vector_count = 1 + len(parts.varying_sources) + (1 if self._matrices else 0)
        self._matrix_start = self.vector_count * storage.size
        self.width = self._matrix_start + (storage.entries if self._matrices else 0) + LANES
        self._normalisations = normalisations
        self.arrays = _likelihood_arrays(prediction, parts, normalisations, storage)
        self._constant = parts.constant.matrix
        self._fractional = parts.fractional.matrix

        self.determinant_varies = bool(parts.varying_bins[~prediction.counted].any())
        self._blank = np.zeros(self.width)  # what all rows have in common
        self._blank[prediction.bins : storage.size] = 1  # the means of the padding
        if not prediction.counted.all() and not self.determinant_varies:
            self._set_determinants(self._blank[None], typical_point(prediction.parameters)[None])

        temporaries = [
            prediction.experiments[p.experiment].model.bins ** 2 for p in parts.varying_matrices
        ]
        if self.determinant_varies:
            temporaries.append(storage.entries)
        self._numbers_each = max([self.width, *temporaries])

    def rows(self, points: Floats) -> Floats:
        """The row at each point, of shape (n, width)."""
        return self.completed(self.linear_rows(points), points)

    def linear_rows(self, points: Floats) -> Floats:
        """As `rows`, with only what is linear in the model's values.

        They have variances in place of standard deviations, and no ln det V if that varies.
        """
        rows = np.empty((len(points), self.width))
        rows[:] = self._blank
        if len(points) == 1:  # MINUIT's calls, for which making batches would cost a tenth
            self._fill(rows, points)
            return rows
        for batch in batches(len(points), self._numbers_each):
            self._fill(rows[batch], points[batch])
        return rows

    def completed(self, rows: Floats, points: Floats) -> Floats:
        """Turn the `linear_rows` of some points into their rows, in place."""
        if self._matrices:
            variances = self.varying_deviations(rows)
            np.sqrt(np.maximum(variances, 0), out=variances)
        if self.determinant_varies:
            for batch in batches(len(points), self._numbers_each):
                self._set_determinants(rows[batch], points[batch])
        return rows

    def variances(self, linear_rows: Floats) -> Floats:
        """The diagonal of V at each of some `linear_rows`, of shape (..., bins)."""
        vectors = self.unpacked_vectors(linear_rows)
        variances = (
            self._constant.diagonal() + self._fractional.diagonal() * vectors[..., 0, :] ** 2
        )
        variances += (vectors[..., 1 : 1 + len(self.parts.varying_sources), :] ** 2).sum(axis=-2)
        return variances + vectors[..., -1, :] if self._matrices else variances

    def means(self, rows: Floats) -> Floats:
        """μ in each row, of shape (..., bins). Do not write to it."""
        return rows[..., self.storage.positions]

    def log_determinants(self, rows: Floats) -> Floats:
        """The ln det V term of −2 ln L in each row, or 0."""
        return rows[..., -LANES]

    def covariance(self, rows: Floats, *, free: bool = False) -> Covariance:
        """V at one row or at each of several. With `free` it includes the free normalisations."""
        vectors = self.unpacked_vectors(rows)
        means = vectors[..., 0, :]
        base = self._constant.repeated(rows.shape[:-1])
        if self._matrices:
            base += self.storage.unpack(rows[..., self._matrix_start :])
        if self.parts.has_fractional:
            base += self._fractional.scaled(means)
        shifts = vectors[..., 1 : 1 + len(self.parts.varying_sources), :]
        covariance = Covariance(base, shifts, self.parts.independent)
        if free and self._normalisations is not None:
            return covariance.with_shifts(self._normalisations.shifts(means))
        return covariance

    def unpacked_vectors(self, rows: Floats) -> Floats:
        """The vectors of each row in the bins' own order, of shape (..., vector_count, bins)."""
        shape = *rows.shape[:-1], self.vector_count, self.storage.size
        return self.vectors(rows).reshape(shape)[..., self.storage.positions]

    def vectors(self, rows: Floats) -> Floats:
        """The vectors of each row, end to end, as they are stored."""
        return rows[..., : self._matrix_start]

    def varying_deviations(self, rows: Floats) -> Floats:
        """The standard deviations of the varying matrix, as stored. There must be one."""
        return rows[..., self._matrix_start - self.storage.size : self._matrix_start]

    def varying_matrices(self, rows: Floats) -> Floats:
        """The varying matrix of each row, as stored. It is empty if there is none."""
        return rows[..., self._matrix_start : -LANES]

    def arrays_for(self, rows: Floats) -> state.LikelihoodArrays:
        """`arrays` for a table of these rows, with floors that interpolation cannot undercut."""
        floored = self.prediction.counted & (self.means(rows).min(axis=0) >= FLOOR)
        floors = np.where(self.storage.pack_vectors(floored), FLOOR, self.arrays.floors)
        return self.arrays._replace(floors=floors)

    def floor_means(self, rows: Floats, arrays: state.LikelihoodArrays) -> None:
        """Raise μ in interpolated rows to the floors of `arrays`, in place, as the kernels do."""
        bins = self.prediction.bins
        np.maximum(rows[..., :bins], arrays.floors[:bins], out=rows[..., :bins])

    def profile(
        self,
        counts: Floats,
        rows: Floats,
        *,
        auxiliary: Floats | None = None,
        others: Floats | None = None,
        work: Floats | None = None,
    ) -> Profiled:
        """Profile data over the nuisances at each of n rows.

        Parameters
        ----------
        counts, auxiliary
            One dataset for all the rows, or one for each; see `auxiliary` for the second.
        others
            Rows at which each profile's dual lower bound is wanted, of shape (n, k, width).
        work
            From `state.workspace`. One that has served before may be given no datasets. It then
            goes on with the last, and starts from the last solution.
        """
        counts = np.array(counts, dtype=float, order="C", ndmin=2)
        terms = np.empty((len(counts), 0 if auxiliary is None else auxiliary.shape[-1]))
        if auxiliary is not None:
            terms[:] = auxiliary
        if others is None:
            others = np.empty((len(rows), 0, self.width))
        if work is None:
            work = state.workspace(self.arrays)
        values = np.empty((len(rows), 1 + others.shape[1]))
        duals = np.empty((len(rows), self.prediction.bins))
        profile_rows(self.arrays, work, counts, terms, rows, others, duals, values)
        return Profiled(values[:, 0], duals, values[:, 1:])

    def _fill(self, rows: Floats, points: Floats) -> None:
        positions = self.storage.positions
        means = self.prediction.means(points)
        rows[:, positions] = means
        for k, name in enumerate(self.parts.varying_sources, 1):
            vector = rows[:, k * self.storage.size :]
            vector[:, positions] = self.parts.shifts(name, points, means)
        if self._matrices:
            variances = self.varying_deviations(rows)
            for matrix in self._matrices:
                matrix.add(points, self.varying_matrices(rows), variances)

    def _set_determinants(self, rows: Floats, points: Floats) -> None:
        rows[:, -LANES] = log_determinants(self.prediction, self.covariance(rows), points)


class _VaryingMatrix:
    """Adds one experiment's varying matrix to rows."""

    def __init__(
        self, part: VaryingPart, prediction: JointPrediction, storage: BlockStorage
    ) -> None:
        self._part = part
        self._prediction = prediction
        bins = prediction.slices[part.experiment]
        self._positions = storage.positions_of(bins)
        # Gathering into one stretch of the row is several times as quick as scattering. Places in
        # the stretch that hold nothing of this matrix take its element 0 with a weight of 0.
        places, indices = storage.elements_within(bins)
        start = places.min()
        self._stretch = slice(start, places.max() + 1)
        self._indices = np.zeros(self._stretch.stop - start, np.int64)
        self._indices[places - start] = indices
        self._weights = np.zeros(len(self._indices))
        self._weights[places - start] = 1

    def add(self, points: Floats, packed: Floats, variances: Floats) -> None:
        matrices = self._prediction.field_values(*self._part, points)
        elements = matrices.reshape(len(points), -1).take(self._indices, axis=1)
        packed[:, self._stretch] += self._weights * elements
        variances[:, self._positions] += matrices.diagonal(0, 1, 2)


def _likelihood_arrays(
    prediction: JointPrediction,
    parts: CovarianceParts,
    normalisations: FreeNormalisations | None,
    storage: BlockStorage,
) -> state.LikelihoodArrays:
    kinds = np.where(prediction.counted, state.POISSON, state.GAUSSIAN)
    kinds[prediction.bins_of_form("cnp")] = state.CNP
    fractional = curvature = parts.fractional
    if normalisations is not None:
        fractional = parts.fractional.with_shifts(np.sqrt(FREEDOM) * normalisations.shares)
        # As the prediction is scaled to the data, refitting a free normalisation gains no more
        # than the variance that the data leave it. A bound with all of FREEDOM would be useless.
        curvature = parts.fractional.with_shifts(normalisations.shares)
    has_fractional = curvature.diagonal().any()
    absent = np.zeros(0)
    packed = storage.pack(fractional.matrix) if has_fractional else absent
    factors = _factors(prediction, parts, fractional, storage)
    return state.LikelihoodArrays(
        layout=storage.layout,
        order=storage.blocks.order,
        kinds=storage.pack_vectors(kinds, padding=state.POISSON),
        floors=storage.pack_vectors(np.where(prediction.counted, ZERO_COUNT, -np.inf)),
        constant=storage.pack(parts.constant.matrix),
        fractional=packed,
        # One array where they are equal, which leaves more of the processor's cache.
        curvature=packed if curvature is fractional else storage.pack(curvature.matrix),
        envelope=storage.envelope(curvature.matrix) if has_fractional else absent,
        factors=factors.rows,
        first_fractional=factors.first_fractional,
        core_layout=factors.core_layout,
        sources=len(parts.varying_sources),
        has_varying=bool(parts.varying_matrices),
        has_constant=parts.has_constant,
    )


def _factors(
    prediction: JointPrediction,
    parts: CovarianceParts,
    fractional: Covariance,
    storage: BlockStorage,
) -> Factors:
    """The factors at a typical point. A varying matrix has none, and ln det V needs the whole."""
    has_determinant = prediction.bins_of_form("chi2+logdet").any() and parts.varying_bins.any()
    if parts.varying_matrices or has_determinant or not has_wide_blocks(storage):
        return NO_FACTORS
    (means,) = prediction.means(typical_point(prediction.parameters)[None])
    noise = np.where(prediction.counted | prediction.bins_of_form("cnp"), means, 0)
    sources = len(parts.varying_sources)
    with serial_blas():
        return find_factors(
            storage, parts.constant, fractional, sources=sources, means=means, noise=noise
        )
