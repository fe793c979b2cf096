"""Where a contour strays from the straight pieces that are drawn for it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fitkit.arrays import Floats
from fitkit.scan.regions.cells import Cell, Chord
from fitkit.scan.regions.margins import Margins
from fitkit.scan.search.brackets import between

# Where a chord is compared with the contour. A wiggle may well cross it in the middle.
PROBES = np.arange(1, 8) / 8
STRIDES = np.append(0.5 ** np.arange(14, 0, -1), 0.9)  # shares of the way to a cell's side


def inlets(chords: Sequence[Chord], margins: Margins) -> list[tuple[Cell, Floats]]:
    """Where to split the cells that a contour enters and leaves by one side, the deepest first.

    The split draws a line across the cell from the deepest point between the two crossings. The
    search along that line then shows how far the contour goes.
    """
    found = []
    for chord in chords:
        if not chord.is_on_side:
            continue
        along = chord.start.axis
        across = 1 - along
        depth, position = max(_points_passed(chord, margins), default=(0.0, np.nan))
        centre = np.empty(2)
        centre[along] = position
        centre[across] = between(chord.cell.low[across], chord.cell.high[across], 0.5)
        if chord.cell.holds(centre):
            found.append((depth, chord.cell, centre))
    found.sort(key=lambda inlet: -inlet[0])
    return [(cell, centre) for _, cell, centre in found]


def _points_passed(chord: Chord, margins: Margins) -> Iterator[tuple[float, float]]:
    """For each point on a chord along a side, its sigmas from the threshold and its position."""
    along = chord.start.axis
    side = chord.start.place[1 - along]
    low, high = sorted((chord.start.anchor[along], chord.end.anchor[along]))
    for axis, through, rows, positions in margins.segments:
        if axis == along and through[1 - along] == side:
            passed = (low < positions) & (positions < high)
            depths = np.abs(margins.excess[rows[passed]]).round(3)
            yield from zip(depths.tolist(), positions[passed].tolist(), strict=True)


def bends(
    chords: Sequence[Chord], distances: Callable[[Floats], Floats], limit: int, tolerance: float
) -> list[tuple[Cell, Floats]]:
    """For the worst chords, `limit` at most, their cell and a point of the contour inside it.

    Over a short piece, a contour follows a line on which the data's distance is constant. A chord
    may stray from that by `tolerance`, in sigmas.
    """
    if not chords or not limit:
        return []
    starts = np.array([chord.start.place for chord in chords])
    ends = np.array([chord.end.place for chord in chords])
    places = starts[:, None] + PROBES[:, None] * (ends - starts)[:, None]
    levels = np.outer(distances(starts), 1 - PROBES) + np.outer(distances(ends), PROBES)
    offsets = distances(places.reshape(-1, 2)).reshape(levels.shape) - levels
    sizes = np.abs(offsets).round(3)
    found = []
    for k in np.argsort(-sizes.max(axis=1), kind="stable")[:limit].tolist():
        worst = (k, sizes[k].argmax())
        if sizes[worst] > tolerance:
            centre = _furthest(chords[k], places[worst], levels[worst], offsets[worst], distances)
            if centre is not None:
                found.append((chords[k].cell, centre))
    return found


def _furthest(
    chord: Chord, origin: Floats, level: float, offset: float, distances: Callable[[Floats], Floats]
) -> Floats | None:
    """The point at `level` that adds most area, of those in three directions from `origin`.

    That lies on the chord, and `offset` is how far the distance there lies above the level.
    """
    cell = chord.cell
    start = np.array(chord.start.place)
    end = np.array(chord.end.place)
    across, up = end - start
    # The region is on the left, so a chord that is too low has the contour on its right.
    side = np.sign(offset) * np.sign([-up, across])
    size = np.subtract(cell.high, cell.low)
    best = None
    largest = 0.0
    for direction in (side * np.abs([across, up]), side * size * [1, 0], side * size * [0, 1]):
        moving = direction != 0
        if not moving.any():
            continue
        walls = np.where(direction > 0, cell.high, cell.low)
        to_wall = direction * ((walls - origin)[moving] / direction[moving]).min()
        rises = np.sign(-offset) * (distances(origin + STRIDES[:, None] * to_wall) - level)
        passed = int(np.argmax(rises > 0)) if (rises > 0).any() else len(STRIDES) - 1
        pair = slice(max(passed - 1, 0), passed + 1)
        step = to_wall * np.interp(0, rises[pair], STRIDES[pair])
        area = abs(across * step[1] - up * step[0])
        if area > largest and cell.holds(origin + step):
            best = step
            largest = area
    if best is None:
        return None
    centre = origin + best
    spans = np.maximum(np.abs(best), np.abs(end - start))
    rounded = np.array([between(x, x + span, 0) for x, span in zip(centre, spans, strict=True)])
    return rounded if cell.holds(rounded) else centre
