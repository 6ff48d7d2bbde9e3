/**
 * Works out what a node meant by a write that has what it read in it.
 *
 * LangGraph passes `return state`, or `[...state.log, item]`, to the reducer as it is, which doubles a sum or a list.
 * Here only what is new is written. Where it cannot be told that a write came from the state, it is left as it is.
 */

import { encode, toText } from "./codec";
import { invokedKeys } from "./invoked";
import { fold, type Key, replaces } from "./keys";
import { isObject, type Message } from "./library";
import { isMessage } from "./messages";
import { readValue, type State } from "./state";

/** Stands for a write that would change nothing. */
export const UNCHANGED = Symbol("unchanged");

/** How a node came by what it returned: as the state itself, as a copy with all its keys, or key by key. */
export type Origin = "state" | "copy" | "delta";

interface ReadList {
  list: unknown[];
  /** Its items as it was read, since the node may change it. */
  items: unknown[];
  wasCopied: boolean;
}

const readLists = new Map<string, ReadList>();

/** Fetches a key for a node. Equal numbers or strings cannot be told apart, so a list of them notes being copied. */
export function readForNode(key: Key): unknown {
  const value = readValue(key);
  if (replaces(key) || !Array.isArray(value)) return value;
  const read = { list: value, items: value.slice(), wasCopied: false };
  readLists.set(key.name, read);
  if (value.length === 0 || isObject(value[0])) return value;
  for (const method of [Symbol.iterator, "concat", "slice"] as const) {
    function copy(this: unknown[], ...args: unknown[]): unknown {
      read.wasCopied = true;
      return Reflect.apply(Array.prototype[method], this, args);
    }
    Object.defineProperty(value, method, { value: copy, writable: true, configurable: true });
  }
  return value;
}

function isSame(first: unknown, second: unknown): boolean {
  return first === second || toText(encode(first)) === toText(encode(second));
}

/** The write that does what the node meant, or `UNCHANGED`. `source` is the node's function. */
export function withoutResent(key: Key, write: unknown, origin: Origin, state: State, source: unknown): unknown {
  if (!state.fetched.has(key.name)) return write;
  const read = state.fetched.get(key.name);
  if (replaces(key)) {
    // A key that lasts for one step is kept by being written again.
    const isCarried = origin !== "delta" && key.scope !== "step" && write === read && isSame(write, readValue(key));
    return isCarried ? UNCHANGED : write;
  }
  const list = readLists.get(key.name);
  if (list && Array.isArray(write)) {
    const isSameList = write === read;
    if (key.reducer === "messages") return newMessages(key, write, list, isSameList);
    return newItems(key, write, list, isSameList, origin);
  }
  if (origin === "delta") return write;
  // In `{ ...state, count: 1 }` the 1 is an amount to add, even when the count is 1.
  const isStated = origin === "copy" && !isObject(write) && statesKey(source, key.name);
  if (isStated) return statesKey(source, key.name, true) ? changeOf(key, read, write) : write;
  return isSame(write, readValue(key)) ? UNCHANGED : changeOf(key, read, write);
}

/** Whether a function copies its first parameter into an object, as in `{ ...state }`. */
export function copiesState(source: unknown): boolean {
  return /^[^(]*\(([\w$]+)\b.*?(\{\s*\.\.\.|assign\(\{\}, )\1\s*[,})]/s.test(String(source));
}

/** Whether a function has `name: value` in it or, with `fromItself`, such as `name: state.name + 1`. */
function statesKey(source: unknown, name: string, fromItself = false): boolean {
  const word = name.replace(/[^\w]/g, "\\$&");
  const value = fromItself ? `\\s*(?:[\\w$]+\\.)?${word} [+-] ` : "";
  return new RegExp(`[{,]\\s*"?${word}"?:${value}`).test(String(source));
}

/** The write that makes `value` the key's new value, if its reducer would add it to the old one. */
function changeOf(key: Key, read: unknown, value: unknown): unknown {
  const isAddable = typeof value === typeof read && (typeof value === "number" || typeof value === "string");
  if (!isAddable || fold(key, read, value) !== (read as string) + value) return value;
  if (typeof value === "string") return value.startsWith(read as string) ? value.slice((read as string).length) : value;
  const difference = value - (read as number);
  return (read as number) + difference === value ? difference : { __overwrite__: value };
}

/** Whether `write` is the list that the node read of a key, with any more items after it. */
export function extendsRead(name: string, write: unknown): boolean {
  const read = readLists.get(name);
  if (!read || !Array.isArray(write) || !beginsWith(write, read.items)) return false;
  return write === read.list || isObject(read.items[0]) || (read.wasCopied && write.length > read.items.length);
}

function beginsWith(list: unknown[], items: unknown[]): boolean {
  return items.length <= list.length && items.every((item, index) => item === list[index]);
}

function newItems(key: Key, write: unknown[], read: ReadList, isSameList: boolean, origin: Origin): unknown {
  const { items } = read;
  if (!beginsWith(write, items)) return isSameList && key.reducer === "append" ? { __overwrite__: write } : write;
  if (items.length === 0) return isSameList && write.length === 0 ? UNCHANGED : write;
  if (!(extendsRead(key.name, write) || invokedKeys?.has(key.name))) return write;
  const added = write.slice(items.length);
  // `{ log: [state.log[0]] }` repeats an item on purpose.
  if (added.length === 0 && !isSameList && origin === "delta" && !invokedKeys?.has(key.name)) return write;
  if (key.reducer === "custom" && !wouldRepeat(key, write)) return write;
  if (!isSame(items, readValue(key))) return { __overwrite__: write };
  return added.length > 0 ? added : UNCHANGED;
}

/** Whether the program's own reducer would put all of `write` after the items that are there. */
function wouldRepeat(key: Key, write: unknown[]): boolean {
  const doubled = [...(readValue(key) as unknown[]), ...write];
  return isSame(fold(key, readValue(key), [...write]), doubled);
}

/** A known id replaces its message, so nothing would be doubled. Leaving out those that are unchanged saves space. */
function newMessages(key: Key, write: unknown[], { items }: ReadList, isSameList: boolean): unknown {
  const indexes = new Map(items.map((message, index) => [message, index]));
  if (isSameList) {
    const kept = write.filter((message) => indexes.has(message));
    const isAppended = kept.length === items.length && kept.every((_, index) => write[index] === items[index]);
    if (!isAppended) return { __overwrite__: write };
  }
  if (!write.some((message) => indexes.has(message))) return write;
  if (write.some((message) => isMessage(message) && message._getType() === "remove")) return write;
  const stored = readValue(key) as Message[];
  const changed = write.filter((message) => !isSame(message, stored[indexes.get(message) ?? -1]));
  return changed.length > 0 ? changed : UNCHANGED;
}
