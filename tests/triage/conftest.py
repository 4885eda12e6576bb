import pytest
from deploy.conftest import log, system  # noqa: F401

from triage.hosting import Host


@pytest.fixture
def host(system, log):  # noqa: F811
    return Host(system, log)
