/** The exports of the `interpreter` world. */

import "./globals";
import host from "osier:node/host@0.1.0";
import { TextDecoder } from "@exodus/bytes/encoding-lite.js";
import { settle } from "./calls";
import { inspect, printedEarly, startLog } from "./console";
import { ctx } from "./ctx";
import { causeMessages, setSourceMap } from "./errors";
import { parse, stringify } from "./json";
import { state } from "./state";
import { usesClockOrRandomness } from "./varying";

type Exported = (first: unknown, second: unknown) => unknown;

const exported = new Map<string, Exported>();
/** A top level that reads the clock or draws random numbers, and so cannot run just once for all tasks. */
let perTaskTopLevel: (() => unknown) | undefined;

/** The bindings turn a thrown string into the `err` of a result. */
function errorMessage(thrown: unknown): string {
  return inspect(thrown).toWellFormed();
}

function find(name: string): Exported {
  const found = name === "" && exported.size === 1 ? [...exported.values()][0] : exported.get(name || "default");
  if (found) return found;
  if (exported.size === 0) throw "the script exports no function; write `export function name(state, ctx) { … }`";
  const problem = name ? `exports no function \`${name}\`` : "has no default export, so add `#name` to its path";
  throw `the script ${problem}; it exports \`${functions().join("`, `")}\``;
}

function evaluate(topLevel: () => unknown): void {
  const module = topLevel();
  settle(undefined);
  for (const [name, value] of Object.entries(typeof module === "function" ? { default: module } : (module ?? {}))) {
    if (typeof value === "function") exported.set(name, value as Exported);
  }
}

/** `script` is a source map on one line, then code that leaves the module's exports in `__exports`. */
export function load(script: Uint8Array): void {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(script);
    const split = text.indexOf("\n");
    setSourceMap(text.slice(0, split));
    const code = text.slice(split + 1);
    // biome-ignore lint/security/noGlobalEval: running the script is this function's job.
    const topLevel = globalThis.eval(`() => {${code}\nreturn __exports}`);
    if (usesClockOrRandomness(code, () => evaluate(topLevel))) perTaskTopLevel = topLevel;
  } catch (thrown) {
    throw printedEarly() + errorMessage(thrown);
  }
}

export function functions(): string[] {
  return [...exported.keys()];
}

export function run(name: string): string {
  try {
    startLog(!perTaskTopLevel);
    if (perTaskTopLevel) evaluate(perTaskTopLevel);
    const delta = settle(find(name)(state, ctx));
    if (delta === state) throw "the node returned `state` itself; return a delta with only the keys that change";
    return delta == null ? "{}" : stringify(delta);
  } catch (thrown) {
    host.reportCauses(causeMessages(thrown));
    throw errorMessage(thrown);
  }
}

export function reduce(name: string, current: string | null, write: string): string {
  try {
    const next = settle(find(name)(current == null ? undefined : parse(current), parse(write)));
    if (next === undefined) throw "the reducer returned nothing; return the key's new value";
    return stringify(next);
  } catch (thrown) {
    throw errorMessage(thrown);
  }
}

// Grows the heap once, in the memory that all scripts share, and moves the next garbage collection
// far off. A collection touches every page, and the host must restore each page that a task touches.
void [new ArrayBuffer(2 << 20), {}];
