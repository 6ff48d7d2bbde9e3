/**
 * A chat as a conditional edge sees it, just after its node has added to it.
 *
 * Most edges look only at the last message or at the length, so the earlier messages are revived only if they are used.
 */

import type { Key } from "./keys";
import type { Message } from "./library";
import { readText, readValue } from "./state";

/** The key's messages followed by `added`, or undefined if one of those may replace or remove another. */
export function withAppended(key: Key, added: Message[]): Message[] | undefined {
  const text = readText(key.name);
  const ids = new Set(added.map((message) => message.id));
  if (text === null || ids.size < added.length) return undefined;
  // An id that needs escapes could be stored with others.
  const isNew = (id = "") => /^[\w.:-]+$/.test(id) && !text.includes(`"${id}"`);
  if (!added.every((message) => message._getType() !== "remove" && isNew(message.id))) return undefined;

  const earlier = sdk.callHost(() => sdk.host.count(key.name));
  let isFilled = false;
  const filled = (list: Message[]) => {
    if (!isFilled) for (const message of (readValue(key) as Message[]).concat(added)) list.push(message);
    isFilled = true;
    return list;
  };
  return new Proxy<Message[]>([], {
    get(list, name) {
      if (isFilled || typeof name === "symbol") return Reflect.get(list, name);
      if (name === "length") return earlier + added.length;
      // A method reaches the items through this proxy again.
      if (!/^\d+$/.test(name)) return Reflect.get(list, name);
      return Number(name) < earlier ? filled(list)[Number(name)] : added[Number(name) - earlier];
    },
    has: (list, name) => name in filled(list),
    ownKeys: (list) => Reflect.ownKeys(filled(list)),
    getOwnPropertyDescriptor: (list, name) => Reflect.getOwnPropertyDescriptor(filled(list), name),
    defineProperty: (list, name, descriptor) => Reflect.defineProperty(filled(list), name, descriptor),
    deleteProperty: (list, name) => Reflect.deleteProperty(filled(list), name),
    preventExtensions: (list) => Reflect.preventExtensions(filled(list)),
    set: (list, name, value) => Reflect.set(filled(list), name, value),
  });
}
