"""Osier's commands, as a user of LangGraph would write them. Each gives the part of Osier's JSON that is checked."""

import time
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command


def on(thread: str, **more: str) -> RunnableConfig:
    # The nodes share one interpreter lock, so LangGraph is 5 to 30% faster when it runs them one at a time.
    return {"configurable": {"thread_id": thread, **more}, "recursion_limit": 1_000_000, "max_concurrency": 1}


@dataclass
class Commands:
    graph: CompiledStateGraph[Any, Any, Any, Any]

    def run(self, thread: str, input: Any) -> Any:
        state = self.graph.invoke(input, on(thread))
        return {"interrupts": [{"value": asked.value} for asked in state.pop("__interrupt__", [])], "state": state}

    def resume(self, thread: str, answer: Any = None) -> Any:
        return self.run(thread, None if answer is None else Command(resume=answer))

    def update(self, thread: str, checkpoint: str, delta: Any) -> Any:
        return self.graph.update_state(on(thread, checkpoint_ns="", checkpoint_id=checkpoint), delta)

    def state(self, thread: str) -> Any:
        return {"state": self.graph.get_state(on(thread)).values}

    def history(self, thread: str) -> Any:
        return [
            {
                "checkpoint": snapshot.config["configurable"]["checkpoint_id"],
                "writes": [{"node": task.name, "delta": task.result} for task in snapshot.tasks],
            }
            for snapshot in self.graph.get_state_history(on(thread))
        ][::-1]

    def explain(self, thread: str, key: str) -> Any:
        """LangGraph has no such call, so this picks the key's writes out of the history."""
        writes = (write for entry in self.history(thread) for write in entry["writes"])
        return [{"node": write["node"], "delta": write["delta"][key]} for write in writes if key in write["delta"]]

    def prune(self, keep: int) -> None:
        """`SqliteSaver` does not implement `prune`, so this is SQL. It knows nothing of forks or delta channels."""
        saver = self.graph.checkpointer
        assert isinstance(saver, SqliteSaver)
        with saver.cursor() as cursor:
            for (thread,) in cursor.execute("SELECT DISTINCT thread_id FROM checkpoints").fetchall():
                oldest = "SELECT checkpoint_id FROM checkpoints WHERE thread_id = ?1 ORDER BY 1 DESC LIMIT 1 OFFSET ?2"
                for table in ("writes", "checkpoints"):
                    delete = f"DELETE FROM {table} WHERE thread_id = ?1 AND checkpoint_id < ({oldest})"
                    cursor.execute(delete, (thread, keep - 1))
        saver.conn.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")

    def stream(self, thread: str, input: Any) -> Any:
        started = time.perf_counter()
        updates = self.graph.stream(input, on(thread) | {"max_concurrency": 8}, stream_mode="updates")
        return {node: time.perf_counter() - started for update in updates for node in update}
