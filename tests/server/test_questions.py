"""Questions that time out, and questions that are answered while their run works."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial

import pytest
from cluster import Cluster
from harness import GRAPHS, Server, unique, until

GRAPH = GRAPHS / "questions"
DAY = 86_400_000


@pytest.fixture(scope="module", params=["alone", "cluster"])
def server(request, tmp_path_factory, world):
    env = {"MOCK_URL": world.url}
    if request.param == "alone":
        server = Server(tmp_path_factory.mktemp("questions"), GRAPH, GRAPH / "below.toml", env=env)
    else:
        server = Cluster(GRAPH, GRAPH / "below.toml", env=env)
    yield server
    server.kill()


def start(server, graph="questions", **values):
    """Starts a run, and returns its thread and its question."""
    thread = server.thread()
    server.runs.create(thread, graph, input={"tag": thread, **values})
    [question] = until(lambda: server.threads.get_state(thread)["interrupts"])
    return thread, question


def pause(server, timeout):
    thread = server.thread()
    values = {"tag": thread, "options": {"timeout": timeout, "default": "no"}}
    [question] = server.runs.wait(thread, "questions", input=values)["__interrupt__"]
    return thread, question


def answer(server, thread, question, value="yes", graph="questions", **options):
    return server.runs.create(thread, graph, command={"resume": {question["id"]: value}}, **options)["run_id"]


def told(world, thread):
    return [path.rpartition("/")[2] for path in world.requests if path.startswith(f"/told/{thread}/")]


def settle(server, thread):
    until(lambda: server.threads.get(thread)["status"] == "idle")
    return server.log_of(thread)


def is_parked(server, thread, graph="questions"):
    return server.http.get("/inspector/api/state", params={"graph": graph, "thread": thread}).json().get("wakes_at")


def inbox(server):
    threads = server.http.get("/inspector/api/threads", params={"status": "paused"}).json()["threads"]
    return {thread["thread"]: [question["value"] for question in thread["interrupts"]] for thread in threads}


def test_a_question_times_out_by_itself_and_a_late_answer_is_told_so(server, world):
    before = time.time()
    thread, question = pause(server, 1000)
    deadline = datetime.fromisoformat(question["deadline"]).timestamp()
    assert before + 0.99 <= deadline <= time.time() + 1

    assert settle(server, thread) == ["no", "worked"]
    assert time.time() >= deadline
    assert (told(world, thread), server.statuses(thread)) == (["no"], ["success", "success"])
    for late in ["yes", {question["id"]: "yes"}]:
        with pytest.raises(Exception, match=f"question {question['id']} of the node `ask` timed out at"):
            server.runs.wait(thread, "questions", command={"resume": late})


def test_a_deadline_neither_makes_a_thread_busy_nor_outlives_its_question(server, world):
    threads = [pause(server, 4000) for _ in range(5)]
    answered, edited, skipped, replaced, deleted = (thread for thread, _ in threads)
    assert server.threads.get(answered)["status"] == "interrupted"
    resume = {"command": {"resume": "yes"}, "multitask_strategy": "reject"}
    assert server.runs.wait(answered, "questions", **resume)["log"] == ["yes", "worked"]
    server.threads.update_state(edited, {"log": ["edited"]})
    server.threads.update_state(skipped, {"log": ["skipped"]}, as_node="ask")
    server.runs.wait(replaced, "questions", input={"options": {"timeout": DAY, "default": "later"}})
    server.threads.delete(deleted)

    assert settle(server, edited) == ["worked", "edited", "no"]
    last, _ = pause(server, 1500)
    settle(server, last)
    assert [told(world, thread) for thread, _ in threads] == [["yes"], ["no"], [], [], []]
    assert [len(server.statuses(thread)) for thread in (answered, skipped, replaced)] == [2, 1, 2]
    assert server.threads.get(replaced)["status"] == "interrupted"


def test_rolling_back_an_answer_brings_its_deadline_back(server, world):
    def roll_back(is_late):
        thread, question = pause(server, 4000)
        run = answer(server, thread, question, "wait")
        until(lambda: is_parked(server, thread))
        if is_late:
            time.sleep(max(0, datetime.fromisoformat(question["deadline"]).timestamp() + 1 - time.time()))
        server.runs.cancel(thread, run, action="rollback", wait=True)
        assert settle(server, thread) == ["no", "worked"]
        assert (told(world, thread), server.statuses(thread)) == (["wait", "no"], ["success", "success"])

    with ThreadPoolExecutor() as pool:
        list(pool.map(roll_back, [False, True]))


def test_a_question_is_seen_and_answered_while_a_sibling_works(server, world):
    thread, gate = server.thread(), unique()
    stream = server.runs.stream(thread, "questions", input={"tag": thread, "gate": gate}, stream_mode="updates")
    [question] = next(part.data["__interrupt__"] for part in stream if "__interrupt__" in part.data)
    assert server.threads.get_state(thread)["tasks"][0]["interrupts"] == [question]
    assert server.threads.get(thread)["status"] == "busy"
    assert inbox(server)[thread] == ["sure?"]

    run = answer(server, thread, question)
    assert next(stream).data == {"ask": {"log": ["yes"]}}
    assert server.threads.get_state(thread)["interrupts"] == []
    assert thread not in inbox(server)
    world.gate(gate).set()
    assert [part.data for part in stream] == [{"work": {"log": ["worked"]}}]
    assert server.runs.join(thread, run)["log"] == ["yes", "worked"]
    assert (told(world, thread), server.statuses(thread)) == (["yes"], ["success", "success"])


@pytest.mark.parametrize("busy", [{"gate": "never"}, {"nap": DAY}], ids=["slow", "asleep"])
def test_neither_an_answer_nor_a_deadline_waits_for_a_sibling(server, world, busy):
    answered, question = start(server, **busy)
    ignored, late = start(server, options={"timeout": 2500, "default": "no"}, **busy)
    if "nap" in busy:
        until(lambda: is_parked(server, answered))
        assert inbox(server)[answered] == ["sure?"]
    answer(server, answered, question)
    until(lambda: (told(world, answered), told(world, ignored)) == (["yes"], ["no"]))
    with pytest.raises(Exception, match="timed out at"):
        answer(server, ignored, late)
    for thread in (answered, ignored):
        assert server.threads.get(thread)["status"] == "busy"
        server.http.post("/runs/cancel", json={"thread_id": thread}).raise_for_status()


def test_a_question_further_down_wakes_its_parked_run(server, world):
    ways = ["subgraph", "children", "called"]
    asked = [start(server, "below", via=via, nap=DAY) for via in ways]
    ignored = [start(server, "below", via=via, nap=DAY, options={"timeout": 3000, "default": "no"})[0] for via in ways]
    for thread, question in asked:
        until(partial(is_parked, server, thread, "below"))
        answer(server, thread, question, graph="below")
    threads = [thread for thread, _ in asked] + ignored
    until(lambda: [told(world, thread) for thread in threads] == [["yes"]] * 3 + [["no"]] * 3)
    for thread in threads:
        until(partial(is_parked, server, thread, "below"))
        assert server.threads.get_state(thread)["interrupts"] == []
        server.http.post("/runs/cancel", json={"thread_id": thread}).raise_for_status()


def test_the_webhook_of_an_answer_that_was_taken_has_the_threads_values(server, world):
    gate, (url, received) = unique(), world.hook()
    thread, question = start(server, "below", via="subgraph", gate=gate)
    run = answer(server, thread, question, graph="below", webhook=url)
    until(lambda: told(world, thread))
    world.gate(gate).set()
    assert until(lambda: received)[0].json["values"] == server.runs.join(thread, run)


def test_answers_that_race_with_the_end_of_their_run_are_applied_once(server, world):
    def race(seed):
        gate = unique()
        thread, question = start(server, gate=gate)
        steps = [world.gate(gate).set, lambda: answer(server, thread, question, "yes")]
        steps.append(lambda: answer(server, thread, question, "too"))
        chance = random.Random(seed)
        chance.shuffle(steps)
        for step in steps:
            step()
            time.sleep(chance.random() / 100)
        log = settle(server, thread)
        assert log == [*told(world, thread), "worked"] and len(log) == 2
        assert server.statuses(thread) == ["success", "success", "error"]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, range(12)))


def test_deadlines_and_answers_survive_a_kill(serve, world):
    server = serve(GRAPH)
    gate = unique()
    taken, question = start(server, gate=gate)
    answer(server, taken, question)
    until(lambda: server.threads.get_state(taken)["tasks"][0]["result"])
    unanswered, question = start(server, gate=gate)
    overdue, _ = pause(server, 1000)
    server.kill()
    values = json.dumps({"tag": "cli" + taken, "options": {"timeout": 0, "default": "no"}})
    assert '"paused"' in server.osier("run", GRAPH, "--thread", "cli", "--input", values, "--json").stdout

    server.start()
    assert settle(server, overdue) == settle(server, "cli") == ["no", "worked"]
    answer(server, unanswered, question)
    until(lambda: told(world, unanswered))
    world.gate(gate).set()
    assert settle(server, taken) == settle(server, unanswered) == ["yes", "worked"]
    assert [told(world, thread) for thread in (taken, unanswered, overdue)] == [["yes"], ["yes"], ["no"]]
    assert server.statuses(taken) == ["success", "success"]


def test_answers_behind_parked_runs_keep_no_other_graph_out(serve):
    server = serve(GRAPH, GRAPH / "below.toml", "--max-runs", "8")
    for _ in range(7):
        thread, question = start(server, nap=DAY)
        answer(server, thread, question)
        until(lambda thread=thread: is_parked(server, thread) and not server.threads.get_state(thread)["interrupts"])
    until(lambda: "osier_runs_sleeping 7\n" in server.http.get("/metrics").text)
    for _ in range(4):
        thread, _ = start(server, "below", via="subgraph", gate="never")
        assert server.statuses(thread) == ["running"]
