"""Fields that the server does not know, and input keys that the graph does not declare."""

import pytest
from harness import GRAPHS, on_one_store, until
from httpx import HTTPStatusError

RUN = {"assistant_id": "work", "input": {}}
CRON = {**RUN, "schedule": "0 0 1 1 *"}


def test_input_beside_an_answer_is_left_out(server):
    thread = server.thread()
    server.runs.wait(thread, "work", input={"with": {"ask": ["q"]}})
    with pytest.raises(HTTPStatusError, match="not both"):
        server.runs.wait(thread, "work", input={"tag": "x"}, command={"goto": "first"})
    values = server.runs.wait(thread, "work", input={"log": ["first", "second"]}, command={"resume": "yes"})
    assert values["log"] == ["first", "second", ["q", "yes"]]


def test_undeclared_keys_reach_neither_a_run_nor_a_cron(server):
    sent = {"tag": "x", "tools": [{"name": "t"}], "copilotkit": {"actions": []}}
    thread = server.thread()
    assert server.runs.wait(thread, "work", input=sent)["log"] == ["firstx", "secondx"]
    assert server.runs.list(thread)[0]["kwargs"]["input"] == {"tag": "x"}
    cron = server.sdk.crons.create("work", schedule=CRON["schedule"], input=sent)
    server.sdk.crons.delete(cron["cron_id"])
    assert cron["payload"]["input"] == {"tag": "x"}


def test_misspellings_and_what_cannot_be_done_are_refused(server):
    for path, body, words in [
        ("/runs/wait", {**RUN, "input": {"lgo": []}}, "undeclared key `lgo`; did you mean `log`?"),
        ("/runs/stream", {**RUN, "input": {"tag": "", "With": {}}}, "did you mean `with`?"),
        ("/runs/wait", {**RUN, "input": {f"k{n}": n for n in range(1001)}}, "more than 1000 undeclared keys"),
        ("/runs", {**RUN, "interruptBefore": "first"}, "no field `interruptBefore`; did you mean `interrupt_before`?"),
        ("/runs", {**RUN, "command": {"resum": 1}}, "no field `command.resum`; did you mean `resume`?"),
        ("/runs", {**RUN, "config": {"recursoin_limt": 1}}, "did you mean `recursion_limit`?"),
        ("/runs", {**RUN, "feedback_keys": ["a"]}, "does not support `feedback_keys`"),
        ("/runs/cancel", {"status": "all", "run_id": "a"}, "did you mean `run_ids`?"),
        ("/runs/crons", {**CRON, "enable": False}, "did you mean `enabled`?"),
        ("/runs/crons", {**CRON, "web_hook": "x"}, "did you mean `webhook`?"),
        ("/runs/crons", {**CRON, "input": {"tags": 1}}, "did you mean `tag`?"),
        ("/threads/prune", {"thread_ids": ["t"], "keep": 1}, "does not support `keep`"),
        ("/threads", {"ttl": {"ttl": 1, "stratagy": "delete"}}, "no field `ttl.stratagy`"),
    ]:
        reply = server.http.post(path, json=body)
        assert (reply.status_code, words in reply.json().get("detail", "")) == (422, True), (body, reply.text)


@on_one_store
def test_what_is_left_out_is_logged_once_and_without_its_value(serve, tmp_path):
    (tmp_path / "graph.toml").write_text(
        (GRAPHS / "own/graph.toml").read_text().replace("do  ", "messages = 'messages'\ntool = 'replace'\ndo")
    )
    (tmp_path / "nodes.js").write_text((GRAPHS / "own/nodes.js").read_text())
    server = serve(tmp_path)
    body = {"assistant_id": "own", "input": {"tools": ["private"]}}
    assert "did you mean `tool`" in server.http.post("/runs/wait", json=body).json()["detail"]
    body["input"]["messages"] = []
    body |= {"priority": "private", "config": {"max_concurrency": 2}, "feedback_keys": [], "inputs": None}
    assert server.http.post("/runs/wait", json=body).json()["seen"] == [{}, {}]
    assert server.http.post("/threads/search", json={"next_year": True}).json() == []
    until(lambda: "next_year" in server.log())
    log = server.log()
    assert [log.count(words) for words in ("priority, config.max_concurrency", "keys=tools", "private")] == [1, 1, 0]
