import pickle

import hist
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fitkit.errors import FitkitError
from fitkit.model.dataset import Dataset

GRID = np.array([[1, 2], [3, 4], [5, 6]])
EDGES = [[0, 1, 2, 4], [-1, 0, 1]]


def test_counts_are_a_flat_frozen_copy():
    values = np.array([1.5, -2])
    data = Dataset(values, label="far")
    values[0] = 9
    assert_array_equal(data.counts, [1.5, -2])
    assert not data.counts.flags.writeable
    assert not data.used.flags.writeable
    assert Dataset(6).shape == (1,)
    assert repr(pickle.loads(pickle.dumps(data))) == "<Dataset 'far', (2,), total -0.5>"


@pytest.mark.parametrize(("order", "flat"), [("C", [1, 2, 3, 4, 5, 6]), ("F", [1, 3, 5, 2, 4, 6])])
def test_everything_flattens_in_one_order(order, flat):
    data = Dataset(GRID, edges=EDGES, order=order, mask=GRID == 2)
    assert_array_equal(data.counts, flat)
    assert_array_equal(data.counts[~data.used], [2])
    assert_array_equal(data.flatten(GRID), flat)
    assert_array_equal(data.flatten(flat), flat)
    assert_array_equal(data.unflatten(data.counts), GRID)
    assert sorted(data.counts[data.within(1, None).used]) == [3, 4, 5, 6]
    assert sorted(data.counts[data.within(0, 1, axis=1).used]) == [4, 6]
    assert data.used.sum() == 5


def test_channels():
    data = Dataset({"e": GRID, "mu": [7, 8]}, edges={"mu": [0, 1, 2]}, mask={"e": [0, -1]})
    assert data.shape == (8,)
    assert_array_equal(data.counts[data.used], [2, 3, 4, 5, 7, 8])
    assert_array_equal(data.flatten({"mu": [7, 8], "e": GRID}), data.counts)
    assert_array_equal(data.unflatten(data.counts, "e"), GRID)
    assert not data.within(0, 1, channel="mu").used[7]
    for values, message in (
        ({"e": GRID}, "no channel 'mu' in the prediction"),
        ({"e": GRID.T, "mu": [7, 8]}, r"\(3, 2\) in the data's 'e' but \(2, 3\)"),
    ):
        with pytest.raises(FitkitError, match=message):
            data.flatten(values)


def test_histograms_bring_their_axes_and_masked_arrays_their_mask():
    data = Dataset(hist.Hist.new.Reg(2, 0, 4, label="E").Double().fill([3]))
    assert data.axes[0].label == "E"
    with pytest.raises(FitkitError, match="edge 1 is 2 in the data but 3 in the prediction"):
        data.flatten(hist.Hist.new.Var([0, 3, 4]).Double())
    assert_array_equal(Dataset(np.ma.masked_invalid([1, np.nan])).used, [True, False])


def test_reading(tmp_path):
    (tmp_path / "n.csv").write_text("E,n\n0.5,4\n2,5\n")
    (tmp_path / "edges.txt").write_text("# the bin edges\n0 1 3")
    data = Dataset.read(f"{tmp_path}/n.csv:n", edges=tmp_path / "edges.txt")
    assert_array_equal(data.counts, [4, 5])
    assert_array_equal(data.axes[0].edges, [0, 1, 3])
    both = Dataset.read({"a": f"{tmp_path}/n.csv:n", "b": tmp_path / "edges.txt"})
    assert_array_equal(both.counts[both.channel("b").bins], [0, 1, 3])
    with pytest.raises(FitkitError, match=r"Name the one.*n\.csv:n"):
        Dataset.read(tmp_path / "n.csv")
    np.save(tmp_path / "bad.npy", [1, np.nan])
    with pytest.raises(FitkitError, match=r"bad\.npy.*nan at index \[1\]"):
        Dataset.read(tmp_path / "bad.npy")


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ([], {}, "no bins"),
        ({}, {}, "one or more"),
        ([1, np.inf], {}, "inf at index"),
        ("data.root:h", {}, "Dataset.read"),
        (GRID, {"order": "root"}, "order"),
        (GRID, {"edges": EDGES[::-1]}, r"make \(2, 3\) bins"),
        ([1, 2], {"edges": [0, 2, 1]}, "1 after 2"),
        (GRID, {"mask": GRID.T > 3}, "mask has shape"),
        (GRID, {"mask": [0, 1, 0, 0, 1, 0]}, "true or false"),
        (GRID, {"mask": [6]}, "position 6"),
        (GRID, {"mask": GRID > 0}, "Every bin"),
        ({"nue": [1]}, {"mask": {"nu_e": [0]}}, "Did you mean 'nue'"),
    ],
)
def test_mistakes(counts, options, message):
    with pytest.raises(FitkitError, match=message):
        Dataset(counts, **options)


def test_variances_may_be_masked_only_where_the_counts_are():
    variances = np.ma.array([2, 4, 6], mask=[False, True, False])
    data = Dataset({"far": variances / 2}, variances={"far": variances})
    assert_array_equal(data.variances[data.used], [2, 6])
    with pytest.raises(FitkitError, match=r"variances has a masked value at index \[1\]"):
        Dataset([1, 2, 3], variances=variances)


def test_a_ragged_mask_is_refused():
    with pytest.raises(FitkitError, match="The mask has rows that differ"):
        Dataset(GRID, mask=[[True], [True, False]])
