"""What cannot fit in `memory_mb` is refused with the value that would do, and what is cut to fit keeps its values."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
import zarr

import cubetally
from cubetally.errors import UserError
from cubetally.pipeline.planning.forecast import forecast
from support.regions import in_regions
from support.workspace import one_table

MEAN = {"columns": {"m": "mean(v)"}}


def empty_store(workspace, shape, chunks):
    path = workspace.folder / "data" / "a.zarr"
    zarr.open_group(path, mode="w").create_array(
        "v", shape=shape, chunks=chunks, dtype="f4", dimension_names=["y", "x"]
    )
    return str(path)


def long_series(workspace, times):
    time = ("time", times, {"units": "minutes since 2001-01-01"})
    return str(workspace.netcdf("a.nc", time=time, v=("time", np.ones(len(times), "i1"))))


def test_many_columns_and_subsets_are_reduced_in_smaller_parts(workspace):
    values = np.random.default_rng(0).random((200, 300))
    path = workspace.netcdf("a.nc", v=("y x", values))
    groupings = {"s": {"subsets": {f"s{k}": {"x": {"min": 3 * k}} for k in range(100)}}}
    cubetally.table(path, **MEAN)  # imports are not counted
    tracemalloc.start()
    wide = cubetally.table(path, columns={f"c{k}": f"mean(v * {k})" for k in range(100)}, memory_mb=200)
    tall = cubetally.table(path, by=["s", "y"], groupings=groupings, memory_mb=200, **MEAN)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 2**20
    np.testing.assert_allclose(wide.iloc[0], values.mean() * np.arange(100))
    np.testing.assert_allclose(tall["m"], np.ravel([values[:, 3 * k :].mean(axis=1) for k in range(100)]))


def test_a_cube_takes_only_the_threads_and_blocks_that_fit(workspace):
    values = np.random.default_rng(0).random((120, 100, 200), "f4")
    path = workspace.netcdf(
        "a.nc", time=("time", np.arange(120), {"units": "days since 2001-01-01"}), v=("time y x", values)
    )
    columns = {f"c{k}": f"max(v * {k})" for k in range(24)}
    with in_regions(rows=20_000) as made:
        cubetally.grid(path, by=["y", "x"], select={"y": 0}, **MEAN)  # imports are not counted
        tracemalloc.start()
        found = cubetally.grid(path, by=["y", "x"], columns=columns, memory_mb=220, cores=12)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 2**20
    assert made["dense"] and not made["partials"]
    np.testing.assert_array_equal(found["c3"], values.max(axis=0).astype(float) * 3)


def test_a_large_chunk(workspace):
    path = empty_store(workspace, (5000, 5000), (5000, 5000))
    with pytest.raises(UserError, match=r"'v' of .*a\.zarr has chunks of 100 MB.*set `memory_mb: 600`"):
        cubetally.table(path, memory_mb=300, **MEAN)
    assert len(cubetally.table(path, memory_mb=600, **MEAN)) == 1


def test_a_large_chunk_to_convert_into(workspace):
    import netCDF4

    with netCDF4.Dataset(workspace.netcdf("a.nc", v=("x", [1.0])), "a") as file:
        file.createDimension("y", 10**7)
        file.createVariable("unused", "f8", ["y"], chunksizes=[1000])
    config = one_table(MEAN, {"memory_mb": 300}, zarr={"chunks": {"y": 10**7}})
    assert "zarr.chunks gives 'unused' chunks of 80 MB, which need 400 MB" in workspace.refusal(config)


def test_a_huge_empty_array(workspace):
    empty_store(workspace, (10**7, 10**7), (1000, 1000))
    assert "would read 1e+14 of the 1e+14 cells" in workspace.refusal(one_table(MEAN))
    narrowed = one_table(MEAN | {"select": {"x": 5}}, {"memory_mb": 300})
    assert "has 10,000,000 values, which need 950 MB" in workspace.refusal(narrowed)


def test_a_long_axis_is_reduced_though_planning_cannot_hold_it(workspace):
    path = long_series(workspace, np.arange(600_000))
    with pytest.warns(cubetally.DataWarning, match="600,000 steps of time were not checked for gaps"):
        table = cubetally.table(path, by="time.year", columns={"n": "count(v)"}, memory_mb=200)
    assert table["n"].tolist() == [365 * 1440, 600_000 - 365 * 1440]
    for keywords in ({"columns": {"m": "max(rolling_sum(v, 2))"}}, {**MEAN, "min_coverage": 0.5}):
        with pytest.raises(UserError, match=r"600,000 steps.*set `memory_mb: "):
            cubetally.table(path, memory_mb=200, **keywords)


def test_a_step_held_twice_is_found_between_the_pieces_of_a_long_axis(workspace):
    times = np.arange(2**18 + 5)
    times[2**18 :] -= 1
    with pytest.warns(cubetally.DataWarning, match="holds some steps twice"):
        cubetally.table(long_series(workspace, times), min_coverage=0, **MEAN)


def test_rows_that_only_the_data_tell(workspace):
    path = workspace.netcdf("a.nc", v=("y x", np.arange(500_000.0).reshape(500, -1)))
    with pytest.raises(UserError, match="about 500,000 rows, which need 250 MB"):
        cubetally.table(path, by="v", memory_mb=200, **MEAN)


def test_the_forecast_states_the_working_files(workspace):
    workspace.netcdf("a.nc", v=("y x", np.random.default_rng(0).random((100, 1000))))
    plan = workspace.tally(one_table({"by": ["y"], "columns": {"m": "median(v)"}}))
    written = sum(path.stat().st_size for path in (workspace.results / ".cubetally").rglob("*") if path.is_file())
    assert written / 1.5 < plan.working_bytes() < 2.5 * written
    with mock.patch("cubetally.pipeline.planning.forecast.disk_of") as disk:
        disk.return_value.configure_mock(free_bytes=0, **{"has_room.return_value": False})
        assert "Working files take about 1.6 MB more." in forecast(plan).description
