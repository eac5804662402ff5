"""A process that imports libraries once, and forks to run each command of `launch.py`.

A small job spends most of its time on imports. With a server, the command that Snakemake starts is a stand-in
(`forkclient.py`): it hands over its arguments, folder, environment and standard streams, and ends as the fork ends.
This is used on Linux only, where forking is safe and a socket needs no file.
"""

import atexit
import gc
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from cubetally.system import launch
from cubetally.system.forkclient import STARTED, is_own

READ_AT_START = ("PYTHONPATH", "LD_PRELOAD", "LD_LIBRARY_PATH")  # so a fork cannot take other values


def start(preload: str) -> str | None:
    """Starts a server that lasts as long as this process. Returns its address, or None if there can be none.

    `preload` is a generator function, as "module:function". The server takes a step of it whenever it is idle.
    """
    if sys.platform != "linux":
        return None
    address = f"cubetally-{os.urandom(16).hex()}"
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"\0{address}")
            listener.listen(socket.SOMAXCONN)
            command = [*launch.command(__name__), str(listener.fileno()), preload]
            # Standard output is a pipe, so that Python never tries to seek in the forks' own.
            server = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[listener.fileno()]
            )
    except OSError:
        return None
    atexit.register(_stop, server)
    return address


def _stop(server: "subprocess.Popen[bytes]") -> None:
    with server:
        server.kill()


def main(arguments: list[str]) -> int:
    """The server's process."""
    listener, preload = arguments
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the forks get it too, and the server must report how they end
    module, function = preload.split(":")
    Server(socket.socket(fileno=int(listener))).serve(getattr(import_module(module), function)())
    return 0


class Server:
    """Forks for each client, tells it the fork's exit status, and kills the fork of a client that is killed."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._clients: dict[int, socket.socket] = {}  # by the process id of their forks
        self._signals, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self, preloading: Iterator[object] | None) -> None:
        """Serves until standard input closes, as it does when the process that started the server ends."""
        while True:
            poll = select.poll()
            for watched in (0, self._listener, self._signals):
                poll.register(watched, select.POLLIN)
            waiting = {process: client for process, client in self._clients.items() if client.fileno() >= 0}
            for client in waiting.values():
                poll.register(client, select.POLLHUP)
            ready = dict(poll.poll(0 if preloading else None))
            if 0 in ready:
                return
            for process, client in waiting.items():
                if client.fileno() in ready:
                    os.kill(process, signal.SIGKILL)
                    client.close()
            if self._signals.fileno() in ready:
                self._signals.recv(4096)
            self._reap()
            if self._listener.fileno() in ready:
                self._accept()
            elif preloading:
                try:
                    next(preloading)
                except Exception:  # done; or else a job will meet the same fault, and report it
                    preloading = None

    def _reap(self) -> None:
        for process in list(self._clients):
            ended, status = os.waitpid(process, os.WNOHANG)
            if ended:
                with self._clients.pop(process) as client, suppress(OSError):
                    client.sendall(str(os.waitstatus_to_exitcode(status)).encode())

    def _accept(self) -> None:
        client, _ = self._listener.accept()
        if not is_own(client):
            client.close()
            return
        gc.freeze()  # or the fork's first collection would copy every page
        if process := os.fork():
            self._clients[process] = client
            return
        try:
            self._become(client)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _become(self, client: socket.socket) -> NoReturn:
        """In the fork: takes the client's place, and runs its command. The client waits while its socket is open."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        launch.server = self._listener.getsockname()[1:].decode()
        for inherited in (self._listener, self._signals, self._wakeup, *self._clients.values()):
            inherited.close()
        _, streams, _, _ = socket.recv_fds(client, 1, 3)
        with client.makefile("rb") as request:
            arguments, folder, environment = marshal.loads(request.read())
        if any(environment.get(name) != os.environ.get(name) for name in READ_AT_START):
            os._exit(0)  # the client then starts a process of its own
        client.sendall(STARTED)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        tempfile.tempdir = None
        launch.run(arguments)
