/** The `state` argument: fetched key by key, and read-only at every depth. */

import host from "osier:node/host@0.1.0";
import { callHost } from "./calls";
import { parse } from "./json";

/** Properties that `await`, `JSON.stringify` and the like look up on any object. They are not state reads. */
const PROBES = new Set(["then", "toJSON", ...Object.getOwnPropertyNames(Object.prototype)]);

const values = new Map<string, unknown>();
const views = new Map<object, object>();

function refuseWrite(): never {
  throw new TypeError(
    "state is read-only: return a delta instead, such as `return { key: value }`. To change a value, copy it first",
  );
}

const noWrites: ProxyHandler<object> = {
  set: refuseWrite,
  defineProperty: refuseWrite,
  deleteProperty: refuseWrite,
  setPrototypeOf: refuseWrite,
  preventExtensions: refuseWrite,
};

const readOnly: ProxyHandler<Record<PropertyKey, unknown>> = {
  ...noWrites,
  get: (target, key) => view(target[key]),
};

function view(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value;
  let known = views.get(value);
  if (!known) {
    known = new Proxy(value, readOnly);
    views.set(value, known);
  }
  return known;
}

function read(key: string): unknown {
  if (!values.has(key)) {
    const text = callHost(() => host.read(key));
    values.set(key, text == null ? undefined : view(parse(text)));
  }
  return values.get(key);
}

let keys: Set<string> | undefined;

function readable(): Set<string> {
  keys ??= new Set(host.keys());
  return keys;
}

function isSet(key: string | symbol): key is string {
  return typeof key === "string" && readable().has(key) && read(key) !== undefined;
}

export const state: object = new Proxy(
  {},
  {
    ...noWrites,
    get: (target, key) =>
      typeof key === "symbol" || (PROBES.has(key) && !readable().has(key)) ? Reflect.get(target, key) : read(key),
    has: (_target, key) => isSet(key),
    ownKeys: () => [...readable()],
    getOwnPropertyDescriptor: (_target, key) =>
      isSet(key) ? { value: read(key), enumerable: true, configurable: true } : undefined,
  },
);
