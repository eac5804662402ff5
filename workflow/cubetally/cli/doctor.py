"""Check scratch, disk space, network folders, locks and the cluster set-up, and give a remedy for what is amiss.

The status is 1 if something would stop a run.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cubetally.cli.checkup import Finding

INDENT = 19


def add_arguments(parser: argparse.ArgumentParser) -> None:
    purpose = "take `output`, `scratch` and `memory_mb` from this config"
    parser.add_argument("config", metavar="CONFIG", nargs="?", help=purpose)


def run(arguments: argparse.Namespace) -> int:
    findings = []
    for finding in _findings(arguments.config):
        findings.append(finding)
        print(f"{finding.level:8} {finding.subject}".ljust(INDENT) + finding.text, flush=True)
        if finding.remedy:
            print(" " * INDENT + finding.remedy)
    problems = sum(finding.level == "problem" for finding in findings)
    print(f"\n{problems} problem{'s' * (problems > 1)} would stop a run." if problems else "\nNothing stops a run.")
    return int(problems > 0)


def _findings(config: str | None) -> "Iterator[Finding]":
    from cubetally.cli import checkup
    from cubetally.config.document import read_config
    from cubetally.config.loading import load_settings
    from cubetally.pipeline.planning.schedule import LAUNCHERS_MB, MOST_CLUSTER_THREADS

    settings = load_settings(read_config(config) if config else {"datasets": {"any": {"files": os.curdir}}})
    yield from checkup.check_folder("output", os.path.abspath(settings.output), "set `output` to another disk")
    yield from checkup.check_folder("workdir", os.getcwd(), "run with `--directory` on another disk")
    yield from _locks(settings.output)
    yield from checkup.check_scratch(settings.scratch)
    yield from checkup.check_home()
    shared = [os.getcwd(), os.path.abspath(settings.output), sys.prefix]
    yield from checkup.check_cluster(shared, settings.memory_mb + LAUNCHERS_MB, MOST_CLUSTER_THREADS)


def _locks(output: str) -> "Iterator[Finding]":
    from cubetally.cli.checkup import Finding
    from cubetally.pipeline.lock import holders
    from cubetally.pipeline.paths import OutputPaths

    remedy = "If no run is going, run the workflow once with `--unlock`."
    if found := holders(OutputPaths(output)):
        yield Finding("problem", "lock", f"{output} is locked by {found[0]}.", remedy)
    elif any(Path(".snakemake", "locks").glob("*.lock")):
        yield Finding("problem", "lock", "Snakemake has locked this working directory.", remedy)
