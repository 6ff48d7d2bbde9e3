import { Annotation, END, START, StateGraph } from "@langchain/langgraph";

/** @returns {import("@langchain/langgraph").LastValue<number>} */
const number = () => Annotation();
const State = Annotation.Root({ n: number(), limit: number() });

export const graph = new StateGraph(State)
  .addNode("step", (state) => ({ n: state.n + 1 }))
  .addEdge(START, "step")
  .addConditionalEdges("step", (state) => (state.n < state.limit ? "step" : END))
  .compile();
