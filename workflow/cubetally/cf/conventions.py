"""Restates in CF's attributes the packing and markers of other conventions, and doubts what is ambiguous in them."""

import math
import posixpath
from collections.abc import Iterator, Mapping
from copy import copy
from functools import lru_cache

import numpy as np

from cubetally.cf.attributes import Attributes, Number, numbers, numbers_in
from cubetally.cf.doubts import Doubt
from cubetally.cf.groups import RawVariable
from cubetally.cf.units import is_kelvin
from cubetally.config.specs import Reading
from cubetally.io.source import Array

# In lower case, without underscores.
_MARKER_NAMES = frozenset(
    {"fillvalue", "missingvalue", "missingdata", "codemissingvalue", "fmissingvalue", "badvalue", "badvaluescaled"}
    | {"nodata", "nodatavalue", "gdalnodata"}
)
_SCALE_NAMES = frozenset({"scale", "scalefactor", "scalingfactor", "slope", "gain"})
_OFFSET_NAMES = frozenset({"offset", "addoffset", "intercept"})
HDF_EOS_MARKS = ("HDFEOSVersion", "HDF_GLOBAL.HDFEOSVersion", "StructMetadata.0")  # global attributes
_HDF4_MARKS = ("calibrated_nt", "add_offset_err", "scale_factor_err")
LEAST_GLOBAL_MARKER = 99  # a smaller one, such as 0 or -1, may well be a value of some of the file's variables


