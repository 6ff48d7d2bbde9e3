"""Which keys a function reads and assigns, from its bytecode and that of the program's functions that it calls.

`copies` needs this to tell `{**state, "total": 1}` from `{**state, "total": state["total"] + 1}`.
"""

import contextlib
import dis
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from osier_runtime import bundle

CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
# The names in an expression that only copies the state.
COPYING = {"asdict", "cast", "copy", "dataclasses", "deepcopy", "dict", "model_copy", "model_dump", "replace", "vars"}
STATEMENT_ENDS = ("STORE_", "POP_TOP", "POP_JUMP", "RETURN_VALUE")
# Stands for an assigned value that is not a literal.
COMPUTED: Any = object()

Step = tuple[str, Any]


@dataclass
class Edits:
    # The keys that it looks up in the state or a copy, and those of them that it does not only index or measure.
    read: set[str] = field(default_factory=set)
    whole: set[str] = field(default_factory=set)
    # The values that it may assign to each key.
    assigned: defaultdict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    # The keys that it assigns on every path.
    always: set[str] = field(default_factory=set)
    # The keys that it assigns in a statement which uses their old value, directly or through variables.
    derived: set[str] = field(default_factory=set)

    def computes(self, key: str) -> bool:
        """Whether a new value of the key was made from the old one."""
        return key in self.derived or (key in self.read and not self.assigned.get(key))

    def may_assign(self, key: str, value: Any) -> bool:
        return any(assigned is COMPUTED or assigned == value for assigned in self.assigned.get(key, ()))


def edits_of(function: Any) -> Edits:
    edits = Edits()
    visit(function, edits, set(), takes_state=True, is_certain=True)
    return edits


def visit(function: Any, edits: Edits, seen: set[Any], takes_state: bool, is_certain: bool) -> None:
    position, owner = 0, None
    if isinstance(function, partial):
        position, function = len(function.args), function.func
    if isinstance(function, MethodType):
        position, owner, function = position + 1, function.__self__, function.__func__
    elif callable(function) and isinstance(type(function).__call__, FunctionType):
        position, owner, function = position + 1, function, type(function).__call__
    if not isinstance(function, FunctionType) or (function, takes_state) in seen:
        return
    seen.add((function, takes_state))
    if wrapped := vars(function).get("__wrapped__"):
        visit(wrapped if owner is None else partial(wrapped, owner), edits, seen, takes_state, is_certain)
    code = function.__code__
    if not bundle.is_own(code.co_filename):
        return

    states = {code.co_varnames[position]} if takes_state and position < code.co_argcount else set()
    steps = steps_of(code)
    given_state = scan(code, states, edits)
    if is_certain:
        edits.always |= always_assigned(steps)
    scope = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            scope[name] = cell.cell_contents
    for name, value in scope.items():
        method = getattr(type(owner), name, None)
        callee = MethodType(method, owner) if isinstance(method, FunctionType) else value
        if isinstance(callee, FunctionType | MethodType | partial):
            visit(callee, edits, seen, name in given_state, is_certain and name in given_state and is_straight(steps))


def steps_of(code: CodeType) -> list[Step]:
    """The instructions, with one name for each way of using a variable, and those that stand for two split up."""
    steps: list[Step] = []
    for step in dis.get_instructions(code):
        name = step.opname
        if name in ("EXTENDED_ARG", "PUSH_NULL", "COPY", "NOT_TAKEN", "LOAD_FAST_AND_CLEAR"):
            continue
        if "FAST" in name or "DEREF" in name:
            variables = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            verbs = [word for word in name.split("_") if word in ("LOAD", "STORE")]
            steps += [(f"{verb}_VARIABLE", variable) for verb, variable in zip(verbs, variables, strict=False)]
        elif name == "BINARY_OP" and step.argrepr == "[]":
            steps.append(("SUBSCRIPT", None))
        else:
            steps.append(("CONSTANT" if name in CONSTANTS else name, step.argval))
    return steps


def statements(steps: list[Step]) -> list[list[Step]]:
    found: list[list[Step]] = [[]]
    for step in steps:
        found[-1].append(step)
        if step[0].startswith(STATEMENT_ENDS):
            found.append([])
    return [statement for statement in found if statement]


