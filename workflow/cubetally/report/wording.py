"""Numbers and names as a person reads them at a glance."""

import math
import re
from typing import Any

from cubetally.tables.display import printable
from cubetally.tables.table import Column

CONTROL = re.compile(r"[\x00-\x1f\x7f]")
WORD = re.compile(r"[^/_]*[/_]|[^/_]+")
LONG_NAME = 28


def number(value: float, digits: int = 4) -> str:
    """A number as text: integers in full, floats to `digits` significant digits but with their whole part intact."""
    if isinstance(value, int):
        return f"{value:,}"
    if math.isnan(value):
        return "missing"
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e9 else f"{value:.{digits}g}"


def shortened(text: str, most: int) -> str:
    """Text on one line of at most `most` characters. The middle is cut, as paths and labels differ at their ends."""
    text = CONTROL.sub(" ", printable(text))
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"


def told_apart(names: list[str]) -> list[str]:
    """Long names without the words that they all share, so that what differs survives `shortened`."""
    if len(names) < 2 or max(map(len, names)) <= LONG_NAME:
        return names
    split = [WORD.findall(name) for name in names]
    shared = {index for index, words in enumerate(zip(*split, strict=False)) if len(set(words)) == 1}
    marked = ("".join("…" if index in shared else word for index, word in enumerate(words)) for words in split)
    return [re.sub("[/_]?…+", "…", name) for name in marked]


def with_units(name: str, units: str | None) -> str:
    """An axis label: "tas (K)"."""
    return shortened(name, 40) + (f" ({shortened(units, 24)})" if units and units != "1" else "")


def duration(seconds: float) -> str:
    """A time span as text: "3 min 20 s"."""
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def value_at(column: Column, row: int) -> float:
    """One value of a column, or NaN if it is missing. An integer stays one, so that it prints exactly."""
    one = column.values.rearranged(lambda array: array[row : row + 1])
    return math.nan if one.missing()[0] else one.data.tolist()[0]


def as_yaml(config: dict[str, Any]) -> str:
    """YAML as people write a config: lists and ranges on one line, and a line for each column."""
    import yaml

    class Dumper(yaml.SafeDumper):
        def represent_mapping(self, tag: str, mapping: Any, flow_style: bool | None = None) -> yaml.MappingNode:
            is_range = mapping.keys() <= {"min", "max"} and not any("(" in str(end) for end in mapping.values())
            return super().represent_mapping(tag, mapping, is_range)

        def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
            return super().represent_sequence(tag, sequence, True)

        def ignore_aliases(self, data: Any) -> bool:
            return True

    return yaml.dump(config, None, Dumper, sort_keys=False, allow_unicode=True).rstrip()
