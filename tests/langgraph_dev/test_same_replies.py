"""The same calls of the Python SDK get the same replies from `langgraph dev` and from Osier, but for known differences."""

import inspect
from functools import cache
from pathlib import Path

import pytest
from comparing import differences, normalised
from known import KNOWN, covers, explanation
from langgraph_sdk import get_sync_client
from scenarios import SCENARIOS

HERE = Path(__file__).parent
PARTS = ["assistants", "threads", "runs", "crons", "store"]


@cache
def replies(name, client):
    return [(label, normalised(reply)) for label, reply in SCENARIOS[name](client)]


def found(name, langgraph, osier):
    for (label, theirs), (_, ours) in zip(replies(name, langgraph), replies(name, osier), strict=True):
        yield from differences(f"{name}: {label}", theirs, ours)


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_difference_is_a_known_one(name, langgraph, osier):
    assert [difference for difference in found(name, langgraph, osier) if not explanation(difference)] == []


def test_every_known_difference_is_still_there(langgraph, osier):
    seen = [difference for name in SCENARIOS for difference in found(name, langgraph, osier)]
    patterns = [pattern for patterns in KNOWN.values() for pattern in patterns]
    assert [pattern for pattern in patterns if not any(covers(pattern, difference) for difference in seen)] == []


def test_every_known_difference_is_documented():
    page = " ".join((HERE / "../../docs/server.md").read_text().split())
    assert [words for words in KNOWN if words not in page] == []


def test_every_method_of_the_sdk_is_called():
    client, source = get_sync_client(url="http://127.0.0.1"), (HERE / "scenarios.py").read_text()
    assert {name for name in vars(client) if name != "http"} == set(PARTS)
    methods = [
        f"client.{part}.{name}("
        for part in PARTS
        for name, _ in inspect.getmembers(getattr(client, part), inspect.ismethod)
        if not name.startswith("_")
    ]
    assert methods and [method for method in methods if method not in source] == []
