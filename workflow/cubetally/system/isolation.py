"""Works through items in a child process, so that a file that crashes a native library costs only that file."""

import os
import signal
import subprocess
import sys
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import IO, Any

from cubetally.errors import UserError
from cubetally.system import launch, serialization
from cubetally.system.explanations import OUT_OF_MEMORY, TransientError, explanation, is_fatal

TIMED_OUT = signal.SIGVTALRM
FAULTS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


@contextmanager
def time_limit(path: str, seconds: float, bytes_per_second: float) -> Iterator[None]:
    """End this process if the block takes longer than `seconds`, plus an allowance for the file's size.

    Processor time is counted, so that waiting for a slow disk or a tape is never held against the file.
    """
    with suppress(OSError):
        seconds += os.path.getsize(path) / bytes_per_second
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def extend_time_limit(seconds: float) -> None:
    """Adds to the time that `time_limit` allows, for work that is seen to advance. Outside it, this does nothing."""
    if left := signal.getitimer(signal.ITIMER_VIRTUAL)[0]:
        signal.setitimer(signal.ITIMER_VIRTUAL, left + seconds)


@dataclass(frozen=True)
class Crash:
    """Takes the place of the result for an item that crashed or hung the child process."""

    cause: str


def isolated(module: str, context: bytes, items: Sequence[bytes]) -> Generator[Any, None, None]:
    """For each serialized item, the result of `module.start(context)(item)` in a child process, or a Crash."""
    done = 0
    while done < len(items):
        first, is_ready = done, False
        command = launch.command(__name__, server=launch.server)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            assert child.stdin and child.stdout
            try:
                with suppress(BrokenPipeError), child.stdin:
                    child.stdin.write(serialization.dumps([module, context, list(items[done:])]))
                for kind, content in _frames(child.stdout):
                    if kind in ("fatal", "transient"):
                        raise UserError(content) if kind == "fatal" else TransientError(content)
                    is_ready = True
                    if kind == "result":
                        done += 1
                        yield content
            except BaseException:
                child.kill()
                raise
        if done == len(items):
            return
        if -child.returncode == signal.SIGKILL:
            raise TransientError(f"A job was killed, most likely because it {OUT_OF_MEMORY}")
        if -child.returncode not in (*FAULTS, TIMED_OUT) or not is_ready:
            raise TransientError(f"A worker process ended with status {child.returncode}. The finished work is kept.")
        if -child.returncode == TIMED_OUT:
            done += 1
            yield Crash("the library never finishes reading it, so it is most likely damaged")
        elif done == first:  # otherwise an earlier file may have done the damage, so this one gets a fresh process
            done += 1
            name = signal.Signals(-child.returncode).name
            yield Crash(f"reading it crashed the library ({name}), so it is most likely damaged")


def isolated_in_parallel(
    module: str, context: bytes, items: Sequence[bytes], processes: int
) -> Generator[Any, None, None]:
    """As `isolated`, on several processes. Each works ahead of the caller until its pipe is full."""
    children = [isolated(module, context, items[at::processes]) for at in range(min(processes, len(items)))]
    try:
        with ThreadPoolExecutor(processes) as pool:  # so that they start side by side
            firsts = list(pool.map(next, children))
        yield from firsts
        for at in range(len(children), len(items)):
            yield next(children[at % processes])
    finally:
        for child in children:
            child.close()


def _frames(pipe: IO[bytes]) -> Iterator[Any]:
    while len(header := pipe.read(8)) == 8:
        length = int.from_bytes(header, "little")
        if len(body := pipe.read(length)) == length:
            yield serialization.loads(body)


def main(_arguments: list[str]) -> int:
    """The child's side of `isolated`: reads the work from standard input, and sends back one result at a time."""
    module, context, items = serialization.loads(sys.stdin.buffer.read())
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)

    def send(kind: str, content: Any) -> None:
        body = serialization.dumps([kind, content])
        pipe.write(len(body).to_bytes(8, "little") + body)
        pipe.flush()

    try:
        work = import_module(module).start(serialization.loads(context))
        send("ready", None)
        for item in items:
            send("result", work(serialization.loads(item)))
    except Exception as error:
        if (message := explanation(error)) is None:
            raise
        send("fatal" if is_fatal(error) else "transient", message)
    return 0
