"""The parts of the report that tell of the run: warnings, inputs, timings and versions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from cubetally.errors import counted
from cubetally.report.markup import Html, file_link, folded, grid, joined, tag
from cubetally.report.wording import as_yaml, byte_size, duration

SHOWN_AT_ONCE = 5
MOST_LISTED = 500

Item = TypeVar("Item")


def attention(warnings: list[str], noted: list[dict[str, str]]) -> Html:
    """What a reader must know before trusting the numbers. `noted` are rows of files.csv."""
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


def inputs(record: dict[str, Any], noted: list[dict[str, str]]) -> Html:
    rows = []
    for name, entries in record["inputs"].items():
        used = [entry for entry in entries if entry["status"] == "ok"]
        dataset = record["config"]["datasets"][name]
        patterns = dataset.get("files") or dataset.get("sheet") or ""
        patterns = [patterns] if isinstance(patterns, str) else patterns
        source = joined([tag("code", patterns[0]), f" and {len(patterns) - 1:,} more" if len(patterns) > 1 else ""])
        size = byte_size(sum(entry["bytes"] for entry in used))
        rows.append((name, source, f"{len(used):,}", f"{len(entries) - len(used):,}", size))
    parts: list[str] = [
        grid(("dataset", "files", "used", "skipped", "size"), rows, ("key", "long", "number", "number", "number"))
    ]
    if remarks := [row for row in noted if row["status"] == "ok"]:
        parts += [tag("h3", f"Notes on {counted(len(remarks), 'file')}"), _listed(remarks, _file_and_note, "files.csv")]
    if attached := list(record["attachments"]):
        parts += [tag("h3", "Attached files"), _listed(attached, lambda path: tag("code", path), "provenance.json")]
    return _section("Inputs", "files.csv", *parts)


def provenance(record: dict[str, Any]) -> Html:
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
    """The first few, then more behind a fold, then a link to the file that has them all."""
    first, more = (
        tag("ul", *(tag("li", show(item)) for item in part))
        for part in (items[:SHOWN_AT_ONCE], items[SHOWN_AT_ONCE:MOST_LISTED])
    )
    if len(items) <= SHOWN_AT_ONCE:
        return first
    left = len(items) - MOST_LISTED
    rest = tag("p", f"The other {left:,} are in ", file_link(complete, complete), ".") if left > 0 else ""
    return joined([first, folded(f"{len(items) - SHOWN_AT_ONCE:,} more", more, rest)])
