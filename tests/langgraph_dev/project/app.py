"""The program that both servers run: a graph of plain functions, and an agent on the scripted model."""

import operator
import os
import time
from dataclasses import dataclass
from typing import Annotated

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from typing_extensions import TypedDict


class Review(TypedDict, total=False):
    topic: str
    answer: str


class State(Review, total=False):
    log: Annotated[list[str], operator.add]


@dataclass
class Context:
    greeting: str = "hello"


def first(state: State, runtime: Runtime[Context]):
    runtime.stream_writer({"from": "first"})
    return {"log": [runtime.context.greeting if runtime.context else "hello"]}


def second(state: State):
    if state["topic"] == "fail":
        raise ValueError("it broke")
    if state["topic"] == "slow":
        time.sleep(4)
    return {"log": ["second"]}


def prepare(state: Review):
    return {"answer": "none yet"}


def ask(state: Review):
    return {"answer": interrupt({"question": "Go on?"})}


review = StateGraph(Review).add_sequence([prepare, ask]).add_edge(START, "prepare").compile()
flow = (
    StateGraph(State, context_schema=Context)
    .add_sequence([first, second])
    .add_node("review", review)
    .add_edge(START, "first")
    .add_conditional_edges("second", lambda state: "review" if state["topic"] == "ask" else END, ["review", END])
    .compile()
)


def weather(city: str) -> str:
    """Tells the weather."""
    return f"sunny in {city}"


def book(what: str) -> str:
    """Books something."""
    return f"booked {what}"


model = ChatOpenAI(
    model="concierge-1", base_url=f"{os.environ['MOCK_URL']}/concierge", api_key="unused", streaming=True
)
agent = create_agent(model, [weather, book], middleware=[HumanInTheLoopMiddleware({"book": True})])
