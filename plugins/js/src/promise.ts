/**
 * Promises whose jobs the SDK can run itself.
 *
 * QuickJS offers no way to run its own job queue within a synchronous export. So the bundler turns
 * `async` functions into generators over the global `Promise`, which is replaced by this class. It
 * needs only a constructor, `then` and `resolve`: `all`, `race`, `finally` and the rest are inherited.
 */

type Handler = ((value: unknown) => unknown) | null | undefined;
type Executor = (resolve: (value: unknown) => void, reject: (reason: unknown) => void) => void;

/** What `AsyncLocalStorage` keeps. Each callback runs with the value that was current when it was registered. */
export const asyncContext: { current: unknown } = { current: undefined };

let jobs: (() => void)[] = [];
const unhandled = new Map<QueuedPromise, unknown>();

/** The executor of a promise that this module settles directly, which saves making its two functions. */
const SETTLED_LATER: Executor = () => {};

export function queueMicrotask(job: () => void): void {
  const context = asyncContext.current;
  jobs.push(() => {
    asyncContext.current = context;
    job();
  });
}

/** Runs jobs until none is left. */
export function runJobs(): void {
  if (jobs.length === 0) return;
  const context = asyncContext.current;
  while (jobs.length > 0) {
    const batch = jobs;
    jobs = [];
    for (let index = 0; index < batch.length; index++) batch[index]();
  }
  asyncContext.current = context;
}

/** Throws the first rejection that nothing has handled. */
export function throwUnhandled(): void {
  if (unhandled.size > 0) throw unhandled.values().next().value;
}

export class QueuedPromise {
  #state: "pending" | "fulfilled" | "rejected" = "pending";
  #value: unknown;
  #reactions: (() => void)[] | undefined;

  constructor(executor: Executor) {
    if (executor === SETTLED_LATER) return;
    if (typeof executor !== "function") throw new TypeError("a Promise is made from a function");
    this.#follow(executor, undefined);
  }

  // biome-ignore-start lint/complexity/noThisInStatic: `this` may be a subclass.
  /** The inherited one does not recognise these promises, so it would wrap each one that is awaited. */
  static resolve(value: unknown): QueuedPromise {
    if (typeof value === "object" && value !== null && #state in value && value.constructor === this) return value;
    if (this !== QueuedPromise) return new this((resolve) => resolve(value));
    const promise = new QueuedPromise(SETTLED_LATER);
    promise.#resolve(value);
    return promise;
  }
  // biome-ignore-end lint/complexity/noThisInStatic: see above.

  // biome-ignore lint/suspicious/noThenProperty: this is a promise.
  then(onFulfilled?: Handler, onRejected?: Handler): QueuedPromise {
    const next = new QueuedPromise(SETTLED_LATER);
    const context = asyncContext.current;
    const react = () => {
      asyncContext.current = context;
      const isFulfilled = this.#state === "fulfilled";
      const handler = isFulfilled ? onFulfilled : onRejected;
      try {
        if (typeof handler === "function") next.#resolve(handler(this.#value));
        else if (isFulfilled) next.#resolve(this.#value);
        else next.#settle("rejected", this.#value);
      } catch (error) {
        next.#settle("rejected", error);
      }
    };
    if (this.#state === "rejected") unhandled.delete(this);
    if (this.#state !== "pending") jobs.push(react);
    else if (this.#reactions) this.#reactions.push(react);
    else this.#reactions = [react];
    return next;
  }

  /** Takes the first outcome that `source` reports. */
  #follow(source: Executor, receiver: unknown): void {
    let isOpen = true;
    const resolve = (value: unknown) => {
      if (!isOpen) return;
      isOpen = false;
      this.#resolve(value);
    };
    const reject = (reason: unknown) => {
      if (!isOpen) return;
      isOpen = false;
      this.#settle("rejected", reason);
    };
    try {
      Reflect.apply(source, receiver, [resolve, reject]);
    } catch (error) {
      reject(error);
    }
  }

  #resolve(value: unknown): void {
    try {
      if (value === this) throw new TypeError("a promise cannot resolve to itself");
      const isObject = typeof value === "object" ? value !== null : typeof value === "function";
      const then = isObject && (value as { then: unknown }).then;
      if (typeof then === "function") queueMicrotask(() => this.#follow(then as Executor, value));
      else this.#settle("fulfilled", value);
    } catch (error) {
      this.#settle("rejected", error);
    }
  }

  #settle(state: "fulfilled" | "rejected", value: unknown): void {
    this.#state = state;
    this.#value = value;
    const reactions = this.#reactions;
    this.#reactions = undefined;
    if (reactions) for (let index = 0; index < reactions.length; index++) jobs.push(reactions[index]);
    else if (state === "rejected") unhandled.set(this, value);
  }
}

Object.setPrototypeOf(QueuedPromise, Promise);
Object.setPrototypeOf(QueuedPromise.prototype, Promise.prototype);
Object.defineProperty(QueuedPromise, "name", { value: "Promise" });
