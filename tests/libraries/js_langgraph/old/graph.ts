// A program in the style of LangGraph.js 0.2, whose package.json pins that version.

import { tool } from "@langchain/core/tools";
import { Annotation, END, messagesStateReducer, Send, START, StateGraph } from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { SqliteSaver } from "@langchain/langgraph-checkpoint-sqlite";
import { initChatModel } from "langchain/chat_models/universal";
import { z } from "zod";

const State = Annotation.Root({
  messages: Annotation({ reducer: messagesStateReducer, default: () => [] }),
  cities: Annotation({ reducer: (a, b) => a.concat(b), default: () => [] }),
});

// The model is chosen by each call's config, so its provider is imported then.
const model = await initChatModel(undefined, { maxRetries: 0 });

const weather = tool(({ city }) => `sunny in ${city}`, {
  name: "weather",
  description: "Gives the weather.",
  schema: z.object({ city: z.string() }),
});

async function ask(state, { configurable, store }) {
  const known = (await store.search(["cities"])).map((item) => item.key);
  const messages = [
    { role: "system", content: `Known: ${known}. Now: ${new Date().getFullYear()}` },
    ...state.messages,
  ];
  return {
    messages: [await model.bindTools([weather]).invoke(messages, { configurable: { model: configurable.model } })],
  };
}

function route({ messages }) {
  const calls = messages.at(-1).tool_calls;
  return calls.length > 0 ? ["tools", ...calls.map((call) => new Send("remember", call.args))] : END;
}

export const graph = new StateGraph(State)
  .addNode("ask", ask)
  .addNode("tools", new ToolNode([weather]))
  .addNode("remember", async ({ city }, { store }) => {
    await store.put(["cities"], city, { seen: true });
    return { cities: [city] };
  })
  .addEdge(START, "ask")
  .addConditionalEdges("ask", route)
  .addEdge("tools", "ask")
  .compile({ checkpointer: SqliteSaver.fromConnString("threads.db") });

const trial = await graph.invoke({ messages: ["Hello"] }, { configurable: { model: "gpt-4o", thread_id: "1" } });
console.log(trial.messages);
