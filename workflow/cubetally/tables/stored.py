"""A table as cubetally keeps it for other tables, figures and the report: exact, and loaded without copying."""

import mmap
from pathlib import Path

from cubetally.errors import UserError
from cubetally.system import serialization
from cubetally.system.atomic import published
from cubetally.tables.table import Table

STORED_FORMAT = 1
MARK = f"cubetally table {STORED_FORMAT}".encode().ljust(2 * serialization.ALIGNMENT)


def save_table(table: Table, path: Path) -> None:
    with published(Path(path)) as draft, draft.open("wb") as file:
        file.write(MARK)
        file.writelines(serialization.pieces(table))


def load_table(path: Path) -> Table:
    """The arrays are read-only views of the file, so only the rows that are used take memory."""
    with open(path, "rb") as file:
        if file.read(len(MARK)) != MARK:
            raise UserError(f"{path} is damaged or from another version of cubetally. Delete it and run again.")
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        return serialization.loads(memoryview(mapped)[len(MARK) :])
    except (TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged. Delete it and run again.") from error
