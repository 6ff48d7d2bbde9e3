"""Every route, with another user's token, an expired one and none.

The server lists its own routes, so one that has no line in `CASES` fails here.
"""

import re
import time
import uuid
from dataclasses import dataclass, field
from urllib.parse import quote

from harness import unique

RUN = {"assistant_id": "own", "input": {}}
TAKE_OVER = {**RUN, "multitask_strategy": "rollback", "if_not_exists": "create"}
CRON = {**RUN, "schedule": "0 0 1 1 *"}
THREAD = {"graph": "own", "thread": "<thread>"}
ITEM = {"namespace": ["<namespace>"], "key": "k"}


@dataclass
class Case:
    """`<name>` in a request stands for that of the `Belongings` which it aims at."""

    access: str = "users"
    requests: list[dict] = field(default_factory=lambda: [{}])
    # Whether the request works when their owner makes it. If it did not, its refusal would show nothing.
    works: bool = True
    # Whether it makes something new of the caller's own, so that no two replies are the same.
    creates: bool = False


def body(*bodies, **options):
    return Case(requests=[{"json": each} for each in bodies], **options)


def tool_call(arguments, **params):
    params = {"name": "own", "arguments": arguments, **params}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


ANYONE, OPERATOR = Case("anyone"), Case("operator")
MCP = body(
    tool_call({"thread_id": "<thread>", "resume": True}),
    tool_call({"thread_id": "<thread>", "do": {}}),
    tool_call({"thread_id": "<thread>", "answers": {"0123456789abcdef": True}}),
    tool_call({}, requestState='{"thread": "<thread>", "questions": {}}'),
)
CASES = {
    "GET /ok": ANYONE,
    "GET /ready": ANYONE,
    "GET /": ANYONE,
    "GET /inspector/app.js": ANYONE,
    "GET /inspector/app.css": ANYONE,
    "GET /inspector/icon.svg": ANYONE,
    "GET /.well-known/oauth-protected-resource": ANYONE,
    "GET /.well-known/oauth-protected-resource/mcp": ANYONE,
    "GET /metrics": OPERATOR,
    "GET /osier/routes": OPERATOR,
    "GET /osier/graphs/{graph}/nodes/{node}/versions": OPERATOR,
    "POST /osier/graphs/{graph}/nodes/{node}/versions": OPERATOR,
    "POST /osier/graphs/{graph}/nodes/{node}/dry-run": OPERATOR,
    "POST /osier/graphs/{graph}/nodes/{node}/roll-back": OPERATOR,
    "POST /osier/graphs/{graph}/revoke": OPERATOR,
    "GET /info": Case(),
    "GET /openapi.json": Case(),
    "POST /assistants": body({"graph_id": "own", "metadata": {"shared": True}}, creates=True),
    "POST /assistants/search": body({}, {"name": "<namespace>"}),
    "POST /assistants/count": body({}, {"name": "<namespace>"}),
    "PATCH /assistants/{assistant}": body({"name": "changed"}),
    "DELETE /assistants/{assistant}": Case(requests=[{}, {"params": {"delete_threads": "true"}}]),
    "POST /assistants/{assistant}/versions": body({}),
    "POST /assistants/{assistant}/latest": body({"version": 1}),
    "GET /assistants/{assistant}": Case(),
    "GET /assistants/{assistant}/graph": Case(),
    "GET /assistants/{assistant}/schemas": Case(),
    "GET /assistants/{assistant}/subgraphs": Case(),
    "GET /assistants/{assistant}/subgraphs/{namespace}": Case(works=False),
    "POST /threads": body({"metadata": {"user": "<user>", "owner": "<user>"}}, creates=True),
    "POST /threads/search": body({}, {"ids": ["<thread>"]}, {"metadata": {"tag": "<namespace>"}}, {"status": "busy"}),
    "POST /threads/count": body({}, {"ids": ["<thread>"]}, {"metadata": {"tag": "<namespace>"}}, {"status": "busy"}),
    "POST /threads/prune": body(
        {"thread_ids": ["<thread>", "<busy_thread>"], "strategy": "keep_latest"}, {"thread_ids": ["<thread>"]}
    ),
    "GET /threads/{thread}": Case(),
    "GET /threads/{thread}/storage": Case(),
    "PATCH /threads/{thread}/state": body({"metadata": {"tag": "changed"}}),
    "GET /threads/{thread}/history": Case(),
    "PATCH /threads/{thread}": body({"metadata": {"tag": "changed"}}),
    "DELETE /threads/{thread}": Case(),
    "POST /threads/{thread}/copy": Case(),
    "GET /threads/{thread}/state": Case(),
    "POST /threads/{thread}/state": body({"values": {"got": 1}}),
    "POST /threads/{thread}/state/checkpoint": body({"checkpoint_id": "<checkpoint>"}),
    "GET /threads/{thread}/state/{checkpoint}": Case(),
    "POST /threads/{thread}/history": body({}),
    # Their owner's streams never end. `test_thread_streams.py` follows them as the owner and as another user.
    "GET /threads/{thread}/stream": Case(works=False),
    "POST /threads/{thread}/stream/events": body({"channels": []}, works=False),
    "POST /threads/{thread}/commands": body(
        {"id": 1, "method": "input.respond", "params": {"interrupt_id": "0123456789abcdef", "response": True}}
    ),
    "GET /threads/{thread}/runs": Case(),
    "POST /threads/{thread}/runs": body(RUN, {**RUN, "multitask_strategy": "rollback"}),
    "POST /threads/{thread}/runs/wait": body({"assistant_id": "own", "command": {"resume": True}}),
    "POST /threads/{thread}/runs/stream": body({**RUN, "checkpoint_id": "<checkpoint>"}),
    "GET /threads/{thread}/runs/{run}": Case(),
    "DELETE /threads/{thread}/runs/{run}": Case(),
    "POST /threads/{thread}/runs/{run}/cancel": Case(works=False),
    "GET /threads/{thread}/runs/{run}/join": Case(),
    "GET /threads/{thread}/runs/{run}/stream": Case(),
    "POST /runs": body({**RUN, "config": {"configurable": {"thread_id": "<thread>"}}}, creates=True),
    "POST /runs/wait": body({**RUN, "input": {"do": {"memory": ["search", []]}}}, creates=True),
    "POST /runs/stream": body({**RUN, "context": {"user": "<user>"}}, creates=True),
    "POST /runs/batch": body([{**RUN, "assistant_id": "<assistant>"}], [{**RUN, "thread_id": "<thread>"}]),
    "POST /runs/cancel": body({"thread_id": "<busy_thread>"}, {"status": "all"}),
    "POST /runs/crons": body(CRON, creates=True),
    "POST /threads/{thread}/runs/crons": body(CRON),
    "POST /runs/crons/search": body({}, {"thread_id": "<thread>"}),
    "POST /runs/crons/count": body({}, {"thread_id": "<thread>"}),
    "GET /runs/crons/{cron}": Case(),
    "PATCH /runs/crons/{cron}": body({"enabled": False}),
    "DELETE /runs/crons/{cron}": Case(),
    "GET /store/items": Case(
        requests=[{"params": {"namespace": at, "key": "k"}} for at in ["<namespace>", "~users.<user>.<namespace>"]]
    ),
    "PUT /store/items": body({**ITEM, "value": 1}, {**ITEM, "namespace": ["~users", "<user>", "x"], "value": 1}),
    "DELETE /store/items": body(ITEM, {**ITEM, "namespace": ["~users", "<user>", "<namespace>"]}),
    "POST /store/items/search": body({}, {"namespace_prefix": ["<namespace>"]}, {"namespace_prefix": ["~users"]}),
    "POST /store/namespaces": body({}, {"prefix": ["~users", "*"]}, {"suffix": ["<namespace>"]}),
    "POST /mcp": MCP,
    "POST /mcp/": MCP,
    "GET /mcp": Case(works=False),
    "GET /mcp/": Case(works=False),
    "DELETE /mcp": Case(requests=[{"headers": {"mcp-session-id": f"plain-{uuid.uuid4()}"}}]),
    "DELETE /mcp/": Case(requests=[{"headers": {"mcp-session-id": f"forms-{uuid.uuid4()}"}}]),
    "GET /inspector/api/graphs": Case(),
    "GET /inspector/api/threads": Case(requests=[{}, {"params": {"status": "paused", "graph": "own"}}]),
    "GET /inspector/api/state": Case(requests=[{"params": THREAD}]),
    "GET /inspector/api/steps": Case(requests=[{"params": THREAD}]),
    "GET /inspector/api/explain": Case(requests=[{"params": {**THREAD, "key": "do"}}]),
}


