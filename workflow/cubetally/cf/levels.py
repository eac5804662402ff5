"""Decides which coordinate values of different files are the same, despite rounding and longitude conventions.

As in pandas, the levels of a coordinate are its distinct values.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cubetally.cf.dataset import VariableMeta
from cubetally.cf.units import same_units
from cubetally.errors import UserError
from cubetally.expressions.values import Values

NOISE = 1e-9  # what float64 arithmetic leaves on a coordinate: relative below 1, absolute above
LAST_BITS = 1e-15  # the same for large values, relative
EASTERN_ROUNDING = 3.1e-5  # a float32 step at 360°: what a change of longitude convention may cost
KIND_WORDS = {"float": "numbers", "integer": "numbers", "text": "text", "time": "times"}


@dataclass(frozen=True)
class MixedPrecisionMeta(VariableMeta):
    """Marks levels that came from both float32 and float64, so that a later `unify` still allows for the former."""


def unify(
    parts: Sequence[tuple[np.ndarray, VariableMeta]], name: str
) -> tuple[np.ndarray, VariableMeta, list[np.ndarray]]:
    """Merge several 1-D arrays of one coordinate's values, the parts, into common levels.

    Returns the sorted levels, their meta, and for each part the level of each of its values. Raises UserError, which
    calls the coordinate `name`, if the parts differ in kind or units.
    """
    filled = [part for part in parts if len(part[0])] or list(parts[:1])
    meta = _common_meta({meta for _, meta in filled}, name)
    first = filled[0][0]
    if all(own == meta and _identical(values, first) for values, own in parts):
        levels, places = _distinct(first)
        return levels, meta, [places] * len(parts)
    lengths = [len(values) for values, _ in parts]
    if meta.kind == "float":
        levels, places = _merged_floats(filled, meta)
    else:
        joined = _concatenated([values for values, _ in filled])
        if meta.axis == "lon" and meta.kind == "integer":
            joined = joined + 360 * _turns(joined, [len(values) for values, _ in filled])
        levels, places = _distinct(joined)
    ends = np.cumsum(lengths).tolist()
    return levels, meta, [places[end - length : end] for end, length in zip(ends, lengths, strict=True)]


def locate(wanted: Values, wanted_meta: VariableMeta, offered: np.ndarray, offered_meta: VariableMeta) -> np.ndarray:
    """For each wanted value, the index of the same value in the 1-D `offered`, but for rounding, or -1."""
    shape = wanted.data.shape
    if not offered.size or KIND_WORDS[wanted_meta.kind] != KIND_WORDS[offered_meta.kind]:
        return np.full(shape, -1, np.intp)
    circular = "lon" in (wanted_meta.axis, offered_meta.axis)
    if circular or "float" in (wanted_meta.kind, offered_meta.kind):
        values, choices = wanted.floats().ravel(), offered.astype(np.float64)
        found = _nearest(values, wanted_meta, choices, offered_meta, circular=False)
        if circular and (lost := found < 0).any():
            found[lost] = _nearest(values[lost], wanted_meta, choices, offered_meta, circular=True)
        return found.reshape(shape)
    order = np.argsort(offered, kind="stable")
    flat = wanted.data.ravel()
    if np.result_type(flat, offered).kind == "f":  # signed with unsigned
        flat, offered = flat.astype(object), offered.astype(object)
    found = order[np.minimum(np.searchsorted(offered[order], flat), len(order) - 1)]
    return np.where((offered[found] == flat) & ~wanted.missing().ravel(), found, -1).reshape(shape)


def same_values(one: Values, one_meta: VariableMeta, other: Values, other_meta: VariableMeta) -> np.ndarray:
    """Whether two coordinates are equal but for rounding, cell by cell. Two missing cells are equal."""
    if KIND_WORDS[one_meta.kind] != KIND_WORDS[other_meta.kind]:
        return np.zeros(np.broadcast_shapes(one.data.shape, other.data.shape), bool)
    circular = "lon" in (one_meta.axis, other_meta.axis)
    if circular or "float" in (one_meta.kind, other_meta.kind):
        equal = _close(one.floats(), one_meta, other.floats(), other_meta, circular)
    else:
        equal = one.data == other.data
    return np.where(one.missing() | other.missing(), one.missing() & other.missing(), equal)


def comparable_units(one: VariableMeta, other: VariableMeta) -> bool:
    """Whether equal numbers of two variables mean the same. Decoded times, latitudes and longitudes always do."""
    if one.units == other.units or "time" in (one.kind, other.kind) or (one.axis and one.axis == other.axis):
        return True
    return same_units(one.units, other.units)


def _common_meta(distinct: set[VariableMeta], name: str) -> VariableMeta:
    if len(distinct) == 1:
        return next(iter(distinct))
    ordered = sorted(distinct, key=lambda meta: (meta.units is None, meta.units or "", meta.kind))
    words = sorted({KIND_WORDS[meta.kind] for meta in ordered})
    if len(words) > 1:
        raise UserError(f"'{name}' holds {' in some files and '.join(words)} in others, so it cannot be one key.")
    first = ordered[0]
    for other in ordered[1:]:
        if not comparable_units(first, other):
            raise UserError(
                f"'{name}' is in '{first.units}' in some files and in '{other.units}' in others. "
                f"Convert it with the dataset's `units: {{{name}: {first.units}}}`."
            )
    kind = "float" if any(meta.kind == "float" for meta in ordered) else first.kind
    # Of mixed calendars, the one that lacks the fewest dates.
    calendars = [meta.calendar for meta in ordered if meta.calendar]
    calendar = max(calendars, key=lambda text: (not text.startswith(("36", "noleap")), text), default=None)
    axis = max((meta.axis for meta in ordered if meta.axis), default=None)
    from_float32 = all(meta.is_float32 for meta in ordered)
    partly = not from_float32 and any(_may_be_float32(meta) for meta in ordered)
    return (MixedPrecisionMeta if partly else VariableMeta)(
        kind, first.units, calendar, axis, from_float32, year_start=first.year_start, period=first.period
    )


def _identical(one: np.ndarray, other: np.ndarray) -> bool:
    return one is other or (one.dtype == other.dtype and len(one) == len(other) and bool((one == other).all()))


def _concatenated(arrays: list[np.ndarray]) -> np.ndarray:
    """Arrays of integers or text as one, with no integer rounded."""
    joined = np.concatenate(arrays)
    if joined.dtype.kind != "f":
        return joined.astype(np.int64) if joined.dtype.kind in "iu" and joined.itemsize < 8 else joined
    exact = np.concatenate([array.astype(object) for array in arrays])  # int64 with uint64
    return exact.astype(np.int64) if exact.max() < 2**63 else exact


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct values, and each value's index among them."""
    if (values[1:] > values[:-1]).all():
        return values, np.arange(len(values))
    order = np.argsort(values, kind="stable")  # quick on sorted runs
    ordered = values[order]
    fresh = np.concatenate(([True], ordered[1:] != ordered[:-1]))
    places = np.empty(len(values), np.intp)
    places[order] = np.cumsum(fresh) - 1
    return ordered[fresh], places


