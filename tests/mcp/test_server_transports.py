"""What is particular to `/mcp` or to `osier mcp`, and their options."""

import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from harness import OSIER, environment, unique, until
from mcp import types
from served import BOTH, FOLDER, GRAPHS, HELLO, MODES, User, call, message, over_http, over_stdio, refusal

pytestmark = pytest.mark.anyio


def result_of(response):
    if response.headers["content-type"] == "application/json":
        return response.json()["result"]
    return json.loads(response.text.rpartition("data: ")[2])["result"]


def call_with_forms(server, tool, **params):
    meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {"elicitation": {}}}
    meta = {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()}
    headers = {**BOTH, "mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": tool}
    request = message("tools/call", name=tool, _meta=meta, **params)
    return result_of(server.http.post("/mcp", json=request, headers=headers))


async def test_the_guard_and_the_limits_cover_mcp(serve, world):
    server = serve(*GRAPHS, "--max-runs", "1", "--allow-origin", "http://app.test", key="secret")
    key, hello = {**BOTH, "x-api-key": "secret"}, message("initialize", **HELLO)
    assert server.http.post("/mcp", json=hello, headers=BOTH).status_code == 401
    assert server.http.post("/mcp", json=hello, headers={**key, "origin": "http://other.test"}).status_code == 403
    allowed = server.http.post("/mcp", json=hello, headers={**key, "origin": "http://app.test", "host": "osier.test"})
    assert allowed.status_code == 200 and "mcp-session-id" in allowed.headers["access-control-expose-headers"]
    assert server.http.post("/mcp", content=b" " * (17 << 20), headers=key).status_code == 413
    as_json = {**key, "content-type": "application/json"}
    for body in b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"method": 1}':
        assert server.http.post("/mcp", content=body, headers=as_json).status_code in (400, 415), body[:20]
    unknown = {**key, "mcp-session-id": "made-up"}
    assert server.http.post("/mcp", json=message("tools/list"), headers=unknown).status_code == 404

    gate = unique()
    server.runs.create(server.thread(), "work", input={"gate": gate})
    async with over_http(server.url, headers={"authorization": "Bearer secret"}) as client:
        assert "the server is full" in await refusal(client, "work")
    world.gate(gate).set()


def test_it_takes_what_langgraphs_server_takes(serve, world):
    """No handshake or session, only JSON accepted, and a context beside the arguments."""
    server = serve(*GRAPHS)
    request = message("tools/call", name="work", context={"suffix": "!"}, _meta={"progressToken": 1})
    for path, accept in ("/mcp", "application/json"), ("/mcp/", "*/*"):
        response = server.http.post(path, json=request, headers={"accept": accept})
        assert response.json()["result"]["structuredContent"]["log"] == ["prepared!"]
    assert server.http.get("/mcp", headers=BOTH).status_code == 405

    # A slow call's response begins at once, in either form.
    for headers in {"accept": "application/json"}, BOTH:
        gate = unique()
        request = message("tools/call", name="work", arguments={"gate": gate})
        with server.http.stream("POST", "/mcp", json=request, headers=headers) as response:
            world.gate(gate).set()
            response.read()
        assert result_of(response)["structuredContent"]["log"] == ["prepared"]


def test_an_answer_that_is_sent_again_acts_once_even_after_a_restart(serve, world):
    server, tag = serve(*GRAPHS), unique()
    session = server.http.post("/mcp", json=message("initialize", **HELLO), headers=BOTH).headers["mcp-session-id"]
    asked = call_with_forms(server, "pay", arguments={"tag": tag})
    server.kill()
    server.start()
    listed = server.http.post("/mcp", json=message("tools/list"), headers={**BOTH, "mcp-session-id": session})
    assert len(result_of(listed)["tools"]) == 3

    def send_twice(asked, **fields):
        replies = {key: {"action": "accept", "content": fields} for key in asked["inputRequests"]}
        retry = {"requestState": asked["requestState"], "inputResponses": replies}
        first, second = (call_with_forms(server, "pay", **retry) for _ in range(2))
        assert first == second
        return first

    first_stop = send_twice(asked, approve=True)
    second_stop = send_twice(first_stop, **{"continue": True})
    assert send_twice(second_stop, **{"continue": True})["structuredContent"]["receipts"] == 2
    assert world.count(f"/pay/{tag}") == 1


