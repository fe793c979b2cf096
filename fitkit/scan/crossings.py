"""Where p(θ) = 1 − CL along a line of points."""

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


class Line:
    """All the stops along one axis of a scan, in order."""

    def __init__(self, stops: Sequence[Stop]) -> None:
        self._stops = sorted(stops, key=lambda stop: stop.position)
        self._positions, self._p = np.transpose([(s.position, s.p) for s in self._stops])

    def first_past(self, start: Stop, step: int, bar: float, sign: int) -> Stop:
        """From `start` on, the first stop with p above (or below) `bar`; or else the nearest."""
        at = int(self._positions.searchsorted(start.position))
        excess = sign * (self._p[at::step] - bar)
        return self._stops[at + step * int((excess > 0 if excess.max() > 0 else excess).argmax())]


def bracket(stops: Sequence[Stop], size: float) -> tuple[Stop, Stop]:
    """The outermost accepted stop of a link on a region's boundary, and the rejected one next."""
    outwards = stops if stops[0].p > size else stops[::-1]
    last = max(i for i, stop in enumerate(outwards) if stop.p > size)
    return outwards[last], outwards[last + 1]


def is_resolved(inside: Stop, outside: Stop) -> bool:
    """Whether a point between the two would only add noise."""
    return inside.p - outside.p < inside.toys.p_value.error + outside.toys.p_value.error


def crossing(inside: Stop, outside: Stop, line: Line, size: float) -> Crossing:
    """The crossing between two stops of `line`."""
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
    outwards = 1 if outside.position > inside.position else -1
    high = line.first_past(inside, -outwards, size + 3 * noise, 1)
    low = line.first_past(outside, outwards, size - 3 * noise, -1)
    # The deviate of p/2 stays finite at the best fit, where that of p would inflate the slope.
    score_noise = noise / 2 * np.sqrt(2 * np.pi) * np.exp(ndtri(size / 2) ** 2 / 2)
    rise = max(_score(high, 0.5) - _score(low, 0.5), score_noise)
    return Crossing(position, float(abs(high.position - low.position) * score_noise / rise))


def _score(stop: Stop, factor: float = 1.0) -> float:
    """p as a Gaussian deviate, which is close to linear in a parameter where p itself is not."""
    half_a_toy = 1e-15 if stop.toys.exact else 0.5 / len(stop.toys)
    least = min(half_a_toy, (stop.toys.p_value.bound or 1.0) / 4)  # weighted toys reach further
    return float(ndtri(factor * min(stop.p or least, 1 - half_a_toy)))
