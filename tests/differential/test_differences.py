"""Each difference that docs/porting.md lists, shown on both sides: LangGraph first, then Osier."""

import json
import operator
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
import tomli_w
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import InvalidUpdateError
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from with_langgraph import THREAD
from with_osier import osier

NODES = Path(__file__).with_name("differences.js")


class State(TypedDict):
    log: Annotated[list, operator.add]
    x: int


def langgraph(edges, *, pause_after=(), **nodes):
    """A node that is given as `None` logs its name."""
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node or (lambda _, name=name: {"log": [name]}))
    for source, target in edges:
        (builder.add_conditional_edges if callable(target) else builder.add_edge)(source, target)
    return builder.compile(InMemorySaver(), interrupt_after=list(pause_after))


def ask(_):
    return {"log": [interrupt("?")]}


@pytest.fixture
def graph(tmp_path):
    """Writes a graph, and gives a function that runs commands on it. A node without a `run` logs its name."""

    def write(start, file="graph.toml", **nodes):
        for name, node in nodes.items():
            if "run" not in node:
                node.setdefault("config", {"log": [name]})
            if not node.setdefault("run", "returns").endswith(".toml"):
                node["run"] = f"{NODES}#{node['run']}"
        text = tomli_w.dumps({"start": start, "state": {"log": "append", "x": "replace"}, "nodes": nodes})
        (tmp_path / file).write_text(text, encoding="utf-8")

        def command(name, *flags, **values):
            options = [part for key, value in values.items() for part in (f"--{key}", json.dumps(value))]
            return osier(name, tmp_path, *flags, *options)

        return command

    return write


def test_a_key_without_a_reducer(tmp_path):
    assert langgraph([(START, "a")], a=lambda _: {"x": 2}).invoke({"x": 1}, THREAD)["x"] == 2
    (tmp_path / "graph.toml").write_text("start = 'a'\nstate.x = {}\nnodes.a.run = 'std:chat'", encoding="utf-8")
    assert "names no reducer" in osier("run", tmp_path)["error"]["message"]


def test_an_undeclared_key(graph):
    assert langgraph([(START, "a")], a=lambda _: {"y": 1}).invoke({"x": 1}, THREAD) == {"log": [], "x": 1}
    assert graph("a", a={"config": {"y": 1}})("run")["error"]["kind"] == "delta"


def test_an_unknown_target(graph):
    assert langgraph([(START, "a")], a=lambda _: Command(goto="nowhere")).invoke({"x": 1}, THREAD) == {
        "log": [],
        "x": 1,
    }
    result = graph("a", a={"run": "chooses", "config": {"to": "nowhere"}, "goto": ["b"]}, b={})("run")
    assert result["status"] == "failed" and "nowhere" in result["error"]["message"]


def test_returning_a_whole_list(graph):
    app = langgraph([(START, "a")], a=lambda state: {"log": [*state["log"], "new"]})
    assert app.invoke({"log": ["old"]}, THREAD)["log"] == ["old", "old", "new"]
    assert graph("a", a={"run": "resends"})("run", input={"log": ["old"]})["error"]["kind"] == "delta"


def test_changing_state_in_place(graph):
    app = langgraph([(START, "a")], a=lambda state: state["log"].append("new"))
    assert app.invoke({"log": ["old"]}, THREAD)["log"] == ["old", "new"]
    assert "delta" in graph("a", a={"run": "mutates"})("run")["error"]["message"]


def test_a_conflict(graph):
    app = langgraph([(START, "a"), (START, "b")], a=lambda _: {"x": 1}, b=lambda _: {"x": 2})
    for call in (lambda: app.invoke({}, THREAD), lambda: app.get_state(THREAD)):
        with pytest.raises(InvalidUpdateError):
            call()
    start = [{"when": "has(state.x)", "to": "a"}, {"to": ["a", "b"]}]
    command = graph(start, a={"config": {"x": 1}}, b={"config": {"x": 2}})
    assert command("run")["error"]["kind"] == "conflict"
    assert command("state")["state"] == {"log": []}
    assert command("run", input={"x": 0})["status"] == "done"


def test_uneven_branches(graph):
    edges = [(START, "a"), (START, "b"), ("b", "b2"), ("a", "m"), ("b2", "m")]
    app = langgraph(edges, a=None, b=None, b2=None, m=None)
    assert app.invoke({}, THREAD)["log"] == ["a", "b", "b2", "m", "m"]
    command = graph(["a", "b"], a={"next": "m"}, b={"next": "b2"}, b2={"next": "m"}, m={})
    assert command("run")["state"]["log"] == ["a", "b", "b2", "m"]


def test_a_join_whose_other_branch_is_skipped(graph):
    assert langgraph([(START, "a"), (["a", "b"], "m")], a=None, b=None, m=None).invoke({}, THREAD)["log"] == ["a"]
    command = graph([{"when": "true", "to": "a"}, {"to": "b"}], a={"next": "m"}, b={"next": "m"}, m={})
    assert command("run")["state"]["log"] == ["a", "m"]


