"""What is said and set going once the plan is made."""

from cubetally.errors import bad_files
from cubetally.pipeline.driver import console
from cubetally.pipeline.driver.closing import point_to_report, summarise
from cubetally.pipeline.driver.progress import show_progress
from cubetally.pipeline.planning.forecast import forecast
from cubetally.pipeline.planning.plan import Plan


def announce(plan: Plan) -> None:
    options = plan.schedule.options
    if not options.executes and not options.is_dry_run:
        return
    if not plan.schedule.jobs and not options.stores_only:
        console.say("The tables are up to date.")
        summarise(plan.paths)
        if plan.paths.report.exists():
            point_to_report(plan.paths)
        return
    if options.stores_only and not plan.listing:
        console.say("The stores are up to date.")
        return
    for name, archive in plan.archives.items():
        if archive.bad and (archive.skips or options.is_dry_run):
            fate = "are skipped" if archive.skips else "would stop the run"
            console.warn(f"these files of '{name}' {fate}:\n{bad_files(archive.bad_paths())}")
        elif archive.bad:
            console.warn(f"'{name}' has bad files. The others are read first, so that this run can name them all.")
    expected = forecast(plan)
    console.say(expected.description)
    if expected.shortage:
        console.warn(expected.shortage)
    if options.is_dry_run:
        console.say("This is a dry run, so none of that is done.")
    if options.executes:
        show_progress(plan.paths, plan.schedule.jobs)
