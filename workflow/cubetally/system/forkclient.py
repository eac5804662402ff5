"""Has a fork server run a command of `launch.py`, and ends as that does. If the server is gone, it runs it itself.

Usage: python -IS forkclient.py ADDRESS COMMAND...

This script starts once for each job, so it imports only what is built in or tiny.
"""

import _socket
import marshal
import os
import struct
import sys

STARTED = b"+"  # the server's first word. The exit status follows when the fork has ended


def is_own(connection: _socket.socket) -> bool:
    """Whether the other end belongs to this user. Anybody can reach a socket that has no file."""
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def _ask(address: str, arguments: list[str]) -> bytes:
    """All that the server replies."""
    reply, server = b"", _socket.socket(_socket.AF_UNIX)
    try:
        server.connect(f"\0{address}")
        if is_own(server):
            server.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("iii", 0, 1, 2))])
            server.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))
            server.shutdown(_socket.SHUT_WR)
            while more := _receive(server):
                reply += more
    except OSError:
        pass
    return reply


def _receive(server: _socket.socket) -> bytes:
    while True:
        try:
            return server.recv(64)
        except KeyboardInterrupt:  # the fork gets it too, and must have the time to tidy up
            pass


def _main(address: str, *command: str) -> None:
    reply = _ask(address, list(command[3:]))  # after `python -P launch.py`
    if not reply.startswith(STARTED):
        os.execv(command[0], command)
    status = int(reply.removeprefix(STARTED) or 1)
    if status < 0:
        import signal

        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    _main(*sys.argv[1:])
