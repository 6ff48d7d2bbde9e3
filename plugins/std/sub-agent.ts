/** An agent that another node calls. Its conversation is its own, and lasts for its one task. */

import type { Ctx, Json, Message, ToolCall } from "osier";
import { stringify } from "../js/src/json";
import { callMcp } from "./mcp";
import { callsOf, ownConversation } from "./messages";
import { fillText, type State } from "./settings";
import { argumentsOf, BAD_ARGUMENTS, noSuchTool, type Tool } from "./tool-calls";
import { type TurnSettings, takeTurn, valueOfAnswer } from "./turn";
import { isObject } from "./values";

export interface SubAgentSettings extends TurnSettings {
  /** The first message, in place of the input. */
  prompt: string;
  /** How many replies the model may take to answer. */
  max_turns: number;
}

export const SUB_AGENT_SETTINGS = ["prompt", "max_turns"] as const;

const DEFAULT_MAX_TURNS = 25;

/**
 * Calls tools until the model answers, and returns that answer. The host asks for any approvals. After a pause the
 * journal gives back each reply and result, and so the conversation.
 */
export async function subAgent(given: Partial<SubAgentSettings>, state: State, ctx: Ctx): Promise<Json> {
  const { tools = [], to, max_turns: maxTurns = DEFAULT_MAX_TURNS } = given;
  if (!Number.isInteger(maxTurns) || maxTurns < 1) throw new Error("`max_turns` is a whole number, 1 or more");
  // A chat UI would show its tokens as a message of the thread.
  const config = { ...given, options: { stream: false, ...given.options } };
  const messages: Message[] = [];
  // A summary names the last message that it covers.
  const add = (message: Message) => messages.push({ ...message, id: `${messages.length}` });

  add({ role: "user", content: firstMessage(config, state, ctx) });
  for (let turn = 1; ; turn++) {
    const { reply, answer } = await takeTurn(config, state, ctx, ownConversation(messages));
    const calls = callsOf(reply);
    if (calls.length === 0) {
      const value = valueOfAnswer(config, answer);
      return to === undefined ? value : { [to]: value };
    }
    if (turn === maxTurns) throw new Error(`the agent has not answered within its \`max_turns\` of ${maxTurns}`);
    add(reply);
    for (const result of await Promise.all(calls.map((call) => run(ctx, tools, call)))) add(result);
  }
}

function firstMessage({ prompt }: Partial<SubAgentSettings>, state: State, ctx: Ctx): string {
  if (prompt !== undefined) return fillText(prompt, state, ctx);
  const { input } = ctx;
  if (input === null) throw new Error("the agent was called with no input, and has no `prompt`");
  const task = isObject(input) && Object.keys(input).length === 1 ? input.task : input;
  return typeof task === "string" ? task : stringify(input);
}

/** Makes a model's call, and returns the message that tells it the result, or why there is none. */
async function run(ctx: Ctx, tools: Tool[], call: ToolCall): Promise<Message> {
  const { name } = call.function;
  const message = { role: "tool", tool_call_id: call.id, name };
  const tool = tools.find((tool) => tool.name === name);
  if (tool === undefined) return { ...message, content: noSuchTool(name, tools), status: "error" };
  if (tool.mcp !== undefined) return callMcp(ctx, tool.mcp, call);
  const args = argumentsOf(call);
  if (args === undefined) return { ...message, content: BAD_ARGUMENTS, status: "error" };
  try {
    const result = await ctx.call(name, args);
    return { ...message, content: typeof result === "string" ? result : stringify(result) };
  } catch (error) {
    return { ...message, content: (error as Error).message, status: "error" };
  }
}
