/**
 * State is JSON, but programs keep other values in it. Each is stored as `{"__type__": NAME, "__value__": PLAIN}`.
 *
 * A client can write such a value too. So only the types here and the script's own classes are revived, and no code of
 * those classes runs.
 */

import { type Class, isObject, library, type Values } from "./library";
import { dumpMessage, isDumpedMessage, isMessage, reviveMessage } from "./messages";

/** The host refuses values nested deeper than this. It also ends the search in a value that contains itself. */
const MAX_DEPTH = 100;

const { getPrototypeOf, prototype: objectPrototype } = Object;
/** Taken before `watchCloning` wraps it. */
const { parse } = JSON;

const classNames = new Map<object, string>();
const classPrototypes = new Map<string, object>();

/** Makes the classes of the script's own files storable. */
export function addClasses(classes: Record<string, Class | false>): void {
  for (const [name, own] of Object.entries(classes)) {
    if (!own) continue;
    classNames.set(own.prototype, `class ${name}`);
    classPrototypes.set(`class ${name}`, own.prototype);
  }
}

const REVIVERS = new Map<unknown, (plain: never) => unknown>(
  Object.entries({
    bigint: (digits: string) => BigInt(digits),
    Date: (text: string | null) => new Date(text ?? Number.NaN),
    Document: (fields: Values) => new library.Document(fields),
    Error: ({ name, message }: Error) => Object.assign(new Error(message), { name }),
    Map: (entries: [unknown, unknown][]) => new Map(entries),
    number: (text: string) => Number(text),
    RegExp: ({ source, flags }: RegExp) => new RegExp(source, flags),
    Set: (items: unknown[]) => new Set(items),
    Uint8Array: (base64: string) => Uint8Array.fromBase64(base64),
    undefined: () => undefined,
    URL: (text: string) => new URL(text),
  }),
);

function typed(name: string, plain: unknown): Values {
  return { __type__: name, __value__: plain };
}

/** Plain data that stands for `value`. An object's undefined entries are left out, as in JSON. */
export function encode(value: unknown, depth = 0): unknown {
  switch (typeof value) {
    case "string":
    case "boolean":
      return value;
    case "number":
      return value - value === 0 ? value : typed("number", String(value));
    case "bigint":
      return typed("bigint", String(value));
    case "undefined":
      return typed("undefined", null);
    case "object":
      if (depth > MAX_DEPTH) throw new TypeError(`it contains itself, or is nested more than ${MAX_DEPTH} deep`);
      return value === null ? null : encodeObject(value, depth + 1);
    default:
      throw new TypeError(`a ${typeof value} cannot be stored`);
  }
}

function encodeObject(value: object, depth: number): unknown {
  if (Array.isArray(value)) return encodeItems(value, depth);
  const prototype = getPrototypeOf(value);
  if (prototype === objectPrototype || prototype === null) {
    const fields = encodeFields(value, depth);
    const looksTyped = "__type__" in fields || ("additional_kwargs" in fields && isDumpedMessage(fields));
    return looksTyped ? typed("object", fields) : fields;
  }
  if (isMessage(value)) return encodeFields(dumpMessage(value), depth);
  const ownClass = classNames.get(prototype);
  const isBuiltIn = value instanceof Error || value instanceof Map || value instanceof Set || value instanceof Date;
  if (ownClass !== undefined && !isBuiltIn) return typed(ownClass, encodeFields(value, depth));
  if (value instanceof Date) return typed("Date", value.toJSON());
  if (value instanceof Map) return typed("Map", encodeItems([...value], depth));
  if (value instanceof Set) return typed("Set", encodeItems([...value], depth));
  if (value instanceof Uint8Array) return typed("Uint8Array", value.toBase64());
  if (value instanceof RegExp) return typed("RegExp", { source: value.source, flags: value.flags });
  if (value instanceof URL) return typed("URL", value.href);
  if (value instanceof Error) return typed("Error", { name: value.name, message: value.message });
  if (value instanceof library.Document) return typed("Document", encodeFields(value, depth));
  if (getPrototypeOf(prototype) === objectPrototype && Reflect.ownKeys(prototype).length <= 1) {
    // Its class has no methods, so nothing is lost.
    return encodeObject({ ...value }, depth);
  }
  const advice =
    value instanceof Promise ? "`await` it first" : "keep plain data in state, and make the object from it";
  const { name, lc_name } = value.constructor as { name: string; lc_name?(): string };
  throw new TypeError(
    `an object of the class \`${lc_name?.call(value.constructor) ?? name}\` cannot be stored; ${advice}`,
  );
}

function encodeItems(items: unknown[], depth: number): unknown[] {
  const encoded = [];
  for (let index = 0; index < items.length; index++) encoded.push(encode(items[index], depth));
  return encoded;
}

function encodeFields(value: object, depth: number): Values {
  // With no prototype, a key called `__proto__` is like any other.
  const encoded: Values = Object.create(null);
  for (const key of Object.keys(value)) {
    const field = (value as Values)[key];
    if (field !== undefined) encoded[key] = encode(field, depth);
  }
  return encoded;
}

/** The JSON text of encoded data. */
export function toText(encoded: unknown): string {
  const text = JSON.stringify(encoded);
  // `JSON.stringify` escapes lone surrogates, which the SDK's function refuses by name.
  return text.includes("\\ud") ? sdk.stringify(encoded) : text;
}

/** The value that JSON text stands for. With `holdsMessages`, it is a list of messages in any stored form. */
export function decode(text: string, holdsMessages = false): unknown {
  const value = parse(text);
  if (!isObject(value)) return value;
  const hasTypes = text.includes('"__type__"');
  if (!holdsMessages || !Array.isArray(value)) {
    return hasTypes || text.includes('"additional_kwargs"') ? revive(value) : value;
  }
  for (let index = 0; index < value.length; index++) {
    const item = value[index];
    if (isObject(item) && ("role" in item || "type" in item)) reviveMessage(hasTypes ? reviveFields(item) : item);
  }
  return value;
}

/** Replaces the typed values and messages in parsed JSON, in place. */
export function revive(value: unknown): unknown {
  if (!isObject(value)) return value;
  if (!("__type__" in value && "__value__" in value)) {
    return isDumpedMessage(reviveFields(value)) ? reviveMessage(value) : value;
  }
  const { __type__: name, __value__: plain } = value;
  const fields = isObject(plain) ? reviveFields(plain) : plain;
  const prototype = classPrototypes.get(name as string);
  if (prototype !== undefined && isObject(fields)) return Object.setPrototypeOf(fields, prototype);
  const reviver = REVIVERS.get(name);
  return reviver ? reviver(fields as never) : fields;
}

function reviveFields(value: Values): Values {
  for (const key of Object.keys(value)) {
    if (typeof value[key] === "object") value[key] = revive(value[key]);
  }
  return value;
}

/** The JSON text of a question or an event, in which typed values are shown as a client sees them in state. */
export function toPlainText(value: unknown): string {
  const text = toText(encode(value));
  if (!text.includes('"__type__"')) return text;
  const unwrap = (_key: string, item: unknown) => (isObject(item) && "__value__" in item ? item.__value__ : item);
  return JSON.stringify(JSON.parse(text, unwrap));
}
