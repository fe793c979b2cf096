"""Global fits for models too large to tabulate: MIGRAD from several well-spread good starts."""

from collections.abc import Callable, Mapping

import numpy as np
from iminuit import Minuit

from fitkit.arrays import Floats
from fitkit.cost.likelihood import RunningLikelihood
from fitkit.inputs.joint import JointModel
from fitkit.inputs.section import Section
from fitkit.search.fitter import Batch, Fits, Fitter
from fitkit.threads import Memo

CLOUD = 512  # points among which the starts are chosen
STARTS = 4  # for a toy, besides its own point
DATA_STARTS = 24


class MultiStartFitter:
    """The `Fitter` of the parameters that are not fixed, which must be continuous."""

    method = "multistart"

    def __init__(self, model: JointModel, fixed: Mapping[str, float]) -> None:
        self._section = section = Section(model, fixed)
        self.parameters, self.open_ends = section.parameters, section.open_ends
        self._cloud: Memo[None, tuple[Floats, Floats, Floats]] = Memo(1)

    def fit(self, batch: Batch, points: Floats, rivals: Floats | float = np.inf) -> Fits:
        return fit_each(self._fit, batch, points)

    def fit_data(self, counts: Floats) -> Fits:
        middle = np.array([np.median(parameter.nodes) for parameter in self.parameters])
        return Fits(*(np.array([x]) for x in self._fit(counts, np.zeros(0), middle, DATA_STARTS)))

    def fixing(self, values: Mapping[str, float]) -> Fitter:
        return MultiStartFitter(self._section.model, self._section.fixed | dict(values))

    def _make_cloud(self) -> tuple[Floats, Floats, Floats]:
        """Quasi-random points, dense where the nodes are: in a unit box, as they are, as rows."""
        from scipy.stats.qmc import Sobol

        unit = Sobol(len(self.parameters), seed=0).random(CLOUD)
        pairs = zip(unit.T, (axis.edges for axis in self._section.axes), strict=True)
        points = np.column_stack([np.interp(x, np.linspace(0, 1, len(e)), e) for x, e in pairs])
        return unit, points, self._section.rows(points)

    def _fit(
        self, counts: Floats, centres: Floats, point: Floats, starts: int = STARTS
    ) -> tuple[float, float, Floats]:
        section, model, free = self._section, self._section.model, self._section.free
        cost = RunningLikelihood(model, counts, centres=centres, fixed=~free)
        at_point = lowest = cost.profile(section.whole(point))[0].item()
        if not self.parameters:
            return at_point, lowest, point
        unit, cloud, rows = self._cloud.get(None, self._make_cloud)
        merit = np.nan_to_num(model.profile(counts, rows, centres=centres)[0][:, 0], nan=np.inf)
        chosen, best = [point], point
        for _ in range(starts):
            first = merit.argmin()
            chosen.append(cloud[first])
            distances = np.linalg.norm(unit - unit[first], axis=1)
            merit[np.argsort(distances)[: CLOUD // (4 * starts)]] = np.inf
        for start in section.whole(np.array(chosen)):
            minuit = Minuit(cost, *start)
            minuit.errors, minuit.fixed = cost.cell_widths(start), (~free).tolist()
            minuit.strategy, minuit.tol = 0, 0.02
            if minuit.migrad(iterate=2).fval < lowest:
                lowest, best = minuit.fval, np.array(minuit.values)[free]
        # MIGRAD comes close to a bound but never lands on it.
        slack = 1e-4 * cost.cell_widths(section.whole(best))[free]
        for ends in section.domain.T:
            best = np.where(np.abs(best - ends) < slack, ends, best)
        return at_point, lowest, best


def fit_each(
    fit: Callable[[Floats, Floats, Floats], tuple[float, float, Floats]],
    batch: Batch,
    points: Floats,
) -> Fits:
    """`Fitter.fit`, from a function of one toy's counts, centres and point."""
    fits = map(fit, batch.counts, batch.centres, points)
    return Fits(*map(np.array, zip(*fits, strict=True)))
