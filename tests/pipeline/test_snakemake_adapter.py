"""Each test names one thing that we rely on inside Snakemake. If one fails after an upgrade, mend the adapter."""

import json
import re
import threading
from pathlib import Path

import pytest
from snakemake.logging import logger

from cubetally.pipeline.driver import snakemake_adapter as adapter
from support.workspace import PROJECT

SNAKEFILE = """
import json
from pathlib import Path
from cubetally.pipeline.driver import snakemake_adapter as adapter

SNAKEMAKE = adapter.SnakemakeWorkflow(workflow)
{while_reading}

def inputs(wildcards):
    {in_the_dag}
    return []

rule first:
    output: "first"
    shell: "touch first"

rule second:
    input: inputs
    output: "second"
    shell: "echo ran >> runs; {command}"
"""


@pytest.fixture
def snakemake(tmp_path, monkeypatch):
    """Runs a Snakefile of two rules in this process, and returns whether it succeeded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logger, "filters", [])
    monkeypatch.setattr(logger, "handlers", [])
    Path("config.json").write_text("{}")

    def run(*arguments, while_reading="", in_the_dag="pass", command="touch second"):
        text = SNAKEFILE.format(while_reading=while_reading, in_the_dag=in_the_dag, command=command)
        Path("Snakefile").write_text(text)
        line = adapter.CommandLine(tmp_path / "Snakefile", [*arguments, "--scheduler=greedy"])
        return line.execute(tmp_path / "config.json", show_jobs=False)

    return run


def runs():
    return len(Path("runs").read_text().split())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            ["--cores=3", "--retries=2"],
            {"executes": True, "is_dry_run": False, "local_cores": 3, "cluster_jobs": None, "retries": 2}
            | {"is_local": True, "is_module": False, "is_main_process": True, "calls_handlers": True}
            | {"forces_all": False, "uses_conda": False, "targets": ["second"]},
        ),
        (["--dry-run", "--forceall"], {"executes": False, "is_dry_run": True, "forces_all": True}),
        (["--touch", "--no-hooks"], {"executes": False, "is_dry_run": False, "calls_handlers": False}),
    ],
    ids=["run", "dry run", "touch"],
)
def test_the_options_of_a_run_can_be_read(snakemake, arguments, expected):
    values = f"{{name: getattr(SNAKEMAKE, name) for name in {list(expected)}}}"
    assert snakemake("second", *arguments, in_the_dag=f"Path('seen').write_text(json.dumps({values}, default=list))")
    assert json.loads(Path("seen").read_text()) == expected


def test_config_files_can_be_read_and_the_default_target_set(snakemake):
    code = "Path('seen').write_text(SNAKEMAKE.config_files[0].name); SNAKEMAKE.set_default_target('second')"
    assert snakemake(while_reading=code)
    assert Path("seen").read_text() == "config.json"
    assert runs() == 1
    assert not Path("first").exists()


def test_an_input_function_can_force_a_job(snakemake):
    Path("second").touch()
    assert snakemake("second", in_the_dag="SNAKEMAKE.force([Path('second')])")
    assert runs() == 1


def test_an_input_function_can_make_a_rule_local_and_rerun_incomplete_jobs(snakemake):
    note = "Path('seen').write_text(str([workflow._localrules, workflow.dag_settings.force_incomplete]))"
    code = f"SNAKEMAKE.run_locally(Path('second')); SNAKEMAKE.rerun_incomplete(); {note}"
    assert snakemake("second", "--dry-run", in_the_dag=code)
    assert Path("seen").read_text() == "[{'second'}, True]"


@pytest.mark.parametrize(("callback", "attempts"), [("None", 2), ("SNAKEMAKE.cancel_retries()", 1)])
def test_a_logged_error_can_cancel_the_retries(snakemake, callback, attempts):
    code = f"adapter.on_logged_error(lambda message: {callback})"
    assert not snakemake("second", "--retries=1", in_the_dag=code, command="false")
    assert runs() == attempts


def test_no_timer_of_the_scheduler_holds_up_the_exit(snakemake):
    before = set(threading.enumerate())
    assert snakemake("second", "--max-jobs-per-timespan=100/30s", in_the_dag="adapter.exit_promptly()")
    timers = [thread for thread in set(threading.enumerate()) - before if isinstance(thread, threading.Timer)]
    assert timers
    assert all(timer.daemon for timer in timers)


def test_unlock_calls_back(snakemake):
    assert snakemake("--unlock", while_reading="SNAKEMAKE.on_unlock(Path('unlocked').touch)")
    assert Path("unlocked").exists()


def test_the_log_filter_knows_every_routine_message(snakemake, capfd):
    assert snakemake("second", in_the_dag="adapter.say('Ours.')")
    console = capfd.readouterr()
    assert set((console.out + console.err).splitlines()) == {"Ours."}


def test_a_mistaken_option_gives_its_reason_without_the_usage(snakemake):
    with pytest.raises(adapter.UsageError, match=r"\Aunrecognized arguments: --nonsense\Z"):
        snakemake("--nonsense")


def test_profiles_are_found_as_snakemake_finds_them(tmp_path):
    (tmp_path / "config.yaml").write_text("cores: 1")
    assert adapter.finds_profile(str(tmp_path))
    assert not adapter.finds_profile("no-such-profile")


def test_no_other_file_uses_snakemakes_internals():
    internal = re.compile(
        r"^\s*(from|import) snakemake\b(?!\.utils import min_version)|\bworkflow\.(?!(current_)?basedir)[a-z_]{3}", re.M
    )
    files = [*PROJECT.glob("workflow/**/*.py"), *PROJECT.glob("workflow/rules/*.smk")]
    files += [PROJECT / "Snakefile", PROJECT / "workflow" / "Snakefile"]
    assert [file.name for file in files if internal.search(file.read_text())] == ["snakemake_adapter.py"]
