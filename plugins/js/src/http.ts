/** `ctx.http`: converts request and response bodies to and from the JSON that the host takes. */

import { TextEncoder } from "@exodus/bytes/encoding-lite.js";
import URLSearchParams from "core-js-pure/actual/url-search-params";
import type { HttpRequest, HttpResponse } from "osier";
import { callAsync } from "./calls";
import { stringify } from "./json";

/** The host's reply. `body` is null if the bytes are not text. */
interface HostResponse {
  status: number;
  headers: Record<string, string>;
  body: string | null;
  body_base64?: string;
  repeated_headers?: Record<string, string[]>;
}

export function http(request: HttpRequest): Promise<HttpResponse> {
  return callAsync("http", encodeRequest(request), decodeResponse);
}

function encodeRequest(request: HttpRequest): object {
  const body = request?.body;
  if (body == null || typeof body === "string") return request;
  if (ArrayBuffer.isView(body))
    return withBytes(request, new Uint8Array(body.buffer, body.byteOffset, body.byteLength));
  if (body instanceof ArrayBuffer) return withBytes(request, new Uint8Array(body));
  if (body instanceof URLSearchParams) return withText(request, String(body), "application/x-www-form-urlencoded");
  return withText(request, stringify(body), "application/json");
}

function withBytes(request: HttpRequest, bytes: Uint8Array): object {
  return { ...request, body: undefined, body_base64: bytes.toBase64() };
}

function withText(request: HttpRequest, body: string, defaultType: string): object {
  const hasType = Object.keys(request.headers ?? {}).some((name) => name.toLowerCase() === "content-type");
  const headers = hasType ? request.headers : { ...request.headers, "content-type": defaultType };
  return { ...request, headers, body };
}

/** Adds only properties that are not enumerable, so the response can still be spread, or returned as JSON. */
function decodeResponse(response: HostResponse): HttpResponse {
  const { status, headers, body, body_base64, repeated_headers = {} } = response;
  const bytes = () =>
    body_base64 === undefined ? new TextEncoder().encode(body ?? "") : Uint8Array.fromBase64(body_base64);
  const headerValues = (name: string) => {
    const lowerCase = name.toLowerCase();
    if (Object.hasOwn(repeated_headers, lowerCase)) return [...repeated_headers[lowerCase]];
    return Object.hasOwn(headers, lowerCase) ? [headers[lowerCase]] : [];
  };
  Object.defineProperties(response, { bytes: { value: bytes }, headerValues: { value: headerValues } });
  if (body === null) {
    const get = () => {
      const type = headers["content-type"] ?? "none";
      throw new TypeError(
        `the response's body is not text (status ${status}, content-type ${type}); read it with \`response.bytes()\``,
      );
    };
    Object.defineProperty(response, "body", { get, enumerable: false });
  }
  return response as unknown as HttpResponse;
}
