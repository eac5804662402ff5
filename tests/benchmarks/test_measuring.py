"""The benchmarks' instruments notice what they are there to notice."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from benchmarks.answers import Disagreement, require_equal
from benchmarks.meter import CommandFailed, Usage, measure
from benchmarks.results import Result, markdown, summary
from benchmarks.watching import opened_chunks

TABLE = pd.DataFrame({"season": ["DJF", "MAM"], "count": [10**12, 5], "mean": [280.0, 290.0]})


def test_rows_may_come_in_another_order_with_float32_rounding():
    found = TABLE.assign(season=pd.Categorical(TABLE["season"], ["MAM", "DJF"]), mean=TABLE["mean"] + 3e-5)
    require_equal(found[::-1], TABLE, "t")


@pytest.mark.parametrize(
    ("found", "message"),
    [
        (TABLE[:1], "1 rows, expected 2"),
        (TABLE.assign(season=["DJF", "SON"]), "season is SON"),
        (TABLE.assign(count=[10**12 + 1, 5]), "count is 1000000000001"),
        (TABLE.assign(mean=[280.0, 290.01]), "mean is 290.01.*MAM"),
        (TABLE.assign(mean=[np.nan, 290.0]), "mean is nan"),
    ],
)
def test_a_different_answer_is_refused(found, message):
    with pytest.raises(Disagreement, match=message):
        require_equal(found, TABLE, "t")


def test_peak_memory_is_that_of_the_largest_descendant_and_not_of_the_caller(tmp_path):
    ballast = b"x" * 300_000_000
    job = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'size = 10**8; b\"x\" * size'])"
    usage = measure([sys.executable, "-c", job], tmp_path / "log", tmp_path)
    assert 100 < usage.process_mb <= usage.tree_mb < len(ballast) / 1e6


def test_a_failed_command_shows_its_output(tmp_path):
    with pytest.raises(CommandFailed, match="no such table"):
        measure([sys.executable, "-c", "raise SystemExit('no such table')"], tmp_path / "log", tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
def test_only_opened_chunks_are_seen(tmp_path):
    for name in (".zarray", "0.0", "0.1"):
        (tmp_path / name).touch()
    with opened_chunks([tmp_path]) as opened:
        subprocess.run(["cat", ".zarray", "0.1"], cwd=tmp_path, check=True)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) == 0
    assert opened == ["0.1"]


def test_runs_are_summed_up_by_each_sides_median_without_the_first():
    times = [(9, 1, True), (3, 40, True), (1, 20, False), (2, 10, True)]
    first, *later = (
        Result("Sums", Usage(ours, 0, 0, 0), "xarray", Usage(theirs, 0, 0, 0), conditions={"small": met})
        for ours, theirs, met in times
    )
    found = summary(first, later)
    assert (found.ours.seconds, found.theirs.seconds, found.first.seconds) == (2, 20, 9)
    assert found.conditions == {"small": False}


def test_a_missed_target_is_marked():
    ours, theirs = Usage(2, 3, 100, 250), Usage(10, 19, 900, 900)
    row = markdown([Result("Sums", ours, "xarray", theirs, 6, {"small": True})]).splitlines()[-1]
    assert (
        row == "| Sums | xarray | 10.0 s | 2.0 s | 5.00x | 6x: **missed** |  | 100 MB | 250 MB | 900 MB | small: met |"
    )
