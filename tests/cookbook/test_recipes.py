"""Every config of docs/cookbook.md, on made-up archives, against NumPy."""

from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

from support.manual import configs_in, follow
from support.workspace import LATITUDE, LONGITUDE, days_since

RECIPES = configs_in("cookbook.md")
CHECKS = {}
# The runs below have a few scattered years, so the tables that want a range of them are rightly warned of.
LACKING_YEARS = {
    "Niño 3.4 anomalies": ["tables.climatology"],
    "A trend map with significance": ["tables.yearly", "tables.trend"],
}


def checks(heading):
    return lambda check: CHECKS.setdefault(heading, check)


@pytest.mark.parametrize("heading", RECIPES)
def test_recipe(workspace, heading):
    CHECKS[heading](workspace, lambda: follow(workspace, RECIPES[heading]))
    lacking = [warning.partition(":")[0] for warning in workspace.warnings() if "`min_coverage`" in warning]
    assert len(lacking) == len(workspace.warnings()) and lacking == LACKING_YEARS.get(heading, [])


def test_no_check_has_lost_its_recipe():
    assert CHECKS.keys() == RECIPES.keys()


AXES = {
    "time": np.arange(3),
    "frequency": np.linspace(544e6, 1088e6, 33),
    "baseline": np.arange(6),
    "elevation": np.array([15.0, 25]),
    "azimuth": np.array([0.0, 15, 30]),
}
STARTS = [1600000000, 1600100000, 1603000000, 1610000000, 1632000000]


def write_observations(workspace):
    """Flagged and all samples, by observation and then `AXES`. Each observation misses one azimuth."""
    random = np.random.default_rng(2)
    counter = random.integers(0, 60000, (len(STARTS), *map(len, AXES.values())))
    for at in range(len(STARTS)):
        counter[at, ..., at % 3] = 0
    master = random.binomial(counter, random.random(counter.shape) ** 3)
    for at, start in enumerate(STARTS):
        group = zarr.open_group(workspace.folder / f"archive/{start}_sdp_l0.zarr", zarr_format=2).create_group("arr")
        arrays = {name: ([name], values) for name, values in AXES.items()}
        for name, counts in {"master": master[at], "counter": counter[at]}.items():
            dims = [*AXES] if at % 2 else ["time", "frequency", "baseline", "azimuth", "elevation"]
            arrays[name] = (dims, (counts if at % 2 else counts.swapaxes(-1, -2)).astype("<u2"))
        for name, (dims, values) in arrays.items():
            chunks = (3, 17, 6, 2, 2) if values.ndim > 1 else values.shape
            group.create_array(
                name, data=values, chunks=chunks, fill_value=None, attributes={"_ARRAY_DIMENSIONS": dims}
            )
    return master, counter


def occupancy(master, counter, *kept):
    """The axes are 0 for the observation, and then those of `AXES`."""
    others = tuple(axis for axis in range(master.ndim) if axis not in kept)
    with np.errstate(invalid="ignore"):
        return master.sum(others) / counter.sum(others)


def within(*ranges):
    return np.any([(AXES["frequency"] >= low * 1e6) & (AXES["frequency"] <= high * 1e6) for low, high in ranges], 0)


@checks("Occupancy by direction")
def _by_direction(workspace, run):
    master, counter = write_observations(workspace)
    run()
    sky, summary = workspace.table("sky"), workspace.table("summary")
    bands = {"tv": within((470, 854)), "gsm": within((880, 915), (925, 960)), "uhf": within((544, 1088))}
    assert list(summary.band) == list(bands)
    for band, inside in bands.items():
        counts = master[:, :, inside], counter[:, :, inside]
        assert_allclose(sky.occupancy[sky.band == band], occupancy(*counts, 4, 5).T.ravel())
        assert sky.samples[sky.band == band].sum() == counts[1].sum()
        each = occupancy(*counts, 0, 4, 5)
        found = summary.loc[summary.band == band, ["min", "max", "mean"]].iloc[0]
        assert_allclose(found, [np.nanmin(each), np.nanmax(each), np.nanmean(each)])


@checks("Occupancy along each axis")
def _along_each_axis(workspace, run):
    counts = write_observations(workspace)
    run()
    for axis, name in enumerate(["hour", "frequency", "baseline", "elevation", "azimuth"], 1):
        table, each = workspace.table(f"along_{name}"), occupancy(*counts, 0, axis)
        found = table[["median", "low_68", "high_68", "low_95", "high_95"]].T
        assert_allclose(found, np.nanquantile(each, [0.5, 0.16, 0.84, 0.025, 0.975], axis=0))
        assert list(table.observations) == list((~np.isnan(each)).sum(0))


