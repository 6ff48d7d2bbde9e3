"""Message objects from stored JSON. A chat is read whole in each task, so they are built without validation."""

import json
from typing import Any

from langchain_core import messages as library
from langchain_core.messages import BaseMessage

# The field that names a message's class, if that is one of the program's own.
SUBCLASS = "__class__"
CLASS_NAMES = """
    AIMessage AIMessageChunk ChatMessage ChatMessageChunk FunctionMessage FunctionMessageChunk HumanMessage
    HumanMessageChunk RemoveMessage SystemMessage SystemMessageChunk ToolMessage ToolMessageChunk
""".split()
CLASSES: dict[str, type[BaseMessage]] = {
    kind.model_fields["type"].default: kind for kind in (getattr(library, name) for name in CLASS_NAMES)
}
TYPES = {"user": "human", "assistant": "ai", "developer": "system"} | {
    name: name for name in ("human", "ai", "system", "tool", "function")
}

new = object.__new__
set_attribute = object.__setattr__


class Layout:
    """The fields of one class of message, in their order."""

    def __init__(self, kind: type[BaseMessage]) -> None:
        self.kind = kind
        # Shared by its messages. Assigning to a field adds its name, which is here already.
        self.names = set(kind.model_fields)
        self.blank: dict[str, Any] = dict.fromkeys(kind.model_fields) | {"content": ""}
        self.containers: list[tuple[str, type]] = []
        for name, field in kind.model_fields.items():
            default = field.default_factory if field.default_factory in (dict, list) else field.default
            if default in (dict, list, {}, []):
                self.containers.append((name, dict if default in (dict, {}) else list))
            elif isinstance(default, str | bool):
                self.blank[name] = default


LAYOUTS = {name: Layout(kind) for name, kind in CLASSES.items()}


def is_dumped(fields: dict[str, Any]) -> bool:
    if "response_metadata" not in fields or "additional_kwargs" not in fields or "content" not in fields:
        return False
    return type(fields.get("type")) is str and fields["type"] in CLASSES


def build(fields: dict[str, Any]) -> BaseMessage:
    """Takes LangChain's dumped form, to which the host may have added `role`, or the form of the chat APIs."""
    layout = LAYOUTS.get(fields.get("type", "")) if "response_metadata" in fields else None
    extra: dict[str, Any] = {}
    if layout is None:
        layout, fields = from_chat_form(fields)
    else:
        if "role" not in layout.names:
            fields.pop("role", None)
        if fields.keys() != layout.names:
            extra = {name: fields.pop(name) for name in list(fields) if name not in layout.names}
            fields = completed(layout, fields)
    message = new(layout.kind)
    set_attribute(message, "__dict__", fields)
    set_attribute(message, "__pydantic_fields_set__", layout.names)
    set_attribute(message, "__pydantic_extra__", extra)
    set_attribute(message, "__pydantic_private__", None)
    return message


def completed(layout: Layout, fields: dict[str, Any]) -> dict[str, Any]:
    fields = layout.blank | fields
    for name, container in layout.containers:
        if fields[name] is None:
            fields[name] = container()
    if "tool_calls" in fields and (fields["tool_calls"] or fields["invalid_tool_calls"]):
        calls = [tool_call(call) for call in fields["tool_calls"] + fields["invalid_tool_calls"]]
        fields["tool_calls"] = [call for call in calls if call["type"] == "tool_call"]
        fields["invalid_tool_calls"] = [call for call in calls if call["type"] != "tool_call"]
    return fields


def from_chat_form(fields: dict[str, Any]) -> tuple[Layout, dict[str, Any]]:
    role = fields.pop("role", None) or fields["type"]
    fields.pop("type", None)
    layout = LAYOUTS[TYPES.get(role, "chat")]
    if role not in TYPES:
        fields["role"] = role
    elif role == "developer":
        fields["__openai_role__"] = role
    if not layout.names.issuperset(fields):
        unknown = {name: fields.pop(name) for name in list(fields) if name not in layout.names}
        fields["additional_kwargs"] = (fields.get("additional_kwargs") or {}) | unknown
    content = fields.get("content")
    if type(content) is not str and type(content) is not list:
        fields["content"] = "" if content is None else json.dumps(content, ensure_ascii=False)
    return layout, completed(layout, fields)


def tool_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function", call)
    arguments = function.get("args", function.get("arguments", {}))
    converted = {"name": function.get("name"), "args": arguments, "id": call.get("id"), "type": "tool_call"}
    if isinstance(arguments, str) and call.get("type") != "invalid_tool_call":
        try:
            converted["args"] = json.loads(arguments or "{}")
        except ValueError:
            pass
    if isinstance(converted["args"], dict):
        return converted
    return converted | {"args": arguments, "error": call.get("error"), "type": "invalid_tool_call"}


def from_write(write: Any) -> list[BaseMessage]:
    """The messages that `add_messages` would make of what a node returned."""
    items = write if isinstance(write, list) else [write]
    converted = [item if isinstance(item, BaseMessage) else library.convert_to_messages([item])[0] for item in items]
    return [library.message_chunk_to_message(message) for message in converted]


def text_of(message: BaseMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    blocks = ({"type": "text", "text": block} if isinstance(block, str) else block for block in message.content)
    return "".join(block.get("text", "") for block in blocks if block.get("type") == "text")
