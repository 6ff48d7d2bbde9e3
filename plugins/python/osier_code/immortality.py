"""Has the host make every object in the snapshot immortal, so that using one writes no reference count.

The SDK does this with a C helper, where it has a compiler. See `script/words.rs` in the sandbox for the request's form.
"""

import gc
from array import array
from collections.abc import Iterable
from types import CodeType

MARKER = b"osier:set-words;"
# CPython's `_Py_IMMORTAL_INITIAL_REFCNT` for 32 bits. An object's first word is its count.
IMMORTAL_COUNT = 5 << 28
# No two objects are closer than this.
ALIGNMENT = 8

# The request, and its objects: the host writes only once the top level has ended, so none may be freed before.
_kept: list[object] = []


def request() -> None:
    objects = all_objects()
    words = array("I", [IMMORTAL_COUNT, len(objects)])
    words.extend(map(id, objects))
    _kept.extend([objects, b"".join([MARKER, MARKER, words])])


def all_objects() -> list[object]:
    gc.unfreeze()
    gc.collect()
    roots = gc.get_objects()
    found: list[object] = []
    # A set of ids would leave the heap several times as large.
    seen = bytearray()

    def add(objects: Iterable[object]) -> None:
        for it in objects:
            byte, bit = divmod(id(it) // ALIGNMENT, 8)
            if byte >= len(seen):
                seen.extend(bytes(byte + 1 - len(seen)))
            if not seen[byte] >> bit & 1:
                seen[byte] |= 1 << bit
                found.append(it)

    add(roots)
    for it in found:
        add(parts_of(it))
    return found


def parts_of(it: object) -> Iterable[object]:
    """The collector has no need to visit a code object's parts, or keys that are strings."""
    if type(it) is CodeType:
        return (it.co_consts, it.co_names, it.co_name, it.co_qualname, it.co_filename, *it.co_varnames)
    return [*gc.get_referents(it), *(it if type(it) is dict else ())]
