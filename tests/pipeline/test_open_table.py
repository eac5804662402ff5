import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import cubetally
from support.runs import fields, finish, refusal, write_days


def monthly(workspace, formats):
    write_days(workspace, "=a.nc", [0, 1, 31])
    table = {"by": ["name", "time.month"], "columns": {"mean": "mean(tas)", "n": "count(tas)"}, "formats": formats}
    finish(workspace, {"t": table}, labels="{name}.nc")
    means = [fields([0, 1]).mean(dtype="f8"), fields([31]).mean(dtype="f8")]
    return pd.DataFrame({"name": "=a", "month": [1, 2], "mean": means, "n": [24, 12]})


@pytest.mark.parametrize("formats", [["csv", "parquet"], ["csv"], ["netcdf"], []])
def test_every_format_gives_the_same_frame(workspace, formats):
    expected = monthly(workspace, formats)
    pd.testing.assert_frame_equal(cubetally.open_table(str(workspace.results), "t"), expected)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_public_files_suffice(workspace, kind):
    expected = monthly(workspace, [kind])
    shutil.rmtree(workspace.results / ".cubetally")
    pd.testing.assert_frame_equal(cubetally.open_table(workspace.results, "t"), expected)


def test_a_private_copy_of_another_release_is_passed_over(workspace):
    expected = monthly(workspace, ["csv"])
    (workspace.results / ".cubetally/results/t.table").write_bytes(b"cubetally table 0")
    pd.testing.assert_frame_equal(cubetally.open_table(workspace.results, "t"), expected)


def test_large_integers_beside_gaps_stay_exact(workspace):
    workspace.netcdf("a.nc", x=("x", [1, 2]), n=("x", np.array([2**60 + 1, -1]), {"_FillValue": -1}))
    finish(workspace, {"t": {"by": ["x"], "columns": {"sum": "sum(n)"}}})
    assert cubetally.open_table(workspace.results, "t")["sum"].tolist() == [2**60 + 1, pd.NA]


def test_mistakes_are_explained(workspace):
    assert "holds no tables" in refusal(cubetally.open_table, workspace.results, "t")
    monthly(workspace, ["parquet"])
    assert "Did you mean 't'?" in refusal(cubetally.open_table, workspace.results, "tt")
    path = workspace.results / "tables/t.parquet"
    pq.write_table(pq.read_table(path).replace_schema_metadata({"cubetally_format": "99"}), path)
    assert "newer cubetally" in refusal(cubetally.open_table, workspace.results, "t")
    path.write_bytes(path.read_bytes()[:100])
    assert "damaged" in refusal(cubetally.open_table, workspace.results, "t")


def test_importing_the_package_loads_no_library():
    code = (
        "import sys, cubetally; print(*{'numpy', 'pandas', 'xarray', 'dask', 'torch', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
    assert set(cubetally.__all__) <= set(dir(cubetally))
    assert not hasattr(cubetally, "open_tables")
