import numpy as np
import pytest

from support.pooling import lats, lons, times
from support.workspace import LATITUDE

SUM = {"columns": {"s": "sum(v)"}}


@pytest.fixture
def months(archive):
    for name, day in (("a", 0), ("b", 40)):
        values = np.arange(8.0).reshape(2, 2, 2) + day
        archive.write(
            f"{name}.nc",
            time=times(day, day + 1),
            level=("level", [500, 850], {"units": "hPa"}),
            lat=lats(0, 10),
            v=("time level lat", values, {"units": "K"}),
            site=("lat", ["x", "y"]),
            storage={"v": {"chunksizes": (1, 1, 2)}},
        )
    return archive


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"columns": {"m": "mean(vv)"}}, ["tables.t.columns.m", "Did you mean 'v'"]),
        ({"by": ["levle"], **SUM}, ["tables.t.by", "Did you mean 'level'"]),
        ({"select": {"time.mnth": 1}, **SUM}, ["Did you mean 'month'"]),
        ({"weights": "aera", **SUM}, ["tables.t.weights", "Did you mean 'area'"]),
        ({"weights": "time", **SUM}, ["bounds", "data/a.nc"]),
        ({"variables": ["w"]}, ["tables.t.variables", "'w'"]),
        ({"columns": {"m": "mean(site)"}}, ["site is text"]),
        ({"where": "site > 1", **SUM}, ["site is text"]),
        ({"select": {"level": 50000}, **SUM}, ["tables.t.select.level", "500 to 850 hPa"]),
        ({"select": {"time": {"min": 2002}}, **SUM}, ["2001-01-01T00:00:00 to 2001-02-11T00:00:00"]),
        ({"select": {"site": "z"}, **SUM}, ["x, y"]),
        ({"select": {"time.month": 1, "time.day": 10}, **SUM}, ["no cell meets them all"]),
    ],
)
def test_mistakes_are_named(months, table, words):
    message = months.refusal(table)
    assert all(word in message for word in words), message


@pytest.mark.parametrize("keys", [{"units": {"vv": "K"}}, {"missing_values": {"vv": [-999]}}])
def test_a_dataset_key_for_a_variable_that_no_file_has(months, keys):
    assert "unknown variable 'vv'. Did you mean 'v'" in months.refusal(SUM, **keys)


def test_names_that_clash(months):
    assert "groupings.level" in months.refusal(SUM, groupings={"level": {"of": "v", "edges": [0, 1]}})
    assert "'lat' is both a label" in months.refusal(SUM, labels="{lat}.nc")


def test_files_outside_the_selection_get_no_task(months):
    months.write("other.nc", w=("x", [1.0]))
    assert months.ask({"select": {"time.month": 2, "level": 850}, **SUM}) == {"s": [42 + 43 + 46 + 47]}
    assert months.notes == {"a.nc": "none of its cells is selected", "other.nc": "it lacks the variables"}
    (task,) = months.plan.tasks
    assert (months.plan.cells, task.decoded_bytes, months.plan.units) == (4, 32, {"v": "K"})


def test_what_matches_nothing_in_a_list_or_a_subset_is_a_warning(months):
    groupings = {"g": {"subsets": {"low": {"level": 850}, "high": {"level": 10}, "cut": {"time.month": 2}}}}
    table = {"select": {"site": ["x", "zz"], "time.month": 1}, "by": ["g"], "min_coverage": 0, **SUM}
    assert months.ask(table, groupings=groupings) == {"g": ["low"], "s": [8]}
    assert [warning.split()[0] for warning in months.plan.warnings] == [
        "tables.t.select.site:",
        "groupings.g.subsets.high",
        "groupings.g.subsets.cut",
    ]


def test_a_selection_leaves_alone_a_variable_that_lacks_the_dimension(months):
    months.write("surface.nc", time=times(0), w=("time", [5.0]))
    table = months.ask({"select": {"level": 500, "time": "2001-01-01"}, "columns": {"v": "sum(v)", "w": "sum(w)"}})
    assert table == {"v": [1], "w": [5]} and not months.warnings
    months.ask({"select": {"level": 500}, "columns": {"w": "sum(w)"}})
    assert "changes nothing" in months.warnings


@pytest.mark.parametrize("table", [{"select": {"level": 500}}, {"by": ["level"]}])
def test_a_coordinate_under_another_name_in_some_files(months, table):
    months.write(
        "c.nc", time=times(90), plev=("plev", [500], {"units": "hPa"}), v=("time plev", [[1.0]], {"units": "K"})
    )
    months.ask({**table, **SUM})
    assert "c.nc" in months.warnings and "rename" in months.warnings
    months.ask({**table, **SUM, "min_coverage": 0}, rename={"plev": "level"})
    assert not months.warnings


def test_a_key_that_only_other_files_have(months):
    months.write("surface.nc", w=("x", [5.0]))
    assert "none of the files that hold sum(w)" in months.refusal({"by": ["level"], "columns": {"w": "sum(w)"}})


