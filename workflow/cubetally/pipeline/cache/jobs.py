"""A job's manifest: all that the job and Snakemake need to know of it. It never changes once written."""

from dataclasses import dataclass

from cubetally.errors import UserError
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.paths import OutputPaths
from cubetally.system import serialization
from cubetally.system.atomic import write_bytes

MARK = b"cubetally job 1\n"


@dataclass(frozen=True)
class Job:
    stage: str
    order: bytes  # packed, so that a process that only passes it on need not import what it holds
    items: tuple[bytes, ...] = ()  # packed too: the files, or parts of files, to work through
    after: tuple[str, ...] = ()  # what must exist first, relative to the output folder
    threads: int = 1
    memory_mb: int = 0
    seconds: float = 0.0  # estimated, on one core
    sizes: tuple[int, ...] = ()  # of the items on disk
    files: tuple[float, ...] = ()  # how many files each item amounts to


def aggregate_name(audit: str, table: str) -> str:
    return f"aggregate-{key_of(audit, table)[:12]}"


def save_job(paths: OutputPaths, name: str, job: Job) -> None:
    write_bytes(paths.job(name), MARK + serialization.dumps(job))


def load_job(paths: OutputPaths, name: str) -> Job:
    try:
        content = paths.job(name).read_bytes()
        if content.startswith(MARK):
            return serialization.loads(memoryview(content)[len(MARK) :])
    except (FileNotFoundError, ValueError, TypeError):
        pass
    raise UserError(f"{paths.job(name)} is gone or damaged. Run again, and it is planned anew.")
