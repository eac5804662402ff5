"""From the patterns that a user typed to the text of a config."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from cubetally.config.specs import DatasetSpec, Reading, Settings
from cubetally.errors import UserError, bad_files, counted, listing
from cubetally.expressions.tree import Name, show
from cubetally.inventory.listing import list_files
from cubetally.machine.bundle import bundled
from cubetally.planning.headers import WORTH_MENTIONING
from cubetally.starter.contents import contents
from cubetally.starter.dataset import SHOWN, Dataset
from cubetally.starter.draft import Block
from cubetally.starter.families import families_of, name_for, patterns_for
from cubetally.starter.headers import arrays_of, kinds_of, read_headers, sampled
from cubetally.starter.tables import as_block, tables_for

OTHER_OUTPUT = "tallies"
OPENING = (
    "A starter config from `cubetally init`. It runs as it is: cubetally run THIS_FILE",
    "Relative paths start at the folder that you run it from. Everything is written to {output}/.",
    "",
)


def starter_config(patterns: Sequence[str], say: Callable[[str], None]) -> str:
    """`say` is told what takes time, and the choices that change numbers."""
    is_inside = any(f"{os.path.relpath(each or '.')}/".startswith(f"{Settings.output}/") for each in patterns)
    output = OTHER_OUTPUT if is_inside else Settings.output
    datasets = _datasets(patterns, output, say)
    config, described, tables = Block(is_spaced=True), Block(is_spaced=True), Block(is_spaced=True)
    for dataset in datasets:
        for idea in tables_for(dataset):
            tables.add(
                f"{dataset.name}_{idea.name}" if len(datasets) > 1 else idea.name, as_block(idea.table), idea.comment
            )
        described.add(dataset.name, dataset.keys, _extent(dataset), *contents(dataset))
        for caution in dataset.cautions:
            say(f"Note: {caution}")
    tables.ending = _example(datasets[0])
    config.add("datasets", described, *(line.format(output=output) for line in OPENING))
    config.add("tables", tables, "A table reduces everything that its `by` does not name, files included.")
    if is_inside:
        config.add("output", output, "The usual folder holds your files.")
    files = counted(sum(len(dataset.paths) for dataset in datasets), "file")
    say(f"The config has {counted(len(datasets), 'dataset')} of {files}, and the tables {listing(tables.values, 10)}.")
    return "\n".join(config.lines()) + "\n"


def _datasets(patterns: Sequence[str], output: str, say: Callable[[str], None]) -> list[Dataset]:
    try:
        paths = [entry.path for entry in list_files(DatasetSpec("", tuple(patterns)), output)]
    except UserError as error:
        raise UserError(str(error).removeprefix("datasets..files: ")) from None
    if len(looked_at := sampled(paths)) >= WORTH_MENTIONING:
        say(f"Reading the headers of {len(looked_at):,} files.")
    facts, bad = read_headers(looked_at, Reading())
    if not facts:
        raise UserError(f"none of the files can be read:\n{bad_files(bad)}")
    holding = {digest for digest, cube in kinds_of(facts).items() if arrays_of(cube)}
    families = [
        family
        for family in families_of(paths, facts)
        if any(facts[path].schema.digest in holding for path in family if path in facts)
    ]
    if not families:
        raise UserError(f"there is no numeric data variable in {listing(facts, SHOWN)}, so there is nothing to tally.")

    datasets: dict[str, Dataset] = {}
    for family in families:
        if len(families) > 1:
            own, members = patterns_for(family, output, allowed=set(paths).difference(*families))
        elif sorted(patterns) == paths:  # the shell has expanded a glob
            own, members = patterns_for(paths, output)
        else:
            own, members = list(patterns), paths
        folders = {os.path.dirname(other[0]) for other in families if other is not family}
        name = name_for(family, datasets, is_alone=os.path.dirname(family[0]) not in folders)
        datasets[name] = Dataset(name, own, members, {path: facts[path] for path in members if path in facts})
        datasets[name].skip({path: bad[path] for path in members if path in bad})
    if strays := set(paths).difference(*(dataset.paths for dataset in datasets.values())):
        causes = {path: bad.get(path, "it holds no numeric data variable") for path in strays}
        say(f"Note: no dataset takes in these files:\n{bad_files(causes)}")
    return list(datasets.values())


def _extent(dataset: Dataset) -> str:
    files, read = len(dataset.paths), len(dataset.facts)
    is_sample = len(sampled(dataset.paths)) < files or read < files / 2
    rest = f" What follows is from {read:,} of them; a run checks them all." if is_sample else ""
    return f"{counted(files, 'file')}.{rest}"


def _reference() -> Path:
    in_wheel = bundled("manual") / "config" / "README.md"
    return in_wheel if in_wheel.exists() else bundled("config") / "README.md"


def _example(dataset: Dataset) -> list[str]:
    """A table to remove the comment marks from."""
    name = next((field.name for field in dataset.variables.values() if field.dims), next(iter(dataset.variables)))
    value = show(Name(name))
    table = {
        "from": dataset.name,
        "where": f"{value} > 0",
        "by": ["file"],
        "columns": {"spread": f"max({value}) - min({value})", "p95": f"quantile({value}, 0.95)"},
    }
    return [
        "One of your own may start from this. `select: {COORDINATE: {min: A, max: B}}` narrows a table; `by` also "
        "takes time.season, time.dayofyear and the like. Every key is explained in "
        f"{_reference()}",
        *(f" {line}" for line in Block({"mine": as_block(table)}).lines()),
    ]
