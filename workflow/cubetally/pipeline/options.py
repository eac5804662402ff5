"""What the plan must know of the run that asks for it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class RunOptions:
    cores: int  # of this machine, for this run
    say: Callable[[str], None]
    cluster_jobs: int | None = None  # how many may run at once; None for a local run
    executes: bool = True  # False for a dry run or a drawing of the DAG, which write nothing
    is_dry_run: bool = False
    forced: bool = False  # `--forceall`: nothing counts as done
    stores_only: bool = False
    environment: str = ""  # describes the jobs' software, if that is not ours
