"""Turn 5,000 of a chat against turn 10, and opening that thread in a new process."""

import json
from collections.abc import Iterator
from statistics import median

from suite import conversation
from suite.bench import Bench, check, checked, timed, unique
from suite.figures import Figure


def measure(bench: Bench) -> Iterator[Figure]:
    said = conversation.said(bench.size(5_000, 60))
    inputs, store = conversation.inputs(said), bench.store()
    with bench.osier("chat", store) as osier:
        osier.runs("warm-up", inputs[:200])
        seconds, _ = osier.runs("t", inputs)
        _, state = osier.state("t")
    check(conversation.contents(state), conversation.transcript(said))
    # One turn is too short to time alone, so each figure is the median of the 19 turns there.
    late, early = median(seconds[-19:]), median(seconds[:19])
    yield Figure(f"turn {len(said):,}, against turn 10", late, baseline=early, times_at_most=1.5)

    plain = bench.folder() / "state.json"
    plain.write_text(json.dumps(state))
    turns = len(said)

    def first_turn() -> float:
        nonlocal turns
        turns += 1
        with bench.osier("chat", store) as osier:
            osier.run(unique(), inputs[0])  # Opens the store, which costs the same for any thread.
            return checked(osier.run("t", inputs[0]), {"turns": turns})

    def read_state() -> float:
        with bench.osier("chat", store) as osier:
            osier.state("warm-up")
            seconds, state = osier.state("t")
        check(len(state["messages"]), 2 * turns)
        return seconds

    def parse_file() -> float:
        return timed(lambda: json.loads(plain.read_bytes()))[0]

    opened, read, parsed = bench.medians(first_turn, read_state, parse_file)
    yield Figure("opening it for a turn, against reading its state", opened, baseline=read, times_at_most=1.5)
    yield Figure("reading its state, against parsing it from a file", read, baseline=parsed)
