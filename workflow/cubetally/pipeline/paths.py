"""Where everything lies in the output folder."""

from pathlib import Path


class OutputPaths:
    def __init__(self, output: str | Path) -> None:
        self.output = Path(output)
        self.tables = self.output / "tables"
        self.stores = self.output / "zarr"
        self.figures = self.output / "figures"
        self.logs = self.output / "logs"
        self.file_list = self.output / "files.csv"
        self.provenance = self.output / "provenance.json"
        self.report = self.output / "report.html"

        self.hidden = self.output / ".cubetally"
        self.catalog = self.hidden / "catalog.json"
        self.headers = self.hidden / "headers"
        self.jobs = self.hidden / "jobs"
        self.markers = self.hidden / "done"
        self.packs = self.hidden / "partials"
        self.failures = self.hidden / "failures"
        self.progress = self.hidden / "progress"
        self.errors = self.hidden / "errors"
        self.fatal = self.errors / ".hopeless"  # a job has failed in a way that no retry can mend
        self.scratch_note = self.errors / ".scratch"
        self.claims = self.hidden / "claims"
        self.results = self.hidden / "results"
        self.record = self.hidden / "record.json"

    def job(self, name: str) -> Path:
        return self.jobs / name

    def marker(self, name: str) -> Path:
        return self.markers / name

    def pack(self, job: str) -> Path:
        return self.packs / job

    def stored_table(self, table: str) -> Path:
        return self.results / f"{table}.table"

    def table_marker(self, table: str) -> Path:
        return self.results / f"{table}.json"

    def pointer(self, table: str) -> Path:
        """Names the job that now makes a table, for a cluster job that parses the Snakefile again."""
        return self.results / f"{table}.job"

    def relative(self, path: Path) -> str:
        return str(path.relative_to(self.output))


def names_in(folder: Path) -> list[str]:
    """The finished entries of one of our folders, which need not exist."""
    return sorted(path.name for path in folder.glob("[!.]*"))
