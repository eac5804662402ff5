"""Kills runs, fills their disks, damages their files and puts users' files among them.

No table may be wrong, no file of a user's lost, and no repair needed but `--unlock` and moving such a file away.

FAULT_SEED chooses another series. The seed fixes what is done and after which step; the scheduler adds the rest.
"""

import os
import random
import re
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from cubetally.errors import UserError
from cubetally.io.zarr.store_manifest import is_intact, read_manifest
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.paths import OutputPaths
from support.damage import damage, kinds_of_file
from support.mishaps import CONFIG, drafts_in, started, tables_of, undisturbed_tables, write_archive, write_file
from support.mounts import fill, small_disk
from support.workspace import Workspace

pytestmark = pytest.mark.faults

SEED = int(os.environ.get("FAULT_SEED", "1"))
KILLS, FULL_DISKS, DAMAGES = 50, 12, 200
FILES, DAYS = 6, 8000
STEPS = 13  # jobs of a run from nothing, about


PLACES = [  # for a user's files: free ones, those of our outputs, and within our stores
    *(
        "notes.txt",
        "tables/mine.csv",
        "tables/map.parquet",
        "tables/anomaly.zarr/notes.txt",
        "zarr/d/mine.zarr/zarr.json",
    ),
    *("files.csv", "provenance.json", "report.html", "figures/map.png", "logs/record.log", "tables/map.nc"),
    *("tables/anomaly.csv", "tables/summary.zarr/notes.txt", "{store}/notes.txt", "{store}/v/notes.txt"),
]


class Trial:
    """An archive that has two versions, and the right tables of each."""

    def __init__(self, workspace, references, days=DAYS):
        self.workspace, self.version, self.right, self.days = workspace, 0, {}, days
        write_archive(workspace, FILES, days)
        for _ in range(2):
            self.change_inputs()
            self.right[self.version] = undisturbed_tables(workspace, CONFIG, references / f"right-{self.version}")
        assert self.right[0] != self.right[1]

    def change_inputs(self):
        self.version = 1 - self.version
        for number in (0, 1, 3):
            write_file(self.workspace, number, self.days, self.version)

    def start_anew(self):
        for entry in self.workspace.results.glob("*"):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

    def check_what_a_reader_sees(self):
        """Until it is made again, a table may be that of the earlier inputs."""
        for name, content in tables_of(self.workspace).items():
            assert content in (self.right[0].get(name), self.right[1].get(name)), name
        for store in self.workspace.results.glob("zarr/d/[!.]*"):
            assert is_intact(store, read_manifest(store).origin)

    def finished_work(self):
        """Stores that are newer than their sources, and all packs of partials, with their times."""
        results, newest = self.workspace.results, (self.workspace.folder / "data/1.nc").stat().st_mtime_ns
        paths = [*results.glob("zarr/d/[!.]*/zarr.json"), *results.glob(".cubetally/partials/[!.]*")]
        return {path: written for path in paths if (written := path.stat().st_mtime_ns) > newest}

    def unlock(self):
        self.workspace.run(CONFIG, "--unlock")

    def finish(self, kept):
        if self.workspace.attempt(CONFIG) != 0:
            assert "--unlock" in self.workspace.console, self.workspace.console
            self.unlock()
            self.workspace.run(CONFIG)
        assert tables_of(self.workspace) == self.right[self.version], self.workspace.console
        assert kept.items() <= self.finished_work().items()
        assert drafts_in(self.workspace.results.resolve()) == []


def await_moment(run, workspace, steps, mid_write, pause):
    log = workspace.folder / "console.log"
    while run.poll() is None and log.read_text().count("Finished jobid") + ("SNAKEMAKE" in log.read_text()) <= steps:
        time.sleep(0.01)
    folders = [workspace.results / "zarr/d", workspace.results / "tables", workspace.results / ".cubetally/partials"]
    while mid_write and run.poll() is None and not any(any(folder.glob(".unfinished-*")) for folder in folders):
        time.sleep(0.002)
    time.sleep(0 if mid_write else pause)


def kill(run, victim):
    """Whether there was still something to kill."""
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        if run.poll() is not None:
            return False
        if victim == "everything":
            os.killpg(run.pid, signal.SIGKILL)
        elif victim == "Snakemake alone":
            run.kill()
        else:
            while not (jobs := psutil.Process(run.pid).children(recursive=True)) and run.poll() is None:
                time.sleep(0.01)
            for job in jobs[-1:] if victim == "a worker" else jobs[:1]:
                job.kill()
        return run.wait() != 0
    return False


