"""Values and errors as they cross to and from the host."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from componentize_py_types import Err

from osier import HostError

T = TypeVar("T")

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode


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
    return text


def printable(text: str) -> str:
    """`text` with lone surrogates escaped, since the bindings trap on them."""
    return text.encode(errors="backslashreplace").decode()


def name(value: object, what: str) -> str:
    """The bindings trap on a value of the wrong type, which would lose the line."""
    if not isinstance(value, str):
        raise TypeError(f"expected the name of a {what}, but got {type(value).__name__}")
    return value if value.isascii() else printable(value)


def ask(function: Callable[..., T], *args: Any) -> T:
    """Makes a call that the host may refuse, and raises its refusal word for word."""
    try:
        return function(*args)
    except Err as refusal:
        raise HostError(refusal.value) from None
