"""Reports a node's tools, models and custom events to whoever streams the run. Each is attached only on demand."""

import sys
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.errors import GraphInterrupt
from wit_world.imports import host

from osier_runtime.wire import dumps

from . import values
from .problems import Refusal
from .streams import shown_metadata

HIDDEN = "langsmith:hidden"


class Reporter(BaseCallbackHandler):
    run_inline = True
    ignore_chain = True

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        # For each call under way, what all of its reports have, and its metadata.
        self.calls: dict[UUID, tuple[dict[str, Any], str]] = {}

    def begin(self, run_id: UUID, fields: dict[str, Any], details: dict[str, Any]) -> None:
        if HIDDEN not in (details.get("tags") or ()):
            self.calls[run_id] = fields, dumps(shown_metadata(details.get("metadata") or {}, self.namespace))

    def report(self, kind: str, run_id: UUID, **more: Any) -> None:
        if run_id in self.calls:
            fields, metadata = self.calls[run_id]
            host.emit_token("", dumps({kind: fields | more}), metadata)


class ToolReporter(Reporter):
    ignore_llm = ignore_chat_model = True

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **details: Any) -> None:
        name = details.get("name") or (serialized or {}).get("name") or ""
        self.begin(run_id, {"call_id": details.get("tool_call_id") or str(run_id), "name": name}, details)
        # `ToolRuntime.emit_output_delta` looks here, in the versions that have it.
        if writer := getattr(sys.modules.get("langgraph.pregel._tools"), "_tool_call_writer", None):
            writer.set(lambda delta: self.send(run_id, "output", delta))
        self.send(run_id, "started", input_str if details.get("inputs") is None else details["inputs"])

    def on_tool_end(self, output: Any, *, run_id: UUID, **_details: Any) -> None:
        self.send(run_id, "ended", output)
        self.calls.pop(run_id, None)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_details: Any) -> None:
        if not isinstance(error, GraphInterrupt):
            self.send(run_id, "failed", str(error))
        self.calls.pop(run_id, None)

    def send(self, run_id: UUID, stage: str, value: Any) -> None:
        self.report("tool_event", run_id, stage=stage, value=shown(value))


class EventReporter(Reporter):
    """Its events are those of `astream_events`."""

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        name = details.get("name") or (serialized or {}).get("name") or "model"
        self.begin_event(run_id, name, details)
        self.send(run_id, "on_chat_model_start", {"input": {"messages": messages}})

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_details: Any) -> None:
        if hasattr(chunk, "message"):
            self.send(run_id, "on_chat_model_stream", {"chunk": chunk.message})

    def on_llm_end(self, response: Any, *, run_id: UUID, **_details: Any) -> None:
        if response.generations and response.generations[0]:
            self.send(run_id, "on_chat_model_end", {"output": getattr(response.generations[0][0], "message", None)})
        self.calls.pop(run_id, None)

    def on_custom_event(self, name: str, data: Any, *, run_id: UUID, **details: Any) -> None:
        self.begin_event(run_id, name, details)
        self.send(run_id, "on_custom_event", data)
        self.calls.pop(run_id, None)

    def begin_event(self, run_id: UUID, name: str, details: dict[str, Any]) -> None:
        self.begin(run_id, {"name": name, "run_id": str(run_id), "tags": details.get("tags") or []}, details)

    def send(self, run_id: UUID, event: str, data: Any) -> None:
        self.report("library_event", run_id, event=event, data=shown(data))


def shown(value: Any) -> Any:
    """A tool may take and return anything, and must not fail because someone is watching."""
    try:
        return values.plain(value)
    except (Refusal, RecursionError):
        return repr(value)
