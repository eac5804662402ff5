"""Compute one table and print it as CSV. The files are read in place, and no config is needed.

  cubetally table 'data/*.nc' 'mean(tas)' 'hot=mean(tas > 303)' --by time.year --weights area --select lat=-30..30

A column without NAME= is named by its expression. Without any column, each variable gets a summary.
"""

import argparse
import glob
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cubetally.errors import DataWarning, UserError, listing

if TYPE_CHECKING:
    from cubetally.tables.table import Table

INTERMIXED = True  # columns may follow options
LISTS = {
    "by": "the keys of the rows, such as time.year,lat",
    "weights": "area, time or variables, multiplied",
    "variables": "in place of columns: the variables that get a row each",
    "statistics": "the columns of those rows",
}
VALUES = {
    "where": "a condition on values, such as 'qc == 0'",
    "labels": "a pattern that reads labels from each path, such as 'tas_{model}_*.nc'",
    "sheet": "in place of files: a CSV file of files and their labels",
    "group": "the group that holds the variables",
    "time": "the variable or label that holds time",
    "overlap": "stop, first, last or keep",
    "on_bad_file": "stop or skip",
    "memory_mb": "the memory to stay within (default: 2000)",
}
NAMED_COLUMN = re.compile(r"\s*([^=()<>!]+?)\s*=(?!=)(.*)", re.DOTALL)
CALL = re.compile(r"\w\s*\(")
DATA_SUFFIX = re.compile(r"\.[A-Za-z]\w*/?$|[*?/]$")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "cubetally table FILES... [[NAME=]EXPRESSION ...] [OPTION ...]"
    parser.add_argument("words", nargs="*", metavar="FILES, EXPRESSION", help="paths, folders or patterns; columns")
    parser.add_argument(
        "--select", action="append", default=[], metavar="NAME=VALUES", help="lat=-30..30, time=2001.. or level=500,850"
    )
    for key, purpose in LISTS.items():
        parser.add_argument(f"--{key}", action="append", metavar="A,B", help=purpose)
    for key, purpose in VALUES.items():
        parser.add_argument(f"--{key.replace('_', '-')}", help=purpose)
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=YAML",
        help="any other key of a dataset or table, or groupings: 'units={tas: degC}'",
    )
    parser.add_argument("-c", "--cores", type=int, help="the cores to use (default: all)")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write a .csv, .parquet, .nc or .zarr")
    parser.add_argument("--print-config", action="store_true", help="print the config of this table, for `run`")


def run(arguments: argparse.Namespace) -> int:
    keywords = _keywords(arguments)
    output_format = arguments.output and _format_of(arguments.output, keywords)
    if arguments.print_config:
        _print_config(keywords | ({"formats": [output_format]} if output_format else {}))
        return 0
    from cubetally.api.computing import computed
    from cubetally.config.specs import Settings
    from cubetally.system.memory import keep_freed_memory

    if (memory_mb := str(keywords.get("memory_mb") or Settings.memory_mb)).isdecimal():  # it is validated later
        keep_freed_memory(int(memory_mb))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        table = computed(cores=arguments.cores, **keywords)
    for warning in caught:
        print(f"Warning: {warning.message}", file=sys.stderr)
    _write(table, arguments.output, output_format)
    return 0


