"""Outside calls, which are started first and waited for afterwards."""

from collections.abc import Callable
from typing import Any

from componentize_py_types import Err, Ok
from wit_world.imports import host

from osier import HostError, ModelError

from .wire import dumps, loads

_unanswered: dict[int, "Call"] = {}


class Call:
    def __init__(self, capability: str, request: Any, decode: Callable[[Any], Any] | None = None) -> None:
        self._id = host.start(capability, dumps(request))
        self._decode = decode
        self._reply: Ok[str] | Err[str] | None = None
        self.on_reply: Callable[[], object] | None = None
        _unanswered[self._id] = self

    def result(self) -> Any:
        if self._reply is None:
            receive(self._id)
        if isinstance(self._reply, Ok):
            value = loads(self._reply.value)
            return value if self._decode is None else self._decode(value)
        raise host_error(self._reply.value if self._reply else "")

    def cancel(self) -> None:
        if _unanswered.pop(self._id, None):
            host.cancel(self._id)

    def _accept(self, reply: Ok[str] | Err[str]) -> bool:
        """Keeps a reply, and returns whether it is the last."""
        self._reply = reply
        return True


def host_error(message: str) -> HostError:
    """The host ends the message of a model's failure with `[status 400, code NAME]` or `[code NAME]`."""
    status, found, code = message.rpartition(" [")[2].partition("code ")
    status = status.removeprefix("status ").removesuffix(", ")
    if not (found and code.endswith("]") and (not status or status.isdecimal())):
        return HostError(message)
    error = ModelError(message)
    error.status = int(status) if status else None
    error.code = code.removesuffix("]")
    return error


def receive(wanted: int | None = None) -> None:
    """Waits for one call's reply or, given none, for whichever comes first."""
    answered, reply = host.wait(wanted)
    call = _unanswered[answered]
    if call._accept(reply):
        del _unanswered[answered]
    if call.on_reply:
        call.on_reply()


def any_awaited() -> bool:
    return any(call.on_reply for call in _unanswered.values())
