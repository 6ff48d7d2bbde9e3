import type { Ctx } from "osier";
import { MODEL_SETTINGS } from "./conversation";
import { callMcp, mcpTools, sentMcpCall, withSignatures } from "./mcp";
import { storedConversation } from "./messages";
import { type Delta, type State, settings } from "./settings";
import { SUB_AGENT_SETTINGS, type SubAgentSettings, subAgent } from "./sub-agent";
import { proposalOf, propose, review, type Tool } from "./tool-calls";
import { takeTurn, valueOfAnswer } from "./turn";

interface Settings extends SubAgentSettings {
  /** The key that gets the node's name at each of its turns. */
  name_to: string;
  /** The host fills in the rest. `tools`, `mcp` and `node` come from the node's `tools` list. */
  mcp: string[];
  node: string;
  /** Whether the node's tasks are those of a tool or a callee. */
  called: "always" | "sometimes";
}

const SETTINGS = [...MODEL_SETTINGS, ...SUB_AGENT_SETTINGS, "schema", "to", "name_to"] as const;

/** A tool-calling agent: of the thread's conversation or, when another node calls it, of one of its own. */
export async function agent(state: State, ctx: Ctx): Promise<unknown> {
  const config = settings<Settings>(ctx, [...SETTINGS, "tools", "mcp", "node", "called"]);
  if (config.called === "always" || (config.called === "sometimes" && ctx.caller !== null)) {
    return subAgent({ ...config, tools: await allTools(ctx, config) }, state, ctx);
  }
  const misplaced = config.called === undefined && SUB_AGENT_SETTINGS.find((name) => name in config);
  if (misplaced)
    throw new Error(`\`${misplaced}\` is only for an agent that is a tool, or is in some node's \`calls\``);
  return step(config, state, ctx);
}

/**
 * One step in the thread's conversation. Each call that the model makes becomes a task of its tool, and the
 * tools lead back here. Once the model makes none, the node's own edges are followed.
 */
async function step(config: Partial<Settings>, state: State, ctx: Ctx): Promise<Delta> {
  const { node, to, name_to } = config;
  const sent = sentMcpCall(ctx);
  if (sent !== undefined && node !== undefined) {
    const result = await callMcp(ctx, sent.target, sent.call);
    ctx.goto(node);
    return { messages: [result] };
  }
  const tools = await allTools(ctx, config);
  const proposal = proposalOf(ctx);
  if (proposal !== undefined) return { messages: await review(ctx, { node, tools }, proposal) };

  const { reply, answer } = await takeTurn({ ...config, tools }, state, ctx, storedConversation(ctx));
  const delta: Delta = { messages: [reply] };
  if (reply.tool_calls?.length) delta.messages = [reply, ...propose(ctx, { node, tools }, reply.tool_calls)];
  else if (to !== undefined) delta[to] = valueOfAnswer(config, answer);
  if (name_to !== undefined) delta[name_to] = node ?? ctx.node;
  return delta;
}

async function allTools(ctx: Ctx, { tools: own = [], mcp }: Partial<Settings>): Promise<Tool[]> {
  const tools = own.some(({ program }) => program) ? await Promise.all(own.map((it) => withSignatures(ctx, it))) : own;
  if (mcp === undefined) return tools;
  const taken = tools.map(({ name }) => name);
  return [...tools, ...(await mcpTools(ctx, mcp, taken))];
}
