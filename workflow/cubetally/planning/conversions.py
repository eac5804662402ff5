"""The jobs that make the stores that are missing, stale or damaged."""

from cubetally.ledger.jobs import Job
from cubetally.ledger.orders import InputFile
from cubetally.planning.archive import Archive
from cubetally.planning.costs import conversion_seconds
from cubetally.planning.schedule import Schedule
from cubetally.storage import packing
from cubetally.storage.manifest import is_intact


def plan_conversions(archive: Archive, schedule: Schedule) -> dict[str, str]:
    """The job that converts each such file, by the file's key."""

    def is_missing(file: InputFile) -> bool:
        if file.store is None:
            return False
        return schedule.situation.forced or not is_intact(schedule.places.output / file.store, file.origin)

    files = list(filter(is_missing, archive.good))
    jobs: dict[str, str] = {}
    for share in schedule.deal(list(map(conversion_seconds, files))):
        own = [files[at] for at in share.items]
        job = Job(
            "convert",
            packing.dumps(archive.dataset),
            tuple(map(packing.dumps, own)),
            threads=share.threads,
            seconds=share.seconds,
            sizes=tuple(file.size for file in own),
            files=(1,) * len(own),
        )
        jobs |= dict.fromkeys((file.key for file in own), schedule.add(job))
    return jobs
