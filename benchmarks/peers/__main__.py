"""python -m benchmarks.peers MODULE.FUNCTION FOLDER CORES, where FOLDER/inputs.txt lists the files."""

import sys
from importlib import import_module
from pathlib import Path

peer, folder, cores = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
module, function = peer.split(".")
paths = [Path(line) for line in (folder / "inputs.txt").read_text().splitlines()]
getattr(import_module(f"benchmarks.peers.{module}"), function)(paths, folder, cores)
