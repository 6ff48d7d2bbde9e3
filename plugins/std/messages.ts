/** Reading a conversation, from its latest message back. */

import type { ChatRequest, Ctx, Message, ToolCall } from "osier";
import { stringify } from "../js/src/json";

export interface Conversation {
  /** Whether it is the thread's `messages`. */
  isStored: boolean;
  tail(count: number): Message[];
  /** The same for a request, and all of them without a `count`. */
  forRequest(count?: number): ChatRequest["messages"];
}

/** The thread's conversation. The host puts it in a request, so that its length costs the node nothing. */
export function storedConversation(ctx: Ctx): Conversation {
  return {
    isStored: true,
    tail: (count) => ctx.tail("messages", count),
    forRequest: (count) => [{ stored: "messages", last: count || undefined }],
  };
}

export function ownConversation(messages: Message[]): Conversation {
  const tail = (count = 0) => messages.slice(-count);
  return { isStored: false, tail, forRequest: tail };
}

/** The last messages of the conversation: enough to satisfy `isEnough`, or all. The cost follows how many. */
export function readBack(conversation: Conversation, isEnough: (messages: Message[]) => boolean): Message[] {
  for (let count = 8; ; count *= 2) {
    const messages = conversation.tail(count);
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
