"""`interval`, `intercept` and `pvalue`, against SciPy and against resampling the cells themselves."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import cubetally
from cubetally.errors import UserError
from cubetally.statistics.resampling import draws_of
from cubetally.tables.stored import load_table
from support.workspace import days_since, one_table

RANDOM = np.random.default_rng(5)
X = RANDOM.normal(size=(12, 3, 7)) + 1e4
Y = 2 * X + RANDOM.normal(size=X.shape) + RANDOM.normal(size=(12, 1, 1))
DIMS = ("member", "site", "n")
DATA = xr.Dataset({"x": (DIMS, X), "y": (DIMS, Y), "w": (DIMS, RANDOM.random(X.shape))}, {"member": np.arange(12)})
DEFINITIONS = {
    "sum(y) / sum(x)": lambda y, x: y.sum() / x.sum(),
    "count(if(y > 2e4, y))": lambda y, x: (y > 2e4).sum(),
    "std(y, ddof=1)": lambda y, x: y.std(ddof=1),
    "max(y) - min(x)": lambda y, x: y.max() - x.min(),
    "argmax(y, x)": lambda y, x: x[y.argmax()],
    "quantile(y, 0.3)": lambda y, x: np.quantile(y, 0.3),
    "corr(y, x)": lambda y, x: stats.pearsonr(y, x).statistic,
    "slope(y, x)": lambda y, x: stats.linregress(x, y).slope,
    "intercept(y, x)": lambda y, x: stats.linregress(x, y).intercept,
    "pvalue(y, x)": lambda y, x: stats.linregress(x, y).pvalue,
}
FEW = {"over": "member", "level": 0.8, "samples": 40}


def ends(statistic, units):
    """The interval of FEW, for a statistic of the drawn units' positions."""
    (draws,) = draws_of(units, 40, 40)
    return np.nanquantile([statistic(drawn) for drawn in draws.positions], [0.1, 0.9])


@pytest.mark.parametrize("expression", DEFINITIONS)
def test_resampling_states_equals_resampling_cells(expression):
    table = cubetally.table(DATA, by="site", columns={"v": expression}, interval=FEW)
    assert list(table) == ["site", "v", "v_low", "v_high"]
    for site, *found in table.itertuples(index=False):

        def statistic(drawn, site=site):
            return DEFINITIONS[expression](Y[drawn, site].ravel(), X[drawn, site].ravel())

        np.testing.assert_allclose(found, [statistic(np.arange(12)), *ends(statistic, 12)], rtol=1e-7)


def test_the_interval_of_a_weighted_mean_is_that_of_scipy():
    interval = {"over": "member", "level": 0.9, "samples": 20_000}
    table = cubetally.table(DATA, weights="w", columns={"v": "mean(y - 2 * x)"}, interval=interval)
    sums = [(DATA.w.values * each).sum(axis=(1, 2)) for each in (Y - 2 * X, 1)]
    options = {"paired": True, "confidence_level": 0.9, "method": "percentile", "n_resamples": 20_000, "rng": 1}
    wanted = stats.bootstrap(sums, lambda a, b, axis: a.sum(axis) / b.sum(axis), **options)
    np.testing.assert_allclose(
        [table.v_low[0], table.v_high[0]], wanted.confidence_interval, atol=0.06 * wanted.standard_error
    )


def test_each_row_draws_from_its_own_units_and_one_gives_no_interval():
    table = cubetally.table(DATA, by="site", where="member <= 4 * site", columns={"v": "mean(y)"}, interval=FEW)
    wanted = [[np.nan] * 2, *(ends(lambda drawn, at=at: Y[drawn, at].mean(), 4 * at + 1) for at in (1, 2))]
    np.testing.assert_allclose(table[["v_low", "v_high"]], wanted, rtol=1e-13)
    with pytest.warns(cubetally.DataWarning, match="no row has several values of 'file'"):
        cubetally.table(DATA, columns={"v": "mean(y)"}, interval={})


def test_resamples_without_a_value_are_left_out():
    three = DATA.isel(member=slice(3), site=0, n=0)
    table = cubetally.table(three, columns={"v": "slope(y, x)"}, interval=FEW)
    wanted = ends(lambda at: stats.linregress(X[at, 0, 0], Y[at, 0, 0]).slope if np.ptp(at) else np.nan, 3)
    np.testing.assert_allclose([table.v_low[0], table.v_high[0]], wanted, rtol=1e-7)


