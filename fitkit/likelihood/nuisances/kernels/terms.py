"""−2 ln L and its gradient: the term of each bin, and the constraint of each variable.

A mean cannot go below its floor, which leaves two corners that would stop a gradient method.

An empty bin's term is 2 max(m, floor), whose minimum may lie on the corner. The method of
multipliers rounds it: with d = m − floor, 2 max(d, 0) becomes the largest 2ud − ε(u − u₀)² over u
from 0 to 1. The rounded term is exact once the multiplier u₀ equals that u.

A bin with events has a plateau below its floor, where a fit could rest. While the fit is *lifted*,
the term goes on along its tangent instead.
"""

import math

from fitkit.kernels.compile import inlined, inner
from fitkit.kernels.constants import SHIFTED_SHARE
from fitkit.kernels.forms import cnp_variance
from fitkit.kernels.products import dot
from fitkit.kernels.simd import LANES, load, log, pointer, shifted, store, total, zeros
from fitkit.likelihood.nuisances.kernels.arrays import (
    CNP,
    FLOORED,
    GAP,
    GAUSSIAN,
    LIFTED,
    MOVING,
    POISSON,
    SOFTNESS,
    Expansion,
    Structure,
    Work,
)
from fitkit.likelihood.nuisances.kernels.effects import spread_weights, sum_cells, weighted_sums
from fitkit.likelihood.nuisances.kernels.templates import update_templates

# The rows of `Work.means`.
OTHERS = 0  # the sum of the cells that do not carry the bin's factor γ
CARRIED = 1  # and of those that do
BIN_FACTOR = 2  # γ
TOTAL = 3  # ν
MEAN = 4  # m
TERM = 5  # the bin's term f, with the constraint on γ
BY_TOTAL = 6  # ∂f/∂ν
MEAN_BY_TOTAL = 7  # ∂m/∂ν
CURVATURE = 8  # ∂²f/∂m², with γ profiled
FACTOR_VARIANCE = 9  # of γ, with all else held
SCRATCH = 10

# Far from the data, the true curvature 2n/m² gives steps that crawl or leap. The curvature 2/m
# would land on the data, so it is kept within this factor of that.
CURVATURE_RANGE = 3.0
BISECTIONS = 50


@inner
def evaluate(structure: Structure, expansion: Expansion, work: Work) -> float:
    """−2 ln L at `work.values`, or NaN where the model fails. It fills in `work.gradient`."""
    if work.flags[MOVING] and not update_templates(expansion, work):
        return math.nan
    means = pointer(work.means)
    size = len(structure.forms)
    sum_cells(structure, work, shifted(means, OTHERS * size), shifted(means, CARRIED * size))
    value = _bin_terms(structure, work)

    weights = pointer(work.weights)
    template_weights = pointer(work.template_weights)
    bin_factors = shifted(means, BIN_FACTOR * size)
    by_total = shifted(means, BY_TOTAL * size)
    spread_weights(structure, work, bin_factors, by_total, weights, template_weights)
    weighted_sums(structure, pointer(work.slopes), weights, pointer(work.gradient))
    if structure.determinant >= 0:
        value += work.templates[0, structure.determinant]
        template_weights[structure.determinant] = 1.0
    if work.flags[MOVING]:
        width = len(expansion.mean)
        for axis in range(len(expansion.columns)):
            slopes = shifted(pointer(work.templates), (1 + axis) * width)
            work.gradient[expansion.columns[axis]] += dot(width, slopes, template_weights)
    return value + _constraint_terms(structure, work)


@inlined
def constraint(
    form: int, strength: float, measurement: float, x: float
) -> tuple[float, float, float]:
    """A constraint's term, with its slope and its curvature. A free variable has no strength."""
    if form == GAUSSIAN:
        return strength * (x - measurement) ** 2, 2.0 * strength * (x - measurement), 2.0 * strength
    if form != POISSON:
        return 0.0, 0.0, 0.0
    if measurement <= 0.0:
        return 2.0 * strength * x, 2.0 * strength, 0.0
    # As a deviance in the relative excess, since published counts go past 1e11.
    excess = strength * x / measurement - 1.0
    value = 2.0 * measurement * (excess - math.log1p(excess))
    return value, 2.0 * measurement * excess / x, 2.0 * measurement / (x * x)


