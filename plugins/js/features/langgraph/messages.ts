/** Converts between LangChain's message objects and their stored form, which is the one that its server sends. */

import { isObject, library, type Message, type Values } from "./library";

const CLASS_NAMES = {
  ai: "AIMessage",
  function: "FunctionMessage",
  generic: "ChatMessage",
  human: "HumanMessage",
  remove: "RemoveMessage",
  system: "SystemMessage",
  tool: "ToolMessage",
} as const;

type MessageType = keyof typeof CLASS_NAMES;

const TYPE_OF_ROLE = new Map<unknown, MessageType>([
  ["ai", "ai"],
  ["assistant", "ai"],
  ["developer", "system"],
  ["function", "function"],
  ["human", "human"],
  ["system", "system"],
  ["tool", "tool"],
  ["user", "human"],
]);

/** For each type, what every message of it inherits. */
const prototypes = new Map<unknown, object>();

/**
 * A constructor takes tens of microseconds, and a node may read hundreds of messages. So a stored message becomes one
 * in place, by inheriting from its class along with the fixed fields that the constructor would have set.
 */
export function prepareMessages(): void {
  // The bundler renames some classes, and programs tell messages apart by `constructor.name`.
  for (const [name, exported] of Object.entries(library.messages)) {
    if (/^[A-Z]\w*Message(Chunk)?$/.test(name)) Object.defineProperty(exported, "name", { value: name });
  }
  for (const [type, name] of Object.entries(CLASS_NAMES)) {
    const sample = new library.messages[name]({ content: "", id: "", role: "", tool_call_id: "" });
    const prototype = Object.create(library.messages[name].prototype, { lc_kwargs: LAZY_ARGUMENTS });
    for (const key of Reflect.ownKeys(sample)) {
      if (typeof key === "string" && (!key.startsWith("lc_") || key === "lc_kwargs")) continue;
      Object.defineProperty(prototype, key, { value: Reflect.get(sample, key), writable: true });
    }
    prototypes.set(type, prototype);
  }
}

/** The constructor's arguments, from which LangChain serialises and copies a message. */
const LAZY_ARGUMENTS = {
  get(this: Message): Values {
    const { type: _type, ...fields } = this;
    LAZY_ARGUMENTS.set.call(this, fields);
    return fields;
  },
  set(this: Message, value: Values): void {
    Object.defineProperty(this, "lc_kwargs", { value, writable: true, configurable: true, enumerable: true });
  },
};

export function isMessage(value: unknown): value is Message {
  return isObject(value) && typeof value._getType === "function";
}

/** The stored form, whose values are yet to be encoded. A chunk is stored as the whole message that it adds up to. */
export function dumpMessage(message: Message): Values {
  const type = message._getType();
  const dumped: Values = { type, content: message.content ?? "" };
  for (const key of Object.keys(message)) {
    if (!key.startsWith("lc_") && key !== "tool_call_chunks" && !(key in dumped)) dumped[key] = message[key];
  }
  dumped.additional_kwargs ??= {};
  dumped.response_metadata ??= {};
  if (type === "function") dumped.role = type;
  return dumped;
}

export function isDumpedMessage(value: Values): boolean {
  return (
    prototypes.has(value.type) && "content" in value && "additional_kwargs" in value && "response_metadata" in value
  );
}

/** Turns a stored message into an object of its class, in place. It may be in LangChain's form or in Osier's. */
export function reviveMessage(stored: Values): Message {
  let type = stored.type;
  if (!prototypes.has(type)) {
    type = TYPE_OF_ROLE.get(stored.role) ?? "generic";
    stored.type = type;
  }
  stored.content ??= "";
  stored.additional_kwargs ??= {};
  stored.response_metadata ??= {};
  if (stored.role === "developer") (stored.additional_kwargs as Values).__openai_role__ = "developer";
  if (type !== "generic") delete stored.role;
  if (type === "ai") reviveToolCalls(stored);
  return Object.setPrototypeOf(stored, prototypes.get(type) as object);
}

/** Rewrites calls that are in the chat APIs' form. */
function reviveToolCalls(message: Values): void {
  message.tool_calls ??= [];
  message.invalid_tool_calls ??= [];
  const calls = message.tool_calls as Values[];
  if (calls.length === 0 || !calls.some((call) => "function" in call)) return;
  message.tool_calls = calls.flatMap((call) => {
    if (!isObject(call.function)) return [call];
    const { name, arguments: text } = call.function;
    try {
      const args = typeof text === "string" ? JSON.parse(text) : (text ?? {});
      return [{ name, args, id: call.id, type: "tool_call" }];
    } catch (error) {
      const invalid = { name, args: text, id: call.id, error: String(error), type: "invalid_tool_call" };
      (message.invalid_tool_calls as Values[]).push(invalid);
      return [];
    }
  });
}

/** The messages that a write to a key of messages stands for. As in LangGraph, one without an id is given one. */
export function toMessages(write: unknown): Message[] {
  return (Array.isArray(write) ? write : [write]).map((like) => {
    const message = isMessage(like) ? like : library.messages.coerceMessageLikeToMessage(like);
    if (!message.id) {
      message.id = crypto.randomUUID();
      message.lc_kwargs.id = message.id;
    }
    return message;
  });
}
