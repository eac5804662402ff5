"""Writes report.html: one page that needs no network, no other file and no script."""

import base64
import csv
import json
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from cubetally.errors import counted
from cubetally.report.markup import Html, file_link, folded, grid, joined, tag
from cubetally.report.wording import as_yaml, duration, number, value_at
from cubetally.system.atomic import write_bytes
from cubetally.system.quantities import in_bytes
from cubetally.tables.cube import Cube
from cubetally.tables.display import field_text, key_units, shown_levels
from cubetally.tables.table import Key, Table
from cubetally.tables.writing import SUFFIXES

# Should some text ever escape its quoting, it can neither run nor fetch anything.
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
SHOWN_AT_ONCE = 5
MOST_LISTED = 500
FIRST_ROWS = 10
CUBE_CELLS_READ = 2**18  # to find its first rows
SHOWN_WHOLE = 24
DIGITS = 6
FORMAT_NAMES = {"csv": "CSV", "parquet": "Parquet", "netcdf": "netCDF", "zarr": "Zarr"}
SCREEN_PIXELS = 0.72  # per pixel of a figure, which makes its lettering the size of the page's
EMPTY = tag("span", "\N{EN DASH}", class_="muted", title="missing")

Item = TypeVar("Item")


def write_report(output: Path, load_table: Callable[[str], Table | Cube]) -> None:
    """Writes the page from provenance.json, files.csv and the figures in `output`. `load_table` takes a name."""
    provenance = json.loads((output / "provenance.json").read_bytes())
    inputs = _read_inputs(output / "files.csv")
    config = provenance["config"]
    names = [name for name in {**config["tables"], **provenance["tables"]} if name in provenance["tables"]]
    skips = tuple(f"datasets.{name}: skipped " for name in provenance["inputs"])  # the page lists those files itself
    warnings = [warning for warning in provenance["warnings"] if not warning.startswith(skips)]
    title = output.resolve().name
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title}: cubetally report"),
        tag("link", rel="icon", href="data:,"),
        tag("style", Html(files("cubetally.report").joinpath("page.css").read_text())),
    )
    body = tag(
        "body",
        tag("header", tag("p", "cubetally report", class_="muted"), tag("h1", title), _totals(provenance)),
        _attention(warnings, inputs),
        _contents(names),
        tag(
            "main",
            *(_table_section(load_table(name), _anchor(name), config, output) for name in names),
            _inputs_section(provenance, inputs),
            _provenance_section(provenance),
        ),
    )
    write_bytes(output / "report.html", f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n".encode())


def _read_inputs(path: Path) -> list[dict[str, str]]:
    """The rows of files.csv for files that were skipped or have a note."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = (row for row in csv.DictReader(file) if row["status"] != "ok" or row["note"])
        return [{name: field_text(field) for name, field in row.items()} for row in rows]


def _anchor(name: str) -> str:
    return f"table-{quote(name).replace('%', ':')}"


def _totals(provenance: dict[str, Any]) -> Html:
    used = [entry for entries in provenance["inputs"].values() for entry in entries if entry["status"] == "ok"]
    size = in_bytes(sum(entry["bytes"] for entry in used))
    return tag("p", f"{counted(len(provenance['tables']), 'table')} from {counted(len(used), 'file')} ({size})")


def _contents(names: list[str]) -> Html:
    return tag(
        "nav",
        tag("div", *(tag("a", name, href=f"#{_anchor(name)}") for name in names)),
        tag("div", tag("a", "Inputs", href="#inputs"), tag("a", "Provenance", href="#provenance")),
        aria_label="Contents",
    )


def _attention(warnings: list[str], noted: list[dict[str, str]]) -> Html:
    """The skipped files and the warnings, which a reader must see first. `noted` are rows of files.csv."""
    skipped = [row for row in noted if row["status"] != "ok"]
    parts: list[str] = []
    if skipped:
        parts += [
            tag("h2", f"{counted(len(skipped), 'file')} skipped"),
            tag("p", "The tables hold nothing from them." if len(skipped) > 1 else "The tables hold nothing from it."),
            _listed(skipped, _file_and_note, "files.csv"),
        ]
    if warnings:
        parts += [tag("h2", counted(len(warnings), "warning")), _listed(warnings, str, "provenance.json")]
    if not parts:
        return tag("p", "No skipped files and no warnings.", id="attention", class_="clear")
    return tag("aside", *parts, id="attention")


def _inputs_section(record: dict[str, Any], noted: list[dict[str, str]]) -> Html:
    rows = []
    for name, entries in record["inputs"].items():
        used = [entry for entry in entries if entry["status"] == "ok"]
        dataset = record["config"]["datasets"][name]
        patterns = dataset.get("files") or dataset.get("sheet") or ""
        patterns = [patterns] if isinstance(patterns, str) else patterns
        source = joined([tag("code", patterns[0]), f" and {len(patterns) - 1:,} more" if len(patterns) > 1 else ""])
        size = in_bytes(sum(entry["bytes"] for entry in used))
        rows.append((name, source, f"{len(used):,}", f"{len(entries) - len(used):,}", size))
    parts: list[str] = [
        grid(("dataset", "files", "used", "skipped", "size"), rows, ("key", "long", "number", "number", "number"))
    ]
    if remarks := [row for row in noted if row["status"] == "ok"]:
        parts += [tag("h3", f"Notes on {counted(len(remarks), 'file')}"), _listed(remarks, _file_and_note, "files.csv")]
    if attached := list(record["attachments"]):
        parts += [tag("h3", "Attached files"), _listed(attached, lambda path: tag("code", path), "provenance.json")]
    return _section("Inputs", "files.csv", *parts)


def _provenance_section(record: dict[str, Any]) -> Html:
    timings = [(stage, f"{spent['jobs']:,}", duration(spent["seconds"])) for stage, spent in record["timings"].items()]
    versions = [(name, str(version)) for name, version in record["versions"].items()]
    checksums = [
        (path, tag("code", digest)) for table in record["tables"].values() for path, digest in table["files"].items()
    ]
    platform = record["platform"]
    return _section(
        "Provenance",
        "provenance.json",
        tag(
            "div",
            tag(
                "div",
                tag("h3", "Timings"),
                grid(("stage", "jobs", "time, summed"), timings, ("key", "number", "number")),
            ),
            tag(
                "div",
                tag("h3", "Software"),
                tag("ul", *(tag("li", f"{name} ", tag("span", version, class_="muted")) for name, version in versions)),
                tag("p", ", ".join(map(str, platform.values())) if isinstance(platform, dict) else platform),
                class_="software",
            ),
            class_="pair",
        ),
        folded("Checksums of the tables", grid(("file", "SHA-256"), checksums[:MOST_LISTED], ("key", "long"))),
        folded("The config, with its defaults", tag("pre", as_yaml(record["config"]))),
    )


def _section(title: str, file: str, *content: str) -> Html:
    heading = tag("div", tag("h2", title), tag("span", file_link(file, file), class_="links"), class_="heading")
    return tag("section", heading, *content, id=title.lower())


def _file_and_note(row: dict[str, str]) -> Html:
    return joined([tag("code", row["file"]), f": {row['note']}" if row["note"] else ""])


def _listed(items: Sequence[Item], show: Callable[[Item], str], complete: str) -> Html:
    """A list that shows its first items, folds more, and links to the file `complete` for the rest."""
    first, more = (
        tag("ul", *(tag("li", show(item)) for item in part))
        for part in (items[:SHOWN_AT_ONCE], items[SHOWN_AT_ONCE:MOST_LISTED])
    )
    if len(items) <= SHOWN_AT_ONCE:
        return first
    left = len(items) - MOST_LISTED
    rest = tag("p", f"The other {left:,} are in ", file_link(complete, complete), ".") if left > 0 else ""
    return joined([first, folded(f"{len(items) - SHOWN_AT_ONCE:,} more", more, rest)])


def _table_section(whole: Table | Cube, anchor: str, config: dict[str, Any], output: Path) -> Html:
    """A table's figure, definition and first rows, with links to its files."""
    table = whole if isinstance(whole, Table) else whole.to_table(whole.first_box(CUBE_CELLS_READ))
    definition = config["tables"].get(table.name, {})
    figure = output / "figures" / f"{table.name}.png"
    has_figure = definition.get("plot") is not False and figure.is_file()
    links = _table_links(table.name, output)
    if has_figure:
        links += [file_link(f"figures/{table.name}.{suffix}", suffix.upper()) for suffix in ("png", "pdf")]
    shown = min(len(table), len(whole) if len(whole) <= SHOWN_WHOLE else FIRST_ROWS)
    caption = f"First {shown} rows" if shown < len(whole) else "Rows"
    return tag(
        "section",
        tag(
            "div",
            tag("h2", table.name),
            tag("span", counted(len(whole), "row"), class_="muted"),
            tag("span", *links, class_="links"),
            class_="heading",
        ),
        _image(figure, table) if has_figure else "",
        tag(
            "div",
            tag("div", tag("h3", "Definition"), tag("pre", _definition(definition, config.get("groupings") or {}))),
            tag(
                "div",
                tag("h3", caption),
                _first_rows(table, shown) if len(whole) else tag("p", "No cell was selected."),
            ),
            class_="pair",
        ),
        id=anchor,
    )


def _table_links(name: str, output: Path) -> list[Html]:
    links = []
    for format_name, suffix in SUFFIXES.items():
        path = f"tables/{name}{suffix}"
        if (found := output / path).exists():
            size = tag("small", f" {in_bytes(found.stat().st_size)}") if found.is_file() else ""
            links.append(file_link(path, FORMAT_NAMES[format_name], size))
    return links


def _image(path: Path, table: Table) -> Html:
    content = path.read_bytes()
    width, height = (str(round(pixels * SCREEN_PIXELS)) for pixels in struct.unpack_from(">II", content, 16))
    columns, keys = (", ".join(part.name for part in parts) for parts in (table.columns, table.keys))
    source = f"data:image/png;base64,{base64.b64encode(content).decode()}"
    image = tag(
        "img", src=source, width=width, height=height, alt=f"Figure of {columns}{f' by {keys}' if keys else ''}"
    )
    return tag("figure", image)


def _definition(definition: dict[str, Any], groupings: dict[str, Any]) -> str:
    """The keys that decide a table's values, with the groupings that it names, as YAML."""
    used = {name: groupings[name] for name in definition.get("by") or () if name in groupings}
    shown = {key: value for key, value in definition.items() if value and key not in ("formats", "plot")}
    return as_yaml(shown) + (f"\n\n{as_yaml({'groupings': used})}" if used else "")


def _first_rows(table: Table, shown: int) -> Html:
    headings = [_heading(key.name, key_units(key)) for key in table.keys]
    headings += [_heading(column.name, column.units) for column in table.columns]
    cells = [_key_cells(key, shown) for key in table.keys]
    for column in table.columns:
        values = (value_at(column, row) for row in range(shown))
        cells.append([EMPTY if value != value else number(value, DIGITS) for value in values])
    classes = ["key" if key.meta.kind in ("text", "time") else "key number" for key in table.keys]
    return grid(headings, zip(*cells, strict=True), classes + ["number"] * len(table.columns))


def _heading(name: str, units: str | None) -> Html:
    return joined([name, tag("small", f" ({units})") if units else ""])


def _key_cells(key: Key, shown: int) -> list[str]:
    cells: list[str] = []
    for code in key.codes[:shown].tolist():
        if code == len(key.levels):
            cells.append(EMPTY)
            continue
        (level,) = shown_levels(replace(key, levels=key.levels[code : code + 1])).tolist()
        text = f"{level:.10g}" if isinstance(level, float) else level.decode() if isinstance(level, bytes) else level
        units = key.level_units[code] if key.level_units else None
        cells.append(_heading(str(text), units))
    return cells
