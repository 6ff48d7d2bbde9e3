"""Long sleeps and scheduled runs: timers in the store. Those of a cluster are in `test_cluster.py`."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import on_one_store, unique, until
from issuer import KEY, Issuer, Site, flags
from naps import DAY, NAP, WHOLE, Nap, check_cancelling, in_flight


class Clock:
    """The wall clock of the processes that are given `env`."""

    def __init__(self, folder):
        [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
        self.file, self.hours = folder / "clock", 0
        self.env = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        self.jump(0)

    def jump(self, hours):
        self.hours += hours
        new = self.file.with_suffix(".new")
        new.write_text(f"{self.hours:+}h")
        new.replace(self.file)


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path)


def test_runs_park_at_any_depth_and_wake_once_after_a_kill(serve, world, clock):
    server = serve(NAP, "--max-runs", "1", **clock.env)
    naps = [Nap(server, world, how=how).parked() for how in ("nap", "inner", "caller")]
    racer = Nap(server, world, how="racer").parked()
    server.kill()
    server.start()
    for nap in naps:
        assert nap.wakes_at() == pytest.approx(time.time() + 86_400, abs=600)
        assert (nap.status(), nap.posts(), server.log_of(nap.thread)) == ("running", [1, 0], ["before"])
        assert server.threads.get(nap.thread)["status"] == "busy"
    assert in_flight(server) == 0 and server.threads.count(status="busy") == 4
    server.kill()
    clock.jump(25)
    server.start()
    assert [(nap.log(), nap.posts()) for nap in naps] == [(WHOLE, [1, 1])] * 3
    assert racer.log() == ["before", 1], "sleeps that are all overdue end in their order"


@on_one_store
def test_a_stream_goes_on_through_a_sleep_when_the_clock_jumps(serve, world, clock):
    server = serve(NAP, **clock.env)
    given = {"tag": unique(), "url": world.url, "ms": DAY}
    seen = []
    for event in server.runs.stream(None, "nap", input=given, stream_mode=["custom", "updates"]):
        seen.append(event.data if event.event == "custom" else event.event)
        if event.data == "asleep":
            until(lambda: in_flight(server) == 0)
            clock.jump(25)
    assert seen == ["metadata", "updates", "asleep", "awake", "updates", "updates"]


@on_one_store
def test_attempts_and_steps_are_counted_across_sleeps(serve, world, clock):
    server = serve(NAP, **clock.env)
    flaky = Nap(server, world, how="flaky")
    world.gate(flaky.tag).set()
    again = Nap(server, world, how="again", config={"recursion_limit": 3})
    until(again.wakes_at)
    for done in (1, 2):
        until(lambda done=done: world.count(f"/gate/{flaky.tag}") == len(server.log_of(again.thread)) == done)
        until(lambda: in_flight(server) == 0)
        clock.jump(49)
    until(lambda: (flaky.status(), again.status()) == ("error", "error"))
    assert world.count(f"/gate/{flaky.tag}") == 3
    assert server.log_of(again.thread) == ["before", "again", "again"]


@on_one_store
def test_a_working_sibling_does_not_delay_a_sleeper(serve, world, clock):
    server = serve(NAP, **clock.env)
    nap = Nap(server, world, how="beside")
    until(nap.wakes_at)
    assert in_flight(server) == 1
    clock.jump(25)
    until(lambda: nap.posts() == [1, 1])
    world.gate(nap.tag).set()
    assert sorted(nap.log()) == ["after", "before", "held", "nap"]


def test_later_runs_queue_behind_a_parked_one_and_pass_a_scheduled_one(serve, world, clock):
    server = serve(NAP, "--max-runs", "2", **clock.env)
    scheduled = Nap(server, world, ms=0, after_seconds=2 * 86_400)
    parked = Nap(server, world, thread=scheduled.thread).parked()
    behind = Nap(server, world, ms=0, thread=parked.thread)
    server.kill()
    server.start()
    assert [nap.status() for nap in (scheduled, parked, behind)] == ["pending", "running", "pending"]
    clock.jump(25)
    assert behind.log() == WHOLE * 2 and scheduled.posts() == [0, 0]
    clock.jump(25)
    assert scheduled.log() == WHOLE * 3


def test_dormant_runs_are_cancelled_and_rolled_back(serve, world):
    check_cancelling(serve(NAP), world)


def test_the_command_line_does_not_take_a_thread_from_its_parked_run(serve, world):
    server = serve(NAP)
    nap = Nap(server, world).parked()

    def refusal(*command):
        return server.osier(*command, NAP, "--thread", nap.thread).stderr

    writers = [["run"], ["run", "--abandon"], ["resume"], ["update", "--delta", "{}", "--as-node", "nap"]]
    assert all("Cancel that" in refusal(*command) for command in [*writers, ["delete"]])
    assert nap.status() == "running"
    server.process.kill()
    assert all(f"run {nap.run} is asleep" in refusal(*command) for command in writers)
    until(lambda: server.osier("delete", NAP, "--thread", nap.thread).returncode == 0)


@on_one_store
def test_scheduled_runs_that_replace_each_other_leave_one_timer(serve, world):
    server = serve(NAP)
    options = {"thread": server.thread(), "after_seconds": 3_600, "multitask_strategy": "rollback"}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: Nap(server, world, **options), range(30)))
    until(lambda: server.statuses(options["thread"]) == ["pending"] and in_flight(server) == 0)
    assert "osier_runs_sleeping 1\n" in server.http.get("/metrics").text


def test_one_users_backlog_of_due_runs_keeps_no_other_out_and_delays_no_other(serve, world):
    issuer = Issuer()
    site = Site(serve(NAP, "--max-runs", "32", *flags(issuer.url), key=KEY), issuer)
    ada, grace, gate = site.user(), site.user(), unique()
    held = {"how": "beside", "url": world.url, "tag": gate}
    runs = [ada.runs.create(None, "nap", input=held, after_seconds=2, on_completion="keep") for _ in range(70)]
    until(lambda: world.count(f"/gate/{gate}") >= 28)
    assert Nap(grace, world, ms=0).log() == Nap(grace, world, ms=0, after_seconds=0.1).log() == WHOLE
    assert world.count(f"/gate/{gate}") < 32
    world.gate(gate).set()
    assert all("held" in ada.runs.join(run["thread_id"], run["run_id"])["log"] for run in runs)


@on_one_store
def test_a_stopping_server_does_not_wait_for_a_parked_run(serve, world):
    server = serve(NAP)
    nap = Nap(server, world).parked()
    with server.http.stream("GET", f"/threads/{nap.thread}/runs/{nap.run}/stream") as stream:
        server.process.terminate()
        stream.read()
    assert server.process.wait(20) == 0
    server.start()
    assert nap.status() == "running"


@on_one_store
def test_many_sleepers_wake_once_each_through_kills(serve, world, clock):
    server, rng = serve(NAP, **clock.env), random.Random(1)
    hows = [rng.choice(["nap", "inner", "caller"]) for _ in range(40)]
    with ThreadPoolExecutor(8) as pool:
        # Without the posts, whose outcome a kill would leave unknown.
        naps = list(pool.map(lambda how: Nap(server, world, how=how, posts=False), hows))
    server.kill()
    server.start()
    until(lambda: in_flight(server) == 0)
    clock.jump(25)
    for woken in (1, 20):
        until(lambda woken=woken: server.threads.count(status="idle") >= woken)
        server.kill()
        server.start()
    assert [nap.log() for nap in naps] == [WHOLE] * len(naps)
    assert {tuple(server.statuses(nap.thread)) for nap in naps} == {("success",)}
