"""What `on_bad_file: skip` leaves out, and cells of a sheet that have no value."""

import pytest
import zarr

import cubetally
from cubetally.errors import UserError


def test_a_store_without_the_group(workspace):
    workspace.zarr("a.zarr/arr", v=("x", [1.0, 3]))
    for name in ("a", "aborted"):
        zarr.open_group(workspace.folder / f"data/{name}.zarr", mode="a", zarr_format=2)
    keys = {"files": workspace.folder / "data", "group": "arr", "columns": {"m": "mean(v)"}}
    with pytest.raises(UserError, match=r"aborted.zarr.*group"):
        cubetally.table(**keys)
    with pytest.warns(cubetally.DataWarning, match="aborted.zarr"):
        assert cubetally.table(**keys, on_bad_file="skip").m[0] == 2


@pytest.mark.parametrize("kept", ["master", "counter"])
@pytest.mark.parametrize("by", [[], ["file"]])
def test_a_store_with_one_variable_of_a_ratio(workspace, kept, by):
    workspace.zarr("a.zarr", master=("x", [1, 2]), counter=("x", [4, 8]))
    workspace.zarr("aborted.zarr", **{kept: ("x", [50, 50])})
    table = {"by": by, "columns": {"p": "sum(master) / sum(counter)"}}
    with pytest.raises(UserError, match=r"aborted.zarr"):
        workspace.ask(table)
    assert workspace.ask(table, on_bad_file="skip").p.tolist() == [0.25]
    assert "aborted.zarr" in str(workspace.warnings())


@pytest.mark.parametrize("gap", ["", "n/a", "#DIV/0!", "1 200.5"])
def test_a_gap_in_a_column_of_numbers_is_named_by_its_line(workspace, gap):
    for name in "abc":
        workspace.netcdf(f"{name}.nc", v=("x", [1.0]))
    (workspace.folder / "s.csv").write_text(f"file,depth\ndata/a.nc,2\ndata/b.nc,{gap}\ndata/c.nc,10\n")
    count = {"columns": {"n": "count(v)"}}
    with pytest.raises(UserError, match=r"s.csv, line 3"):
        workspace.ask({"select": {"depth": {"min": 5}}, **count}, sheet="s.csv")
    workspace.ask({"by": "depth", **count}, sheet="s.csv")
    assert "s.csv, line 3" in str(workspace.warnings())
    workspace.ask(count, sheet="s.csv")
    assert not workspace.warnings()
