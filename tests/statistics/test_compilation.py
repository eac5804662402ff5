"""Kernels are compiled once, and still work where nothing can be written or Numba has changed."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numpy as np
import pytest

from cubetally.statistics import compilation

JOB = """
import sys
import numpy as np
from cubetally.expressions.values import Values
from cubetally.statistics.cells import Cells
from cubetally.statistics.registry import STATES

data = np.full(int(sys.argv[1]), 3, np.uint16)
total = STATES["sums"].chunk(Cells(data.shape, (Values(data),)), (0,), None, 1).total[0]
print(total, *(name for name in ("llvmlite", "numba") if name in sys.modules))
"""


def job(cells, cache, warnings="error", **variables):
    variables = os.environ | variables | {"NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-W", warnings, "-c", JOB, str(cells)]
    return subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


@pytest.fixture
def blocked(tmp_path):
    """No folder can be made under a file, not even by root."""
    (tmp_path / "file").touch()
    return tmp_path / "file"


@pytest.fixture
def read_only_install(tmp_path, blocked, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(compilation, "__file__", str(blocked / "compilation.py"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))


def test_only_the_first_job_with_a_large_block_imports_numba_until_the_cache_is_damaged(tmp_path):
    assert job(1000, tmp_path) == ["3000"]
    assert job(10**6, tmp_path) == ["3000000", "llvmlite", "numba"]
    assert job(10**6, tmp_path) == ["3000000", "llvmlite"]

    (entry,) = (tmp_path / "cubetally").iterdir()
    intact = entry.read_bytes()
    entry.write_bytes(intact[:200] + bytes(100) + intact[300:-50])
    assert job(10**6, tmp_path) == ["3000000", "llvmlite", "numba"]
    assert len(entry.read_bytes()) == len(intact)


def test_a_job_needs_no_cache_and_ignores_numbas_debugging_switches(blocked):
    assert job(10**6, blocked, NUMBA_DISABLE_JIT="1", NUMBA_BOUNDSCHECK="1") == ["3000000", "llvmlite", "numba"]


def test_a_job_works_with_numbas_optimiser_off_and_caches_nothing(tmp_path):
    assert job(10**6, tmp_path, "ignore", NUMBA_OPT="0") == ["3000000", "llvmlite", "numba"]
    assert not list(tmp_path.glob("cubetally/kernel-*"))


def test_a_read_only_install_caches_at_home(read_only_install, tmp_path):
    compilation.save("key", b"code")
    assert (tmp_path / "home/cubetally/key").exists()
    assert compilation.load("key") == b"code"


def test_a_read_only_home_caches_in_a_temporary_folder_while_it_is_private(read_only_install, blocked, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    compilation.save("key", b"code")
    assert compilation.load("key") == b"code"
    next(blocked.parent.glob("cubetally-*")).chmod(0o777)
    assert compilation.load("key") is None


def test_damaged_code_is_never_loaded(read_only_install, tmp_path):
    compilation.save("key", b"code")
    path = tmp_path / "home/cubetally/key"
    path.write_bytes(path.read_bytes()[:-1])
    assert compilation.load("key") is None


def build(change):
    def loop(numbers):
        numbers[0] = change(numbers[0])

    return loop


def test_a_changed_function_is_compiled_anew_even_by_threads_at_once(read_only_install):
    def run(change):
        numbers = np.array([10])
        compilation.call(build, (change,), numbers)
        return numbers[0]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, [lambda x: x + 1, lambda x: x + 2, lambda x: x - 2])) == [11, 12, 8]


def test_a_loop_that_needs_numba_at_run_time_runs_but_is_not_cached(read_only_install, tmp_path):
    def check(x):
        if x:
            raise ValueError
        return x + 1

    numbers = np.array([0])
    with pytest.warns(RuntimeWarning, match="needs Numba to run"):
        compilation.call(build, (check,), numbers)
    assert numbers[0] == 1
    assert not list(tmp_path.rglob("kernel-*"))


@pytest.mark.parametrize(
    "gone",
    [
        "numba.core.ccallback.CFunc.inspect_llvm",
        "llvmlite.binding.ObjectFileRef",
        "llvmlite.binding.ExecutionEngine.add_object_file",
    ],
)
def test_plain_numba_takes_over_when_internals_are_gone(read_only_install, tmp_path, monkeypatch, gone):
    monkeypatch.delattr(gone)
    numbers = np.array([10])
    with pytest.warns(RuntimeWarning, match="cannot be cached.*AttributeError"):
        compilation.call(build, (lambda x: x * 3,), numbers)
    assert numbers[0] == 30
    assert not list(tmp_path.rglob("kernel-*"))


def test_machine_code_without_its_entry_point_is_not_called(read_only_install, monkeypatch):
    monkeypatch.setattr("llvmlite.binding.ExecutionEngine.add_object_file", lambda engine, code: None)
    numbers = np.array([10])
    with pytest.warns(RuntimeWarning, match="no entry point"):
        compilation.call(build, (lambda x: x * 4,), numbers)
    assert numbers[0] == 40


SOURCE = """
OUTER, INNER, EDGES, TABLE = 1, 2, (3, 4), np.arange(2000)
limits.MOST = 5

def make(enclosed):
    def step(x, default=6):
        return x + OUTER + EDGES[0] + TABLE[x] + limits.MOST + enclosed + default - 7  # a remark
    return step

def build(step):
    def loop(numbers):
        numbers[0] = step(numbers[0]) * INNER
    return loop

step = make(8)
"""


def key_of(source):
    names = {"np": np, "limits": ModuleType("limits")}
    exec(source, names)
    return compilation.cache_key(names["build"], (names["step"],), (np.dtype("i8"),), ())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 1,", "= 1.0,"),
        (" 2,", " 9,"),
        ("(3,", "(9,"),
        ("np.arange(2000)", "np.arange(2000) + (np.arange(2000) == 1000)"),
        ("= 5", "= 9"),
        ("=6", "=9"),
        ("- 7", "- 9"),
        ("- 7", "+ 7"),
        ("(8)", "(9)"),
        ("* INNER", "/ INNER"),
    ],
)
def test_the_key_changes_with_anything_that_the_loop_uses(old, new):
    assert key_of(SOURCE.replace(old, new)) != key_of(SOURCE)


def test_the_key_ignores_comments_but_not_numbas_switches(monkeypatch):
    key = key_of(SOURCE)
    assert key_of(SOURCE.replace("a remark", "another\n")) == key
    monkeypatch.setenv("NUMBA_LOOP_VECTORIZE", "0")
    assert key_of(SOURCE) != key
