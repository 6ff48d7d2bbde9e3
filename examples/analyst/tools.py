from osier import Ctx, Delta, State

CONTRACT_RATES = {"Dune Hotel": 0.25, "Elm School": 0.2}
USUAL_RATE = 0.1


def credit_rate(state: State, ctx: Ctx) -> float:
    return CONTRACT_RATES.get(ctx.input["customer"], USUAL_RATE)


def issue_credit(state: State, ctx: Ctx) -> Delta:
    """A real one would post to a billing system. This one adds to the thread's `credits`."""
    return {"credits": [{"order": ctx.input["order"], "amount": ctx.input["amount"]}]}
