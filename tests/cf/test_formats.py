"""The same stored values mean the same in every format."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

from cubetally.cf.opening import decode_source
from cubetally.config.specs import Reading, StoreOptions
from cubetally.io.opening import open_source
from cubetally.io.zarr.conversion import convert
from support.datasets import characters, listed
from support.workspace import LATITUDE, days_since

f4, i2 = np.float32, np.int16
VARIABLES = {
    "time": ("time", [31.0, 59], days_since(bounds="ends", calendar="noleap")),
    "ends": ("time nv", [[0.0, 31], [31, 59]]),
    "y": ("y", np.array([20, 35], "i2"), {**LATITUDE, "scale_factor": f4(0.01)}),
    "packed": ("time", np.array([15999, 16000], "i4"), {"scale_factor": f4(0.01), "valid_min": f4(160)}),
    "unsigned": ("time", np.array([-6, -5], "i2"), {"_Unsigned": "true", "valid_range": np.array([0, -6], "i2")}),
    "unwritten": ("time", np.array([-32767, 0], "i2")),
    "marked": ("time", [-99.9, np.nan], {"_FillValue": np.nan, "missing_value": f4(-99.9)}),
    "zero": ("time", np.array([0, 1], "i2"), {"_FillValue": i2(0)}),
    "site": ("y letters", characters(["ab", ""], 3)),
    "height": ("", f4(2), {"axis": "Z"}),
}
MEANT = {
    "time": ["2001-01-16T12:00:00", "2001-02-15T00:00:00"],
    "y": [0.2, 0.35],
    "packed": [None, 16000 * float(f4(0.01))],
    "unsigned": [65530, None],
    "unwritten": [None, 0],
    "marked": [None, None],
    "zero": [None, 1],
    "site": ["ab", None],
    "height": 2,
}


def described(path):
    with open_source(str(path)) as source:
        ds = decode_source(source, Reading())
        values = {name: listed(variable) for name, variable in ds.variables.items()}
    return values, {name: (f.dims, f.meta, f.role) for name, f in ds.variables.items()}, ds.aliases, ds.sizes


def converted(path, zarr_format):
    target = path.with_suffix(".zarr")
    convert(str(path), target, StoreOptions(zarr_format), "origin", 1, 200)
    return target


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_a_store_gives_the_dataset_of_its_source(workspace, file_format, zarr_format):
    path = workspace.netcdf("a.nc", file_format, **VARIABLES)
    source = described(path)
    assert {name: source[0][name] for name in MEANT} == MEANT
    assert described(converted(path, zarr_format)) == source


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_big_endian_values_and_chunks_never_written(tmp_path, zarr_format):
    path = tmp_path / "a.nc"
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 4)
        for name, dtype, fill in (("floats", ">f4", None), ("integers", ">i4", None), ("filled", ">i2", 7)):
            file.createVariable(name, dtype, ["x"], chunksizes=[2], endian="big", fill_value=fill)[:2] = [0, 258]
    for each in (path, converted(path, zarr_format)):
        assert list(described(each)[0].values()) == [[0, 258, None, None]] * 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_that_xarray_wrote(tmp_path, zarr_format):
    gappy = ("time", [0, np.nan, 2.5])
    dataset = xr.Dataset(
        {"plain": gappy, "filled": gappy, "packed": gappy, "count": ("time", [0, 1, 2]), "ok": ("time", [True] * 3)},
        {"time": np.array(["2001-01-01", "NaT", "2001-03-01T06"], "M8[ns]"), "site": ("time", ["a", "bc", "é"])},
    )
    encoding = {"filled": {"_FillValue": -999.0}, "packed": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    dataset.to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format, encoding=encoding)
    assert described(tmp_path / "a.zarr")[0] == {
        **{name: [0, None, 2.5] for name in ("plain", "filled", "packed")},
        "count": [0, 1, 2],
        "ok": [1, 1, 1],
        "time": ["2001-01-01T00:00:00", None, "2001-03-01T06:00:00"],
        "site": ["a", "bc", "é"],
    }
