/** What a program can import. The builder adds a feature to a script that names it, which this one does for the program. */

import buffer from "node:buffer";
import crypto from "node:crypto";
import events from "node:events";
import fs from "node:fs";
import fsPromises from "node:fs/promises";
import path from "node:path";
import process from "node:process";
import timers from "node:timers/promises";
import url from "node:url";
import util from "node:util";

const MODULES = new Map<string, unknown>(Object.entries({ buffer, crypto, events, fs, path, process, url, util }))
  .set("fs/promises", fsPromises)
  .set("timers/promises", timers);

Object.assign(globalThis, { fetch, Intl });

export function requireModule(name: unknown): unknown {
  const found = MODULES.get(String(name).replace(/^node:/, ""));
  if (found) return found;
  throw new Error(`cannot find the module \`${name}\`; there are only ${[...MODULES.keys()].sort().join(", ")}`);
}

/** The module as `import` sees it. */
export function importModule(name: unknown): object {
  const exports = requireModule(name) as object;
  return Object.create(exports, { default: { value: exports } });
}
