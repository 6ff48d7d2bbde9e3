"""An agent that makes 100 tool calls against an instant model, beside LangGraph's prebuilt agent."""

from collections.abc import Iterator
from typing import Any

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import SecretStr
from suite import conversation, model, peer
from suite.bench import Bench, check, timed, unique
from suite.figures import Figure


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def measure(bench: Bench) -> Iterator[Figure]:
    calls = bench.size(100, 5)
    question: Any = model.question(calls)
    with model.serving() as url, bench.osier("agent") as osier:
        agent = create_agent(ChatOpenAI(model="scripted", base_url=url, api_key=SecretStr("unused")), [add])
        with peer.durable(agent.builder, bench.store()) as graph:

            def ours() -> float:
                seconds, state = osier.run(unique(), question)
                check(conversation.contents(state), model.transcript(calls))
                return seconds

            def theirs() -> float:
                seconds, state = timed(lambda: graph.invoke(question, peer.on(unique())))
                check([message.content for message in state["messages"]], model.transcript(calls))
                return seconds

            seconds, peer_seconds = bench.medians(ours, theirs)
    yield Figure(f"{calls} tool calls", seconds, peer=peer_seconds, times_better=5)
