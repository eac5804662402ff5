"""Plans a run and does its jobs in this process: the product but for Snakemake, in a twentieth of the time."""

from contextlib import chdir
from importlib import import_module
from unittest import mock

from cubetally.config.loading import load_settings
from cubetally.ledger.receipts import write_receipt
from cubetally.planning.plan import Plan
from cubetally.planning.situation import Situation
from cubetally.stages.running import Running
from cubetally.storage import packing


def in_this_process(module, context, items):
    work = import_module(module).start(packing.loads(context))
    return (packing.loads(packing.dumps(work(packing.loads(item)))) for item in items)


def run_directly(folder, config, cores=2):
    """Returns the plan. Raises the UserError that would stop the run."""
    with (
        chdir(folder),
        mock.patch("cubetally.planning.headers.isolated", in_this_process),
        mock.patch("cubetally.stages.running.isolated", in_this_process),
    ):
        plan = Plan(load_settings(config), Situation(cores, print))
        for name, job in plan.schedule.jobs.items():
            import_module(f"cubetally.stages.{job.stage}").run(Running(plan.places, name, job, job.threads))
            write_receipt(plan.places.receipt(name), seconds=0)
        return plan
