"""The config after validation, as plain data. Jobs use these, and so never pay for importing Pydantic."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from cubetally.config.urls import Storage
from cubetally.expressions.durations import Duration
from cubetally.expressions.tree import Aggregate, Node, aggregates

# As typed: `470e6` may be text here and a date is ISO text. The coordinate that it meets decides what it means.
Scalar = int | float | str
Label = str | int | float | datetime


@dataclass(frozen=True)
class Range:
    """The values between two limits, of which either may be absent."""

    low: Scalar | None = None
    high: Scalar | None = None


Condition = tuple[Scalar | Range, ...]  # their union
Selection = dict[str, Condition]


@dataclass(frozen=True)
class Subsets:
    """A grouping into named selections."""

    subsets: dict[str, Selection]


@dataclass(frozen=True)
class Bins:
    """A grouping of one variable's values into bins."""

    of: str
    edges: tuple[Scalar, ...]


@dataclass(frozen=True)
class Shapes:
    """A grouping into the regions of a vector file."""

    path: str
    name_property: str
    cells: Literal["centre", "fraction"] = "centre"


@dataclass(frozen=True)
class Points:
    """A grouping by the places in a CSV file, at which values are interpolated."""

    path: str
    name_column: str
    method: Literal["nearest", "bilinear"] = "nearest"


@dataclass(frozen=True)
class Regridding:
    """To cells of `step` degrees, or else to the grid of the file at `path`."""

    step: float = 0.0
    path: str = ""


Grouping = Subsets | Bins | Shapes | Points | Regridding


Match = tuple[tuple[str, str], ...]  # coordinates of an attachment, each with ours that it is matched on
Unmatched = Literal["stop", "missing"]


@dataclass(frozen=True)
class FileAttachment:
    """A variable of another file."""

    file: str  # may hold {label}
    variable: str
    match: Match = ()
    unmatched: Unmatched = "stop"


@dataclass(frozen=True)
class CsvAttachment:
    """A column of a CSV file."""

    file: str
    match: tuple[str, ...]
    column: str
    headers: tuple[str, ...] = ()  # of the columns for `match`, if they have other names
    unmatched: Unmatched = "stop"


@dataclass(frozen=True)
class TableAttachment:
    """A column of another table."""

    table: str
    column: str
    match: Match = ()
    unmatched: Unmatched = "stop"


@dataclass(frozen=True)
class Reading:
    """The keys of a dataset that decide what its stored values mean. Variables go by their new names."""

    group: str = ""  # no slash at either end
    rename: dict[str, str] = field(default_factory=dict)
    time: str | None = None
    units: dict[str, str] = field(default_factory=dict)
    missing_values: dict[str, tuple[int | float, ...]] = field(default_factory=dict)
    apply_valid_range: bool = True
    time_shift: Duration = field(default_factory=Duration)
    year_start: int = 1
    dims: tuple[str, ...] = ()
    lat: str | None = None
    lon: str | None = None
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)  # False removes one


@dataclass(frozen=True)
class DatasetAttachment:
    """A variable of another dataset."""

    dataset: str
    variable: str
    match: Match
    unmatched: Unmatched
    reading: Reading  # these two are the attached dataset's
    overlap: str


Attachment = FileAttachment | CsvAttachment | TableAttachment | DatasetAttachment


@dataclass(frozen=True)
class StoreOptions:
    """A dataset's `zarr` key."""

    format: int = 3
    chunks: dict[str, int] = field(default_factory=dict)
    combine: bool = False


@dataclass(frozen=True)
class DatasetSpec:
    """An entry of `datasets`."""

    name: str
    files: tuple[str, ...] = ()
    sheet: str | None = None
    labels: str | None = None
    reading: Reading = field(default_factory=Reading)
    attach: dict[str, Attachment] = field(default_factory=dict)
    overlap: Literal["stop", "first", "last", "keep"] = "stop"
    on_bad_file: Literal["stop", "skip"] = "stop"
    convert: bool = True
    store: StoreOptions = field(default_factory=StoreOptions)
    fingerprint: Literal["chunks", "metadata"] = "chunks"
    rollups: tuple[tuple[str, ...], ...] = ()
    after: tuple[str, ...] = ()
    define: dict[str, Node] = field(default_factory=dict)  # each in terms of undefined names alone
    storage: Storage = field(default_factory=Storage)
    capitalised: tuple[str, ...] = ()  # a sheet's labels are in lower case, unless the config spells them like this


@dataclass(frozen=True)
class ColumnSpec:
    """A column of a table, with its expression as typed and as parsed."""

    name: str
    text: str
    tree: Node
    units: str | None = None  # None: those that follow from the expression
    long_name: str | None = None
    dtype: str | None = None  # as NumPy names it


@dataclass(frozen=True)
class Interval:
    """A percentile bootstrap that resamples the values of the key `over`."""

    over: str
    level: float = 0.95
    samples: int = 1000


# With `variables` and `statistics`, the columns are written on this name, which stands for each variable in turn.
EACH_VARIABLE = "variable"


@dataclass(frozen=True)
class TableSpec:
    """An entry of `tables`."""

    name: str
    source: str  # a dataset or a table
    columns: tuple[ColumnSpec, ...]
    per_variable: bool = False
    variables: tuple[str, ...] | None = None  # None: every numeric data variable
    select: Selection = field(default_factory=dict)
    where: Node | None = None
    by: tuple[str, ...] = ()
    groupings: dict[str, Grouping] = field(default_factory=dict)  # only those that `by` names
    weights: tuple[str, ...] = ()
    window: dict[str, int] = field(default_factory=dict)  # for keys of `by`, how many of their values a row pools
    min_coverage: float | None = None
    interval: Interval | None = None
    attach: dict[str, Attachment] = field(default_factory=dict)  # besides its dataset's, or in their place
    formats: tuple[str, ...] = ("csv", "parquet")
    plot: dict[str, Any] | None = field(default_factory=dict)  # overrides; None turns the figure off
    # The defined variables that it names outside its expressions. Within those, definitions are written out.
    define: dict[str, Node] = field(default_factory=dict)

    @property
    def aggregates(self) -> tuple[Aggregate, ...]:
        """The distinct aggregates in its columns, in order of appearance."""
        return aggregates(*(column.tree for column in self.columns))

    def definitions_for(self, row_variables: Collection[str]) -> dict[str, Node]:
        """`define` without the variables that only other rows than these need."""
        others = set(self.variables or ()).difference(row_variables, self.select, self.by, self.weights)
        return {name: node for name, node in self.define.items() if name not in others}


@dataclass(frozen=True)
class Settings:
    """A whole config."""

    datasets: dict[str, DatasetSpec]
    tables: dict[str, TableSpec]  # each after the tables that it needs
    grouping_names: tuple[str, ...] = ()
    output: str = "results"
    memory_mb: int = 2000
    scratch: str | None = None
    resolved: dict[str, Any] = field(default_factory=dict)  # the config with its defaults, as strict JSON
