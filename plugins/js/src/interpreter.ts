/** The exports of the `interpreter` world. */

import "./globals";
import host from "osier:node/host@0.1.0";
import {
  dropPostponed,
  hasPostponedCalls,
  hasPostponedUnsafeRequest,
  postponingCalls,
  settle,
  startPostponed,
} from "./calls";
import { inspect, printedEarly, startLog } from "./console";
import { ctx } from "./ctx";
import { causeMessages } from "./errors";
import { graphs, hooks, installFeatures, requireModule } from "./features";
import { parse, stringify } from "./json";
import { setSourceMap } from "./source-map";
import { state } from "./state";
import { usesClockOrRandomness } from "./varying";

type Exported = (first: unknown, second: unknown) => unknown;

/** A smaller script fits in the room that the interpreter's own heap leaves. */
const LARGE_SCRIPT_BYTES = 64 << 10;
const DECODED_AT_ONCE = 32 << 10;

const sdkGlobals = new Set(Reflect.ownKeys(globalThis));
const exported = new Map<string, Exported>();
/** A top level that reads the clock or draws random numbers, and so cannot run just once for all tasks. */
let perTaskTopLevel: (() => unknown) | undefined;
let hasUnsafeTopLevel = false;
/** What `fillHoles` has put in them. */
const filling: unknown[] = [];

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
  const module = finishTopLevel(topLevel());
  graphs?.prepare(module as Record<string, unknown>);
  settle(undefined);
  for (const [name, value] of Object.entries(typeof module === "function" ? { default: module } : (module ?? {}))) {
    if (typeof value === "function") exported.set(name, value as Exported);
  }
}

/** The module's exports. A top level that uses `await` gives a promise of them. */
function finishTopLevel(module: unknown): unknown {
  if (!(module instanceof Promise)) {
    settle(undefined);
    return module;
  }
  let finished: { exports: unknown } | undefined;
  module.then((exports) => {
    finished = { exports };
  });
  settle(undefined);
  const exports = finished ? finished.exports : graphs?.exportsIfStopped();
  if (exports) return exports;
  throw "the top level awaits a request or a timer, but it runs ahead of any task; await that inside a node's function";
}

/**
 * `script` has three parts, with a NUL after each of the first two: a source map, the code of the features that the
 * script uses, and code that leaves the module's exports in `__exports`.
 */
export function load(script: Uint8Array): void {
  try {
    const first = script.indexOf(0);
    const second = script.indexOf(0, first + 1);
    setSourceMap(decode(script.subarray(0, first)));
    const code = decode(script.subarray(second + 1));
    if (second > first + 1) {
      installFeatures(decode(script.subarray(first + 1, second)), code);
      for (const name of Reflect.ownKeys(globalThis)) sdkGlobals.add(name);
    }
    // biome-ignore lint/security/noGlobalEval: running the script is this function's job.
    const compiled = globalThis.eval(`(function __topLevel(require) {${code}\nreturn __exports})`);
    runTopLevel(() => compiled(requireModule));
    if (graphs) fillHoles();
    if (script.length > LARGE_SCRIPT_BYTES) postponeCollection(4 << 20);
  } catch (thrown) {
    throw printedEarly() + errorMessage(thrown);
  }
}

/** Runs the top level ahead of the tasks, and decides whether each of them must run it again. */
function runTopLevel(topLevel: () => unknown): void {
  const varies = postponingCalls(() => usesClockOrRandomness(() => evaluate(topLevel)));
  hasUnsafeTopLevel = hasPostponedCalls && hasPostponedUnsafeRequest();
  for (const hook of hooks.afterTopLevel) hook();
  if (!varies) return;
  dropPostponed();
  const addedGlobals = Reflect.ownKeys(globalThis).filter((name) => !sdkGlobals.has(name));
  perTaskTopLevel = () => {
    // A library may keep what it drew in a global, and use that again when it is loaded a second time.
    for (const name of addedGlobals) Reflect.deleteProperty(globalThis, name);
    for (const hook of hooks.beforeRerun) hook();
    return topLevel();
  };
}

/** UTF-8 by way of built-in functions, which are several times as fast as `TextDecoder`. Pieces keep the heap small. */
function decode(bytes: Uint8Array): string {
  const pieces: string[] = [];
  for (let start = 0, end = 0; start < bytes.length; start = end) {
    end = start + DECODED_AT_ONCE;
    while ((bytes[end] & 0xc0) === 0x80) end++;
    pieces.push(decodeURIComponent(escape(atob(bytes.subarray(start, end).toBase64()))));
  }
  return pieces.join("");
}

export function functions(): string[] {
  return [...exported.keys()];
}

export function describe(name: string): string {
  try {
    if (!graphs) throw `\`${name}\` is not a graph, since the script does not import \`@langchain/langgraph\``;
    if (hasUnsafeTopLevel)
      throw "the top level sends a request, which every task would send again; move it into a node";
    return graphs.describe(name);
  } catch (thrown) {
    throw errorMessage(thrown);
  }
}

export function run(name: string): string {
  try {
    startLog(!perTaskTopLevel);
    if (perTaskTopLevel) evaluate(perTaskTopLevel);
    else if (hasPostponedCalls) startPostponed();
    if (graphs && name.includes("/")) return graphs.run(name);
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
    if (graphs && name.includes("/")) return graphs.reduce(name, current, write);
    const next = settle(find(name)(current == null ? undefined : parse(current), parse(write)));
    if (next === undefined) throw "the reducer returned nothing; return the key's new value";
    return stringify(next);
  } catch (thrown) {
    throw errorMessage(thrown);
  }
}

/**
 * Grows the heap ahead of the tasks, and leaves at least `bytes` until the next garbage collection. A collection
 * touches every page, and the host must restore each page that a task touches.
 */
function postponeCollection(bytes: number): void {
  void [new ArrayBuffer(bytes), {}];
}

/**
 * Takes up the small free blocks that a large library has left all over the heap, so that a task's objects lie on few
 * pages. It matters for a graph, whose steps may be much shorter than the reset of those pages.
 */
function fillHoles(): void {
  for (let length = 1024; length > 0; length -= 8) {
    for (let count = length > 256 ? 20 : 400; count > 0; count--) filling.push("x".repeat(length));
  }
  for (let count = 0; count < 20_000; count++) filling.push({});
}

postponeCollection(2 << 20);
