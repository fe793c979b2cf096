import sys
from types import SimpleNamespace

import boost_histogram as bh
import hist
import numpy as np
import pytest
import uproot
from numpy.testing import assert_allclose, assert_array_equal

from fitkit.errors import FitkitError, FitkitWarning
from fitkit.files.binned import Flow
from fitkit.files.contents import list_contents
from fitkit.files.graphs import read_graph
from fitkit.files.read import read, read_array

VALUES = np.arange(24.0).reshape(4, 3, 2)
EDGES = [np.array([0, 1, 2, 4, 8.0]), np.linspace(-1, 1, 4), np.array([5, 6, 7.0])]


def spilled():
    histogram = hist.Hist.new.Reg(3, 0, 3, label="E").Reg(2, 0, 2, name="angle").Weight()
    return histogram.fill([0.5, -1, 9, 1.5], [1.5, 0.5, 9, 9], weight=[1, 2, 4, 8])


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "run:7 [a].ROOT"
    with path.open("w+b") as stream, uproot.recreate(stream) as out:
        out["fd/h1"] = np.zeros(4), EDGES[0]
        out["fd/h1"] = VALUES[:, 0, 0], EDGES[0]
        out["h2"] = VALUES[:, :, 0], *EDGES[:2]
        out["h3"] = VALUES, EDGES
        out["spilled"] = spilled()
        out["kinds"] = hist.Hist.new.StrCat(["e", "mu"]).Double().fill(["mu"])
        out["curve"] = uproot.as_TGraph({"x": np.array([3.0, 1]), "y": np.array([5.0, 7])})
        out["note"] = "some text"
        out.mktree("fd/events", {"x": "f8"}).extend({"x": [1.0, 2.0]})
    return path


def test_root_histograms_keep_their_axes(file):
    for name, values in {"fd/h1": VALUES[:, 0, 0], "h2": VALUES[:, :, 0], "h3": VALUES}.items():
        binned = read(f"{file}:{name}")
        assert_array_equal(binned.values, values)
        for axis, edges in zip(binned.axes, EDGES, strict=False):
            assert_allclose(axis.edges, edges)
    assert not read_array(f"{file}:fd/h1;1").any()
    assert read(f"{file}:kinds").axes[0].names == ("e", "mu")
    assert_array_equal(read_array(f"{file}:fd/events/x"), [1, 2])


@pytest.mark.parametrize("way", ["file", "uproot", "hist"])
def test_flow_is_reported_and_can_be_folded(file, way):
    with uproot.open(file.open("rb")) as top:
        source = {"file": f"{file}:spilled", "uproot": top["spilled"], "hist": spilled()}[way]
    with pytest.warns(FitkitWarning, match="2 in the underflow of x.*8 in the overflow of y"):
        binned = read(source)
    assert binned.flow == (Flow(0, "underflow", 2), Flow(0, "overflow", 4), Flow(1, "overflow", 8))
    assert [axis.label for axis in binned.axes] == ["E", "angle"]
    assert_array_equal(read_array(source, flow="ignore"), [[0, 1], [0, 0], [0, 0]])
    folded = read(source, flow="fold")
    assert_array_equal(folded.values, [[2, 1], [0, 8], [0, 4]])
    assert_array_equal(folded.variances, folded.values**2)


@pytest.mark.parametrize("under", [False, True])
@pytest.mark.parametrize("over", [False, True])
def test_axes_with_some_flow_bins(under, over):
    histogram = bh.Histogram(
        bh.axis.Regular(2, 0, 2, underflow=under, overflow=over),
        bh.axis.Integer(3, 5),
        bh.axis.IntCategory([7]),
    ).fill([-1, 0.5, 5, 5], [4] * 4, [7] * 4)
    binned = read(histogram, flow="ignore")
    assert_array_equal(binned.values, histogram.values())
    assert [flow.content for flow in binned.flow] == [1] * under + [2] * over
    assert_array_equal(binned.axes[1].edges, [3, 4, 5])
    with pytest.raises(FitkitError, match="categories"):
        read(histogram, flow="fold")


def test_the_bare_uhi_protocol():
    class Bins(list):
        traits = SimpleNamespace(discrete=False, circular=False)

    histogram = SimpleNamespace(
        axes=[Bins([(0, 1), (1, 3)])], values=lambda: np.array([4, 5]), variances=lambda: None
    )
    assert_array_equal(read(histogram).values, [4, 5])
    assert_array_equal(read(histogram).axes[0].edges, [0, 1, 3])


