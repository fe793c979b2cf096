"""Tables of events as spreadsheets leave them: no input is dropped or changed in silence."""

import pytest

from fitkit import FitkitError
from fitkit.errors import FitkitWarning
from fitkit_models.emission import Event, Spectrum, emission_limits, read_events

GPS = 1260567236.5
UTC = "2019-12-16T21:33:38.5"


@pytest.fixture
def read(sky, aeff_file, tmp_path):
    sky.flat("timed.fits", date_obs=UTC)
    sky.flat("untimed.fits", mu=2 * sky.mu)

    def events(*lines, **options):
        (tmp_path / "events.csv").write_text("\n".join(lines))
        return read_events(tmp_path / "events.csv", defaults={"aeff": aeff_file}, **options)

    return events


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("counts", "'seen'"),
        ("N", "'seen'"),
        ("bkg", "'expected_background'"),
        ("N_bkg", "'expected_background'"),
        ("nBkg", "'expected_background'"),
        ("expected", "'expected_background'"),
        ("bkg_error", "'background_error'"),
        ("Background uncertainty", "'background_error'"),
        ("acceptance_error", "--acceptance-error"),
        ("index", "--index"),
        ("window [s]", "window_start"),
    ],
)
def test_a_column_that_looks_like_an_input_is_refused(read, name, advice):
    with pytest.raises(FitkitError) as error:
        read(f"map,{name}", "timed.fits,3")
    assert repr(name) in str(error.value)
    assert advice in str(error.value)


def test_other_columns_are_named(read):
    with pytest.warns(FitkitWarning, match="not used: 'FAR', 'mass_error', 'note on counts'"):
        (event,) = read(
            "Event,Skymap,FAR,mass_error,observed,expected_background,note on counts",
            "A,timed.fits,1e-9,2,3,0.45,good",
        )
    assert (event.name, event.counts.seen, event.counts.background.expected) == ("A", 3, 0.45)


@pytest.mark.parametrize("time", ["1.26E+09", "1.26057E+09", "1260570000", "58833.9", "58834"])
@pytest.mark.parametrize("file", ["timed.fits", "untimed.fits"])
def test_a_rounded_time_is_refused(read, file, time):
    with pytest.raises(FitkitError, match=r"line 2: .*rounded"):
        read("map,time", f"{file},{time}")


@pytest.mark.parametrize("time", [GPS, int(GPS), UTC, 58833.8984])
@pytest.mark.parametrize("file", ["timed.fits", "untimed.fits"])
def test_a_full_time_is_taken(read, file, time):
    (event,) = read("map,time", f"{file},{time}")
    assert event.mjd == pytest.approx(58833 + (21 * 3600 + 33 * 60 + 38.5) / 86400, abs=5e-5)


def test_a_local_time_contradicts_the_map(read):
    with pytest.raises(FitkitError, match="3,600 s from"):
        read("map,time", "timed.fits,2019-12-16T22:33:38.5")


def test_a_blank_row_is_not_nothing_seen(read):
    rows = ("name,map,seen,expected_background", "A,timed.fits,3,0.45")
    with pytest.raises(FitkitError, match="line 3 does not say what the search found"):
        read(*rows, "B,untimed.fits,,")
    result = emission_limits(read(*rows, "B,untimed.fits,0,0"), stack=False)
    assert "but for B with nothing seen" in result.conventions["search"]
    assert "combined" not in str(result)


def test_a_row_for_each_detector_is_explained(read):
    events = read("name,map,seen,expected_background", "A,timed.fits,3,0.4", "A,timed.fits,0,0.1")
    with pytest.raises(FitkitError, match=r"add up their counts.*a\.csv\|b\.csv"):
        emission_limits(events)


def test_a_background_rate_needs_a_sample(read, limit, sky, aeff_file):
    with pytest.raises(FitkitError, match="--background-rate"):
        read("map", "timed.fits", rate_hz=0.1)
    assert "no event has a --background" in limit(
        sky.flat(), "--aeff", aeff_file, "--background-rate", 0.1
    )


def test_numbers_may_be_given_as_text(sky, area):
    event = Event(sky.flat(), area(1))
    as_text = emission_limits(event, cl="0.9", acceptance_error="0.3", spectrum=Spectrum(index="2"))
    assert as_text == emission_limits(event, acceptance_error=0.3)


def test_defaults_name_several_detectors_as_a_cell_does(sky, aeff_file, tmp_path):
    (tmp_path / "events.csv").write_text(f"map\n{sky.flat()}")
    other = aeff_file.with_name(f"other-{aeff_file.name}")
    other.write_text(aeff_file.read_text().replace("0.001", "0.002"))
    defaults = {"aeff": f"{aeff_file} | {other}", "site": "icecube | icecube"}
    (event,) = read_events(tmp_path / "events.csv", defaults=defaults)
    assert len(event.detectors) == 2
