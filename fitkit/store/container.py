"""fitkit's ROOT files: plain objects, beside a JSON text that says what they are."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fitkit import __version__
from fitkit.arrays import Floats
from fitkit.errors import FitkitError
from fitkit.files.binned import BinAxis
from fitkit.files.paths import PathLike, existing_file
from fitkit.files.root import open_root

HEADER = "fitkit"  # the name of the text
RESULT_FORMAT = "fitkit result"
EXCHANGE_FORMAT = "fitkit exchange"
# Every earlier version is read too. Result 2 may have points beyond the nodes and inside cells.
# Exchange 2 may have samples, scanned or fixed nuisances, weighted data and labels of values.
VERSIONS = {RESULT_FORMAT: 2, EXCHANGE_FORMAT: 2}
BASKET = 2**22  # numbers of one branch that are written at a time
MAX_NAME_LENGTH = 60
MAX_ROOT_AXES = 3  # of a histogram


class RootWriter:
    """Puts objects into an open ROOT file."""

    def __init__(self, top: Any) -> None:
        self._top = top
        self._taken: set[str] = set()
        self._trees: set[str] = set()

    def new_name(self, text: str, folder: str = "") -> str:
        """A name that is not yet taken in a folder or tree, for what the user calls `text`."""
        stem = re.sub(r"(?a)\W+", "_", text).strip("_")[:MAX_NAME_LENGTH] or "x"
        prefix = f"{folder}/" if folder else ""
        name = stem
        count = 1
        while prefix + name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(prefix + name)
        return name

    def header(self, kind: str, content: Mapping[str, Any], version: int | None = None) -> None:
        """Write the text that describes the file, by default in the format's latest version."""
        version = version or VERSIONS[kind]
        stamp = {"format": kind, "version": version, "written_by": f"fitkit {__version__}"}
        self.text(HEADER, json.dumps(stamp | dict(content), default=_for_json))

    def text(self, path: str, text: str) -> None:
        """Write a TObjString."""
        self._top[path] = text

    def histogram(
        self, path: str, values: Floats, axes: Sequence[BinAxis], title: str = ""
    ) -> None:
        """Write a TH1D, TH2D or TH3D. An axis without edges numbers its bins."""
        import boost_histogram as bh

        def converted(axis: BinAxis) -> Any:
            if axis.edges is None:
                return bh.axis.Regular(
                    axis.size, 0, axis.size, __dict__={"label": axis.label or "bin"}
                )
            return bh.axis.Variable(axis.edges, __dict__={"label": axis.label})

        histogram = bh.Histogram(*map(converted, axes))
        histogram.title = title  # type: ignore[attr-defined]
        histogram[...] = values
        with np.errstate(invalid="ignore", over="ignore"):  # its statistics, with infinite values
            self._top[path] = histogram

    def graph(self, path: str, points: Floats, title: str, labels: Sequence[str]) -> None:
        """Write a TGraph through points of shape (points, 2)."""
        import uproot

        texts = (text.replace(";", ",") for text in (title, *labels))  # ROOT splits titles there
        self._top[path] = uproot.as_TGraph({"x": points[:, 0], "y": points[:, 1]}, *texts)

    def tree(self, path: str, columns: Mapping[str, np.ndarray]) -> None:
        """Write a TTree with one entry for each row of the arrays, or add them to it."""
        if path not in self._trees:
            self._trees.add(path)
            types = {name: np.dtype((each.dtype, each.shape[1:])) for name, each in columns.items()}
            self._top.mktree(path, types)
        entries = len(next(iter(columns.values())))
        widest = max(column[:1].size for column in columns.values())
        step = max(1, BASKET // widest)
        for start in range(0, entries, step):
            rows = slice(start, start + step)
            self._top[path].extend({name: column[rows] for name, column in columns.items()})


@contextmanager
def create(path: Path) -> Iterator[RootWriter]:
    """A new ROOT file."""
    import uproot

    # An open file keeps uproot from taking the path for a URL. Toys hardly compress, so be quick.
    with path.open("w+b") as file, uproot.recreate(file, compression=uproot.LZ4(1)) as top:
        yield RootWriter(top)


def read_header(path: PathLike) -> dict[str, Any]:
    """The description in a ROOT file, which is empty unless the file is one of fitkit's."""
    with open_root(existing_file(path)) as top:
        if HEADER not in top or top.classname_of(HEADER) != "TObjString":
            return {}
        text = str(top[HEADER])
    try:
        header = json.loads(text)
    except ValueError as error:
        raise FitkitError(f"{path}:{HEADER} is not valid JSON: {error}. Correct it.") from None
    return header if isinstance(header, dict) else {}


def stored_format(path: PathLike) -> str | None:
    """Which of fitkit's formats a ROOT file is in, if any."""
    return read_header(path).get("format")


def require_header(path: PathLike, kind: str) -> dict[str, Any]:
    """What describes a file of this format, less the format's name and version."""
    header = read_header(path)
    found = header.pop("format", None)
    version = header.pop("version", None)
    header.pop("written_by", None)
    if found != kind:
        other = f"it is a {found} file" if found else f"it has no text {HEADER!r} with a 'format'"
        raise FitkitError(f"{path} is not a {kind} file: {other}. `fitkit show` lists what it has.")
    if version not in range(1, VERSIONS[kind] + 1):
        raise FitkitError(
            f"{path} is in version {version!r} of the {kind} format, and this fitkit reads up to "
            f"{VERSIONS[kind]}. Read it with the fitkit that wrote it, or a newer one."
        )
    return header


def _for_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise FitkitError(f"{value!r} cannot be saved. Use text, numbers, lists and dicts of them.")
