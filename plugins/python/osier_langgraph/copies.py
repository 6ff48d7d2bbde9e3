"""A node's own copy of the state, and what the node means when it hands parts of that copy back.

LangGraph would pass them to the reducers again, and so double a list or a sum. Without evidence that a value came
from the state, it is written as it is, as in LangGraph. A copy is the state itself, a dict or object made from it, or
the result of a graph that was invoked with it.

| The returned value                                       | What is written                                   |
| -------------------------------------------------------- | ------------------------------------------------- |
| In a copy, and not touched                               | Nothing                                           |
| A sum in a copy, computed from the old value             | The difference                                    |
| Any other sum                                            | That amount                                       |
| A sum in a copy that may be untouched or an equal amount | The task fails                                    |
| A list that was made by adding to the state's            | The new items                                     |
| A list in the state itself, filtered or reordered        | An overwrite                                      |
| Messages, or a merged dict                               | The changed entries                               |
| Made from the old value, for the program's own reducer   | The write that reproduces it, or else an overwrite |
"""

import contextlib
import copy
import operator
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage

from osier_runtime.wire import dumps

from . import values
from .keys import OVERWRITE, UNSET, Append, Custom, Key, Merge, Messages, Sum, overwritten
from .outcome import decode_item
from .problems import Refusal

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

    def keys_passed(self, given: Any) -> set[str]:
        """The keys for which the input of an invoked graph has the state's own value."""
        if given is self.state and not isinstance(given, dict):
            return set(self.given)
        if not isinstance(given, dict):
            return set()
        keys, read = self.task.graph.keys, self.reader.usage.edits.read
        return {
            name
            for name, value in given.items()
            if value is self.given.get(name, UNSET) and (name is keys[name].mark or name in read)
        }

    def whole_keys(self, command: Any) -> list[str]:
        """The keys for which a command to the parent has the state's own value, perhaps added to."""
        keys, is_whole = self.task.graph.keys, self.is_whole(command.update)
        pairs = ((keys[name], name, value) for name, value in command._update_as_tuples() if name in keys)
        return [key.name for key, name, value in pairs if self.includes_old(key, value, is_whole or name is key.mark)]

    def includes_old(self, key: Key, value: Any, is_copied: bool) -> bool:
        if not isinstance(key, Sum):
            return self.carries_items(key, value, is_copied)
        try:
            return is_copied and not self.is_amount(key, value)
        except Refusal as refusal:
            raise self.task.outcome.cannot_write(key, refusal) from None

    def meant(self, key: Key, value: Any, is_copied: bool, is_total: bool = False) -> Any:
        """The write for a value that the node returned, or `UNSET` for none.

        `is_total` says that the reducer of an invoked graph made it from the state's value.
        """
        before = self.given.get(key.name, UNSET)
        if before is UNSET or key.scope == "step" or overwritten(value) is not UNSET:
            return value
        if isinstance(key, Messages):
            return self.changed_messages(key, value)
        if isinstance(key, Append):
            return self.new_items(key, value, is_copied)
        if isinstance(key, Custom):
            return self.custom_write(key, value, is_copied, is_total)
        if isinstance(key, Merge) and isinstance(value, dict) and (is_copied or value is before):
            return self.changed_entries(key, value)
        if not is_copied:
            return value
        if isinstance(key, Sum) and isinstance(value, int | float):
            return value if not is_total and self.is_amount(key, value) else value - before or UNSET
        return UNSET if same(value, self.untouched[key.name]) else value

    def is_amount(self, key: Key, value: Any) -> bool:
        """Whether the node put a number or a text in a copy without regard to the old one."""
        before, edits = self.given.get(key.name, UNSET), self.reader.usage.edits
        if edits.computes(key.name):
            return False
        if value is not before:
            # A copy that was made through JSON or pydantic has equal values that are other objects.
            return bool(value != before) or edits.may_assign(key.name, value)
        if not value or not is_shared(value) or not edits.may_assign(key.name, value):
            return False
        if key.name in edits.always:
            return True
        raise Refusal(
            f"it returns a copy of the state in which the key is still {value!r}, which may be the old value or an "
            "amount to add; return only the keys that change"
        )

    def is_in_state(self, key: Key, value: Any) -> bool:
        """Whether the node has put the value in the state that it was given."""
        state = self.state
        return value is (state.get(key.name) if isinstance(state, dict) else getattr(state, key.name, None))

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
        edits = self.reader.usage.edits
        if key.name in edits.read and key.name not in edits.whole:
            return False
        # The only item, returned alone, may be meant as an echo.
        is_echo = len(value) == 1 and not is_copied
        return not is_echo and (key.name in self.reader.usage.whole or not all(map(is_shared, old)))

    def new_items(self, key: Key, value: Any, is_copied: bool) -> Any:
        if not self.carries_items(key, value, is_copied):
            return {OVERWRITE: value} if is_copied and self.is_rearranged(key, value) else value
        old = self.untouched[key.name]
        return (value[len(old) :] or UNSET) if same(value[: len(old)], old) else {OVERWRITE: value}

    def is_rearranged(self, key: Key, value: Any) -> bool:
        """Whether the node has replaced a list in its state by one with some of the same items."""
        if not isinstance(value, list) or key.name not in self.reader.usage.edits.whole:
            return False
        old = set(map(id, self.items.get(key.name, ())))
        return self.is_in_state(key, value) and not old.isdisjoint(map(id, value))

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

    def custom_write(self, key: Custom, value: Any, is_copied: bool, is_total: bool) -> Any:
        """Tries the reducer on copies, to find the write that leaves the value that the node returned."""
        if not is_copied and not self.carries_items(key, value, is_copied):
            return value
        old = self.untouched[key.name]
        is_scalar = isinstance(value, int | float | str)
        if is_scalar and not is_total and not gives(key, old, old, old) and self.is_amount(key, value):
            return value
        if same(value, old) and (value is self.given[key.name] or is_copied):
            return UNSET
        if gives(key, old, value, value):
            return value
        is_given = value is self.given[key.name]
        is_derived = is_total or is_given or self.reader.usage.edits.computes(key.name)
        if not is_derived and not self.carries_items(key, value, is_copied):
            return value
        for write in differences(old, value):
            if gives(key, old, write, value):
                return write
        # A reducer that repeats nothing, such as `max`, works in LangGraph, and must have its say.
        if gives(key, old, old, old):
            return value
        is_edited = is_given or self.is_rearranged(key, value)
        if isinstance(value, dict) and isinstance(old, dict) and is_derived:
            is_edited |= self.is_in_state(key, value) and value.keys() >= old.keys()
        return {OVERWRITE: value} if is_total or is_edited else value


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

    def meant(self, key: Key, value: Any, is_copied: bool, is_total: bool = False) -> Any:
        if not (is_copied or self.carries_items(key, value, is_copied)) or not self.is_of_state:
            return value
        if key.reducer == "replace":
            stored = self.task.read(key)
            return UNSET if key.scope != "step" and stored is not UNSET and same(value, stored) else value
        return super().meant(key, value, is_copied, is_total)


def gives(key: Custom, old: Any, write: Any, expected: Any) -> bool:
    # A reducer may well refuse a write of a kind that it never gets.
    with contextlib.suppress(Exception):
        return same(key.function(copy.deepcopy(old), copy.deepcopy(write)), expected)
    return False


def differences(old: Any, new: Any) -> Iterator[Any]:
    """The writes that might lead from one value to the other."""
    with contextlib.suppress(Exception):
        if isinstance(new, dict):
            changed = {name: item for name, item in new.items() if name not in old or not same(item, old[name])}
            yield changed
            yield {name: difference(old[name], item) if name in old else item for name, item in changed.items()}
        else:
            yield difference(old, new)


def difference(old: Any, new: Any) -> Any:
    return new[len(old) :] if isinstance(new, list | tuple | str) else new - old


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
