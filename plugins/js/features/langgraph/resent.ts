/**
 * Works out what a node meant by a write that has what it read in it.
 *
 * LangGraph passes `return state`, or `[...state.log, item]`, to the reducer as it is, which doubles a sum or a list.
 * Here only what is new is written. Where it cannot be told that a write came from the state, it is left as it is.
 */

import { encode, toText } from "./codec";
import { clones } from "./copies";
import { invokedInputs, invokedKeys } from "./invoked";
import { fold, type Key, replaces } from "./keys";
import { isObject, type Message, type Values } from "./library";
import { isMessage } from "./messages";
import { readValue, State } from "./state";

/** Stands for a write that would change nothing. */
export const UNCHANGED = Symbol("unchanged");

/**
 * How a node came by what it returned: as the state itself, as a shallow or a deep copy, from a graph that it invoked
 * with the state, or key by key.
 */
export type Origin = "state" | "copy" | "clone" | "invoked" | "delta";

interface ReadList {
  list: unknown[];
  /** Its items as it was read, since the node may change it. */
  items: unknown[];
  wasCopied: boolean;
}

const readLists = new Map<string, ReadList>();

/** Fetches a key for a node. */
export function readForNode(key: Key): unknown {
  return watchList(key, readValue(key));
}

/**
 * The state that a sent item stands for, if it has the state's own values, as with `new Send("worker", state)`.
 * One number that equals the state's is no evidence. The sender may have set the keys that have no reducer.
 */
export function sentState(keys: Map<string, Key>, item: unknown): State | undefined {
  if (!isObject(item) || Object.getPrototypeOf(item) !== Object.prototype) return undefined;
  const shared = [...keys.values()].filter(({ name }) => item[name] !== undefined);
  const folded = shared.filter((key) => !replaces(key));
  if (folded.length === 0 || (shared.length === 1 && !Array.isArray(item[shared[0].name]))) return undefined;
  const readable = sdk.host.keys();
  if (!shared.every(({ name }) => readable.includes(name))) return undefined;
  if (!folded.every((key) => isSame(item[key.name], readValue(key)))) return undefined;
  return new State(new Map(shared.map((key) => [key.name, key])), (key) => watchList(key, item[key.name]), item);
}

