"""The quantiles of merged windows are NumPy's of their pooled values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cubetally
from cubetally.engine.cubes import planning, stacks
from cubetally.statistics.quantiles import METHODS
from cubetally.statistics.window_quantiles import window_quantiles
from support.workspace import days_since


@pytest.mark.filterwarnings("ignore:All-NaN")
@given(seed=st.integers(0, 2**32), q=st.sampled_from([0, 0.1, 0.5, 0.9, 1]), method=st.sampled_from(METHODS))
def test_any_windows(seed, q, method):
    random = np.random.default_rng(seed)
    values = random.integers(-5, 5, (2, 4, random.integers(1, 6))).astype("f4")
    values[random.random(values.shape) < random.choice([0, 0.6])] = np.nan
    members = random.integers(-1, 4, (random.integers(1, 5), 4))
    pooled = np.where(members[..., None] < 0, np.nan, values[:, members].astype(float))
    (found,) = window_quantiles(values, members, [(q, method)])
    assert_allclose(found, np.nanquantile(pooled, q, (1, 3), method=method), atol=1e-12)


def test_in_a_cube(workspace, monkeypatch):
    v = np.random.default_rng(0).random((3, 365, 40), "f4")
    time = ("time", np.arange(3 * 365.0), days_since(calendar="noleap"))
    workspace.netcdf("a.nc", time=time, v=("time x", v.reshape(-1, 40)))
    calls = []
    monkeypatch.setattr(planning, "PARTIAL_BYTES", 0)
    monkeypatch.setattr(stacks, "window_quantiles", lambda *given: calls.append(1) or window_quantiles(*given))
    columns = {"high": "quantile(v, 0.9, method='hazen')", "middle": "median(v)"}
    found = cubetally.grid(
        workspace.folder / "data", by=["x", "time.dayofyear"], window={"time.dayofyear": 5}, columns=columns
    ).transpose("dayofyear", "x")
    pooled = np.array([np.roll(v, shift, 1) for shift in range(-2, 3)], float)
    assert calls
    assert_allclose(found.high, np.quantile(pooled, 0.9, (0, 1), method="hazen"))
    assert_allclose(found.middle, np.median(pooled, (0, 1)))
