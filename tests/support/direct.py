"""Plans a run and does its jobs in this process: the product but for Snakemake, in a twentieth of the time."""

from contextlib import chdir
from importlib import import_module
from unittest import mock

from cubetally.config.loading import load_settings
from cubetally.pipeline import ownership
from cubetally.pipeline.cache import packs
from cubetally.pipeline.cache.markers import write_marker
from cubetally.pipeline.planning.plan import Plan
from cubetally.pipeline.planning.schedule import RunOptions
from cubetally.pipeline.stages.main import RunningJob, stage_function
from cubetally.system import serialization


def in_this_process(module, context, items):
    work = import_module(module).start(serialization.loads(context))
    return (serialization.loads(serialization.dumps(work(serialization.loads(item)))) for item in items)


def run_directly(folder, config, cores=2):
    """Returns the plan. Raises the UserError that would stop the run."""
    with (
        chdir(folder),
        mock.patch("cubetally.system.isolation.isolated", in_this_process),
        mock.patch("cubetally.pipeline.stages.main.isolated", in_this_process),
    ):
        plan = Plan(load_settings(config), RunOptions(cores, print))
        for warning in ownership.make_way(plan.paths, plan.outputs(), plan.inputs(), executes=True):
            print(f"Warning: {warning}")
        for name, job in plan.schedule.jobs.items():
            with ownership.guarded(plan.paths):
                packs._index.cache_clear()  # a real job is a new process
                stage_function(job.stage)(RunningJob(plan.paths, name, job, job.threads))
            write_marker(plan.paths.marker(name), seconds=0)
        return plan
