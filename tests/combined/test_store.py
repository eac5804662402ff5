"""`zarr: {combine: true}`: one store with what `open_dataset` gives."""

import os
import shutil
from collections import Counter
from unittest import mock

import netCDF4
import numpy as np
import pytest
import xarray as xr

import cubetally
from cubetally.cli.main import main
from cubetally.combined import rechunking, zarr_layout
from cubetally.combined.open_files import OpenFiles
from cubetally.combined.store_array import StoreArray
from cubetally.io.source import overlaps, whole
from cubetally.pipeline.stages import combine
from support.runs import BY_FILE, dates, fields, write_days
from support.workspace import days_since

pytestmark = pytest.mark.filterwarnings("ignore:Object at .cubetally.json")


def config(top=None, chunks=None, version=3, **dataset):
    zarr = {"combine": True, "chunks": chunks or {}, "format": version}
    return {
        "datasets": {"d": {"files": "data", "convert": False, "zarr": zarr, **dataset}},
        "tables": BY_FILE,
        **(top or {}),
    }


def store(workspace):
    return workspace.results / "zarr" / "d.zarr"


def opened(workspace):
    return xr.open_zarr(store(workspace), consolidated=True, chunks=None).load()


def identities(workspace, name="tas"):
    """What changes when a shard's file is written anew."""
    files = (store(workspace) / name).glob("[c0-9]*")
    return {file.name: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files}


def flip_a_bit(path):
    status, content = path.stat(), bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def little_memory(monkeypatch):
    """Shards of 256 bytes and regions of 1 kB, so that small arrays need two passes."""
    for module in (zarr_layout, rechunking):
        monkeypatch.setattr(module, "SHARD_BYTES", 256)
    monkeypatch.setattr(rechunking, "spare_bytes", lambda *_: 1024 * rechunking.COPIES)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_it_is_what_open_dataset_gives(workspace, version, calendar):
    for model, days in (("a", [0, 1.5]), ("a", [59, 60]), ("b", [1.5, 59])):
        write_days(
            workspace,
            f"{model}_{days[1]}.nc",
            days,
            ord(model),
            calendar=calendar,
            height=("", 2.0, {"units": "m"}),
            zone=("lat", [3, 2, 1]),
            mask=("lat lon", np.eye(3, 4, dtype="i1"), {"coordinates": "height zone", "flag_values": [0, 1]}),
            rain=("time", np.array([-1, 6], "i2"), {"scale_factor": 0.5, "_FillValue": -1, "long_name": "Rain"}),
        )
    workspace.tally(
        config(chunks={"time": 3, "model": 1, "lon": 3}, version=version, labels="{model}_*.nc", overlap="first")
    )
    found, lazy = opened(workspace), cubetally.open_dataset(workspace.results, "d")
    assert found.rain.attrs.pop("cubetally_rounding") == lazy.rain.encoding["cubetally_rounding"]
    xr.testing.assert_identical(found, lazy.load())
    np.testing.assert_array_equal(found.tas.sel(model="a"), fields([0, 1.5, 59, 60], ord("a")))
    np.testing.assert_array_equal(found.rain.sel(model="b"), [np.nan, np.nan, 3, np.nan])
    assert found.tas.encoding["chunks"] == (1, 3, 3, 3) and found.time.encoding["calendar"] == calendar
    assert os.listdir(workspace.results / "zarr") == ["d.zarr"]
    assert (store(workspace) / ".zmetadata").exists() == (version == 2)


@pytest.mark.parametrize("version", [2, 3])
def test_variables_keep_their_groups(workspace, version):
    for day in (0, 1):
        with netCDF4.Dataset(write_days(workspace, f"{day}.nc", [day]), "a") as file:
            file.createVariable("sea/ku/height", "f4", ("time",))[:] = 5 + day
    workspace.tally(config(version=version))
    assert xr.open_zarr(store(workspace), group="sea/ku").height.values.tolist() == [5, 6]
    xr.testing.assert_equal(cubetally.open_files(store(workspace)), cubetally.open_dataset(workspace.results, "d"))


