"""What a file holds."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fitkit.errors import FitkitError
from fitkit.files import hepdata, root, trees
from fitkit.files.binned import BinAxis, Binned, Flow
from fitkit.files.matrices import square_matrix
from fitkit.files.paths import PathLike, choose, format_suffix, reading, split_source
from fitkit.files.read import FORMATS, from_numpy, open_numpy
from fitkit.files.tables import TextTable, read_table


@dataclass(frozen=True, eq=False)
class Entry:
    """One thing in a file.

    Attributes
    ----------
    name
        What follows the colon in a source.
    kind
        ROOT's class or a branch's type, or "array", "variable", "error" or "column".
    shape
        The shape of its values, or the number of entries of a tree or branch.
    title, axes, flow
        As `read` gives them.
    problem
        Why it cannot be read as numbers, with the way out; None if it can.
    """

    name: str
    kind: str
    shape: tuple[int, ...] | None = None
    title: str = ""
    axes: tuple[BinAxis, ...] = ()
    flow: tuple[Flow, ...] = ()
    problem: str | None = None


def list_contents(source: PathLike) -> tuple[Entry, ...]:
    """List the objects, branches, arrays, variables or columns of a file.

    "file:name" lists only that object, folder or tree.
    """
    path, name = split_source(source)
    lister = {"root": _root, "numpy": _numpy, "hepdata": _hepdata, "table": _table}
    entries = tuple(lister[FORMATS.get(format_suffix(path), "table")](path))
    if name is None:
        return entries
    inside = tuple(e for e in entries if f"{e.name}/".startswith(f"{name.strip('/')}/"))
    if not inside:
        choose("object", name, [entry.name for entry in entries], path)
    return inside


def _entry(name: str, kind: str, get: Callable[[], Binned]) -> Entry:
    try:
        with reading(name, kind):
            binned = get()
    except FitkitError as error:
        return Entry(name, kind, problem=str(error))
    return Entry(name, kind, binned.shape, binned.title, binned.axes, binned.flow)


def _root(path: Path) -> Iterator[Entry]:
    def get(top: Any, name: str, kind: str) -> Binned:
        root.check_class(kind, name)
        return root.from_root(root.load(top, name), name, fold=False)

    with root.open_root(path) as top:
        for name, kind in root.class_names(top).items():
            if not re.fullmatch(root.TREE, kind):
                yield _entry(name, kind, partial(get, top, name, kind))
                continue
            tree = root.load(top, name)
            yield Entry(name, kind, (tree.num_entries,), tree.title if trees.is_ttree(tree) else "")
            for key, branch in trees.branches(tree).items():
                yield Entry(f"{name}/{key}", branch.typename, (tree.num_entries,))


def _numpy(path: Path) -> Iterator[Entry]:
    with open_numpy(path) as arrays:

        def get(name: str) -> Binned:
            return from_numpy(arrays[name], name)

        yield from (_entry(name, "array", partial(get, name)) for name in arrays)


def _hepdata(path: Path) -> Iterator[Entry]:
    variables, independent = hepdata.load(path)
    for name, variable in variables.items():
        yield _entry(name, "variable", partial(hepdata.arrange, variable, independent, name))
        with reading(path, "a HEPData table"):
            labels = list(hepdata.errors_by_label(variable))
        for label in labels:
            get = partial(hepdata.arrange, variable, independent, f"{name}/{label}", (label, ""))
            yield _entry(f"{name}/{label}", "error", get)


def _table(path: Path) -> Iterator[Entry]:
    def get(table: TextTable, index: int) -> Binned:
        return Binned(table.numbers(index))

    def whole(table: TextTable) -> Binned:
        return square_matrix(table, symmetric=True) or Binned(table.matrix().squeeze())

    table = read_table(path)
    if table.column_labels or not table.names:
        yield _entry("", "array", partial(whole, table))
        return
    for index, name in enumerate(table.names):
        yield _entry(name or str(index), "column", partial(get, table, index))
