// Conversations, through the JavaScript SDK.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { HumanMessage } from "@langchain/core/messages";
import { Client } from "@langchain/langgraph-sdk";
import { serve } from "./support.js";

const server = await serve();
after(server.stop);
const { assistants, crons, runs, store, threads } = new Client({ apiUrl: server.url, apiKey: null });

const say = (content) => ({ input: { messages: [{ type: "human", content }] } });
const texts = (values) => values.messages.map((message) => message.content);
const newThread = async () => (await threads.create()).thread_id;

/** Starts a reply that the model holds back, and reads as far as it has come. */
async function halfStreamed(thread) {
  const parts = [];
  for await (const part of runs.stream(thread, "chat", { ...say("slowly"), streamMode: "messages-tuple" })) {
    if (parts.push(part) === 3) break;
  }
  assert.deepEqual([parts[1].data[0].content, parts[2].data[0].content], ["you ", "said "]);
  return { run: parts[0].data.run_id, lastEventId: parts[2].id };
}

test("turns add up", async () => {
  const [{ assistant_id }] = await assistants.search();
  const thread = await newThread();
  await runs.wait(thread, assistant_id, { input: { messages: [new HumanMessage("one")] } });
  const values = await runs.wait(thread, assistant_id, say("two"));
  assert.deepEqual(texts(values), ["one", "you said one", "two", "you said two"]);
  assert.equal(values.messages.map((message) => message.type).join(), "human,ai,human,ai");
  assert.deepEqual((await threads.search({ ids: [thread], status: "idle" }))[0].values, values);
});

test("a stream of tokens is rejoined where it was left", async () => {
  const thread = await newThread();
  const { run, lastEventId } = await halfStreamed(thread);
  server.release();
  let rest = "";
  for await (const { data } of runs.joinStream(thread, run, { lastEventId, streamMode: ["messages-tuple"] })) {
    rest += data[0].content;
  }
  assert.equal(rest, "slowly");
});

test("a cancelled reply is never stored", async () => {
  const thread = await newThread();
  const { run } = await halfStreamed(thread);
  await runs.cancel(thread, run, true);
  server.release();
  assert.equal((await runs.get(thread, run)).status, "interrupted");
  assert.deepEqual(texts(await runs.wait(thread, "chat", say("next"))), ["slowly", "next", "you said next"]);
});

test("a pause is answered, and then the thread is edited and forked", async () => {
  const thread = await newThread();
  const paused = await runs.wait(thread, "chat", say("book Wednesday"));
  assert.deepEqual(paused.__interrupt__[0].value, { approve: "book Wednesday" });
  const approve = async () => texts(await runs.wait(thread, "chat", { command: { resume: true } }));
  assert.equal((await approve()).at(-1), "done: book Wednesday");

  const history = await threads.getHistory(thread);
  const { checkpoint } = history.find((state) => state.next[0] === "reply");
  const values = { messages: [{ ...paused.messages[0], content: "book Friday" }] };
  const fork = await threads.updateState(thread, { values, checkpoint });
  await runs.wait(thread, "chat", { checkpointId: fork.configurable.checkpoint_id });
  assert.deepEqual(await approve(), ["book Friday", "you said book Friday", "done: book Friday"]);
  assert.deepEqual((await threads.getState(thread, history[0].checkpoint)).values, history[0].values);
});

test("the store keeps items", async () => {
  await store.putItem(["users", "ada"], "tea", { kind: "green" });
  assert.deepEqual((await store.getItem(["users", "ada"], "tea")).value, { kind: "green" });
  assert.equal((await store.searchItems(["users"])).items.length, 1);
  assert.deepEqual((await store.listNamespaces()).namespaces, [["users", "ada"]]);
});

test("a cron is made, fires, and is changed and deleted", async () => {
  const thread = await newThread();
  const ticking = await crons.createForThread(thread, "chat", { ...say("tick"), schedule: "* * * * * *" });
  const options = { schedule: "0 9 1 1 *", timezone: "Asia/Tokyo", onRunCompleted: "keep", metadata: { a: 1 } };
  const yearly = await crons.create("chat", { ...say("hello"), ...options, endTime: "2999-01-01T00:00:00Z" });
  assert.match(yearly.next_run_date, /-01-01T00:00:00/);
  assert.deepEqual(await crons.search({ metadata: { a: 1 } }), [yearly]);

  while (!(await runs.list(thread, { status: "success" })).length) await new Promise((wake) => setTimeout(wake, 50));
  assert.deepEqual(texts((await threads.getState(thread)).values).slice(0, 2), ["tick", "you said tick"]);
  assert.equal((await crons.update(ticking.cron_id, { enabled: false })).next_run_date, null);
  assert.equal(await crons.count({ assistantId: "chat" }), 2);
  for (const cron of [ticking, yearly]) await crons.delete(cron.cron_id);
  assert.equal(await crons.count(), 0);
});
