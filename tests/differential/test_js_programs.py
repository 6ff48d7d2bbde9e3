"""Random LangGraph.js programs, run from the same source by LangGraph.js and by Osier."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from graphs import Snapshot
from js_source import script
from programs import random_program
from same_source import DescribedThread, check_agreement

SEEDS = range(int(os.environ.get("OSIER_TEST_JS_PROGRAMS", "30")))
PACKAGES = Path(__file__).parent.parent / "libraries/js_langgraph"


def js_program(seed):
    return without_shared_waits(random_program(seed))


def without_shared_waits(program):
    """LangGraph.js loses track of a waiting edge that is complete in a step in which its node is reached another way."""
    arms = [*program.start, *(arm for node in program.nodes.values() for arm in node.route)]
    reached = [name for arm in arms for name in arm.to] + [name for _, name in program.waiting_edges]
    for node in program.nodes.values():
        reached += node.edges + [name for choice in node.choices for name, *_ in choice]
        if node.subgraph:
            without_shared_waits(node.subgraph)
    program.waiting_edges = [edge for edge in program.waiting_edges if reached.count(edge[1]) == 1]
    return program


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """One script holds them all, so that Osier loads it once."""
    folder = tmp_path_factory.mktemp("programs")
    for path in [PACKAGES / "package.json", PACKAGES / "package-lock.json", Path(__file__).with_name("js_peer.js")]:
        shutil.copy(path, folder)
    subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"], cwd=folder, check=True)
    path = folder / "programs.js"
    path.write_text(script({f"program{seed}": js_program(seed) for seed in SEEDS}), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def peer(source):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        ["node", "js_peer.js"], cwd=source.parent, stdin=pipe, stdout=pipe, encoding="utf-8"
    ) as process:
        yield process


@pytest.mark.parametrize("seed", SEEDS)
def test_both_agree(seed, source, peer, tmp_path):
    program = js_program(seed)
    print(script({"program": program}))
    ours = OsierThread(f"{source}#program{seed}", tmp_path)
    check_agreement(random.Random(seed), program, ours, LangGraphThread(peer, f"program{seed}"))


def boxed(answer):
    """LangGraph.js takes an answer of 0 for none."""
    return {"number": answer}


class OsierThread(DescribedThread):
    def answer(self, place, answer):
        return super().answer(place, boxed(answer))


class LangGraphThread:
    def __init__(self, peer, name):
        self.peer = peer
        self.call("open", name)

    def call(self, *request):
        print(json.dumps(request), file=self.peer.stdin, flush=True)
        reply = json.loads(self.peer.stdout.readline())
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def set_broken(self, broken):
        self.call("set_broken", broken)

    def run(self, delta, abandon):
        return Snapshot(**self.call("run", delta))

    def resume(self):
        return Snapshot(**self.call("resume"))

    def answer(self, place, answer):
        return Snapshot(**self.call("answer", place, boxed(answer)))

    def fork(self, step):
        return Snapshot(**self.call("fork", step))

    def update(self, *arguments):
        return Snapshot(**self.call("update", *arguments))

    def has_finished_tasks(self):
        return self.call("has_finished_tasks")

    def steps(self):
        return [tuple(step) for step in self.call("steps")]
