"""netCDF and Zarr, as xarray and CDO read them."""

import shutil
import subprocess
import time
from dataclasses import replace

import cftime
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from cubetally.errors import UserError
from cubetally.tables import cf_layout
from cubetally.tables.writing import SUFFIXES, write_table
from support.tables import column, crossed, key, stamp, table

LAT, LON = key("latitude", [-30.0, 0, 30], axis="lat"), key("longitude", [0.0, 90], axis="lon")
TIME = key("time", [stamp(2001, 2, 30), stamp(2001, 3, 1, 43200)], kind="time", calendar="360_day")
needs_cdo = pytest.mark.skipif(
    not shutil.which("cdo"), reason="CDO is not on PATH, so nothing shows that it reads these"
)


@pytest.fixture(params=["netcdf", "zarr"])
def gridded(request, tmp_path):
    def write_and_read(source):
        write_table(source, tmp_path, [request.param])
        path = tmp_path / f"t{SUFFIXES[request.param]}"
        return xr.load_dataset(path) if request.param == "netcdf" else xr.open_zarr(path, consolidated=True).load()

    return write_and_read


def cdo(source, folder, *operators):
    write_table(source, folder, ["netcdf"])
    done = subprocess.run(["cdo", "-s", *operators, "t.nc"], cwd=folder, text=True, capture_output=True, check=True)
    assert "skipped" not in done.stderr
    return done.stdout.split()


def test_a_map_in_time(gridded):
    data = np.arange(12.0).reshape(2, 3, 2)
    read = gridded(table(*crossed(LON, LAT, TIME), column("m", data, "mean(tas)", "°C")))
    assert read.m.dims == ("time", "latitude", "longitude")
    np.testing.assert_array_equal(read.m, data.T)
    assert read.m.attrs == {"long_name": "m", "expression": "mean(tas)", "units": "°C"}
    assert list(read.time.values) == [cftime.Datetime360Day(2001, 2, 30), cftime.Datetime360Day(2001, 3, 1, 12)]
    assert (read.latitude.units, read.longitude.standard_name) == ("degrees_north", "longitude")
    assert read.cubetally_format == 1


def test_absent_rows_and_gaps_are_missing(gridded):
    keys = key("a", [1, 1, 2]), key("b", ["y", "é", "y"], levels=["y", "é"])
    read = gridded(table(*keys, column("m", [0, None, 3]), column("n", [0, 5, None], dtype="i8")))
    assert read.m.dims == ("b", "a")
    assert read.b.values.tolist() == ["y", "é"]
    np.testing.assert_array_equal(read.m, [[0, 3], [np.nan, np.nan]])
    np.testing.assert_array_equal(read.n, [[0, np.nan], [5, np.nan]])


def test_full_grids_of_integers_stay_exact(gridded):
    read = gridded(table(key("a", [1, 2]), column("n", [2**53 + 1, 0], dtype="i8"), column("zero", [0, 0], dtype="i8")))
    assert (read.n.values.tolist(), read.zero.values.tolist()) == ([2**53 + 1, 0], [0, 0])


def test_integers_past_64_bits_say_that_they_are_rounded(gridded):
    read = gridded(table(key("a", [1, 2]), column("n", [2**70 + 1, None], dtype=object)))
    np.testing.assert_array_equal(read.n, [2.0**70, np.nan])
    assert "Rounded" in read.n.comment


def test_bins_have_bounds_and_keep_the_empty_ones(gridded):
    read = gridded(table(key("bin", [0.0, 2.0], edges=[0.0, 1, 2, 5], units="K"), column("n", [3, 4], dtype="i8")))
    assert read[read.bin.bounds].values.tolist() == [[0, 1], [1, 2], [2, 5]]
    np.testing.assert_array_equal(read.n, [3, np.nan, 4])


def test_rows_with_an_empty_key_get_their_own_variable(gridded):
    keys = key("level", [500, 850, None]), key("never", [None] * 3), key("variable", ["z", "z", "t2m"])
    read = gridded(table(*keys, column("mean", [2, 6, 15])))
    assert read["mean"].sel(variable="z").to_series().to_dict() == {500: 2, 850: 6}
    assert read.mean_without_level.to_series().dropna().to_dict() == {"t2m": 15}


def test_dates_are_times_in_a_calendar_that_has_them(gridded):
    read = gridded(table(key("date", ["2001-02-30", "2001-03-01"], "time.date"), column("m", [1, 2])))
    assert list(read.date.values) == [cftime.Datetime360Day(2001, 2, 30), cftime.Datetime360Day(2001, 3, 1)]


def test_dates_that_no_calendar_holds_are_refused(gridded):
    mixed = key("time", [stamp(2001, 1, 31), stamp(2001, 2, 30)], kind="time", calendar="standard")
    with pytest.raises(UserError, match="several calendars"):
        gridded(table(mixed, column("m", [1, 2])))


def test_the_units_of_each_variable(gridded):
    variable = replace(key("variable", ["flag", "pr", "tas"]), level_units=(None, "mm", "K"))
    assert gridded(table(variable, column("m", [1, 2, 3])))["variable"].variable_units == "pr: mm; tas: K"


