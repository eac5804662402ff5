"""Where everything lies in the output folder."""

from pathlib import Path


class OutputPaths:
    """The files and folders under a config's `output`."""

    def __init__(self, output: str | Path) -> None:
        self.output = Path(output)
        self.tables = self.output / "tables"
        self.stores = self.output / "zarr"
        self.figures = self.output / "figures"
        self.logs = self.output / "logs"
        self.file_list = self.output / "files.csv"
        self.provenance = self.output / "provenance.json"
        self.report = self.output / "report.html"
        self.edited = self.output / "edited"  # copies of our files that had been changed when a run replaced them

        self.hidden = self.output / ".cubetally"
        self.catalog = self.hidden / "catalog.json"
        self.headers = self.hidden / "headers"
        self.jobs = self.hidden / "jobs"
        self.markers = self.hidden / "done"
        self.packs = self.hidden / "partials"
        self.shares = self.hidden / "shares"
        self.failures = self.hidden / "failures"
        self.progress = self.hidden / "progress"
        self.errors = self.hidden / "errors"
        self.fatal = self.errors / ".fatal"  # a job has failed in a way that no retry can mend
        self.scratch_note = self.errors / ".scratch"
        self.locks = self.hidden / "claims"  # as in release 1, so that its runs and ours keep each other out
        self.results = self.hidden / "results"
        self.record = self.hidden / "record.json"
        self.written = self.hidden / "written"  # a record of each file outside this folder, but for stores and logs

    def job(self, name: str) -> Path:
        """A job's manifest."""
        return self.jobs / name

    def marker(self, name: str) -> Path:
        """The file that a job leaves when it has finished."""
        return self.markers / name

    def pack(self, job: str) -> Path:
        """The partials that a reduce job made."""
        return self.packs / job

    def combined_store(self, dataset: str) -> Path:
        """The store that holds all the files of a dataset."""
        return self.stores / f"{dataset}.zarr"

    def combining(self, dataset: str) -> Path:
        """The folder in which jobs leave the parts of a combined store, until it is put together."""
        return self.hidden / f"combining-{dataset}"

    def stored_table(self, table: str) -> Path:
        """The workflow's own copy of a table, which later tables and figures read."""
        return self.results / f"{table}.table"

    def table_marker(self, table: str) -> Path:
        """A finished table's key, checksums and warnings."""
        return self.results / f"{table}.json"

    def pointer(self, table: str) -> Path:
        """The file that names a table's current job, for a cluster job that reads the Snakefile again."""
        return self.results / f"{table}.job"

    def relative(self, path: Path) -> str:
        """A path within the output folder, as manifests and markers hold it."""
        return str(path.relative_to(self.output))


def names_in(folder: Path) -> list[str]:
    """The finished entries of one of our folders, which need not exist."""
    return sorted(path.name for path in folder.glob("[!.]*"))
