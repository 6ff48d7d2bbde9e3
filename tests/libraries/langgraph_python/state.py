"""Schemas, reducers, values, and nodes that change their state."""

import copy
import dataclasses
import enum
import operator
from collections import Counter, defaultdict, deque
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, NamedTuple, TypedDict
from uuid import UUID

from building import State, chain, logs, sequence
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels import AnyValue, EphemeralValue, Topic, UntrackedValue
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Overwrite, Send
from pydantic import BaseModel, field_validator


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass(frozen=True)
class Box:
    corner: Point
    tags: frozenset


class Order(BaseModel):
    name: str
    box: Box | None = None

    @field_validator("name")
    @classmethod
    def shout(cls, name):
        return name + "!"


class Note(HumanMessage):
    mood: str = "calm"


def samples():
    return {
        "model": Order(name="tea", box=Box(Point(1, 2), frozenset("a"))),
        "enum": Colour.RED,
        "set": {3, 1},
        "tuple": (1, (2, b"\xff")),
        "times": [datetime(2020, 1, 2, tzinfo=UTC), date(2020, 1, 2), timedelta(seconds=1.5)],
        "numbers": [Decimal("1.10"), UUID(int=1), float("inf"), 2**70],
        "document": Document("text", metadata={"page": 1}),
        "keys": [{1: "a"}, {(1, 2): "b", "c": None}],
        "lookalikes": [{"__type__": "set", "__value__": [1]}, {"__writes__": []}, AIMessage("a", id="1").model_dump()],
        "messages": [ToolMessage("a", tool_call_id="1", id="2", artifact={1}), Note("b", id="3", mood="glad")],
        "collections": [Counter("aa"), defaultdict(list, a=[1]), deque([1], 2)],
    }


def changed_samples(state):
    return {"out": [name for name, value in samples().items() if repr(state["given"][name]) != repr(value)]}


typed_values = chain(lambda _: {"given": samples()}, changed_samples)
shows_given = chain(lambda state: {"out": repr(state["given"])})
unstorable = chain(lambda _: {"out": {"lock": iter([])}})
misspelt = chain(lambda _: {"totl": 1})


@dataclasses.dataclass
class DataState:
    topic: str = "tea"
    log: Annotated[list, operator.add] = dataclasses.field(default_factory=list)
    total: Annotated[int, operator.add] = 0


class ModelState(BaseModel):
    order: Order | None = None
    topic: str = "tea"
    log: Annotated[list[str], operator.add] = []
    total: Annotated[int, operator.add] = 0


dataclass_state = chain(
    lambda state: {"log": [state.topic]}, lambda state: DataState("milk", [repr(state)], 2), state=DataState
)
model_state = chain(lambda state: {"log": [type(state.order).__name__, state.topic]}, state=ModelState)


class Question(TypedDict):
    question: str


class Answer(TypedDict):
    answer: str


class Scratch(TypedDict):
    words: list


def split(state: Question):
    return {"words": state["question"].split()}


def count(state: Scratch):
    return {"answer": f"{sorted(state)} {len(state['words'])}"}


private_keys = chain(split, count, state=Question, input_schema=Question, output_schema=Answer)


def longest(old, new):
    return max(old, new, key=len)


class Reduced(TypedDict):
    text: Annotated[str, operator.add]
    best: Annotated[str, longest]
    seen: Annotated[set, operator.or_]
    table: Annotated[dict, operator.or_]
    first: Annotated[list | None, operator.add]
    batched: Annotated[list, DeltaChannel(lambda old, writes: old + [item for write in writes for item in write])]
    chat: Annotated[list, lambda old, new: add_messages(old, new)]
    out: Any


def writes_all(word):
    table = {word: 1, len(word): 2, "__type__": word}
    lists = {"first": [word], "batched": [word], "chat": [("user", word)]}
    return lambda _: {"text": word, "best": word, "seen": {len(word)}, "table": table, **lists}


def shows_all(state):
    return {"out": repr(dict(sorted(state.items())) | {"chat": [message.content for message in state["chat"]]})}


