/** What `std:chat` and `std:agent` send to a model. */

import type { ChatRequest, Ctx, Frozen, Json, Message } from "osier";
import { fillText, type State } from "./settings.ts";

export interface ModelSettings {
  model: string;
  system: string;
  /** How many of the latest messages the model sees. */
  history: number;
  /** Any other fields of the request, such as `temperature`. */
  options: Record<string, Json>;
}

export const MODEL_SETTINGS = ["model", "system", "history", "options"] as const;

export function request(config: Partial<ModelSettings>, state: State, ctx: Ctx, messages: Frozen<Message>[]): ChatRequest {
  const system = config.system === undefined ? [] : [{ role: "system", content: fillText(config.system, state, ctx) }];
  return { ...config.options, model: config.model, messages: [...system, ...messages] };
}

/** The latest messages, made whole: chat APIs refuse a result without its call, and a call without its result. */
export function recent(ctx: Ctx, history = ctx.count("messages")): Frozen<Message>[] {
  const messages = ctx.tail("messages", history);
  const whole: Frozen<Message>[] = [];
  let unanswered: string[] = [];
  // A run that was abandoned or cancelled leaves calls that never got their results.
  const giveUp = () => {
    whole.push(...unanswered.map((id) => ({ role: "tool", tool_call_id: id, content: "The call was not completed." })));
  };
  for (const message of messages) {
    if (message.role !== "tool") {
      giveUp();
      unanswered = message.tool_calls?.map((call) => call.id) ?? [];
      whole.push(message);
    } else if (unanswered.includes(message.tool_call_id ?? "")) {
      unanswered.splice(unanswered.indexOf(message.tool_call_id ?? ""), 1);
      whole.push(message);
    }
  }
  giveUp();
  return whole;
}
