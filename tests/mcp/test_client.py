"""Nodes call MCP servers: grants, approvals, the journal and secrets."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest
from client_graph import (
    GRAPH,
    LIST,
    NODE,
    effects,
    given,
    is_running,
    notes,
    pids,
    question,
    results,
    said,
    scripted,
    set_up,
)
from libraries.harness import KEY, OSIER, done, until
from scripted_server import TOOLS, ScriptedServer, text


def test_one_process_serves_calls_that_overlap_and_a_list_in_pages(project):
    set_up(project, scripted())
    first, second, listed = results(project, ["meet", {"n": 1}], ["meet", {"n": 2**53 - 1}], LIST, together=True)
    assert (said(first), said(second)) == ({"tool": "meet", "n": 1}, {"tool": "meet", "n": 2**53 - 1})
    assert listed == [{"name": name, "inputSchema": {"type": "object"}, "approve": False} for name in TOOLS]
    assert len(pids(project)) == 1


def test_only_granted_servers_and_tools_are_reached(project):
    set_up(project, scripted() + "tools = ['echo']\n[mcp.other]\n" + scripted())
    hidden, other, others = results(project, "die", ["echo", {}, "other"], [None, {}, "other"])
    assert hidden == "the tool `die` is not granted; add it to `tools` in `[mcp.s]`"
    assert other == others == "the MCP server `other` is not granted; add it to the node's `allow.mcp`"
    assert notes(project) == []
    assert [tool["name"] for tool in results(project, LIST)[0]] == ["echo"]


def test_each_call_waits_for_its_own_approval_and_runs_once(project):
    set_up(project, scripted() + "approve = ['echo']")
    asked = question(project.run(given("leak", *[["echo", {"n": 1}]] * 4)))
    assert (asked["question"], asked["action_requests"][0]["args"]) == ("Allow echo?", {"n": 1})
    assert "problem" in question(project.resume(7))
    assert effects(project) == ["leak"]
    for answer in [True, {"approved": True, "arguments": {"n": 2}}, "too dear"]:
        assert question(project.resume(answer)) == asked
    _, approved, edited, declined, answered = done(project.resume({"type": "respond", "message": "3"}))["results"]
    assert (said(approved)["n"], said(edited)["n"], said(answered)) == (1, 2, 3)
    assert declined == "A person declined this call, saying: too dear"
    assert effects(project) == ["leak", "echo", "echo"]


def test_a_refusal_holds_though_the_graph_no_longer_asks_for_approval(project):
    question(set_up(project, scripted() + "approve = ['echo']").run(given("echo")))
    assert done(set_up(project, scripted()).resume(False))["results"] == ["A person declined this call."]
    assert effects(project) == []


def test_a_misspelt_name_in_approve_stops_every_call(project):
    set_up(project, scripted() + "approve = ['ecoh']")
    [refusal] = results(project, "echo")
    assert "its `approve` in the graph file has `ecoh`, which it does not offer" in refusal
    assert effects(project) == []


def test_a_replay_sees_the_list_that_the_first_run_saw(project):
    set_up(project, scripted("legacy", "echo", "old") + "approve = true")
    question(project.run(given(LIST, "echo")))
    set_up(project, scripted("legacy", "echo", "new") + "approve = true")
    assert [tool["name"] for tool in done(project.resume(True))["results"][0]] == ["echo", "old"]


def test_a_list_is_stored_once_for_all_the_tasks_that_get_it(project):
    graph = GRAPH.replace('allow.mcp = ["s"]', 'allow.mcp = ["s"]\ngoto = ["work"]')
    project.write("graph.toml", graph + scripted("legacy", "x" * 50_000))
    code = """export default async ({ results = [] }, ctx) => {
      const [{ name }] = await ctx.mcpTools("s");
      if (results.length < 9) ctx.goto("work");
      else ctx.interrupt("Go on?");
      return { results: [...results, name.length] };
    };"""
    question(project.write("work.js", code).run())
    with closing(sqlite3.connect(project.env["OSIER_STORE"])) as store:
        [[journalled]] = store.execute("SELECT sum(length(body)) FROM notes")
    assert journalled < 50_000
    project.osier("prune", "--keep", "1", thread=None)
    project.write("graph.toml", graph + scripted("legacy", "other"))
    assert done(project.resume(True))["results"] == [50_000] * 10


@pytest.mark.parametrize("mark", ["", "safe = true", "idempotent = ['hang']"])
def test_after_a_kill_only_a_marked_call_is_made_again_without_asking(project, mark):
    set_up(project, scripted() + mark)
    with project.start(given("echo", "hang")) as run:
        until(lambda: "hang" in effects(project))
        run.kill()
    resumed = project.resume()
    if not mark:
        assert question(resumed)["reason"] == "unknown-outcome"
        resumed = project.resume({"response": text({"tool": "hang"})})
    assert [said(result)["tool"] for result in done(resumed)["results"]] == ["echo", "hang"]
    assert effects(project) == ["echo", "hang"] + ["hang"] * bool(mark)


@pytest.mark.parametrize("transport", ["command", "url"])
def test_a_secret_reaches_the_server_and_nothing_else(project, provider, transport):
    provider.routes["/mcp"] = ScriptedServer(project.folder).route
    if transport == "url":
        set_up(project, f"url = '{provider.url}/mcp'\nheaders.Authorization = 'Bearer ${{SECRET}}'")
    else:
        set_up(project, scripted() + "env.SERVICE_TOKEN = '${SECRET}'")
    project.env.update(SECRET=KEY, OSIER_LOG="trace")
    leaked, refused = results(project, "leak", "refuse")
    assert leaked == {
        "content": [{"type": "text", "text": "it is [redacted]"}],
        "structuredContent": {"[redacted]": ["[redacted]"]},
        "isError": True,
    }
    assert refused == "the MCP server `s` failed to run `refuse`: no use for [redacted] (error -32601)"
    project.osier("check", thread=None)
    project.assert_has_no_key()


@pytest.mark.parametrize(("path", "query"), [(f"/s/{KEY}/mcp", ""), ("/mcp", f"?key={KEY}")])
def test_an_error_page_does_not_give_away_a_key_in_the_address(project, provider, path, query):
    provider.routes[path] = lambda handler, request: handler.reply(f"Cannot POST {request.path}".encode(), 404)
    set_up(project, "url = '${ADDRESS}'").env["ADDRESS"] = provider.url + path + query
    assert "Cannot POST " + (path + query).replace(KEY, "[redacted]") in results(project, "echo")[0]
    project.assert_has_no_key()


def test_requests_go_through_the_proxy_and_follow_no_redirect(project, provider):
    provider.routes["http://tools.test/mcp"] = ScriptedServer(project.folder).route
    provider.routes["/moved"] = lambda handler, _: handler.reply(b"", 307, [("location", "/echo")])
    project.env = {name: value for name, value in project.env.items() if not name.lower().endswith("_proxy")}
    project.env["HTTP_PROXY"] = provider.url
    set_up(project, "url = 'http://tools.test/mcp'\nprivate = true")
    assert said(results(project, "echo")[0]) == {"tool": "echo"}
    set_up(project, f"url = '{provider.url}/moved'")
    assert "307 Temporary Redirect; redirects are not followed" in results(project, "echo")[0]
    assert "/echo" not in [request.path for request in provider.requests]


def test_check_shows_a_command_and_starts_nothing(project):
    set_up(project, "command = 'node server.js'\nenv.TOKEN = '${UNSET_TOKEN}'\ntools = ['a', 'b']\napprove = 'b'")
    shown = subprocess.run(
        [OSIER, "check", project.folder], env=project.env, capture_output=True, text=True, check=True
    )
    assert "mcp s (only a, b; approve b)" in shown.stdout
    assert "The MCP server `s` runs outside the sandbox, with your privileges: node server.js" in shown.stdout
    assert "needs the variable `UNSET_TOKEN`" in shown.stdout
    [server] = project.osier("check", thread=None)["mcp_servers"]
    assert server == {"name": "s", "command": ["node", "server.js"], "sandboxed": False}


def test_a_built_graph_finds_the_server_beside_its_source(project):
    program, _, script = json.loads(scripted().removeprefix("command = "))
    (project.folder / "server.py").symlink_to(script)
    set_up(project, f"command = '{program}'\nargs = ['server.py']")
    project.osier("build", thread=None)
    assert notes(project) == []
    project.graph = project.folder / "dist"
    assert said(results(project, "echo")[0]) == {"tool": "echo"}
    assert effects(project) == ["echo"]


def test_a_reload_ends_a_server_only_if_its_command_changed(project, serve):
    set_up(project, scripted())
    server = serve(project.folder, "--watch")

    def listed():
        return [tool["name"] for tool in server.runs.wait(None, "calls", input=given(LIST))["results"][0]]

    assert listed() == TOOLS
    project.write("graph.toml", GRAPH + scripted() + "tools = ['echo']")
    until(lambda: listed() == ["echo"])
    [first] = pids(project)
    project.write("graph.toml", GRAPH + scripted("legacy", "other"))
    until(lambda: listed() == ["other"])
    until(lambda: not is_running(first), 10)


def test_a_retry_of_a_python_node_repeats_only_its_safe_calls(project):
    graph = GRAPH.replace('run = "work.js"', 'run = "work.py#work"\nretry = { attempts = 2, backoff = "1ms" }')
    project.write("graph.toml", graph + scripted("legacy", "read", "set", "add") + "safe = 'read'\nidempotent = 'set'")
    code = "def work(state, ctx):\n    [ctx.mcp('s', tool['name']) for tool in ctx.mcp_tools('s')]\n    raise OSError"
    assert project.write("work.py", code).run()["status"] == "failed"
    assert effects(project) == ["read", "set", "add", "read"]


def test_a_python_node_gets_a_host_error_and_sends_no_rounded_integer(project):
    project.write("graph.toml", GRAPH.replace("work.js", "work.py#work") + scripted())
    code = """