def test_goto_beside_an_edge(graph):
    app = langgraph([(START, "a"), ("a", "b")], a=lambda _: Command(goto="c"), b=None, c=None)
    assert app.invoke({}, THREAD)["log"] == ["b", "c"]
    command = graph("a", a={"run": "chooses", "config": {"to": "c"}, "goto": ["c"], "next": "b"}, b={}, c={})
    assert command("run")["state"]["log"] == ["c"]


def test_a_fan_out_over_nothing(graph):
    app = langgraph([(START, "a"), ("a", lambda _: []), ("map", "reduce")], a=None, map=None, reduce=None)
    assert app.invoke({}, THREAD)["log"] == ["a"]
    command = graph("a", a={"route": [{"to": "map", "each": "[]"}]}, map={"next": "reduce"}, reduce={})
    assert command("run")["state"]["log"] == ["a", "reduce"]


def test_what_a_fan_out_task_sees(graph):
    app = langgraph([(START, lambda _: [Send("a", {"item": 7})])], a=lambda state: {"log": [state]})
    assert app.invoke({"x": 1}, THREAD)["log"] == [{"item": 7}]
    assert graph([{"to": "a", "each": "[7]"}], a={"run": "looks"})("run", input={"x": 1})["state"]["log"] == [7, 1]


def test_a_subgraph_that_appends(graph):
    app = langgraph([(START, "sub")], sub=langgraph([(START, "c")], c=None).builder.compile())
    assert app.invoke({"log": ["p"]}, THREAD)["log"] == ["p", "p", "c"]
    graph("c", file="child.toml", c={})
    assert graph("sub", sub={"run": "child.toml"})("run", input={"log": ["p"]})["state"]["log"] == ["p", "c"]


@pytest.fixture
def server():
    """A server's URL, and the path of each POST that it has had."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(self.path)
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}", posts
        http.shutdown()


def test_a_request_before_a_pause(graph, server):
    url, posts = server

    def post_and_ask(state):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/langgraph", data=b"").close()
        return ask(state)

    app = langgraph([(START, "a")], a=post_and_ask)
    app.invoke({}, THREAD)
    app.invoke(Command(resume=1), THREAD)
    command = graph("a", a={"run": "posts", "config": {"url": f"{url}/osier"}, "allow": {"http": [url]}})
    assert [command("run")["status"], command("resume", answer=1)["status"]] == ["paused", "done"]
    assert posts == ["/langgraph", "/langgraph", "/osier"]


def test_empty_answers(graph):
    app = langgraph([(START, "a")], a=ask)
    app.invoke({}, THREAD)
    with pytest.raises(UnboundLocalError):
        app.invoke(Command(resume=None), THREAD)
    assert "__interrupt__" in app.invoke(Command(resume={}), THREAD)
    command = graph("a", a={"run": "asks", "next": "b"}, b={"run": "asks"})
    command("run")
    command("resume", answer=None)
    assert command("resume", answer={})["state"]["log"] == [None, {}]


def test_new_input_on_a_paused_thread(graph):
    app = langgraph([(START, "a")], a=ask)
    app.invoke({}, THREAD)
    assert app.invoke({"x": 1}, THREAD)["x"] == 1
    command = graph("a", a={"run": "asks"})
    command("run")
    assert "--abandon" in command("run", input={"x": 1})["error"]["message"]
    assert command("run", "--abandon", input={"x": 1})["state"]["x"] == 1


def test_what_runs_after_an_edit(graph):
    edges = [(START, "a"), ("a", lambda state: "c" if state["x"] else "b")]
    app = langgraph(edges, pause_after=["a"], a=None, b=None, c=None)
    app.invoke({"x": 0}, THREAD)
    app.update_state(THREAD, {"x": 1})
    assert app.get_state(THREAD).next == ("c",)
    route = [{"when": "state.x == 1", "to": "c"}, {"to": "b"}]
    command = graph("a", a={"route": route, "pause": "after"}, b={}, c={})
    command("run", input={"x": 0})
    assert command("update", delta={"x": 1})["next"] == ["b"]
    assert command("update", "--as-node", "a", delta={"x": 1})["next"] == ["c"]


def test_an_edit_beside_a_finished_sibling(graph):
    app = langgraph([(START, "a"), (START, "b")], a=ask, b=None)
    app.invoke({}, THREAD)
    app.update_state(THREAD, {"x": 1})
    assert app.get_state(THREAD)[:2] == ({"log": [], "x": 1}, ("a", "b"))
    assert not app.get_state(THREAD).interrupts
    command = graph(["a", "b"], a={"run": "asks"}, b={})
    command("run")
    result = command("update", delta={"x": 1})
    assert (result["state"], result["next"]) == ({"log": ["b"], "x": 1}, ["a"])
    assert [question["value"] for question in result["interrupts"]] == ["?"]
