"""Small files that are reduced while their headers are read, against the same files reduced after the plan."""

import warnings

import netCDF4
import numpy as np
import pandas as pd
import pytest

import cubetally
from cubetally.engine import one_pass
from cubetally.engine.slabs import SlabReducer

MEAN = {"columns": {"m": "mean(v)"}}
# The keywords, and how many files must be opened a second time.
CASES = {
    "plain": ({"by": ["time.month", "file"], "weights": "area", **MEAN}, 0),
    "each variable": ({}, 0),
    "a selection": ({"select": {"time": {"min": "2001-01-04"}}, **MEAN}, 5),
    "along time": ({"columns": {"m": "mean(v - lag(v, 1))"}}, 8),
}


def write_day(path, days, values):
    with netCDF4.Dataset(path, "w") as file:
        for dim, axis, units in [("time", days, "days since 2001-01-01"), ("lat", [0, 40, 80], "degrees_north")]:
            file.createDimension(dim, len(axis))
            file.createVariable(dim, "f8", dim)[:], file[dim].units = axis, units
        file.createVariable("v", "f4", ("time", "lat"), zlib=True)[:] = values


@pytest.fixture
def folder(tmp_path):
    random = np.random.default_rng(0)
    for day in range(8):
        write_day(tmp_path / f"{day}.nc", [day], [[1, 2, -9999]] if day == 5 else random.random((1, 3)))
    return tmp_path


@pytest.fixture
def both_ways(monkeypatch):
    """Holds the table and its warnings equal, and gives the names of the files that were reduced after the plan."""
    again, reduce = [], SlabReducer.reduce
    monkeypatch.setattr(SlabReducer, "reduce", lambda *given: again.append(given[1].paths[0][-4:]) or reduce(*given))

    def check(folder, **keywords):
        outcomes = []
        for files_per_process in (100, 5):
            again.clear()
            monkeypatch.setattr(one_pass, "SLABS_PER_PROCESS", files_per_process)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                outcomes.append((cubetally.table(folder, **keywords), [str(each.message) for each in caught]))
        pd.testing.assert_frame_equal(outcomes[0][0], outcomes[1][0], check_exact=True)
        assert outcomes[0][1] == outcomes[1][1]
        assert any("5.nc" in text and "-9999" in text for text in outcomes[1][1])
        return again

    return check


@pytest.mark.parametrize("case", CASES)
def test_a_file_is_opened_again_only_if_its_task_was_not_guessed(folder, both_ways, case):
    keywords, opened_again = CASES[case]
    assert len(both_ways(folder, **keywords)) == opened_again


def test_a_file_that_overlaps_another_is_reduced_after_the_plan(folder, both_ways):
    write_day(folder / "8.nc", [7, 8], np.ones((2, 3)))
    assert both_ways(folder, overlap="first", **MEAN) == ["8.nc"]


def test_damaged_values_and_headers_are_named(folder, both_ways):
    (folder / "1.nc").write_bytes(b"no data")
    content = (folder / "7.nc").read_bytes()
    at = content.rindex(b"\x78\x5e") + 4  # in the deflated chunk
    (folder / "7.nc").write_bytes(content[:at] + bytes(8) + content[at + 8 :])
    assert both_ways(folder, on_bad_file="skip", **MEAN) == ["7.nc"]
