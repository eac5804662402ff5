"""A config that multiplies itself is refused before anything writes it out."""

import pytest
import yaml

import cubetally
from cubetally.config.document import parse_value, reread
from cubetally.config.loading import load_settings
from cubetally.errors import UserError


def nested(first, level):
    """Nine levels, each of which holds the one before nine times."""
    return "\n".join([f"a0: &a0 {first}", *(f"a{k}: &a{k} {level % (f'*a{k - 1}, ' * 9)}" for k in range(1, 10))])


@pytest.mark.parametrize(
    "text, words",
    [
        (nested("[1]", "[%s]"), "repeats more than 1,000,000 values"),
        (nested("{x: 1}", "{<<: [%s]}"), "repeats more than 1,000,000 values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 2000}]", "repeats more than 1,000,000 values"),
        ("a: &a [1, *a]", "contains itself"),
    ],
    ids=["lists", "merges", "text", "cycle"],
)
def test_a_file_is_refused_before_it_is_written_out(text, words):
    with pytest.raises(UserError, match=f"my.yaml, the config {words}"):
        parse_value(text, "my.yaml")


@pytest.mark.parametrize(
    "call",
    [
        load_settings,
        cubetally.run,
        lambda config: reread(config, []),
        lambda config: cubetally.table(".", select=config),
    ],
)
def test_so_is_a_dict(call):
    with pytest.raises(UserError, match="repeats more than"):
        call(yaml.safe_load(nested("[1]", "[%s]")))


def test_aliases_within_the_limit_are_read():
    assert parse_value("a: &a {x: [1, 2]}\nb: {<<: *a, y: *a}", "")["b"] == {"x": [1, 2], "y": {"x": [1, 2]}}