@checks("Combined and average occupancy")
def _with_bands(workspace, run):
    master, counter = (counts.sum((1, 3, 4, 5)) for counts in write_observations(workspace))
    run()
    table, drawn = workspace.table("spectrum"), np.indices((5,) * 5).reshape(5, -1)  # every possible resample
    for name, of in {
        "combined": lambda at: master[at].sum(0) / counter[at].sum(0),
        "average": lambda at: (master / counter)[at].mean(0),
    }.items():
        assert_allclose(table[name], of(np.arange(5)))
        for end, share in (("low", 0.16), ("high", 0.84)):
            assert_allclose((of(drawn) < table[f"{name}_{end}"].to_numpy()).mean(0), share, atol=0.06)


@checks("RMSE by lead time")
def _by_lead_time(workspace, run):
    random = np.random.default_rng(3)
    truth, errors = random.normal(size=(8, 2, 4)), random.normal(size=(4, 3, 2, 4))
    grid = {"lat": ("lat", [-45.0, 45], LATITUDE), "lon": ("lon", [0.0, 90, 180, 270], LONGITUDE)}
    for first, end in ((0, 2), (2, 5)):
        time = ("time", np.arange(first, end), days_since())
        workspace.netcdf(f"../analysis/{first}.nc", time=time, **grid, t2m=("time lat lon", truth[first:end]))
    for start, error in enumerate(errors):
        workspace.netcdf(
            f"../forecast/{start}.nc",
            time=("", start, days_since(standard_name="forecast_reference_time")),
            step=("step", [0, 24, 48], {"units": "hours"}),
            valid_time=("step", start + np.arange(3), days_since(standard_name="time")),
            **grid,
            t2m=("step lat lon", truth[start : start + 3] + error, {"coordinates": "time valid_time"}),
        )
    run()
    known = [errors[: 5 - step, step] for step in range(3)]
    assert_allclose(workspace.table("skill").bias, [each.mean() for each in known])
    assert_allclose(workspace.table("skill").rmse, [np.sqrt((each**2).mean()) for each in known])


@checks("Occupancy by month")
def _by_month(workspace, run):
    master, counter = (counts[:, :, within((925, 960))] for counts in write_observations(workspace))
    run()
    months = np.array([f"{datetime.fromtimestamp(start, UTC):%Y-%m}" for start in STARTS])
    table = workspace.table("monthly")
    assert [f"{year}-{month:02}" for year, month in zip(table.year, table.month, strict=True)] == sorted(set(months))
    assert_allclose(table.occupancy, [occupancy(master[months == m], counter[months == m]) for m in np.unique(months)])


@checks("Occupancy on short baselines")
def _short_baselines(workspace, run):
    master, counter = write_observations(workspace)
    lengths = np.array([29.3, 1204.7, 999.9, 1000, 7700, 60])
    rows = [f"{baseline},{length}\n" for baseline, length in enumerate(lengths)]
    (workspace.folder / "baselines.csv").write_text("baseline,length\n" + "".join(reversed(rows)))
    run()
    short = lengths < 1000
    assert_allclose(workspace.table("core").occupancy, occupancy(master[:, :, :, short], counter[:, :, :, short], 2))
    binned = [occupancy(master[:, :, :, inside], counter[:, :, :, inside]) for inside in ([0, 5], [2], [1, 3, 4])]
    assert_allclose(workspace.table("by_length").occupancy, binned)


class Model(NamedTuple):
    name: str
    calendar: str
    month_lengths: list[int]
    lat: np.ndarray
    lon: np.ndarray

    @property
    def area(self):
        edges = np.clip([1.5 * self.lat[0] - self.lat[1] / 2, *(self.lat[1:] + self.lat[:-1]) / 2], -90, 90)
        edges = np.append(edges, np.clip(1.5 * self.lat[-1] - self.lat[-2] / 2, -90, 90))
        return np.abs(np.diff(np.sin(np.radians(edges))))[:, None] * np.ones(len(self.lon))

    def grid(self):
        return {"lat": ("lat", self.lat, LATITUDE), "lon": ("lon", self.lon, LONGITUDE)}


