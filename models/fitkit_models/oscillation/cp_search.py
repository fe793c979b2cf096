"""A synthetic search for CP violation, of about T2K's size. It is no real experiment.

Each of two beams has 15 νe and 35 νμ bins. The probabilities are exact, and the flux and the cross
section are those of the 2011 analysis. The numbers of events, the backgrounds' shapes and every
systematic error are stand-ins. The data are one toy, thrown at `TRUTH`.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fitkit import (
    Constraint,
    CostFunction,
    Dataset,
    Factor,
    Model,
    Norm,
    Parameter,
    Sample,
    Spline,
    ToyFactory,
)
from fitkit.arrays import Floats
from fitkit.files.binned import BinAxis
from fitkit.model.samples.variations import Variation
from fitkit_models.oscillation.experiment import LongBaseline, gaussian_response
from fitkit_models.oscillation.probability import Mixing
from fitkit_models.oscillation.spectra import QUASI_ELASTIC, T2K_FLUX

ORDERING = Parameter(
    "ordering", [-1, 1], discrete=True, value_labels={1: "Normal ordering", -1: "Inverted ordering"}
)
DELTA = Parameter(
    "delta",
    np.linspace(-np.pi, np.pi, 21, endpoint=False),
    period=2 * np.pi,
    label=r"$\delta$ (rad)",
)
# These limits lie far beyond any fit. They keep the polynomial that toys are fitted on short.
SIN2_THETA23 = Parameter("sin2_theta23", np.linspace(0.3, 0.7, 9), limits=(0.3, 0.7))
ABS_DM2_32 = Parameter("abs_dm2_32", np.linspace(2.15e-3, 2.85e-3, 6), limits=(2e-3, 3e-3))
SIN2_2THETA13 = Parameter("sin2_2theta13", np.linspace(0.072, 0.098, 6), limits=(0.06, 0.11))
PARAMETERS = (ORDERING, DELTA, SIN2_THETA23, ABS_DM2_32, SIN2_2THETA13)

TRUTH = {
    "ordering": 1,
    "delta": -np.pi / 2,
    "sin2_theta23": 0.55,
    "abs_dm2_32": 2.5e-3,
    "sin2_2theta13": 0.085,
}
REACTOR_ERROR = 0.003

ENERGY_GEV = np.linspace(0.2, 1.4, 41)
EDGES_GEV = {"e": np.linspace(0.2, 1.25, 16), "mu": np.linspace(0.2, 1.25, 36)}
RESOLUTION_GEV = 0.08
SIMULATED_PER_EVENT = 200  # which sets the statistical errors of the prediction

SIGMAS = np.arange(-3.0, 4.0)  # the knots of every spline
FLUX_KNOTS_GEV = (0.3, 0.6, 0.9, 1.2)  # each beam's flux has an error at each
FLUX_ERROR = 0.04
FLUX_CORRELATION = 0.5  # between neighbouring knots, and between the beams


class Selection(NamedTuple):
    """One channel: what it selects, and the events of each sample at `TRUTH`."""

    antineutrino: bool
    flavour: str
    signal: float
    beam_electrons: float
    neutral_current: float


SELECTIONS = {
    "νe, ν beam": Selection(False, "e", 80, 11, 5),
    "νμ, ν beam": Selection(False, "mu", 320, 0, 25),
    "νe, anti-ν beam": Selection(True, "e", 12, 4, 2),
    "νμ, anti-ν beam": Selection(True, "mu", 130, 0, 10),
}
BEAMS = {False: "ν", True: "anti-ν"}

Spectra = Mapping[str, Floats]  # a sample's events at each true energy, by channel
Response = Callable[[Selection, float], Floats]  # of shape (bins, energies), at so many sigmas


def mixing(ordering: float, abs_dm2_32: float, **angles: float) -> Mixing:
    """`ordering` is 1 for normal and −1 for inverted."""
    return Mixing(sin2_2theta12=0.851, dm2_21=7.53e-5, dm2_32=ordering * abs_dm2_32, **angles)


def cp_search(*, seed: int = 1) -> CostFunction:
    """The likelihood with its reactor constraint. `seed` chooses the data."""
    beams = {name: _beam(selection) for name, selection in SELECTIONS.items()}

    def signal(**point: float) -> dict[str, Floats]:
        at = mixing(**point)
        return {name: beam.events(at) for name, beam in beams.items()}

    oscillated = {
        name: replace(beam, response=np.eye(len(ENERGY_GEV))).events(mixing(**TRUTH))
        for name, beam in beams.items()
    }
    electrons = _background(
        np.sqrt(T2K_FLUX(ENERGY_GEV)), lambda selection: selection.beam_electrons
    )
    neutral = _background(np.exp(-ENERGY_GEV / 0.3), lambda selection: selection.neutral_current)
    in_electrons = _charged_current(electrons) | {"beam νe rate": Norm(down=0.93, up=1.07)}
    in_neutral = _flux_and_detector(neutral) | {"neutral-current rate": Norm(down=0.7, up=1.3)}
    samples = [
        Sample("Oscillated", signal, variations=_charged_current(oscillated)),
        Sample("Beam νe", _counts(electrons), variations=in_electrons),
        Sample("Neutral current", _counts(neutral), variations=in_neutral),
    ]
    totals = {
        name: _response(selection) @ (oscillated[name] + electrons.get(name, 0) + neutral[name])
        for name, selection in SELECTIONS.items()
    }
    model = Model.from_samples(
        PARAMETERS,
        samples,
        mc_errors={name: (SIMULATED_PER_EVENT * total) ** -0.5 for name, total in totals.items()},
        correlations={tuple(_flux_responses()): _flux_correlation()},
    )

    expected = CostFunction(model, _dataset(totals), label="synthetic")
    (counts,) = ToyFactory(expected, seed=seed, sampling="independent").generate(TRUTH, 1).counts
    reactor = Constraint(SIN2_2THETA13, TRUTH["sin2_2theta13"], REACTOR_ERROR, label="reactor")
    return expected.with_data(counts) + reactor


def _dataset(counts: Mapping[str, Floats]) -> Dataset:
    edges = {
        name: [BinAxis.from_edges(EDGES_GEV[selection.flavour], label="Reconstructed energy (GeV)")]
        for name, selection in SELECTIONS.items()
    }
    return Dataset(counts, edges=edges)


def _response(selection: Selection, scale: float = 1.0, width: float = 1.0) -> Floats:
    """From true energies to a channel's bins, with factors on the energy and its resolution."""
    edges = EDGES_GEV[selection.flavour]
    return gaussian_response(
        scale * ENERGY_GEV, edges_gev=edges, resolution_gev=width * RESOLUTION_GEV
    )


