"""The generic profiles' commands, against stand-ins. That shows their shell to be sound, not a scheduler to agree."""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from snakemake.cli import parse_args
from snakemake.utils import format as fill_in

from support.workspace import PROJECT


@pytest.fixture
def call(tmp_path):
    def with_stand_in(command, argument, says):
        for name in ("sbatch", "squeue", "qsub", "qstat", "qdel", "bsub", "bjobs"):
            (tmp_path / name).write_text(f"#!/bin/sh\necho \"$@\" > asked\necho '{says}'\n")
            (tmp_path / name).chmod(0o755)
        env = {"PATH": f"{tmp_path}:{os.defpath}", "CUBETALLY_SUBMIT": "-q long"}
        said = subprocess.check_output(f"{command} '{argument}'", shell=True, cwd=tmp_path, env=env, text=True)
        return said.strip(), (tmp_path / "asked").read_text().strip()

    return with_stand_in


def options_of(profile):
    return parse_args(["--profile", str(PROJECT / "profiles" / profile)])[1]


@pytest.mark.parametrize(
    ("profile", "says", "request_made"),
    [
        ("cluster-generic", "7", "--cpus-per-task=4 --mem=2400 --time=90"),
        ("pbs", "7", "-l select=1:ncpus=4:mem=2400mb -l walltime=90:00"),
        ("sge", "7", "-pe smp 4 -l h_rss=601M -l h_rt=5400"),
        ("lsf", "Job <7> is submitted to queue <long>.", "-n 4 -W 90 -M 2400MB -R span[hosts=1] rusage[mem=2400MB]"),
    ],
)
def test_submitting(call, profile, says, request_made):
    template, resources = options_of(profile).cluster_generic_submit_cmd, SimpleNamespace(mem_mb=2400, runtime=90)
    number, asked = call(fill_in(template, rule="reduce", threads=4, resources=resources), "job.sh", says)
    assert number == "7"
    assert asked.endswith(f"{request_made} -q long job.sh")


@pytest.mark.parametrize(
    ("profile", "success", "failed", "running"),
    [
        ("cluster-generic", ["COMPLETED"], ["TIMEOUT"], ["PENDING"]),
        (
            "pbs",
            ["job_state = F\n Exit_status = 0"],
            ["Exit_status = 271"],
            ["job_state = Q"],
        ),
        ("sge", [], ["error reason 1: no folder"], ["job_number: 7"]),
        ("lsf", ["DONE"], ["EXIT"], ["PEND"]),
    ],
)
def test_asking_for_the_status(call, profile, success, failed, running):
    command = options_of(profile).cluster_generic_status_cmd
    for status, answers in {"success": success, "failed": failed, "running": [*running, "cannot connect"]}.items():
        assert [call(command, "7", says)[0] for says in answers] == [status] * len(answers)


@pytest.mark.parametrize(
    ("profile", "number", "variable", "unknown"),
    [
        ("cluster-generic", "7", "SLURM_JOB_ID", "error: Invalid job id specified"),
        ("pbs", "7.server", "PBS_JOBID", "qstat: Unknown Job Id 7"),
        ("sge", "7", "JOB_ID", "Following jobs do not exist: 7"),
        ("lsf", "7", "LSB_JOBID", "Job <7> is not found"),
    ],
)
def test_a_forgotten_job_has_succeeded_only_if_it_said_so(call, tmp_path, profile, number, variable, unknown):
    options = options_of(profile)
    (tmp_path / ".snakemake/cluster-logs").mkdir(parents=True)
    env = {"PATH": os.defpath, "PBS_O_WORKDIR": str(tmp_path), variable: number}
    for job, status in (("exit 1", "failed"), ("cd / && exit 0", "success")):
        script = Path(options.jobscript).read_text().format(properties="", exec_job=job)
        subprocess.run(["sh", "-c", script], cwd=tmp_path, env=env)
        assert call(options.cluster_generic_status_cmd, number, unknown)[0] == status
