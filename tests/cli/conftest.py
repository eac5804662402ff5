from contextlib import chdir
from typing import NamedTuple

import pytest

from cubetally.cli.main import main


class Said(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cubetally(workspace, capsys):
    """The command, in this process, from the workspace's folder."""

    def command(*words):
        capsys.readouterr()
        with chdir(workspace.folder):
            try:
                status = main(list(map(str, words)))
            except SystemExit as stop:
                status = stop.code
        return Said(status, *capsys.readouterr())

    return command
