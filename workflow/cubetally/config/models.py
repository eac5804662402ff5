"""The config format: the one source of its validation, defaults and JSON schema."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cubetally import limits
from cubetally.config.fields import (
    Attribute,
    DurationText,
    FileName,
    Month,
    Names,
    Number,
    Odd,
    OneOrMore,
    Share,
    Text,
    Value,
    Whole,
    described,
    distinct,
    filled,
    listed,
    lower_case,
)
from cubetally.errors import unknown

FORM = "\0form:"  # marks the steps of an error's location that are not keys of the config
DEFAULT_STATISTICS = ("count", "missing", "min", "max", "mean", "std")
AnyCase = BeforeValidator(lower_case)
Filled = AfterValidator(filled)


class UnknownKeys(ValueError):
    """Carries a message for each key."""


class Section(BaseModel):
    """A mapping of the config. It refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @classmethod
    def config_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """A key without a value counts as absent."""
        if not isinstance(given, dict):
            return {} if given is None else given
        if strays := [key for key in given if key not in cls.config_keys()]:
            raise UnknownKeys(*(_stray(str(key), given[key], cls.config_keys()) for key in strays))
        return {key: value for key, value in given.items() if value is not None}

    def _exactly_one(self, *keys: str) -> None:
        given = [key for key in keys if key in self.model_fields_set]
        if len(given) != 1:
            wanted = " or ".join(f"`{key}`" for key in given or keys)
            raise ValueError(f"give {wanted}, not both." if given else f"give {wanted}.")

    def _only_with(self, form: str, *keys: str, required: bool = False) -> None:
        for key in keys:
            if key in self.model_fields_set and form not in self.model_fields_set:
                raise ValueError(f"`{key}` applies only with `{form}`.")
            if required and form in self.model_fields_set and key not in self.model_fields_set:
                raise ValueError(f"`{form}` needs `{key}` as well.")


def _stray(key: str, value: Any, known: list[str]) -> str:
    if value is None and ")" in key:
        return f"within {{ }}, a comma cut an expression before '{key}'. Put it in quotes."
    if value is None and ":" in key:
        return f"'{key}' needs a space after its colon."
    return unknown("key", key, known)


ByForm = Discriminator(lambda value: FORM + ("mapping" if isinstance(value, dict | Section) else "value"))
AsMapping, AsValue = Tag(FORM + "mapping"), Tag(FORM + "value")


class RangeSection(Section):
    """An inclusive range of numbers or times."""

    min: Value | None = None
    """The least value. A time stands for the start of the period that it names."""
    max: Value | None = None
    """The greatest value. A time stands for the end of the period that it names."""

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both.")
        return self


Choice = Annotated[Annotated[RangeSection, AsMapping] | Annotated[Value, AsValue], ByForm]
Selection = dict[Text, Annotated[OneOrMore[Choice], Filled]]


def _centre(cells: Any) -> Any:
    return "centre" if cells == "center" else cells


def _step_or_file(grid: Any) -> float | str:
    if isinstance(grid, bool) or not isinstance(grid, int | float | str) or grid == "":
        raise ValueError(f"expected a step in degrees or a file, not {described(grid)}.")
    try:
        step = float(grid)
    except (ValueError, OverflowError):
        return str(grid)
    if not limits.FINEST_GRID <= step <= 360:
        raise ValueError(f"a step must lie between {limits.FINEST_GRID} and 360 degrees, not {grid}.")
    return step


