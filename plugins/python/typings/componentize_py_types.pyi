"""What componentize-py makes of a WIT `result`."""

from typing import Generic, TypeVar

_T = TypeVar("_T")

class Ok(Generic[_T]):
    value: _T

class Err(Exception, Generic[_T]):
    value: _T
    def __init__(self, value: _T) -> None: ...
