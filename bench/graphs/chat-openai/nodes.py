from langchain_openai import ChatOpenAI
from osier import Delta, State

model = ChatOpenAI(model="scripted")


def step(state: State) -> Delta:
    assert model.invoke("0").content == "The sum is 0."
    return {"n": state["n"] + 1}
