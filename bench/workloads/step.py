"""A durable step in a fresh instance, in Rust, JavaScript and Python."""

from collections.abc import Iterator

from suite import peer
from suite.bench import Bench, checked, timed, unique
from suite.figures import Figure


def measure(bench: Bench) -> Iterator[Figure]:
    yield compare(bench, "Rust", "loop-rust", steps=20_000, goal=30)
    yield compare(bench, "JavaScript", "loop-js", steps=5_000, goal=4)
    yield compare(bench, "Python", "loop-python", steps=1_000, goal=1)


def compare(bench: Bench, language: str, graph: str, steps: int, goal: float) -> Figure:
    steps, peer_steps = bench.size((steps, 1_000), (50, 50))
    with bench.osier(graph) as osier, peer.durable(peer.loop(), bench.store()) as langgraph:

        def ours() -> float:
            return checked(osier.run(unique(), {"n": 0, "limit": steps}), {"n": steps, "limit": steps}) / steps

        def theirs() -> float:
            outcome = timed(lambda: langgraph.invoke({"n": 0, "limit": peer_steps}, peer.on(unique())))
            return checked(outcome, {"n": peer_steps, "limit": peer_steps}) / peer_steps

        step, peer_step = bench.medians(ours, theirs)
    return Figure(f"a {language} step", step, peer=peer_step, times_better=goal)
