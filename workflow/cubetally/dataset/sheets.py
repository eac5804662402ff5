"""Reads CSV and TSV files as spreadsheets save them, in any locale."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from cubetally.config.naming import FILE_KEY
from cubetally.config.specs import Label
from cubetally.config.text_files import read_text
from cubetally.config.urls import is_url
from cubetally.dataset.labels import in_utc
from cubetally.errors import UserError, listing, unknown
from cubetally.io.bytestores.registry import store_of

NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_PLAIN = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_CODE = re.compile(r"[-+]?0[0-9]|\+|[0-9]+[eE][0-9]")  # 007 and 12E4 are names
_FAILED_NUMBER = re.compile(r"#.*[!?]|[-+]?(?:inf|infinity|\d[\d.,'\s]*)", re.IGNORECASE)  # #DIV/0!, or 1,200.5
# Spreadsheets rewrite ISO dates in their locale's order. Each pattern comes with the way back.
_DATES = [
    (re.compile(rf"\A{date}((?:[T ].+)?)\Z", re.ASCII), iso + r"\4")
    for date, iso in (
        (r"(\d{4})[-/](\d\d?)[-/](\d\d?)", r"\1-\2-\3"),
        (r"(\d\d?)[./](\d\d?)[./](\d{4})", r"\3-\2-\1"),
        (r"(\d\d?)/(\d\d?)/(\d{4})", r"\3-\1-\2"),
    )
]
SEPARATORS = (",", ";", "\t", "|")
TITLE_ROWS = 50  # the header is looked for among this many rows
_BLANKS = " \t\n\xa0\u200b\u202f\u3000"

Row = tuple[int, list[str]]  # the number of its first line, and its cells


@dataclass(frozen=True)
class Sheet:
    """The cells of a CSV or TSV file, as text. Columns are found in any letter case."""

    path: str
    separator: str
    lines: list[int]  # of each row
    columns: dict[str, list[str]]  # by header, in lower case

    @property
    def names(self) -> list[str]:
        """The columns' names, in lower case."""
        return list(self.columns)

    def texts(self, name: str) -> list[str]:
        """A column as it is written."""
        if name.lower() not in self.columns:
            raise UserError(f"{self.path}: {unknown('column', name, self.columns)}")
        return self.columns[name.lower()]

    def labels(self, name: str) -> list[Label]:
        """A column as numbers or times if every cell plainly is one, and otherwise as text."""
        return _labels_of(self.texts(name), self.separator)

    def numbers(self, name: str) -> list[int | float | None]:
        """A column as numbers, with None where a cell is empty or says that it has no value."""
        texts = self.texts(name)
        numbers = numbers_of(texts, self.separator)
        for line, text, number in zip(self.lines, texts, numbers, strict=True):
            if number is None and text.lower() not in NO_VALUE:
                raise UserError(
                    f"{self.path}, line {line}: cannot be sure what number '{text}' in the column '{name}' is. "
                    "Write it as in 1234.5, with no unit and no separator of thousands."
                )
        return numbers


def read_rows(path: str, needed: Sequence[str]) -> Sheet:
    """Reads a sheet. Its header is the first row that has the `needed` names, and rows above that are titles."""
    text = read_text(path, lambda url: io.BytesIO(store_of(url).get(url))) if is_url(path) else read_text(path)
    separator, (header_line, header) = _header(path, text, [name.lower() for name in needed])
    if twice := [name for place, name in enumerate(header) if name and name in header[:place]]:
        raise UserError(f"{path}, line {header_line}: two columns are named '{twice[0]}'. Rename one.")
    columns: dict[str, list[str]] = {name: [] for name in header if name}
    lines = []
    try:
        for line, cells in _rows(text, separator):
            # Sheets that were pasted together repeat their header.
            if line <= header_line or _is_comment(cells, header) or _names(cells) == header:
                continue
            # The first column may be the unnamed index that pandas and R write.
            if strays := [cell for at, cell in enumerate(cells) if cell and at and not "".join(header[at : at + 1])]:
                raise UserError(
                    f"{path}, line {line}: '{strays[0]}' is under no header. Name its column, or put a value that "
                    f"contains {separator!r} in double quotes."
                )
            lines.append(line)
            for at, name in enumerate(header):
                if name:
                    columns[name].append(cells[at] if at < len(cells) else "")
    except csv.Error as error:
        raise UserError(f"{path}, {error}") from None
    if not lines:
        raise UserError(f"{path}: there are no rows under the header.")
    return Sheet(path, separator, lines, columns)


