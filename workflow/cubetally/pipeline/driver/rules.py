"""What the rules call: the config, the plan, and the directives of each planned job."""

import atexit
import json
import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cubetally.config.document import reread
from cubetally.config.loading import load_settings
from cubetally.pipeline import lock, ownership, servers
from cubetally.pipeline.cache.keys import RECORD
from cubetally.pipeline.cache.manifests import Job, load_job
from cubetally.pipeline.cache.markers import TIMESTAMP
from cubetally.pipeline.driver import messages, options
from cubetally.pipeline.driver.other_rules import OtherRules
from cubetally.pipeline.driver.progress import show_progress
from cubetally.pipeline.driver.snakemake_adapter import (
    IncompleteCheckpoint,
    SnakemakeJob,
    SnakemakeWorkflow,
    as_output,
    exit_promptly,
    on_logged_error,
    say,
    warn,
)
from cubetally.pipeline.outputs import drawn_tables, table_files
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.planning.schedule import LAUNCHERS_MB, RunOptions
from cubetally.pipeline.versions import drawing_version
from cubetally.system import launch
from cubetally.system.atomic import remove, require_permit
from cubetally.system.bundle import bundled
from cubetally.system.disks import write_error
from cubetally.system.scratch import keep_slurm_folder, use_scratch

if TYPE_CHECKING:
    from cubetally.pipeline.planning.plan import Plan

MOST_CLUSTER_JOBS = 1000  # stands in for `--jobs unlimited`
SPARE_MINUTES = 10
SLOWNESS = 5  # of a busy node with a network file system, against the estimate
MEMORY_GROWTH = 1.5  # for each retry. Jobs stream, so they overshoot by little, and no node may have twice as much
TRIVIAL_SECONDS = 10  # less than a job takes to get through a queue


