"""The process that every rule starts: runs one stage, writes its log, and leaves its marker."""

import argparse
import os
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from cubetally.errors import UserError
from cubetally.pipeline import ownership
from cubetally.pipeline.cache.manifests import Job, load_job
from cubetally.pipeline.cache.markers import write_marker
from cubetally.pipeline.lock import permit
from cubetally.pipeline.paths import OutputPaths
from cubetally.system import serialization
from cubetally.system.atomic import PERMIT_VARIABLE, remove, require_permit, write_bytes
from cubetally.system.explanations import explanation, is_fatal
from cubetally.system.isolation import isolated
from cubetally.system.scratch import redirect_caches, use_scratch

PROGRESS_SECONDS = 1.0
STAGES = {  # the module and the function of each
    "convert": ("convert", "run"),
    "combine": ("combine", "run"),
    "reduce": ("reduce", "run"),
    "audit": ("audit", "run"),
    "aggregate": ("aggregate", "run"),
    "listing": ("record", "run_listing"),
    "record": ("record", "run"),
    "figure": ("report", "run_figure"),
    "report": ("report", "run"),
}


@dataclass(frozen=True)
class RunningJob:
    """A job as its own process sees it. `threads` is what Snakemake granted."""

    paths: OutputPaths
    name: str
    job: Job
    threads: int

    def params(self) -> Any:
        """The job's params."""
        return serialization.loads(self.job.params)

    def run_isolated(self, worker: str, **more: Any) -> Iterator[Any]:
        """Yields each item's result from the module `worker`, in a child process, and records the progress."""
        context = {"output": str(self.paths.output), "threads": self.threads, "memory_mb": self.job.memory_mb}
        packed = serialization.dumps({**context, "params": self.job.params, **more})
        shown = time.monotonic()
        for done, result in enumerate(isolated(worker, packed, self.job.items), 1):
            yield result
            if time.monotonic() - shown > PROGRESS_SECONDS:
                shown = time.monotonic()
                require_permit()
                with suppress(OSError):
                    self.paths.progress.mkdir(exist_ok=True)
                    (self.paths.progress / self.name).write_text(str(done))


def stage_function(stage: str) -> Callable[..., Any]:
    """The function that runs a stage. Only that stage's module is imported."""
    module, function = STAGES[stage]
    return getattr(import_module(f"cubetally.pipeline.stages.{module}"), function)


def main(arguments: list[str]) -> int:
    """Runs the job that the command line names, and returns the exit status."""
    options = _parser().parse_args(arguments)
    paths, started = OutputPaths(options.output), time.monotonic()
    _log(options.log, f"{options.stage} {' '.join(options.subject)} on {socket.gethostname()}")
    relay, draws = paths.errors / options.log.stem, options.stage in ("figure", "report")
    os.environ[PERMIT_VARIABLE] = permit(paths)
    try:
        remove(relay)  # of an earlier attempt
        if note := use_scratch(options.scratch).note:
            _log(options.log, note)
            _leave_message(paths.scratch_note, note)
        if draws:
            redirect_caches(options.scratch)
        stage = stage_function(options.stage)
        if draws:
            with ownership.guarded(paths):
                stage(paths, *options.subject)
        else:
            (name,) = options.subject
            with ownership.guarded(paths):
                summary = stage(RunningJob(paths, name, load_job(paths, name), options.threads))
            _log(options.log, summary)
            write_marker(paths.marker(name), seconds=round(time.monotonic() - started, 3), host=socket.gethostname())
            remove(paths.progress / name)
    except Exception as error:
        message = explanation(error) or traceback.format_exc()
        _log(options.log, message)
        if is_fatal(error):
            _leave_message(paths.fatal, "")
        # A cluster job has no console, and a local one's words would be buried under Snakemake's.
        if not (options.relayed and _leave_message(relay, message)):
            print(f"Error: {message}", file=sys.stderr)
        return 1
    _log(options.log, f"finished in {time.monotonic() - started:.1f} s")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("subject", nargs="*", help="the job's name; for a figure, the table, its `plot` and memory_mb")
    parser.add_argument("--output", required=True)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--scratch")
    parser.add_argument("--relayed", action="store_true", help="the main process shows errors at the end of the run")
    return parser


def _log(path: Path, text: str) -> None:
    with suppress(OSError), path.open("a", errors="backslashreplace") as log:  # the disk may be full
        print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=log)


def _leave_message(path: Path, message: str) -> bool:
    """Writes a file for the main process. Returns False if the disk is full, or the run is over."""
    with suppress(OSError, UserError):
        write_bytes(path, message.encode(errors="backslashreplace"))
        return True
    return False
