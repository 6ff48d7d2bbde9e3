/** What `Request` and `Response` share. */

import { type Chunk, Content, sourceOf, toBytes, toText } from "./content";
import { decodeForm, encodeMultipart } from "./forms";
import type { Headers } from "./headers";

/** The content of `body`. Its type goes into `headers`, unless they have one. */
export function extractContent(body: unknown, headers: Headers): Content {
  const [content, type] = contentAndType(body);
  if (type && !headers.has("content-type")) headers.set("content-type", type);
  return content;
}

function contentAndType(body: unknown): [Content, string?] {
  if (typeof body !== "object" || body === null) return [new Content(String(body)), "text/plain;charset=UTF-8"];
  if (body instanceof Content) return [body];
  if (body instanceof URLSearchParams) {
    return [new Content(String(body)), "application/x-www-form-urlencoded;charset=UTF-8"];
  }
  if (body instanceof ArrayBuffer) return [new Content(new Uint8Array(body.slice(0)))];
  if (ArrayBuffer.isView(body)) {
    return [new Content(new Uint8Array(body.buffer, body.byteOffset, body.byteLength).slice())];
  }
  if (body instanceof Blob) {
    return [new Content(sourceOf(async () => new Uint8Array(await body.arrayBuffer()))), body.type];
  }
  if (body instanceof FormData) {
    const boundary = `----formdata-${crypto.randomUUID()}`;
    const entries = [...body];
    return [
      new Content(sourceOf(() => encodeMultipart(entries, boundary))),
      `multipart/form-data; boundary=${boundary}`,
    ];
  }
  if ("getReader" in body || Symbol.asyncIterator in body) {
    const streams = ReadableStream as unknown as { from(items: unknown): ReadableStream };
    const content = new Content("getReader" in body ? (body as ReadableStream) : streams.from(body));
    content.checkUnused();
    return [content];
  }
  return contentAndType(String(body));
}

export let contentOf: (body: Body) => Content | undefined;

export class Body {
  readonly #content: Content | undefined;
  readonly #headers: Headers;

  static {
    contentOf = (body) => body.#content;
  }

  constructor(content: Content | undefined, headers: Headers) {
    this.#content = content;
    this.#headers = headers;
  }

  get headers(): Headers {
    return this.#headers;
  }

  get body(): ReadableStream | null {
    return this.#content?.stream ?? null;
  }

  get bodyUsed(): boolean {
    return this.#content?.isUsed ?? false;
  }

  #read<T>(convert: (all: Chunk) => T): Promise<T> {
    return (this.#content?.readAll() ?? Promise.resolve("")).then(convert);
  }

  text(): Promise<string> {
    return this.#read(toText);
  }

  json(): Promise<unknown> {
    return this.#read((all) => JSON.parse(toText(all)));
  }

  bytes(): Promise<Uint8Array> {
    return this.#read(toBytes);
  }

  arrayBuffer(): Promise<ArrayBuffer> {
    return this.#read((all) => toBytes(all).slice().buffer);
  }

  blob(): Promise<Blob> {
    return this.#read((all) => new Blob([all], { type: this.#headers.get("content-type") ?? "" }));
  }

  formData(): Promise<FormData> {
    return this.#read((all) => decodeForm(all, this.#headers.get("content-type") ?? ""));
  }
}
