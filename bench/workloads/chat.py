"""A chat of 500 turns with two 500-byte messages each, against LangGraph's `DeltaChannel`."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from suite import conversation, peer
from suite.bench import Bench, bytes_in, check, timed
from suite.figures import Figure


class Chat(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


def reply(state: Chat) -> Chat:
    return {"messages": [{"role": "assistant", "content": state["messages"][-1].content[::-1]}]}


def measure(bench: Bench) -> Iterator[Figure]:
    said = conversation.said(bench.size(500, 20))
    builder = StateGraph(Chat).add_node(reply).add_edge(START, "reply")
    sizes = {}

    def ours() -> float:
        store = bench.store()
        with bench.osier("chat", store) as osier:
            seconds, _ = osier.runs("t", conversation.inputs(said))
            check(conversation.contents(osier.state("t")[1]), conversation.transcript(said))
        sizes["ours"] = bytes_in(store.parent)
        return sum(seconds)

    def theirs() -> float:
        store = bench.store()
        with peer.durable(builder, store) as graph:
            seconds = sum(timed(partial(graph.invoke, turn, peer.on("t")))[0] for turn in conversation.inputs(said))
            messages = graph.get_state(peer.on("t")).values["messages"]
            check([message.content for message in messages], conversation.transcript(said))
        sizes["theirs"] = bytes_in(store.parent)
        return seconds

    seconds, peer_seconds = bench.medians(ours, theirs, samples=3)
    yield Figure(f"{len(said)} turns", seconds, peer=peer_seconds, times_better=20)
    yield Figure("their store", sizes["ours"], "bytes", peer=sizes["theirs"], under=2e6)
