"""Writes the text of a starter config for the patterns that a user typed."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.cli.starter.dataset import SHOWN, DatasetDraft
from cubetally.cli.starter.draft import DraftSection
from cubetally.cli.starter.families import families_of, name_for, patterns_for
from cubetally.cli.starter.headers import arrays_of, read_headers, sampled, schema_examples
from cubetally.cli.starter.tables import as_section, tables_for
from cubetally.config.loading import load_settings
from cubetally.config.paths import concealed
from cubetally.config.specs import DatasetSpec, Reading, Settings
from cubetally.config.urls import is_url
from cubetally.dataset.files import list_files
from cubetally.errors import UserError, bad_files, counted, listing
from cubetally.expressions.tree import Name, show
from cubetally.expressions.values import Values
from cubetally.pipeline.planning.headers import WORTH_MENTIONING
from cubetally.query.selection import extent
from cubetally.system.bundle import bundled

MOST_LINES = 30
LONGEST_TEXT = 70
OTHER_OUTPUT = "tallies"
RUNS = "It runs as it is: cubetally run THIS_FILE"
STOPS = "It needs mending first: see the note on each dataset. Then: cubetally run THIS_FILE"
OPENING = (
    "A starter config from `cubetally init`. {state}",
    "Relative paths start at the folder that you run it from. Everything is written to {output}/.",
    "",
)


def starter_config(patterns: Sequence[str], say: Callable[[str], None], storage: dict[str, Any] | None = None) -> str:
    """The config as commented YAML. `say` is told of slow steps, and of choices that change the numbers."""
    if any(map(is_url, patterns)):
        load_settings({"datasets": {"data": {"files": patterns, "storage": storage}}})  # sets how they are reached
    if (shown := concealed(patterns)) != list(patterns):
        say("Note: the config leaves out each URL's password and query. Put them back, best as a $VARIABLE.")
        patterns = shown
    is_inside = any(f"{os.path.relpath(each or '.')}/".startswith(f"{Settings.output}/") for each in patterns)
    output = OTHER_OUTPUT if is_inside else Settings.output
    datasets = _datasets(patterns, output, say)
    config, described, tables = DraftSection(is_spaced=True), DraftSection(is_spaced=True), DraftSection(is_spaced=True)
    for dataset in datasets:
        for draft in tables_for(dataset):
            tables.add(
                f"{dataset.name}_{draft.name}" if len(datasets) > 1 else draft.name,
                as_section(draft.table),
                draft.comment,
            )
        stops = [f"A run will stop until this is mended: {dataset.refusal}"] if dataset.refusal else []
        if storage:
            dataset.keys.add("storage", storage)
        described.add(dataset.name, dataset.keys, *stops, _file_count(dataset), *_contents(dataset))
        for caution in (*dataset.cautions, *dataset.doubts(), *stops):
            say(f"Note: {caution}")
    tables.ending = _example(datasets[0])
    state = STOPS if any(dataset.refusal for dataset in datasets) else RUNS
    config.add("datasets", described, *(line.format(output=output, state=state) for line in OPENING))
    config.add("tables", tables, "A table reduces everything that its `by` does not name, files included.")
    if is_inside:
        config.add("output", output, "The usual folder holds your files.")
    files = counted(sum(len(dataset.paths) for dataset in datasets), "file")
    say(f"The config has {counted(len(datasets), 'dataset')} of {files}, and the tables {listing(tables.values, 10)}.")
    return "\n".join(config.lines()) + "\n"


def _datasets(patterns: Sequence[str], output: str, say: Callable[[str], None]) -> list[DatasetDraft]:
    """A draft for each family among the files that the patterns match."""
    try:
        paths = [entry.path for entry in list_files(DatasetSpec("", tuple(patterns)), output)]
    except UserError as error:
        raise UserError(str(error).removeprefix("datasets..files: ")) from None
    if len(looked_at := sampled(paths)) >= WORTH_MENTIONING:
        say(f"Reading the headers of {len(looked_at):,} files.")
    headers, bad = read_headers(looked_at, Reading())
    if not headers:
        raise UserError(f"none of the files can be read:\n{bad_files(bad)}")
    holding = {digest for digest, ds in schema_examples(headers).items() if arrays_of(ds)}
    families = [
        family
        for family in families_of(paths, headers)
        if any(headers[path].schema.digest in holding for path in family if path in headers)
    ]
    if not families:
        raise UserError(
            f"there is no numeric data variable in {listing(headers, SHOWN)}, so there is nothing to tally."
        )

    datasets: dict[str, DatasetDraft] = {}
    for family in families:
        if len(families) > 1:
            own, members = patterns_for(family, output, allowed=set(paths).difference(*families))
        elif sorted(patterns) == paths:  # the shell has expanded a glob
            own, members = patterns_for(paths, output)
        else:
            own, members = list(patterns), paths
        folders = {os.path.dirname(other[0]) for other in families if other is not family}
        name = name_for(family, datasets, is_alone=os.path.dirname(family[0]) not in folders)
        datasets[name] = DatasetDraft(name, own, members, {path: headers[path] for path in members if path in headers})
        datasets[name].skip({path: bad[path] for path in members if path in bad})
    if strays := set(paths).difference(*(dataset.paths for dataset in datasets.values())):
        causes = {path: bad.get(path, "it holds no numeric data variable") for path in strays}
        say(f"Note: no dataset takes in these files:\n{bad_files(causes)}")
    return list(datasets.values())


def _file_count(dataset: DatasetDraft) -> str:
    files, read = len(dataset.paths), len(dataset.headers)
    is_sample = len(sampled(dataset.paths)) < files or read < files / 2
    rest = f" What follows is from {read:,} of them; a run checks them all." if is_sample else ""
    return f"{counted(files, 'file')}.{rest}"


def _reference() -> Path:
    """The path of the config reference, in an installed package or a checkout."""
    in_wheel = bundled("manual") / "config" / "README.md"
    return in_wheel if in_wheel.exists() else bundled("config") / "README.md"


def _example(dataset: DatasetDraft) -> list[str]:
    """A further table, as comments, for the user to start from."""
    name = next(
        (variable.name for variable in dataset.variables.values() if variable.dims), next(iter(dataset.variables))
    )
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
        *(f" {line}" for line in DraftSection({"mine": as_section(table)}).lines()),
    ]


def _contents(dataset: DatasetDraft) -> Iterator[str]:
    """Comment lines that list a dataset's coordinates and variables."""
    coordinates = {
        name: variable
        for ds in reversed(dataset.examples)
        for name, variable in ds.variables.items()
        if variable.role == "coordinate"
    }
    aliases = {name: alias for ds in dataset.examples for alias, name in ds.aliases.items() if alias != name}
    if coordinates:
        yield "Coordinates:"
        yield from _aligned(
            [
                (
                    f"{name} (or {aliases[name]})" if name in aliases else name,
                    _along(variable),
                    _range(dataset, variable),
                )
                for name, variable in sorted(coordinates.items(), key=lambda item: not item[1].dims)
            ]
        )
    variables = sorted(dataset.variables.values(), key=lambda variable: not variable.dims)
    sizes = {
        dim: size for variable in reversed(variables) for dim, size in zip(variable.dims, variable.shape, strict=True)
    }
    shape = listing(f"{dim} {size:,}" for dim, size in sizes.items())
    each = " in one file" if len(dataset.paths) > 1 else ""
    yield counted(len(variables), "variable") + (f" (lengths{each}: {shape}):" if sizes else ":")
    titles = {name: shorten(found.title, LONGEST_TEXT, placeholder=" ...") for name, found in dataset.probes.items()}
    yield from _aligned(
        [(each.name, _along(each), each.meta.units or "", titles.get(each.name, "")) for each in variables]
    )


def _along(variable: Variable) -> str:
    return f"[{', '.join(variable.dims)}]"


def _range(dataset: DatasetDraft, variable: Variable) -> str:
    """A coordinate's range over all files, as text. Files in which it has another type are left out."""
    found = (header.coordinates.get(variable.name) for header in dataset.headers.values())
    distinct = {each.digest: each for each in found if each and each.low is not None}.values()
    ends = (each.flat() if each.data else Values(np.array([each.low, each.high])) for each in distinct)
    fitting = (values for values in ends if (values.data.dtype.kind == "U") == (variable.meta.kind == "text"))
    text = shorten(extent((values, variable.meta) for values in fitting), LONGEST_TEXT, placeholder=" ...")
    is_usual = variable.meta.calendar in (None, "standard", "proleptic_gregorian")
    return text.replace("T00:00:00", "") + ("" if is_usual else f" ({variable.meta.calendar} calendar)")


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    shown = rows[:MOST_LINES]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for row in shown:
        yield "   " + "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True) if width)
    if len(rows) > len(shown):
        yield f"Also: {listing((row[0] for row in rows[MOST_LINES:]), 200)}."
