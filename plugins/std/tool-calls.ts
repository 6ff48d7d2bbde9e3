/** Turning a reply's tool calls into tasks, once a person has decided on those that need approval. */

import type { Ctx, Json, Message, ToolCall } from "osier";
import { stringify } from "../js/src/json";
import type { Decision } from "./answers";
import { type Action, askApproval } from "./approval";
import { callsOf, readBack } from "./messages";
import { isObject, type JsonObject, tryParse } from "./values";

export interface Tool {
  name: string;
  description: string;
  schema: Json;
  approve: boolean;
}

/** The agent's own node, which it can run again only if it has tools. */
export interface Caller {
  node?: string;
  tools: Tool[];
}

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
  if (caller.node !== undefined && calls.some((call) => actionOf(call, caller.tools) !== undefined)) {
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
export function review(ctx: Ctx, caller: Caller, { ids, after }: Proposal): Message[] {
  const { tools } = caller;
  const isBefore = (message: Message) => message.id === after;
  const hasProposedId = (message: Message) => callsOf(message).some(({ id }) => ids.includes(id));
  const needsApproval = (message: Message) => callsOf(message).some((call) => actionOf(call, tools) !== undefined);
  const read = readBack(ctx, (read) => read.some(isBefore) || read.some(hasProposedId));
  const before = read.findLastIndex(isBefore);
  const messages = read.slice(before + 1);
  let index = messages.findLastIndex(hasProposedId);
  // An edit may have given the calls new ids.
  if (index < 0 && before >= 0) index = messages.findLastIndex(needsApproval);
  if (index < 0) return start(ctx, caller, []);

  const answered = new Set(messages.slice(index + 1).map((message) => message.tool_call_id));
  const calls = callsOf(messages[index]);
  const open = calls.filter(({ id }) => !answered.has(id));
  const actions = open.map((call) => actionOf(call, tools));
  const asked = actions.filter((action) => action !== undefined);
  const names = tools.map(({ name }) => name);
  const decisions = askApproval(ctx, asked, names);
  const outcomes = open.map((call, place) => {
    const action = actions[place];
    return action === undefined ? withoutApproval(call, tools) : decided(call, decisions[asked.indexOf(action)], tools);
  });

  // The stored reply shows the calls as they really ran.
  const ran = calls.map((call) => outcomes[open.indexOf(call)]?.call ?? call);
  const isEdited = ran.some((call, place) => call !== calls[place]);
  return [...(isEdited ? [{ ...messages[index], tool_calls: ran }] : []), ...start(ctx, caller, outcomes)];
}

function start(ctx: Ctx, { node }: Caller, outcomes: Outcome[]): Message[] {
  const results: Message[] = [];
  for (const { call, result } of outcomes) {
    const { id, function: called } = call;
    // The host checks the arguments against the tool's schema before the tool runs.
    if (result === undefined) ctx.send(called.name, { id, arguments: called.arguments });
    else results.push({ role: "tool", tool_call_id: id, name: called.name, ...result });
  }
  // If no tool runs, none returns to this node, so it must run itself again for the model to see the results.
  if (results.length === outcomes.length && node !== undefined) ctx.goto(node);
  return results;
}

function argumentsOf({ function: called }: ToolCall): JsonObject | undefined {
  // Some models write nothing at all for a tool that takes no arguments.
  const value = called.arguments.trim() === "" ? {} : tryParse(called.arguments);
  return isObject(value) ? value : undefined;
}

/** What a person is asked about a call, if it needs approval and could run. */
function actionOf(call: ToolCall, tools: Tool[]): Action | undefined {
  const tool = tools.find(({ name }) => name === call.function.name);
  const args = tool?.approve ? argumentsOf(call) : undefined;
  if (tool === undefined || args === undefined) return undefined;
  const { name, description } = tool;
  // `arguments` is as the model wrote it, since that text is what the tool will get.
  const plain = { question: `Allow ${name}?`, tool: name, arguments: call.function.arguments };
  return { name, args, description, plain };
}

/** The outcome of a call that nobody is asked about. */
function withoutApproval(call: ToolCall, tools: Tool[]): Outcome {
  const tool = tools.find(({ name }) => name === call.function.name);
  if (tool === undefined) {
    const names = tools.map(({ name }) => name).join(", ");
    return refused(call, `There is no tool named ${call.function.name}. The tools are: ${names}.`);
  }
  return tool.approve ? refused(call, "The call has bad arguments: they are not a JSON object.") : { call };
}

function refused(call: ToolCall, content: string): Outcome {
  return { call, result: { content, status: "error" } };
}

function decided(call: ToolCall, decision: Decision, tools: Tool[]): Outcome {
  switch (decision.type) {
    case "approve":
      return { call };
    case "reject":
      return refused(call, `A person declined this call${decision.reason ? `, saying: ${decision.reason}` : "."}`);
    case "respond":
      return { call, result: { content: decision.message } };
    case "replace":
      return { call: { ...call, function: { ...call.function, arguments: decision.arguments } } };
    case "edit": {
      const name = decision.name ?? call.function.name;
      const schema = tools.find((tool) => tool.name === name)?.schema;
      const args = withTypes(decision.args, schema, argumentsOf(call) ?? {});
      return { call: { ...call, function: { name, arguments: stringify(args) } } };
    }
  }
}

/**
 * Chat UIs send each edited argument as the text of its box. That is parsed where the schema allows no text or, if it
 * states no type, where the model gave something else.
 */
function withTypes(edited: JsonObject, schema: Json | undefined, proposed: JsonObject): JsonObject {
  const properties = isObject(schema) && isObject(schema.properties) ? schema.properties : {};
  const isText = (name: string) => {
    const property = properties[name];
    if (isObject(property) && property.type !== undefined) return [property.type].flat().includes("string");
    return typeof (proposed[name] ?? "") === "string";
  };
  const typed = (name: string, value: Json) => {
    const parsed = typeof value === "string" && !isText(name) ? tryParse(value) : undefined;
    return parsed === undefined ? value : parsed;
  };
  return Object.fromEntries(Object.entries(edited).map(([name, value]) => [name, typed(name, value)]));
}
