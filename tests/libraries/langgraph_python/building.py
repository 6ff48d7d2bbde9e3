"""Shorthand for the graphs of the tests."""

import operator
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph, add_messages


class State(TypedDict, total=False):
    given: Any
    out: Any
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]
    messages: Annotated[list, add_messages]


def sequence(*nodes, state=State, **options):
    """A builder whose nodes are called `n0`, `n1` and so on."""
    builder = StateGraph(state, **options)
    return builder.add_sequence([(f"n{index}", node) for index, node in enumerate(nodes)]).add_edge(START, "n0")


def chain(*nodes, **options):
    return sequence(*nodes, **options).compile()


def logs(text):
    return lambda _: {"log": [text]}


def single(node, **options):
    """A builder of one node, `work`, with these options."""
    return StateGraph(State).add_node("work", node, **options).add_edge(START, "work")
