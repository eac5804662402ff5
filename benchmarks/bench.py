"""Runs cubetally and its peers for one workload, each as a process of its own."""

import json
import math
import os
import shutil
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import yaml

from benchmarks.meter import Usage, measure
from benchmarks.scales import Scale

CHECKOUT = Path(__file__).resolve().parents[1]


class StageReached(Exception):
    """Ends a workload at the stage that `--until` names."""


@dataclass(frozen=True)
class PeerRun:
    usage: Usage
    folder: Path


@dataclass(frozen=True)
class Bench:
    archives: Path
    runs: Path
    scale: Scale
    cores: int
    stores: int
    reuse_after: float = math.inf  # a peer whose saved run took longer, in seconds, is not run again
    until: Literal["data", "peers"] | None = None
    checkout: Path = CHECKOUT  # of the cubetally that is timed

    @property
    def work(self) -> Path:
        """The working directory of cubetally's runs. It stays until the next, with the config and the logs."""
        return self.runs / "cubetally"

    @property
    def log(self) -> Path:
        return self.work / "console.log"

    def peer(self, name: str, paths: list[Path]) -> PeerRun:
        """Run MODULE.FUNCTION of the package `peers`."""
        if self.until == "data":
            raise StageReached
        folder = self.runs / name
        saved = folder / "usage.json"
        if not (saved.exists() and json.loads(saved.read_text())["seconds"] > self.reuse_after):
            _empty(folder)
            (folder / "inputs.txt").write_text("\n".join(map(str, paths)))
            _settle(paths)
            command = [sys.executable, "-m", "benchmarks.peers", name, str(folder), str(self.cores)]
            saved.write_text(json.dumps(asdict(measure(command, folder / "console.log", CHECKOUT))))
        return PeerRun(Usage(**json.loads(saved.read_text())), folder)

    def start_afresh(self) -> None:
        if self.until:
            raise StageReached
        _empty(self.work)

    def cold_run(self, config: dict[str, Any], paths: list[Path], *arguments: str) -> Usage:
        self.start_afresh()
        return self.run(config, paths, *arguments)

    def run(self, config: dict[str, Any], paths: list[Path], *arguments: str) -> Usage:
        """Time the whole process of `cubetally run`, on whatever the last run left. The default target is `tables`."""
        config_file = self.work / "config.yaml"
        config_file.write_text(yaml.safe_dump(config, sort_keys=False))
        _settle(paths)
        return self._cubetally("run", str(config_file), *(arguments or ["tables"]))

    def call(self, config: dict[str, Any], paths: list[Path]) -> Usage:
        """Time the whole process of `cubetally table` for the config's one table, which `table` then reads."""
        self.start_afresh()
        (dataset,), ((name, table),) = config["datasets"].values(), config["tables"].items()
        keys = {**dataset, **table, "groupings": config.get("groupings")}
        words = [keys.pop("files"), *(f"--set={key}={json.dumps(value)}" for key, value in keys.items())]
        _settle(paths)
        return self._cubetally("table", *words, f"--output={name}.csv")

    def _cubetally(self, *words: str) -> Usage:
        command = ["env", f"PYTHONPATH={self.checkout / 'workflow'}", sys.executable, "-m", "cubetally", *words]
        return measure([*command, f"--cores={self.cores}"], self.log, self.work)

    def table(self, name: str) -> pd.DataFrame:
        if (called := self.work / f"{name}.csv").exists():
            return pd.read_csv(called)
        return pd.read_parquet(self.work / "results" / "tables" / f"{name}.parquet")


def files_in(paths: Iterable[Path]) -> list[Path]:
    """The files themselves, and those inside the folders."""
    return [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]


def _empty(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)


def _settle(paths: list[Path]) -> None:
    """Give each side the same start: its inputs in the page cache, and no writes of an earlier run pending."""
    buffer = bytearray(2**24)
    for path in files_in(paths):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    os.sync()