NOLEAP = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
CANESM = Model("CanESM5", "noleap", NOLEAP, np.array([-70.0, -20, -4, 2, 30, 80]), np.arange(15.0, 360, 30))
UKESM = Model("UKESM1-0-LL", "360_day", [30] * 12, np.array([60.0, 5, -3, -50]), np.arange(-170.0, 180, 45))
RUNS = [(CANESM, "r1i1p1f1"), (CANESM, "r2i1p1f1"), (UKESM, "r1i1p1f2")]
YEARS = np.array([1978, 1980, 1981, 2010, 2011, 2015])


def write_runs(workspace, variable, frequency):
    """The values of each of `RUNS`, by year, month, latitude and longitude. Each run is two files."""
    random, runs = np.random.default_rng(3), []
    for model, member in RUNS:
        values = random.normal(285, 10, (len(YEARS), 12, len(model.lat), len(model.lon))).astype("f4")
        ends = (YEARS[:, None] - 1850) * sum(model.month_lengths) + np.cumsum(model.month_lengths)
        bounds = np.stack([ends - model.month_lengths, ends], -1).reshape(-1, 2).astype(float)
        for part in (slice(0, 30), slice(30, None)):
            workspace.netcdf(
                f"../cmip/{variable}_{frequency}_{model.name}_historical_{member}_gn_{part.start}.nc",
                time=("time", bounds[part].mean(1), days_since("1850-01-01", calendar=model.calendar, bounds="tb")),
                tb=("time nv", bounds[part]),
                **model.grid(),
                **{variable: ("time lat lon", values.reshape(-1, *values.shape[2:])[part], {"units": "K"})},
            )
        runs.append((model, values.astype(float)))
    return runs


def weighted(values, weights, axes):
    return np.average(values, axes, np.broadcast_to(weights, values.shape))


@checks("Global and land means")
def _global_and_land(workspace, run):
    runs, land = write_runs(workspace, "tas", "Amon"), {}
    for model in (CANESM, UKESM):
        land[model.name] = np.random.default_rng(4).choice([0.0, 35, 100], model.area.shape)
        workspace.netcdf(f"../fx/sftlf_fx_{model.name}.nc", **model.grid(), sftlf=("lat lon", land[model.name]))
    run()
    means = {"global": [], "over_land": []}
    for model, values in runs:
        weights = np.reshape(model.month_lengths, (12, 1, 1)) * model.area
        means["global"].append(weighted(values - 273.15, weights, (1, 2, 3)))
        means["over_land"].append(weighted(values - 273.15, weights * land[model.name], (1, 2, 3)))
    for name, expected in means.items():
        assert_allclose(workspace.table(name).tas, np.ravel(expected))
    assert_allclose(workspace.table("per_model").tas, [*np.mean(means["global"][:2], 0), *means["global"][2]])


@checks("Niño 3.4 anomalies")
def _nino(workspace, run):
    runs = write_runs(workspace, "tos", "Omon")
    run()
    expected = []
    for model, values in runs:
        box = np.outer(np.abs(model.lat) <= 5, (model.lon % 360 >= 190) & (model.lon % 360 <= 240))
        anomalies = values - values[(YEARS >= 1981) & (YEARS <= 2010)].mean(0)
        expected.append(weighted(anomalies, model.area * box, (2, 3)))
    assert_allclose(workspace.table("nino34").anomaly, np.ravel(expected))


@checks("A trend map with significance")
def _trend(workspace, run):
    import xarray
    from scipy.stats import linregress

    from support.figures import figure_in, hatched, words

    (model, values), *_ = write_runs(workspace, "tas", "Amon")
    run()
    yearly = weighted(values, np.reshape(model.month_lengths, (12, 1, 1)), 1)[1:-1].reshape(4, -1)
    found = xarray.load_dataset(workspace.results / "tables/trend.nc")
    assert_allclose(found.per_decade, 10 * np.polyfit(YEARS[1:-1], yearly, 1)[0].reshape(model.area.shape))
    p = np.reshape([linregress(YEARS[1:-1], cell).pvalue for cell in yearly.T], model.area.shape)
    assert_allclose(found.p, p)
    figure = figure_in(workspace, "trend")
    assert (p <= 0.05).any() and {"Trend (K per decade)", "Hatched: p ≤ 0.05."} <= set(words(figure))
    assert [[hatched(figure.axes[0], lon, lat) for lon in model.lon] for lat in model.lat] == (p <= 0.05).tolist()


