/** Calls to the host, and the event loop that waits for the slow ones. */

import host from "osier:node/host@0.1.0";
import { parse, stringify } from "./json";
import { runJobs, throwUnhandled } from "./promise";

type Reply = ReturnType<typeof host.wait>[1];

const pending = new Map<number, (reply: Reply) => void>();

/** Makes a call that the host may refuse, and throws a refusal as an `Error` with the host's message. */
export function callHost<T>(call: () => T): T {
  try {
    return call();
  } catch (thrown) {
    throw new Error((thrown as { payload?: string }).payload ?? String(thrown));
  }
}

/** Starts an outside call, and returns its id, which `forget` takes. */
export function start(capability: string, request: unknown, onReply: (reply: Reply) => void): number {
  const call = host.start(capability, stringify(request));
  pending.set(call, onReply);
  return call;
}

export function forget(call: number): void {
  pending.delete(call);
}

export function callAsync<T, Raw = T>(capability: string, request: unknown, decode?: (reply: Raw) => T): Promise<T> {
  // Created now, so that its stack has the line that made the call.
  const failure = new Error();
  return new Promise((resolve, reject) => {
    start(capability, request, ({ tag, val }) => {
      if (tag === "err") reject(Object.assign(failure, { message: val }));
      else resolve(decode ? decode(parse(val)) : parse(val));
    });
  });
}

export function callSync<T>(capability: string, request: unknown): T {
  const [, { tag, val }] = host.wait(host.start(capability, stringify(request)));
  if (tag === "err") throw new Error(val);
  return parse(val);
}

/** Runs the event loop until `result` settles, if it is a promise. Calls that are still pending are abandoned. */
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
  while (!outcome && pending.size > 0) {
    const [call, reply] = host.wait(null);
    const onReply = pending.get(call);
    forget(call);
    onReply?.(reply);
    runJobs();
  }
  if (outcome && "error" in outcome) throw outcome.error;
  throwUnhandled();
  if (!outcome) throw new Error("the node awaits a promise that can never settle: no call or timer is pending");
  return outcome.value;
}
