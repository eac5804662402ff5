"""Times the epochs of a DataLoader. As a program, `python -m benchmarks.epochs FOLDER CORES`, those of cubetally's."""

import json
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import psutil

BATCH_SIZE = 32
EPOCHS = 3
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
            fields = batch["t2m"] if isinstance(batch, dict) else batch
            samples += len(fields)
            checksum += float(fields.numpy()[:, ::STRIDE, ::STRIDE].sum(dtype="f8"))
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
    fields = cubetally.Samples(work / "results", "reanalysis", ["t2m"])
    time_epochs(
        fields.loader(BATCH_SIZE, True, num_workers=int(sys.argv[2]), multiprocessing_context="fork"), EPOCHS, work
    )
