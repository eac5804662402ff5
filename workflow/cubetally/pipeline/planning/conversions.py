"""The jobs that make the stores that are missing, stale or damaged."""

from cubetally.io.store_manifest import is_intact
from cubetally.pipeline.cache.jobs import Job
from cubetally.pipeline.cache.orders import InputFile
from cubetally.pipeline.planning.costs import conversion_seconds
from cubetally.pipeline.planning.inputs import DatasetInputs
from cubetally.pipeline.planning.schedule import Schedule
from cubetally.system import serialization


def plan_conversions(archive: DatasetInputs, schedule: Schedule) -> dict[str, str]:
    """The job that converts each such file, by the file's key."""

    def is_missing(file: InputFile) -> bool:
        if file.store is None:
            return False
        return schedule.options.forced or not is_intact(schedule.paths.output / file.store, file.origin)

    files = list(filter(is_missing, archive.good))
    jobs: dict[str, str] = {}
    for share in schedule.deal(list(map(conversion_seconds, files))):
        own = [files[at] for at in share.items]
        job = Job(
            "convert",
            serialization.dumps(archive.dataset),
            tuple(map(serialization.dumps, own)),
            threads=share.threads,
            seconds=share.seconds,
            sizes=tuple(file.size for file in own),
            files=(1,) * len(own),
        )
        jobs |= dict.fromkeys((file.key for file in own), schedule.add(job))
    return jobs