@checks("The mean of yearly maxima")
def _yearly_maxima(workspace, run):
    runs = write_runs(workspace, "tasmax", "day")
    run()
    expected = [weighted(values.max(1), model.area, (1, 2)) for model, values in runs]
    assert_allclose(workspace.table("mean_hottest").txx, np.ravel(expected))


def in_box(model, values, south, north, west, east):
    """The area mean over the last two axes, with each cell's part inside a box. NaN if there is none."""
    lat = np.pad(model.lat, 1, "reflect", reflect_type="odd")
    edges = np.clip((lat[1:] + lat[:-1]) / 2, south, north)
    half = (model.lon[1] - model.lon[0]) / 2
    widths = sum(np.diff(np.clip(np.add.outer(model.lon + turn, [-half, half]), west, east)) for turn in (-360, 0, 360))
    areas = np.outer(np.abs(np.diff(np.sin(np.radians(edges)))), widths)
    with np.errstate(invalid="ignore"):
        return (values * areas).sum((-2, -1)) / areas.sum()


@checks("An ensemble on a common grid")
def _ensemble(workspace, run):
    import xarray

    (_, first), (_, second), (_, other) = write_runs(workspace, "tas", "Amon")
    run()
    means = [
        (model, weighted(values[3:5], np.reshape(model.month_lengths, (12, 1, 1)), (0, 1)))
        for model, values in ((CANESM, (first + second) / 2), (UKESM, other))
    ]
    found = xarray.load_dataset(workspace.results / "tables/ensemble.nc")
    for south, west in ((0, 30), (-2.5, 210), (87.5, 357.5), (-90, 0)):
        each = np.array([in_box(*mean, south, south + 2.5, west, west + 2.5) for mean in means])
        cell = found.sel(lat=south + 1.25, lon=west + 1.25)
        assert_allclose([cell.tas, cell.spread, cell.models], [np.nanmean(each), np.nanstd(each), sum(each == each)])


@checks("Bias and RMSE against observations")
def _skill(workspace, run):
    (model, values), *_ = write_runs(workspace, "tas", "Amon")
    stations = Model("observed", "360_day", [30] * 12, np.array([-60.0, 0, 60]), np.array([-135.0, -45, 45, 135]))
    observed = np.random.default_rng(6).normal(285, 10, (2, 12, 3, 4))
    time = ("time", 15.0 + 30 * np.arange(24), days_since("2010-01-01", calendar="360_day"))
    tas = ("time lat lon", observed.reshape(24, 3, 4), {"units": "K"})
    workspace.netcdf("../observed/tas.nc", time=time, **stations.grid(), tas=tas)
    run()
    cells = [in_box(model, values[3:5], y - 30, y + 30, x - 45, x + 45) for y in stations.lat for x in stations.lon]
    errors = np.stack(cells, -1).reshape(observed.shape) - observed
    seasons = np.roll(errors, 1, 1).reshape(2, 4, 3, 3, 4)
    assert_allclose(workspace.table("skill").bias, weighted(seasons, stations.area, (0, 2, 3, 4)))
    assert_allclose(workspace.table("skill").rmse, weighted(seasons**2, stations.area, (0, 2, 3, 4)) ** 0.5)


@checks("Basin means from a shapefile")
def _basins(workspace, run):
    import shapely

    (model, values), *_ = write_runs(workspace, "pr", "Amon")
    boxes = {"Amazon": (-15, 3, -78, -50), "Thames": (51, 52, -2, 1)}
    outlines = [shapely.box(west, south, east, north).wkb for south, north, west, east in boxes.values()]
    fields = np.array(outlines, object), [np.array(list(boxes), object)], ["NAME"]
    pytest.importorskip("pyogrio").raw.write(
        workspace.folder / "basins.shp", *fields, crs="EPSG:4326", geometry_type="Polygon"
    )
    run()
    expected = [weighted(in_box(model, values, *ends), model.month_lengths, 1) for ends in boxes.values()]
    assert_allclose(workspace.table("basins").pr, np.ravel(expected))


