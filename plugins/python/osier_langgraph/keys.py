"""A state key: which of the host's reducers its channel maps to, and how its values and writes cross."""

import contextlib
import copy
import operator
from collections.abc import Callable, Mapping
from functools import partial
from types import FunctionType
from typing import Any, get_args, get_origin
from uuid import uuid4

from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.channels.base import BaseChannel
from langgraph.errors import EmptyChannelError
from langgraph.graph.message import add_messages

from osier_runtime.wire import dumps, loads

from . import messages, values
from .problems import Refusal

UNSET: Any = object()
OVERWRITE = "__overwrite__"
ADDING = (operator.add, operator.iadd, operator.concat, operator.iconcat)
MERGING = (operator.or_, operator.ior)


class Key:
    """A key whose last write wins."""

    reducer = "replace"

    def __init__(self, name: str, scope: str = "thread") -> None:
        self.name = name
        self.scope = scope
        # Equal to the name, but a string of its own. A dict that has this very string was copied from the state.
        self.mark = "".join([name, ""])  # noqa: FLY002 (an f-string would give the same string)
        # Whether its value may come from a `messages` key of the graph around it.
        self.inherits_messages = False

    def describe(self) -> dict[str, Any]:
        return {"reducer": self.reducer, "scope": self.scope}

    def decode(self, text: str) -> Any:
        value = values.decode(text)
        if self.inherits_messages and type(value) is list:
            return [messages.build(item) if is_stored_chat_message(item) else item for item in value]
        return value

    def normalize(self, write: Any) -> Any:
        """A write, in the one form that `encode` and `fold` take."""
        return write

    def encode(self, write: Any) -> Any:
        return values.encode(write)

    def fold(self, current: Any, write: Any) -> Any:
        return write


class Sum(Key):
    reducer = "sum"

    def fold(self, current: Any, write: Any) -> Any:
        return current + write


class Append(Key):
    reducer = "append"

    def describe(self) -> dict[str, Any]:
        # `copies` sorts out resent history, and can tell it from items that only look the same.
        return super().describe() | {"allow_repeats": True}

    def fold(self, current: Any, write: Any) -> Any:
        return write if current is UNSET else current + write


class Topic(Append):
    def decode(self, text: str) -> Any:
        return super().decode(text) or UNSET

    def normalize(self, write: Any) -> Any:
        return write if isinstance(write, list) else [write]


class Merge(Key):
    """The host merges by name, so an entry whose key is not an ordinary string gets a name that spells it."""

    reducer = "merge"
    SPELLED = "__key__"

    def decode(self, text: str) -> Any:
        fields = values.revive_fields(loads(text))
        if self.SPELLED not in text:
            return fields
        return {self.key_of(name): item for name, item in fields.items()}

    def encode(self, write: Any) -> Any:
        if not isinstance(write, Mapping):
            return values.encode(write)
        return {self.name_of(key): values.encode(item) for key, item in write.items()}

    def name_of(self, key: Any) -> str:
        is_ordinary = type(key) is str and key not in values.RESERVED and not key.startswith(self.SPELLED)
        return key if is_ordinary else self.SPELLED + dumps(values.encode(key))

    def key_of(self, name: str) -> Any:
        return values.decode(name.removeprefix(self.SPELLED)) if name.startswith(self.SPELLED) else name

    def fold(self, current: Any, write: Any) -> Any:
        return current | write


class Messages(Append):
    reducer = "messages"

    def decode(self, text: str) -> Any:
        if '"__type__"' in text or '"__class__"' in text:
            return list(map(values.revive_message, loads(text)))
        return list(map(messages.build, loads(text)))

    def normalize(self, write: Any) -> Any:
        converted = messages.from_write(write)
        for message in converted:
            if message.id is None:
                message.id = str(uuid4())
        return converted

    def encode(self, write: Any) -> Any:
        return [self.encode_one(message) for message in write]

    def encode_one(self, message: BaseMessage) -> Any:
        fields = values.encode_message(message)
        if message.type not in ("human", "ai", "tool", "system", "remove"):
            fields.setdefault("role", message.type)
        return fields

    def fold(self, current: Any, write: Any) -> Any:
        known = {message.id for message in current}
        if len(write) == 1 and write[0].id not in known and write[0].type != "remove":
            return current + write
        return add_messages(current, write)


