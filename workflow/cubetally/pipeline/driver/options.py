"""What Snakemake's options mean here: those that are refused, and what is forced, listed or deleted."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cubetally.errors import UserError
from cubetally.pipeline import ownership
from cubetally.pipeline.paths import OutputPaths, names_in

if TYPE_CHECKING:
    from cubetally.pipeline.planning.plan import Plan

UNSEEN = "Snakemake does not see the files that cubetally reads, nor its stores"
REFUSED = {
    "--default-storage-provider": "`output` must be on a disk that all jobs share. Upload the results afterwards",
    "--immediate-submit": "the run must stay to hold the lock on `output`. Start it inside tmux or screen",
    "--all-temp": "it would delete the tables. `cubetally clean` removes what no table uses",
    "--batch": "cubetally divides the files into jobs itself, and plans any number of them. Use `--jobs`",
    "--list-untracked": f"{UNSEEN}, and would list them all. `cubetally clean --dry-run` lists what nothing uses",
    "--archive": f"{UNSEEN}. Archive the config with provenance.json, which lists the inputs",
    "--export-cwl": "the jobs rest on a plan that only this workflow makes",
    "--generate-unit-tests": "the jobs rest on a plan that only this workflow makes",
    "--touch": (
        "cubetally goes by fingerprints, not by times, and some results are missing or out of date. "
        "Run without it: only what changed is done"
    ),
}


def refusal(option: str) -> UserError:
    """The error for one of the `REFUSED` options."""
    return UserError(f"{option} cannot be used with cubetally: {REFUSED[option]}.")


def check_output_name(output: str) -> None:
    """Refuses an `output` that Snakemake would read as a pattern."""
    if "{" in output or "}" in output:
        raise UserError(f"output: Snakemake takes a brace in '{output}' for a wildcard. Choose a folder without one.")


def forced_steps(paths: OutputPaths, tables: Iterable[str], outputs: Iterable[str]) -> frozenset[str]:
    """`RunOptions.forced_steps`, given the outputs, or patterns of outputs, that Snakemake was told to make anew."""
    steps = set()
    for path in map(Path, outputs):
        if path.parent == paths.markers:
            steps.add(path.name.partition("-")[0])
        elif path.parent in (paths.tables, paths.results) and path.stem in tables:
            steps.add(f"aggregate_{path.stem}")
        elif path in (paths.provenance, paths.file_list):
            steps.add("record")
    return frozenset(steps)


def undeclared_outputs(paths: OutputPaths, declared: Collection[Path]) -> list[Path]:
    """What `--delete-all-output` also removes: the stores and, with provenance.json, old tables and the cache."""
    outputs = sorted(path for path in paths.stores.glob("*/*.zarr") if ownership.CONVERTED_STORE.fullmatch(path.name))
    outputs += ownership.combined_stores(paths)
    if paths.provenance in declared:
        outputs += [*ownership.written(paths), *(paths.hidden / name for name in names_in(paths.hidden))]
    return [path for path in outputs if path != paths.locks and path not in declared]


def summary_of_stores(plan: "Plan") -> Iterator[dict[str, str]]:
    """A row of `--summary` for each converted or combined store, by column."""
    for name, dataset in plan.datasets.items():
        for file in dataset.good:
            if file.store:
                row = _store_row(plan.paths.output / file.store, "convert", file.key in plan.conversions[name])
                yield row | {"input-file(s)": file.path}
        if dataset.spec.store.combine:
            yield _store_row(plan.paths.combined_store(name), "combine", name in plan.combining)


def _store_row(store: Path, rule: str, is_due: bool) -> dict[str, str]:
    status = "missing" if not store.exists() else "out of date" if is_due else "ok"
    return {
        "output_file": str(store),
        "rule": rule,
        "status": status,
        "plan": "update pending" if is_due else "no update",
    }
