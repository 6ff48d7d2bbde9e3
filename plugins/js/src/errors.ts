/** Errors as the script's author should see them: with their own files and lines. */

import { originalPositionFor, TraceMap } from "@jridgewell/trace-mapping";

/** A frame of evaluated code, as opposed to the SDK's. */
const SCRIPT_FRAME = /^\s*at (?:(.*) \()?<input>:(\d+):(\d+)\)?$/;
const SHOWN_FRAMES = 10;

let sourceMap = "";
let decoded: TraceMap | undefined;

/** Keeps the map as text, since most tasks never need it. */
export function setSourceMap(text: string): void {
  sourceMap = text;
}

export function describe(error: Error): string {
  const frames = String(error.stack).split("\n").flatMap(original).slice(0, SHOWN_FRAMES);
  const cause = error.cause instanceof Error ? [`caused by ${error.cause}`] : [];
  return [`${error.name}: ${error.message}`, ...frames, ...cause].join("\n");
}

function original(frame: string): string[] {
  const [, name, row, offset] = SCRIPT_FRAME.exec(frame) ?? [];
  if (!row) return [];
  decoded ??= new TraceMap(sourceMap);
  const { source, line, column } = originalPositionFor(decoded, { line: Number(row), column: Number(offset) - 1 });
  if (source === null) return [];
  const place = `${source}:${line}:${column + 1}`;
  return [name && !name.startsWith("<") ? `    at ${name} (${place})` : `    at ${place}`];
}