def test_coordinates_that_are_too_large_to_hold(workspace, monkeypatch):
    monkeypatch.setattr("cubetally.combined.dataset.MOST_PRELOADED_CELLS", 1)
    for day in (0, 2):
        seen = ("time lat", day + np.array([[0.25, -1, 0.5], [1, 1, 1]]), days_since(_FillValue=day - 1.0))
        rain = ("time lat", np.ones((2, 3)), {"coordinates": "seen zone"})
        write_days(workspace, f"{day}.nc", [day, day + 1], seen=seen, zone=("lat", [3, 2, 1]), rain=rain)
    workspace.tally(config())
    found = opened(workspace)
    xr.testing.assert_identical(found, cubetally.open_dataset(workspace.results, "d").load())
    assert found.seen[2].dt.hour.values.tolist()[::2] == [6, 12] and found.seen[:, 1].isnull().sum() == 2


@pytest.mark.parametrize("seed", range(8))
def test_any_change_of_chunking_decodes_a_chunk_about_once(workspace, little_memory, seed):
    random = np.random.default_rng(seed)
    data = random.random((30, 11, 13), "f4")
    layouts = [(1, 11, 13), (15, 2, 2), (15, 2, 2), (1, 11, 13), *(random.integers(1, 6, (4, 3)).tolist())]
    stored, asked = layouts[seed], {0: (30, 2, 3), 1: (1, 11, 13), 2: (30, 1, 5), 3: (2, 11, 7)}.get(seed, (7, 3, 4))
    for start in (0, 15):
        time = ("time", np.arange(start, start + 15.0), days_since())
        storage = {"v": {"chunksizes": stored, "zlib": True}}
        workspace.netcdf(f"{start}.nc", storage=storage, time=time, v=("time y x", data[start : start + 15]))
    decoded, read = Counter(), OpenFiles.read

    def counting(files, at, name, box=None):
        if name == "v":
            decoded.update((files.locations[at].path, index) for index, _, _ in overlaps(box, stored))
        return read(files, at, name, box)

    with mock.patch.object(OpenFiles, "read", counting):
        workspace.tally(config(chunks=dict(zip(("time", "y", "x"), asked, strict=True)), version=2 + seed % 2))
    found = opened(workspace).v
    np.testing.assert_array_equal(found, data)
    assert found.encoding["chunks"] == asked
    assert np.mean(list(decoded.values())) <= (1 if seed < 2 else 2.2)
    assert not list(workspace.results.glob(".cubetally/combining*"))


@pytest.mark.parametrize("is_noise", [True, False])  # pieces of noise are not compressed
def test_a_damaged_piece_is_noticed_and_removed(tmp_path, is_noise):
    data = np.random.default_rng(0).random((4, 600), "f4") if is_noise else np.ones((4, 600), "f4")
    array = StoreArray("v", ("y", "x"), data.shape, "f4", {}, (4, 300), (1, 1), 3)
    blocks = [(tmp_path / "block", whole(data.shape))]
    rechunking.write_pieces(blocks[0][0], data, blocks[0][1], array.shard, {(0, 1)})
    assert (blocks[0][0].stat().st_size > data.nbytes / 2) == is_noise
    np.testing.assert_array_equal(rechunking.gather(array, array.shard, (0, 1), blocks), data[:, 300:])
    flip_a_bit(blocks[0][0])
    with pytest.raises(cubetally.UserError, match="is damaged"):
        rechunking.gather(array, array.shard, (0, 1), blocks)
    assert not blocks[0][0].exists()


