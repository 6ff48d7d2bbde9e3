import { Annotation, END, START, StateGraph } from "@langchain/langgraph";

const State = Annotation.Root({ n: Annotation(), limit: Annotation() });

export const graph = new StateGraph(State)
  .addNode("step", (state) => ({ n: state.n + 1 }))
  .addEdge(START, "step")
  .addConditionalEdges("step", (state) => (state.n < state.limit ? "step" : END))
  .compile();