class Run:
    """One run of the workflow. The main process plans it; a cluster job reads only its own manifest."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self.snakemake = snakemake = SnakemakeWorkflow(workflow)
        with messages.exit_on_error():
            self.settings = load_settings(config if snakemake.is_module else reread(config, snakemake.config_files))
            options.check_output_name(self.settings.output)
        for option in snakemake.storage_options if snakemake.is_main_process else ():
            self._refuse(option)
        self.paths = OutputPaths(self.settings.output)
        self.conda_file = bundled("envs") / "cubetally.yaml"
        self.drawn = drawn_tables(self.settings)
        self.other_rules = OtherRules(snakemake, self.settings)
        self._manifests: dict[str, Job] = {}
        self._checked: set[Path] = set()  # the outputs that may be replaced
        self._plan: Plan | None = None
        self._is_started = False
        self._due: set[Path] = set()  # the outputs of our jobs that have yet to run
        self._made: list[Path] = []
        self._draws = False  # whether figures will be drawn
        if snakemake.is_main_process:
            snakemake.on_unlock(self._unlock)
            snakemake.on_command(self._refuse)
        else:
            keep_slurm_folder()
            # A job that waited in the queue beyond its run must end before Snakemake deletes its outputs.
            with messages.exit_on_error():
                require_permit(lock.permit(self.paths))

    @property
    def plan(self) -> "Plan":
        """Made when the first rule asks, for only then does Snakemake know whether this is a dry run.

        Raises IncompleteCheckpoint while other rules have yet to make inputs.
        """
        if self._plan is None:
            with messages.exit_on_error():
                self._start()
                self.other_rules.await_inputs()
                self._plan = self._make_plan()
        return self._plan

    def _start(self) -> None:
        """Checks the options, locks the output, and joins in on the steps that touch outputs."""
        snakemake = self.snakemake
        if self._is_started:
            return
        self._is_started = True
        if snakemake.submits_immediately:
            self._refuse("--immediate-submit")
        if (batched := snakemake.batched_outputs) is not None and (
            not snakemake.is_module or self.other_rules.are_ours(batched)
        ):
            self._refuse("--batch")
        if not snakemake.is_module:
            snakemake.rerun_incomplete()  # none of our files is ever half written
        if self._options.executes:
            self._lock_output()
            on_logged_error(self._notice_error)
            exit_promptly()
        servers.table_server()  # it loads while the plan is made
        snakemake.before_jobs(self._check_jobs)
        snakemake.on_delete_all_output(self._delete_all_output)
        snakemake.amend_summary(self.paths.hidden, lambda: options.summary_of_stores(self._plan) if self._plan else ())
        snakemake.after_job(self._finish_job)

    def _make_plan(self) -> "Plan":
        from cubetally.pipeline.planning.plan import Plan

        plan = Plan(self.settings, self._options)
        jobs = plan.schedule.jobs
        if self.snakemake.touches and jobs:
            self._refuse("--touch")
        messages.announce(plan)
        if self._options.executes and jobs:
            show_progress(self.paths, jobs)
        drawings = [self.paths.report, *(path for name in self.drawn for path in self.paths.figures.glob(f"{name}.*"))]
        altered = [path for path in drawings if ownership.is_altered(self.paths, path)]
        # Snakemake looks for changed inputs only where it has records, and not below a job that runs anyway.
        self.snakemake.force([*map(self.paths.marker, jobs), *altered])
        return plan

    def _check_jobs(self, jobs: list[SnakemakeJob]) -> None:
        """Stops the run if the jobs to come would replace a user's file, or make an input that the plan lacks."""
        own = [job for job in jobs if self.other_rules.are_ours(job.outputs)]
        self._due = {path for job in own for path in job.outputs}
        with messages.exit_on_error():
            if self._plan:
                self.other_rules.refuse_late_inputs(jobs)
            outputs = [path for job in own for path in (*job.outputs, *job.logs)]
            if self._plan:  # Snakemake knows neither of the stores, nor that `listing` writes files.csv
                outputs += [path for path in self._plan.outputs() if own and path.is_relative_to(self.paths.stores)]
                outputs += [self.paths.file_list for path in outputs if path.match("listing-*.log")]
            self._make_way(outputs, self._options.executes)
        if self._options.executes and any(path.parent == self.paths.figures for path in self._due):
            self._draws = self._uses_servers and bool(servers.figure_server())

    def _finish_job(self, job: SnakemakeJob) -> None:
        """Keeps Zarr tables plain, and gives the warnings where no summary will."""
        if not self._plan or not self._options.executes or self._due.isdisjoint(job.outputs):
            return
        self._due.difference_update(job.outputs)
        self._made += job.outputs
        for store in filter(Path.is_dir, job.outputs):
            (store / TIMESTAMP).unlink(missing_ok=True)  # readers of Zarr would warn of it
            os.utime(store)
        markers = {self.paths.table_marker(name): name for name in self.settings.tables}
        if self.paths.provenance in job.outputs and not self.snakemake.calls_handlers:
            messages.summarise_tables(self.paths)
        elif markers.keys() & job.outputs and self._due.isdisjoint([*markers, self.paths.provenance]):
            messages.warn_without_record(self._plan, [markers[path] for path in self._made if path in markers])

    def _make_way(self, outputs: Iterable[Path], executes: bool) -> None:
        new = [path for path in dict.fromkeys(outputs) if path not in self._checked]
        for warning in ownership.make_way(self.paths, new, self._plan.inputs() if self._plan else (), executes):
            warn(warning)
        if self._plan:  # only then is it known what the run reads
            self._checked.update(new)

    def _delete_all_output(self, jobs: list[SnakemakeJob], is_dry_run: bool) -> None:
        with messages.exit_on_error(), nullcontext() if is_dry_run else lock.locked(self.paths):
            declared = {path for job in jobs if self.other_rules.are_ours(job.outputs) for path in job.outputs}
            undeclared = options.undeclared_outputs(self.paths, declared)
            self._make_way([*sorted(declared), *undeclared], not is_dry_run)
            for path in undeclared:
                say(f"{'Would delete' if is_dry_run else 'Deleting'} {path}")
                if not is_dry_run:
                    remove(path)

    def _refuse(self, option: str) -> None:
        with messages.exit_on_error():
            raise options.refusal(option)

    @cached_property
    def _options(self) -> RunOptions:
        snakemake = self.snakemake
        cluster_jobs = snakemake.cluster_jobs
        forced_steps = options.forced_steps(self.paths, self.settings.tables, snakemake.forced_outputs)
        return RunOptions(
            cores=snakemake.local_cores,
            say=say,
            cluster_jobs=None if cluster_jobs is None else min(cluster_jobs, MOST_CLUSTER_JOBS),
            executes=snakemake.executes,
            is_dry_run=snakemake.is_dry_run,
            forced=snakemake.forces_all or "convert" in forced_steps,
            forced_steps=forced_steps,
            stores_only=snakemake.targets == {"zarr"},
            environment=self.conda_file.read_text() if snakemake.uses_conda else "",
        )

    def _lock_output(self) -> None:
        """Locks the output folder until this process ends."""
        paths = self.paths
        logging.raiseExceptions = False  # on a full disk, each line of Snakemake's log would print a traceback
        if (temporary := os.environ.get("TMPDIR")) and write_error(temporary):
            use_scratch()  # Snakemake's scheduler writes there without trying it first
        lock.acquire(paths)
        atexit.register(lock.release, paths)
        os.environ[lock.RUN_VARIABLE] = lock.own_lock()
        remove(paths.errors)
        # NFS would remember that these folders are absent, and hide what nodes put there.
        for folder in (paths.errors, paths.failures):
            folder.mkdir(exist_ok=True)

    def _unlock(self) -> None:
        with messages.exit_on_error():
            lock.unlock(self.paths)

    def _notice_error(self, message: str) -> str | None:
        if self.paths.fatal.exists():
            self.snakemake.cancel_retries()  # the run is lost, and each retry would wait in the queue
        return messages.explain_full_disk(message)

    def job(self, name: str) -> Job:
        """A job of this run, or of the earlier run that made what is still up to date."""
        if self.snakemake.is_main_process and name in self.plan.schedule.jobs:
            return self.plan.schedule.jobs[name]
        if name not in self._manifests:
            with messages.exit_on_error():
                self._manifests[name] = load_job(self.paths, name)
        return self._manifests[name]

    def stage_jobs(self, stage: str) -> "Directives":
        """The directives of a rule whose jobs the wildcard `job` tells apart."""
        return Directives(self, lambda wildcards: f"{stage}-{wildcards.job}")

    def table_job(self, table: str) -> "Directives":
        """The directives of the rule that makes a table."""
        return Directives(self, lambda _wildcards: self._job_making(table), self.paths.table_marker(table))

    def record_job(self) -> "Directives":
        """The directives of the rule `record`."""
        return Directives(self, lambda _wildcards: self._job_making(RECORD))

    def _job_making(self, table: str) -> str:
        return (
            self.plan.job_by_table[table] if self.snakemake.is_main_process else self.paths.pointer(table).read_text()
        )

    def listing_markers(self, _wildcards: Any) -> list[str]:
        """The inputs of the target `zarr`."""
        return [str(self.paths.output / path) for path in self.plan.listing]

    def table_files(self, table: str) -> list[Any]:
        """The outputs of a table's rule."""
        written = table_files(self.paths, self.settings.tables[table])
        return list(map(as_output, [*written, self.paths.stored_table(table), self.paths.table_marker(table)]))

    def plot(self, wildcards: Any) -> str:
        """A table's `plot`, as JSON."""
        return json.dumps(self.settings.tables[wildcards.table].plot)

    def drawing_code(self, _wildcards: Any) -> str:
        """A param that changes with the version of the drawing, so that figures are drawn again."""
        return drawing_version()

    def command(self, wildcards: Any, output: Any) -> str:
        """The start of a job's shell command."""
        # Taking `output` tells Snakemake that a change here, such as a moved Python, is no reason to run again.
        return self._command(launch.server if self._uses_servers else None)

    def drawing_command(self, wildcards: Any, output: Any) -> str:
        """As `command`, for a job that draws."""
        return self._command(servers.figure_server() if self._draws else None)

    @property
    def _uses_servers(self) -> bool:
        return self.snakemake.is_main_process and not self.snakemake.deploys_software

    def _command(self, server: str | None) -> str:
        python = "python" if self.snakemake.uses_conda else sys.executable
        words = launch.command("cubetally.pipeline.stages.main", python, server)
        if self.settings.scratch:
            words.append(f"--scratch={self.settings.scratch}")
        words.append(f"--output={self.paths.output}")
        if self.snakemake.calls_handlers:
            words.append("--relayed")
        return shlex.join(words)

    def succeeded(self) -> None:
        """The `onsuccess` handler."""
        messages.clear_job_messages(self.paths)
        if self.snakemake.retries:
            lock.remove_unfinished(self.paths)  # after attempts that were killed
        targets = self.snakemake.targets
        if targets == {"zarr"}:
            messages.summarise_stores(self.paths)
        elif self.paths.provenance in self._made:  # otherwise `announce` has given the summary
            messages.summarise_tables(self.paths)
        if not targets or "all" in targets:
            messages.point_to_report(self.paths)

    def failed(self) -> None:
        """The `onerror` handler."""
        messages.relay_errors(self.paths, on_cluster=not self.snakemake.is_local)
        messages.clear_job_messages(self.paths)


