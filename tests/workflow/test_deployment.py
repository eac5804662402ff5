"""The workflow as a module of another, and in its conda environment."""

import json
import shutil
import subprocess
import sys
import tomllib

import pandas as pd
import pytest
import yaml
from packaging.requirements import Requirement

from support.mishaps import CONFIG, PLAIN, tables_of, undisturbed_tables, write_archive
from support.workspace import PROJECT, Workspace

HOST = """
configfile: "config.yaml"

rule copy:
    input: "results/tables/map.csv"
    output: "copy.csv"
    shell: "cp {{input}} {{output}}"

module cubetally:
    snakefile: "{project}/workflow/Snakefile"
    config: config["cubetally"]

use rule * from cubetally as cubetally_*
"""
CONDA_NAMES = {"matplotlib": "matplotlib-base", "msgpack": "msgpack-python", "xxhash": "python-xxhash"}
NOT_FOR_JOBS = ("dask", "deflate", "pandas", "pydantic", "pygments", "snakemake", "xarray")


def test_as_a_module_it_feeds_the_rules_of_another_workflow(workspace):
    write_archive(workspace, files=2)
    (workspace.folder / "Snakefile").write_text(HOST.format(project=PROJECT))
    (workspace.folder / "config.yaml").write_text(yaml.safe_dump({"cubetally": PLAIN, "other": 1}, sort_keys=False))
    for seed in range(2):
        workspace.netcdf("0.nc", v=("time x", [[seed * 1e6] * 50]), x=("x", list(map(float, range(50)))))
        command = [sys.executable, "-m", "snakemake", "--cores", "2", "copy"]
        done = subprocess.run(command, cwd=workspace.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        right = undisturbed_tables(workspace, PLAIN, workspace.folder / f"fresh-{seed}")
        assert (workspace.folder / "copy.csv").read_bytes() == right["map.csv"]


def test_the_conda_environment_pins_what_jobs_need_within_the_packages_bounds():
    environment = yaml.safe_load((PROJECT / "envs/cubetally.yaml").read_text())
    pins = dict(pin.split("=") for pin in environment["dependencies"])
    assert environment["channels"] == ["conda-forge"]
    for wanted in map(Requirement, tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]):
        if not wanted.name.startswith(NOT_FOR_JOBS):
            assert pins[CONDA_NAMES.get(wanted.name, wanted.name.lower())] in wanted.specifier


@pytest.mark.conda
def test_the_jobs_run_in_the_conda_environment(workspace):
    assert shutil.which("conda"), "needs conda on the PATH"
    write_archive(workspace, days=4000)  # large enough for the compiled loops
    workspace.run(CONFIG, "--cores", "2", "--sdm", "conda")
    versions = json.loads((workspace.results / "provenance.json").read_text())["versions"]
    pins = yaml.safe_load((PROJECT / "envs/cubetally.yaml").read_text())["dependencies"]
    assert {f"{name}={versions[name]}" for name in ("python", "numpy", "numba", "pyarrow")} <= set(pins)
    assert "snakemake" in versions
    assert (workspace.results / "report.html").exists()
    assert undisturbed_tables(workspace, CONFIG, workspace.folder / "pip").keys() == tables_of(workspace).keys()
    for name in ("map.csv", "anomaly.csv", "summary.csv"):
        tables = (
            pd.read_csv(each.results / "tables" / name) for each in (workspace, Workspace(workspace.folder / "pip"))
        )
        pd.testing.assert_frame_equal(*tables, rtol=1e-12)
