"""A command that a fork server runs behaves as a process of its own would."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from cubetally.pipeline import servers
from cubetally.system import forkserver, launch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="fork servers are used on Linux only")

MODULE = """
import json, os, sys, time

loaded_by = os.getpid()

def preload():
    yield
    raise RuntimeError("a library is broken")

def main(arguments):
    action, *rest = arguments
    if action == "raise":
        raise ValueError("unforeseen")
    if action == "signal":
        os.kill(os.getpid(), int(rest[0]))
    if action == "sleep":
        try:
            print(os.getpid(), flush=True)
            time.sleep(60)
        finally:
            print("tidied")
    seen = [rest, os.getcwd(), os.environ.get("GIVEN"), sys.stdin.read(), loaded_by != os.getpid()]
    print(json.dumps(seen))
    print("complaint", file=sys.stderr)
    return 7
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "served.py").write_text(MODULE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=":")
        yield folder


@pytest.fixture(scope="module")
def address(folder):
    return forkserver.start("served:preload")


def command(address, *arguments):
    return [*launch.command("served", server=address), *arguments]


def run(address, *arguments, **options):
    return subprocess.run(command(address, *arguments), capture_output=True, text=True, timeout=60, **options)


def ends(process):
    """Whether it ends soon. An orphan may stay a zombie."""
    deadline = time.monotonic() + 30
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(process).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
    return True


@pytest.mark.parametrize("is_served", [True, False])
def test_the_command_has_the_callers_arguments_folder_environment_and_streams(address, folder, is_served):
    environment = os.environ | {"GIVEN": "é x"}
    done = run(address if is_served else "gone", "echo", "a b", input="piped", cwd=folder, env=environment)
    assert json.loads(done.stdout) == [["a b"], str(folder), "é x", "piped", is_served]
    assert (done.returncode, done.stderr) == (7, "complaint\n")


def test_a_command_with_other_libraries_gets_a_process_of_its_own(address, folder):
    done = run(address, "echo", input="", env=os.environ | {"PYTHONPATH": f"{folder}:/elsewhere"})
    assert json.loads(done.stdout)[-1] is False


def test_an_exception_gives_its_traceback(address):
    done = run(address, "raise")
    assert done.returncode == 1
    assert done.stderr.endswith("ValueError: unforeseen\n")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV, signal.SIGVTALRM])
def test_the_caller_sees_the_signal_that_ended_the_command(address, number):
    assert run(address, "signal", str(int(number))).returncode == -number


def test_killing_the_client_kills_its_command_and_no_other(address):
    first, second = (subprocess.Popen(command(address, "sleep"), stdout=subprocess.PIPE) for _ in range(2))
    with first, second:
        forks = [int(each.stdout.readline()) for each in (first, second)]
        first.kill()
        assert ends(forks[0])
        assert psutil.pid_exists(forks[1])
        second.kill()


def test_an_interrupted_command_tidies_up_before_its_client_ends(address):
    with subprocess.Popen(command(address, "sleep"), stdout=subprocess.PIPE) as client:
        fork = int(client.stdout.readline())
        for process in (client.pid, fork):
            os.kill(process, signal.SIGINT)
        assert client.stdout.read() == b"tidied\n"
    assert client.returncode == 130


def test_the_server_ends_with_a_process_that_is_killed(folder):
    code = "from cubetally.system import forkserver; print(forkserver.start('served:preload'), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        (server,) = psutil.Process(owner.pid).children()
        owner.kill()
    assert ends(server.pid)


def test_the_preloaded_hdf5_takes_no_locks(workspace, monkeypatch):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    path = workspace.folder / "data/a.nc"
    workspace.netcdf(path.name, v=("x", [1.0, 2.0]))
    code = """
import fcntl, sys
from cubetally.pipeline import servers
list(servers.load_for_tables())
import netCDF4
fcntl.flock(held := open(sys.argv[1]), fcntl.LOCK_EX)
print(netCDF4.Dataset(sys.argv[1])["v"][:].sum())
"""
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert done.stdout == "3.0\n", done.stderr


def test_all_that_is_preloaded_exists(monkeypatch):
    """The server itself passes over a fault, and only time would be lost."""
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "FALSE")
    assert [module.__name__ for module in servers.load_for_tables()] == list(servers.FOR_TABLES)
    assert list(servers.load_for_figures())[-1].__name__ == "cubetally.report.page"
