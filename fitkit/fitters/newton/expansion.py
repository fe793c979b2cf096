"""A sparse polynomial that stands in for the templates, so that a fit never calls Python."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fitkit.arrays import Bools, Floats, Ints
from fitkit.errors import FitkitError
from fitkit.fitters.newton.sampling import TemplateSampler
from fitkit.fitters.newton.sparse import BoxAxis, Interpolant, Probes, interpolate, kernel_functions
from fitkit.kernels.simd import LANES, aligned
from fitkit.likelihood.nuisances.kernels.arrays import (
    LOGARITHMIC,
    PERIODIC,
    STRAIGHT,
    Expansion,
    no_expansion,
)
from fitkit.model.parameter import Parameter

TOLERANCE = 1.5e-3  # in statistical errors, over all the bins; −2 ln L errs by about twice that
ROUGH_TOLERANCE = 0.04
MAX_TERMS = 6000
MAX_NUMBERS = 4e7  # in the values of all the terms that are tried
# How far the box may reach past the nodes, in their spans. Each axis takes the widest of a set that
# suits it, and the next set is tried if the axes together need too many terms.
REACHES = ((30.0, 2.0, 0.0), (0.5, 0.0), (0.1, 0.0))
VISIBLE_CHANGE = 0.2  # in statistical errors
WIDENING = 8.0
MAX_WIDENINGS = 16
MIN_LOG_RANGE = 20  # of the nodes, for an axis to be taken as logarithmic
ANCHOR = 0.618  # of the way through the nodes
SCATTERED_PROBES = 192  # over the box, and as many again where the nodes are
LINE_PROBES = 48
MAX_NODE_PROBES = 256  # on each axis
NO_DEGREE = -1  # of an axis that no polynomial suits


class Expanded(NamedTuple):
    """The expansions of the templates, which have no terms if none was accurate.

    Attributes
    ----------
    fine, rough
        For fits, and for the surrogate. They have the same coordinates.
    degrees
        Those that the surrogate needs along each axis, or `NO_DEGREE`.
    """

    fine: Expansion
    rough: Expansion
    degrees: Ints


def expand(sampler: TemplateSampler) -> Expanded:
    """Expand the templates over as wide a box as they allow."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        widest = _expanded_within(sampler, REACHES[0])
        if (widest.degrees < 0).any() or not sampler.width or len(widest.fine.terms):
            return widest
        for reaches in REACHES[1:]:
            narrower = _expanded_within(sampler, reaches)
            if len(narrower.fine.terms):
                return narrower
        return widest


def _expanded_within(sampler: TemplateSampler, reaches: Sequence[float]) -> Expanded:
    axes, degrees = _axes(sampler, reaches)
    plain = no_expansion(sampler.columns, sampler.width)._replace(
        maps=np.array([axis.mapping for axis in axes], np.int64),
        lows=np.array([axis.low for axis in axes], float),
        highs=np.array([axis.high for axis in axes], float),
    )
    if (degrees < 0).any() or not sampler.width:
        return Expanded(plain, plain, degrees)
    try:
        probes = _probes(sampler, axes)
        max_terms = min(MAX_TERMS, int(MAX_NUMBERS / probes.values.shape[1]))
        interpolant = interpolate(axes, sampler.weighted, probes, TOLERANCE, max_terms)
    except FitkitError:  # the model need not work in every corner of the box
        interpolant = None
    if interpolant is None:
        return Expanded(plain, plain, degrees)
    coordinates = _with_coordinates(plain, interpolant, probes)
    fine = _with_terms(coordinates, interpolant)
    rough = _with_terms(coordinates, interpolant.pruned(probes, ROUGH_TOLERANCE))
    # An axis on which the rough one is straight may yet bend in the fine one, but has no turn.
    return Expanded(fine, rough, rough.max_degrees)