def test_a_server_that_stops_ends_its_streams_and_finishes_its_calls(serve, world):
    server, gate = serve(*GRAPHS), unique()
    session = server.http.post("/mcp", json=message("initialize", **HELLO), headers=BOTH).headers["mcp-session-id"]
    headers, request = {**BOTH, "mcp-session-id": session}, message("tools/call", name="work", arguments={"gate": gate})
    with server.http.stream("GET", "/mcp", headers=headers) as changes, ThreadPoolExecutor() as pool:
        slow = pool.submit(server.http.post, "/mcp", json=request, headers=headers)
        until(lambda: world.count(f"/gate/{gate}"))
        server.process.terminate()
        changes.read()
        world.gate(gate).set()
        assert result_of(slow.result())["structuredContent"]["log"] == ["prepared"]
    assert server.process.wait(10) == 0


@pytest.mark.parametrize("allowed", ["questions", "all"])
async def test_a_model_answers_what_it_is_allowed_to(serve, world, allowed):
    tag = unique()
    async with over_http(serve(*GRAPHS, "--model-answers", allowed).url) as client:

        def answering(paused, answer):
            return {"thread_id": paused["thread_id"], "answers": {paused["questions"][0]["id"]: answer}}

        paused = await call(client, "work", ask=["Name?"])
        assert (await call(client, "work", **answering(paused, None)))["log"] == ["prepared", None]
        assert "no pending question" in await refusal(client, "work", **answering(paused, "again"))

        approval = answering(await call(client, "pay", tag=tag), {"decisions": [{"type": "approve"}]})
        if allowed == "questions":
            assert "leaves it to a person" in await refusal(client, "pay", **approval)
            action = {"action": "pay"}
            for question in {"reason": "unknown-outcome"}, {"action_requests": [action]}, [{"action_request": action}]:
                paused = await call(client, "work", ask=[question])
                assert "leaves it to a person" in await refusal(client, "work", **answering(paused, "retry"))
        else:
            paused = await call(client, "pay", **approval)
            assert "only answer to a breakpoint" in await refusal(client, "pay", **answering(paused, False))
            assert (await call(client, "pay", **answering(paused, True)))["receipts"] == 1
        assert world.count(f"/pay/{tag}") == (allowed == "all")


async def test_an_agents_approval_is_a_form(serve):
    user = User({"approve": True}, {"approve": False, "reason": "not now"})
    async with over_http(serve(FOLDER / "agent.toml").url, elicitation_callback=user) as client:
        assert (await call(client, "agent", messages="use a tool"))["messages"] == "you said 2"
        assert "not now" in (await call(client, "agent", messages="use a tool"))["messages"]
    assert user.forms[0].message.startswith('Allow add with {"x":1}?')


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("transport", ["http", "stdio"])
async def test_a_reload_updates_the_list(serve, world, tmp_path, transport, mode):
    graph = shutil.copytree(FOLDER, tmp_path / "graphs") / "work.toml"
    changed = anyio.Event()

    async def on_message(received):
        if isinstance(received, types.ToolListChangedNotification):
            changed.set()

    def edit():
        graph.write_text(graph.read_text().replace("Does some work.", "Does more."))

    options = {"mode": mode, "message_handler": on_message}
    if transport == "http":
        connection = over_http(serve(graph, "--watch").url, **options)
    else:
        connection = over_stdio(graph, "--watch", env={"MOCK_URL": world.url}, **options)
    async with connection as client:
        await call(client, "work")
        with anyio.fail_after(60):
            if mode == "legacy":
                edit()
                await changed.wait()
            else:
                async with client.listen(tools_list_changed=True) as changes:
                    edit()
                    await anext(aiter(changes))
        assert (await client.list_tools()).tools[0].description == "Does more."