def gap_warnings(path: str, used: Collection[str]) -> list[str]:
    """Names the cells of a sheet of files that turn a `used` column of numbers or times into text."""
    sheet, warnings = read_rows(path, [FILE_KEY]), []
    for name in sorted({name.lower() for name in used}.intersection(sheet.names) - {FILE_KEY}):
        texts = sheet.texts(name)
        if not isinstance(sheet.labels(name)[0], str):
            continue
        gaps = {
            line: text
            for line, text, number in zip(sheet.lines, texts, numbers_of(texts, sheet.separator), strict=True)
            if text.lower() in NO_VALUE or (number is None and _FAILED_NUMBER.fullmatch(text) and not _times([text]))
        }
        rest = [text for line, text in zip(sheet.lines, texts, strict=True) if line not in gaps]
        others = _labels_of(rest, sheet.separator) if gaps else []
        if others and not isinstance(others[0], str):
            cells = listing(f"line {line} ({repr(text) if text else 'blank'})" for line, text in gaps.items())
            warnings.append(
                f"{path}, {cells}: the column '{name}' has no plain value there, so all of it is read as text. "
                "Mend the cell, or remove the row."
            )
    return warnings


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that are not empty, without stray spaces and without empty cells at their end."""
    # The csv module refuses spaces after a closing quote.
    tidy = re.sub(rf'("[^"]*")(?: +(?={re.escape(separator)}|\n|\Z))?', r"\1", text)
    reader = csv.reader(io.StringIO(tidy), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip(_BLANKS) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise csv.Error(f"line {line}: a double quote is not closed, or text follows it.") from None


def _names(cells: list[str]) -> list[str]:
    return [" ".join(cell.lower().split()) for cell in [cells[0].lstrip("# "), *cells[1:]]]


def _is_comment(cells: list[str], header: list[str]) -> bool:
    return cells[0].startswith("# ") or (cells[0].startswith("#") and (len(cells) < len(header) or len(header) == 1))


def _header(path: str, text: str, needed: list[str]) -> tuple[str, Row]:
    """The separator and the row that give most of the `needed` names."""
    candidates: list[tuple[str, Row]] = []
    broken = ""
    for separator in SEPARATORS:
        try:
            for line, cells in islice(_rows(text, separator), TITLE_ROWS):
                candidates.append((separator, (line, _names(cells))))
        except csv.Error as error:
            broken = broken or f"{path}, {error}"
    if not candidates:
        raise UserError(broken or f"{path}: the file is empty.")

    def merit(candidate: tuple[str, Row]) -> tuple[int, int, int]:
        line, names = candidate[1]
        return sum(name in names for name in needed), sum(map(bool, names)), -line

    best = max(candidates, key=merit)
    names = [name for name in best[1][1] if name]
    if absent := [name for name in needed if name not in names]:
        raise UserError(
            f"{path}, line {best[1][0]}: the header needs '{absent[0]}': {unknown('column', absent[0], names)}"
        )
    return best


def numbers_of(texts: list[str], separator: str) -> list[int | float | None]:
    """A column's cells as numbers. None for a cell that is no number, or that could be either of two."""
    texts = [text.replace("\N{MINUS SIGN}", "-") for text in texts]
    numeric = [text for text in texts if _PLAIN.fullmatch(text.replace(",", "."))]
    mark = _decimal_mark(numeric, separator)
    others = set(".,") - {mark}
    return [None if others.intersection(text) else _number(text.replace(",", ".")) for text in texts]


def _decimal_mark(numbers: list[str], separator: str) -> str | None:
    """The column's decimal mark. None if 1.234 may as well mean a thousand and more."""
    marked = [text for text in numbers if "." in text or "," in text]
    if sure := [text for text in marked if not _MAY_BE_THOUSANDS.fullmatch(text)]:
        return "," if "," in sure[0] else "."
    marks = {"," if "," in text else "." for text in marked}
    # Spreadsheets separate by semicolons where the comma is the decimal mark.
    if separator == ";" and marks == {"."} and len(marked) < len(numbers):
        return None
    return "," if separator == ";" and "," in marks else "."


def _number(text: str) -> int | float | None:
    if not _PLAIN.fullmatch(text) or not math.isfinite(float(text)):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _labels_of(texts: list[str], separator: str) -> list[Label]:
    """The column as numbers, else as times, else as text."""
    numbers = [number for number in numbers_of(texts, separator) if number is not None and abs(number) < 2**63]
    if len(numbers) == len(texts) and not any(map(_CODE.match, texts)):
        typed: list[Label] = [*numbers] if all(type(n) is int for n in numbers) else [*map(float, numbers)]
        if len(set(typed)) == len(set(texts)):  # versions 1.1 and 1.10 differ
            return typed
    return [*(_times(texts) or texts)]


def _times(texts: list[str]) -> tuple[datetime, ...] | None:
    """The column as times, if it has exactly one reading: 01/02/2001 alone has two."""
    readings = set()
    for pattern, iso in _DATES:
        if all(pattern.fullmatch(text) for text in texts):
            padded = (re.sub(r"(?<![0-9.])(?=[0-9][-T :]|[0-9]$)", "0", pattern.sub(iso, text)) for text in texts)
            with suppress(ValueError, OverflowError):
                readings.add(tuple(in_utc(datetime.fromisoformat(text)) for text in padded))
    return readings.pop() if len(readings) == 1 else None