class Directives:
    """Functions of the wildcards that give a rule's input, threads, resources and params, as the plan set them."""

    def __init__(self, run: Run, name_of: Callable[[Any], str], local_if_small: Path | None = None) -> None:
        """The rule with the output `local_if_small` stays off the cluster if its job is shorter than the queue."""
        self._run, self._name_of, self._local_if_small = run, name_of, local_if_small

    def _job(self, wildcards: Any) -> Job:
        with suppress(IncompleteCheckpoint):
            return self._run.job(self._name_of(wildcards))
        return Job("", b"")  # Snakemake asks again after the checkpoint

    def name(self, wildcards: Any, output: Any) -> str:
        """The name of the job's manifest."""
        # Taking `output` tells Snakemake that a change here is no reason to run again: the inputs give that.
        with suppress(IncompleteCheckpoint):
            return self._name_of(wildcards)
        return ""

    def inputs(self, wildcards: Any) -> list[str]:
        """The markers of the jobs that come before, and the tables that the job reads."""
        job, snakemake = self._run.job(self._name_of(wildcards)), self._run.snakemake
        submits = snakemake.is_main_process and not snakemake.is_local
        if self._local_if_small and submits and job.seconds < TRIVIAL_SECONDS:
            snakemake.run_locally(self._local_if_small)  # `localrule:` is read before the plan knows the size
        return [str(self._run.paths.output / path) for path in job.after]

    def threads(self, wildcards: Any) -> int:
        """The threads that the job can keep busy."""
        return self._job(wildcards).threads

    def mem_mb(self, wildcards: Any, attempt: int) -> int:
        """The config's `memory_mb`, more on each retry, and on a cluster the memory of Snakemake's own processes."""
        snakemake = self._run.snakemake
        launchers = 0 if snakemake.is_local and snakemake.is_main_process else LAUNCHERS_MB
        return round(self._run.settings.memory_mb * MEMORY_GROWTH ** (attempt - 1)) + launchers

    def runtime(self, wildcards: Any, attempt: int) -> int:
        """The minutes to ask a scheduler for, doubled on each retry."""
        job = self._job(wildcards)
        return (SPARE_MINUTES + ceil(SLOWNESS * job.seconds / job.threads / 60)) * 2 ** (attempt - 1)
