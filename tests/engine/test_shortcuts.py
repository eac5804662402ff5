"""What the engine avoids doing, and that avoiding it changes no answer."""

from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from cubetally.config.specs import TableSpec
from cubetally.engine.budget import Budget
from cubetally.engine.partial import PartialInMemory
from cubetally.engine.reduce.pushdown import Pushdown
from cubetally.engine.reduce.reduction import reduce_queries
from cubetally.engine.rollups import ROLLED_UP, regroup, rollup_aggregates
from cubetally.io.bytestores.local import will_need
from cubetally.query.binding import bind
from cubetally.query.tasks import FileTask
from support.engine import HeldArray, budget, dataset_of, frame_of, spec_of, tally, task_of
from support.workspace import one_table

SHAPE = (4, 12, 6)
DIMS = ("t", "f", "x")


def spectrum(values, chunks=(2, 3, 3)):
    data = HeldArray("v", DIMS, values, chunks)
    return data, dataset_of("a", data, HeldArray("f", ("f",), np.arange(12.0)))


@given(st.sampled_from([1, 18, 100, 10_000]))
def test_chunks_outside_the_selection_are_never_read(block_cells):
    values = np.arange(288.0).reshape(SHAPE)
    data, cube = spectrum(values)
    spec = spec_of({"select": {"f": [4, 10]}, "where": "t < 2", "columns": {"s": "sum(v)"}})
    with budget(block_cells, 10**6):
        assert tally(spec, [cube]).s.tolist() == [values[:2, [4, 10]].sum()]
    needed = np.zeros(SHAPE, bool)
    needed[:2, 3:6] = needed[:2, 9:12] = True
    assert (data.touched == needed).all()


def test_tables_share_one_read_and_do_not_affect_each_other():
    data, cube = spectrum(np.random.default_rng(0).normal(size=SHAPE))
    specs = [spec_of({"by": [key], "columns": {"s": "std(v)"}}) for key in DIMS]
    reads, read = [], data.read
    data.read = lambda box=None: (reads.append(box), read(box))[1]
    with budget(18, 10**6):
        together = reduce_queries([list(bind(cube, spec, task_of(spec))) for spec in specs], 2000)
        assert len(reads) == 16
        for spec, reduction in zip(specs, together, strict=True):
            pd.testing.assert_frame_equal(frame_of(spec, [reduction]), tally(spec, [cube]), check_exact=True)


def test_constant_chunks_count_as_all_their_cells():
    values = np.full(SHAPE, 7, "u2")
    values[:2, 3:6, 3:] = 65535
    values[3, 11, 5] = 0
    spec = spec_of({"by": ["x"], "columns": {"s": "sum(v)", "n": "count(v)", "d": "std(v)", "q": "median(v)"}})
    with budget(18, 10**6):
        found = tally(spec, [spectrum(values)[1]])
    assert found.s.tolist() == values.sum((0, 1), dtype="i8").tolist()
    assert found.n.tolist() == [48] * 6
    assert found.q.tolist() == np.median(values, (0, 1)).tolist()
    np.testing.assert_allclose(found.d, values.std((0, 1)), rtol=1e-12)


@given(
    st.integers(0, 1000),
    st.sampled_from([[], ["x"], ["band"], ["band", "x"], ["f"]]),
    st.sampled_from([{}, {"f": {"min": 5}}, {"x": [0, 4]}]),
)
def test_a_rollup_answers_as_the_archive_does(seed, by, select):
    random = np.random.default_rng(seed)
    _, cube = spectrum(np.where(random.random(SHAPE) < 0.5, np.nan, random.normal(size=SHAPE)))
    bands = {"band": {"subsets": {"low": {"f": {"max": 7}}, "high": {"f": {"min": 6}}}}}
    spec = spec_of({"by": by, "select": select, "columns": {name: f"{name}(v)" for name in ROLLED_UP}}, bands)
    queries = bind(cube, TableSpec("rollup", "d", (), by=("f", "x")), FileTask((0,), rollup_aggregates(["v"])))
    (rollup,) = reduce_queries([list(queries)], 2000)
    answered = regroup(rollup, spec, task_of(spec), lambda cube: cube, 2000, PartialInMemory)
    pd.testing.assert_frame_equal(frame_of(spec, [answered]), tally(spec, [cube]), rtol=1e-12)