def test_no_keys(gridded):
    read = gridded(table(column("m", [1.5]), column("gap", [None]), column("n", [7], dtype="i8")))
    assert (read.m.item(), read.gap.isnull().item(), read.n.item()) == (1.5, True, 7)


def test_no_rows(gridded):
    assert gridded(table(key("a", []), column("m", []))).m.shape == (0,)


def test_float32_coordinates_align_with_their_source(gridded):
    source = np.array([10.1, 10.2], "f4")
    read = gridded(table(key("x", source.astype("f8"), is_float32=True), column("m", [1, 2])))
    assert (read.m + xr.DataArray([10, 20], {"x": source})).values.tolist() == [11, 22]


def test_names_that_the_formats_cannot_hold(gridded):
    names = ["a/b", "a_b", "A_B", "% wet ", ".zattrs", "x" * 300, "é"]
    read = gridded(table(key("ku/lat", [1]), *(column(name, [k]) for k, name in enumerate(names))))
    assert {read[name].long_name: read[name].item() for name in read} == {name: k for k, name in enumerate(names)}
    assert list(read.dims) == ["ku_lat"]


def test_many_chunks(gridded, monkeypatch):
    monkeypatch.setattr(cf_layout, "CHUNK_CELLS", 4)
    data = np.arange(12.0).reshape(2, 3, 2)
    np.testing.assert_array_equal(gridded(table(*crossed(LON, LAT, TIME), column("m", data))).m, data.T)


@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 3), st.integers(0, 5)), min_size=1), st.integers(1, 40))
def test_every_row_lands_in_its_cell(cells, chunk_cells):
    lon, lat, other = np.array(sorted(cells)).T
    keys = key("lon", lon, axis="lon"), key("lat", lat, axis="lat"), key("other", other)
    want = np.full([len(each.levels) for each in reversed(keys)], np.nan)
    want[tuple(each.codes for each in reversed(keys))] = np.arange(len(lon))
    got = np.full(want.shape, np.nan)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cf_layout, "CHUNK_CELLS", chunk_cells)
        *_, variable = cf_layout.variables(table(*keys, column("m", np.arange(len(lon), dtype=float))))
        for box, data in variable.pieces:
            got[box] = data
    np.testing.assert_array_equal(got, want)


def test_a_nearly_empty_grid_is_refused(gridded, tmp_path):
    along = np.arange(5000.0)
    with pytest.raises(UserError, match=r"tables.t.formats.*5,000 rows.*25,000,000 cells.*csv and parquet"):
        gridded(table(key("lat", along), key("lon", along), column("m", along)))
    assert list(tmp_path.iterdir()) == []


def test_bytes_do_not_depend_on_when_or_where(tmp_path):
    def contents(folder):
        write_table(table(*crossed(key("k", ["a", "b"]), TIME), column("m", [1, 2, 3, None])), folder, SUFFIXES)
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    first = contents(tmp_path / "a")
    time.sleep(1.1)  # HDF5 can record times, to the second
    assert contents(tmp_path / "elsewhere") == first


@needs_cdo
def test_cdo_reads_time_levels_and_the_grid(tmp_path):
    data = np.arange(24.0).reshape(2, 3, 2, 2)
    data[0, 0, 0, 0] = np.nan
    source = table(*crossed(LON, LAT, key("plev", [500, 850], units="hPa"), TIME), column("m", data, units="°C"))
    assert cdo(source, tmp_path, "showtimestamp") == ["2001-02-30T00:00:00", "2001-03-01T12:00:00"]
    picked = ["-sellonlatbox,80,100,-40,10", "-sellevel,850", "-seltimestep,1"]
    assert cdo(source, tmp_path, "output", *picked) == [f"{value:g}" for value in data[1, :2, 1, 0]]
    assert cdo(source, tmp_path, "output", "-fldmin", "-vertmin", "-timmin") == ["1"]


@needs_cdo
@pytest.mark.parametrize(
    "keys",
    [
        [],
        [TIME],
        [LAT],
        [key("band", ["gsm", "tv"])],
        [key("band", ["gsm", "tv"]), TIME],
        [LAT, LON, key("variable", ["pr", "tas"])],
        [TIME, LAT, LON, key("variable", ["pr", "tas"])],
        [key("month", [1, 2]), LAT, LON],
        [key("year", [2001, 2002]), key("month", [1, 2])],
        [key("frequency", [1e6, 2e6]), key("time", [0, 1])],
        [key("bin", [0.0, 1], edges=[0.0, 1, 2])],
        [key("file", ["a", "b"]), key("azimuth", [0, 15]), key("elevation", [10.0, 20])],
    ],
    ids=lambda keys: "-".join(each.name for each in keys),
)
def test_cdo_finds_every_value(tmp_path, keys):
    numbers = list(range(1, 1 + int(np.prod([len(each.levels) for each in keys]))))
    source = table(*crossed(*keys), column("n", numbers, dtype="i8"))
    assert sorted(map(int, cdo(source, tmp_path, "output"))) == numbers
