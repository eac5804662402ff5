import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cubetally.errors import UserError
from cubetally.expressions.evaluator import evaluate, holds
from cubetally.expressions.parser import parse_condition
from cubetally.expressions.tree import Name, Number, Operation
from cubetally.expressions.values import Values

NAN = math.nan


def computed(text, **arrays):
    given = {name: array if isinstance(array, Values) else Values(np.asarray(array)) for name, array in arrays.items()}
    return evaluate(parse_condition(text), lambda node: given[node.name])


def cells(values):
    """As Python numbers, with None where missing."""
    return np.where(values.missing(), None, values.data.astype(object)).tolist()


def masked(dtype, *numbers):
    stored = [np.iinfo(dtype).max if number is None else number for number in numbers]
    return Values(np.array(stored, dtype), np.array([number is None for number in numbers]))


@pytest.mark.parametrize(
    "text, x, expected",
    [
        ("x * x", np.array([200, 100], "u1"), [40000, 10000]),
        ("x - 150", np.array([200, 100], "u1"), [50, -50]),
        ("-x", np.array([2**64 - 1], "u8"), [1 - 2**64]),
        ("abs(x)", np.array([-(2**63)], "i8"), [2**63]),
        ("x + 1", np.array([2**53], ">i8"), [2**53 + 1]),
        ("x ** 3", np.array([3**30], "i8"), [3**90]),
        ("x ** -1", np.array([2, 0]), [0.5, None]),
        ("x + x", np.array([True, False]), [2, 0]),
        ("(x > 0) + (x > 1) - 1", np.array([0, 2], "u1"), [-1, 1]),
        ("x > -1", np.array([0, 2**64 - 1], "u8"), [1, 1]),
        ("x < 100000000000000000000", np.array([5], "i1"), [1]),
        ("x / 2", np.array([1, 3]), [0.5, 1.5]),
        ("1 / x", np.array([0.0, -0.0, 4]), [None, None, 0.25]),
        ("x + 1 / 0", np.array([1]), [None]),
        ("log10(x)", np.array([100, 0, -1]), [2, None, None]),
        ("sqrt(x)", np.array([4, -4], "f4"), [2, None]),
        ("exp(x) + sin(x) + cos(x) + log(x + 1)", np.array([0], "u1"), [2]),
        ("x ** 0", np.array([NAN, 3]), [None, 1]),
        ("1 ** x", np.array([NAN, 3]), [None, 1]),
        ("x != 1", np.array([NAN, 3]), [None, 1]),
        ("not x", np.array([NAN, 0, 2]), [None, 1, 0]),
        ("1 or x", masked("i2", None, 0), [None, 1]),
        ("maximum(x, 0)", np.array([NAN, -3]), [None, 0]),
        ("x == 0.1", np.array([0.1], "f4"), [1]),
        ("abs(x) <= 0.1", np.array([-0.1], "f4"), [1]),
        ("x < 1e300", np.array([3e38, np.inf], "f4"), [1, 0]),
        ("x + 0.5", np.array([2**24], "f4"), [2**24 + 0.5]),
        ("x == 'a'", np.array(["a", "b"]), [1, 0]),
        ("x * 2 > 3", np.array(2), 1),
    ],
)
def test_values(text, x, expected):
    assert cells(computed(text, x=x)) == expected


def test_a_fill_value_does_not_slow_integers_down():
    result = computed("x * 2", x=masked("i8", None, 4))
    assert (result.data.dtype, cells(result)) == (np.int64, [None, 8])


def test_a_condition_fails_where_it_is_missing():
    assert holds(computed("x != 1", x=masked("i4", None, 1, 2))).tolist() == [False, False, True]
    assert holds(computed("x", x=[NAN, 0, -1])).tolist() == [False, False, True]


@pytest.mark.parametrize("text", ["site + 1", "site == 1", "x == 'a'", "site"])
def test_text_is_not_a_number(text):
    with pytest.raises(UserError, match="text"):
        holds(computed(text, site=["a"], x=[1]))


RULES = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: float(a) / float(b) if b else None,
    "minimum": lambda a, b: type(a + b)(min(a, b)),
    "maximum": lambda a, b: type(a + b)(max(a, b)),
    "<": lambda a, b: int(type(a + b)(a) < type(a + b)(b)),
    "==": lambda a, b: int(type(a + b)(a) == type(a + b)(b)),
    "and": lambda a, b: int(bool(a and b)),
    "or": lambda a, b: int(bool(a or b)),
    "neg": operator.neg,
    "abs": abs,
    "not": lambda a: int(not a),
}
UNARY = ["neg", "abs", "not"]
SHAPES = {"a": (2, 3), "b": (2, 1), "c": (3,), "d": ()}


def in_python(node, cell):
    if isinstance(node, Name | Number):
        return cell[node.name] if isinstance(node, Name) else node.value
    operands = [in_python(operand, cell) for operand in node.operands]
    return None if None in operands else RULES[node.operator](*operands)


@st.composite
def arrays(draw, shape):
    dtype = np.dtype(draw(st.sampled_from(["u1", "i1", ">u2", "i4", "i8", "u8", "f4", ">f8"])))
    if dtype.kind == "f":
        elements = st.sampled_from([NAN, 0, 0.5, -3, 1e6])
    else:
        elements = st.sampled_from([int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), 0, 1, 7])
    size = math.prod(shape)
    data = np.array(draw(st.lists(elements, min_size=size, max_size=size)), dtype).reshape(shape)
    data.flags.writeable = False
    if dtype.kind == "f" or draw(st.booleans()):
        return Values(data)
    return Values(data, np.array(draw(st.lists(st.booleans(), min_size=size, max_size=size))).reshape(shape))


TREES = st.recursive(
    st.sampled_from([*map(Name, [*SHAPES, *SHAPES]), *map(Number, [0, 2, -300, 0.25, 2**70])]),
    lambda operands: (
        st.builds(Operation, st.sampled_from(sorted(RULES.keys() - UNARY)), st.tuples(operands, operands))
        | st.builds(Operation, st.sampled_from(UNARY), st.tuples(operands))
    ),
    max_leaves=6,
)


@settings(max_examples=300)
@given(TREES, st.fixed_dictionaries({name: arrays(shape) for name, shape in SHAPES.items()}))
def test_arrays_agree_with_python_cell_by_cell(tree, operands):
    def flat(values):
        return cells(values.rearranged(lambda array: np.broadcast_to(array, (2, 3)).ravel()))

    columns = {name: flat(values) for name, values in operands.items()}
    expected = [in_python(tree, {name: column[at] for name, column in columns.items()}) for at in range(6)]
    assert flat(evaluate(tree, lambda node: operands[node.name])) == expected
