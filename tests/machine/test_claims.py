import os
import subprocess
import sys

import pytest

from cubetally.errors import UserError
from cubetally.ledger import claims
from cubetally.ledger.places import Places
from cubetally.storage.atomic import PERMIT_VARIABLE, published, unfinished_name, write_bytes
from support.mishaps import drafts_in
from support.mounts import nfs_like

HOLDER = """
import sys
from cubetally.ledger import claims, places
claims.claim(places.Places(sys.argv[1]))
print(flush=True)
input()
"""


def test_a_live_run_keeps_the_output_and_a_killed_one_does_not(tmp_path):
    places = Places(tmp_path)
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with pytest.raises(UserError, match=f"process {holder.pid} .*--unlock"):
            claims.claim(places)
        assert len(os.listdir(places.claims)) == 1
        holder.kill()
    with claims.claimed(places):
        assert os.listdir(places.claims) == [claims.own_claim()]
    assert os.listdir(places.claims) == []


def test_a_claim_from_another_machine_lasts_until_unlocked(tmp_path):
    places = Places(tmp_path)
    write_bytes(places.claims / "0a-99999999-1-login-2", b"")
    with pytest.raises(UserError, match="on login-2"):
        claims.claim(places)
    claims.unlock(places)
    assert claims.holders(places) == []


def test_a_job_publishes_nothing_once_its_run_has_lost_the_output(tmp_path, monkeypatch):
    places = Places(tmp_path)
    claims.claim(places)
    monkeypatch.setenv(claims.RUN_VARIABLE, claims.own_claim())
    monkeypatch.setenv(PERMIT_VARIABLE, claims.permit(places))
    write_bytes(places.file_list, b"in time")
    with pytest.raises(UserError, match="run has ended"), published(places.file_list) as draft:
        draft.write_bytes(b"too late")
        claims.unlock(places)
    assert places.file_list.read_bytes() == b"in time"
    assert drafts_in(tmp_path) == []


def test_a_claim_removes_drafts_and_nothing_else(tmp_path):
    places = Places(tmp_path)
    kept = [places.file_list, places.tables / "t.csv", places.stores / "d/a.zarr", places.pack("p"), places.catalog]
    for path in kept:
        write_bytes(path, b"")
        write_bytes(unfinished_name(path) / "chunk", b"")
        unfinished_name(path).touch()
    claims.claim(places)
    assert drafts_in(tmp_path) == []
    assert all(path.exists() for path in kept)


def test_a_file_that_nfs_keeps_open_fails_nothing_and_goes_later(tmp_path):
    with nfs_like(tmp_path, locks=False) as nfs:
        places = Places(nfs)
        store = places.stores / "d/a.zarr"
        write_bytes(store / "chunk", b"old")
        with (store / "chunk").open("rb") as reader:
            with published(store) as draft:
                write_bytes(draft / "chunk", b"new")
            claims.claim(places)
            assert any(nfs.rglob(".nfs*"))
            assert reader.read() == b"old"
        claims.claim(places)
        assert (store / "chunk").read_bytes() == b"new"
        assert os.listdir(store.parent) == ["a.zarr"]
