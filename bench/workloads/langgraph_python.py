"""Unchanged LangGraph programs in Python, from one source on both sides."""

import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from suite import conversation, graphs, model
from suite.bench import Bench, check, checked, unique
from suite.clients import Client
from suite.figures import Figure

from workloads.steps import per_step

SCRIPT = graphs.FOLDER / "langgraph-python" / "app.py"


@contextmanager
def both_sides(bench: Bench, name: str) -> Iterator[tuple[Client, Client]]:
    with model.serving() as url:
        path = bench.folder() / "graph.toml"
        source = json.dumps(f"{SCRIPT}#{name}", ensure_ascii=False)
        text = f'from = {source}\nenv.BENCH_MODEL_URL = "{url}"\nallow.http = [{{ url = "{url}", safe = true }}]\n'
        path.write_text(text, encoding="utf-8")
        yield bench.library(path), bench.langgraph("Library", f"langgraph-python#{name}")


def plain_python(bench: Bench) -> Iterator[Figure]:
    """A step of a LangGraph program of plain Python functions."""
    with both_sides(bench, "loop") as sides:
        ours, theirs = per_step(bench, *sides)
    yield Figure("A step of plain functions, Python", ours, peer=theirs, times_better=2)


def create_agent(bench: Bench) -> Iterator[Figure]:
    """LangChain's `create_agent` calling a tool again and again, on a model that answers at once."""

    def sample(call: Client, calls: int) -> float:
        seconds, thread = call("run", thread=unique(), input=model.question(calls))
        check(conversation.contents(thread), model.transcript(calls))
        return seconds

    with both_sides(bench, "agent") as (osier, peer), osier, peer:
        for calls in bench.size([3, 30], [2]):
            ours, theirs = bench.steadier().medians(partial(sample, osier, calls), partial(sample, peer, calls))
            yield Figure(f"`create_agent` with {calls} tool calls", ours, peer=theirs, times_better=1 / 1.5)


def messages_state(bench: Bench) -> Iterator[Figure]:
    """One more turn of a chat in a `MessagesState`, in which each message has 500 bytes."""
    turns = bench.size(250, 5)
    [text] = conversation.texts(1)

    def sampler(call: Client) -> Callable[[], float]:
        conversation.hold(call, turns)
        seen = itertools.count(2 * turns + 1, 2)
        return lambda: checked(call("run", thread="t", input=conversation.saying(text)), {"seen": next(seen)})

    with both_sides(bench, "chat") as (osier, peer), osier, peer:
        ours, theirs = bench.medians(sampler(osier), sampler(peer))
    yield Figure(f"A turn of a `MessagesState` chat of {2 * turns} messages", ours, peer=theirs, times_better=1)
