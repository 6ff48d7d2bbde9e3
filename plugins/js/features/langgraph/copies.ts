/** Notes how a node copies its state, so that a copy which it returns can be told from an update. */

import { isObject, type Values } from "./library";

/** The deep copies of the state that the node has made, each with its entries as they were then. */
export const clones = new Map<unknown, Values>();

/** The states that have been listed, which every way of copying does, each with the functions that did so. */
const listed = new Map<unknown, Set<unknown>>();
/** The entries of the state, once the node has turned it into JSON. */
let serialized: Values | undefined;

function noteClone<T>(clone: T): T {
  if (isObject(clone)) clones.set(clone, { ...clone });
  return clone;
}

/** Wraps `structuredClone` and `JSON.parse`, to note the results that are copies of the state. */
export function watchCloning(): void {
  const clone = Reflect.get(globalThis, "structuredClone");
  Reflect.set(globalThis, "structuredClone", function structuredClone(value: unknown, options?: object) {
    const result = clone(value, options);
    const listers = listed.get(value);
    if (!listers) return result;
    noteListing(value, listers);
    return noteClone(result);
  });
  const { parse } = JSON;
  JSON.parse = (text, reviver) => {
    const value = parse(text, reviver);
    if (!serialized || !isObject(value) || !(Object.keys(value)[0] in serialized)) return value;
    return isTextOf(serialized, value, text) ? noteClone(value) : value;
  };
}

export function noteSerializing(values: Values): void {
  serialized = values;
}

/** The state's entries are in the order that they were fetched, so they are first put in the order of `parsed`. */
function isTextOf(values: Values, parsed: Values, text: string): boolean {
  return text === JSON.stringify({ ...Object.fromEntries(Object.keys(parsed).map((name) => [name])), ...values });
}

/** Adds to `listers` the function that is listing the state's keys, and its caller. A wrapper may hide them. */
export function noteListing(state: unknown, listers: Set<unknown>): void {
  listed.set(state, listers);
  const errors = Error as { prepareStackTrace?: unknown };
  const { prepareStackTrace } = errors;
  errors.prepareStackTrace = (_: unknown, frames: { getFunction(): unknown }[]) => {
    // The first two frames are this function and the adapter's function that called it.
    for (const frame of frames.slice(2, 4)) listers.add(frame.getFunction());
    return "";
  };
  void new Error().stack;
  errors.prepareStackTrace = prepareStackTrace;
}
