"""Osier's graphs as tools, over each transport and each generation of the protocol."""

import json
import re
import subprocess

import anyio
import pytest
from cluster import Cluster
from harness import OSIER, Server, environment, unique, until
from mcp import MCPError
from served import BOTH, GRAPHS, HELLO, MODES, User, call, eventually, message, over_http, over_stdio, refusal

pytestmark = pytest.mark.anyio


class Deployment:
    def __init__(self, kind, folder, world):
        self.kind, env = kind, {"MOCK_URL": world.url}
        if kind == "stdio":
            self.server, self.store = None, str(folder / "s.db")
        else:
            self.server = Cluster(*GRAPHS, env=env) if kind == "cluster" else Server(folder, *GRAPHS, env=env)
            self.store = self.server.store
        self.env = {**env, "OSIER_STORE": self.store}

    def connect(self, **options):
        if self.kind == "stdio":
            return over_stdio(*GRAPHS, env=self.env, **options)
        return over_http(*(self.server.urls if self.kind == "cluster" else [self.server.url]), **options)

    def osier(self, verb, graph, *arguments):
        command = [OSIER, verb, GRAPHS[0].with_stem(graph), "--json", *arguments]
        done = subprocess.run(command, capture_output=True, env=environment(None, self.env), check=False)
        return json.loads(done.stdout)


@pytest.fixture(scope="module", params=["stdio", "http", "cluster"])
def deployment(request, tmp_path_factory, world):
    deployment = Deployment(request.param, tmp_path_factory.mktemp("mcp"), world)
    yield deployment
    if deployment.server:
        deployment.server.kill()


@pytest.fixture(params=MODES)
def mode(request):
    return request.param


async def test_tools_are_listed_and_called(deployment, mode):
    async with deployment.connect(mode=mode) as client:
        assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
        work, pay, chat = (await client.list_tools()).tools
        assert (work.name, work.description, pay.description) == ("work", "Does some work.", "Runs the graph pay.")
        # The graph has a key called `resume`, so Osier's own argument gives way.
        assert list(work.input_schema["properties"]) == [
            "tag",
            "gate",
            "fail",
            "ask",
            "resume",
            "size",
            "thread_id",
            "_resume",
        ]
        assert list(work.output_schema["properties"]) == ["size", "total", "log", "thread_id", "questions"]

        result = await client.call_tool("work", {"size": 2, "resume": "!"})
        thread = result.structured_content["thread_id"]
        assert result.structured_content == {"size": 2, "log": ["prepared!"], "thread_id": thread}
        assert [json.loads(block.text) for block in result.content] == [result.structured_content]
        assert (await call(client, "work", thread_id=thread))["log"] == ["prepared!", "prepared"]
        assert (await call(client, "work", thread_id=None, _resume=False))["log"] == ["prepared"]

        assert chat.input_schema["properties"]["messages"]["type"] == "string"
        first = await client.call_tool("chat", {"messages": "hi"})
        thread = first.structured_content["thread_id"]
        assert first.content[0].text == first.structured_content["messages"] == "you said hi"
        again = await call(client, "chat", messages=[{"role": "user", "content": "more"}], thread_id=thread)
        assert again == {"messages": "you said more", "thread_id": thread}

        assert "out of kettles" in await refusal(client, "work", fail=True)
        assert "minimum of 1" in await refusal(client, "work", size=0)
        assert "`sise`" in await refusal(client, "work", sise=1)
        assert "no thread `lost`" in await refusal(client, "work", thread_id="lost")
        assert "no thread `lost`" in await refusal(client, "pay", thread_id="lost", resume=True)
        assert "belongs to the graph `chat`" in await refusal(client, "work", thread_id=thread)
        assert "not one of this tool's" in await refusal(client, "pay", thread_id=thread, resume=True)
        assert "`thread_id` must be text" in await refusal(client, "work", thread_id=7)
        assert "needs a `thread_id`" in await refusal(client, "pay", resume=True)
        assert "leave out `tag`" in await refusal(client, "pay", thread_id=thread, resume=True, tag="x")
        with pytest.raises(MCPError, match="no tool `wrok`.*`work`"):
            await client.call_tool("wrok")


@pytest.mark.filterwarnings("ignore:.*deprecated")
async def test_progress_logs_and_cancellation(deployment, mode, world):
    logs, progress = [], []

    async def on_log(log):
        logs.append((log.level, log.logger, log.data))

    async def on_progress(count, total, message):
        progress.append((count, message))

    async with deployment.connect(mode=mode, logging_callback=on_log, log_level="info") as client:
        if mode == "legacy":
            await client.set_logging_level("info")
        await client.call_tool("work", progress_callback=on_progress)
        await eventually(lambda: logs and len(progress) == 2)
        assert logs == [("info", "prepare", "preparing")]
        assert progress == [(1, "halfway"), (2, "prepare finished")]

        thread, gate, tag = (await call(client, "work"))["thread_id"], unique(), unique()
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "work", {"thread_id": thread, "tag": tag, "gate": gate})
            await eventually(lambda: world.count(f"/gate/{gate}"))
            assert "already has a run" in await refusal(client, "work", thread_id=thread)
            group.cancel_scope.cancel()
        error = await eventually(lambda: deployment.osier("state", "work", "--thread", thread)["error"])
        assert error["kind"] == "cancelled"

        world.gate(gate).set()
        assert (await call(client, "work", thread_id=thread, _resume=True))["log"] == ["prepared"] * 2
        assert world.count(f"/post/{tag}") == 1


