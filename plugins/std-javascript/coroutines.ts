/** Runs the generators into which `rewrite` turns a program's `async` functions. */

type Body = (this: unknown, ...args: unknown[]) => Generator<unknown, unknown, unknown>;
type Resume = "next" | "throw" | "return";
type Step = IteratorResult<unknown, unknown>;

let running = 0;
let onIdle: (() => void) | undefined;

/** Resolves once every `async` function that has been called has ended, whether or not anything awaits it. */
export async function untilIdle(): Promise<void> {
  while (running > 0) {
    await new Promise<void>((resolve) => {
      onIdle = resolve;
    });
    // Lets the callbacks of the last function's promise start others.
    for (let turn = 0; turn < 8; turn++) await undefined;
  }
}

/** An `async` function, whose body yields what it awaits. */
export function runAsync(body: Body, self: unknown, args: ArrayLike<unknown>): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const generator = body.apply(self, args as unknown[]);
    const end = (settle: (outcome: unknown) => void, outcome: unknown) => {
      settle(outcome);
      if (--running === 0) onIdle?.();
    };
    const resume = (how: Resume, sent: unknown): void => {
      try {
        const { done, value } = generator[how](sent);
        if (done) end(resolve, value);
        else Promise.resolve(value).then(onValue, onError);
      } catch (error) {
        end(reject, error);
      }
    };
    const onValue = (value: unknown) => resume("next", value);
    const onError = (error: unknown) => resume("throw", error);
    running++;
    resume("next", undefined);
  });
}

/** What the body of an `async` generator yields in order to await `value`. */
export class Wait {
  constructor(readonly value: unknown) {}
}

export function runAsyncGenerator(body: Body, self: unknown, args: ArrayLike<unknown>): AsyncIterableIterator<unknown> {
  const generator = body.apply(self, args as unknown[]);
  async function advance(how: Resume, sent: unknown): Promise<Step> {
    const { done, value } = generator[how](sent);
    let awaited: unknown;
    try {
      awaited = await (value instanceof Wait ? value.value : value);
    } catch (error) {
      return advance("throw", error);
    }
    return value instanceof Wait ? advance("next", awaited) : ({ value: awaited, done } as Step);
  }
  let latest: Promise<Step> | undefined;
  const queued = (how: Resume) => (sent?: unknown) => {
    const begin = () => advance(how, sent);
    latest = latest ? latest.then(begin, begin) : begin();
    return latest;
  };
  return {
    next: queued("next"),
    throw: queued("throw"),
    return: queued("return"),
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}

/** For `yield*` in an `async` generator. */
export function* delegate(items: unknown): Generator<unknown, unknown, unknown> {
  const source = asyncIterator(items);
  let next = () => source.next();
  let isOpen = false;
  try {
    for (;;) {
      isOpen = false;
      const step = (yield new Wait(next())) as Step;
      if (step.done) return step.value;
      isOpen = true;
      try {
        const sent = yield step.value;
        next = () => source.next(sent);
      } catch (error) {
        next = () => source.throw?.(error) ?? Promise.reject(error);
      }
    }
  } finally {
    if (isOpen) yield new Wait(source.return?.());
  }
}

/** For `for await`: gives a promise of each step of `items`, and closes them if the loop is left early. */
export function* steps(items: unknown): Generator<Promise<Step>> {
  const source = asyncIterator(items);
  let isOpen = true;
  try {
    for (;;) {
      isOpen = false;
      yield Promise.resolve(source.next()).then((step) => {
        isOpen = !step.done;
        return step;
      });
    }
  } finally {
    if (isOpen) runAsync(close, source, []);
  }
}

function* close(this: unknown): Generator<unknown> {
  yield (this as AsyncIterator<unknown>).return?.();
}

function asyncIterator(items: unknown): AsyncIterator<unknown, unknown, unknown> {
  if (Symbol.asyncIterator in Object(items)) return (items as AsyncIterable<unknown>)[Symbol.asyncIterator]();
  return runAsyncGenerator(each, items, []);
}

function* each(this: unknown): Generator<unknown, unknown> {
  return yield* this as Iterable<unknown>;
}

/** Stands for `super`, which a generator within a method cannot name. */
export function superOf(
  self: unknown,
  get: (key: PropertyKey) => unknown,
  set: (key: PropertyKey, value: unknown) => void,
) {
  return new Proxy(
    {},
    {
      get(_target, key) {
        const value = get(key);
        return typeof value === "function" ? value.bind(self) : value;
      },
      set(_target, key, value) {
        set(key, value);
        return true;
      },
    },
  );
}
