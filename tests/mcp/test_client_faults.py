"""The client survives servers that die, hang, flood and never end."""

import threading

import pytest
from client_graph import (
    LIST,
    command,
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
from libraries.harness import KEY, done, until
from scripted_server import ScriptedServer


def test_an_unsafe_call_whose_server_dies_pauses(project):
    set_up(project, scripted())
    asked = question(project.run(given("die_once")))
    assert (asked["reason"], asked["request"]) == ("unknown-outcome", "mcp:s die_once {}")
    assert effects(project) == ["die_once"]
    assert said(done(project.resume("retry"))["results"][0]) == {"tool": "die_once"}


def test_a_server_that_dies_is_started_again(project):
    set_up(project, scripted() + "idempotent = true\nenv.SERVICE_TOKEN = '${SECRET}'")
    project.env["SECRET"] = KEY
    recovered, died, after = results(project, "die_once", "die", "echo")
    assert said(recovered) == {"tool": "die_once"} and said(after) == {"tool": "echo"}
    assert died.splitlines() == [
        "the MCP server `s` gave no result for `die`: the connection closed before it answered",
        "Its standard error ends with:",
        "\\u{1b}[31mout of cheese [redacted]",
    ]
    assert effects(project) == ["die_once", "die_once", "die", "die", "echo"]


@pytest.mark.parametrize(("tool", "processes"), [("hang", 1), ("freeze", 2)])
def test_a_call_that_hangs_is_cancelled_and_only_a_frozen_server_is_replaced(project, tool, processes):
    set_up(project, scripted() + "safe = true\ntimeout = '1s'")
    hung, after = results(project, tool, "echo")
    assert hung.endswith("it did not answer within its `timeout` of 1s")
    assert said(after) == {"tool": "echo"}
    assert "cancelled" in notes(project) and len(pids(project)) == processes


def test_an_unsafe_call_that_hangs_pauses(project):
    set_up(project, scripted() + "timeout = '1s'")
    assert question(project.run(given("hang")))["reason"] == "unknown-outcome"
    assert "did not answer within its `timeout`" in project.printed


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        (command("./no-such-program"), "no-such-program` cannot be started: No such file"),
        (
            command("sh", "-c", "echo bad flag >&2"),
            "closed before it answered\nIts standard error ends with:\nbad flag",
        ),
        (scripted("mute") + "timeout = '300ms'", "did not answer within its `timeout` of 300ms"),
        (scripted() + "cwd = 'nowhere'", "nowhere, is not a folder"),
        (scripted() + "env.A = '${OSIER_UNSET}'", "the environment variable `OSIER_UNSET` is not set"),
    ],
    ids=["missing", "exits", "mute", "cwd", "variable"],
)
def test_a_server_that_does_not_start_is_an_error_and_no_pause(project, server, cause):
    set_up(project, server)
    assert cause in results(project, "echo")[0]


def test_a_server_that_exits_at_the_version_probe_is_started_the_old_way(project):
    set_up(project, scripted("brittle"))
    assert said(results(project, "echo")[0]) == {"tool": "echo"}


@pytest.mark.parametrize(("mode", "limit"), [("endless", "1000 pages"), ("bloated", "16 MiB")])
def test_a_list_that_never_ends_is_refused(project, mode, limit):
    set_up(project, scripted(mode))
    refusal, after = results(project, LIST, "echo")
    assert refusal.startswith("the MCP server `s` did not list its tools") and refusal.endswith(f"limit of {limit}")
    assert said(after) == {"tool": "echo"}


@pytest.mark.parametrize("transport", ["command", "url"])
def test_a_huge_reply_is_an_error_and_the_next_call_works(project, provider, transport):
    provider.routes["/mcp"] = ScriptedServer(project.folder).route
    set_up(project, scripted() if transport == "command" else f"url = '{provider.url}/mcp'")
    huge, after = results(project, "huge", "echo")
    assert "its reply is past the size limit of 16 MiB" in huge
    assert said(after) == {"tool": "echo"}


def test_replies_that_come_after_the_journal_is_full_are_not_stored(project):
    set_up(project, scripted())
    result = project.run(given(*[["huge", {"mib": 15}]] * 8, together=True))
    assert result["error"]["kind"] == "limit" and "journal" in result["error"]["message"]
    assert (project.folder / ".osier/osier.db").stat().st_size < 90 << 20


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
def test_replies_over_http_count_as_calls_in_flight(project, provider, content_type):
    server, ended = ScriptedServer(project.folder), threading.Event()

    def unfinished():
        yield from [":" + "x" * (1 << 20) + "\n"] * 14
        ended.wait(60)

    def route(handler, request):
        if request.method != "POST" or request.json()["method"] != "tools/call":
            return server.route(handler, request)
        return handler.stream(unfinished(), content_type)

    provider.routes["/mcp"] = route
    set_up(project, f"url = '{provider.url}/mcp'")
    code = """export default (_, ctx) =>
      Promise.race([1, 2, 3, 4, 5].map(() => ctx.mcp("s", "huge"))).catch((error) => ctx.emit(error.message));"""
    with project.write("work.js", code).start() as run:
        is_refused = any("passed the calls in flight limit of 64 MiB" in line for line in run.stdout)
        run.kill()
    ended.set()
    assert is_refused


def test_noise_on_both_outputs_blocks_nothing(project):
    set_up(project, scripted())
    assert said(results(project, "flood")[0]) == {"tool": "flood"}
    assert "noise" not in project.printed


@pytest.mark.parametrize(("status", "pauses"), [(None, True), (504, True), (429, False), (500, False)])
def test_over_http_only_a_call_that_may_have_run_unseen_pauses(project, provider, status, pauses):
    server = ScriptedServer(project.folder)

    def route(handler, request):
        if request.method != "POST" or request.json()["method"] != "tools/call":
            return server.route(handler, request)
        return handler.reply(b"", status) if status else handler.stream([": the stream ends with no reply\n\n"])

    provider.routes["/mcp"] = route
    result = set_up(project, f"url = '{provider.url}/mcp'").run(given("echo"))
    if pauses:
        assert question(result)["reason"] == "unknown-outcome"
    else:
        assert f"it answered {status}" in done(result)["results"][0]
    assert sum(b"tools/call" in request.body for request in provider.requests) == 1


def test_a_server_and_its_children_end_with_a_host_that_is_killed(project):
    set_up(project, scripted("stubborn"))
    with project.start(given("hang")) as run:
        until(lambda: effects(project) == ["hang"])
        assert [is_running(pid) for pid in pids(project)] == [True, True]
        run.kill()
    until(lambda: not any(map(is_running, pids(project))), 15)
