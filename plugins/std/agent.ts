import type { ChatRequest, Ctx, Json, Message } from "osier";
import { parse as parseExactly, stringify } from "../js/src/json";
import { complete, MODEL_SETTINGS, type ModelSettings, request, withHistory } from "./conversation";
import { type Delta, type State, settings } from "./settings";
import { carrying } from "./summary";
import { proposalOf, propose, review, type Tool } from "./tool-calls";

interface Settings extends ModelSettings {
  /** A JSON Schema for the agent's last word. */
  schema: Json;
  /** The key that gets the answer, parsed if it has a schema. */
  to: string;
  /** The host fills in `tools` and `node` from the node's `tools` list. */
  tools: Tool[];
  node: string;
}

interface Turn {
  /** The message to store. */
  reply: Message;
  /** Its content, or the same in the form of the schema. */
  answer: string;
}

/**
 * One turn of a tool-calling agent. Each call that the model makes becomes a task of its tool, and the
 * tools lead back here. Once the model makes none, the node's own edges are followed.
 */
export async function agent(state: State, ctx: Ctx): Promise<Delta> {
  const config = settings<Settings>(ctx, [...MODEL_SETTINGS, "schema", "to", "tools", "node"]);
  const { tools = [], node, to, schema, options } = config;
  const proposal = proposalOf(ctx);
  if (proposal !== undefined) return { messages: review(ctx, { node, tools }, proposal) };

  const { reply, answer } = await withHistory(config, state, ctx, async ({ messages, summary }) => {
    const turn = await takeTurn(ctx, config, request(config, state, ctx, messages));
    return { ...turn, reply: carrying(turn.reply, summary) };
  });
  if (reply.tool_calls?.length) return { messages: [reply, ...propose(ctx, { node, tools }, reply.tool_calls)] };
  if (to === undefined) return { messages: [reply] };
  return { messages: [reply], [to]: (schema ?? options?.schema) === undefined ? answer : parseExactly(answer) };
}

async function takeTurn(ctx: Ctx, config: Partial<Settings>, asked: ChatRequest): Promise<Turn> {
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
