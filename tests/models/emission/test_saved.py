"""Saved results, their tables and their figures."""

import csv
import hashlib
import json
import re
import tarfile

import numpy as np
import pytest
import yaml
from matplotlib.figure import Figure

from fitkit import FitkitError, __version__
from fitkit_models.emission import (
    Event,
    Localisation,
    Neutrinos,
    emission_limits,
    load_limits,
    plots,
)
from fitkit_models.emission.plots.projections import Lambert, Mollweide

NAMES = ['=1+1,"x"', "[a]_$\\input{b}% & c\nd"]


@pytest.fixture
def result(sky, area):
    events = [
        Event(sky.flat("a.fits"), area(1, 2), name=NAMES[0], seen=3, expected_background=0.5),
        Event(sky.flat("b.fits", mu=2 * sky.mu), area(0, 2), name=NAMES[1], time=60000.5),
    ]
    return emission_limits(events, differential=True, n_toys=2000)


def test_a_result_loads_back(result, tmp_path):
    loaded = load_limits(result.save(tmp_path / "limits.json"))
    assert loaded == result
    assert loaded.to_dict() == result.to_dict()
    assert loaded.combined.intervals[0].errors == result.combined.intervals[0].errors
    plots.plot_energies(loaded, ax=Figure().subplots())
    with pytest.raises(FitkitError, match="does not keep the map"):
        plots.plot_sky(loaded.events[0])


def test_out_names_its_inputs_and_show_prints_it(sky, aeff_file, fitkit, tmp_path):
    path = sky.flat(date_obs="2020-02-24T22:22:34.39")
    out = tmp_path / "limits.json"
    options = ("--aeff", aeff_file, "--seen", 2, "--expected-background", 0.1, "--out", out)
    printed = fitkit("limit", path, *options)
    content = json.loads(fitkit("show", out, "--json"))
    (event,) = content["events"]
    assert (content["version"], event["time_utc"]) == (__version__, "2020-02-24T22:22:34.390")
    means = (sky.mu**3 + 3 * sky.mu * 120**2) / (sky.mu**2 + 120**2)
    assert event["distance_mpc"] == pytest.approx(sky.probability @ means, rel=1e-3)
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    assert event["inputs"][0] == {"role": "localisation", "source": str(path), "sha256": checksum}
    shown = fitkit("show", out)
    assert shown.startswith(printed)
    assert checksum[:12] in shown
    assert "--overwrite" in fitkit("limit", path, *options)
    assert "apply to a saved scan" in fitkit("show", out, "--cl", 0.9)
    assert "give --table" in fitkit("limit", path, "--aeff", aeff_file, "--out", tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "cannot be read"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "Upgrade"),
        (lambda text: text.replace('"blind_fraction"', '"other"'), "cannot be read"),
        (lambda text: text.replace('"limit"', '"other"'), "'other', which is not installed"),
    ],
)
def test_a_damaged_result_is_explained(sky, area, fitkit, tmp_path, change, message):
    path = emission_limits(Event(sky.flat(), area(1))).save(tmp_path / "limits.json")
    path.write_text(change(path.read_text()))
    assert message in fitkit("show", path)


def test_csv_keeps_text_as_text(result, fitkit, tmp_path):
    saved = result.save(tmp_path / "limits.json")
    files = fitkit("export", saved, "--out", tmp_path / "table.csv").split()
    tables = []
    for file in files:
        with open(file, newline="", encoding="utf-8") as stream:
            tables.append(list(csv.DictReader(stream)))
    (first, second, combined), decades = tables
    assert [first["name"], second["name"]] == ["'" + NAMES[0], NAMES[1]]
    assert float(first["p_value"]) == result.events[0].p_value.value
    assert float(first["p_value_after_trials"]) == result.catalogue_p_value.value
    assert second["fluence_limit_gev_cm2"] == ""
    assert float(second["fluence_in_view_limit_gev_cm2"]) == result.events[1].fluence_in_view.upper
    assert float(combined["e_iso_limit_erg"]) == result.combined.upper
    assert float(combined["e_iso_limit_error_erg"]) == result.combined.error > 0
    assert float(combined["e_iso_expected_limit_erg"]) == result.combined.expected
    assert float(first["fluence_expected_limit_gev_cm2"]) == result.events[0].fluence.expected
    assert len(decades) == 14
    assert ".csv, in .tex" in fitkit("export", saved, "--out", tmp_path / "table.xlsx")