def _axes(sampler: TemplateSampler, reaches: Sequence[float]) -> tuple[list[BoxAxis], Ints]:
    """For each axis, the widest range on which a line through the anchor has a low degree."""
    anchor = np.array([_anchor(parameter) for parameter in sampler.parameters])
    axes = []
    degrees = []
    for index, parameter in enumerate(sampler.parameters):
        low, high = sampler.domain[index]
        span = _visible_span(sampler, anchor, index)
        options = list(_ranges(parameter, low, high, span, reaches))
        chosen = options[-1]
        degree = NO_DEGREE if sampler.has_kinks[index] else _degree(sampler, anchor, index, chosen)
        wider_options = [] if degree == NO_DEGREE else options[:-1]
        for axis in wider_options:
            wider_degree = _degree(sampler, anchor, index, axis)
            # Toys seldom go far past the nodes, so that is worth only a few more terms. Those
            # of several axes multiply.
            if 0 <= wider_degree <= (2 * degree + 4 if len(anchor) <= 2 else degree + 2):
                chosen = axis
                degree = wider_degree
                break
        if degree == 0 and span > _node_span(parameter):
            degree = NO_DEGREE  # a constant would hide the slope that leads to where it matters
        axes.append(chosen)
        degrees.append(degree)
    return axes, np.array(degrees, np.int64)


def _anchor(parameter: Parameter) -> float:
    nodes = parameter.nodes
    return float(np.interp(ANCHOR * (len(nodes) - 1), range(len(nodes)), nodes))


def _node_span(parameter: Parameter) -> float:
    return float(np.ptp(parameter.nodes)) or abs(parameter.nodes[0]) or 1.0


def _visible_span(sampler: TemplateSampler, anchor: Floats, index: int) -> float:
    """The span of an axis's nodes, or more if the templates hardly change over that."""
    parameter = sampler.parameters[index]
    span = _node_span(parameter)
    if parameter.period is not None:
        return span
    points = np.tile(anchor, (3, 1))
    for wider in span * WIDENING ** np.arange(MAX_WIDENINGS):
        ends = np.clip(anchor[index] + np.array([-wider, wider]), *sampler.domain[index])
        if (ends == points[1:, index]).all():
            break  # at both limits
        points[1:, index] = ends
        try:
            values, weights = sampler.weighted(points)
        except FitkitError:
            break
        if np.linalg.norm((values - values[0]) * weights[0], axis=1).max() > VISIBLE_CHANGE:
            return float(wider)
    return span


def _ranges(
    parameter: Parameter, low: float, high: float, span: float, reaches: Sequence[float]
) -> Iterator[BoxAxis]:
    """The ranges to try, the widest first."""
    nodes = parameter.nodes
    anchor = _anchor(parameter)
    if parameter.period is not None:
        yield BoxAxis(PERIODIC, nodes[0], nodes[0] + parameter.period, anchor)
        return
    is_geometric = np.median(nodes) < (nodes[0] + nodes[-1]) / 4
    is_log = nodes[0] > 0 and nodes[-1] > MIN_LOG_RANGE * nodes[0] and is_geometric
    seen = set()
    for reach in reaches if len(nodes) > 1 else reaches[:-1]:
        if is_log:
            ends = (nodes[0] / (1 + reach), nodes[-1] * (1 + reach))
        else:
            ends = (nodes[0] - reach * span, nodes[-1] + reach * span)
        ends = (max(ends[0], low), min(ends[1], high))
        if ends not in seen:
            seen.add(ends)
            yield BoxAxis(LOGARITHMIC if is_log else STRAIGHT, *ends, anchor)


def _degree(sampler: TemplateSampler, anchor: Floats, index: int, axis: BoxAxis) -> int:
    """The degree that the templates need on one axis through the anchor, or `NO_DEGREE`."""

    def on_line(places: Floats) -> tuple[Floats, Floats]:
        points = np.tile(anchor, (len(places), 1))
        points[:, index] = places[:, 0]
        return sampler.weighted(points)

    shares = (np.arange(LINE_PROBES) + ANCHOR) / LINE_PROBES
    places = np.append(axis.at(shares), _some_nodes(sampler.parameters[index]))[:, None]
    try:
        line = interpolate([axis], on_line, Probes(places, *on_line(places)), TOLERANCE, MAX_TERMS)
    except FitkitError:
        return NO_DEGREE
    return NO_DEGREE if line is None else int(line.indices.max())


