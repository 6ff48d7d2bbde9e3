"""Lets a program open the database of its `SqliteSaver`, which is never used, since Osier keeps the checkpoints."""

import sys
from collections.abc import Callable
from typing import Any

from osier_runtime import bundle
from osier_runtime.files import tree

NO_DATABASE = "a node cannot keep a database in `{}`; return the data, put it in the store, or use a path in /tmp"


def allow_unused_databases() -> None:
    import sqlite3

    stock_connect = sqlite3.connect

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(connection: Any, *args: Any, **keywords: Any) -> Any:
            is_saver = sys._getframe(1).f_globals.get("__name__", "").startswith("langgraph.")
            is_setting = bool(args) and str(args[0]).lstrip().upper().startswith("PRAGMA")
            if not (is_saver or is_setting):
                raise sqlite3.OperationalError(NO_DATABASE.format(connection.path))
            return method(connection, *args, **keywords)

        return call

    # It is in memory, so the program's own queries must fail, or their data would be lost in silence.
    methods = ("cursor", "execute", "executemany", "executescript")
    unused = type(
        "Connection", (sqlite3.Connection,), {name: guarded(getattr(sqlite3.Connection, name)) for name in methods}
    )

    def connect(database: Any, *args: Any, **keywords: Any) -> Any:
        if database in ("", ":memory:") or keywords.get("uri") or is_usable(tree.resolve(database)):
            return stock_connect(database, *args, **keywords)
        connection: Any = stock_connect(":memory:", check_same_thread=False, factory=unused)
        connection.path = database
        return connection

    vars(sqlite3).update(connect=connect)


def is_usable(path: str) -> bool:
    return path.startswith(f"{tree.SCRATCH}/") or tree.exists(path)


if bundle.has_package("langgraph/checkpoint/sqlite"):
    allow_unused_databases()
