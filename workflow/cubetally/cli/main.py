"""Statistics tables from archives of netCDF and Zarr files."""

import argparse
import gc
import io
import sys
from importlib import import_module
from typing import NoReturn

from cubetally.errors import unknown
from cubetally.system.explanations import explanation
from cubetally.system.launch import tune_process

COMMANDS = {
    "init": "print a starter config for your files",
    "table": "compute one table and print it, with no config",
    "run": "make the tables, figures and report of a config",
    "verify": "check the stores against their sources, and the tables against their checksums",
    "clean": "remove stores and partial results that no table uses now",
    "doctor": "check scratch, disk space, network folders and the cluster set-up",
}
FIRST_STEPS = """\
first steps:
  cubetally table 'data/*.nc' 'mean(tas)' --by time.year
  cubetally init 'data/*.nc' > my.yaml
  cubetally run my.yaml

`cubetally COMMAND --help` explains a command."""
INTERRUPTED = 130


def main(words: list[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be text
    if not words or words[0] not in COMMANDS:
        return _about(words)
    # Only the chosen command is imported, and it imports its libraries once it runs, so that help is instant.
    command = import_module(f"cubetally.cli.{words[0]}")
    parser = _parser(f"cubetally {words[0]}", command.__doc__)
    command.add_arguments(parser)
    parse = parser.parse_intermixed_args if getattr(command, "INTERMIXED", False) else parser.parse_args
    try:
        return command.run(parse(getattr(command, "in_order", list)(words[1:])))
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return 1
    except Exception as error:
        if (message := explanation(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        return 1


def program() -> NoReturn:
    """`main`, as a process of its own."""
    if sys.argv[1:2] in (["table"], ["run"]):
        tune_process()
    status = main()
    gc.freeze()  # or the exit searches all the libraries for garbage
    sys.exit(status)


def _parser(name: str, description: str | None) -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    return argparse.ArgumentParser(name, description=description, formatter_class=layout, allow_abbrev=False)


def _about(words: list[str]) -> int:
    """All that is not a command: the help, the version, or a mistake."""
    commands = "\n".join(f"  {name:8}{purpose}" for name, purpose in COMMANDS.items())
    parser = _parser("cubetally", f"{__doc__}\n\ncommands:\n{commands}")
    parser.usage, parser.epilog = "cubetally COMMAND ...", FIRST_STEPS
    parser.add_argument("-V", "--version", action="store_true", help="show the version and exit")
    if words[:1] == ["help"]:
        return main([*words[1:2], "--help"])
    if words and words[0].endswith((".yaml", ".yml", ".json")):
        parser.error(f"a command comes first: cubetally run {words[0]}")
    if words and not words[0].startswith("-"):
        parser.error(unknown("command", words[0], COMMANDS))
    print(f"cubetally {_version()}" if parser.parse_args(words).version else parser.format_help().rstrip())
    return 0


def _version() -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("cubetally")
    except PackageNotFoundError:
        return "(a checkout that is not installed)"