@checks("De-accumulating a forecast")
def _deaccumulation(workspace, run):
    hours = np.array([3, 3, 6, 12])
    rates = np.random.default_rng(6).random((2, 4, *UKESM.area.shape))
    for day, own in enumerate(rates, 1):
        tp = ("step lat lon", (own * hours[:, None, None]).cumsum(0))
        step = ("step", hours.cumsum(), {"units": "hours"})
        workspace.netcdf(f"../forecasts/tp_2024010{day}00.nc", step=step, **UKESM.grid(), tp=tp)
    run()
    assert_allclose(workspace.table("rain_by_lead").per_hour, weighted(rates, UKESM.area, (0, 2, 3)))


@checks("A smoothed daily climatology with anomalies")
def _daily_anomalies(workspace, run):
    tas = np.random.default_rng(7).normal(280, 5, (31, 365, 2, 2))
    grid = {"lat": ("lat", [-45.0, 45], LATITUDE), "lon": ("lon", [90.0, 270], LONGITUDE)}
    for name, years in {"1991": tas[:30], "2021": tas[30:]}.items():
        time = ("time", np.arange(365.0 * len(years)), days_since(f"{name}-01-01", calendar="noleap"))
        workspace.netcdf(f"../daily/tas_{name}.nc", time=time, **grid, tas=("time lat lon", np.concatenate(years)))
    run()
    normal = np.mean([np.roll(tas[:30].mean(0), shift, 0) for shift in range(-15, 16)], 0)
    anomaly, found = (tas - normal).mean((2, 3)).ravel(), workspace.table("anomalies")
    assert_allclose(found.anomaly, anomaly, atol=1e-9)
    assert_allclose(found.last_30_days[29:], np.convolve(anomaly, np.full(30, 1 / 30), "valid"), atol=1e-9)


@checks("Normalisation statistics")
def _normalisation(workspace, run):
    random, grid, area = np.random.default_rng(5), UKESM.grid(), UKESM.area
    upper, surface, height = (random.normal(50, 9, (*shape, *area.shape)) for shape in ((3, 4, 2), (3, 4), ()))
    for at, year in enumerate((2016, 2017, 2018)):
        time = ("time", [0, 100, 200, 364.75], days_since(f"{year}-01-01"))
        level = ("level", [850, 500])
        workspace.netcdf(f"../era5/t/{year}.nc", time=time, level=level, **grid, t=("time level lat lon", upper[at]))
        workspace.netcdf(f"../era5/t2m/{year}.nc", time=time, **grid, t2m=("time lat lon", surface[at]))
    workspace.netcdf("../era5/constants.nc", **grid, orography=("lat lon", height))
    run()
    table = workspace.table("training_statistics")
    assert list(table.variable) == ["t", "t", "orography", "t2m"]
    assert_allclose(table.level.astype(float), [500, 850, np.nan, np.nan])
    for row, cells in enumerate([upper[:2, :, 1], upper[:2, :, 0], height, surface[:2]]):
        mean = weighted(cells, area, None)
        expected = [mean, weighted((cells - mean) ** 2, area, None) ** 0.5, cells.min(), cells.max(), 0]
        assert_allclose(table.loc[row, ["mean", "std", "min", "max", "missing"]].astype(float), expected)


@checks("The combined occupancy array")
def _combined_array(workspace, run):
    master, counter = write_observations(workspace)
    run()
    combined = zarr.open_group(workspace.results / "tables" / "combined.zarr")
    for name, counts in {"master": master, "counter": counter}.items():
        assert combined[name].dtype == "uint32"
        np.testing.assert_array_equal(combined[name][:], counts.sum(0))


@checks("Hourly to daily to monthly")
def _hourly_to_monthly(workspace, run):
    import xarray

    t2m = np.random.default_rng(6).normal(280, 5, (59 * 24, 2, 3))
    for first, last in ((0, 100), (100, len(t2m))):
        workspace.netcdf(
            f"../era5/{first}.nc",
            time=("time", np.arange(first, last) / 24, days_since()),
            lat=("lat", [0.0, 10], LATITUDE),
            lon=("lon", [0.0, 10, 20], LONGITUDE),
            t2m=("time lat lon", t2m[first:last], {"units": "K"}),
        )
    run()
    monthly = xarray.load_dataset(workspace.results / "tables" / "monthly.nc").tasmax
    daily = t2m.reshape(59, 24, 2, 3).max(1)
    assert_allclose(monthly, [daily[:31].mean(0), daily[31:].mean(0)], rtol=1e-7)
    assert monthly.units == "K" and monthly.time.dt.month.values.tolist() == [1, 2]
