"""Snakemake's options do what their help says, or are refused with the reason."""

import re
import subprocess
import sys

import pytest

from cubetally.pipeline.driver.options import REFUSED
from support.workspace import PROJECT, one_table

CONFIG = one_table({"columns": {"s": "sum(v)"}, "formats": ["parquet", "zarr"], "plot": False})


@pytest.fixture
def archive(workspace):
    workspace.netcdf("a.nc", v=("x", [1.0, 2]))
    return workspace


def jobs(workspace, *arguments):
    """The rules that a dry run would run."""
    workspace.run(CONFIG, *arguments, "--dry-run")
    return set(re.findall(r"^(?:local)?rule (\w+):", workspace.console, re.MULTILINE)) - {"tables"}


def test_a_store_as_target_then_summary_forcing_and_deleting(archive):
    archive.run(CONFIG, "results/tables/t.zarr", "tables", "--cores=1")
    assert not list(archive.results.rglob(".snakemake*"))
    assert jobs(archive, "tables", "--forcerun", "reduce") == {"reduce", "audit", "aggregate_t", "record"}

    archive.run(CONFIG, "tables", "--summary")
    listed = [line.split("\t")[0] for line in archive.console.splitlines() if line.endswith("\tok\tno update")]
    names = ["files.csv", "provenance.json", "tables/t.parquet", "tables/t.zarr", archive.files().store[0]]
    assert sorted(listed) == [f"results/{name}" for name in names]

    (archive.results / "report.html").write_text("mine")
    assert "report.html" in archive.stops(CONFIG, "--delete-all-output")
    (archive.results / "report.html").rename(archive.results / "tables/mine.csv")
    archive.run(CONFIG, "--delete-all-output")
    left = [path.name for path in archive.results.rglob("*") if path.is_file() and path.suffix != ".log"]
    assert left == ["mine.csv"]


@pytest.mark.parametrize("option", ["--touch", "--list-untracked"])
def test_a_refusal_gives_its_reason(archive, option):
    assert REFUSED[option] in archive.stops(CONFIG, "--cores=1", option)
    assert not archive.results.exists()


def test_a_brace_in_the_output_is_refused(archive):
    assert "output: Snakemake takes a brace" in archive.stops(CONFIG | {"output": "run{1}"})


def test_the_manual_lists_each_refusal_and_only_options_that_exist():
    rows = re.findall(r"^\| (.*--.*) \| (.*) \|$", (PROJECT / "docs/commands.md").read_text(), re.MULTILINE)
    refused = {option: text.startswith("Refused") for names, text in rows for option in re.findall(r"--[\w-]+", names)}
    assert {option for option, is_refused in refused.items() if is_refused} == REFUSED.keys()
    known = re.findall(r"--[\w-]+", subprocess.check_output([sys.executable, "-m", "snakemake", "--help"], text=True))
    assert refused.keys() <= set(known)


@pytest.mark.parametrize(
    ("x", "select", "unmatched"),
    [([0.5, 1.5], {}, 0.5), ([1.0, 3], {}, 3), ([1.0, 3], {"x": 1}, None), ([2.0, 1], {}, None)],
)
def test_the_plan_refuses_an_attached_table_on_another_grid(workspace, x, select, unmatched):
    workspace.netcdf("base.nc", x=("x", [1.0, 2]), v=("x", [1.0, 2]))
    workspace.netcdf("other.nc", x=("x", x), v=("x", [5.0, 5]))
    attach = {"m": {"table": "normal"}}
    config = {
        "datasets": {"base": {"files": "data/base.nc"}, "d": {"files": "data/other.nc", "attach": attach}},
        "tables": {
            "normal": {"from": "base", "by": ["x"], "columns": {"m": "mean(v)"}},
            "t": {"from": "d", "select": select, "columns": {"most": "max(v - m)"}},
        },
    }
    if unmatched is None:
        workspace.tally(config)
        assert workspace.table().most.tolist() == [4]
    else:
        assert f"first at x = {unmatched}" in workspace.refusal(config)
        assert not (workspace.results / "zarr").exists()