class Conventions:
    """Reads the attributes of one file's variables. It adds to `doubts` as it goes."""

    def __init__(self, group_attrs: Mapping[str, Attributes], reading: Reading, doubts: list[Doubt]) -> None:
        self._group_attrs, self._reading, self._doubts = group_attrs, reading, doubts
        root = group_attrs.get("", {})
        self._global_markers = _markers_in(root) + _markers_in(group_attrs.get(reading.group, {}))
        self._is_hdf_eos = not root.keys().isdisjoint(HDF_EOS_MARKS)

    def restated(self, raw: RawVariable) -> Array:
        """The variable's array, with attributes that say in CF's terms what its stored numbers mean."""
        attrs = raw.array.attrs
        changes: Attributes = {}
        markers = _markers_in(attrs, but=("_FillValue", "missing_value"))
        if odim := self._odim_attributes(raw):
            changes = {"scale_factor": odim["gain"], "add_offset": odim["offset"]}
            markers += numbers(odim, "nodata") + self._undetected(raw, odim)
        elif raw.array.dtype.kind in "iu" and not self._is_packing_told(raw):
            changes = self._hdf_eos_packing(raw)
            self._doubts += self._unapplied_packing(raw)
        if self._global_markers and not raw.is_axis:
            markers += [marker for marker in self._global_markers if abs(float(marker)) >= LEAST_GLOBAL_MARKER]
        if markers:
            changes["missing_value"] = [*numbers(attrs, "missing_value"), *markers]
        if not changes:
            return raw.array
        array = copy(raw.array)
        array.attrs = attrs | changes
        return array

    def doubtful_marker(self, raw: RawVariable) -> Number | None:
        """A value that the file may or may not mean as this variable's marker."""
        if "_FillValue" in raw.array.attrs or "missing_value" in raw.array.attrs:
            return None
        small = [marker for marker in self._global_markers if abs(float(marker)) < LEAST_GLOBAL_MARKER]
        return next(iter(small + numbers_in(raw.array.doubtful_fill)), None)

    def _is_packing_told(self, raw: RawVariable) -> bool:
        return not {"scale_factor", "add_offset"}.isdisjoint(self._reading.attributes.get(raw.name, ()))

    def _odim_attributes(self, raw: RawVariable) -> Attributes | None:
        """A radar's ODIM_H5 packing, from the variable or from the groups `what` beside and above it."""
        found = raw.array.attrs
        if "scale_factor" in found or "add_offset" in found or self._is_packing_told(raw):
            return None
        group, _, name = raw.array.path.rpartition("/")
        for folder in (group, posixpath.dirname(group)) if name == "data" else ():
            found = self._group_attrs.get(posixpath.join(folder, "what"), {}) | found
        is_odim = "gain" in found and "offset" in found and (found is not raw.array.attrs or "nodata" in found)
        return found if is_odim else None

    def _undetected(self, raw: RawVariable, odim: Attributes) -> list[Number]:
        undetect = numbers(odim, "undetect")
        if not undetect or undetect == numbers(odim, "nodata") or raw.name in self._reading.missing_values:
            return []
        self._doubts.append(
            Doubt(
                "nothing detected",
                raw.name,
                f"'{raw.name}' holds {undetect[0]:g} where the radar detected nothing. Such cells count as missing, "
                "so a mean is that of the echoes alone.",
                f"Confirm it with `missing_values: {{{raw.name}: [{undetect[0]:g}]}}`, or give [] to unpack them too.",
            )
        )
        return undetect

    def _hdf_eos_packing(self, raw: RawVariable) -> Attributes:
        """HDF-EOS means scale * (stored - offset). That is applied where CF's reading is impossible."""
        attrs = raw.array.attrs
        scales, offsets = numbers(attrs, "scale_factor"), numbers(attrs, "add_offset")
        if len(scales) != 1 or len(offsets) != 1 or not offsets[0] or not all(map(math.isfinite, scales + offsets)):
            return {}
        scale, offset = float(scales[0]), float(offsets[0])
        is_impossible = scale > 0 and np.iinfo(raw.array.dtype).max * scale + offset < 0 and is_kelvin(raw.units)
        if not is_impossible and not self._is_hdf_eos and not any(mark in attrs for mark in _HDF4_MARKS):
            return {}
        other = float(f"{-float(str(scales[0])) * offset:.12g}")
        if is_impossible:
            seen = "would be below 0 K as CF unpacks it. It is read as in HDF-EOS: scale_factor * (stored - add_offset)"
        else:
            seen = (
                "is read as CF says, stored * scale_factor + add_offset, but comes from HDF4, where the same "
                "attributes mostly mean scale_factor * (stored - add_offset)"
            )
        self._doubts.append(
            Doubt(
                "offset of HDF-EOS",
                raw.name,
                f"'{raw.name}' {seen}.",
                f"Set `attributes: {{{raw.name}: {{add_offset: {other}}}}}` as in HDF-EOS, or {offset} as in CF.",
            )
        )
        return {"add_offset": other} if is_impossible else {}

    def _unapplied_packing(self, raw: RawVariable) -> Iterator[Doubt]:
        """Some producers multiply by a `Scale` and some divide, so no such attribute is applied."""
        attrs = raw.array.attrs
        for usual, spellings, neutral in (("scale_factor", _SCALE_NAMES, 1), ("add_offset", _OFFSET_NAMES, 0)):
            named = [] if usual in attrs else [name for name in attrs if _plain(name) in spellings]
            if named := [name for name in named if numbers(attrs, name) not in ([], [neutral])]:
                yield Doubt(
                    "packing by another name",
                    raw.name,
                    f"'{raw.name}' has the attribute `{named[0]}`, which may be packing and is not applied.",
                    f"Say what it means with `attributes: {{{raw.name}: {{scale_factor: A, add_offset: B}}}}`, which "
                    "gives stored * A + B.",
                )
                return


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def is_marker_name(name: str) -> bool:
    """Whether an attribute of this name gives a value that means missing, in CF or another convention."""
    return _plain(name) in _MARKER_NAMES


@lru_cache(maxsize=256)
def _marker_names(names: tuple[str, ...], but: tuple[str, ...]) -> list[str]:
    return sorted(name for name in names if is_marker_name(name) and name not in but)


def _markers_in(attrs: Attributes, but: tuple[str, ...] = ()) -> list[Number]:
    named = _marker_names(tuple(attrs), but)
    return [marker for name in named for marker in numbers(attrs, name) if marker == marker]