@inner
def _constraint_terms(structure: Structure, work: Work) -> float:
    """The constraints on the variables that are minimised, whose slopes join the gradient."""
    value = 0.0
    for k in range(structure.minimised):
        term, slope, _ = constraint(
            structure.constraints[k], structure.strengths[k], work.measurements[k], work.values[k]
        )
        value += term
        work.gradient[k] += slope
    for row, k in enumerate(structure.correlated):
        half_slope = 0.0
        for column, j in enumerate(structure.correlated):
            half_slope += structure.precision[row, column] * (work.values[j] - work.measurements[j])
        value += half_slope * (work.values[k] - work.measurements[k])
        work.gradient[k] += 2.0 * half_slope
    return value


@inner
def _bin_terms(structure: Structure, work: Work) -> float:
    """The sum of the bins' terms. It fills in `work.means`, and the weights of the bins' shifts."""
    regions = structure.regions
    size = len(structure.forms)
    means = pointer(work.means)
    state = pointer(work.state)
    weights = pointer(work.weights)
    work.flags[FLOORED] = 0
    work.numbers[GAP] = 0.0
    for b in range(0, size, LANES):
        store(means, SCRATCH * size + b, 1.0)
    for b in range(structure.bins):
        n = work.counts[b]
        form = structure.forms[b]
        others = means[OTHERS * size + b]
        carried = means[CARRIED * size + b]
        scale = state[regions.scales + b]
        floor = work.floors[b]
        follows = 1.0  # whether ν follows the cells
        if structure.shifted[b] or form == CNP:
            # Linear shifts start from a prediction that is floored already.
            if others + carried < floor:
                others = floor
                carried = 0.0
                follows = 0.0
            floor *= SHIFTED_SHARE
        # m = fixed_part + γ × factor_part
        fixed_part = others * scale + state[regions.shifts + b]
        factor_part = carried * scale

        variable = structure.bin_factors[b]
        factor = 1.0
        term = 0.0
        factor_curvature = math.inf
        if variable >= 0:
            factor = _best_factor(structure, work, b, fixed_part, factor_part, floor)
            work.values[variable] = factor
            term, _, curvature = constraint(
                structure.constraints[variable],
                structure.strengths[variable],
                work.measurements[variable],
                factor,
            )
            if work.lows[variable] < factor < work.highs[variable]:
                factor_curvature = curvature
        mean = fixed_part + factor * factor_part
        total_count = others + factor * carried

        by_variance = 0.0
        if form == POISSON:
            deviance, slope, curvature = _poisson_term(work, b, mean, floor)
            mean = max(mean, floor)
        else:
            variance = structure.noise[b]
            variance_slope = 0.0
            if form == CNP:
                variance, variance_slope = cnp_variance(n, total_count)
            elif structure.noise_start >= 0:
                variance = work.templates[0, structure.noise_start + b]
            curvature = 2.0 / variance
            slope = curvature * (mean - n)
            deviance = 0.5 * slope * (mean - n)
            by_variance = -deviance / variance * variance_slope
            if form == GAUSSIAN and structure.noise_start >= 0:
                work.template_weights[structure.noise_start + b] = -deviance / variance

        # A factor that is profiled takes up part of any change in the mean.
        in_factor = factor_curvature + curvature * factor_part * factor_part
        if factor_curvature < math.inf and in_factor > 0.0:
            curvature *= factor_curvature / in_factor
        means[BIN_FACTOR * size + b] = factor
        means[TOTAL * size + b] = total_count
        means[MEAN * size + b] = mean
        means[TERM * size + b] = term + deviance
        means[BY_TOTAL * size + b] = follows * (slope * scale + by_variance)
        means[MEAN_BY_TOTAL * size + b] = follows * scale
        means[CURVATURE * size + b] = curvature
        means[FACTOR_VARIANCE * size + b] = 2.0 / in_factor
        weights[regions.shifts + b] = slope
        weights[regions.scales + b] = slope * total_count

    sums = zeros()
    for b in range(0, size, LANES):
        logs = load(pointer(work.counts), b) * log(load(means, SCRATCH * size + b))
        terms = load(means, TERM * size + b) + 2.0 * logs
        store(means, TERM * size + b, terms)
        sums += terms
    return total(sums)


