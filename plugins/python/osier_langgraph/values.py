"""Python values as JSON. One that JSON lacks is `{"__type__": NAME, "__value__": PLAIN}`, and clients see only PLAIN.

Clients can also forge these, so a name gives only a type that is listed here or a data class that is already loaded.
"""

import base64
import contextlib
import dataclasses
import ipaddress
import math
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from pydantic import AnyUrl, BaseModel, RootModel

from osier_runtime.wire import dumps, loads

from . import messages
from .problems import Refusal

TYPE, VALUE = "__type__", "__value__"
SCALARS = frozenset((str, int, bool, type(None)))
# A dict with one of these would be taken for something else.
RESERVED = frozenset((TYPE, "__overwrite__", "__writes__"))
DEFAULT_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float, str)}
ADDRESSES = (ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network)


def typed(name: str, plain: Any) -> dict[str, Any]:
    return {TYPE: name, VALUE: plain}


def encode(value: Any) -> Any:
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is list:
        return encode_items(value)
    if kind is dict:
        return encode_dict(value)
    if kind is float:
        return value if math.isfinite(value) else typed(f"float:{value}", None)
    if isinstance(value, BaseMessage):
        return encode_message(value)
    if kind in NAMES:
        return typed(NAMES[kind], CODECS[NAMES[kind]][1](value))
    return encode_object(value)


def encode_items(items: Any) -> list[Any]:
    return [item if type(item) in SCALARS else encode(item) for item in items]


def encode_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: item if type(item) in SCALARS else encode(item) for name, item in fields.items()}


def encode_dict(value: Mapping[Any, Any]) -> Any:
    if not value:
        return {}
    kinds = set(map(type, value))
    if kinds == {str}:
        fields = encode_fields(value)
        return fields if RESERVED.isdisjoint(fields) and not messages.is_dumped(fields) else typed("dict", fields)
    if kinds == {int}:
        return typed("int_keys", {str(key): encode(item) for key, item in value.items()})
    return typed("pairs", [encode_items(pair) for pair in value.items()])


def encode_message(message: BaseMessage) -> dict[str, Any]:
    fields = encode_fields(vars(message))
    if message.__pydantic_extra__:
        fields |= encode_fields(message.__pydantic_extra__)
    if type(message) is not messages.CLASSES.get(message.type):
        fields[messages.SUBCLASS] = class_name(type(message))
    return fields


def encode_object(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, datetime):
        return typed(f"datetime:{getattr(value.tzinfo, 'key', '')}", value.isoformat())
    if isinstance(value, deque):
        return typed(f"deque:{'' if value.maxlen is None else value.maxlen}", encode_items(value))
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        return typed(f"pattern:{value.flags}", value.pattern)
    if isinstance(value, defaultdict) and value.default_factory in DEFAULT_FACTORIES.values():
        return typed(f"defaultdict:{getattr(value.default_factory, '__name__', '')}", encode_dict(value))
    if is_data_class(kind):
        return typed(instance_name(value), encode_instance(value))
    if isinstance(value, Mapping):
        return encode_dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    base: Any
    for base in (int, float, list, tuple, set):
        if isinstance(value, base):
            return encode(base(value))
    raise Refusal(
        f"a `{kind.__qualname__}` cannot be stored. State holds data, such as dicts, dataclasses and pydantic models; "
        "keep clients and other live objects in the module"
    )


def is_data_class(kind: type) -> bool:
    if issubclass(kind, Runnable):
        return False
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return issubclass(kind, BaseModel | Enum | AnyUrl) or dataclasses.is_dataclass(kind) or is_named_tuple


def instance_name(value: Any) -> str:
    """A model's name also has what clients must not see among its fields: which are unset, and private attributes."""
    name = class_name(type(value))
    if not isinstance(value, BaseModel) or isinstance(value, RootModel):
        return name
    unset, private = sorted(vars(value).keys() - value.model_fields_set), {}
    for attribute, item in (value.__pydantic_private__ or {}).items():
        # A live object, such as a lock, is made again from its default.
        with contextlib.suppress(Refusal, RecursionError):
            private[attribute] = encode(item)
    return f"model:{dumps([name, unset, private])}" if unset or private else name


def revive_model(detail: str, fields: dict[str, Any]) -> Any:
    name, unset, private = loads(detail)
    kind = loaded_class(name)
    if not issubclass(kind, BaseModel):
        raise Refusal(f"`{name}` is not a pydantic model")
    model = kind.model_construct(fields.keys() - set(unset), **revive_fields(fields))
    for attribute in private.keys() & kind.__private_attributes__.keys():
        setattr(model, attribute, revive(private[attribute]))
    return model


def encode_instance(value: Any) -> Any:
    if isinstance(value, Enum):
        return encode(value.value)
    if isinstance(value, AnyUrl):
        return str(value)
    if isinstance(value, RootModel):
        return encode(value.root)
    if isinstance(value, BaseModel):
        return encode_fields(dict(value))
    if isinstance(value, tuple):
        return encode_fields(value._asdict())  # type: ignore[attr-defined]
    # What `__post_init__` added is kept, since it does not run again.
    added = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("__")}
    names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    return encode_fields({name: getattr(value, name) for name in names} | added)


def plain(value: Any) -> Any:
    """For what only people and clients read."""
    return without_types(encode(value))


def without_types(value: Any) -> Any:
    if type(value) is list:
        return [without_types(item) for item in value]
    if type(value) is not dict:
        return value
    if is_typed(value):
        if value[TYPE] != "dict":
            return without_types(value[VALUE])
        value = value[VALUE]
    return {name: without_types(item) for name, item in value.items()}


