"""`run` hands a config to Snakemake, and keeps the console calm."""

import os
import signal
import subprocess
import sys
import time

import pytest

from cubetally.system.bundle import bundled
from support.workspace import days_since

CONFIG = """
datasets:
  d: {files: data}
tables:
  t:
    select: {time: {max: 2001-02-30}}  # a day of this calendar, and a traceback from plain YAML
    min_coverage: 0
    columns: {total: sum(x)}
"""


@pytest.fixture
def run(workspace):
    days = ("time", [0.0, 59, 60], days_since(calendar="360_day"))
    workspace.netcdf("a.nc", time=days, x=("time", [1, 2, 4]))
    (workspace.folder / "my.yaml").write_text(CONFIG, encoding="utf-16")

    def command(*words, status=0):
        words = [sys.executable, "-m", "cubetally", "run", "my.yaml", *words]
        done = subprocess.run(words, cwd=workspace.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == status, done.stdout
        return [line for line in done.stdout.splitlines() if not line.startswith("Progress")]

    return command


def test_a_run_says_the_plan_and_the_results_and_logs_the_rest(workspace, run):
    plan, *closing = run()
    assert plan.startswith("The plan has")
    report = "Open results/report.html in a browser to see them, with their figures."
    assert closing == ["The tables are in results/tables:", "  t  1 row", report]
    assert workspace.table()["total"].tolist() == [3]
    (log,) = workspace.folder.glob(".snakemake/log/*")
    assert "rule reduce:" in log.read_text()
    assert run() == ["The tables are up to date.", *closing]


def test_options_and_targets_are_passed_on(workspace, run):
    assert "localrule convert:" in run("--cores", "1", "zarr", "--show-jobs", "--config", "output=other")
    assert (workspace.folder / "other/files.csv").exists()
    assert not (workspace.folder / "other/tables").exists()


def test_a_failure_ends_with_our_words_alone(workspace, run):
    (workspace.folder / "data/b.nc").touch()
    *_, error, file, remedy = run("tables", status=1)
    assert error == "Error: datasets.d has 1 bad file:"
    assert file.startswith("  data/b.nc: ")
    assert "on_bad_file: skip" in remedy


@pytest.mark.parametrize(
    ("text", "said"), [(None, "cubetally init"), ("", "not a config"), ("datasets:\n\td: 1", "line 2")]
)
def test_the_config_is_checked_before_snakemake_starts(workspace, cubetally, text, said):
    if text is not None:
        (workspace.folder / "my.yaml").write_text(text)
    assert said in cubetally("run", "my.yaml").err
    assert not (workspace.folder / ".snakemake").exists()


@pytest.fixture
def options(workspace, cubetally, monkeypatch):
    """What Snakemake would be started with."""
    (workspace.folder / "my.yaml").write_text(CONFIG)
    seen = []
    monkeypatch.setattr("snakemake.cli.args_to_api", lambda options, _parser: not seen.append(options))
    monkeypatch.setattr("snakemake.utils.available_cpu_count", lambda: 7)

    def started_with(*words):
        assert cubetally("run", *words).status == 0
        return seen.pop()

    return started_with


@pytest.mark.parametrize(("words", "cores"), [([], 7), (["-n"], 7), (["-c3"], 3), (["--jobs", "2"], None)])
def test_all_cores_are_used_unless_a_number_is_given(options, words, cores):
    assert options("my.yaml", *words).cores == cores


@pytest.mark.parametrize("words", [["--profile", "slurm"], ["--profile=profiles/slurm"]])
def test_a_bundled_profile_is_found_by_name(options, words):
    found = options("my.yaml", *words)
    assert (found.profile, found.executor) == ([str(bundled("profiles") / "slurm")], "slurm")
    assert found.cores != 7


def test_a_profile_of_the_users_own_comes_first(workspace, options):
    (workspace.folder / "slurm").mkdir()
    (workspace.folder / "slurm/config.yaml").write_text("cores: 5")
    assert options("my.yaml", "--profile", "slurm").cores == 5


def test_options_may_come_before_the_config(options):
    found = options("--cores", "3", "-n", "my.yaml", "tables")
    assert (found.cores, found.dryrun, list(found.targets)) == (3, True, ["tables"])


@pytest.mark.parametrize(
    ("words", "hint"),
    [(["--bogus"], "--bogus"), (["tabels"], "Did you mean 'tables'"), (["--profile", "slrum"], "slurm")],
)
def test_a_mistyped_word_gets_a_short_answer(workspace, cubetally, words, hint):
    (workspace.folder / "my.yaml").write_text(CONFIG)
    said = cubetally("run", "my.yaml", *words)
    assert said.status != 0
    assert hint in said.err
    assert len(said.err.splitlines()) <= 2


def test_ctrl_c_prints_no_traceback_and_needs_no_unlock(workspace, run):
    words = [sys.executable, "-m", "cubetally", "run", "my.yaml", "tables"]
    with subprocess.Popen(words, cwd=workspace.folder, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        while process.poll() is None and not list(workspace.results.glob("logs/*")):
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    run("tables")
    assert workspace.table()["total"].tolist() == [3]
