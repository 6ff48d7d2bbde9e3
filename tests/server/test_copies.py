"""A server that is given a copy of another's store carries on with what that one was waiting for."""

import subprocess
import time
from contextlib import ExitStack

import pytest
from harness import GRAPHS, OSIER, Server, unique, until
from issuer import KEY, Issuer, Site, flags
from langgraph_sdk.errors import NotFoundError
from naps import NAP, WHOLE, Nap

WAIT_MS = 8000


def test_owners_and_all_that_waits_are_copied_to_postgres_and_back_and_fire_once(postgres, world, tmp_path):
    issuer, gate = Issuer(), unique()
    arguments = (NAP, GRAPHS / "questions", *flags(issuer.url))

    with ExitStack() as stack:

        def serve(store):
            server = Server(tmp_path, *arguments, key=KEY, env={"MOCK_URL": world.url, "OSIER_STORE": store})
            stack.callback(server.process.kill)
            return server, Site(server, issuer).user("ada")

        first, ada = serve(str(tmp_path / "first.db"))
        url, received = world.hook(f"{gate},200")
        Nap(ada, world, ms=0, webhook=url)
        until(lambda: received)
        asleep = Nap(ada, world, ms=WAIT_MS)
        scheduled = Nap(ada, world, ms=0, after_seconds=WAIT_MS // 1000)
        asking, ticking = ada.thread(), ada.thread()
        ada.runs.wait(asking, "questions", input={"tag": asking, "options": {"timeout": WAIT_MS, "default": "no"}})
        second = (int(time.time()) + WAIT_MS // 1000) % 60
        cron = {"assistant_id": "nap", "schedule": f"* * * * * {second}", "input": {}}
        first.http.post(f"/threads/{ticking}/runs/crons", json=cron, headers={"x-api-key": KEY}).raise_for_status()
        until(asleep.wakes_at)
        first.kill()
        world.gate(gate).set()

        there, back = postgres(), str(tmp_path / "back.db")
        for command in [("copy", first.store, there), ("backup", "--store", there, "--out", back)]:
            done = first.osier(*command)
            assert done.returncode == 0, done.stderr
        before = [len(received), *asleep.posts(), *scheduled.posts(), world.count(f"/told/{asking}/no")]

        for copies, store in enumerate([there, back], 1):
            server, ada = serve(store)
            for thread in (asleep.thread, scheduled.thread, asking, ticking):
                until(lambda client=ada, thread=thread: has_finished(client, thread))
                with pytest.raises(NotFoundError):
                    Site(server, issuer).user("bob").threads.get(thread)
            until(lambda copies=copies: len(received) > copies)
            assert [ada.threads.get_state(nap.thread)["values"]["log"] for nap in (asleep, scheduled)] == [WHOLE] * 2
            assert [len(ada.runs.list(thread)) for thread in (asking, ticking)] == [2, 1]
            assert [cron["thread_id"] for cron in ada.crons.search()] == [ticking]
            after = [len(received), *asleep.posts(), *scheduled.posts(), world.count(f"/told/{asking}/no")]
            assert before == [1, 1, 0, 0, 0, 0] and after == [1 + copies, 1, *[copies] * 4]
            server.kill()


def test_a_database_without_a_store_is_neither_backed_up_nor_given_one(postgres, tmp_path):
    url, out = postgres(), tmp_path / "out.db"
    for command in [("backup", "--store", url, "--out", out), ("copy", url, out)]:
        refused = subprocess.run([OSIER, *command], capture_output=True, text=True, check=False)
        assert refused.returncode == 2 and "there is no store at" in refused.stderr
    assert not list(tmp_path.iterdir())


def has_finished(client, thread):
    statuses = {run["status"] for run in client.runs.list(thread)}
    return statuses == {"success"} and client.threads.get(thread)["status"] == "idle"
