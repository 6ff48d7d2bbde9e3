"""Each graph of `bench/graphs` in LangGraph, under the same name.

A list that only grows is a `DeltaChannel`, without which each checkpoint would store all of it again.
"""

import itertools
import operator
import os
import runpy
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.func import task
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Send, interrupt

Builder = StateGraph[Any, Any, Any, Any]
Delta = dict[str, Any]


def extend(items: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return [*items, *itertools.chain.from_iterable(writes)]


Documents = Annotated[list[str], DeltaChannel(extend)]
Messages = Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]
Squares = Annotated[list[int], operator.add]


def declare(keys: dict[str, Any], output: Sequence[str] = ()) -> Builder:
    schema: Any = TypedDict
    return StateGraph(schema("State", keys), output_schema=schema("Output", {key: keys[key] for key in output or keys}))


def step(state: Any) -> Delta:
    return {"n": state["n"] + 1}


def repeat(builder: Builder, node: Any) -> Builder:
    name = node.__name__
    builder.add_node(node).add_edge(START, name)
    return builder.add_conditional_edges(name, lambda state: name if state["n"] < state["limit"] else END)


def loop(size: int) -> Builder:
    return repeat(declare({"n": int, "limit": int}), step)


def chain(size: int) -> Builder:
    return declare({"n": int}).add_sequence([(f"step{index}", step) for index in range(size)]).add_edge(START, "step0")


def wide(size: int) -> Builder:
    return repeat(declare({"n": int, "limit": int} | {f"key{index}": int for index in range(size)}), step)


def scan(size: int) -> Builder:
    def scan(state: Any) -> Delta:
        return {"n": state["n"] + 1, "length": sum(map(len, state["documents"]))}

    return repeat(declare({"n": int, "limit": int, "length": int, "documents": Documents}, ["n", "length"]), scan)


def sum_of_squares(square: Any, item: Any) -> Builder:
    builder = declare({"tasks": int, "numbers": list[Any], "squares": Squares, "total": int}, ["total"])
    builder.add_node("split", lambda state: {"numbers": [item(n) for n in range(state["tasks"])]})
    builder.add_node("square", square)
    builder.add_node("total", lambda state: {"total": sum(state["squares"])})
    builder.add_conditional_edges("split", lambda state: [Send("square", number) for number in state["numbers"]])
    return builder.add_edge(START, "split").add_edge("square", "total")


def fan_out(size: int) -> Builder:
    return sum_of_squares(lambda state: {"squares": [state * state]}, lambda n: n)


def subgraphs(size: int) -> Builder:
    inner = declare({"n": int, "squares": Squares}, ["squares"])
    inner.add_sequence([("step", step), ("square", lambda state: {"squares": [state["n"] ** 2]})])
    return sum_of_squares(inner.add_edge(START, "step").compile(), lambda n: {"n": n})


def calls(size: int) -> Builder:
    @task
    def square(number: int) -> int:
        return number**2

    def total(state: Any) -> Delta:
        return {"total": sum(square(number).result() for number in range(state["tasks"]))}

    return declare({"tasks": int, "total": int}, ["total"]).add_node(total).add_edge(START, "total")


def chat(size: int) -> Builder:
    def reply(state: Any) -> Delta:
        messages = state["messages"]
        return {"messages": [{"role": "assistant", "content": messages[-1].content[::-1]}], "seen": len(messages)}

    return declare({"messages": Messages, "seen": int}, ["seen"]).add_node(reply).add_edge(START, "reply")


def ask(size: int) -> Builder:
    builder = declare({"answer": Any, "documents": Documents}, ["answer"])
    return builder.add_node("ask", lambda state: {"answer": interrupt("Go on?")}).add_edge(START, "ask")


def agent(size: int) -> Builder:
    # Imported here, so that no other graph's process starts more slowly for them.
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import ToolNode, tools_condition
    from pydantic import SecretStr

    def add(a: int, b: int) -> int:
        """Add two integers."""
        return a + b

    model = ChatOpenAI(model="scripted", base_url=os.environ["BENCH_MODEL_URL"], api_key=SecretStr("unused"))
    with_tools = model.bind_tools([add])
    builder = declare({"messages": Messages}).add_node("tools", ToolNode([add]))
    builder.add_node("assistant", lambda state: {"messages": [with_tools.invoke(state["messages"])]})
    builder.add_conditional_edges("assistant", tools_condition)
    return builder.add_edge(START, "assistant").add_edge("tools", "assistant")


def chat_openai(size: int) -> Builder:
    from langchain_openai import ChatOpenAI
    from pydantic import SecretStr

    model = ChatOpenAI(model="scripted", base_url=os.environ["BENCH_MODEL_URL"], api_key=SecretStr("unused"))

    def call(state: Any) -> Delta:
        assert model.invoke("0").content == "The sum is 0."
        return step(state)

    return repeat(declare({"n": int, "limit": int}), call)


def eager(size: int) -> Builder:
    def after(seconds: float, key: str) -> Any:
        def node(state: Any) -> Delta:
            time.sleep(seconds)
            return {key: 1}

        return node

    builder = declare(dict.fromkeys(["fast", "slow"], Annotated[int, operator.add]))
    builder.add_sequence([(name, after(0.1, "fast")) for name in ("first", "second", "third")])
    return builder.add_node("slow", after(2, "slow")).add_edge(START, "first").add_edge(START, "slow")


def unchanged(name: str, size: int) -> Builder:
    """A graph of the very script that Osier runs."""
    builder: Builder = runpy.run_path(str(Path(__file__).parent.parent / "graphs/langgraph-python/app.py"))[
        name
    ].builder
    return builder


GRAPHS: dict[str, Callable[[int], Builder]] = {
    **{f"langgraph-python#{name}": partial(unchanged, name) for name in ("loop", "chat", "agent")},
    **dict.fromkeys(["loop-rust", "loop-js", "loop-python"], loop),
    **{
        build.__name__.replace("_", "-"): build
        for build in (chain, wide, scan, fan_out, subgraphs, calls, chat, ask, agent, chat_openai, eager)
    },
}
