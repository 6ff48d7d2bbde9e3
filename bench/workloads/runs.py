"""Whole runs, each described once for both sides and all three interfaces."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from suite import conversation, model
from suite.bench import Bench, check, checked, count_to, unique
from suite.clients import Client
from suite.feature import Trial, compare, rows
from suite.figures import Figure

STEPS = 100


def loop(bench: Bench) -> Iterator[Figure]:
    """One node that counts up to a limit."""
    return compare(bench, "loop-rust", rows("Loop of {} steps", 10, 1_000), lambda it: count_to(it.call, it.size))


def chain(bench: Bench) -> Iterator[Figure]:
    """Nodes in a row, each of which adds one."""
    return compare(bench, "chain", rows("Chain of {} nodes", 10, 1_000), lambda it: run_chain(it.call, it.size))


def run_chain(call: Client, nodes: int) -> float:
    return checked(call("run", thread=unique(), input={"n": 0}), {"n": nodes})


def fan_out(bench: Bench) -> Iterator[Figure]:
    """A task for each number, which squares it."""
    sizes = rows("Fan-out of {} tasks", 10, 1_000)
    for figure in compare(bench.steadier(), "fan-out", sizes, lambda it: add_squares(it.call, range(it.size))):
        yield replace(figure, times_better=60) if (figure.what, figure.through) == (sizes[1_000], "Library") else figure


def subgraphs(bench: Bench) -> Iterator[Figure]:
    """A subgraph of two steps for each number."""
    sizes = rows("Fan-out to {} subgraphs", 10, 300)
    return compare(bench, "subgraphs", sizes, lambda it: add_squares(it.call, range(1, it.size + 1)))


def calls(bench: Bench) -> Iterator[Figure]:
    """A Python node that calls another for each number. In LangGraph that is a `@task`."""
    sizes = rows("{} calls to another Python node", 10, 500)
    return compare(bench, "calls", sizes, lambda it: add_squares(it.call, range(it.size)))


def add_squares(call: Client, numbers: range) -> float:
    total = sum(number * number for number in numbers)
    return checked(call("run", thread=unique(), input={"tasks": len(numbers)}), {"total": total})


def wide_state(bench: Bench) -> Iterator[Figure]:
    """The loop, in a state of many keys."""

    def sample(trial: Trial) -> float:
        state = {f"key{index}": index for index in range(trial.size)} | {"limit": STEPS}
        return checked(trial.call("run", thread=unique(), input=state | {"n": 0}), state | {"n": STEPS})

    return compare(bench, "wide", rows(f"{STEPS} steps in a state of {{}} keys", 10, 1_000), sample)


def big_read(bench: Bench) -> Iterator[Figure]:
    """A loop whose node reads a list of 1 kB documents at every step."""

    def prepare(call: Client, size: int) -> None:
        call("run", thread="t", input={"n": 0, "limit": 1, "documents": conversation.texts(size, 1_000)})

    def sample(trial: Trial) -> float:
        run = trial.call("run", thread="t", input={"n": 0, "limit": STEPS})
        return checked(run, {"n": STEPS, "length": trial.size * 1_000})

    sizes = {10: f"{STEPS} steps that each read 10 kB", 1_000: f"{STEPS} steps that each read 1 MB"}
    return compare(bench, "scan", sizes, sample, prepare)


def chat(bench: Bench) -> Iterator[Figure]:
    """One more turn of a chat, in which each message has 500 bytes."""
    [text] = conversation.texts(1)

    def sample(trial: Trial) -> float:
        trial.samples += 1
        run = trial.call("run", thread="t", input=conversation.saying(text))
        return checked(run, {"seen": 2 * (trial.size + trial.samples) - 1})

    sizes = rows("One more turn in a chat of {}", 10, 500)
    return compare(bench, "chat", sizes, sample, conversation.hold, store_row="The longer chat's store")


def agent(bench: Bench) -> Iterator[Figure]:
    """An agent that calls a tool again and again, on a model that answers at once."""

    def sample(trial: Trial) -> float:
        seconds, thread = trial.call("run", thread=unique(), input=model.question(trial.size))
        check(conversation.contents(thread), model.transcript(trial.size))
        return seconds

    with model.serving():
        yield from compare(bench, "agent", rows("An agent's {} tool calls", 3, 100), sample)


def eager(bench: Bench) -> Iterator[Figure]:
    """When the third of three 100 ms nodes reports, beside a node that takes 2 s."""

    def third_update(call: Client) -> float:
        thread = unique()
        arrivals: dict[str, float] = call("stream", thread=thread, input={"fast": 0}).value
        check(call("state", thread=thread).value["state"], {"fast": 3, "slow": 1})
        return arrivals["third"]

    with bench.library("eager") as osier, bench.langgraph("Library", "eager") as peer:
        ours, theirs = bench.medians(partial(third_update, osier), partial(third_update, peer))
    yield Figure("A third 100 ms step beside a 2 s node, under `eager`", ours, peer=theirs, under=0.4)
