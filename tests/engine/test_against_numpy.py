"""Any shape, chunking, type, mask, selection, grouping and split into files gives what NumPy gives on the whole."""

from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from cubetally.engine.reduce import layout
from cubetally.statistics import kernels
from support.engine import HeldArray, budget, dataset_of, spec_of, tally

DIMS = ("a", "b", "c", "d")
FILL = 99
EDGES = [0, 3, 4, 12]
SUBSETS = {"wide": (0, 30), "low": (0, 10), "high": (20, 1000)}


def mean(x, w):
    return np.average(x, weights=w)


def pair_mean(y, x, w):
    return mean((x - mean(x, w)) * (y - mean(y, w)), w)


def quantile(x, w, weighted):
    return np.quantile(x, 0.3, weights=w, method="inverted_cdf") if weighted else np.quantile(x, 0.3)


@dataclass
class Case:
    cells: pd.DataFrame = field(repr=False)  # of all files
    cubes: list = field(repr=False)
    table: dict
    groupings: dict


@st.composite
def cases(draw, dtypes=("f4", "f8", "u2", "i1", "i8")):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    dims = DIMS[: draw(st.integers(1, 4))]
    shape = tuple(draw(st.integers(1, 6)) for _ in dims)
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    v = random.integers(0, 15, shape) * (random.random(shape) < draw(st.sampled_from([0, 0.1, 1, 1])))
    v = np.where(random.random(shape) < draw(st.sampled_from([0, 0.3])), FILL, v).astype(dtype)
    few = tuple(dim for dim in dims if draw(st.booleans()))
    plane = dims[-2:]
    variables = {
        "v": (dims, v),
        "u": (dims, random.normal(size=shape) * draw(st.sampled_from([0, 1, 1]))),
        "w": (few, np.asarray(random.integers(1, 5, [shape[dims.index(dim)] for dim in few]), "f8")),
        "zone": (plane, random.integers(0, 3, shape[-2:])),
        **{dim: ((dim,), random.permutation(length) * 10.0) for dim, length in zip(dims, shape, strict=True)},
    }

    cubes, frames = [], []
    for number, rows in enumerate(np.array_split(np.arange(shape[0]), draw(st.integers(1, min(shape[0], 3))))):
        order = draw(st.permutations(dims))
        shared = {dim: draw(st.integers(1, 6)) for dim in dims}
        arrays, cells = [], {}
        for name, (own, values) in variables.items():
            values = values[rows] if own[:1] == ("a",) else values
            stored = [dim for dim in order if dim in own]
            chunks = [shared[dim] if draw(st.integers(0, 5)) else 2 for dim in stored]
            attrs = {"_FillValue": dtype.type(FILL), "coordinates": "zone"} if name == "v" else {}
            arrays.append(HeldArray(name, stored, values.transpose([own.index(dim) for dim in stored]), chunks, attrs))
            spread = values[tuple(slice(None) if dim in own else None for dim in dims)]
            cells[name] = np.broadcast_to(spread, (len(rows), *shape[1:])).ravel().astype("f8")
        cubes.append(dataset_of(f"file{number}", *arrays))
        frames.append(pd.DataFrame(cells).assign(file=f"file{number}"))
    cells = pd.concat(frames, ignore_index=True)
    cells["v"] = cells.v.where(cells.v != FILL)

    table = {"by": draw(st.lists(st.sampled_from([*dims, "file", "zone", "bin", "part"]), max_size=3, unique=True))}
    table["select"] = {
        dim: draw(st.sampled_from([{"max": 20}, {"min": 10}, [0, 30, 50]]))
        for dim in dims
        if not draw(st.integers(0, 3))
    }
    if where := draw(st.sampled_from([None, None, "u > -0.5", "v != 3 and zone < 2", "a != 10"])):
        table["where"] = where
    if draw(st.booleans()):
        table["weights"] = "w"
    subsets = {name: {dims[-1]: {"min": low, "max": high}} for name, (low, high) in SUBSETS.items()}
    return Case(cells, cubes, table, {"bin": {"of": "v", "edges": EDGES}, "part": {"subsets": subsets}})


