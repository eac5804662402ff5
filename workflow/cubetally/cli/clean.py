"""Remove the stores, partial results and logs that no table uses now.

Keeps all that the last finished run uses, its rollups included, and the work of any later run that did not finish.
Never removes an input, a table or a figure, and refuses while a run is going.
"""

import argparse
from contextlib import nullcontext

from cubetally.errors import counted, listing
from cubetally.pipeline.paths import OutputPaths
from cubetally.system.quantities import in_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", nargs="?", default="results", help="a config's `output` (default: %(default)s)")
    parser.add_argument("-n", "--dry-run", action="store_true", help="list what would be removed, and remove nothing")


def run(arguments: argparse.Namespace) -> int:
    from cubetally.pipeline.catalog import read_catalog
    from cubetally.pipeline.finished.leftovers import find_leftovers
    from cubetally.pipeline.lock import locked

    paths = OutputPaths(arguments.output)
    read_catalog(paths.output)  # a lock must not be written to a folder that is not ours
    with nullcontext() if arguments.dry_run else locked(paths):
        found = find_leftovers(paths, read_catalog(paths.output))
        size = in_bytes(found.size())
        if not arguments.dry_run:
            found.discard()
    for path in (*found.stores, *found.records) if arguments.dry_run else ():
        print(path)
    amounts = {"store": len(found.stores), "partial result": found.partials, "bookkeeping file": len(found.records)}
    if removed := [counted(count, what) for what, count in amounts.items() if count]:
        print(f"{'Would remove' if arguments.dry_run else 'Removed'} {listing(removed)}: {size}.")
    else:
        print("There is nothing to remove.")
    if found.is_unfinished:
        print("The last run did not finish. Its work is kept until one does.")
    if found.former_tables:
        print(
            f"These are of tables that the config no longer makes, and yours to delete: {listing(found.former_tables)}"
        )
    return 0