@inlined
def _poisson_term(work: Work, b: int, mean: float, floor: float) -> tuple[float, float, float]:
    """A bin's deviance less 2 n ln(n/m), its slope, and the curvature that Newton's steps take."""
    n = work.counts[b]
    if n <= 0.0:
        softness = work.numbers[SOFTNESS]
        height = mean - floor
        u = multiplier(work, b, height)
        rounded = 2.0 * u * height - softness * (u - work.multipliers[b]) ** 2
        work.numbers[GAP] += 2.0 * max(height, 0.0) - rounded
        return 2.0 * floor + rounded, 2.0 * u, 2.0 / softness if 0.0 < u < 1.0 else 0.0
    floored = max(mean, floor)
    ratio = n / floored
    deviance = 2.0 * (floored - n)  # the logarithms are taken together, four at a time
    work.means[SCRATCH, b] = ratio
    slope = 2.0 - 2.0 * ratio
    if mean < floor:
        work.flags[FLOORED] += 1
        if not work.flags[LIFTED]:
            return deviance, 0.0, 0.0
        return deviance + slope * (mean - floor), slope, -slope / (n / CURVATURE_RANGE - mean)
    usual_ratio = min(max(ratio, 1.0 / CURVATURE_RANGE), CURVATURE_RANGE)
    return deviance, slope, 2.0 * usual_ratio / floored


@inlined
def multiplier(work: Work, b: int, height: float) -> float:
    """The u of an empty bin whose mean is this high above its floor."""
    return min(max(work.multipliers[b] + height / work.numbers[SOFTNESS], 0.0), 1.0)


@inlined
def _best_factor(
    structure: Structure, work: Work, b: int, fixed_part: float, factor_part: float, floor: float
) -> float:
    """The γ that minimises a bin's deviance of m = A + γB, plus γ's own constraint."""
    variable = structure.bin_factors[b]
    is_gaussian = structure.constraints[variable] == GAUSSIAN
    strength = structure.strengths[variable]
    measurement = work.measurements[variable]
    low = work.lows[variable]
    high = work.highs[variable]
    n = work.counts[b]
    if strength == 0.0 and factor_part == 0.0:
        return structure.starts[variable]

    if n <= 0.0:
        # The bin's slope is 2u, and u rises with the mean that γ(u) gives.
        below = 0.0
        above = 1.0
        u = 1.0
        factor = 1.0
        for _ in range(BISECTIONS):
            if is_gaussian:
                factor = measurement - u * factor_part / strength
            else:
                rate = strength + u * factor_part
                factor = measurement / rate if rate > 0.0 else math.inf
            factor = min(max(factor, low), high)
            if multiplier(work, b, fixed_part + factor * factor_part - floor) >= u:
                below = u
            else:
                above = u
            if below == above:
                break
            u = 0.5 * (below + above)
        return factor

    if is_gaussian:
        # m² − (m₀ − v) m − n v = 0, where m₀ and v are the constraint's mean and variance of m.
        variance = factor_part * factor_part / strength
        half = 0.5 * (fixed_part + measurement * factor_part - variance)
        root = math.sqrt(half * half + n * variance)
        mean = half + root if half > 0.0 else n * variance / (root - half)
        factor = measurement
        if variance > mean:  # the other form would magnify rounding by their ratio
            factor = (mean - fixed_part) / factor_part
        elif mean > 0.0:
            factor -= factor_part * (1.0 - n / mean) / strength
    else:
        # (B + τ) B γ² + ((B + τ) A − (n + k) B) γ − k A = 0; a free factor has τ = k = 0.
        rate = factor_part + strength
        linear = rate * fixed_part - (n + measurement) * factor_part
        root = math.sqrt(linear * linear + 4.0 * rate * factor_part * measurement * fixed_part)
        if factor_part == 0.0:
            factor = measurement / strength
        elif linear > 0.0 and measurement > 0.0:
            factor = 2.0 * measurement * fixed_part / (linear + root)
        elif measurement > 0.0:
            factor = (root - linear) / (2.0 * rate * factor_part)
        elif factor_part < 0.0 <= rate:
            factor = 0.0  # the slope by γ is 2 (B + τ − B n/m), which is positive
        else:
            factor = -linear / (rate * factor_part)
    return min(max(factor, low), high)
