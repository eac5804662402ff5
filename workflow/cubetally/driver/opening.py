"""What is said and set going once the plan is made."""

from cubetally.driver import console
from cubetally.driver.closing import point_to_report, summarise
from cubetally.driver.progress import show_progress
from cubetally.errors import bad_files
from cubetally.planning.forecast import forecast
from cubetally.planning.plan import Plan


def announce(plan: Plan) -> None:
    situation = plan.schedule.situation
    if not situation.executes and not situation.is_dry_run:
        return
    if not plan.schedule.jobs and not situation.stores_only:
        console.say("The tables are up to date.")
        summarise(plan.places)
        if plan.places.report.exists():
            point_to_report(plan.places)
        return
    if situation.stores_only and not plan.listing:
        console.say("The stores are up to date.")
        return
    for name, archive in plan.archives.items():
        if archive.bad and (archive.skips or situation.is_dry_run):
            fate = "are skipped" if archive.skips else "would stop the run"
            console.warn(f"these files of '{name}' {fate}:\n{bad_files(archive.bad_paths())}")
        elif archive.bad:
            console.warn(f"'{name}' has bad files. The others are read first, so that this run can name them all.")
    expected = forecast(plan)
    console.say(expected.description)
    if expected.shortage:
        console.warn(expected.shortage)
    if situation.is_dry_run:
        console.say("This is a dry run, so none of that is done.")
    if situation.executes:
        show_progress(plan.places, plan.schedule.jobs)
