"""Runs `main` of one of our modules, from this copy of the package, with any Python that has the dependencies.

Putting the package's parent on PYTHONPATH would do too, but would leak all of site-packages into a conda environment.
"""

import gc
import os
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from typing import NoReturn

COLLECT_AFTER = 10_000  # new objects. With Python's 700, each job spends about 40 ms more on collecting garbage

server: str | None = None  # the address of the fork server that this process has started, or was forked from


def command(module: str, python: str = sys.executable, server: str | None = None) -> list[str]:
    """The command line that runs the module's `main`, with any arguments that are added to it.

    With the address of a fork server, a fork of that runs it.
    """
    script = os.path.abspath(__file__)
    client = [python, "-IS", os.path.join(os.path.dirname(script), "forkclient.py"), server] if server else []
    return [*client, python, "-P", script, module]


def run(arguments: list[str]) -> NoReturn:
    """Calls `main` of the module that the first argument names, and ends this process with its result."""
    try:
        status = import_module(arguments[0]).main(arguments[1:])
    except KeyboardInterrupt:  # reaches every job at once, and each would print a traceback
        status = 130
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # unloading the libraries takes longer than many jobs do


def tune_process() -> None:
    """Shorten the start of a process that is ours alone. Call it before NumPy is imported."""
    # Our own threads do the work; a pool for BLAS would only cost time to start.
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    sys.dont_write_bytecode = False  # every job is a new process, and imports take three times as long without
    gc.set_threshold(COLLECT_AFTER)


def _import_package() -> None:
    folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = spec_from_file_location("cubetally", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules["cubetally"] = package = module_from_spec(spec)
    spec.loader.exec_module(package)


if __name__ == "__main__":
    tune_process()
    _import_package()
    run(sys.argv[1:])
