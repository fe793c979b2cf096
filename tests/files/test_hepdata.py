from itertools import permutations, product

import numpy as np
import pytest
import yaml
from numpy.testing import assert_array_equal

from fitkit import Dataset, Model, Parameter
from fitkit.errors import FitkitError, FitkitWarning
from fitkit.files.contents import list_contents
from fitkit.files.graphs import read_graph
from fitkit.files.read import read, read_array
from fitkit.model.derived import in_data_order
from fitkit.model.model_files import matrix_on_bins


@pytest.fixture
def table(tmp_path):
    def variable(name, rows):
        values = [
            dict(zip(("low", "high"), row, strict=True)) if type(row) is tuple else {"value": row}
            for row in rows
        ]
        return {"header": {"name": name.strip(), "units": "GeV"}, "values": values}

    def write(dependent, **independent):
        content = {
            "dependent_variables": [variable(*item) for item in dependent.items()],
            "independent_variables": [variable(*item) for item in independent.items()],
        }
        (tmp_path / "t.yaml").write_text(yaml.safe_dump(content))
        return tmp_path / "t.yaml"

    return write


def test_variables_by_name_or_position(table):
    path = table({"seen: all": [1, 2], "n": ["1e-3", 4], "n ": [5, 6]}, E=[(0, 1), (1, 3)])
    binned = read(f"{path}:seen: all")
    assert_array_equal(binned.values, [1, 2])
    assert_array_equal(binned.axes[0].edges, [0, 1, 3])
    assert binned.axes[0].label == "E [GeV]"
    assert_array_equal(read_array(f"{path}:1"), [1e-3, 4])
    assert_array_equal(read_array(f"{path}:n (2)"), [5, 6])
    with pytest.raises(FitkitError, match="3 variables"):
        read(path)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("keys", [[1, 2, 10], [(0, 1), (1, 2), (2, 5)]])
@pytest.mark.parametrize("triangle", [False, True])
def test_a_covariance_in_any_row_order(table, seed, keys, triangle):
    matrix = np.array([[4, 1, 2], [1, 5, 3], [2, 3, 6]])
    cells = [(i, j) for i, j in product(range(3), repeat=2) if i <= j or not triangle]
    i, j = np.random.default_rng(seed).permutation(cells).T
    path = table({"cov": matrix[i, j].tolist()}, a=[keys[k] for k in i], b=[keys[k] for k in j])
    assert_array_equal(read_array(path), matrix)


def test_grids_follow_their_variables_and_other_tables_stay_lists(table):
    grid = table({"n": [1, 2, 3, 4, 5, 6]}, x=[0, 1, 2] * 2, y=["b"] * 3 + ["a"] * 3)
    assert_array_equal(read_array(grid), [[1, 4], [2, 5], [3, 6]])
    uneven = read(table({"n": [1, 2, 3]}, x=[(0, 1), (0, 1), (1, 2)], y=[(0, 1), (1, 2), (0, 2)]))
    assert_array_equal(uneven.values, [1, 2, 3])
    assert uneven.axes[0].names[2] == "1 to 2; 0 to 2"


def test_mistakes(table):
    with pytest.raises(FitkitError, match="value 1 is '< 3'"):
        read(table({"n": [1, "< 3"]}))
    path = table({"n": [1, 2]}, x=[1])
    with pytest.raises(FitkitError, match="2 values, but"):
        read(path)
    for text, message in (("comment: a\n---\nname: b", "submission"), ("a: [", "line")):
        path.write_text(text)
        with pytest.raises(FitkitError, match=message):
            read(path)


def test_a_missing_value_is_nan_and_is_masked_in_data(table):
    path = table({"n": [5, "-", 3, ""]}, x=[4, 3, 2, 1])
    assert_array_equal(read_array(path), [np.nan, 3, np.nan, 5])
    data = Dataset.read(path)
    assert_array_equal(data.used, [False, True, False, True])
    assert_array_equal(data.counts, [0, 3, 0, 5])
    with pytest.raises(FitkitError, match="finite"):
        Dataset(read_array(path))
    with pytest.raises(FitkitError, match="finite"):
        Model.from_grid([Parameter("mu", [0, 1])], [path, path])
    plane = table({"n": [1, "-", 3, 4]}, x=[0, 0, 1, 1], y=[0, 1, 0, 1])
    assert_array_equal(read_array(plane), [[1, np.nan], [3, 4]])


WITH_ERRORS = """
independent_variables:
- header: {name: x}
  values: [{low: 1, high: 2}, {low: 0, high: 1}, {low: 2, high: 3}]
dependent_variables:
- header: {name: dN/dx}
  values:
  - value: 200
    errors:
    - {symerror: 5%, label: stat}
    - {asymerror: {plus: -4, minus: 2}, label: 'sys,e/mu'}
    - {symerror: 7}
    - {symerror: 1e-1}
  - value: 10
    errors:
    - {asymerror: {plus: '', minus: -30%}, label: 'sys,e/mu'}
    - {symerror: 3, label: stat}
  - {value: 1}
"""


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dN/dx", [10, 200, 1]),
        ("dN/dx/stat", [3, 10, 0]),
        ("0/stat/minus", [-3, -10, 0]),
        ("0/sys,e/mu", [1.5, -3, 0]),
        ("0/sys,e/mu/plus", [0, -4, 0]),
        ("0/sys,e/mu/up", [10, 196, 1]),
        ("0/sys,e/mu/down", [7, 202, 1]),
        ("0/error", [0, 7, 0]),
        ("0/error (2)", [0, 0.1, 0]),
    ],
)
def test_errors_are_read_by_their_labels(tmp_path, name, expected):
    (tmp_path / "t.yaml").write_text(WITH_ERRORS)
    binned = read(f"{tmp_path}/t.yaml:{name}")
    assert_array_equal(binned.values, expected)
    assert_array_equal(binned.axes[0].edges, [0, 1, 2, 3])