@pytest.mark.parametrize("deployment", ["http", "cluster"], indirect=True)
def test_a_cancellation_finds_its_call_from_any_server(deployment, world):
    """Sent by hand, since the official client also closes the call's connection."""
    http, gate = deployment.server.http, unique()
    session = http.post("/mcp", json=message("initialize", **HELLO), headers=BOTH).headers["mcp-session-id"]
    headers = {**BOTH, "mcp-session-id": session}
    thread = deployment.server.thread()
    request = message("tools/call", name="work", arguments={"gate": gate, "thread_id": thread})
    with http.stream("POST", "/mcp", json=request, headers=headers) as response:
        until(lambda: world.count(f"/gate/{gate}"))
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request["id"]}}
        assert http.post("/mcp", json=cancel, headers=headers).status_code == 202
        response.read()
    until(lambda: deployment.server.statuses(thread) == ["interrupted"])
    world.gate(gate).set()


async def test_a_pause_is_put_to_the_user(deployment, mode, world):
    user, tag = User(), unique()
    async with deployment.connect(mode=mode, elicitation_callback=user) as client:
        if (deployment.kind, mode) == ("cluster", "legacy"):
            # The reply to a server's own request might go to another server, so none is sent.
            assert (await call(client, "pay", tag=tag))["questions"][0]["kind"] == "approval"
            assert not user.forms
            return

        user.replies = [{"answer": "Ada"}, {"answer": "true"}, {"answer": 3}, {"day": "Friday"}]
        days = {"type": "object", "properties": {"day": {"type": "string", "enum": ["Friday"]}}}
        asked = ["Name?", {"question": "Ship?", "to": "Oslo"}]
        asked += [{"message": "How many?", "schema": {"type": "integer"}}, {"message": "When?", "schema": days}]
        log = ["prepared"]
        for question in asked:
            log += (await call(client, "work", ask=[question]))["log"][1:]
        assert log == ["prepared", "Ada", True, 3, {"day": "Friday"}]
        assert [form.message for form in user.forms] == ["Name?", "Ship?\nto: Oslo", "How many?", "When?"]

        # Of two questions at once, one is answered and the other is left for later.
        user.replies = [{"answer": "one"}, "cancel"]
        paused = await call(client, "work", tag=tag, ask=["A?", "B?"])
        assert len(paused["questions"]) == 1
        user.replies = [{"wrong": "field"}]
        result = await client.call_tool("work", {"thread_id": paused["thread_id"], "_resume": True})
        assert "does not fit the form" in result.content[0].text
        user.replies = [{"answer": "two"}]
        done = await call(client, "work", thread_id=paused["thread_id"], _resume=True)
        assert sorted(done["log"]) == ["one", "prepared", "two"] and world.count(f"/post/{tag}") == 1

        user.replies = ["decline", {"approve": False, "reason": "too dear"}]
        assert (await call(client, "pay", tag=tag))["decision"] == {"type": "reject"}
        assert (await call(client, "pay", tag=tag))["decision"] == {"type": "reject", "message": "too dear"}
        assert user.forms[-1].message == 'Allow pay with {"euros":5}?' and world.count(f"/pay/{tag}") == 0

        user.replies = [{"approve": True}, {"continue": True}, {"continue": False}]
        paused = await call(client, "pay", tag=tag)
        assert (paused["receipts"], paused["questions"][0]["next"]) == (1, ["receipt"])
        assert world.count(f"/pay/{tag}") == 1 and not user.replies


async def test_without_forms_a_pause_waits_for_a_person(deployment, mode, world):
    tag = unique()
    async with deployment.connect(mode=mode) as client:
        result = await client.call_tool("pay", {"tag": tag})
        thread, [question] = result.structured_content["thread_id"], result.structured_content["questions"]
        assert question["actions"][0]["args"] == {"euros": 5}
        assert "Only a person can answer" in result.content[0].text
        resume = json.loads(re.search(r"call again with (\{.*\})", result.content[0].text)[1])

        yes = {"decisions": [{"type": "approve"}]}
        assert "leaves it to a person" in await refusal(client, "pay", **resume, answers={question["id"]: yes})
        assert "takes no new input" in await refusal(client, "pay", thread_id=thread, tag="other")
        assert (await call(client, "pay", **resume))["questions"] == [question]
        assert world.count(f"/pay/{tag}") == 0

        deployment.osier("resume", "pay", "--thread", thread, "--answer", json.dumps(yes))
        for receipts in 0, 1:
            paused = await call(client, "pay", **resume)
            assert (paused["receipts"], paused["questions"][0]["kind"]) == (receipts, "breakpoint")
            deployment.osier("resume", "pay", "--thread", thread)
        done = await call(client, "pay", **resume)
        assert done["receipts"] == 2 and "questions" not in done and world.count(f"/pay/{tag}") == 1
