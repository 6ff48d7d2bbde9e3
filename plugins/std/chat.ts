import type { ChatRequest, Ctx, Json } from "osier";
import { parse as parseExactly } from "../js/src/json";
import { complete, MODEL_SETTINGS, type ModelSettings, request, withHistory } from "./conversation";
import { storedConversation } from "./messages";
import { type Delta, fillText, type State, settings } from "./settings";
import { carrying } from "./summary";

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
  if (config.summarize && (prompt !== undefined || to !== undefined)) {
    throw new Error(
      "`summarize` cannot go with `prompt` or `to`, since a summary is stored with a reply in `messages`",
    );
  }
  const ask = (messages: ChatRequest["messages"]) =>
    complete(ctx, config, { schema, ...request(config, state, ctx, messages) });
  const reply =
    prompt === undefined
      ? await withHistory(config, state, ctx, storedConversation(ctx), async ({ messages, summary }) =>
          carrying(await ask(messages), summary),
        )
      : await ask([{ role: "user", content: fillText(prompt, state, ctx) }]);
  if (to === undefined) return { messages: [reply] };
  return { [to]: schema === undefined ? reply.content : parseExactly(reply.content ?? "") };
}
