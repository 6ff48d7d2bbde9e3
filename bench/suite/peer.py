"""LangGraph with `SqliteSaver` and its default durability, which saves each step while the next one runs.

As a program, `python -m suite.peer STORE` runs one step of the loop.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

Builder = StateGraph[Any, Any, Any, Any]


@contextmanager
def durable(builder: Builder, store: Path) -> Iterator[CompiledStateGraph[Any, Any, Any, Any]]:
    with SqliteSaver.from_conn_string(str(store)) as saver:
        saver.setup()
        yield builder.compile(checkpointer=saver)


def on(thread: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread}, "recursion_limit": 1_000_000}


class Loop(TypedDict):
    n: int
    limit: int


def loop() -> Builder:
    """The same as `graphs/loop-rust`."""
    builder = StateGraph(Loop)
    builder.add_node("step", lambda state: {"n": state["n"] + 1})
    builder.add_edge(START, "step")
    builder.add_conditional_edges("step", lambda state: "step" if state["n"] < state["limit"] else END)
    return builder


if __name__ == "__main__":
    with durable(loop(), Path(sys.argv[1])) as graph:
        print(json.dumps(graph.invoke({"n": 0, "limit": 1}, on("t"))))
