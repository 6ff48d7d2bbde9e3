// `useStream` of `@langchain/react` in Chromium, and the JavaScript SDK's own streams of a thread.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "@langchain/langgraph-sdk";
import { api, openPage, slowly } from "./support.js";

async function collect(items, take = (item) => item) {
  const taken = [];
  for await (const item of items) taken.push(await take(item));
  return taken;
}

test("useStream streams, rejoins after a reload, calls tools, edits, approves and stops", async (t) => {
  const page = await openPage(t, "react.jsx");
  const shown = (text) => page.getByText(text, { exact: true }).waitFor();
  const settled = async (last) => {
    await shown(last);
    await page.locator('main[aria-busy="false"]').waitFor();
    return page.locator("li span, [role=alert]").allTextContents();
  };
  const send = async (text) => {
    await page.getByRole("textbox").fill(text);
    await page.keyboard.press("Enter");
  };

  const slow = slowly();
  await send(slow.text);
  await shown("ai: you said");
  await page.reload();
  await shown("ai: you said");
  await page.locator('main[aria-busy="true"]').waitFor();
  await slow.release();
  const first = [`human: ${slow.text}`, "ai: you said slowly"];
  assert.deepEqual(await settled("ai: you said slowly"), first);

  await send("weather in Oslo and Rome");
  assert.deepEqual(await settled("ai: Done: sunny in Oslo, sunny in Rome"), [
    ...first,
    "human: weather in Oslo and Rome",
    "ai: Let me look. weather(Oslo) weather(Rome)",
    "tool: sunny in Oslo",
    "tool: sunny in Rome",
    "ai: Done: sunny in Oslo, sunny in Rome",
  ]);
  const calls = await page.locator("output").allTextContents();
  assert.deepEqual(calls.sort(), ["weather finished: sunny in Oslo", "weather finished: sunny in Rome"]);

  await page.getByRole("button", { name: "Edit weather" }).click();
  const edited = [...first, "human: edited", "ai: you said edited"];
  assert.deepEqual(await settled("ai: you said edited"), edited);

  await send("book Friday");
  await settled("Approve book");
  await page.reload();
  await page.getByRole("button", { name: "Approve book" }).click();
  const booking = ["human: book Friday", "ai:  book(Friday)", "tool: booked Friday", "ai: Done: booked Friday"];
  assert.deepEqual(await settled("ai: Done: booked Friday"), [...edited, ...booking]);
  assert.equal(await page.getByRole("button", { name: "Approve" }).count(), 0);

  await page.reload();
  await settled("ai: Done: booked Friday");
  const stopped = slowly();
  await send(stopped.text);
  await shown("ai: you said");
  await page.getByRole("button", { name: "Stop" }).click();
  await page.locator('main[aria-busy="false"]').waitFor();
  await send("again");
  const all = await settled("ai: you said again");
  assert.deepEqual(all.slice(0, 9), [...edited, ...booking, `human: ${stopped.text}`]);
  await stopped.release();
});

test("threads.stream gives messages and tool calls, and answers a question", async (t) => {
  const client = new Client({ apiUrl: await api() });
  const thread = client.threads.stream({ assistantId: "concierge" });
  t.after(() => thread.close());
  const [texts, outputs] = await Promise.all([
    collect(thread.messages, (message) => message.text),
    collect(thread.toolCalls, (call) => call.output),
    // Last, since the SDK ends a subscription that it makes after a short run is over.
    thread.run.start({ input: { messages: [{ type: "human", content: "weather in Oslo" }] } }),
  ]);
  assert.deepEqual(texts, ["Let me look.", "sunny in Oslo", "Done: sunny in Oslo"]);
  // The SDK gives a call at its start, and again at its end.
  assert.deepEqual(outputs, ["sunny in Oslo", "sunny in Oslo"]);
  assert.equal((await thread.output).messages.length, 4);

  const paused = client.threads.stream({ assistantId: "concierge" });
  t.after(() => paused.close());
  await paused.run.start({ input: { messages: [{ type: "human", content: "book Friday" }] } });
  const events = await paused.subscribe(["values", "lifecycle", "input"]);
  await collect(events);
  const [{ interruptId }] = paused.interrupts;
  await paused.input.respond({ namespace: [], interrupt_id: interruptId, response: true });
  const values = (await collect(events)).filter((event) => event.method === "values");
  assert.equal(values.at(-1).params.data.messages.at(-1).content, "Done: booked Friday");

  const ends = [];
  const leaving = new AbortController();
  t.after(() => leaving.abort());
  const options = { streamMode: ["lifecycle"], lastEventId: "-", signal: leaving.signal };
  const joined = client.threads.joinStream(paused.threadId, options);
  for await (const { data } of joined) if (ends.push(data.status) === 4) break;
  assert.deepEqual(ends, [undefined, "run_done", undefined, "run_done"]);
});
