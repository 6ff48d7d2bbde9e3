import tempfile

import pytest
from cluster import Cluster
from harness import GRAPHS, Server, script, unique
from issuer import KEY, Issuer, Site, flags
from mock_world import World


@pytest.fixture(scope="session")
def world():
    return World()


@pytest.fixture(scope="session", params=["alone", "cluster"])
def server(request, tmp_path_factory, world):
    """One server with both graphs, or a cluster in its place, for the tests that leave it running."""
    graphs, env = (GRAPHS / "work", GRAPHS / "chat"), {"MOCK_URL": world.url}
    if request.param == "alone":
        server = Server(tmp_path_factory.mktemp("shared"), *graphs, env=env)
    else:
        server = Cluster(*graphs, env=env)
    yield server
    server.kill()


@pytest.fixture(scope="session", params=["alone", "cluster"])
def concierge(request, tmp_path_factory, world):
    """As `server`, with the agent that the front ends chat with."""
    graph, env = GRAPHS / "concierge", {"MOCK_URL": world.url}
    if request.param == "alone":
        server = Server(tmp_path_factory.mktemp("concierge"), graph, env=env)
    else:
        server = Cluster(graph, env=env)
    yield server
    server.kill()


@pytest.fixture(scope="session", params=["alone", "cluster"])
def site(request, tmp_path_factory):
    """A server that has users, or a cluster in its place."""
    issuer = Issuer()
    if request.param == "alone":
        server = Server(tmp_path_factory.mktemp("users"), GRAPHS / "own", *flags(issuer.url), key=KEY)
    else:
        server = Cluster(GRAPHS / "own", key=KEY, env={"OSIER_SERVE_FLAGS": " ".join(flags(issuer.url))})
    yield Site(server, issuer)
    server.kill()


@pytest.fixture(scope="session")
def postgres():
    """Makes a database, and returns its URL."""
    with tempfile.TemporaryDirectory() as folder:
        url = script("postgres", "start", folder).strip().removesuffix("postgres")

        def database():
            name = unique()
            script("postgres", "client", folder, "createdb", name)
            return url + name

        yield database
        script("postgres", "stop", folder)


@pytest.fixture(params=["sqlite", "postgres"])
def serve(request, tmp_path, world):
    """Starts a server of the test's own."""
    servers = []
    store = {"OSIER_STORE": request.getfixturevalue("postgres")()} if request.param == "postgres" else {}

    def start(*arguments, key=None, **env):
        servers.append(Server(tmp_path, *arguments, key=key, env={"MOCK_URL": world.url, **store, **env}))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
