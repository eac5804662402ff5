"""What every rule runs: one stage, with its log and its receipt."""

import argparse
import os
import socket
import sys
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from cubetally.errors import UserError
from cubetally.pipeline.cache.jobs import load_job
from cubetally.pipeline.cache.markers import write_marker
from cubetally.pipeline.lock import permit
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.stages.running import Running
from cubetally.system.atomic import PERMIT_VARIABLE, remove, write_bytes
from cubetally.system.explanations import explanation, is_fatal
from cubetally.system.scratch import spare_home, use_scratch


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    paths, started = OutputPaths(options.output), time.monotonic()
    _log(options.log, f"{options.stage} {' '.join(options.subject)} on {socket.gethostname()}")
    relay, draws = paths.errors / options.log.stem, options.stage in ("figure", "report")
    os.environ[PERMIT_VARIABLE] = permit(paths)
    try:
        remove(relay)  # of an earlier attempt
        if note := use_scratch(options.scratch).note:
            _log(options.log, note)
            _leave(paths.scratch_note, note)
        if draws:
            spare_home(options.scratch)
        stage = import_module(f"cubetally.pipeline.stages.{options.stage}")
        if draws:
            stage.run(paths, *options.subject)
        else:
            (name,) = options.subject
            summary = stage.run(Running(paths, name, load_job(paths, name), options.threads))
            _log(options.log, summary)
            write_marker(paths.marker(name), seconds=round(time.monotonic() - started, 3), host=socket.gethostname())
            remove(paths.progress / name)
    except Exception as error:
        message = explanation(error) or traceback.format_exc()
        _log(options.log, message)
        if is_fatal(error):
            _leave(paths.fatal, "")
        # A cluster job has no console, and a local one's words would be buried under Snakemake's.
        if not (options.relayed and _leave(relay, message)):
            print(f"Error: {message}", file=sys.stderr)
        return 1
    _log(options.log, f"finished in {time.monotonic() - started:.1f} s")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("stage")
    parser.add_argument("subject", nargs="*", help="the job's name; for a figure, the table and its `plot` as JSON")
    parser.add_argument("--output", required=True)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--scratch")
    parser.add_argument("--relayed", action="store_true", help="the main process shows errors at the end of the run")
    return parser


def _log(path: Path, text: str) -> None:
    with suppress(OSError), path.open("a", errors="backslashreplace") as log:  # the disk may be full
        print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=log)


def _leave(path: Path, message: str) -> bool:
    """For the main process. False if the disk is full, or the run is over."""
    with suppress(OSError, UserError):
        write_bytes(path, message.encode(errors="backslashreplace"))
        return True
    return False
