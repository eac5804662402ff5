"""The stage `audit`, between reading files and making tables: names every bad file at once."""

from cubetally.errors import UserError, bad_files, counted, listing
from cubetally.pipeline.cache.keys import aggregate_name
from cubetally.pipeline.cache.links import attachment_digest
from cubetally.pipeline.cache.manifests import AuditParams, DatasetAudit
from cubetally.pipeline.cache.markers import CHANGED, load_failures
from cubetally.pipeline.stages.main import RunningJob
from cubetally.system.atomic import write_bytes


def run(running: RunningJob) -> str:
    """Raises a UserError unless the tables may be made, and else records which job makes each."""
    params: AuditParams = running.params()
    problems = [
        problem
        for dataset in params.datasets
        for problem in _problems(dataset, load_failures(running.paths, dataset.scope))
    ]
    if changed := [path for path, found in params.attachments.items() if attachment_digest(path) != found]:
        problems.append(_changed(changed))
    if problems:
        raise UserError("\n".join(problems))
    for table in params.tables:
        write_bytes(running.paths.pointer(table), aggregate_name(running.name, table).encode())
    return "no file stands in the way"


def _problems(dataset: DatasetAudit, failures: dict[str, str]) -> list[str]:
    found = {key: cause for key, cause in failures.items() if key in dataset.files}
    changed = [dataset.files[key] for key, cause in found.items() if cause == CHANGED]
    damaged = {dataset.files[key]: cause for key, cause in found.items() if cause != CHANGED}
    problems = [_changed(changed)] if changed else []
    place = f"datasets.{dataset.scope.dataset}"
    if not dataset.skips and (bad := dataset.known | damaged):
        problems.append(
            f"{place} has {counted(len(bad), 'bad file')}:\n{bad_files(bad)}\n"
            "Replace or remove each, or set `on_bad_file: skip` to leave them out. The finished work is kept."
        )
    elif damaged and dataset.settled.intersection(found):
        problems.append(
            f"{place}: these files proved bad only after the run was planned around them:\n{bad_files(damaged)}\n"
            "Run the same command again: it skips them, and keeps the finished work."
        )
    return problems


def _changed(paths: list[str]) -> str:
    return (
        f"These files changed while they were being read: {listing(sorted(paths))}. "
        "Run again once nothing writes to them. The finished work is kept."
    )
