"""Text to store, the turns of `graphs/chat`, and what they must leave."""

import random
import string
from typing import Any

from suite.bench import check, checked
from suite.clients import Client

MESSAGE_BYTES = 500


def texts(count: int, length: int = MESSAGE_BYTES) -> list[str]:
    """Random letters, so that no store gains by compressing them."""
    letters = random.Random(0)
    return ["".join(letters.choices(string.ascii_letters, k=length)) for _ in range(count)]


def saying(text: str) -> Any:
    return {"messages": [{"role": "user", "content": text}]}


def hold(call: Client, turns: int, thread: str = "t") -> list[float]:
    """Times each turn of a new thread."""
    said = texts(turns)
    runs = (call("run", thread=thread, input=saying(text)) for text in said)
    seconds = [checked(run, {"seen": 2 * turn + 1}) for turn, run in enumerate(runs)]
    check(contents(call("state", thread=thread).value), [content for text in said for content in (text, text[::-1])])
    return seconds


def contents(thread: Any) -> list[str]:
    return [message["content"] for message in thread["state"]["messages"]]
