"""Every study from a card, with its plot."""

import json

import analysis_files
import pytest

from fitkit import FCScanner, FitkitError, ToyFactory, read_card
from fitkit.cli.main import main
from fitkit.studies import cls

CARD = analysis_files.CARD.replace("[scan]", "fractional_sources.flux = 0.05\n\n[scan]")
STUDIES = """
[p_value]
point.amplitude = 0
relative_error = 0.1

[sensitivity]
truth = { amplitude = 0.3, slope = 0 }
n_toys = 256
n_experiments = 200
cl = 0.68

[cls]
strength = "amplitude"
over.amplitude = { start = 0, stop = 1, count = 11 }
fixed.slope = 0
method = "asymptotic"

[goodness_of_fit]
n_toys = 500

[impacts]

[coverage]
over.amplitude = [0, 0.5]
fixed.slope = 0
n_experiments = 200
"""


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["study", *map(str, arguments)])
    return stop.value.code


def test_all_the_studies_of_a_card_run_and_agree_with_a_script(tmp_path, capsys):
    card = analysis_files.write(tmp_path, CARD + STUDIES)
    assert run(card, "--json") == 0
    found = json.loads(capsys.readouterr().out)
    cost = analysis_files.cost(fractional_sources={"flux": 0.05})
    scanner = FCScanner(cost, ToyFactory(cost, seed=5))
    p = scanner.p_value({"amplitude": 0}, relative_error=0.1)
    assert found["p_value"]["value"] == pytest.approx(p.value, rel=0.3)
    over = {"amplitude": found["cls"]["parameters"][0]["nodes"]}
    limit = cls(scanner, "amplitude", over=over, fixed={"slope": 0}, method="asymptotic").observed
    (interval,) = found["cls"]["observed"]["intervals"]
    assert interval["high"] == pytest.approx(limit.upper_limit("amplitude", 0.95))
    assert found["sensitivity"]["cl"] == 0.68
    assert found["sensitivity"]["expected"]["0"]["contours"]
    assert found["goodness_of_fit"]["dof"] == 3
    assert found["impacts"]["sources"]["flux"]["impacts"]["amplitude"][1] < 0
    assert len(found["coverage"]["wilks"]["0.9"]) == 2


def test_a_refusal_does_not_lose_the_other_studies(tmp_path, capsys):
    card = analysis_files.write(tmp_path, analysis_files.CARD + STUDIES)
    assert run(card, "impacts", "goodness-of-fit", "--plots", tmp_path) == 3
    printed = capsys.readouterr()
    assert "no named systematic" in printed.err
    assert "from 500 toys" in printed.out
    assert (tmp_path / "card-goodness_of_fit.png").exists()


def test_log_axes_go_to_the_studies_that_scan_the_parameter(tmp_path, monkeypatch):
    scales = []

    def note_scale(ax, paths, overwrite):
        scales.append(ax.get_xscale())
        return paths

    monkeypatch.setattr("fitkit.cli.figures.write", note_scale)
    card = analysis_files.write(tmp_path, CARD + STUDIES)
    assert run(card, "cls", "--plots", tmp_path, "--log", "amplitude", "--log", "slope") == 0
    assert run(card, "cls", "--plots", tmp_path, "--log", "amplitud") == 1
    assert scales == ["log"]


def test_asymptotic_cls_does_not_profile_the_shape_of_the_signal(tmp_path, capsys):
    table = '[cls]\nstrength = "amplitude"\nmethod = "asymptotic"\n'
    assert run(analysis_files.write(tmp_path, CARD + table)) == 1
    assert "cannot profile 'slope'" in capsys.readouterr().err
    assert run(analysis_files.write(tmp_path, CARD + table + "over = ['amplitude', 'slope']")) == 0


def test_mistakes_are_found_when_the_card_is_read(tmp_path, capsys):
    assert run(analysis_files.write(tmp_path)) == 1
    assert "asks for no study" in capsys.readouterr().err
    with pytest.raises(FitkitError, match=r"p_value\.point.*Did you mean 'amplitude'"):
        read_card(analysis_files.write(tmp_path, CARD + "[p_value]\npoint.amplitud = 0"))
    with pytest.raises(FitkitError, match="'truth' is missing"):
        read_card(analysis_files.write(tmp_path, CARD)).study("sensitivity")
