"""What a run will take: jobs, bytes and inodes."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cubetally.config.specs import StoreOptions
from cubetally.errors import UserError
from cubetally.pipeline.cache.manifests import InputFile
from cubetally.system import serialization
from cubetally.system.disks import disk_of
from cubetally.system.isolation import isolated
from cubetally.system.quantities import in_bytes

if TYPE_CHECKING:
    from cubetally.pipeline.planning.plan import Plan

SAMPLED_FILES = 12
BLOCK_BYTES = 4096  # the least that a file or folder takes
USUAL_INODES = 40  # of a store, for judging whether a closer look is needed
INODES_PER_JOB = 5  # its manifest, marker, log and result, and Snakemake's note of it


@dataclass(frozen=True)
class Forecast:
    """A sentence on what the run will take, and a warning if the disk may not hold it."""

    description: str
    shortage: str | None


def forecast(plan: "Plan") -> Forecast:
    """Estimates a plan's needs. Files are sampled only in a dry run, or if the disk may be too small."""
    jobs = plan.schedule.jobs.values()
    counts = ", ".join(f"{count:,} {stage}" for stage, count in Counter(job.stage for job in jobs).items())
    read = sum(sum(job.sizes) for job in jobs)
    description = f"The plan has {len(jobs):,} jobs ({counts or 'none'}), which read up to {in_bytes(read)}."
    converting = {
        name: [file for file in dataset.good if file.key in plan.conversions[name]]
        for name, dataset in plan.datasets.items()
    }
    files = [file for own in converting.values() for file in own]
    disk, usual_inodes = disk_of(plan.paths.stores), USUAL_INODES * len(files)
    working = plan.working_bytes()
    ample = disk.has_room(working + sum(2 * file.size for file in files) + usual_inodes * BLOCK_BYTES, usual_inodes)
    if ample and not plan.schedule.options.is_dry_run:
        return Forecast(description, None)
    stores = [_stores(own, plan.datasets[name].spec.store) for name, own in converting.items() if own]
    size, inodes = sum(size for size, _ in stores), sum(inodes for _, inodes in stores)
    description += (
        f" They convert {len(files):,} files, and write about {in_bytes(size)} of stores and "
        f"{inodes + INODES_PER_JOB * len(jobs):,} inodes. Working files take about {in_bytes(working)} more."
    )
    size += working
    wanted, free = in_bytes(size), in_bytes(disk.free_bytes)
    if size <= disk.free_bytes:
        wanted, free = f"{inodes:,} inodes", f"{disk.free_inodes or 0:,}"
    shortage = (
        f"with working files, the stores may take {wanted}, but the disk of {plan.paths.output} has {free} free. "
        "Move `output` to a larger disk, or set `convert: false` to reduce the netCDF files in place."
    )
    return Forecast(description, None if disk.has_room(size, inodes) else shortage)


def _stores(files: list[InputFile], options: StoreOptions) -> tuple[int, int]:
    """Bytes on disk and inodes, from a sample of the files."""
    sample = files[:: -(-len(files) // SAMPLED_FILES)]
    results = isolated(__name__, serialization.dumps(options), [serialization.dumps(file.path) for file in sample])
    known = [(file, found) for file, found in zip(sample, results, strict=True) if isinstance(found, tuple)]
    if not known:
        return sum(file.size for file in files), USUAL_INODES * len(files)
    growth = sum(size for _, (size, _) in known) / max(sum(file.size for file, _ in known), 1)
    inodes = round(sum(inodes for _, (_, inodes) in known) / len(known) * len(files))
    return round(growth * sum(file.size for file in files)) + inodes * BLOCK_BYTES, inodes


def start(options: StoreOptions) -> Any:
    """In the child process of `_stores`: a function from a file to its store's bytes and inodes."""
    from cubetally.io.opening import open_source
    from cubetally.io.zarr.conversion import estimate

    def estimate_store(path: str) -> tuple[int, int] | None:
        try:
            with open_source(path) as source:
                return estimate(source, options)
        except UserError:
            return None

    return estimate_store
