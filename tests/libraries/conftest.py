import pytest
from harness import Project, Provider


@pytest.fixture
def provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
