"""Tells the files under `output` that cubetally wrote from those of the user, which are never replaced or removed.

The plan calls `make_way` with all that the run will replace. A job runs `guarded`, which checks and records whatever
it writes through `atomic.published`. The record is written before the file gets its name, so it survives a kill.
"""

import json
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any

from cubetally.errors import UserError, bad_files
from cubetally.io.zarr.store_manifest import MANIFEST, edited_files, read_manifest
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.markers import TIMESTAMP, checksum, read_marker, write_marker
from cubetally.pipeline.combined_store import manifest_of
from cubetally.pipeline.paths import OutputPaths
from cubetally.system.atomic import before_publishing, remove

START_BYTES = 16
LOG_SECONDS = 60  # that a job's files may be newer than its log
CONVERTED_STORE = re.compile(r".*-[0-9a-f]{12}\.zarr")
ZARR_FILE = re.compile(r"\.z(array|attrs|group|metadata)|zarr\.json|(c\.?)?[0-9.]*|\.nfs\w+")
# A line that a job wrote, or the start of the first.
LOG = re.compile(rb"^[\d-]{10} [\d:]{8} (finished in \d|[a-z]+ .*on \S+$)|\A[\d :-]{0,20}\Z|\A[\d :-]{20}.*\Z", re.M)
# For files without a record, as release 1 wrote them: what each holds, and the log of the job that writes it.
SIGNATURES = {
    "files.csv": (b"dataset,file,status,note,store\n", "record.log"),
    "provenance.json": (b'"cubetally"', "record.log"),
    "report.html": (b": cubetally report</title>", "report.log"),
}


class Owner(Enum):
    """Who wrote what lies at a path."""

    NOBODY = auto()  # nothing is there
    CUBETALLY = auto()
    BOTH = auto()  # it is cubetally's, and was edited or damaged since
    USER = auto()


def owner(paths: OutputPaths, path: Path) -> Owner:
    """Who wrote what lies at a path that a run writes to. A store with a further file in it is the user's."""
    if not os.path.lexists(path):
        return Owner.NOBODY
    if path.is_relative_to(paths.hidden):
        return Owner.CUBETALLY
    if path.is_symlink() or not (path.is_file() or path.is_dir()):
        return Owner.USER
    if path.parent == paths.logs:
        return Owner.CUBETALLY if path.is_file() and LOG.search(path.read_bytes()) else Owner.USER
    if path.is_dir() and added_files(path):
        return Owner.USER
    if _is_combined(paths, path) and not (path / MANIFEST).is_file():
        return Owner.USER
    if _is_store(paths, path):
        return Owner.USER if path.is_file() else Owner.BOTH if edited_files(path) else Owner.CUBETALLY
    found = checksum(path)
    if versions := _versions(paths, path):
        if any(version["checksum"] == found for version in versions):
            return Owner.CUBETALLY
        return Owner.BOTH if _resembles(path, versions[0]) else Owner.USER
    if known := _listed_checksums(paths, path):
        return Owner.CUBETALLY if found in known else Owner.BOTH
    return _owner_by_content(paths, path)


def added_files(store: Path) -> list[str]:
    """The files in a store that are no part of it."""
    names = [str(file.relative_to(store)) for file in store.rglob("*") if not file.is_dir()]
    with suppress(OSError, ValueError, TypeError):
        if manifest := read_manifest(store):
            return sorted(set(names) - {MANIFEST, TIMESTAMP, *manifest.sizes})
    own = (MANIFEST, TIMESTAMP)
    return sorted(name for name in names if name not in own and not ZARR_FILE.fullmatch(os.path.basename(name)))


