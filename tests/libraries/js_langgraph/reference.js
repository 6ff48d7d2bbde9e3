// `node reference.js SCRIPT` runs each case of standard input on LangGraph.js, and prints the results as one JSON object.

import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { Command, InMemoryStore, MemorySaver } from "@langchain/langgraph";

const script = await import(pathToFileURL(process.argv[2]));

async function run(graph, { input, context }) {
  graph.checkpointer = new MemorySaver();
  graph.store = new InMemoryStore();
  const config = { configurable: { thread_id: "t", ...context }, context };
  const questions = [];
  let state = await graph.invoke(input, config);
  while (state.__interrupt__) {
    questions.push(state.__interrupt__[0].value);
    state = await graph.invoke(new Command({ resume: `answer ${questions.length}` }), config);
  }
  const messages = state.messages?.map((message) => [message.type, message.content]);
  return { questions, state: { ...state, messages } };
}

const results = {};
for (const [name, given] of Object.entries(JSON.parse(readFileSync(0, "utf8")))) {
  results[name] = await run(script[name], given);
}
console.log(JSON.stringify(results, (_, value) => (value instanceof Set ? [...value] : value)));
