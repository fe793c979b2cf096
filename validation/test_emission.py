"""Emission limits on the public sky maps, against direct sums over pixels and other methods.

Run with -s to see the figures.
"""

from dataclasses import replace

import healpy
import numpy as np
import pytest
from astropy.io import fits
from cases import o1_emission
from scipy import optimize

from fitkit import FitkitError
from fitkit_models.emission import (
    Detector,
    Event,
    Spectrum,
    TSDistributions,
    Window,
    emission_limits,
    o1,
    read_localisation,
)
from fitkit_models.emission.inputs.view import View
from fitkit_models.emission.limits.observations import build_belt

# E[exp(−c φ)] = 0.1 summed over every pixel, by a calculation that shares no code with fitkit.
FLUENCE = [0.806, 0.412, 0.442]
BAYESIAN_FLUENCE = [0.81, 0.69, 0.72]
E_ISO = {True: [4.53e53, 1.24e54, 2.64e53, 7.34e52], False: [4.99e53, 1.52e54, 2.91e53, 8.24e52]}


@pytest.fixture(scope="module")
def icecube(data):
    return Detector(data / "icecube/IC86-2012-TabulatedAeff.txt.gz")


@pytest.fixture(scope="module")
def maps(data):
    return [read_localisation(data / f"gw/{name}_skymap.fits.gz") for name in o1.CANDIDATES]


@pytest.fixture(scope="module")
def chain(data):
    return o1_emission.chain(data)


def uppers(result, quantity):
    limits = [event.limits[quantity] for event in result.events]
    if quantity == "e_iso":
        limits.append(result.combined)
    return np.array([limit.upper for limit in limits])


def with_other_distributions(result, make, stack=False):
    events = []
    for seen in (event.observation for event in result.events):
        event, own = seen.event, make(seen.distributions.trials)
        events.append(Event(event.localisation, event.detectors, ts=seen.ts, distributions=own))
    return emission_limits(events, stack=stack)


@pytest.mark.parametrize("redshift", [True, False])
def test_background_free_values(maps, icecube, redshift):
    result = emission_limits([Event(own, icecube) for own in maps], redshift=redshift)
    print(uppers(result, "fluence") / FLUENCE, uppers(result, "e_iso") / E_ISO[redshift])
    assert uppers(result, "fluence") == pytest.approx(FLUENCE, rel=0.015)
    assert uppers(result, "e_iso") == pytest.approx(E_ISO[redshift], rel=0.015)
    bayesian = [event.fluence.bayesian for event in result.events]
    assert bayesian == pytest.approx(BAYESIAN_FLUENCE, rel=0.015)


def test_the_ten_year_effective_area_agrees(maps, data):
    detector = Detector(data / "icecube/IC86_II_effectiveArea.csv")
    found = uppers(emission_limits([Event(own, detector) for own in maps]), "fluence")
    print(found / FLUENCE)
    assert found == pytest.approx(FLUENCE, rel=0.015)


def test_the_published_uptime(maps, data):
    area, runs = data / "icecube/IC86_II_effectiveArea.csv", data / "icecube/IC86_II_uptime.csv"
    detector = Detector(area, uptime=runs)
    on, off = (
        emission_limits(Event(replace(maps[0], mjd=t), detector)).events[0]
        for t in (56043.6, 56050)
    )
    assert on.fluence.upper == pytest.approx(FLUENCE[0], rel=0.015)
    assert "uptime" in off.fluence.reason
    with pytest.raises(FitkitError, match="that season"):
        emission_limits(Event(maps[0], detector))


