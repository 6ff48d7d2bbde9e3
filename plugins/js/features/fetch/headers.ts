/** `Headers`. */

export type HeadersInit = Iterable<Iterable<unknown>> | Record<string, unknown>;

export const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const OUTER_SPACE = /^[\t\n\r ]+|[\t\n\r ]+$/g;
const NOT_IN_VALUE = /[\0\n\r\u0100-\uffff]/;

function checkedName(name: unknown): string {
  if (!TOKEN.test(String(name))) throw new TypeError(`${JSON.stringify(String(name))} is not a header's name`);
  return String(name).toLowerCase();
}

function checkedValue(name: string, value: unknown): string {
  const text = String(value).replace(OUTER_SPACE, "");
  // The message leaves the value out, since it may be a credential.
  if (NOT_IN_VALUE.test(text))
    throw new TypeError(`the header \`${name}\` has a line break or a character past U+00FF`);
  return text;
}

/** Headers that the host received, which need no checks. */
export let receivedHeaders: (single: Record<string, string>, repeated?: Record<string, string[]>) => Headers;

export class Headers {
  #values = new Map<string, string[]>();

  static {
    receivedHeaders = (single, repeated = {}) => {
      const headers = new Headers();
      for (const name in single) headers.#values.set(name, [single[name]]);
      for (const name in repeated) headers.#values.set(name, repeated[name]);
      return headers;
    };
  }

  constructor(init?: HeadersInit) {
    if (init === undefined) return;
    if (typeof init !== "object" || init === null) throw new TypeError("headers are an object, or a list of pairs");
    if (#values in init) {
      for (const [name, values] of init.#values) this.#values.set(name, [...values]);
      return;
    }
    for (const pair of Symbol.iterator in init ? init : Object.entries(init)) {
      const items = typeof pair === "string" ? [] : [...pair];
      if (items.length !== 2) throw new TypeError("each header in a list is a pair of a name and a value");
      this.append(items[0], items[1]);
    }
  }

  append(name: unknown, value: unknown): void {
    const key = checkedName(name);
    this.#values.set(key, [...(this.#values.get(key) ?? []), checkedValue(key, value)]);
  }

  set(name: unknown, value: unknown): void {
    const key = checkedName(name);
    this.#values.set(key, [checkedValue(key, value)]);
  }

  delete(name: unknown): void {
    this.#values.delete(checkedName(name));
  }

  has(name: unknown): boolean {
    return this.#values.has(checkedName(name));
  }

  get(name: unknown): string | null {
    const key = checkedName(name);
    return this.#values.get(key)?.join(key === "cookie" ? "; " : ", ") ?? null;
  }

  getSetCookie(): string[] {
    return [...(this.#values.get("set-cookie") ?? [])];
  }

  entries(): IterableIterator<[string, string]> {
    const entries: [string, string][] = [];
    for (const name of [...this.#values.keys()].sort()) {
      const values = this.#values.get(name) as string[];
      if (name === "set-cookie") for (const value of values) entries.push([name, value]);
      else entries.push([name, values.join(name === "cookie" ? "; " : ", ")]);
    }
    return entries.values();
  }

  keys(): IterableIterator<string> {
    return Array.from(this.entries(), ([name]) => name).values();
  }

  values(): IterableIterator<string> {
    return Array.from(this.entries(), ([, value]) => value).values();
  }

  forEach(callback: (value: string, name: string, headers: Headers) => void, receiver?: unknown): void {
    for (const [name, value] of this.entries()) callback.call(receiver, value, name, this);
  }

  [Symbol.iterator](): IterableIterator<[string, string]> {
    return this.entries();
  }

  get [Symbol.toStringTag]() {
    return "Headers";
  }
}
