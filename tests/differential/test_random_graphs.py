"""Random graphs and random commands, through Osier and LangGraph, with the same state after every step."""

import random

import pytest
from graphs import random_delta, random_graph
from with_langgraph import LangGraphThread
from with_osier import OsierThread

COMMANDS = 5


@pytest.mark.parametrize("seed", range(300))
def test_both_agree(seed, tmp_path):
    rng = random.Random(seed)
    graph = random_graph(rng)
    osier, langgraph = OsierThread(graph, tmp_path), LangGraphThread(graph)
    command = ("run", random_delta(rng), False)
    for _ in range(COMMANDS):
        print(command)
        method, *arguments = command
        snapshot = getattr(langgraph, method)(*arguments)
        assert getattr(osier, method)(*arguments) == snapshot
        assert osier.steps() == langgraph.steps()
        if snapshot.status == "conflict":
            break
        command = random_command(rng, graph, snapshot, langgraph)


def random_command(rng, graph, snapshot, langgraph):
    """A method of both threads, and its arguments."""
    paused, questions, steps = snapshot.status == "paused", len(snapshot.questions), len(langgraph.checkpoints)
    # LangGraph's joins remember which branches have arrived, even after the run has been sent elsewhere.
    may_divert = not graph.joined
    # An edit or new input makes LangGraph drop the results of a paused task's siblings.
    may_edit = not langgraph.has_finished_tasks()
    as_node = rng.choice(list(graph.nodes)) if may_divert and rng.random() < 0.5 else None
    delta, step = random_delta(rng), rng.randrange(steps or 1)
    options = [
        (8, questions, ("answer", rng.randrange(questions or 1), rng.randrange(3))),
        (8, paused and not questions, ("resume",)),
        (3, may_edit, ("update", delta, as_node)),
        (1, steps, ("update", delta, as_node, step)),
        (2, steps, ("fork", step)),
        (2, not paused or (may_edit and may_divert), ("run", delta, paused)),
    ]
    weights, commands = zip(*((weight, command) for weight, allowed, command in options if allowed), strict=True)
    return rng.choices(commands, weights)[0]
