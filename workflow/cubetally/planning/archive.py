"""A dataset as this run finds it: its files, their headers, and which of them are bad."""

from collections.abc import Collection
from functools import cached_property

from cubetally.config.specs import DatasetSpec, Settings, TableSpec
from cubetally.errors import UserError, bad_files, unknown
from cubetally.ledger.failures import CHANGED, forget_failures, load_failures
from cubetally.ledger.orders import InputFile, Scope
from cubetally.ledger.places import Places
from cubetally.planning.definitions import part_definition
from cubetally.planning.headers import Headers
from cubetally.planning.inputs import current_inputs
from cubetally.planning.rollups import rollup_tables
from cubetally.planning.situation import Situation
from cubetally.survey.facts import Facts

MOST_HEADERS_OF_A_DRY_RUN = 2500


class Archive:
    def __init__(self, settings: Settings, dataset: DatasetSpec, places: Places, situation: Situation) -> None:
        self.dataset = dataset
        self.files = current_inputs(dataset, settings.output)
        self.rollups = rollup_tables(dataset)
        own = [table for table in settings.tables.values() if table.source == dataset.name]
        self.tables: dict[str, TableSpec] = {table.name: table for table in (*own, *self.rollups)}
        self.definitions = {name: part_definition(settings, table, situation) for name, table in self.tables.items()}
        self.scope = Scope(dataset.name, frozenset(self.definitions.values()))
        self.bad = self._known_failures(places, situation)  # causes, by key
        self.facts: dict[str, Facts] | None = None  # by key; None if the headers were not read
        if not situation.stores_only or dataset.store.chunks:
            self._survey(places, situation)
        if not self.good:
            raise UserError(f"datasets.{dataset.name}: none of its files can be read.\n{bad_files(self.bad_paths())}")

    @property
    def skips(self) -> bool:
        return self.dataset.on_bad_file == "skip"

    @cached_property
    def good(self) -> list[InputFile]:
        return [file for file in self.files if file.key not in self.bad]

    def bad_paths(self) -> dict[str, str]:
        return {file.path: self.bad[file.key] for file in self.files if file.key in self.bad}

    def _known_failures(self, places: Places, situation: Situation) -> dict[str, str]:
        """Damage that an earlier job ran into. A run that would stop for it tries the file again."""
        if self.skips and not situation.forced:
            causes = load_failures(places, self.scope)
            return {file.key: causes[file.key] for file in self.files if causes.get(file.key, CHANGED) != CHANGED}
        if situation.executes:
            forget_failures(places, self.dataset.name)
        return {}

    def _survey(self, places: Places, situation: Situation) -> None:
        headers = Headers(places, self.dataset, self.files, situation)
        unread = [file for file in headers.unread() if file.key not in self.bad]
        if not situation.executes and len(unread) > MOST_HEADERS_OF_A_DRY_RUN:
            situation.say(
                f"'{self.dataset.name}' has {len(unread):,} new files. Only a real run reads so many headers, "
                "so its tables have not been checked against the files."
            )
            return
        headers.read(unread)
        self.bad |= headers.causes
        self.facts = headers.by_key()
        self._check_chunks(self.facts.values())

    def _check_chunks(self, facts: Collection[Facts]) -> None:
        dims = {dim for layout in {found.layout for found in facts} for dim in layout.sizes}
        dims |= {old for old, new in self.dataset.reading.rename.items() if new in dims}
        for dim in self.dataset.store.chunks if facts else ():
            if dim not in dims:
                raise UserError(f"datasets.{self.dataset.name}.zarr.chunks: {unknown('dimension', dim, dims)}")
