import type { Ctx, Json } from "osier";
import { parse as parseExactly } from "../js/src/json";
import { type Delta, fill, fillText, type State, settings } from "./settings";

interface Settings {
  url: string;
  method: string;
  headers: Record<string, string>;
  body: Json;
  /** A body of bytes, in base64, in place of `body`. */
  body_base64: string;
  /** The key that gets the response's body, parsed if it is JSON. */
  to: string;
  /** The key that gets the exact bytes of the response's body, in base64. */
  to_base64: string;
}

/** Makes one request. A status of 400 or more fails the task, so that `retry` and `on_error` apply. */
export async function http(state: State, ctx: Ctx): Promise<Delta> {
  const config = settings<Settings>(ctx, ["url", "method", "headers", "body", "body_base64", "to", "to_base64"]);
  const { url, method, headers = {}, to, to_base64 } = config;
  if (url === undefined) throw new Error("`config` needs a `url`");
  const body = requestBody(config, state, ctx);
  const response = await ctx.http({
    url: fillText(url, state, ctx, asUrlPart),
    method: method ?? (body === undefined ? "GET" : "POST"),
    headers: Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, fillText(value, state, ctx)])),
    body,
  });
  // A body that is not text is left out of a copy, and reading it from the response itself would throw.
  const { body: text }: { body?: string } = { ...response };
  if (response.status >= 400) {
    const start = text === undefined ? "(a body that is not text)" : text.slice(0, 200).toWellFormed();
    throw new Error(`the server answered ${response.status}: ${start}`);
  }

  const delta: Delta = {};
  if (to !== undefined) {
    if (text === undefined) throw new Error("the response's body is not text; store it with `to_base64`, not `to`");
    const isJson = /[/+]json\b/.test(response.headers["content-type"] ?? "") && text !== "";
    delta[to] = isJson ? parseExactly(text) : text;
  }
  if (to_base64 !== undefined) delta[to_base64] = response.bytes().toBase64();
  return delta;
}

function requestBody({ body, body_base64 }: Partial<Settings>, state: State, ctx: Ctx): unknown {
  if (body_base64 === undefined) return body === undefined ? undefined : fill(body, state, ctx);
  if (body !== undefined) throw new Error("`config` takes `body` or `body_base64`, not both");
  const encoded = fillText(body_base64, state, ctx);
  try {
    return Uint8Array.fromBase64(encoded);
  } catch {
    throw new Error("`body_base64` is not valid base64");
  }
}

/** Escapes a value so that it stays one path segment or parameter. `.` and `..` cannot be escaped, so they are refused. */
function asUrlPart(text: string): string {
  if (text === "." || text === "..") throw new Error(`"${text}" cannot be put in a URL`);
  return encodeURIComponent(text);
}
