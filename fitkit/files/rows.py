"""The bins that a table's rows name, whatever the order of the rows."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fitkit.arrays import Floats
from fitkit.files.binned import BinAxis, Binned

# A row's place on an axis: (low, high), (value,) or a label.
Key = tuple[float, ...] | str

PRINTED = 1e-5  # of a value: enough for single precision or six printed digits

_NUMBER = re.compile(r"(?:(?<![\w.])-)?\d+\.?\d*(?:e[-+]?\d+)?")
_RANGE_WORDS = re.compile(r"bin|to|inf(?:ty)?|[gl]eq?|[-–\s_,;:()\[\]<>≤≥=+∞$\\]")


def along_rows(values: Floats, keys: Sequence[Key], label: str, title: str) -> Binned:
    """One value a row, in rising order of the rows' bins if these have an order."""
    order = rising_order(keys)
    if order is None or order == list(range(len(keys))):
        return Binned(values, (axis_of(keys, label),), title=title)
    axis = replace(axis_of([keys[row] for row in order], label), row_order="sorted")
    return Binned(values[order], (axis,), title=title)


def rising_order(keys: Sequence[Key]) -> list[int] | None:
    """The positions of the keys from the lowest bin to the highest.

    Categories have no such order, and neither have bins that repeat or overlap: the result is None.
    """
    places = [_numbers_in(key) if isinstance(key, str) else key for key in keys]
    if not all(places) or len(set(places)) < len(places):
        return None
    order = sorted(range(len(places)), key=places.__getitem__)
    low = np.array([places[row][0] for row in order])
    high = np.array([places[row][-1] for row in order])
    return None if np.any(gaps(low, high) < 0) else order


def gaps(low: Floats, high: Floats) -> Floats:
    """How far each bin begins above the end of the one before: 0 where only rounding parts them."""
    with np.errstate(invalid="ignore"):  # open bins that overlap give inf - inf
        distances = low[1:] - high[:-1]
        widths = np.minimum((high - low)[1:], (high - low)[:-1])
    # An edge that should be zero is rounded on the scale of its bins.
    scales = np.abs(low[1:]) + 1e-6 * np.nan_to_num(widths, posinf=0)
    rounding = np.minimum(PRINTED * scales, 0.01 * widths)
    return np.where(np.abs(distances) < rounding, 0, distances)


def axis_of(keys: Sequence[Key], label: str) -> BinAxis:
    """The axis with these bins: edges if they adjoin, points for values, and otherwise names."""
    size = len(keys)
    lengths = {0 if isinstance(key, str) else len(key) for key in keys}
    if lengths == {1}:
        return BinAxis(size, points=np.ravel(keys), label=label)
    centres = None
    if lengths == {2}:
        low, high = np.transpose(keys)
        between = gaps(low, high)
        if np.all(between == 0) and np.all(low < high):
            return BinAxis(size, edges=np.append(low, high[-1]), label=label)
        # Bins with gaps between them have no edges, but their centres can still be compared.
        if np.all(between >= 0) and np.isfinite([low, high]).all():
            centres = (low + high) / 2
    return BinAxis(size, points=centres, names=tuple(map(key_text, keys)), label=label)


def key_text(key: Key) -> str:
    """A key as the name of a bin."""
    return key if isinstance(key, str) else " to ".join(f"{number:g}" for number in key)


def are_ranges(labels: Sequence[str]) -> bool:
    """Whether some labels say where their bins are, as '100-200' does and 'bin 3' does not."""
    return any(len(_numbers_in(label)) == 2 for label in labels)


def _numbers_in(label: str) -> tuple[float, ...]:
    """The place of a label such as '100-200', '>200' or 'bin 3'. A category has none."""
    text = label.lower().replace("−", "-")
    numbers = tuple(map(float, _NUMBER.findall(text)))
    other_words = _RANGE_WORDS.sub("", _NUMBER.sub("", text))
    if other_words or len(numbers) > 2 or list(numbers) != sorted(numbers):
        return ()
    return numbers
