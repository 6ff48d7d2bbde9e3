"""The reference servers from npm, called by nodes and by agents."""

import json
import os
import subprocess

import pytest
from client_graph import LIST, command, effects, given, question, results, scripted, set_up
from libraries.harness import done
from programs import EVERYTHING, FILESYSTEM

# Left alone, the server listens on every interface, at a fixed port.
ON_LOOPBACK = """data:text/javascript,import {Server} from "node:net"; const {listen} = Server.prototype;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log("port", this.address().port));
};"""

AGENT = """
start = "assistant"
state.messages = "messages"
models.default = { url = "${MODEL_URL}", model = "m" }

[nodes.assistant]
run = "std:agent"
allow.models = ["default"]
"""


@pytest.fixture(params=["command", "url"])
def everything(request):
    if request.param == "command":
        yield command(*EVERYTHING)
        return
    arguments = [EVERYTHING[0], "--import", ON_LOOPBACK, *EVERYTHING[1:], "streamableHttp"]
    with subprocess.Popen(arguments, env={"PATH": os.environ["PATH"]}, stdout=subprocess.PIPE, text=True) as server:
        port = next(line.split()[1] for line in server.stdout if line.startswith("port "))
        yield f"url = 'http://127.0.0.1:{port}/mcp'\n"
        server.kill()


def test_server_everything(project, everything):
    set_up(project, everything + "safe = ['trigger-elicitation-request']")
    project.env["NOT_FOR_SERVERS"] = "1"
    calls = [["get-sum", {"a": 2, "b": 40}], ["get-sum", {}], ["get-structured-content", {"location": "Chicago"}]]
    asked = question(project.run(given(LIST, *calls, "get-tiny-image", "get-env", "trigger-elicitation-request")))
    assert asked["schema"]["required"] == ["name"]
    listed, total, bad, weather, image, env, elicited = done(project.resume({"name": "Ada"}))["results"]
    assert {"echo", "get-sum"} < {tool["name"] for tool in listed}
    assert total == {"content": [{"type": "text", "text": "The sum of 2 and 40 is 42."}]}
    assert bad["isError"] and "temperature" in weather["structuredContent"]
    assert image["content"][1]["mimeType"] == "image/png"
    assert "PATH" in env["content"][0]["text"] and "NOT_FOR_SERVERS" not in env["content"][0]["text"]
    assert "Name: Ada" in elicited["content"][1]["text"]


def test_server_filesystem(project):
    project.write("files/a.txt", "hello")
    set_up(project, command(*FILESYSTEM, ".") + "cwd = 'files'")
    calls = [["read_text_file", {"path": name}] for name in ["a.txt", "../graph.toml"]]
    read, outside, _ = results(project, *calls, ["write_file", {"path": "b.txt", "content": "Zoë"}])
    assert read["content"][0]["text"] == "hello" and outside["isError"]
    assert (project.folder / "files/b.txt").read_text() == "Zoë"


class Model:
    """Makes the next of `turns`, each a list of calls or the answer in words."""

    def __init__(self, project, provider, *turns):
        self.turns, self.requests = list(turns), []
        provider.routes["/v1/chat/completions"] = self.answer
        project.env["MODEL_URL"] = f"{provider.url}/v1"

    def answer(self, handler, request):
        self.requests.append(request.json())
        turn = self.turns.pop(0)
        message = {"role": "assistant", "content": turn}
        if not isinstance(turn, str):
            functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in turn]
            calls = [{"id": f"c{len(self.requests)}-{n}", "function": it} for n, it in enumerate(functions)]
            message = {"role": "assistant", "content": None, "tool_calls": calls}
        handler.reply({"choices": [{"message": message, "finish_reason": "stop"}]})

    def offered(self, request=0):
        return [tool["function"]["name"] for tool in self.requests[request]["tools"]]


def ask(project):
    return project.run({"messages": {"role": "user", "content": "Go."}})


def tool_messages(result):
    messages = [message for message in done(result)["messages"] if message["role"] == "tool"]
    return sorted(messages, key=lambda message: message["tool_call_id"])


