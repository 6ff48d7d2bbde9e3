"""The differences that Osier has on purpose, each under the words with which `docs/server.md` states it.

A pattern is searched for in a difference's path, such as `runs: run.kwargs.stream_mode`. That is the scenario, the name
that it gave the reply, and the way to the field. An item of a list is its label in parentheses. A pattern that begins
with `-` is for what only LangGraph has, and one with `+` for what only Osier has.
"""

import re

from comparing import ABSENT

PLATFORM = (
    r"created_by|run_attempt|user_id|ls_integration|langsmith_session_name|response_schema|__\w+__"
    r"|langgraph_(version|api_version|plan|host|api_url|request_id|auth_\w+)"
)
SCHEDULING = r"langgraph_(triggers|path)"

KNOWN = {
    "Replies have some more fields": [
        r"+(threads?|runs?|data|payload)(\(\))?\.(interrupts|error|values)$",
        r"+\.data\(\)\.checkpoint_ns$",
        r"+\.metadata\.(graph_id|thread_id|run_id|checkpoint_ns|cron_id)$",
        r"+checkpoint\.checkpoint_(ns|id)$",
        r"+tasks\(\)\.(path|error|checkpoint|result)$",
        r"+(data|payload)\.(created_at|(parent_)?checkpoint(_id)?)$",
        r"+^default_assistants: .*\.(type|data|conditional|graph_id|x-reducer)$",
        r"+kwargs\.\w+$",
        r"+_token_details$",
        r"^a_pause_in_a_subgraph: state\.tasks\(\)\.checkpoint$",
    ],
    "LangGraph's own bookkeeping is left out": [
        rf"-\.({PLATFORM})$",
        r"crons?(\(\))?\.user_id$|disabled\.user_id$",
        rf"\.{SCHEDULING}(\(\))?$",
        r"-\.metadata\.(assistant_id|checkpoint_id|checkpoint_ns|langgraph_\w+|parents\.)$",
        r"-\.checkpoint_map$",
        r"-config\.configurable(\.(run_id|graph_id|assistant_id))?$",
        r"-^stream_modes: stream\.(tasks|debug).*\.(data|payload)\.metadata$",
        r"-^runs: run\.metadata\.graph_id$",
    ],
    "A default assistant's id is its graph's name": [r"\.assistant_id$"],
    "Schemas name the keys, without a program's types": [
        r"(input|output|state)_schema\.(title|properties\.\w+\.(title|type|items|default))$",
        r"(config|context)_schema$",
    ],
    "With `xray`, a subgraph keeps its `__start__` and `__end__`": [r"graph\.(nodes|edges)\(.*review:.*\)$"],
    "`set_latest` brings back the version's `context` too": [r"reverted\.context\.greeting$"],
    "A full page of assistants has a `next`": [r"page\.next$"],
    "A run of an unknown assistant gets 404": [r"no_assistant$"],
    "`kwargs` and a cron's `payload` are the request as it was sent": [
        r"-kwargs\.\w+$",
        r"kwargs\.stream_mode$",
        r"-payload\.(schedule|config|enabled)$",
    ],
    "A disabled cron has no `next_run_date`": [r"disabled\.next_run_date$"],
    "History has one checkpoint for each input": [
        r"-\([^)]*before __start__\)(\.tasks\(\)|\.values\.log|\.metadata\.(run_id|by))?$",
        r"before first\)(\.data)?(\.payload)?\.metadata\.source$",
        r"\(before prepare\)\.(parent_checkpoint(_id)?|metadata\.source)$",
    ],
    "A fork and a `command` each add a checkpoint": [r"(forked|^steering: state)\.metadata\.step$"],
    "A checkpoint's metadata has the run's id, but not the run's own `metadata`": [r"-^history_and_forks: .*\.by$"],
    "In a subgraph, `graph_id` is the subgraph's name": [r"^a_pause_in_a_subgraph: .*\.metadata\.graph_id$"],
    "Only in history do the tasks of an old checkpoint have their `result`": [r"old_state\.tasks\(\)\.result$"],
    "A question is streamed once, in the top graph's namespace": [r"-stream\((updates|values)\|review:<id>\)$"],
    "A thread that is paused in a subgraph has the top graph's `values`": [
        r"^a_pause_in_a_subgraph: thread\.values\.(answer|log)$"
    ],
    "A subgraph's update has only what it wrote": [r"-stream\(updates\)\.data\.review\.topic$"],
    "A step that writes nothing has a `values` event too": [r"+stream\.values\(values of \d+ messages\)$"],
    "An error's `error` field is its kind": [r"^a_failing_run: .*(error\)\.data|error|error__)(\.(error|message))?$"],
    "The mode `events` has fewer details": [
        r"-\(events on_chain_(start|end) Unnamed\)$",
        r"-stream\.events.*\.tags\(\)$",
        r"-\(events on_chat_model_end \w+\)\.data\.data\.input$",
        r"^chat_stream_modes: .*\(events on_chain_(stream|end) (model|\S+after_model)\)\.data\.data\.(chunk|output)$",
    ],
    "A reply is stored as its model gave it": [
        r"^the_thread_protocol: values\.messages\(\)\.(content|.*output_version)$"
    ],
}


def explanation(difference):
    return next((words for words, patterns in KNOWN.items() if any(covers(it, difference) for it in patterns)), None)


def covers(pattern, difference):
    lacking = {"-": difference.osier, "+": difference.langgraph}.get(pattern[0], ABSENT)
    return lacking == ABSENT and re.search(pattern.lstrip("+-"), difference.path) is not None