def test_latex_keeps_text_as_text(result, tmp_path):
    text = result.export(tmp_path / "table.tex")[0].read_text()
    assert r"{[}a]\_\$\textbackslash{}input\{b\}\% \& c d & " in text
    rows = [line for line in text.splitlines() if line.endswith(r"\\")]
    assert [len(re.findall(r"(?<!\\)&", row)) for row in rows] == [5] * 6 + [3] * 4 + [2] * 6
    mantissa, power = f"{result.combined.upper:.2e}".split("e+")
    assert rf"$<{mantissa}\times10^{{{power}}}$" in rows[-2]
    assert " & 3 & $0.500$ & " in rows[2]
    assert " d if in view & $<" in rows[9]
    mantissa, power = f"{result.combined.expected:.2e}".split("e+")
    assert rows[-2].endswith(rf"& ${mantissa}\times10^{{{power}}}$ \\")
    assert "Monte Carlo error" in rows[-1]


def test_latex_has_no_letter_that_stops_pdflatex(sky, area, tmp_path):
    event = Event(sky.flat(), area(1), name="η Car ΛλΑ −5 Ma\u0301rka")
    text = emission_limits(event).export(tmp_path / "table.tex")[0].read_text("utf-8")
    assert r"$\eta$ Car $\Lambda$$\lambda$A $-$5 M" + "\u00e1rka & " in text


@pytest.mark.filterwarnings("ignore:jsonschema", "ignore::ResourceWarning")  # in the validator
def test_a_submission_to_hepdata_is_valid(result, fitkit, tmp_path):
    from hepdata_validator.full_submission_validator import FullSubmissionValidator

    archive = fitkit("export", result.save(tmp_path / "limits.json")).strip()
    assert FullSubmissionValidator().validate(archive=archive)
    with tarfile.open(archive) as files:
        table = yaml.safe_load(files.extractfile("events.yaml"))
    columns = {each["header"]["name"]: each["values"] for each in table["dependent_variables"]}
    assert columns["e_iso_limit_erg"][-1]["value"] == pytest.approx(result.combined.upper)


@pytest.mark.parametrize(
    ("projection", "scale"), [(Mollweide(), 0.5), (Lambert(1.0, -1.1, np.radians(50)), 1)]
)
def test_projections_keep_areas_and_have_east_on_the_left(projection, scale):
    ra, dec = np.random.default_rng(0).uniform([0.3, -1.3], [1.7, -0.5], (50, 2)).T
    here = np.array(projection.forward(ra, dec))
    assert np.array(projection.inverse(*here)) == pytest.approx(np.array([ra, dec]), abs=1e-5)
    east = np.array(projection.forward(ra + 1e-3, dec)) - here
    north = np.array(projection.forward(ra, dec + 1e-3)) - here
    areas = (east[1] * north[0] - east[0] * north[1]) / 1e-6
    assert areas == pytest.approx(scale * np.cos(dec), rel=0.01)


def test_the_contours_and_circles_of_a_zoom(sky, area):
    """The map is a Fisher distribution, so its contours are circles of a known area."""
    track = Neutrinos(ra_deg=[40], dec_deg=[-5], sigma_deg=[2])
    event = Event(sky.flat(), area(1), seen=1, expected_background=1, neutrinos=track)
    ax = plots.plot_zoom(emission_limits(event).events[0], ax=Figure().subplots())
    radii = [np.hypot(*each.get_paths()[0].vertices.T).mean() for each in ax.collections]
    assert np.pi * np.square(radii) == pytest.approx(-2 * np.pi * np.log([0.1, 0.5]) / 12, rel=0.05)
    ring = ax.lines[-1].get_xydata()
    assert np.ptp(ring, axis=0) / 2 == pytest.approx([np.radians(2 * 2.146)] * 2, rel=0.01)


