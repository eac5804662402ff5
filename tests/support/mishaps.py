"""A small archive that exercises every stage, and ways to interrupt a run over it."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import numpy as np

from support.workspace import Workspace, days_since

CONFIG = {
    "datasets": {"d": {"files": "data", "attach": {"normal": {"table": "map", "column": "mean"}}}},
    "tables": {
        "map": {"by": ["x"], "columns": {"mean": "mean(v)", "p90": "quantile(v, 0.9)"}, "formats": ["csv", "netcdf"]},
        "anomaly": {"by": ["time.year"], "columns": {"mean": "mean(v - normal)", "std": "std(v)"}},
        "summary": {"from": "map", "columns": {"highest": "max(p90)"}, "formats": ["csv", "zarr"]},
    },
}
PLAIN = {"datasets": {"d": {"files": "data"}}, "tables": {"map": CONFIG["tables"]["map"]}}


def write_file(workspace, number, days=200, seed=0):
    """The last of each four is a Zarr store."""
    values = np.random.default_rng([number, seed]).normal(number, 1, (days, 50))
    variables = {
        "v": ("time x", values),
        "time": ("time", np.arange(days) + float(number * days), days_since("1001-01-01", calendar="noleap")),
        "x": ("x", np.arange(50.0)),
    }
    if number % 4 == 3:
        return workspace.zarr(f"{number}.zarr", {"time": days // 4}, **variables)
    return workspace.netcdf(f"{number}.nc", storage={"v": {"zlib": True, "complevel": 1}}, **variables)


def write_archive(workspace, files=4, days=200):
    return [write_file(workspace, number, days) for number in range(files)]


def tables_of(workspace):
    """The bytes of each finished file under tables/, by its path there."""
    folder = workspace.results / "tables"
    paths = (path for entry in folder.glob("[!.]*") for path in (entry, *entry.rglob("*")))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.is_file()}


def undisturbed_tables(workspace, config, folder):
    """What a run from nothing, in `folder`, makes of the workspace's files."""
    folder.mkdir()
    (folder / "data").symlink_to(workspace.folder / "data")
    fresh = Workspace(folder)
    fresh.tally(config, cores=1)
    return tables_of(fresh)


def drafts_in(folder):
    return sorted(folder.rglob(".unfinished-*"))


@contextmanager
def started(workspace, config, *arguments, env=None):
    """Yields a run in a process group of its own, which is killed on leaving."""
    log = workspace.folder / "console.log"
    command = workspace.command(config, *arguments)
    with log.open("w") as console:
        run = subprocess.Popen(
            command, cwd=workspace.folder, env=env, stdout=console, stderr=console, start_new_session=True
        )
    try:
        yield run
    finally:
        with suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)
        run.wait()
        workspace.console = log.read_text()


def wait_for(condition, run=None, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert run is None or run.poll() is None, "the run ended first"
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found