class Belongings:
    """A user's paused thread, a thread with a run that waits, a cron, an assistant and a memory. Each holds `secret`."""

    def __init__(self, owner):
        self.owner, self.secret, namespace = owner, unique(), unique()
        thread, busy_thread = (owner.thread(metadata={"tag": namespace, "secret": self.secret}) for _ in range(2))
        owner.do(thread, ask=self.secret)
        owner.store.put_item([namespace], "k", {"secret": self.secret})
        secret = {"do": {"ask": self.secret}}
        self.names = {
            "user": owner.name,
            "namespace": namespace,
            "assistant": owner.assistants.create("own", name=namespace, context=secret)["assistant_id"],
            "thread": thread,
            "run": owner.runs.list(thread)[0]["run_id"],
            "checkpoint": owner.threads.get_state(thread)["checkpoint"]["checkpoint_id"],
            "busy_thread": busy_thread,
            "busy_run": owner.runs.create(busy_thread, "own", input=secret, after_seconds=3600)["run_id"],
            "cron": owner.crons.create_for_thread(thread, "own", schedule=CRON["schedule"], input=secret)["cron_id"],
        }

    def snapshot(self):
        owner, threads = self.owner, [self.names["thread"], self.names["busy_thread"]]
        per_thread = [(owner.threads.get_history(thread), owner.runs.list(thread)) for thread in threads]
        assistant = owner.assistants.get(self.names["assistant"])
        return per_thread, assistant, owner.threads.search(), owner.crons.search(), owner.store.search_items([])


