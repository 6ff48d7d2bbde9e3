/** Reading a node's `config`, and filling in the `{{state.key}}` placeholders in it. */

import type { Ctx, Json } from "osier";
import { stringify } from "../js/src/json";

export type State = Readonly<Record<string, unknown>>;
export type Delta = Record<string, unknown>;

/** The node's `config`, checked for unknown names, so that a misspelt setting is an error. */
export function settings<Config>(ctx: Ctx, known: readonly (keyof Config & string)[]): Partial<Config> {
  const unknown = Object.keys(ctx.config).find((name) => !(known as readonly string[]).includes(name));
  if (unknown !== undefined) {
    throw new Error(`unknown setting \`${unknown}\` in \`config\`; the settings are ${known.join(", ")}`);
  }
  return ctx.config as Partial<Config>;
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

function lookUp(path: string, state: State, ctx: Ctx): unknown {
  const [root, ...steps] = path.split(".");
  let value: unknown;
  if (root === "state") value = state;
  else if (root === "input" || root === "context") value = ctx[root];
  for (const step of steps) value = (value as State | undefined)?.[step];
  if (value === undefined) {
    throw new Error(`{{${path}}} has no value; a placeholder begins with state, input or context`);
  }
  return value;
}

function asText(value: unknown): string {
  return typeof value === "string" ? value : stringify(value);
}
