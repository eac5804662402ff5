"""Reads from Snakemake how it was started."""

import os
from pathlib import Path
from typing import Any

from cubetally.pipeline.driver import console
from cubetally.pipeline.options import RunOptions
from cubetally.system.bundle import bundled

MOST_CLUSTER_JOBS = 1000  # stands in for `--jobs unlimited`


def options_of(workflow: Any) -> RunOptions:
    limits = workflow.resource_settings
    is_local = workflow.local_exec and not (workflow.dryrun and limits.nodes and not limits.cores)
    cores = (limits.cores if is_local else limits.local_cores) or os.cpu_count() or 1
    return RunOptions(
        cores=cores,
        say=console.say,
        cluster_jobs=None if is_local else min(limits.nodes or 1, MOST_CLUSTER_JOBS),
        executes=workflow.executor_plugin is not None and not workflow.dryrun and not workflow.touch,
        is_dry_run=workflow.dryrun,
        forced=workflow.dag_settings.forceall,
        stores_only=set(workflow.dag_settings.targets) == {"zarr"},
        environment=conda_file().read_text() if uses_conda(workflow) else "",
    )


def uses_conda(workflow: Any) -> bool:
    return any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)


def conda_file() -> Path:
    return bundled("envs") / "cubetally.yaml"
