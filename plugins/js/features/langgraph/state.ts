/** The state that a node or a conditional edge is given: its own copy, fetched key by key. */

import { decode } from "./codec";
import { noteListing, noteSerializing } from "./copies";
import type { Key } from "./keys";
import type { Values } from "./library";
import { checkValue } from "./schemas";

const { host } = sdk;

/** A key's value as the step began, as JSON. It is `null` while the key is unset. */
export function readText(name: string): string | null {
  return sdk.callHost(() => host.read(name));
}

/** A new copy of a key's value as the step began. */
export function readValue(key: Key): unknown {
  const text = readText(key.name);
  const value = text === null ? undefined : decode(text, key.holdsMessages);
  if (key.schema && value !== undefined) checkValue(key.name, key.schema, value);
  return value;
}

/** It is also the handler of its proxy, which notes how the node uses the state. */
export class State implements ProxyHandler<Values> {
  readonly proxy: Values;
  /** What each key that was fetched held then. A key that is assigned before it is read is never fetched. */
  readonly fetched = new Map<string, unknown>();
  /** The keys that the node read itself, apart from copying them. */
  readonly used = new Set<string | symbol>();
  /** The functions that listed the keys, as `{ ...state }` does, if any did. */
  listers: Set<unknown> | undefined;
  /** The keys whose next read is part of a copy, since a copy asks whether a key is enumerable before it reads it. */
  #beingCopied: Set<string | symbol> | undefined;
  readonly #values: Values;
  readonly #isSent: boolean;
  readonly #keys: Map<string, Key>;
  readonly #read: (key: Key) => unknown;
  #assigned: Set<string | symbol> | undefined;

  /** With `sent`, it stands for that item, which has all of `keys`. */
  constructor(keys: Map<string, Key>, read: (key: Key) => unknown, sent?: Values) {
    this.#keys = keys;
    this.#read = read;
    this.#values = sent ?? {};
    this.#isSent = sent !== undefined;
    this.proxy = new Proxy(this.#values, this);
    if (sent) for (const name of keys.keys()) this.#fetch(sent, name);
  }

  /** The keys that the node has read or assigned, with what they hold now. */
  touched(): [string, unknown][] {
    const names = new Set([...this.fetched.keys(), ...(this.#assigned ?? [])]);
    const present = [...names].filter((name) => typeof name === "string" && name in this.#values) as string[];
    return present.map((name) => [name, this.#values[name]]);
  }

  #fetch(values: Values, name: string | symbol): Values {
    const key = this.#keys.get(name as string);
    if (key === undefined || this.fetched.has(key.name) || this.#assigned?.has(name)) return values;
    const value = this.#read(key);
    this.fetched.set(key.name, value);
    if (value !== undefined) values[key.name] = value;
    return values;
  }

  #fetchAll(values: Values): Values {
    // The graph file may let the node read fewer keys than its schema has.
    for (const name of host.keys()) this.#fetch(values, name);
    return values;
  }

  #assign(values: Values, name: string | symbol): Values {
    this.#assigned ??= new Set();
    this.#assigned.add(name);
    return values;
  }

  get(values: Values, name: string | symbol): unknown {
    if (name === "toJSON") noteSerializing(values);
    else if (!this.#beingCopied?.delete(name)) this.used.add(name);
    return this.#fetch(values, name)[name as string];
  }

  has(values: Values, name: string | symbol): boolean {
    return name in this.#fetch(values, name);
  }

  getOwnPropertyDescriptor(values: Values, name: string | symbol): PropertyDescriptor | undefined {
    this.#beingCopied?.add(name);
    return Reflect.getOwnPropertyDescriptor(this.#fetch(values, name), name);
  }

  /** In the order of the schema, whichever was fetched first. */
  ownKeys(values: Values): (string | symbol)[] {
    this.listers ??= new Set();
    this.#beingCopied ??= new Set();
    noteListing(this.proxy, this.listers);
    if (this.#isSent) return Reflect.ownKeys(values);
    this.#fetchAll(values);
    const declared = [...this.#keys.keys()].filter((name) => Object.hasOwn(values, name));
    return [...new Set([...declared, ...Reflect.ownKeys(values)])];
  }

  preventExtensions(values: Values): boolean {
    return Reflect.preventExtensions(this.#fetchAll(values));
  }

  set(values: Values, name: string | symbol, value: unknown): boolean {
    return Reflect.set(this.#assign(values, name), name, value);
  }

  defineProperty(values: Values, name: string | symbol, descriptor: PropertyDescriptor): boolean {
    return Reflect.defineProperty(this.#assign(values, name), name, descriptor);
  }

  deleteProperty(values: Values, name: string | symbol): boolean {
    return Reflect.deleteProperty(this.#assign(values, name), name);
  }
}
