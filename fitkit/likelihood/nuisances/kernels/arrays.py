"""The arrays that the kernels take.

A *cell* is one sample in one bin, and cells are stored in *blocks* of four neighbouring bins. A
*group* is the cells of a sample on which all normalisations act alike. The mean of a bin is

    cell = template(θ) × (base + Σ shapes) × Π splines × Π normalisations of its group
    ν = Σ cells,    m = ν × (1 + Σ fractional shifts) + Σ absolute shifts

An *effect* is what one variable does to some blocks of the *state*, one *entry* a block. The state
holds those products and sums end to end, in the `Regions`.
"""

from typing import NamedTuple

import numpy as np

from fitkit.arrays import Bools, Floats, Ints
from fitkit.kernels.simd import aligned

# The kinds of effect. Those up to SPLINE multiply the state, and the others add to it.
NORM, EXPONENTIAL, FACTOR, SPLINE, SHAPE, LINEAR, VARYING = range(7)
# The columns of `Structure.effects`.
VARIABLE, KIND, FIRST_ENTRY, LAST_ENTRY, FIRST_COEFFICIENT, FIRST_KNOT, KNOTS = range(7)
# The forms of a bin's term, and of a variable's constraint.
POISSON, GAUSSIAN, CNP, FREE, CORRELATED = range(5)
# How an axis of an expansion maps its parameter.
STRAIGHT, LOGARITHMIC, PERIODIC = range(3)
# The elements of `Work.flags` and `Work.numbers`.
BRANCH, CALLBACK, LIFTED, FLOORED, MOVING = range(5)
SOFTNESS, GAP, REACH = range(3)

MEMORY = 16  # steps that the quasi-Newton method remembers


class Regions(NamedTuple):
    """Where each part of the state starts. The groups' factors come first."""

    factors: int  # of the cells
    sums: int  # of the cells
    shifts: int  # of the bins, absolute
    scales: int  # of the bins: 1 + the fractional shifts
    logs: int  # of the groups' factors, for those that are exponentials


class Structure(NamedTuple):
    """A model, but for its templates. Arrays over bins are padded to whole blocks.

    The variables are the parameters, then the nuisances that are minimised, and then the bins'
    factors that have a closed form.
    """

    bins: int
    minimised: int  # how many of the variables
    regions: Regions
    neutral: Floats  # the state before any effect
    effects: Ints  # a row for each, sorted by variable
    first_effects: Ints  # of each variable, and one past the last
    targets: Ints  # where in the state each entry acts
    coefficients: Floats
    curvatures: Floats  # of each entry's response: its second difference over ±1
    unevenness: Floats  # the square of how far a factor's relative curvature can stray from that
    knots: Floats
    block_bins: Ints  # the first bin of each block of the state
    cell_groups: Ints
    group_starts: Ints  # in `group_cells`
    group_cells: Ints
    carries: Floats  # 1 for a cell that its bin's closed-form factor multiplies
    clipped: bool
    templated_cells: int  # the first cells, which are also the start of the templates
    template_bins: Ints  # the first bin of each block of the templates that moves a mean
    noise_start: int  # where the templates hold the variances of measurements, or −1
    determinant: int  # where they hold ln det V, or −1
    forms: Ints
    noise: Floats
    shifted: Bools  # the bins with linear shifts
    bin_factors: Ints  # the variable that has a closed form in each bin, or −1
    constraints: Ints
    strengths: Floats  # 1/σ² of a Gaussian constraint, or the τ of a Poisson one
    correlated: Ints  # the variables with correlated constraints
    precision: Floats  # the inverse of their covariance
    starts: Floats
    max_steps: Floats


class Expansion(NamedTuple):
    """The templates as mean + c(θ) · basis, where the coordinates c are sums of terms.

    Each term is an earlier one, its parent, times a function of one more axis. Without terms, and
    outside the box, the templates come from Python.
    """

    columns: Ints  # the continuous parameters that the templates depend on, one an axis
    maps: Ints
    lows: Floats
    highs: Floats
    max_degrees: Ints
    terms: Ints  # the parent, axis and degree of each
    coefficients: Floats  # (branches, terms, rank)
    mean: Floats
    basis: Floats  # (rank, width)
    projector: Floats  # (rank, width), which gives the coordinates of templates − mean


