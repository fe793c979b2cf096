"""A command loads only the heavy libraries that it uses."""

import subprocess
import sys

import analysis_files
import pytest

from fitkit import read_card, save_result


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        ("show mc.root", {"scipy", "numba", "matplotlib"}),
        ("plot scan.root --cl 0.9 --out a.svg", {"numba", "iminuit"}),
    ],
)
def test_a_command_leaves_libraries_unloaded(arguments, unused, tmp_path):
    save_result(read_card(analysis_files.write(tmp_path)).scan(), tmp_path / "scan.root")
    code = (
        "import atexit, sys; from fitkit.cli.main import main;"
        "atexit.register(lambda: print(*sys.modules)); main()"
    )
    command = [sys.executable, "-c", code, *arguments.split()]
    loaded = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[-1].split()
    assert "uproot" in loaded
    assert unused.isdisjoint(loaded)
