"""Patches and patchsets."""

import json

import jsonpatch
import pytest
import workspace_files
from workspace_files import BACKGROUND, SEEN, background_only, signal_count, signal_patch

from fitkit import FitkitError, read_workspace
from fitkit.store.workspaces.patches import read_patchsets


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    workspace_files.write(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("patch", "signal"),
    [
        ("signal.json", 5),
        (signal_patch(7), 7),
        (jsonpatch.JsonPatch(signal_patch(7)), 7),  # the base class of pyhf's
        ("patchset.json:signal_300_50", signal_count(300, 50)),
        ("patchset.json:300, 50.0", signal_count(300, 50)),
        (workspace_files.patchset([(100, 0)]), signal_count(100, 0)),
        (
            [
                "signal.json",
                [{"op": "replace", "path": "/channels/0/samples/0/data", "value": [9]}],
            ],
            9,
        ),
    ],
)
def test_a_patch_adds_its_signal(patch, signal):
    cost = read_workspace("background.json", patch=patch)
    assert cost((SEEN - BACKGROUND) / signal) == pytest.approx(0, abs=1e-9)


def test_the_callers_workspace_and_patch_are_unchanged():
    workspace = background_only()
    patch = [*signal_patch(5), {"op": "add", "path": "/channels/0/samples/0/data/0", "value": 1}]
    with pytest.raises(FitkitError):
        read_workspace(workspace, patch=patch)
    assert workspace == background_only()
    assert patch[:1] == signal_patch(5)


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("patchset.json", "has 4 signals.*'patchset.json:signal_100_0'"),
        ("patchset.json:signal_300_5", "Did you mean 'signal_300_50'"),
        ("background.json", "neither a JSON patch"),
        (["signal.json", "signal.json"], "two are called 'signal'"),
        ([{"op": "add"}], "Operation 0 of The patch needs"),
        ([{"op": "remove", "path": "/channels/3"}], "Operation 0.*'/channels/3'.*this workspace"),
        ([{"op": "drop", "path": "/channels"}], "Operation 0.*'drop'"),
        ([{"op": "remove", "path": "/version"}] * 100_001, "past the limit"),
    ],
)
def test_a_patch_that_does_not_apply_is_refused(patch, message):
    with pytest.raises(FitkitError, match=message):
        read_workspace("background.json", patch=patch)


def test_a_patchset_for_another_workspace_is_refused():
    other = background_only()
    other["observations"][0]["data"] = [51]
    with pytest.raises(FitkitError, match="signal_100_0 was made for another workspace"):
        read_workspace(other, patch="patchset.json:100,0")


def test_a_folder_of_patches_has_the_coordinates_in_their_names(tmp_path):
    (tmp_path / "signal.json").unlink()
    for name in ("patch.C1N2_1000_12p5.json", "patch.C1N2_300_60.json"):
        (tmp_path / name).write_text(json.dumps(signal_patch(5)))
    (patchset,) = read_patchsets(tmp_path)
    found = {patch.name: patch.values for patch in patchset.patches}
    assert found == {"C1N2_300_60": (300, 60), "C1N2_1000_12p5": (1000, 12.5)}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("stop_500_12.5", (500, 12.5)),
        ("coupling_-2_0p5", (-2, 0.5)),
        ("-1.5_3", (-1.5, 3)),
        ("stop-500-100", (500, 100)),
        ("C1N2_300_60.patch", (300, 60)),
    ],
)
def test_a_coordinate_in_a_name_keeps_its_sign_and_its_decimals(tmp_path, name, values):
    (tmp_path / "signal.json").unlink()
    (tmp_path / f"{name}.json").write_text(json.dumps(signal_patch(5)))
    (patchset,) = read_patchsets(tmp_path)
    assert patchset.patches[0].values == values
