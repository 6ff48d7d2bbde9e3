/** Telling JSON values apart. */

import type { Json } from "osier";
import { parse, stringify } from "../js/src/json";

export type JsonObject = Record<string, Json>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** The value of JSON text, or `undefined` if it is not JSON or could not be written again, as with `1e999`. */
export function tryParse(text: string): Json | undefined {
  try {
    const value = parse<Json>(text);
    stringify(value);
    return value;
  } catch {
    return undefined;
  }
}
