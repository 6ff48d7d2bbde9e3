/** `fetch`. The host follows no redirect, so each hop is a call of its own, which the host checks against the grants. */

import { contentOf } from "./body";
import { Content } from "./content";
import { Exchange, type Hop, withCause } from "./exchange";
import { Headers } from "./headers";
import { Request, type RequestInit } from "./request";
import { createResponse, REDIRECT_STATUSES, type Response, STATUSES_WITHOUT_BODY } from "./response";

const MAX_REDIRECTS = 20;
/** The host writes these itself. */
const FRAMING_HEADERS = ["connection", "content-length", "host", "keep-alive", "transfer-encoding"];
const BODY_HEADERS = ["content-encoding", "content-language", "content-location", "content-type"];
const CREDENTIAL_HEADERS = ["authorization", "cookie", "proxy-authorization"];

export async function fetch(input: unknown, init?: RequestInit): Promise<Response> {
  // Node.js's message, which libraries look for. It is made now, so that its stack has the line that made the call.
  const failure = new TypeError("fetch failed");
  const request = new Request(input, init);
  const { signal, redirect } = request;
  signal.throwIfAborted();
  const url = withoutFragment(request.url);
  if (url.startsWith("data:")) return dataResponse(url, failure);

  const content = contentOf(request);
  const body = content && (await unlessAborted(content.readAll(), signal));
  const hop: Hop = { url, method: request.method, headers: request.headers, body };
  for (const name of FRAMING_HEADERS) hop.headers.delete(name);
  if (!hop.headers.has("accept")) hop.headers.set("accept", "*/*");

  for (let redirects = 0; ; redirects++) {
    signal.throwIfAborted();
    const exchange = new Exchange(hop, signal, failure);
    const { status, headers } = await exchange.head();
    const location = REDIRECT_STATUSES.includes(status) && redirect !== "manual" ? headers.get("location") : null;
    if (location === null) {
      const hasBody = hop.method !== "HEAD" && !STATUSES_WITHOUT_BODY.includes(status);
      const head = { status, type: "basic", url: hop.url, redirected: redirects > 0 };
      return createResponse(hasBody ? new Content(exchange) : undefined, headers, head);
    }
    exchange.cancel();
    try {
      if (redirect === "error") throw new Error(`${hop.url} redirects, and \`redirect\` is "error"`);
      if (redirects === MAX_REDIRECTS) throw new Error(`${url} redirects more than ${MAX_REDIRECTS} times`);
      follow(hop, status, location);
    } catch (cause) {
      throw withCause(failure, cause as Error);
    }
  }
}

/** Turns `hop` into the request that a redirect asks for. */
function follow(hop: Hop, status: number, location: string): void {
  const target = new URL(location, hop.url);
  if (!/^https?:$/.test(target.protocol)) throw new Error(`${hop.url} redirects to a URL that is not HTTP`);
  if (status === 303 ? hop.method !== "HEAD" : status < 303 && hop.method === "POST") {
    hop.method = "GET";
    hop.body = undefined;
    for (const name of BODY_HEADERS) hop.headers.delete(name);
  }
  if (target.origin !== new URL(hop.url).origin) {
    for (const name of CREDENTIAL_HEADERS) hop.headers.delete(name);
  }
  hop.url = withoutFragment(target.href);
}

function withoutFragment(url: string): string {
  return url.split("#", 1)[0];
}

function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    signal.addEventListener("abort", abort);
    work.then(resolve, reject).then(() => signal.removeEventListener("abort", abort));
  });
}

function dataResponse(url: string, failure: TypeError): Response {
  try {
    const [, type, base64, data] = /^data:([^,]*?)(; *base64)?,(.*)$/is.exec(url) ?? [];
    if (data === undefined) throw new Error("a `data:` URL needs a comma before its data");
    // A parsed URL is ASCII, so this gives one character for each byte.
    const binary = data.replace(/%[\da-f]{2}/gi, unescape);
    const content = new Content(Uint8Array.fromBase64(base64 ? binary : btoa(binary)));
    const headers = new Headers({ "content-type": type || "text/plain;charset=US-ASCII" });
    return createResponse(content, headers, { statusText: "OK", type: "basic", url });
  } catch (cause) {
    throw withCause(failure, cause as Error);
  }
}
