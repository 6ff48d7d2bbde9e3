/** What `std:chat` and `std:agent` send to a model. */

import type { ChatRequest, Ctx, Json, StoredMessages } from "osier";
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
