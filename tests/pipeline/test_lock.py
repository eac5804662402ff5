import os
import subprocess
import sys

import pytest

from cubetally.errors import UserError
from cubetally.pipeline import lock
from cubetally.pipeline.paths import OutputPaths
from cubetally.system.atomic import PERMIT_VARIABLE, published, unfinished_name, write_bytes
from support.mishaps import drafts_in
from support.mounts import nfs_like

HOLDER = """
import sys
from cubetally.pipeline import lock, paths
lock.acquire(paths.OutputPaths(sys.argv[1]))
print(flush=True)
input()
"""


def test_a_live_run_keeps_the_output_and_a_killed_one_does_not(tmp_path):
    paths = OutputPaths(tmp_path)
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with pytest.raises(UserError, match=f"process {holder.pid} .*--unlock"):
            lock.acquire(paths)
        assert len(os.listdir(paths.locks)) == 1
        holder.kill()
    with lock.locked(paths):
        assert os.listdir(paths.locks) == [lock.own_lock()]
    assert os.listdir(paths.locks) == []


def test_a_lock_from_another_machine_lasts_until_unlocked(tmp_path):
    paths = OutputPaths(tmp_path)
    write_bytes(paths.locks / "0a-99999999-1-login-2", b"")
    with pytest.raises(UserError, match="on login-2"):
        lock.acquire(paths)
    lock.unlock(paths)
    assert lock.holders(paths) == []


def test_a_job_publishes_nothing_once_its_run_has_lost_the_output(tmp_path, monkeypatch):
    paths = OutputPaths(tmp_path)
    lock.acquire(paths)
    monkeypatch.setenv(lock.RUN_VARIABLE, lock.own_lock())
    monkeypatch.setenv(PERMIT_VARIABLE, lock.permit(paths))
    write_bytes(paths.file_list, b"in time")
    with pytest.raises(UserError, match="run has ended"), published(paths.file_list) as draft:
        draft.write_bytes(b"too late")
        lock.unlock(paths)
    assert paths.file_list.read_bytes() == b"in time"
    assert drafts_in(tmp_path) == []


def test_a_lock_removes_drafts_and_nothing_else(tmp_path):
    paths = OutputPaths(tmp_path)
    kept = [paths.file_list, paths.tables / "t.csv", paths.stores / "d/a.zarr", paths.pack("p"), paths.catalog]
    for path in kept:
        write_bytes(path, b"")
        write_bytes(unfinished_name(path) / "chunk", b"")
        unfinished_name(path).touch()
    lock.acquire(paths)
    assert drafts_in(tmp_path) == []
    assert all(path.exists() for path in kept)


def test_a_file_that_nfs_keeps_open_fails_nothing_and_goes_later(tmp_path):
    with nfs_like(tmp_path, locks=False) as nfs:
        paths = OutputPaths(nfs)
        store = paths.stores / "d/a.zarr"
        write_bytes(store / "chunk", b"old")
        with (store / "chunk").open("rb") as reader:
            with published(store) as draft:
                write_bytes(draft / "chunk", b"new")
            lock.acquire(paths)
            assert any(nfs.rglob(".nfs*"))
            assert reader.read() == b"old"
        lock.acquire(paths)
        assert (store / "chunk").read_bytes() == b"new"
        assert os.listdir(store.parent) == ["a.zarr"]
