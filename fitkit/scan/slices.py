"""Parts of a scan, as scans of their own."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from fitkit.errors import FitkitError
from fitkit.scan.regions import Link, slice_index
from fitkit.scan.result import ScanResult


def sliced(result: ScanResult, at: Mapping[str, float] | None) -> ScanResult:
    """The part of a scan where some parameters are on the nodes `at`.

    The statistic and its toys are still those of the whole scan: a slice is not a profile.
    """
    if not at:
        return result
    free = sum(parameter.name not in at for parameter in result.parameters)
    index, axes = slice_index(result.parameters, at, free=free)
    if not axes:
        raise FitkitError(f"The slice at {dict(at)} is a single node. Leave a parameter out of it.")
    held = [axis for axis in range(len(index)) if axis not in axes]
    added = {
        Link(tuple(link.node[axis] for axis in axes), axes.index(link.axis)): toys
        for link, toys in result.added.items()
        if link.axis in axes and all(link.node[axis] == index[axis] for axis in held)
    }
    parameters = tuple(result.parameters[axis] for axis in axes)
    return replace(
        result, parameters=parameters, distributions=result.distributions[index], added=added
    )


def branches(result: ScanResult) -> list[tuple[dict[str, float], ScanResult]]:
    """A slice for each value of the discrete parameters, if that leaves others, and where it is."""
    choices = {p.name: p.nodes.tolist() for p in result.parameters if p.discrete}
    if len(choices) == len(result.parameters):
        return [({}, result)]
    places = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    return [(at, sliced(result, at)) for at in places]


def held_values(result: ScanResult) -> dict[str, float]:
    """The parameters that keep one value all over a scan: fixed ones, and those sliced through."""
    varying = {p.name for p in result.parameters} | set(result.settings.get("profiled") or ())
    return {k: v for k, v in result.distributions.flat[0].point.items() if k not in varying}


def holds_best_fit(result: ScanResult) -> bool:
    """Whether the best fit lies in a slice: on its values of the parameters that it left out."""
    best, held = result.best_fit, held_values(result)
    return best is not None and all(
        np.isclose(value, best.get(name, value), rtol=1e-6, atol=0) for name, value in held.items()
    )
