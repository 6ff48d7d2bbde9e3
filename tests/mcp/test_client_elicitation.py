"""A server's question becomes a pause. Each `project.resume` is a new process, and `serve` is one that stays."""

import sys

import pytest
from client_graph import command, effects, given, question, said, scripted, set_up
from libraries.harness import done
from programs import HERE
from scripted_server import FORM, ScriptedServer

ASKED = {"reason": "elicitation", "server": "s", "tool": "ask_twice", "message": "Who is there?", "schema": FORM}


def accepted(name):
    return {"action": "accept", "content": {"name": name}}


@pytest.fixture(params=["command", "url"])
def server_for(request, project, provider):
    def settings(mode):
        provider.routes["/mcp"] = ScriptedServer(project.folder, mode).route
        return scripted(mode) if request.param == "command" else f"url = '{provider.url}/mcp'\n"

    return settings


def test_a_call_that_returns_its_questions_goes_on_in_any_process(project, server_for):
    set_up(project, server_for("modern"))
    assert question(project.run(given("echo", "ask_twice"))) == ASKED
    assert "is not of type" in question(project.resume({"name": 1}))["problem"]
    assert question(project.resume({"name": "Ada"}))["message"] == "And who else?"
    assert said(done(project.resume(False))["results"][1]) == [accepted("Ada"), {"action": "decline"}]
    assert effects(project) == ["echo", "ask_twice"]


def test_an_open_call_that_was_cut_off_runs_again_only_if_a_person_says_so(project, server_for):
    set_up(project, server_for("legacy"))
    assert question(project.run(given("ask")))["message"] == "Who is there?"
    lost = question(project.resume({"name": "Ada"}))
    assert lost["reason"] == "unknown-outcome" and '"retry" runs it again from its start' in lost["message"]
    assert effects(project) == ["ask"]
    assert said(done(project.resume("retry"))["results"][0]) == [accepted("Ada")]
    assert effects(project) == ["ask", "ask"]


def test_a_state_that_the_server_refuses_cuts_the_call_off(project):
    set_up(project, scripted("modern"))
    question(project.run(given(["ask_twice", {"sealed": True}])))
    assert "cut off at its question" in question(project.resume({"name": "Ada"}))["message"]
    assert question(project.resume("retry"))["message"] == "And who else?"
    assert question(project.resume({"name": "Bob"}))["reason"] == "unknown-outcome"
    assert effects(project) == ["ask_twice"] * 2
    assert said(done(project.resume("retry"))["results"][0]) == [accepted("Ada"), accepted("Bob")]


@pytest.mark.parametrize(("tool", "protocol"), [("resolved", "auto"), ("inline", "legacy")])
def test_a_server_on_the_python_sdk(project, tool, protocol):
    set_up(project, command(sys.executable, HERE / "python_server.py") + f"safe = true\nprotocol = '{protocol}'")
    assert question(project.run(given(tool)))["message"] == "Who?"
    assert done(project.resume({"name": "Ada"}))["results"][0]["structuredContent"] == {"result": "Ada is 3"}


@pytest.mark.parametrize("mode", ["legacy", "modern"])
def test_declining_does_not_run_a_cut_off_call_again(project, mode):
    set_up(project, scripted(mode))
    question(project.run(given(["ask", {"sealed": True}])))
    assert done(project.resume(False))["results"][0].startswith("A person declined the tool's question")
    assert effects(project) == ["ask"]


def test_an_idempotent_call_runs_again_and_is_given_the_answers_so_far(project):
    set_up(project, scripted() + "idempotent = true\napprove = true")
    assert question(project.run(given("ask_twice")))["question"] == "Allow ask_twice?"
    assert question(project.resume(True)) == ASKED
    assert question(project.resume({"name": "Ada"}))["message"] == "And who else?"
    assert said(done(project.resume(accepted("Bob")))["results"][0]) == [accepted("Ada"), accepted("Bob")]
    assert effects(project) == ["ask_twice"] * 3


def test_a_process_that_stays_answers_the_open_calls_of_each_thread(project, server_for, serve):
    set_up(project, server_for("legacy"))
    server = serve(project.folder)
    threads = {name: server.thread() for name in ["Ada", "Bob"]}
    for name, thread in threads.items():
        paused = server.runs.wait(thread, "calls", input=given(["ask_twice", {"who": name}]))
        assert paused["__interrupt__"][0]["value"]["message"] == f"Who is {name}?"
    for name, thread in reversed(threads.items()):
        server.runs.wait(thread, "calls", command={"resume": {"name": name}})
        [result] = server.runs.wait(thread, "calls", command={"resume": {"action": "cancel"}})["results"]
        assert said(result) == [accepted(name), {"action": "cancel"}]
    assert effects(project) == ["ask_twice"] * 2


def answer_all(server, state, thread):
    """Answers "Who is NAME?" with that name."""
    while "__interrupt__" in state:
        name = state["__interrupt__"][0]["value"]["message"].removeprefix("Who is ")[:-1]
        state = server.runs.wait(thread, "calls", command={"resume": {"name": name}})
    return [said(result)[0] for result in state["results"]]


@pytest.mark.parametrize("case", ["url", "command", "command, one at a time"])
def test_questions_that_come_together_never_reach_the_wrong_call(project, provider, serve, case):
    provider.routes["/mcp"] = ScriptedServer(project.folder).route
    takes_turns = "one at a time" in case
    set_up(project, f"url = '{provider.url}/mcp'" if case == "url" else scripted() + "parallel = false" * takes_turns)
    server = serve(project.folder)
    thread = server.thread()
    calls = [["ask", {"who": name, "together": not takes_turns}] for name in ["Ada", "Bob"]]
    answers = answer_all(server, server.runs.wait(thread, "calls", input=given(*calls, together=True)), thread)
    refused = [answer for answer, name in zip(answers, ["Ada", "Bob"], strict=True) if answer != accepted(name)]
    assert len(refused) == (case == "command") and all("set `parallel = false`" in answer for answer in refused)
    assert effects(project) == ["ask", "ask"] + ["refused"] * len(refused)