class Custom(Key):
    """A key whose reducer the host calls back, by the name `reducer`."""

    def __init__(self, name: str, function: Callable[[Any, Any], Any], default: Any, scope: str = "thread") -> None:
        super().__init__(name, scope)
        self.function = function
        self.default = default

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({} if self.default is UNSET else {"default": values.encode(self.default)})

    def fold(self, current: Any, write: Any) -> Any:
        return write if current is UNSET else self.function(current, write)


def has_same_reducer(first: Key, second: Key) -> bool:
    if not isinstance(first, Custom) or not isinstance(second, Custom):
        return first.reducer == second.reducer and type(first) is type(second)
    return bool(first.function == second.function or behaviour(first.function) == behaviour(second.function))


def behaviour(function: Any) -> Any:
    """Equal for two functions that have the same code and use nothing but their arguments."""
    if not isinstance(function, FunctionType) or function.__closure__ or function.__code__.co_names:
        return function
    return function.__code__.co_code, function.__code__.co_consts, function.__defaults__, function.__kwdefaults__


def repeats(key: Key) -> bool:
    """Whether the key changes when its own value is written to it, and the host cannot take the old part out."""
    if not isinstance(key, Custom):
        return isinstance(key, Sum)
    message = HumanMessage("a", id="a")
    for sample in ([message], (message,), 1, 1.0, "a", {"a": 1}, {"a": [message]}):
        if key.default is UNSET or isinstance(key.default, type(sample)):
            with contextlib.suppress(Exception):
                if key.function(copy.deepcopy(sample), copy.deepcopy(sample)) != sample:
                    return True
    return False


def is_stored_chat_message(item: Any) -> bool:
    return type(item) is dict and "role" in item and "id" in item


def overwritten(write: Any) -> Any:
    """The value of an `Overwrite`, in any of its forms, or `UNSET`."""
    if type(write) is dict:
        if len(write) == 1 and OVERWRITE in write:
            return write[OVERWRITE]
        return write["value"] if len(write) == 2 and "value" in write and write.get("type") == OVERWRITE else UNSET
    kind = type(write)
    return write.value if kind.__name__ == "Overwrite" and kind.__module__ == "langgraph.types" else UNSET


def key_for(name: str, channel: Any) -> Key:
    """Goes by the names of LangGraph's classes, since not every version has them all."""
    kind = type(channel)
    match kind.__name__ if kind.__module__.startswith("langgraph.") else None:
        case "LastValue":
            return Key(name)
        case "BinaryOperatorAggregate":
            return aggregate(name, channel)
        case "EphemeralValue" | "UntrackedValue" | "AnyValue" as class_name:
            scope = "run" if class_name == "UntrackedValue" else "step"
            return Key(name, scope) if getattr(channel, "guard", False) else Custom(name, take_last, UNSET, scope)
        case "Topic":
            return Topic(name, "thread" if channel.accumulate else "step")
        case "TranscriptChannel":
            return Messages(name)
        case "DeltaChannel":
            if getattr(channel.reducer, "__name__", "") == "_messages_delta_reducer":
                return Messages(name)
            return Custom(name, OneAtATime(channel.reducer), channel.typ())
    raise Refusal(f"the key `{name}` has the channel `{kind.__qualname__}`, which is not supported; use a reducer")


def aggregate(name: str, channel: Any) -> Key:
    function, default = channel.operator, initial_value(channel)
    if is_add_messages(function):
        return Messages(name)
    if function in ADDING and type(default) is list:
        return Append(name)
    if function in ADDING and type(default) in (int, float):
        return Sum(name)
    if function in MERGING and type(default) is dict and key_type(channel.typ) in (str, Any):
        return Merge(name)
    return Custom(name, function, default)


def initial_value(channel: BaseChannel[Any, Any, Any]) -> Any:
    try:
        return channel.get()
    except EmptyChannelError:
        return UNSET


def is_add_messages(function: Any) -> bool:
    if isinstance(function, partial):
        unwrapped: Any = add_messages()  # type: ignore[call-arg]
        return function.func is unwrapped.func and not any(function.keywords.values())
    return function is add_messages


def key_type(annotation: Any) -> Any:
    while hasattr(annotation, "__metadata__"):
        annotation = annotation.__origin__
    return get_args(annotation)[0] if get_origin(annotation) and get_args(annotation) else Any


def take_last(_current: Any, write: Any) -> Any:
    return write


class OneAtATime:
    """The reducer of a `DeltaChannel`, which takes a batch of writes."""

    def __init__(self, reducer: Callable[[Any, list[Any]], Any]) -> None:
        self.reducer = reducer

    def __call__(self, current: Any, write: Any) -> Any:
        return self.reducer(current, [write])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OneAtATime) and other.reducer == self.reducer
