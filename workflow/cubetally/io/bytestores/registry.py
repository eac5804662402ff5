"""Finds the byte store that holds a path."""

import os
from functools import lru_cache
from importlib import import_module

from cubetally.config.urls import Storage, is_url, split_url, storage_of
from cubetally.io.bytestores.base import ByteStore
from cubetally.io.bytestores.local import LOCAL

# The module and the class for each scheme. They load their libraries, so they are imported when first needed.
REMOTE_STORES = {
    "s3": ("s3", "S3Store"),
    "gs": ("gcs", "GcsStore"),
    "az": ("azure", "AzureStore"),
    "http": ("web", "WebStore"),
    "https": ("web", "WebStore"),
}
SERVICE_VARIABLES = ("AWS_", "AZURE_", "CLOUDSDK_", "GOOGLE_", "STORAGE_")


def store_of(path: str) -> ByteStore:
    """The store of a local path or of a public URL."""
    if not is_url(path):
        return LOCAL
    settings = tuple((name, os.environ[name]) for name in list(os.environ) if name.startswith(SERVICE_VARIABLES))
    return _remote_store(split_url(path)[0], storage_of(path), settings)


@lru_cache(maxsize=64)
def _remote_store(root: str, storage: Storage, _settings: object) -> ByteStore:
    """A store keeps its credentials, so there is a new one when the services' environment variables change."""
    module, name = REMOTE_STORES[root.partition(":")[0]]
    return getattr(import_module(f"{__package__}.{module}"), name)(root, storage)
