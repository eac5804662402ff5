from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubetally.dataset.labels import Labeller, fill
from cubetally.errors import UserError


@pytest.mark.parametrize(
    "pattern, path, labels",
    [
        ("tas_{model}_{member}_*.nc", "/d/tas_A-1_r1_gn_1850.nc", {"model": "A-1", "member": "r1"}),
        ("{a}_{b}.nc", "/d/x_y_z.nc", {"a": "x", "b": "y_z"}),
        ("*300_{m}_h+r(4)_?.nc", "/B+A300_X_h+r(4)_1.nc", {"m": "X"}),
        ("{run}/out/*.nc", "/d/ctl/out/a.nc", {"run": "ctl"}),
        ("runs/{run}/**/*.nc", "/runs/ctl/2001/01/a.nc", {"run": "ctl"}),
        ("{m}/{m}_{v}.nc", "/a_b/a_b_c.nc", {"m": "a_b", "v": "c"}),
        ("{{{m}}}.nc", "/{é}.nc", {"m": "é"}),
        ("f{lead:int}*.nc", "/f0120h.nc", {"lead": 120}),
        ("*{n:int}.nc", "/run-15.nc", {"n": 15}),
        ("*{n:int}.nc", "/run_-15.nc", {"n": -15}),
        ("lag{n:int}_{z:float}m.nc", "/lag-3_2.5m.nc", {"n": -3, "z": 2.5}),
        ("obs_{t:unix}.zarr", "/obs_1600000000.zarr", {"t": datetime(2020, 9, 13, 12, 26, 40)}),
        ("*.{t:%Y%m%d.%H%M}*", "/b1.20190102.030405.cdf", {"t": datetime(2019, 1, 2, 3, 4)}),
        ("d01_{t:%Y-%m-%d_%H:%M:%S}", "/d01_2001-02-03_04:05:06", {"t": datetime(2001, 2, 3, 4, 5, 6)}),
        ("A{t:%Y%j}.nc", "/A2004366.nc", {"t": datetime(2004, 12, 31)}),
        ("{t:%d%b%y}.nc", "/05MAR99.nc", {"t": datetime(1999, 3, 5)}),
        ("{t:%Y}/{t:%m}/x{t:%Y%d}.nc", "/0850/02/x085003.nc", {"t": datetime(850, 2, 3)}),
        ("{t:%Y%m%d%H%z}.nc", "/2001010100+0200.nc", {"t": datetime(2000, 12, 31, 22)}),
        ("tas_{m}.nc", "/d/my_tas_a.nc", None),
        ("a{m}.nc", "/a/b.nc", None),
        ("{m}.nc", "/a.nc4", None),
        ("{m}/{m}.nc", "/a/b.nc", None),
        ("{t:%Y%m%d}.nc", "/2001111.nc", None),
    ],
)
def test_labels_in_a_path(pattern, path, labels):
    assert Labeller(pattern).labels(path) == labels


@pytest.mark.parametrize(
    "pattern, path, said",
    [
        ("{t:%Y%m%d}", "/20010230", "other calendars"),
        ("{t:%Y%j}", "/2001366", "not a time"),
        ("{t:%Y%j}_{t:%m}", "/2001001_05", "not a time"),
        ("{t:unix}", "/1600000000000", "seconds"),
        ("{n:int}", "/" + "9" * 20, "too large"),
    ],
)
def test_impossible_labels(pattern, path, said):
    with pytest.raises(UserError, match=said):
        Labeller(pattern).labels(path)


def test_fill():
    labels = {"model": "{x}", "lead": 6, "start": datetime(1970, 1, 2)}
    assert fill("{{a}}/{Model}_{lead:03d}_{lead:int}_{start:%Y%m}_{start:unix}", labels) == "{a}/{x}_006_6_197001_86400"


@pytest.mark.parametrize("pattern, said", [("{modle}", "'model'"), ("{start}", "%Y"), ("{model:03d}", "cannot be")])
def test_fill_explains_mistakes(pattern, said):
    with pytest.raises(UserError, match=said):
        fill(pattern, {"model": "a", "start": datetime(2001, 1, 1)})


@given(st.text("aZ9.-é ", min_size=1), st.integers(-(10**9), 10**9), st.datetimes())
def test_a_filled_pattern_gives_its_labels_back(text, number, time):
    pattern, labels = "{a}_{n:int}_{t:%Y%m%dT%H%M%S.%f}.nc", {"a": text, "n": number, "t": time}
    assert Labeller(pattern).labels("/data/" + fill(pattern, labels)) == labels
