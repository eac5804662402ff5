"""Print a commented config for your files, and any doubts about them.

  cubetally init 'data/*.nc' > my.yaml
  cubetally run my.yaml

Paths stay as you type them, so run from the same folder.
"""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "patterns", nargs="+", metavar="PATTERN", help="a file, Zarr store, folder or glob (in quotes; ** recurses)"
    )


def run(arguments: argparse.Namespace) -> int:
    from cubetally.cli.starter.config import starter_config

    def say(text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    text = starter_config(arguments.patterns, say)
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
    if sys.stdout.isatty():
        say("\nTo use this, add `> my.yaml` to the command, and then: cubetally run my.yaml")
    return 0
