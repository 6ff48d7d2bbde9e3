import type { Ctx, Json } from "osier";
import { parse as parseExactly } from "../js/src/json";
import { complete, MODEL_SETTINGS, type ModelSettings, recent, request } from "./conversation";
import { type Delta, fillText, type State, settings } from "./settings";

interface Settings extends ModelSettings {
  /** Sent in place of the conversation. */
  prompt: string;
  /** The key that gets the reply's content, in place of `messages` getting the reply. */
  to: string;
  /** A JSON Schema for the reply, which `to` then gets parsed. */
  schema: Json;
}

/** Asks a model once. */
export async function chat(state: State, ctx: Ctx): Promise<Delta> {
  const config = settings<Settings>(ctx, [...MODEL_SETTINGS, "prompt", "to", "schema"]);
  const { prompt, to, schema } = config;
  const messages = prompt === undefined ? recent(config) : [{ role: "user", content: fillText(prompt, state, ctx) }];
  const reply = await complete(ctx, config, { schema, ...request(config, state, ctx, messages) });
  if (to === undefined) return { messages: [reply] };
  return { [to]: schema === undefined ? reply.content : parseExactly(reply.content ?? "") };
}
