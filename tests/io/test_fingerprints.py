import os

import numpy as np
import pytest
import zarr

from cubetally.io.fingerprints import fingerprint


def rewrite(path, content, when):
    path.write_bytes(content)
    os.utime(path, (when, when))


def test_a_file_replaced_by_an_older_one(tmp_path):
    rewrite(path := tmp_path / "a.nc", b"new", 2e9)
    before = fingerprint(path)
    assert (before, before.size, before.is_store) == (fingerprint(path), 3, False)
    rewrite(path, b"old", 1e9)
    assert fingerprint(path).digest != before.digest


def test_a_replacement_that_keeps_size_and_time(tmp_path):
    rewrite(path := tmp_path / "a.nc", b"one", 1e9)
    before, changed = fingerprint(path), path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == changed:
        rewrite(path, b"two", 1e9)
    assert fingerprint(path).digest != before.digest


@pytest.mark.parametrize(
    ("version", "chunk", "document"), [(2, "g/v/1", "g/v/.zarray"), (3, "g/v/c/1", "g/v/zarr.json")]
)
def test_changes_inside_a_store(tmp_path, version, chunk, document):
    zarr.open_group(tmp_path, zarr_format=version).create_array("g/v", data=np.arange(4), chunks=(2,))
    modes = ("chunks", "metadata")

    def notice(change):
        before = [fingerprint(tmp_path, mode) for mode in modes]
        change()
        return [mode for mode, old in zip(modes, before, strict=True) if fingerprint(tmp_path, mode) != old]

    whole = fingerprint(tmp_path)
    assert (whole.is_store, whole.size) == (True, sum(p.stat().st_size for p in tmp_path.rglob("*") if p.is_file()))
    assert notice(lambda: os.utime(tmp_path / chunk, (1, 1))) == ["chunks"]
    assert notice((tmp_path / chunk).unlink) == ["chunks"]
    assert notice(lambda: os.utime(tmp_path / document, (1, 1))) == ["chunks", "metadata"]


def test_links_that_dangle_or_loop(tmp_path):
    (link := tmp_path / "link").symlink_to("target")
    (tmp_path / "loop").symlink_to(".")
    before = fingerprint(link), fingerprint(tmp_path)
    (tmp_path / "target").write_bytes(b"abc")
    assert fingerprint(link).size == 3
    assert not set(before) & {fingerprint(link), fingerprint(tmp_path)}
