"""Search by meaning, against LangGraph's `InMemoryStore` with NumPy, which is called in this process."""

import itertools
from collections.abc import Iterator
from typing import Any

from langgraph.store.base import IndexConfig, PutOp
from langgraph.store.memory import InMemoryStore
from suite import embeddings, model
from suite.bench import Bench, check, postgres_server, timed, unique
from suite.clients import Http
from suite.figures import Figure

from workloads.server import load

USERS = 100


def search(bench: Bench) -> Iterator[Figure]:
    """The ten nearest of 100,000 values in memory, on both stores. Osier's time includes embedding the query by HTTP."""
    size = bench.size(100_000, 200)
    index = IndexConfig(dims=embeddings.DIMS, embed=embeddings.embed, fields=["text"])
    peer = InMemoryStore(index=index)
    peer.batch(PutOp(("users", str(n % USERS)), str(n), {"text": f"item {n}", "n": n}) for n in range(size))
    searches: dict[str, tuple[tuple[str, ...], Any]] = {
        f"Search by meaning in {size:,} values": (("users",), None),
        "The same, with a filter that half pass": (("users",), {"n": {"$lt": size // 2}}),
    }
    with model.serving(), postgres_server() as url:
        for suffix, store in (("", bench.store()), (", on Postgres", url)):
            with bench.server("memory", store) as server:
                fill(bench, server, size)
                for what, (namespace, filter) in searches.items():
                    ours, theirs = compare(bench, server, peer, namespace, filter)
                    yield Figure(what + suffix, ours, through="HTTP", peer=theirs)


def fill(bench: Bench, server: Http, size: int) -> None:
    run = '{"assistant_id": "memory", "input": {"n": {n}}, "if_not_exists": "create"}'
    load(bench, server, size, (f"/threads/{unique()}-{{n}}/runs/wait", run, '{"n":'))


def compare(bench: Bench, server: Http, peer: InMemoryStore, namespace: tuple[str, ...], filter: Any) -> list[float]:
    """Both sides are asked the same queries, and must find the same values with the same scores."""
    queries = [f"query {n}" for n in (7, 10**6, 10**7)]
    expected = {query: peer.search(namespace, query=query, filter=filter) for query in queries}
    our_queries, their_queries = itertools.cycle(queries), itertools.cycle(queries)

    def ours() -> float:
        query = next(our_queries)
        request = {"namespace_prefix": namespace, "query": query, "filter": filter}
        seconds, found = server.request("/store/items/search", request)
        scores = {item["key"]: item["score"] for item in found["items"]}
        check(list(scores), [item.key for item in expected[query]])
        check([item.key for item in expected[query] if abs(scores[item.key] - (item.score or 0)) > 1e-4], [])
        return seconds

    def theirs() -> float:
        return timed(lambda: peer.search(namespace, query=next(their_queries), filter=filter)).seconds

    return bench.medians(ours, theirs)
