"""A thread driven through the `osier` binary, which `OSIER_BIN` names."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import tomli_w
from graphs import Snapshot, is_static

NODES = Path(__file__).with_name("nodes.js")
STATE = {
    "log": "append",
    "fuel": "sum",
    "total": "sum",
    "peak": {"reducer": "max", "default": 0},
    "last": {"reducer": "replace", "default": 0},
    "items": {"reducer": "replace", "default": [1, 2]},
    "tags": "union",
    "table": "merge",
    "chat": "messages",
}


def osier(command, folder, *arguments):
    """What the command prints for the thread `t`."""
    line = [os.environ["OSIER_BIN"], command, folder, "--thread", "t", "--json", *arguments]
    done = subprocess.run(
        line, capture_output=True, encoding="utf-8", stdin=subprocess.DEVNULL, timeout=600, check=False
    )
    assert done.returncode in (0, 1, 2) and done.stdout, f"{line}\n{done.stdout}\n{done.stderr}"
    return json.loads(done.stdout)


def graph_file(graph):
    nodes = {name: node_table(node, graph.joined) for name, node in graph.nodes.items()}
    schedule = "eager" if graph.eager else "barrier"
    return tomli_w.dumps({"schedule": schedule, "start": route_entries(graph.start), "state": STATE, "nodes": nodes})


def node_table(node, joined):
    config = {key: getattr(node, key) for key in ("name", "writes", "overwrites", "asks", "choices")}
    table = {"run": f"{NODES}#node", "writes": ["log", "fuel", *node.writes], "config": config}
    if node.choices:
        table["goto"] = sorted({target[0] for choice in node.choices for target in choice})
    elif is_static(node.route):
        table["next"] = node.route[0].to
    else:
        table["route"] = route_entries(node.route)
    if node.pause:
        table["pause"] = node.pause
    return table if joined else table | {"join": False}


def route_entries(route):
    entries = [{"when": arm.when, "to": arm.to or "end", "each": arm.each and "state.items"} for arm in route]
    return [{key: value for key, value in entry.items() if value} for entry in entries]


class OsierThread:
    def __init__(self, graph, folder):
        self.folder = folder
        self.interrupts = []
        self.checkpoints = []
        self.states = {}
        (folder / "graph.toml").write_text(graph_file(graph), encoding="utf-8")

    def run(self, delta, abandon):
        return self.call("run", "--input", json.dumps(delta), *(["--abandon"] if abandon else []))

    def resume(self):
        return self.call("resume")

    def answer(self, place, answer):
        return self.call("resume", "--interrupt", self.interrupts[place]["id"], "--answer", json.dumps(answer))

    def update(self, delta, as_node, step=None):
        old = [] if step is None else ["--checkpoint", self.checkpoints[step]]
        result = self.call("update", "--delta", json.dumps(delta), *(["--as-node", as_node] if as_node else []), *old)
        # An edit leaves a question open. LangGraph withdraws it until the thread is resumed.
        return result if as_node else replace(result, questions=[])

    def fork(self, step):
        return self.call("resume", "--checkpoint", self.checkpoints[step])

    def steps(self):
        """The state and next nodes at each checkpoint of the branch, up to but without its head."""
        own = [entry for entry in osier("history", self.folder) if not entry["path"]]
        entries = [entry for entry in own[:-1] if entry["cause"] != "fork"]
        self.checkpoints = [entry["checkpoint"] for entry in entries]
        for checkpoint in self.checkpoints:
            if checkpoint not in self.states:
                self.states[checkpoint] = osier("state", self.folder, "--checkpoint", checkpoint)["state"]
        return [(self.states[entry["checkpoint"]], sorted(set(entry["next"]))) for entry in entries]

    def call(self, command, *arguments):
        result = osier(command, self.folder, *arguments)
        if result["status"] == "failed":
            assert result["error"]["kind"] == "conflict", result["error"]
            return Snapshot("conflict")
        self.interrupts = sorted(result["interrupts"], key=lambda interrupt: interrupt["value"])
        questions = [interrupt["value"] for interrupt in self.interrupts]
        return Snapshot(result["status"], result["state"], sorted(set(result["next"])), questions)
