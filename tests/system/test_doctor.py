import os
from types import SimpleNamespace

import pytest

from cubetally.cli.main import main
from cubetally.pipeline.paths import OutputPaths
from cubetally.system.atomic import write_bytes
from support.mishaps import PLAIN
from support.mounts import fill, nfs_like, remount, small_disk


@pytest.fixture
def doctor(workspace, monkeypatch, capsys):
    """Takes top-level keys of a config, and gives the status and the words."""
    monkeypatch.chdir(workspace.folder)
    installed = SimpleNamespace(which=lambda command: command == os.environ.get("INSTALLED"))
    monkeypatch.setattr("cubetally.cli.doctor.shutil", installed)

    def consult(**top):
        workspace.command(PLAIN | top)
        return main(["doctor", *["config.yaml"] * bool(top)]), " ".join(capsys.readouterr().out.split())

    return consult


def test_a_sound_machine(doctor, workspace):
    status, said = doctor()
    assert (status, "problem" in said, "No scheduler" in said) == (0, False, True)
    assert os.listdir(workspace.folder) == ["config.yaml"]


def test_a_small_then_full_then_read_only_output(doctor, tmp_path):
    with small_disk(tmp_path / "disk", 2**20) as disk:
        status, said = doctor(output="disk/out")
        assert status == 0
        assert "1.05 MB" in said and "nearly full" in said
        fill(disk)
        status, said = doctor(output="disk/out")
        assert status == 1
        assert "is full: No space left on device. Free some space, or set `output`" in said
        remount(disk, "ro")
        assert "cannot be written: Read-only file system" in doctor(output="disk/out")[1]


@pytest.mark.parametrize("locks", [True, False])
def test_nfs_is_worth_a_note_but_stops_nothing(doctor, tmp_path, monkeypatch, locks):
    with nfs_like(tmp_path, locks) as nfs:
        monkeypatch.setenv("TMPDIR", str(nfs))
        status, said = doctor(output="nfs/out")
    assert status == 0
    assert f"TMPDIR ({nfs}) is on a network disk. Set `scratch`" in said
    assert ("HDF5_USE_FILE_LOCKING" in said) != locks


def test_a_full_home(doctor, tmp_path, monkeypatch):
    with small_disk(tmp_path / "home", 2**20) as home:
        fill(home)
        monkeypatch.setenv("XDG_CACHE_HOME", str(home))
        status, said = doctor()
    assert status == 0
    assert "export XDG_CACHE_HOME" in said


@pytest.mark.parametrize("lock", [OutputPaths("results").locks / "0a-1-1-elsewhere", ".snakemake/locks/0.input.lock"])
def test_a_lock(doctor, tmp_path, lock):
    write_bytes(tmp_path / lock, b"")
    status, said = doctor()
    assert status == 1
    assert "--unlock" in said


def test_another_scheduler_is_given_its_profile(doctor, monkeypatch):
    monkeypatch.setenv("INSTALLED", "bsub")
    assert "--profile lsf" in doctor()[1]
