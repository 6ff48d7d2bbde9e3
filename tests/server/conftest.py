import pytest
from harness import GRAPHS, Server
from mock_world import World


@pytest.fixture(scope="session")
def world():
    return World()


@pytest.fixture(scope="session")
def server(tmp_path_factory, world):
    """One server with both graphs, for the tests that leave it running."""
    server = Server(tmp_path_factory.mktemp("shared"), GRAPHS / "work", GRAPHS / "chat", env={"MOCK_URL": world.url})
    yield server
    server.kill()


@pytest.fixture
def serve(tmp_path, world):
    """Starts a server of the test's own."""
    servers = []

    def start(*arguments, key=None, **env):
        servers.append(Server(tmp_path, *arguments, key=key, env={"MOCK_URL": world.url, **env}))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