@pytest.mark.parametrize("version", [2, 3])
def test_only_the_shards_that_a_file_touches_are_written(workspace, version):
    settings = config(chunks={"time": 2, "lat": 2}, version=version)
    write_days(workspace, "a.nc", [0, 1, 2])
    write_days(workspace, "b.nc", [3, 4])
    workspace.tally(settings)
    before = identities(workspace)
    assert not workspace.tally(settings).schedule.jobs

    def steps_written():
        return {
            int(name.removeprefix("c.")[0]) for name, now in identities(workspace).items() if now != before.get(name)
        }

    write_days(workspace, "c.nc", [5, 6])
    workspace.tally(settings)
    assert steps_written() == {2, 3}
    before = identities(workspace)
    write_days(workspace, "a.nc", [0, 1, 2], offset=7)
    workspace.tally(settings)
    assert steps_written() == {0, 1}
    np.testing.assert_array_equal(opened(workspace).tas, [*fields([0, 1, 2], 7), *fields([3, 4, 5, 6])])

    (workspace.folder / "data" / "a.nc").unlink()
    workspace.tally(settings)
    np.testing.assert_array_equal(opened(workspace).tas, fields([3, 4, 5, 6]))
    np.testing.assert_array_equal(opened(workspace).time, dates([3, 4, 5, 6]))