def filled(value, names):
    if isinstance(value, dict):
        return {key: filled(each, names) for key, each in value.items()}
    if isinstance(value, list):
        return [filled(each, names) for each in value]
    return re.sub(r"<(\w+)>", lambda match: names[match[1]], value) if isinstance(value, str) else value


def send(caller, route, request, names):
    method, path = route.split()
    in_path = {name: quote(value, safe="") for name, value in names.items()}
    return caller.http.request(method, path.format(graph="own", node="act", **in_path), **filled(request, names))


def shape(reply, names):
    text = reply.text
    for name, value in names.items():
        text = text.replace(value, f"<{name}>")
    # Each server of a cluster has its own start time.
    return reply.status_code, re.sub(r"\d{4}-\d\d-\d\dT[\d:.+]+", "<time>", text)


def test_every_route_has_a_case(site):
    routes = site.operator.http.get("/osier/routes").json()
    served = {f"{route['method']} {route['path']}": route["access"] for route in routes}
    assert served == {route: case.access for route, case in CASES.items()}


def test_every_route_keeps_out_other_users_expired_tokens_and_strangers(site):
    ada = Belongings(site.user())
    expired, before = site.user(ada.owner.name, exp=time.time() - 60), ada.snapshot()
    busy = {**ada.names, "thread": ada.names["busy_thread"], "run": ada.names["busy_run"]}
    nothing = {name: str(uuid.uuid4()) for name in ada.names}
    for route, case in CASES.items():
        for request in case.requests:
            for refused in [site.stranger, expired]:
                reply = send(refused, route, request, ada.names)
                assert reply.status_code == (200 if case.access == "anyone" else 401), route
                assert ada.secret not in reply.text, route
            for names in [ada.names, busy] if "{thread}" in route else [ada.names]:
                reply = send(site.user(), route, request, names)
                assert ada.secret not in reply.text, route
                assert (reply.status_code == 403) == (case.access == "operator"), route
                if case.access == "users" and not case.creates:
                    # The second caller is new too, and aims at what does not exist.
                    assert shape(reply, names) == shape(send(site.user(), route, request, nothing), nothing), route
    for thread in [ada.names["thread"], busy["thread"]]:
        bob = site.user()
        assert bob.http.post(f"/threads/{thread}/runs/wait", json=TAKE_OVER).status_code == 404
        for if_exists in ["raise", "do_nothing"]:
            assert bob.http.post("/threads", json={"thread_id": thread, "if_exists": if_exists}).status_code == 409
        assert bob.threads.count() == 0
    assert ada.snapshot() == before


def test_a_new_user_finds_nothing(site):
    """The walk compares two replies to other users, which would also agree if both listed everything."""
    ada, bob = Belongings(site.user()), site.user()
    for route, case in CASES.items():
        if route.endswith(("/search", "/count", "/namespaces", "/api/threads")) and "assistants" not in route:
            for request in case.requests:
                found = send(bob, route, request, ada.names).json()
                assert not any(found.values() if isinstance(found, dict) else [found]), (route, found)


def test_every_case_works_for_the_owner(site):
    ada = Belongings(site.user())
    for route, case in CASES.items():
        if case.access == "users" and case.works:
            reply = send(ada.owner, route, case.requests[0], ada.names)
            assert reply.is_success and "there is no" not in reply.text, (route, reply.text)
            if ("{" in route or "prune" in route) and not route.startswith("GET"):
                ada = Belongings(site.user())
    ada.owner.runs.cancel(ada.names["busy_thread"], ada.names["busy_run"])
