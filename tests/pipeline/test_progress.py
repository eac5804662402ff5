"""What a long run says of itself."""

import time

import pytest

from cubetally.pipeline.cache.manifests import Job
from cubetally.pipeline.driver.progress import progress_line
from cubetally.pipeline.paths import OutputPaths
from cubetally.system.atomic import write_bytes

GB = 10**9
JOBS = {
    "convert-a": Job("convert", b"", seconds=100, sizes=(GB, GB), files=(1, 1)),
    "reduce-a": Job("reduce", b"", seconds=100, sizes=(GB,), files=(1,)),
    "reduce-b": Job("reduce", b"", seconds=100, sizes=(GB // 2, GB // 2), files=(0.5, 0.5)),
    "aggregate-a": Job("aggregate", b""),
    "aggregate-b": Job("aggregate", b""),
}


@pytest.fixture
def paths(tmp_path):
    return OutputPaths(tmp_path)


def line_after(paths, seconds, *finished):
    for name in finished:
        write_bytes(paths.marker(name), b"")
    return progress_line(paths, JOBS, time.time() - seconds)


def test_no_time_is_promised_before_anything_is_done(paths):
    expected = "Progress: converted 0 of 2 files (0 bytes of 2 GB), reduced 0 of 2 files (0 bytes of 2 GB)."
    assert line_after(paths, 10) == expected


def test_the_time_left_follows_the_pace_so_far(paths):
    write_bytes(paths.progress / "reduce-b", b"1")
    assert line_after(paths, 600, "convert-a") == (
        "Progress: converted 2 of 2 files (2 GB of 2 GB), reduced 0 of 2 files (500 MB of 2 GB); "
        "about 10 min of reading left."
    )


def test_a_note_that_is_being_written_counts_as_nothing(paths):
    write_bytes(paths.progress / "convert-a", b"")
    assert "converted 0 of 2 files" in line_after(paths, 10)


def test_tables_and_figures_follow_the_reading(paths):
    write_bytes(paths.figures / "a.png", b"")
    line = line_after(paths, 10, "convert-a", "reduce-a", "reduce-b", "aggregate-a")
    assert line == "Progress: all files are read, made 1 of 2 tables, drew 1 figure."
    assert "figure" not in line_after(paths, -10)
