"""Write report.html: one page that needs no network, no other file and no script."""

import csv
import json
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cubetally.errors import counted
from cubetally.report import sections
from cubetally.report.markup import Html, tag
from cubetally.report.sections import table_section
from cubetally.report.wording import byte_size
from cubetally.system.atomic import write_bytes
from cubetally.tables.display import field_text
from cubetally.tables.table import Table

# Should some text ever escape its quoting, it can neither run nor fetch anything.
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(output: Path, load_table: Callable[[str], Table]) -> None:
    """Reads provenance.json, files.csv and the figures under `output`. `load_table` takes a table's name."""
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
        sections.attention(warnings, inputs),
        _contents(names),
        tag(
            "main",
            *(table_section(load_table(name), _anchor(name), config, output) for name in names),
            sections.inputs(provenance, inputs),
            sections.provenance(provenance),
        ),
    )
    write_bytes(output / "report.html", f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n".encode())


def _read_inputs(path: Path) -> list[dict[str, str]]:
    """Only the files that there is something to say about."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = (row for row in csv.DictReader(file) if row["status"] != "ok" or row["note"])
        return [{name: field_text(field) for name, field in row.items()} for row in rows]


def _anchor(name: str) -> str:
    return f"table-{quote(name).replace('%', ':')}"


def _totals(provenance: dict[str, Any]) -> Html:
    used = [entry for entries in provenance["inputs"].values() for entry in entries if entry["status"] == "ok"]
    size = byte_size(sum(entry["bytes"] for entry in used))
    return tag("p", f"{counted(len(provenance['tables']), 'table')} from {counted(len(used), 'file')} ({size})")


def _contents(names: list[str]) -> Html:
    return tag(
        "nav",
        tag("div", *(tag("a", name, href=f"#{_anchor(name)}") for name in names)),
        tag("div", tag("a", "Inputs", href="#inputs"), tag("a", "Provenance", href="#provenance")),
        aria_label="Contents",
    )
