from osier import Ctx, Delta, State


def step(state: State, ctx: Ctx) -> Delta:
    return {"n": state["n"] + 1}
