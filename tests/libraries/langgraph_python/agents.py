"""Agents, tools and middleware. Their model is at the URL in the run's context."""

import warnings
from typing import Annotated

import httpx2
from building import chain
from flow import post
from langchain.agents import AgentState, create_agent
from langchain.agents import middleware as stock
from langchain.tools import ToolRuntime
from langchain_core.callbacks import dispatch_custom_event
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.config import get_config
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, create_react_agent, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel


def provider_url():
    return get_config()["configurable"]["url"]


def redirect(request):
    """The provider's port differs between tests, and the script is loaded once for them all."""
    request.url = httpx2.URL(provider_url() + request.url.path)


async def aredirect(request):
    redirect(request)


model = ChatOpenAI(
    model="scripted",
    api_key="unused",
    max_retries=0,
    http_client=httpx2.Client(event_hooks={"request": [redirect]}),
    http_async_client=httpx2.AsyncClient(event_hooks={"request": [aredirect]}),
)


def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


async def halve(a: int) -> float:
    """Halves."""
    return a / 2


def count(messages: Annotated[list, InjectedState("messages")]) -> int:
    """Counts the messages."""
    return len(messages)


def pay(amount: int) -> str:
    """Pays, and asks whether that was right."""
    post(f"{provider_url()}/echo")
    return f"{amount} {interrupt('Right?')}"


def weather(city: str, runtime: ToolRuntime) -> str:
    """Tells the weather."""
    runtime.emit_output_delta("looking")
    dispatch_custom_event("looked", {"city": city})
    return f"sunny in {city}"


class Named(AgentState):
    name: str


@tool
def rename(name: str, runtime: ToolRuntime) -> Command:
    """Changes the name."""
    message = ToolMessage(f"was {runtime.state['name']}", tool_call_id=runtime.tool_call_id)
    return Command(update={"name": name, "messages": [message]})


class Verdict(BaseModel):
    score: int


@stock.wrap_model_call
def only_sync(request, handler):
    return handler(request.override(system_prompt="sync"))


@stock.wrap_model_call
async def only_async(request, handler):
    return await handler(request.override(system_prompt="async"))


@stock.wrap_tool_call
def doubles_arguments(request, handler):
    call = request.tool_call
    return handler(request.override(tool_call=call | {"args": {name: 2 * it for name, it in call["args"].items()}}))


@stock.before_model(can_jump_to=["end"])
def stops_early(state, runtime):
    return {"jump_to": "end"} if len(state["messages"]) > 2 else None


TOOLS = [add, halve, count]
agent = create_agent(model, [*TOOLS, rename, pay], system_prompt="Be brief.", state_schema=Named)
forecaster = create_agent(model, [weather])
structured = create_agent(model, [add], response_format=Verdict)
sync_middleware = create_agent(model, [add], middleware=[only_sync, doubles_arguments])
async_middleware = create_agent(model, [halve], middleware=[only_async])
jumping = create_agent(model, [add], middleware=[stops_early])
limited = create_agent(
    model,
    [add],
    middleware=[
        stock.ModelCallLimitMiddleware(run_limit=3),
        stock.ToolCallLimitMiddleware(tool_name="add", run_limit=1),
    ],
)
summarizing = create_agent(
    model, [add], middleware=[stock.SummarizationMiddleware(model, trigger=("messages", 5), keep=("messages", 2))]
)
approved = create_agent(model, [add], middleware=[stock.HumanInTheLoopMiddleware({"add": True})])
with warnings.catch_warnings(action="ignore"):
    react = create_react_agent(model, TOOLS, prompt="Be brief.")
by_hand = (
    StateGraph(MessagesState)
    .add_node("model", lambda state: {"messages": [model.bind_tools(TOOLS).invoke(state["messages"])]})
    .add_node("tools", ToolNode(TOOLS))
    .add_edge(START, "model")
    .add_conditional_edges("model", tools_condition)
    .add_edge("tools", "model")
    .compile()
)
agent_as_node = chain(create_agent(model, TOOLS), state=MessagesState)
talker = chain(
    lambda state: {"out": model.with_config(tags=["nostream"]).invoke("secret").content},
    lambda state: {"messages": [model.invoke(state["messages"])]},
)
