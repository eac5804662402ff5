"""Inputs that other rules make, that change during a run, or that a link leads to."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from cubetally.config.specs import DatasetSpec
from cubetally.io.fingerprints import fingerprint
from cubetally.pipeline.planning.named_inputs import would_match
from cubetally.pipeline.stages import audit
from support.workspace import PROJECT, days_since, one_table

SUM = {"columns": {"s": "sum(v)"}}
MODULE = """
rule both:
    input: "results/tables/t.csv", {also}
rule fetch:
    output: "got/{{name}}"
    shell: "cp data/{{wildcards.name}} {{output}}"
module cubetally:
    snakefile: "{project}/workflow/Snakefile"
    config: {config}
use rule * from cubetally as cubetally_*
"""


def snakemake(workspace, snakefile, *arguments):
    (workspace.folder / "Snakefile").write_text(snakefile)
    command = [sys.executable, "-m", "snakemake", "--cores=2", *arguments]
    done = subprocess.run(command, cwd=workspace.folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.returncode, done.stdout


def test_the_manuals_workflow_downloads_its_inputs_and_uses_a_table(workspace):
    for year, value in ((2001, 1.0), (2002, 5.0)):
        workspace.netcdf(f"{year}.nc", time=("time", [9], days_since(f"{year}-01-01")), tas=("time", [value]))
    server = (workspace.folder / "data").rename(workspace.folder / "server")
    (workspace.folder / "config.yaml").write_text(f"server: {server.as_uri()}")
    (text,) = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/commands.md").read_text(), re.DOTALL)
    status, console = snakemake(workspace, text.replace("path/to/cubetally", str(PROJECT)))
    assert status == 0, console
    assert (workspace.folder / "site/yearly.csv").read_text().split() == ["year,mean", "2001,1.0", "2002,5.0"]


def test_a_sheet_its_files_and_an_attachment_are_waited_for(workspace):
    workspace.netcdf("a.nc", x=("x", [1, 2]), v=("x", [1.0, 10]))
    (workspace.folder / "data/sheet.csv").write_text("file\ngot/a.nc\n")
    (workspace.folder / "data/w.csv").write_text("x,w\n1,2\n2,3\n")
    attach = {"w": {"file": "./got/w.csv", "match": "x"}}
    config = one_table({"columns": {"s": "sum(v * w)"}}, sheet="got/sheet.csv", attach=attach, convert=False)
    workspace.tally(one_table(SUM, files="data/a.nc") | {"tables": {"old": SUM}})
    status, console = snakemake(workspace, MODULE.format(project=PROJECT, config=config, also=""))
    assert status == 0, console
    assert "Warning: results/tables/old.csv" in console  # though `record`, which gathers warnings, is no target
    assert workspace.table().s.tolist() == [32]


def test_a_rule_that_is_not_waited_for_stops_the_run(workspace):
    workspace.netcdf("../got/a.nc", v=("x", [1.0]))
    snakefile = MODULE.format(project=PROJECT, config=one_table(SUM, files="got/*.nc"), also="'got/b.nc'")
    status, console = snakemake(workspace, snakefile, "--dry-run")
    assert status and "matches got/b.nc, which the rule fetch has yet to make" in console


@pytest.mark.parametrize(
    ("pattern", "matched", "unmatched"),
    [
        ("data", ["data", "data/a.nc", "data/x/b.zarr"], ["data/done.txt", "data/.a.nc", "database/a.nc"]),
        ("data/*.nc", ["data", "./data/a.nc"], ["data/x/a.nc", "data/a.txt", "a.nc"]),
        ("data/**/tas_*", ["data/tas_1", "data/x/y/tas_1"], ["data/pr_1", "data/x/log.txt"]),
        ("*/a.nc", ["x/a.nc"], ["summary.txt", "x/b.nc"]),
    ],
)
def test_what_a_pattern_would_match(pattern, matched, unmatched):
    dataset = DatasetSpec("d", (pattern,))
    assert [path for path in (*matched, *unmatched) if would_match(dataset, path)] == matched


def test_files_that_appear_or_change_after_they_were_read_are_named(workspace, monkeypatch):
    def meanwhile(running, run=audit.run):
        workspace.netcdf("a.nc", v=("x", [2.0, 0]))
        workspace.netcdf("b.nc", v=("x", [4.0, 0]))
        return run(running)

    workspace.netcdf("a.nc", v=("x", [1.0]))
    with monkeypatch.context() as patch:
        patch.setattr(audit, "run", meanwhile)
        assert workspace.ask(SUM).s.tolist() == [1]
    assert "during the run: data/a.nc, data/b.nc." in workspace.warnings()[0]
    assert workspace.ask(SUM).s.tolist() == [6]
    assert workspace.warnings() == []


def test_a_link_that_leads_to_another_file_of_equal_size_and_times(workspace, monkeypatch):
    def alike(*arguments):
        return replace(fingerprint(*arguments), digest="0")

    for module in ("input_files", "stages.convert"):
        monkeypatch.setattr(f"cubetally.pipeline.{module}.fingerprint", alike)
    link = workspace.folder / "current"
    for value in (1.0, 2.0):
        link.unlink(missing_ok=True)
        os.symlink(workspace.netcdf(f"{value}/a.nc", v=("x", [value])).parent, link)
        assert workspace.ask(SUM, files="current/*.nc").s.tolist() == [value]