def make_way(paths: OutputPaths, outputs: Iterable[Path], inputs: Collection[str], executes: bool) -> list[str]:
    """Raises a UserError unless all `outputs` may be replaced. Keeps a copy of the edited ones, and returns warnings.

    `inputs` are the paths that the run reads. Unless it `executes`, nothing is written.
    """
    owners = {path: found for path in outputs if (found := owner(paths, path)) is not Owner.NOBODY}
    read = set(map(os.path.realpath, inputs))
    clashes = {path: "the run reads it" for path in owners if read and os.path.realpath(path) in read}
    clashes |= {path: _why_the_users(path) for path, found in owners.items() if found is Owner.USER}
    for folder in (paths.tables, paths.stores, paths.figures, paths.logs):
        if os.path.lexists(folder) and not folder.is_dir():
            clashes[folder] = "cubetally needs a folder of this name"
    if clashes:
        raise _clash(clashes)
    warnings = []
    for path, found in owners.items():
        if found is Owner.BOTH:
            fate = f"It is kept as {_keep_copy(paths, path)}" if executes else f"It would be kept in {paths.edited}"
            warnings.append(f"{path} was edited or damaged since cubetally wrote it, and is replaced. {fate}.")
        if executes and _is_recorded(paths, path) and (found is Owner.BOTH or not _versions(paths, path)):
            _record(paths, path, path)  # the markers that vouched for it are about to go
    return warnings


def guarded(paths: OutputPaths) -> AbstractContextManager[None]:
    """Within this, `published` records what it writes under `output`, and replaces nothing of the user's."""
    return before_publishing(partial(_claim, paths))


def refuse_added_files(store: Path) -> None:
    """Raises a UserError if replacing a converted store would lose a file that was put into it."""
    if store.is_dir() and added_files(store):
        raise _clash({store: _why_the_users(store)})


def refuse_users_store(paths: OutputPaths, store: Path) -> None:
    """Raises a UserError if the user has put something in a combined store's place, or into it."""
    if owner(paths, store) is Owner.USER:
        raise _clash({store: _why_the_users(store)})


def combined_stores(paths: OutputPaths) -> list[Path]:
    """The combined stores that cubetally wrote, be they edited since or not."""
    return [store for store in sorted(paths.stores.glob("[!.]*.zarr")) if manifest_of(store)]


def discard(paths: OutputPaths, path: Path) -> None:
    """Removes a file or store if it is as cubetally wrote it."""
    if owner(paths, path) is Owner.CUBETALLY:
        remove(path)


def written(paths: OutputPaths) -> Iterator[Path]:
    """The tables and figures that cubetally wrote, be they edited since or not."""
    for path in sorted([*paths.tables.glob("[!.]*"), *paths.figures.glob("[!.]*")]):
        if _is_known(paths, path):
            yield path


def is_output(paths: OutputPaths, path: str) -> bool:
    """Whether a path under `output`, however it is spelt, is a store or table of cubetally's, or a copy of one."""
    within = paths.output / os.path.relpath(os.path.realpath(path), os.path.realpath(paths.output))
    is_own_folder = within.is_relative_to(paths.edited) or within.is_relative_to(paths.hidden)
    is_combined = _is_combined(paths, within) and manifest_of(within) is not None
    return is_own_folder or is_combined or _is_converted(paths, within) or _is_known(paths, within)


def is_altered(paths: OutputPaths, path: Path) -> bool:
    """Whether a file is known to differ from what cubetally wrote there."""
    known = [version["checksum"] for version in _versions(paths, path)] or _listed_checksums(paths, path)
    return bool(known) and checksum(path) not in (None, *known)


def _is_known(paths: OutputPaths, path: Path) -> bool:
    is_listed = _versions(paths, path) or _listed_checksums(paths, path)
    return bool(is_listed) or (path.parent == paths.figures and _owner_by_content(paths, path) is not Owner.USER)


def _claim(paths: OutputPaths, draft: Path, path: Path) -> None:
    if not _is_recorded(paths, path):
        return
    found = owner(paths, path)  # it may have appeared since the plan
    if found is Owner.USER:
        raise _clash({path: _why_the_users(path)})
    if found is Owner.BOTH:
        raise _clash({path: "it was edited during the run"})
    _record(paths, path, draft)


def _clash(causes: dict[Path, str]) -> UserError:
    return UserError(
        f"The run would replace or remove these:\n{bad_files({str(path): cause for path, cause in causes.items()})}\n"
        "Move them away, or give `output` a folder of its own."
    )