@pytest.mark.parametrize("most_cells", [2**31 - 1, 50_000])
@pytest.mark.parametrize("by", [[], ["azimuth"], ["time", "azimuth"], ["channel"], ["baseline"], ["band", "azimuth"]])
def test_summaries_of_chunks_give_what_numpy_gives_alone_or_beside_other_tables(workspace, by, most_cells):
    random = np.random.default_rng(0)
    values = random.integers(60_000, 65_000, (3, 400, 130, 12), "u2") * (random.random((3, 1, 1, 12)) < 0.3)
    values[1, :160] = 0
    ds = xr.Dataset({"v": (("time", "channel", "baseline", "azimuth"), values)}, {"channel": np.arange(400)})
    ds.to_zarr(workspace.folder / "data/a.zarr", zarr_format=2, encoding={"v": {"chunks": (1, 160, 130, 12)}})
    statistics = ["count", "sum", "var", "min", "max"]
    table = {"by": by, "select": {"channel": {"min": 7}}, "columns": {name: f"{name}(v)" for name in statistics}}
    config = one_table(table, {"groupings": {"band": {"of": "channel", "edges": [0, 100, 400]}}})
    with (
        mock.patch.object(Budget, "of", return_value=Budget(2**18, 10**8)),
        mock.patch("cubetally.engine.reduce.collector.MOST_CELLS", most_cells),
        mock.patch.object(Pushdown, "summed", autospec=True, side_effect=Pushdown.summed) as pushed,
    ):
        workspace.tally(config)
        alone = workspace.table()
        config["tables"] = {"t": {**table, "where": "channel >= 0"}, "other": {"columns": {"s": "sum(v + 1)"}}}
        workspace.tally(config)
    assert pushed.call_count >= 6
    pd.testing.assert_frame_equal(workspace.table(), alone, check_exact=True)
    cells = ds.isel(channel=slice(7, None)).to_dataframe().reset_index().astype({"v": "i8"})
    groups = cells.assign(band=cells.channel >= 100).groupby(by or np.zeros(len(cells))).v
    expected = groups.agg(["count", "sum", lambda v: v.var(ddof=0), "min", "max"])
    np.testing.assert_allclose(alone[statistics].to_numpy("f8"), expected.to_numpy("f8"), rtol=1e-10)


def test_while_the_disk_is_in_use_the_selected_chunks_are_asked_for_ahead(workspace):
    values = np.arange(64 * 300).reshape(64, 300) % 7 * (np.arange(64) != 40)[:, None]
    ds = xr.Dataset({"v": (("f", "x"), values)}, {"f": np.arange(64)})
    ds.to_zarr(workspace.folder / "data/a.zarr", zarr_format=2, encoding={"v": {"chunks": (1, 300)}})
    (workspace.folder / "data/a.zarr/v/40.0").unlink(missing_ok=True)
    with (
        mock.patch.object(Budget, "of", return_value=Budget(300, 10**8)),
        mock.patch("cubetally.engine.reduce.reduction.disk_reads", side_effect=count()),
        mock.patch("cubetally.io.zarr.zarr_arrays.will_need", side_effect=will_need) as asked,
    ):
        workspace.tally(one_table({"select": {"f": {"min": 32}}, "columns": {"s": "sum(v)"}}))
    assert workspace.table().s.tolist() == [values[32:].sum()]
    assert {Path(call.args[0]).name for call in asked.call_args_list} == {f"{f}.0" for f in range(32, 64)}
