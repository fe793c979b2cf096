"""Curves, such as published contours."""

import re
from dataclasses import dataclass
from pathlib import Path

from fitkit.arrays import Floats, finite_array
from fitkit.errors import FitkitError
from fitkit.files import hepdata, root
from fitkit.files.paths import PathLike, format_suffix, split_source
from fitkit.files.read import FORMATS, read
from fitkit.files.tables import read_table


@dataclass(frozen=True, eq=False)
class Graph:
    """Points in the order in which they were stored. Only a TGraph2D has `z`."""

    x: Floats
    y: Floats
    z: Floats | None = None
    title: str = ""
    x_label: str = ""
    y_label: str = ""


def read_graph(source: PathLike) -> Graph:
    """Read a curve: a TGraph of any kind, a HEPData table, or two columns of numbers.

    Parameters
    ----------
    source
        "file.root:graph"; "hepdata.yaml:variable", whose independent variable is x; a NumPy file
        or a text table of two columns; or "table.csv:x,y" to choose and order the columns.

    Returns
    -------
    Graph
        With arrays `x` and `y` of shape (points,), in the order in which they were stored.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     path = Path(folder, "limit.txt")
    ...     _ = path.write_text("dm2 amplitude\\n1 0.5\\n10 0.25\\n")
    ...     graph = read_graph(f"{path}:amplitude,dm2")
    >>> graph.x, graph.y_label
    (array([0.5 , 0.25]), 'dm2')
    """
    path, name = split_source(source)
    kind = FORMATS.get(format_suffix(path))
    if kind == "root":
        return _from_root(path, name)
    if kind == "hepdata":
        x, y = hepdata.curve(path, name)
        points = finite_array([x.values, y.values], f"The curve {source}")
        return Graph(points[0], points[1], x_label=x.title, y_label=y.title)
    if kind == "numpy":
        points = finite_array(read(source), f"The curve {source}")
        if points.shape[1:] != (2,):
            raise FitkitError(f"{source} has shape {points.shape}. Save a curve as (points, 2).")
        return Graph(points[:, 0], points[:, 1])
    return _from_table(path, name)


def _from_root(path: Path, name: str | None) -> Graph:
    with root.open_root(path) as top:
        key, kind, _ = root.find(top, path, name)
        if not re.fullmatch(root.GRAPH, kind):
            raise FitkitError(f"{path}:{key} is a {kind}, not a graph. Name a TGraph.")
        graph = root.load(top, key)

        def coordinates(letter: str) -> Floats:
            return finite_array(graph.member(f"f{letter.upper()}"), f"{letter} of {path}:{key}")

        z = coordinates("z") if "2D" in kind else None
        x_label, y_label = root.graph_labels(graph)
        return Graph(coordinates("x"), coordinates("y"), z, root.title_of(graph), x_label, y_label)


def _from_table(path: Path, name: str | None) -> Graph:
    table = read_table(path)
    columns = (
        [table.column(part.strip()) for part in name.split(",")] if name else range(table.width)
    )
    if len(columns) != 2:
        source = f"{path}:{name}" if name else path
        raise FitkitError(
            f"{source} gives {len(columns)} column(s). Choose x and y by name or position, as in "
            f"'{path}:0,1'."
        )
    x, y = columns
    return Graph(table.numbers(x), table.numbers(y), x_label=table.name(x), y_label=table.name(y))
