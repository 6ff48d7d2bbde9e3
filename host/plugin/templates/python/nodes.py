"""A node reads state and returns a delta: a write for each key that it changes."""

from osier import Ctx, Delta, State


def greet(state: State, ctx: Ctx) -> Delta:
    return {"greeting": f"{ctx.config['salutation']}, {state.get('name', 'world')}!"}


def count(state: State, ctx: Ctx) -> Delta:
    return {"words": len(state["greeting"].split())}
