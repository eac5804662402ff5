import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubetally.errors import UserError
from cubetally.expressions.parser import parse_column, parse_condition
from cubetally.expressions.tree import (
    COMPARISONS,
    Aggregate,
    Name,
    Number,
    Operation,
    Text,
    aggregates,
    names,
    show,
    substitute,
)
from cubetally.limits import EXPRESSION_CHARACTERS, EXPRESSION_DEPTH
from cubetally.statistics.registry import SIGNATURES


def column(text):
    return parse_column(text, SIGNATURES)


@pytest.mark.parametrize(
    "text, bracketed",
    [
        ("a - b - c", "(a - b) - c"),
        ("a / b * c", "(a / b) * c"),
        ("a + b * c", "a + (b * c)"),
        ("a ** b ** c", "a ** (b ** c)"),
        ("-a ** 2", "-(a ** 2)"),
        ("-2 ** a", "-(2 ** a)"),
        ("a ** -b * c", "(a ** (-b)) * c"),
        ("not a == b", "not (a == b)"),
        ("a or b and not c", "a or (b and (not c))"),
        ("0 < a <= 5", "(0 < a) and (a <= 5)"),
        ("a < b < c < d", "((a < b) and (b < c)) and (c < d)"),
        ("a >\n  1_000", "a > 1000"),
    ],
)
def test_operators_bind_as_in_python(text, bracketed):
    assert parse_condition(text) == parse_condition(bracketed)


def test_options_are_given_by_position_or_name():
    x = (Name("x"),)
    assert column("quantile(x, 0.9)") == column("quantile(x, q=.9)") == Aggregate("quantile", x, (("q", 0.9),))
    assert column("std(x)") == Aggregate("std", x, (("ddof", 0),))


def test_odd_names_and_text():
    assert names(column("mean(`ku/swh` + `2t` + `and` + température + start.month)")) == (
        "ku/swh",
        "2t",
        "and",
        "température",
        "start.month",
    )
    assert parse_condition("site != 'O''Hare'") == Operation("!=", (Name("site"), Text("O'Hare")))


def test_equal_aggregates_are_listed_once_but_whole_numbers_differ_from_floats():
    found = aggregates(column("sum(x * 2) / sum(x*2) + sum(x * 2.0)"))
    assert [show(each) for each in found] == ["sum(x * 2)", "sum(x * 2.0)"]


def test_substitute_renames_at_once():
    assert show(substitute(column("cov(a, b + c)"), {"a": "b", "b": "x/y"})) == "cov(b, `x/y` + c)"


@pytest.mark.parametrize(
    "text, said",
    [
        ("maen(x)", "Did you mean 'mean'"),
        ("MEAN(x)", "Did you mean 'mean'"),
        ("x", "outside an aggregate"),
        ("mean(x) - y", "'y' stands outside"),
        ("1 + 2", "needs an aggregate"),
        ("mean(x - mean(x))", "inside another aggregate"),
        ("max(a, b)", "maximum"),
        ("mean(x ^ 2)", r"write '\*\*'"),
        ("mean(qc = 0)", "write '=='"),
        ("mean(a > 0 & b > 0)", "write 'and'"),
        ("mean(x", "ends where"),
        ("mean(x))", "expected an operator"),
        ("mean(`x)", "never closed"),
        ("mean('x')", "backticks"),
        ("mean(2t)", "`2t`"),
        ("mean(time > 2001-06-01)", "looks like a date"),
        ("mean(x * 1e999)", "too large"),
        ("count(1)", "needs a variable"),
        ("quantile(x)", "q must be given"),
        ("quantile(x, y)", "plain number"),
        ("quantile(x, 0.5, q=0.6)", "twice"),
        ("std(x, dof=1)", "Did you mean 'ddof'"),
        ("corr(x)", r"corr\(a, b\)"),
        ("mean(sqrt(a, b))", r"sqrt\(a\)"),
        ("mean(__import__('os').getcwd())", "unknown function '__import__'"),
        ("mean(" + "(" * EXPRESSION_DEPTH + "x" + ")" * EXPRESSION_DEPTH + ")", "levels"),
        ("mean(x" + "+x" * EXPRESSION_DEPTH + ")", "levels"),
        ("mean(" + "(1<" * 30 + "x" + "<2)" * 30 + ")", "levels"),
        ("x" * (EXPRESSION_CHARACTERS + 1), "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_explained(text, said):
    with pytest.raises(UserError, match=said):
        column(text)


def test_a_condition_has_no_aggregates():
    with pytest.raises(UserError, match="in a condition"):
        parse_condition("x > mean(x)", SIGNATURES)


def test_the_mark_stands_under_the_mistake():
    with pytest.raises(UserError) as caught:
        column("sum(a) % sum(b)")
    _, line, mark = str(caught.value).splitlines()
    assert line[mark.index("^")] == "%"


def _operations(operands):
    def of(operators, count):
        return st.builds(Operation, st.sampled_from(operators), st.tuples(*[operands] * count))

    negated = operands.filter(lambda node: not isinstance(node, Number)).map(lambda node: Operation("neg", (node,)))
    return of([*"+-*/", "**", "and", "or", "minimum", *COMPARISONS], 2) | of(["not", "abs"], 1) | negated


LEAVES = st.builds(Name, st.text(min_size=1, max_size=4) | st.sampled_from(["x", "or", "a.b"])) | st.builds(
    Number, st.integers(-999, 999) | st.floats(allow_nan=False, allow_infinity=False)
)


@given(st.recursive(LEAVES, _operations, max_leaves=8))
def test_shown_text_parses_back(tree):
    assert parse_condition(show(tree)) == tree


@given(st.lists(st.sampled_from([*"x1.e(),=<-*`' ", "mean(", "quantile(", "q=", "not ", "0" * 400]), max_size=12))
def test_any_text_parses_or_is_refused(pieces):
    try:
        tree = column("mean(" + "".join(pieces) + ")")
    except UserError as error:
        assert str(error)
    else:
        assert column(show(tree)) == tree
