"""Finding users' files, and reporting those that cannot be read."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from fitkit.errors import FitkitError, unknown_name

PathLike = str | os.PathLike[str]

COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
MAX_LISTED = 20

# `Path` leaves one of a URL's two slashes. A single letter would be a drive on Windows.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+:/")


def expanded(path: PathLike) -> str:
    """A path as text, with ~ spelled out."""
    if not isinstance(path, str | os.PathLike):
        raise FitkitError(f"A file is given as a {type(path).__name__}. Give one path.")
    text = os.path.expanduser(path)
    if _URL.match(text) and not os.path.isdir(text.partition("/")[0]):
        raise FitkitError(
            f"{text} is a URL, and only local files are read and written. Give a path, and copy "
            "the file with a tool such as curl or xrdcp."
        )
    return text


def existing_file(path: PathLike) -> Path:
    """`path`, which must name a file."""
    file = Path(expanded(path))
    if os.path.isdir(file):
        raise FitkitError(f"{file} is a folder. Name a file in it.")
    if not os.path.exists(file):
        beside = os.listdir(file.parent) if os.access(f"{file.parent}/", os.R_OK) else []
        nearest = get_close_matches(file.name, beside, n=1, cutoff=0.8)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "Check the path."
        raise FitkitError(f"There is no file {file}. {hint}")
    return file


def format_suffix(path: Path) -> str:
    """The suffix that tells the format, in lower case: '.csv' for 'a.CSV.gz'."""
    return _uncompressed(path).suffix.lower()


def file_stem(path: Path, suffix: str) -> str:
    """A file's name without this suffix, if it has it, and without that of its compression."""
    return _uncompressed(path).stem if format_suffix(path) == suffix else path.name


def _uncompressed(path: Path) -> Path:
    return Path(path.stem) if path.suffix.lower() in COMPRESSION else path


def open_file(path: Path, mode: str, **options: str) -> IO[Any]:
    """As `open`, through the compression that the file's suffix names."""
    return import_module(COMPRESSION.get(path.suffix.lower(), "io")).open(path, mode, **options)


@contextmanager
def reading(place: object, kind: str) -> Iterator[None]:
    """Turn what a library raises on a damaged file into an error that names the file."""
    try:
        yield
    except (FitkitError, Warning):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        raise FitkitError(
            f"{place} cannot be read as {kind}: {cause}. "
            "Check that the file is readable, complete and of this format."
        ) from error


def read_text(path: Path, max_characters: int = 500_000_000) -> str:
    """The text of a UTF-8 file, which may be compressed. Other bytes become U+FFFD."""
    with (
        reading(path, "text"),
        open_file(path, "rt", encoding="utf-8-sig", errors="replace") as file,
    ):
        text: str = file.read(max_characters + 1)
    if len(text) > max_characters:
        raise FitkitError(
            f"{path} has over {max_characters:,} characters, the limit for its format. "
            "Save its numbers as .npy or as a ROOT tree."
        )
    if "\0" in text:
        raise FitkitError(
            f"{path} is not UTF-8 text: it is UTF-16, a workbook, compressed or binary. Save it "
            "as 'CSV UTF-8', or give it the suffix of its format, such as .gz, .root or .npy."
        )
    return text


def split_source(source: PathLike) -> tuple[Path, str | None]:
    """'file.root:dir/object' as a file that exists and a name. Either may hold colons."""
    text = expanded(source)
    if os.path.exists(text):
        return existing_file(text), None
    colons = [index for index, letter in enumerate(text) if letter == ":"]
    for colon in reversed(colons):
        if os.path.isfile(text[:colon]):
            return Path(text[:colon]), text[colon + 1 :].strip() or None
    return existing_file(re.sub(r"(\.\w+):.*", r"\1", text)), None


def first_few(names: Sequence[str], count: int) -> str:
    """At most so many names, for a message."""
    listed = ", ".join(names[:count])
    return f"{listed}, ..." if len(names) > count else listed


def choose(kind: str, name: str | None, known: Sequence[str], place: object) -> str:
    """`name` if a file has it, or the file's only name if none is given."""
    if name in known or (name is None and len(known) == 1):
        return name or known[0]
    if not known:
        raise FitkitError(f"{place} holds no {kind}. Check the file.")
    if name is None:
        listed = first_few(list(map(repr, known)), MAX_LISTED)
        raise FitkitError(
            f"{place} has {len(known)} {kind}s: {listed}. Name one, as in '{place}:{known[0]}'."
        )
    if len(known) <= MAX_LISTED:
        raise FitkitError(f"{place}: {unknown_name(kind, name, known)}")
    error = unknown_name(kind, name, get_close_matches(name, known, MAX_LISTED, 0))
    raise FitkitError(f"{place}: {str(error)[:-1]} and {len(known) - MAX_LISTED} more.")