class Work(NamedTuple):
    """One thread's dataset, variables and scratch space."""

    counts: Floats
    measurements: Floats
    offsets: Floats  # added to the bins' shifts and scales
    floors: Floats
    values: Floats
    lows: Floats
    highs: Floats
    held: Bools
    flags: Ints
    numbers: Floats
    # What an evaluation leaves behind.
    gradient: Floats
    templates: Floats  # their values, and then their slopes along each axis
    state: Floats
    slopes: Floats  # of each entry; of its logarithm, if it multiplies
    cells: Floats  # their values, their slopes by the sums, and by the templates
    means: Floats  # the rows of `terms.py`
    multipliers: Floats
    weights: Floats  # ∂f/∂state
    template_weights: Floats
    # The minimiser's.
    active: Bools
    jacobian: Floats
    responses: Floats
    template_responses: Floats
    diagonal: Floats
    factor: Floats
    vectors: Floats
    history: Floats
    bin_vector: Floats
    saved: Floats
    other_sides: Floats
    trial_states: Floats
    trial_slopes: Floats
    # The expansion's.
    functions: Floats
    products: Floats
    partial_sums: Floats
    coordinates: Floats


def no_expansion(columns: Ints, width: int) -> Expansion:
    """The expansion that leaves every evaluation of the templates to Python."""
    return Expansion(
        columns=columns,
        maps=np.zeros(len(columns), np.int64),
        lows=np.full(len(columns), -np.inf),
        highs=np.full(len(columns), np.inf),
        max_degrees=np.zeros(len(columns), np.int64),
        terms=np.zeros((0, 3), np.int64),
        coefficients=np.zeros((1, 0, 0)),
        mean=np.zeros(width),
        basis=np.zeros((0, width)),
        projector=np.zeros((0, width)),
    )


def workspace(structure: Structure, expansion: Expansion, lows: Floats, highs: Floats) -> Work:
    """Scratch space, with the variables' limits."""

    def zeros(*shape: int) -> Floats:
        return aligned(np.zeros(shape))

    bins = len(structure.forms)
    variables = len(structure.starts)
    minimised = structure.minimised
    state = len(structure.neutral)
    width = len(expansion.mean)
    axes = len(expansion.columns)
    rank = len(expansion.basis)
    side = bins if is_solved_in_bins(minimised, bins, len(structure.correlated)) else minimised
    return Work(
        counts=zeros(bins),
        measurements=zeros(variables),
        offsets=zeros(2 * bins),
        floors=zeros(bins),
        values=zeros(variables),
        lows=np.array(lows),
        highs=np.array(highs),
        held=np.zeros(minimised, bool),
        flags=np.zeros(5, np.int64),
        numbers=zeros(3),
        gradient=zeros(minimised),
        templates=zeros(1 + axes, width),
        state=zeros(state),
        slopes=zeros(len(structure.curvatures)),
        cells=zeros(3, len(structure.carries)),
        means=zeros(11, bins),
        multipliers=zeros(bins),
        weights=zeros(state),
        template_weights=zeros(width),
        active=np.zeros(minimised, bool),
        jacobian=zeros(minimised, bins),
        responses=zeros(state),
        template_responses=zeros(width),
        diagonal=zeros(minimised),
        factor=zeros(side, side),
        vectors=zeros(4, minimised),
        history=zeros(2, MEMORY, minimised + 2),
        bin_vector=zeros(bins),
        saved=zeros(variables),
        other_sides=zeros(minimised),
        trial_states=zeros(2, state),
        trial_slopes=zeros(len(structure.curvatures)),
        functions=zeros(2, axes, int(expansion.max_degrees.max(initial=0)) + 2),
        products=zeros(len(expansion.terms)),
        partial_sums=zeros(len(expansion.terms), rank),
        coordinates=zeros(1 + axes, rank),
    )


def is_solved_in_bins(minimised: int, bins: int, correlated: int) -> bool:
    """Whether Newton's equations are solved among the bins, as those are fewer."""
    return bins < minimised and not correlated
