"""A node's own copy of the state, and what the node means when it hands parts of that copy back.

LangGraph would pass them to the reducers again, and so double a list or a sum.
"""

import contextlib
import copy
import operator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage

from osier_runtime.wire import dumps

from . import values
from .keys import OVERWRITE, UNSET, Append, Custom, Key, Merge, Messages, Sum, overwritten
from .outcome import decode_item

if TYPE_CHECKING:
    from .plan import Reader
    from .task import Task

# What makes another object of a state object, what makes a dict of one, and which of those copy the items too.
COPIERS = ("copy", "deepcopy", "model_copy", "replace")
DUMPERS = ("__dict__", "asdict", "dict", "model_dump", "vars")
DEEP_COPIERS = ("asdict", "deepcopy", "model_copy", "model_dump")


class Copy:
    def __init__(self, task: "Task", reader: "Reader") -> None:
        self.task = task
        self.reader = reader
        self.given = task.read_all(reader)
        # The items of each list as they were handed over, since the node may change the list.
        self.items: dict[str, list[Any]] = {}
        if reader.mapper is None:
            self.state = self.given.copy()
        else:
            self.state = reader.mapper(self.given)
            self.given = {name: getattr(self.state, name, value) for name, value in self.given.items()}
        for name, value in self.given.items():
            if type(value) is list:
                self.items[name] = value.copy()

    @cached_property
    def untouched(self) -> dict[str, Any]:
        return Copy(self.task, self.reader).given

    def is_whole(self, update: Any) -> bool:
        """Whether `update` is the state object or a copy of it. A dict's copies are known by their keys."""
        if self.reader.mapper is None:
            return False
        if update is self.state:
            return True
        if isinstance(update, dict):
            has_all = all(key.name in update for key in self.reader.keys)
            return has_all and not self.reader.usage.applied.isdisjoint(DUMPERS)
        return type(update) is type(self.state) and not self.reader.usage.applied.isdisjoint(COPIERS)

    def whole_keys(self, command: Any) -> list[str]:
        """The keys for which a command to the parent has the state's own value, perhaps added to."""
        keys, is_whole = self.task.graph.keys, self.is_whole(command.update)
        pairs = ((keys[name], name, value) for name, value in command._update_as_tuples() if name in keys)
        return [
            key.name
            for key, name, value in pairs
            if self.carries_items(key, value, is_whole or name is key.mark)
            or (isinstance(key, Sum) and (is_whole or name is key.mark))
        ]

    def meant(self, key: Key, value: Any, is_copied: bool) -> Any:
        """The write for a value that the node returned, or `UNSET` for none."""
        before = self.given.get(key.name, UNSET)
        if before is UNSET or key.scope == "step" or overwritten(value) is not UNSET:
            return value
        if isinstance(key, Messages):
            return self.changed_messages(key, value)
        if isinstance(key, Append):
            return self.new_items(key, value, is_copied)
        if isinstance(key, Custom):
            return self.custom_write(key, value, is_copied)
        if isinstance(key, Merge) and isinstance(value, dict) and (is_copied or value is before):
            return self.changed_entries(key, value)
        if not is_copied:
            return value
        if isinstance(key, Sum) and isinstance(value, int | float):
            return value - before or UNSET
        return UNSET if same(value, self.untouched[key.name]) else value

    def carries_items(self, key: Key, value: Any, is_copied: bool) -> bool:
        """Whether a list was made from the one that was read, and does not merely begin with equal items."""
        old = self.items.get(key.name)
        if old is None or not isinstance(value, list):
            return False
        if value is self.given[key.name]:
            return True
        if not old or len(value) < len(old):
            return False
        if is_copied and not self.reader.usage.applied.isdisjoint(DEEP_COPIERS):
            return same(value[: len(old)], self.untouched[key.name])
        if not all(map(operator.is_, old, value)):
            return False
        if self.task.invoked_keys and key.name in self.task.invoked_keys:
            return True
        # The only item, returned alone, may be meant as an echo.
        is_echo = len(value) == 1 and not is_copied
        return not is_echo and (key.name in self.reader.usage.whole or not all(map(is_shared, old)))

    def new_items(self, key: Key, value: Any, is_copied: bool) -> Any:
        if not self.carries_items(key, value, is_copied):
            return value
        old = self.untouched[key.name]
        return (value[len(old) :] or UNSET) if same(value[: len(old)], old) else {OVERWRITE: value}

    def changed_messages(self, key: Key, value: Any) -> Any:
        old = self.items.get(key.name)
        if not old or not isinstance(value, list):
            return value
        keeps_order = len(value) >= len(old) and all(map(operator.eq, map(id_of, old), map(id_of, value)))
        if any(getattr(item, "type", None) == "remove" for item in value):
            return value
        if not keeps_order:
            return {OVERWRITE: value} if value is self.given[key.name] else value
        changed = [new for new, stored in zip(value, self.untouched[key.name], strict=False) if new != stored]
        return changed + value[len(old) :] or UNSET

    def changed_entries(self, key: Key, value: dict[Any, Any]) -> Any:
        old = self.untouched[key.name]
        if value is self.given[key.name] and not value.keys() >= old.keys():
            return {OVERWRITE: value}
        return {name: item for name, item in value.items() if name not in old or not same(item, old[name])} or UNSET

    def custom_write(self, key: Custom, value: Any, is_copied: bool) -> Any:
        """Tries the reducer on copies, to find the write that leaves the value that the node returned."""
        if not is_copied and not self.carries_items(key, value, is_copied):
            return value
        old = self.untouched[key.name]
        if same(value, old) and (value is self.given[key.name] or is_copied):
            return UNSET
        # A reducer may well refuse a write of a kind that it never gets.
        with contextlib.suppress(Exception):
            if not same(key.function(*copy.deepcopy((old, value))), value):
                rest = value[len(old) :] if isinstance(value, list | tuple | str) else value - old
                if same(key.function(copy.deepcopy(old), copy.deepcopy(rest)), value):
                    return rest
        return value


