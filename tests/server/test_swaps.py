"""Changing plugins under a running server."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import unique, until
from wasmtime import wat2wasm

STAMP = (Path(__file__).parent / "stamp.wat").read_text()
GRAPH = """
name = "stamps"
start = "stamp"
state.log = "append"
nodes.stamp = { run = "stamp.wasm", reads = [], writes = ["log"] }
"""
BROKEN = {
    "core WebAssembly module": bytes(wat2wasm("(module)")),
    "0.9.0": bytes(wat2wasm(STAMP.replace("BODY", "").replace("@0.1.0", "@0.9.0"))),
    "not": b"plain text",
}


def component(word, asks=False):
    return bytes(wat2wasm(STAMP.replace("WORD", word).replace("BODY", "(call $ask)" if asks else "")))


@pytest.fixture
def stamps(serve, tmp_path):
    (tmp_path / "graph.toml").write_text(GRAPH)
    (tmp_path / "stamp.wasm").write_bytes(component("base"))
    # So that the resident set is what is in use, without the huge pages that the allocator keeps for each thread.
    return serve(tmp_path, key="sesame", MIMALLOC_PURGE_DELAY="0", MIMALLOC_ALLOW_THP="0")


def swap(server, *arguments, upload=None):
    if upload is not None:
        (server.folder / "new one.wasm").write_bytes(upload)
        arguments = [server.folder / "new one.wasm", *arguments]
    return server.osier("swap", server.folder, "stamp", *arguments)


def word(server, thread=None, **options):
    return server.runs.wait(thread, "stamps", **(options or {"input": {}}))["log"][-1]


def test_a_swap_is_listed_survives_a_restart_and_rolls_back(stamps):
    second = json.loads(swap(stamps, "--json", upload=component("second")).stdout)["digest"]
    assert "stamp now runs sha256:" in swap(stamps, upload=component("third")).stdout
    stamps.kill()
    stamps.start()
    assert word(stamps) == "third"
    assert [version["active"] for version in json.loads(swap(stamps, "--json").stdout)] == [False, False, True]
    swap(stamps, "--roll-back")
    assert word(stamps) == "second"
    swap(stamps, "--roll-back")
    assert word(stamps) == "base"
    swap(stamps, "--roll-back", second)
    assert word(stamps) == "second"
    assert [line.split()[0] for line in swap(stamps).stdout.splitlines() if "active" in line] == [second]


def test_what_is_not_a_plugin_is_refused_and_the_old_keeps_serving(stamps):
    for named, upload in BROKEN.items():
        refused = swap(stamps, upload=upload)
        assert refused.returncode == 2 and named in refused.stderr
        assert word(stamps) == "base"


def test_a_paused_task_ends_on_its_own_code_unless_that_is_revoked(stamps):
    digest = json.loads(swap(stamps, "--json", upload=component("asker", asks=True)).stdout)["digest"]
    threads = [stamps.thread(), stamps.thread()]
    for thread in threads:
        assert stamps.runs.wait(thread, "stamps", input={})["__interrupt__"]
    swap(stamps, upload=component("newer"))
    assert word(stamps, threads[0], command={"resume": 1}) == "asker"
    swap(stamps, "--revoke", digest).check_returncode()
    assert word(stamps, threads[1], command={"resume": 1}) == "newer"


def test_a_dry_run_shows_what_would_differ_and_changes_nothing(stamps):
    word(stamps, stamps.thread())
    assert swap(stamps, "--dry-run", upload=component("base")).stdout == "0 of 1 tasks would differ\n"
    shown = swap(stamps, "--dry-run", upload=component("other")).stdout
    assert '- {"log":["base"]}\n  + {"log":["other"]}\n1 of 1' in shown
    assert word(stamps) == "base"


def test_two_hundred_swaps_under_load_fail_no_run_and_memory_levels_off(stamps):
    stop, resident, key = threading.Event(), [], {"x-api-key": "sesame"}

    def load():
        return [word(stamps) for _ in iter(stop.is_set, True)]

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(load) for _ in range(2)]
        try:
            for n in range(200):
                broken = list(BROKEN.values())[n % 3] if n % 10 == 5 else None
                path = "/osier/graphs/stamps/nodes/stamp/versions"
                reply = stamps.http.post(path, content=broken or component(f"v{n}"), headers=key)
                assert reply.status_code == (422 if broken else 200), reply.text
                assert word(stamps) == f"v{n - bool(broken)}"
                if n % 100 == 99:
                    resident.append(int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(stamps.process.pid)])))
        finally:
            stop.set()
    assert len({seen for client in clients for seen in client.result()}) > 20
    print("resident KiB after 100 and 200 swaps:", resident)
    assert resident[1] - resident[0] < 16 << 10


def test_watch_reloads_sources_and_the_graph_file_and_survives_bad_edits(serve, tmp_path):
    graph, nodes = tmp_path / "graph.toml", tmp_path / "nodes.js"
    graph.write_text(GRAPH.replace("stamp.wasm", "nodes.js#stamp").replace("reads", 'next = "after", reads'))
    graph.write_text(graph.read_text() + 'nodes.after = { run = "nodes.js#after", config.word = "a" }')
    source = """export const stamp = (_, ctx) => ({ log: [ctx.context.ask ? ctx.interrupt() + "old" : "old"] });
        export const after = (_, ctx) => ({ log: ["old " + ctx.config.word] });"""
    nodes.write_text(source)
    server = serve(tmp_path, "--watch")
    paused = server.thread()
    server.runs.wait(paused, "stamps", input={}, context={"ask": True})

    nodes.write_text("export const = ;")
    until(lambda: "was not reloaded" in server.log())
    assert "nodes.js:1" in server.log().partition("\n  | ")[2]
    assert word(server) == "old a"
    nodes.write_text(source.replace("old", "new"))
    until(lambda: word(server) == "new a")
    assert server.runs.wait(paused, "stamps", command={"resume": "still "})["log"] == ["still old", "new a"]
    graph.write_text(graph.read_text().replace('"a"', '"b"'))
    until(lambda: word(server) == "new b")


LOOP = """
start = "spin"
state = { log = "append", n = "sum" }
[nodes.spin]
run = "nodes.js#spin"
config.word = "a"
allow.http = ["${MOCK_URL}"]
route = [{ when = "state.n < 6", to = "spin" }, { to = "end" }]
"""
SPIN = """export async function spin(state, ctx) {
    if (state.n == 1) await ctx.http({ url: ctx.context.gate });
    return { n: 1, log: [`old ${ctx.config.word}`] };
}"""


class LoopingSubgraph:
    """A run under `--watch` whose subgraph is held in the second of its six steps."""

    def __init__(self, serve, folder, world):
        self.folder, self.gate = folder, unique()
        outer = 'name = "outer"\nstart = "sub"\nstate.log = "append"\nnodes.sub.run = "inner.toml"\n'
        for name, text in {"graph.toml": outer, "inner.toml": LOOP, "nodes.js": SPIN}.items():
            (folder / name).write_text(text)
        self.server, self.world = serve(folder, "--watch", key="sesame"), world
        self.thread = self.server.thread()
        context = {"gate": f"{world.url}/gate/{self.gate}"}
        self.run = self.server.runs.create(self.thread, "outer", input={}, context=context)["run_id"]
        until(lambda: world.count(f"/gate/{self.gate}"))

    def edit(self, name, old, new):
        reloads = self.server.log().count("was reloaded")
        (self.folder / name).write_text((self.folder / name).read_text().replace(old, new))
        until(lambda: self.server.log().count("was reloaded") > reloads)

    def swap(self, *arguments):
        return self.server.osier("swap", self.folder, "sub/spin", *arguments)

    def finish(self):
        self.world.gate(self.gate).set()
        path = f"/threads/{self.thread}/runs/{self.run}/join"
        return self.server.http.get(path, headers={"x-api-key": "sesame"}).json()


@pytest.fixture
def looping(serve, tmp_path, world):
    return LoopingSubgraph(serve, tmp_path, world)


def test_a_revocation_after_a_reload_reaches_a_subgraph_under_way(looping):
    looping.edit("graph.toml", "state.log", 'state.added = "sum"\nstate.log')
    digest = json.loads(looping.swap("--json").stdout)[0]["digest"]
    looping.swap("--revoke", digest).check_returncode()
    assert "revoked" in looping.finish()["__error__"]["message"]


def test_a_swap_after_a_reload_reaches_a_subgraph_whose_keys_have_changed(looping, tmp_path_factory):
    looping.edit("inner.toml", 'n = "sum"', 'n = "sum", added = "sum"')
    other = tmp_path_factory.mktemp("other")
    (other / "graph.toml").write_text(LOOP)
    (other / "nodes.js").write_text(SPIN.replace("old", "swapped"))
    looping.server.osier("build", other).check_returncode()
    looping.swap(*other.glob("dist/*.wasm")).check_returncode()
    assert looping.finish()["log"] == ["old a"] * 2 + ["swapped a"] * 4


def test_edited_code_and_settings_reach_a_subgraph_under_way(looping):
    looping.edit("inner.toml", '"a"', '"b"')
    looping.edit("nodes.js", "old", "new")
    assert looping.finish()["log"] == ["old a"] * 2 + ["new b"] * 4
