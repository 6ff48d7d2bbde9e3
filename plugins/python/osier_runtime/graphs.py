"""Whole graphs in a script. The adapter that reads them is bundled only with the `langgraph` package."""

import importlib
import sys
from typing import TYPE_CHECKING, Protocol, cast

from componentize_py_types import Err

from . import bundle

if TYPE_CHECKING:
    from .script import Script

ADAPTER = "osier_langgraph.exports"


class Adapter(Protocol):
    """Raises `Err` for a message that needs no traceback. The name of each of its functions has a `/`."""

    def warm_up(self) -> None: ...
    def load(self, script: "Script") -> None: ...
    def describe(self, name: str) -> str: ...
    def run(self, function: str) -> str: ...
    def reduce(self, function: str, current: str | None, write: str) -> str: ...


_adapter: Adapter | None = None


def prepare(script: "Script | None" = None) -> None:
    """Loads the adapter if LangGraph has been imported, and hands it the script once there is one."""
    global _adapter
    if _adapter is None and "langgraph.pregel" in sys.modules and f"{bundle.PACKAGES}osier_langgraph" in bundle.FOLDERS:
        _adapter = cast(Adapter, importlib.import_module(ADAPTER))
        _adapter.warm_up()
    if _adapter and script:
        _adapter.load(script)


def adapter() -> Adapter:
    if _adapter is None:
        raise Err("the script holds no graph: `from` takes a LangGraph `StateGraph`, and `langgraph` is not imported")
    return _adapter