class GroupingSection(Section):
    """A key made of named subsets, of bins, of polygons, of points, or of the cells of another grid."""

    subsets: Annotated[dict[Text, Selection], Filled] | None = None
    """A selection for each name. Subsets may overlap."""
    of: Text | None = None
    """The coordinate or variable to put in bins."""
    edges: Annotated[list[Value], Field(min_length=2)] | None = None
    """The edges of the bins, ascending. A bin holds its lower edge, and the last its upper edge too."""
    shapes: Text | None = None
    """A GeoJSON file, shapefile or GeoPackage of polygons."""
    cells: Annotated[Literal["centre", "fraction"], BeforeValidator(_centre), AnyCase] | None = None
    """Whether a cell counts in the polygons that hold its `centre`, the default, or by the `fraction` inside."""
    points: Text | None = None
    """A CSV or TSV file of points, with the columns `lat` and `lon`."""
    method: Annotated[Literal["nearest", "bilinear"], AnyCase] | None = None
    """Whether a point takes the `nearest` cell, the default, or `bilinear` shares of those around it."""
    name: Text | None = None
    """The property that names each polygon, or the column that names each point."""
    grid: Annotated[Any, PlainValidator(_step_or_file, json_schema_input_type=str | float)] = None
    """The grid to regrid to, conservatively: a step in degrees, or a file on that grid."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        self._only_with("of", "edges", required=True)
        self._only_with("points" if self.points else "shapes", "name", required=True)
        self._only_with("shapes", "cells")
        self._only_with("points", "method")
        self._exactly_one("subsets", "of", "shapes", "points", "grid")
        return self


MappingOrNames = Annotated[
    Annotated[dict[Text, Text], Filled, AsMapping] | Annotated[Names, Filled, AsValue],
    ByForm,
]


class AttachmentSection(Section):
    """A further variable, from a data file, a CSV file, another dataset or another table."""

    file: Text | None = None
    """A netCDF, Zarr or CSV file. `{label}` stands for that label of each input."""
    dataset: Text | None = None
    """A dataset of this config, over all its files."""
    variable: Text | None = None
    """The variable in a netCDF or Zarr file, or in a dataset. By default, the attachment's name."""
    match: MappingOrNames | None = None
    """Its coordinates, keys or columns, each with the coordinate or label that it is matched on. A list if alike."""
    unmatched: Annotated[Literal["stop", "missing"], AnyCase] = "stop"
    """What a selected cell without a match does."""
    table: Text | None = None
    """A table of this config, matched on its keys."""
    column: Text | None = None
    """The column of the CSV file or table. By default, the attachment's name."""

    @property
    def is_csv(self) -> bool:
        """Whether `file` is a sheet, by its suffix or by the keys that only a sheet has."""
        is_text = str(self.file).lower().endswith((".csv", ".tsv"))
        return bool(self.file and (is_text or self.column or isinstance(self.match, list)))

    @property
    def pairs(self) -> dict[str, str]:
        """`match` as a mapping."""
        return self.match if isinstance(self.match, dict) else {name: name for name in self.match or ()}

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        self._exactly_one("file", "table", "dataset")
        if self.table and self.variable:
            raise ValueError("`variable` applies only with `file` or `dataset`. A table has a `column`.")
        if self.dataset and self.column:
            raise ValueError("a dataset has a `variable`, not a `column`.")
        if self.is_csv and self.match and self.variable:
            raise ValueError("a CSV file has a `column`, not a `variable`. For other files, `match` is a mapping.")
        if self.is_csv and not self.match:
            raise ValueError("a CSV file needs `match`: the coordinates or labels that its rows are matched on.")
        return self


class StoreSection(Section):
    """How the converted stores, and the combined one, are written."""

    format: Annotated[Literal[3, 2], BeforeValidator(lambda given: {"2": 2, "3": 3}.get(str(given), given))] = 3
    """The Zarr format."""
    chunks: dict[Text, Whole] = {}
    """The chunk length along each named dimension. The others are chosen automatically."""
    combine: bool = False
    """Whether to also write all the files as one store, zarr/DATASET.zarr."""


