import numpy as np
import pytest

from fitkit import (
    Constraint,
    CostFunction,
    Dataset,
    Factor,
    GaussianCost,
    Model,
    Norm,
    Nuisance,
    Parameter,
    Sample,
    Shape,
    Spline,
    ToyFactory,
    Vectorised,
    combine,
    load_exchange,
    read_card,
    save_exchange,
    write_card,
)
from fitkit.model.fingerprint import fingerprint, probe_points
from fitkit.store.container import read_header

STRENGTH = Parameter("strength", [0, 1, 2, 3], limits=(0, None))
MASS = Parameter("mass", [0.0, 0.5, 1.2, 2, 3], limits=(0, 3))
ENERGY = np.arange(4.0)
SIGNAL = np.array([2.0, 8, 3, 1])
BACKGROUND = np.array([20.0, 15, 10, 7])
COUNTS = np.array([24.0, 21, 15, 6])
FLUX = Norm(down=0.92, up=1.1)
TILT = Shape(down=[22, 15, 9, 5], up=[17, 16, 12, 8])
CURVE = Spline(sigmas=[2, -1], ratios=[[1.2, 1.1, 0.9, 0.8], [0.9, 1, 1.02, 1.1]])


def peak(mass):
    return 9 * np.exp(-0.5 * (ENERGY - mass) ** 2)


PEAKS = np.array([peak(mass) for mass in MASS.nodes])


def model_of(variations=None, signal=None, parameters=(STRENGTH,), **options):
    signal = signal or Sample("signal", SIGNAL, scale="strength", variations={"flux": FLUX})
    background = Sample("background", BACKGROUND, variations=variations or {})
    return Model.from_samples(list(parameters), [signal, background], **options)


def cost_of(*arguments, label="far", **options):
    return CostFunction(model_of(*arguments, **options), COUNTS, label=label)


def in_channels(order):
    near = np.arange(6.0).reshape(2, 3) + 20
    variations = {
        "rate": Factor(channels="far"),
        "strength": Factor(channels="near"),
        "flux": [Norm(down={"far": 0.9}, up={"far": 1.2}), Norm(down=0.99, up=1.02)],
        "tilt": Shape(down={"near": near**0.9}, up={"near": near**1.1}),
    }
    samples = [
        Sample("signal", {"far": PEAKS}, scale="strength", variations={"curve": CURVE}),
        Sample("ν/background", {"far": BACKGROUND, "near": near}, variations=variations),
        Sample("counts", {"near": near / 2, "source": [0, 0]}, variances={"near": near / 9}),
    ]
    channels = ["near", "source", "far"]
    model = Model.from_samples([STRENGTH, MASS], samples, channels=channels, mc_errors=True)
    counts = {"near": 1.5 * near + 2, "source": [0, 0], "far": COUNTS}
    return CostFunction(model, Dataset(counts, order=order, mask=[1, 6, 7]))


def on_a_grid(interpolation):
    steps = np.array([0, 0, 9, 9, 9])[:, None] + PEAKS  # which "auto" would not take as a cubic
    signal = Sample(
        "signal",
        steps + 3,
        scale="strength",
        variations={"tilt": TILT},
        interpolation=interpolation,
    )
    return cost_of({"flux": FLUX}, signal, (STRENGTH, MASS))


def with_factors():
    variations = {
        "lumi": Factor(0.03),
        "rate": Factor(0.2, constraint="lognormal"),
        "bins": Factor([0.1, 0, 0.2, 0.3], constraint="poisson", per_bin=True),
        "pairs": Factor(per_bin=[2, 2, -1, -1]),
    }
    nuisances = {
        "flux": Nuisance(limits=(None, 3), measurement=0.4),
        "lumi": Nuisance(value=1.02, fixed=True),
        "bins": Nuisance(limits=([0.5, 0, 0, 0], None), measurement=[90, 1, 25, 12]),
    }
    return cost_of(variations, nuisances=nuisances)


def two_experiments(shared):
    options = {"mc_errors": 0.05, "correlations": {("tilt", "curve"): 0.3}}
    variations = {"tilt": TILT, "flux": FLUX, "curve": CURVE}
    far = cost_of(variations, **options).with_fixed({"mc_errors[1]": 1.01})
    return combine(far, cost_of(variations, label="near", **options), shared=shared)


def nuisances_of_a_grid():
    sources = {"a": COUNTS / 9, "b": [1, 0, 0, -1]}
    cost = CostFunction(Model.from_grid([MASS], PEAKS + BACKGROUND, sources=sources), COUNTS)
    return cost.with_fixed({"b": 0.5}).with_parameters(Parameter("a", [-1, 0, 1], limits=(-2, 2)))


