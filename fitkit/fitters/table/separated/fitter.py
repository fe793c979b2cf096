"""The `Fitter` of one separated table."""

from collections.abc import Mapping

import numpy as np

from fitkit.arrays import Floats
from fitkit.errors import FitkitError
from fitkit.fitters.protocol import Batch, BatchFits
from fitkit.fitters.storing import stored
from fitkit.fitters.table.fitter import FitterOfTable
from fitkit.fitters.table.probes import PER_SIGMA
from fitkit.fitters.table.separated.kernels.search import fit_on_lines
from fitkit.fitters.table.separated.kernels.state import workspace
from fitkit.fitters.table.separated.lines import Lines
from fitkit.fitters.table.separated.separation import ROUGH_TOLERANCE, Separator, for_toys
from fitkit.fitters.table.separated.table import SeparatedTable
from fitkit.kernels.simd import aligned
from fitkit.likelihood.profile.joint import JointModel
from fitkit.likelihood.profile.kernels import state
from fitkit.model.kernels import interpolation

# The share of the squared distance from a centre that a low estimate counts on.
TRUST = 0.5
TRUST_IF_SEVERAL = 0.35  # amplitudes, which can go far along a valley
TRUST_IF_VARYING = 0.17  # where V has parts of its own that vary, which the distance leaves out
TRUST_IF_FEW = 0.15  # counts, whose −2 ln L flattens as the prediction rises past them
DATA_TRUST_SHARE = 0.4  # of the toys'
STRIDE = 3  # nodes from line to line; a cubic through the lines would err by about 0.1 sigma
# A table for one dataset is accurate up to this far above its minimum, which covers its errors.
ACCURATE_RISE = 1.5
SAFETY = 2.0  # how much larger an error may be than the one that was found


class SeparatedFitter(FitterOfTable[SeparatedTable]):
    """The `Fitter` of a separated table or a slice of one, which is searched on some `lines`."""

    method = "separated"
    tie_tolerance = 2e-3

    def __init__(self, table: SeparatedTable, lines: Lines) -> None:
        super().__init__(table)
        self._lines = lines
        self._arrays = lines.arrays(table)
        self._trust = TRUST if len(table.smooth.axes) == 1 else TRUST_IF_SEVERAL
        if not table.model.covariance_parts.follows_means:
            self._trust = TRUST_IF_VARYING

    def fit_data(self, counts: Floats) -> BatchFits:
        """As `Fitter.fit_data`."""
        return self._finished_data_fit(counts, self.search_data(counts, DATA_TRUST_SHARE)[0])

    def search_data(self, counts: Floats, trust_share: float) -> tuple[BatchFits, Floats]:
        """The fit on the table alone, and a low estimate of −2 ln L about each line."""
        packing = self.table.packing
        means = packing.means(self._lines.rows)
        variances = np.abs(
            packing.variances(self._lines.rows) + self.table.model.counted * (means + 1)
        )
        crude = ((means - counts) ** 2 / variances + np.log(variances)).sum(axis=1)
        start = self._lines.places[[crude.argmin()]][:, self.table.columns]
        # The first search finds the place whose metric suits the data.
        batch = Batch.of(counts)
        first, _ = self._run(batch, start, np.inf, self._trust)
        fits, bounds = self._run(batch, first.best, np.inf, trust_share * self._trust)
        return fits, bounds[:-1]

    def _fit_on_table(self, batch: Batch, points: Floats, incumbents: Floats | float) -> BatchFits:
        return self._run(batch, points, incumbents, self._trust)[0]

    def sliced(self, values: Mapping[str, float]) -> "SeparatedFitter":
        """As `FitterOfTable.sliced`."""
        return SeparatedFitter(self.table.sliced(values), self._lines)

    def _run(
        self, batch: Batch, points: Floats, incumbents: Floats | float, trust: float
    ) -> tuple[BatchFits, Floats]:
        table = self.table
        places = table.places(points)
        values = np.empty((len(points), 2))
        values[:, 1] = incumbents
        bounds = np.empty(len(self._arrays.nodes) + 1)
        storage = table.packing.storage
        work = workspace(self._arrays, storage.size, storage.entries)
        anchors = self._lines.anchors_of(places)
        for anchor in np.unique(anchors).tolist():
            rows = np.flatnonzero(anchors == anchor)
            toys = batch.take(rows)
            found = places[rows]
            at_found = values[rows]
            fit_on_lines(
                table.packing.arrays,
                aligned(state.workspace(table.packing.arrays)),
                table.smooth.arrays,
                interpolation.workspace(table.smooth.arrays),
                table.rough.arrays,
                interpolation.workspace(table.rough.arrays),
                self._arrays,
                self._lines.metric(anchor),
                work,
                min(trust, TRUST_IF_FEW) if self._lines.has_few_counts(anchor) else trust,
                toys.counts,
                toys.auxiliary,
                found,
                at_found,
                bounds,
            )
            places[rows] = found
            values[rows] = at_found
        stopped = np.zeros(len(points), bool)
        return BatchFits(values[:, 0], values[:, 1], places[:, table.columns], stopped), bounds


def is_rough(model: JointModel, fixed: Mapping[str, float]) -> bool:
    """Whether a model may be separable, and turns so often that a grid of it would be large."""
    branch = {p.name: float(p.nodes[0]) for p in model.parameters if p.discrete}
    try:
        return Separator(model, {**branch, **fixed}).is_rough
    except FitkitError:  # the other engines say what is wrong, if anything is
        return False


def separated_fitter(
    model: JointModel,
    fixed: Mapping[str, float],
    counts: Floats | None = None,
    *,
    domain: Floats | None = None,
    max_nodes: float = np.inf,
) -> SeparatedFitter:
    """Separate a model, and return its fitter. The arguments are those of `tabulate`."""
    if counts is None:
        settings = ("separated", fixed, np.asarray(domain).tolist(), max_nodes)
        table = stored(
            model, settings, lambda: Separator(model, fixed, domain).table(for_toys, max_nodes)
        )
        return SeparatedFitter(table, Lines(table, STRIDE))

    latest: list[SeparatedFitter] = []

    def for_data(table: SeparatedTable) -> tuple[Floats, Floats]:
        """A cell may err by as much as would bring it down to the data's minimum."""
        latest[:] = [SeparatedFitter(table, Lines(table, 1))]
        fits, bounds = latest[0].search_data(counts, 1.0)
        excess = np.minimum(bounds[:-1], bounds[1:]) - fits.minimum[0] - ACCURATE_RISE
        (best,) = table.linear_rows(table.places(fits.best))
        return ROUGH_TOLERANCE + np.fmax(excess, 0) / (SAFETY * PER_SIGMA), best

    Separator(model, fixed, domain).table(for_data, max_nodes)
    return latest[0]
