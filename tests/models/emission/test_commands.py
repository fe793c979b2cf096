import json

import numpy as np
import pytest

from fitkit import FitkitError
from fitkit.cli.main import main
from fitkit_models.emission import Event, emission_limits

FIGURES = ("stack.png", "energies.png")


def test_maps_and_an_area_give_the_limit_for_nothing_seen(sky, aeff_file, limit):
    maps = [sky.flat("a.fits", object="A"), sky.flat("b.fits", mu=2 * sky.mu)]
    result = json.loads(limit(*maps, "--aeff", aeff_file, "--json", "--no-redshift"))
    expected = emission_limits([Event(path, aeff_file) for path in maps], redshift=False)
    assert result == expected.to_dict()
    assert [event["name"] for event in result["events"]] == ["A", "b"]
    assert result["events"][0]["count_limit"] == pytest.approx(np.log(10), rel=2e-4)
    assert result["combined"]["e_iso_limit_erg"] < result["events"][0]["e_iso_limit_erg"]
    text = limit(maps[0], "--aeff", aeff_file)
    assert "nothing seen, no background" in text
    assert "taken as certain" in text


def test_maps_of_one_file_name_in_two_folders_are_two_events(sky, aeff_file, limit):
    for folder in "ab":
        (sky.folder / folder).mkdir()
    maps = [sky.flat("a/map.fits", mjd_obs=60000), sky.flat("b/map.fits", mjd_obs=60001)]
    result = json.loads(limit(*maps, "--aeff", aeff_file, "--json"))
    assert len({event["name"] for event in result["events"]}) == 2


def test_a_table_of_events(sky, aeff_file, limit, tmp_path):
    path = sky.flat()
    rows = [f"{n},{ts}" for n in range(4) for ts in 10 * n + np.linspace(0, 1, 60)]
    (tmp_path / "trials.csv").write_text("\n".join(["n,ts", *rows]))
    (tmp_path / "runs.txt").write_text("60000 60001\n60003 60004\n")
    (tmp_path / "events.csv").write_text(
        "name,map,time,aeff,uptime,ts,ts_samples\n"
        "on,flat.fits,60000.500,IC86-TabulatedAeff.txt,runs.txt,10.5,trials.csv\n"
        "off,flat.fits,60002.000,IC86-TabulatedAeff.txt,runs.txt,0.5,trials.csv\n"
    )
    result = json.loads(limit("--events", tmp_path / "events.csv", "--json"))
    on, off = result["events"]
    assert on["count_limit"] == pytest.approx(3.8897, abs=1e-3)
    assert off["fluence_limit_gev_cm2"] is None
    assert "uptime" in off["fluence_reason"]
    assert result["combined"]["e_iso_limit_erg"] == on["e_iso_limit_erg"]
    options = ("--ts", 10.5, "--ts-samples", tmp_path / "trials.csv", "--json")
    alone = json.loads(limit(path, "--aeff", aeff_file, *options))
    assert alone["combined"] == result["combined"]


def test_mistakes_are_explained(sky, aeff_file, limit, tmp_path):
    path = sky.flat()
    assert "no effective area" in limit(path)
    assert "either sky maps or --events" in limit("--aeff", aeff_file)
    assert "leave out the neutrinos" in limit(path, "--aeff", aeff_file, "--neutrinos", "none")
    assert "twice" in limit(path, path, "--aeff", aeff_file)
    assert "describes one event" in limit(path, path, "--aeff", aeff_file, "--ts", 1)
    assert "E⁻² has index 2" in limit(path, "--aeff", aeff_file, "--index", -2)
    assert "Did you mean 'kernel'" in limit(path, "--aeff", aeff_file, "--density", "kernal")
    (tmp_path / "events.csv").write_text("map,uptme\nflat.fits,runs.txt\n")
    assert "Call it 'uptime'" in limit("--events", tmp_path / "events.csv", "--aeff", aeff_file)


