"""docs/architecture.md is true."""

import ast
import re
import subprocess
import sys
from dataclasses import dataclass
from typing import Self

import numpy as np
import pytest

from cubetally.expressions.values import Values
from cubetally.statistics import registry
from cubetally.statistics.cells import Cells
from cubetally.statistics.fixed_size import FixedSizeState
from cubetally.statistics.groups import Groups
from support.workspace import PROJECT

PACKAGE = PROJECT / "workflow" / "cubetally"
PAGE = (PROJECT / "docs" / "architecture.md").read_text()


def imported_folders(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".")[:2] for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".")[:2] for alias in node.names)


def test_imports_point_one_way():
    layers = re.findall(r"^\| `(\w+)` \|", PAGE.partition("## The package")[2], re.MULTILINE)
    assert set(layers) == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    upward = [
        (str(path.relative_to(PACKAGE)), names[1])
        for at, layer in enumerate(layers)
        for path in (PACKAGE / layer).rglob("*.py")
        for names in imported_folders(path)
        if names[0] == "cubetally" and names[-1] in layers[at + 1 :]
    ]
    assert not upward


@pytest.mark.parametrize(
    ("stage", "unwanted"), [("audit", "numpy"), ("reduce", "numpy"), ("record", "cubetally.engine")]
)
def test_light_jobs_import_little(stage, unwanted):
    code = f"import sys, cubetally.pipeline.stages.{stage}; print(*sys.modules)"
    assert unwanted not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_the_new_statistic_works(workspace, monkeypatch):
    names = {item.__name__: item for item in (dataclass, Cells, Groups, FixedSizeState, Values, registry.defined_where)}
    names |= {"np": np, "Self": Self, "__name__": "builtins"}
    exec(re.search(r"```python\n(.*?)```", PAGE.partition("## Adding a statistic")[2], re.DOTALL)[1], names)
    peaks = names["Peaks"]
    statistic = registry.Statistic(peaks, finalize=names["_peak"], weighted=False, keeps_units=True)
    monkeypatch.setitem(registry.STATISTICS, "peak", statistic)
    monkeypatch.setitem(registry.SIGNATURES, "peak", statistic.signature)
    monkeypatch.setitem(registry.STATES, peaks.name, peaks)

    workspace.netcdf("a.nc", v=("t x", [[-7.0, 1, np.nan], [2, 1, np.nan]]))
    workspace.netcdf("b.nc", v=("t x", [[3.0, -4, np.nan]]))
    np.testing.assert_equal(workspace.ask({"by": ["x"], "columns": {"p": "peak(v)"}}).p.to_numpy(), [7, 4, np.nan])
