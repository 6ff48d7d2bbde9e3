"""The scripted model of `graphs/concierge`, which streams as OpenAI does.

| The last message     | The reply                                                              |
|----------------------|------------------------------------------------------------------------|
| `weather in A and B` | "Let me look.", and a call of `weather` for each city                  |
| `book X`             | A call of `book`                                                       |
| `slowly GATE`        | "you said ", and "slowly" once the gate is open                        |
| A tool's result      | "Done: ", and the results since the last reply, joined by ", "         |
| Any other text       | "you said ", and that text                                             |
"""

import itertools
import json
import uuid
from collections.abc import Callable, Iterator
from typing import Any

MODEL = "concierge-1"
USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}


def events(messages: list[Any], wait_at: Callable[[str], object]) -> Iterator[str]:
    base = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": "chat.completion.chunk", "created": 1, "model": MODEL}

    def event(**fields: Any) -> str:
        return f"data: {json.dumps(base | fields)}\n\n"

    reason = "stop"
    for delta in deltas(messages, wait_at):
        reason = "tool_calls" if "tool_calls" in delta else reason
        yield event(choices=[{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}])
    yield event(choices=[{"index": 0, "delta": {}, "finish_reason": reason}])
    yield event(choices=[], usage=USAGE)
    yield "data: [DONE]\n\n"


def deltas(messages: list[Any], wait_at: Callable[[str], object]) -> Iterator[dict[str, Any]]:
    results = [text_of(it) for it in itertools.takewhile(lambda it: it["role"] == "tool", reversed(messages))]
    said = text_of(messages[-1])
    if results:
        yield from words("Done: ", ", ".join(reversed(results)))
    elif said.startswith("weather in "):
        yield from words("Let me ", "look.")
        for index, city in enumerate(said.removeprefix("weather in ").split(" and ")):
            yield from call(index, "weather", {"city": city})
    elif said.startswith("book "):
        yield from call(0, "book", {"what": said.removeprefix("book ")})
    elif said.startswith("slowly "):
        yield from words("you ", "said ")
        wait_at(said.removeprefix("slowly "))
        yield from words("slowly")
    else:
        yield from words("you ", "said ", said)


def words(*pieces: str) -> list[dict[str, Any]]:
    return [{"content": piece} for piece in pieces]


def call(index: int, name: str, arguments: dict[str, str]) -> Iterator[dict[str, Any]]:
    start = {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": {"name": name, "arguments": ""}}
    yield {"tool_calls": [{"index": index, **start}]}
    text = json.dumps(arguments)
    for piece in [text[:-4], text[-4:]]:
        yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def text_of(message: Any) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
