"""With the real PyTorch, which `make test` does not install."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import chdir, suppress
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cubetally import Samples
from cubetally.io.zarr.zarr_arrays import DirectArray
from support.mounts import nfs_like
from support.runs import fields, finish, refusal, write_days
from support.workspace import PROJECT, days_since

torch = pytest.importorskip("torch", reason="PyTorch is not installed: pip install torch")
pytestmark = pytest.mark.filterwarnings("ignore:This process.*multi-threaded", "ignore:This DataLoader will create")
needs_lightning = pytest.mark.skipif(not find_spec("lightning"), reason="Lightning is not installed")

DAYS = list(range(18))


def archive(workspace, **dataset):
    for start in DAYS[::6]:
        write_days(workspace, f"{start:02}.nc", DAYS[start : start + 6])
    return finish(workspace, **dataset)


def python(*arguments, cwd=None, **variables):
    """Its stdout and stderr. A hang fails the test, and leaves no worker behind."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], cwd=cwd, env=os.environ | variables, **options
    ) as process:
        try:
            said = process.communicate(timeout=150)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, said[1]
    return said


def train(output, kind, *methods, **variables):
    stdout, stderr = python(Path(__file__).with_name("training.py"), output, kind, *methods, **variables)
    lines = [json.loads(line) for line in re.findall(r"\{.*?\}", stdout)]
    assert [sorted(line["days"]) for line in lines if "days" in line] == [DAYS] * len(methods)
    return {line["temporary"] for line in lines if "temporary" in line}, stderr


def days_of(loader):
    return [[round(day / 100) for day in batch["tas"][:, 2, 0].tolist()] for batch in loader]


@pytest.mark.parametrize("convert", [True, False])
def test_a_plain_dataloader_under_every_start_method_while_the_parent_reads(workspace, convert):
    output, _ = archive(workspace, convert=convert)
    # A fork may catch the other threads anywhere, so it gets several tries.
    _, stderr = train(output, "plain", *["fork"] * 6, "spawn", "forkserver")
    assert "Error" not in stderr


def test_the_tuned_loader_under_every_start_method(workspace):
    _, stderr = train(archive(workspace)[0], "tuned", "fork", "spawn", "forkserver")
    assert "Error" not in stderr


def test_temporary_files_stay_off_nfs(workspace):
    output, _ = archive(workspace)
    # A long name would be passed over for its length alone.
    with tempfile.TemporaryDirectory(dir="/tmp") as short, nfs_like(Path(short)) as nfs:
        assert "Errno 16" in train(output, "plain", "fork", TMPDIR=str(nfs))[1]
        (folder,), stderr = train(output, "tuned", "fork", "spawn", "forkserver", TMPDIR=str(nfs))
    assert "Errno" not in stderr
    assert folder != str(nfs)


def test_a_temporary_folder_too_long_for_sockets(workspace):
    (folder := workspace.folder / ("long" * 30)).mkdir()
    assert "Error" not in train(archive(workspace)[0], "tuned", "fork", TMPDIR=str(folder))[1]


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_those_of_a_plain_dataloader(workspace, workers):
    samples = Samples(*archive(workspace), window=2)
    loader = samples.loader(batch_size=5, num_workers=workers, timeout=120 * workers)
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert (len(loader), len(loader.dataset), loader.batch_size) == (4, 17, 5)
    for ours, plain in zip(loader, torch.utils.data.DataLoader(samples, batch_size=5), strict=True):
        assert_array_equal(ours["tas"].numpy(), plain["tas"].numpy(), strict=True)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": False}])
def test_the_order_is_seeded_and_differs_by_epoch(workspace, options):
    samples = Samples(*archive(workspace))
    loader, twin, other = (samples.loader(4, shuffle=True, seed=seed, **options) for seed in (1, 1, 2))
    first, second = days_of(loader), days_of(loader)
    twin.set_epoch(1)
    assert days_of(twin) == second != first != days_of(other)
    assert sorted(day for batch in second for day in batch) == DAYS


def test_torch_s_seed_is_the_default(workspace):
    samples, orders = Samples(*archive(workspace)), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        orders.append(days_of(samples.loader(4, shuffle=True)))
    assert orders[0] == orders[1] != orders[2]


def test_distributed_ranks_share_the_samples(workspace):
    script = workspace.folder / "ranks.py"
    script.write_text(f"""
import torch, cubetally

def work(rank):
    torch.manual_seed(rank)
    loader = cubetally.Samples({str(archive(workspace)[0])!r}, "d").loader(4, shuffle=True, num_workers=1)
    torch.distributed.init_process_group("gloo", "file://{workspace.folder}/meeting", rank=rank, world_size=2)
    seen = torch.zeros({len(DAYS)})
    for batch in loader:
        step = torch.bincount((batch["tas"][:, 2, 0] / 100).long(), minlength=len(seen))
        torch.distributed.all_reduce(step)
        seen += step
    assert seen.tolist() == [1] * len(seen), seen
    torch.distributed.destroy_process_group()
    print("agreed", flush=True)

torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
""")
    assert python(script, GLOO_SOCKET_IFNAME="lo")[0].count("agreed") == 2


