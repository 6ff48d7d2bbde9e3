import contextlib
import hashlib
import json
import os
import subprocess
from pathlib import Path

import httpx
import pytest
from programs import run

SOURCES = {"js": "nodes.js", "rust": "nodes/src/lib.rs"}


@contextlib.contextmanager
def serving(graph):
    with subprocess.Popen(["osier", "serve", graph, "--port", "0", "--json"], stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            headers = {"x-api-key": os.environ["OSIER_API_KEY"]}
            with httpx.Client(base_url=url, headers=headers, timeout=180, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


@pytest.mark.parametrize("language", SOURCES)
def test_from_a_new_project_to_a_served_and_swapped_graph(installed, language):
    run("osier", "new", "hello", "--lang", language)
    assert "Hello, Ada!" in run("osier", "run", "hello", "--input", '{"name": "Ada"}')

    with serving("hello") as client:

        def greeting():
            return client.post("/runs/wait", json={"assistant_id": "hello", "input": {}}).json()["greeting"]

        assert greeting() == "Hello, world!"
        assert client.get("/inspector/app.js").raise_for_status().text

        source = Path("hello", SOURCES[language])
        source.write_text(source.read_text().replace("world", "stranger"))
        run("osier", "build", "hello")
        assert greeting() == "Hello, world!"
        [component] = Path("hello/dist").glob("*.wasm")
        swap = ["osier", "swap", "hello", "greet", "--url", str(client.base_url)]
        run(*swap, component)
        assert greeting() == "Hello, stranger!"
        run(*swap, "--roll-back")
        assert greeting() == "Hello, world!"


@pytest.mark.parametrize("installed", ["archive"], indirect=True)
def test_the_archive_has_its_licences_completions_and_schema(installed, built):
    share = built.prefixes["archive"] / "share"
    assert {"README.md", "LICENSE-APACHE", "LICENSE-MIT"} < {file.name for file in (share / "doc/osier").iterdir()}
    assert (share / "osier/graph.schema.json").read_text() == run("osier", "schema")
    for shell in ("bash", "zsh", "fish"):
        [script] = share.glob(f"{shell}*/*/*osier*")
        assert script.read_text() == run("osier", "completions", shell)
    checksum = Path(f"{built.archive}.sha256").read_text().split()
    assert checksum == [hashlib.sha256(built.archive.read_bytes()).hexdigest(), built.archive.name]


@pytest.mark.parametrize("installed", ["git"], indirect=True)
def test_another_crate_runs_a_graph_through_the_library(installed, built):
    run("osier", "new", "hello")
    source = Path("hello/nodes.js")
    source.write_text(source.read_text().replace('"world"', 'ctx.interrupt("Who is there?")'))
    printed = run(built.library_user, "hello")
    assert printed.splitlines() == ['"Who is there?"', '"Hello, Ada!"']
    assert "Hello, Ada!" in run("osier", "state", "hello", "--thread", "t1")
