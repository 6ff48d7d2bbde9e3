"""Random LangGraph programs in Python, run from the same source by LangGraph and by Osier."""

import os
import random
from pathlib import Path

import pytest
from graphs import Snapshot
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import InvalidUpdateError
from langgraph.types import Command
from programs import random_program
from python_source import script
from same_source import DescribedThread, check_agreement, plain
from with_langgraph import THREAD, earlier_snapshots

SEEDS = range(int(os.environ.get("OSIER_TEST_PROGRAMS", "60")))
REQUIREMENTS = Path(__file__).parent.parent / "libraries/langgraph_python/requirements.txt"


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """One script holds them all, so that Osier loads it once."""
    folder = tmp_path_factory.mktemp("programs")
    (folder / "requirements.txt").write_text(REQUIREMENTS.read_text())
    path = folder / "programs.py"
    text = script({f"program{seed}": random_program(seed) for seed in SEEDS})
    # With this import it needs the same native packages as the tests of libraries, and so shares their interpreter.
    path.write_text(f"import langchain_openai\n{text}", encoding="utf-8")
    return path


@pytest.mark.parametrize("seed", SEEDS)
def test_both_agree(seed, source, tmp_path):
    program, module = random_program(seed), {}
    text = script({"program": program})
    print(text)
    exec(text, module)  # noqa: S102
    ours = DescribedThread(f"{source}#program{seed}", tmp_path)
    check_agreement(random.Random(seed), program, ours, LangGraphThread(module["program"]))


def values_of(snapshot):
    return plain(snapshot.values | {"chat": [vars(message) for message in snapshot.values["chat"]]})


def names(tasks):
    return sorted({task.name for task in tasks if not task.name.startswith("__error_handler__")})


class LangGraphThread:
    def __init__(self, app):
        self.app = app
        app.checkpointer = InMemorySaver()
        self.interrupts = []
        self.checkpoints = []

    def set_broken(self, broken):
        os.environ["BROKEN"] = str(int(broken))

    def invoke(self, given, config=THREAD):
        return self.call(lambda: self.app.invoke(given, config, durability="sync"))

    def run(self, delta, abandon):
        return self.invoke(delta)

    def resume(self):
        return self.invoke(None)

    def answer(self, place, answer):
        return self.invoke(Command(resume={self.interrupts[place].id: answer}))

    def fork(self, step):
        return self.invoke(None, self.checkpoints[step])

    def update(self, delta, as_node, step=None):
        return self.call(
            lambda: self.app.update_state(THREAD if step is None else self.checkpoints[step], delta, as_node)
        )

    def has_finished_tasks(self):
        return any(task.result is not None for task in self.app.get_state(THREAD).tasks)

    def steps(self):
        snapshots = earlier_snapshots(self.app)
        self.checkpoints = [snapshot.config for snapshot in snapshots]
        return [(values_of(snapshot), names(snapshot.tasks)) for snapshot in snapshots]

    def call(self, work):
        try:
            result = work()
            snapshot = self.app.get_state(THREAD)
        except InvalidUpdateError as error:
            assert "only one" in str(error)
            return Snapshot("conflict")
        except RuntimeError as error:
            assert str(error) == "broken"
            return Snapshot("failed")
        waiting = [task for task in snapshot.tasks if task.name in snapshot.next and task.result is None]
        # The snapshot still lists a question that was answered, if its subgraph has since met a breakpoint.
        self.interrupts = sorted(result.get("__interrupt__", ()), key=lambda each: each.value)
        questions = [each.value for each in self.interrupts]
        return Snapshot("paused" if waiting else "done", values_of(snapshot), names(waiting), questions)
