"""Nodes and subgraphs that hand back a copy of the state with a change in it."""

import functools
import operator
import threading
from typing import Annotated, Any, TypedDict

from building import chain, logs, single
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy
from pydantic import BaseModel, PrivateAttr


def concatenate(old, new):
    return (old or []) + (new or [])


def add_counts(old, new):
    return {name: old.get(name, 0) + new.get(name, 0) for name in old | new}


class Tallies(TypedDict, total=False):
    case: str
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]
    own_log: Annotated[list, concatenate]
    own_total: Annotated[int, lambda old, new: old + new]
    counts: Annotated[dict, add_counts]
    product: Annotated[dict, lambda old, new: old | {name: old.get(name, 1) * new[name] for name in new}]
    best: Annotated[int, lambda old, new: max(old, new)]


class ChildTallies(TypedDict, total=False):
    log: Annotated[list, operator.add]
    total: Annotated[int, lambda old, new: old + new]
    own_log: Annotated[list, lambda old, new: old + new]


def assigns(state):
    state["total"] = 1
    return state


def bumped(state):
    return {**state, "total": state["total"] + 1}


def passes_through(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return function(*args, **keywords)

    return wrapper


def guarded(state):
    if state["total"] > 100:
        return {}
    return {**state, "total": 1}


def guarded_variable(state):
    cost = len(state["log"])
    if state["total"] > 100:
        return {}
    return {**state, "total": cost}


def through_variable(state):
    total = state["total"] + 2
    return {**state, "total": min(total, 100)}


def may_count(state):
    if state["case"]:
        return {**state, "total": 1}
    return state


def filters(state):
    state["log"] = [item for item in state["log"] if item != "one"]
    state["own_log"] = state["own_log"][1:]
    return state


def assigns_a_list(state):
    state["log"] = ["new"]
    return state


def edits_entries(state):
    state["counts"]["a"] += 1
    state["product"]["a"] += 1
    return state


def lowers_best(state):
    state["best"] -= 1
    return state


tallying_child = chain(lambda _: {"log": ["cc"], "own_log": ["cc"], "total": 1}, state=ChildTallies)
counting_child = chain(lambda _: {"log": ["cc"], "total": 1})


async def awaits_child(state):
    return {**await counting_child.ainvoke(state), "case": "done"}


TALLY_NODES = {
    "spread": lambda state: {**state, "total": 1},
    "union": lambda state: state | {"total": 1},
    "comprehension": lambda state: {key: 1 for key in state if key == "total"},
    "assigned": assigns,
    "guarded": guarded,
    "guarded_variable": guarded_variable,
    "through_variable": through_variable,
    "may_count": may_count,
    "other_dict": lambda state: {**state, "total": {"total": 1}["total"]},
    "own_amount": lambda state: {**state, "own_total": 1},
    "helper": lambda state: bumped(state),
    "decorated": passes_through(bumped),
    "filtered": filters,
    "assigned_list": assigns_a_list,
    "entries": edits_entries,
    "lowered": lowers_best,
    "first_item": lambda state: {"log": [state["log"][0], "zz"]},
    "subgraph": tallying_child,
    "invoked": lambda state: tallying_child.invoke(state),
    "awaited": awaits_child,
    "invoked_afresh": lambda _: counting_child.invoke({"log": []}),
    "to_parent": chain(lambda state: Command(graph=Command.PARENT, update={**state, "total": 1})),
}
tallies = StateGraph(Tallies).add_conditional_edges(START, lambda state: state["case"])
for case, node in TALLY_NODES.items():
    tallies.add_node(case, node)
tallies = tallies.add_node("retried", counting_child, retry_policy=RetryPolicy()).compile()

counter = chain(*[lambda state: {**state, "total": 1}] * 3, assigns)

leaving_twice = StateGraph(Tallies)
for side in "ab":
    leaving_twice.add_node(side, lambda _, side=side: Command(graph=Command.PARENT, update={"log": [side]}))
    leaving_twice.add_edge(START, side)
both_to_parent = single(leaving_twice.compile()).compile()

VISITS = []


def visits(_):
    VISITS.append("visit")
    return {"log": [len(VISITS)]}


changes_a_global = chain(visits, visits, logs("end"))


class Draft(BaseModel):
    title: str
    language: str = "en"
    _owner: str = PrivateAttr(default="nobody")
    _lock: Any = PrivateAttr(default_factory=threading.Lock)


def drafts(_):
    draft = Draft(title="tea")
    draft._owner = "ada"
    return {"given": draft}


def shows_draft(state):
    draft = state["given"]
    return {"out": [draft._owner, draft._lock.locked(), draft.model_dump(exclude_unset=True)]}


private_attributes = chain(drafts, shows_draft)


def defines_a_class(_):
    class Local(BaseModel):
        title: str

    return {"given": Local(title="tea")}


local_class = chain(defines_a_class, shows_draft)
