"""Custom events and model tokens, on their way to whoever streams the run."""

from typing import Any

from langgraph.pregel._messages import StreamMessagesHandler
from wit_world.imports import host

from osier_runtime.wire import dumps

from . import values
from .messages import text_of
from .problems import Refusal


def write(chunk: Any) -> None:
    try:
        host.emit(dumps(values.plain(chunk)))
    except Refusal as refusal:
        raise Refusal(f"the stream writer cannot send its value: {refusal}") from None


def token_handler(namespace: str) -> StreamMessagesHandler:
    """LangGraph's own handler, which makes models stream and knows the tag `nostream`."""

    def send(chunk: Any) -> None:
        _, _, (message, metadata) = chunk
        host.emit_token(text_of(message), dumps(values.plain(message)), dumps(shown_metadata(metadata, namespace)))

    return StreamMessagesHandler(send, True)


def shown_metadata(metadata: dict[str, Any], namespace: str) -> dict[str, Any]:
    shown = {name: value for name, value in metadata.items() if is_json(value)}
    # The host knows the task's own namespace. A longer one is that of a graph that the node invoked.
    if shown.get("langgraph_checkpoint_ns") == namespace:
        del shown["langgraph_checkpoint_ns"]
        shown.pop("checkpoint_ns", None)
    return shown


def is_json(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_json, value))
    if isinstance(value, dict):
        return all(isinstance(name, str) and is_json(item) for name, item in value.items())
    return value is None or isinstance(value, str | int | float)
