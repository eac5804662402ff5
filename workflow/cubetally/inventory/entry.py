"""One input of a dataset."""

from dataclasses import dataclass, field

from cubetally.config.specs import Label


@dataclass(frozen=True)
class Entry:
    path: str  # as matched, with `~` and environment variables expanded
    labels: dict[str, Label] = field(default_factory=dict)
