/** The globals that every script has, and that QuickJS lacks or that must go through the host. */

import { TextDecoder, TextEncoder } from "@exodus/bytes/encoding-lite.js";
import structuredClone from "core-js-pure/actual/structured-clone";
import URL from "core-js-pure/actual/url";
import URLSearchParams from "core-js-pure/actual/url-search-params";
import "./locale";
import { console } from "./console";
import { QueuedPromise, queueMicrotask } from "./promise";
import { crypto, random } from "./random";
import { HostDate, now, performance, timers } from "./time";

/** The built-in one waits on QuickJS's own promises. */
async function fromAsync(items: AsyncIterable<unknown>, map = (item: unknown, _index: number) => item) {
  const all: unknown[] = [];
  for await (const item of items) all.push(await map(item, all.length));
  return all;
}

const globals = {
  ...timers,
  console,
  crypto,
  Date: HostDate,
  performance,
  Promise: QueuedPromise,
  queueMicrotask,
  self: globalThis,
  structuredClone,
  TextDecoder,
  TextEncoder,
  URL,
  URLSearchParams,
};

for (const [name, value] of Object.entries(globals)) {
  Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
}
Object.assign(Array, { fromAsync });
Date.now = now;
Math.random = random;
// The SDK's own frames count against the limit too.
Error.stackTraceLimit = 40;
