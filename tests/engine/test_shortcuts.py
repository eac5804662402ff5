"""What the engine avoids doing, and that avoiding it changes no answer."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from cubetally.config.specs import TableSpec
from cubetally.engine.partial import PartialInMemory
from cubetally.engine.reduction import reduce_queries
from cubetally.engine.rollups import ROLLED_UP, regroup, rollup_aggregates
from cubetally.query.binding import bind
from cubetally.query.tasks import FileTask
from support.engine import HeldArray, budget, cube_of, frame_of, spec_of, tally, work_of

SHAPE = (4, 12, 6)
DIMS = ("t", "f", "x")


def spectrum(values, chunks=(2, 3, 3)):
    data = HeldArray("v", DIMS, values, chunks)
    return data, cube_of("a", data, HeldArray("f", ("f",), np.arange(12.0)))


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
        together = reduce_queries([list(bind(cube, spec, work_of(spec))) for spec in specs], 2000)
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
    answered = regroup(rollup, spec, work_of(spec), lambda cube: cube, 2000, PartialInMemory)
    pd.testing.assert_frame_equal(frame_of(spec, [answered]), tally(spec, [cube]), rtol=1e-12)