def _keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of `cubetally.table`."""
    files, columns = [], {}
    for word in arguments.words:
        if not _is_column(word):
            files.append(word)
            continue
        name, expression = named.groups() if (named := NAMED_COLUMN.fullmatch(word)) else (word, word)
        if name in columns:
            raise UserError(f"two columns are named '{name}'. Rename one, with NAME=EXPRESSION.")
        columns[name] = expression.strip()
    if not files and not arguments.sheet:
        raise UserError("name the files to read, as in: cubetally table 'data/*.nc' 'mean(tas)'")
    keywords: dict[str, Any] = {"files": files or None, "columns": columns or None}
    keywords |= {key: getattr(arguments, key) for key in VALUES}
    for key in LISTS:
        keywords[key] = [name.strip() for given in getattr(arguments, key) or () for name in given.split(",")] or None
    selection: dict[str, list[Any]] = {}
    for name, values in (_assignment("--select", given, "lat=-30..30") for given in arguments.select):
        selection.setdefault(name, []).extend(map(_choice, values.split(",")))
    keywords["select"] = {name: each[0] if len(each) == 1 else each for name, each in selection.items()} or None
    for key, text in (_assignment("--set", given, "'units={tas: degC}'") for given in arguments.set):
        from cubetally.config.document import parse_value

        keywords[key] = parse_value(text, f"--set {key}")
    return keywords


def _is_column(word: str) -> bool:
    """Every column calls an aggregate, but a path may have brackets too."""
    return (
        bool(CALL.search(word))
        and "://" not in word
        and not (DATA_SUFFIX.search(word) or os.path.lexists(word) or glob.glob(word))
    )


def _assignment(option: str, given: str, example: str) -> tuple[str, str]:
    name, _, value = given.partition("=")
    if not (name.strip() and value.strip()):
        raise UserError(f"{option} takes NAME=VALUE, such as {example}, not '{given}'.")
    return name.strip(), value.strip()


def _choice(text: str) -> str | dict[str, str]:
    """A value, or a range. It stays text, for the coordinate decides what it means."""
    if ".." not in text:
        return text.strip()
    ends = zip(("min", "max"), text.split("..", 1), strict=True)
    return {end: value.strip() for end, value in ends if value.strip()}


def _format_of(output: Path, keywords: dict[str, Any]) -> str:
    """Also refuses, before any work, an output that would destroy something else."""
    from cubetally.tables.writing import SUFFIXES

    formats = {suffix: name for name, suffix in SUFFIXES.items()}
    if output.suffix.lower() not in formats:
        raise UserError(f"-o {output}: the suffix gives the format. Use one of {listing(formats)}.")
    if output.exists() and _is_input(output, keywords):
        raise UserError(f"-o {output}: this is one of the files to read. Write the table elsewhere.")
    attributes = output / ".zattrs"
    if output.is_dir() and not (attributes.is_file() and b"cubetally_format" in attributes.read_bytes()):
        raise UserError(f"-o {output}: this folder exists, and is not a table. Remove it, or choose another name.")
    return formats[output.suffix.lower()]


def _is_input(output: Path, keywords: dict[str, Any]) -> bool:
    """Whether the keywords or their sheet name the output, by a path, a pattern or a folder of data."""
    from cubetally.config.naming import FILE_KEY
    from cubetally.config.paths import expanded
    from cubetally.config.urls import is_url
    from cubetally.dataset.sheets import read_rows

    words = list(_texts([keywords.get(key) for key in ("files", "sheet", "attach", "groupings")]))
    if isinstance(sheet := keywords["sheet"], str) and not is_url(sheet := expanded(sheet)):
        listed = read_rows(sheet, [FILE_KEY]).texts(FILE_KEY)
        words += [*listed, *(os.path.join(os.path.dirname(sheet), path) for path in listed)]
    target = output.resolve()
    wanted = {target, *target.parents} if output.suffix.lower() in (".nc", ".zarr") else {target}
    patterns = (os.path.expanduser(os.path.expandvars(word)) for word in filter(None, words))
    return any(Path(path).resolve() in wanted for each in patterns for path in [each, *glob.glob(each, recursive=True)])


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _print_config(keywords: dict[str, Any]) -> None:
    import yaml

    from cubetally.config.keywords import config_of, rewording_errors
    from cubetally.config.loading import load_settings
    from cubetally.config.paths import concealed

    with rewording_errors():
        load_settings(config := concealed(config_of(keywords)))
    print(yaml.safe_dump(config, sort_keys=False, allow_unicode=True, width=120), end="")


def _write(table: "Table", output: Path | None, output_format: str) -> None:
    from cubetally.config.keywords import rewording_errors
    from cubetally.tables import csv_file, writing

    if output is None:
        csv_file.write_to(table, sys.stdout.buffer)
        sys.stdout.flush()
        return
    with rewording_errors():
        writing.write_file(table, output, output_format)
