"""Kernels are compiled once, and still work where nothing can be written."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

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
total = STATES["sums"].lift(Cells(data.shape, (Values(data),)), (0,), None, 1).total[0]
print(total, *(name for name in ("llvmlite", "numba") if name in sys.modules))
"""


def job(cells, cache, **variables):
    variables = os.environ | variables | {"NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-W", "error", "-c", JOB, str(cells)]
    return subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


@pytest.fixture
def blocked(tmp_path):
    """No folder can be made under a file, not even by root."""
    (tmp_path / "file").touch()
    return tmp_path / "file"


@pytest.fixture
def read_only_install(tmp_path, blocked, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(compilation, "__file__", str(blocked / "code_cache.py"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))


def test_only_the_first_job_with_a_large_block_imports_numba(tmp_path):
    assert job(1000, tmp_path) == ["3000"]
    assert job(10**6, tmp_path) == ["3000000", "llvmlite", "numba"]
    assert job(10**6, tmp_path) == ["3000000", "llvmlite"]


def test_a_job_needs_no_cache_and_ignores_numbas_debugging_switch(blocked):
    assert job(10**6, blocked, NUMBA_DISABLE_JIT="1") == ["3000000", "llvmlite", "numba"]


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


def test_a_loop_that_needs_numba_at_run_time_is_refused(read_only_install):
    def check(x):
        if x:
            raise ValueError
        return x

    with pytest.raises(NotImplementedError, match="a job without Numba"):
        compilation.call(build, (check,), np.array([0]))
