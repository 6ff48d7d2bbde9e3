/** One turn of an agent: the model's reply to a conversation. */

import type { ChatRequest, Ctx, Json, Message } from "osier";
import { parse as parseExactly, stringify } from "../js/src/json";
import { complete, type ModelSettings, request, withHistory } from "./conversation";
import type { Conversation } from "./messages";
import type { State } from "./settings";
import { carrying } from "./summary";
import type { Tool } from "./tool-calls";

export interface TurnSettings extends ModelSettings {
  /** A JSON Schema for the agent's last word. */
  schema: Json;
  /** The key that gets the answer, parsed if it has a schema. */
  to: string;
  tools: Tool[];
}

interface Turn {
  /** The message to store. */
  reply: Message;
  /** Its content, or the same in the form of the schema. */
  answer: string;
}

export function takeTurn(
  config: Partial<TurnSettings>,
  state: State,
  ctx: Ctx,
  conversation: Conversation,
): Promise<Turn> {
  return withHistory(config, state, ctx, conversation, async ({ messages, summary }) => {
    const turn = await ask(ctx, config, request(config, state, ctx, messages));
    return { ...turn, reply: carrying(turn.reply, summary) };
  });
}

/** The last turn's answer: its text or, if it has a schema, its value. */
export function valueOfAnswer({ schema, options }: Partial<TurnSettings>, answer: string): Json {
  return (schema ?? options?.schema) === undefined ? answer : parseExactly(answer);
}

async function ask(ctx: Ctx, config: Partial<TurnSettings>, asked: ChatRequest): Promise<Turn> {
  const { schema, to } = config;
  const offered = (config.tools ?? []).map(({ name, description, schema }) => ({
    type: "function",
    function: { name, description, parameters: schema },
  }));
  // Those in `options` are the provider's own, such as a web search.
  const tools = [...offered, ...(asked.tools ?? [])];
  if (schema === undefined || tools.length === 0) {
    const reply = await complete(ctx, config, { schema, ...asked, tools });
    return { reply, answer: reply.content ?? "" };
  }

  // Some endpoints refuse a schema beside tools, and others then never call one. So it has a request of its own.
  // Only the reply that will be stored is streamed.
  const draft = await complete(ctx, config, { ...asked, tools, ...(to === undefined && { stream: false }) });
  if (draft.tool_calls?.length) return { reply: draft, answer: "" };
  const { tools: _tools, tool_choice: _choice, parallel_tool_calls: _parallel, ...withoutTools } = asked;
  const instruction = { role: "user", content: `Give your answer as JSON that fits this schema: ${stringify(schema)}` };
  const structured = await complete(ctx, config, {
    ...withoutTools,
    messages: [...asked.messages, draft, instruction],
    schema,
    ...(to !== undefined && { stream: false }),
  });
  if (structured.tool_calls?.length)
    throw new Error("the model called a tool when it was asked for its answer as JSON");
  return { reply: to === undefined ? structured : draft, answer: structured.content ?? "" };
}
