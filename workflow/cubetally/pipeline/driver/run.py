"""The config and the plan, for the rules."""

import json
import shlex
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cubetally.config.loading import load_settings, reread
from cubetally.pipeline.cache.jobs import Job, load_job
from cubetally.pipeline.driver import closing, console, holding
from cubetally.pipeline.driver.listening import listen
from cubetally.pipeline.driver.situation import options_of, uses_conda
from cubetally.pipeline.lock import sweep
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.versions import DRAWING, code_digest
from cubetally.system import launch
from cubetally.tables.writing import SUFFIXES

if TYPE_CHECKING:
    from cubetally.pipeline.planning.plan import Plan


class Run:
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self.workflow = workflow
        self._is_module = not workflow.modifier.is_main_snakefile()
        with console.stopping_on_error():
            self.settings = load_settings(config if self._is_module else reread(config, workflow.overwrite_configfiles))
        self.paths = OutputPaths(self.settings.output)
        self.drawn = [name for name, table in self.settings.tables.items() if table.formats and table.plot is not None]
        self._saved: dict[str, Job] = {}
        if workflow.is_main_process:
            holding.extend_unlock(workflow, self.paths)
        else:
            holding.join_run(self.paths)

    @cached_property
    def plan(self) -> "Plan":
        """Made when the first rule asks, for only then does Snakemake know whether this is a dry run."""
        from cubetally.pipeline.driver.opening import announce
        from cubetally.pipeline.planning.plan import Plan

        if not self._is_module:
            self.workflow.dag_settings.force_incomplete = True  # none of our files is ever half written
        with console.stopping_on_error():
            options = options_of(self.workflow)
            if options.executes:
                holding.hold_output(self.paths)
                listen(self.workflow, self.paths)
            plan = Plan(self.settings, options)
            announce(plan)
        self._insist_on(plan)
        return plan

    def _insist_on(self, plan: "Plan") -> None:
        """Snakemake looks for changed inputs only where it has records, and not below a job that runs anyway."""
        self.workflow.dag.forcefiles.update(str(self.paths.marker(name)) for name in plan.schedule.jobs)

    def job(self, name: str) -> Job:
        """One of this run, or of the earlier run that made what is still up to date."""
        if self.workflow.is_main_process and name in self.plan.schedule.jobs:
            return self.plan.schedule.jobs[name]
        if name not in self._saved:
            with console.stopping_on_error():
                self._saved[name] = load_job(self.paths, name)
        return self._saved[name]

    def maker(self, table: str) -> str:
        return self.plan.makers[table] if self.workflow.is_main_process else self.paths.pointer(table).read_text()

    def listing(self, _wildcards: Any) -> list[str]:
        return [str(self.paths.output / path) for path in self.plan.listing]

    def table_files(self, table: str) -> list[str]:
        """A Zarr table is left out: Snakemake would put a file of its own into the store."""
        formats = [name for name in self.settings.tables[table].formats if name != "zarr"]
        written = [self.paths.tables / f"{table}{SUFFIXES[name]}" for name in formats]
        return list(map(str, [*written, self.paths.stored_table(table), self.paths.table_marker(table)]))

    def plot(self, wildcards: Any) -> str:
        return json.dumps(self.settings.tables[wildcards.table].plot)

    def drawing_code(self, _wildcards: Any) -> str:
        return code_digest(DRAWING)

    def command(self, wildcards: Any, output: Any) -> str:
        """Taking `output` tells Snakemake that a change here, such as a moved Python, is no reason to run again."""
        words = launch.command("cubetally.pipeline.stages.main")
        if uses_conda(self.workflow):
            words[0] = "python"
        if self.settings.scratch:
            words.append(f"--scratch={self.settings.scratch}")
        has_hooks = self.workflow.remote_exec or not getattr(self.workflow.execution_settings, "no_hooks", True)
        has_handlers = has_hooks and not self._is_module
        return shlex.join([*words, f"--output={self.paths.output}", *["--relayed"] * has_handlers])

    def succeeded(self) -> None:
        closing.tidy(self.paths)
        if self.workflow.execution_settings.retries:
            sweep(self.paths)  # after attempts that were killed
        targets = set(self.workflow.dag_settings.targets)
        if targets == {"zarr"}:
            closing.summarise_stores(self.paths)
        elif self.plan.schedule.jobs:  # otherwise the opening has said it all
            closing.summarise(self.paths)
        if not targets or "all" in targets:
            closing.point_to_report(self.paths)

    def failed(self) -> None:
        closing.relay_errors(self.paths, on_cluster=not self.workflow.local_exec)
        closing.tidy(self.paths)