class StorageSection(Section):
    """How a dataset's object store is reached."""

    anonymous: bool = False
    """Whether to send no credentials, as for public data."""
    endpoint: Text | None = None
    """The service's address. By default, the one that its environment variables and files name."""
    region: Text | None = None
    """The region of an S3 bucket."""
    instance_credentials: bool = False
    """Whether the machine's metadata service may be asked for credentials."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.anonymous and self.instance_credentials:
            raise ValueError("give `anonymous` or `instance_credentials`, not both.")
        if self.endpoint and not re.fullmatch(r"(https?://|\$)[^@?#\s]+", self.endpoint):
            raise ValueError("`endpoint` is an address such as https://s3.example.org, without a password or a query.")
        return self


def _nested(rollups: Any) -> Any:
    """A flat list is one rollup."""
    items = listed(rollups)
    return [items] if items and not any(isinstance(item, list | tuple) for item in items) else items


class DatasetSection(Section):
    """Files that are read alike, and pooled."""

    files: Annotated[OneOrMore[Text], Filled] | None = None
    """Paths, URLs, folders or glob patterns."""
    sheet: Text | None = None
    """In place of `files`: a CSV or TSV file with a `file` column. Its other columns are labels."""
    after: OneOrMore[Text] = []
    """Files that other rules of the workflow make, and that must exist before `files` is searched."""
    storage: StorageSection = Field(default_factory=StorageSection)
    """How `s3://`, `gs://` and `az://` are reached."""
    labels: Text | None = None
    """A pattern for the end of each path, whose `{names}` become labels."""
    group: str = ""
    """The group that holds the variables. By default, the root."""
    rename: dict[Text, Text] = {}
    """For each name in the files, the name to use in this config."""
    time: Text | None = None
    """The variable or label that holds time. By default, it is found from the metadata."""
    lat: Text | None = None
    """The variable that holds latitude. By default, it is found from the metadata."""
    lon: Text | None = None
    """The variable that holds longitude. By default, it is found from the metadata."""
    dims: Names = []
    """The names of the axes of the arrays of this rank that have none. A 1-D array of such a name is its coordinate."""
    attributes: dict[Text, dict[Text, Attribute]] = {}
    """For each variable, attributes that replace the files'. `false` removes one."""
    time_shift: DurationText | None = None
    """A duration that is added to every time, such as -8h."""
    year_start: Month = 1
    """The month in which `time.year` and `time.yearly` begin. A year has the number of that in which it ends."""
    attach: dict[Text, AttachmentSection] = {}
    """Further variables, by name."""
    define: dict[Text, Text] = {}
    """Variables that are made from others: an expression for each name."""
    units: dict[Text, Text] = {}
    """For each variable, the units to convert its values to."""
    missing_values: dict[Text, OneOrMore[Number]] = {}
    """For each variable, further stored values that mean missing."""
    valid_range: Annotated[Literal["apply", "ignore"], AnyCase] = "apply"
    """Whether values outside `valid_range`, `valid_min` and `valid_max` are missing."""
    overlap: Annotated[Literal["stop", "first", "last", "keep"], AnyCase] = "stop"
    """What to do where two files hold the same cells, or one file holds them twice."""
    on_bad_file: Annotated[Literal["stop", "skip"], AnyCase] = "stop"
    """What to do about files that cannot be read."""
    convert: bool = True
    """Whether netCDF files are converted to Zarr, or read in place."""
    zarr: StoreSection = Field(default_factory=StoreSection)
    """How the converted stores, and the combined one, are written."""
    fingerprint: Annotated[Literal["chunks", "metadata"], AnyCase] = "chunks"
    """Which files of a Zarr input are checked for changes."""
    rollups: Annotated[list[Names], BeforeValidator(_nested, json_schema_input_type=list[Names])] = []
    """Lists of coordinates along which each file's statistics are kept for later tables."""

    @field_validator("group", mode="before", json_schema_input_type=str | int)
    @classmethod
    def _bare_group(cls, group: Any) -> Any:
        return str(group).strip().strip("/") if type(group) in (str, int) else group

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        self._exactly_one("files", "sheet")
        return self


Kind = Literal["line", "map", "sky", "heatmap", "histogram", "bars"]


