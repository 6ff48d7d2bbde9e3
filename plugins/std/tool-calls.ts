/** Turning a reply's tool calls into tasks, once a person has decided on those that need approval. */

import type { Ctx, Json, Message, ToolCall } from "osier";
import { askApproval, type Decision } from "./approval";
import { type McpTarget, sendMcpCall } from "./mcp";
import { callsOf, readBack, storedConversation } from "./messages";
import { isObject, type JsonObject, tryParse } from "./values";

export interface Tool {
  name: string;
  description: string;
  schema: Json;
  approve: boolean;
  always_hands_off?: boolean;
  /** Where it is, if it is an MCP server's. */
  mcp?: McpTarget;
  /** Set if it runs programs that can call the tools of MCP servers. */
  program?: { language: string; servers: string[] };
}

/** The agent's own node, which it can run again only if it has tools. */
export interface Caller {
  node?: string;
  tools: Tool[];
}

export const BAD_ARGUMENTS = "The call has bad arguments: they are not a JSON object.";

/** The input with which the agent sends itself a `Proposal`. */
const REVIEW = "__review__";

/** Calls that wait for approval. */
type Proposal = {
  ids: string[];
  /** The id of the message before them. Some servers use the same call ids in every turn. */
  after: string | null;
};

/** A call as it runs or, with `result`, what the model is told in place of running it. */
interface Outcome {
  call: ToolCall;
  result?: { content: string; status?: "error" };
}

/**
 * Starts the calls of a new reply, and returns the results of those that cannot be made. If any needs approval, they
 * all wait for another task of the agent. This task's step then stores the reply, so clients show it meanwhile.
 */
export function propose(ctx: Ctx, caller: Caller, calls: readonly ToolCall[]): Message[] {
  if (caller.node !== undefined && calls.some((call) => awaitsApproval(call, caller.tools))) {
    const proposal: Proposal = { ids: calls.map(({ id }) => id), after: ctx.tail("messages", 1)[0]?.id ?? null };
    ctx.send(caller.node, { [REVIEW]: proposal });
    return [];
  }
  const outcomes = calls.map((call) => withoutApproval(call, caller.tools));
  return start(ctx, caller, outcomes);
}

/** What `propose` sent to this task, if it did. */
export function proposalOf(ctx: Ctx): Proposal | undefined {
  const proposal = isObject(ctx.input) ? ctx.input[REVIEW] : undefined;
  return isObject(proposal) ? (proposal as Proposal) : undefined;
}

/**
 * Asks about the proposed calls, starts them, and returns the messages to store. The calls are read from the
 * conversation, since an edit may have changed, answered or removed them during the pause.
 */
export async function review(ctx: Ctx, caller: Caller, { ids, after }: Proposal): Promise<Message[]> {
  const { tools } = caller;
  const isBefore = (message: Message) => message.id === after;
  const hasProposedId = (message: Message) => callsOf(message).some(({ id }) => ids.includes(id));
  const needsApproval = (message: Message) => callsOf(message).some((call) => awaitsApproval(call, tools));
  const read = readBack(storedConversation(ctx), (read) => read.some(isBefore) || read.some(hasProposedId));
  const before = read.findLastIndex(isBefore);
  const messages = read.slice(before + 1);
  let index = messages.findLastIndex(hasProposedId);
  // An edit may have given the calls new ids.
  if (index < 0 && before >= 0) index = messages.findLastIndex(needsApproval);
  if (index < 0) return start(ctx, caller, []);

  const answered = new Set(messages.slice(index + 1).map((message) => message.tool_call_id));
  const calls = callsOf(messages[index]);
  const open = calls.filter(({ id }) => !answered.has(id));
  const asked = open.filter((call) => awaitsApproval(call, tools));
  const decisions = await askApproval(ctx, {
    calls: asked.map((call) => ({ ...call.function, description: toolOf(call, tools)?.description ?? "" })),
    tools: Object.fromEntries(tools.map(({ name, schema }) => [name, schema])),
  });
  const outcomes = open.map((call) => {
    const decision = decisions[asked.indexOf(call)];
    return decision ? decided(call, decision) : withoutApproval(call, tools);
  });

  // The stored reply shows the calls as they really ran.
  const ran = calls.map((call) => outcomes[open.indexOf(call)]?.call ?? call);
  const isEdited = ran.some((call, place) => call !== calls[place]);
  return [...(isEdited ? [{ ...messages[index], tool_calls: ran }] : []), ...start(ctx, caller, outcomes)];
}

function start(ctx: Ctx, { node, tools }: Caller, outcomes: Outcome[]): Message[] {
  const results: Message[] = [];
  let handoff: string | undefined;
  for (const { call, result } of outcomes) {
    const { id, function: called } = call;
    const tool = toolOf(call, tools);
    const message = { role: "tool", tool_call_id: id, name: called.name };
    if (result !== undefined) {
      results.push({ ...message, ...result });
    } else if (tool?.always_hands_off && handoff !== undefined) {
      // The host would follow only the first, and this one's result would say otherwise.
      const content = `This call was not made, since ${handoff} comes first and only one call can hand off.`;
      results.push({ ...message, content, status: "error" });
    } else if (tool?.mcp !== undefined && node !== undefined) {
      sendMcpCall(ctx, node, tool.mcp, call);
    } else {
      if (tool?.always_hands_off) handoff = called.name;
      // The host checks the arguments against the tool's schema before the tool runs.
      ctx.send(called.name, { id, arguments: called.arguments });
    }
  }
  // If no tool runs, none returns to this node, so it must run itself again for the model to see the results.
  if (results.length === outcomes.length && node !== undefined) ctx.goto(node);
  return results;
}

export function argumentsOf({ function: called }: ToolCall): JsonObject | undefined {
  // Some models write nothing at all for a tool that takes no arguments.
  const value = called.arguments.trim() === "" ? {} : tryParse(called.arguments);
  return isObject(value) ? value : undefined;
}

export function noSuchTool(name: string, tools: Tool[]): string {
  return `There is no tool named ${name}. The tools are: ${tools.map(({ name }) => name).join(", ")}.`;
}

const toolOf = (call: ToolCall, tools: Tool[]) => tools.find(({ name }) => name === call.function.name);

/** Whether a call needs approval and could run. */
function awaitsApproval(call: ToolCall, tools: Tool[]): boolean {
  return toolOf(call, tools)?.approve === true && argumentsOf(call) !== undefined;
}

/** The outcome of a call that nobody is asked about. */
function withoutApproval(call: ToolCall, tools: Tool[]): Outcome {
  const tool = toolOf(call, tools);
  if (tool === undefined) return refused(call, noSuchTool(call.function.name, tools));
  return tool.approve ? refused(call, BAD_ARGUMENTS) : { call };
}

function refused(call: ToolCall, content: string): Outcome {
  return { call, result: { content, status: "error" } };
}

function decided(call: ToolCall, decision: Decision): Outcome {
  switch (decision.type) {
    case "approve":
      return { call };
    case "reject":
      return refused(call, decision.declined);
    case "respond":
      return { call, result: { content: decision.message } };
    case "edit":
      return { call: { ...call, function: { name: decision.name, arguments: decision.arguments } } };
  }
}
