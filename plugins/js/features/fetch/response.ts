/** `Response`. */

import { Body, contentOf, extractContent } from "./body";
import type { Content } from "./content";
import { Headers, type HeadersInit } from "./headers";

interface ResponseInit {
  status?: number;
  statusText?: string;
  headers?: HeadersInit;
}

interface ResponseHead {
  status: number;
  statusText: string;
  type: string;
  url: string;
  redirected: boolean;
}

export const REDIRECT_STATUSES = [301, 302, 303, 307, 308];
export const STATUSES_WITHOUT_BODY = [101, 103, 204, 205, 304];

/** Makes a response that the constructor could not, such as one with a URL. */
export let createResponse: (content: Content | undefined, headers: Headers, head: Partial<ResponseHead>) => Response;

export class Response extends Body {
  readonly #head: ResponseHead;

  static {
    createResponse = (content, headers, head) => {
      const response = new Response(content, { headers });
      Object.assign(response.#head, head);
      return response;
    };
  }

  constructor(body?: unknown, init?: ResponseInit | null) {
    const status = Number(init?.status ?? 200);
    if (!(status >= 200 && status <= 599)) throw new RangeError(`a status is from 200 to 599, not ${status}`);
    if (body != null && STATUSES_WITHOUT_BODY.includes(status)) {
      throw new TypeError(`a response with the status ${status} cannot have a body`);
    }
    const headers = new Headers(init?.headers);
    super(body == null ? undefined : extractContent(body, headers), headers);
    this.#head = { status, statusText: String(init?.statusText ?? ""), type: "default", url: "", redirected: false };
  }

  static error(): Response {
    return createResponse(undefined, new Headers(), { status: 0, type: "error" });
  }

  static json(value: unknown, init?: ResponseInit): Response {
    const text = JSON.stringify(value);
    if (text === undefined) throw new TypeError("the value has no JSON form");
    const headers = new Headers(init?.headers);
    if (!headers.has("content-type")) headers.set("content-type", "application/json");
    return new Response(text, { status: init?.status, statusText: init?.statusText, headers });
  }

  static redirect(url: unknown, status = 302): Response {
    if (!REDIRECT_STATUSES.includes(status)) throw new RangeError(`${status} is not the status of a redirect`);
    return new Response(null, { status, headers: { location: new URL(String(url)).href } });
  }

  get status(): number {
    return this.#head.status;
  }

  get ok(): boolean {
    return this.status >= 200 && this.status <= 299;
  }

  get statusText(): string {
    return this.#head.statusText;
  }

  get type(): string {
    return this.#head.type;
  }

  get url(): string {
    return this.#head.url;
  }

  get redirected(): boolean {
    return this.#head.redirected;
  }

  clone(): Response {
    return createResponse(contentOf(this)?.clone(), this.headers, this.#head);
  }

  get [Symbol.toStringTag]() {
    return "Response";
  }
}
