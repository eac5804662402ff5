"""Help, version and mistyped commands."""

import subprocess
import sys

import pytest

from cubetally.cli.main import COMMANDS

HEAVY = {"numpy", "snakemake", "pydantic", "netCDF4", "h5py", "pandas", "zarr"}


@pytest.mark.parametrize("words", [[], ["--version"], ["help", "run"], *([name, "--help"] for name in COMMANDS)])
def test_help_and_version_import_no_heavy_library(words):
    command = [sys.executable, "-X", "importtime", "-m", "cubetally", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "cubetally" in done.stdout
    assert not HEAVY & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    ("words", "hint"),
    [(["verfy"], "Did you mean 'verify'"), (["my.yaml"], "cubetally run my.yaml"), (["init"], "PATTERN")],
)
def test_a_mistake_gets_a_hint(cubetally, words, hint):
    said = cubetally(*words)
    assert said.status == 2
    assert hint in said.err


@pytest.mark.parametrize("command", ["verify", "clean"])
def test_a_folder_that_is_no_output_is_refused_and_left_alone(workspace, cubetally, command):
    (workspace.folder / "data").mkdir()
    said = cubetally(command, "data")
    assert said.status == 1
    assert "data holds no finished run" in said.err
    assert not list((workspace.folder / "data").iterdir())
