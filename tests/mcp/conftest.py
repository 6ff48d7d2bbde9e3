import pytest
from harness import Server
from libraries.harness import Project, Provider
from mock_world import World


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def world():
    return World()


@pytest.fixture
def serve(tmp_path, world):
    """Starts an `osier serve` of the test's own."""
    servers = []

    def start(*arguments, key=None, **env):
        servers.append(Server(tmp_path, *arguments, key=key, env={"MOCK_URL": world.url, **env}))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def provider():
    provider = Provider()
    yield provider
    provider.close()
