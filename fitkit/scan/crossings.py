"""Where p(θ) = 1 − CL along a line of points."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from fitkit.scan.distribution import Distribution
from fitkit.scan.regions import Crossing


class Stop(NamedTuple):
    """A point on a line: its position along it, and its toys."""

    position: float
    toys: Distribution

    @property
    def p(self) -> float:
        return self.toys.p_value.value


def bracket(stops: Sequence[Stop], size: float) -> tuple[Stop, Stop]:
    """The outermost accepted stop of a link on a region's boundary, and the rejected one next."""
    outwards = stops if stops[0].p > size else stops[::-1]
    last = max(i for i, stop in enumerate(outwards) if stop.p > size)
    return outwards[last], outwards[last + 1]


def is_resolved(inside: Stop, outside: Stop) -> bool:
    """Whether a point between the two would only add noise."""
    return inside.p - outside.p < inside.toys.p_value.error + outside.toys.p_value.error


def crossing(inside: Stop, outside: Stop, line: Sequence[Stop], size: float) -> Crossing:
    """The crossing between two stops of `line`, which is in order of position."""
    near, far = _score(inside), _score(outside)
    share = float(np.clip((near - ndtri(size)) / (near - far), 0, 1)) if near > far else 0.5
    position = inside.position + share * (outside.position - inside.position)

    if inside.toys.exact:
        return Crossing(position, 0.0)

    # The slope is taken between stops that differ from the threshold by more than noise.
    closest = min(inside, outside, key=lambda stop: abs(stop.p - size)).toys
    p = closest.p_value
    noise = p.error * np.sqrt(size / p.value) if p.value else p.error
    # An adaptive scan gives the two unequal numbers of toys.
    ends = (len(inside.toys), 1 - share), (len(outside.toys), share)
    noise *= sum(part * np.sqrt(len(closest) / count) for count, part in ends)
    first, last = sorted((inside.position, outside.position))
    down = range(bisect_right(line, first, key=_position) - 1, -1, -1)
    up = range(bisect_left(line, last, key=_position), len(line))
    inner, outer = (down, up) if inside.position == first else (up, down)
    high, low = _clear(line, inner, 1, size + 3 * noise), _clear(line, outer, -1, size - 3 * noise)
    # The deviate of p/2 stays finite at the best fit, where that of p would inflate the slope.
    score_noise = noise / 2 * np.sqrt(2 * np.pi) * np.exp(ndtri(size / 2) ** 2 / 2)
    rise = max(_score(high, 0.5) - _score(low, 0.5), score_noise)
    return Crossing(position, float(abs(high.position - low.position) * score_noise / rise))


def _position(stop: Stop) -> float:
    return stop.position


def _clear(line: Sequence[Stop], walk: range, sign: int, bar: float) -> Stop:
    """The first stop of a walk whose p is past `bar`, up or down; or else the furthest."""
    past = next((line[i] for i in walk if sign * line[i].p > sign * bar), None)
    return past or max((line[i] for i in walk), key=lambda stop: sign * stop.p)


def _score(stop: Stop, factor: float = 1.0) -> float:
    """p as a Gaussian deviate, which is close to linear in a parameter where p itself is not."""
    half_a_toy = 1e-15 if stop.toys.exact else 0.5 / len(stop.toys)
    least = min(half_a_toy, (stop.toys.p_value.bound or 1.0) / 4)  # weighted toys reach further
    return float(ndtri(factor * min(stop.p or least, 1 - half_a_toy)))
