/** The `ctx` argument. Each task has an instance of its own, so tasks never share this object. */

import host from "osier:node/host@0.1.0";
import type { Ctx, EmbedOptions, Json } from "osier";
import { callAsync, callHost, callSync } from "./calls";
import { http } from "./http";
import { parse, stringify } from "./json";
import { callModel } from "./model";

const MAX_U32 = 2 ** 32 - 1;

function lazy<T>(fetch: () => string): () => T {
  let fetched: [T] | undefined;
  return () => {
    fetched ??= [parse(callHost(fetch))];
    return fetched[0];
  };
}

/** The bindings trap on anything but a well-formed string, and a trap does not say which line made the call. */
function checkedName(value: unknown, what: string): string {
  if (typeof value !== "string") throw new TypeError(`expected the name of a ${what}, but got ${typeof value}`);
  if (!value.isWellFormed()) throw new TypeError(`the name of a ${what} has a lone surrogate`);
  return value;
}

const input = lazy<Json>(() => host.input());
const config = lazy<Record<string, Json>>(() => host.config());
const context = lazy<Record<string, Json>>(() => host.context());
const taskNames = lazy<Pick<Ctx, "thread" | "run" | "node"> & { caller?: string }>(() => host.task());

export const ctx: Ctx = {
  get input() {
    return input();
  },
  get config() {
    return config();
  },
  get context() {
    return context();
  },
  get thread() {
    return taskNames().thread;
  },
  get run() {
    return taskNames().run;
  },
  get node() {
    return taskNames().node;
  },
  get caller() {
    return taskNames().caller ?? null;
  },
  tail(key, n) {
    const list = checkedName(key, "state key");
    if (!(n >= 0)) throw new RangeError(`\`tail\` takes a count of zero or more, not ${n}`);
    return parse(callHost(() => host.tail(list, Math.min(Math.floor(n), MAX_U32))));
  },
  count(key) {
    const list = checkedName(key, "state key");
    return callHost(() => host.count(list));
  },
  interrupt(question, options) {
    // A question with no deadline takes the short way, and `questions.map(ctx.interrupt)` passes an index here.
    if (typeof options !== "object" || Object.values(options ?? {}).every((value) => value === undefined))
      return parse(host.interrupt(stringify(question)));
    return callSync("interrupt", { ...options, question: question ?? null });
  },
  emit: (value) => host.emit(stringify(value)),
  goto(nodes) {
    for (const target of [nodes].flat().map((node) => checkedName(node, "node")))
      callHost(() => host.choose(target, null));
  },
  send(node, item) {
    const target = checkedName(node, "node");
    const text = stringify(item);
    callHost(() => host.choose(target, text));
  },
  sleep: (ms) => callAsync("sleep", ms),
  http,
  chat: (request) => callModel("chat", request),
  embed: (input: unknown, options?: EmbedOptions) => callModel<never>("embed", { ...options, input }),
  call: (node, input) => callAsync("call", { node: checkedName(node, "node"), input }),
  mcp: (server, tool, args = {}) => callAsync("mcp", { server, tool, arguments: args }),
  mcpTools: (server) => callAsync("mcp.tools", { server }),
  capability: (capability, request) => callAsync(checkedName(capability, "capability"), request),
  memory: {
    get: (namespace, key) => callSync("memory.get", { namespace, key }),
    put: (namespace, key, value, options) => callSync("memory.put", { ...options, namespace, key, value }),
    search: (namespace, query) => callSync("memory.search", { ...query, namespace }),
    delete: (namespace, key) => callSync("memory.delete", { namespace, key }),
  },
};
