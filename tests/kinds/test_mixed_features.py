"""Random tables that mix all features are the same by every route, and equal pandas on the whole data."""

from itertools import groupby, pairwise, product
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import cubetally
from cubetally.pipeline.stages import reduce_worker
from cubetally.statistics.resampling import draws_of
from support.regions import in_regions
from support.workspace import LATITUDE, LONGITUDE, days_since

pytestmark = pytest.mark.filterwarnings("ignore::cubetally.DataWarning")
ROLLED_UP = [305, 183]  # the seeds of tables that a rollup answers
SEEDS = [4, 11, 15, 21, 30, *ROLLED_UP]
MEMBERS, LAT, LON = ["a", "b"], np.array([30.0, 0, -30]), np.array([0.0, 90, 180, 270])
DAYS, FIRST, LAST = 1200, 380, 800  # the files hold the middle of the days on which the reference works
SHAPE = (len(MEMBERS), DAYS, len(LAT), len(LON))
LAND = np.arange(1.0, 13).reshape(SHAPE[2:]) / 12
TIME, PACKING = days_since("2000-11-01"), {"scale_factor": np.float32(0.01), "_FillValue": np.int16(-1)}
DEFINE = {"wet": "pr >= 1", "change": "diff(tas)", "anomaly": "tas - 10 * land"}
GROUPINGS = {
    "zone": {"subsets": {"north": {"lat": {"min": 0}}, "south": {"lat": {"max": 0}}}},
    "rain": {"of": "pr", "edges": [0, 1, 1.02, 2]},
    "coarse": {"grid": 90},
}
# Each expression, and the column of the reference's cells that holds it.
NUMBERS = {
    "tas": "tas",
    "anomaly": "anomaly",
    "change": "change",
    "lag(tas, '-2d')": "later",
    "rolling_sum(wet, 3)": "wet_days",
    "fill(rolling_max(tas, 3, center=true), 0)": "peak",
    "if(pr > 1, tas)": "if_rainy",
    "wet": "wet",
}
CONDITIONS = {"wet": "wet", "change > 0": "rises", "lag(pr, 1) >= 1": "was_wet"}
WHERE = {"land > 0.3": "land > 0.3", "time.month != 2": "month != 2", "pr <= 1.01": "hundredths <= 101"}
TIME_KEYS = {"time.year": "year", "time.yearly": "yearly", "time.monthly": "monthly", "time.month": "month"}
PLACES = [[], ["lat", "lon"], ["lat", "lon"], ["lat"], ["zone"], ["zone", "lon"], ["coarse"], ["rain"]]