def _turns(longitudes: np.ndarray, lengths: list[int]) -> np.ndarray:
    """The whole turns to add to each longitude, so that parts in different conventions agree."""

    def straddle(west: np.ndarray, east: np.ndarray) -> np.ndarray:
        return ((west < -NOISE) & (east >= 180)) | (east - west >= 360)

    starts = np.cumsum([0, *lengths[:-1]])
    west, east = np.minimum.reduceat(longitudes, starts), np.maximum.reduceat(longitudes, starts)
    if not straddle(west.min(), east.max()):
        return np.zeros(len(longitudes), np.int64)
    own = straddle(west, east)  # such a part has a convention of its own, and the others take it
    origin = west[own].min() if own.any() else 0
    turns = -np.floor((longitudes - origin + NOISE) / 360).astype(np.int64)
    return np.where(longitudes == origin + 360, 0, turns) if (east[own] == origin + 360).any() else turns


def _merged_floats(parts: list[tuple[np.ndarray, VariableMeta]], meta: VariableMeta) -> tuple[np.ndarray, np.ndarray]:
    """As `_distinct` for the joined parts, but values that differ only by rounding become one level."""
    lengths = [len(values) for values, _ in parts]
    joined = np.concatenate([values for values, _ in parts], dtype=np.float64, casting="unsafe") + 0.0
    from_float32 = _was_float32(joined, np.repeat([_may_be_float32(own) for _, own in parts], lengths))
    if meta.axis == "lon" and (turns := _turns(joined, lengths)).any():
        joined = joined + 360 * turns
        joined[from_float32] = _to_float32(joined[from_float32])
    values, places = _distinct(joined)
    owners = np.repeat(np.arange(len(parts)), lengths)
    rounded = np.zeros(len(values), bool)
    rounded[places[from_float32]] = True

    with np.errstate(invalid="ignore"):
        steps = np.diff(values)
    noisy = steps <= _noise(values[1:])
    zero = np.zeros(len(values), bool)
    zero[places[_near_zeros(joined, owners)]] = True
    noisy |= zero[1:] & zero[:-1]
    as_float32 = _to_float32(values)
    in_bucket = as_float32[1:] == as_float32[:-1]
    buckets = _runs(in_bucket)
    linked = noisy | (in_bucket & (np.bincount(buckets, rounded) > 0)[buckets[1:]])
    if meta.axis == "lon":
        linked |= (steps <= EASTERN_ROUNDING) & (values[1:] > 180) & (rounded[1:] | rounded[:-1])
    # Values that one part tells apart stay apart.
    for weaker in (noisy, np.zeros_like(noisy)):
        if linked.any():
            linked = np.where(_has_two_of_a_part(_runs(linked), places, owners)[1:], weaker & linked, linked)

    clusters = _runs(linked)
    if linked.any():
        values = values[_best_of(clusters, values, rounded)]
    all_float32 = all(own.dtype == np.float32 for own, _ in parts)
    return values.astype(np.float32) if all_float32 else values, clusters[places]


