"""The errors and warnings that fitkit raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class FitkitError(Exception):
    """A mistake that the user can put right. The message gives the value, the place and the fix.

    Every error that input can cause derives from this one.

    Examples
    --------
    >>> from fitkit import FitkitError, Parameter
    >>> try:
    ...     Parameter("mass", [2, 1])
    ... except FitkitError as error:
    ...     print(error)
    Node 1 of 'mass' is 1, after 2. Sort the nodes and remove repeats.
    """


class FitkitWarning(UserWarning):
    """Input was accepted, with something about it that the user should know.

    Examples
    --------
    To refuse such input:

    >>> import warnings
    >>> from fitkit import FitkitWarning
    >>> warnings.simplefilter("error", FitkitWarning)
    """


def unknown_name(kind: str, name: str, known: Iterable[str]) -> FitkitError:
    """The error for a name that is not among the known ones, with the nearest as a hint."""
    names = list(known)
    in_other_case = [each for each in names if str(each).casefold() == str(name).casefold()]
    nearest = in_other_case or get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    choices = ", ".join(map(repr, names)) or "none"
    return FitkitError(f"There is no {kind} {name!r}.{hint} The choices are: {choices}.")
