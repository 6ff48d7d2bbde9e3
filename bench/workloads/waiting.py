"""1,000 agent threads, on a model that answers none of them until all are waiting."""

import resource
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait

from suite import conversation, model
from suite.bench import Bench, check, unique
from suite.figures import Figure


def measure(bench: Bench) -> Iterator[Figure]:
    threads = bench.size(1_000, 20)
    # Each thread holds a connection, and many systems start a process with room for 1,024 files or fewer.
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, 4 * threads), most))
    with model.serving(crowd=threads, delay=2), bench.osier("agent") as osier, ThreadPoolExecutor() as pool:
        runs = pool.submit(osier.together, [unique() for _ in range(threads)], model.question(1))
        in_use = 0
        while wait([runs], timeout=0.25).not_done:
            in_use = max(in_use, osier.memory_in_use() or 0)
        check([conversation.contents(state) for state in runs.result()[1]], [model.transcript(1)] * threads)
        resident = osier.peak_memory()
    if resident:
        yield Figure(f"peak memory with {threads:,} threads (PSS)", in_use, "bytes", under=2 * 2**30)
        yield Figure("peak resident set", resident, "bytes")
