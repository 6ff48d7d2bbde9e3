"""The `state` argument: fetched key by key, and read-only at every depth.

Values are subclasses of `dict` and `list`, so any code that reads those accepts them. Copies are plain and mutable.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NoReturn

from wit_world.imports import host

from .wire import call_host, checked_name, loads


def refuse_write(*_args: Any, **_keywords: Any) -> NoReturn:
    raise TypeError(
        'state is read-only: return a delta instead, such as `return {"key": value}`. To change a value, copy it first'
    )


class FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse_write
    append = clear = extend = insert = pop = remove = reverse = sort = refuse_write

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return list, (), None, iter(self)


class FrozenDict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = __setattr__ = __delattr__ = refuse_write
    clear = pop = popitem = setdefault = update = refuse_write

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


NESTED = frozenset((list, dict))


def freeze(value: Any) -> Any:
    if type(value) is list:
        return FrozenList([freeze(item) if type(item) in NESTED else item for item in value])
    if type(value) is dict:
        for key, item in value.items():
            if type(item) in NESTED:
                value[key] = freeze(item)
        return FrozenDict(value)
    return value


UNSET = object()
_values: dict[str, Any] = {}


def read(key: str) -> Any:
    if key not in _values:
        text = call_host(host.read, checked_name(key, "state key"))
        _values[key] = UNSET if text is None else freeze(loads(text))
    return _values[key]


@cache
def readable() -> list[str]:
    return host.keys()


class State(FrozenDict):
    """Subclasses `dict` so that `json.dumps` accepts it. Its entries come from the host."""

    __slots__ = ()
    keys, items, values = Mapping.keys, Mapping.items, Mapping.values  # type: ignore[assignment]

    def __init__(self) -> None:
        # The JSON encoder asks a dict for its items only if it really holds one.
        super().__init__(placeholder=None)

    def __getitem__(self, key: str) -> Any:
        value = read(key)
        if value is UNSET:
            raise KeyError(f"`{key}` is not set yet; use `state.get` for a key that may be unset")
        return value

    def get(self, key: str, default: Any = None) -> Any:
        value = read(key)
        return default if value is UNSET else value

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return self.get(key)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in readable() and read(key) is not UNSET

    def __iter__(self) -> Iterator[str]:
        return (key for key in readable() if read(key) is not UNSET)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self.copy())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __eq__(self, other: object) -> bool:
        return self is other or self.copy() == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(self.copy())

    def copy(self) -> dict[str, Any]:
        return {key: read(key) for key in self}
