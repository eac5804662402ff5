"""config/etccdi.yaml against xclim."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from benchmarks.archives.weather import Weather, write_years
from support.manual import follow
from support.workspace import PROJECT

indices = pytest.importorskip("xclim.indices")


def test_all_27_indices(workspace):
    from xclim.core.calendar import percentile_doy

    (workspace.folder / "data").mkdir()
    write_years(workspace.folder / "data", Weather(latitudes=8, longitudes=2, years=4))
    text = (PROJECT / "config/etccdi.yaml").read_text()
    follow(workspace, text.replace("max: 1990", "max: 1963").replace("formats: []", "formats: [netcdf]"))
    assert workspace.warnings() == []

    def table(name):
        return xr.load_dataset(workspace.results / f"tables/{name}.nc", decode_timedelta=False)

    def daily(name, scale=1.0, offset=0.0, units="degC"):
        parts = [xr.load_dataset(path)[name] for path in sorted(workspace.folder.glob(f"data/{name}_*.nc"))]
        return (xr.concat(parts, "time").astype(float) * scale + offset).assign_attrs(units=units)

    tx, tn, pr = daily("tasmax", offset=-273.15), daily("tasmin", offset=-273.15), daily("pr", 86400, units="mm/day")
    tg, base = ((tx + tn) / 2).assign_attrs(units="degC"), {"time": slice("1961", "1963")}
    limits = {}
    for name, values in {"tx": tx, "tn": tn}.items():
        for percent in (10, 90):
            theirs = percentile_doy(values.sel(base), window=5, per=percent).squeeze("percentiles", drop=True)
            ours = table(f"{name}_thresholds")[f"{name}{percent}"].transpose(*theirs.dims)
            inside = {"dayofyear": slice(2, -2)}  # at the ends of the base period, only our windows wrap round
            assert_allclose(ours[inside], theirs[inside], atol=1e-4)
            theirs[{"dayofyear": [0, 1, -2, -1]}] = ours[{"dayofyear": [0, 1, -2, -1]}].values
            limits[name, percent] = theirs
    wet = pr.where(pr >= 1).sel(base)
    heavy = {q: wet.quantile(q, "time", method="median_unbiased").assign_attrs(units="mm/day") for q in (0.95, 0.99)}
    total = indices.prcptot(pr, thresh="1 mm/day")
    expected = {
        "fd": indices.frost_days(tn),
        "su": indices.tx_days_above(tx, "25 degC"),
        "id": indices.ice_days(tx),
        "tr": indices.tn_days_above(tn, "20 degC"),
        "txx": indices.tx_max(tx),
        "tnx": indices.tn_max(tn),
        "txn": indices.tx_min(tx),
        "tnn": indices.tn_min(tn),
        "tn10p": indices.tn10p(tn, limits["tn", 10]) / 3.65,
        "tx10p": indices.tx10p(tx, limits["tx", 10]) / 3.65,
        "tn90p": indices.tn90p(tn, limits["tn", 90]) / 3.65,
        "tx90p": indices.tx90p(tx, limits["tx", 90]) / 3.65,
        "wsdi": indices.warm_spell_duration_index(tx, limits["tx", 90]),
        "csdi": indices.cold_spell_duration_index(tn, limits["tn", 10]),
        "dtr": indices.daily_temperature_range(tn, tx),
        "gsl": indices.growing_season_length(tg),
        "rx1day": indices.max_1day_precipitation_amount(pr),
        "rx5day": indices.max_n_day_precipitation_amount(pr, window=5),
        "sdii": indices.daily_pr_intensity(pr),
        "r10mm": indices.wetdays(pr, "10 mm/day"),
        "r20mm": indices.wetdays(pr, "20 mm/day"),
        "r1mm": indices.wetdays(pr),
        "cdd": indices.maximum_consecutive_dry_days(pr),
        "cwd": indices.maximum_consecutive_wet_days(pr),
        "r95ptot": indices.fraction_over_precip_thresh(pr, heavy[0.95]) * total,
        "r99ptot": indices.fraction_over_precip_thresh(pr, heavy[0.99]) * total,
        "prcptot": total,
    }
    found = {name: column for each in ("temperature", "precipitation") for name, column in table(each).items()}
    assert len(expected) == 27
    for name, theirs in expected.items():
        assert len(np.unique(theirs)) > 1, name
        assert_allclose(found[name], theirs.transpose(*found[name].dims), rtol=1e-5, atol=1e-4, err_msg=name)

    south = table("growing_season_south")["gsl"]
    theirs = indices.growing_season_length(tg, mid_date="01-01", freq="YS-JUL").transpose(*south.dims)
    assert_allclose(south[1:-1], theirs[1:-1])
    assert south[[0, -1]].isnull().all()  # half a year each
