"""JSON documents from files or from memory, within limits on their size and nesting."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

from fitkit.errors import FitkitError
from fitkit.files.paths import PathLike, existing_file, format_suffix, open_file, reading

MAX_BYTES = 500_000_000  # once unpacked
MAX_NESTING = 200  # which is the parser's own limit; a workspace has 9 levels

JsonSource = PathLike | Mapping[str, Any] | list[Any]


class Document(NamedTuple):
    """What a JSON text holds, and what messages call it."""

    content: Any
    place: str


def load(source: JsonSource, what: str) -> Document:
    """A file, which may be compressed, or a copy of dicts and lists. `what` names the latter."""
    if not isinstance(source, str | os.PathLike):
        with reading(what, "JSON"):
            return parse(json.dumps(source, default=_as_plain).encode(), what)
    path = existing_file(source)
    if format_suffix(path) in (".root", ".xml"):
        raise FitkitError(
            f"{path} is in a format of ROOT's, and workspaces are read from pyhf's JSON. Convert "
            "HistFactory's XML with `pyhf xml2json FILE.xml --output-file workspace.json`."
        )
    with reading(path, "JSON"), open_file(path, "rb") as file:
        return parse(file.read(MAX_BYTES + 1), str(path))


def _as_plain(item: Any) -> Any:
    """An array or one of its numbers, as JSON can hold it."""
    if not hasattr(item, "tolist"):
        raise TypeError(f"a {type(item).__name__} is no dict, list, number or text")
    return item.tolist()


def parse(text: bytes, place: str) -> Document:
    """The document in some bytes of UTF-8, UTF-16 or UTF-32."""
    require_size(len(text), place)
    try:
        return Document(from_json(text.decode(json.detect_encoding(text))), place)
    except ValueError as error:
        cause = str(error).replace("recursion limit exceeded", f"it nests over {MAX_NESTING} deep")
        raise FitkitError(
            f"{place} cannot be read as JSON: {cause}. Check that it is complete, and that a "
            "compressed file ends in .gz, .bz2 or .xz."
        ) from None


def require_size(size: int, place: str) -> None:
    """Refuse so many bytes of JSON if they are past the limit."""
    if size > MAX_BYTES:
        raise FitkitError(
            f"{place} has over {MAX_BYTES:,} bytes of JSON, which is the limit. Write it without "
            "indentation, or split a patchset in two."
        )


def digest(content: Any, algorithm: str = "sha256") -> str:
    """The hash by which a patchset knows its workspace. Spacing and key order do not matter."""
    text = json.dumps(content, sort_keys=True, ensure_ascii=False)
    return hashlib.new(algorithm, text.encode()).hexdigest()