async def test_stdio_finds_a_graphs_files_from_any_folder(project):
    project.write(".env", "GREETING=hello\n")
    project.write("node.js", "export default (_, ctx) => ({ said: `${process.env.GREETING} ${ctx.context.user}` });")
    graph = 'name = "say it/now"\nstart = "say"\nstate.said = "replace"\nenv.GREETING = "${GREETING}"\n'
    project.write("graph.toml", graph + 'nodes.say.run = "node.js"\n')
    project.write("broken.js", "export default {{")
    project.write("broken.toml", 'start = "n"\nstate.x = "replace"\nnodes.n.run = "broken.js"\n')
    arguments = project.folder, project.folder / "broken.toml", "--context", '{"user": "Ada"}'
    async with over_stdio(*arguments) as client:
        assert (await call(client, "say_itnow"))["said"] == "hello Ada"
        assert "broken.js" in await refusal(client, "broken")
    assert (project.folder / ".osier" / "osier.db").exists()


@pytest.mark.parametrize("ending", ["end of input", "SIGTERM"])
def test_stdio_prints_only_the_protocol_and_cancels_its_calls_at_the_end(tmp_path, world, ending):
    env = environment(None, {"MOCK_URL": world.url, "OSIER_STORE": str(tmp_path / "s.db"), "OSIER_LOG": "debug"})
    command, gate = [OSIER, "mcp", GRAPHS[0], "--json"], unique()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes, env=env, text=True) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        held = {**message("tools/call", name="work", arguments={"gate": gate}), "id": 2}
        lines = [message("initialize", **HELLO), {"jsonrpc": "2.0", "method": "notifications/initialized"}, held]
        print(*map(json.dumps, lines), sep="\n", file=process.stdin, flush=True)
        until(lambda: world.count(f"/gate/{gate}"))

        process.terminate() if ending == "SIGTERM" else process.stdin.close()
        printed = [json.loads(line) for line in process.stdout]
        watchdog.cancel()
    world.gate(gate).set()
    assert process.returncode == 0 and printed[0]["result"]["serverInfo"]["name"] == "osier"
    [thread] = json.loads(subprocess.check_output([OSIER, "threads", GRAPHS[0], "--json"], env=env))
    assert thread["error"]["kind"] == "cancelled"


def test_integers_of_any_length_stay_exact(serve, project):
    project.write("node.py", "def add(state):\n    return {'sum': state['n'] + 1}\n")
    graph = 'name = "add"\nstart = "add"\noutput = ["sum"]\nstate = { n = "replace", sum = "replace" }\n'
    project.write("graph.toml", graph + 'nodes.add.run = "node.py"\n')
    server = serve(project.folder)
    # The first two are the same as floats.
    numbers = [10**30, 10**30 + 1, 2**64 - 2]
    calls = [{**message("tools/call", name="add", arguments={"n": n}), "id": str(n)} for n in numbers]
    results = [(n, result_of(server.http.post("/mcp", json=call, headers=BOTH))) for n, call in zip(numbers, calls)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([OSIER, "mcp", project.folder], **pipes, env=server.env, text=True) as process:
        print(*map(json.dumps, [message("initialize", **HELLO), *calls]), sep="\n", file=process.stdin, flush=True)
        _, *replies = (json.loads(process.stdout.readline()) for _ in range(1 + len(calls)))
    for n, result in results + [(int(reply["id"]), reply["result"]) for reply in replies]:
        *notes, fields = (block["text"] for block in result["content"])
        assert json.loads(fields)["sum"] == n + 1
        assert bool(notes) == (result["structuredContent"]["sum"] != n + 1) == (n > 2**64)
