import os

import pytest

from deploy.systems import System


@pytest.fixture(scope="session")
def system():
    """The system whose build folder registered the test."""
    return System(os.environ.get("SECHEAP_TARGET", "linux"))


@pytest.fixture
def log(tmp_path):
    return tmp_path / "events.jsonl"
