"""Functions and spells along time equal NumPy on the whole series, however it is cut into files, blocks and jobs."""

import itertools
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cubetally
from cubetally.engine import budget
from cubetally.statistics import kernels
from support.workspace import LATITUDE, Workspace, days_since, one_table

pytestmark = pytest.mark.filterwarnings("ignore::cubetally.DataWarning")

FIRST_DAY, DAYS, LATITUDES = 15, 50, np.array([-10.0, 0, 10])
MONTH = (FIRST_DAY + np.arange(DAYS)) // 30 + 1


def lag(x, n):
    padded = np.pad(x, ((abs(n), abs(n)), (0, 0)), constant_values=np.nan)
    return padded[abs(n) - n :][: len(x)]


def rolling(reduce, x, n, center=False):
    return reduce([lag(x, back - ((n - 1) // 2 if center else 0)) for back in range(n)], axis=0)


def expressions(random, depth):
    """An expression, and a function that computes it from `v`, given where the steps are absent."""
    if not depth:
        return "v", lambda v, absent: v
    text, inner = expressions(random, depth - 1)
    n, center = int(random.integers(1, 7)), bool(random.integers(2))
    back = n * int(random.choice([1, -1]))
    statistic = str(random.choice(["sum", "mean", "min", "max"]))
    choices = {
        f"lag({text}, {back})": lambda x, v: lag(x, back),
        f"diff({text}, '{back}d')": lambda x, v: x - lag(x, back),
        f"fill(lag({text}, {back}), 2) * v": lambda x, v: np.nan_to_num(lag(x, back), nan=2) * v,
        f"fill(rolling_max({text}, {n}), 1)": lambda x, v: np.nan_to_num(rolling(np.max, x, n), nan=1),
        f"rolling_{statistic}({text}, {n}, center={center})": lambda x, v: rolling(
            getattr(np, statistic), x, n, center
        ),
    }
    chosen = str(random.choice(list(choices), p=[0.15, 0.15, 0.1, 0.1, 0.5]))
    return chosen, lambda v, absent: choices[chosen](np.where(absent[:, None], np.nan, inner(v, absent)), v)


def write_in_pieces(workspace, random, v, absent):
    """Files of any lengths, names, chunks, types and orders of their axes."""
    days = np.flatnonzero(~absent)
    cuts = np.unique(random.integers(1, len(days), random.integers(0, 6)))
    for name, own in zip(random.permutation(len(cuts) + 1), np.split(days, cuts), strict=True):
        own, rows = own[:: random.choice([1, 1, -1])], np.arange(3)[:: random.choice([1, -1])]
        values, attributes = v[own][:, rows], {}
        if random.random() < 0.5:
            values, attributes = np.nan_to_num(values, nan=-9).astype("i2"), {"_FillValue": np.int16(-9)}
        dims, chunks = "time lat", (int(random.integers(1, len(own) + 1)), int(random.integers(1, 4)))
        time = ("time", own + float(FIRST_DAY), days_since(calendar="360_day"))
        if len(own) == 1 and len(cuts) % 2:
            dims, chunks, values, time = "lat", chunks[1:], values[0], ("", time[1][0], time[2])
            attributes["coordinates"] = "time"
        elif random.random() < 0.3:
            dims, chunks, values = "lat time", chunks[::-1], values.T
        workspace.netcdf(
            f"{name}.nc",
            storage={"v": {"chunksizes": chunks, "zlib": True}},
            time=time,
            lat=("lat", LATITUDES[rows], LATITUDE),
            v=(dims, values, attributes),
        )


def spell_lengths(flags):
    return [len(list(run)) for series in flags.T for holds, run in itertools.groupby(series) if holds]


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32))
def test_any_split_gives_numpys_answer(seed):
    random = np.random.default_rng(seed)
    v = np.where(random.random((DAYS, 3)) < 0.02, np.nan, random.integers(0, 6, (DAYS, 3)))
    absent = random.random(DAYS) < random.choice([0, 0.05])
    v[absent] = np.nan
    text, compute = expressions(random, random.integers(1, 4))
    x, least = compute(v, absent), int(random.integers(1, 4))
    by = [key for key in ("time.month", "lat") if random.random() < 0.5]
    table = {
        "by": by,
        "columns": {
            "n": "count(x)",
            "total": "sum(x * (time.day + lat))",
            "longest": "longest_spell(v > 0)",
            "spells": f"spells(x > 0.01, {least})",
            "steps": f"spell_steps(x > 0.01, {least})",
        },
    }
    kept = np.broadcast_to(~absent[:, None], v.shape)
    day = ((FIRST_DAY + np.arange(DAYS)) % 30 + 1)[:, None]
    if random.random() < 0.3:
        table["select"], kept = {"time.day": [{"max": 9}, {"min": 12}]}, kept & ((day <= 9) | (day >= 12))
    if random.random() < 0.3:
        table["where"], kept = "lag(v, 1) < 5", kept & (lag(v, 1) < 5)

    sizes = budget.Budget(int(random.choice([4, 32, 1024])), int(random.choice([300, 2**20])))
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(budget.Budget, "of", lambda _: sizes),
        patch.object(kernels, "FEWEST_CELLS", 1 if seed % 2 else 2**17),
        patch("cubetally.statistics.fixed_size.is_worth_compiling", lambda *_: False),
    ):
        workspace = Workspace(Path(folder))
        write_in_pieces(workspace, random, v, absent)
        if seed % 5:
            found = cubetally.table(f"{folder}/data", define={"x": text}, **table)
        else:
            workspace.tally(one_table({**table, "formats": "parquet"}, define={"x": text}, convert=False))
            found = workspace.table()

    keys = {"month": np.broadcast_to(MONTH[:, None], v.shape), "lat": np.broadcast_to(LATITUDES, v.shape)}
    covered = np.zeros(v.shape, bool)
    for row in found.astype(float).to_dict("records"):
        own = kept & np.all([keys[name] == row[name] for name in keys if name in row], axis=0)
        covered |= own
        long_enough = [length for length in spell_lengths(own & (x > 0.01)) if length >= least]
        assert row["n"] == np.count_nonzero(own & ~np.isnan(x))
        assert np.nan_to_num(row["total"]) == pytest.approx(np.nansum((x * (day + LATITUDES))[own]), abs=1e-9)
        assert row["longest"] == max(spell_lengths(own & (v > 0)), default=0)
        assert (row["spells"], row["steps"]) == (len(long_enough), sum(long_enough))
    assert (covered == kept).all()