class ExtentSection(Section):
    """A range of numbers. An end that is not given is left to the data."""

    min: Number | None = None
    """The least value."""
    max: Number | None = None
    """The greatest value."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        ends = [end for end in (self.min, self.max) if end is not None]
        if not ends:
            raise ValueError("give `min`, `max` or both.")
        if not all(abs(end) < 1e150 for end in ends):
            raise ValueError("`min` and `max` must be finite, and less than 1e150 in size. Leave an open end out.")
        if len(ends) == 2 and ends[0] >= ends[1]:
            raise ValueError("`min` must be less than `max`. Across the date line, count on past 180.")
        return self


class HatchSection(ExtentSection):
    """The cells to hatch: those where a column lies in a range, its ends included."""

    column: Text
    """The column, such as one of `pvalue`."""


class PlotSection(Section):
    """Overrides of the figure that is chosen from a table's keys."""

    kind: Annotated[Kind, AnyCase] | None = None
    """The kind of figure."""
    x: Text | None = None
    """The key on the horizontal axis."""
    y: Text | None = None
    """The key on the vertical axis of a map or heat map; otherwise the key that has a line or bar per value."""
    columns: Names | None = None
    """The columns to draw."""
    facet: Names | None = None
    """The keys that have a panel per value."""
    title: Text | None = None
    """The title. By default, the long name of a lone column, or else the table's name."""
    log: bool | None = None
    """Whether values are drawn on a logarithmic scale."""
    log_x: bool | None = None
    """Whether the horizontal axis is logarithmic."""
    limits: ExtentSection | None = None
    """The range of the values' axis or colour scale."""
    x_limits: ExtentSection | None = None
    """The range of the horizontal axis."""
    y_limits: ExtentSection | None = None
    """The range of the vertical axis."""
    label: Text | None = None
    """The label of the values' axis or colour scale."""
    x_label: Text | None = None
    """The label of the horizontal axis."""
    y_label: Text | None = None
    """The label of the vertical axis."""
    colormap: Text | None = None
    """The name of one of Matplotlib's colour maps."""
    together: bool | None = None
    """Whether columns of one unit share a panel, or on maps a colour scale."""
    hatch: HatchSection | None = None
    """The cells to hatch, on a map, sky plot or heat map."""
    coastlines: bool | None = None
    """`false` draws a map without coastlines."""

    @field_validator("limits", "x_limits", "y_limits", "hatch", mode="before")
    @classmethod
    def _is_a_mapping(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            example = "{column: p, max: 0.05}" if info.field_name == "hatch" else "{min: 0, max: 1}"
            raise ValueError(f"write it like {example}.")
        return given

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.hatch and self.kind in ("line", "histogram", "bars"):
            raise ValueError(f"`hatch` needs a map, sky plot or heat map, not kind '{self.kind}'.")
        if self.log_x and self.kind in ("map", "sky"):
            raise ValueError(f"`log_x` does not apply to kind '{self.kind}'.")
        for switch, key in (("log", "limits"), ("log_x", "x_limits")):
            given = getattr(self, key)
            if getattr(self, switch) and given and any(end is not None and end <= 0 for end in (given.min, given.max)):
                raise ValueError(f"with `{switch}`, `{key}` must be above zero.")
        return self


Format = Annotated[Literal["csv", "parquet", "netcdf", "zarr"], AnyCase]
PlotOrSwitch = Annotated[Annotated[PlotSection, AsMapping] | Annotated[bool, AsValue], ByForm]


Dtype = Literal["float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


class ColumnSection(Section):
    """A column with its metadata."""

    expression: Text
    """Arithmetic on aggregates."""
    units: Text | None = None
    """The units to record. Nothing is converted. By default, those that follow from the expression."""
    long_name: Text | None = None
    """A description to record."""
    dtype: Annotated[Dtype, AnyCase] | None = None
    """The type in which it is written. A value that the type cannot hold stops the run."""


ColumnOrText = Annotated[Annotated[ColumnSection, AsMapping] | Annotated[Text, AsValue], ByForm]


class IntervalSection(Section):
    """A percentile bootstrap of every column."""

    over: Text = "file"
    """What is resampled whole: `file`, a label, `time.year` or another coordinate."""
    level: Share = 0.95
    """The share of the resamples that the interval holds."""
    samples: Whole = 1000
    """The number of resamples."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.level in (0, 1):
            raise ValueError("`level` must lie between 0 and 1, as 0.68 and 0.95 do.")
        if not 2 <= self.samples <= limits.SAMPLES:
            raise ValueError(f"`samples` must lie between 2 and {limits.SAMPLES:,}.")
        return self


class TableSection(Section):
    """Statistics of a dataset or of another table."""

    source: Text | None = Field(None, alias="from")
    """A dataset or another table. By default, the only dataset."""
    select: Selection = {}
    """For each coordinate or label, a value, a range, or a list of these."""
    where: Text | None = None
    """A condition on values. Cells where it is false or missing are left out."""
    by: Names = []
    """The keys of the rows. Everything else is reduced."""
    weights: Names = []
    """`area`, `time` or variables, multiplied."""
    window: dict[Text, Odd] = {}
    """For keys of `by`, how many neighbouring values each row pools, its own included."""
    min_coverage: Share | None = None
    """An aggregate is missing where its coverage is less than this share."""
    attach: dict[Text, AttachmentSection] = {}
    """Further variables, by name, for this table alone."""
    interval: IntervalSection | None = None
    """Adds NAME_low and NAME_high to each column."""
    columns: Annotated[dict[Text, ColumnOrText], Filled] | None = None
    """An expression for each column, or a mapping with the expression and its metadata."""
    variables: Annotated[Names, Filled] | None = None
    """In place of `columns`: the variables that get a row each. By default, all numeric data variables."""
    statistics: Annotated[Names, Filled] = list(DEFAULT_STATISTICS)
    """In place of `columns`: the aggregates to compute for each variable."""
    formats: Annotated[OneOrMore[Format], AfterValidator(distinct)] = ["csv", "parquet"]
    """The files to write."""
    plot: PlotOrSwitch = True
    """`false` for no figure, or overrides of the chosen one."""

    @field_validator("columns", mode="before")
    @classmethod
    def _uncut(cls, columns: Any) -> Any:
        for name, text in columns.items() if isinstance(columns, dict) else ():
            if text is None and ")" in str(name):
                raise ValueError(f"within {{ }}, a comma cut an expression before '{name}'. Put it in quotes.")
        return columns

    @field_validator("plot", mode="before")
    @classmethod
    def _kind_needs_its_key(cls, plot: Any) -> Any:
        if plot in get_args(Kind):
            raise ValueError(f"write it as {{kind: {plot}}}.")
        return plot

    @model_validator(mode="after")
    def _one_layout(self) -> Self:
        if self.columns:
            self._exactly_one("columns", "variables")
            self._exactly_one("columns", "statistics")
        return self


class Config(Section):
    """A cubetally config."""

    version: Whole = 1
    """The version of this format."""
    output: Text = "results"
    """The folder that receives everything."""
    memory_mb: Whole = 2000
    """The memory that one job may use, in megabytes."""
    scratch: Text | None = None
    """The folder for temporary files. By default, the first local, writable disk with room."""
    datasets: Annotated[dict[FileName, DatasetSection], Filled]
    """The inputs, by name."""
    groupings: dict[Text, GroupingSection] = {}
    """Further keys for `by`, by name."""
    tables: dict[FileName, TableSection] = {}
    """The outputs, by name. By default, a summary of each dataset."""

    @model_validator(mode="before")
    @classmethod
    def _readable_version(cls, given: Any) -> Any:
        """Comes before the check of keys, which a later version may add to."""
        if isinstance(given, dict) and str(given.get("version")) not in ("None", "1", "1.0"):
            raise ValueError(f"this release reads `version: 1`, not {given['version']}. Upgrade cubetally.")
        return given