def is_typed(value: dict[str, Any]) -> bool:
    return len(value) == 2 and type(value.get(TYPE)) is str and VALUE in value


def decode(text: str) -> Any:
    value = loads(text)
    return revive(value) if '"__type__"' in text or '"response_metadata"' in text else value


def revive(value: Any) -> Any:
    if type(value) is list:
        return revive_items(value)
    if type(value) is not dict:
        return value
    if is_typed(value):
        return revive_typed(value[TYPE], value[VALUE])
    if messages.is_dumped(value):
        return revive_message(value)
    return revive_fields(value)


def revive_items(items: list[Any]) -> list[Any]:
    return [item if type(item) in SCALARS else revive(item) for item in items]


def revive_fields(fields: dict[str, Any]) -> dict[str, Any]:
    for name, item in fields.items():
        if item and type(item) not in SCALARS:
            fields[name] = revive(item)
    return fields


def revive_message(fields: dict[str, Any]) -> BaseMessage:
    name = fields.pop(messages.SUBCLASS, None)
    if name is None:
        return messages.build(revive_fields(fields))
    kind = loaded_class(name)
    if not issubclass(kind, BaseMessage):
        raise Refusal(f"`{name}` is not a class of message")
    if "role" not in kind.model_fields:
        fields.pop("role", None)
    return kind.model_construct(**revive_fields(fields))


def revive_typed(name: str, value: Any) -> Any:
    if name in CODECS:
        return CODECS[name][2](value)
    family, _, detail = name.partition(":")
    if family in FAMILIES:
        return FAMILIES[family](detail, value)
    kind: Any = loaded_class(name)
    if issubclass(kind, Enum | AnyUrl):
        return kind(revive(value))
    if issubclass(kind, RootModel):
        return kind.model_construct(revive(value))
    fields = revive_fields(value)
    if issubclass(kind, BaseModel):
        return kind.model_construct(**fields)
    if issubclass(kind, tuple):
        return kind(**fields)
    instance = object.__new__(kind)
    for field, item in fields.items():
        if not field.startswith("__"):
            object.__setattr__(instance, field, item)
    return instance


def revive_datetime(zone: str, text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    zones = sys.modules.get("zoneinfo")
    return moment.astimezone(zones.ZoneInfo(zone)) if zone and zones else moment


def class_name(kind: type) -> str:
    return f"class:{kind.__module__}:{kind.__qualname__}"


@cache
def loaded_class(name: str) -> type:
    module, _, path = name.removeprefix("class:").partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type):
        # It was made within a function, or under another name.
        found = {class_name(kind): kind for kind in subclasses(object)}.get(name)
    if found is None or not is_data_class(found):
        raise Refusal(f"`{module}.{path}` is not a loaded data class; define it at the top level of a module")
    return found  # type: ignore[no-any-return]


def subclasses(kind: type) -> Iterator[type]:
    child: type
    for child in type.__subclasses__(kind):
        if child.__base__ is kind:
            yield child
            yield from subclasses(child)


def as_is(value: Any) -> Any:
    return value


def encode_set(items: Any) -> list[Any]:
    """In a fixed order, so that equal sets are stored alike."""
    return sorted(encode_items(items), key=lambda item: (0, item) if type(item) is int else (1, str(item)))


def encode_bytes(data: bytes) -> str:
    return base64.b64encode(data).decode()


# By name: the class, how it becomes plain, and how it is revived.
CODECS: dict[str, tuple[type | None, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "none": (None, as_is, lambda _: None),
    "dict": (None, as_is, revive_fields),
    "int_keys": (None, as_is, lambda plain: {int(key): revive(item) for key, item in plain.items()}),
    "pairs": (None, as_is, lambda plain: dict(revive_items(plain))),
    "tuple": (tuple, encode_items, lambda plain: tuple(revive_items(plain))),
    "set": (set, encode_set, lambda plain: set(revive_items(plain))),
    "frozenset": (frozenset, encode_set, lambda plain: frozenset(revive_items(plain))),
    "counter": (Counter, encode_dict, lambda plain: Counter(revive(plain))),
    "ordered_dict": (OrderedDict, encode_dict, lambda plain: OrderedDict(revive(plain))),
    "bytes": (bytes, encode_bytes, base64.b64decode),
    "bytearray": (bytearray, encode_bytes, lambda plain: bytearray(base64.b64decode(plain))),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (timedelta, timedelta.total_seconds, lambda plain: timedelta(seconds=plain)),
    "uuid": (UUID, str, UUID),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, str, Fraction),
    "complex": (complex, str, complex),
    "path": (type(Path()), str, Path),
    "pure_path": (PurePosixPath, str, PurePosixPath),
    **{kind.__name__: (kind, str, kind) for kind in ADDRESSES},
}
NAMES = {kind: name for name, (kind, _, _) in CODECS.items() if kind}
# Names of the form `family:detail`.
FAMILIES: dict[str, Callable[[str, Any], Any]] = {
    "float": lambda detail, _: float(detail),
    "datetime": revive_datetime,
    "model": revive_model,
    "pattern": lambda flags, plain: re.compile(plain, int(flags)),
    "deque": lambda limit, plain: deque(revive_items(plain), int(limit) if limit else None),
    "defaultdict": lambda factory, plain: defaultdict(DEFAULT_FACTORIES[factory], revive(plain)),
}
