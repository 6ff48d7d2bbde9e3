"""Ordinary LangGraph programs. Osier takes them with `from`, and `peer/graphs.py` imports the same file."""

import os
from typing import Any, TypedDict

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from pydantic import SecretStr


class Count(TypedDict):
    n: int
    limit: int


def step(state: Count) -> dict[str, int]:
    return {"n": state["n"] + 1}


def again(state: Count) -> str:
    return "step" if state["n"] < state["limit"] else END


loop = StateGraph(Count).add_node(step).add_edge(START, "step").add_conditional_edges("step", again).compile()


class Seen(TypedDict):
    seen: int


class Chat(MessagesState):
    seen: int


def reply(state: Chat) -> dict[str, Any]:
    return {"messages": [AIMessage(state["messages"][-1].content[::-1])], "seen": len(state["messages"])}


chat = StateGraph(Chat, output_schema=Seen).add_node(reply).add_edge(START, "reply").compile()


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


model = ChatOpenAI(model="scripted", base_url=os.environ["BENCH_MODEL_URL"], api_key=SecretStr("unused"))
agent = create_agent(model, [add])
