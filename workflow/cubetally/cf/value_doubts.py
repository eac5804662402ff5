"""The doubts about what a variable's numbers mean: undeclared markers, and temperatures that may be differences."""

import re
from collections.abc import Iterator

import numpy as np

from cubetally.cf.attributes import Number, numbers, text
from cubetally.cf.decoding import Decoder
from cubetally.cf.doubts import Doubt
from cubetally.cf.groups import RawVariable
from cubetally.cf.markers import TYPE_LIMITS, USUAL_MARKERS, MarkerWatch, UnpackedWatch
from cubetally.cf.units import is_kelvin

_DIFFERENCE_NAME = re.compile(
    r"anomaly|difference|_standard_(error|deviation)| standard_error|change_over_time|depression|amplitude|_bias|_range"
)
_DIFFERENCE_METHOD = re.compile(r":\s*(standard_deviation|range|anomaly_wrt)\b")
_SURE_WORDS = re.compile(r"anomal|standard (error|deviation)|\bstd ?(dev|err)|uncertainty")
_LIKELY_WORDS = re.compile(
    r"\b(anoms?|std|stdev|sd|rmse?|err(or)?|diff(erence)?|delta|spread|change|departure|deviation|increment|dtr"
    r"|bias(?! ?(corr|adj))|(?<!medium )(?<!extended )range)\b"
)
COLDEST_KELVIN = 100  # nothing that is wanted in degrees Celsius stays below this
_ALL_MARKERS = USUAL_MARKERS | TYPE_LIMITS


def is_difference(raw: RawVariable) -> tuple[bool, list[Doubt]]:
    """Whether a variable holds differences of temperature, which convert without the offset; and any doubt of it."""
    attrs = raw.array.attrs
    if stated := re.search(r"temperature:\s*(difference|on_scale)", text(attrs, "units_metadata")):
        return stated[1] == "difference", []
    title = re.sub(r"[_-]", " ", f"{raw.name} {text(attrs, 'long_name')}").lower()
    if _DIFFERENCE_NAME.search(raw.standard_name) or _DIFFERENCE_METHOD.search(text(attrs, "cell_methods")):
        return True, []
    if not (word := _SURE_WORDS.search(title) or _LIKELY_WORDS.search(title)):
        return False, []
    # Tools keep the standard name of the temperature from which they compute an anomaly.
    assumed = word.re is _SURE_WORDS or not raw.standard_name
    if word.re is _SURE_WORDS and not raw.standard_name:
        return True, []
    reading = "without the offset between the scales" if assumed else "as a temperature, with the offset"
    return assumed, [_difference_doubt(raw, f"is described as '{word[0]}', and is converted {reading}")]


def _difference_doubt(raw: RawVariable, seen: str) -> Doubt:
    return Doubt(
        "temperature or difference",
        raw.name,
        f"'{raw.name}' {seen}.",
        f"Say which it is with `attributes: {{{raw.name}: {{units_metadata: 'temperature: difference'}}}}`, or "
        "'temperature: on_scale'.",
    )


def watch_for(raw: RawVariable, decoder: Decoder, doubtful: Number | None, is_settled: bool) -> MarkerWatch | None:
    """What looks at a variable's values as they are read, if anything must. `is_settled` rules out markers."""
    is_count = _is_count(decoder.dtype)
    if raw.is_axis or (is_count and not doubtful and not decoder.conversion):
        return None
    attrs = raw.array.attrs
    suspects = frozenset[float]() if is_settled or is_count else USUAL_MARKERS if decoder.is_packed else _ALL_MARKERS
    meant = [
        float(each)
        for name in ("flag_values", "valid_range", "valid_min", "valid_max")
        for each in numbers(attrs, name)
    ]
    fill = None if is_settled or doubtful is None or (is_count and not doubtful) else float(doubtful)
    suspects = suspects if suspects.isdisjoint(meant) else suspects.difference(meant)
    packing, packed_as = raw.array.unpacked_with, raw.array.packed_as
    if packing and packing[0] and packed_as is not None and not _is_count(packed_as):
        return UnpackedWatch(suspects, fill, float(packing[0]), float(packing[1]))
    return MarkerWatch(suspects, fill)


def _is_count(dtype: np.dtype) -> bool:
    """Whether any value of this type is plausible."""
    return dtype.kind == "u" or dtype.itemsize == 1


def zero_fill_doubt(raw: RawVariable) -> Doubt:
    """For packed values in a store that xarray would mask where they are 0."""
    return Doubt(
        "zero as a fill value",
        raw.name,
        f"'{raw.name}' is packed and has the fill value 0, which xarray takes for missing. It counts as a value.",
        _marker_remedy(raw, "0"),
    )


def value_doubts(raw: RawVariable, decoder: Decoder) -> Iterator[Doubt]:
    """The doubts that the values which `decoder` has decoded give rise to."""
    if (watch := decoder.watch) is None:
        return
    if markers := ", ".join(_as_typed(marker, decoder.dtype) for marker in watch.markers()):
        yield Doubt(
            "undeclared marker",
            raw.name,
            f"'{raw.name}' holds {markers}, which looks like a marker of missing values, but counts as a value.",
            _marker_remedy(raw, markers),
        )
    if decoder.conversion and decoder.conversion.offset and "units_metadata" not in raw.array.attrs:
        warmest = max(end * decoder.scale for end in (watch.least, watch.greatest)) + decoder.offset
        if warmest < COLDEST_KELVIN and is_kelvin(raw.units):
            yield _difference_doubt(raw, f"stays below {COLDEST_KELVIN} K, but is converted as a temperature")


def _marker_remedy(raw: RawVariable, markers: str) -> str:
    return f"Set `missing_values: {{{raw.name}: [{markers}]}}`, or give [] if it is a value."


def _as_typed(marker: float, dtype: np.dtype) -> str:
    """A stored value as it is written in a config."""
    return str(dtype.type(marker if dtype.kind == "f" else int(marker))).removesuffix(".0")
