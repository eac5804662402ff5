"""Times the epochs of a DataLoader.

As a program, `python -m benchmarks.epochs FOLDER CORES [STORE]`, it times cubetally's: over the fields of the run in
FOLDER, or over pairs of patches from STORE.
"""

import json
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import psutil

BATCH_SIZE = 32
EPOCHS = 3
PATCH, LEAD_STEPS = 64, 4
STRIDE = 7  # between the cells that are summed. Summing them all would take the cores from the workers


class Epoch(NamedTuple):
    seconds: float
    samples: int
    checksum: float  # the same for any order of the samples
    megabytes: float  # that this process and its workers hold at the end, without the batches that they share


def time_epochs(loader: Iterable[Any], count: int, folder: Path) -> None:
    epochs = []
    for _ in range(count):
        start, samples, checksum = time.perf_counter(), 0, 0.0
        for batch in loader:
            parts = list(batch.values()) if isinstance(batch, dict) else batch if isinstance(batch, list) else [batch]
            samples += len(parts[0])
            cells = [part.numpy()[..., ::STRIDE, ::STRIDE] for part in parts]
            # The difference shows whether each input came with its own target.
            checksum += float(
                cells[0].sum(dtype="f8") + sum(abs(each - cells[0]).sum(dtype="f8") for each in cells[1:])
            )
        seconds = time.perf_counter() - start
        memory = [process.memory_info() for process in (psutil.Process(), *psutil.Process().children())]
        epochs.append(
            Epoch(seconds, samples, checksum, sum(each.rss - getattr(each, "shared", 0) for each in memory) / 1e6)
        )
    (folder / "epochs.json").write_text(json.dumps(epochs))


def read_epochs(folder: Path) -> list[Epoch]:
    return [Epoch(*each) for each in json.loads((folder / "epochs.json").read_text())]


if __name__ == "__main__":
    import cubetally

    work = Path(sys.argv[1])
    if len(sys.argv) > 3:
        steps, patch = {"input": [0], "target": [LEAD_STEPS]}, {"lat": PATCH, "lon": PATCH}
        samples = cubetally.Samples.from_files(sys.argv[3], ["t2m"], steps=steps, patch=patch, stack=True)
    else:
        samples = cubetally.Samples(work / "results", "reanalysis", ["t2m"])
    loader = samples.loader(BATCH_SIZE, True, num_workers=int(sys.argv[2]), multiprocessing_context="fork")
    time_epochs(loader, EPOCHS, work)
