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
import json
import os
import re
import sys
from difflib import get_close_matches
from hashlib import blake2b
from pathlib import Path
from typing import Any

from cubetally.config.paths import concealed
from cubetally.errors import UserError, listing, unknown
from cubetally.system.atomic import write_bytes
from cubetally.system.bundle import bundled

SHOW_JOBS = "--show-jobs"
GREEDY = "--scheduler=greedy"  # as in the default profile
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
    from cubetally.system.scratch import redirect_caches

    if not os.path.exists(arguments.config):
        raise UserError(f"there is no config {arguments.config}. `cubetally init 'data/*.nc' > my.yaml` writes one.")
    config = read_config(arguments.config)
    redirect_caches()
    _start_servers(arguments.rest)

    from cubetally.pipeline.driver import snakemake_adapter as snakemake

    words = _with_bundled_profiles([word for word in arguments.rest if word != SHOW_JOBS])
    try:
        command = snakemake.CommandLine(bundled("workflow") / "Snakefile", [GREEDY, *words])
        _refuse_mistyped(command.targets)
        config_file = _config_copy(config, arguments.config, command.directory)
        return 0 if command.execute(config_file, arguments.show_jobs or SHOW_JOBS in arguments.rest) else 1
    except snakemake.UsageError as mistake:
        profiles = listing(sorted(path.name for path in bundled("profiles").iterdir() if path.name != "default"))
        hint = f"The bundled profiles: {profiles}." if "profile" in str(mistake) else "See `cubetally run --help`."
        print(f"Error: {mistake}\n{hint}", file=sys.stderr)
        raise SystemExit(mistake.status) from None
    except (UserError, OSError):
        raise
    except Exception as error:
        snakemake.print_exception(error)
        return 1


def _start_servers(words: list[str]) -> None:
    """Lets another core load the jobs' libraries while Snakemake starts. The run would start the servers later."""
    from cubetally.pipeline import servers
    from cubetally.system.threads import core_count

    if core_count(None) > 1:
        servers.table_server()
        if {"tables", "zarr", "-n", "--dry-run"}.isdisjoint(words):
            servers.figure_server()


def _refuse_mistyped(targets: list[str]) -> None:
    for target in targets:
        if target not in TARGETS and get_close_matches(target, TARGETS, cutoff=0.75):
            raise UserError(unknown("target", target, TARGETS))


def _with_bundled_profiles(words: list[str]) -> list[str]:
    """A profile of the user's own comes before a bundled one of its name."""
    from cubetally.pipeline.driver.snakemake_adapter import finds_profile

    def located(profile: str) -> str:
        own = bundled("profiles") / profile.removeprefix("profiles/")
        return str(own) if profile and own.is_dir() and not finds_profile(profile) else profile

    words = [part for word in words for part in (word.split("=", 1) if re.match("--profile=", word) else [word])]
    return [located(word) if before == "--profile" else word for before, word in zip(["", *words], words, strict=False)]


def _config_copy(config: dict[str, Any], path: str, directory: Path | None) -> Path:
    """A copy as JSON. Snakemake cannot misread it, and editing the original does not disturb jobs that still wait."""
    if "__use_yte__" in config:  # a template, which is Snakemake's to fill
        return Path(path).absolute()
    content = json.dumps(concealed(config), default=str).encode()
    copy = Path(directory or "", ".snakemake", "configs", f"{blake2b(content, digest_size=8).hexdigest()}.json")
    if not copy.exists():
        write_bytes(copy, content)
    return copy.absolute()
