"""The grouper for each kind of grouping that a config can define."""

from collections.abc import Callable
from typing import Any

from cubetally.config.naming import has_shares
from cubetally.config.specs import Bins, Grouping, Shapes, Subsets, TableSpec
from cubetally.query.groupers.base import Grouper
from cubetally.query.groupers.bins import BinGrouper
from cubetally.query.groupers.shapes import ShapeGrouper
from cubetally.query.groupers.subsets import SubsetGrouper
from cubetally.query.groupers.unique import UniqueGrouper

GROUPERS: dict[type, Callable[[str, Any], Grouper]] = {Bins: BinGrouper, Shapes: ShapeGrouper, Subsets: SubsetGrouper}


def grouper_for(name: str, grouping: Grouping | None) -> Grouper:
    """Without a grouping, `name` is a variable, coordinate or label whose values are the groups."""
    if grouping is None:
        return UniqueGrouper(name)
    if has_shares(grouping):
        from cubetally.query.groupers.shares import SHARE_GROUPERS

        return SHARE_GROUPERS[type(grouping)](name, grouping)
    return GROUPERS[type(grouping)](name, grouping)


def groupers_of(table: TableSpec) -> dict[str, Grouper]:
    """A grouper for each name in the table's `by`, in that order."""
    return {name: grouper_for(name, table.groupings.get(name)) for name in table.by}