@pytest.mark.parametrize("table", [{"select": {"level": 500}}, {"by": ["level"]}, {"where": "level < 600"}])
def test_a_coordinate_in_other_units(archive, table):
    archive.write("a.nc", level=("level", [500], {"units": "hPa"}), v=("level", [1.0]))
    archive.write("b.nc", level=("level", [50000], {"units": "Pa"}), v=("level", [2.0]))
    assert "units: {level: hPa}" in archive.refusal({**table, **SUM})
    assert archive.ask({**table, **SUM}, units={"level": "hPa"})["s"] == [3]
    assert archive.ask(SUM)["s"] == [3]


def test_units_matter_where_files_are_pooled(archive):
    for name, units in (("a_1", "K"), ("a_2", "kelvin"), ("b_1", "degC")):
        archive.write(f"{name}.nc", v=("x", [1.0], {"units": units}))
    labels = "{model}_{run}.nc"
    message = archive.refusal({"by": ["run"], **SUM}, labels=labels)
    assert "'K' in data/a_1.nc" in message and "'degC' in data/b_1.nc" in message
    assert archive.ask({"select": {"model": "a"}, **SUM}, labels=labels) == {"s": [2]}
    assert archive.ask({"by": ["model"], **SUM}, labels=labels)["s"] == [2, 1]
    assert "degC" in archive.warnings and archive.plan.units == {"v": None}


def test_empty_granules(archive):
    archive.write("a.nc", time=times(), v=("time", np.ones(0)))
    assert "no cells" in archive.refusal(SUM)
    archive.write("b.nc", time=times(0), v=("time", [2.0]))
    assert archive.ask({"select": {"time": 2001}, "by": ["time.year"], **SUM}) == {"year": [2001], "s": [2]}
    assert archive.notes == {"a.nc": "it has no cells"}


def test_swaths_are_selected_by_their_extent_and_read_again_only_to_be_sure(archive):
    for k in range(6):
        north = 10.0 * k + np.linspace(0, 5, 300) // 1
        archive.write(f"{k}.nc", lat=("x", north, LATITUDE), v=("x", np.ones(300), {"coordinates": "lat"}))
    assert archive.ask({"select": {"lat": {"min": 21.5, "max": 22.5}}, **SUM}) == {"s": [60]}
    assert [task.members for task in archive.plan.tasks] == [(2,)]
    assert "0 to 55" in archive.refusal({"select": {"lat": 21.5}, **SUM})


@pytest.mark.parametrize(
    "table",
    [
        {"by": ["time", "level", "lat"], **SUM},
        {"by": ["file", "time"], **SUM},
        {"by": ["time.month", "lat", "site"], **SUM},
        {"by": ["lat", "level"], "select": {"level": 500}, **SUM},
        {"by": ["time.year", "g"], **SUM},
        {"by": ["time.month"]},
        SUM,
    ],
)
def test_rows_are_known_in_advance(months, table):
    found = months.ask(table, groupings={"g": {"of": "level", "edges": [0, 100, 600, 900]}})
    assert months.plan.rows == len(next(iter(found.values())))


def test_rows_of_models_on_their_own_grids(archive):
    for model in range(3):
        for day in range(2):
            grid = {"lat": lats(model, model + 0.5), "lon": lons(model, model + 0.5)}
            archive.write(f"{model}_{day}.nc", time=times(day), **grid, v=("time lat lon", np.ones((1, 2, 2))))
    archive.ask({"by": ["model", "lat", "lon"], **SUM}, labels="{model}_*.nc")
    assert archive.plan.rows == 12


def test_tables_over_tables(months):
    tables = {"base": {"by": ["file", "time.month", "level"], **SUM}}

    def ask(method, **table):
        return method({"from": "base", "columns": {"m": "max(s)"}, **table}, tables)

    assert ask(months.ask, by=["time.month"], select={"level": 500}) == {"month": [1, 2], "m": [10, 170]}
    assert ask(months.ask, by=["file"])["m"] == [18, 178]
    assert "1 to 2" in ask(months.refusal, select={"month": 7})
    assert "unknown" in ask(months.refusal, by=["lat"])


@pytest.mark.parametrize("table", [{"select": {"latitude": 0}}, {"by": ["latitude"]}])
def test_a_latitude_that_other_files_call_lat(archive, table):
    archive.write("v.nc", lat=lats(0, 1), v=("lat", [1.0, 2]))
    archive.write("w.nc", latitude=lats(0, 1, dim="latitude"), w=("latitude", [1.0, 2]))
    assert "Write 'lat'" in archive.refusal({**table, "columns": {"v": "sum(v)", "w": "sum(w)"}})


def test_a_table_over_an_empty_table_is_empty(months):
    tables = {"base": {"by": ["level"], "where": "v < 0", **SUM}}
    assert months.ask({"from": "base", "by": ["level"], "columns": {"m": "max(s)"}}, tables) == {"level": [], "m": []}
