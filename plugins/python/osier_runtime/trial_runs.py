"""Skips a top-level statement that tries a graph out, as in `result = app.invoke(...)`, if that run makes a request.

A top level cannot make requests, and many LangGraph programs end with such a line. Later statements that use its
result are skipped too. What they would have assigned is left undefined, so that a node which needs it fails.
"""

import ast
import sys
import traceback
from types import CodeType
from typing import Any

from . import varying

# By file: the module without those statements, for a top level that runs again in each task.
_pruned: dict[str, CodeType] = {}


class RequestInTrialRun(BaseException):
    """It is no `Exception`, so that clients and graphs do not retry it."""


def stop_if_under_way() -> None:
    """Called when a top level makes a request."""
    runnables = sys.modules.get("langchain_core.runnables.config")
    config = runnables.var_child_runnable_config.get() if runnables else None
    if config and "langgraph_node" in config.get("metadata", ()):
        raise RequestInTrialRun("a script's top level cannot make requests, as the graph that it runs does")


def execute(code: CodeType, source: memoryview, namespace: dict[str, Any]) -> None:
    """Runs one of the author's modules."""
    try:
        exec(_pruned.get(code.co_filename, code), namespace)
    except RequestInTrialRun as stop:
        line = next(number for frame, number in traceback.walk_tb(stop.__traceback__) if frame.f_code is code)
        go_on_after(line, ast.parse(bytes(source)).body, code.co_filename, namespace)


def go_on_after(line: int, statements: list[ast.stmt], path: str, namespace: dict[str, Any]) -> None:
    first = next(index for index, statement in enumerate(statements) if (statement.end_lineno or 0) >= line)
    kept = statements[:first]
    futures: list[ast.stmt] = [it for it in kept if isinstance(it, ast.ImportFrom) and it.module == "__future__"]
    undefined: set[str] = set()

    def ran(statement: ast.stmt) -> bool:
        is_definition = isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        try:
            exec(compiled([*futures, statement], path), namespace)
        except RequestInTrialRun:
            return False
        except NameError as error:
            if is_definition or error.name not in undefined:
                raise
            return False
        return True

    for statement in statements[first:]:
        if statement is not statements[first] and ran(statement):
            kept.append(statement)
            undefined -= namespace.keys()
            continue
        print(f"{path}:{statement.lineno} was skipped, since a graph that the top level runs cannot make requests")
        for name in names(statement, ast.Store):
            undefined.add(name)
            namespace.pop(name, None)
    _pruned[path] = compiled(kept, path)


def names(statement: ast.stmt, use: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def compiled(statements: list[ast.stmt], path: str) -> CodeType:
    code = compile(ast.Module(statements, []), path, "exec", dont_inherit=True)
    varying.watch(code)
    return code
