"""Finds the parts of paths that tell files apart: models, members, and dates that are nowhere else."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

from cubetally.cli.starter.headers import arrays_of, schema_examples, time_span
from cubetally.config.specs import Label
from cubetally.dataset.header import Header
from cubetally.dataset.labels import Labeller
from cubetally.errors import UserError

KNOWN = {
    "member": re.compile(r"r\d+i\d+p\d+(f\d+)?|(ens|mem|member|run)-?\d+"),
    "scenario": re.compile(r"(historical|piControl|amip|rcp\d+|ssp\d+)([+-].*)?"),
}
_YEAR, _MONTH, _DAY = "(?:1[89]|2[0-3])[0-9]{2}", "(?:0[1-9]|1[0-2])", "[0-3][0-9]"
DATES = {
    "%Y%m%dT%H%M%S": f"{_YEAR}{_MONTH}{_DAY}T[0-9]{{6}}",
    "%Y%m%d%H%M%S": f"{_YEAR}{_MONTH}{_DAY}[0-9]{{6}}",
    "%Y%m%d%H%M": f"{_YEAR}{_MONTH}{_DAY}[0-9]{{4}}",
    "%Y%m%d%H": f"(?:19|20)[0-9]{{2}}{_MONTH}{_DAY}[0-2][0-9]",
    "unix": "1[0-9]{9}",
    "%Y%m%d": f"{_YEAR}{_MONTH}{_DAY}",
    "%Y-%m-%d": f"{_YEAR}-{_MONTH}-{_DAY}",
    "%Y_%m_%d": f"{_YEAR}_{_MONTH}_{_DAY}",
    "%Y%j": f"{_YEAR}[0-3][0-9]{{2}}",
    "%Y%m": f"{_YEAR}{_MONTH}",
    "%Y-%m": f"{_YEAR}-{_MONTH}",
    "%Y": _YEAR,
}
_WHOLE_DATE = f"(?<![0-9]){_YEAR}(?:-{_MONTH}(?:-{_DAY})?|_{_MONTH}_{_DAY})(?![0-9])"


@dataclass(frozen=True)
class Labelling:
    """A `labels` pattern, and the labels that it gives each file."""

    pattern: str
    names: tuple[str, ...]  # of the text labels
    time: str | None  # the label that is a time
    labels: dict[str, dict[str, Label]]  # by path


def labelling_for(paths: Sequence[str], headers: dict[str, Header], taken: Collection[str]) -> Labelling | None:
    """A pattern that tells the files apart, or None if none is needed or found.

    `headers` may cover only some of the `paths`. No label gets a name that is `taken`.
    """
    absolute = {path: os.path.abspath(path) for path in paths}
    top = os.path.commonpath([os.path.dirname(path) for path in absolute.values()])
    below = [os.path.relpath(path, top) for path in absolute.values()]
    if len({path.count("/") for path in below}) > 1:
        below = list(map(os.path.basename, below))
    if (columns := _columns(below)) is None:
        return None
    overlaps = _Overlaps(paths, headers)
    varying = [at for at, column in enumerate(columns) if len(set(column)) > 1]
    # The file's own name first: its folders often say the same again.
    start = max((at for at, column in enumerate(columns) if column[0] == "/"), default=0)
    varying.sort(key=lambda at: (_date_in(columns[at]) is not None, at < start, "".join(columns[at]).isdigit()))

    pieces = [
        "*" if at in varying else column[0].replace("{", "{{").replace("}", "}}") for at, column in enumerate(columns)
    ]
    names: dict[int, str] = {}
    chosen: list[Sequence[str]] = []
    time = None
    for at in varying:
        if overlaps.lacks_time and not time and (date := _date_in(columns[at])):
            time = _free("start" if "time" in taken else "date", taken)
            pieces[at] = f"{date[0]}{{{time}:{date[1]}}}*"
        elif _tells_files_apart(columns, at, chosen, overlaps):
            names[at] = _free(_known_name(columns, at) or "label", [*taken, *names.values()])
            pieces[at] = f"{{{names[at]}}}"
        else:
            continue
        chosen.append(columns[at])
    pattern = re.sub(r"\*(?:[_.-]?\*)+", "*", re.sub(r"^(?:[^{/]*/)+", "", "".join(pieces)))
    labels = _applied(pattern, absolute) if chosen else None
    return Labelling(pattern, tuple(names[at] for at in sorted(names)), time, labels) if labels else None


def _columns(paths: Sequence[str]) -> list[tuple[str, ...]] | None:
    """The words of the paths and their separators, by position: the finest split that all of them share."""
    is_hyphenated = not any("_" in os.path.basename(path) for path in paths)
    for separators in ("/_.-", "/_.", "/.", "/")[not is_hyphenated :]:
        word = re.compile(f"(?:{_WHOLE_DATE}|[^{separators}])+|.", re.DOTALL)
        rows = [word.findall(path) for path in paths]
        if len({tuple(part if part in separators else "" for part in row) for row in rows}) == 1:
            return list(zip(*rows, strict=True))
    return None


def _known_name(columns: Sequence[Sequence[str]], at: int) -> str | None:
    """ "member", "scenario" or "model", if a column's words look like those in CMIP's file names."""

    def known(column: Sequence[str]) -> str | None:
        return next((name for name, form in KNOWN.items() if all(map(form.fullmatch, column))), None)

    is_before_scenario = at + 2 < len(columns) and known(columns[at + 2]) == "scenario"
    return known(columns[at]) or ("model" if is_before_scenario else None)


def _tells_files_apart(
    columns: Sequence[Sequence[str]], at: int, chosen: list[Sequence[str]], overlaps: "_Overlaps"
) -> bool:
    """Whether a column is worth a label, beside those already `chosen`."""
    if _known_name(columns, at):
        return overlaps.varies_within_variable(columns[at]) and columns[at] not in chosen
    return overlaps.count([*chosen, columns[at]]) < overlaps.count(chosen)


def _date_in(column: Sequence[str]) -> tuple[str, str] | None:
    """If every word of a column holds a date: the text before it, and its format."""
    for date_format, form in DATES.items():
        found = [re.match(f"([A-Za-z-]*){form}(?![0-9])", word) for word in set(column)]
        if all(found) and len(starts := {match[1] for match in found if match}) == 1:
            return starts.pop(), date_format
    return None


def _free(name: str, taken: Collection[str]) -> str:
    return next(free for at in count(1) if (free := f"{name}{at}" if at > 1 else name) not in taken)


def _applied(pattern: str, absolute: dict[str, str]) -> dict[str, dict[str, Label]] | None:
    labeller = Labeller(pattern)
    try:
        found = {path: labels for path, whole in absolute.items() if (labels := labeller.labels(whole))}
    except UserError:  # it looked like a date, and is none
        return None
    return found if len(found) == len(absolute) else None


class _Overlaps:
    """Finds the files that hold the same variable for much the same period."""

    def __init__(self, paths: Sequence[str], headers: dict[str, Header]) -> None:
        main = {digest: arrays_of(ds)[:1] for digest, ds in schema_examples(headers).items()}
        known = [(at, headers[path]) for at, path in enumerate(paths) if path in headers]
        self._main_variables = [(at, name) for at, found in known for name in main[found.schema.digest]]
        self._spans = {at: span[:2] for at, found in known if (span := time_span(found))}
        times = set(self._spans.values())
        self.lacks_time = len(times) <= 1 and all(first == last for first, last in times)

    def varies_within_variable(self, column: Sequence[str]) -> bool:
        """Whether some variable's files differ in this column. If none do, the column just names the variable."""
        return len({(name, column[at]) for at, name in self._main_variables}) > len(
            {name for _, name in self._main_variables}
        )

    def count(self, columns: Sequence[Sequence[str]]) -> int:
        """The number of overlapping pairs among files that agree in these columns."""
        return sum(
            2 * (min(earlier[1], later[1]) - later[0]) >= min(earlier[1] - earlier[0], later[1] - later[0])
            for spans in self._alike(columns)
            for earlier, later in pairwise(sorted(spans))
        )

    def _alike(self, columns: Sequence[Sequence[str]]) -> Iterator[list[tuple[int, int]]]:
        groups: dict[tuple[str, ...], list[tuple[int, int]]] = {}
        for at, name in self._main_variables:
            if at in self._spans:
                groups.setdefault((name, *(column[at] for column in columns)), []).append(self._spans[at])
        return iter(groups.values())
