/** `AsyncLocalStorage`. The SDK's promises and timers carry the context. */

type Context = ReadonlyMap<AsyncLocalStorage, unknown> | undefined;
type Work = (...args: unknown[]) => unknown;

const context = sdk.asyncContext as { current: Context };

function runIn(inner: Context, work: Work, receiver: unknown, args: unknown[]): unknown {
  const outer = context.current;
  context.current = inner;
  try {
    return Reflect.apply(work, receiver, args);
  } finally {
    context.current = outer;
  }
}

class AsyncResource {
  readonly #context = context.current;

  static bind(work: Work, _type?: string, receiver?: unknown): Work {
    return new AsyncResource().bind(work, receiver);
  }

  bind(work: Work, receiver?: unknown): Work {
    const bound = this.#context;
    return function (this: unknown, ...args) {
      return runIn(bound, work, receiver ?? this, args);
    };
  }

  runInAsyncScope(work: Work, receiver?: unknown, ...args: unknown[]): unknown {
    return runIn(this.#context, work, receiver, args);
  }

  emitDestroy(): this {
    return this;
  }
}

class AsyncLocalStorage {
  readonly #defaultValue: unknown;
  #isEnabled = false;

  constructor(options?: { defaultValue?: unknown }) {
    this.#defaultValue = options?.defaultValue;
  }

  static bind(work: Work): Work {
    return AsyncResource.bind(work);
  }

  static snapshot(): Work {
    return AsyncResource.bind((work, ...args) => (work as Work)(...args));
  }

  getStore(): unknown {
    return this.#isEnabled && context.current?.has(this) ? context.current.get(this) : this.#defaultValue;
  }

  run(store: unknown, work: Work, ...args: unknown[]): unknown {
    return runIn(this.#with(store), work, undefined, args);
  }

  exit(work: Work, ...args: unknown[]): unknown {
    return this.run(undefined, work, ...args);
  }

  enterWith(store: unknown): void {
    context.current = this.#with(store);
  }

  disable(): void {
    this.#isEnabled = false;
  }

  #with(store: unknown): Context {
    this.#isEnabled = true;
    return new Map(context.current).set(this, store);
  }
}

sdk.defineGlobals({ AsyncLocalStorage });
sdk.definePartialModule("async_hooks", { AsyncLocalStorage, AsyncResource });

export {};
