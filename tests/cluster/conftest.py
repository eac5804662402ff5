import os
import subprocess
import tempfile

import pytest

from support.mounts import RIGS


@pytest.fixture(scope="session")
def slurm():
    """The environment in which Slurm's commands reach a cluster of three nodes on this machine. Needs root."""
    sandbox = RIGS / "slurm-sandbox"
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:  # short, for it holds sockets
        try:
            subprocess.run([sandbox, "up", folder], check=True, stdout=subprocess.DEVNULL)
            yield os.environ | {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": f"{folder}/bin:{os.environ['PATH']}"}
        finally:
            subprocess.run([sandbox, "down", folder], check=True)
