"""CSV and TSV files, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from cubetally.config.specs import Label
from cubetally.config.text_files import read_text
from cubetally.errors import UserError, unknown
from cubetally.inventory.cells import NO_VALUE, labels_of, numbers_of

SEPARATORS = (",", ";", "\t", "|")
TITLE_ROWS = 50  # the header is looked for among this many rows
_BLANKS = " \t\n\xa0\u200b\u202f\u3000"

Row = tuple[int, list[str]]  # the number of its first line, and its cells


@dataclass(frozen=True)
class Sheet:
    path: str
    separator: str
    lines: list[int]  # of each row
    columns: dict[str, list[str]]  # by header, in lower case

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def texts(self, name: str) -> list[str]:
        if name.lower() not in self.columns:
            raise UserError(f"{self.path}: {unknown('column', name, self.columns)}")
        return self.columns[name.lower()]

    def labels(self, name: str) -> list[Label]:
        """Numbers or times if every cell plainly is one, and otherwise text."""
        return labels_of(self.texts(name), self.separator)

    def numbers(self, name: str) -> list[int | float | None]:
        """None where a cell is empty, or says that it has no value."""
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
    """The header is the first row that has the `needed` names, in any letter case. Rows above it are titles."""
    text = read_text(path)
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
