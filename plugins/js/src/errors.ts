/** Errors as the script's author should see them: with their own files and lines. */

import { originalPositionFor, TraceMap } from "@jridgewell/trace-mapping";

/** A frame of evaluated code, as opposed to the SDK's. */
const SCRIPT_FRAME = /^ *at (?:(.*) \()?<input>:(\d+):(\d+)\)?$/gm;
const SHOWN_FRAMES = 10;
const MAX_CAUSES = 16;

interface Frame {
  name?: string;
  line: number;
  column: number;
}

let sourceMap = "";
let decoded: TraceMap | undefined;

/** Keeps the map as text, since most tasks never need it. */
export function setSourceMap(text: string): void {
  sourceMap = text;
}

export function describe(error: Error): string {
  const frames = scriptFrames(error).flatMap(original).slice(0, SHOWN_FRAMES);
  const cause = error.cause instanceof Error ? [`caused by ${error.cause}`] : [];
  return [`${error.name}: ${error.message}`, ...frames, ...cause].join("\n");
}

/** The messages of an error and of its causes. The host finds its own errors among them, to give the failure a kind. */
export function causeMessages(thrown: unknown): string[] {
  const errors = [thrown];
  const messages: string[] = [];
  for (let index = 0; index < errors.length && index < MAX_CAUSES; index++) {
    const error = errors[index];
    if (typeof error === "string") messages.push(error.toWellFormed());
    if (!(error instanceof Error)) continue;
    messages.push(String(error.message).toWellFormed());
    if (error.cause !== undefined) errors.push(error.cause);
    if (error instanceof AggregateError) errors.push(...error.errors.slice(0, MAX_CAUSES));
  }
  return messages;
}

/** Where `error` arose within the bundle, innermost first. */
export function scriptFrames(error: Error): Frame[] {
  const found = [...String(error.stack).matchAll(SCRIPT_FRAME)];
  return found.map(([, name, line, column]) => ({ name, line: Number(line), column: Number(column) - 1 }));
}

function original({ name, ...position }: Frame): string[] {
  decoded ??= new TraceMap(sourceMap);
  const { source, line, column } = originalPositionFor(decoded, position);
  if (source === null) return [];
  const place = `${source}:${line}:${column + 1}`;
  return [name && !name.startsWith("<") ? `    at ${name} (${place})` : `    at ${place}`];
}