def _why_the_users(path: Path) -> str:
    if path.is_dir() and (added := added_files(path)):
        return f"it holds {added[0]}, which cubetally did not write"
    return "cubetally did not write it"


def _is_converted(paths: OutputPaths, path: Path) -> bool:
    """Whether the path is a converted store's."""
    return path.parent.parent == paths.stores and bool(CONVERTED_STORE.fullmatch(path.name))


def _is_combined(paths: OutputPaths, path: Path) -> bool:
    """Whether the path is a combined store's."""
    return path.parent == paths.stores and path.suffix == ".zarr"


def _is_store(paths: OutputPaths, path: Path) -> bool:
    """Whether the path is that of a store that has a manifest in place of a record."""
    return _is_converted(paths, path) or _is_combined(paths, path)


def _is_recorded(paths: OutputPaths, path: Path) -> bool:
    is_public = path.is_relative_to(paths.output) and not path.is_relative_to(paths.hidden)
    return is_public and path.parent != paths.logs and not _is_store(paths, path)


def _record_path(paths: OutputPaths, path: Path) -> Path:
    return paths.written / key_of(paths.relative(path))


def _versions(paths: OutputPaths, path: Path) -> list[dict[str, Any]]:
    """What was last written to the path and what was there before, of which a kill may have left either."""
    return read_marker(_record_path(paths, path)).get("versions", [])


def _record(paths: OutputPaths, path: Path, content: Path) -> None:
    version: dict[str, Any] = {"checksum": checksum(content)}
    if content.is_file():
        version |= {"size": content.stat().st_size, "start": _start(content).hex()}
    before = checksum(path)
    kept = [each for each in _versions(paths, path) if each["checksum"] == before]
    write_marker(_record_path(paths, path), file=paths.relative(path), versions=[version, *kept[:1]])


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(START_BYTES)


def _resembles(path: Path, version: dict[str, Any]) -> bool:
    """Whether a changed file is ours with an edit, a flipped bit or a lost end, and not another in its place."""
    if path.is_dir() or "start" not in version:
        return path.is_dir() and "start" not in version
    return path.stat().st_size == version["size"] or bytes.fromhex(version["start"]).startswith(_start(path))


def _listed_checksums(paths: OutputPaths, path: Path) -> list[str]:
    """The checksums that markers and provenance.json give a file."""
    lists = [read_marker(paths.record)]
    if path.parent == paths.tables:
        lists.append(read_marker(paths.table_marker(path.stem)))
        with suppress(OSError, ValueError, LookupError, TypeError):
            lists.append({"files": dict(json.loads(paths.provenance.read_bytes())["tables"][path.stem]["files"])})
    return [found for each in lists if (found := each.get("files", {}).get(paths.relative(path)))]


def _owner_by_content(paths: OutputPaths, path: Path) -> Owner:
    if path.parent == paths.tables:  # release 1 wrote its own copy first, and the marker last
        is_cut_short = paths.stored_table(path.stem).exists() and not paths.table_marker(path.stem).exists()
        return Owner.BOTH if is_cut_short and not paths.written.exists() else Owner.USER
    is_figure = path.parent == paths.figures
    signature, log = (b"Matplotlib", f"figure-{path.stem}.log") if is_figure else SIGNATURES.get(path.name, (b"", ""))
    if not signature or not path.is_file() or signature not in path.read_bytes():
        return Owner.USER
    if not (paths.logs / log).exists():
        return Owner.USER if is_figure else Owner.BOTH
    is_newer = path.stat().st_mtime > (paths.logs / log).stat().st_mtime + LOG_SECONDS
    return Owner.BOTH if is_newer else Owner.CUBETALLY


def _keep_copy(paths: OutputPaths, path: Path) -> Path:
    """Copies an edited file or store, and returns where to. Of a store in zarr/, only the edited files are copied."""
    copy = paths.edited / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}" / paths.relative(path)
    if path.is_dir() and not _is_store(paths, path):
        return Path(shutil.copytree(path, copy))
    for name in edited_files(path) if path.is_dir() else [""]:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path / name, copy / name)
    return copy
