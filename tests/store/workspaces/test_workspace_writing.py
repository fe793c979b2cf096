"""A cost that is written as a workspace keeps its likelihood."""

import json

import pytest
from workspace_reference import Reference, random_workspace

from fitkit import (
    CostFunction,
    Dataset,
    Factor,
    FitkitError,
    Model,
    Norm,
    Parameter,
    Sample,
    Shape,
    Spline,
    combine,
    read_workspace,
    write_workspace,
)

MU = Parameter("mu", [0, 2, 4], limits=(0, None))
DATA = {"near": [31, 22, 9], "far": [12, 4]}


def search(variations, mask=None, label=None, **options):
    samples = [
        Sample("signal", {"far": [3, 2]}, scale="mu"),
        Sample("beam", {"near": [20, 15, 8], "far": [5, 3]}, variations=variations),
        Sample("rock", {"near": [5, 5, 0], "far": [1, 1]}),
    ]
    model = Model.from_samples([MU], samples, **options)
    return CostFunction(model, Dataset(DATA, mask=mask), label=label)


def assert_survives(cost, path):
    write_workspace(cost, path)
    again = read_workspace(path)
    assert [again(mu) for mu in (0, 1, 5)] == pytest.approx(
        [cost(mu) for mu in (0, 1, 5)], abs=1e-4
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_workspace_is_written_as_it_was_read(seed, tmp_path):
    assert_survives(read_workspace(random_workspace(seed)), tmp_path / "again.json.gz")


@pytest.mark.parametrize("mask", [None, {"near": [1]}, {"near": [0, 1, 2]}])
@pytest.mark.parametrize(
    "variation",
    [
        Factor(),
        Factor(0.3, constraint="lognormal"),
        Factor(0.1, per_bin=True),
        Factor([0.1, 0, 0.2, 0.3, 0.1], constraint="poisson", per_bin=True),
        [Norm(down=0.8, up=1.1), Shape(down={"far": [4, 4]}, up={"far": [7, 2]})],
    ],
)
def test_samples_are_written_as_modifiers(variation, mask, tmp_path):
    cost = search({"x": variation, "lumi": Factor(0.02)}, mask, mc_errors=0.05)
    assert_survives(cost, tmp_path / "search.json")


def test_a_combination_is_one_workspace_with_its_fixed_values(tmp_path):
    errors = {"flux": Norm(down=0.8, up=1.2), "own": Norm(down=0.9, up=1.05)}
    both = combine(search(errors, label="a"), search(errors, label="b"), shared=["flux"])
    cost = both.with_fixed({"a: own": 0.5})
    assert_survives(cost, tmp_path / "both.json")
    written = json.loads((tmp_path / "both.json").read_text())
    assert [channel["name"] for channel in written["channels"]][::2] == ["a_near", "b_near"]
    assert Reference(written).minimum(1)[0] == pytest.approx(cost(1), abs=1e-4)


@pytest.mark.parametrize(
    ("variation", "options", "message"),
    [
        (Spline(sigmas=[1], ratios=[[1.1] * 5]), {}, "'x' on the sample 'beam' is a Spline"),
        (Norm(down=0.9, up=[1.1, 1.2, 1.1, 1.1, 1.1]), {}, "differs between bins"),
        ([Norm(down=0.9, up=1.1)] * 2, {}, "two like variations"),
        (Factor(0.1), {}, "Use a Norm"),
        (Factor(per_bin=[0, 0, 1, 2, 3]), {}, "groups the bins"),
        (Factor(0.1, per_bin=[0, 1, 2, 0, 1]), {}, "shared by several channels"),
        (Factor(), {"mc_errors": 0.1, "mc_constraint": "poisson"}, "on several samples"),
        (Factor(), {"fractional_sources": {"flux": 0.1}}, "has sources"),
        (Factor(), {"clip_samples": True}, "clipped samples"),
    ],
)
def test_what_histfactory_lacks_is_refused(variation, options, message, tmp_path):
    with pytest.raises(FitkitError, match=message):
        write_workspace(search({"x": variation}, **options), tmp_path / "search.json")
    assert not list(tmp_path.iterdir())


def test_a_combination_that_does_not_share_its_luminosity_is_told_what_to_do(tmp_path):
    variations = {"lumi": Factor(0.02), "flux": Norm(down=0.9, up=1.1)}
    costs = [search(variations, label=label) for label in "ab"]
    with pytest.raises(FitkitError, match="called 'flux', 'lumi'"):
        combine(*costs)
    with pytest.raises(FitkitError, match="list 'lumi' in combine's `shared`"):
        write_workspace(combine(*costs, shared=[]), tmp_path / "both.json")
    assert_survives(combine(*costs, shared=["lumi"]), tmp_path / "both.json")
