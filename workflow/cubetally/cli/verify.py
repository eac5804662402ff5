"""Check that an output folder still says what its inputs hold.

Rereads every converted store and its source, compares the inputs that are read in place with their fingerprints,
and the combined stores, tables, figures and cache with their checksums. Prints a line for each part that is

  missing   gone from the output, or a source that is gone
  altered   changed in the output since it was written
  stale     changed in a source since the last run

and then ends with status 1. Writes nothing.
"""

import argparse
import os

from cubetally.errors import counted, listing

MOST_CORES = 8  # by default: this may be a login node
REMEDY = "Run the workflow again to bring it up to date. First delete any altered store, or file under .cubetally."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", nargs="?", default="results", help="a config's `output` (default: %(default)s)")
    cores = min(os.cpu_count() or 1, MOST_CORES)
    parser.add_argument("-c", "--cores", type=int, default=cores, metavar="N", help="(default: %(default)s)")


def run(arguments: argparse.Namespace) -> int:
    from cubetally.pipeline.finished.verification import verify_output

    amounts, problems = verify_output(arguments.output, max(arguments.cores, 1))
    for problem in problems:
        print(problem)
    checked = f"Checked {listing(counted(count, what) for what, count in amounts.items() if count)}"
    print(f"{checked}: {counted(len(problems), 'problem')}. {REMEDY}" if problems else f"{checked}: all is well.")
    return 1 if problems else 0
