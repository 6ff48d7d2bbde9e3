"""Stored assistants, and batches of runs."""

import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import GRAPHS, Server, held_run, on_one_store, unique, until
from httpx import HTTPStatusError
from langgraph_sdk.errors import ConflictError, NotFoundError, PermissionDeniedError, UnprocessableEntityError

YEARLY = "0 0 1 1 *"


@pytest.fixture
def create(server):
    """Creates assistants that are deleted afterwards, since other tests list the server's."""
    yield lambda graph="work", **fields: server.sdk.assistants.create(graph, **fields)["assistant_id"]
    for assistant in server.sdk.assistants.search(limit=1000):
        if assistant["assistant_id"] != assistant["graph_id"]:
            server.sdk.assistants.delete(assistant["assistant_id"])


def suffix_of(server, assistant, thread=None, **options):
    return server.runs.wait(thread, assistant, input={}, **options)["log"][-1].removeprefix("second")


def test_each_update_is_a_version_that_can_be_gone_back_to(server, create):
    assistants = server.sdk.assistants
    id_ = create(config={"configurable": {"suffix": "-1"}, "tags": ["t"]}, metadata={"a": 1}, description="d")
    first = assistants.get(id_)
    assert (first["name"], first["version"], first["context"]) == ("Untitled", 1, {"suffix": "-1"})
    second = assistants.update(id_, context={"suffix": "-2"}, metadata={"b": 2}, name="Two")
    assert second["config"] == {"tags": ["t"], "configurable": {"suffix": "-2"}}
    assert (second["metadata"], second["description"], second["version"]) == ({"a": 1, "b": 2}, "d", 2)
    assert (suffix_of(server, id_), suffix_of(server, "work")) == ("-2", "")

    back = assistants.set_latest(id_, 1)
    assert {**back, "updated_at": None} == {**first, "updated_at": None} and suffix_of(server, id_.upper()) == "-1"
    third = assistants.update(id_, config={"recursion_limit": 1})
    assert (third["version"], third["context"], third["name"]) == (3, {"suffix": "-1"}, "Untitled")
    assert [version["version"] for version in assistants.get_versions(id_)] == [3, 2, 1]
    assert [version["name"] for version in assistants.get_versions(id_, limit=1, offset=1)] == ["Two"]
    assert [version["version"] for version in assistants.get_versions(id_, metadata={"b": 2})] == [2]
    with pytest.raises(NotFoundError, match="no version 4"):
        assistants.set_latest(id_, 4)

    with pytest.raises(Exception, match="limit"):
        suffix_of(server, id_)
    for own in [{"context": {"suffix": "-own"}}, {}]:
        config = {"recursion_limit": 9, "configurable": {"suffix": "-configured"}}
        assert suffix_of(server, id_, config=config, **own) == ("-own" if own else "-configured")
    assert assistants.get_graph(id_) == assistants.get_graph("work")
    assistants.update(id_, graph_id="chat")
    assert assistants.get_schemas(id_)["graph_id"] == "chat"


def test_updates_at_once_lose_nothing(server, create):
    assistants, id_ = server.sdk.assistants, create()
    with ThreadPoolExecutor(6) as pool:
        numbers = list(pool.map(lambda n: assistants.update(id_, metadata={f"m{n}": n})["version"], range(12)))
    assert sorted(numbers) == list(range(2, 14)) and len(assistants.get(id_)["metadata"]) == 12


def test_a_run_keeps_its_version_and_labels_its_thread(server, world, create):
    id_, thread = create(context={"suffix": "-old"}, metadata={"team": "a", "n": 1}), server.thread()
    _, gate = held_run(server, world, thread)
    run = server.runs.create(thread, id_, input={}, metadata={"n": 2})
    server.sdk.assistants.update(id_, context={"suffix": "-new"})
    server.sdk.assistants.delete(id_)
    gate.set()
    assert server.runs.join(thread, run["run_id"])["log"][-1] == "second-old"
    for record in (run, server.runs.get(thread, run["run_id"])):
        assert record["assistant_id"] == id_
        assert record["metadata"] == {"team": "a", "n": 2, "assistant_id": id_, "assistant_version": 1}
    [found] = server.threads.search(metadata={"assistant_id": id_})
    assert (found["thread_id"], found["metadata"]) == (thread, {"assistant_id": id_, "graph_id": "work"})
    with pytest.raises(HTTPStatusError, match="no assistant"):
        suffix_of(server, id_)


