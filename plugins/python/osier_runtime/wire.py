"""Values and errors as they cross to and from the host."""

import json
import re
from collections.abc import Callable
from dataclasses import fields
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, TypeVar
from uuid import UUID

from componentize_py_types import Err

from osier import HostError

T = TypeVar("T")

CONTAINERS = (dict, list, tuple)


def usual_json(value: Any) -> Any:
    """What stands for a value that JSON has no type for."""
    kind = type(value)
    if isinstance(value, Enum):
        converted = value.value
    elif isinstance(value, date | time):
        return value.isoformat()
    elif isinstance(value, UUID | Decimal | PurePath) or (kind.__module__, kind.__name__) == ("uuid_utils", "UUID"):
        return str(value)
    elif hasattr(kind, "model_dump"):
        return value.model_dump(mode="json")
    elif hasattr(kind, "__dataclass_fields__"):
        converted = {field.name: getattr(value, field.name) for field in fields(value)}
    else:
        advice = "; use `base64.b64encode(data).decode()`" if isinstance(value, bytes | bytearray | memoryview) else ""
        raise TypeError(f"Object of type {kind.__name__} is not JSON serializable{advice}")
    check_keys(converted)
    return converted


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=usual_json).encode
_decode = json.JSONDecoder().raw_decode
# The encoder writes a number, a boolean or `None` that is a key as a string, which ends in one of these ways.
_find_suspect_key = re.compile(r'":(?:(?<=[0-9]":)|(?<="true":)|(?<="false":)|(?<="null":))').search


def loads(text: str) -> Any:
    return _decode(text)[0]


def dumps(value: Any) -> str:
    try:
        text = _encode(value)
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("a string holds a lone surrogate, which is not Unicode text") from None
    except ValueError as error:
        if "Out of range float" in str(error):
            error.args = (f"JSON cannot hold NaN or Infinity ({error})",)
        raise
    if _find_suspect_key(text):
        check_keys(value)
    return text


def check_keys(value: object) -> None:
    """Refuses keys that are not strings. They would be read back as strings, and `1` would collide with `"1"`."""
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise TypeError(f"the key {key!r} is not a string, which JSON cannot hold; use `str(key)`")
            if isinstance(item, CONTAINERS):
                check_keys(item)
    elif isinstance(value, CONTAINERS):
        for item in value:
            if isinstance(item, CONTAINERS):
                check_keys(item)


def without_none(**fields: Any) -> dict[str, Any]:
    return {field: value for field, value in fields.items() if value is not None}


def printable(text: str) -> str:
    """`text` with lone surrogates escaped, since the bindings trap on them."""
    return text.encode(errors="backslashreplace").decode()


def checked_name(value: object, what: str) -> str:
    """The bindings trap on anything but a well-formed string, and a trap does not say which line made the call."""
    if not isinstance(value, str):
        raise TypeError(f"expected the name of a {what}, but got {type(value).__name__}")
    if not value.isascii() and printable(value) != value:
        raise ValueError(f"the name of a {what} has a lone surrogate")
    return value


def call_host(function: Callable[..., T], *args: Any) -> T:
    """Makes a call that the host may refuse, and raises a refusal as a `HostError` with the host's message."""
    try:
        return function(*args)
    except Err as refusal:
        raise HostError(refusal.value) from None
