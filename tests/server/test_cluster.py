"""What is particular to a cluster. The tests that take `server` run on one too."""

import base64
import json
import os
import re
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import httpx
import pytest
from cluster import Cluster
from harness import GRAPHS, OSIER, PATIENCE, held_run, unique, until
from naps import NAP, WHOLE, Nap, check_cancelling, in_flight
from test_recovery import roll_back_a_closed_step
from test_swaps import component

WORKERS = ("worker1", "worker2")


@pytest.fixture(scope="module")
def cluster(world):
    cluster = Cluster(
        GRAPHS / "work", GRAPHS / "pay", GRAPHS / "siblings", NAP, key="sesame", env={"MOCK_URL": world.url}
    )
    yield cluster
    cluster.kill()


def test_two_hundred_runs_outlast_the_loss_of_each_kind_of_process(cluster, world):
    runs = []

    def is_over(run):
        return cluster.runs.get(run["thread_id"], run["run_id"])["status"] not in ("pending", "running")

    def start_fifty():
        """Returns once they are well under way."""
        wave = unique()

        def start(thread):
            input = {"tag": thread, "url": world.url}
            return cluster.runs.create(thread, "pay", input=input, stream_mode="updates", if_not_exists="create")

        with ThreadPoolExecutor(8) as pool:
            runs.extend(pool.map(start, [f"{wave}-{n}" for n in range(50)]))
        until(lambda: sum(wave in path for path in world.requests) >= 50)

    start_fifty()
    cluster.signal("worker1", "KILL")
    cluster.start("worker1")

    start_fifty()
    cluster.signal("worker2", "STOP")
    for run in runs:
        until(lambda run=run: is_over(run))
    cluster.signal("worker2", "CONT")

    start_fifty()
    cluster.signal("postgres", "KILL")
    cluster.start("postgres")

    start_fifty()
    cluster.signal("server1", "KILL")
    cluster.start("server1")

    handed_over, decisions = Counter(), 0
    for number, run in enumerate(runs):
        thread = run["thread_id"]
        parts = list(cluster.runs.join_stream(thread, run["run_id"]))
        handed_over[number // 50] += len({part.id.split("-")[0] for part in parts}) > 1
        acknowledged = [part.data["pay"]["log"][0] for part in parts if part.event == "updates" and "pay" in part.data]
        values = cluster.runs.join(thread, run["run_id"])
        assert cluster.statuses(thread) == ["success"] and set(acknowledged) <= set(values["log"])
        paths = [f"/slow/{thread}/{n}" for n in range(8)]
        if "__interrupt__" in values:
            path, decisions = paths[len(values["log"])], decisions + 1
            assert path in values["__interrupt__"][0]["value"]["request"]
            decision = {"response": {"body": ""}} if world.count(path) else "retry"
            cluster.runs.create(thread, "pay", command={"resume": decision})
    arrivals = Counter()
    for thread in (run["thread_id"] for run in runs):
        until(lambda thread=thread: cluster.threads.get(thread)["status"] == "idle")
        assert cluster.log_of(thread) == [f"/slow/{thread}/{n}" for n in range(8)]
        arrivals.update(world.count(path) for path in cluster.log_of(thread))
    assert arrivals == {1: 1600}
    assert handed_over[0] and handed_over[1] and decisions, "the faults struck no run"
    print(f"handed over in each wave: {dict(handed_over)}; paused on an unknown outcome: {decisions}")


def test_a_run_is_started_on_one_server_and_followed_live_from_the_other(cluster, world):
    one, other = cluster.servers
    thread = one.thread()
    run, gate = held_run(one, world, thread, stream_mode=["updates", "custom"])
    parts = other.runs.join_stream(thread, run)
    assert [next(parts).data for _ in range(3)][1:] == [{"from": "first"}, {"first": {"log": ["first"]}}]
    gate.set()
    assert [list(part.data) for part in parts] == [["second"], ["inner"]]


def test_a_swap_reaches_both_workers_though_each_built_the_graph_itself(cluster, tmp_path):
    cluster.signal("worker2", "TERM")
    cluster.start("worker2", OSIER_CACHE_DIR=os.environ["OSIER_CACHE_DIR"] + "-of-another-machine")
    (tmp_path / "new.wasm").write_bytes(component("next"))
    (tmp_path / "new.js").write_text("export const second = () => ({ log: ['script'] });")
    swaps = [([tmp_path / "new.wasm"], "next"), ([tmp_path / "new.js"], "script")]
    for arguments, word in [*swaps, (["--roll-back"], "next"), (["--roll-back"], "second")]:
        swapped = cluster.osier("swap", "work", "second", *arguments)
        assert swapped.returncode == 0, swapped.stderr
        before = {worker: cluster.metrics(worker) for worker in WORKERS}
        for _ in range(500):
            assert cluster.runs.wait(None, "work", input={})["log"] == ["first", word]
            if all(cluster.metrics(worker) != before[worker] for worker in WORKERS):
                break
        else:
            pytest.fail("one worker took no run")


def test_a_swap_reaches_a_run_that_is_under_way(cluster, world, tmp_path):
    thread = cluster.thread()
    cluster.runs.create(thread, "pay", input={"tag": thread, "url": world.url + "/gate"})
    until(lambda: world.count(f"/gate/slow/{thread}/0"))
    (tmp_path / "new.wasm").write_bytes(component("next"))
    cluster.osier("swap", "pay", "pay", tmp_path / "new.wasm").check_returncode()

    def is_done():
        """Lets one more step through, in case the swap has not arrived yet."""
        world.gate(f"slow/{thread}/{len(cluster.log_of(thread))}").set()
        return cluster.threads.get(thread)["status"] == "idle"

    until(is_done)
    cluster.osier("swap", "pay", "pay", "--roll-back").check_returncode()
    assert (cluster.log_of(thread)[0], cluster.log_of(thread)[-1]) == (f"/slow/{thread}/0", "next")


def test_temporal_is_told_only_a_runs_id(cluster):
    thread = cluster.thread()
    with pytest.raises(Exception, match="out of kettles"):
        cluster.runs.wait(thread, "work", input={"tag": "private", "with": {"fail": True}})
    [run] = [run["run_id"] for run in cluster.runs.list(thread)]
    cluster.temporal("workflow", "result", "--workflow-id", run)
    history = cluster.temporal("workflow", "show", "--workflow-id", run)
    payloads = {base64.b64decode(data) for data in re.findall(r'"data": "([^"]*)"', history)}
    assert payloads - {b"null"} == {json.dumps(run).encode()}
    assert not any(word in history for word in ("private", "kettles", thread))


def test_runs_wait_for_workers_and_can_be_cancelled_without_one(cluster):
    for worker in WORKERS:
        cluster.signal(worker, "TERM")
    thread = cluster.thread()
    runs = [cluster.runs.create(thread, "work", input={"tag": tag})["run_id"] for tag in "ABC"]
    cluster.runs.cancel(thread, runs[0])
    assert cluster.statuses(thread) == ["interrupted", "pending", "pending"]
    for worker in WORKERS:
        cluster.start(worker)
    assert cluster.runs.join(thread, runs[2])["log"] == ["firstB", "secondB", "firstC", "secondC"]


def test_a_worker_that_is_stopped_hands_over_what_it_cannot_finish(cluster, world):
    cluster.signal("worker2", "TERM")
    cluster.signal("worker1", "TERM")
    cluster.start("worker1", OSIER_WORKER_FLAGS="--drain 1s --heartbeat 1h")
    thread = cluster.thread()
    run, gate = held_run(cluster, world, thread)
    cluster.signal("worker1", "TERM")
    assert cluster.sql(f"SELECT attempts FROM osier.runs WHERE id = '{run}'").strip() == "0"
    gate.set()
    for worker in WORKERS:
        cluster.start(worker)
    assert cluster.runs.join(thread, run)["log"] == ["first", "second"]


def test_a_run_that_keeps_killing_workers_fails(cluster, world):
    thread, gate = cluster.thread(), unique()
    run = cluster.runs.create(thread, "work", input={"with": {"url": world.url, "gate": gate}})["run_id"]
    for attempt in (1, 2, 3):
        until(lambda attempt=attempt: world.count(f"/gate/{gate}") == attempt)
        if attempt == 2:
            # Each hand-over takes seconds, so two of the five deaths are written in.
            cluster.sql(f"UPDATE osier.runs SET attempts = 4, solo_attempts = 2 WHERE id = '{run}'")
        for worker in WORKERS:
            cluster.signal(worker, "KILL")
        for worker in WORKERS:
            cluster.start(worker)
    assert "last 5 attempts" in list(cluster.runs.join_stream(thread, run))[-1].data["message"]
    assert cluster.statuses(thread) == ["error"]
    until(lambda: re.search(f"given up.* run={run}", cluster.read("worker1.log") + cluster.read("worker2.log")))
    world.gate(gate).set()


def test_a_rollback_restores_the_result_of_a_sibling(cluster, world):
    roll_back_a_closed_step(cluster, world)


def test_a_roll_back_spares_what_was_written_after_its_run(cluster, world):
    thread = cluster.thread()
    run, gate = held_run(cluster, world, thread)
    for worker in WORKERS:
        cluster.signal(worker, "KILL")
    gate.set()
    store = ["--thread", thread, "--store", cluster.store]
    cluster.osier("update", GRAPHS / "work", "--delta", '{"log": ["by hand"]}', *store).check_returncode()
    with ThreadPoolExecutor() as pool:
        cancelled = pool.submit(cluster.runs.cancel, thread, run, action="rollback")
        until(lambda: "1" in cluster.sql(f"SELECT 1 FROM osier.dispatches WHERE run = '{run}' AND halt = 2"))
        for worker in WORKERS:
            cluster.start(worker)
        cancelled.result()
    assert (cluster.log_of(thread), cluster.statuses(thread)) == (["first", "by hand"], ["interrupted"])


def test_a_run_that_no_worker_can_read_can_still_be_cancelled(cluster, world):
    thread = cluster.thread()
    _, gate = held_run(cluster, world, thread)
    damaged, after = [cluster.runs.create(thread, "work", input={})["run_id"] for _ in range(2)]
    cluster.sql(f"UPDATE osier.runs SET crc = 0 WHERE id = '{damaged}'")
    gate.set()
    until(lambda: "damaged" in cluster.read("worker1.log") + cluster.read("worker2.log"))
    cluster.runs.cancel(thread, damaged)
    assert cluster.runs.join(thread, after)["log"] == ["first", "second"] * 2
    cluster.threads.delete(thread)


def test_runs_survive_a_temporal_that_is_away_and_forgets_them(cluster, world):
    threads = cluster.thread(), cluster.thread()
    running, gate = held_run(cluster, world, threads[0])
    cluster.signal("temporal", "KILL")
    accepted = cluster.runs.create(threads[1], "work", input={})["run_id"]
    cluster.start("temporal")
    assert cluster.runs.join(threads[1], accepted)["log"] == ["first", "second"]
    gate.set()
    assert cluster.runs.join(threads[0], running)["log"] == ["first", "second"]


def test_a_cluster_sleeps_on_temporals_timers_and_holds_no_activity(cluster, world):
    naps = [Nap(cluster, world, ms=5_000, how=how) for how in ("nap", "inner", "caller")]
    naps.append(Nap(cluster, world, ms=0, after_seconds=3))
    far = Nap(cluster, world)
    until(far.wakes_at)
    cluster.temporal("workflow", "result", "--workflow-id", far.run)
    assert [(nap.log(), nap.posts()) for nap in naps] == [(WHOLE, [1, 1])] * 4

    running = json.loads(cluster.temporal("workflow", "list", "--query", "ExecutionStatus = 'Running'"))
    [timer] = [name for workflow in running if far.run in (name := workflow["execution"]["workflowId"])]
    history = cluster.temporal("workflow", "show", "--workflow-id", timer)
    assert "TIMER_STARTED" in history and "ACTIVITY" not in history
    check_cancelling(cluster, world)


def test_runs_that_have_woken_take_no_room_from_another_graph(cluster, world):
    def restart(**env):
        cluster.signal("server1", "KILL")
        cluster.start("server1", **env)

    def start(graph):
        body = {"assistant_id": graph, "input": {}}
        return cluster.servers[0].http.post("/runs/wait", json=body, headers=cluster.http.headers).status_code

    gate = unique()
    given = {"with": {"url": world.url, "gate": gate}}
    runs = [cluster.runs.create(cluster.thread(), "work", input=given, after_seconds=0.1) for _ in range(3)]
    restart(OSIER_SERVE_FLAGS="--max-runs 3")
    until(lambda: world.count(f"/gate/{gate}") == in_flight(cluster) == 3)
    statuses = start("work"), start("nap")
    world.gate(gate).set()
    restart()
    for run in runs:
        cluster.runs.join(run["thread_id"], run["run_id"])
    assert statuses == (429, 200)


def test_a_clusters_timers_survive_kills_and_a_temporal_that_forgets_them(cluster, world):
    naps = [Nap(cluster, world, ms=7_000) for _ in range(8)]
    for nap in naps:
        until(lambda nap=nap: nap.wakes_at() or nap.status() == "success")
    until(lambda: in_flight(cluster) == 0)
    members = ("temporal", "worker1", "worker2", "server1")
    for member in members:
        cluster.signal(member, "KILL")
    for member in members:
        cluster.start(member)
    assert [(nap.log(), nap.posts()) for nap in naps] == [(WHOLE, [1, 1])] * len(naps)


def test_a_cluster_needs_postgres_and_keeps_a_lone_server_out(cluster, tmp_path):
    work, temporal = GRAPHS / "work", f"127.0.0.1:{cluster.read('temporal.port')}"
    lone = cluster.osier("serve", work, "--port", "0", "--store", cluster.store)
    assert lone.returncode == 1 and "another server" in lone.stderr
    on_sqlite = cluster.osier("worker", work, "--temporal", temporal, "--store", tmp_path / "s.db")
    assert on_sqlite.returncode == 2 and "Postgres" in on_sqlite.stderr


def test_a_worker_finds_temporal_by_its_settings_file(cluster, tmp_path):
    settings = tmp_path / "temporal.toml"
    settings.write_text(f'[profile.default]\naddress = "127.0.0.1:{cluster.read("temporal.port")}"\n')
    command = [OSIER, "worker", GRAPHS / "chat", "--store", cluster.store, "--json"]
    env = {**cluster.env, "TEMPORAL_CONFIG_FILE": str(settings)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as worker:
        started = worker.stdout.readline()
        worker.kill()
    assert json.loads(started).get("graphs") == ["chat"], started


def test_heartbeats_are_throttled_as_temporals_sdk_does_by_default(cluster, world):
    run, gate = held_run(cluster, world, cluster.thread())
    beats = set()

    def has_beaten_twice():
        workflow = json.loads(cluster.temporal("workflow", "describe", "--workflow-id", run))
        activities = workflow.get("pendingActivities", [])
        beats.update(
            datetime.fromisoformat(one["lastHeartbeatTime"]) for one in activities if "lastHeartbeatTime" in one
        )
        return len(beats) >= 2

    until(has_beaten_twice)
    gate.set()
    # The SDK sends one in each 80% of the timeout of 4 seconds. A slow machine can only widen the gap.
    assert (max(beats) - min(beats)).total_seconds() > 2


def test_a_cron_and_its_webhooks_fire_once_through_the_loss_of_a_worker(cluster, world):
    thread, (url, received) = cluster.thread(), world.hook()
    cron = cluster.sdk.crons.create_for_thread(thread, "work", schedule="* * * * * *", webhook=url)
    until(lambda: len(received) >= 2)
    assert len({hook.headers["webhook-id"] for hook in received[:2]}) == 2
    cluster.signal("worker1", "KILL")
    cluster.start("worker1")
    before = len(received)
    until(lambda: len(received) >= before + 2)
    cluster.sdk.crons.delete(cron["cron_id"])
    until(lambda: set(cluster.statuses(thread)) == {"success"})
    runs = cluster.runs.list(thread, limit=1000)
    # A late firing may share its second with the next, so the runs are counted against the seconds that have passed.
    seconds = [int(datetime.fromisoformat(it["created_at"]).timestamp()) for it in (runs[0], cron)]
    assert len(runs) == cluster.log_of(thread).count("second") <= seconds[0] - seconds[1] + 1
    until(lambda: {hook.headers["webhook-id"] for hook in received} == {run["run_id"] for run in runs})


def test_readiness_follows_temporal_the_store_and_draining(cluster, world):
    def get(member, path):
        return httpx.get(cluster.read(f"{member}.url") + path, timeout=PATIENCE, trust_env=False)

    def wait_for(failing, members=("server1", "worker1")):
        until(lambda: all(get(member, "/ready").json()["failing"] == failing for member in members))

    wait_for([])
    cluster.signal("temporal", "STOP")
    try:
        wait_for(["temporal"])
    finally:
        cluster.signal("temporal", "CONT")
    wait_for([])

    cluster.signal("postgres", "KILL")
    try:
        wait_for(["store"], ["server1"])
        assert [get("server1", path).status_code for path in ("/ok", "/ok?check_db=1")] == [200, 500]
        assert "osier_store_errors_total" in cluster.metrics("server1")
    finally:
        cluster.start("postgres")
    wait_for([])

    _, gate = held_run(cluster, world, cluster.thread())
    [busy] = until(lambda: [worker for worker in WORKERS if "osier_runs_running 1" in cluster.metrics(worker)])
    os.kill(int(cluster.read(f"{busy}.pid")), signal.SIGTERM)
    wait_for(["draining"], [busy])
    gate.set()
    cluster.signal(busy, "TERM")
    cluster.start(busy)