def test_no_legend_covers_a_plot(result):
    event = result.events[0]
    drawings = [(plots.plot_distributions, event), (plots.plot_acceptance, event)]
    drawings += [(plots.plot_energies, result), (plots.plot_differential, result)]
    for plot, subject in drawings:
        ax = plot(subject, ax=Figure().subplots())
        assert not ax.get_legend().get_window_extent().overlaps(ax.bbox)


def test_a_sky_that_just_fills_its_panel_keeps_its_text_in_the_figure(sky, area):
    (event,) = emission_limits(Event(sky.flat(), area(1))).events
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    ax, _ = figure.subplots(1, 2, width_ratios=[2, 1])
    plots.plot_sky(event, ax=ax)
    figure.draw_without_rendering()
    assert ax.title.get_window_extent().y1 < figure.bbox.y1
    assert ax.get_legend().get_window_extent().y0 > 0


def test_a_belt_typesets_its_powers_of_ten(sky, area):
    result = emission_limits(Event(sky.flat(), area(1, 1)))
    ax = plots.plot_belt(result, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    label = ax.get_legend().get_texts()[-1]
    power = int(np.log10(result.combined.upper))
    assert label.get_text().endswith(rf"\times10^{{{power}}}$")
    assert label.get_parse_math()
    assert "10^{" in ax.xaxis.get_offset_text().get_text()


def test_an_interval_is_drawn_with_both_ends(sky, area):
    event = Event(sky.flat(), area(1), seen=6, expected_background=0.5)
    result = emission_limits(event, interval="central", differential=True)
    ax = plots.plot_energies(result, ax=Figure().subplots())
    assert "central interval" in ax.get_ylabel()
    assert tuple(ax.lines[-1].get_ydata()) == result.events[0].e_iso.intervals[0]
    ax = plots.plot_differential(result, ax=Figure().subplots())
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert set(heights) == set(result.events[0].differential[0].fluence.intervals[0])


def test_results_on_the_same_axes_are_told_apart(result):
    ax = Figure().subplots()
    for label in ("North", "South"):
        plots.plot_energies(result, label=label, ax=ax)
    legend = ax.get_legend()
    keys = {t.get_text(): h for t, h in zip(legend.get_texts(), legend.legend_handles, strict=True)}
    assert keys["North"].get_color() != keys["South"].get_color()
    assert keys["South, stack of 2"].get_color() == keys["South"].get_color()


def test_a_faint_acceptance_is_not_cut_off(sky, area):
    (event,) = emission_limits(Event(sky.flat(), area(1e-3, 1))).events
    assert plots.plot_acceptance(event, ax=Figure().subplots()).get_ylim()[0] < 1e-3


def test_a_table_keeps_the_gap_of_a_confidence_set(area, tmp_path):
    south_or_north = Localisation.from_samples(ra_rad=[0, 0], dec_rad=[-1, 1])
    event = Event(south_or_north, area(0.01, 1), seen=8, expected_background=0.5)
    result = emission_limits(event, interval="likelihood-ratio")
    (_, gap_start), *_, (gap_stop, _) = result.events[0].fluence.intervals
    with result.export(tmp_path / "table.csv")[0].open(newline="", encoding="utf-8") as stream:
        (row,) = csv.DictReader(stream)
    assert row["fluence_gaps_gev_cm2"].startswith(f"{gap_start:.4g} to ")
    assert row["fluence_gaps_gev_cm2"].endswith(f" to {gap_stop:.4g}")
    assert row["count_gaps"] == ""
