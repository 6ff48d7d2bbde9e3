from osier import Ctx, Delta, State


def total(state: State, ctx: Ctx) -> Delta:
    return {"total": sum(ctx.call("square", number) for number in range(state["tasks"]))}


def square(state: State, ctx: Ctx) -> int:
    return int(ctx.input**2)
