"""Chooses the keys with which a family of files can be read as one dataset."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from cubetally.cf.dataset import Variable
from cubetally.cf.doubts import warn_or_stop
from cubetally.cf.units import conversion, same_units
from cubetally.cli.starter.draft import DraftSection
from cubetally.cli.starter.headers import arrays_of, read_headers, schema_examples, time_span
from cubetally.cli.starter.labels import labelling_for
from cubetally.cli.starter.probing import probe
from cubetally.config.loading import load_settings
from cubetally.config.specs import Reading
from cubetally.dataset.archive import ArchiveFile
from cubetally.dataset.header import Header
from cubetally.engine.budget import require_fit
from cubetally.errors import UserError, counted, listing
from cubetally.query.planning import plan_table
from cubetally.query.tasks import TablePlan

SHOWN = 6
SOUNDS_LIKE_TIME = re.compile("time|date", re.IGNORECASE)


class DatasetDraft:
    """A dataset's entry in the starter config, and what is known of its files.

    Attributes:
        headers: Those of the readable files among the sample, by path. They are passed in as read with no key set,
            and are read again whenever a key changes their meaning.
        examples: One file of each schema, without its data.
        keys: The entry, with its comments.
    """

    def __init__(self, name: str, patterns: list[str], paths: Sequence[str], headers: dict[str, Header]) -> None:
        self.name, self.paths, self.headers = name, paths, headers
        self.keys = DraftSection({"files": patterns[0] if len(patterns) == 1 else patterns})
        self.cautions: list[str] = []  # choices that change the numbers
        self.refusal = ""  # why a run would stop, if it would
        self.unpooled: set[str] = set()  # variables whose units differ beyond conversion
        self._reading, self._bad = Reading(), dict[str, str]()
        self.examples = list(schema_examples(headers).values())
        self._choose_group()
        self._choose_time()
        self.probes = probe([ds.path for ds in self.examples], self._reading)
        self._choose_valid_range()
        self._choose_units()
        self._choose_labels()

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The numeric data variables, in the files' own order."""
        found = {name: ds.variables[name] for ds in reversed(self.examples) for name in ds.data_variables()}
        return {name: found[name] for name in (*self.probes, *found) if name in found}

    def skip(self, causes: dict[str, str]) -> None:
        """Sets `on_bad_file: skip` if any file is bad. `causes` are by path."""
        if bad := causes | self._bad:
            shown = listing((f"{path} ({cause})" for path, cause in sorted(bad.items())), SHOWN)
            self._caution(
                "on_bad_file", "skip", f"{counted(len(bad), 'file')} cannot be read, and will be left out: {shown}."
            )

    def doubts(self) -> list[str]:
        """The messages for the doubts that the headers and a sample of the values show, but for those in `refusal`."""
        found = [doubt.in_file(path) for path, header in self.headers.items() for doubt in header.schema.doubts]
        found += [doubt for probed in self.probes.values() for doubt in probed.doubts]
        return warn_or_stop(replace(doubt, stops=False) for doubt in found if doubt.assumption not in self.refusal)

    def settle_overlap(self, table: dict[str, Any]) -> None:
        """Sets `overlap: first` if a run would refuse the table because files overlap."""
        try:
            self.rows(table)
        except UserError as error:
            if pairs := re.findall("^  (.* both hold .*)", str(error), re.MULTILINE):
                self._caution(
                    "overlap",
                    "first",
                    f"Files overlap in time: {pairs[0]}. The first in path order counts; `last` and `keep` (both) "
                    "are the other choices. If the files are different runs, tell them apart with `labels` instead.",
                )

    def rows(self, table: dict[str, Any]) -> int:
        """The estimated rows of a table. Raises the UserError with which a run would refuse it."""
        return self._plan({**table, "min_coverage": 0}).rows

    def lacks_steps(self, table: dict[str, Any]) -> bool:
        """Whether a run would warn of absent time steps. A sample of the files cannot tell."""
        if len(self.headers) < len(self.paths):
            return False
        try:
            return any("`min_coverage`" in warning for warning in self._plan(table).warnings)
        except UserError:
            return False

    def _plan(self, table: dict[str, Any]) -> TablePlan:
        settings = load_settings({"datasets": {self.name: self.keys.plain()}, "tables": {"starter": table}})
        labels = self.labelling.labels if self.labelling else {}
        files = [ArchiveFile(path, labels.get(path, {}), header) for path, header in self.headers.items()]
        plan = plan_table(settings.tables["starter"], settings.datasets[self.name], files, ())
        require_fit(settings.tables["starter"], plan.rows, settings.memory_mb)
        return plan

    def _caution(self, key: str, value: Any, why: str) -> None:
        self.keys.add(key, value, why)
        self.cautions.append(f"datasets.{self.name} has `{key}: {value}`. {why}")

    def _read(self, reading: Reading) -> None:
        self._reading = reading
        self.headers, bad = read_headers(list(self.headers), reading)
        self._bad |= bad
        self.examples = list(schema_examples(self.headers).values())

    def _choose_group(self) -> None:
        """Sets `group`: the deepest that holds every variable, or the fullest if groups have times of their own."""
        groups = [Counter(posixpath.dirname(name) for name in arrays_of(ds)) for ds in self.examples]
        every = sum(groups, Counter[str]())
        group = posixpath.commonpath(every) if every else ""
        if not group and "" not in every and any("time" in ds.unusable for ds in self.examples):
            group = Counter(name.split("/")[0] for name in every.elements()).most_common(1)[0][0] if every else ""
        if not group or not all(any(_is_within(name, group) for name in own) for own in groups if own):
            return
        others = [name for name in every if not _is_within(name, group)]
        more = f" Other groups need a dataset each: {listing(others, SHOWN)}." if others else ""
        self.keys.add("group", group, f"The group that holds the variables.{more}")
        self._read(replace(self._reading, group=group))

    def _choose_time(self) -> None:
        ds = self.examples[0]
        if "time" not in ds.unusable:
            return
        dims = {dim for name in arrays_of(ds)[:1] for dim in ds.variables[name].dims}
        variables = [
            variable
            for variable in ds.variables.values()
            if variable.meta.kind == "time" or (variable.meta.kind == "text" and SOUNDS_LIKE_TIME.search(variable.name))
        ]
        variables.sort(
            key=lambda variable: (not set(variable.dims) <= dims, not variable.dims, "valid" not in variable.name)
        )
        for variable in variables[:SHOWN]:
            reading = replace(self._reading, time=variable.name)
            if any(map(time_span, read_headers([ds.path], reading)[0].values())):
                others = listing(other.name for other in variables if other is not variable)
                more = f" Others that could: {others}." if others else ""
                self.keys.add("time", variable.name, f"The variable that holds time.{more}")
                self._read(reading)
                return

    def _choose_valid_range(self) -> None:
        """Ignores valid ranges if they exclude every value, unless those values are one undeclared marker."""
        cut = {name: found for name, found in self.probes.items() if found.out_of_range}
        if not (wiped := [name for name, found in cut.items() if found.out_of_range == 1 and found.varies]):
            return
        why = f"Every value of {listing(wiped, SHOWN)} that was looked at lies outside its own valid range"
        if len(wiped) == len(cut):
            self._caution("valid_range", "ignore", f"{why}, so the range is taken to be wrong.")
        else:
            self.keys.ending = [f"{why}, and so counts as missing. To turn all ranges off:", " valid_range: ignore"]

    def _choose_units(self) -> None:
        spellings: dict[str, Counter[str]] = {}
        for schema, files in Counter(header.schema for header in self.headers.values()).items():
            for variable in (variable for variable in schema.variables if variable.role == "data"):
                spellings.setdefault(variable.name, Counter())[variable.meta.units or ""] += files
        targets = {}
        for name, found in spellings.items():
            ((usual, _),) = found.most_common(1)
            others = [units for units in found if not same_units(units, usual)]
            if others and all(usual and units and conversion(units, usual) for units in others):
                targets[name] = usual
            elif others:
                self.unpooled.add(name)
        if targets:
            self.keys.add("units", targets, "The files differ in their units, so all are converted to these.")
            self._read(replace(self._reading, units=targets))

    def _choose_labels(self) -> None:
        taken = {name for ds in self.examples for name in (*ds.variables, *ds.sizes, *ds.aliases)}
        self.labelling = found = labelling_for(self.paths, self.headers, taken)
        if found is None:
            return
        told = [
            f"{name} is {listing(sorted({str(labels[name]) for labels in found.labels.values()}), SHOWN)}"
            for name in found.names
        ]
        if found.time:
            told.append(f"{found.time} is the only time that tells them apart")
        self.keys.add("labels", found.pattern, f"Parts of the files' names become keys: {'; '.join(told)}.")
        if found.time and "time" not in taken and "time" not in self.keys.values:
            self.keys.add("time", found.time)


def _is_within(group: str, parent: str) -> bool:
    return f"{group}/".startswith(f"{parent}/")
