"""The turns of `graphs/chat`, and what they must leave."""

import random
import string
from typing import Any

MESSAGE_BYTES = 500


def said(turns: int) -> list[str]:
    """Random letters, so that no store gains by compressing them."""
    letters = random.Random(0)
    return ["".join(letters.choices(string.ascii_letters, k=MESSAGE_BYTES)) for _ in range(turns)]


def inputs(texts: list[str]) -> list[Any]:
    return [{"messages": [{"role": "user", "content": text}]} for text in texts]


def transcript(texts: list[str]) -> list[str]:
    return [content for text in texts for content in (text, text[::-1])]


def contents(state: Any) -> list[str]:
    return [message["content"] for message in state["messages"]]