def test_an_assistant_takes_its_crons_and_if_asked_its_threads_with_it(server, create):
    assistants, crons = server.sdk.assistants, server.sdk.crons
    id_, ticking, other = create(context={"suffix": "-old"}), server.thread(), server.thread()
    kept = server.runs.create(None, id_, input={}, on_completion="keep")["thread_id"]
    marked = server.thread(metadata={"assistant_id": id_})
    cron = crons.create_for_thread(ticking, id_, schedule=YEARLY)
    assert cron["assistant_id"] == id_ and crons.search(assistant_id=id_) == [cron]
    assert crons.count(assistant_id="work", thread_id=ticking) == 0
    with pytest.raises(ConflictError, match="has crons"):
        assistants.update(id_, graph_id="chat")
    assistants.update(id_, context={"suffix": "-new"})
    crons.update(cron["cron_id"], schedule="* * * * * *")
    until(lambda: "success" in server.statuses(ticking))
    assert server.log_of(ticking)[1] == "second-new"

    crons.update(cron["cron_id"], enabled=False)
    yearly = crons.create(id_, schedule=YEARLY)
    assistants.delete(id_, delete_threads=True)
    assert server.http.get(f"/runs/crons/{yearly['cron_id']}").status_code == 404
    assert [found["thread_id"] for found in server.threads.search(ids=[ticking, kept, marked, other])] == [other]
    assert create(assistant_id=id_) == id_ and len(assistants.get_versions(id_)) == 1


def test_search_has_the_default_assistants_among_the_stored(server, create):
    assistants = server.sdk.assistants
    for name, graph in [("zebra 100%", "work"), ("Émile", "chat"), ("ant_1", "work")]:
        create(graph, name=name, metadata={"legs": len(name) % 2})
        time.sleep(0.002)

    def names(**options):
        return [found["name"] for found in assistants.search(**options)]

    assert names() == ["ant_1", "Émile", "zebra 100%", "chat", "work"]
    assert names(sort_by="name", sort_order="asc") == ["ant_1", "chat", "work", "zebra 100%", "Émile"]
    assert names(sort_by="name", sort_order="asc", offset=2, limit=2) == ["work", "zebra 100%"]
    assert names(sort_by="updated_at", sort_order="asc", graph_id="chat") == ["chat", "Émile"]
    assert [names(name=part) for part in ["%", "_", "éM", "WOR"]] == [["zebra 100%"], ["ant_1"], ["Émile"], ["work"]]
    assert names(metadata={"legs": 0}) == ["zebra 100%"] and names(metadata={"created_by": "system"}) == [
        "chat",
        "work",
    ]
    assert (assistants.count(), assistants.count(graph_id="work"), assistants.count(metadata={"legs": 1})) == (5, 3, 2)
    assert assistants.search(limit=1, select=["name"]) == [{"name": "ant_1"}]


def test_a_bad_assistant_is_refused_with_its_cause(server, create):
    id_ = create(name="first")
    assert server.sdk.assistants.create("work", assistant_id=id_, if_exists="do_nothing")["name"] == "first"
    for fields, status, words in [
        ({"assistant_id": id_}, 409, "exists already"),
        ({"assistant_id": "chat"}, 422, "expected a UUID"),
        ({"graph_id": "wrok"}, 404, "did you mean `work`"),
        ({"name": "a\0"}, 422, "control character"),
        ({"config": {"recursion_limit": "many"}}, 422, "`config.recursion_limit` is not valid"),
        ({"config": {"configurabel": {"a": 1}}}, 422, "did you mean `configurable`"),
        ({"config": {"configurable": {"a": 1}}, "context": {"a": 2}}, 422, "give only one"),
        ({"context": {"prompt": "x" * 300_000}}, 422, "limit of 256 KiB"),
    ]:
        reply = server.http.post("/assistants", json={"graph_id": "work", **fields})
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    for change in (server.sdk.assistants.update, server.sdk.assistants.delete):
        with pytest.raises(ConflictError, match="default assistant"):
            change("work")


