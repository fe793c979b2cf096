"""A matrix as spreadsheets and pandas save it reads as the bare numbers do, or is refused."""

import boost_histogram as bh
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fitkit import CostFunction, Dataset, FitkitError, Model, Parameter, read_array, read_card
from fitkit.files.contents import list_contents

MATRIX = np.array([[4, 1, 0.5], [1, 9, -2], [0.5, -2, 16]])
LOWER = np.tri(3, dtype=bool)
SIGNAL = Parameter("signal", [0, 1])
COUNTS = [25, 31, 12]
LABELS = [
    ["inner run 1", "inner run 2", "outer"],
    ["1-2", "2-2.5", "2.5-3"],
    ["0", "1", "2"],
    ["0.25", "0.75", "1.5"],
    ["ee", "ee", "s"],
]


def text(labels=None, corner="", separator=",", kept=None, matrix=MATRIX):
    cells = np.char.mod("%g", matrix)
    rows = (cells if kept is None else np.where(kept, cells, "")).tolist()
    if labels:
        if separator == " ":
            labels = [f'"{label}"' for label in labels]
        rows = [[label, *row] for label, row in zip(labels, rows, strict=True)]
        rows.insert(0, labels if corner is None else [corner, *labels])
    table = "\n".join(separator.join(row) for row in rows)
    return table.replace(".", ",") if separator == ";" else table


@pytest.fixture
def file(tmp_path):
    def write(content, name="t.csv"):
        (tmp_path / name).write_text(content)
        return str(tmp_path / name)

    return write


def cost(covariance, data=COUNTS):
    model = Model.from_grid([SIGNAL], [[20, 30, 10], [22, 33, 11]], covariance=covariance)
    return CostFunction(model, data)(0)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("corner", ["", "bin", None])
@pytest.mark.parametrize("separator", ",;\t ")
def test_labels_are_not_values(file, labels, corner, separator):
    uneven = MATRIX + np.tri(3)
    path = file("Covariance\n\n" + text(labels, corner, separator, matrix=uneven))
    assert_array_equal(read_array(path), uneven)
    assert_array_equal(read_array(f"{path}:3"), uneven[:, 2])
    assert [entry.shape for entry in list_contents(path)] == [(3, 3)]


@pytest.mark.parametrize("matrix", [MATRIX, np.ones((3, 3)), np.full((3, 2), 0.5), np.eye(3)])
def test_a_first_row_that_equals_the_first_column_is_no_header(file, matrix):
    assert_array_equal(read_array(file(text(matrix=matrix))), matrix)


@pytest.mark.parametrize("labels", [None, *LABELS[:3]])
@pytest.mark.parametrize("kept", [LOWER, LOWER.T])
@pytest.mark.parametrize("separator", ",;\t ")
def test_a_triangle_is_mirrored_only_if_it_is_symmetric(file, labels, kept, separator):
    path = file(text(labels, separator=separator, kept=kept))
    assert_array_equal(read_array(path, symmetric=True), MATRIX)
    with pytest.raises(FitkitError, match="one triangle"):
        read_array(path)


@pytest.mark.parametrize("above", ["Covariance,,\n,,\n", "Covariance of 2024\n", "a,b,c\n"])
@pytest.mark.parametrize("kept", [LOWER, LOWER.T])
def test_a_triangle_under_a_title_or_a_header(file, above, kept):
    assert_array_equal(read_array(file(above + text(kept=kept)), symmetric=True), MATRIX)


def test_a_triangle_is_a_covariance_in_python_and_in_a_card(file):
    path = file(text(LABELS[0], kept=LOWER))
    card = f"""
        parameters.signal.nodes = [0, 1]
        [experiments.far]
        data = {COUNTS}
        expected = [[20, 30, 10], [22, 33, 11]]
        covariance = "t.csv"
    """
    assert cost(path) == read_card(file(card, "card.toml")).cost(0) == cost(MATRIX)


def test_labels_are_matched_with_the_names_of_the_data(file):
    data = bh.Histogram(bh.axis.StrCategory(["a", "b", "c"]))
    data[...] = COUNTS
    moved = MATRIX[np.ix_([2, 0, 1], [2, 0, 1])]
    assert cost(file(text(["c", "a", "b"], matrix=moved)), data) == cost(MATRIX)
    mixed = file(",b,c,a\nc,-2,16,0.5\na,1,0.5,4\nb,9,-2,1")
    assert cost(mixed, data) == cost(MATRIX)
    with pytest.raises(FitkitError, match="different orders"):
        cost(mixed)
    with pytest.raises(FitkitError, match="'c' in the data but 'd'"):
        cost(file(text(["a", "b", "d"])), data)


def test_labels_must_place_the_bins_of_a_table_that_was_sorted(file):
    data = Dataset.read(file("low,high,n\n2,2.5,31\n1,2,25\n2.5,3,12", "data.csv") + ":n")
    assert cost(file(text(LABELS[1])), data) == cost(MATRIX)
    with pytest.raises(FitkitError, match="either order"):
        cost(file(text(LABELS[0])), data)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (",a,b\na,1,0\nc,0,1", "line 3: the first column holds labels such as 'c'"),
        (",a,b\n0,1,0\n1,0,1", "labels such as '0'"),
        ("a,1,0\nb,0,1", "same ones over its columns"),
        (",1-2,2-3\n1-2,1,0\n2-4,0,1", "line 1: the first cell is empty, as above a column"),
        (",10-20,2-10\n10-20,1,0\n2-10,0,1", "not in rising order"),
        (",a,b,c\na,1,0,0\nb,0,,0\nc,0,0,1", "line 3 has 2 number"),
        (",a,b\na,1,0\nb,x,1", "line 3, cell 2: 'x'"),
        (",a,b,Total\na,1,0,1\nb,0,1,1\nTotal,1,1,2", "looks like a sum"),
        ("15%,1%\n1%,12 %", "'15%' is a percentage"),
    ],
)
def test_what_is_in_doubt_is_refused(file, content, message):
    with pytest.raises(FitkitError, match=message):
        read_array(file(content), symmetric=True)
