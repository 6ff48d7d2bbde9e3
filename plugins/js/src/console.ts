/** `console`, which writes to the task's log. */

import host from "osier:node/host@0.1.0";
import { describe } from "./errors";

const MAX_DEPTH = 6;

/** What the top level printed. It runs once, ahead of time, but belongs in the log of every task. */
let earlyPrints = "";
let taskStarted = false;

export function printedEarly(): string {
  return earlyPrints;
}

export function startLog(withEarlyPrints: boolean): void {
  taskStarted = true;
  if (withEarlyPrints && earlyPrints) host.log(earlyPrints);
}

export function inspect(value: unknown, parents: unknown[] = []): string {
  if (typeof value === "string") return parents.length > 0 ? JSON.stringify(value) : value;
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return `[Function ${value.name}]`;
  if (typeof value !== "object" || value === null || value instanceof RegExp) return String(value);
  if (value instanceof Error) return describe(value);
  if (value instanceof Promise) return "[Promise]";
  if (parents.includes(value)) return "[Circular]";
  if (parents.length > MAX_DEPTH) return "…";
  const inner = (item: unknown) => inspect(item, [...parents, value]);
  if (Array.isArray(value)) return `[${value.map(inner).join(", ")}]`;
  if (Symbol.iterator in value && !("next" in value)) {
    return `${value.constructor?.name} ${inner([...(value as Iterable<unknown>)])}`;
  }
  if ("toJSON" in value && typeof value.toJSON === "function") return inner(value.toJSON());
  const entries = Object.entries(value).map(([key, item]) => `${key}: ${inner(item)}`);
  if (entries.length > 0) return `{ ${entries.join(", ")} }`;
  return Symbol.toStringTag in value ? `[${value[Symbol.toStringTag]}]` : "{}";
}

function print(...values: unknown[]): void {
  const [first, ...rest] = values;
  const fill = (specifier: string) => (rest.length > 0 ? inspect(rest.shift()) : specifier);
  const parts = typeof first === "string" ? [first.replace(/%[sdifoOj]/g, fill), ...rest] : values;
  write(`${parts.map((part) => inspect(part)).join(" ")}\n`);
}

export function write(text: string): void {
  if (taskStarted) host.log(text.toWellFormed());
  else earlyPrints += text.toWellFormed();
}

const PRINTING = ["log", "info", "debug", "warn", "error", "trace", "dir", "table", "group", "groupCollapsed"];
const SILENT = ["groupEnd", "time", "timeLog", "timeEnd", "count", "countReset", "clear"];

export const console = {
  ...Object.fromEntries(PRINTING.map((method) => [method, print])),
  ...Object.fromEntries(SILENT.map((method) => [method, () => {}])),
  assert(condition: unknown, ...values: unknown[]): void {
    if (!condition) print("Assertion failed:", ...values);
  },
};
