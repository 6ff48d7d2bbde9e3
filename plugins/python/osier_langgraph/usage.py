"""What a function does with its state, read from its bytecode.

A node gets a plain dict, since native code looks past a lazy one. Where every use is `state["key"]` or
`state.get("key")`, only those keys are fetched.
"""

import dis
from dataclasses import dataclass, field
from functools import cache
from types import CodeType, FunctionType, MethodType

from .edits import CONSTANTS, Edits

REFLECTIVE = {"locals", "vars", "eval", "exec", "_getframe", "currentframe"}


@dataclass(frozen=True)
class Usage:
    # `None` if it may read any.
    keys: frozenset[str] | None = None
    # Keys whose value it takes whole, and not only to measure or index it.
    whole: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()
    # The attributes that it takes of the state, and the functions that it passes the state to first.
    applied: frozenset[str] = frozenset()
    edits: Edits = field(default_factory=Edits)


def usage_of(function: object) -> Usage:
    if isinstance(function, MethodType) and isinstance(function.__func__, FunctionType):
        return scan(function.__func__.__code__, 1)
    return scan(function.__code__, 0) if isinstance(function, FunctionType) else Usage()


@cache
def scan(code: CodeType, position: int) -> Usage:
    names = frozenset(code.co_names)
    if code.co_argcount <= position:
        return Usage(names=names)
    state = code.co_varnames[position]
    escapes = state in code.co_cellvars or not REFLECTIVE.isdisjoint(names)
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    keys, whole, applied = set(), set(), set()
    for index, step in enumerate(steps):
        # Some instructions stand for two, and have a name for each.
        variables = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if ("FAST" not in step.opname and "DEREF" not in step.opname) or state not in variables:
            continue
        is_load = "LOAD" in step.opname and "CLEAR" not in step.opname and variables.index(state) == len(variables) - 1
        key, length = lookup(steps[index + 1 : index + 5]) if is_load else (None, 0)
        escapes |= key is None or length == 1
        if length == 1:
            applied.add(str(key))
        elif key is None:
            callee = steps[index - 2] if steps[index - 1].opname == "PUSH_NULL" else steps[index - 1]
            applied.add(str(callee.argval))
        if key is not None:
            keys.add(key)
            if steps[index - 1].argval != "len" and not is_subscript(steps[index + length + 1 :]):
                whole.add(key)
    return Usage(None if escapes else frozenset(keys), frozenset(whole), names, frozenset(applied))


def lookup(steps: list[dis.Instruction]) -> tuple[str | None, int]:
    """The key that these instructions look up in what was just loaded, and how many of them that takes."""
    if is_subscript(steps):
        return (steps[0].argval, 2) if isinstance(steps[0].argval, str) else (None, 0)
    if not steps or steps[0].opname != "LOAD_ATTR":
        return None, 0
    if steps[0].argval != "get":
        return steps[0].argval, 1
    if len(steps) == 4 and steps[1].opname == "LOAD_CONST" and isinstance(steps[1].argval, str):
        if (steps[2].opname, steps[2].arg) == ("CALL", 1):
            return steps[1].argval, 3
        is_literal = steps[2].opname in CONSTANTS or (steps[2].opname.startswith("BUILD_") and steps[2].arg == 0)
        if is_literal and (steps[3].opname, steps[3].arg) == ("CALL", 2):
            return steps[1].argval, 4
    return None, 0


def is_subscript(steps: list[dis.Instruction]) -> bool:
    return (
        len(steps) > 1 and steps[0].opname in CONSTANTS and (steps[1].opname, steps[1].argrepr) == ("BINARY_OP", "[]")
    )
