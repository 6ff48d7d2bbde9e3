/** The model call that `std:chat` and `std:agent` share. */

import type { ChatRequest, Ctx, Json, Message, StoredMessages } from "osier";
import { fillText, type State } from "./settings";

export interface ModelSettings {
  model: string;
  system: string;
  /** How many of the latest messages the model sees. */
  history: number;
  /** Any other fields of the request, such as `temperature`. */
  options: Record<string, Json>;
}

export const MODEL_SETTINGS = ["model", "system", "history", "options"] as const;

export function request(
  config: Partial<ModelSettings>,
  state: State,
  ctx: Ctx,
  messages: ChatRequest["messages"],
): ChatRequest {
  const system = config.system === undefined ? [] : [{ role: "system", content: fillText(config.system, state, ctx) }];
  return { ...config.options, model: config.model, messages: [...system, ...messages] };
}

/** The conversation, which the host reads, so that its length costs the node nothing. */
export function recent({ history }: Partial<ModelSettings>): StoredMessages[] {
  if (history !== undefined && !(Number.isInteger(history) && history > 0)) {
    throw new Error("`history` is a whole number of messages, 1 or more");
  }
  return [{ stored: "messages", last: history }];
}

/** The request fields that cap a reply's length. */
const CAPS = ["max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"];

/**
 * Asks the model, and returns the message to store. A filtered reply is an error. So is a cut one, unless the node's
 * `options` asked for the cap. The message keeps its `finish_reason` only if that is abnormal.
 */
export async function complete(ctx: Ctx, { options }: Partial<ModelSettings>, request: ChatRequest): Promise<Message> {
  const reply = await ctx.chat(request);
  const { finish_reason: reason = "stop", ...message } = reply;
  if (reason === "stop" || reason === "tool_calls") return message;

  const fail = (what: string, advice: string) =>
    new Error(`the model's reply ${what} (finish_reason "${reason}")${advice}`);
  if (reason.startsWith("content_filter")) throw fail("was stopped by the endpoint's content filter", "");
  if (reason !== "length") throw fail("was cut off by the endpoint", "");
  if (reply.tool_calls?.length) {
    throw fail("was cut off in its tool calls", ", so none was run; allow more tokens with `options.max_tokens`");
  }
  // Some servers take a negative cap to mean that there is none.
  if (!CAPS.some((cap) => Number(options?.[cap]) > 0)) {
    throw fail("was cut off", "; set `options.max_tokens` to allow more tokens, and to accept a reply that reaches it");
  }
  return reply;
}
