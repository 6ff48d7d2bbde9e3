"""The `RunnableConfig` and `Runtime` of a task. Most plain functions never ask for them."""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn
from uuid import UUID

from langchain_core.callbacks import CallbackManager
from langgraph import runtime as runtimes
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT, merge_configs
from langgraph.pregel.protocol import StreamProtocol
from pydantic import BaseModel
from wit_world.imports import host

from osier_runtime.wire import call_host, loads

from . import reports, streams
from .copies import Copy
from .plan import Graph, Reader
from .problems import Refusal
from .store import HostStore
from .usage import Usage

if TYPE_CHECKING:
    from .task import Task

RUNTIME = "__pregel_runtime"
# With a stream in its config, a graph that a node invokes uses that node's stream writer.
NO_STREAM = StreamProtocol(lambda _chunk: None, set())
# LangChain refuses a custom event that is not dispatched within one of its runs. This stands for the node's.
NODE_RUN = UUID(int=1)
NO_DETAILS: Any = {"thread": None, "run": None, "task": "", "step": 0, "streams_tokens": False}


class LazyConfig(dict[str, Any]):
    """Stands in the context variable. LangChain and LangGraph test its truth before they look inside."""

    __slots__ = ("task",)

    def __init__(self, task: "Task") -> None:
        self.task = task

    def __bool__(self) -> bool:
        self.update(self.task.config)
        return True

    def __missing__(self, name: str) -> Any:
        return self.task.config[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.task.config.get(name, default)


def run_context() -> dict[str, Any]:
    """Without LangGraph's private entries, which a client must not set."""
    context = loads(call_host(host.context))
    return {name: value for name, value in context.items() if not name.startswith("__pregel")}


def task_config(task: "Task") -> Any:
    node, graph = task.node, task.graph
    details = NO_DETAILS if hides_details(task) else task.details
    context = run_context()
    namespace = f"{node.name}:{details['task'].replace('|', '_').replace(':', '_')}"
    names = {"thread_id": details["thread"], "run_id": details["run"]}
    metadata = {
        **names,
        "langgraph_step": details["step"],
        "langgraph_node": node.name,
        "langgraph_triggers": (f"branch:to:{node.name}",),
        "langgraph_path": ("__pregel_pull", node.name),
        "langgraph_checkpoint_ns": namespace,
        **node.metadata,
    }
    # A subgraph's own settings give way to those of the graph around it.
    inherited = [outer.compiled.config for outer in reversed(graph.lineage) if outer.compiled.config]
    if details["streams_tokens"]:
        inherited.append({"callbacks": [streams.token_handler(namespace)]})
    if details.get("streams_tools"):
        inherited.append({"callbacks": [reports.ToolReporter(namespace)]})
    if details.get("streams_library"):
        inherited.append({"callbacks": [reports.EventReporter(namespace)]})
    config: Any = {"tags": [], "callbacks": None, "recursion_limit": DEFAULT_RECURSION_LIMIT}
    config |= merge_configs(*inherited) if inherited else {}
    config.pop("run_name", None)
    if isinstance(handlers := config["callbacks"] or [], list):
        config["callbacks"] = CallbackManager(handlers[:], handlers[:], NODE_RUN)
    config["metadata"] = config.get("metadata", {}) | metadata
    settings = config.get("configurable", {}) | context
    config["configurable"] = {
        **settings,
        **names,
        "checkpoint_ns": namespace,
        "checkpoint_id": None,
        "__pregel_task_id": details["task"],
        "__pregel_checkpointer": None,
        "__pregel_stream": NO_STREAM,
        "__pregel_send": task.update,
        "__pregel_read": partial(read, task, graph.keys),
        "__pregel_read_state": partial(read_state, task),
        "__pregel_call": refuse_task,
        RUNTIME: runtime(graph, settings, details, namespace),
    }
    return config


def hides_details(task: "Task") -> bool:
    """The host caches no task that has asked for its thread, so a cached node asks only if it may want to know."""
    node = task.node
    if not node.cache_policy or not task.has_run:
        return False
    return node.action.is_plain and node.action.usage.names.isdisjoint(("get_config", "get_runtime", "ensure_config"))


def runtime(graph: Graph, settings: dict[str, Any], details: Any, namespace: str) -> Any:
    schema = next((outer.builder.context_schema for outer in graph.lineage if outer.builder.context_schema), None)
    fields = {"context": context_of(schema, settings), "store": HostStore(graph), "stream_writer": streams.write}
    if hasattr(runtimes, "ExecutionInfo"):
        fields["execution_info"] = runtimes.ExecutionInfo(
            checkpoint_id="",
            checkpoint_ns=namespace,
            task_id=details["task"],
            thread_id=details["thread"],
            run_id=details["run"],
            node_attempt=host.attempt(),
        )
    return runtimes.Runtime(**fields)


def context_of(schema: Any, settings: dict[str, Any]) -> Any:
    """The run's context also holds what is only meant for `configurable`, which a class would refuse."""
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        names = {name for key, field in schema.model_fields.items() for name in (key, field.alias)}
        if schema.model_config.get("extra") == "allow":
            names.update(settings)
    elif isinstance(schema, type) and dataclasses.is_dataclass(schema):
        names = {field.name for field in dataclasses.fields(schema) if field.init}
    else:
        return dict(settings) if settings or schema else None
    given = {name: value for name, value in settings.items() if name in names}
    try:
        return schema(**given)
    except (TypeError, ValueError):
        # A run without a context has none in LangGraph either.
        if given:
            raise
        return None


def read(task: "Task", keys: dict[str, Any], select: str | list[str], fresh: bool = False) -> Any:
    """`ToolNode` looks for the channels among this function's bound arguments."""
    names = [select] if isinstance(select, str) else select
    reader = Reader(task.graph, task.node.schema, Usage(frozenset()))
    reader.keys, reader.managed, reader.takes_all = [keys[name] for name in names if name in keys], [], True
    state = task.read_all(reader, with_writes=fresh)
    return state.get(select) if isinstance(select, str) else state


def read_state(task: "Task") -> Any:
    """For a `ToolNode` that was sent one call."""
    if task.node.action.ignores_state:
        return {}
    task.copy = Copy(task, task.node.reader)
    return task.copy.state


def refuse_task(function: Any, *_args: Any, **_keywords: Any) -> NoReturn:
    raise Refusal(
        f"`{getattr(function, '__name__', function)}` is of the functional API (`@task`), which is not supported"
    )
