"""Runs sample tasks at load time, so that lazy imports and specialised bytecode are in the snapshot.

The samples are answered here. Nothing reaches the host, and none of the program's own code runs.
"""

import contextlib
import contextvars
import itertools
import operator
import sys
from collections.abc import Iterator
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Command, Send
from wit_world.imports import host

from osier_runtime import warm_up
from osier_runtime.wire import dumps

from . import values
from .plan import Graph, Node
from .task import Task

CALL = {"name": "f", "args": {"number": 1}, "id": "1", "type": "tool_call"}
HISTORY = [
    HumanMessage("Hi", id="1"),
    AIMessage("", id="2", tool_calls=[CALL]),
    ToolMessage("1", id="3", tool_call_id="1", name="f"),
]
DETAILS = {"thread": "t", "run": "r", "task": "1", "step": 1, "steps_left": 9}


class State(TypedDict):
    number: int
    total: Annotated[int, operator.add]
    items: Annotated[list[str], operator.add]
    messages: Annotated[list[Any], add_messages]


def count(state: State) -> Any:
    return {"number": state["number"] + 1, "total": 1, "items": ["item"]}


def reply(state: State, config: RunnableConfig) -> Any:
    return {"messages": [{"role": "assistant", "content": state["messages"][-1].content}]}


async def hand_over(state: State) -> Any:
    return Command(update={**state, "messages": [AIMessage("Hi")]}, goto=Send("count", {"number": 1}))


def plain_graph() -> Any:
    builder = StateGraph(State).add_node(count).add_node(reply).add_node(hand_over).add_edge(START, "count")
    builder.add_conditional_edges("count", lambda state: "reply" if state["number"] < 9 else END)
    builder.add_conditional_edges("reply", lambda state: "count" if state["messages"] else END, ["count", END])
    return builder.compile()


def agent() -> Any:
    def f(number: int = 0) -> int:
        """A tool."""
        return number

    model = sys.modules["langchain_openai"].ChatOpenAI(model="m", cache=False, **warm_up.CLIENT)
    return sys.modules["langchain.agents"].create_agent(model, [f], system_prompt="Hi")


def run_samples() -> None:
    # Another version of a library may refuse a sample. Its tasks are then slower, but no less correct.
    with warm_up.apart_from_the_script():
        for make in (plain_graph, agent):
            with contextlib.suppress(Exception):
                run_nodes(Graph(make(), "sample"))


def run_nodes(graph: Graph) -> None:
    for node, streams_tokens in itertools.product(graph.tasks.values(), (True, False)):
        item = dumps([CALL]) if node.name == "tools" else "null"
        with stand_in_for_the_host(item, streams_tokens), contextlib.suppress(Exception):
            for _ in range(warm_up.REPEATS):
                contextvars.copy_context().run(run_node, node)


def run_node(node: Node) -> None:
    Task(node).run()


@contextlib.contextmanager
def stand_in_for_the_host(item: str, streams_tokens: bool) -> Iterator[None]:
    stored = [values.encode(message) | {"role": message.type} for message in HISTORY]
    chat = [{"role": "user", "content": "Hi", "id": "0"}, *stored]
    state = {"number": "1", "total": "1", "items": '["item"]', "messages": dumps(chat)}
    answers = {
        "keys": lambda: list(state),
        "read": state.get,
        "input": lambda: item,
        "context": lambda: "{}",
        "task": lambda: dumps(DETAILS | {"streams_tokens": streams_tokens}),
        "attempt": lambda: 1,
        "emit_token": lambda _text, _message, _metadata: None,
        "choose": lambda _node, _input: None,
    }
    real = {name: getattr(host, name) for name in answers}
    vars(host).update(answers)
    try:
        yield
    finally:
        vars(host).update(real)
        Task.current = None