EXACT = {
    "no variations": lambda: cost_of(signal=Sample("signal", SIGNAL, scale="strength")),
    "variations": lambda: cost_of({"z": CURVE, "flux": [TILT, FLUX]}, clip_samples=True),
    "shares": lambda: cost_of({"a": Shape(down=[3, 5, 7, 9], up=[4, 5, 6, 9.1], nominal=5)}),
    "factors": with_factors,
    "mc errors": lambda: cost_of(mc_errors=[0.1, 0, 0.1, 0.2], mc_constraint="poisson"),
    "covariances": lambda: cost_of(
        sample_covariance=0.002 * (np.eye(8) + 1),
        covariance=np.eye(4),
        sources={"flux": SIGNAL / 5},
        fractional_sources={"exposure": 0.02},
    ),
    "cubic": lambda: on_a_grid("cubic"),
    "auto": lambda: on_a_grid("auto"),
    "linear": lambda: on_a_grid("linear"),
    "C": lambda: in_channels("C"),
    "F": lambda: in_channels("F"),
    "named like a parameter": lambda: cost_of(parameters=[STRENGTH, Parameter("flux", [-1, 1])]),
    "scanned": lambda: with_factors().with_parameters(Parameter("bins[2]", [0.5, 1, 1.5])),
    "weighted": lambda: CostFunction(model_of({"tilt": TILT}), COUNTS, data_weights=0.5),
    "ignored": lambda: CostFunction(model_of({"tilt": TILT}), COUNTS, systematics="ignore"),
    "cnp": lambda: GaussianCost(model_of({"tilt": TILT}), COUNTS, form="cnp"),
    "free shape": lambda: cost_of({"tilt": TILT}, nuisances={"tilt": Nuisance(free=True)}),
    "all shared": lambda: two_experiments(["flux", "tilt", "curve", "mc_errors"]),
    "nuisances of a grid": nuisances_of_a_grid,
}
OTHERS = {
    "some shared": lambda: two_experiments(["flux"]),
    "constrained": lambda: cost_of() + Constraint(STRENGTH, 1.2, 0.3),
}


def values(cost, parameters, count=8):
    names = [parameter.name for parameter in parameters]
    return [cost(**dict(zip(names, x, strict=True))) for x in probe_points(parameters, count)]


@pytest.mark.parametrize("name", EXACT | OTHERS)
def test_samples_come_back_the_same_from_their_file_and_their_card(name, tmp_path):
    ours = (EXACT | OTHERS)[name]()
    card = write_card(ours, tmp_path / "a.toml")
    point = {parameter.name: parameter.nodes[1] for parameter in ours.parameters}
    for theirs in (load_exchange(tmp_path / "a-inputs.root"), read_card(card).cost):
        expected = values(ours, ours.parameters)
        assert values(theirs, ours.parameters) == pytest.approx(expected, rel=1e-9)
        assert sorted(theirs.nuisance_names) == sorted(ours.nuisance_names)
        if name in EXACT:
            assert fingerprint(theirs.experiments) == fingerprint(ours.experiments)
            toys = [ToyFactory(cost, seed=1).generate(point, 5).counts for cost in (ours, theirs)]
            np.testing.assert_allclose(*toys, rtol=1e-9)


def test_the_hash_tells_interpolations_apart():
    cubic, auto = (on_a_grid(kind).experiments[0].model for kind in ("cubic", "auto"))
    assert fingerprint(cubic.composition) != fingerprint(auto.composition)


def test_each_function_gets_a_grid_of_its_own_parameters_and_scales_stay_exact(tmp_path):
    phase = Parameter("phase", [0, 2, 4], period=2 * np.pi)
    coarse = Parameter("mass", [1, 2], limits=(0, 3))
    samples = [
        Sample("signal", peak, scale="strength", variations={"curve": CURVE, "tilt": TILT}),
        Sample("wave", lambda phase: 3 * np.sin(phase + ENERGY), variations={"flux": FLUX}),
        Sample("background", BACKGROUND, variations={"flux": FLUX}),
    ]
    ours = CostFunction(Model.from_samples([STRENGTH, coarse, phase], samples), COUNTS)
    theirs = load_exchange(save_exchange(ours, tmp_path / "a.root"))
    whole = [STRENGTH, MASS, phase]
    assert values(theirs, whole, 40) == pytest.approx(values(ours, whole, 40), abs=0.01, rel=1e-3)
    model = theirs.experiments[0].model
    axes = [[p.name for p in template.parameters] for template in model.composition.templates]
    assert axes == [["mass"], ["phase"]]
    assert model.parameters[0].nodes.tolist() == [0, 1, 2, 3]
    far_past_the_nodes = {"strength": 40, "mass": 1, "phase": 2}
    assert theirs(**far_past_the_nodes) == pytest.approx(ours(**far_past_the_nodes), rel=1e-9)


