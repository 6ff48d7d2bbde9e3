"""Every workload, in the order of the table. Each is a function that yields figures."""

from collections.abc import Callable, Iterator

from suite.bench import Bench
from suite.figures import Figure

from workloads import (
    cluster,
    code,
    growth,
    langgraph_js,
    langgraph_python,
    libraries,
    memory,
    model_waits,
    neighbours,
    runs,
    server,
    sleepers,
    startup,
    steps,
    threads,
)

Workload = Callable[[Bench], Iterator[Figure]]


def named(*workloads: Workload) -> dict[str, Workload]:
    return {workload.__name__.replace("_", "-"): workload for workload in workloads}


SECTIONS = {
    "A durable step": named(steps.step, steps.postgres, steps.adk_graph),
    "Runs": named(
        runs.loop,
        runs.chain,
        runs.fan_out,
        runs.subgraphs,
        runs.calls,
        runs.wide_state,
        runs.big_read,
        runs.chat,
        runs.agent,
        runs.eager,
    ),
    "Libraries in a node": named(libraries.chat_openai),
    "Code that a model wrote": named(code.code, code.code_abilities),
    "Unchanged LangGraph programs": named(
        langgraph_python.plain_python,
        langgraph_js.plain_js,
        langgraph_python.create_agent,
        langgraph_python.messages_state,
    ),
    "Threads": named(threads.pause, threads.fork, threads.history, threads.explain, threads.prune),
    "Memory": named(memory.search),
    "Starting": named(startup.cold_start, startup.edit, startup.twenty_scripts),
    "As things grow": named(growth.big_state, growth.long_thread, growth.big_fan_out, growth.waiting),
    "Serving 64 clients": named(server.throughput, server.paused_threads, model_waits.model_waits, sleepers.sleepers),
    "Beside a bad neighbour": named(neighbours.neighbours),
    "A cluster": named(cluster.cluster),
}
WORKLOADS = {name: workload for section in SECTIONS.values() for name, workload in section.items()}
