/** The `ctx` argument. Each task has an instance of its own, so one object serves. */

import host from "osier:node/host@0.1.0";
import URLSearchParams from "core-js-pure/actual/url-search-params";
import type { Ctx, HttpRequest, Json } from "osier";
import { ask, callAsync, callSync } from "./calls";
import { parse, stringify } from "./json";

const MAX_U32 = 2 ** 32 - 1;

function lazy<T>(fetch: () => string): () => T {
  let fetched: [T] | undefined;
  return () => {
    fetched ??= [parse(ask(fetch))];
    return fetched[0];
  };
}

/** The bindings trap on a value of the wrong type, which would lose the line. */
function name(value: unknown, what: string): string {
  if (typeof value !== "string") throw new TypeError(`expected the name of a ${what}, but got ${typeof value}`);
  return value.toWellFormed();
}

function withTextBody(request: HttpRequest): HttpRequest {
  const body = request?.body;
  if (body == null || typeof body === "string") return request;
  const [type, text] =
    body instanceof URLSearchParams
      ? ["application/x-www-form-urlencoded", String(body)]
      : ["application/json", stringify(body)];
  const typed = Object.keys(request.headers ?? {}).some((header) => header.toLowerCase() === "content-type");
  return { ...request, headers: typed ? request.headers : { ...request.headers, "content-type": type }, body: text };
}

const input = lazy<Json>(() => host.input());
const config = lazy<Record<string, Json>>(() => host.config());
const context = lazy<Record<string, Json>>(() => host.context());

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
  tail(key, n) {
    const list = name(key, "state key");
    if (!(n >= 0)) throw new RangeError(`\`tail\` takes a count of zero or more, not ${n}`);
    return parse(ask(() => host.tail(list, Math.min(Math.floor(n), MAX_U32))));
  },
  count(key) {
    const list = name(key, "state key");
    return ask(() => host.count(list));
  },
  interrupt: (question) => parse(host.interrupt(stringify(question))),
  emit: (value) => host.emit(stringify(value)),
  goto(nodes) {
    for (const target of [nodes].flat().map((node) => name(node, "node"))) ask(() => host.choose(target, null));
  },
  send(node, item) {
    const [target, text] = [name(node, "node"), stringify(item)];
    ask(() => host.choose(target, text));
  },
  sleep: (ms) => callAsync("sleep", ms),
  http: (request) => callAsync("http", withTextBody(request)),
  chat: (request) => callAsync("chat", request),
  memory: {
    get: (namespace, key) => callSync("memory.get", { namespace, key }),
    put: (namespace, key, value, options) => callSync("memory.put", { ...options, namespace, key, value }),
    search: (namespace, query) => callSync("memory.search", { ...query, namespace }),
    delete: (namespace, key) => callSync("memory.delete", { namespace, key }),
  },
};
