"""LangGraph's store, over the host's memory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count, islice
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, PutOp, SearchItem, SearchOp
from langgraph.store.memory import InMemoryStore, _compare_values, _does_match

from osier_runtime.calls import Call

from . import values
from .plan import Graph
from .problems import Refusal

PAGE = 200
# In the host's error for a query or a list of paths, when the graph file sets up no search by meaning.
NO_INDEX = "has no `[memory.index]`"


class HostStore(BaseStore):
    supports_ttl = True

    def __init__(self, graph: Graph) -> None:
        self.replaced = [outer.compiled.store for outer in graph.lineage if outer.compiled.store is not None]
        self.needs_index = any(getattr(store, "index_config", None) for store in self.replaced)

    def batch(self, ops: Iterable[Any]) -> list[Any]:
        methods: Any = {GetOp: self.fetch, PutOp: self.write, SearchOp: self.find, ListNamespacesOp: self.namespaces}
        return [methods[type(op)](op) for op in ops]

    async def abatch(self, ops: Iterable[Any]) -> list[Any]:
        return self.batch(ops)

    def seeds(self) -> dict[tuple[tuple[str, ...], str], Item]:
        """What the top level put in the program's own store. It lies beneath what runs have stored."""
        stores = (store for store in self.replaced if isinstance(store, InMemoryStore))
        return {
            (it.namespace, it.key): it for store in stores for items in store._data.values() for it in items.values()
        }

    def fetch(self, op: GetOp) -> Item | None:
        found = (row for row in rows(op.namespace, key=op.key) if namespace_of(row) == tuple(op.namespace))
        row = next(found, None)
        return Item(**fields_of(row)) if row else self.seeds().get((tuple(op.namespace), op.key))

    def write(self, op: PutOp) -> None:
        request: dict[str, Any] = {"namespace": op.namespace, "key": op.key}
        if op.value is None:
            if (tuple(op.namespace), op.key) in self.seeds():
                raise Refusal(f"the store cannot delete `{op.key}`, which the program puts there each time it loads")
            Call("memory.delete", request).result()
            return
        try:
            request["value"] = values.encode(op.value)
        except Refusal as refusal:
            raise Refusal(f"the store cannot hold `{op.key}`: {refusal}") from None
        # LangGraph counts in minutes.
        request |= {"ttl": op.ttl * 60} if op.ttl else {}
        if op.index is not None:
            with self.ignoring_missing_index():
                Call("memory.put", request | {"index": op.index}).result()
                return
        Call("memory.put", request).result()

    @contextmanager
    def ignoring_missing_index(self) -> Iterator[None]:
        """As in LangGraph, a store without an index ignores `query` and `index`. One that was given an index fails."""
        try:
            yield
        except Exception as error:
            if self.needs_index or NO_INDEX not in str(error):
                raise

    def items_under(self, prefix: tuple[str, ...], page: int = PAGE, **query: Any) -> Iterator[SearchItem]:
        seeds = self.seeds()
        for row in rows(prefix, page, **query):
            item = SearchItem(**fields_of(row), score=row.get("score"))
            seeds.pop((item.namespace, item.key), None)
            yield item
        for seed in seeds.values():
            if seed.namespace[: len(prefix)] == tuple(prefix):
                yield SearchItem(seed.namespace, seed.key, seed.value, seed.created_at, seed.updated_at)

    def find(self, op: SearchOp) -> list[SearchItem]:
        if op.query:
            with self.ignoring_missing_index():
                return self.matches(op, query=op.query)
        return self.matches(op)

    def matches(self, op: SearchOp, **query: Any) -> list[SearchItem]:
        end, wanted = op.offset + op.limit, (op.filter or {}).items()
        items = self.items_under(op.namespace_prefix, PAGE if wanted else min(max(end, 1), PAGE), **query)
        found = (item for item in items if all(_compare_values(item.value.get(name), test) for name, test in wanted))
        return list(islice(found, op.offset, end))

    def namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        conditions = op.match_conditions or ()
        path = next((tuple(it.path) for it in conditions if it.match_type == "prefix"), ())
        names = {item.namespace for item in self.items_under(path[: path.index("*")] if "*" in path else path)}
        found = {name[: op.max_depth] for name in names if all(_does_match(it, name) for it in conditions)}
        return sorted(found)[op.offset : op.offset + op.limit]


def rows(namespace: tuple[str, ...], page: int = PAGE, **query: Any) -> Iterator[Any]:
    for offset in count(0, page):
        request = {"namespace": namespace, "dates": True, "limit": page, "offset": offset, **query}
        found = Call("memory.search", request).result()
        yield from found
        if len(found) < page:
            return


def namespace_of(row: Any) -> tuple[str, ...]:
    namespace = row["namespace"]
    return tuple(namespace.split("/") if isinstance(namespace, str) else namespace)


def fields_of(row: Any) -> dict[str, Any]:
    dates = {name: datetime.fromtimestamp(row[name] / 1000, UTC) for name in ("created_at", "updated_at")}
    return {"namespace": namespace_of(row), "key": row["key"], "value": values.revive(row["value"]), **dates}
