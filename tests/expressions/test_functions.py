"""`if`, `fill`, and the syntax of functions along time."""

import numpy as np
import pytest

from cubetally.errors import UserError
from cubetally.expressions.evaluator import evaluate
from cubetally.expressions.parser import parse_column, parse_condition
from cubetally.expressions.tree import Along, Name, leaf_names, names, show
from cubetally.expressions.values import Values
from cubetally.statistics.registry import SIGNATURES

GIVEN = {
    "x": Values(np.array([0.1, np.nan, 3], "f4")),
    "k": Values(np.array([5, 2**63, 7], "u8"), np.array([False, False, True])),
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("if(x > 1, x)", [None, None, 3.0]),
        ("if(x > 1, 1, -1)", [-1, None, 1]),
        ("if(x > 1, k, 300)", [300, None, None]),
        ("if(k > 5, k, x)", [float(np.float32(0.1)), 2.0**63, None]),
        ("if(k > 5, 0.1, 0)", [0.0, 0.1, None]),
        ("if(1, k)", [5, 2**63, None]),
        ("fill(k, -1)", [5, 2**63, -1]),
        ("fill(k, x)", [5.0, 2.0**63, 3.0]),
        ("fill(x, 0) == 0.1", [1, 0, 0]),
        ("fill(x > 1, 0)", [0, 0, 1]),
        ("fill(if(x > 1, 2), 0.5)", [0.5, 0.5, 2.0]),
    ],
)
def test_if_and_fill(text, expected):
    values = evaluate(parse_condition(text), lambda node: GIVEN[node.name])
    found = np.where(values.missing(), None, values.data.astype(object)).tolist()
    assert found == expected
    assert list(map(type, found)) == list(map(type, expected))


def test_functions_along_time_are_leaves_that_parse_back():
    tree = parse_column("max(rolling_sum(diff(x), '5d', center=True, along='step') - lag(y, -2) * y)", SIGNATURES)
    assert names(tree) == ("x", "y")
    assert leaf_names(tree) == ("rolling_sum(diff(x, 1), '5d', center=true, along=step)", "lag(y, -2)", "y")
    assert parse_column(show(tree), SIGNATURES) == tree
    assert parse_condition("diff(x, n=2)") == Along("diff", (Name("x"),), 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("diff(mean(x))", "stands inside an aggregate"),
        ("sum(lag(x))", "write it as lag"),
        ("sum(lag(x, y))", "write it as lag"),
        ("sum(lag(1, 1) + x)", "needs a variable"),
        ("sum(lag(x, 1.5))", "whole number"),
        ("sum(rolling_sum(x, 0))", "whole number from 1"),
        ("sum(rolling_sum(x, '-1d'))", "longer than"),
        ("sum(rolling_sum(x, '5 parsecs'))", "not a duration"),
        ("sum(rolling_sum(x, 3, center=2))", "true or false"),
        ("sum(lag(x, 3, center=true))", "option of lag"),
        ("sum(if(x))", "write it as if"),
        ("quantile(x, 0.5, method=3)", "a word in quotes"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(UserError, match=message):
        parse_column(text, SIGNATURES)
