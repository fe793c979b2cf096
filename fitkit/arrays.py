"""Array types, and the checks that every numerical input goes through."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fitkit.errors import FitkitError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

BATCH_NUMBERS = 2**19  # 4 MB of doubles


def first_index(where: Bools) -> tuple[int, ...]:
    """The index of the first true element."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(where), where.shape))


def element(values: Floats, where: Bools) -> str:
    """The first element that `where` marks, as in '-1 at index [3]'."""
    index = first_index(where)
    if not index:
        return f"{values[index]:g}"
    return f"{values[index]:g} at index {list(index)}"


def regular_array(values: ArrayLike, what: str) -> np.ndarray:
    """`values` as an array of their own type, such as of flags or of positions."""
    try:
        return np.asarray(values)
    except ValueError as error:
        raise FitkitError(
            f"{what} has rows that differ in length. Give them one length."
        ) from error


def real_array(values: ArrayLike, what: str) -> Floats:
    """A float copy of `values`, which the user knows as `what`. Masked ones become NaN."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("it is complex")
        array = np.array(values, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        cause = "the rows differ in length" if "inhomogeneous" in str(error) else error
        raise FitkitError(f"{what} must be an array of real numbers: {cause}.") from error
    if isinstance(values, np.ma.MaskedArray):
        array[np.ma.getmaskarray(values)] = np.nan
    return array


def finite_array(values: ArrayLike, what: str) -> Floats:
    """A read-only `real_array`, whose values must all be finite."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        index = list(first_index(np.ma.getmaskarray(values)))
        raise FitkitError(
            f"{what} has a masked value at index {index}. Give a finite number there."
        )
    array = real_array(values, what)
    finite = np.isfinite(array)
    if not finite.all():
        raise FitkitError(f"{what} has {element(array, ~finite)}. Every value must be finite.")
    array.flags.writeable = False
    return array


def whole_number(value: object, what: str, *, minimum: int) -> int:
    """`value` as an int. Floats such as 1e6 are accepted."""
    if isinstance(value, int | float | np.integer | np.floating):
        is_whole = value % 1 == 0
        if is_whole and value >= minimum:
            return int(value)
    raise FitkitError(f"{what} is {value!r}. Give a whole number, {minimum} or more.")


def batches(count: int, numbers_each: int) -> Iterator[slice]:
    """Slices of `count` items, few enough at a time to keep temporary arrays in the cache."""
    step = max(1, BATCH_NUMBERS // max(numbers_each, 1))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))
