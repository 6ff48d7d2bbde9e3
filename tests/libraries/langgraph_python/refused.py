"""Programs that cannot work, each of which must be refused by name."""

import operator
from typing import Annotated, TypedDict

from building import chain, logs, sequence
from langgraph.channels import LastValue
from langgraph.func import entrypoint, task


@task
def double(number):
    return number * 2


@entrypoint()
def functional(number):
    return double(number).result()


class Odd(LastValue):
    pass


class OddState(TypedDict):
    odd: Annotated[int, Odd]


calls_a_task = chain(lambda _: {"out": double(1).result()})
root_channel = chain(lambda _: [1], state=Annotated[list, operator.add])
odd_channel = chain(lambda _: None, state=OddState)
remembering_subgraph = chain(sequence(logs("a")).compile(checkpointer=True))
not_a_graph = 3
