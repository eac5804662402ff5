"""What users of plain Snakemake see."""

import re
import shutil

import pytest

from support.workspace import one_table

SUM = {"columns": {"total": "sum(v)"}}


@pytest.fixture
def archive(workspace):
    for name in ("a.nc", "b.nc"):
        workspace.netcdf(name, x=("x", [0, 1]), v=("x", [1.0, 2]))
    return workspace


def test_the_graph_shows_every_stage_and_runs_none(archive):
    archive.run(one_table(SUM), "--dag")
    rules = set(re.findall(r'label = "(\w+)', archive.console))
    assert rules == {"convert", "reduce", "audit", "aggregate_t", "record", "figure", "report", "all"}
    assert not (archive.results / "zarr").exists()


def test_a_rerun_runs_no_job_and_snakemake_reports_on_the_run(archive):
    archive.run(one_table(SUM), "--cores", "2")
    assert list(archive.table().total) == [6]
    archive.run(one_table(SUM), "--cores", "2")
    assert "Nothing to be done" in archive.console
    archive.run(one_table(SUM), "--report", "snakemake.html")
    assert "t.png" in (archive.folder / "snakemake.html").read_text()


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (one_table({"colums": SUM["columns"]}), ["tables.t", "colums", "'columns'"]),
        (one_table(SUM, files="date/*.nc"), ["datasets.d.files", "date/*.nc"]),
        (one_table({"select": {"x": {"min": 5}}, **SUM}), ["tables.t.select", "0 to 1"]),
    ],
    ids=["mistyped key", "no file", "empty selection"],
)
def test_a_mistake_stops_the_run_before_any_work(archive, config, words):
    console = archive.stops(config)
    assert [word for word in words if word not in console] == []
    assert not (archive.results / "zarr").exists()


@pytest.mark.parametrize("upset", ["no records", "mtime triggers only", "an earlier job runs for its own reasons"])
def test_the_planned_jobs_run_whatever_snakemake_would_conclude(archive, upset):
    def config(factor):
        over = {"from": "t", "columns": {"scaled": f"sum(total) * {factor}"}}
        return {**one_table(SUM), "tables": {"t": SUM, "over": over}}

    archive.run(config(1))
    options = ["--rerun-triggers", "mtime"] * (upset == "mtime triggers only")
    if upset == "no records":
        shutil.rmtree(archive.folder / ".snakemake")
    elif not options:
        options = ["--forcerun", "aggregate_t"]  # as when it was killed just after writing its table
    archive.run(config(2), "tables", "--cores", "2", *options)
    assert list(archive.table("over").scaled) == [12]
