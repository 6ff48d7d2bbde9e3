"""An ordinary LangGraph program, which knows nothing of Osier. It holds a payment, and asks before it ships."""

import operator
import os
from typing import Annotated, Any, Literal, TypedDict

import requests
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

PRICES = {"kettle": 30, "teapot": 20, "cup": 5}


class Order(TypedDict):
    items: list[str]
    total: Annotated[int, operator.add]
    status: str


def each_item(order: Order) -> list[Send]:
    return [Send("price", item) for item in order["items"]]


def price(state: str) -> dict[str, Any]:
    return {"total": PRICES[state]}


def confirm(state: Order) -> Command[Literal["ship", "__end__"]]:
    hold = requests.post(f"{os.environ['PAYMENTS_URL']}/holds", json={"amount": state["total"]}, timeout=10).json()
    if interrupt(f"Hold {hold['id']} is for {state['total']}. Ship the order?") is True:
        return Command(goto="ship")
    return Command(update={"status": "declined"})


def ship(state: Order) -> dict[str, Any]:
    return {"status": f"shipped {len(state['items'])} items"}


builder = StateGraph(Order)
builder.add_node(price)  # type: ignore[type-var]
builder.add_node(confirm)
builder.add_node(ship)
builder.add_conditional_edges(START, each_item, ["price"])
builder.add_edge("price", "confirm")
graph = builder.compile()
