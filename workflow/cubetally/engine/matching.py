"""Stops the run where a selected cell has no match in an attachment."""

from collections.abc import Sequence

from cubetally.cf import stamps
from cubetally.cf.categorical import Categorical
from cubetally.cf.dataset import Variable
from cubetally.cf.lookup import lookup
from cubetally.config.specs import TableSpec
from cubetally.engine.reduce.reduction import reduce_queries
from cubetally.errors import UserError
from cubetally.query.attachments.attaching import Attached
from cubetally.query.attachments.paths import attachment_place
from cubetally.query.binding import BoundQuery
from cubetally.query.groupers.base import ResolvedGrouper
from cubetally.query.groupers.unique import UniqueGrouper
from cubetally.query.predicates import Predicate

REMEDY = "Extend the attachment, or narrow the table's `select`. `unmatched: missing` leaves such cells missing."


def require_matches(queries: Sequence[BoundQuery], attached: Attached, table: TableSpec, memory_mb: int) -> None:
    """Raises a UserError that names the first cell which the queries use and an attachment has no value for."""
    for name, aligned in attached.unchecked.items():
        variable, matched = attached.ds.variables[name], aligned.matched
        assert matched is not None
        coordinates = [found for dim in matched.dims if (found := lookup(attached.ds, dim)) is not None]
        searches = [
            _search(query, variable, matched, coordinates) for query in queries if _reads(query.variables(), variable)
        ]
        (unmatched,) = reduce_queries([searches], memory_mb)
        if unmatched.pieces:
            keys = unmatched.pieces[0].load().keys
            where = ", ".join(f"{key.name} = {_first(key)}" for key in keys)
            cell = dict.fromkeys(matched.dims, slice(0, 1))
            cell |= {
                found.dims[0]: _position(found, key) for found, key in zip(coordinates, keys, strict=True) if found.dims
            }
            why = [aligned.why(cell)]
            if attached.sources[name].startswith("table '") and "another grid" not in why[0]:
                why.append("A table has no row where its `select` or `where` left no cell.")
            raise UserError(
                f"{attachment_place(table, name)}: {attached.sources[name]} has no match for selected cells of "
                f"{attached.ds.path}{', first at ' + where if where else ''}. {' '.join(filter(None, [*why, REMEDY]))}"
            )


def _search(query: BoundQuery, variable: Variable, matched: Variable, coordinates: Sequence[Variable]) -> BoundQuery:
    """A query whose rows are the unmatched cells that the table would use, were it not for the attachment itself."""
    grouped = [key.predicate() for key in query.keys.values()]
    others = [predicate for predicate in (*query.conditions, *grouped) if not _reads(predicate.variables, variable)]
    unmatched = Predicate((matched,), lambda values: values.data == 0)
    keys = {found.name: ResolvedGrouper(UniqueGrouper(found.name), (found,)) for found in coordinates}
    return BoundQuery((), {}, (), (unmatched, *others), keys)


def _reads(variables: Sequence[Variable], wanted: Variable) -> bool:
    return any(each is wanted or _reads(each.inputs, wanted) for each in variables)


def _position(coordinate: Variable, key: Categorical) -> slice:
    """Where the coordinate has the key's first value."""
    at = int((coordinate.read().data == key.levels[key.codes[0]]).argmax())
    return slice(at, at + 1)


def _first(key: Categorical) -> object:
    level = key.levels[key.codes[:1]]
    return (stamps.formatted(level) if key.meta.kind == "time" else level)[0]
