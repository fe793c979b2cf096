import json
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest
from analysis_files import CARD, cost, write

from fitkit import load_result
from fitkit.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command beside a card, and gives its status, its output and its messages."""
    write(tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return run


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from fitkit.cli.main import main\n"
        "try: main(['--help'])\n"
        "finally: print({'numpy', 'pydantic', 'matplotlib', 'uproot'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.endswith("set()\n")


def test_the_version(run):
    assert run("--version") == (0, f"fitkit {metadata.version('fitkit-hep')}\n", "")


def test_fit(run):
    status, out, err = run("fit card.toml --fix slope=0.25 --json")
    assert (status, err) == (0, "")
    assert strict(out)["values"] == pytest.approx(cost().fit(fixed={"slope": 0.25}).values)
    out = run("fit card.toml --plots figures")[1]
    assert "amplitude" in out
    assert "card-spectra.pdf" in out
    assert "exists" in run("fit card.toml --plots figures")[2]


def test_a_fit_at_an_open_end_has_a_status_of_its_own(run, tmp_path):
    text = CARD.replace("limits = [0, 1]", "").replace('"data.root:selected"', str([90] * 5))
    write(tmp_path, text)
    status, _, err = run("fit card.toml")
    assert status == 3
    assert "grid of 'amplitude' ends" in err


def test_scan_show_plot_and_export(run, tmp_path):
    status, out, err = run("scan card.toml --toys 300 --json")
    assert (status, err) == (0, "")
    result = load_result("card-scan.root", cost=cost())
    assert (result.settings["n_toys"], result.settings["seed"]) == (300, 5)
    assert strict(out)["p_values"] == result.p_values.tolist()
    assert strict(run("show card-scan.root --card card.toml --json")[1]) == strict(out)
    (region,) = strict(run("show card-scan.root --cl 0.8 --json")[1])["regions"]
    np.testing.assert_array_equal(region["critical"], result.critical(0.8))
    assert run("show card-scan.root --cl 0.999")[0] == 3

    assert run("plot card-scan.root")[0] == 0
    assert (tmp_path / "card-scan-contours.pdf").read_bytes().startswith(b"%PDF")
    assert "exists" in run("plot card-scan.root")[2]
    overlay = "--overlay card-scan.root:cl68/contour_0 --label ours --label theirs"
    for options in ("--kind critical", "--kind wilks", overlay):
        assert run(f"plot card-scan.root --out a.png --overwrite {options}")[0] == 0
    assert run("plot card-scan.root --at slope=0.5 --out slice.png")[0] == 0
    assert run("export card-scan.root")[:2] == (0, "card-scan-hepdata.tar.gz\n")

    write(tmp_path, CARD.replace("fractional_covariance", "covariance"))
    assert "other inputs" in run("plot card-scan.root --card card.toml --overwrite")[2]


def test_a_profiled_scan_prints_intervals_and_plots(run, tmp_path):
    write(tmp_path, CARD + 'over = "amplitude"\ncl = 0.9')
    (region,) = strict(run("scan card.toml --json")[1])["regions"]
    ((low, high),) = load_result("card-scan.root").intervals("amplitude", 0.9)
    assert [(own["low"], own["high"]) for own in region["intervals"]] == [(low, high)]
    assert run("plot card-scan.root --out a.png")[0] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out mc.root", "exists"),
        ("--out mc.root --overwrite", "may be an input"),
        ("--out card.toml/a.root", "cannot be written"),
        ("--out a.txt", "End its name in .root"),
        ("--cl 0.999", "too few"),
        ("--cl 90", "such as 0.9"),
    ],
)
def test_a_scan_is_refused_before_it_starts(run, monkeypatch, options, message):
    monkeypatch.setattr("fitkit.scan.scanner.FCScanner.scan", pytest.fail)
    status, out, err = run(f"scan card.toml {options}")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit crad.toml", "Did you mean 'card.toml'"),
        ("fit mc.root", "is not a card"),
        ("fit card.toml --fix slope", "NAME=NUMBER"),
        ("fit card.toml --fix slop=1", "Did you mean 'slope'"),
        ("plot mc.root", "not a fitkit result"),
        ("plot card.toml", "not a ROOT file"),
        ("plot study.json", "--plots DIR"),
        ("show mc.root --cl 0.9", "apply to a saved scan"),
    ],
)
def test_a_mistake_prints_one_message(run, line, message):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_show_lists_files_and_leaves_names_as_text(run, tmp_path):
    assert [own["shape"] for own in strict(run("show mc.root --json")[1])] == [[6, 5, 5], [5, 5]]
    assert strict(run("show card.toml --json")[1])["experiments"][0]["observed"] == 189
    (tmp_path / "a.csv").write_text("[bold]x,y [/cm]\n1,2\n3,4\n")
    out = run("show a.csv")[1]
    assert "[bold]x" in out
    assert "y [/cm]" in out
    write(tmp_path, CARD.replace("experiments.far", 'experiments."[/far]"'))
    assert "[/far]" in run("show card.toml")[1]
