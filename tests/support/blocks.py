"""Random blocks of cells, and what NumPy says about them."""

import math
from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

from cubetally.expressions.tree import Aggregate
from cubetally.expressions.values import Values
from cubetally.statistics.cells import Cells
from cubetally.statistics.registry import STATES, finalize

DTYPES = ("f4", "f8", "u2", "i8", "u8", "i1", "i4", "f2", ">f4", ">i2", "?", "O")


@dataclass
class Case:
    cells: Cells
    axes: tuple[int, ...]
    rows: np.ndarray | None
    size: int

    def chunked(self, state):
        return state.chunk(self.cells, self.axes, self.rows, self.size)

    def row_of_cell(self):
        positions = self.cells.positions(self.axes)
        rows = np.arange(math.prod(positions)) if self.rows is None else self.rows
        return np.broadcast_to(rows.reshape(positions), self.cells.shape)

    def part(self, axis, piece):
        """The cells in a slice along one axis, going into the same rows."""
        index = (slice(None),) * axis + (piece,)

        def cut(array):
            return array if array is None or array.shape[axis] < self.cells.shape[axis] else array[index]

        cells = self.cells
        positions = cells.positions(self.axes)
        rows = self.rows
        if axis not in self.axes:
            rows = (np.arange(self.size) if rows is None else rows).reshape(positions)[index].ravel()
        operands = tuple(operand.rearranged(cut) for operand in cells.operands)
        shape = np.empty(cells.shape)[index].shape
        cells = replace(cells, shape=shape, operands=operands, weights=cut(cells.weights), keep=cut(cells.keep))
        return Case(cells, self.axes, rows, self.size)


def scrambled(array, random):
    """The same values as a read-only view with other strides."""
    order = random.permutation(array.ndim) if random.random() < 0.4 else np.arange(array.ndim)
    steps = random.choice([1, 1, 1, 1, 2, -1], array.ndim)
    room = np.zeros([array.shape[axis] * abs(steps[axis]) for axis in order], array.dtype)
    view = room.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = array
    view.flags.writeable = False
    return view


def numbers(dtype, shape, random):
    dtype, count = np.dtype(dtype), math.prod(shape)
    if dtype.kind == "f":
        data = (random.normal(3, 10, count) if random.random() < 0.7 else random.integers(-2, 3, count)).astype(dtype)
        data[random.random(count) < random.choice([0, 0.3, 0.9])] = np.nan
    elif dtype.kind == "O":
        data = np.array([int(number) << 70 for number in random.integers(-99, 99, count)], object)
    elif dtype.kind == "b":
        data = random.random(count) < 0.5
    else:
        native = dtype.newbyteorder("=")
        low, high = (np.iinfo(native).min, np.iinfo(native).max) if random.random() < 0.6 else (0, 5)
        data = random.integers(low, high, count, native, endpoint=True).astype(dtype)
    return data.reshape(shape)


