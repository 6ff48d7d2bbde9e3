"""What is done with a stored thread, each described once for both sides and all three interfaces."""

from collections.abc import Iterator
from typing import Any

from suite import conversation
from suite.bench import Bench, check, checked, count_to, unique
from suite.clients import Client, OsierHttp
from suite.feature import Trial, compare, rows
from suite.figures import Figure

STEPS = (10, 1_000)
EXPLAINED_OVER_HTTP = 200


def pause(bench: Bench) -> Iterator[Figure]:
    """A run that pauses with a question, and the resume that answers it."""

    def prepare(call: Client, size: int) -> None:
        call("run", thread="t", input={"documents": conversation.texts(size, 1_000)})
        call("resume", thread="t", answer=True)

    def sample(trial: Trial) -> float:
        answer = unique()[:8]
        seconds, paused = trial.call("run", thread="t", input={"answer": None})
        check([question["value"] for question in paused["interrupts"]], ["Go on?"])
        return seconds + checked(trial.call("resume", thread="t", answer=answer), {"answer": answer})

    sizes = {1: "Pause and resume, with 1 kB of state", 1_000: "Pause and resume, with 1 MB of state"}
    return compare(bench, "ask", sizes, sample, prepare)


def fork(bench: Bench) -> Iterator[Figure]:
    """An edit at the checkpoint halfway along a thread, and one step from there."""

    def prepare(call: Client, size: int) -> Any:
        count(call, size)
        return call("history", thread="t").value[-1 - size // 2]["checkpoint"]

    def sample(trial: Trial) -> float:
        limit = trial.size // 2 + 1
        edit = trial.call("update", thread="t", checkpoint=trial.prepared, delta={"limit": limit})
        return edit.seconds + checked(trial.call("resume", thread="t"), {"n": limit, "limit": limit})

    return compare(bench, "loop-rust", rows("Fork of a thread of {} steps", *STEPS), sample, prepare)


def history(bench: Bench) -> Iterator[Figure]:
    """Every checkpoint of a thread, with its writes."""

    def sample(trial: Trial) -> float:
        seconds, entries = trial.call("history", thread="t")
        deltas = [write["delta"] for entry in entries for write in entry["writes"] if write["node"] == "step"]
        check(deltas, [{"n": n + 1} for n in range(trial.size)])
        return seconds

    return compare(bench, "loop-rust", rows("`history` of {} steps", *STEPS), sample, count)


def explain(bench: Bench) -> Iterator[Figure]:
    """Every write to one key."""

    def sample(trial: Trial) -> float:
        seconds, writes = trial.call("explain", thread="t", key="n")
        expected = list(range(trial.size + 1))[-EXPLAINED_OVER_HTTP if isinstance(trial.call, OsierHttp) else 0 :]
        check([write["delta"] for write in writes], expected)
        return seconds

    return compare(bench, "loop-rust", rows("`explain` of {} writes", *STEPS), sample, count)


def prune(bench: Bench) -> Iterator[Figure]:
    """Dropping all but a thread's last checkpoint, and shrinking the file."""

    def sample(trial: Trial) -> float:
        count(trial.call, trial.size)
        seconds = trial.call("prune", keep=1).seconds
        check(len(trial.call("history", thread="t").value), 1)
        check(trial.call("state", thread="t").value["state"], {"n": trial.size, "limit": trial.size})
        return seconds

    sizes = rows("`prune` of {} steps", *STEPS)
    return compare(bench, "loop-rust", sizes, sample, interfaces=["Library", "Command line"])


def count(call: Client, steps: int) -> None:
    count_to(call, steps, "t")
