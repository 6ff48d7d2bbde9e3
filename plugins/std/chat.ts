import type { Ctx, Json } from "osier";
import { MODEL_SETTINGS, type ModelSettings, recent, request } from "./conversation.ts";
import { type Delta, fillText, type State, settings } from "./settings.ts";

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
  const messages = prompt === undefined ? recent(ctx, config.history) : [{ role: "user", content: fillText(prompt, state, ctx) }];
  const response_format = schema && { type: "json_schema", json_schema: { name: "reply", schema } };
  const reply = await ctx.chat({ response_format, ...request(config, state, ctx, messages) });
  if (to === undefined) return { messages: [reply] };
  try {
    return { [to]: schema === undefined ? reply.content : JSON.parse(reply.content ?? "") };
  } catch {
    throw new Error(`the model was asked for JSON, and replied: ${reply.content?.slice(0, 200)}`);
  }
}
