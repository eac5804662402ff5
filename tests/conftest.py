import pytest
from hypothesis import HealthCheck, settings

from support.workspace import Workspace

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)
