"""Over random files and configs, no process outgrows `memory_mb`, unless the work is refused with a value that does."""

import json
import random
import re
import subprocess
import sys

import numpy as np
import pytest

from support.workspace import one_table

# A process starts with the peak of its parent, so a small one stands between pytest and what is measured.
MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
sys.exit(status)
"""
CALL = "import cubetally, json, sys; cubetally.table('data', cores=2, **json.loads(sys.argv[1]))"
SHAPES = [(4, 500, 600), (200, 90, 120), (1, 3000, 4000), (3_000_000, 1, 1)]
QUICK = (4, 13)  # seeds: 300 subsets, and one large chunk
STATISTICS = ["mean({})", "std({})", "max({})", "median({})"]


def write_file(workspace, draw):
    """Writes a file of a random shape and chunks, and returns its sizes."""
    shape = draw.choice(SHAPES)
    chunks = [max(size // draw.choice([1, 1, 4, 30]), 1) for size in shape]
    workspace.netcdf(
        "a.nc",
        storage={"v": {"chunksizes": chunks}},
        time=("time", np.arange(shape[0], dtype="f8"), {"units": "minutes since 2001-01-01"}),
        v=("time y x", np.random.default_rng(0).integers(0, 5000, shape, "i2").astype("f4")),
    )
    return dict(zip(("time", "y", "x"), shape, strict=True))


def random_table(draw, sizes):
    """A table with many columns or many subsets, and its groupings."""
    columns, subsets = draw.choice([(1, 0), (3, 0), (40, 0), (1, 300), (3, 20)])
    operands = ["v", "v", "v", "rolling_mean(v, 3)"] if sizes["time"] > 3 else ["v"]
    statistic, operand = draw.choice(STATISTICS[: 4 if columns < 40 and subsets < 300 else 3]), draw.choice(operands)
    table = {
        "by": draw.sample(["time.date", "y", "x", "v"], draw.choice([0, 1, 1, 2])),
        "columns": {f"c{k}": statistic.format(f"{operand} * {k + 1}") for k in range(columns)},
    }
    if not subsets:
        return table, {}
    along, length = draw.choice([("x", sizes["x"]), ("v", 5000)] if subsets < 300 else [("x", sizes["x"])])
    overlapping = {f"s{k}": {along: {"min": k * length // subsets}} for k in range(subsets)}
    return table | {"by": ["s", *table["by"][:1]]}, {"s": {"subsets": overlapping}}


def measured(workspace, table, top, in_workflow):
    """The peak of the largest process in MB, and the error, if there is one."""
    command = [sys.executable, "-c", CALL, json.dumps(table | top)]
    if in_workflow:
        command = workspace.command(one_table(table, top), "--cores", "2")
    done = subprocess.run(
        [sys.executable, "-c", MEASURE, *command], cwd=workspace.folder, capture_output=True, text=True
    )
    return int(done.stdout.split()[-1]), done.stderr if done.returncode else None


@pytest.mark.parametrize(
    "seed", [pytest.param(at, marks=() if at in QUICK else pytest.mark.faults) for at in range(30)]
)
def test_the_peak_is_within_memory_mb(workspace, seed):
    draw = random.Random(seed)
    table, groupings = random_table(draw, write_file(workspace, draw))
    memory_mb = draw.choice([350, 500])
    while memory_mb <= 1000:
        peak, error = measured(workspace, table, {"memory_mb": memory_mb, "groupings": groupings}, seed % 3 == 2)
        print(f"{peak} of {memory_mb} MB")
        assert peak <= memory_mb, (table, error)
        if error is None:
            return
        wanted = re.search(r"set `memory_mb: (\d+)`", error)
        assert wanted and int(wanted[1]) > memory_mb, error
        memory_mb = int(wanted[1])
