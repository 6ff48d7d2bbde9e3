/** One request to the host, and the pieces of its reply. */

import type { Call, Reply } from "../../src/calls";
import type { Chunk, ChunkSource } from "./content";
import { type Headers, receivedHeaders } from "./headers";

/** See `start` in `wit/node.wit`. */
interface Piece {
  more?: boolean;
  status?: number;
  headers?: Record<string, string>;
  repeated_headers?: Record<string, string[]>;
  body?: string | null;
  body_base64?: string;
  error?: { code: string; message: string };
}

export interface Hop {
  url: string;
  method: string;
  headers: Headers;
  body: Chunk | undefined;
}

/** Node.js's codes for the host's, since libraries decide by them whether to retry. */
const ERROR_CODES: Record<string, string> = {
  connect: "ECONNREFUSED",
  "connect-timeout": "ETIMEDOUT",
  timeout: "ETIMEDOUT",
  network: "ECONNRESET",
};

export class Exchange implements ChunkSource {
  readonly #call: Call;
  readonly #signal: AbortSignal;
  readonly #failure: TypeError;
  #head: { status: number; headers: Headers } | undefined;
  #chunks: Chunk[] = [];
  #end: { error?: unknown; isError: boolean } | undefined;
  #wake: (() => void) | undefined;

  /** `failure` is thrown, with a cause, if the request fails. The caller makes it, so that it has the caller's stack. */
  constructor({ url, method, headers, body }: Hop, signal: AbortSignal, failure: TypeError) {
    const content = typeof body === "string" ? { body } : { body_base64: body?.toBase64() };
    const request = { url, method, headers: Object.fromEntries(headers), ...content };
    this.#call = sdk.start("fetch", request, (reply) => this.#receive(reply));
    this.#signal = signal;
    this.#failure = failure;
    signal.addEventListener("abort", this.#abort);
  }

  head(): Promise<{ status: number; headers: Headers }> {
    if (this.#head) return Promise.resolve(this.#head);
    if (this.#end) return Promise.reject(this.#end.error);
    return this.#changed().then(() => this.head());
  }

  next(): Promise<Chunk | undefined> {
    if (this.#signal.aborted) return Promise.reject(this.#signal.reason);
    if (this.#chunks.length > 0) return Promise.resolve(this.#chunks.shift());
    if (this.#end) return this.#end.isError ? Promise.reject(this.#end.error) : Promise.resolve(undefined);
    return this.#changed().then(() => this.next());
  }

  cancel(): void {
    this.#chunks = [];
    sdk.cancel(this.#call);
    this.#finish({ isError: false });
  }

  readonly #abort = () => {
    sdk.cancel(this.#call);
    this.#finish({ isError: true, error: this.#signal.reason });
  };

  #changed(): Promise<void> {
    return new Promise((resolve) => {
      this.#wake = resolve;
    });
  }

  /** Returns whether more pieces will come. */
  #receive({ tag, val }: Reply): boolean {
    if (tag === "err") {
      // Unlike "fetch failed", this message does not lead a library to retry.
      this.#failure.message = val;
      this.#fail(new Error(val));
      return false;
    }
    const { more, status, headers = {}, repeated_headers, body, body_base64, error }: Piece = JSON.parse(val);
    if (status !== undefined) this.#head = { status, headers: receivedHeaders(headers, repeated_headers) };
    if (body_base64) this.#chunks.push(Uint8Array.fromBase64(body_base64));
    else if (body) this.#chunks.push(body);
    if (error) this.#fail(Object.assign(new Error(error.message), { code: ERROR_CODES[error.code] }));
    else if (more) this.#wake?.();
    else if (this.#head) this.#finish({ isError: false });
    else this.#fail(new Error("the reply has no `status`"));
    return more === true;
  }

  #fail(cause: Error): void {
    this.#finish({ isError: true, error: withCause(this.#failure, cause) });
  }

  #finish(end: { error?: unknown; isError: boolean }): void {
    this.#end ??= end;
    this.#signal.removeEventListener("abort", this.#abort);
    this.#wake?.();
  }
}

export function withCause(failure: TypeError, cause: Error): TypeError {
  return Object.defineProperty(failure, "cause", { value: cause, writable: true, configurable: true });
}