class Case:
    """A random archive, and a random table of it."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.present = np.zeros(DAYS, bool)
        self.present[FIRST:LAST] = True
        self.present[rng.integers(FIRST + 9, LAST - 9, self.pick([0, 12]))] = False
        self.tas = np.where(rng.random(SHAPE) < 0.04, np.nan, rng.normal(size=SHAPE)).astype("f4")
        self.pr = np.where(rng.random(SHAPE) < 0.04, -1, rng.integers(97, 105, SHAPE)).astype("i2")
        self.hours, self.overlap = self.pick([0, -18, 36]), self.pick(["stop", "first", "last"])
        self.reading = {"time_shift": f"{self.hours}h", "year_start": self.pick([1, 10]), "define": DEFINE}
        self.table, self.columns = self._table()

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def _table(self):
        time, places = self.pick([None, *TIME_KEYS]), self.pick(PLACES)
        table = {"by": [*self.pick([[], ["member"]]), *filter(None, [time]), *places]}
        is_simple = self.pick([True, False, False])  # so that rollups and the dense shortcut get their turn
        functions = ["count", "missing", "min", "max", "sum", "mean"]
        if self.pick([True, False]):
            table["select"] = self.pick([{"time": {"min": "2002-01-10", "max": "2003-02"}}, {"lat": {"min": -5}}])
        if self.pick([True, False, False]):
            table["where"] = self.pick(list(WHERE))
        if time and self.pick([True, False, False]):
            table["window"] = {time: 3}
        units = [name for name in ("member", "time.year") if name not in table["by"]]
        if self.pick([True, False, False, False]) and units:
            table["interval"] = {"over": self.pick(units), "level": 0.5, "samples": 6}
        if "rain" not in places and "pr" not in table.get("where", ""):
            table["min_coverage"] = self.pick([0, 0.613, 0.913])
            functions += [] if is_simple or "interval" in table else ["coverage"]
        if not is_simple:
            table["weights"] = self.pick([[], [], ["area"], ["area", "land"]])
        if table.get("weights") or "coarse" in places:
            functions.remove("sum")
        elif places == ["lat", "lon"]:
            functions.append("median")
        columns = [(self.pick(functions), "tas" if is_simple else self.pick(list(NUMBERS))) for _ in range(4)]
        if not is_simple and "interval" not in table:
            columns.append((self.pick(["longest_spell", "spells"]), self.pick(list(CONDITIONS))))
        texts = [f"{name}({operand}{', 2' if name == 'spells' else ''})" for name, operand in columns]
        return table | {"columns": {f"c{at}": text for at, text in enumerate(texts)}}, columns

    def write(self, workspace):
        """Files in any order. Under `overlap`, they repeat steps and a meridian, with wrong values in the losers."""
        days, repeats = np.flatnonzero(self.present), self.overlap != "stop"
        for at, member in enumerate(MEMBERS):
            edges = [0, *sorted(self.rng.choice(np.arange(9, len(days) - 9, 9), 2, replace=False)), len(days)]
            ranks = self.rng.permutation(3)
            for part, (start, stop) in enumerate(pairwise(edges)):
                steps, lons = [(day, True) for day in days[start:stop]], [(lon, True) for lon in range(4)]
                if repeats and part < 2 and (ranks[part] > ranks[part + 1]) == (self.overlap == "first"):
                    steps += [(day, False) for day in days[stop : stop + 3]]
                if repeats and self.pick([True, False]):
                    steps.insert(4 if self.overlap == "first" else 3, (steps[3][0], False))
                if repeats and self.hours:
                    lons = [*lons, (4, False)] if self.overlap == "first" else [(-1, False), *lons]
                (times, counts), (meridians, is_own) = np.array(steps).T, np.array(lons).T
                index = np.ix_(times, range(3), meridians % 4)
                is_right = (counts[:, None, None] & is_own).astype(bool)
                chunks = {"chunksizes": (min(int(self.rng.integers(20, 90)), len(steps)), 2, 2)}
                workspace.netcdf(
                    f"{member}_{ranks[part]}.nc",
                    storage={"tas": chunks, "pr": chunks},
                    time=("time", times + 0.5, TIME),
                    lat=("lat", LAT, LATITUDE),
                    lon=("lon", 90.0 * meridians, LONGITUDE),
                    tas=("time lat lon", np.where(is_right, self.tas[at][index], np.float32(99))),
                    pr=("time lat lon", np.where(is_right, self.pr[at][index], np.int16(100)), PACKING),
                )
        land = self.in_xarray()["land"]
        land.to_netcdf(workspace.folder / "land.nc")
        files = {"files": str(workspace.folder / "data"), "labels": "{member}_*.nc", "overlap": self.overlap}
        return files | self.reading | {"attach": {"land": {"file": str(workspace.folder / "land.nc")}}}

    def in_xarray(self):
        dims, days = ("member", "time", "lat", "lon"), np.flatnonzero(self.present)
        variables = {"tas": (dims, self.tas[:, days]), "pr": (dims, self.pr[:, days], PACKING)}
        axes = {"time": ("time", days + 0.5, TIME), "lat": ("lat", LAT, LATITUDE), "lon": ("lon", LON, LONGITUDE)}
        return xr.decode_cf(xr.Dataset(variables | {"land": (dims[2:], LAND)}, axes | {"member": MEMBERS}))

    def cells(self):
        """A row for each cell, also of the days that no file has."""
        absent = ~self.present[:, None, None]
        tas = np.where(absent, np.nan, self.tas.astype("f8"))
        pr = np.where(absent | (self.pr < 0), np.nan, self.pr)

        def lag(values, steps):
            return np.roll(values, steps, axis=1)

        def flag(holds, values):
            return np.where(np.isnan(values), np.nan, holds)

        wet, change = flag(pr >= 100, pr), tas - lag(tas, 1)
        member, day, row, column = np.indices(SHAPE)
        arrays = {
            "tas": tas,
            "anomaly": tas - 10 * LAND,
            "change": change,
            "later": lag(tas, -2),
            "wet": wet,
            "wet_days": wet + lag(wet, 1) + lag(wet, 2),
            "peak": np.nan_to_num(np.max([lag(tas, steps) for steps in (-1, 0, 1)], axis=0)),
            "if_rainy": np.where(pr > 100, tas, np.nan),
            "rises": flag(change > 0, change),
            "was_wet": lag(wet, 1),
        }
        arrays = {name: np.where(absent, np.nan, values) for name, values in arrays.items()}
        arrays |= {"hundredths": pr, "present": self.present[day], "day": day, "land": LAND[row, column]}
        arrays |= {"member": np.array(MEMBERS)[member], "lat": LAT[row], "lon": LON[column]}
        arrays |= {"series": (member * 3 + row) * 4 + column, "area": np.cos(np.radians(LAT[row]))}
        cells = pd.DataFrame({name: values.ravel() for name, values in arrays.items()})
        time = pd.Timestamp("2000-11-01T12") + pd.to_timedelta(cells.day * 24 + self.hours, "h")
        year = time.dt.year + ((time.dt.month >= 10) & (self.reading["year_start"] == 10))
        monthly = time.dt.year * 12 + time.dt.month
        return cells.assign(time=time, year=year, yearly=year, month=time.dt.month, monthly=monthly)

    def counted_cells(self):
        """The cells that are expected in some row, once for each such row, with their weights; and the keys."""
        table, cells = self.table, self.cells()
        by, select = table["by"], table.get("select", {})
        if "time" in select:
            cells = cells[cells.time.between("2002-01-10", "2003-03-01", inclusive="left")]
        elif {"time.year", "time.yearly", "time.monthly"}.isdisjoint(by):
            cells = cells[cells.day.between(FIRST, LAST - 1)]
        cells = cells[cells.lat >= -5] if "lat" in select else cells
        cells = cells.query(WHERE[table["where"]]) if "where" in table else cells
        cells = cells.assign(weight=cells[table.get("weights", [])].prod(axis=1))
        if "zone" in by:
            cells = pd.concat([cells[cells.lat >= 0].assign(zone="north"), cells[cells.lat <= 0].assign(zone="south")])
        if "rain" in by:
            cells = cells.dropna(subset="hundredths").assign(rain=lambda own: np.digitize(own.hundredths, [100, 102]))
        if "coarse" in by:
            cells["weight"] *= np.where(cells.lat == 0, 0.25, 0.5) * (1 if table.get("weights") else cells.area)
            parts = ((cells[cells.lat * side >= 0], side, east) for side, east in product((-1, 1), (-45, 45)))
            cells = pd.concat([own.assign(coarse=side * 1000 + (own.lon + east) % 360) for own, side, east in parts])
        return cells, [TIME_KEYS.get(name, name) for name in by]

    def expected(self):
        """The values of each row, in the order of the keys."""
        cells, keys = self.counted_cells()
        keys = keys or [np.zeros(len(cells))]
        groups = {key if type(key) is tuple else (key,): at for key, at in cells.groupby(keys).indices.items()}
        arrays = {name: values.to_numpy() for name, values in cells.items()}
        groups = {key: at for key, at in groups.items() if arrays["present"][at].any()}
        rows = []
        for key in sorted(groups):
            at = np.concatenate([groups.get(each, np.empty(0, int)) for each in self._window(key)])
            rows.append([value for column in self.columns for value in self._values(arrays, at, *column)])
        return np.array(rows)

    def _window(self, key):
        for name in self.table.get("window", ()):
            at = self.table["by"].index(name)
            around = (key[at] + step for step in (-1, 0, 1))
            return [(*key[:at], (n - 1) % 12 + 1 if name == "time.month" else n, *key[at + 1 :]) for n in around]
        return [key]

    def _values(self, arrays, at, function, operand):
        """A column's value for these cells, and the ends of its interval."""
        values, held = arrays[(NUMBERS | CONDITIONS)[operand]], at[arrays["present"][at]]
        coverage = np.mean(~np.isnan(values[at]))
        if function == "coverage":
            return [coverage]
        value = statistic(function, values, arrays, held)
        if function not in ("count", "missing") and coverage < self.table.get("min_coverage", 0):
            value = np.nan
        if "interval" not in self.table:
            return [value]
        labels = arrays[self.table["interval"]["over"].removeprefix("time.")][held]
        units = [held[labels == label] for label in np.unique(labels)]
        if len(units) == 1 or np.isnan(value):
            return [value, np.nan, np.nan]
        (draws,) = draws_of(len(units), 6, 6)
        drawn = [
            statistic(function, values, arrays, np.concatenate([units[n] for n in own])) for own in draws.positions
        ]
        return [value, *np.nanquantile(drawn, [0.25, 0.75])]


