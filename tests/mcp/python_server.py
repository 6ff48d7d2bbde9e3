"""A server on the official Python SDK, whose tools ask a question in each of its two ways."""

from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("greeter")


class Person(BaseModel):
    name: str
    age: int = 3


def who():
    return Elicit("Who?", Person)


@server.tool()
def resolved(person: Annotated[Person, Resolve(who)]) -> str:
    return f"{person.name} is {person.age}"


@server.tool()
async def inline(ctx: Context) -> str:
    person = (await ctx.elicit("Who?", Person)).data
    return f"{person.name} is {person.age}"


server.run()
