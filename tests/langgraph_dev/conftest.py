"""`project/`, served by `langgraph dev` and by Osier."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import httpx
import pytest
from cluster import Cluster
from harness import PATIENCE, Server, script, until
from langgraph_sdk import get_sync_client
from mock_world import World

PROJECT = Path(__file__).parent / "project"
OFFLINE = {"LANGSMITH_TRACING": "false", "LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true"}


@pytest.fixture(scope="session")
def world():
    return World()


@pytest.fixture(scope="session")
def langgraph(tmp_path_factory, world):
    # It keeps its threads beside the program.
    folder = shutil.copytree(PROJECT, tmp_path_factory.mktemp("langgraph") / "project")
    port = script("free-port").strip()
    flags = ["--no-browser", "--no-reload", "--allow-blocking", "--n-jobs-per-worker", "4", "--port", port]
    env = {**os.environ, **OFFLINE, "MOCK_URL": world.url}
    process = subprocess.Popen([os.environ["LANGGRAPH_BIN"], "dev", *flags], cwd=folder, env=env, process_group=0)
    client = get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None, timeout=PATIENCE)

    def is_serving():
        assert process.poll() is None
        try:
            return client.assistants.count() == 2
        except httpx.TransportError:
            return False

    try:
        until(is_serving)
        yield client
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="session", params=["alone", "cluster"])
def osier(request, tmp_path_factory, world):
    graphs, env = (PROJECT / "flow.toml", PROJECT / "agent.toml"), {"MOCK_URL": world.url}
    if request.param == "alone":
        server = Server(tmp_path_factory.mktemp("osier"), *graphs, env=env)
    else:
        server = Cluster(*graphs, env=env)
    yield server.sdk
    server.kill()