def test_an_agent_uses_both_servers(project, provider):
    graph = AGENT + "tools = ['mcp:demo', 'mcp:files']\n"
    graph += "[mcp.demo]\n" + command(*EVERYTHING) + "tools = ['get-sum', 'get-tiny-image']\n"
    graph += "[mcp.files]\n" + command(*FILESYSTEM, ".") + "tools = ['write_file']\napprove = ['write_file']"
    project.write("graph.toml", graph)
    first = [("get-sum", {"a": 2, "b": 40}), ("get-sum", {}), ("get-tiny-image", {}), ("get-env", {})]
    model = Model(project, provider, first, [("write_file", {"path": "sum.txt", "content": "42"})], "Done.")
    assert question(ask(project))["question"] == "Allow write_file?"
    assert not (project.folder / "sum.txt").exists()
    total, bad, image, hidden, written = tool_messages(project.resume(True))
    assert model.offered() == ["get-sum", "get-tiny-image", "write_file"]
    assert (total["name"], total["content"]) == ("get-sum", "The sum of 2 and 40 is 42.")
    assert [it.get("status") for it in (total, bad, image, hidden, written)] == [None, "error", None, "error", None]
    assert "data:image/png;base64," in json.dumps(model.requests[1]["messages"])
    assert (project.folder / "sum.txt").read_text() == "42"


def test_an_agents_calls_show_in_the_stream_of_tools(project, provider, serve):
    project.write("graph.toml", "name = 'a'\n" + AGENT + "tools = ['mcp:s']\n[mcp.s]\n" + scripted("legacy", "echo"))
    Model(project, provider, [("echo", {"n": 1})], "Done.")
    server = serve(project.folder, MODEL_URL=project.env["MODEL_URL"])
    given = {"messages": {"role": "user", "content": "Go."}}
    _, start, end = [part.data for part in server.runs.stream(None, "a", input=given, stream_mode="tools")]
    assert start == {"event": "on_tool_start", "toolCallId": "c1-0", "name": "echo", "input": {"n": 1}}
    assert (end["event"], end["output"]["type"], end["output"]["tool_call_id"]) == ("on_tool_end", "tool", "c1-0")


def test_names_are_made_valid_and_no_tool_takes_another_s(project, provider):
    graph = AGENT + "tools = ['own', 'mcp:a', 'mcp:b']\n"
    graph += "[nodes.own]\nrun = 'own.js'\ntool = { description = 'Its own.', approve = true }\n"
    graph += "[mcp.a]\n" + scripted("legacy", "own", "echo", "x.y", "x/y", "9" * 70)
    graph += "[mcp.b]\n" + scripted("legacy", "echo", "a__echo")
    project.write("graph.toml", graph).write("own.js", "export default () => 'mine';")
    model = Model(project, provider, [("a__x_y_2", {}), ("own", {}), ("a__own", {})], "Done.")
    question(ask(project))
    assert effects(project) == []
    contents = [message["content"] for message in tool_messages(project.resume(True))]
    assert contents == ['{"tool": "x/y"}', "mine", '{"tool": "own"}']
    assert model.offered() == ["own", "a__own", "a__echo_2", "a__x_y", "a__x_y_2", "_" + "9" * 63, "b__echo", "a__echo"]


def test_a_sub_agent_is_approved_and_asked_with_nothing_repeated(project, provider):
    graph = AGENT + "tools = ['helper']\n"
    graph += "[nodes.helper]\nrun = 'std:agent'\nallow.models = ['default']\ntool.description = 'Helps.'\n"
    graph += "tools = ['mcp:s']\n[mcp.s]\n" + scripted("modern") + "approve = ['ask']"
    project.write("graph.toml", graph)
    model = Model(project, provider, [("helper", {"task": "Ask."})], [("echo", {})], [("ask", {})], "Ada.", "Done.")
    assert question(ask(project))["question"] == "Allow ask?"
    assert question(project.resume(True))["message"] == "Who is there?"
    assert [message["content"] for message in tool_messages(project.resume({"name": "Ada"}))] == ["Ada."]
    assert "Ada" in model.requests[3]["messages"][-1]["content"]
    assert effects(project) == ["echo", "ask"] and model.turns == []
