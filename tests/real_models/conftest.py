"""llama.cpp servers with real models, which `scripts/test-models` downloads into `.tools`."""

import contextlib
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TOOLS = HERE.parents[1] / ".tools"
START_SECONDS = 300


@contextlib.contextmanager
def llama_server(log, model, *options):
    """Gives the server's base URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--model", TOOLS / model, "--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
    with log.open("w") as output, subprocess.Popen([*command, *options], stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_healthy(port):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_healthy(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(f"http://127.0.0.1:{port}/health", timeout=5).close()
    except OSError:
        return False
    return True


@pytest.fixture(scope="session")
def chat_server(tmp_path_factory):
    options = ["--ctx-size", "1024", "--parallel", "1", "--jinja", "--chat-template-file", HERE / "tools.jinja"]
    with llama_server(tmp_path_factory.mktemp("chat") / "log", "SmolLM2-135M-Instruct.gguf", *options) as url:
        yield url


@pytest.fixture(scope="session")
def embedding_server(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("embed") / "log", "all-MiniLM-L6-v2.gguf", "--embeddings") as url:
        yield url
