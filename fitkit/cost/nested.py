"""The nested MIGRAD fit of arXiv:1204.3450, as a reference for the compiled fitter."""

from collections.abc import Mapping

import numpy as np
from iminuit import Minuit

from fitkit.arrays import Floats
from fitkit.cost.explicit import NuisanceCost, require_poisson
from fitkit.cost.likelihood import Likelihood
from fitkit.cost.multistart import MultiStartFitter, fit_each
from fitkit.errors import FitkitError
from fitkit.inputs.joint import JointModel
from fitkit.inputs.section import Section
from fitkit.search.fitter import Batch, Fits, Fitter


class NestedFitter:
    """MIGRAD over the parameters, from the toy's own point alone, calls MIGRAD over the nuisances.

    The data, which have no point of their own, are fitted from many starts.
    """

    method = "minuit"

    def __init__(self, model: JointModel, fixed: Mapping[str, float]) -> None:
        self._section = section = Section(model, fixed)
        self.parameters, self.open_ends = section.parameters, section.open_ends
        require_poisson(model, "The nested MINUIT fit")
        for name in (parameter.name for parameter in self.parameters if parameter.discrete):
            raise FitkitError(f"The nested MINUIT fit cannot vary the discrete {name!r}. Fix it.")

    def fit(self, batch: Batch, points: Floats, rivals: Floats | float = np.inf) -> Fits:
        return fit_each(self._fit, batch, points)

    def fit_data(self, counts: Floats) -> Fits:
        return MultiStartFitter(self._section.model, self._section.fixed).fit_data(counts)

    def fixing(self, values: Mapping[str, float]) -> Fitter:
        return NestedFitter(self._section.model, self._section.fixed | dict(values))

    def _fit(self, counts: Floats, centres: Floats, point: Floats) -> tuple[float, float, Floats]:
        if centres.size:
            raise FitkitError("The nested MINUIT fit keeps the centres at 0. Use ensemble='prior'.")
        section, y = self._section, np.zeros(len(counts))

        def profile(values: Floats) -> float:
            if not np.isfinite(values).all():
                return np.nan
            prediction = section.model.mean_and_factor(section.whole(values), free=True)
            inner = Minuit(NuisanceCost(counts, *prediction), y)
            inner.errors, inner.strategy = 1, 0
            y[:] = inner.migrad().values
            return float(inner.fval)

        at_point = profile(point)
        if not self.parameters:
            return at_point, at_point, point
        widths = Likelihood(section.model, counts).cell_widths(section.whole(point))
        outer = Minuit(profile, point)
        outer.limits, outer.errors, outer.strategy = (
            section.domain.tolist(),
            widths[section.free],
            0,
        )
        outer.migrad()
        return at_point, min(at_point, outer.fval), np.array(outer.values)
