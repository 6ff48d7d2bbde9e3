"""Edges, commands, subgraphs, interrupts and policies."""

import asyncio
import operator
import urllib.request
from typing import Annotated, Literal, TypedDict

from building import State, chain, logs, sequence, single
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import NodeError
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.managed import IsLastStep, RemainingSteps
from langgraph.runtime import Runtime
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, TimeoutPolicy, interrupt
from pydantic import BaseModel


def post(url, text="posted"):
    with urllib.request.urlopen(url, text.encode()) as response:
        return response.read().decode()


class Job(BaseModel):
    size: int


async def spread_out(state):
    return [Send("work", item) for item in (Job(size=2), None, (1, 2), "text")]


fan_out = (
    StateGraph(State)
    .add_node("work", lambda item: {"log": [repr(item)]})
    .add_node("gather", lambda state: {"out": len(state["log"])})
    .add_conditional_edges(START, spread_out, ["work"])
    .add_edge("work", "gather")
    .compile()
)


def jumps(state) -> Command[Literal["far"]]:
    return Command(update={"log": ["jump"]}, goto="far")


goto_beside_edges = sequence(jumps, logs("near")).add_node("far", logs("far")).compile()
path_map = (
    single(lambda _: {"total": 1})
    .add_conditional_edges("work", lambda state: state["total"] < 3, {True: "work", False: END})
    .compile()
)
waits = (
    sequence(logs("a"), logs("b"), logs("c"))
    .add_node("short", logs("short"))
    .add_node("both", logs("both"))
    .add_node("each", logs("each"))
    .add_node("last", logs("last"), defer=True)
    .add_edge(START, "short")
    .add_edge(["short", "n1"], "both")
    .add_edge("short", "each")
    .add_edge("n1", "each")
    .add_edge("short", "last")
    .compile()
)
lost = chain(lambda _: Command(goto="nowhere"))


runnables = chain(RunnableLambda(lambda _: "a") | (lambda text: {"log": [text]}), lambda _: RunnableLambda(logs("b")))


class Counted(TypedDict):
    log: Annotated[list, operator.add]
    remaining: RemainingSteps
    is_last: IsLastStep


last_step = (
    sequence(lambda state: {"log": [[state["remaining"], state["is_last"]]]}, state=Counted)
    .add_conditional_edges("n0", lambda state: END if state["is_last"] else "n0")
    .compile()
    .with_config(recursion_limit=4)
)

child = chain(lambda state: {"log": [f"child saw {state['log']}"], "total": 1, "messages": [AIMessage("child")]})
nested = chain(logs("parent"), child, logs("after"))
routed_subgraph = single(child).add_conditional_edges("work", lambda state: "work" if state["total"] < 2 else END)
invoked = chain(logs("parent"), lambda state: {"log": child.invoke(state)["log"]})
Log = TypedDict("Log", {"log": Annotated[list, operator.add]})
sent_subgraphs = (
    StateGraph(State)
    .add_node("work", chain(lambda state: {"log": [state["messages"][0].content]}, output_schema=Log))
    .add_conditional_edges(START, lambda _: [Send("work", {"messages": [word], "spare": 1}) for word in "ab"])
    .compile()
)
leaves = chain(lambda _: Command(graph=Command.PARENT, update={"log": ["left"]}, goto="far"), logs("never"))
to_parent = single(leaves).add_node("far", logs("far")).compile()
hands_all_up = chain(
    chain(logs("b"), lambda state: Command(graph=Command.PARENT, update={**state, "total": state["total"] + 1}))
)
invoked_to_parent = single(lambda state: leaves.invoke(state)).add_node("far", logs("far")).compile()


def posts_then_asks(state):
    post(state["given"])
    return {"out": [interrupt({"first": {1}}), interrupt("second")]}


async def invokes_asker(state):
    return {"out": (await asker.ainvoke(state))["out"]}


asker = sequence(posts_then_asks).compile(InMemorySaver())
asks_in_subgraph = chain(chain(posts_then_asks))
asks_in_invoked = chain(invokes_asker)
asks_in_own_thread = chain(lambda state: asker.invoke(state, {"configurable": {"thread_id": "own"}}))
asks_for_a_job = chain(lambda _: {"out": interrupt("Size?", response_schema=Job).size})
breakpoints = sequence(logs("a"), logs("b")).compile(interrupt_before=["n0"], interrupt_after=["n0"])


def step_of_many(state):
    post(state["given"], f"step {state['total']}")
    return {"total": 1}


def branch_of_many(item):
    return {"log": [post(*item)]}


def after_branches(state):
    return "step" if state["total"] < 12 else END


def fans_out(state):
    return [Send("branch", (state["given"], f"{state['total']}{side}")) for side in "ab"]


def inner_of_many(state):
    return {"messages": [post(state["given"], f"inner {state['total']}")]}


many_posts = (
    StateGraph(State)
    .add_node("step", step_of_many)
    .add_node("branch", branch_of_many)
    .add_node("inner", chain(inner_of_many, output_schema=MessagesState))
    .add_edge(START, "step")
    .add_conditional_edges("step", fans_out)
    .add_edge("branch", "inner")
    .add_conditional_edges("inner", after_branches)
    .compile()
)

QUICKLY = {"initial_interval": 0.01, "jitter": False}


def flaky(state, runtime: Runtime):
    post(state["given"])
    if runtime.execution_info.node_attempt < 3:
        raise ConnectionError("not yet")
    return {"out": runtime.execution_info.node_attempt}


def fails(_, runtime: Runtime):
    raise ValueError(f"attempt {runtime.execution_info.node_attempt}")


def recovers(state, error: NodeError):
    return Command(update={"out": f"{error.node}: {error.error!r}"}, goto="far")


retried = single(flaky, retry_policy=RetryPolicy(**QUICKLY)).compile()
not_retried = single(fails, retry_policy=RetryPolicy(**QUICKLY)).compile()
handled = (
    single(fails, retry_policy=RetryPolicy(retry_on=ValueError, max_attempts=2, **QUICKLY), error_handler=recovers)
    .add_node("near", logs("near"))
    .add_node("far", logs("far"))
    .add_edge("work", "near")
    .compile()
)


async def dawdles(state, runtime: Runtime):
    for _ in range(state["given"]["beats"]):
        await asyncio.sleep(0.1)
        runtime.heartbeat()
    await asyncio.sleep(state["given"]["then"])
    return {"out": "finished"}


def names_timeout(state, error: NodeError):
    return {"out": error.error.kind}


timed = single(dawdles, timeout=TimeoutPolicy(run_timeout=3, idle_timeout=1), error_handler=names_timeout).compile()


def fetches(state):
    with urllib.request.urlopen(state["given"]) as response:
        return {"out": response.status}


cached = single(fetches, cache_policy=CachePolicy(ttl=60)).compile(cache=InMemoryCache())
cached_by_key = single(fetches, cache_policy=CachePolicy(key_func=lambda state: repr(state["log"]))).compile(
    cache=InMemoryCache()
)
