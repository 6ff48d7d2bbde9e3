/** Reading stored messages, from the latest back. */

import type { Ctx, Message, ToolCall } from "osier";
import { stringify } from "../js/src/json";

/** The last messages of the conversation: enough to satisfy `isEnough`, or all. The cost follows how many. */
export function readBack(ctx: Ctx, isEnough: (messages: Message[]) => boolean): Message[] {
  for (let count = 8; ; count *= 2) {
    const messages = ctx.tail("messages", count);
    if (messages.length < count || isEnough(messages)) return messages;
  }
}

export const isFromUser = ({ role }: Message) => role === "user" || role === "human";

/** A message's tool calls. An edit may have stored them in LangChain's form, `{id, name, args}`. */
export function callsOf(message: Message): ToolCall[] {
  const calls = Array.isArray(message.tool_calls) ? message.tool_calls : [];
  return calls.map((call) => {
    const { name, args, type: _, ...rest } = call;
    const given = call.function?.arguments ?? args ?? {};
    const called = {
      name: call.function?.name ?? name,
      arguments: typeof given === "string" ? given : stringify(given),
    };
    return { ...rest, type: "function", function: called };
  });
}

/** A message's content as text, and how many parts it has besides, such as images. */
export function contentOf(message: Message): { text: string; attachments: number } {
  const content: unknown = message.content ?? "";
  if (!Array.isArray(content))
    return { text: typeof content === "string" ? content : stringify(content), attachments: 0 };
  const texts: string[] = [];
  for (const part of content) {
    if (typeof part?.text === "string") texts.push(part.text);
    else if (typeof part === "string") texts.push(part);
    else if (!/image|file|audio|video|document|media/.test(part?.type)) texts.push(stringify(part));
  }
  return { text: texts.join("\n"), attachments: content.length - texts.length };
}