def _runs(linked: np.ndarray) -> np.ndarray:
    """Number the runs of values, given whether each value is linked to the next."""
    return np.concatenate(([0], np.cumsum(~linked)))


def _has_two_of_a_part(clusters: np.ndarray, places: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each value, whether its cluster holds two values of one part."""
    count = clusters[-1] + 1
    pairs = np.sort(owners * count + clusters[places], kind="stable")
    crowded = np.zeros(count, bool)
    crowded[pairs[1:][pairs[1:] == pairs[:-1]] % count] = True
    return crowded[clusters]


def _best_of(clusters: np.ndarray, values: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    """The index of each cluster's most precise value, and of those the nearest to a short decimal."""
    with np.errstate(all="ignore"):
        untidy = np.nan_to_num(np.abs(values - np.round(values, 8)), nan=0.0)
    cost = np.where(rounded, np.inf, untidy)
    starts = np.flatnonzero(np.diff(clusters, prepend=-1))
    best = np.flatnonzero(cost == np.minimum.reduceat(cost, starts)[clusters])
    return best[np.diff(clusters[best], prepend=-1) > 0]


def _near_zeros(joined: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Indices of zeros, and of what a sum leaves in place of zero on an axis with far larger steps."""
    tiny = np.flatnonzero(np.abs(joined) < NOISE / 10)
    if not joined[tiny].any():
        return tiny
    small = np.bincount(owners, np.abs(joined) < 1e4 * NOISE)
    lone = ((small == 1) & (np.bincount(owners) > 1))[owners[tiny]]
    typed = np.array([float(f"{value:.6g}") == value for value in joined[tiny].tolist()])
    return tiny[(joined[tiny] == 0) | (lone & ~typed)]


def _to_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _noise(values: np.ndarray) -> np.ndarray:
    """How far float64 arithmetic may have moved each value."""
    size = np.nan_to_num(np.abs(values), posinf=0.0)
    return np.maximum(NOISE * np.minimum(size, 1), LAST_BITS * size)


def _may_be_float32(meta: VariableMeta) -> bool:
    return meta.is_float32 or isinstance(meta, MixedPrecisionMeta)


def _was_float32(values: np.ndarray, declared: np.ndarray | bool) -> np.ndarray:
    """Which values have only float32 precision, as declared or as their last bits show for small numbers."""
    with np.errstate(all="ignore"):
        scaled = values * 4096
        return (_to_float32(values) == values) & (declared | ((np.abs(values) < 1024) & (scaled != np.floor(scaled))))


def _close(
    one: np.ndarray, one_meta: VariableMeta, other: np.ndarray, other_meta: VariableMeta, circular: bool
) -> np.ndarray:
    """Whether values are equal but for rounding, and with `circular` but for whole turns of 360."""
    from_float32 = _was_float32(one, _may_be_float32(one_meta)) | _was_float32(other, _may_be_float32(other_meta))
    with np.errstate(invalid="ignore"):
        apart = np.abs(one - other)
        close = (one == other) | (apart <= _noise(one)) | (from_float32 & (_to_float32(one) == _to_float32(other)))
        if circular:
            close |= (apart > 180) & (
                np.abs((apart + 180) % 360 - 180) <= np.where(from_float32, EASTERN_ROUNDING, NOISE)
            )
    largest = np.max(np.abs(other), initial=0.0, where=np.isfinite(other))
    return close | (np.maximum(np.abs(one), np.abs(other)) < NOISE / 10 * min(largest, 1))


def _nearest(
    values: np.ndarray, meta: VariableMeta, choices: np.ndarray, offered: VariableMeta, circular: bool
) -> np.ndarray:
    """For each value, the index of a choice that is `_close` to it, or -1."""
    with np.errstate(invalid="ignore"):
        along, sought = (choices % 360, values % 360) if circular else (choices, values)
    order = np.argsort(along, kind="stable")[: np.count_nonzero(~np.isnan(along))]
    if not len(order):
        return np.full(len(values), -1, np.intp)
    after = np.searchsorted(along[order], sought)
    below, above = (order.take(at, mode="wrap") for at in (after - 1, after))
    near_below, near_above = (_close(values, meta, choices[at], offered, circular) for at in (below, above))
    found = np.where(near_above, above, np.where(near_below, below, -1))
    if not circular:  # between two that are both within rounding, only an equal one will do
        found[near_below & near_above & (choices[below] != choices[above]) & (choices[above] != values)] = -1
    return found
