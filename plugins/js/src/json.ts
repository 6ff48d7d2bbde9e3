/** JSON that loses nothing: big integers stay exact, and a value that has no JSON form is an error. */

const LONG_INTEGER = /(?<![.\d])\d{16}/;

/** The host refuses values nested deeper than this. It also ends the search in a value that contains itself. */
const MAX_DEPTH = 100;

const { getPrototypeOf, prototype: objectPrototype } = Object;

export function parse<T>(text: string): T {
  if (text.length < 16 || !LONG_INTEGER.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_key, value, { source = "" }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value,
  ) as T;
}

export function stringify(value: unknown): string {
  // A replacer is slow, so plain data goes without one.
  if (isPlainData(value, 0)) {
    const text = JSON.stringify(value);
    // `JSON.stringify` escapes lone surrogates, and no other character from U+D000 up.
    if (!text.includes("\\ud")) return text;
  }
  return JSON.stringify(value, checkedValue) ?? "null";
}

/** Whether `value` is made only of plain objects, arrays, strings, finite numbers, booleans and null. */
function isPlainData(value: unknown, depth: number): boolean {
  if (typeof value !== "object") {
    return typeof value === "string" || (typeof value === "number" ? value - value === 0 : typeof value === "boolean");
  }
  if (value === null) return true;
  if (depth > MAX_DEPTH) return false;
  if (getPrototypeOf(value) === objectPrototype) {
    for (const key in value) {
      const item = (value as Record<string, unknown>)[key];
      if (typeof item !== "string" && item !== undefined && !isPlainData(item, depth + 1)) return false;
    }
    return true;
  }
  if (!Array.isArray(value) || "toJSON" in value) return false;
  for (let index = 0, length = value.length; index < length; index++) {
    const item = value[index];
    if (typeof item !== "string" && !isPlainData(item, depth + 1)) return false;
  }
  return true;
}

/** A replacer for `JSON.stringify`. `this[key]` is the value before its `toJSON` ran, and `value` is the one after. */
function checkedValue(this: Record<string, unknown>, key: string, value: unknown): unknown {
  if (typeof value === "bigint") return JSON.rawJSON(value.toString());
  const inList = Array.isArray(this);
  let problem: string | undefined;
  if (!key.isWellFormed()) {
    problem = "named with a lone surrogate, which is not Unicode text";
  } else if (value === undefined) {
    // An object's undefined entries are left out. A list's would become null.
    if (inList) problem = "undefined, which JSON cannot hold; use `null`";
  } else {
    problem = (typeof value === "object" && problemHiddenByToJson(this[key])) || problemWith(value);
  }
  if (problem === undefined) return value;
  const name = key === "" ? "the value" : `\`${key.toWellFormed()}\``;
  throw new TypeError(`${inList ? `item ${key} of a list` : name} is ${problem}`);
}

/** An invalid `Date` turns itself into null, and a `Buffer` into an object with a list of numbers. */
function problemHiddenByToJson(original: unknown): string | undefined {
  if (ArrayBuffer.isView(original)) return problemWith(original);
  if (original instanceof Date && Number.isNaN(original.getTime())) return "an invalid Date, which JSON cannot hold";
  return undefined;
}

function problemWith(value: unknown): string | undefined {
  switch (typeof value) {
    case "number":
      return Number.isFinite(value) ? undefined : `${value}, which JSON cannot hold`;
    case "string":
      return value.isWellFormed() ? undefined : "a string with a lone surrogate, which is not Unicode text";
    case "function":
    case "symbol":
      return `a ${typeof value}, which JSON cannot hold`;
    case "object":
      return value === null ? undefined : problemWithObject(value);
    default:
      return undefined;
  }
}

const ADVICE: Record<string, string> = {
  ArrayBuffer: "use `new Uint8Array(buffer).toBase64()`",
  Error: "use `error.message`",
  Map: "use `Object.fromEntries(map)`",
  RegExp: "use `String(pattern)`",
  Set: "use `[...set]`",
  Uint8Array: "use `bytes.toBase64()`",
};

/** Built-in types keep their contents where `JSON.stringify` cannot see them. A script's own classes pass. */
function problemWithObject(value: object): string | undefined {
  const type = objectPrototype.toString.call(value).slice("[object ".length, -1);
  if (type === "Object" || type === "Array") return undefined;
  if (type === "Number" || type === "String" || type === "Boolean") return problemWith(value.valueOf());
  if (type === "Promise") return "a promise; `await` it first";
  const advice = ADVICE[type] ?? (Symbol.iterator in value ? "use `Array.from(value)`" : "convert it to plain data");
  return `${/^[AEIO]/.test(type) ? "an" : "a"} ${type}, which JSON cannot hold; ${advice}`;
}