@pytest.mark.parametrize("interval", ["central", "likelihood-ratio"])
def test_plots_stay_in_their_folder(sky, aeff_file, limit, tmp_path, interval):
    path = sky.flat(object="../$x^$")
    limit(path, "--aeff", aeff_file, "--interval", interval, "--plots", tmp_path / "plots")
    names = {file.name for file in (tmp_path / "plots").iterdir()}
    assert names == {"1-____x__.png", "1-____x__-sky.png"}


@pytest.mark.parametrize("name", ["stack.png", "2-b.png"])
def test_a_plot_is_replaced_only_if_asked(sky, aeff_file, limit, tmp_path, monkeypatch, name):
    (tmp_path / name).write_text("mine")
    arguments = sky.flat("a.fits"), sky.flat("b.fits", mu=2 * sky.mu), "--aeff", aeff_file
    with monkeypatch.context() as patch:
        patch.setattr("fitkit_models.emission.emission_limits", None)  # refused before the work
        assert "--overwrite" in limit(*arguments, "--plots", tmp_path)
    assert (tmp_path / name).read_text() == "mine"
    if name == "stack.png":
        monkeypatch.setattr("fitkit_models.emission.plots.sheets.MAX_EVENTS_DRAWN", 0)
        limit(*arguments, "--plots", tmp_path, "--overwrite")
        assert (tmp_path / name).stat().st_size > 10_000


@pytest.mark.parametrize("name", ["limits.json", "stack.png"])
def test_the_example_replaces_no_file_unasked(tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit, match="1"):
        main(["example", "o1-limits", "--out", str(tmp_path)])
    assert "--overwrite" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_stack_has_a_plot_and_each_file_is_named(sky, aeff_file, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("fitkit_models.emission.plots.sheets.MAX_EVENTS_DRAWN", 0)
    maps = [sky.flat("a.fits"), sky.flat("b.fits", mu=2 * sky.mu)]
    with pytest.raises(SystemExit, match="0"):
        main(["limit", *map(str, [*maps, "--aeff", aeff_file, "--plots", tmp_path, "--json"])])
    captured = capsys.readouterr()
    assert json.loads(captured.out)["combined"]["e_iso_limit_erg"] > 0
    assert captured.err.split() == ["Written:", *(str(tmp_path / name) for name in FIGURES)]
    assert (tmp_path / "stack.png").stat().st_size > 10_000


def test_a_map_and_an_area_in_each_others_place(sky, aeff_file, area, limit):
    path = sky.flat()
    for swapped in (aeff_file, area(1, 2)):
        with pytest.raises(FitkitError, match="Give the map first"):
            Event(swapped, path)
    assert "where the effective area belongs" in limit(aeff_file, "--aeff", path)


def test_mistakes_in_python_are_explained(sky, area):
    path = sky.flat()
    with pytest.raises(FitkitError, match=r"Give Event\("):
        emission_limits(path)
    with pytest.raises(FitkitError, match=r"Spectrum\(index"):
        emission_limits(Event(path, area(1)), spectrum=2.5)
    with pytest.raises(FitkitError, match=r"Give Search\("):
        Event(path, area(1), search="sample.txt")


def test_python_takes_the_word_for_no_neutrinos_that_messages_name(sky, area):
    event = Event(sky.flat(), area(1), seen=0, expected_background=1, neutrinos="none")
    assert len(event.neutrinos) == 0


def test_the_example_gives_table_2_offline(tmp_path):
    with pytest.raises(SystemExit, match="0"):
        main(["example", "o1-limits", "--out", str(tmp_path)])
    events = json.loads((tmp_path / "limits.json").read_text())["events"]
    assert [own["count_limit"] for own in events] == pytest.approx([2.3, 2.2, 2.3], abs=0.15)
    fluences = [own["fluence_limit_gev_cm2"] for own in events]
    assert fluences == pytest.approx([0.80, 0.40, 0.45], rel=0.1)
    assert len(list(tmp_path.glob("*.png"))) == 8