def test_a_window_takes_in_the_units_of_neighbouring_rows():
    asked = {"by": "n", "where": "member - 2 * n >= 0 and member - 2 * n < 2"}
    table = cubetally.table(DATA, **asked, window={"n": 3}, columns={"v": "mean(y)"}, interval=FEW)
    cells = np.array([Y[member, :, member // 2] for member in range(12)])
    for n, *found in table.itertuples(index=False):
        own = cells[max(2 * n - 2, 0) : 2 * n + 4]
        np.testing.assert_allclose(found, [own.mean(), *ends(lambda at, own=own: own[at].mean(), len(own))], rtol=1e-13)
    assert len(table) == 6


def test_little_memory_changes_nothing():
    wide = xr.DataArray(RANDOM.normal(size=(30, 3000)), {"member": np.arange(30)}, ("member", "x"), name="v")
    small, large = (
        cubetally.table(wide, by="x", statistics=["mean", "std"], interval=FEW, memory_mb=mb) for mb in (40, 2000)
    )
    np.testing.assert_allclose(small.iloc[:, 2:], large.iloc[:, 2:], rtol=1e-12, atol=1e-15)
    np.testing.assert_allclose(
        small[["mean_low", "mean_high"]].iloc[-1], ends(lambda at: wide.values[at, -1].mean(), 30)
    )


def test_files_years_rollups_and_tables_agree_and_a_new_level_reads_nothing(workspace):
    for k in range(6):
        time = ("time", 365 * k + np.arange(7.0), days_since(calendar="noleap"))
        workspace.netcdf(f"{k}.nc", time=time, site=("site", [0, 1, 2]), y=("site time", Y[k], {"units": "K"}))
    asked = {"by": ["site"], "columns": {"v": "mean(y)"}}
    config = one_table(asked | {"interval": FEW | {"over": "file"}}, rollups=[["site"]], convert=False)
    config["tables"] |= {
        "years": asked | {"interval": FEW | {"over": "time.year"}},
        "each": asked | {"by": ["site", "file"]},
        "over": {"from": "each", "by": ["site"], "columns": {"v": "mean(v)"}, "interval": FEW | {"over": "file"}},
        "width": {"from": "t", "columns": {"v": "max(v_high - v_low)"}},
    }
    workspace.tally(config)
    wanted = np.array([ends(lambda drawn, at=at: Y[drawn, at].mean(), 6) for at in range(3)])
    for name in ("t", "years", "over"):
        np.testing.assert_allclose(workspace.table(name)[["v_low", "v_high"]], wanted, rtol=1e-13)
    assert workspace.table("width").v[0] == pytest.approx(np.ptp(wanted, axis=1).max())
    config["tables"]["years"]["interval"]["level"] = 0.5
    plan = workspace.tally(config)
    assert "reduce" not in {job.stage for job in plan.schedule.jobs.values()}
    _, low, _ = load_table(workspace.folder / plan.paths.stored_table("years")).columns
    assert (low.interval_of, low.level, low.units) == ("v", 0.5, "K")
    assert (low.values.data > wanted[:, 0]).all()


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"by": "member"}, "nothing to resample"),
        ({"columns": {"v": "longest_spell(y > 0, along=n)"}}, "a spell runs on"),
        ({"columns": {"v": "coverage(y)"}}, "absent"),
        ({"columns": {"v": "mean(y)", "v_low": "min(y)"}}, "two columns named 'v_low'"),
        ({"columns": {"v": "sum(y) / sum(site)"}}, "have no 'member'"),
        ({"interval": {"over": "membr"}}, "member"),
        ({"interval": {"over": "x"}}, "no coordinate"),
        ({"interval": {"level": 95}}, "from 0 to 1"),
        ({"columns": {"v": "pvalue(y, x)"}, "weights": "w"}, "pvalue cannot be used with weights"),
    ],
)
def test_what_cannot_be_resampled_is_refused(asked, words):
    with pytest.raises(UserError, match=words):
        cubetally.table(DATA, **{"columns": {"v": "mean(y)"}, "interval": FEW} | asked)
