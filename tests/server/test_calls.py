"""Child tasks, as LangGraph's clients see them."""

from harness import GRAPHS


def test_childrens_questions_belong_to_their_callers_task_and_survive_a_restart(serve):
    server = serve(GRAPHS / "calls")
    thread = server.thread()
    server.runs.wait(thread, "calls", input={})
    state = server.threads.get_state(thread)
    [task] = state["tasks"]
    assert (task["name"], task["interrupts"]) == ("main", state["interrupts"])
    assert [question["value"] for question in state["interrupts"]] == ["a", "b"]

    server.kill()
    server.start()
    answers = {question["id"]: question["value"].upper() for question in state["interrupts"]}
    assert server.runs.wait(thread, "calls", command={"resume": answers})["log"] == ["noted", "A", "B"]


def test_a_childs_events_are_streamed_as_a_subgraphs_are(serve):
    server = serve(GRAPHS / "calls")

    def events(**options):
        stream = server.runs.stream(server.thread(), "calls", input={}, stream_mode=["custom", "updates"], **options)
        return [(part.event.split(":")[0], part.data) for part in stream if "not" in str(part.data)]

    assert events() == []
    assert events(stream_subgraphs=True) == [("custom|main", "noting"), ("updates|main", {"note": "noted"})]
