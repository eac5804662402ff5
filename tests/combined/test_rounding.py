"""Packed values equal the numbers that they stand for, also once they are combined or come from another file."""

import numpy as np
import pytest

import cubetally
from support.runs import BY_FILE
from support.workspace import days_since

pytestmark = pytest.mark.filterwarnings("ignore:Object at .cubetally.json")

HUNDREDTHS = ("time", np.int16([99, 100]), {"scale_factor": np.float32(0.01), "units": "m"})  # 0.99999998 is 1
QUARTERS = ("time", np.int16([4, 3]), {"scale_factor": 0.25, "units": "m"})


def write(workspace, *values):
    return [
        workspace.netcdf(f"{at}.nc", time=("time", [2 * at, 2 * at + 1], days_since()), p=each)
        for at, each in enumerate(values)
    ]


def count(source, condition, **keywords):
    return cubetally.table(source, columns={"n": f"sum({condition})"}, **keywords).n[0]


@pytest.mark.parametrize("values", [(HUNDREDTHS, HUNDREDTHS), (QUARTERS, HUNDREDTHS)])
def test_combined_datasets_compare_as_their_files(workspace, values):
    files = write(workspace, *values)
    dataset = {"files": "data", "convert": False, "zarr": {"combine": True}}
    workspace.tally({"datasets": {"d": dataset}, "tables": BY_FILE})
    for source in (files, cubetally.open_files(files), workspace.results / "zarr" / "d.zarr"):
        assert count(source, "p >= 1") == count(source, "p >= 100", units={"p": "cm"}) == 2
        assert count(source, "p >= 1.000001") == 0


def test_values_that_xarray_computes_have_no_tolerance(workspace):
    assert count(cubetally.open_files(write(workspace, HUNDREDTHS)) * 1, "p >= 1") == 0


@pytest.mark.parametrize("other", [QUARTERS, ("time", [1.0, 0.75], {"units": "m"})])
def test_a_lag_compares_as_the_file_that_it_comes_from(workspace, other):
    files = write(workspace, HUNDREDTHS, other)
    for condition in ("lag(p, 1) >= 1", "-lag(p, 1) == -1"):
        assert count(files, condition) == 2
