/** `Request`. */

import { Body, contentOf, extractContent } from "./body";
import { Headers, type HeadersInit, TOKEN } from "./headers";

/** The options that only a browser acts on, which are kept so that they can be read back. */
const BROWSER_DEFAULTS = {
  cache: "default",
  credentials: "same-origin",
  keepalive: false,
  mode: "cors",
  referrer: "about:client",
  referrerPolicy: "",
};

export interface RequestInit extends Partial<typeof BROWSER_DEFAULTS> {
  method?: string;
  headers?: HeadersInit;
  body?: unknown;
  redirect?: string;
  signal?: AbortSignal | null;
  integrity?: string;
  duplex?: string;
}

/** The standard puts only these in upper case. */
const COMMON_METHOD = /^(delete|get|head|options|post|put)$/i;

function checkedUrl(input: unknown): string {
  let url: URL;
  try {
    url = new URL(String(input));
  } catch (cause) {
    throw new TypeError(`${JSON.stringify(String(input))} is not a whole URL`, { cause });
  }
  if (url.username || url.password) throw new TypeError("a URL cannot hold credentials; use an `authorization` header");
  return url.href;
}

export class Request extends Body {
  readonly #url: string;
  readonly #method: string;
  readonly #redirect: string;
  readonly #browserOptions: Record<string, unknown> = {};
  #signal: AbortSignal | undefined;

  static {
    for (const [name, standard] of Object.entries(BROWSER_DEFAULTS)) {
      const get = function (this: Request) {
        return this.#browserOptions[name] ?? standard;
      };
      Object.defineProperty(Request.prototype, name, { get, configurable: true });
    }
  }

  constructor(input: unknown, options?: RequestInit | null) {
    const init = options ?? {};
    const base = input instanceof Request ? input : undefined;
    const url = base ? base.#url : checkedUrl(input);
    const given = String(init.method ?? base?.method ?? "GET");
    if (!TOKEN.test(given)) throw new TypeError(`${JSON.stringify(given)} is not an HTTP method`);
    const method = COMMON_METHOD.test(given) ? given.toUpperCase() : given;
    const redirect = init.redirect ?? base?.redirect ?? "follow";
    if (!["follow", "manual", "error"].includes(redirect)) {
      throw new TypeError(`\`redirect\` is "follow", "manual" or "error", not ${JSON.stringify(redirect)}`);
    }
    if (init.integrity) throw new TypeError("a node's `fetch` cannot check `integrity`");
    if (init.duplex !== undefined && init.duplex !== "half") throw new TypeError('`duplex` can only be "half"');

    const headers = new Headers(init.headers ?? base?.headers);
    const content = init.body == null ? base && contentOf(base)?.take() : extractContent(init.body, headers);
    if (content && (method === "GET" || method === "HEAD"))
      throw new TypeError(`a ${method} request cannot have a body`);
    super(content, headers);
    this.#url = url;
    this.#method = method;
    this.#redirect = redirect;
    this.#signal = init.signal === undefined && base ? base.#signal : (init.signal ?? undefined);
    for (const name in BROWSER_DEFAULTS) {
      this.#browserOptions[name] = init[name as keyof RequestInit] ?? base?.[name as keyof Request];
    }
  }

  get url(): string {
    return this.#url;
  }

  get method(): string {
    return this.#method;
  }

  get redirect(): string {
    return this.#redirect;
  }

  get signal(): AbortSignal {
    this.#signal ??= new AbortController().signal;
    return this.#signal;
  }

  get duplex(): string {
    return "half";
  }

  clone(): Request {
    return new Request(this, { body: contentOf(this)?.clone() });
  }

  get [Symbol.toStringTag]() {
    return "Request";
  }
}
