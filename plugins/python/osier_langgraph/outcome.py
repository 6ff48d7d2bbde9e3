"""A task's writes and its choices of what runs next, and how they are handed to the host."""

import difflib
from collections.abc import Collection
from enum import Enum
from typing import Any

from langgraph import types
from langgraph.graph import END, START
from langgraph.types import Command, Send
from wit_world.imports import host

from osier_runtime.wire import call_host, dumps, loads

from . import values
from .keys import OVERWRITE, UNSET, Key, overwritten
from .plan import Graph
from .problems import Refusal

# Begins the type of an item that was sent with a timeout, which follows as JSON.
TIMED = "timed:"


class Outcome:
    def __init__(self, graph: Graph, node: str) -> None:
        self.graph = graph
        self.node = node
        # For each key, whether each write overwrites, its value, and its JSON.
        self.writes: dict[str, list[tuple[bool, Any, Any]]] = {}
        self.choices: list[str | Send] = []
        self.skips_edges = False
        # What `Command.PARENT` has for the graph around this one.
        self.parent: Outcome | None = None
        # The keys of that delta whose value includes all that the node read.
        self.whole: list[str] = []

    def write(self, key: Key, write: Any) -> None:
        value = overwritten(write)
        overwrites = value is not UNSET
        value = key.normalize(value if overwrites else write)
        if key.reducer == "replace" and key.name in self.writes:
            raise Refusal(f"`{self.node}` writes the key `{key.name}` twice in one step; give the key a reducer")
        try:
            encoded = key.encode(value)
        except Refusal as refusal:
            raise self.cannot_write(key, refusal) from None
        except RecursionError:
            raise self.cannot_write(key, Refusal("the value contains itself")) from None
        self.writes.setdefault(key.name, []).append(
            (overwrites, value, {OVERWRITE: encoded} if overwrites else encoded)
        )

    def cannot_write(self, key: Key, refusal: Refusal) -> Refusal:
        return Refusal(f"`{self.node}` cannot write the key `{key.name}`: {refusal}")

    def refuse_key(self, name: Any) -> None:
        """Managed values are part of the state that a node gets, so it may hand them back."""
        if name not in self.graph.managed:
            nearest = difflib.get_close_matches(str(name), self.graph.keys, 1)
            advice = f"did you mean `{nearest[0]}`?" if nearest else "add it to the state"
            raise Refusal(f"`{self.node}` writes the undeclared key `{name}`, which LangGraph would drop; {advice}")

    def fold(self, key: Key, value: Any) -> Any:
        for overwrites, write, _ in self.writes.get(key.name, ()):
            value = write if overwrites else key.fold(value, write)
        return value

    def go(self, targets: Any) -> None:
        for target in [targets] if isinstance(targets, str | Send) else targets:
            name = target.node if isinstance(target, Send) else target
            if isinstance(name, Enum):
                name = name.value
            if name == END and not isinstance(target, Send):
                continue
            if not isinstance(name, str) or name == START or name not in self.graph.nodes:
                raise Refusal(f"`{self.node}` goes to {name!r}, which is not a node of `{self.graph.path}`")
            self.choices.append(target if isinstance(target, Send) else name)

    def leave(self, command: Command[Any], invoked_keys: Collection[str]) -> None:
        outer = self.graph.parent
        if outer is None:
            raise Refusal(f"`{self.node}` returns a command for `Command.PARENT`, but its graph has no parent")
        self.parent = self.parent or Outcome(outer, self.node)
        for name, value in command._update_as_tuples():
            if name in outer.keys:
                self.parent.write(outer.keys[name], value)
            elif name not in self.graph.keys and name not in self.graph.managed and name not in invoked_keys:
                self.parent.refuse_key(name)
        self.parent.go(command.goto)

    def delta(self) -> dict[str, Any]:
        return {
            name: writes[0][2] if len(writes) == 1 else {"__writes__": [write[2] for write in writes]}
            for name, writes in self.writes.items()
        }

    def finish(self) -> str:
        """Makes the choices, and returns the delta."""
        if self.parent:
            goto = [self.parent.describe_choice(choice) for choice in self.parent.choices]
            call_host(
                host.choose, "__parent__", dumps({"delta": self.parent.delta(), "goto": goto, "whole": self.whole})
            )
            return dumps(self.delta())
        for choice in self.choices:
            if isinstance(choice, str):
                call_host(host.choose, choice, None)
            else:
                call_host(host.choose, choice.node, dumps(self.item(choice)))
        if self.skips_edges and not self.choices:
            call_host(host.choose, END, None)
        return dumps(self.delta())

    def describe_choice(self, choice: str | Send) -> dict[str, Any]:
        return {"node": choice} if isinstance(choice, str) else {"node": choice.node, "input": self.item(choice)}

    def item(self, send: Send) -> Any:
        subgraph, timeout = self.graph.nodes[send.node].subgraph, getattr(send, "timeout", None)
        if subgraph:
            if timeout:
                raise Refusal(
                    f"`{self.node}` sends to the subgraph `{send.node}` with a timeout, which is not supported"
                )
            return subgraph_input(subgraph, self.node, send.arg)
        try:
            item = values.typed("none", None) if send.arg is None else values.encode(send.arg)
        except Refusal as refusal:
            raise Refusal(f"`{self.node}` cannot send its item to `{send.node}`: {refusal}") from None
        if timeout:
            return values.typed(TIMED + dumps([timeout.run_timeout, timeout.idle_timeout, timeout.refresh_on]), item)
        return item


def subgraph_input(subgraph: Graph, sender: str, item: Any) -> dict[str, Any]:
    """LangGraph's own entry node picks the input's keys out of the item."""
    written = Outcome(subgraph, sender)
    for name, value in subgraph.compiled.nodes[START].writers[0].writes[0].mapper(item) or ():
        written.write(subgraph.keys[name], value)
    return written.delta()


def decode_item(text: str) -> tuple[Any, Any]:
    """The item of a `Send`, and its timeout."""
    if not text.startswith(f'{{"__type__":"{TIMED}'):
        return values.decode(text), None
    timed = loads(text)
    run, idle, refresh_on = loads(timed[values.TYPE].removeprefix(TIMED))
    timeout = types.TimeoutPolicy(run_timeout=run, idle_timeout=idle, refresh_on=refresh_on)
    return values.revive(timed[values.VALUE]), timeout
