// JSON whose numbers keep every digit, however large.

const exact = JSON as JSON & { rawJSON?(text: string): unknown; isRawJSON?(value: unknown): boolean };

function keepDigits(_key: string, value: unknown, context?: { source?: string }): unknown {
  const isRounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return isRounded && context?.source && exact.rawJSON ? exact.rawJSON(context.source) : value;
}

export const parse = (text: string): unknown => JSON.parse(text, keepDigits);

/** Parses what a person typed into the field called `field`. */
export function parseField(field: string, text: string): unknown {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${field} is not JSON: ${(error as Error).message}`);
  }
}

/** Plain words need no quotes. What opens as a list or an object must be one, so that a slip is not sent as text. */
export function jsonOrText(text: string): unknown {
  if (/^\s*[[{]/.test(text)) return parseField("That", text);
  try {
    return parse(text);
  } catch {
    return text;
  }
}

export const pretty = (value: unknown): string => JSON.stringify(value, null, 2) ?? "";

/** A string as it is, and anything else as JSON. */
export const plain = (value: unknown): string => (typeof value === "string" ? value : pretty(value));

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !exact.isRawJSON?.(value);
}

/** A key's value. A key may be called `constructor`, so the prototype must not answer. */
export const own = (values: Record<string, unknown>, key: string) =>
  Object.hasOwn(values, key) ? values[key] : undefined;
