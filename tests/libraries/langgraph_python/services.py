"""Config, context, the store, stream writers and factories."""

import contextlib
from dataclasses import dataclass

from building import State, chain, logs, sequence
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config, get_store, get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime, get_runtime
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import StreamWriter


@dataclass
class Context:
    user: str
    tone: str = "plain"


def reads_config(_, config: RunnableConfig, runtime: Runtime[Context]):
    settings, metadata = config["configurable"], config["metadata"]
    named = [settings["thread_id"], settings["user"], settings["shade"], metadata["langgraph_node"]]
    return {"log": [[*named, metadata["langgraph_step"], repr(runtime.context)]]}


async def reads_ambient(_):
    return {"log": [[get_config()["configurable"]["user"], get_runtime().context.tone]]}


configured = chain(
    reads_config, reads_ambient, chain(lambda _: {"out": get_runtime().context.user}), context_schema=Context
).with_config(configurable={"shade": "dark", "user": "nobody"})

own_store = InMemoryStore()
own_store.put(("facts",), "seed", {"size": 0})


def remembers(_, *, store: BaseStore):
    for size, owner in enumerate(["ada", "ada", "bob"], 1):
        store.put(("users", owner), f"k{size}", {"size": size, "tags": {"owner": owner}})
    own_store.put(("facts",), "global", {"size": 9})
    store.delete(("users", "ada"), "k1")


async def recalls(_):
    store = get_store()
    item = await store.aget(("users", "ada"), "k2")

    def keys(*prefix, **query):
        return sorted(found.key for found in store.search(prefix, **query))

    return {
        "out": {
            "item": [item.namespace, item.value, item.updated_at.year > 2000, store.get(("users",), "k2")],
            "all": keys(),
            "operators": keys("users", filter={"size": {"$gt": 2}}),
            "nested": keys("users", filter={"tags": {"owner": "ada"}}),
            "paged": len(keys("users", limit=1, offset=1)),
            "namespaces": [store.list_namespaces(prefix=("users", "*")), store.list_namespaces(max_depth=1)],
        }
    }


stored = sequence(remembers, recalls).compile(store=own_store)
recalled = sequence(recalls).compile(store=own_store)


def searches(_, *, store: BaseStore):
    store.put(("notes",), "kept", {"text": "tea"}, index=["text"])
    store.put(("notes",), "plain", {"text": "milk"}, index=False)
    return {"out": sorted([found.key, found.score] for found in store.search(("notes",), query="tea"))}


slashed = chain(lambda _: get_store().put(("users", "a/b"), "key", {}))
unindexed = sequence(searches).compile(store=InMemoryStore())
indexed = sequence(searches).compile(store=InMemoryStore(index={"dims": 1, "embed": lambda texts: [[1.0]]}))


def announces(_, writer: StreamWriter):
    writer({"sizes": (1, 2)})


inner_announcer = chain(lambda _: get_stream_writer()("inner"))
announcing = chain(announces, lambda state: inner_announcer.invoke(state) and None)


def make_plain():
    return StateGraph(State).add_node("work", logs("made")).add_edge(START, "work")


async def make_async():
    return chain(logs("made"))


@contextlib.asynccontextmanager
async def make_managed(config):
    yield chain(logs("made"))


def make_configured(config: RunnableConfig):
    settings = config["configurable"]
    builder = StateGraph(State).add_node("work", logs(settings.get("word", "none"))).add_edge(START, "work")
    return builder.add_node("extra", logs("extra")) if settings.get("extra") else builder.compile()
