/** Calls to the host, and the event loop that waits for the slow ones. */

import host from "osier:node/host@0.1.0";
import { parse, stringify } from "./json";
import { runJobs, throwUnhandled } from "./promise";

type Reply = ReturnType<typeof host.wait>[1];

const awaited = new Map<number, (reply: Reply) => void>();

/** Makes a call that the host may refuse, and throws its refusal word for word. */
export function ask<T>(call: () => T): T {
  try {
    return call();
  } catch (thrown) {
    throw new Error((thrown as { payload?: string }).payload ?? String(thrown));
  }
}

/** Starts an outside call, and returns a number for `forget`. */
export function start(capability: string, request: unknown, onReply: (reply: Reply) => void): number {
  const call = host.start(capability, stringify(request));
  awaited.set(call, onReply);
  return call;
}

export function forget(call: number): void {
  awaited.delete(call);
}

export function callAsync<T>(capability: string, request: unknown): Promise<T> {
  // Made now, while the line that called is still on the stack.
  const failure = new Error();
  return new Promise((resolve, reject) => {
    start(capability, request, ({ tag, val }) =>
      tag === "ok" ? resolve(parse(val)) : reject(Object.assign(failure, { message: val })),
    );
  });
}

export function callSync<T>(capability: string, request: unknown): T {
  const [, { tag, val }] = host.wait(host.start(capability, stringify(request)));
  if (tag === "err") throw new Error(val);
  return parse(val);
}

/** What `result` comes to, if it is a promise. Calls that nothing awaits by then are left behind. */
export function settle(result: unknown): unknown {
  let outcome: { value: unknown } | { error: unknown } | undefined;
  if (typeof (result as PromiseLike<unknown> | undefined)?.then === "function") {
    (result as PromiseLike<unknown>).then(
      (value) => {
        outcome = { value };
      },
      (error) => {
        outcome = { error };
      },
    );
  } else {
    outcome = { value: result };
  }
  runJobs();
  while (!outcome && awaited.size > 0) {
    const [call, reply] = host.wait(null);
    const onReply = awaited.get(call);
    forget(call);
    onReply?.(reply);
    runJobs();
  }
  if (outcome && "error" in outcome) throw outcome.error;
  throwUnhandled();
  if (!outcome) throw new Error("the node awaits a promise that can never settle: no call or timer is pending");
  return outcome.value;
}
