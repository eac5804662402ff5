import os
from unittest.mock import patch

import pytest

from cubetally.io.bytestores import registry, transport
from support.servers import Server, without_services


@pytest.fixture(autouse=True)
def isolated_clients(tmp_path, monkeypatch):
    """No test sees the user's credentials or endpoints, and retries do not wait."""
    monkeypatch.setattr(transport, "FIRST_PAUSE", 0.0001)
    registry._remote_store.cache_clear()
    with patch.dict(os.environ, without_services(tmp_path / "home"), clear=True):
        yield


@pytest.fixture
def server(tmp_path):
    """Serves the workspace, so that its folder `data` is also a bucket."""
    with Server(tmp_path).running() as running:
        yield running
