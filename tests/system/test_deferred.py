"""A deferred import happens on first use, and `cubetally run` starts without pandas."""

import subprocess
import sys

from cubetally.system.deferred import deferred


def test_the_module_is_imported_when_it_is_used(tmp_path, monkeypatch):
    (tmp_path / "seldom.py").write_text("answer = 42")
    monkeypatch.syspath_prepend(tmp_path)
    with deferred("seldom"):
        import seldom
    assert "seldom" not in sys.modules
    assert seldom.answer == 42
    assert sys.modules.pop("seldom") is not seldom


def test_a_module_that_is_there_is_left_alone():
    with deferred("subprocess"):
        assert sys.modules["subprocess"] is subprocess
    assert sys.modules["subprocess"] is subprocess


def test_snakemake_starts_without_pandas_and_its_plugin_can_still_use_it():
    code = """
import sys
from cubetally.pipeline.driver.snakemake_adapter import CommandLine
CommandLine("Snakefile", [])
print("pandas" in sys.modules)
from snakemake_executor_plugin_slurm.efficiency_report import parse_maxrss
print(parse_maxrss("2G"))
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["False", "2048.0"]
