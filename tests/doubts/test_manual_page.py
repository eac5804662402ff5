"""docs/doubts.md has a row for each kind of doubt, and no other."""

import ast
import re

from support.workspace import PROJECT


def test_the_page_lists_every_kind():
    trees = (ast.parse(text) for path in (PROJECT / "workflow").rglob("*.py") if "Doubt(" in (text := path.read_text()))
    calls = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]
    kinds = {ast.literal_eval(call.args[0]) for call in calls if getattr(call.func, "id", None) == "Doubt"}
    rows = re.findall(r"^\| (?!Doubt )([^|]+) \|", (PROJECT / "docs/doubts.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted(kinds)
