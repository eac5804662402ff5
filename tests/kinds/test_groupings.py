"""Groupings and selections where variables and files do not all lie along the same coordinates."""

import json

import numpy as np
import pytest
from shapely.geometry import box, mapping

from support.workspace import LATITUDE, LONGITUDE, days_since, one_table

SUM = {"s": "sum(v)"}


@pytest.fixture
def mixed(workspace):
    """Variables along time, along latitude, and along both."""
    axes = {"time": ("time", [0, 40, 70], days_since()), "lat": ("lat", [0.0, 60], LATITUDE)}
    workspace.netcdf(
        "a.nc", **axes, v=("time lat", np.ones((3, 2))), height=("lat", [1.0, 10]), co2=("time", [1, 2, 4])
    )
    return workspace


def grouped(**subsets):
    return {"groupings": {"part": {"subsets": subsets}}}


def test_a_subset_along_time_does_not_repeat_the_cells_of_another(mixed):
    parts = grouped(tropics={"lat": 0}, winter={"time.season": "DJF"})
    table = mixed.ask({"by": ["part"], "columns": {"h": "sum(height)", "n": "count(v)"}}, parts)
    assert table.to_dict("list") == {"part": ["tropics", "winter"], "h": [1, 22], "n": [3, 4]}


def test_a_variable_has_a_row_for_each_subset_that_it_lies_along(mixed):
    parts = grouped(tropics={"lat": 0}, winter={"time.season": "DJF"})
    table = mixed.ask({"by": ["part"], "variables": ["height", "co2"], "statistics": ["sum"]}, parts).fillna("")
    assert table.values.tolist() == [["tropics", "height", 1], ["winter", "co2", 3], ["", "co2", 7], ["", "height", 11]]


@pytest.mark.parametrize("west", [-30, -30.5])
def test_bins_of_longitude_keep_their_edges_whichever_files_fill_them(workspace, west):
    workspace.netcdf("a.nc", lon=("n", [-20.0], LONGITUDE), v=("n", [1.0]))
    workspace.netcdf("b.nc", lon=("n", [210.0], LONGITUDE), v=("n", [2.0]))
    bins = {"groupings": {"sector": {"of": "lon", "edges": [west, 0, 200, 329]}}}
    assert workspace.ask({"by": ["sector"], "columns": SUM}, bins).values.tolist() == [[west, 1], [200, 2]]


def test_a_subset_of_values_that_matches_nothing_is_warned_of(mixed):
    parts = grouped(low={"height": 1}, high={"height": {"min": 99}}, polar={"lat": 90})
    assert list(mixed.ask({"by": ["part"], "columns": SUM}, parts).part) == ["low"]
    assert [text.split()[0] for text in mixed.warnings()] == [f"groupings.part.subsets.{s}" for s in ("polar", "high")]


def test_a_selection_of_an_attachment_that_matches_nothing_stops(mixed):
    (mixed.folder / "zones.csv").write_text("lat,zone\n0,hot\n60,cold\n")
    attach = {"zone": {"file": "zones.csv", "match": "lat"}}
    message = mixed.refusal(one_table({"select": {"zone": "mild"}, "columns": SUM}, attach=attach))
    assert "tables.t.select matches nothing" in message


def test_a_column_without_any_value_is_warned_of(mixed):
    assert mixed.ask({"by": ["lat"], "columns": {"r": "corr(v, co2)", **SUM}}).r.isna().all()
    (warning,) = mixed.warnings()
    assert "tables.t.columns.r is empty in every row" in warning


def test_a_part_of_time_counts_an_overlap_once(workspace):
    for name, days in {"a.nc": [0, 1], "b.nc": [1, 2]}.items():
        workspace.netcdf(name, time=("time", days, days_since()), v=("time", [1.0, 1]))
    assert list(workspace.ask({"columns": {"days": "sum(time.day)"}}, overlap="first").days) == [1 + 2 + 3]


def test_a_region_too_small_to_hold_a_cell_is_warned_of(workspace):
    workspace.netcdf("a.nc", lat=("n", [5.0], LATITUDE), lon=("n", [5.0], LONGITUDE), v=("n", [1.0]))
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": mapping(box(0, 0, size, size))}
        for name, size in {"France": 9, "Monaco": 1}.items()
    ]
    (workspace.folder / "lands.json").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    lands = {"groupings": {"land": {"shapes": "lands.json", "name": "name"}}}
    assert list(workspace.ask({"by": ["land"], "columns": SUM}, lands).land) == ["France"]
    (warning,) = workspace.warnings()
    assert "Monaco" in warning


def test_a_dimension_called_file_matters_only_as_a_key(workspace):
    workspace.netcdf("a.nc", v=("file", [1.0, 2]))
    assert list(workspace.ask({"columns": SUM}).s) == [3]
    assert "`rename`" in workspace.refusal(one_table({"by": ["file"], "columns": SUM}))
    assert list(workspace.ask({"by": ["file", "part"], "columns": SUM}, rename={"file": "part"}).s) == [1, 2]
