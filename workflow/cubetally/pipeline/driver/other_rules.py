"""The rules of a workflow that includes cubetally's: waiting for the inputs that they make."""

import os
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from cubetally.config.paths import expanded
from cubetally.config.specs import Settings
from cubetally.errors import UserError, listing
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.driver.snakemake_adapter import SnakemakeJob, SnakemakeWorkflow, say
from cubetally.pipeline.outputs import table_files
from cubetally.pipeline.paths import OutputPaths


class OtherRules:
    """Tells other rules from cubetally's, and holds the plan back, by a checkpoint, until they have made its inputs."""

    def __init__(self, snakemake: SnakemakeWorkflow, settings: Settings) -> None:
        self._snakemake, self._settings, self._paths = snakemake, settings, OutputPaths(settings.output)
        self.checkpoint: Any = None  # the rule `inputs`, which sets it
        self._awaited: dict[str, list[str]] = {}  # the inputs of each of its jobs

    def await_inputs(self) -> None:
        """Passes the checkpoint for the paths in the config, and then for those in the sheets, which it may make."""
        from cubetally.pipeline.planning.named_inputs import paths_in_sheets, plain_paths

        has_other_rules = not all(self.are_ours([output]) for output in self._snakemake.all_outputs)
        made = []
        for dataset in self._settings.datasets.values():
            for path in map(expanded, dataset.after):
                made += (own := self._made_by_others([path]))
                if not own and not os.path.exists(path):
                    raise UserError(f"datasets.{dataset.name}.after: {path} does not exist, and no rule makes it.")
        if has_other_rules:
            self._await([*made, *self._made_by_others(plain_paths(self._settings))])
            for from_here, from_sheet in paths_in_sheets(self._settings):
                made = self._made_by_others(from_here)
                self._await(made if made or any(map(os.path.exists, from_here)) else self._made_by_others(from_sheet))

    def _made_by_others(self, paths: Iterable[str]) -> list[str]:
        """Those of the paths that another rule can make, spelt as that rule spells them."""
        spellings = (each for path in paths for each in (path, os.path.relpath(path), os.path.abspath(path)))
        made = (each for each in spellings if any(not self.are_ours(rule) for rule in self._snakemake.makers(each)))
        return list({os.path.abspath(path): path for path in reversed(list(made))}.values())

    def _await(self, paths: list[str]) -> None:
        if not paths:
            return
        if (job := key_of(*sorted(set(paths)))[:12]) not in self._awaited:
            self._awaited[job] = sorted(set(paths))
            if missing := [path for path in self._awaited[job] if not os.path.exists(path)]:
                say(
                    f"The files are searched, and the tables planned, once other rules have made {listing(missing, 5)}."
                )
                self._snakemake.force(
                    [self._paths.marker(f"inputs-{job}")]
                )  # its marker is no reason to do without them
        self.checkpoint.get(job=job)

    def awaited(self, wildcards: Any) -> list[str]:
        """The inputs of the checkpoint."""
        return self._awaited[wildcards.job]

    def are_ours(self, outputs: Iterable[str | Path]) -> bool:
        """Whether these are the outputs of one of cubetally's rules."""
        return any(path in self._outputs or path.is_relative_to(self._paths.hidden) for path in map(Path, outputs))

    @cached_property
    def _outputs(self) -> set[Path]:
        paths, tables = self._paths, self._settings.tables
        figures = (paths.figures / f"{name}.{kind}" for name in ("{table}", *tables) for kind in ("png", "pdf"))
        written = (path for table in tables.values() for path in table_files(paths, table))
        return {paths.file_list, paths.provenance, paths.report, *figures, *written}

    def refuse_late_inputs(self, jobs: Iterable[SnakemakeJob]) -> None:
        """Raises a UserError if one of these jobs, which run after the plan, makes a file that a dataset matches."""
        from cubetally.pipeline.planning.named_inputs import would_match

        for job in (job for job in jobs if not self.are_ours(job.outputs)):
            for dataset, path in product(self._settings.datasets.values(), job.outputs):
                if would_match(dataset, str(path)) and not path.is_relative_to(self._paths.output):
                    raise UserError(
                        f"datasets.{dataset.name}.files matches {path}, which the rule {job.rule} has yet to make, "
                        "so the tables would miss it. Name it in the dataset's `after`."
                    )
