/** Choosing which of a conversation's messages fit a budget. Only those, and a few before them, are read. */

import type { ChatRequest, Message } from "osier";
import { type Conversation, callsOf, isFromUser, readBack } from "./messages";
import { asMessages, type Summary, summaryIn } from "./summary";
import { tokensOf } from "./tokens";

export interface Budget {
  tokens: number;
  messages: number;
}

export interface History {
  messages: ChatRequest["messages"];
  /** A summary that was just made, which the reply must carry into the thread. */
  summary?: Summary;
}

/** How far back the user's latest message is looked for, once it no longer fits. */
const LOOK_BACK = 1024;

/** The latest messages that fit. They begin with a user's message, so that the model knows what it was asked. */
export function latest(conversation: Conversation, budget: Budget): History {
  const hasRequest = (read: Message[]) => read.length >= LOOK_BACK || read.some(isFromUser);
  const read = readBack(conversation, (read) => !fits(read, budget) && hasRequest(read));
  if (fits(read, budget)) return { messages: conversation.forRequest(read.length) };

  const start = firstKept(read, budget);
  const request = read.findLastIndex(isFromUser);
  if (request < 0 || request >= start) return { messages: conversation.forRequest(read.length - start) };
  // The turn itself is too long, so its middle is left out.
  const steps = read.slice(request + 1);
  const rest = { tokens: budget.tokens - tokensOf(read[request]), messages: budget.messages - 1 };
  return { messages: [read[request], ...conversation.forRequest(steps.length - firstKept(steps, rest))] };
}

/**
 * The latest summary and all that follows it. When those no longer fit, a new summary takes in all but half a budget
 * of messages. So one is made only now and then, and in between each request begins as the last did, which is what a
 * provider's prompt cache needs.
 */
export async function summarized(
  conversation: Conversation,
  budget: Budget,
  summarize: (dropped: Message[], earlier?: Summary) => Promise<Summary>,
): Promise<History> {
  const { summary, messages } = sinceSummary(conversation);
  const lead = summary === undefined ? [] : asMessages(summary, messages[0]);
  const half = { tokens: budget.tokens / 2, messages: budget.messages / 2 };
  const start = fits(messages, { ...budget, tokens: budget.tokens - total(lead) }) ? 0 : firstKept(messages, half);
  if (start === 0) return { messages: [...lead, ...conversation.forRequest(messages.length)] };
  const made = await summarize(messages.slice(0, start), summary);
  return {
    messages: [...asMessages(made, messages[start]), ...conversation.forRequest(messages.length - start)],
    summary: made,
  };
}

/** A summary is stored after all that it covers, so reading back finds it before it passes those. */
function sinceSummary(conversation: Conversation): { summary?: Summary; messages: Message[] } {
  const split = (read: Message[]) => {
    const summary = read.map(summaryIn).findLast((found) => found !== undefined);
    return { summary, start: summary === undefined ? 0 : read.findIndex(({ id }) => id === summary.through) + 1 };
  };
  const read = readBack(conversation, (read) => split(read).start > 0);
  const { summary, start } = split(read);
  return { summary, messages: read.slice(start) };
}

/**
 * Where the longest end of `messages` that fits begins: at a user's message if it has one, and never between a call
 * and its result. The last message, with its call if it is a result, is kept even if it does not fit.
 */
function firstKept(messages: Message[], budget: Budget): number {
  const callPlaces = new Map<string | undefined, number>();
  const needs = messages.map((message, place) => {
    for (const { id } of callsOf(message)) callPlaces.set(id, place);
    return message.role === "tool" ? (callPlaces.get(message.tool_call_id) ?? place) : place;
  });
  let start: number | undefined;
  let turnStart: number | undefined;
  let earliestNeeded = messages.length;
  let tokens = 0;
  for (let place = messages.length - 1; place >= 0; place--) {
    tokens += tokensOf(messages[place]);
    if (start !== undefined && (tokens > budget.tokens || messages.length - place > budget.messages)) break;
    earliestNeeded = Math.min(earliestNeeded, needs[place]);
    if (earliestNeeded < place || messages[place].role === "tool") continue;
    start = place;
    if (isFromUser(messages[place])) turnStart = place;
  }
  return turnStart ?? start ?? 0;
}

const total = (messages: Message[]) => messages.reduce((sum, message) => sum + tokensOf(message), 0);

const fits = (messages: Message[], budget: Budget) =>
  messages.length <= budget.messages && total(messages) <= budget.tokens;
