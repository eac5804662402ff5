"""Print a commented config for your files, and any doubts about them.

  cubetally init 'data/*.nc' > my.yaml
  cubetally run my.yaml

Paths stay as you type them, so run from the same folder.
"""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "patterns",
        nargs="+",
        metavar="PATTERN",
        help="a file, Zarr store, folder, URL or glob (in quotes; ** recurses)",
    )
    storage = parser.add_argument_group("for s3://, gs:// and az://, as in a dataset's `storage`")
    storage.add_argument("--anonymous", action="store_true", help="send no credentials, as for public data")
    storage.add_argument("--endpoint", metavar="URL", help="the service's address")
    storage.add_argument("--region", help="the region of an S3 bucket")
    storage.add_argument("--instance-credentials", action="store_true", help="ask the machine's metadata service")


def run(arguments: argparse.Namespace) -> int:
    from cubetally.cli.starter.config import starter_config

    def say(text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    keys = ("anonymous", "endpoint", "region", "instance_credentials")
    text = starter_config(arguments.patterns, say, {key: given for key in keys if (given := getattr(arguments, key))})
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
    if sys.stdout.isatty():
        say("\nTo use this, add `> my.yaml` to the command, and then: cubetally run my.yaml")
    return 0
