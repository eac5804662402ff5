import sys

import pytest
import xarray as xr

from cubetally.errors import UserError
from cubetally.example.data import prepare


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example") / "example-data"
    prepare(folder)
    return folder


def test_the_data_is_the_same_every_time(data, tmp_path):
    prepare(tmp_path)
    assert contents(tmp_path) == contents(data)


def test_only_an_absent_archive_is_created(tmp_path):
    (tmp_path / "occupancy").mkdir()
    prepare(tmp_path)
    assert sorted(map(str, contents(tmp_path))) == [
        "climate/A1B_north_america.nc",
        "climate/CREDIT.txt",
        "climate/E1_north_america.nc",
    ]


def test_a_failure_leaves_no_partial_archive(tmp_path, monkeypatch):
    def full_disk(path, *_):
        path.mkdir()
        raise OSError("No space left on device")

    monkeypatch.setattr("cubetally.example.occupancy.write_store", full_disk)
    with pytest.raises(OSError, match="No space"):
        prepare(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_observations_show_interference_from_the_mast(data):
    stores = [xr.open_zarr(path, group="arr", chunks=None).load() for path in sorted(data.glob("occupancy/*.zarr"))]
    assert {store["master"].dims[-2:] for store in stores} == {("elevation", "azimuth"), ("azimuth", "elevation")}
    assert all((store["master"] <= store["counter"]).all() for store in stores)
    gsm = sum(store.sel(frequency=slice(925e6, 960e6)).sum(["time", "frequency", "baseline"]) for store in stores)
    assert (gsm["counter"] > 0).mean() > 0.9
    probability = gsm["master"] / gsm["counter"]
    assert probability.max("elevation").idxmax() in (45, 60, 75)


def test_without_the_data_package_the_install_command_is_given(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "iris_sample_data", None)
    (tmp_path / "occupancy").mkdir()
    with pytest.raises(UserError, match=r"pip install 'cubetally\[example\]'"):
        prepare(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["occupancy"]
