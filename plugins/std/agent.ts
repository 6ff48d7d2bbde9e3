import type { Ctx, Json, Message, ToolCall } from "osier";
import { askApproval } from "./approval";
import { complete, MODEL_SETTINGS, type ModelSettings, recent, request } from "./conversation";
import { type Delta, type State, settings } from "./settings";

/** The host fills in `tools` and `node` from the node's `tools` list. */
interface Settings extends ModelSettings {
  tools: Tool[];
  node: string;
}

interface Tool {
  name: string;
  description: string;
  schema: Json;
  approve: boolean;
}

/**
 * One turn of a tool-calling agent. Each call that the model makes becomes a task of its tool, and the
 * tools lead back here. Once the model makes none, the node's own edges are followed.
 */
export async function agent(state: State, ctx: Ctx): Promise<Delta> {
  const config = settings<Settings>(ctx, [...MODEL_SETTINGS, "tools", "node"]);
  const { tools = [], node } = config;
  const offered = tools.map(({ name, description, schema }) => ({
    type: "function",
    function: { name, description, parameters: schema },
  }));
  const reply = await complete(ctx, config, { ...request(config, state, ctx, recent(config)), tools: offered });
  if (!reply.tool_calls?.length) return { messages: [reply] };

  // The calls as they really run, with any edits that a person made to them.
  const calls: ToolCall[] = [];
  const refusals: Message[] = [];
  for (const proposed of reply.tool_calls) {
    const { call, refusal } = review(proposed, tools, ctx);
    const { id, function: called } = call;
    calls.push(call);
    // The host checks the arguments against the tool's schema before the tool runs.
    if (refusal === undefined) ctx.send(called.name, { id, arguments: called.arguments });
    else refusals.push({ role: "tool", tool_call_id: id, name: called.name, content: refusal, status: "error" });
  }
  // If no tool runs, none returns to this node, so it must run itself again for the model to see the refusals.
  if (refusals.length === calls.length && node !== undefined) ctx.goto(node);
  return { messages: [{ ...reply, tool_calls: calls }, ...refusals] };
}

/** Decides whether a call is made, and with which arguments. `refusal` tells the model why it is not. */
function review(call: ToolCall, tools: Tool[], ctx: Ctx): { call: ToolCall; refusal?: string } {
  const called = call.function;
  const tool = tools.find(({ name }) => name === called.name);
  if (tool === undefined) {
    const names = tools.map(({ name }) => name).join(", ");
    return { call, refusal: `There is no tool named ${called.name}. The tools are: ${names}.` };
  }
  if (!tool.approve) return { call };
  // The arguments are shown as the model wrote them, since that text is what the tool will get.
  const question = { question: `Allow ${tool.name}?`, tool: tool.name, arguments: called.arguments };
  const decision = askApproval(ctx, question, { editable: true });
  if (!decision.approved) {
    const ending = decision.reason === undefined ? "." : `, saying: ${decision.reason}`;
    return { call, refusal: `A person declined this call${ending}` };
  }
  return { call: { ...call, function: { ...called, arguments: decision.arguments ?? called.arguments } } };
}
