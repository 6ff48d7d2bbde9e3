"""Calls each well-known client once at load time, so that its lazy imports and schemas are in the snapshot.

The clients are made for this alone, see no environment variables, and are answered here. Nothing reaches the host.
"""

import contextlib
import gc
import io
import json
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import environment, loop
from .network import fetch

URL = "https://warm-up.invalid"
CLIENT: dict[str, Any] = {"api_key": "none", "base_url": URL, "max_retries": 0}
MESSAGES = [{"role": "user", "content": "Hi"}]
# CPython specialises bytecode that has run a few times, and a task should not have to.
REPEATS = 20

Calls = Iterator[Callable[[], object]]


def openai_chat() -> tuple[Any, list[Any]]:
    call = {"index": 0, "id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    message = {"role": "assistant", "content": "Hi", "tool_calls": [call]}
    usage: dict[str, Any] = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    usage |= {"prompt_tokens_details": {"cached_tokens": 0}, "completion_tokens_details": {"reasoning_tokens": 0}}
    base = {"id": "1", "created": 1, "model": "m", "usage": usage}
    choice = {"index": 0, "finish_reason": "stop"}
    whole = {**base, "object": "chat.completion", "choices": [{**choice, "message": message}]}
    return whole, [{**base, "object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]}]


def openai_response() -> tuple[Any, list[Any]]:
    text = {"type": "output_text", "text": "Hi", "annotations": []}
    output = [{"type": "message", "id": "1", "role": "assistant", "status": "completed", "content": [text]}]
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    whole = {"id": "1", "object": "response", "created_at": 1, "model": "m", "output": output, "usage": usage}
    return whole, [
        {"type": "response.output_text.delta", "delta": "Hi"},
        {"type": "response.completed", "response": whole},
    ]


def openai_embedding() -> tuple[Any, list[Any]]:
    data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
    return {"object": "list", "model": "m", "data": data, "usage": {"prompt_tokens": 1, "total_tokens": 1}}, []


def anthropic_message() -> tuple[Any, list[Any]]:
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    text = {"type": "text", "text": "Hi"}
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": text},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    return {**message, "content": [text, {"type": "tool_use", "id": "1", "name": "f", "input": {}}]}, events


# For each path, a whole reply and the events of a streamed one.
REPLIES: dict[str, Callable[[], tuple[Any, list[Any]]]] = {
    "/chat/completions": openai_chat,
    "/responses": openai_response,
    "/embeddings": openai_embedding,
    "/v1/messages": anthropic_message,
    "/": lambda: ({}, []),
}


def answer(request: dict[str, Any]) -> list[dict[str, Any]]:
    whole, events = REPLIES[request["url"].removeprefix(URL)]()
    if not json.loads(request.get("body", "{}")).get("stream"):
        return [{"status": 200, "headers": {"content-type": "application/json"}, "body": json.dumps(whole)}]
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    body = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True))
    return [{"status": 200, "headers": {"content-type": "text/event-stream"}, "body": body}]


async def drain(stream: Any) -> None:
    async for _ in stream:
        pass


def urllib_calls(request: Any) -> Calls:
    yield lambda: request.build_opener().open(f"{URL}/").read()


def requests_calls(requests: Any) -> Calls:
    yield lambda: requests.post(f"{URL}/", json={}).json()


def httpx_calls(httpx: Any) -> Calls:
    yield lambda: httpx.post(f"{URL}/", json={}).json()
    yield lambda: loop.run(httpx.AsyncClient().get(f"{URL}/"))


def openai_calls(openai: Any) -> Calls:
    client = openai.OpenAI(**CLIENT)
    chat = {"model": "m", "messages": MESSAGES}
    yield lambda: [client.chat.completions.create(**chat).model_dump(mode="json") for _ in range(REPEATS)]
    yield lambda: list(client.chat.completions.create(**chat, stream=True))
    yield lambda: client.responses.create(model="m", input="Hi").output_text
    yield lambda: list(client.responses.create(model="m", input="Hi", stream=True))
    yield lambda: client.embeddings.create(model="m", input="Hi")
    yield lambda: loop.run(openai.AsyncOpenAI(**CLIENT).chat.completions.create(**chat))


def anthropic_calls(anthropic: Any) -> Calls:
    client = anthropic.Anthropic(**CLIENT)
    chat = {"model": "m", "messages": MESSAGES, "max_tokens": 1}
    yield lambda: [client.messages.create(**chat).model_dump(mode="json") for _ in range(REPEATS)]
    yield lambda: client.messages.stream(**chat).__enter__().get_final_message()
    yield lambda: loop.run(anthropic.AsyncAnthropic(**CLIENT).messages.create(**chat))


def langchain_openai_calls(langchain_openai: Any) -> Calls:
    model = langchain_openai.ChatOpenAI(model="m", cache=False, **CLIENT)
    yield lambda: model.invoke(MESSAGES).model_dump(mode="json")
    yield lambda: list(model.stream("Hi"))
    yield lambda: loop.run(model.ainvoke("Hi"))
    yield lambda: loop.run(drain(model.astream("Hi")))
    yield lambda: [model.invoke("Hi") for _ in range(REPEATS)]


_cold: dict[str, Callable[[Any], Calls]] = {
    "urllib.request": urllib_calls,
    "requests": requests_calls,
    "httpx": httpx_calls,
    "httpx2": httpx_calls,
    "openai": openai_calls,
    "anthropic": anthropic_calls,
    "langchain_openai": langchain_openai_calls,
}


def imported_clients() -> None:
    imported = [name for name in _cold if name in sys.modules]
    if not imported:
        return
    # Another version of a client may refuse a call. Its tasks are then slower, but no less correct.
    with apart_from_the_script():
        for name in imported:
            with contextlib.suppress(Exception):
                for call in _cold.pop(name)(sys.modules[name]):
                    with contextlib.suppress(Exception):
                        call()


def models_of_the_script() -> None:
    """Fills the cached properties of each `ChatOpenAI` that the top level made, which are a third of its first call."""
    chat_model = getattr(sys.modules.get("langchain_openai.chat_models.base"), "BaseChatOpenAI", None)
    # The packages' own objects are frozen by now, and not listed.
    for found in gc.get_objects() if chat_model else ():
        if chat_model in type(found).__mro__:
            with contextlib.suppress(Exception):
                _ = found._serialized, found.client.with_raw_response, found.async_client.with_raw_response


@contextlib.contextmanager
def apart_from_the_script() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable()
    fetch.stand_in = answer
    forget_tracing_settings()
    try:
        with (
            environment.emptied(),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        forget_tracing_settings()
        fetch.stand_in = None
        logging.disable(disabled)


def forget_tracing_settings() -> None:
    """LangSmith keeps each variable that it has read."""
    for function in vars(sys.modules["langsmith.utils"]).values() if "langsmith.utils" in sys.modules else ():
        if hasattr(function, "cache_clear"):
            function.cache_clear()