@pytest.mark.parametrize(("window", "most"), [(None, 1.02), (3, 1.3)])
def test_a_chunk_is_decoded_about_once_an_epoch(workspace, window, most):
    values = np.arange(800, dtype="f4")[:, None] + np.zeros(2500, "f4")
    workspace.zarr("a.zarr", {"time": 4}, time=("time", range(800), days_since()), v=("time x", values))
    samples, log = Samples(*finish(workspace), window=window, cache_mb=2), workspace.folder / "decoded"
    fetch = DirectArray._fetch

    def noting(array, index):
        with log.open("a") as file:
            print(array.path, file=file)
        return fetch(array, index)

    with mock.patch.object(DirectArray, "_fetch", noting):
        loader = samples.loader(16, shuffle=True, seed=0, num_workers=2, multiprocessing_context="fork", timeout=120)
        batches = [batch["v"].reshape(len(batch["v"]), -1)[:, 0].long().tolist() for batch in loader]
    assert sorted(step for batch in batches for step in batch) == list(range(len(samples)))
    assert 200 <= Counter(log.read_text().split())["v"] <= 200 * most
    assert np.mean([len({step // 4 for step in batch}) for batch in batches]) > 12


def test_collation_and_samples_of_one_s_own(workspace):
    class Pairs(Samples):
        def __getitem__(self, index):
            return tuple(super().__getitem__(index)["tas"])

    run = archive(workspace)
    assert list(Samples(*run).loader(10, collate_fn=len)) == [10, 8]
    before, after = next(iter(Pairs(*run, window=2).loader(3)))
    assert_array_equal([before.numpy(), after.numpy()], [fields([0, 1, 2]), fields([1, 2, 3])])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 0}, "batch_size: expected"),
        ({"rank": 1}, "both `rank` and `world_size`"),
        ({"rank": 2, "world_size": 2}, "not below"),
        ({"sampler": [0]}, "use a plain DataLoader"),
    ],
)
def test_mistakes_are_explained(workspace, options, words):
    assert words in refusal(Samples(*archive(workspace)).loader, **options)


def test_ranks_share_the_samples_whatever_one_of_them_does(workspace):
    samples = Samples(*archive(workspace))
    ranks = [
        samples.loader(4, True, rank=rank, world_size=2, generator=torch.Generator().manual_seed(rank))
        for rank in (0, 1)
    ]
    next(iter(ranks[0]))
    passes = [days_of(ranks[0])]
    for _ in range(2):
        passes.append(days_of(ranks[0]))
        assert sorted(day for batch in passes[-1] + days_of(ranks[1]) for day in batch) == DAYS
    assert passes[0] != passes[1] != passes[2]


def test_the_sampler_keeps_the_epoch_that_is_set(workspace):
    loader = Samples(*archive(workspace)).loader(4, True, seed=0)
    loader.sampler.set_epoch(2)
    order = list(loader.sampler)
    assert days_of(loader) == days_of(loader) == [order[at : at + 4] for at in range(0, 18, 4)]
    loader.sampler.set_epoch(3)
    assert list(loader.sampler) != order


@pytest.mark.parametrize(("before", "after"), [(0, 0), (2, 0), (0, 2)])
def test_an_epoch_resumes(workspace, before, after):
    samples = Samples(*archive(workspace))
    loader = samples.loader(4, True, seed=1, num_workers=before)
    days_of(loader)
    batches = iter(loader)
    next(batches)
    state, rest = json.loads(json.dumps(loader.state_dict())), days_of(batches)
    again = samples.loader(4, True, num_workers=after)
    again.load_state_dict(state)
    assert days_of(again) == rest
    assert len(rest) == 4
    assert (days_of(again) == days_of(loader)) == (before == after)
    assert "other batch_size" in refusal(samples.loader(3, True).load_state_dict, state)


def test_shuffled_patches_come_once_with_their_times(workspace):
    values = np.arange(20 * 6 * 8, dtype="f4").reshape(20, 6, 8)
    workspace.zarr(
        "a.zarr", {"time": 2, "y": 4, "x": 4}, time=("time", range(20), days_since()), v=("time y x", values)
    )
    options = {"steps": {"x": [0], "y": [2]}, "patch": {"y": 2, "x": 2}, "with_time": True}
    samples = Samples.from_files(workspace.folder / "data", **options)
    batches = list(samples.loader(16, True, num_workers=2, timeout=120))
    first, later = (torch.cat([batch[group]["v"] for batch in batches]).numpy() for group in "xy")
    assert sorted(first.ravel()) == values[:18].ravel().tolist()
    assert_array_equal(later, first + 96)
    times = torch.cat([batch["time"] for batch in batches])
    assert_array_equal((times - samples[0]["time"]) // 86400, first[:, 0, 0, 0] // 48)
    assert next(iter(torch.utils.data.DataLoader(samples, 2)))["time"].dtype == times.dtype == torch.int64


@needs_lightning
def test_lightning_on_two_ranks(workspace):
    write_days(workspace, "a.nc", DAYS)
    script, folder = Path(__file__).with_name("lightning_ranks.py"), workspace.folder
    python(script, folder / "data", folder, GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]
    epochs = [
        [day for runs in ranks for at, days in runs["unbroken"] if at == epoch for day in days] for epoch in range(3)
    ]
    assert [sorted(days) for days in epochs] == [DAYS] * 3
    assert len({frozenset(days[:9]) for days in epochs}) == 3
    for runs in ranks:
        assert runs["reloaded"] == runs["unbroken"]
        for checkpoint, done in (("step=4", 4), ("step=6", 6), ("epoch=0", 3)):
            assert runs[checkpoint] == runs["unbroken"][done:], checkpoint
    assert [day for runs in ranks for days in runs["predicted"] for day in days] == DAYS


@needs_lightning
def test_the_manual_s_walk_through(workspace):
    page = (PROJECT / "docs/training.md").read_text()
    make, training = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    with chdir(workspace.folder):
        exec(make, {})
    (workspace.folder / "train.py").write_text(training)
    losses = [float(loss) for loss in re.findall(r"validation loss (\S+)", python("train.py", cwd=workspace.folder)[0])]
    assert len(losses) == 3
    assert losses[-1] < 0.5 * losses[0]