def selected_cells(case):
    cells = case.cells
    for dim, wanted in case.table["select"].items():
        is_range = isinstance(wanted, dict)
        cells = cells[
            cells[dim].between(wanted.get("min", 0), wanted.get("max", 99)) if is_range else cells[dim].isin(wanted)
        ]
    if where := case.table.get("where"):
        cells = cells.query(where + " and v == v" * where.startswith("v"))
    if "bin" in case.table["by"]:
        cells = cells[cells.v <= EDGES[-1]]
        cells = cells.assign(bin=np.take(EDGES, np.searchsorted(EDGES[:-1], cells.v, "right") - 1))
    if "part" in case.table["by"]:
        (last,) = case.groupings["part"]["subsets"]["wide"]
        cells = pd.concat(cells[cells[last].between(*span)].assign(part=name) for name, span in SUBSETS.items())
        cells["part"] = pd.Categorical(cells.part, list(SUBSETS))
    return cells


def expected_row(cells, weighted):
    valid = cells.dropna(subset="v")
    v, u, w = valid.v.to_numpy(), valid.u.to_numpy(), valid.w.to_numpy() if weighted else np.ones(len(valid))
    row = {"count(v)": len(v), "missing(v)": len(cells) - len(v)}
    if len(v):
        row |= {
            "sum(v)": (v * w).sum(),
            "mean(v)": mean(v, w),
            "var(v)": pair_mean(v, v, w),
            "min(v)": v.min(),
            "max(v * v - u)": (v * v - u).max(),
            "quantile(v, 0.3)": quantile(v, w, weighted),
            "cov(v, u)": pair_mean(v, u, w),
        }
    return row


COLUMNS = list(expected_row(pd.DataFrame({"v": [1.0], "u": [1.0], "w": [1.0]}), False))


@settings(max_examples=150)
@given(cases(), st.sampled_from([1, 8, 64, 4096]), st.sampled_from([300, 10**7]), st.integers(1, 3))
def test_the_engine_equals_numpy(case, block_cells, state_bytes, slabs):
    spec = spec_of({**case.table, "columns": {text: text for text in COLUMNS}}, case.groupings)
    with budget(block_cells, state_bytes):
        found = tally(spec, case.cubes, slabs=slabs)

    by, cells = case.table["by"], selected_cells(case)
    groups = list(cells.groupby(by, observed=True)) if by else [((), cells)]
    assert [tuple(row) for row in found[by].to_numpy()] == [key for key, _ in groups]
    expected = pd.DataFrame([expected_row(group, "weights" in case.table) for _, group in groups], columns=COLUMNS)
    got = found[COLUMNS].to_numpy("f8", na_value=np.nan)
    np.testing.assert_allclose(got, expected.to_numpy("f8"), rtol=1e-10, atol=1e-11)


@settings(max_examples=60)
@given(cases(["f4", "u2"]), st.sampled_from([4, 16, 64]), st.sampled_from([300, 10**7]))
def test_running_states_equal_combined_ones(case, block_cells, state_bytes):
    table = {key: value for key, value in case.table.items() if key != "where"}
    table["by"] = [key for key in table["by"] if key != "bin"] or [list(case.cubes[0].sizes)[-1]]
    columns = {text: text for text in ("count(v)", "missing(v)", "sum(v)", "var(v)", "min(v)", "sum(w)", "median(v)")}
    spec = spec_of({**table, "columns": columns}, case.groupings)
    with budget(block_cells, state_bytes):
        combined = tally(spec, case.cubes)
        with (
            mock.patch.object(layout, "MANY_ROWS", 1),
            mock.patch.multiple(kernels, FEWEST_CELLS=1, TILE=2),
        ):
            running, threaded = tally(spec, case.cubes), tally(spec, case.cubes, threads=3)
    pd.testing.assert_frame_equal(running, combined, rtol=1e-10, atol=1e-11)
    pd.testing.assert_frame_equal(running, threaded, check_exact=True)


@settings(max_examples=25)
@given(cases())
def test_threads_change_no_bit(case):
    spec = spec_of({**case.table, "columns": {"m": "mean(u)", "s": "std(u + v)"}}, case.groupings)
    with budget(4, 2000):
        pd.testing.assert_frame_equal(tally(spec, case.cubes), tally(spec, case.cubes, threads=3), check_exact=True)
