import json

import pytest
import yaml

from cubetally.config.document import read_config, reread
from cubetally.errors import UserError


@pytest.fixture
def saved(tmp_path):
    def save(content, name="my.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(saved, encoding, newline):
    assert read_config(saved(f"a:{newline}  b: Zürich{newline}".encode(encoding))) == {"a": {"b": "Zürich"}}


def test_values_stay_as_typed(saved):
    texts = ["NO", "on", "010", "12:30", "1.10", "2001_01", "470e6", "2001-02-30", "="]
    found = read_config(saved(f"a: [{', '.join(texts)}]\nb: [True, -3, 0x1F, 0.25, -.inf, null]\n850: x\non: y"))
    assert found == {"a": texts, "b": [True, -3, 31, 0.25, -float("inf"), None], "850": "x", "on": "y"}


def test_commas_within_brackets_do_not_end_an_expression(saved):
    found = read_config(saved("c: {a: quantile(u, 0.9), b: quantile(minimum(u, v), 0.9) * 2, n: count(u)}"))
    assert found["c"] == {"a": "quantile(u, 0.9)", "b": "quantile(minimum(u, v), 0.9) * 2", "n": "count(u)"}


def test_anchors_may_be_merged_and_overridden(saved):
    assert read_config(saved("a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}"))["b"] == {"x": 1, "y": 3}


def test_json_with_tabs(saved):
    assert read_config(saved(json.dumps({"a": {"b": 1e20}}, indent="\t"))) == {"a": {"b": 1e20}}


@pytest.mark.parametrize(
    "content, said",
    [
        ("tables:\n  t: 1\n  u: 2\n  t: 3", "line 4: the key 't' is on line 2"),
        ('{"a": 1, "a": 2}', "twice"),
        ("a:\n\tb: 1", "line 2.*spaces"),
        ("a: 1\nfiles: *.nc", "line 2.*quotes"),
        ("labels: {model}_x.nc", "quotes"),
        ('files: "C:\\data"', "single quotes"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a: \x07", "not valid YAML"),
        ("a: " + "[" * 2000, "deeply"),
        ("", "not a config"),
        ("- a", "not a config"),
        (b"CDF\x01\0\0\0\0", "binary"),
        ("a: Москва".encode("cp1251"), "UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_configs(saved, content, said):
    with pytest.raises(UserError, match=f"my.yaml.*{said}"):
        read_config(saved(content))


def test_absent_config(tmp_path):
    with pytest.raises(UserError, match="No such file"):
        read_config(tmp_path / "none.yaml")


def test_reread_mends_the_files_and_keeps_the_command_line(saved):
    first = saved("output: a\nt: {member: 010, NO: {x: 1}, level: 5}", "first.yaml")
    second = saved("t: {country: NO}", "second.yaml")
    given = {"output": "b", "memory_mb": 9, "t": {"member": 8, False: {"x": 1}, "level": 6, "country": False}}
    assert reread(given, [first, second]) == {
        "output": "b",
        "memory_mb": 9,
        "t": {"member": "010", "NO": {"x": 1}, "level": 6, "country": "NO"},
    }


def test_reread_notices_a_repeated_key(saved):
    path = saved("tables:\n  t: 1\n  t: 2")
    with pytest.raises(UserError, match="line 3"):
        reread(yaml.safe_load(path.read_text()), [path])


@pytest.mark.parametrize("content", ["__use_yte__: true\noutput: ?'a' * 2", "other: 1\nother: 2"])
def test_reread_leaves_templates_and_other_workflows_alone(saved, content):
    assert reread({"output": "aa"}, [saved(content)]) == {"output": "aa"}