@st.composite
def cases(draw, operands=1, weighted=False, dtypes=DTYPES, lengths=(0, 1, 2, 2, 3, 3, 4, 5, 5), extras=None):
    """`extras` names those of "mask", "weights", "keep" and "rows" that the case has. By default, any."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = tuple(int(length) for length in random.choice(lengths, random.choice([0, 1, 2, 2, 3, 3, 3, 4])))

    def has(extra, chance):
        return random.random() < chance if extras is None else extra in extras

    def some_shape(chance):
        return tuple(1 if random.random() < chance else length for length in shape)

    def operand(dtype):
        data = scrambled(numbers(dtype, some_shape(0.15), random), random)
        is_masked = data.dtype.kind != "f" and has("mask", 0.5)
        return Values(data, scrambled(np.asarray(random.random(data.shape) < 0.3), random) if is_masked else None)

    weights = keep = rows = None
    if weighted and has("weights", 0.6):  # these add up without rounding, so weighted quantiles have one answer
        weights = np.asarray(random.choice([0, 0.25, 1, 1.5, 7, np.nan], some_shape(0.4)))
        weights = scrambled(weights.astype(random.choice(["f4", "f8"])), random)
    if has("keep", 0.4):
        keep = scrambled(np.asarray(random.random(some_shape(0.4)) < 0.7), random)
    types = random.choice(dtypes, operands)
    cells = Cells(shape, tuple(map(operand, types)), weights, keep, int(random.choice([1, 1, 3])))
    axes = tuple(axis for axis in range(len(shape)) if random.random() < 0.55)
    size = math.prod(cells.positions(axes))
    if has("rows", 0.5):
        rows = random.integers(-1, size := int(random.integers(0, 5)), math.prod(cells.positions(axes)))
    return Case(cells, axes, rows, size)


def expected(name, case, **options):
    """The statistic of each row, straight from its cells. None is missing."""
    cells = case.cells

    def flat(array):
        return np.tile(np.broadcast_to(array, cells.shape).ravel(), cells.repeats)

    row_of_cell = np.where(flat(True if cells.keep is None else cells.keep), flat(case.row_of_cell()), -1)
    weights = flat(1.0 if cells.weights is None else cells.weights).astype(float)
    valid = ~np.isnan(weights) & ~np.any([flat(operand.missing()) for operand in cells.operands], axis=0)
    data = [flat(operand.data) for operand in cells.operands]
    results = []
    for row in range(case.size):
        chosen = (row_of_cell == row) & valid
        if name in ("count", "missing"):
            results.append(int(np.sum(chosen if name == "count" else (row_of_cell == row) & ~valid)))
        elif name == "coverage":
            results.append(float(chosen.sum() / max(np.sum(row_of_cell == row), 1)))
        else:
            row_weights = None if cells.weights is None else weights[chosen]
            results.append(_of_valid_cells(name, [each[chosen] for each in data], row_weights, **options))
    return results


def _of_valid_cells(name, data, weights, ddof=0, q=0.5, method="linear"):
    x, y = data[0].astype(float), data[-1].astype(float)
    if not len(x):
        return None
    if name in ("min", "max", "sum") and weights is None:
        return {"min": min, "max": max, "sum": sum}[name](number + 0 for number in data[0].tolist())
    if name in ("argmin", "argmax"):
        return min(data[1][data[0] == (min if name == "argmin" else max)(data[0])].tolist()) + 0
    if name == "sum":
        return float(weights @ x)
    counted = slice(None) if weights is None else weights > 0
    if len(x[counted]) <= ddof:
        return None
    if name in ("median", "quantile"):
        return float(np.quantile(x, q, weights=weights, method=method if weights is None else "inverted_cdf"))
    if name == "mean":
        return float(np.average(x, weights=weights))
    # Shifted by one of the cells, constant data has exactly no variance in NumPy too.
    (xx, xy), (_, yy) = np.cov(x - x[counted][0], y - y[counted][0], aweights=weights, ddof=ddof).tolist()
    if name == "corr":
        return xy / math.sqrt(xx * yy) if xx and yy else None
    if name == "intercept":
        return float(np.average(x, weights=weights) - xy / yy * np.average(y, weights=weights)) if yy else None
    if name == "pvalue":
        return _pvalue(x, y) if xx and yy and len(x) > 2 else None
    if name == "slope":
        return xy / yy if yy else None
    return {"var": xx, "std": math.sqrt(xx), "cov": xy}[name]


def _pvalue(y, x):
    from scipy.stats import linregress

    return float(linregress(x - x[0], y - y[0]).pvalue)


def finalized(name, state, **options):
    """The statistic of each row as a Python number. None is missing."""
    values = finalize(Aggregate(name, (), tuple(options.items())), state)
    assert values.data.dtype in (np.float64, np.int64, object)
    return [
        None if is_missing else value for value, is_missing in zip(values.data.tolist(), values.missing(), strict=True)
    ]


def assert_same(name, got, wanted, case):
    """Integers must be equal. Floats may differ by rounding, on the scale of the data where terms cancel."""
    sizes = [np.abs(np.nan_to_num(each.floats(), posinf=0, neginf=0)).max(initial=1) for each in case.cells.operands]
    scale = {"cov": sizes[0] * sizes[-1], "slope": sizes[0] / sizes[-1] * 100, "corr": 1, "sum": sizes[0] * 100}
    scale |= {"intercept": sizes[0] * 1e4, "pvalue": 1e5}
    margin = 0 if name in ("var", "std", "min", "max") else 1e-12 * scale.get(name, sizes[0])
    assert [type(value) for value in got] == [type(value) for value in wanted]
    for ours, theirs in zip(got, wanted, strict=True):
        close = isinstance(theirs, float) and math.isclose(ours, theirs, rel_tol=1e-10, abs_tol=margin)
        assert ours == theirs or close, (got, wanted)


def chunked(state, *operands, axes=None, rows=None, size=1, **more):
    """The named state of whole arrays. By default it has one row."""
    values = tuple(Values(np.asarray(operand)) for operand in operands)
    shape = values[0].data.shape
    axes = tuple(range(len(shape))) if axes is None else axes
    return STATES[state].chunk(Cells(shape, values, **more), axes, rows, size)


def combined(*states):
    """Of states that have the same rows."""
    return type(states[0]).combine(states, [None] * len(states), len(states[0]))