def _beam(selection: Selection) -> LongBaseline:
    beam = LongBaseline(
        energy_gev=ENERGY_GEV,
        flux=T2K_FLUX(ENERGY_GEV),
        cross_section=QUASI_ELASTIC(ENERGY_GEV),
        response=_response(selection),
        baseline_km=295,
        density_g_cm3=2.6,
        final=selection.flavour,
        antineutrino=selection.antineutrino,
    )
    return beam.normalised(selection.signal, at=mixing(**TRUTH))


def _background(shape: Floats, events: Callable[[Selection], float]) -> Spectra:
    return {
        name: shape * events(selection) / (_response(selection) @ shape).sum()
        for name, selection in SELECTIONS.items()
        if events(selection)
    }


def _counts(spectra: Spectra) -> dict[str, Floats]:
    return {name: _response(SELECTIONS[name]) @ spectrum for name, spectrum in spectra.items()}


def _spline(spectra: Spectra, response: Response) -> Spline:
    """The sample made again at each knot, as an experiment would reweight its simulation."""
    shifted = [
        {name: response(SELECTIONS[name], sigma) @ spectrum for name, spectrum in spectra.items()}
        for sigma in SIGMAS
    ]
    return Spline(sigmas=SIGMAS, counts=shifted)


def _flux_and_detector(spectra: Spectra) -> dict[str, Variation]:
    """The variations that every sample has."""
    responses = _flux_responses() | {
        "energy scale": lambda selection, sigma: _response(selection, scale=1 + 0.02 * sigma),
        "resolution": lambda selection, sigma: _response(selection, width=1.1**sigma),
    }
    splines = {name: _spline(spectra, response) for name, response in responses.items()}
    return splines | {f"efficiency, {name}": Factor(0.03, channels=[name]) for name in spectra}


def _charged_current(spectra: Spectra) -> dict[str, Variation]:
    """The variations of a sample of charged-current events."""
    responses: dict[str, Response] = {
        "axial mass": lambda selection, sigma: (
            _response(selection) * (1 + 0.03 * sigma * ENERGY_GEV) ** 2
        ),
        "multinucleon": _with_multinucleon,
        "νe / νμ cross section": lambda selection, sigma: (
            _response(selection) * 1.03 ** (sigma * (selection.flavour == "e"))
        ),
        "anti-ν / ν cross section": lambda selection, sigma: (
            _response(selection) * 1.04 ** (sigma * selection.antineutrino)
        ),
    }
    splines = {name: _spline(spectra, response) for name, response in responses.items()}
    return _flux_and_detector(spectra) | splines


def _with_multinucleon(selection: Selection, sigma: float) -> Floats:
    """An error of 30% on a tenth of the events, whose energy is reconstructed 15% too low."""
    return _response(selection) + 0.1 * (1.3**sigma - 1) * _response(selection, scale=0.85)


def _flux_responses() -> dict[str, Response]:
    """For each beam and knot, an error that falls linearly to nothing at the next knots."""

    def response(antineutrino: bool, shares: Floats, selection: Selection, sigma: float) -> Floats:
        errors = FLUX_ERROR * shares * (selection.antineutrino == antineutrino)
        return _response(selection) * (1 + sigma * errors)

    return {
        f"{beam} flux at {knot} GeV": partial(
            response, antineutrino, np.interp(ENERGY_GEV, FLUX_KNOTS_GEV, at_knots)
        )
        for antineutrino, beam in BEAMS.items()
        for knot, at_knots in zip(FLUX_KNOTS_GEV, np.eye(len(FLUX_KNOTS_GEV)), strict=True)
    }


def _flux_correlation() -> Floats:
    steps = np.arange(len(FLUX_KNOTS_GEV))
    in_energy = FLUX_CORRELATION ** np.abs(np.subtract.outer(steps, steps))
    return np.asarray(np.kron([[1, FLUX_CORRELATION], [FLUX_CORRELATION, 1]], in_energy), float)
