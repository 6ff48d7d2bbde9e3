/** Reading a node's `config`, and filling in the `{{state.key}}` placeholders in it. */

import type { Ctx, Json } from "osier";
import { stringify } from "../js/src/json";

export type State = Readonly<Record<string, unknown>>;
export type Delta = Record<string, unknown>;

/** The node's `config`, checked for unknown names, so that a misspelt setting is an error. */
export function settings<Config>(ctx: Ctx, known: readonly (keyof Config & string)[]): Partial<Config> {
  checkNames(ctx.config, known, "config");
  return ctx.config as Partial<Config>;
}

export function checkNames(table: object, known: readonly string[], where: string): void {
  const unknown = Object.keys(table).find((name) => !known.includes(name));
  if (unknown !== undefined) {
    throw new Error(`unknown setting \`${unknown}\` in \`${where}\`; the settings are ${known.join(", ")}`);
  }
}

const PLACEHOLDER = /\{\{\s*([^{}]+?)\s*\}\}/g;

/** Replaces each placeholder with its value as text, escaped by `encode`. */
export function fillText(template: string, state: State, ctx: Ctx, encode = (text: string) => text): string {
  return template.replace(PLACEHOLDER, (_, path: string) => encode(asText(lookUp(path, state, ctx))));
}

/** As `fillText`, at every depth. A string that is one placeholder becomes that value, whatever its type. */
export function fill(template: Json, state: State, ctx: Ctx): unknown {
  if (typeof template === "string") {
    const [first] = template.matchAll(PLACEHOLDER);
    return first?.[0] === template ? lookUp(first[1], state, ctx) : fillText(template, state, ctx);
  }
  if (Array.isArray(template)) return template.map((item) => fill(item, state, ctx));
  if (template === null || typeof template !== "object") return template;
  return Object.fromEntries(Object.entries(template).map(([name, value]) => [name, fill(value, state, ctx)]));
}

/** The value at a path. As in the graph file's `${NAME:-text}`, what follows `:-` stands in for a missing one. */
function lookUp(placeholder: string, state: State, ctx: Ctx): unknown {
  const [path, ...fallback] = placeholder.split(":-");
  const [root, ...steps] = path.trimEnd().split(".");
  let value: unknown;
  if (root === "state") value = state;
  else if (root === "input" || root === "context") value = ctx[root];
  const hasRoot = value !== undefined;
  for (const step of steps) value = (value as State | undefined)?.[step];
  if (hasRoot && fallback.length > 0) return value ?? fallback.join(":-").trimStart();
  if (value === undefined) {
    throw new Error(`{{${path}}} has no value; a placeholder begins with state, input or context`);
  }
  return value;
}

function asText(value: unknown): string {
  return typeof value === "string" ? value : stringify(value);
}