def test_a_run_that_dies_leaves_the_earlier_store_and_keeps_its_shards(workspace):
    write_days(workspace, "a.nc", [0, 1, 2])
    workspace.tally(settings := config(chunks={"time": 2}))
    write_days(workspace, "b.nc", [3, 4])
    with mock.patch.object(combine, "write_manifest", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        workspace.tally(settings)
    np.testing.assert_array_equal(opened(workspace).tas, fields([0, 1, 2]))
    with mock.patch("os.link", side_effect=PermissionError):  # as on a disk without hard links
        jobs = workspace.tally(settings).schedule.jobs.values()
    assert [job.items for job in jobs if job.stage == "combine"] == [()]
    np.testing.assert_array_equal(opened(workspace).tas, fields(range(5)))


def test_a_run_that_dies_in_the_second_pass_reads_no_file_again(workspace, little_memory):
    data = np.random.default_rng(0).random((20, 8, 9), "f4")
    workspace.netcdf("a.nc", storage={"v": {"chunksizes": (1, 8, 9)}}, v=("t y x", data))
    settings, write_shard = config(chunks={"t": 20, "y": 1, "x": 3}), rechunking.write_shard

    def dying(folder, array, index, *rest):
        if index[1] == 4:
            raise KeyboardInterrupt
        return write_shard(folder, array, index, *rest)

    with mock.patch.object(rechunking, "write_shard", dying), pytest.raises(KeyboardInterrupt):
        workspace.tally(settings)
    with mock.patch.object(OpenFiles, "read", side_effect=AssertionError):
        workspace.tally(settings)
    np.testing.assert_array_equal(opened(workspace).v, data)


def test_verify_and_repair(workspace, capsys):
    write_days(workspace, "a.nc", [0, 1])
    write_days(workspace, "b.nc", [2, 3])
    workspace.tally(settings := config())

    def verdict():
        return main(["verify", str(workspace.results), "-c", "1"]), capsys.readouterr().out

    assert verdict()[0] == 0
    (shard,) = (store(workspace) / "tas").glob("c*")
    flip_a_bit(shard)
    status, said = verdict()
    assert status == 1 and f"d.zarr: altered: tas/{shard.name}" in said
    shard.unlink()
    assert f"missing: tas/{shard.name}" in verdict()[1]
    workspace.tally(settings)
    assert verdict()[0] == 0
    np.testing.assert_array_equal(opened(workspace).tas, fields(range(4)))

    earlier = shutil.copytree(store(workspace), workspace.folder / "earlier")
    write_days(workspace, "c.nc", [4])
    workspace.tally(settings)
    shutil.rmtree(store(workspace))
    earlier.rename(store(workspace))
    assert "d.zarr: stale" in verdict()[1]


def test_nothing_of_the_users_is_lost(workspace, capsys):
    write_days(workspace, "a.nc", [0, 1])
    store(workspace).parent.mkdir(parents=True)
    workspace.zarr("mine.zarr", v=("x", [1.0])).rename(store(workspace))
    assert "d.zarr: cubetally did not write it" in workspace.refusal(config())
    shutil.rmtree(store(workspace))
    workspace.tally(config())

    (store(workspace) / "notes.txt").write_text("mine")
    write_days(workspace, "b.nc", [2])
    assert "it holds notes.txt" in workspace.refusal(config())
    (store(workspace) / "notes.txt").unlink()
    (store(workspace) / "tas" / "c.0.0.0").write_text("edited")
    workspace.tally(config())
    assert [path.read_text() for path in workspace.results.glob("edited/*/zarr/d.zarr/tas/*")] == ["edited"]
    np.testing.assert_array_equal(opened(workspace).tas, fields(range(3)))


def test_clean_removes_a_store_that_is_no_longer_asked_for(workspace):
    write_days(workspace, "a.nc", [0, 1])
    workspace.tally(config())
    assert main(["clean", str(workspace.results)]) == 0 and store(workspace).exists()
    workspace.tally(config(zarr={}))
    assert any("d.zarr: left by an earlier config" in text for text in workspace.warnings())
    assert main(["clean", str(workspace.results)]) == 0 and not store(workspace).exists()


@pytest.mark.parametrize("convert", [False, True])
def test_a_file_whose_values_prove_bad(workspace, little_memory, convert):
    data = np.random.default_rng(0).random((9, 8, 9), "f4")
    for start in (0, 3, 6):
        time = ("time", np.arange(start, start + 3.0), days_since())
        storage = {"v": {"fletcher32": True, "chunksizes": (1, 8, 9)}}
        workspace.netcdf(f"{start}.nc", storage=storage, time=time, v=("time y x", data[start : start + 3]))
    bad = workspace.folder / "data" / "3.nc"
    bad.write_bytes(bad.read_bytes().replace(data[4, 0].tobytes(), data[5, 0].tobytes()))
    chunks = {"time": 9, "y": 2, "x": 2}
    assert "3.nc" in workspace.refusal(config(chunks=chunks, convert=convert))
    assert not store(workspace).exists()
    workspace.tally(settings := config(chunks=chunks, convert=convert, on_bad_file="skip"))
    np.testing.assert_array_equal(opened(workspace).v, data[[0, 1, 2, 6, 7, 8]])
    assert not workspace.tally(settings).combining


def test_warnings_outlast_the_run_that_gave_them(workspace):
    write_days(workspace, "a.nc", [0, 1], rain=("time", [1.0, -9999.0]))
    workspace.tally(settings := config(chunks={"time": 2}))
    write_days(workspace, "b.nc", [2, 3], rain=("time", [1.0, 2.0]))
    workspace.tally(settings)
    assert any("d.zarr" in text and "9999" in text.replace(",", "") for text in workspace.warnings())


def test_refusals(workspace):
    write_days(workspace, "a.nc", range(2), big=("time z", np.zeros((2, 2**17))))
    assert "zarr.chunks: unknown dimension 'tim'" in workspace.refusal(config(chunks={"tim": 1}))
    assert "smaller chunks, or raise `memory_mb`" in workspace.refusal(
        config({"memory_mb": 64}, {"time": 2, "z": 2**17})
    )
    write_days(workspace, "b.nc", range(2), 1, big=("time z", np.zeros((2, 2**17))))
    assert "datasets.d.zarr.combine" in workspace.refusal(config())


def test_through_snakemake(workspace):
    write_days(workspace, "a.nc", [0, 1])
    workspace.tally(settings := config(convert=True))
    before = identities(workspace)
    workspace.run(settings, "zarr", "--cores", "2", "--forcerun", "combine")
    assert identities(workspace) != before
    np.testing.assert_array_equal(opened(workspace).tas, fields([0, 1]))
    workspace.run(settings, "--delete-all-output", "--cores", "1")
    assert not list((workspace.results / "zarr").rglob("*.zarr"))
