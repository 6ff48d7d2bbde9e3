"""Runs a program as a notebook runs a cell: it may use `await`, and a last statement that is an expression is its value."""

import ast
import linecache
import re
from inspect import CO_COROUTINE
from types import CodeType
from typing import Any

from osier_runtime import loop

FILE = "<code>"
FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT

# Up to the last line that is not indented, a comment or a closing bracket.
_find_last_statement = re.compile(r".*\n(?=[^\s#)\]}])", re.DOTALL).match


def run(code: str, namespace: dict[str, Any]) -> Any:
    # For tracebacks, and for `inspect`.
    linecache.cache[FILE] = (len(code), None, code.splitlines(keepends=True), FILE)
    statements, last = split_by_text(code) or split_by_syntax(code)
    if (statements.co_flags | last.co_flags) & CO_COROUTINE:
        return loop.run(run_async([statements, last], namespace))
    exec(statements, namespace)
    return eval(last, namespace)


async def run_async(parts: list[CodeType], namespace: dict[str, Any]) -> Any:
    for part in parts:
        value = eval(part, namespace)
        if part.co_flags & CO_COROUTINE:
            value = await value
    return value


def split_by_text(code: str) -> tuple[CodeType, CodeType] | None:
    """Guesses where the last expression begins, since a syntax tree costs more than running a short program.

    If both parts compile, the guess was right: a cut within a string, a bracket or a block leaves the first unfinished.
    """
    found = _find_last_statement(code)
    start = found.end() if found else 0
    try:
        last = compile("\n" * code.count("\n", 0, start) + code[start:], FILE, "eval", FLAGS, True)
        return compile(code[:start], FILE, "exec", FLAGS, True), last
    except SyntaxError:
        return None


def split_by_syntax(code: str) -> tuple[CodeType, CodeType]:
    module = ast.parse(code, FILE)
    last: ast.expr = ast.Constant(None, lineno=1, col_offset=0)
    if module.body and isinstance(statement := module.body[-1], ast.Expr):
        last = statement.value
        module.body.pop()
    return compile(module, FILE, "exec", FLAGS, True), compile(ast.Expression(last), FILE, "eval", FLAGS, True)
