/** The parts of `node:os`, `node:timers/promises`, `node:url` and `node:util` that need no operating system. */

type Method = (this: unknown, ...args: unknown[]) => unknown;

function promisify(method: Method): Method {
  if (method === (setTimeout as unknown)) return sleep as Method;
  return (
    Reflect.get(method, promisify.custom) ??
    function (this: unknown, ...args: unknown[]) {
      return new Promise((resolve, reject) => {
        method.call(this, ...args, (error: unknown, value: unknown) => (error ? reject(error) : resolve(value)));
      });
    }
  );
}
promisify.custom = Symbol.for("nodejs.util.promisify.custom");

function inspect(value: unknown): string {
  return sdk.inspect(value, [undefined]);
}
inspect.custom = Symbol.for("nodejs.util.inspect.custom");

function inherits(child: Method, parent: Method): void {
  Object.setPrototypeOf(child.prototype, parent.prototype);
}

function sleep(ms?: number, value?: unknown, { signal }: { signal?: AbortSignal } = {}): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const abort = () => {
      clearTimeout(timer);
      reject(Object.assign(new Error("The operation was aborted", { cause: signal?.reason }), { name: "AbortError" }));
    };
    const timer = setTimeout(resolve, ms, value);
    if (signal?.aborted) abort();
    else signal?.addEventListener("abort", abort);
  });
}

sdk.definePartialModule("os", { EOL: "\n", tmpdir: () => "/tmp" });
sdk.definePartialModule("timers/promises", { setImmediate: (value: unknown) => sleep(0, value), setTimeout: sleep });
sdk.definePartialModule("url", { URL, URLSearchParams });
sdk.definePartialModule("util", { inherits, inspect, promisify, TextDecoder, TextEncoder });

export {};
