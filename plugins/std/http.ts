import type { Ctx, Json } from "osier";
import { parse as parseExactly } from "../js/src/json";
import { type Delta, fill, fillText, type State, settings } from "./settings";

interface Settings {
  url: string;
  method: string;
  headers: Record<string, string>;
  body: Json;
  /** The key that gets the response's body, parsed if it is JSON. */
  to: string;
}

/** Makes one request. A status of 400 or more fails the task, so that `retry` and `on_error` apply. */
export async function http(state: State, ctx: Ctx): Promise<Delta> {
  const { url, method, headers = {}, body, to } = settings<Settings>(ctx, ["url", "method", "headers", "body", "to"]);
  if (url === undefined) throw new Error("`config` needs a `url`");
  const response = await ctx.http({
    url: fillText(url, state, ctx, asUrlPart),
    method: method ?? (body === undefined ? "GET" : "POST"),
    headers: Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, fillText(value, state, ctx)])),
    body: body === undefined ? undefined : fill(body, state, ctx),
  });
  if (response.status >= 400) throw new Error(`the server answered ${response.status}: ${response.body.slice(0, 200)}`);
  if (to === undefined) return {};
  const isJson = /[/+]json\b/.test(response.headers["content-type"] ?? "") && response.body !== "";
  return { [to]: isJson ? parseExactly(response.body) : response.body };
}

/** A value stays one segment or one parameter. Dots cannot be escaped in a path, so those that would climb are refused. */
function asUrlPart(text: string): string {
  if (text === "." || text === "..") throw new Error(`"${text}" cannot be put in a URL`);
  return encodeURIComponent(text);
}