def test_errors_are_listed_and_do_not_make_data_weighted(tmp_path):
    path = tmp_path / "t.yaml"
    path.write_text(WITH_ERRORS)
    assert Dataset.read(path).variances is None
    assert [entry.name for entry in list_contents(path)][:3] == [
        "dN/dx",
        "dN/dx/stat",
        "dN/dx/sys,e/mu",
    ]
    with pytest.raises(FitkitError, match=r"no error 'stats'\. Did you mean 'stat'"):
        read(f"{path}:0/stats")


MATRIX = np.array([[100.0, 20, 2], [20, 25, 1], [2, 1, 1]])
COUNTS = np.array([120, 65, 18])
ORDERED_BINS = [
    [1, 2, 3],
    [(0, 100), (100, 200), (200, np.inf)],
    [(0, 1), (2, 3), (5, 9)],
    [0, 1, (2, 9)],
    ["<50", "50-100", "$\\geq 100$"],
    ["[-2, -1)", "[-1, 0)", "[0, 1)"],
    ["bin 9", "bin 10", "bin 11"],
]
CATEGORIES = ["ee", "mumu", "emu"]


def covariance(table, bins, rows, columns=(0, 1, 2)):
    i, j = np.transpose(list(product(rows, columns)))
    return table({"cov": MATRIX[i, j].tolist()}, a=[bins[k] for k in i], b=[bins[k] for k in j])


def spectrum(table, bins, rows):
    return read(table({"n": COUNTS[list(rows)].tolist()}, x=[bins[k] for k in rows]))


def model(**systematics):
    mu = Parameter("mu", [0, 1, 2])
    return Model.from_function([mu], lambda mu: mu * np.array([105, 60, 20]), **systematics)


@pytest.mark.parametrize("bins", ORDERED_BINS)
def test_bins_rise_whatever_the_order_of_the_rows(table, bins):
    for rows in permutations(range(3)):
        data = Dataset(spectrum(table, bins, rows))
        assert_array_equal(data.counts, COUNTS)
        for columns in (rows, range(3)):
            path = covariance(table, bins, rows, columns)
            assert_array_equal(read_array(path), MATRIX)
            assert_array_equal(
                in_data_order(model(covariance=path), data).covariance.values, MATRIX
            )


@pytest.mark.parametrize(
    "bins", [CATEGORIES, ["SR3", "SR2", "SR1"], [2, 1, 2], [(1, 2), (0, 1), (0, 2)]]
)
def test_categories_and_bins_that_repeat_or_overlap_stay_as_listed(table, bins):
    assert_array_equal(spectrum(table, bins, range(3)).values, COUNTS)


@pytest.mark.parametrize("rows", list(permutations(range(3))))
def test_a_matrix_of_categories_follows_the_names_of_the_bins(table, rows):
    named = spectrum(table, CATEGORIES, range(3))
    for columns in (rows, range(3)):
        path = covariance(table, CATEGORIES, rows, columns)
        assert_array_equal(matrix_on_bins(path, [], Dataset(named)), MATRIX)
        assert_array_equal(
            in_data_order(model(covariance=path), Dataset(named)).covariance.values, MATRIX
        )
        with pytest.warns(FitkitWarning, match="over 100%"):
            fractional = model(fractional_covariance=path)
        shares = in_data_order(fractional, Dataset(named)).fractional_covariance
        assert_array_equal(shares, MATRIX)
        built = Model.from_grid([Parameter("mu", [0, 1])], [named, named], covariance=path)
        assert_array_equal(in_data_order(built, Dataset(COUNTS)).covariance.values, MATRIX)


def test_a_matrix_of_categories_in_two_orders_needs_names(table):
    path = covariance(table, CATEGORIES, (2, 1, 0))
    with pytest.raises(FitkitError, match="different orders"):
        read_array(path)
    with pytest.raises(FitkitError, match="different orders"):
        in_data_order(model(covariance=path), Dataset(COUNTS))
    with pytest.raises(FitkitError, match="different orders"):
        matrix_on_bins(path, [], Dataset(COUNTS))


def test_bin_numbers_may_count_the_rows_of_a_falling_table(table):
    data = Dataset(spectrum(table, ORDERED_BINS[1], (2, 1, 0)))
    path = covariance(table, [1, 2, 3], range(3))
    with pytest.raises(FitkitError, match="may follow either order"):
        in_data_order(model(covariance=path), data)
    assert_array_equal(
        in_data_order(model(covariance=read_array(path)), data).covariance.values, MATRIX
    )


def test_a_curve_keeps_the_order_of_its_points(table):
    path = table({"limit": [4, 5, 6], "other": [7, 8, 9]}, mass=[1, 3, 2])
    graph = read_graph(f"{path}:limit")
    assert_array_equal([graph.x, graph.y], [[1, 3, 2], [4, 5, 6]])
    assert (graph.x_label, graph.y_label) == ("mass [GeV]", "limit [GeV]")


@pytest.mark.parametrize(
    ("limit", "independent", "message"),
    [
        ([4, 5], {"mass": [(0, 1), (1, 2)]}, "is no curve"),
        ([4, 5], {"mass": [1, 2], "width": [1, 2]}, "is no curve"),
        ([4, 5], {"mass": [1, 2, 3]}, "one value a row"),
        ([4, "-"], {"mass": [1, 2]}, "must be finite"),
    ],
)
def test_a_table_that_is_no_curve(table, limit, independent, message):
    with pytest.raises(FitkitError, match=message):
        read_graph(table({"limit": limit}, **independent))