def statistic(function, values, arrays, at):
    valid = at[~np.isnan(values[at])]
    if function in ("count", "missing"):
        return len(valid) if function == "count" else len(at) - len(valid)
    if not len(valid):
        return np.nan
    if function in ("longest_spell", "spells"):
        true = valid[values[valid] != 0]
        steps = np.sort(arrays["series"][true] * DAYS + arrays["day"][true])
        lengths = np.array([len(list(run)) for _, run in groupby(steps - np.arange(len(steps)))])
        return lengths.max(initial=0) if function == "longest_spell" else (lengths >= 2).sum()
    if function == "mean":
        return np.average(values[valid], weights=arrays["weight"][valid])
    return getattr(np, function)(values[valid])


@pytest.mark.parametrize("seed", SEEDS)
def test_every_route_gives_what_pandas_does(workspace, seed):
    case = Case(seed)
    dataset, table, expected = case.write(workspace), case.table, case.expected()
    groupings = {name: GROUPINGS[name] for name in table["by"] if name in GROUPINGS}

    def check(frame, route):
        found = frame.filter(regex=r"^c\d").astype("f8").to_numpy()
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9, err_msg=f"{route}: {table}")

    check(cubetally.table(**dataset, **table, groupings=groupings), "files")
    ds = case.in_xarray()
    keywords = case.reading | table | {"groupings": groupings, "attach": {"land": ds["land"]}}
    check(cubetally.table(ds.drop_vars("land"), **keywords), "xarray")

    config = {"datasets": {"d": dataset | {"rollups": [["time", "lat", "lon"]]}}, "groupings": groupings}
    with mock.patch.object(reduce_worker, "regroup", wraps=reduce_worker.regroup) as regroup:
        workspace.tally(config | {"tables": {"t": table}})
    assert regroup.called or seed not in ROLLED_UP
    check(rows := workspace.table(), "workflow")

    if keys := [name for name in rows if name[0] != "c"]:
        again = {"from": "cube", "by": keys, "columns": {name: f"max({name})" for name in rows.filter(regex=r"^c\d")}}
        with in_regions(rows=20):
            config = {"datasets": {"d": dataset}, "groupings": groupings}
            workspace.tally(config | {"tables": {"cube": table | {"formats": []}, "t": again | {"min_coverage": 0}}})
        check(workspace.table(), "a table over a cube")
