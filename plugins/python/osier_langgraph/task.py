"""One task: reads the state, calls the node and its conditional edges, and gives the host a delta and choices."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from langchain_core.runnables import Runnable
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.graph import START
from langgraph.types import Command, Send
from wit_world.imports import host

from osier_runtime.loop import Loop
from osier_runtime.wire import call_host, dumps, loads

from . import policies, values
from .actions import Action
from .config import LazyConfig, task_config
from .copies import Copy, SentCopy
from .keys import UNSET, Key, Messages
from .outcome import Outcome, decode_item
from .plan import Branch, Node, Reader
from .problems import Refusal

LOOP = Loop()


class Task:
    current: ClassVar["Task | None"] = None

    def __init__(self, node: Node) -> None:
        self.node = node
        self.graph = node.graph
        self.timeout = node.timeout
        self.outcome = Outcome(node.graph, node.name)
        self.copy: Copy | None = None
        self.has_run = False
        self.texts: dict[str, str | None] = {}
        # The keys of the graphs that the node has invoked.
        self.invoked_keys: set[str] = set()
        # Each result of those, with the keys that began as the state's, and whether the graph has a reducer for each.
        self.invoked_results: list[tuple[dict[str, Any], dict[str, bool]]] = []
        Task.current = self
        var_child_runnable_config.set(LazyConfig(self))  # type: ignore[arg-type]

    @cached_property
    def config(self) -> Any:
        return task_config(self)

    @cached_property
    def details(self) -> Any:
        return loads(host.task())

    @cached_property
    def readable(self) -> set[str]:
        return set(host.keys())

    def run(self) -> str:
        node = self.node
        self.has_run = True
        try:
            result = self.perform(node.action, node.reader)
            if not self.outcome.parent and (node.branch_specs or self.outcome.choices):
                self.follow_edges(result)
        except Refusal:
            if node.retry_policies:
                host.retry_after(None)
            raise
        except Exception as error:
            if policies.will_retry(node, error) or node.handler is None:
                raise
            self.handle(error, *node.handler)
        return self.outcome.finish()

    def route(self) -> str:
        """Only the node's edges, for when its own function has not run."""
        self.follow_edges(None)
        if self.node.name == START:
            # The input's short-lived values must outlast this step, which LangGraph does not have.
            for key in self.graph.keys.values():
                if key.scope == "step" and (value := self.read(key)) is not UNSET:
                    self.outcome.write(key, value)
        return self.outcome.finish()

    def handle(self, error: Exception, handler: Action, reader: Reader) -> None:
        """The handler's outcome takes the place of the node's, and the node's edges are not followed."""
        self.outcome = Outcome(self.graph, self.node.name)
        self.timeout = None
        self.config["configurable"]["__pregel_node_error"] = policies.node_error(self.node, error)
        self.perform(handler, reader, is_handler=True)
        self.outcome.skips_edges = True

    def perform(self, action: Action, reader: Reader, is_handler: bool = False) -> Any:
        item = host.input()
        if item == "null":
            self.copy = Copy(self, reader)
            state = self.copy.state
        else:
            state, timeout = decode_item(item)
            if type(state) is dict:
                self.copy = SentCopy(self, reader, state, item)
                state = self.copy.state
            self.timeout = None if is_handler else timeout or self.timeout
        try:
            result = self.call(action, state, self.timeout)
        except ParentCommand as raised:
            # A graph that the node invoked has already put this node's own address in it.
            command = raised.args[0]
            result = command if command.graph == Command.PARENT else replace(command, graph=None)
        except GraphInterrupt as raised:
            ask_until_edited(raised)
        self.accept(result)
        return result

    def call(self, action: Action, state: Any, timeout: Any = None) -> Any:
        if timeout:
            return wait(policies.within(timeout, self, lambda: action.runnable.ainvoke(state, self.config)))
        if not action.is_plain:
            runnable = action.runnable
            return (
                wait(runnable.ainvoke(state, self.config)) if action.is_async else runnable.invoke(state, self.config)
            )
        result = wait(action.function(state)) if action.is_async else action.function(state)  # type: ignore[misc]
        if type(result) is not dict and type(result) is not str and isinstance(result, Runnable):
            return wait(result.ainvoke(state, self.config))
        return result

    def accept(self, result: Any) -> None:
        if type(result) is dict:
            self.update(result.items(), result)
        elif isinstance(result, Command):
            if result.graph == Command.PARENT:
                self.outcome.leave(result, self.invoked_keys)
                self.outcome.whole += self.copy.whole_keys(result) if self.copy else []
            else:
                self.update(result._update_as_tuples(), result.update)
                self.outcome.go(result.goto)
        elif isinstance(result, dict):
            self.update(result.items(), result)
        elif isinstance(result, list | tuple) and any(isinstance(part, Command) for part in result):
            for part in result:
                self.accept(part)
        elif isinstance(result, Send):
            self.outcome.go(result)
        elif result is not None:
            self.update(self.node.pairs(result), result)

    def update(self, pairs: Any, source: Any = None) -> None:
        copy = self.copy
        is_whole = copy is not None and copy.is_whole(source)
        for name, value in pairs:
            key = self.graph.keys.get(name)
            if key is None:
                # An object's other attributes are no mistake.
                if name not in self.invoked_keys and isinstance(source, dict | list | tuple | None):
                    self.outcome.refuse_key(name)
                continue
            if copy is not None:
                is_total = self.invoked_total(source, name, value)
                try:
                    value = copy.meant(key, value, is_whole or name is key.mark or is_total, is_total)
                except Refusal as refusal:
                    raise self.outcome.cannot_write(key, refusal) from None
            if value is not UNSET:
                self.outcome.write(key, value)

    def note_result(self, graph: Any, given: Any, result: Any) -> None:
        builder = getattr(graph, "builder", None)
        if self.copy is not None and builder is not None and isinstance(result, dict):
            passed = self.copy.keys_passed(given) & builder.schemas[builder.input_schema].keys()
            reduces = {name: type(graph.channels.get(name)).__name__ != "LastValue" for name in passed}
            self.invoked_results.append((result.copy(), reduces))

    def invoked_total(self, update: Any, name: str, value: Any) -> bool:
        """Whether the update has the result of an invoked graph, whose value for this key includes the state's."""
        if not isinstance(update, dict) or self.copy is None:
            return False
        return any(
            name in reduces
            and result.get(name, UNSET) is value
            and update.keys() >= result.keys() & self.graph.keys.keys()
            and (reduces[name] or value is self.copy.given.get(name))
            for result, reduces in self.invoked_results
        )

    def follow_edges(self, result: Any) -> None:
        for branch in self.node.branches:
            answer = self.call(branch.action, self.state_for(branch, result))
            for target in answer if isinstance(answer, list | tuple) else [answer]:
                self.outcome.go([self.destination(branch, target)])
        self.outcome.choices += self.node.edges
        self.outcome.skips_edges = True

    def destination(self, branch: Branch, target: Any) -> Any:
        if branch.ends and not isinstance(target, Send):
            if target not in branch.ends:
                raise Refusal(
                    f"a conditional edge of `{self.node.name}` returned {target!r}, which is not in its path map"
                )
            return branch.ends[target]
        return target

    def state_for(self, branch: Branch, result: Any) -> Any:
        reader = branch.reader
        state = self.read_all(reader, with_writes=True)
        if reader.mapper:
            return reader.mapper(state)
        return result | state if type(result) is dict and not branch.has_schema else state

    def read_all(self, reader: Reader, with_writes: bool = False) -> dict[str, Any]:
        state = {}
        for key in reader.keys:
            if reader.takes_all and key.name not in self.readable:
                continue
            value = self.read_written(key) if with_writes else self.read(key)
            if value is not UNSET:
                state[key.mark] = value
        for name in reader.managed:
            # LangGraph counts the input as a step.
            remaining = self.details["steps_left"] - 1
            state[name] = remaining if self.graph.managed[name] == "RemainingStepsManager" else remaining <= 1
        return state

    def read(self, key: Key) -> Any:
        """A new copy of a key's value."""
        if key.name not in self.texts:
            self.texts[key.name] = call_host(host.read, key.name)
        text = self.texts[key.name]
        try:
            return UNSET if text is None else key.decode(text)
        except (Refusal, ValueError, TypeError, LookupError, AttributeError) as error:
            raise Refusal(f"`{self.node.name}` cannot read the key `{key.name}`: {error}") from None

    def read_written(self, key: Key) -> Any:
        """A key's value with this task's writes."""
        is_replaced = key.reducer == "replace" and key.name in self.outcome.writes
        if is_replaced or (key.scope == "step" and self.has_run):
            value = UNSET
        elif type(self.copy) is Copy and isinstance(key, Messages) and key.name in self.copy.items:
            value = self.copy.items[key.name].copy()
        else:
            value = self.read(key)
        return self.outcome.fold(key, value)


def wait(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return LOOP.run_until_complete(coroutine)
    except asyncio.CancelledError as cancelled:
        raise RuntimeError("the node raised `asyncio.CancelledError`") from cancelled


def ask_until_edited(raised: GraphInterrupt) -> None:
    """A raised interrupt takes no answer. The node goes on only once the state no longer makes it raise."""
    if not raised.args[0]:
        raise Refusal(
            "a graph that runs within a node cannot stop at a breakpoint; call `interrupt`, or add it as a node"
        )
    while True:
        host.interrupt(dumps(values.plain(raised.args[0][0].value)))
