"""Spares OpenAI's SDK from walking a whole conversation against its types on each request.

The walk turns models and iterators into JSON, and renames no field of a message or a tool. So it leaves those that
are JSON already as they are, at a cost that grows with the conversation.
"""

import json
from typing import Any

from osier_runtime import adapters


def json_lists(body: Any) -> dict[str, Any]:
    """A request's messages and tools, unless they have anything to convert."""
    if type(body) is not dict:
        return {}
    lists = {name: body[name] for name in ("messages", "tools") if type(body.get(name)) is list}
    try:
        json.dumps(lists)
    except (TypeError, ValueError):
        return {}
    return lists


def adapt_completions(module: Any) -> None:
    stock = getattr(module, "maybe_transform", None)
    async_stock = getattr(module, "async_maybe_transform", None)
    if stock is None or async_stock is None:
        return

    # `None` holds each list's place, so that the fields stay in their order.
    def transform(data: Any, expected_type: Any) -> Any:
        lists = json_lists(data)
        return stock(data | dict.fromkeys(lists), expected_type) | lists if lists else stock(data, expected_type)

    async def async_transform(data: Any, expected_type: Any) -> Any:
        if lists := json_lists(data):
            return await async_stock(data | dict.fromkeys(lists), expected_type) | lists
        return await async_stock(data, expected_type)

    module.maybe_transform, module.async_maybe_transform = transform, async_transform


adapters.BY_MODULE["openai.resources.chat.completions.completions"] = adapt_completions
