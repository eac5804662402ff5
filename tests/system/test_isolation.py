"""A file that crashes or hangs a native library costs that file; lack of memory or disk is nobody's fault."""

import pytest

from cubetally.errors import UserError
from cubetally.system import serialization
from cubetally.system.isolation import Crash, isolated
from support.workspace import one_table

WORKER = """
import ctypes, errno, os, signal
from cubetally.system.isolation import time_limit

def start(context):
    seen = []

    def work(item):
        seen.append(item)
        print("libraries print")
        if item == "crash" or (item == "victim" and "poison" in seen):
            ctypes.string_at(0)
        if item == "hang":
            with time_limit("", 0.1, 1):
                sum(iter(int, 1))
        if item == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if item == "memory":
            raise MemoryError
        if item == "disk":
            raise OSError(errno.ENOSPC, "No space left on device")
        return context + item

    return work
"""
CRASH_ON_OPENING = """
import ctypes, sys
def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("lethal.nc"):
        ctypes.string_at(0)
sys.addaudithook(crash)
"""


@pytest.fixture
def work_through(tmp_path, monkeypatch):
    (tmp_path / "worker.py").write_text(WORKER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    return lambda *items: list(isolated("worker", serialization.dumps("did "), list(map(serialization.dumps, items))))


def test_the_items_after_a_crash_or_a_hang_are_done(work_through):
    first, crashed, second, hung, third = work_through("a", "crash", "b", "hang", "c")
    assert (first, second, third) == ("did a", "did b", "did c")
    assert isinstance(crashed, Crash) and "SIGSEGV" in crashed.cause
    assert "never finishes" in hung.cause


def test_an_item_is_not_blamed_for_damage_that_an_earlier_one_did(work_through):
    assert work_through("poison", "victim") == ["did poison", "did victim"]


@pytest.mark.parametrize("item, word", [("killed", "memory"), ("memory", "memory"), ("disk", "disk is full")])
def test_lack_of_memory_or_disk_stops_the_job(work_through, item, word):
    with pytest.raises(UserError, match=word):
        work_through("a", item)


def test_a_run_names_the_file_that_crashed_it_and_can_skip_it(workspace, monkeypatch):
    workspace.netcdf("good.nc", v=("x", [1.0]))
    workspace.netcdf("lethal.nc", v=("x", [2.0]))
    (workspace.folder / "sitecustomize.py").write_text(CRASH_ON_OPENING)
    monkeypatch.setenv("PYTHONPATH", str(workspace.folder), prepend=":")
    workspace.run(one_table({"columns": {"s": "sum(v)"}}, files="data/*.nc", on_bad_file="skip"))
    assert "lethal.nc" in workspace.console and "crashed" in workspace.files().note[1]
    assert workspace.table().s.tolist() == [1]