def attempt(ctx, tool, arguments):
    try:
        return ctx.mcp("s", tool, arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"

def work(state, ctx):
    return {"results": [attempt(ctx, *call) for call in state["calls"]]}
"""
    exact = {"n": [2**64 - 1, -(2**63), 1e30], "text": str(2**64)}
    project.write("work.py", code)
    refused, sent, long = results(project, "refuse", ["echo", exact], ["echo", {"a": [{}], "n": [2**64]}])
    assert refused.startswith("HostError: ") and said(sent) == {"tool": "echo", **exact}
    assert f"the integer {2**64} does not fit in 64 bits" in long
    assert effects(project) == ["refuse", "echo"]


def test_a_dry_run_replays_calls_and_makes_none(project, serve):
    set_up(project, scripted())
    server = serve(project.folder, key="secret")
    server.runs.wait(server.thread(), "calls", input=given(LIST, "echo"))

    def dry_run(code):
        project.write("upload/new.js", code)
        ran = server.osier("swap", "calls", "work", project.folder / "upload/new.js", "--dry-run", "--json")
        return ran.stdout + ran.stderr

    assert '"differs":false' in dry_run(NODE)
    assert '"differs":true' in dry_run("export default (_, ctx) => ctx.mcp('s', 'leak');")
    assert effects(project) == ["echo"]
