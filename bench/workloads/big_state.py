"""A step that reads and writes a small key, beside 10 MB of other state and beside none."""

import secrets
from collections.abc import Iterator
from functools import partial

from suite.bench import Bench, check, checked
from suite.figures import Figure


def measure(bench: Bench) -> Iterator[Figure]:
    steps = bench.size(20_000, 50)
    ballast = {"heavy": [secrets.token_hex(500) for _ in range(10_000)], "light": []}
    with bench.osier("ballast") as osier:
        for thread, items in ballast.items():
            osier.run(thread, {"n": 0, "limit": 1, "ballast": items})

        def step(thread: str) -> float:
            return checked(osier.run(thread, {"n": 0, "limit": steps}), {"n": steps}) / steps

        heavy, light = bench.medians(partial(step, "heavy"), partial(step, "light"))
        check(osier.state("heavy")[1]["ballast"], ballast["heavy"])
    yield Figure("a step beside 10 MB, against beside none", heavy, baseline=light, times_at_most=1.2)
