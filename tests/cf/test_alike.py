"""Files that are decoded one after another, against each of them decoded alone."""

import gc
import weakref

import netCDF4
import numpy as np
import pytest

from cubetally.cf import alike, times
from cubetally.cf.alike import decode_alike
from cubetally.cf.opening import decode_source
from cubetally.config.specs import Reading
from cubetally.dataset.header import header_of
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.io.opening import open_source
from support.stored import converted, pick

HARMLESS = {
    "history": lambda file: file.setncattr("history", "another"),
    "range": lambda file: file["v"].setncattr("actual_range", [3, 4]),
    "origin": lambda file: file["time"].setncattr("units", "days since 1999-12-31 06:00"),
    "packing": lambda file: file["v"].setncattr("scale_factor", 0.25),
}
TELLING = {
    "no such day": lambda file: file["time"].setncattr("units", "days since 2001-02-30"),
    "no time": lambda file: file["time"].setncattr("units", "days since sowing"),
    "calendar": lambda file: file["time"].setncattr("calendar", "360_day"),
    "far from bounds": lambda file: file["time"].__setitem__(0, 400),
    "latitudes": lambda file: file["lat"].__setitem__(0, 100),
    "bounds": lambda file: file["lat_bnds"].__setitem__(1, [-90, 90]),
    "packed height": lambda file: file["height"].setncattr("scale_factor", 3.0),
    "marker in a coordinate": lambda file: file["height"].assignValue(-9999),
    "marker in the data": lambda file: file["v"].__setitem__((0, 0, 0), -9999),
    "global marker": lambda file: file.setncattr("missing_value", 100.0),
    "global coordinates": lambda file: file.setncattr("coordinates", "v"),
    "HDF-EOS": lambda file: file.setncattr("HDFEOSVersion", "2"),
    "role": lambda file: file["v"].setncattr("coordinates", ""),
    "snapshot": lambda file: file["v"].setncattr("cell_methods", "time: point"),
    "units": lambda file: file["lat"].setncattr("units", "radians"),
}
READINGS = [
    Reading(),
    Reading(units={"height": "km"}, rename={"v": "w"}),
    Reading(attributes={"lat": {"bounds": False}}),
]


def write(path, changes, format="NETCDF4"):
    with netCDF4.Dataset(path, "w", format=format) as file:
        for dim, size in {"time": None, "lat": 4, "lon": 3, "bnds": 2}.items():
            file.createDimension(dim, size)
        lat = np.array([-30.0, -10, 10, 30])
        packed = {"scale_factor": 0.5, "add_offset": 1.0, "actual_range": [0, 1]}
        for name, dims, values, attrs in [
            ("time", ["time"], [0.5], {"units": "days since 2001-01-01", "bounds": "time_bnds"}),
            ("time_bnds", ["time", "bnds"], [[0.0, 2]], {}),
            ("lat", ["lat"], lat, {"units": "degrees_north", "bounds": "lat_bnds"}),
            ("lat_bnds", ["lat", "bnds"], lat[:, None] + [-10, 5], {}),
            ("lon", ["lon"], [0.0, 120, 240], {"units": "degrees_east"}),
            ("height", [], 100.0, {"units": "m", "scale_factor": 1.0}),
            ("v", ["time", "lat", "lon"], np.arange(95, 107, dtype="i2").reshape(1, 4, 3), packed),
        ]:
            variable = file.createVariable(name, np.asarray(values).dtype, dims)
            variable.set_auto_maskandscale(False)
            variable.setncatts(attrs)
            variable[...] = values
        file.createVariable("crs", "S1").grid_mapping_name = "latitude_longitude"
        file["v"].coordinates, file.history = "height", str(path)
        for change in changes:
            (HARMLESS | TELLING)[change](file)
    return path


def described(path, decode, reading):
    def read(find):
        try:
            variable = find()
            values = variable.read()
        except UserError as error:
            return str(error)
        chunks = variable.stored and variable.stored.array.chunks
        return variable.meta, variable.role, repr(values), chunks, list(variable.doubts())

    with open_source(path) as source:
        ds = decode(source, reading)
        header = header_of(ds)
        variables = {name: read(lambda each=each: each) for name, each in ds.variables.items()}
        measures = {
            kind: read(lambda each=each: each(reading.rename.get("v", "v"))) for kind, each in ds.measures.items()
        }
        return ds.path, header.schema.digest, header.extents.digest, header.coordinates, variables, measures


@pytest.fixture(autouse=True)
def no_models(monkeypatch):
    monkeypatch.setattr(alike, "_models", {})


@pytest.mark.parametrize("change", [*HARMLESS, *TELLING])
@pytest.mark.parametrize("order", [1, -1])
def test_no_difference_between_two_files_is_lost(tmp_path, change, order):
    for path in [write(tmp_path / "a.nc", []), write(tmp_path / "b.nc", [change])][::order]:
        assert described(path, decode_alike, READINGS[0]) == described(path, decode_source, READINGS[0])


@pytest.mark.parametrize("seed", range(6))
def test_a_random_series(tmp_path, seed):
    random = np.random.default_rng(seed)
    format, reading = pick(random, ["NETCDF4", "NETCDF3_CLASSIC"]), READINGS[seed % 3]
    for number in range(15):
        changes = [change for change in HARMLESS if random.random() < 0.5]
        changes += [change for change in TELLING if random.random() < 0.05]
        path = write(tmp_path / f"{number}.nc", changes, format)
        path = converted(path, name=f"{number}.zarr") if seed >= 3 else path
        reading = reading if random.random() < 0.9 else pick(random, READINGS)
        assert described(path, decode_alike, reading) == described(path, decode_source, reading)


@pytest.mark.parametrize("is_converted", [False, True])
def test_alike_files_share_their_coordinates_and_nothing_else(tmp_path, is_converted):
    paths = [write(tmp_path / "a.nc", []), write(tmp_path / "b.nc", HARMLESS)]
    paths = [converted(path, name=f"{path.stem}.zarr") for path in paths] if is_converted else paths
    with open_source(paths[0]) as first, open_source(paths[1]) as second:
        one, other = (decode_alike(source, Reading()).variables for source in (first, second))
    assert {name for name in one if one[name] is other[name]} == {"lat", "lat_bnds", "lon", "height"}


def test_nothing_of_a_closed_file_is_kept(tmp_path):
    with open_source(write(tmp_path / "a.nc", [])) as source:
        decode_alike(source, Reading())
        arrays = list(map(weakref.ref, source.arrays.values()))
    del source
    gc.collect()
    assert alike._models and not any(array() for array in arrays)


@pytest.mark.parametrize("unit", ["days", "hours", "seconds", "weeks", "microseconds"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8"])
def test_a_few_times_decode_as_many_do(unit, dtype):
    encoding = times.time_encoding(f"{unit} since 1582-10-04 03:00", "standard")
    counts = (np.random.default_rng(0).integers(-(10**6), 10**6, 300) / np.tile([1, 2, 24, 7], 75)).astype(dtype)
    together = encoding.elapsed(Values(counts), dtype == "f4").data.tolist()
    assert [encoding.elapsed(Values(np.array(count)), dtype == "f4").data.item() for count in counts] == together
