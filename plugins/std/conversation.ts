/** The model call that `std:chat` and `std:agent` share. */

import type { ChatRequest, Ctx, Json, Message } from "osier";
import { type History, latest, summarized } from "./history";
import type { Conversation } from "./messages";
import { checkNames, fillText, type State } from "./settings";
import { SUMMARY_PROMPT, summarize } from "./summary";
import { isObject } from "./values";

export interface ModelSettings {
  model: string;
  system: string;
  /** How many of the latest messages the model sees. */
  history: number;
  /** How many tokens those may come to. */
  history_tokens: number;
  /** Whether the model sees a summary of the messages before those. */
  summarize: boolean | Partial<SummarySettings>;
  /** Any other fields of the request, such as `temperature`. */
  options: Record<string, Json>;
}

interface SummarySettings {
  model: string;
  prompt: string;
  options: Record<string, Json>;
}

type Config = Partial<ModelSettings>;

export const MODEL_SETTINGS = ["model", "system", "history", "history_tokens", "summarize", "options"] as const;

export function request(config: Config, state: State, ctx: Ctx, messages: ChatRequest["messages"]): ChatRequest {
  const system = config.system === undefined ? [] : [{ role: "system", content: fillText(config.system, state, ctx) }];
  // The host refuses a model that the node is not granted, wherever its name came from.
  const model = config.model === undefined ? undefined : fillText(config.model, state, ctx);
  return { ...config.options, model, messages: [...system, ...messages] };
}

/** How often the budget is halved for an endpoint that finds the request too long. */
const MAX_HALVINGS = 2;

/** Calls `ask` with as much of the conversation as the settings allow. */
export async function withHistory<T>(
  config: Config,
  state: State,
  ctx: Ctx,
  conversation: Conversation,
  ask: (history: History) => Promise<T>,
): Promise<T> {
  const { history, history_tokens: tokens } = config;
  if (history !== undefined && !isCount(history)) throw new Error("`history` is a whole number of messages, 1 or more");
  if (tokens === undefined) {
    if (config.summarize) throw new Error("`summarize` needs `history_tokens`, which says when to summarize");
    // The host keeps a stored result with its call. A conversation of the node's own must keep its task as well.
    if (history === undefined || conversation.isStored) return ask({ messages: conversation.forRequest(history) });
    return ask(latest(conversation, { tokens: Number.POSITIVE_INFINITY, messages: history }));
  }
  if (!isCount(tokens)) throw new Error("`history_tokens` is a whole number of tokens, 1 or more");

  for (let halvings = 0; ; halvings++) {
    try {
      return await ask(await withinBudget(config, state, ctx, conversation, Math.ceil(tokens / 2 ** halvings)));
    } catch (error) {
      // Tokens are only estimated, so the endpoint has the last word.
      if ((error as { code?: string }).code !== "context_length_exceeded" || halvings === MAX_HALVINGS) throw error;
      console.warn("The request was too long for the model, and is made again with half the `history_tokens`.");
    }
  }
}

const isCount = (value: number) => Number.isInteger(value) && value > 0;

async function withinBudget(
  config: Config,
  state: State,
  ctx: Ctx,
  conversation: Conversation,
  tokens: number,
): Promise<History> {
  const budget = { tokens, messages: config.history ?? Number.POSITIVE_INFINITY };
  if (!config.summarize) return latest(conversation, budget);
  const given = config.summarize === true ? {} : config.summarize;
  if (!isObject(given as unknown))
    throw new Error("`summarize` is true, or a table of `model`, `prompt` and `options`");
  checkNames(given, ["model", "prompt", "options"], "config.summarize");

  const { model = config.model, prompt = SUMMARY_PROMPT, options } = given;
  const ask = (messages: Message[]) =>
    complete(ctx, { options }, { ...request({ model, options }, state, ctx, messages), stream: false });
  return summarized(conversation, budget, (dropped, earlier) =>
    summarize(dropped, earlier, { prompt: fillText(prompt, state, ctx), budget: tokens, ask }),
  );
}

/** The request fields that cap a reply's length. */
const CAPS = ["max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"];

/**
 * Asks the model, and returns the message to store. A filtered reply is an error. So is a cut one, unless the node's
 * `options` asked for the cap. The message keeps its `finish_reason` only if that is abnormal.
 */
export async function complete(ctx: Ctx, { options }: Config, request: ChatRequest): Promise<Message> {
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
