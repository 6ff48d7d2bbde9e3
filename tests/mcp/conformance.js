// Runs the conformance suite's command line on Node 20, whose `fs` has no `globSync`. No scenario calls that function.

import * as fs from "node:fs";
import { register } from "node:module";

const asModule = (source) => `data:text/javascript,${encodeURIComponent(source)}`;

if (!("globSync" in fs)) {
  const fullFs = asModule(`
    export * from "node:fs";
    export function globSync() { throw new Error("this command needs Node 22"); }`);
  register(
    asModule(`
      export const resolve = (name, context, next) =>
        next(name === "fs" && context.parentURL.includes("/conformance/dist/") ? ${JSON.stringify(fullFs)} : name, context);`),
  );
}
await import("@modelcontextprotocol/conformance/dist/index.js");