def test_a_scale_that_is_a_function_is_put_on_a_grid(tmp_path):
    in_an_empty_bin = Shape(down={"far": [1, 7, 0, 0]}, up={"far": [3, 8, 4, 2]})
    samples = [
        Sample(
            "signal",
            {"near": [1, 2], "far": [2, 8, 3, 0]},
            scale=lambda mass: {"far": np.sin(mass) ** 2},
            variations={"a": in_an_empty_bin, "strength": Factor()},
        ),
        Sample("peak", lambda mass: {"far": peak(mass) * [1, 1, 0, 1]}, variations={"b": CURVE}),
        Sample("background", {"near": [9, 9], "far": BACKGROUND}),
    ]
    ours = CostFunction(Model.from_samples([STRENGTH, MASS], samples), [11, 12, *COUNTS])
    theirs = read_card(write_card(ours, tmp_path / "a.toml")).cost
    expected = values(ours, ours.parameters, 30)
    assert values(theirs, ours.parameters, 30) == pytest.approx(expected, abs=0.01, rel=1e-3)


@pytest.mark.parametrize(
    "scale",
    [
        lambda mass: np.sin(mass) ** 2,
        lambda mass, strength: strength * peak(mass) / 9,
        Vectorised(lambda mass: 1 / (1 + mass)),
    ],
)
def test_every_form_of_a_scale_function_comes_back_from_its_file_and_card(scale, tmp_path):
    parameters = [Parameter("strength", [0, 1, 3], limits=(0, 3)), MASS]
    samples = [
        Sample("signal", SIGNAL, scale=scale, variations={"flux": FLUX, "curve": CURVE}),
        Sample("background", BACKGROUND, scale="strength", variations={"tilt": TILT}),
        Sample("flat", np.full(4, 5)),
    ]
    ours = CostFunction(Model.from_samples(parameters, samples), COUNTS)
    card = write_card(ours, tmp_path / "a.toml")
    expected = values(ours, parameters, 20)
    for theirs in (load_exchange(tmp_path / "a-inputs.root"), read_card(card).cost):
        assert values(theirs, parameters, 20) == pytest.approx(expected, abs=0.01, rel=1e-3)


def test_a_function_with_a_fixed_source_is_put_on_a_grid(tmp_path):
    model = Model.from_function(
        [MASS],
        lambda mass: peak(mass) + 9,
        sources=lambda mass: {"a": peak(mass) / 5, "b": np.ones(4)},
    )
    ours = CostFunction(model, [12, 15, 14, 9]).with_fixed({"a": 1})
    theirs = load_exchange(save_exchange(ours, tmp_path / "a.root"))
    assert values(theirs, [MASS], 20) == pytest.approx(values(ours, [MASS], 20), abs=0.01)


def test_files_of_samples_combine_by_the_names_of_their_nuisances(tmp_path):
    parts = [
        cost_of({"flux": FLUX}, mc_errors=0.05),
        cost_of({"flux": TILT}, mc_errors=0.1, label="near"),
    ]
    loaded = [load_exchange(save_exchange(c, tmp_path / f"{i}.root")) for i, c in enumerate(parts)]
    ours, theirs = (combine(*costs, shared=["flux"]) for costs in (parts, loaded))
    assert theirs(2.5) == ours(2.5) != combine(*loaded, shared=[])(2.5)


def test_only_a_file_that_needs_it_has_the_second_version(tmp_path):
    grid = Model.from_grid([MASS], PEAKS)
    sign = Parameter("sign", [-1, 1], discrete=True, value_labels={-1: "Minus", 1: "Plus"})
    costs = [
        CostFunction(grid, COUNTS),
        cost_of(),
        nuisances_of_a_grid(),
        CostFunction(grid, COUNTS, data_weights=2),
        CostFunction(Model.from_grid([sign], PEAKS[:2]), COUNTS),
    ]
    files = [save_exchange(cost, tmp_path / f"{i}.root") for i, cost in enumerate(costs)]
    assert [read_header(file)["version"] for file in files] == [1, 2, 2, 2, 2]
