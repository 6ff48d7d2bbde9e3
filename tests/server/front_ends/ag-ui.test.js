// CopilotKit's agent for LangGraph. It streams in the mode `events`, and its client checks the order of what it makes.

import assert from "node:assert/strict";
import { test } from "node:test";
import { LangGraphAgent } from "@ag-ui/langgraph";
import { api, slowly } from "./support.js";

const deploymentUrl = await api();
const tools = [{ name: "paint", description: "One of the page's own.", parameters: { type: "object" } }];

/** What a page has when it is opened. CopilotKit puts its instructions first. */
function open(threadId, messages = []) {
  const initialMessages = [{ id: "instructions", role: "system", content: "Be brief." }, ...messages];
  return new LangGraphAgent({ deploymentUrl, graphId: "concierge", threadId, initialMessages });
}

/** Returns the events, by their type. */
async function run(agent, options = {}, onEvent = () => {}) {
  const events = [];
  const record = ({ event }) => void onEvent(events[events.push(event) - 1]);
  await agent.runAgent({ tools, ...options }, { onEvent: record });
  const of = (type) => events.filter((event) => event.type === type);
  assert.deepEqual(of("RUN_ERROR"), []);
  return of;
}

function say(agent, content, onEvent) {
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  return run(agent, {}, onEvent);
}

const pluck = (items, name) => items.map((item) => item[name]);
const conversation = (agent) => agent.messages.filter(({ role }) => role !== "system");
const texts = (agent) => pluck(conversation(agent), "content").filter(Boolean);

test("tokens and parallel tool calls stream in pieces", async () => {
  const agent = open(crypto.randomUUID());
  const of = await say(agent, "weather in Oslo and Rome");
  const answer = "sunny in Oslo, sunny in Rome";
  assert.deepEqual(pluck(of("TEXT_MESSAGE_CONTENT"), "delta"), ["Let me ", "look.", "Done: ", answer]);

  const [, proposal, , , last] = conversation(agent);
  const ids = pluck(proposal.toolCalls, "id");
  assert.deepEqual(pluck(of("TEXT_MESSAGE_START"), "messageId"), [proposal.id, last.id]);
  assert.deepEqual(pluck(of("TOOL_CALL_START"), "toolCallId"), ids);
  assert.deepEqual(pluck(of("TOOL_CALL_ARGS"), "toolCallId"), [ids[0], ids[0], ids[1], ids[1]]);
  assert.deepEqual(pluck(of("TOOL_CALL_ARGS"), "delta"), ['{"city": "Os', 'lo"}', '{"city": "Ro', 'me"}']);
  assert.deepEqual(pluck(of("TOOL_CALL_RESULT"), "content").sort(), ["sunny in Oslo", "sunny in Rome"]);
  assert.deepEqual(texts(agent).slice(1), ["Let me look.", "sunny in Oslo", "sunny in Rome", `Done: ${answer}`]);
  const [{ model, inputTokens, outputTokens }] = of("RUN_FINISHED")[0].usage;
  assert.deepEqual([model, inputTokens, outputTokens], ["concierge-1", 14, 6]);
});

test("an approval is asked for again after a reload, and answered", async () => {
  const before = open(crypto.randomUUID());
  const asked = (of) => of("CUSTOM").find(({ name }) => name === "on_interrupt");
  const question = asked(await say(before, "book Friday"));
  assert.deepEqual(JSON.parse(question.value).action_requests[0].args, { what: "Friday" });

  const agent = open(before.threadId, conversation(before));
  assert.equal(asked(await run(agent)).value, question.value);
  const payload = { decisions: [{ type: "approve" }] };
  const of = await run(agent, { resume: [{ interruptId: question.rawEvent.id, status: "resolved", payload }] });
  assert.deepEqual(pluck(of("TOOL_CALL_RESULT"), "content"), ["booked Friday"]);
  assert.deepEqual(texts(agent), ["book Friday", "booked Friday", "Done: booked Friday"]);
});

test("an edited message replaces what followed it", async () => {
  const agent = open(crypto.randomUUID());
  await say(agent, "one");
  await say(agent, "two");
  const [first, reply, second] = conversation(agent);
  const later = open(agent.threadId, [first, reply, { ...second, content: "three" }]);
  await run(later);
  assert.deepEqual(texts(later), ["one", "you said one", "three", "you said three"]);
  const anew = open(agent.threadId, [{ ...first, content: "four" }]);
  await run(anew);
  assert.deepEqual(texts(anew), ["four", "you said four"]);
});

test("a reply goes on when its page is reloaded in mid-stream", async () => {
  const before = open(crypto.randomUUID());
  const { text, release } = slowly();
  await say(before, text, ({ delta }) => delta === "said " && before.detachActiveRun());
  assert.deepEqual(texts(before), [text, "you said "]);

  // The agent cannot rejoin a run. Its next one waits behind that, and brings the whole conversation.
  const agent = open(before.threadId, conversation(before).slice(0, 1));
  const of = await say(agent, "and?", ({ type }) => type === "RUN_STARTED" && release());
  assert.deepEqual(texts(of("MESSAGES_SNAPSHOT").at(-1)), [text, "you said slowly", "and?", "you said and?"]);
});