/** Equal numbers or strings cannot be told apart, so a list of them notes being copied. */
function watchList(key: Key, value: unknown): unknown {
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

/** `source` is the node's function. */
export function originOf(update: unknown, state: State, source: unknown): Origin {
  if (update === state.proxy) return "state";
  if (!state.listers || !isObject(update)) return "delta";
  if (invokedInputs.get(update) === state.proxy) return "invoked";
  const sharesObject = ([name, value]: [string, unknown]) => isObject(value) && update[name] === value;
  for (const [clone, entries] of clones) {
    if (clone === update || Object.entries(entries).some(sharesObject)) return "clone";
  }
  // The node can have come by these only through a copy.
  const copied = [...state.fetched].filter(([name, value]) => value !== undefined && !state.used.has(name));
  if (copied.some(sharesObject)) return "copy";
  // With no object to go by, a node that only printed the state and wrote every key would look the same.
  const hasAllKeys = copied.every(([name]) => name in update);
  return hasAllKeys && [source, ...state.listers].some(spreadsParameter) ? "copy" : "delta";
}

/** The write that does what the node meant, or `UNCHANGED`. `source` is the node's function. */
export function withoutResent(key: Key, write: unknown, origin: Origin, state: State, source: unknown): unknown {
  if (!state.fetched.has(key.name)) {
    if (origin === "state" && key.reducer === "sum" && typeof write === "number" && readValue(key) !== 0) {
      throw unclearSum(key, "assigned to it without reading it, and returned the state");
    }
    return write;
  }
  const read = state.fetched.get(key.name);
  if (replaces(key)) {
    const isRead = write === read || origin === "clone";
    // A key that lasts for one step is kept by being written again.
    const isCarried = origin !== "delta" && key.scope !== "step" && isRead && isSame(write, readValue(key));
    return isCarried ? UNCHANGED : write;
  }
  const list = readLists.get(key.name);
  if (list && Array.isArray(write)) {
    const isSameList = write === read;
    if (key.reducer === "messages") return newMessages(key, write, list, isSameList);
    const isChangedInState = origin === "state" && state.used.has(key.name);
    const isCloned = origin === "clone" && [...clones.values()].some((entries) => entries[key.name] === write);
    if (isChangedInState || isCloned) return wholeList(key, write);
    if (origin === "clone" && isSame(write.slice(0, list.items.length), list.items)) return wholeList(key, write);
    return newItems(key, write, list, isSameList, origin);
  }
  if (origin === "delta") return write;
  const stored = readValue(key);
  const functions = [source, ...(state.listers ?? [])];
  const isFromOldValue =
    origin === "state" || origin === "invoked" || (state.used.has(key.name) && isDerived(key, functions));
  if (isSame(write, stored)) {
    const mayBeAmount = !isFromOldValue && write && !isObject(write);
    return mayBeAmount && isRestated(key, write, functions) ? write : UNCHANGED;
  }
  if (key.reducer === "merge" && origin === "state" && write === read) {
    const hasLostEntry = Object.keys(stored as Values).some((name) => !(name in (write as Values)));
    if (hasLostEntry) return { __overwrite__: write };
  }
  // Text that begins with all of the old text was made from it, even if through the copy.
  return isFromOldValue || typeof write === "string" ? changeOf(key, read, write) : write;
}

/** Whether a function copies a parameter into an object, as in `{ ...state }`. */
function spreadsParameter(source: unknown): boolean {
  return /^[^(]*\((?:\{[^}]*\.\.\.)?([\w$]+)\b.*?(\{\s*\.\.\.|assign\(\{\}, )\1\s*[,})]/s.test(String(source));
}

function patternOf({ name }: Key): string {
  return name.replace(/[^\w]/g, "\\$&");
}

/**
 * Whether the node makes a key's new value from the old one, as in `count: state.count + 1`, or through a variable.
 * Having read the key is not enough, since `if (state.count < 9) return { ...state, count: 1 }` adds 1.
 */
function isDerived(key: Key, functions: unknown[]): boolean {
  const [source, word] = [functions.join("\n"), patternOf(key)];
  const variables = [...source.matchAll(new RegExp(String.raw`(\w+) = [^;\n]*[."]${word}\b`, "g"))].map((it) => it[1]);
  const usesOld = String.raw`\b${word}(?:"?:|"\] =| =) (?:[^,;{}()\n]|\([^()]*\)|\()*?\b(?:${[word, ...variables].join("|")})\b`;
  return variables.includes(key.name) || new RegExp(usesOld).test(source);
}

/**
 * Whether the node put `value` in a copy that had it already, as `{ ...state, count: 1 }` does when the count is 1.
 * That leaves no trace at run time, so the source of the copying functions decides.
 */
function isRestated(key: Key, value: unknown, functions: unknown[]): boolean {
  if (isSame(fold(key, value, value), value)) return false;
  const source = functions.join("\n");
  const word = patternOf(key);
  // An object that begins with a spread, up to any of its own later entries.
  const entries = String.raw`\{\s*\.\.\.[\w$]+(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*?,\s*`;
  if (new RegExp(String.raw`[{,]\s*"?${word}"?:|${entries}${word}\s*[,}]|\.${word} = `).test(source)) return true;
  if (key.reducer === "sum" && new RegExp(String.raw`${entries}(?:\.\.\.|\[[^\]]*\]:)`).test(source)) {
    throw unclearSum(
      key,
      `returned a copy of the state with other entries spread over it, and its ${value} may be from either`,
    );
  }
  return false;
}

function unclearSum({ name }: Key, reason: string): string {
  return `cannot tell whether to add to \`${name}\`, since the node ${reason}; return only the keys that change, with the amount to add`;
}

/** The write that makes `list` the key's value, if its reducer would put it after the items that are there. */
function wholeList(key: Key, list: unknown[]): unknown {
  const stored = readValue(key) as unknown[];
  if (isSame(list, stored)) return UNCHANGED;
  if (key.reducer !== "append" && !(key.reducer === "custom" && wouldRepeat(key, list))) return list;
  return isSame(list.slice(0, stored.length), stored) ? list.slice(stored.length) : { __overwrite__: list };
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
