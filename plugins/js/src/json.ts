/** JSON that loses nothing: big integers stay exact, and what has no JSON form is an error. */

const LONG_INTEGER = /(?<![.\d])\d{16}/;

export function parse<T>(text: string): T {
  if (text.length < 16 || !LONG_INTEGER.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_key, value, { source = "" }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value,
  ) as T;
}

export function stringify(value: unknown): string {
  try {
    // A replacer is slow, and each thing that `exact` refuses leaves one of these marks.
    const text = JSON.stringify(value) ?? "null";
    if (!text.includes("null") && !text.includes("{}") && !text.includes("\\ud")) return text;
  } catch {
    // A BigInt, most likely. Any other error comes again below.
  }
  return JSON.stringify(value, exact) ?? "null";
}

function exact(key: string, value: unknown): unknown {
  if (typeof value === "bigint") return JSON.rawJSON(value.toString());
  const problem = key.isWellFormed() ? problemWith(value) : "named with a lone surrogate, which is not Unicode text";
  if (problem) throw new TypeError(`${key ? `\`${key.toWellFormed()}\`` : "the value"} is ${problem}`);
  return value;
}

function problemWith(value: unknown): string | undefined {
  if (typeof value === "number") return Number.isFinite(value) ? undefined : `${value}, which JSON cannot hold`;
  if (typeof value === "string") {
    return value.isWellFormed() ? undefined : "a string with a lone surrogate, which is not Unicode text";
  }
  if (value instanceof Promise) return "a promise; `await` it first";
  if (value instanceof Set) return "a Set, which JSON cannot hold; use `[...set]`";
  if (value instanceof Map) return "a Map, which JSON cannot hold; use `Object.fromEntries(map)`";
  return undefined;
}
