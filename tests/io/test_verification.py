import os
import shutil

import netCDF4
import numpy as np
import pytest

from cubetally.io.zarr.store_manifest import MANIFEST, is_intact
from cubetally.io.zarr.verification import verify_store
from support.stored import converted, write_netcdf

VALUES = np.random.default_rng(0).random((4, 50))


@pytest.fixture
def source(tmp_path):
    return write_netcdf(tmp_path / "a.nc", VALUES, attrs={"units": "K"})


def rewrite(path, change):
    written = path.stat().st_mtime
    path.write_bytes(change(path.read_bytes()))
    os.utime(path, (written + 1, written + 1))  # the clock may not have ticked


def test_a_sound_store_also_after_a_move_and_a_touch(source):
    store = converted(source).rename(source.with_name("moved"))
    source.touch()
    assert verify_store(store, source) == []
    assert is_intact(store, "origin")
    assert not is_intact(store, "another origin")


@pytest.mark.parametrize(
    ("damage", "report"),
    [
        (lambda store: shutil.rmtree(store), "missing: the whole store"),
        (lambda store: shutil.rmtree(store / "v"), "missing: v/1.0"),
        (lambda store: (store / "v/1.0").unlink(), "missing: v/1.0"),
        (lambda store: (store / MANIFEST).unlink(), f"missing: {MANIFEST}"),
        (lambda store: rewrite(store / MANIFEST, lambda old: old[:20]), f"altered: {MANIFEST}"),
        (lambda store: rewrite(store / "v/1.0", lambda old: old[:-1]), "altered: v/1.0 has"),
        (lambda store: rewrite(store / "v/1.0", lambda old: old[:99] + b"??" + old[101:]), "altered: the values of v"),
        (lambda store: rewrite(store / "v/.zattrs", lambda old: old.replace(b"K", b"C")), "altered: v/.zattrs"),
        (lambda store: rewrite(store / ".zmetadata", lambda old: old.replace(b"K", b"C")), "altered: .zmetadata"),
        (lambda store: rewrite(store / "v/.zarray", lambda old: b""), "altered: v/.zarray"),
    ],
)
def test_damage_to_the_store(source, damage, report):
    damage(store := converted(source, 2, {"t": 2}))
    assert any(problem.startswith(report) for problem in verify_store(store, source))
    assert not is_intact(store, "origin")


def test_chunks_that_changed_places(source):
    store = converted(source, 2, {"t": 2})
    for old, new in (("0.0", "spare"), ("1.0", "0.0"), ("spare", "1.0")):
        (store / "v" / old).rename(store / "v" / new)
    assert any("the values of v" in problem for problem in verify_store(store, source))


@pytest.mark.parametrize(
    ("change", "report"),
    [
        (lambda file: file["v"].__setitem__((3, 49), 0.5), "stale: the values of v"),
        (lambda file: file["v"].setncattr("units", "m"), "stale: v differs"),
        (lambda file: file.setncattr("title", "new"), "stale: the group / differs"),
        (lambda file: file.createVariable("new", "i4"), "missing: new is in the source"),
    ],
)
def test_changes_to_the_source(source, change, report):
    store = converted(source)
    with netCDF4.Dataset(source, "a") as file:
        change(file)
    (problem,) = verify_store(store, source)
    assert problem.startswith(report)


def test_a_source_that_is_gone(source):
    store = converted(source)
    source.unlink()
    assert verify_store(store, source) == [f"missing: the source {source}: the file does not exist"]
