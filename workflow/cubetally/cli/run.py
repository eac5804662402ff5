"""Make the tables, figures and report of a config. A rerun does only what is new or changed.

targets:
  all     everything (the default)
  tables  everything but the figures and the report
  zarr    conversion only

Every option of Snakemake works after CONFIG. The usual ones:
  -n, --dry-run         check the config against the files, and say what a run would do
  -c, --cores N         use N cores (default: all)
  --profile slurm       run on a cluster: a profile of your own, or a bundled one by its name
  --config output=DIR   override a top-level key of the config
  --unlock              release the lock that a killed run left
"""

import argparse
import io
import json
import os
import re
import sys
from contextlib import nullcontext, redirect_stderr
from difflib import get_close_matches
from hashlib import blake2b
from pathlib import Path
from typing import Any

from cubetally.errors import UserError, listing, unknown
from cubetally.system.atomic import write_bytes
from cubetally.system.bundle import bundled

SHOW_JOBS = "--show-jobs"
TARGETS = ("all", "tables", "zarr")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"cubetally run CONFIG [TARGET ...] [{SHOW_JOBS}] [SNAKEMAKE OPTION ...]"
    parser.add_argument("config", metavar="CONFIG", help="a YAML or JSON file; `cubetally init` writes one")
    parser.add_argument("rest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.add_argument(SHOW_JOBS, action="store_true", help="also show all that Snakemake says about each job")


def in_order(words: list[str]) -> list[str]:
    """With the config first, since all that follows it is Snakemake's to parse."""
    for at, word in enumerate(words):
        is_value = at > 0 and re.fullmatch("--.*(profile|configfiles?)", words[at - 1])
        if words[0].startswith("-") and re.fullmatch(r"[^-=][^=]*\.(ya?ml|json)", word) and not is_value:
            return [word, *words[:at], *words[at + 1 :]]
    return words


def run(arguments: argparse.Namespace) -> int:
    from cubetally.config.document import read_config
    from cubetally.system.scratch import spare_home

    if not os.path.exists(arguments.config):
        raise UserError(f"there is no config {arguments.config}. `cubetally init 'data/*.nc' > my.yaml` writes one.")
    config = read_config(arguments.config)
    spare_home()

    from snakemake import cli
    from snakemake.exceptions import print_exception
    from snakemake.utils import available_cpu_count

    from cubetally.pipeline.driver.log_filter import calm_console

    words = _with_bundled_profiles([word for word in arguments.rest if word != SHOW_JOBS])
    try:
        parser, options = _parsed(words)
        options.configfile = [_handed_over(config, arguments.config, options.directory), *options.configfile]
        if options.cores is None and options.jobs is None and options.executor in (None, "local"):
            options.cores = available_cpu_count()
        is_loud = arguments.show_jobs or SHOW_JOBS in arguments.rest or _chooses_its_output(options)
        with nullcontext() if is_loud else calm_console():
            return 0 if cli.args_to_api(options, parser) else 1
    except (UserError, OSError):
        raise
    except Exception as error:
        print_exception(error)
        return 1


def _parsed(words: list[str]) -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    from snakemake.cli import parse_args

    said = io.StringIO()
    try:
        with redirect_stderr(said):
            parser, options = parse_args([f"--snakefile={bundled('workflow') / 'Snakefile'}", *words])
    except SystemExit as stop:  # Snakemake would bury the mistake under a hundred lines of usage
        if stop.code:
            mistake = re.split("error: ", said.getvalue(), flags=re.IGNORECASE)[-1].strip()
            profiles = listing(sorted(path.name for path in bundled("profiles").iterdir() if path.name != "default"))
            hint = f"The bundled profiles: {profiles}." if "profile" in mistake else "See `cubetally run --help`."
            print(f"Error: {mistake}\n{hint}", file=sys.stderr)
        raise
    for target in options.targets:
        if target not in TARGETS and get_close_matches(target, TARGETS, cutoff=0.75):
            raise UserError(unknown("target", target, TARGETS))
    return parser, options


def _with_bundled_profiles(words: list[str]) -> list[str]:
    """A profile of the user's own comes before a bundled one of its name."""
    from snakemake.cli import get_profile_dir

    def located(profile: str) -> str:
        own = bundled("profiles") / profile.removeprefix("profiles/")
        return str(own) if profile and own.is_dir() and get_profile_dir(profile) is None else profile

    words = [part for word in words for part in (word.split("=", 1) if re.match("--profile=", word) else [word])]
    return [located(word) if before == "--profile" else word for before, word in zip(["", *words], words, strict=False)]


def _handed_over(config: dict[str, Any], path: str, directory: Path | None) -> Path:
    """A copy as JSON. Snakemake cannot misread it, and editing the original does not disturb jobs that still wait."""
    if "__use_yte__" in config:  # a template, which is Snakemake's to fill
        return Path(path).absolute()
    content = json.dumps(config, default=str).encode()
    copy = Path(directory or "", ".snakemake", "configs", f"{blake2b(content, digest_size=8).hexdigest()}.json")
    if not copy.exists():
        write_bytes(copy, content)
    return copy.absolute()


def _chooses_its_output(options: argparse.Namespace) -> bool:
    return bool(options.verbose or options.printshellcmds or options.debug_dag or options.logger)
