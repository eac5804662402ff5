"""Run by test_torch.py in a process of its own: python training.py OUTPUT KIND METHOD...

It first does all that makes forked workers hang on xarray, and goes on doing it while they start.
"""

import json
import sys
import tempfile
import threading
from pathlib import Path

import torch

import cubetally


def note_temporary_folder(worker):
    print(json.dumps({"temporary": tempfile.gettempdir()}), flush=True)


def keep_calling(read, stop):
    while not stop.is_set():
        read()


def main(output, kind, *methods):
    import dask
    import xarray as xr

    settings = dict(dask.config.config)
    samples, dataset = cubetally.Samples(output, "d", cache_mb=0), cubetally.open_dataset(output, "d")
    sources = xr.open_mfdataset(sorted(Path(output).parent.glob("data/*.nc")), chunks={"time": 1})
    assert (sources.tas == dataset.tas).all().compute(scheduler="threads")
    stop = threading.Event()
    readers = [lambda: samples[3], lambda: dataset.tas.values, lambda: sources.tas.values]
    threads = [threading.Thread(target=keep_calling, args=(read, stop), daemon=True) for read in readers]
    for thread in threads:
        thread.start()
    for method in methods:
        options = {
            "batch_size": 4,
            "shuffle": True,
            "num_workers": 2 if method == "fork" else 1,  # each of the others imports torch anew
            "multiprocessing_context": method,
            "timeout": 120,
        }
        if kind == "plain":
            loader = torch.utils.data.DataLoader(samples, **options)
        else:
            loader = samples.loader(worker_init_fn=note_temporary_folder, **options)
        days = [day / 100 for batch in loader for day in batch["tas"][:, 2, 0].tolist()]
        del loader
        print(json.dumps({"days": days}), flush=True)
    stop.set()
    for thread in threads:
        thread.join()
    assert dask.config.config == settings


if __name__ == "__main__":
    main(*sys.argv[1:])
