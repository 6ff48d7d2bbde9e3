"""Runs of the graph `nap`, for the tests of long sleeps on a lone server and in a cluster."""

from datetime import datetime

import httpx
import pytest
from harness import GRAPHS, unique, until

NAP = GRAPHS / "nap"
DAY = 86_400_000
WHOLE = ["before", "nap", "after"]


class Nap:
    """A run of the graph `nap`, on a thread of its own unless it is given one."""

    def __init__(self, server, world, ms=DAY, how="nap", thread=None, posts=True, **options):
        self.server, self.world, self.tag = server, world, unique()
        self.thread = thread or self.tag
        given = {"tag": self.tag, "url": world.url if posts else "", "ms": ms, "how": how}
        self.run = server.runs.create(self.thread, "nap", input=given, if_not_exists="create", **options)["run_id"]

    def posts(self):
        return [self.world.count(f"/post/{self.tag}-{what}") for what in ("asleep", "awake")]

    def status(self):
        return self.server.runs.get(self.thread, self.run)["status"]

    def wakes_at(self):
        wakes_at = self.server.threads.get_state(self.thread).get("wakes_at")
        return wakes_at and datetime.fromisoformat(wakes_at).timestamp()

    def parked(self):
        until(self.wakes_at)
        until(lambda: in_flight(self.server) == 0)
        return self

    def log(self):
        return self.server.runs.join(self.thread, self.run)["log"]


def in_flight(server):
    lines = server.http.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("osier_runs_in_flight"))


def check_cancelling(server, world):
    url, received = world.hook()
    stopped = Nap(server, world, webhook=url).parked()
    thread = stopped.thread
    with pytest.raises(httpx.HTTPStatusError, match="already has a run"):
        Nap(server, world, thread=thread, multitask_strategy="reject")
    server.runs.cancel(thread, stopped.run)
    assert (stopped.status(), server.threads.get(thread)["status"]) == ("interrupted", "interrupted")
    assert stopped.wakes_at() is None
    assert until(lambda: received)[0].json["values"]["log"] == ["before"]

    undone = Nap(server, world, thread=thread).parked()
    server.runs.cancel(thread, undone.run, action="rollback")
    assert (server.statuses(thread), server.log_of(thread)) == (["interrupted"], ["before"])

    Nap(server, world, thread=thread, after_seconds=3_600)
    Nap(server, world, thread=thread).parked()
    assert Nap(server, world, ms=0, thread=thread, multitask_strategy="rollback").log() == ["before", *WHOLE]
    until(lambda: server.statuses(thread) == ["interrupted", "success"])

    deleted, last = Nap(server, world).parked(), Nap(server, world, how="inner").parked()
    server.threads.delete(deleted.thread)
    assert server.http.post("/runs/cancel", json={"status": "all"}).status_code == 204
    assert last.status() == "interrupted"