def test_kills(workspace):
    draw, trial, tally = random.Random(SEED), Trial(workspace, workspace.folder), Counter()
    while tally["kills"] < KILLS:
        draw.choice([trial.start_anew, trial.change_inputs])()
        kills = draw.randint(1, 3)  # a run that recovers can be killed too
        for left in reversed(range(kills)):
            victim = draw.choice(["everything"] * 4 + ["Snakemake alone"] * 2 + ["a job", "a worker"])
            with started(workspace, CONFIG) as run:
                await_moment(run, workspace, draw.randrange(STEPS // kills), draw.random() < 0.4, draw.random())
                if kill(run, victim):
                    tally.update(["kills", victim, *["left drafts"] * bool(drafts_in(workspace.results))])
                else:
                    assert "Error" not in (workspace.folder / "console.log").read_text()
                if victim != "Snakemake alone":  # whose jobs go on, and meet the next run
                    trial.check_what_a_reader_sees()
                kept = trial.finished_work()
                if left or draw.random() < 0.7:
                    trial.unlock()
                if not left:
                    trial.finish(kept)
        tally["recoveries"] += 1
        print(f"seed {SEED}: {dict(tally)}", flush=True)


@pytest.mark.parametrize("mounted", ["work", "work/results"])
def test_full_disks(tmp_path, mounted):
    """With `work`, Snakemake's own records are on the full disk too."""
    draw, workspace, failures = random.Random(f"{SEED} {mounted}"), Workspace(tmp_path / "work"), 0
    with small_disk(tmp_path / mounted, 2**26) as disk:
        trial = Trial(workspace, tmp_path)
        before = shutil.disk_usage(disk).used
        trial.finish({})
        needed = shutil.disk_usage(disk).used - before
        while failures < FULL_DISKS / 2:
            trial.start_anew()
            # The stores take nearly all, so a third of the disks fill before them, and a third after.
            margin = draw.randrange(2**17)
            room = draw.choice([margin, draw.randrange(needed), needed - 2 * margin])
            ballast = fill(disk, room)
            if workspace.attempt(CONFIG) != 0:
                failures += 1
                assert "The disk is full" in workspace.console, workspace.console
                assert "Traceback" not in workspace.console, workspace.console
            trial.check_what_a_reader_sees()
            ballast.unlink()
            trial.finish(trial.finished_work())
            print(f"seed {SEED}: {mounted} with {room:,} of {needed:,} bytes: {failures} full disks", flush=True)


def plant(results, place, number):
    path = results / place.format(store=min(results.glob("zarr/d/0-*")).relative_to(results))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"The user's file {number}.")
    return path


def refusal(workspace, config, with_snakemake):
    """Runs, and returns the message if the run stopped."""
    if with_snakemake:
        return workspace.console if workspace.attempt(config, "--cores", "2") else None
    try:
        workspace.tally(config)
    except UserError as error:
        return str(error)
    return None


def test_damage_and_users_files(workspace):
    """Each round damages the kinds of file that were spared longest. Snakemake runs if a file of its rules is hit."""
    draw, trial, tally = random.Random(SEED), Trial(workspace, workspace.folder, days=400), Counter()
    results, hits, damaged, places = workspace.results, Counter(), Counter(), []
    workspace.run(CONFIG, "--cores", "2")
    while tally["flips"] + tally["cuts"] < DAMAGES:
        tally["rounds"] += 1
        kinds = kinds_of_file(results)
        chosen = sorted(kinds, key=lambda kind: (hits[kind], draw.random()))[:8]
        for kind in chosen:
            truncate = (hits[kind] + len(kind)) % 2 == 1
            damage(path := draw.choice(kinds[kind]), draw, truncate)
            damaged[path] += 1
            hits[kind] += 1
            tally["cuts" if truncate else "flips"] += 1
        places = places if len(places) > 1 else draw.sample(PLACES, len(PLACES))
        planted = [plant(results, places.pop(), tally["rounds"]) for _ in range(2)]
        tally["planted"] += len(planted)

        # What is not read shows no damage, so most rounds make the run read its stores, partials or headers.
        config = CONFIG
        if (change := draw.choice(["inputs", "tables", "memory", "memory", "nothing"])) == "inputs":
            trial.change_inputs()
        elif change == "tables":
            shutil.rmtree(results / ".cubetally/results")
        elif change == "memory":
            config = CONFIG | {"memory_mb": 1000 + tally["rounds"]}
        with_snakemake = tally["rounds"] % 3 == 0
        stopped = refusal(workspace, config, with_snakemake)
        for path in planted:
            assert path.read_text() == f"The user's file {tally['rounds']}."
            path.unlink()
            with suppress(OSError):
                path.parent.rmdir()
        if stopped:
            tally["stops"] += 1
            assert "Move them away" in stopped, stopped
            stopped = refusal(workspace, config, with_snakemake)
        if stopped:  # several faults can leave no sign that a file is ours, and it is then spared as the user's
            for name in re.findall(r"results/(\S+): cubetally did not write it", stopped):
                path, record = results / name, OutputPaths(results).written / key_of(name)
                assert damaged[record] or damaged[path] > 1, stopped
                path.unlink()
                tally["spared"] += 1
            stopped = refusal(workspace, config, with_snakemake)
            assert stopped is None, stopped
        assert tables_of(workspace) == trial.right[trial.version]
        print(f"seed {SEED}: {dict(tally)}, in {len(hits)} kinds of file", flush=True)
    assert min(hits.values()) >= 2  # each kind had a bit flipped, and was cut