def test_graphs(file, tmp_path):
    graph = read_graph(f"{file}:curve")
    assert_array_equal([graph.x, graph.y], [[3, 1], [5, 7]])
    assert_array_equal(read_array(f"{file}:curve"), [5, 7])
    (tmp_path / "c.txt").write_text("a b c\n1 2 3\n4 5 6\n")
    graph = read_graph(f"{tmp_path}/c.txt:C, 0")
    assert_array_equal([graph.x, graph.y], [[3, 6], [1, 4]])
    assert graph.x_label == "c"
    with pytest.raises(FitkitError, match="3 column"):
        read_graph(tmp_path / "c.txt")
    with pytest.raises(FitkitError, match="TH2D, not a graph"):
        read_graph(f"{file}:h2")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (":fd/h2", "no object 'fd/h2'. Did you mean 'fd/h1'"),
        (":h2/x", "no object 'h2/x'"),
        ("", "8 objects.*Name one"),
        (":note", "TObjString.*In ROOT"),
        (":fd", "TDirectory.*Name an object"),
        (":fd/events", "TTree.*`bins`"),
        (":fd/events/y", "no branch 'y'"),
        ("s:h2", "no file"),
    ],
)
def test_mistakes_name_the_way_out(file, name, message):
    with pytest.raises(FitkitError, match=message):
        read(f"{file}{name}")


def test_damaged_root_files(file):
    content = file.read_bytes()
    for damaged, message in ((content[:600], "complete"), (b"1 2 3", "not a ROOT file")):
        file.write_bytes(damaged)
        with pytest.raises(FitkitError, match=message):
            read(f"{file}:h3")


def test_matrices_from_their_stored_members():
    def matrix(classname, **members):
        return read_array(SimpleNamespace(classname=classname, member=members.get))

    full = matrix("TMatrixT<float>", fNrows=2, fNcols=3, fElements=np.arange(6, dtype=">f4"))
    assert_array_equal(full, [[0, 1, 2], [3, 4, 5]])
    packed = matrix("TMatrixTSym<double>", fNrows=3, fNcols=3, fElements=np.arange(6))
    assert_array_equal(packed, [[0, 1, 2], [1, 3, 4], [2, 4, 5]])


def test_numpy_files(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(VALUES, dtype=">i4"))
    np.savez(tmp_path / "b.npz", counts=VALUES, text=["a"], things=np.array([{}]))
    assert_array_equal(read_array(tmp_path / "a.npy"), VALUES)
    assert_array_equal(read_array(f"{tmp_path}/b.npz:counts"), VALUES)
    for name, message in (("", "3 arrays"), (":text", "real numbers"), (":things", "Object")):
        with pytest.raises(FitkitError, match=message):
            read(f"{tmp_path}/b.npz{name}")
    problems = [entry.problem is not None for entry in list_contents(tmp_path / "b.npz")]
    assert problems == [False, True, True]


def test_text_tables(tmp_path):
    path = tmp_path / "t.csv"
    for text in ("1,2,3", "n\n1\n2\n3", "a,b,c\n1,2,3"):
        path.write_text(text)
        assert_array_equal(read_array(path), [1, 2, 3])
    path.write_text("E_min [GeV],E_max [GeV],n,err_low,err_high\n0,1,5,1,2\n1,3,6,1,2\n")
    assert read_array(path).shape == (2, 5)
    assert_array_equal(read_array(f"{path}:2"), [5, 6])
    assert_array_equal(read(f"{path}:N").axes[0].edges, [0, 1, 3])
    assert read(f"{path}:N").axes[0].label == "E [GeV]"
    assert [entry.name for entry in list_contents(path)][2] == "n"


def test_contents_of_a_root_file(file):
    entries = {entry.name: entry for entry in list_contents(file)}
    assert (entries["h3"].kind, entries["h3"].shape) == ("TH3D", (4, 3, 2))
    assert len(entries["spilled"].flow) == 3
    assert "TObjString" in entries["note"].problem
    inside = [entry.name for entry in list_contents(f"{file}:fd")]
    assert inside == ["fd/h1", "fd/events", "fd/events/x"]


def test_a_pyroot_histogram_is_read_with_its_buffer_emptied(monkeypatch):
    """With a mock of ROOT. validation/test_root_reading.py has the real one."""

    class TH1:
        def __init__(self):
            self.contents = np.zeros(2)

        def GetName(self):
            return "h"

        def BufferEmpty(self):
            self.contents = np.array([3.0, 4.0])

    monkeypatch.setitem(sys.modules, "ROOT", SimpleNamespace(TH1=TH1))
    monkeypatch.setattr(
        uproot, "from_pyroot", lambda h: uproot.to_writable((h.contents, np.arange(3.0)))
    )
    assert_array_equal(read_array(TH1()), [3, 4])


def test_a_curve_in_a_numpy_file(tmp_path):
    np.savez(tmp_path / "c.npz", curve=[[3, 5], [1, 7], [2, 6]], flat=[1, 2])
    graph = read_graph(f"{tmp_path}/c.npz:curve")
    assert_array_equal([graph.x, graph.y], [[3, 1, 2], [5, 7, 6]])
    with pytest.raises(FitkitError, match=r"as \(points, 2\)"):
        read_graph(f"{tmp_path}/c.npz:flat")
