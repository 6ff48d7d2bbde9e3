/**
 * Promises whose jobs the SDK can run itself.
 *
 * QuickJS offers no way to run its own job queue within a synchronous export. So the bundler turns
 * `async` functions into generators over the global `Promise`, which is replaced by this class. It
 * needs only a constructor and `then`: `all`, `race`, `finally` and the rest are inherited.
 */

type Handler = ((value: unknown) => unknown) | null | undefined;

let jobs: (() => void)[] = [];
const unhandled = new Map<QueuedPromise, unknown>();

export function queueMicrotask(job: () => void): void {
  jobs.push(job);
}

/** Runs jobs until none is left. */
export function runJobs(): void {
  while (jobs.length > 0) {
    const batch = jobs;
    jobs = [];
    for (const job of batch) job();
  }
}

/** Throws the first rejection that nothing has handled. */
export function throwUnhandled(): void {
  for (const reason of unhandled.values()) throw reason;
}

export class QueuedPromise {
  #state: "pending" | "fulfilled" | "rejected" = "pending";
  #value: unknown;
  #reactions: (() => void)[] = [];

  constructor(executor: (resolve: (value: unknown) => void, reject: (reason: unknown) => void) => void) {
    if (typeof executor !== "function") throw new TypeError("a Promise is made from a function");
    this.#follow(executor);
  }

  // biome-ignore lint/suspicious/noThenProperty: this is a promise.
  then(onFulfilled?: Handler, onRejected?: Handler): QueuedPromise {
    unhandled.delete(this);
    return new QueuedPromise((resolve, reject) => {
      const react = () => {
        const [handler, passOn] = this.#state === "fulfilled" ? [onFulfilled, resolve] : [onRejected, reject];
        try {
          if (typeof handler === "function") resolve(handler(this.#value));
          else passOn(this.#value);
        } catch (error) {
          reject(error);
        }
      };
      (this.#state === "pending" ? this.#reactions : jobs).push(react);
    });
  }

  /** Takes the first outcome that `source` reports. */
  #follow(source: (resolve: (value: unknown) => void, reject: (reason: unknown) => void) => void): void {
    let open = true;
    const once = (act: (value: unknown) => void) => (value: unknown) => {
      if (!open) return;
      open = false;
      act(value);
    };
    const resolve = once((value) => this.#resolve(value));
    const reject = once((reason) => this.#settle("rejected", reason));
    try {
      source(resolve, reject);
    } catch (error) {
      reject(error);
    }
  }

  #resolve(value: unknown): void {
    try {
      if (value === this) throw new TypeError("a promise cannot resolve to itself");
      const then = Object(value) === value && (value as PromiseLike<unknown>).then;
      if (typeof then === "function") jobs.push(() => this.#follow(then.bind(value)));
      else this.#settle("fulfilled", value);
    } catch (error) {
      this.#settle("rejected", error);
    }
  }

  #settle(state: "fulfilled" | "rejected", value: unknown): void {
    this.#state = state;
    this.#value = value;
    if (state === "rejected" && this.#reactions.length === 0) unhandled.set(this, value);
    for (const reaction of this.#reactions.splice(0)) jobs.push(reaction);
  }
}

Object.setPrototypeOf(QueuedPromise, Promise);
Object.setPrototypeOf(QueuedPromise.prototype, Promise.prototype);
Object.defineProperty(QueuedPromise, "name", { value: "Promise" });
