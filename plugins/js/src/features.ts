/**
 * Runs the features that the builder added to a script, such as `fetch`, and gives them what they need of the SDK.
 *
 * Their source is in `../features`. They are not part of the interpreter, so a script pays only for those that it names.
 */

import host from "osier:node/host@0.1.0";
import { TextDecoderStream, TextEncoderStream } from "@exodus/bytes/encoding-lite.js";
import { callHost, callSync, cancel, settle, start } from "./calls";
import { inspect, write } from "./console";
import { stringify } from "./json";
import { asyncContext } from "./promise";
import { drawsClockOrRandomness } from "./varying";

const modules = new Map<string, object>();
/** Why each of these modules could not be bundled or loaded. */
const failedModules = new Map<string, unknown>();

/** An adapter for a library's graphs. Each name that it gives the host for a function has a `/` in it. */
export interface Graphs {
  /** The script's exports so far, if the adapter is why its top level has not finished. */
  exportsIfStopped(): object | undefined;
  /** Finds the graphs among the script's exports, once its top level has run. */
  prepare(module: Record<string, unknown>): void;
  describe(name: string): string;
  run(name: string): string;
  reduce(name: string, current: string | null, write: string): string;
}

export let graphs: Graphs | undefined;

/** What features do at two moments in a script's life. */
export const hooks = {
  /** The top level has run, and the tasks will start from what it left. */
  afterTopLevel: [] as (() => void)[],
  /** A task is about to run the top level again, so what it did the first time must be undone. */
  beforeRerun: [] as (() => void)[],
};

/** What the bundler and `await` look up on any module. */
const PROBES = new Set(["__esModule", "default", "then", "toJSON"]);

/** The global `sdk` of a feature's code. */
const sdk = {
  asyncContext,
  callHost,
  callSync,
  cancel,
  drawsClockOrRandomness,
  hooks,
  host,
  inspect,
  settle,
  start,
  stringify,
  TextDecoderStream,
  TextEncoderStream,
  write,

  defineGlobals(globals: Record<string, unknown>): void {
    for (const [name, value] of Object.entries(globals)) {
      // The bundler renames some classes, and libraries recognise them by name.
      if (typeof value === "function") Object.defineProperty(value, "name", { value: name });
      Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
    }
  },

  /** Provides the whole of one of Node.js's built-in modules. */
  defineModule(name: string, exports: object): void {
    modules.set(name, exports);
  },

  /** Provides a package that is imported by a computed name. If it fails to load, so does importing it. */
  defineLoadedModule(name: string, load: () => object): void {
    try {
      modules.set(name, load());
    } catch (error) {
      failedModules.set(name, error);
    }
  },

  provideGraphs(adapter: Graphs): void {
    graphs = adapter;
  },

  /** Provides part of a built-in module. Any other export is a function that fails with its name. */
  definePartialModule(name: string, exports: object): void {
    const missing = new Proxy(
      {},
      {
        get(plain, key) {
          if (typeof key === "symbol" || key in plain || PROBES.has(key)) return Reflect.get(plain, key);
          // A `function`, so that `new` reaches the error too.
          return function unavailable() {
            throw new Error(`a node's \`node:${name}\` has no \`${key}\`; it has ${Object.keys(exports).join(", ")}`);
          };
        },
      },
    );
    modules.set(name, Object.setPrototypeOf({ ...exports }, missing));
  },
};

export type Sdk = typeof sdk;

export function installFeatures(features: string, bundle: string): void {
  // All evaluated code has one file name. Blank lines keep these frames apart from the bundle's in a stack trace.
  const padding = "\n".repeat(bundle.split("\n").length + 1);
  // biome-ignore lint/security/noGlobalEval: the features are part of the script.
  globalThis.eval(`${padding}(sdk) => {"use strict";${features}\n}`)(sdk);
}

/** The bundle's `require`, which gets the imports that the bundler left out. */
export function requireModule(name: string): object {
  const found = modules.get(String(name).replace(/^node:/, ""));
  if (found) return found;
  if (failedModules.has(name)) throw failedModules.get(name);
  const message = `cannot find the module \`${name}\`; a node has only those that were bundled when it was built`;
  throw Object.assign(new Error(message), { code: "MODULE_NOT_FOUND" });
}