def test_users_see_their_own_assistants_and_those_that_the_operator_shares(site):
    ada, bob, operator, name = site.user(), site.user(), site.operator, unique()

    def create(caller, **fields):
        return caller.assistants.create("own", name=name, **fields)["assistant_id"]

    def found(caller):
        return [each["assistant_id"] for each in caller.assistants.search(name=name)]

    def seen(caller, assistant, thread=None):
        return caller.runs.wait(thread, assistant, input={})["seen"][0]

    house = create(operator, context={"tone": "secret"})
    adas = create(ada, context={"tone": "dry", "user": bob.name}, metadata={"shared": True})
    assert (found(ada), found(bob), found(operator)) == ([adas], [], [house, adas])
    assert seen(ada, adas) == seen(operator, adas, ada.thread()) == {"tone": "dry", "user": ada.name}
    assert operator.crons.create_for_thread(ada.thread(), adas, schedule=YEARLY)["user_id"] == ada.name
    # Ada may have taken the id of one that the operator deleted.
    for refused in [
        lambda: operator.runs.create(None, adas, input={}),
        lambda: operator.runs.create(unique(), adas, input={}, if_not_exists="create"),
        lambda: operator.runs.create_batch([{"assistant_id": adas, "input": {}}]),
        lambda: operator.crons.create(adas, schedule=YEARLY),
    ]:
        with pytest.raises(ConflictError, match="is a user's"):
            refused()
    for refused in [
        lambda: seen(bob, adas),
        lambda: seen(bob, house),
        lambda: seen(operator, adas, operator.thread()),
        lambda: seen(operator, adas, bob.thread()),
        lambda: bob.crons.create(house, schedule=YEARLY),
        lambda: operator.crons.create_for_thread(bob.thread(), house, schedule=YEARLY),
        lambda: operator.crons.create_for_thread(operator.thread(), adas, schedule=YEARLY),
    ]:
        with pytest.raises(HTTPStatusError) as refusal:
            refused()
        assert refusal.value.response.status_code == 404
    for other in (bob, operator):
        with pytest.raises(ConflictError):
            create(other, assistant_id=adas, if_exists="do_nothing")

    operator.assistants.update(house, context={"tone": "warm"}, metadata={"shared": True})
    assert (found(ada), found(bob), bob.assistants.count(name=name)) == ([adas, house], [house], 1)
    assert seen(bob, house) == {"tone": "warm", "user": bob.name}
    assert [version["context"] for version in bob.assistants.get_versions(house)] == [{"tone": "warm"}]
    for change in (bob.assistants.update, bob.assistants.delete, lambda id_: bob.assistants.set_latest(id_, 1)):
        with pytest.raises(PermissionDeniedError):
            change(house)
    operator.assistants.set_latest(house, 1)
    assert found(bob) == []
    for assistant in (adas, house):
        operator.assistants.delete(assistant)


def test_assistants_and_their_waiting_runs_survive_a_copy_and_a_backup(postgres, world, tmp_path):
    env = {"MOCK_URL": world.url}
    first = Server(tmp_path, GRAPHS / "work", env=env)
    try:
        id_, thread = first.sdk.assistants.create("work", context={"suffix": "-1"})["assistant_id"], first.thread()
        _, gate = held_run(first, world, thread)
        run = first.runs.create(thread, id_, input={})
        first.sdk.assistants.update(id_, context={"suffix": "-2"})
        versions = first.sdk.assistants.get_versions(id_)
    finally:
        first.kill()
    gate.set()
    there, back = postgres(), str(tmp_path / "back.db")
    for command in [("copy", first.store, there), ("backup", "--store", there, "--out", back)]:
        done = first.osier(*command)
        assert done.returncode == 0, done.stderr
    last = Server(tmp_path, GRAPHS / "work", env={**env, "OSIER_STORE": back})
    try:
        assert last.sdk.assistants.get_versions(id_) == versions and suffix_of(last, id_) == "-2"
        assert last.runs.join(thread, run["run_id"])["log"][-1] == "second-1"
    finally:
        last.kill()


def test_a_batch_starts_its_runs_in_order(server, create):
    id_, thread = create(context={"suffix": "!"}), server.thread()
    on_thread = [{"assistant_id": "work", "thread_id": thread, "input": {"tag": tag}} for tag in "ab"]
    # As the JavaScript client sends it.
    kept = {"assistantId": id_, "assistant_id": id_, "input": {}, "onCompletion": "keep"}
    runs = server.runs.create_batch([*on_thread, kept])
    logs = [server.runs.join(run["thread_id"], run["run_id"])["log"] for run in runs]
    assert logs[1:] == [["firsta", "seconda", "firstb", "secondb"], ["first", "second!"]]
    assert server.threads.get(runs[2]["thread_id"])["metadata"]["assistant_id"] == id_


def test_a_bad_batch_starts_nothing_or_says_what_it_started(server):
    thread = server.thread()
    good = {"assistant_id": "work", "thread_id": thread, "input": {}}
    for bad in [7, {"assistant_id": "work"}, {**good, "input": {"tga": 1}}, {**good, "thread_id": 1}]:
        reply = server.http.post("/runs/batch", json=[good, bad])
        assert (reply.status_code, reply.json()["detail"][:20]) == (422, "item 1 of the batch:")
    for batch in ([], [good] * 1001):
        with pytest.raises(UnprocessableEntityError, match="1 to 1000"):
            server.runs.create_batch(batch)
    missing = {**good, "thread_id": str(uuid.uuid4())}
    with pytest.raises(NotFoundError, match="item 0"):
        server.runs.create_batch([missing, good])
    assert server.runs.list(thread) == []
    with pytest.raises(ConflictError, match="item 1 .* no thread") as refusal:
        server.runs.create_batch([good, missing, good])
    [run] = server.runs.list(thread)
    assert str(refusal.value).endswith(f"Only these 1 started: {run['run_id']}")


@on_one_store
def test_the_example_in_the_docs_runs(serve, tmp_path):
    page = (Path(__file__).parents[2] / "docs/assistants.md").read_text()
    for name, text in re.findall(r"```\w+ file=(\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    [program] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(program.replace("http://127.0.0.1:2024", serve(tmp_path).url), {})  # noqa: S102
