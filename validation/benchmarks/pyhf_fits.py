"""A workload's likelihood in pyhf, with its default back end and optimiser.

HistFactory has no tables, so a custom modifier adds μ(θ) + L(θ) y to an empty sample. Both are
interpolated bilinearly, as in the C++ baseline.
"""

import logging
from types import SimpleNamespace

import numpy as np
import pyhf

logging.getLogger("pyhf").setLevel(logging.ERROR)  # it warns that the floor is a floor


def parameter_sets(workload):
    bins, period = workload["expected"].shape[-1], workload["period1"]
    first, second = (workload[axis][[0, -1]] for axis in ("axis0", "axis1"))
    ends = {"first": first, "second": np.add(second, [-period, period])}
    sets = {name: ("unconstrained", 1, tuple(own), None) for name, own in ends.items()}
    sets["y"] = "constrained_by_normal", bins, (-10.0, 10.0), (0.0,) * bins
    return {
        name: [
            {
                "paramset_type": kind,
                "n_parameters": count,
                "is_scalar": count == 1,
                "inits": (0.0,) * count,
                "bounds": (bounds,) * count,
                "fixed": False,
            }
            | ({"auxdata": centres} if centres else {})
        ]
        for name, (kind, count, bounds, centres) in sets.items()
    }


def model_of(workload):
    expected, factors = workload["expected"], np.linalg.cholesky(workload["covariance"])
    first, second, period = workload["axis0"], workload["axis1"], workload["period1"]
    edges = np.append(second, second[0] + period) if period else second

    def neighbours(nodes, x):
        cell = min(max(np.searchsorted(nodes, x) - 1, 0), len(nodes) - 2)
        share = (x - nodes[cell]) / (nodes[cell + 1] - nodes[cell])
        return (cell, 1 - share), (cell + 1, share)

    def apply(values):
        turned = second[0] + (values[1] - second[0]) % period if period else values[1]
        mean = sum(
            a * b * (expected[i, j % len(second)] + factors[i, j % len(second)] @ values[2:])
            for i, a in neighbours(first, values[0])
            for j, b in neighbours(edges, turned)
        )
        return mean[None, None, None]

    builder = SimpleNamespace(
        is_shared=True,
        required_parsets=parameter_sets(workload),
        append=lambda *_: None,
        finalize=dict,
    )
    applier = SimpleNamespace(name="table", op_code="addition", apply=apply)
    modifier = {"name": "table", "type": "table", "data": None}
    sample = {"name": "all", "data": [0.0] * expected.shape[-1], "modifiers": [modifier]}
    return pyhf.Model(
        {"channels": [{"name": "all", "samples": [sample]}]},
        modifier_set={"table": (lambda _: builder, lambda **_: applier)},
        poi_name="first",
        validate=False,
        clip_bin_data=1e-5,
    )


def fit_toys(model, toys):
    """Each toy's q, from one fit at its true point and one that starts from there."""
    answers, bins = [], toys.counts.shape[1]
    for counts, *point in zip(toys.counts, *toys.points.values(), strict=True):
        data, start = [*counts, *model.config.auxdata], [*point, *np.zeros(bins)]
        held = [True, True] + [False] * bins
        start, at_point = pyhf.infer.mle.fit(
            data, model, start, fixed_params=held, return_fitted_val=True
        )
        try:
            lowest = pyhf.infer.mle.fit(data, model, start.tolist(), return_fitted_val=True)[1]
        except pyhf.exceptions.FailedMinimization as error:
            lowest = error.result.fun
        answers.append(at_point - min(at_point, lowest))
    return np.array(answers)