def scan(code: CodeType, states: set[str], edits: Edits) -> set[str]:
    """Adds to `edits`, and returns the names of the functions whose first argument is the state."""
    given_state = set()
    # The keys whose values went into each variable.
    sources: defaultdict[str, set[str]] = defaultdict(set)
    for statement in statements(steps_of(code)):
        has_state = False
        used = {key for name, variable in statement if name == "LOAD_VARIABLE" for key in sources[variable]}
        for index, (name, variable) in enumerate(statement):
            if name != "LOAD_VARIABLE" or variable not in states:
                continue
            before = statement[index - 1][1] if index else None
            key, rest = looked_up(statement[index + 1 :])
            if key is None or key in COPYING:
                has_state = True
                given_state.add(str(before))
                continue
            edits.read.add(key)
            used.add(key)
            is_indexed = [name for name, _ in rest[:2]] == ["CONSTANT", "SUBSCRIPT"] and type(rest[0][1]) is int
            if before != "len" and not is_indexed:
                edits.whole.add(key)
        names = {value for name, value in statement if name in ("LOAD_GLOBAL", "LOAD_ATTR")}
        if has_state and statement[-1][0] == "STORE_VARIABLE" and names <= COPYING:
            states.add(statement[-1][1])
        if statement[-1][0] == "STORE_VARIABLE":
            sources[statement[-1][1]] |= used
        for key, value in assignments(statement):
            edits.assigned[key].append(value)
            if value is COMPUTED and key in used:
                edits.derived.add(key)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            given_state |= scan(inner, states & set(inner.co_freevars), edits)
    return given_state


def looked_up(steps: list[Step]) -> tuple[str | None, list[Step]]:
    """The key that these instructions look up in what was just loaded, and the instructions after that."""
    match steps:
        case [("CONSTANT", str(key)), ("SUBSCRIPT", _), *rest]:
            return key, rest
        case [("LOAD_ATTR", "get" | "pop" | "setdefault"), ("CONSTANT", str(key)), *rest]:
            return key, rest
        case [("LOAD_ATTR", str(key)), *rest]:
            return key, rest
    return None, steps


def assignments(statement: list[Step]) -> list[tuple[str, Any]]:
    """Any string that is not being looked up may be a key that is assigned."""
    match statement:
        case [("CONSTANT", value), ("LOAD_VARIABLE", _), ("CONSTANT", str(key)), ("STORE_SUBSCR", _)]:
            return [(key, value)]
        case [("CONSTANT", value), ("LOAD_VARIABLE", _), ("STORE_ATTR", key)]:
            return [(key, value)]
    found = []
    for index, (name, key) in enumerate(statement):
        if name == "STORE_ATTR":
            found.append((key, COMPUTED))
        if name != "CONSTANT" or (index and statement[index - 1] == ("LOAD_ATTR", "get")):
            continue
        match key, statement[index + 1 : index + 3]:
            case str(), [("SUBSCRIPT", _), *_]:
                # `state["total"] += 1` names the key once.
                if [name for name, _ in statement[-2:]] == ["SWAP", "STORE_SUBSCR"]:
                    found.append((key, COMPUTED))
            case str(), [("CONTAINS_OP", _), *_] | [_, ("CONTAINS_OP", _)]:
                pass
            case str(), [("CONSTANT", value), ("BUILD_MAP" | "MAP_ADD", _) | ("CONSTANT", str())]:
                found.append((key, value))
            case str(), _:
                found.append((key, COMPUTED))
            case tuple(), [("CALL_KW", _), *_]:
                found += [(keyword, COMPUTED) for keyword in key]
    return found


def is_straight(steps: list[Step]) -> bool:
    return not any(name.startswith(("POP_JUMP", "FOR_ITER", "CHECK_EXC_MATCH")) for name, _ in steps)


def always_assigned(steps: list[Step]) -> set[str]:
    """The keys that are stored in a function without branches, or are in each returned value that may be a copy."""
    found = [({key for key, _ in assignments(statement)}, statement) for statement in statements(steps)]
    returned = [
        keys
        for keys, statement in found
        if statement[-1][0] == "RETURN_VALUE" and any(name == "LOAD_VARIABLE" for name, _ in statement)
    ]
    always = set.intersection(*returned) if returned else set()
    if is_straight(steps):
        always.update(*(keys for keys, statement in found if statement[-1][0] in ("STORE_SUBSCR", "STORE_ATTR")))
    return always
