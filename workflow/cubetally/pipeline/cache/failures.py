"""Files that jobs found to be bad. Jobs note them and carry on, so that one run can name them all."""

from dataclasses import asdict, dataclass

from cubetally.pipeline.cache.markers import read_marker, write_marker
from cubetally.pipeline.cache.orders import FailureScope
from cubetally.pipeline.paths import OutputPaths, names_in
from cubetally.system.atomic import remove

CHANGED = "it changed while it was being read"


@dataclass(frozen=True)
class Failure:
    file: str  # its key
    cause: str
    # The tables that were being computed. Without one of them, the damaged chunk might not have been read.
    definitions: tuple[str, ...] = ()


def save_failures(paths: OutputPaths, job: str, dataset: str, failures: list[Failure]) -> None:
    if failures:
        write_marker(paths.failures / job, dataset=dataset, failures=list(map(asdict, failures)))


def load_failures(paths: OutputPaths, scope: FailureScope) -> dict[str, str]:
    """Causes, by file key."""
    return {
        failure["file"]: failure["cause"]
        for job in names_in(paths.failures)
        if (noted := read_marker(paths.failures / job)).get("dataset") == scope.dataset
        for failure in noted["failures"]
        if scope.definitions.issuperset(failure["definitions"])
    }


def forget_failures(paths: OutputPaths, dataset: str) -> None:
    for job in names_in(paths.failures):
        if read_marker(paths.failures / job).get("dataset") == dataset:
            remove(paths.failures / job)