def _some_nodes(parameter: Parameter) -> Floats:
    return parameter.nodes[:: 1 + len(parameter.nodes) // MAX_NODE_PROBES]


def _probes(sampler: TemplateSampler, axes: Sequence[BoxAxis]) -> Probes:
    """Points all over the box, among the nodes, and on each node, where a narrow peak would be."""
    rng = np.random.default_rng(0)
    node_lists = [_some_nodes(parameter) for parameter in sampler.parameters]
    among_nodes = max([SCATTERED_PROBES, *map(len, node_lists)])
    points = np.empty((SCATTERED_PROBES + 2 * among_nodes, len(axes)))
    for column, axis, nodes in zip(points.T, axes, node_lists, strict=True):
        between = np.interp(rng.random(among_nodes) * (len(nodes) - 1), range(len(nodes)), nodes)
        on_nodes = rng.permutation(np.resize(nodes, among_nodes))
        column[:] = np.concatenate([axis.at(rng.random(SCATTERED_PROBES)), between, on_nodes])
    points = np.unique(points, axis=0) if len(axes) else points[:1]
    return Probes(points, *sampler.weighted(points))


def holding(expansion: Expansion, held: Bools, point: Floats) -> Expansion:
    """The expansion with the `held` axes at a point of all the parameters, in fewer terms."""
    if not len(expansion.terms) or not held.any():
        return expansion
    indices = np.zeros((len(expansion.terms), len(held)), np.int64)
    for row, (parent, axis, degree) in enumerate(expansion.terms[1:].tolist(), start=1):
        indices[row] = indices[parent]
        indices[row, axis] = degree
    factors = np.ones(len(indices))
    for axis in np.flatnonzero(held):
        ends = (expansion.lows[axis], expansion.highs[axis])
        place = point[expansion.columns[[axis]]]
        factors *= kernel_functions(expansion.maps[axis], *ends, place, indices[:, axis])[0]
    indices[:, held] = 0
    distinct, rows = np.unique(indices, axis=0, return_inverse=True)  # parents sort first
    by_term = expansion.coefficients.swapaxes(0, 1) * factors[:, None, None]
    coefficients = np.zeros((len(distinct), *by_term.shape[1:]))
    np.add.at(coefficients, rows.ravel(), by_term)
    return expansion._replace(
        terms=_tree(distinct), coefficients=aligned(coefficients.swapaxes(0, 1))
    )


def _with_coordinates(plain: Expansion, interpolant: Interpolant, probes: Probes) -> Expansion:
    """As few coordinates as keep the interpolant accurate. All the branches share them."""
    width = len(plain.mean)
    mean = probes.values.reshape(-1, width).mean(axis=0)
    surpluses = _about(mean, interpolant)
    weights = np.median(probes.weights.reshape(-1, width), axis=0)
    weights = np.where(weights > 0, weights, 1.0)
    _, _, directions = np.linalg.svd((surpluses * weights).reshape(-1, width), full_matrices=False)
    directions = np.pad(directions, [(0, -len(directions) % LANES), (0, 0)])
    basis = directions / weights
    projector = directions * weights

    at_probes = np.tensordot(interpolant.terms_at(probes.points), surpluses @ projector.T, 1)
    rank = LANES
    while rank < len(basis):
        values = at_probes[..., :rank] @ basis[:rank] + mean
        if probes.error(values.reshape(len(values), -1)) < TOLERANCE:
            break
        rank = min(rank + LANES * (1 + rank // (8 * LANES)), len(basis))
    return plain._replace(
        mean=aligned(mean), basis=aligned(basis[:rank]), projector=aligned(projector[:rank])
    )


def _with_terms(expansion: Expansion, interpolant: Interpolant) -> Expansion:
    """The interpolant's terms, in an expansion's coordinates."""
    in_newton = _about(expansion.mean, interpolant) @ expansion.projector.T
    in_kernel = interpolant.in_kernel_functions(in_newton.reshape(len(in_newton), -1))
    return expansion._replace(
        max_degrees=interpolant.indices.max(axis=0),
        terms=_tree(interpolant.indices),
        coefficients=aligned(in_kernel.reshape(in_newton.shape).swapaxes(0, 1)),
    )


def _about(mean: Floats, interpolant: Interpolant) -> Floats:
    """The surpluses of the templates less their mean, of shape (terms, branches, width)."""
    surpluses = interpolant.surpluses.reshape(len(interpolant.indices), -1, len(mean)).copy()
    surpluses[0] -= mean
    return surpluses


def _tree(indices: Ints) -> Ints:
    """Each term's parent, which lacks its last axis; that axis; and its degree there."""
    rows = {index: row for row, index in enumerate(map(tuple, indices.tolist()))}
    terms = np.zeros((len(rows), 3), np.int64)
    for index, row in list(rows.items())[1:]:
        axis = int(np.flatnonzero(index)[-1])
        terms[row] = rows[(*index[:axis], 0, *index[axis + 1 :])], axis, index[axis]
    return terms
