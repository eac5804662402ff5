"""The variables and coordinates of one file, of joined files, or of a table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from cubetally.cf.field import Field

ROW = "row"  # the one dimension of a table's cube


@dataclass(frozen=True, eq=False)
class Cube:
    path: str  # for messages
    fields: Mapping[str, Field]  # by the name that the config uses
    sizes: dict[str, int]
    aliases: dict[str, str] = field(default_factory=dict)  # "time", "lat" and "lon", to the fields that they find
    unusable: dict[str, str] = field(default_factory=dict)  # names that exist but cannot be read or told apart, and why
    # "area" and "time" weights, for a variable's name. They raise UserError where the cube has no such measure.
    measures: Mapping[str, Callable[[str], Field]] = field(default_factory=dict)
    # Reasons to doubt the numbers, as sentences without the file's path. Finding them reads coordinates.
    warnings: Callable[[], list[str]] = list

    def find(self, name: str) -> Field | None:
        return self.fields.get(self.aliases.get(name, name))

    def data_variables(self) -> list[str]:
        """The numeric data variables, by name."""
        return sorted(
            name
            for name, found in self.fields.items()
            if found.role == "data" and found.traits.kind in ("float", "integer")
        )
