import os

import pytest

from cubetally.system import disks, scratch
from cubetally.system.disks import disk_of
from cubetally.system.scratch import Scratch, choose_scratch, keep_slurm_folder, private_folder, redirect_caches
from support.mounts import fill, remount, small_disk


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Folders by name. The table of mounts says that `far away` is on NFS, but for its folder `near`."""
    folders = {name: tmp_path / name for name in ("far away", "far away/near", "far away too", "node", "system")}
    for folder in folders.values():
        folder.mkdir()
    far = str(folders["far away"]).replace(" ", r"\040")
    (tmp_path / "mounts").write_text(f"a / ext4 rw 0 0\nb {far} autofs rw\nc:/ {far} nfs4 rw\nd {far}/near xfs rw\n")
    monkeypatch.setattr(disks, "MOUNTS", tmp_path / "mounts")
    monkeypatch.setattr(scratch, "SYSTEM_FOLDERS", (str(folders["system"]),))
    monkeypatch.setattr(os, "environ", {})
    return {name: str(folder) for name, folder in folders.items()}


def test_the_innermost_mount_tells_the_kind_of_disk(machine, tmp_path):
    (tmp_path / "link").symlink_to(machine["far away"])
    paths = [*machine.values(), tmp_path / "link/not/yet/made"]
    assert [disk_of(path).kind for path in paths] == ["nfs4", "xfs", "ext4", "ext4", "ext4", "nfs4"]


@pytest.mark.parametrize(
    ("kind", "is_network"),
    [("nfs", True), ("lustre", True), ("fuse.sshfs", True), ("fuse.nfs", True), ("nfsd", False), ("fuseblk", False)],
)
def test_network_disks(kind, is_network):
    assert disks.Disk(kind, 0, None, True).is_network == is_network


def test_the_config_comes_before_the_scheduler_tmpdir_and_the_system(machine):
    assert choose_scratch() == Scratch(machine["system"])
    os.environ["TMPDIR"] = machine["far away/near"]
    assert choose_scratch() == Scratch(machine["far away/near"])
    os.environ["SLURM_TMPDIR"] = machine["node"]
    assert choose_scratch() == Scratch(machine["node"])
    assert choose_scratch(machine["far away"] + "/new") == Scratch(machine["far away"] + "/new")
    assert os.listdir(machine["far away"] + "/new") == []


def test_slurms_folder_outlasts_its_variable(machine):
    os.environ["SLURM_TMPDIR"] = machine["node"]
    keep_slurm_folder()
    del os.environ["SLURM_TMPDIR"]
    keep_slurm_folder()
    assert choose_scratch() == Scratch(machine["node"])
    assert choose_scratch("$SLURM_TMPDIR/mine") == Scratch(machine["node"] + "/mine")


def test_a_network_folder_is_passed_over_unless_there_is_nothing_else(machine):
    os.environ["TMPDIR"] = far = machine["far away"]
    note = f"Temporary files go to {machine['system']}, as TMPDIR ({far}) is on a network disk."
    assert choose_scratch() == Scratch(machine["system"], note)
    os.rmdir(machine["system"])
    assert choose_scratch() == Scratch(far, f"Temporary files go to {far}, as no local disk has room.")


def test_a_full_folder_is_passed_over(machine, tmp_path):
    with small_disk(tmp_path / "small", 2**20) as small:
        os.environ["TMPDIR"] = str(small)
        assert choose_scratch().folder == machine["system"]
        assert "nearly full" in choose_scratch().note


@pytest.mark.parametrize(("configured", "why"), [("$LOCAL/x", "is not set on"), ("mounts/x", "cannot be made")])
def test_a_configured_folder_that_this_machine_lacks_is_passed_over(machine, tmp_path, configured, why):
    found = choose_scratch(str(tmp_path / configured))
    assert found.folder == machine["system"]
    assert why in found.note


@pytest.mark.parametrize("spoil", [fill, lambda home: remount(home, "ro")], ids=["full", "read-only"])
def test_caches_leave_a_home_that_cannot_be_written(machine, tmp_path, spoil):
    with small_disk(tmp_path / "home", 2**20) as home:
        os.environ["HOME"] = str(home)
        redirect_caches()
        assert "XDG_CACHE_HOME" not in os.environ
        spoil(home)
        redirect_caches()
    assert os.environ["XDG_CACHE_HOME"] == private_folder(machine["system"])
    assert os.environ["MPLCONFIGDIR"].startswith(machine["system"])
