"""Files that jobs found to be bad. Jobs note them and carry on, so that one run can name them all."""

from dataclasses import asdict, dataclass

from cubetally.ledger.orders import Scope
from cubetally.ledger.places import Places, names_in
from cubetally.ledger.receipts import read_receipt, write_receipt
from cubetally.storage.atomic import remove

CHANGED = "it changed while it was being read"


@dataclass(frozen=True)
class Failure:
    file: str  # its key
    cause: str
    # The tables that were being computed. Without one of them, the damaged chunk might not have been read.
    definitions: tuple[str, ...] = ()


def save_failures(places: Places, job: str, dataset: str, failures: list[Failure]) -> None:
    if failures:
        write_receipt(places.failures / job, dataset=dataset, failures=list(map(asdict, failures)))


def load_failures(places: Places, scope: Scope) -> dict[str, str]:
    """Causes, by file key."""
    return {
        failure["file"]: failure["cause"]
        for job in names_in(places.failures)
        if (noted := read_receipt(places.failures / job)).get("dataset") == scope.dataset
        for failure in noted["failures"]
        if scope.definitions.issuperset(failure["definitions"])
    }


def forget_failures(places: Places, dataset: str) -> None:
    for job in names_in(places.failures):
        if read_receipt(places.failures / job).get("dataset") == dataset:
            remove(places.failures / job)
