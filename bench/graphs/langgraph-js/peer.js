// `node peer.js STORE` runs the program on LangGraph.js, for the `run` requests that `osier-bench` takes.

import { createInterface } from "node:readline";
import { SqliteSaver } from "@langchain/langgraph-checkpoint-sqlite";
import { graph } from "./program.js";

graph.checkpointer = SqliteSaver.fromConnString(process.argv[2]);

for await (const line of createInterface({ input: process.stdin })) {
  const { thread, input } = JSON.parse(line).run;
  const started = performance.now();
  const state = await graph.invoke(input, { configurable: { thread_id: thread }, recursionLimit: 1_000_000 });
  console.log(JSON.stringify({ seconds: (performance.now() - started) / 1000, value: { state } }));
}
