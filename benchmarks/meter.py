"""Time a command and find its peak memory."""

import json
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

SAMPLING_SECONDS = 0.1
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    process_mb: float  # the peak of the largest single process, so no job used more
    tree_mb: float  # the peak of the sum over all processes, sampled


class CommandFailed(Exception):
    """The message holds the end of the command's log."""


def measure(command: Sequence[str | Path], log: Path, cwd: Path) -> Usage:
    """Measure from a small process in between, because a child inherits the peak memory of its parent."""
    with log.open("w") as output:
        meter = subprocess.run(
            [sys.executable, "-P", __file__, *command], cwd=cwd, stdout=subprocess.PIPE, stderr=output
        )
    if meter.returncode:
        raise CommandFailed(f"the command failed. {log} ends:\n{log.read_text()[-3000:]}")
    return Usage(**json.loads(meter.stdout))


def _run(command: list[str]) -> None:
    finished, totals = threading.Event(), [0]

    def sample() -> None:
        while not finished.wait(SAMPLING_SECONDS):
            with suppress(psutil.Error):
                totals.append(sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)))

    threading.Thread(target=sample, daemon=True).start()
    start = time.perf_counter()
    status = subprocess.call(command, stdout=sys.stderr)
    seconds = time.perf_counter() - start
    finished.set()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    largest = used.ru_maxrss * MAXRSS_BYTES
    print(json.dumps(asdict(Usage(seconds, used.ru_utime + used.ru_stime, largest / 1e6, max(largest, *totals) / 1e6))))
    sys.exit(status)


if __name__ == "__main__":
    _run(sys.argv[1:])