@pytest.mark.parametrize("name", ["S200129m_bayestar.multiorder", "GW190412_PublicationSamples"])
def test_multi_order_maps_against_their_flattened_sum(data, icecube, name):
    table, top = fits.getdata(data / f"gw/{name}.fits"), 11
    order = np.log2(table["UNIQ"] // 4).astype(int) // 2
    mass = table["PROBDENSITY"] * np.pi / 3 / 4.0**order
    c, weights = [], []
    for level in np.unique(order):
        rows, children = (order == level) & (mass > 1e-9), 4 ** (top - level)
        index = (table["UNIQ"][rows] - 4 * 4**level)[:, None] * children + np.arange(children)
        colatitude, ra = healpy.pix2ang(2**top, index.ravel(), nest=True)
        c.append(View(icecube, None).acceptance(Spectrum(), ra, np.cos(colatitude)))
        weights.append(np.repeat(mass[rows] / children, children))
    c, weights = np.concatenate(c), np.concatenate(weights)
    exact = optimize.brentq(lambda x: weights @ np.exp(-c * x) - 0.1, 1e-3, 10)
    found = emission_limits(Event(data / f"gw/{name}.fits", icecube)).events[0].fluence.upper
    print(found / exact)
    assert found == pytest.approx(exact, rel=1e-3)


def test_one_map_as_ring_nested_and_multi_order(data, maps, icecube, tmp_path):
    columns = healpy.read_map(data / "gw/GW151012_skymap.fits.gz", field=None, nest=None)
    names = ["PROB", "DISTMU", "DISTSIGMA", "DISTNORM"]
    ring = columns[:, healpy.ring2nest(256, np.arange(columns.shape[1]))]
    healpy.write_map(tmp_path / "ring.fits", ring, coord="C", column_names=names, dtype=float)
    order, index = maps[1].pixels
    values = columns[:, index << 2 * (8 - order)] / [[healpy.nside2pixarea(256)], [1], [1], [1]]
    uniq = fits.Column("UNIQ", "K", array=4 * 4**order + index)
    pairs = zip(["PROBDENSITY", *names[1:]], values, strict=True)
    table = fits.BinTableHDU.from_columns([uniq, *(fits.Column(n, "D", array=v) for n, v in pairs)])
    table.header.update(ORDERING="NUNIQ", COORDSYS="C")
    table.writeto(tmp_path / "multi.fits")
    layouts = (maps[1], tmp_path / "ring.fits", tmp_path / "multi.fits")
    nested, *others = (emission_limits(Event(own, icecube)).combined.upper for own in layouts)
    assert others == pytest.approx([nested, nested], rel=1e-9)


def test_other_localisations_of_gw150914(data, icecube):
    files = ("GW150914_LALInference_2016_2D.fits.gz", "GW150914_2OGC_posterior.hdf")
    events = [Event(data / "gw" / file, icecube) for file in files]
    flat, samples = (emission_limits(event).events[0] for event in events)
    print(flat.fluence.upper, samples.fluence.upper, samples.e_iso.upper)
    assert [flat.fluence.upper, samples.fluence.upper] == pytest.approx([FLUENCE[0]] * 2, rel=0.06)
    assert "no distances" in flat.e_iso.reason
    with pytest.raises(FitkitError, match="same time"):
        emission_limits(events, stack=False)


def test_km3net_is_blind_to_part_of_the_sky(data, maps, icecube):
    arca = Detector(data / "km3net/aeff_coszen_allnumuCC_track.csv", site="arca")
    colatitude, ra = healpy.pix2ang(64, np.arange(12 * 64**2))
    c = View(arca, maps[0].mjd, Window(-1, 1)).acceptance(Spectrum(), ra, np.cos(colatitude))
    assert np.mean(c == 0) == pytest.approx(0.42, abs=0.01)
    alone = emission_limits([Event(own, arca) for own in maps])
    both = emission_limits([Event(own, [icecube, arca]) for own in maps])
    print([event.blind_fraction for event in alone.events], uppers(alone, "fluence"))
    print(uppers(both, "fluence"))
    for event in alone.events:
        assert (event.fluence.upper is None) == (event.blind_fraction >= 0.1)
    assert (uppers(both, "fluence") < FLUENCE).all()


def test_the_whole_chain_is_near_the_background_free_values(chain):
    """cases/o1_emission.py compares it with the paper."""
    print(chain)
    assert chain.combined.upper == pytest.approx(E_ISO[True][3], rel=0.1)
    assert [event.count.bayesian for event in chain.events] == pytest.approx([2.3] * 3, abs=0.05)


def test_the_default_ts_agrees_on_data_like_background(data, chain):
    result = emission_limits(o1.chain_events(data, one_neutrino=False))
    print(o1.comparison(result))
    assert uppers(result, "count") == pytest.approx(uppers(chain, "count"), abs=0.08)


def test_the_summary_tables_give_what_the_chain_gives(chain):
    summary = emission_limits(o1.summary_events())
    for quantity in ("count", "fluence", "e_iso"):
        print(uppers(summary, quantity) / uppers(chain, quantity))
        assert uppers(summary, quantity) == pytest.approx(uppers(chain, quantity), rel=0.05)


@pytest.mark.parametrize("size", [1000, 10_000])
@pytest.mark.parametrize("density", ["isotonic", "histogram", "kernel"])
def test_the_density_estimator_hardly_matters(chain, density, size):
    def make(trials):
        samples, dec = [own.ts[:size] for own in trials], [None]
        dec += [own.dec_deg[:size] for own in trials[1:]]
        return TSDistributions.from_samples(samples, dec_deg=dec, density=density)

    result = with_other_distributions(chain, make)
    print(density, size, uppers(result, "count").round(3), uppers(result, "fluence").round(3))
    # As close as the chain is held to the paper, beyond the noise of these samples.
    for own, default in zip(result.events, chain.events, strict=True):
        assert own.count.upper == pytest.approx(default.count.upper, abs=0.15 + 2 * own.count.error)


def test_the_papers_recipe_for_the_stack(chain):
    def make(trials):
        return TSDistributions.from_samples([own.ts for own in trials[:2]], higher="above")

    result = with_other_distributions(chain, make, stack=True)
    print(o1.comparison(result))
    assert result.combined.upper < chain.combined.upper


def test_weighing_each_trial_by_its_own_acceptance(chain):
    pooled = with_other_distributions(
        chain, lambda trials: TSDistributions.from_samples([own.ts for own in trials])
    )
    print(uppers(pooled, "fluence") / uppers(chain, "fluence"))
    for event in chain.events:
        seen, strength = event.observation, event.fluence.upper
        belt = build_belt([seen], "fluence", chain.construction)
        low = belt.likelihood.fit(np.arange(belt.events[0].cells)[:, None]).estimate == 0
        weights = belt.events[0].multiplicities(np.array([strength]))[0]
        p = weights[0] * low[seen.distributions.trials[0].cells].mean()
        for n, own in enumerate(seen.distributions.trials[1:], 1):
            ra, dec = np.radians([own.ra_deg, own.dec_deg])
            mean = strength * seen.exposure.acceptance(ra, np.sin(dec))
            p += weights[n] * np.average(low[own.cells], weights=mean**n * np.exp(-mean))
        assert p == pytest.approx(0.1, abs=0.001)
