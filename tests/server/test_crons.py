"""Crons, through the API and in the graph file."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from harness import OSIER, on_one_store, unique, until
from issuer import KEY, Issuer, Site, flags
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError

EACH_SECOND = "* * * * * *"
YEARLY = "0 0 1 1 *"
COUNTER = """
name = "count"
start = "add"
state = { n = "sum", tag = "replace" }
nodes.add.run = "nodes.js#add"
"""


def counter(folder, rest=""):
    (folder / "nodes.js").write_text("export const add = () => ({ n: 1, tag: process.env.SHOWN ?? '' });")
    (folder / "graph.toml").write_text(COUNTER + rest)
    return folder


def ended_runs(server, thread):
    return [run for run in server.runs.list(thread, limit=1000) if run["status"] not in ("pending", "running")]


def await_firing(server, cron):
    """Waits until a firing that is still to come has been made or skipped."""
    path = f"/runs/crons/{cron['cron_id']}"
    before = server.http.get(path).json()["next_run_date"]
    until(lambda: server.http.get(path).json()["next_run_date"] != before)


def test_crons_are_made_found_changed_and_deleted(server):
    crons, team, thread = server.sdk.crons, {"team": unique()}, server.thread()
    assert server.http.get("/info").json()["flags"]["crons"]
    tokyo = crons.create("work", schedule="0 9 1 1 *", timezone="Asia/Tokyo", input={"tag": "a"}, metadata=team)
    due = datetime.fromisoformat(tokyo["next_run_date"]).astimezone(ZoneInfo("Asia/Tokyo"))
    assert (due.month, due.day, due.hour) == (1, 1, 9) and due > datetime.now(UTC)
    assert (tokyo["assistant_id"], tokyo["thread_id"], tokyo["on_run_completed"]) == ("work", None, "delete")
    off = crons.create_for_thread(thread, "work", schedule=EACH_SECOND, enabled=False, metadata={**team, "n": [1]})
    assert (off["thread_id"], off["enabled"], off["next_run_date"]) == (thread, False, None)

    assert crons.search(metadata=team) == [off, tokyo]
    assert crons.search(metadata=team, sort_by="next_run_date", limit=1) == [tokyo]
    assert crons.search(metadata=team, sort_order="asc", offset=1, select=["schedule"]) == [{"schedule": EACH_SECOND}]
    assert crons.search(metadata=team, enabled=True) == [tokyo]
    assert crons.search(thread_id=thread) == crons.search(metadata={**team, "n": [1]}) == [off]
    assert [crons.count(assistant_id=graph, metadata=team) for graph in ("work", "chat")] == [2, 0]

    ended = crons.update(tokyo["cron_id"], end_time=datetime.now(UTC), metadata={"n": 2}, context={"suffix": "!"})
    assert (ended["next_run_date"], ended["metadata"]) == (None, {**team, "n": 2})
    assert (ended["payload"]["input"], ended["payload"]["context"]) == ({"tag": "a"}, {"suffix": "!"})
    assert crons.update(tokyo["cron_id"], end_time=None)["next_run_date"] == tokyo["next_run_date"]
    assert crons.update(tokyo["cron_id"], timezone="UTC")["next_run_date"].endswith("-01-01T09:00:00.000000+00:00")

    crons.delete(tokyo["cron_id"])
    server.threads.delete(thread)
    assert crons.count(metadata=team) == 0
    with pytest.raises(NotFoundError, match="there is no cron"):
        crons.update(off["cron_id"], enabled=True)


def test_a_bad_cron_is_refused_with_its_cause(server):
    for fields, status, words in [
        ({"schedule": None}, 422, "needs an `assistant_id` and a `schedule`"),
        ({"schedule": "every day"}, 422, "is not a cron schedule"),
        ({"schedule": "0 0 31 2 *"}, 422, "no date matches"),
        ({"timezone": "Paris"}, 422, "not an IANA time zone"),
        ({"end_time": "soon"}, 422, "`end_time` is not valid"),
        ({"on_run_completed": "archive"}, 422, "`on_run_completed` is not valid"),
        ({"after_seconds": 5}, 422, "does not support `after_seconds`"),
        ({"interrupt_before": "nowhere"}, 422, "no node `nowhere`"),
        ({"webhook": "https://example.com/"}, 422, "`webhooks.allow` must list"),
        ({"input": {"tag": "x" * 300_000}}, 422, "limit of 256 KiB"),
        ({"assistant_id": "wrok"}, 404, "no graph called `wrok`"),
    ]:
        reply = server.http.post("/runs/crons", json={"assistant_id": "work", "schedule": YEARLY, **fields})
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    with pytest.raises(NotFoundError, match="no thread"):
        server.sdk.crons.create_for_thread(unique(), "work", schedule=YEARLY)


def test_each_firing_makes_one_run_until_the_end_time(server, world):
    crons, thread = server.sdk.crons, server.thread()
    server.runs.wait(None, "work", input={})
    (kept_url, kept), (deleted_url, deleted) = world.hook(), world.hook()
    common = {"schedule": EACH_SECOND, "input": {"tag": "!"}, "end_time": datetime.now(UTC) + timedelta(seconds=3)}
    made = [
        crons.create_for_thread(thread, "work", metadata={"kind": "tick"}, **common),
        crons.create("work", on_run_completed="keep", webhook=kept_url, **common),
        crons.create("work", webhook=deleted_url, **common),
    ]
    until(lambda: not any(server.http.get(f"/runs/crons/{cron['cron_id']}").json()["next_run_date"] for cron in made))
    runs = until(lambda: set(server.statuses(thread)) == {"success"} and server.runs.list(thread))
    assert len({run["created_at"][:19] for run in runs}) == len(runs) <= 3
    assert runs[0]["metadata"] == {"kind": "tick", "cron_id": made[0]["cron_id"]}
    assert server.log_of(thread) == ["first!", "second!"] * len(runs)
    until(lambda: kept and deleted)
    assert server.log_of(kept[0].json["thread_id"]) == deleted[0].json["values"]["log"] == ["first!", "second!"]
    until(lambda: server.http.get(f"/threads/{deleted[0].json['thread_id']}").status_code == 404)
    for cron in made:
        crons.delete(cron["cron_id"])


def test_the_strategy_says_what_a_firing_does_while_the_last_run_is_going(server, world):
    crons, thread, (url, ended) = server.sdk.crons, server.thread(), world.hook()
    queued, rejected, interrupted = gates = [unique() for _ in range(3)]

    def held_at(gate):
        return {"schedule": EACH_SECOND, "input": {"with": {"url": world.url, "gate": gate}}}

    made = [
        crons.create_for_thread(thread, "work", **held_at(queued)),
        crons.create("work", multitask_strategy="reject", **held_at(rejected)),
        crons.create("work", multitask_strategy="interrupt", webhook=url, **held_at(interrupted)),
    ]
    until(lambda: server.statuses(thread) == ["running", "pending"] and world.count(f"/gate/{rejected}") and ended)
    await_firing(server, made[0])
    assert server.statuses(thread) == ["running", "pending"]
    assert world.count(f"/gate/{rejected}") == 1
    assert ended[0].json["status"] == "interrupted"
    for cron, gate in zip(made, gates, strict=True):
        crons.delete(cron["cron_id"])
        world.gate(gate).set()
    until(lambda: server.statuses(thread) == ["success"] * 2)


@on_one_store
def test_kills_repeat_no_firing_and_those_missed_become_one(serve, tmp_path):
    server = serve(counter(tmp_path))
    thread = server.thread()
    cron = server.sdk.crons.create_for_thread(thread, "count", schedule=EACH_SECOND)
    await_firing(server, cron)
    server.kill()
    time.sleep(2)
    restarted = datetime.now(UTC)
    server.start()
    await_firing(server, cron)
    server.sdk.crons.update(cron["cron_id"], enabled=False)
    until(lambda: server.threads.get(thread)["status"] == "idle")

    made = sorted(datetime.fromisoformat(run["created_at"]) for run in ended_runs(server, thread))
    assert made[0] < restarted < made[-1]
    assert all(earlier.replace(microsecond=0) < later.replace(microsecond=0) for earlier, later in pairwise(made))
    assert server.threads.get_state(thread)["values"]["n"] == len(made)


@on_one_store
def test_a_firing_that_was_missed_is_made_at_the_next_start(serve, tmp_path):
    server = serve(counter(tmp_path))
    thread, due = server.thread(), datetime.now(UTC) + timedelta(seconds=2)
    server.sdk.crons.create_for_thread(thread, "count", schedule=f"{due.minute} {due.hour} * * * {due.second}")
    server.kill()
    until(lambda: datetime.now(UTC) > due)
    server.start()
    until(lambda: server.statuses(thread) == ["success"])


@on_one_store
def test_a_graph_files_crons_follow_it_and_a_ttl_spares_their_threads(serve, tmp_path):
    def declare(crons):
        return counter(tmp_path, f'retention.ttl = "1s"\n{crons}')

    def names():
        return {cron["metadata"].get("cron_name") for cron in server.sdk.crons.search()}

    server = serve(declare(f'crons.yearly.schedule = "{YEARLY}"'), "--watch")
    [yearly] = server.sdk.crons.search()
    with pytest.raises(ConflictError, match=r"`crons\.yearly` in the graph file"):
        server.sdk.crons.delete(yearly["cron_id"])
    spared, expired = server.thread(), server.thread()
    server.sdk.crons.create_for_thread(spared, "count", schedule=YEARLY)
    for thread in (spared, expired):
        server.runs.wait(thread, "count", input={})

    declare(f'crons.tick = {{ schedule = "{EACH_SECOND}", thread = "ticks", input.tag = "a", max_steps = 5 }}')
    until(lambda: names() == {None, "tick"} and server.http.get("/threads/ticks/runs").status_code == 200)
    first = until(lambda: ended_runs(server, "ticks"))[-1]
    assert (first["kwargs"]["input"], first["kwargs"]["config"]) == ({"tag": "a"}, {"recursion_limit": 5})
    server.threads.delete("ticks")
    until(lambda: server.http.get("/threads/ticks").status_code == 200)

    until(lambda: server.http.get(f"/threads/{expired}").status_code == 404)
    assert server.threads.get(spared)["values"]["n"] == 1
    server.kill()
    declare("")
    server.start()
    assert names() == {None}


def test_a_thread_of_another_graph_takes_no_cron(server):
    thread = server.thread()
    server.runs.wait(thread, "work", input={})
    with pytest.raises(ConflictError, match="belongs to the graph `work`"):
        server.sdk.crons.create_for_thread(thread, "chat", schedule=YEARLY)
    cron = server.sdk.crons.create_for_thread(thread, "work", schedule=YEARLY)
    with pytest.raises(UnprocessableEntityError, match="not a cron schedule"):
        server.sdk.crons.update(cron["cron_id"], schedule="* *")
    assert server.sdk.crons.search(thread_id=thread) == [cron]


def test_a_users_crons_are_theirs_and_are_bounded(site):
    ada, grace = site.user(), site.user()
    with pytest.raises(UnprocessableEntityError, match="at most once a minute"):
        ada.crons.create("own", schedule=EACH_SECOND)

    def create(_):
        return ada.http.post("/runs/crons", json={"assistant_id": "own", "schedule": YEARLY})

    with ThreadPoolExecutor(8) as pool:
        refusals = [reply.json()["detail"] for reply in pool.map(create, range(104)) if reply.is_error]
    assert len(refusals) == 4 and "limit of 100 crons" in refusals[0] and ada.crons.count() == 100

    cron = grace.crons.create("own", schedule=YEARLY, input={"do": {}}, on_run_completed="keep")
    assert cron["user_id"] == grace.name and grace.crons.search() == [cron]
    site.operator.crons.update(cron["cron_id"], schedule=EACH_SECOND)
    [thread, *_] = until(lambda: [thread for thread in grace.threads.search() if (thread["values"] or {}).get("seen")])
    grace.crons.update(cron["cron_id"], enabled=False)
    assert thread["values"]["seen"][0] == {"user": grace.name} and ada.threads.search() == []


@on_one_store
def test_a_graph_files_cron_does_not_run_on_a_users_thread(serve, tmp_path):
    issuer = Issuer()
    server = serve(counter(tmp_path), "--watch", *flags(issuer.url), key=KEY)
    ada = Site(server, issuer).user()
    ada.thread(thread_id="ticks")
    counter(tmp_path, f'crons.tick = {{ schedule = "{EACH_SECOND}", thread = "ticks" }}')
    until(lambda: "its thread belongs to a user" in server.log())
    assert ada.runs.list("ticks") == ada.crons.search() == []


@on_one_store
def test_crons_that_find_no_room_hold_up_no_others(serve, tmp_path):
    issuer = Issuer()
    folder = counter(tmp_path)
    (folder / "nodes.js").write_text(
        "export const add = (state) => new Promise((done) => setTimeout(done, state.tag ? 600_000 : 0, { n: 1 }));"
    )
    site = Site(serve(folder, "--max-runs", "32", *flags(issuer.url), key=KEY), issuer)
    ada, grace = site.user(), site.user()
    until(lambda: ada.http.post("/runs", json={"assistant_id": "count", "input": {"tag": "!"}}).status_code == 429)
    thread, waiting = grace.thread(), [ada.crons.create("count", schedule=YEARLY) for _ in range(40)]
    for cron in [*waiting, grace.crons.create_for_thread(thread, "count", schedule=YEARLY)]:
        site.operator.crons.update(cron["cron_id"], schedule=EACH_SECOND)
    until(lambda: len(grace.runs.list(thread)) >= 2)

    due = ada.crons.search(limit=100)
    ada.http.post("/runs/cancel", json={"status": "all"}).raise_for_status()
    until(lambda: not any(cron in due for cron in ada.crons.search(limit=100)))


@pytest.mark.parametrize(
    ("lines", "is_valid", "words"),
    [
        ('crons.a.schedule = "61 * * * *"', False, "is not a cron schedule"),
        ('crons.a = { schedule = "@daily", timezone = "Paris" }', False, "not an IANA time zone"),
        ('crons.a = { schedule = "@daily", input.tga = 1 }', False, "unknown input key `tga`"),
        ('crons.a = { schedule = "@daily", thread = "t", on_run_completed = "keep" }', False, "has no `thread`"),
        ('crons.a = { schedule = "@daily", end_time = 2020-01-01T00:00:00Z }', True, "will not fire"),
        ('crons.a = { schedule = "@daily", webhook = "https://example.com" }', True, "will make no runs"),
        ('webhooks.allow = [{ url = "*", headers.K = "${K}" }]', False, "would send its secrets to any server"),
    ],
)
def test_check_finds_mistakes(tmp_path, lines, is_valid, words):
    checked = subprocess.run([OSIER, "check", counter(tmp_path, lines)], capture_output=True, text=True, check=False)
    assert (checked.returncode == 0) == is_valid and words in checked.stdout + checked.stderr, checked
