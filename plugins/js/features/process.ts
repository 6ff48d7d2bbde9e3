/** `process`, and Node.js's other small globals. It names no version of Node.js, so libraries use the web's APIs. */

/** The host's variables. A task may have others than the top level saw, so it asks again. */
let granted: Map<string, string> | undefined;
/** What the script has set or deleted. */
const changed = new Map<string, string | undefined>();

sdk.hooks.afterTopLevel.push(() => {
  granted = undefined;
});
sdk.hooks.beforeRerun.push(() => changed.clear());

function grantedVariables(): Map<string, string> {
  granted ??= new Map(sdk.host.environment());
  return granted;
}

function read(name: string | symbol): string | undefined {
  if (typeof name === "symbol") return undefined;
  return changed.has(name) ? changed.get(name) : grantedVariables().get(name);
}

function change(name: string | symbol, value: string | undefined): boolean {
  changed.set(String(name), value);
  return true;
}

const env: Record<string, string> = new Proxy(
  {},
  {
    get: (plain, name) => read(name) ?? Reflect.get(plain, name),
    has: (plain, name) => read(name) !== undefined || name in plain,
    set: (_plain, name, value) => change(name, String(value)),
    defineProperty: (_plain, name, { value }) => change(name, String(value)),
    deleteProperty: (_plain, name) => change(name, undefined),
    ownKeys: () =>
      [...new Set([...grantedVariables().keys(), ...changed.keys()])].filter((name) => read(name) !== undefined),
    getOwnPropertyDescriptor(_plain, name) {
      const value = read(name);
      return value === undefined ? undefined : { value, writable: true, enumerable: true, configurable: true };
    },
  },
);

function hrtime([seconds, nanoseconds] = [0, 0]): [number, number] {
  const elapsed = hrtime.bigint() - BigInt(seconds) * 1_000_000_000n - BigInt(nanoseconds);
  return [Number(elapsed / 1_000_000_000n), Number(elapsed % 1_000_000_000n)];
}
hrtime.bigint = () => BigInt(Math.round(performance.now() * 1000)) * 1000n;

const log = {
  isTTY: false,
  write(text: string | Uint8Array, ...rest: unknown[]): boolean {
    sdk.write(typeof text === "string" ? text : new TextDecoder().decode(text));
    const done = rest.at(-1);
    if (typeof done === "function") queueMicrotask(() => done());
    return true;
  },
};

/** A task gets no signals and never exits, so there is no event to listen for. */
const ignoreListener = (): object => process;

const process = {
  arch: "wasm32",
  argv: [],
  cwd: () => "/",
  emitWarning: (warning: unknown) => sdk.write(`Warning: ${warning instanceof Error ? warning.message : warning}\n`),
  env,
  exit(): never {
    throw new Error("a node cannot call `process.exit`; return a delta, or throw an error");
  },
  hrtime,
  nextTick: (callback: (...args: unknown[]) => void, ...args: unknown[]) => queueMicrotask(() => callback(...args)),
  off: ignoreListener,
  on: ignoreListener,
  once: ignoreListener,
  platform: "wasi",
  removeListener: ignoreListener,
  stderr: log,
  stdout: log,
  version: "",
  versions: {},
};

sdk.defineGlobals({
  clearImmediate: (timer: number) => clearTimeout(timer),
  global: globalThis,
  process,
  setImmediate: (callback: () => void, ...args: unknown[]) => setTimeout(callback, 0, ...args),
});
sdk.defineModule("process", process);

export {};