reducers = chain(
    writes_all("three"),
    writes_all("to"),
    shows_all,
    state=Reduced,
    output_schema=TypedDict("Out", {"out": Any}),
)
overwrites = chain(logs("a"), lambda _: {"log": Overwrite(["b"]), "total": 2}, logs("c"))
several_commands = chain(lambda _: [Command(update={"log": ["a"], "total": 1}), {"log": ["b"], "total": 2}])


class Channels(TypedDict):
    brief: Annotated[str, EphemeralValue]
    any: Annotated[str, AnyValue]
    untracked: Annotated[str, UntrackedValue]
    news: Annotated[list, Topic(str)]
    archive: Annotated[list, Topic(str, accumulate=True)]
    log: Annotated[list, operator.add]


def looks(state):
    return {"log": [repr(sorted((key, value) for key, value in state.items() if key != "log"))]}


def publishes(state):
    return {"brief": "b", "any": "a", "untracked": "u", "news": "n", "archive": ["x", "y"], **looks(state)}


channels = (
    StateGraph(Channels, output_schema=TypedDict("Log", {"log": Annotated[list, operator.add]}))
    .add_sequence([("publish", publishes), ("soon", looks), ("later", looks)])
    .add_conditional_edges(START, lambda state: "publish" if state["brief"] else "later")
    .compile()
)


def edits_messages(state):
    first, call, *_ = state["messages"]
    kinds = [[type(message).__name__, message.content] for message in state["messages"]]
    edits = [RemoveMessage(first.id), AIMessage("edited", id=call.id), "text", ("ai", "pair"), AIMessageChunk("chunk")]
    return {"out": [kinds, call.tool_calls], "messages": edits}


message_forms = chain(edits_messages)


def changes_in_place(state):
    state["log"].append("b")
    state["total"] += 1
    state["messages"][0].content = "edited"
    state["messages"].append(AIMessage("new"))
    state["out"] = "set"
    return state


def changes_object(state):
    state.log.append("b")
    state.total += 1
    return state


def changes_a_deep_copy(state):
    copied = copy.deepcopy(state)
    copied["log"].append("b")
    copied["total"] += 1
    return copied


def drops_an_item(state):
    state["log"].pop()
    return state


def forgets_to_return(state):
    state["log"].append("lost")
    return {"total": 1}


class Joined(TypedDict):
    log: Annotated[list, lambda old, new: old + new]
    total: Annotated[int, lambda old, new: old + new]


def changes_custom(state):
    return {**state, "log": state["log"] + ["b"], "total": state["total"] + 1}


in_place = chain(changes_in_place)
in_place_dataclass = chain(changes_object, state=DataState)
in_place_model = chain(changes_object, state=ModelState)
replaced = chain(
    lambda state: dataclasses.replace(state, log=[*state.log, "b"], total=state.total + 1), state=DataState
)
spread = chain(lambda state: {**state, "log": state["log"] + ["b"], "total": state["total"] + 1})
deep_copy = chain(changes_a_deep_copy)
extended = chain(lambda state: {"log": [*state["log"], "b"], "total": 1})
custom_spread = chain(changes_custom, state=Joined)
unchanged = chain(lambda state: state, lambda state: {**state}, lambda state: {"log": state["log"]})
popped = chain(drops_an_item)
not_returned = sequence(forgets_to_return, logs("b")).compile()
lookalike = chain(lambda state: {"log": ["a", "a"], "total": len(state["log"]) * 5}, state=State)
sent_state = (
    StateGraph(State)
    .add_node("work", lambda state: {**state, "log": [*state["log"], state["given"]], "total": state["total"] + 1})
    .add_conditional_edges(START, lambda state: [Send("work", {**state, "given": "b"})])
    .compile()
)
sent_delta = (
    StateGraph(State)
    .add_node("work", lambda item: item)
    .add_conditional_edges(START, lambda _: [Send("work", {"total": 5}), Send("work", {"log": ["b"], "total": 5})])
    .compile()
)
dumped = chain(lambda state: state.model_dump() | {"total": state.total + 1}, state=ModelState)
delta_object = chain(lambda state: DataState(state.topic.replace("t", "s"), ["a"], 5), state=DataState)