class SentCopy(Copy):
    """A dict that was sent to the node. It counts as a copy of the state if it has the state's own values."""

    def __init__(self, task: "Task", reader: "Reader", item: dict[Any, Any], text: str) -> None:
        self.task = task
        self.reader = reader
        self.text = text
        keys = task.graph.keys
        self.state = {keys[name].mark if name in keys else name: value for name, value in item.items()}
        self.given = {name: value for name, value in item.items() if name in keys}
        self.items = {name: value.copy() for name, value in self.given.items() if type(value) is list}

    @cached_property
    def untouched(self) -> dict[str, Any]:
        item: dict[str, Any] = decode_item(self.text)[0]
        return item

    @cached_property
    def is_of_state(self) -> bool:
        """One number that equals the state's is no evidence. The sender may have set the keys that have no reducer."""
        keys = [self.task.graph.keys[name] for name in self.given]
        if (len(keys) < 2 and not self.items) or not self.task.readable.issuperset(self.given):
            return False
        pairs = ((self.untouched[key.name], self.task.read(key)) for key in keys if key.reducer != "replace")
        return all(stored is not UNSET and same(sent, stored) for sent, stored in pairs)

    def is_whole(self, update: Any) -> bool:
        return False

    def meant(self, key: Key, value: Any, is_copied: bool) -> Any:
        if not (is_copied or self.carries_items(key, value, is_copied)) or not self.is_of_state:
            return value
        if key.reducer == "replace":
            stored = self.task.read(key)
            return UNSET if key.scope != "step" and stored is not UNSET and same(value, stored) else value
        return super().meant(key, value, is_copied)


def same(first: Any, second: Any) -> bool:
    """Compares what would be stored, since `==` takes `1` for `True`."""
    return dumps(values.encode(first)) == dumps(values.encode(second))


def is_shared(item: Any) -> bool:
    """Whether Python has only one object for this value, so that its identity says nothing of where it came from."""
    if type(item) is str:
        return len(item) <= 1
    return item is None or (isinstance(item, int) and -5 <= item <= 256)


def id_of(message: Any) -> str | None:
    return message.id if isinstance(message, BaseMessage) else None
