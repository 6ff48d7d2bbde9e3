// A LangGraph.js program, on LangGraph itself, that has a graph of Osier's as a subgraph.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Command, MemorySaver, MessagesAnnotation, StateGraph } from "@langchain/langgraph";
import { RemoteGraph } from "@langchain/langgraph/remote";
import { api } from "./support.js";

const remote = new RemoteGraph({ graphId: "concierge", url: await api() });
const program = new StateGraph(MessagesAnnotation)
  .addNode("remote", remote)
  .addNode("sign", () => ({ messages: [{ role: "assistant", content: "Signed" }] }))
  .addEdge("__start__", "remote")
  .addEdge("remote", "sign")
  .compile({ checkpointer: new MemorySaver() });

const say = (content) => ({ messages: [{ role: "user", content }] });
const newThread = () => ({ configurable: { thread_id: crypto.randomUUID() } });
const texts = ({ messages }) => messages.map(({ content }) => content).filter(Boolean);

test("its tokens and its result reach the program", async () => {
  const thread = newThread();
  const tokens = [];
  const options = { ...thread, streamMode: "messages", subgraphs: true };
  for await (const [, [message]] of await program.stream(say("weather in Oslo"), options)) tokens.push(message.content);
  assert.deepEqual(tokens.filter(Boolean).slice(0, 4), ["Let me ", "look.", "sunny in Oslo", "Done: "]);
  assert.deepEqual(texts(await program.invoke(say("thanks"), thread)).slice(1), [
    ...["Let me look.", "sunny in Oslo", "Done: sunny in Oslo", "Signed"],
    ...["thanks", "you said thanks", "Signed"],
  ]);
});

test("its question pauses the program", async () => {
  const thread = newThread();
  const paused = await program.invoke(say("book Friday"), thread);
  assert.equal(paused.__interrupt__[0].value.action_requests[0].name, "book");
  // A program does not pass an answer on to its remote subgraph, with any server.
  const done = await remote.invoke(new Command({ resume: { decisions: [{ type: "approve" }] } }), thread);
  assert.deepEqual(texts(done), ["book Friday", "booked Friday", "Done: booked Friday"]);
});
