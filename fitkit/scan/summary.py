"""The parts of a scan's printed summary."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from fitkit.arrays import Floats
from fitkit.errors import FitkitError
from fitkit.model.parameter import Parameter
from fitkit.printing import Table, rounded
from fitkit.scan.distribution import Distribution, significance_level
from fitkit.scan.regions.interpolation import CriticalMesh
from fitkit.scan.regions.layout import closes, is_spanned, link_ends
from fitkit.scan.regions.pvalues import PValues


def fitted_toys(points: Sequence[Distribution]) -> int:
    """The number of toys, less those that were only bounded."""
    return sum(len(toys) for toys in points if not toys.is_bound)


def scan_title(at_nodes: Sequence[Distribution], added: Sequence[Distribution]) -> str:
    """The numbers of points, toys and failed fits."""
    all_toys = [*at_nodes, *added]
    failed = sum(np.count_nonzero(toys.failed) for toys in all_toys)
    title = f"Scan of {len(at_nodes):,} nodes"
    if added:
        title += f" and {len(added):,} further points"
    title += f" with {fitted_toys(all_toys):,} toys"
    if failed:
        title += f", of which {failed:,} failed and count as extreme"
    if bounded := sum(toys.is_bound for toys in all_toys):
        title += f"; a bound excluded {bounded:,} points with no fit"
    return title


def parameter_table(
    scanned: Sequence[Parameter],
    held: Mapping[str, float],
    best_fit: Mapping[str, float] | None,
    settings: Mapping[str, Any],
) -> Table:
    """Each parameter's nodes or its role, and its best fit if there is one."""
    roles = {parameter.name: _nodes(parameter) for parameter in scanned}
    for name in settings.get("profiled") or ():
        roles[name] = "profiled"
    for name, value in held.items():
        how = "fixed" if name in (settings.get("fixed") or ()) else "sliced"
        roles[name] = f"{how} at {value:g}"
    if not best_fit:
        return Table(["Parameter", "Nodes"], [[name, role] for name, role in roles.items()])
    rows = [
        [name, role, f"{best_fit[name]:z.5g}" if name in best_fit else ""]
        for name, role in roles.items()
    ]
    return Table(["Parameter", "Nodes", "Best fit"], rows)


def region_table(p_values: PValues, levels: Iterable[float], mesh: CriticalMesh | None) -> Table:
    """The region at each level and for each discrete value, or why there is none.

    With the `mesh` of a smooth scan, a contour comes with the error of its critical values.
    """
    has_ranges = any(map(is_spanned, p_values.parameters))
    sheets = list(p_values.layout.sheets()) if has_ranges else [{}]
    free = [p.name for p in p_values.parameters if p.name not in sheets[0]]
    rows = []
    for cl, at in product(levels, sheets):
        if has_ranges and len(free) == 2:
            text = _plane_text(p_values, at, cl, mesh)
        else:
            text = p_values.sliced(at).text(cl)
        rows.append([f"{100 * cl:.10g}%", *(f"{value:g}" for value in at.values()), text])
    return Table(["CL", *sheets[0], f"Accepted {free[0]}" if len(free) == 1 else "Region"], rows)


def _plane_text(
    p_values: PValues, at: dict[str, float], cl: float, mesh: CriticalMesh | None
) -> str:
    """The box that holds a region in a plane, and how many of the nodes are accepted."""
    plane = p_values.sliced(at)
    nodes = plane.text(cl)
    try:
        paths = plane.contours(cl)
    except FitkitError:  # whoever asks for them is told why
        return nodes
    # Where a region reaches the end of the scan, it has accepted points and no contour.
    accepted = plane.layout.places[plane.readings.values > significance_level(cl)]
    if not len(accepted):
        return nodes
    columns = np.concatenate([accepted, *paths]).T
    box = " and ".join(filter(None, map(_extent, plane.layout.parameters, columns)))
    text = f"within {box}; {nodes}" if box else nodes
    if mesh is not None and paths:
        contour = np.concatenate(paths)
        places = np.tile([at.get(p.name, 0.0) for p in mesh.parameters], (len(contour), 1))
        places[:, [p.name not in at for p in mesh.parameters]] = contour
        errors = mesh.critical(places, cl)[1]
        text += f"; critical values on the contour ± {np.sqrt(np.nanmean(errors**2)):.2g} (RMS)"
    return text


def _extent(parameter: Parameter, values: Floats) -> str | None:
    """The range of a region's points along one axis, unless they cross a periodic seam."""
    low = values.min()
    high = values.max()
    if closes(parameter) and low == parameter.nodes[0]:
        return None
    ends = []
    for end, last_node in zip((low, high), link_ends(parameter)[[0, -1]], strict=True):
        is_open = end == last_node and not parameter.on_limit(end)
        # Three digits of the width, or of an end that is far smaller, as on a logarithmic axis.
        scale = min(high - low, abs(end)) / 10
        ends.append(rounded(end, scale) + (" (open)" if is_open else ""))
    return f"{parameter.name} = {ends[0]} to {ends[1]}"


def settings_table(settings: Mapping[str, Any]) -> Table:
    """The settings that are set, less those that `parameter_table` shows."""
    rows = [
        [name, _setting(value)]
        for name, value in settings.items()
        if name not in ("fixed", "profiled") and _setting(value)
    ]
    return Table(["Setting", "Value"], rows)


def _nodes(parameter: Parameter) -> str:
    nodes = parameter.nodes
    if parameter.discrete or len(nodes) == 1:
        return ", ".join(f"{node:g}" for node in nodes)
    return f"{len(nodes)} from {nodes[0]:g} to {nodes[-1]:g}"


def _setting(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} = {item}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)
