"""Reads what NCZarr, netCDF-C's dialect of Zarr format 2, writes in its own way."""

from contextlib import suppress
from typing import Any

import numpy as np


def typed_attributes(written: dict[str, Any]) -> dict[str, Any]:
    """The attributes without NCZarr's own, and with the number types that it records beside them."""
    attrs = {name: value for name, value in written.items() if not name.lower().startswith("_nczarr")}
    types = (written.get("_nczarr_attr") or written.get("_NCZARR_ATTR") or {}).get("types", {})
    for name in types.keys() & attrs.keys():
        with suppress(TypeError, ValueError, OverflowError):  # it stays as JSON has it
            if (dtype := np.dtype(types[name])).kind in "iuf":
                attrs[name] = np.array(attrs[name], dtype.newbyteorder("="))[()]
    return attrs


def dimension_names(node: dict[str, Any], attrs: dict[str, Any]) -> list[str]:
    """The names that NCZarr gives an array's dimensions. Empty if it did not write the array."""
    own = attrs.get("_nczarr_array") or node.get("_nczarr_array") or node.get("_NCZARR_ARRAY") or {}
    return [name.rpartition("/")[2] for name in own.get("dimension_references", own.get("dimrefs", []))]


def with_usual_codecs(node: dict[str, Any]) -> dict[str, Any]:
    """An array's metadata as numcodecs expects it. NCZarr writes numbers as text, and an item size of 0 for its own."""

    def usual(codec: dict[str, Any]) -> dict[str, Any]:
        if codec.get("id") == "shuffle" and "elementsize" in codec:
            return codec | {"elementsize": int(codec["elementsize"]) or np.dtype(node["dtype"]).itemsize}
        return codec | {"level": int(codec["level"])} if isinstance(codec.get("level"), str) else codec

    if not (node.get("filters") or node.get("compressor")):
        return node
    filters, compressor = list(map(usual, node.get("filters") or ())), node.get("compressor")
    return node | {"filters": filters or None, "compressor": compressor and usual(compressor)}
