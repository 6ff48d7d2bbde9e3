import type { Ctx, Json, Message, ToolCall } from "osier";
import { isYes } from "./approve";
import { MODEL_SETTINGS, type ModelSettings, recent, request } from "./conversation";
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
  const reply = await ctx.chat({ ...request(config, state, ctx, recent(config)), tools: offered });

  const refusals: Message[] = [];
  const calls = reply.tool_calls ?? [];
  for (const call of calls) {
    const { id, function: called } = call;
    const content = refusal(call, tools, ctx);
    if (content === undefined) ctx.send(called.name, { id, arguments: called.arguments });
    else refusals.push({ role: "tool", tool_call_id: id, name: called.name, content, status: "error" });
  }
  // With no tool to lead back here, the model would never hear of the refusals.
  if (calls.length > 0 && refusals.length === calls.length && node !== undefined) ctx.goto(node);
  return { messages: [reply, ...refusals] };
}

/** Why a call is not made, in words for the model. */
function refusal({ function: called }: ToolCall, tools: Tool[], ctx: Ctx): string | undefined {
  const tool = tools.find(({ name }) => name === called.name);
  if (tool === undefined) {
    return `There is no tool named ${called.name}. The tools are: ${tools.map(({ name }) => name).join(", ")}.`;
  }
  if (!tool.approve) return undefined;
  // The arguments are shown as the model wrote them, since that text is what the tool will get.
  const answer = ctx.interrupt({ question: `Allow ${tool.name}?`, tool: tool.name, arguments: called.arguments });
  if (isYes(answer)) return undefined;
  const reason = typeof answer === "string" ? answer : (answer as { reason?: Json } | null)?.reason;
  return `A person declined this call${typeof reason === "string" ? `, saying: ${reason}` : "."}`;
}
