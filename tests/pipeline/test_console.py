"""The summary of a run, and what the log filter lets through."""

import io
import logging

import pytest
from snakemake.logging import LogEvent, logger

from cubetally.pipeline.driver import messages
from cubetally.pipeline.driver.snakemake_adapter import filtered_console
from cubetally.pipeline.paths import OutputPaths
from cubetally.system.atomic import write_bytes


@pytest.fixture
def shown(monkeypatch, caplog):
    caplog.set_level(logging.INFO, logger.name)
    stream = io.StringIO()
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(stream)])
    with filtered_console():
        yield lambda: stream.getvalue().splitlines()


def fail(paths, on_cluster=False):
    paths.hidden.mkdir(parents=True, exist_ok=True)
    logger.error("Error in rule reduce", extra={"event": LogEvent.JOB_ERROR})
    messages.relay_errors(paths, on_cluster)
    logger.error("WorkflowError:\nAt least one job did not complete successfully.")


def test_the_summary_gives_skipped_files_warnings_and_rows(workspace, shown):
    workspace.netcdf("a.nc", x=("cell", [float("nan")]), y=("cell", [float("nan")])).with_name("b.nc").touch()
    workspace.ask({}, on_bad_file="skip")
    messages.summarise_tables(OutputPaths(workspace.results))
    skipped, empty, _, table = shown()
    assert skipped.startswith("Warning: datasets.d: skipped 1 of 2 files")
    assert empty.startswith("Warning: tables.t: every selected value of 'x', 'y' is missing")
    assert table == "  t  2 rows"


def test_only_known_routine_is_hidden(shown):
    logger.info("Building DAG of jobs...")
    logger.info("rule convert:", extra={"event": LogEvent.JOB_INFO})
    logger.info("Unlocked working directory.")
    logger.warning("Provided resources are odd")
    assert shown() == ["Unlocked working directory.", "Provided resources are odd"]


def test_jobs_that_share_a_cause_give_it_once(tmp_path, shown):
    for job in ("a", "b"):
        write_bytes(OutputPaths(tmp_path).errors / job, b"The disk is full.")
    fail(OutputPaths(tmp_path))
    assert shown() == ["Error: The disk is full."]


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_job_that_left_no_message_gets_snakemakes_report(tmp_path, shown, on_cluster):
    fail(OutputPaths(tmp_path), on_cluster)
    assert shown()[0] == "Error in rule reduce"
