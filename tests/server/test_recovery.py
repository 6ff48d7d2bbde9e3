"""What a run's record must survive: rollbacks, a clock that goes back, and a run that kills its server."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import GRAPHS, held_run, unique, until

WORK = GRAPHS / "work"


def roll_back_a_closed_step(server, world, meanwhile=lambda: None):
    thread, gate = server.thread(), unique()
    server.runs.wait(thread, "siblings", input={"url": f"{world.url}/gate/{gate}"})

    def shown():
        return server.threads.get(thread), server.threads.get_state(thread), server.threads.get_history(thread)

    before = shown()
    assert before[1]["values"]["log"] == ["noted"]
    run = server.runs.create(thread, "siblings", command={"resume": "no"})["run_id"]
    until(lambda: world.count(f"/gate/{gate}"))
    meanwhile()
    server.runs.cancel(thread, run, action="rollback")
    assert shown() == before
    world.gate(gate).set()
    parts = server.runs.stream(thread, "siblings", command={"resume": "yes"}, stream_mode="updates")
    assert [list(part.data) for part in parts if part.event == "updates"] == [["ask"], ["hold"]]
    assert sorted(server.log_of(thread)) == ["noted", "yes"]


def test_a_rollback_restores_the_result_of_a_sibling_even_after_a_kill(serve, world):
    server = serve(GRAPHS / "siblings")
    roll_back_a_closed_step(server, world)
    roll_back_a_closed_step(server, world, meanwhile=lambda: (server.kill(), server.start()))


def test_queued_runs_keep_their_order_when_the_clock_goes_back(serve, world):
    server = serve(WORK)
    thread = server.thread()
    _, gate = held_run(server, world, thread, "A")
    server.runs.create(thread, "work", input={"tag": "B"})
    server.kill()
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    server.env |= {"LD_PRELOAD": str(library), "FAKETIME": "-1h", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    server.start()
    last = server.runs.create(thread, "work", input={"tag": "C"})
    server.kill()
    gate.set()
    server.start()
    until(lambda: server.statuses(thread) == ["success"] * 3)
    assert server.log_of(thread) == [f"{node}{tag}" for tag in "ABC" for node in ("first", "second")]
    newest, _, oldest = server.runs.list(thread)
    assert newest["run_id"] == last["run_id"] and newest["created_at"] < oldest["created_at"]


def test_a_run_that_keeps_killing_the_server_fails_alone(serve, world):
    server = serve(WORK)
    # One innocent run comes before it in every order, and one after.
    threads = [server.thread(thread_id=name) for name in ("a", "b", "c")]
    innocent, fatal = unique(), unique()

    def start(thread, gate):
        return server.runs.create(thread, "work", input={"with": {"url": world.url, "gate": gate}})["run_id"]

    runs = [start(thread, gate) for thread, gate in zip(threads, (innocent, fatal, innocent), strict=True)]
    behind = server.runs.create("b", "work", input={"tag": "!"})["run_id"]
    until(lambda: world.count(f"/gate/{innocent}") == 2)

    # As the kernel would for memory, kill the server whenever that run gets to its second step.
    kills = 0
    while until(lambda k=kills: world.count(f"/gate/{fatal}") > k or server.statuses("b")[0] == "error"):
        if world.count(f"/gate/{fatal}") == kills:
            break
        kills += 1
        assert kills <= 5
        server.kill()
        server.start()

    assert "died during each of the last 5 attempts" in server.runs.get("b", runs[1])["error"]["message"]
    assert server.runs.join("b", behind)["log"] == ["first", "first!", "second!"]
    given_up = until(lambda: [line for line in server.log().splitlines() if "given up" in line])
    assert [run in "".join(given_up) for run in runs] == [False, True, False]
    world.gate(innocent).set()
    assert [server.runs.join(threads[n], runs[n])["log"] for n in (0, 2)] == [["first", "second"]] * 2


def test_a_run_that_makes_progress_outlasts_any_number_of_kills(serve, world, tmp_path):
    (tmp_path / "nodes.js").write_text(
        "export default async (state, ctx) => (await ctx.http({ url: state.url + state.n }), { n: 1 });"
    )
    (tmp_path / "graph.toml").write_text("""
        name = "loop"
        start = "step"
        state = { url = "replace", n = "sum" }
        nodes.step.run = "nodes.js"
        nodes.step.allow.http = ["${MOCK_URL}"]
        nodes.step.route = [{ when = "state.n < 7", to = "step" }, { to = "end" }]""")
    server, gate = serve(tmp_path), unique()
    thread = server.thread()
    run = server.runs.create(thread, "loop", input={"url": f"{world.url}/gate/{gate}"})["run_id"]
    for step in range(7):
        until(lambda step=step: world.count(f"/gate/{gate}{step}"))
        server.kill()
        world.gate(f"{gate}{step}").set()
        server.start()
    assert server.runs.join(thread, run)["n"] == 7


def test_large_requests_are_recovered_listed_and_cancelled_one_at_a_time(serve, world):
    server = serve(WORK)
    thread = server.thread()
    held_run(server, world, thread)

    def peak_mib():
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) >> 10

    baseline = peak_mib()
    body = b'{"assistant_id": "work", "input": {}, "config": {"run_name": "%s"}}' % (b"x" * (2 << 20))
    for _ in range(95):
        server.http.post(f"/threads/{thread}/runs", content=body).raise_for_status()
    server.kill()
    server.start()
    assert len(server.runs.list(thread, limit=1000, select=["status"])) == 96
    server.runs.cancel_many(thread_id=thread)
    assert server.runs.list(thread, status="pending") == []
    assert peak_mib() < baseline + 180, "it held all 190 MiB of them"


@pytest.mark.parametrize("is_warned", [False, True])
def test_kills_do_not_count_if_a_task_finished_or_a_stop_was_asked_for(serve, world, tmp_path, is_warned):
    (tmp_path / "nodes.js").write_text(
        "export default async (state, ctx) => (await ctx.http({ url: state.url + ctx.input }), { n: 1 });"
    )
    (tmp_path / "graph.toml").write_text("""
        name = "wide"
        start = [{ to = "task", each = "[0, 1, 2, 3, 4, 5, 6]" }]
        state = { url = "replace", n = "sum" }
        nodes.task = { run = "nodes.js", allow.http = ["${MOCK_URL}"] }""")
    server, gate = serve(tmp_path), unique()
    thread = server.thread()
    run = server.runs.create(thread, "wide", input={"url": f"{world.url}/gate/{gate}"})["run_id"]
    for kills in range(6):
        until(lambda kills=kills: world.count(f"/gate/{gate}6") > kills)
        if is_warned:
            server.process.terminate()
            with pytest.raises(subprocess.TimeoutExpired):
                server.process.wait(0.5)
        else:
            world.gate(f"{gate}{kills}").set()
            until(lambda kills=kills: server.threads.get_state(thread)["values"]["n"] > kills)
        server.kill()
        server.start()
    for task in range(7):
        world.gate(f"{gate}{task}").set()
    assert server.runs.join(thread, run)["n"] == 7


def test_the_thread_of_a_run_that_is_given_up_says_why(serve, world):
    server = serve(WORK)
    thread, gate = server.thread(), unique()
    server.runs.create(thread, "work", input={"with": {"url": world.url, "gate": gate}})
    for kills in range(5):
        until(lambda kills=kills: world.count(f"/gate/{gate}") > kills)
        server.kill()
        server.start()
    until(lambda: server.statuses(thread) == ["error"])
    [found] = server.threads.search(status="error", ids=[thread])
    assert "died during each" in found["error"]["message"]
