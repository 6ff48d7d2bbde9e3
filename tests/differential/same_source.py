"""Drives one program on both runtimes with random commands, whichever language it is written in."""

import json
from itertools import zip_longest

from graphs import Snapshot, random_delta
from with_osier import OsierThread, osier

COMMANDS = 5


def plain(values):
    return values | {"chat": [[message["id"], message["content"]] for message in values["chat"]]}


class DescribedThread(OsierThread):
    """`source` is what `from` takes."""

    def __init__(self, source, folder):
        self.source = source
        # A script is bundled once for each folder of graph files, so the tests' files share one.
        self.folder = folder.with_name(f"{folder.name}.toml")
        self.interrupts = []
        self.checkpoints = []
        self.states = {}

    def set_broken(self, broken):
        text = f'from = {json.dumps(self.source)}\nenv = {{ BROKEN = "{int(broken)}" }}\n'
        self.folder.write_text(text, encoding="utf-8")

    def steps(self):
        # Before conditional edges from the start, each runtime has a checkpoint of its own kind.
        steps = super().steps()
        kept = [place for place, (_, following) in enumerate(steps) if following != ["__start__"]]
        self.checkpoints = [self.checkpoints[place] for place in kept]
        return [(plain(steps[place][0]), steps[place][1]) for place in kept]

    def call(self, command, *arguments):
        result = osier(command, self.folder, *arguments)
        if result["status"] == "failed":
            error = result["error"]
            assert error["kind"] == "conflict" or "broken" in error["message"], error
            return Snapshot("conflict" if error["kind"] == "conflict" else "failed")
        self.interrupts = sorted(result["interrupts"], key=lambda interrupt: interrupt["value"])
        questions = [interrupt["value"] for interrupt in self.interrupts]
        following = sorted({name.partition("/")[0] for name in result["next"]})
        return Snapshot(result["status"], plain(result["state"]), following, questions)


def check_agreement(rng, program, ours, theirs):
    """`theirs` has the methods of `DescribedThread`, and `has_finished_tasks`."""
    command = ("run", random_delta(rng), False)
    for _ in range(COMMANDS):
        print(command)
        method, *arguments = command
        # A paused task keeps the variables that it began with, so nodes break only where all tasks are new.
        broken = method in ("run", "fork") and rng.random() < 0.6
        ours.set_broken(broken)
        theirs.set_broken(broken)
        snapshot = getattr(theirs, method)(*arguments)
        ended = getattr(ours, method)(*arguments)
        steps = theirs.steps()
        for step, expected in zip_longest(ours.steps(), steps):
            assert step == expected, f"\n{step}\n{expected}"
        assert ended == snapshot, f"\n{ended}\n{snapshot}"
        if snapshot.status == "conflict":
            break
        command = random_command(rng, program, snapshot, steps, theirs)


def random_command(rng, program, snapshot, history, theirs):
    # Which siblings of a failed task LangGraph lets finish is a matter of timing, and a resume evens that out.
    if snapshot.status == "failed":
        return ("resume",)
    paused, questions, steps = snapshot.status == "paused", len(snapshot.questions), len(history)
    # An edit or new input makes LangGraph drop the results of a paused task's siblings.
    may_edit = not theirs.has_finished_tasks()
    delta, step = random_delta(rng), rng.randrange(steps or 1)
    as_node = rng.choice(list(program.nodes))
    # An edit `as_node` replaces what runs next, but LangGraph keeps a node that a wait has just released.
    waiting = {name for _, name in program.waiting_edges} | {name for name, node in program.nodes.items() if node.defer}
    options = [
        (8, questions, ("answer", rng.randrange(questions or 1), rng.randrange(3))),
        (8, paused and not questions, ("resume",)),
        (2, may_edit and waiting.isdisjoint(snapshot.next), ("update", delta, as_node)),
        (1, steps and waiting.isdisjoint(history[step][1]), ("update", delta, as_node, step)),
        (2, steps, ("fork", step)),
        (2, not paused or may_edit, ("run", delta, paused)),
    ]
    weights, commands = zip(*((weight, command) for weight, allowed, command in options if allowed), strict=True)
    return rng.choices(commands, weights)[0]
