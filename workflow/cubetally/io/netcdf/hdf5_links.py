"""Finds the other files in which an HDF5 file keeps values: by external links, external storage and virtual datasets.

HDF5 reads fill values for a virtual dataset whose source is gone, and zeros past the end of external storage. So each
of those files is checked here, before any value is read.
"""

import glob
import os
from collections.abc import Iterator
from typing import Any

from cubetally.errors import BadFile

DEEPEST_LINK = 16  # as in HDF5. Links may form a loop


def linked_files(path: str, hdf5: Any) -> tuple[str, ...]:
    """The paths of the files that the open `h5py.File` depends on. Raises BadFile if one is lost."""
    return tuple(dict.fromkeys(_Links(path).below(hdf5, path, 0)))


def with_external_storage(dataset: Any, path: str) -> Any:
    """The dataset of the file at `path`, set to look for its external storage beside that file if it lies there."""
    import h5py

    folder = _storage_folder(dataset, path)
    access, name, file = h5py.h5p.create(h5py.h5p.DATASET_ACCESS), dataset.name.encode(), dataset.file
    access.set_efile_prefix(os.fsencode(folder))
    dataset.id.close()  # HDF5 refuses a second prefix while it is open
    return h5py.Dataset(h5py.h5d.open(file.id, name, access))


def _storage_folder(dataset: Any, path: str) -> str:
    folder = os.path.dirname(os.path.abspath(path))
    is_beside = all(os.path.exists(os.path.join(folder, name)) for name, _, _ in dataset.external)
    return folder if is_beside else os.getcwd()


class _Links:
    """Follows the links of the input at `path`. Each method's `owner` is the path of the file that holds its node."""

    def __init__(self, path: str) -> None:
        self._path = path

    def below(self, node: Any, owner: str, depth: int) -> Iterator[str]:
        """The files that a dataset, or all that a group holds, depends on."""
        import h5py

        if isinstance(node, h5py.Dataset):
            yield from self._of_dataset(node, owner, depth)
        if not isinstance(node, h5py.Group):
            return
        links: list[tuple[str, Any]] = []
        node.visititems_links(lambda name, link: links.append((name, link)))
        for name, link in links:
            if isinstance(link, h5py.ExternalLink):
                target = _located(link.filename, owner, "HDF5_EXT_PREFIX")
                yield from self._follow(name, target, link.path, depth)
            elif isinstance(link, h5py.HardLink) and isinstance(child := node[name], h5py.Dataset):
                yield from self._of_dataset(child, owner, depth)

    def _of_dataset(self, dataset: Any, owner: str, depth: int) -> Iterator[str]:
        name, properties = dataset.name.lstrip("/"), dataset.id.get_create_plist()
        if dataset.is_virtual:
            sources = range(properties.get_virtual_count())
            named = {(properties.get_virtual_filename(at), properties.get_virtual_dsetname(at)) for at in sources}
            for file, inner in sorted(named):
                for target in _virtual_sources(file, owner):
                    yield from self._follow(name, target, inner.replace("%b", "0").replace("%%", "%"), depth)
        unread = dataset.nbytes if dataset.external else 0
        for file, offset, size in dataset.external or ():
            target, used = os.path.join(_storage_folder(dataset, owner), file), min(size, unread)
            unread -= used
            if not os.path.exists(target):
                raise self._lost(name, target, "does not exist")
            if used and os.path.getsize(target) < offset + used:
                raise self._lost(name, target, "is truncated")
            yield target

    def _follow(self, name: str, target: str, inner: str, depth: int) -> Iterator[str]:
        """The file `target`, whose node `inner` holds values of `name`, and the files that this node depends on."""
        import h5py

        if depth > DEEPEST_LINK:
            raise self._lost(name, target, "leads on through links without end")
        try:
            file = h5py.File(target, "r")
        except OSError:
            raise self._lost(name, target, "cannot be read" if os.path.exists(target) else "does not exist") from None
        with file:
            if (node := file.get(inner)) is None:
                raise self._lost(name, target, f"has no '{inner}'")
            yield target
            if node.file != file:
                yield node.file.filename
            yield from self.below(node, node.file.filename, depth + 1)

    def _lost(self, name: str, target: str, fault: str) -> BadFile:
        return BadFile(self._path, f"values of {name} lie in {target}, which {fault}; restore that file")


def _virtual_sources(name: str, owner: str) -> list[str]:
    """The files that a virtual dataset's source names. "." is its own, and "%b" stands for the number of a block."""
    if name == ".":
        return [owner]
    first = _located(name.replace("%b", "0").replace("%%", "%"), owner, "HDF5_VDS_PREFIX")
    if "%b" not in name:
        return [first]
    pattern = glob.escape(os.path.basename(name)).replace("%b", "[0-9]*").replace("%%", "%")
    return sorted(glob.glob(os.path.join(glob.escape(os.path.dirname(first)), pattern))) or [first]


def _located(name: str, owner: str, variable: str) -> str:
    """Where HDF5 finds the file that `owner` names, or where it is expected. `variable` may list more folders."""
    folder = os.path.dirname(owner)
    prefixes = [prefix.replace("${ORIGIN}", folder or ".") for prefix in os.environ.get(variable, "").split(":")]
    folders = [*filter(None, prefixes), folder, "", os.path.dirname(os.path.realpath(owner))]
    places = [os.path.join(each, os.path.basename(name) if os.path.isabs(name) else name) for each in folders]
    if os.path.isabs(name):
        places.insert(0, name)
    return next(filter(os.path.exists, places), os.path.join(folder, name))
