"""Finds where two servers' replies differ, apart from ids and times."""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# As in a subgraph's namespace.
TASK_ID = r"(?<=:)[0-9a-f]{16}\b"
TIME = r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|\+00:00)"
ID_FIELDS = {"id", "checkpoint_id", "parent_checkpoint_id", "run_id", "tool_call_id", "lc_tool_call_id", "parent_ids"}
ABSENT = "(absent)"


class Difference(NamedTuple):
    path: str
    langgraph: object
    osier: object


def normalised(value, field=""):
    if isinstance(value, list):
        items = [normalised(item, field) for item in value]
        return sorted(items, key=label) if field in ("nodes", "edges") else items
    if isinstance(value, dict):
        return {normalised_key(key, item): normalised(item, key) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    # The ids of a drawn graph's nodes are their names.
    if field in ID_FIELDS and re.search(r"\d", value):
        return "<id>"
    return re.sub(TIME, "<time>", re.sub(UUID, "<id>", re.sub(TASK_ID, "<id>", value)))


def normalised_key(key, item):
    """A thread's `interrupts` are by the id of their task, and `messages/metadata` is by that of its message."""
    is_id = re.fullmatch(r"[0-9a-f-]{16,}", key) or (isinstance(item, dict) and set(item) == {"metadata"})
    return "<id>" if is_id else key


def differences(path, langgraph, osier):
    if isinstance(langgraph, dict) and isinstance(osier, dict):
        for key in langgraph | osier:
            yield from differences(f"{path}.{key}", langgraph.get(key, ABSENT), osier.get(key, ABSENT))
    elif isinstance(langgraph, list) and isinstance(osier, list):
        for name, one, other in aligned(langgraph, osier):
            yield from differences(f"{path}({name})", one, other)
    elif langgraph != osier:
        yield Difference(path, langgraph, osier)


def aligned(ones, others):
    """Pairs the items by their labels, so that one extra event does not make all that follow it differ."""
    labels = [[label(item) for item in items] for items in (ones, others)]
    for tag, start, end, other_start, other_end in SequenceMatcher(None, *labels, autojunk=False).get_opcodes():
        if tag == "equal":
            yield from zip(labels[0][start:end], ones[start:end], others[other_start:other_end])
        else:
            yield from ((label(one), one, ABSENT) for one in ones[start:end])
            yield from ((label(other), ABSENT, other) for other in others[other_start:other_end])


def label(item):
    """Which event, checkpoint, node or edge this is."""
    if not isinstance(item, dict):
        return ""
    if "next" in item and "values" in item:
        return "before " + (" ".join(item["next"]) or "the end")
    if "source" in item and "target" in item:
        return f"{item['source']} to {item['target']}"
    if "id" in item and set(item) <= {"id", "type", "data"}:
        return item["id"]
    if set(item) == {"event", "data"}:
        data = item["data"] if isinstance(item["data"], dict) else {}
        inner = data.get("payload", data)
        parts = [item["event"], data.get("event"), data.get("type"), inner.get("name"), label(inner)]
        parts.append(data.get("messages") and f"of {len(data['messages'])} messages")
        return " ".join(part for part in parts if part)
    return ""
