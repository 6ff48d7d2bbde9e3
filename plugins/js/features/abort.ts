/** `EventTarget` and `AbortController`. */

import { Event, EventTarget, getEventAttributeValue, setErrorHandler, setEventAttributeValue } from "event-target-shim";

// An error in a listener fails the task, as one in a timer does.
setErrorHandler((error) =>
  queueMicrotask(() => {
    throw error;
  }),
);

class CustomEvent extends Event {
  readonly detail: unknown;

  constructor(type: string, init?: CustomEventInit) {
    super(type, init);
    this.detail = init?.detail ?? null;
  }
}

let abort: (signal: AbortSignal, reason: unknown) => void;

class AbortSignal extends EventTarget {
  #isAborted = false;
  #reason: unknown;
  /** The signals that `any` made from this one. */
  #dependents: AbortSignal[] = [];

  static {
    abort = (signal, reason) => {
      if (signal.#isAborted) return;
      signal.#isAborted = true;
      signal.#reason = reason === undefined ? new DOMException("This operation was aborted", "AbortError") : reason;
      signal.dispatchEvent(new Event("abort"));
      for (const dependent of signal.#dependents.splice(0)) abort(dependent, signal.#reason);
    };
  }

  static abort(reason?: unknown): AbortSignal {
    const signal = new AbortSignal();
    abort(signal, reason);
    return signal;
  }

  static timeout(ms: number): AbortSignal {
    if (!(ms >= 0 && Number.isFinite(ms))) throw new TypeError(`\`AbortSignal.timeout\` takes milliseconds, not ${ms}`);
    const signal = new AbortSignal();
    setTimeout(() => abort(signal, new DOMException("The operation was aborted due to timeout", "TimeoutError")), ms);
    return signal;
  }

  static any(signals: Iterable<AbortSignal>): AbortSignal {
    const sources = [...signals];
    const aborted = sources.find((source) => source.#isAborted);
    if (aborted) return AbortSignal.abort(aborted.reason);
    const signal = new AbortSignal();
    for (const source of sources) source.#dependents.push(signal);
    return signal;
  }

  get aborted(): boolean {
    return this.#isAborted;
  }

  get reason(): unknown {
    return this.#reason;
  }

  get onabort() {
    return getEventAttributeValue<EventTarget, Event>(this, "abort");
  }

  set onabort(listener) {
    setEventAttributeValue(this, "abort", listener);
  }

  throwIfAborted(): void {
    if (this.#isAborted) throw this.#reason;
  }

  get [Symbol.toStringTag]() {
    return "AbortSignal";
  }
}

class AbortController {
  readonly #signal = new AbortSignal();

  get signal(): AbortSignal {
    return this.#signal;
  }

  abort(reason?: unknown): void {
    abort(this.#signal, reason);
  }

  get [Symbol.toStringTag]() {
    return "AbortController";
  }
}

sdk.defineGlobals({ AbortController, AbortSignal, CustomEvent, Event, EventTarget });
