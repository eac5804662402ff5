"""The mapping form of a column, and the units that follow from an expression."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr

import cubetally
from cubetally.errors import UserError
from support.workspace import one_table

DATA = xr.Dataset(
    {
        "t": (("x", "y"), [[280.1, 290.0], [300.0, 310.0], [np.nan, np.nan]], {"units": "K"}),
        "k": (("x", "y"), np.ones((3, 2)), {"units": "kelvin"}),
        "pr": (("x", "y"), np.full((3, 2), 2.0), {"units": "kg m-2"}),
        "n": (("x", "y"), np.array([[200, 55], [200, 56], [-1, 0]], "i2")),
    }
)


@pytest.mark.parametrize(
    ("expression", "units"),
    [
        ("sum(pr)", "kg m-2"),
        ("max(t) - min(t)", "K"),
        ("mean(abs(t - k))", "K"),
        ("max(rolling_sum(pr, 2, along=x))", "kg m-2"),
        ("sum(t) / sum(k)", "1"),
        ("mean(pr / t)", "(kg m-2)/K"),
        ("mean(t) * mean(pr)", "K (kg m-2)"),
        ("mean(t - 273.15)", None),
        ("mean(pr * 86400)", None),
        ("mean(t) + mean(pr)", None),
        ("sum(t) / sum(n)", None),
        ("sum(t > k)", None),
    ],
)
def test_units_follow(expression, units):
    assert cubetally.grid(DATA, by="y", columns={"c": expression}).c.attrs.get("units") == units


def test_a_weighted_sum_has_no_known_units():
    assert "units" not in cubetally.grid(DATA, by="y", weights="pr", columns={"c": "sum(t)"}).c.attrs


def test_metadata_and_types_reach_every_format(workspace):
    (workspace.folder / "data").mkdir()
    DATA.to_netcdf(workspace.folder / "data" / "a.nc")
    columns = {
        "low": {"expression": "min(t)", "units": "degK", "long_name": "Coldest", "dtype": "float32"},
        "whole": {"expression": "max(t)", "dtype": "uint16"},
    }
    workspace.tally(one_table({"by": ["x"], "columns": columns, "formats": ["csv", "parquet", "netcdf", "zarr"]}))
    tables = workspace.results / "tables"
    assert (tables / "t.csv").read_text().splitlines() == ["x,low,whole", "0,280.1,290", "1,300.0,310", "2,,"]
    schema = pq.read_schema(tables / "t.parquet")
    assert [str(schema.field(name).type) for name in columns] == ["float", "uint16"]
    assert schema.field("low").metadata[b"long_name"] == b"Coldest"
    for grid in (xr.load_dataset(tables / "t.nc"), xr.open_zarr(tables / "t.zarr")):
        assert (grid.low.units, grid.low.long_name, grid.low.dtype) == ("degK", "Coldest", "float32")
        assert (grid.whole.units, grid.whole.encoding["dtype"]) == ("K", "uint16")
        np.testing.assert_array_equal(grid.whole, [290, 310, np.nan])


@pytest.mark.parametrize(
    ("expression", "dtype", "value"),
    [
        ("max(n) + 56", "uint8", "256"),
        ("min(n)", "uint32", "-1"),
        ("min(t)", "int32", "280.1"),
        ("max(t * 1e37)", "float32", "2.89"),
        ("max(t) / max(t) * 2**63", "int64", "9.22"),
    ],
)
def test_a_value_that_the_dtype_cannot_hold_stops(expression, dtype, value):
    with pytest.raises(UserError, match=f"columns.c: the dtype {dtype} cannot hold the value {value}"):
        cubetally.table(DATA, by="x", columns={"c": {"expression": expression, "dtype": dtype}})
